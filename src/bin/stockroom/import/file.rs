//! Reads a file of counts, all of it, so that nothing is written unless every line is right.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};
use stockroom::ItemKey;
use stockroom::limits::MAX_NAME_BYTES;

use super::number;
use crate::exit::Usage;

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_ROWS: usize = 10_000_000;

/// The header is looked for among so many rows.
const TITLE_ROWS: usize = 100;

/// A last row that is added to the file. Only a quote that is never closed can hide it.
const END: &str = "\0end";

pub struct Row {
    pub item: ItemKey,
    pub stock: i64,
    pub line: usize,
}

/// Where the columns are.
struct Header {
    delimiter: u8,
    /// The header's own place among the file's rows.
    row: usize,
    width: usize,
    sku: usize,
    stock: usize,
    location: Option<usize>,
}

pub fn too_large() -> Usage {
    Usage::new(format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

pub fn wrong(line: usize, problem: impl std::fmt::Display) -> Usage {
    Usage::new(format!("line {line}: {problem}. Nothing was written"))
}

/// Gives the rows in the order of their items. Those without a location are at `location`.
pub fn read(input: impl Read, location: Option<&str>) -> Result<Vec<Row>> {
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .context(Usage::new("cannot read the file"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, too_large());
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = 1 + line_breaks(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        wrong(line, "the text is not UTF-8: save the file as \"CSV UTF-8\"")
    })?;
    let header = find_header(&text)?;

    let (mut records, mut rows) = (records(&text, header.delimiter), Vec::new());
    let (mut record, mut line, mut counted) = (StringRecord::new(), 1, 0);
    for index in 0.. {
        // The reader's own line numbers leave out empty lines and lone carriage returns.
        let rest = text.get(records.position().byte() as usize..).unwrap_or_default();
        let start = text.len() - rest.trim_start_matches(['\r', '\n']).len();
        let first_line = line + line_breaks(&text.as_bytes()[counted..start]);
        ensure!(records.read_record(&mut record)?, wrong(line, "a quote is never closed"));
        if record.iter().eq([END]) && start == text.len() {
            break;
        }
        (line, counted) = (first_line, start);
        if index > header.row && !record.as_slice().ends_with(END) {
            let row = header.parse(&record, location).map_err(|problem| wrong(line, problem))?;
            rows.extend(row.map(|(item, stock)| Row { item, stock, line }));
            ensure!(
                rows.len() <= MAX_ROWS,
                wrong(line, format!("there are more than the limit of {MAX_ROWS} rows"))
            );
        }
    }
    rows.sort_unstable_by(|a, b| (&a.item, a.line).cmp(&(&b.item, b.line)));
    let repeats = rows.array_windows().filter(|[a, b]| a.item == b.item);
    if let Some([first, again]) = repeats.min_by_key(|[_, again]| again.line) {
        bail!(wrong(again.line, format!("item {} is on line {} already", first.item, first.line)));
    }
    Ok(rows)
}

fn records(text: &str, delimiter: u8) -> Reader<impl Read> {
    let input = text.as_bytes().chain(&b"\n"[..]).chain(END.as_bytes());
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

fn line_breaks(bytes: &[u8]) -> usize {
    let breaks = bytes.iter().filter(|byte| matches!(byte, b'\r' | b'\n')).count();
    breaks - bytes.array_windows().filter(|pair| *pair == b"\r\n").count()
}

/// The delimiter is the one that makes a header of some row.
fn find_header(text: &str) -> Result<Header> {
    for delimiter in *b",;\t|" {
        for (row, record) in records(text, delimiter).into_records().take(TITLE_ROWS).enumerate() {
            let record = record?;
            let places = |name| {
                let places = (0..record.len())
                    .filter(|place| cell(&record, *place).eq_ignore_ascii_case(name));
                Vec::from_iter(places)
            };
            match ["sku", "stock", "location"].map(places).each_ref().map(Vec::as_slice) {
                [[], _, _] | [_, [], _] => {}
                [&[sku], &[stock], location @ ([] | [_])] => {
                    let (width, location) = (record.len(), location.first().copied());
                    return Ok(Header { delimiter, row, width, sku, stock, location });
                }
                _ => {
                    let line = record.position().map_or(1, |it| it.line() as usize);
                    bail!(wrong(line, "the header has `sku`, `stock` or `location` twice"));
                }
            }
        }
    }
    bail!(Usage::new(format!(
        "none of the first {TITLE_ROWS} rows is a header with the columns `sku` and `stock`"
    )))
}

/// A cell without the spaces around it, or the `="007"` by which exports keep leading zeros.
fn cell(record: &StringRecord, place: usize) -> &str {
    let raw = record.get(place).unwrap_or_default();
    // After a space, the reader takes quotes for text.
    let opening = if raw.starts_with(' ') { "\"" } else { "=\"" };
    let quoted = raw.trim().strip_prefix(opening).and_then(|it| it.strip_suffix('"'));
    quoted.unwrap_or(raw).trim()
}

impl Header {
    /// Gives `None` for a row with nothing in the three columns.
    fn parse(
        &self,
        record: &StringRecord,
        default: Option<&str>,
    ) -> Result<Option<(ItemKey, i64)>, String> {
        let (sku, stock) = (cell(record, self.sku), cell(record, self.stock));
        let location = self.location.map(|place| cell(record, place)).filter(|it| !it.is_empty());
        if sku.is_empty() && stock.is_empty() && location.is_none() {
            return Ok(None);
        }
        if (self.width..record.len()).any(|place| !cell(record, place).is_empty()) {
            let delimiter = char::from(self.delimiter);
            return Err(format!(
                "it has more cells than the header: put a value with {delimiter:?} in quotes"
            ));
        }
        check_name("SKU", sku)?;
        location.map_or(Ok(()), |name| check_name("location", name))?;
        if is_rounded(sku) {
            return Err(format!(
                "the SKU {sku:?} is a number that a spreadsheet has rounded: format its column as text"
            ));
        }
        match number::parse(stock) {
            Ok(stock) => Ok(Some((ItemKey::at(sku, location.or(default)), stock))),
            Err(_) if stock.is_empty() => {
                Err(format!("SKU {sku:?} has no stock: write 0 if there is none"))
            }
            Err(problem) => Err(format!("the stock {:?} {problem}", start(stock))),
        }
    }
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    match name {
        "" => Err(format!("the {what} is empty")),
        _ if name.contains(char::is_control) => {
            Err(format!("the {what} {:?} has a line break or a control character", start(name)))
        }
        _ if name.len() > MAX_NAME_BYTES => {
            Err(format!("the {what} {:?} is longer than {MAX_NAME_BYTES} bytes", start(name)))
        }
        _ => Ok(()),
    }
}

/// As in `4.00638E+12`, which was a barcode.
fn is_rounded(sku: &str) -> bool {
    sku.split_once("E+").is_some_and(|(digits, power)| {
        power.parse::<u8>().is_ok()
            && digits.replace(',', ".").parse::<f64>().is_ok_and(|it| it < 10.0)
    })
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(40)]
}
