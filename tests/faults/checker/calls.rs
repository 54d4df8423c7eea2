//! Looks for each call in the ledger: once if it was acknowledged, not at all if it was refused.

use std::collections::{HashMap, HashSet};

use super::books::{Books, Entry};
use super::{Kind, Report};
use crate::history::{Ask, Call, CallId, Item, Line, Outcome, Time, Verb, Way};

/// The ledger and the host's rows, indexed.
pub struct Stored<'b> {
    by_key: HashMap<&'b str, Vec<&'b Entry>>,
    by_writer: HashMap<Option<CallId>, Vec<&'b Entry>>,
    /// The entries with which a refused confirm closed each hold. They have no key.
    closings: HashMap<&'b str, Vec<&'b Entry>>,
    /// The item and version of each entry that found its item deleted.
    while_deleted: HashSet<(i64, i64)>,
    items: HashMap<i64, Item>,
    host_rows: HashSet<CallId>,
}

impl<'b> Stored<'b> {
    pub fn new(books: &'b Books) -> Self {
        let mut stored = Self {
            by_key: HashMap::new(),
            by_writer: HashMap::new(),
            closings: HashMap::new(),
            while_deleted: HashSet::new(),
            items: books.items.iter().map(|row| (row.id, row.item())).collect(),
            host_rows: books.host_rows.iter().map(|row| row.id).collect(),
        };
        let mut deleted = HashSet::new();
        for entry in books.ledger.iter().filter(|entry| entry.kind != "lapse") {
            if deleted.contains(&entry.item_id) {
                stored.while_deleted.insert((entry.item_id, entry.version));
            }
            match (&*entry.kind, &entry.request_key, &entry.order_key) {
                ("delete", ..) => _ = deleted.insert(entry.item_id),
                ("create", ..) => _ = deleted.remove(&entry.item_id),
                ("release", None, Some(hold)) => {
                    stored.closings.entry(hold).or_default().push(entry);
                    continue;
                }
                _ => {}
            }
            let key = entry.request_key.as_deref().unwrap_or_default();
            stored.by_key.entry(key).or_default().push(entry);
            stored.by_writer.entry(entry.writer()).or_default().push(entry);
        }
        stored
    }

    pub fn under(&self, key: &str) -> &[&'b Entry] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn written_by(&self, call: &Call) -> &[&'b Entry] {
        self.by_writer.get(&Some(call.id)).map_or(&[], Vec::as_slice)
    }

    pub fn line(&self, entry: &Entry) -> Line {
        Line {
            item: self.items.get(&entry.item_id).copied().unwrap_or(Item::MAX),
            change: entry.stock_change,
            stock: entry.stock,
            version: entry.version,
        }
    }
}

pub fn check(calls: &[Call], stored: &Stored, report: &mut Report) {
    let ids: HashSet<_> = calls.iter().map(|call| Some(call.id)).collect();
    for (writer, entries) in &stored.by_writer {
        report.require(ids.contains(writer), Kind::Ghost, entries);
    }
    for entries in stored.by_key.values() {
        let once = entries.iter().all(|entry| entry.reason == entries[0].reason);
        report.require(once, Kind::DoubledOrder, entries);
    }

    check_closings(calls, stored, report);

    // For each key: when its first receipt came, and when its last answered call began.
    let (mut acknowledged, mut answered) = (HashMap::new(), HashMap::new());
    for call in calls.iter().filter(|call| call.outcome.is_answer()) {
        let Some(key) = call.key() else { continue };
        let last = answered.entry(key).or_insert(call.start);
        *last = call.start.max(*last);
        if matches!(&call.outcome, Outcome::Receipt { lines, .. } if !lines.is_empty()) {
            let first = acknowledged.entry(key).or_insert(call.end);
            *first = call.end.min(*first);
        }
    }

    for call in calls {
        let (own, host_row) = (stored.written_by(call), stored.host_rows.contains(&call.id));
        if !own.is_empty() {
            check_entries(call, own, stored, report);
            report.require(host_row == call.way.writes_host_row(), Kind::Torn, (call, "host row"));
        }
        match &call.outcome {
            Outcome::Receipt { key, replayed, lines } => {
                let first = acknowledged.get(key.as_str()).copied().unwrap_or(Time::MAX);
                report.require(*replayed || call.start < first, Kind::DoubledOrder, call);
                report.require(!replayed || own.is_empty(), Kind::WrongReceipt, (call, own));
                report.require(
                    host_row == call.way.writes_host_row(),
                    Kind::LostOrder,
                    (call, "host row"),
                );
                check_receipt(call, key, lines, stored, report);
            }
            Outcome::Unknown(_) => {
                let settled = |key| answered.get(key).is_some_and(|last| *last > call.start);
                report.require(call.key().is_none_or(settled), Kind::Unsettled, call);
            }
            Outcome::Absurd(_) => report.require(false, Kind::Absurd, call),
            _ => report.require(own.is_empty() && !host_row, Kind::Ghost, (call, own)),
        }
    }
}

