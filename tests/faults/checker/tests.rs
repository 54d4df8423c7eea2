//! Shows that the checker can fail: each test spoils a true history, or its database, in one way.

use stockroom::InventoryRepository;

use super::{Books, Kind, check};
use crate::client::{requests, rows};
use crate::history::{Ask, Call, Item, Line, Outcome, Row, Shortage, Verb, Way, now};
use crate::servers::Servers;

/// Item 0 is created with 3 units. Calls 1 and 2 buy one each, and call 3 is refused two.
struct Shop {
    calls: Vec<Call>,
    inventory: InventoryRepository,
    servers: Servers,
}

impl Shop {
    fn new() -> Self {
        let servers = Servers::start(&["sqlite"]);
        let inventory = InventoryRepository::connect(servers.open_shop("sqlite")).unwrap();
        let mut shop = Self { calls: Vec::new(), inventory, servers };
        shop.call(Verb::Create, &[(0, 3), (2, 9)]);
        for units in [1, 1, 2] {
            shop.call(Verb::Take, &[(0, units)]);
        }
        assert!(matches!(shop.calls[3].outcome, Outcome::SoldOut(_)));
        assert_eq!(shop.violations(), []);
        shop
    }

    fn call(&mut self, verb: Verb, lines: &[(Item, i64)]) -> &mut Call {
        self.call_with(verb, lines, None)
    }

    fn call_with(&mut self, verb: Verb, lines: &[(Item, i64)], row: Option<Row>) -> &mut Call {
        let id = self.calls.len() as i64;
        let ask = Ask { verb, lines: lines.to_vec(), key: Some(format!("key-{id}")) };
        let outcome = Outcome::Unknown(None);
        let mut call = Call { id, ask, way: Way::Run, row, start: now(), end: 0, outcome };
        let writer = rows::writer(&self.servers.url("sqlite"));
        (call.outcome, call.end) = (requests::run(&self.inventory, &writer, &call), now());
        self.calls.push_mut(call)
    }

    /// Adds a call that never reached the database.
    fn pretend(&mut self, like: usize, outcome: Outcome) -> &mut Call {
        let (id, start, end) = (self.calls.len() as i64, now(), now());
        self.calls.push_mut(Call { id, start, end, outcome, ..self.calls[like].clone() })
    }

    fn spoil(&self, sql: &str) {
        let unchecked = format!("PRAGMA ignore_check_constraints = ON; {sql}");
        self.servers.admin("sqlite").run(&unchecked);
    }

    /// Stores a sale of item 0 as version 4, with counters that add up.
    fn forge_sale(&self, key: &str, writer: i64, units: i64) {
        self.spoil(&format!(
            "UPDATE stockroom_items SET stock = stock - {units}, version = 4 WHERE sku = '0';
             INSERT INTO stockroom_ledger (item_id, version, stock_change, reserved_change, stock,
                 reserved, backorder_limit, line, kind, tenant, request_key, reason)
             SELECT id, 4, -{units}, 0, stock, 0, 0, 0, 'sale', '', '{key}', '{writer}'
             FROM stockroom_items WHERE sku = '0'"
        ));
    }

    fn violations(&self) -> Vec<Kind> {
        let found = check(&self.calls, &Books::read(&self.servers.url("sqlite")), &[]);
        found.iter().map(|violation| violation.kind).collect()
    }

    #[track_caller]
    fn is_guilty_of(&self, kind: Kind) {
        let found = self.violations();
        assert!(found.contains(&kind), "{found:?}");
    }
}

fn sold_out(wanted: i64, available: i64) -> Outcome {
    Outcome::SoldOut(vec![Shortage { item: 0, wanted, available }])
}

#[test]
fn names_a_lost_order() {
    let mut shop = Shop::new();
    shop.calls.pop();
    shop.spoil(
        "DELETE FROM stockroom_ledger WHERE request_key = 'key-2';
         UPDATE stockroom_items SET stock = 2, version = 2 WHERE sku = '0'",
    );
    assert_eq!(shop.violations(), [Kind::LostOrder]);
}

#[test]
fn names_an_order_that_is_stored_twice() {
    let shop = Shop::new();
    shop.forge_sale("a second key", 2, 1);
    assert_eq!(shop.violations(), [Kind::DoubledOrder]);
}

