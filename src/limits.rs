//! The bounds on input. Anything past them is an [`Error::InvalidInput`], before anything is written.

use std::time::{Duration, Instant};

use crate::{Error, Result};

/// The longest SKU, location, tenant, key, actor or name of a limit, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 255;

/// The longest reason, in bytes of UTF-8.
pub const MAX_REASON_BYTES: usize = 1024;

/// The most lines in one order, hold, restock, return or transfer.
pub const MAX_LINES: usize = 10_000;

/// The most items that one call creates, counts or reads, and the largest page.
pub const MAX_ITEMS: usize = 100_000;

/// The most parts in a kit.
pub const MAX_PARTS: usize = 1000;

/// The most locations that an order is sourced from.
pub const MAX_LOCATIONS: usize = 1000;

/// The most lines that one request chooses from, over all its alternatives and locations.
pub const MAX_CANDIDATES: usize = 1_000_000;

/// The longest hold: ten years.
pub const MAX_HOLD: Duration = Duration::from_secs(3653 * 24 * 60 * 60);

/// The longest deadline: a day.
pub const MAX_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) fn check_deadline(deadline: Duration) -> Result<Duration> {
    let is_allowed = (Duration::from_millis(1)..=MAX_DEADLINE).contains(&deadline);
    is_allowed
        .then_some(deadline)
        .ok_or_else(|| Error::invalid("the deadline must be from 1 ms to a day"))
}

/// When a call that starts now, and has this long, must end.
pub(crate) fn deadline_after(timeout: Duration) -> Result<Instant> {
    check_deadline(timeout).map(|timeout| Instant::now() + timeout)
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid(format!("the {what} is empty")));
    }
    check_text(what, name, MAX_NAME_BYTES)
}

pub(crate) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    let problem = if text.len() > limit {
        format!("has {} bytes, and the limit is {limit}", text.len())
    } else if text.contains('\0') {
        "contains a NUL character".to_owned()
    } else {
        return Ok(());
    };
    let start: String = text.chars().take(40).collect();
    Err(Error::invalid(format!("the {what} {start:?} {problem}")))
}

pub(crate) fn check_page_size(size: usize) -> Result<()> {
    if (1..=MAX_ITEMS).contains(&size) {
        return Ok(());
    }
    let problem = format!("the page size is {size}, and must be from 1 to {MAX_ITEMS}");
    Err(Error::invalid(problem))
}

/// For an order whose kits have been replaced by their parts.
pub(crate) fn check_lines(lines: usize) -> Result<()> {
    if lines <= MAX_LINES {
        return Ok(());
    }
    Err(Error::invalid(format!("the order comes to more than the limit of {MAX_LINES} lines")))
}

pub(crate) fn check_candidates(lines: usize) -> Result<()> {
    if lines <= MAX_CANDIDATES {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the request chooses from more than the limit of {MAX_CANDIDATES} lines"
    )))
}

/// Collects `input`, but reads no further than one element past `limit`.
pub(crate) fn collect<T>(input: impl Iterator<Item = T>, limit: usize) -> Result<Vec<T>> {
    let all: Vec<T> = input.take(limit + 1).collect();
    if all.len() > limit {
        let problem = format!("the call has more than the limit of {limit} lines or names");
        return Err(Error::invalid(problem));
    }
    Ok(all)
}
