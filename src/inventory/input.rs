//! Checks callers' lines and durations, and brings them into the form that the rules expect.

use std::time::Duration;

use chrono::TimeDelta;

use crate::limits::{self, MAX_HOLD, MAX_ITEMS, MAX_LINES};
use crate::rules::Lines;
use crate::{Error, IntoLine, ItemKey, Result};

/// The lines of an order: each at least one unit, and those for one item added up.
pub fn order(lines: impl IntoIterator<Item = impl IntoLine>) -> Result<Lines> {
    let mut lines = sorted(lines, MAX_LINES, "quantity", 1)?;
    let mut overflowed = None;
    lines.dedup_by(|(item, quantity), (first, sum)| {
        if item == first {
            match sum.checked_add(*quantity) {
                Some(total) => *sum = total,
                None => overflowed = Some(item.clone()),
            }
        }
        item == first
    });
    match overflowed {
        Some(item) => Err(Error::invalid(format!("the quantities of item {item} overflow"))),
        None => Ok(lines),
    }
}

/// Lines that each state a number, `what`, which cannot be negative or given twice.
pub fn levels(lines: impl IntoIterator<Item = impl IntoLine>, what: &str) -> Result<Lines> {
    let lines = sorted(lines, MAX_ITEMS, what, 0)?;
    match lines.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(listed_twice(&pair[0].0)),
        None => Ok(lines),
    }
}

/// Lines that only name their items.
pub fn items(items: impl IntoIterator<Item = impl Into<ItemKey>>) -> Result<Lines> {
    let mut lines = sorted(items.into_iter().map(|item| (item, 0)), MAX_ITEMS, "", 0)?;
    lines.dedup();
    Ok(lines)
}

/// The same for keys that an audit has given, which may be those of limits.
pub fn rows(rows: impl IntoIterator<Item = impl Into<ItemKey>>) -> Result<Lines> {
    let mut lines: Lines = limits::collect(rows.into_iter().map(|row| (row.into(), 0)), MAX_ITEMS)?;
    lines.iter().try_for_each(|(row, _)| row.check_row())?;
    lines.sort_unstable();
    lines.dedup();
    if lines.is_empty() { Err(no_lines()) } else { Ok(lines) }
}

/// One line with a signed change.
pub fn change(item: ItemKey, change: i64) -> Result<Lines> {
    if change == 0 {
        item.check()?;
        return Err(Error::invalid(format!("the change of item {item} is zero")));
    }
    sorted([(item, change)], 1, "change", -i64::MAX)
}

fn sorted(
    lines: impl IntoIterator<Item = impl IntoLine>,
    limit: usize,
    what: &str,
    least: i64,
) -> Result<Lines> {
    let lines = lines.into_iter().map(IntoLine::into_line);
    let mut lines: Lines = limits::collect(lines, limit)?;
    if lines.is_empty() {
        return Err(no_lines());
    }
    for (item, number) in &lines {
        item.check()?;
        if *number < least {
            let problem =
                format!("the {what} of item {item} is {number}, and must be at least {least}");
            return Err(Error::invalid(problem));
        }
    }
    lines.sort_unstable();
    Ok(lines)
}

pub fn no_lines() -> Error {
    Error::invalid("the request has no lines")
}

pub fn listed_twice(item: &ItemKey) -> Error {
    Error::invalid(format!("item {item} is listed twice"))
}

/// Rounds up to whole milliseconds, which every backend can store.
pub fn duration(duration: Duration) -> Result<TimeDelta> {
    if duration.is_zero() || duration > MAX_HOLD {
        let problem =
            format!("the hold's duration is {duration:?}, and must be from 1 ms to ten years");
        return Err(Error::invalid(problem));
    }
    Ok(TimeDelta::milliseconds(duration.as_nanos().div_ceil(1_000_000) as i64))
}
