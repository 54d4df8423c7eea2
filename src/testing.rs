//! For a host's own tests: making holds lapse, and values for the code that handles results.
//!
//! The values' fields are public, so change those that matter to the test.
//!
//! ```
//! use stockroom::{ErrorKind, testing};
//!
//! let mut receipt = testing::receipt("order-17", [testing::line("ticket", -2, 98)]);
//! receipt.replayed = true;
//! assert_eq!(testing::error(ErrorKind::Overloaded).http_status(), 503);
//! ```

use std::time::Duration;

use chrono::{DateTime, TimeDelta};

use crate::limits::MAX_HOLD;
use crate::rules::ItemState;
use crate::{
    DatabaseError, Entry, EntryKind, Error, ErrorKind, Event, Hold, HoldLine, HoldState, IntoLine,
    InventoryRepository, Item, ItemKey, Line, Position, Receipt, Shortage, Subject,
};

/// Brings the end of each open hold of the handle's tenant `time` nearer. It does so in the
/// database, so all instances agree, and other tenants' tests can run beside it.
///
/// ```
/// use std::time::Duration;
///
/// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
/// # inventory.migrate()?;
/// # inventory.create("ticket", 100).run()?;
/// let ten_minutes = Duration::from_secs(600);
/// inventory.reserve([("ticket", 2)], ten_minutes).run()?;
/// stockroom::testing::advance(&inventory, ten_minutes);
/// assert_eq!(inventory.item("ticket")?.unwrap().available, 100);
/// # Ok::<(), stockroom::Error>(())
/// ```
///
/// # Panics
///
/// If the database fails.
#[track_caller]
pub fn advance(inventory: &InventoryRepository, time: Duration) {
    let time = TimeDelta::from_std(time.min(MAX_HOLD * 2)).unwrap_or_default();
    if let Err(error) = inventory.advance(time) {
        panic!("cannot advance the holds: {error}");
    }
}

/// An item with `stock` units, none of them held.
pub fn item(key: impl Into<ItemKey>, stock: i64) -> Item {
    state(stock).to_item(key.into())
}

/// A receipt's line for a `change` that has left `stock` units.
pub fn line(item: impl Into<ItemKey>, change: i64, stock: i64) -> Line {
    state(stock).to_line(item.into(), change)
}

/// A receipt that is no replay, and has no hold.
pub fn receipt(key: impl Into<String>, lines: impl IntoIterator<Item = Line>) -> Receipt {
    let mut lines = Vec::from_iter(lines);
    lines.sort_by(|a, b| a.item.cmp(&b.item));
    Receipt { key: key.into(), replayed: false, lines, kits: Vec::new(), hold: None }
}

/// An open hold of `lines`, whose expiry is the start of 1970.
pub fn hold(key: impl Into<String>, lines: impl IntoIterator<Item = impl IntoLine>) -> Hold {
    let lines = lines.into_iter().map(IntoLine::into_line);
    let lines = lines.map(|(item, held)| HoldLine { item, held, confirmed: 0 }).collect();
    Hold {
        key: key.into(),
        state: HoldState::Open,
        expires_at: DateTime::UNIX_EPOCH,
        lines,
        kits: Vec::new(),
    }
}

/// The event of an entry of `kind` that has done what `line` says.
pub fn event(kind: EntryKind, line: Line) -> Event {
    let Line { item, change, stock, available, version, .. } = line;
    Event {
        position: Position::START,
        tenant: None,
        entry: Entry { version, change, stock, ..Entry::blank(item, kind, DateTime::UNIX_EPOCH) },
        available_before: (available - change).max(0),
        available_after: available,
    }
}

/// The refusal of `wanted` units of an item that has `available`.
pub fn insufficient_stock(item: impl Into<ItemKey>, wanted: i64, available: i64) -> Error {
    Error::InsufficientStock { shortages: vec![Shortage { item: item.into(), wanted, available }] }
}

/// An error of `kind`, about the item `"item"` or the key `"key"`.
pub fn error(kind: ErrorKind) -> Error {
    use ErrorKind as Kind;
    let (name, item, position) = (String::from("key"), ItemKey::from("item"), Position::START);
    let (key, cause) = (Some(name.clone()), DatabaseError::new("a test has asked for this"));
    let subject = Subject::Item(item.clone());
    match kind {
        Kind::InsufficientStock => insufficient_stock(item, 1, 0),
        Kind::LimitReached => Error::LimitReached { name, most: 1, wanted: 1, left: 0 },
        Kind::NotFound => Error::NotFound { subject },
        Kind::AlreadyExists => Error::AlreadyExists { subject },
        Kind::Conflict => Error::conflict(subject, self::item(item, 0)),
        Kind::VersionOverflow => Error::VersionOverflow { subject },
        Kind::KeyReused => Error::KeyReused { key: name },
        Kind::HoldClosed => Error::HoldClosed { hold: name, state: HoldState::Lapsed },
        Kind::HoldDiffers => Error::HoldDiffers { hold: Box::new(hold(name, [(item, 1)])) },
        Kind::HistoryPruned => Error::HistoryPruned { item },
        Kind::ExceedsOrder => Error::ExceedsOrder {
            order: name,
            shortages: vec![Shortage { item, wanted: 1, available: 0 }],
        },
        Kind::NotSoldYet => Error::NotSoldYet { order: name },
        Kind::Backordered => Error::Backordered { item, owed: 1 },
        Kind::ItemHeld => Error::ItemHeld { item, reserved: 1 },
        Kind::PositionPruned => Error::PositionPruned { position },
        Kind::PositionLost => Error::PositionLost { position },
        Kind::InvalidInput => Error::invalid(cause.to_string()),
        Kind::Forbidden => Error::Forbidden {},
        Kind::Overloaded => Error::Overloaded { key },
        Kind::TimedOut => Error::TimedOut { key, cause: None },
        Kind::OutcomeUnknown => Error::OutcomeUnknown { key, cause: None },
        Kind::RestartTransaction => Error::RestartTransaction { key, cause },
        Kind::SchemaMissing => Error::SchemaMissing { cause },
        Kind::ConnectionMismatch => {
            Error::ConnectionMismatch { expected: "PostgreSQL", found: "SQLite" }
        }
        Kind::Database => Error::Database { key, cause },
    }
}

fn state(stock: i64) -> ItemState {
    ItemState { id: 1, version: 1, stock, ..ItemState::default() }
}