/// A confirm that cannot be served closes its hold, nothing else does so without a key, and a
/// hold that was released sells nothing afterwards.
fn check_closings(calls: &[Call], stored: &Stored, report: &mut Report) {
    let entries = || stored.by_key.values().chain(stored.closings.values()).flatten();
    let releases = entries().filter(|entry| entry.kind == "release");
    let released: HashMap<_, _> = releases
        .map(|entry| ((entry.order_key.as_deref(), entry.item_id), entry.version))
        .collect();
    for entry in entries().filter(|entry| entry.kind == "confirm") {
        let release = released.get(&(entry.order_key.as_deref(), entry.item_id));
        report.require(release.is_none_or(|at| *at > entry.version), Kind::NotFinal, entry);
    }

    // A release may get in between a closure's rollback and its closing.
    let mut cancelled = HashMap::new();
    for call in calls.iter().filter(|call| !stored.written_by(call).is_empty()) {
        if let Verb::Release(hold) = &call.ask.verb {
            cancelled.insert(hold, call.start);
        }
    }
    let mut may_be_closed = HashSet::new();
    for call in calls {
        let (Verb::Confirm(hold) | Verb::ConfirmOrTake(hold)) = &call.ask.verb else { continue };
        let refused = matches!(call.outcome, Outcome::SoldOut(_) | Outcome::NoItem(_));
        // If the reply to its own closing was lost, its next attempt has found the hold closed.
        let mut closings = stored.closings.get(hold.as_str()).into_iter().flatten();
        let met_own = matches!(call.outcome, Outcome::HoldClosed)
            && closings.any(|entry| entry.writer() == Some(call.id));
        if refused || met_own || !call.outcome.is_answer() {
            may_be_closed.insert(hold.as_str());
        }
        // The client rolls its own transaction back at a refusal, and the closing with it.
        if refused && call.way != Way::HostTransaction {
            let closed = stored.closings.contains_key(hold.as_str())
                || cancelled.get(hold).is_some_and(|start| *start < call.end);
            report.require(closed, Kind::NotFinal, call);
        }
    }
    for (hold, entries) in &stored.closings {
        report.require(may_be_closed.contains(hold), Kind::Ghost, entries);
    }
}

fn check_receipt(call: &Call, key: &str, lines: &[Line], stored: &Stored, report: &mut Report) {
    if call.ask.verb == Verb::Repair && lines.is_empty() {
        // It found nothing to mend, and did not use up its key.
        return report.require(stored.written_by(call).is_empty(), Kind::Ghost, call);
    }
    if let (Verb::Release(hold), []) = (&call.ask.verb, lines) {
        // It repeats the closing by a refused confirm, which had no receipt.
        let closed = stored.closings.contains_key(hold.as_str());
        return report.require(closed && stored.written_by(call).is_empty(), Kind::LostOrder, call);
    }
    let entries = stored.under(key);
    let found = sorted(entries.iter().map(|entry| stored.line(entry)));
    let told = sorted(lines.iter().copied());
    // A second confirm or release gets the receipt of the first.
    let closes =
        matches!(call.ask.verb, Verb::Confirm(_) | Verb::ConfirmOrTake(_) | Verb::Release(_));
    let own_key = closes || call.ask.key.as_ref().is_none_or(|own| own == key);
    let kind = match found.len() {
        0 => Kind::LostOrder,
        count if count > told.len() => Kind::DoubledOrder,
        _ => Kind::WrongReceipt,
    };
    report.require(own_key && !found.is_empty() && found == told, kind, (call, entries));
}

/// The entries that a call wrote are all that it asked for, once.
fn check_entries(call: &Call, entries: &[&Entry], stored: &Stored, report: &mut Report) {
    let key = entries[0].request_key.as_deref();
    let one_key = entries.iter().all(|entry| entry.request_key.as_deref() == key);
    report.require(one_key, Kind::DoubledOrder, (call, entries));
    let Ask { verb, lines, .. } = &call.ask;
    let (sign, effect): (i64, fn(&Entry) -> i64) = match verb {
        Verb::Take => (-1, |entry| entry.stock_change),
        Verb::Restock | Verb::Adjust | Verb::Return(_) => (1, |entry| entry.stock_change),
        Verb::Transfer => (-1, |entry| entry.stock_change),
        Verb::Create | Verb::Delete | Verb::Stocktake { .. } => (1, |entry| entry.stock),
        Verb::Backorder => (1, |entry| entry.backorder_limit),
        Verb::Reserve(_) => (1, |entry| entry.reserved_change),
        // What these do depends on the hold or the ledger, against which `states` checks them.
        _ => return,
    };
    // A return is recorded for a deleted item too, but restocks nothing.
    let is_void = |item| {
        let found_deleted = |entry: &&Entry| {
            stored.line(entry).item == item
                && stored.while_deleted.contains(&(entry.item_id, entry.version))
        };
        matches!(verb, Verb::Return(_)) && entries.iter().any(found_deleted)
    };
    let asked =
        lines.iter().map(|&(item, units)| (item, if is_void(item) { 0 } else { sign * units }));
    let arriving = lines.iter().filter(|_| *verb == Verb::Transfer);
    let asked = sorted(asked.chain(arriving.map(|&(item, units)| (item ^ 1, units))));
    let done = sorted(entries.iter().map(|entry| (stored.line(entry).item, effect(entry))));
    report.require(!one_key || asked == done, Kind::Torn, (call, entries));
}

fn sorted<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values
}