#[test]
fn names_an_order_that_is_acknowledged_as_new_twice() {
    let mut shop = Shop::new();
    shop.pretend(2, shop.calls[2].outcome.clone());
    assert_eq!(shop.violations(), [Kind::DoubledOrder]);
}

#[test]
fn names_an_oversell() {
    let mut shop = Shop::new();
    shop.forge_sale("key-3", 3, 2);
    shop.calls[3].outcome = Outcome::Receipt {
        key: "key-3".into(),
        replayed: false,
        lines: vec![Line { item: 0, change: -2, stock: -1, version: 4 }],
    };
    assert_eq!(shop.violations(), [Kind::Oversell]);
}

#[test]
fn names_a_refusal_that_was_true_only_before_its_call() {
    let mut shop = Shop::new();
    shop.call(Verb::Restock, &[(0, 5)]);
    shop.pretend(3, sold_out(2, 1));
    assert_eq!(shop.violations(), [Kind::FalseRefusal]);
    // Had it begun before the restock was acknowledged, it might have been right.
    shop.calls[5].start = shop.calls[4].start;
    assert_eq!(shop.violations(), []);
}

#[test]
fn names_a_refusal_that_was_true_only_after_its_call() {
    let mut shop = Shop::new();
    (shop.calls[3].start, shop.calls[3].end) = (shop.calls[1].start, shop.calls[1].end);
    assert_eq!(shop.violations(), [Kind::FalseRefusal]);
}

#[test]
fn names_a_repeat_that_is_told_sold_out() {
    let mut shop = Shop::new();
    shop.call(Verb::Take, &[(0, 1)]);
    shop.pretend(4, sold_out(1, 0));
    assert_eq!(shop.violations(), [Kind::FalseRefusal]);
}

#[test]
fn names_a_failure_that_left_an_entry() {
    let mut shop = Shop::new();
    shop.calls[2].outcome = Outcome::Failed("timed out".into());
    assert_eq!(shop.violations(), [Kind::Ghost]);
}

#[test]
fn names_a_wrong_receipt() {
    let mut shop = Shop::new();
    if let Outcome::Receipt { lines, .. } = &mut shop.calls[2].outcome {
        lines[0].stock += 1;
    }
    assert_eq!(shop.violations(), [Kind::WrongReceipt]);
}

#[test]
fn names_an_unknown_outcome_that_is_half_stored_and_unsettled() {
    let mut shop = Shop::new();
    shop.calls[2].outcome = Outcome::Unknown(None);
    shop.calls[2].ask.lines.push((2, 1));
    assert_eq!(shop.violations(), [Kind::Torn, Kind::Unsettled]);
}

#[test]
fn names_versions_that_run_against_the_clock() {
    let mut shop = Shop::new();
    (shop.calls[1].start, shop.calls[1].end) = (now(), now());
    shop.is_guilty_of(Kind::OutOfOrder);
}

#[test]
fn names_a_stale_read() {
    let mut shop = Shop::new();
    let old = Line { item: 0, change: 0, stock: 2, version: 2 };
    shop.pretend(3, Outcome::Seen(old));
    assert_eq!(shop.violations(), [Kind::StaleRead]);
}

#[test]
fn names_a_stocktake_that_overwrote_a_sale() {
    let mut shop = Shop::new();
    let read = shop.inventory.item("0").unwrap().unwrap();
    let (revision, version) = (read.revision.to_string(), read.version - 1);
    shop.call(Verb::Stocktake { revision, version, bulk: false }, &[(0, 7)]);
    assert_eq!(shop.violations(), [Kind::LostUpdate]);
}

#[test]
fn names_a_gap_unless_an_outside_writer_made_it() {
    let mut shop = Shop::new();
    shop.spoil(
        "UPDATE stockroom_items SET version = version + 1, stock = stock + 4 WHERE sku = '0'",
    );
    shop.call(Verb::Take, &[(0, 1)]);
    assert_eq!(shop.violations(), [Kind::VersionGap, Kind::WrongCounter]);
    shop.spoil(
        "INSERT INTO outside_writes SELECT 1, id, 4, 4, 1 FROM stockroom_items WHERE sku = '0'",
    );
    assert_eq!(shop.violations(), []);
}

