//! Prints records as aligned tables or as JSON. Everything that reaches a terminal passes here.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// Standard output. Once its reader has gone, it discards what it is given.
pub struct Output {
    json: bool,
    closed: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let closed = false;
        Self { json, closed }
    }

    /// Prints one result: `record` for scripts, or the lines of `text` for people.
    pub fn result(&mut self, record: &Value, text: &[String]) -> Result<()> {
        if self.json {
            return self.write(&format!("{}\n", to_json(record)));
        }
        let lines = text.iter().map(|line| escape(line) + "\n");
        self.write(&lines.collect::<String>())
    }

    /// Prints one record, with a line for each field.
    pub fn record(&mut self, record: &Value) -> Result<()> {
        let fields = || fields(record).filter(|(_, value)| !value.is_null());
        let width = fields().map(|(name, _)| name.len()).max().unwrap_or(0);
        let line = |(name, value): (&String, _)| {
            format!("{:width$}  {}", name.replace('_', " "), cell(value))
        };
        self.result(record, &fields().map(line).collect::<Vec<_>>())
    }

    /// Prints records a page at a time, and gives their number. It stops if the reader goes.
    pub fn table(&mut self, pages: impl IntoIterator<Item = Result<Vec<Value>>>) -> Result<usize> {
        let (mut count, mut table) = (0, Table::default());
        for page in pages {
            let page = page?;
            let text = if self.json {
                let element = |(index, record)| {
                    let before = if index == 0 { "[" } else { "," };
                    format!("{before}\n  {}", to_json(record))
                };
                (count..).zip(&page).map(element).collect()
            } else {
                table.render(&page)
            };
            count += page.len();
            self.write(&text)?;
            if self.closed {
                break;
            }
        }
        if self.json {
            self.write(if count == 0 { "[]\n" } else { "\n]\n" })?;
        }
        Ok(count)
    }

    /// The same for records that never end, so that JSON has one on each line.
    pub fn stream(&mut self, pages: impl IntoIterator<Item = Result<Vec<Value>>>) -> Result<()> {
        if !self.json {
            return self.table(pages).map(drop);
        }
        for page in pages {
            page?.iter().try_for_each(|record| self.result(record, &[]))?;
            if self.closed {
                break;
            }
        }
        Ok(())
    }

    /// Tells people something about a table, out of the way of a pipe.
    pub fn remark(&self, text: impl Display) {
        if !self.json {
            note(text);
        }
    }

    fn write(&mut self, text: &str) -> Result<()> {
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.closed = true,
            written => written.context("cannot write the output")?,
        }
        Ok(())
    }
}

/// Prints a line on standard error. If that is closed, there is nobody left to tell.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
}

/// A bar, or a spinner if the total is not known. It shows only if standard error is a terminal.
pub fn progress(task: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{prefix} {wide_bar} {human_pos}/{human_len} {elapsed}")
        }
        None => (ProgressBar::no_length(), "{spinner} {prefix} {elapsed} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_prefix(task);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_finish(ProgressFinish::AndClear)
}

/// As in "1 item" and "2 items".
pub fn counted(count: impl Display, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}

/// The widths of the columns so far. They only grow, so a long list needs no more memory than a
/// page. A column is left out while it has no value.
#[derive(Default)]
struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Starts with the headings, unless those of the previous page still fit.
    fn render(&mut self, records: &[Value]) -> String {
        // Some records have further fields at their ends.
        let Some(first) = records.iter().max_by_key(|record| fields(record).count()) else {
            return String::new();
        };
        let mut widths = self.widths.clone();
        widths.resize(fields(first).count().max(widths.len()), 0);
        for record in records {
            for (width, (name, value)) in widths.iter_mut().zip(fields(record)) {
                if !value.is_null() {
                    *width = cell(value).width().max(name.len()).max(*width);
                }
            }
        }
        let mut text = String::new();
        if widths != self.widths {
            self.widths = widths;
            text += &self.line(first, |name, _| name.to_uppercase());
        }
        text.extend(records.iter().map(|it| self.line(it, |_, value| cell(value))));
        text
    }

    fn line(&self, record: &Value, show: impl Fn(&str, &Value) -> String) -> String {
        let columns = fields(record).zip(&self.widths);
        let cells = columns.filter(|(_, width)| **width > 0);
        let cells = cells.map(|((name, value), width)| {
            let text = show(name, value);
            let padding = " ".repeat(width - text.width());
            if value.is_number() { padding + &text } else { text + &padding }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    }
}

fn fields(record: &Value) -> impl Iterator<Item = (&String, &Value)> {
    record.as_object().into_iter().flatten()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::String(text) => escape(text),
        other => other.to_string(),
    }
}

fn escape(text: &str) -> String {
    replace_controls(text, |control| control.escape_default().to_string())
}

/// JSON itself escapes only the controls below the space.
fn to_json(record: &Value) -> String {
    let escape = |control| format!("\\u{:04x}", u32::from(control));
    replace_controls(&record.to_string(), escape)
}

/// Replaces the characters that steer a terminal, break a line or reorder the text around them.
fn replace_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => safe += &escape(character),
            _ => safe.push(character),
        }
    }
    safe
}
