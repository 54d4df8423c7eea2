//! The late-payment recipe of `docs/checkout.md`, against events that come twice, late or out of
//! order.

mod webhook {
    use crate::Conn;
    include!("webhook.rs");
}

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use stockroom::{Error, HoldState, InventoryRepository, Subject};

use super::shop::{HOUR, Shop, race, refused, sold};
use crate::support::Backend;
use crate::{BACKEND, Conn};
use Event::{Cancel, Crash, Deliver, Lapse, Reserve, RivalLeaves};

#[test]
fn the_page_shows_the_code_that_is_tested() {
    let page = include_str!("../../../docs/checkout.md");
    let recipe = include_str!("webhook.rs");
    assert!(page.contains(recipe), "docs/checkout.md lacks:\n{recipe}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Reserve,
    /// And a rival holds the ticket, if it is free.
    Lapse,
    RivalLeaves,
    /// The recipe runs to its end.
    Deliver,
    /// The recipe stops at its first write on the host's own connection.
    Crash,
    Cancel,
}

/// Every sequence in which a hold lapses after it was made. Each ends with two more deliveries.
fn sequences() -> Vec<Vec<Event>> {
    let mut all = vec![vec![Reserve, Lapse, RivalLeaves]];
    for event in [Deliver, Crash, Cancel] {
        let insertions = |events: Vec<Event>| {
            (0..=events.len()).map(move |at| [&events[..at], &[event], &events[at..]].concat())
        };
        all = all.into_iter().flat_map(insertions).collect();
    }
    all.iter_mut().for_each(|events| events.extend([Deliver, Deliver]));
    all
}

fn shop() -> Shop {
    let shop = Shop::new();
    shop.sql().run(
        "CREATE TABLE jobs
             (order_id varchar(40) PRIMARY KEY, action text NOT NULL, done boolean NOT NULL)",
    );
    shop
}

/// A recipe that fails to write on this leaves what a crash at that line would.
fn read_only(shop: &Shop) -> Conn {
    let mut connection = shop.connection();
    let setting = match BACKEND {
        Backend::Sqlite => "PRAGMA query_only = ON",
        Backend::Postgres => "SET default_transaction_read_only = on",
        _ => "SET SESSION TRANSACTION READ ONLY",
    };
    connection.batch_execute(setting).unwrap();
    connection
}

/// A tenant with one ticket, for `order` alone.
fn box_office(shop: &Shop, order: &str) -> InventoryRepository {
    let inventory = shop.tenant(order);
    inventory.create("ticket", 1).run().unwrap();
    inventory
}

/// What happens around a recipe.
fn meanwhile(shop: &Shop, inventory: &InventoryRepository, order: &str, event: Event) {
    let ticket = [("ticket", 1)];
    let release = |hold| match inventory.release(hold).run() {
        Ok(_) | Err(Error::NotFound { .. }) => {}
        outcome => refused!(outcome, Error::HoldClosed { state: HoldState::Confirmed, .. }),
    };
    match event {
        Reserve => drop(inventory.reserve(ticket, HOUR).key(order).run().unwrap()),
        Lapse => {
            shop.pass(HOUR);
            sold(inventory.reserve(ticket, HOUR).key("rival").run());
        }
        RivalLeaves => release("rival"),
        Cancel => release(order),
        Deliver | Crash => unreachable!("these are the recipe's"),
    }
}

fn is_sold(inventory: &InventoryRepository) -> bool {
    inventory.item("ticket").unwrap().unwrap().stock == 0
}

/// The actions that the worker sends, or tries to.
fn sent(conn: &mut Conn) -> Vec<String> {
    let mut sent = Vec::new();
    let _ = webhook::work(conn, |action, order| {
        sent.push(format!("{action} {order}"));
        QueryResult::Ok(())
    });
    sent
}

#[test]
fn the_webhook_ships_or_refunds_once() {
    let (shop, shipments) = (shop(), webhook::shipments());
    let (mut conn, mut crashing) = (shop.connection(), read_only(&shop));
    for (order, events) in sequences().into_iter().enumerate() {
        let order = &order.to_string();
        let (inventory, mut actions) = (box_office(&shop, order), Vec::new());
        for (index, &event) in events.iter().enumerate() {
            match event {
                Deliver if events[..index].contains(&Reserve) => {
                    webhook::paid(&inventory, &shipments, &mut conn, order).unwrap();
                }
                Deliver => refused!(
                    webhook::paid(&inventory, &shipments, &mut conn, order),
                    Error::NotFound { subject: Subject::Hold(_), .. }
                ),
                Crash => {
                    // A sale needs no second write.
                    let outcome = webhook::paid(&inventory, &shipments, &mut crashing, order);
                    assert_eq!(outcome.is_ok(), is_sold(&inventory), "{events:?}");
                }
                _ => meanwhile(&shop, &inventory, order, event),
            }
            actions.extend(sent(&mut conn));
        }
        let action = if is_sold(&inventory) { "ship" } else { "refund" };
        assert_eq!(actions, [format!("{action} {order}")], "{events:?}");
    }
}

#[test]
fn webhooks_at_the_same_moment_make_one_job() {
    let (shop, shipments) = (shop(), webhook::shipments());
    let inventory = box_office(&shop, "cart");
    meanwhile(&shop, &inventory, "cart", Reserve);
    race(4, |_| webhook::paid(&inventory, &shipments, &mut shop.connection(), "cart").unwrap());
    assert_eq!(sent(&mut shop.connection()), ["ship cart"]);
}

#[test]
fn a_worker_that_crashes_sends_the_same_action_under_the_same_key() {
    let (shop, shipments) = (shop(), webhook::shipments());
    let (inventory, conn) = (box_office(&shop, "cart"), &mut shop.connection());
    meanwhile(&shop, &inventory, "cart", Reserve);
    webhook::paid(&inventory, &shipments, conn, "cart").unwrap();
    assert!(webhook::work(conn, |_, _| Err(diesel::result::Error::NotFound)).is_err());
    assert_eq!(sent(&mut read_only(&shop)), ["ship cart"]);
    assert_eq!(sent(conn), ["ship cart"]);
    assert!(sent(conn).is_empty());
}
