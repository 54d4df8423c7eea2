//! Translates between the history's words and the crate's.

use std::time::Duration;

use stockroom::{Count, Error, InventoryRepository, ItemKey, Request, Rest, Result, Subject};

use super::rows::Writer;
use crate::history::{Ask, Call, Item, Line, Outcome, Shortage, Verb};

pub fn item_key(item: Item) -> ItemKey {
    ItemKey::at((item / 2).to_string(), location(item))
}

fn location(item: Item) -> Option<&'static str> {
    (item % 2 == 1).then_some("depot")
}

fn item(key: &ItemKey) -> Item {
    key.sku().parse::<Item>().unwrap() * 2 + Item::from(key.location().is_some())
}

/// The call's request. A bulk stocktake has a report of its own, and comes from [`run`] alone.
pub fn request(inventory: &InventoryRepository, writer: &Writer, call: &Call) -> Request {
    let Ask { verb, lines, .. } = &call.ask;
    let (first, units) = lines.first().copied().unwrap_or_default();
    let lines = lines.iter().map(|&(item, units)| (item_key(item), units));
    let (key, millis) = (item_key(first), |millis: &u64| Duration::from_millis(*millis));
    let request = match verb {
        Verb::Create => inventory.create_many(lines),
        Verb::Delete => inventory.delete(key),
        Verb::Take => inventory.take(lines),
        Verb::Restock => inventory.restock(lines),
        Verb::Adjust => inventory.adjust(key, units),
        Verb::Backorder => inventory.set_backorder_limit(key, units),
        Verb::Transfer => {
            inventory.transfer([(key.sku(), units)], location(first), location(first ^ 1))
        }
        Verb::Stocktake { revision, .. } => {
            inventory.stocktake(key, units, revision.parse().unwrap())
        }
        Verb::Repair => inventory.repair([key]),
        Verb::Return(order) => inventory.take_back(order, lines),
        Verb::Reserve(time) => inventory.reserve(lines, millis(time)),
        Verb::Confirm(hold) => inventory.confirm(hold),
        Verb::ConfirmOrTake(hold) => inventory.confirm_or_take(hold),
        Verb::ConfirmPart(hold) => inventory.confirm_part(hold, lines, Rest::Keep),
        Verb::Release(hold) => inventory.release(hold),
        Verb::Extend(hold, time) => inventory.extend(hold, millis(time)),
        Verb::Resize(hold) => inventory.resize(hold, lines),
        Verb::Read => unreachable!("a read is no request"),
    };
    label(request, writer, call)
}

fn label<T>(request: Request<T>, writer: &Writer, call: &Call) -> Request<T> {
    let mut request = request.reason(call.id.to_string());
    if let Some(row) = call.row {
        request = request.with(writer, (call.id, row));
    }
    match &call.ask.key {
        Some(key) => request.key(key),
        None => request,
    }
}

pub fn run(inventory: &InventoryRepository, writer: &Writer, call: &Call) -> Outcome {
    let Verb::Stocktake { revision, bulk: true, .. } = &call.ask.verb else {
        return outcome(request(inventory, writer, call).run());
    };
    let (item, units) = call.ask.lines[0];
    let count = Count::exact(item_key(item), units, revision.parse().unwrap());
    match label(inventory.stocktake_many([count]), writer, call).run() {
        Ok(mut report) => match report.refused.pop() {
            Some((_, error)) => rejection(error),
            None => receipt(report.key, report.replayed, &report.counted),
        },
        Err(error) => rejection(error),
    }
}

pub fn outcome(result: Result<stockroom::Receipt>) -> Outcome {
    result.map_or_else(rejection, |got| receipt(got.key, got.replayed, &got.lines))
}

fn receipt(key: String, replayed: bool, lines: &[stockroom::Line]) -> Outcome {
    let line = |line: &stockroom::Line| Line {
        item: item(&line.item),
        change: line.change,
        stock: line.stock,
        version: line.version,
    };
    let lines = lines.iter().map(line).collect();
    Outcome::Receipt { key, replayed, lines }
}

pub fn reading(asked: Item, result: &Result<Option<stockroom::Item>>) -> Outcome {
    match result {
        Ok(Some(seen)) => {
            Outcome::Seen(Line { item: asked, change: 0, stock: seen.stock, version: seen.version })
        }
        Ok(None) => Outcome::NoItem(asked),
        Err(error) => rejection(error.clone()),
    }
}

fn rejection(error: Error) -> Outcome {
    let shortage = |short: &stockroom::Shortage| Shortage {
        item: item(&short.item),
        wanted: short.wanted,
        available: short.available,
    };
    match &error {
        Error::InsufficientStock { shortages, .. } => {
            Outcome::SoldOut(shortages.iter().map(shortage).collect())
        }
        Error::NotFound { subject: Subject::Item(key), .. } => Outcome::NoItem(item(key)),
        Error::HoldClosed { .. } => Outcome::HoldClosed,
        Error::AlreadyExists { .. }
        | Error::Conflict { .. }
        | Error::ExceedsOrder { .. }
        | Error::Backordered { .. }
        | Error::NotSoldYet { .. } => Outcome::Refused(error.to_string()),
        Error::Overloaded { .. }
        | Error::TimedOut { .. }
        | Error::RestartTransaction { .. }
        | Error::Database { .. } => Outcome::Failed(error.to_string()),
        Error::OutcomeUnknown { key, .. } => Outcome::Unknown(key.clone()),
        _ => Outcome::Absurd(error.to_string()),
    }
}
