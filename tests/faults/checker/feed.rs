//! Compares what the consumers saw with what was committed, and looks at what pruning has left.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use diesel::prelude::*;
use diesel::sql_query;
use diesel::sql_types::{BigInt, Text};
use stockroom::{InventoryRepository, Listing};

use super::books::{connect, rows};
use super::{Kind, Report, Violation};
use crate::client::feed::{PRUNED, Seen};

rows! {
    Delivered {
        event: String as Text,
    }
    /// A row of one of Stockroom's tables, with its item's name.
    Row {
        tenant: String as Text,
        sku: String as Text,
        location: String as Text,
        version: i64 as BigInt,
        /// An entry's kind, or a hold's state.
        kind: String as Text,
        /// An entry's change, a hold's units, or an item's stock.
        units: i64 as BigInt,
        order_key: String as Text,
    }
}

#[derive(Clone)]
pub struct Deliveries {
    /// What the consumer of all tenants has committed, by position.
    pub exactly_once: Vec<Seen>,
    /// What the pruned tenant's consumer has noted, by position.
    pub at_least_once: Vec<Seen>,
    pub items: Vec<Row>,
    pub ledger: Vec<Row>,
    pub holds: Vec<Row>,
    pub returns: Vec<Row>,
    pub audit_is_clean: bool,
}

impl Deliveries {
    pub fn read(url: &str, folder: &Path) -> Self {
        let parse = |text: &str| serde_json::from_str::<Seen>(text).unwrap();
        let mut at_least_once = Vec::new();
        for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
            if file.extension().is_some_and(|ending| ending == "events") {
                let text = fs::read_to_string(file).unwrap();
                // A kill can cut the last line short.
                at_least_once
                    .extend(text.split_inclusive('\n').filter(|it| it.ends_with('\n')).map(parse));
            }
        }
        let audit =
            InventoryRepository::connect(url).unwrap().tenant(PRUNED).audit(&Listing::first(10));
        let mut all = crate::with_connection_type!(url, C => {
            let conn = &mut connect::<C>(url);
            let delivered = sql_query("SELECT event FROM delivered").load::<Delivered>(conn).unwrap();
            let mut rows = |table: &str, [kind, units, order]: [&str; 3]| {
                let id = if table == "items" { "id" } else { "item_id" };
                sql_query(format!(
                    "SELECT i.tenant, i.sku, i.location, t.version, {kind} AS kind, t.{units} AS units,
                         {order} AS order_key FROM stockroom_{table} t JOIN stockroom_items i ON i.id = t.{id}
                     WHERE i.sku <> '' AND i.recipe IS NULL"
                )).load(conn).unwrap()
            };
            Self {
                exactly_once: delivered.iter().map(|row| parse(&row.event)).collect(),
                at_least_once,
                items: rows("items", ["''", "stock", "''"]),
                ledger: rows("ledger", ["kind", "stock_change", "COALESCE(order_key, request_key, '')"]),
                holds: rows("holds", ["state", "held", "order_key"]),
                returns: rows("returns", ["'return'", "quantity", "order_key"]),
                audit_is_clean: audit.unwrap().items.is_empty(),
            }
        });
        all.exactly_once.sort_by_key(|seen| seen.position);
        all.at_least_once.sort_by_key(|seen| seen.position);
        all
    }

    pub fn summary(&self) -> String {
        let (events, kept) = (self.exactly_once.len(), self.ledger.len());
        format!("{events} events, of which {} were pruned", events.saturating_sub(kept))
    }

    pub fn check(&self) -> Vec<Violation> {
        let mut report = Report::default();
        self.check_deliveries(&mut report);
        self.check_lapses(&mut report);
        self.check_pruning(&mut report);
        report.0
    }

    fn check_deliveries(&self, report: &mut Report) {
        let mut by_item = HashMap::<_, Vec<&Seen>>::new();
        let mut position = 0;
        for seen in &self.exactly_once {
            let earlier = by_item.entry(seen.item()).or_default();
            // The entries of kits and limits have positions, and make no events.
            let is_next = std::mem::replace(&mut position, seen.position) < seen.position
                && earlier.last().is_none_or(|it| it.version < seen.version);
            report.require(is_next, Kind::WrongDelivery, (position, seen));
            earlier.push(seen);
        }
        let seen: HashSet<_> = self.exactly_once.iter().map(Seen::entry).collect();
        let stored: HashSet<_> = self.ledger.iter().map(Row::entry).collect();
        for entry in seen.symmetric_difference(&stored) {
            report.require(entry.0.0 == PRUNED && seen.contains(entry), Kind::WrongDelivery, entry);
        }
        // Nobody else writes the pruned tenant's items, so their rows tell what was committed.
        for item in self.items.iter().filter(|item| item.tenant == PRUNED) {
            let events = by_item.remove(&item.item()).unwrap_or_default();
            let sums = (events.len() as i64, events.iter().map(|seen| seen.change).sum());
            report.require(sums == (item.version, item.units), Kind::WrongDelivery, (item, sums));
        }
        let mut noted = self.at_least_once.clone();
        noted.dedup();
        let is_same =
            noted.iter().eq(self.exactly_once.iter().filter(|seen| seen.tenant == PRUNED));
        report.require(is_same, Kind::WrongDelivery, "the two consumers disagree");
    }

    fn check_lapses(&self, report: &mut Report) {
        let mut lapses = HashSet::new();
        for seen in &self.exactly_once {
            // It has its units again.
            if let ("renew" | "allocate", Some(hold)) = (&*seen.kind, &seen.order) {
                lapses.remove(&(seen.item(), hold.as_str()));
            }
            let is_first = seen.kind != "lapse"
                || seen.order.as_deref().is_none_or(|hold| lapses.insert((seen.item(), hold)));
            report.require(is_first, Kind::WrongLapse, seen);
        }
        for hold in self.holds.iter().filter(|hold| hold.units > 0) {
            let has_event = lapses.contains(&(hold.item(), &hold.order_key));
            report.require(has_event == (hold.kind == "lapsed"), Kind::WrongLapse, hold);
        }
    }

    fn check_pruning(&self, report: &mut Report) {
        let mut orders = BTreeMap::<_, Vec<&Seen>>::new();
        for seen in self.exactly_once.iter().filter(|seen| seen.tenant == PRUNED) {
            seen.order
                .iter()
                .for_each(|order| orders.entry(order.as_str()).or_default().push(seen));
        }
        let [entries, holds, returns] = [&self.ledger, &self.holds, &self.returns].map(|rows| {
            let mut counts = HashMap::<_, usize>::new();
            let pruned = rows.iter().filter(|row| row.tenant == PRUNED);
            pruned.for_each(|row| *counts.entry(row.order_key.as_str()).or_default() += 1);
            counts
        });
        for (order, events) in orders {
            let of_kind = |kind| events.iter().filter(|seen| seen.kind == kind).count();
            let [entries, holds, returns] =
                [&entries, &holds, &returns].map(|it| *it.get(order).unwrap_or(&0));
            let is_whole = (entries, holds > 0, returns)
                == (events.len(), of_kind("reserve") > 0, of_kind("return"));
            let has_ended = of_kind("reserve") == 0
                || of_kind("confirm") + of_kind("release") + of_kind("lapse") > 0;
            let is_gone = entries + holds + returns == 0 && has_ended;
            report.require(
                is_whole || is_gone,
                Kind::HalfPruned,
                (entries, holds, returns, &events),
            );
        }
        report.require(self.audit_is_clean, Kind::HalfPruned, "the audit has a finding");
    }
}

