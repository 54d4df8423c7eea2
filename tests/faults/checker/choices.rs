//! Checks the orders that choose, from the ledger and from what their clients were told.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use diesel::prelude::*;
use diesel::sql_query;
use diesel::sql_types::{BigInt, Text};
use stockroom::{InventoryRepository, Listing};

use super::books::{connect, rows};
use super::{Kind, Report, Violation};
use crate::client::arena::{ARENA, MOST, Told};

rows! {
    Entry {
        sku: String as Text,
        location: String as Text,
        version: i64 as BigInt,
        stock_change: i64 as BigInt,
        reserved_change: i64 as BigInt,
        stock: i64 as BigInt,
        reserved: i64 as BigInt,
        request_key: String as Text,
        order_key: String as Text,
        reason: String as Text,
    }
}

pub struct Choices {
    /// In the order of each row's versions.
    ledger: Vec<Entry>,
    told: Vec<Told>,
    audit_is_clean: bool,
}

impl Choices {
    pub fn read(url: &str, folder: &Path) -> Self {
        let mut told = Vec::new();
        for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
            if file.extension().is_some_and(|ending| ending == "choices") {
                let text = fs::read_to_string(file).unwrap();
                let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
                told.extend(lines.map(|line| serde_json::from_str::<Told>(line).unwrap()));
            }
        }
        let entries = sql_query(format!(
            "SELECT i.sku, i.location, l.version, l.stock_change, l.reserved_change, l.stock, l.reserved,
                 COALESCE(l.request_key, '') AS request_key, COALESCE(l.order_key, '') AS order_key,
                 COALESCE(l.reason, '') AS reason
             FROM stockroom_ledger l JOIN stockroom_items i ON i.id = l.item_id
             WHERE i.tenant = '{ARENA}' ORDER BY i.sku, i.location, l.version"
        ));
        let ledger =
            crate::with_connection_type!(url, C => entries.load(&mut connect::<C>(url)).unwrap());
        let audit =
            InventoryRepository::connect(url).unwrap().tenant(ARENA).audit(&Listing::first(999));
        Self { ledger, told, audit_is_clean: audit.unwrap().items.is_empty() }
    }

    pub fn summary(&self) -> String {
        let count = |sku: &str| self.ledger.iter().filter(|it| it.sku.starts_with(sku)).count();
        format!(
            "{} receipts of choices, with {} entries of seats and {} of the kit",
            self.told.len(),
            count("seat"),
            count("vip")
        )
    }

    pub fn check(&self) -> Vec<Violation> {
        let mut report = Report::default();
        let mut requests = HashMap::<_, Vec<&Entry>>::new();
        for entry in &self.ledger {
            requests.entry(entry.request_key.as_str()).or_default().push(entry);
            match &*entry.sku {
                "" => report.require(entry.reserved - entry.stock <= MOST, Kind::WrongLimit, entry),
                "vip" => {}
                _ => report.require(entry.stock >= entry.reserved, Kind::Oversell, entry),
            }
        }
        for told in &self.told {
            let items = requests.get(&*told.key).into_iter().flatten().filter(|it| it.is_item());
            let stored = items.map(|it| (it.sku.clone(), it.location.clone(), it.version));
            report.require(stored.eq(told.lines.iter().cloned()), Kind::WrongReceipt, told);
        }
        self.check_orders(&requests, &mut report);
        report.require(self.audit_is_clean, Kind::WrongCounter, "the arena's audit has a finding");
        report.require(!self.told.is_empty(), Kind::Absurd, "no choice was ever made");
        report.0
    }

    /// Each order has two units, by the recipe of its time, and counts for as long as it is sold.
    fn check_orders(&self, requests: &HashMap<&str, Vec<&Entry>>, report: &mut Report) {
        let definitions = self.ledger.iter().filter(|it| it.sku == "vip" && !it.reason.is_empty());
        let recipes: BTreeMap<_, i64> =
            definitions.map(|it| (it.version, it.reason.parse().unwrap())).collect();
        let mut sold = HashMap::<_, i64>::new();
        for entry in self.ledger.iter().filter(|it| it.is_item()) {
            let order =
                if entry.order_key.is_empty() { &entry.request_key } else { &entry.order_key };
            *sold.entry(order.as_str()).or_default() -= entry.stock_change;
        }
        let mut counts = HashMap::<_, i64>::new();
        for (key, entries) in requests {
            let is_order =
                |it: &&&Entry| it.sku.is_empty() && it.order_key.is_empty() && !key.is_empty();
            let Some(limit) = entries.iter().find(is_order) else { continue };
            let units = |sku: &str| {
                let of_sku = entries.iter().filter(|it| it.sku.starts_with(sku));
                of_sku.map(|it| it.reserved_change - it.stock_change).sum::<i64>()
            };
            let expected = match entries.iter().find(|it| it.sku == "vip") {
                Some(kit) => [2, 2 * recipes.range(..kit.version).next_back().unwrap().1, 0],
                None => [0, 0, 2],
            };
            let is_whole = ["ticket", "drink", "seat"].map(units) == expected
                && limit.reserved_change - limit.stock_change == 2;
            report.require(
                is_whole && [0, expected.iter().sum()].contains(&sold[key]),
                Kind::Torn,
                entries,
            );
            *counts.entry(&limit.location).or_default() += 2 * sold[key].signum();
        }
        let limits = self.ledger.iter().filter(|it| it.sku.is_empty());
        let stored: HashMap<_, _> = limits.map(|it| (&it.location, -it.stock)).collect();
        report.require(stored == counts, Kind::WrongLimit, (&stored, &counts));
    }
}

impl Entry {
    fn is_item(&self) -> bool {
        !matches!(&*self.sku, "" | "vip")
    }
}
