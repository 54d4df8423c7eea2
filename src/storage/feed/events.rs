//! Reads a batch of events.

use foldhash::HashMap;

use super::FeedRow;
use super::runs::{self, Run, StoredEntry};
use crate::db::{Fault, Row, Session, Statement};
use crate::rules::{EntryId, ItemState};
use crate::{Entry, EntryKind, Error, Event, ItemKey, Position};

/// What a position stands for. A purge has no entry.
struct Place<'r> {
    position: Position,
    row: &'r FeedRow,
    entry: Option<EntryId>,
}

/// About `size` events that follow `start`, and the position to go on from.
pub async fn after(
    session: &mut dyn Session,
    tenant: Option<&str>,
    start: Position,
    size: usize,
) -> Result<(Vec<Event>, Position), Fault> {
    let rows = super::rows(session, tenant, start.number, size).await?;
    let places = rows.iter().flat_map(places).filter(|it| it.position.number > start.number);
    let mut places: Vec<_> = places.collect();

    // Only the next entry shows whether a request has ended.
    let (mut entries, mut read, mut beyond) = (HashMap::default(), 0, 1);
    let count = loop {
        let until = places.len().min(size + beyond);
        let ids = places[read..until].iter().filter_map(|place| place.entry).collect();
        entries.extend(runs::read(session, ids).await?);
        let starts_request = |index: &usize| {
            places[*index]
                .entry
                .and_then(|id| entries.get(&id))
                .is_none_or(|it: &StoredEntry| it.starts_request)
        };
        match (size..until).find(starts_request) {
            Some(index) => break index,
            None if until == places.len() => break until,
            None => (read, beyond) = (until, beyond * 16),
        }
    };
    places.truncate(count);

    let end = places.last().map_or(start, |place| place.position);
    let event = |Place { position, row, entry }| {
        let stored = match entry {
            Some(id) => entries.remove(&id).filter(|it| it.entry.is_of_item())?,
            None => purge(row),
        };
        Some(to_event(position, row, stored))
    };
    Ok((places.into_iter().filter_map(event).collect(), end))
}

fn places(row: &FeedRow) -> impl Iterator<Item = Place<'_>> {
    let entries = row.runs.iter().copied().flat_map(Run::ids).map(Some);
    let numbers = row.last_position - row.entries + 1..=row.last_position;
    let place =
        move |(number, entry)| Place { position: Position { number, tag: row.tag }, row, entry };
    numbers.zip(entries.chain([None])).map(place)
}

fn to_event(position: Position, row: &FeedRow, stored: StoredEntry) -> Event {
    let StoredEntry { entry, limit_change, .. } = stored;
    let available = |stock, reserved, backorder_limit| {
        ItemState { stock, reserved, backorder_limit, ..ItemState::default() }.available()
    };
    let limit = entry.backorder_limit.saturating_sub(entry.safety_stock);
    Event {
        position,
        tenant: Some(row.tenant.clone()).filter(|name| !name.is_empty()),
        available_before: available(
            entry.stock.saturating_sub(entry.change),
            entry.reserved.saturating_sub(entry.reserved_change),
            limit.saturating_sub(limit_change),
        ),
        available_after: available(entry.stock, entry.reserved, limit),
        entry,
    }
}

fn purge(row: &FeedRow) -> StoredEntry {
    let entry = Entry::blank(ItemKey::from(""), EntryKind::Purge, row.at);
    StoredEntry { entry, starts_request: true, limit_change: 0, previous_version: 0 }
}

/// The position before the oldest event of `tenant`, or of all, that has not been pruned.
pub async fn start(session: &mut dyn Session, tenant: &str) -> Result<Position, Fault> {
    let select = Statement::new(
        "SELECT last_position FROM stockroom_pruned WHERE tenant = ?",
        [tenant.into()],
    );
    let pruned = session.collect(&select.uncached_on_mysql(), |row| row.int()).await?.pop();
    Ok(Position { number: pruned.unwrap_or(0), tag: 0 })
}

/// Why a reader of `tenant` cannot go on from `position`, if it cannot. Ask after reading, as
/// pruning may overtake the read.
pub async fn check_position(
    session: &mut dyn Session,
    tenant: Option<&str>,
    position: Position,
) -> Result<Result<(), Error>, Fault> {
    let pruned = "(SELECT last_position FROM stockroom_pruned WHERE tenant = ?)";
    let sql = format!(
        "SELECT (SELECT CASE WHEN last_position - entries < ? THEN tag END FROM stockroom_feed
                 WHERE last_position >= ? ORDER BY last_position LIMIT 1), {pruned}, {pruned}"
    );
    let number = position.number;
    let values = [number.into(), number.into(), "".into(), tenant.unwrap_or_default().into()];
    let read = |row: &mut dyn Row| Ok((row.nullable_int()?, row.int()?, row.nullable_int()?));
    let (tag, pruned_of_all, pruned) =
        session.one(&Statement::new(sql, values).uncached_on_mysql(), read).await?;
    Ok(if tag.map_or(number > pruned_of_all, |tag| tag != position.tag) {
        Err(Error::PositionLost { position })
    } else if pruned.is_some_and(|pruned| pruned > number) {
        Err(Error::PositionPruned { position })
    } else {
        Ok(())
    })
}