type Item<'r> = (&'r str, &'r str, &'r str);
type Entry<'r> = (Item<'r>, i64, &'r str, i64, &'r str);

impl Seen {
    fn item(&self) -> Item<'_> {
        (&self.tenant, &self.sku, &self.location)
    }

    fn entry(&self) -> Entry<'_> {
        (
            self.item(),
            self.version,
            &self.kind,
            self.change,
            self.order.as_deref().unwrap_or_default(),
        )
    }
}

impl Row {
    fn item(&self) -> Item<'_> {
        (&self.tenant, &self.sku, &self.location)
    }

    fn entry(&self) -> Entry<'_> {
        (self.item(), self.version, &self.kind, self.units, &self.order_key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::client::feed;
    use crate::servers::Servers;

    #[test]
    fn names_each_way_in_which_a_true_delivery_is_spoilt() {
        let (servers, folder) = (Servers::start(&["sqlite"]), tempfile::tempdir().unwrap());
        let url = servers.open_shop("sqlite");
        let root = InventoryRepository::connect(&url).unwrap();
        let shop = root.tenant(PRUNED);
        feed::prepare(&root);
        root.create("0", 5).run().unwrap();
        shop.take([("x", 1), ("y", 1)]).key("sale").run().unwrap();
        shop.reserve([("z", 1)], Duration::from_millis(1)).key("cart").run().unwrap();
        std::thread::sleep(Duration::from_millis(5));
        feed::finish(&url, folder.path());
        let truth = Deliveries::read(&url, folder.path());
        assert_eq!((truth.check().len(), truth.exactly_once.len()), (0, 8));

        let spoilers: [(_, fn(&mut Deliveries)); 9] = [
            (Kind::WrongDelivery, |it| drop(it.exactly_once.remove(3))),
            (Kind::WrongDelivery, |it| it.exactly_once.insert(3, it.exactly_once[3].clone())),
            (Kind::WrongDelivery, |it| {
                (it.exactly_once[0].version, it.exactly_once[4].version) = (2, 1)
            }),
            (Kind::WrongDelivery, |it| it.ledger.retain(|row| row.tenant == PRUNED)),
            (Kind::WrongDelivery, |it| drop(it.at_least_once.remove(1))),
            (Kind::WrongLapse, |it| it.exactly_once[7].order = None),
            (Kind::WrongLapse, |it| it.exactly_once.push(it.exactly_once[7].clone())),
            (Kind::HalfPruned, |it| {
                it.ledger.retain(|row| (&*row.sku, &*row.kind) != ("y", "sale"))
            }),
            (Kind::HalfPruned, |it| it.holds.clear()),
        ];
        for (index, (kind, spoil)) in spoilers.into_iter().enumerate() {
            let mut spoilt = truth.clone();
            spoil(&mut spoilt);
            assert!(spoilt.check().iter().any(|it| it.kind == kind), "spoiler {index}");
        }
    }
}