#[test]
fn names_counters_that_disagree_with_the_holds() {
    let mut shop = Shop::new();
    shop.call(Verb::Reserve(60_000), &[(2, 4)]);
    shop.spoil("UPDATE stockroom_holds SET held = 3");
    assert_eq!(shop.violations(), [Kind::WrongCounter]);
}

#[test]
fn names_a_refused_payment_that_left_its_hold_open() {
    let mut shop = Shop::new();
    shop.call(Verb::Reserve(60_000), &[(0, 1)]);
    shop.call(Verb::Adjust, &[(0, -1)]);
    shop.call(Verb::Confirm("key-4".into()), &[]);
    shop.call(Verb::Release("key-4".into()), &[]);
    assert_eq!(shop.violations(), []);

    // After a lost reply a confirm may find its own closing, but no closing may lack a refusal.
    let refusal = std::mem::replace(&mut shop.calls[6].outcome, Outcome::HoldClosed);
    assert_eq!(shop.violations(), []);
    shop.spoil("UPDATE stockroom_ledger SET reason = '1' WHERE kind = 'release'");
    assert_eq!(shop.violations(), [Kind::Ghost]);
    shop.calls[6].outcome = refusal;
    shop.spoil("DELETE FROM stockroom_ledger WHERE kind = 'release'");
    shop.is_guilty_of(Kind::NotFinal);
}

#[test]
fn names_an_empty_return_unless_its_item_was_deleted() {
    let mut shop = Shop::new();
    shop.call(Verb::Delete, &[(0, 0)]);
    let call = shop.call(Verb::Return("key-1".into()), &[(0, 1)]);
    assert!(matches!(call.outcome, Outcome::Receipt { .. }), "{call:?}");
    assert_eq!(shop.violations(), []);
    shop.spoil("UPDATE stockroom_ledger SET kind = 'adjust' WHERE kind = 'delete'");
    shop.is_guilty_of(Kind::Torn);
}

/// Call 4 is a sale with its row. The rows of calls 5 and 6 fail, and call 7 is refused.
fn shop_with_rows() -> Shop {
    let mut shop = Shop::new();
    for (units, row) in
        [(1, Row::Good), (1, Row::BreaksConstraint), (1, Row::Panics), (99, Row::Good)]
    {
        shop.call_with(Verb::Take, &[(2, units)], Some(row));
    }
    assert!(shop.calls[5..7].iter().all(|call| matches!(call.outcome, Outcome::Failed(_))));
    assert_eq!(shop.violations(), []);
    shop
}

#[test]
fn names_an_order_without_its_row() {
    let mut shop = shop_with_rows();
    shop.spoil("DELETE FROM batch_rows");
    assert_eq!(shop.violations(), [Kind::LostOrder]);
    shop.calls[4].outcome = Outcome::Unknown(None);
    shop.is_guilty_of(Kind::Torn);
}

#[test]
fn names_a_row_that_is_stored_twice() {
    let shop = shop_with_rows();
    shop.spoil("INSERT INTO batch_rows VALUES (-1, 4, 'key-4')");
    assert_eq!(shop.violations(), [Kind::DoubledOrder]);
}

#[test]
fn names_a_row_of_a_call_that_carried_none_failed_was_refused_or_was_never_made() {
    let shop = shop_with_rows();
    for id in [1, 5, 7, 99] {
        shop.spoil(&format!("REPLACE INTO batch_rows VALUES (-1, {id}, 'key-{id}')"));
        assert_eq!(shop.violations(), [Kind::Ghost]);
    }
}

#[test]
fn names_a_row_that_was_given_another_receipt() {
    let shop = shop_with_rows();
    shop.spoil("UPDATE batch_rows SET request_key = 'key-1'");
    assert_eq!(shop.violations(), [Kind::WrongReceipt]);
}

#[test]
fn names_a_bad_row_that_passed_and_a_good_one_that_got_its_error() {
    let mut shop = shop_with_rows();
    (shop.calls[4].row, shop.calls[6].row) = (Some(Row::Panics), Some(Row::Good));
    assert_eq!(shop.violations(), [Kind::Torn, Kind::Absurd]);
}
