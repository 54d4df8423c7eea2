//! A client's orders that choose: kits from two locations, seats, and all under buyers' limits.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use diesel::r2d2::R2D2Connection;
use fastrand::Rng;
use futures_lite::future::block_on;
use serde::{Deserialize, Serialize};
use stockroom::{Error, InventoryRepository, ItemKey, PoolConnection, Receipt, Request, Result};

use super::Plan;
use super::feed::Job;

pub const ARENA: &str = "arena";
pub const MOST: i64 = 6;
const SEATS: usize = 40;
const PLACES: [&str; 2] = ["north", "south"];

/// What a client was told under a key: each line's SKU, location and version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Told {
    pub key: String,
    pub lines: Vec<(String, String, i64)>,
}

/// An order, which is always for two units.
#[derive(Clone, Copy)]
struct Order {
    number: u64,
    kind: u8,
    buyer: u8,
    hold: Option<Duration>,
}

fn seat(number: usize) -> String {
    format!("seat-{number:02}")
}

/// The kit has one ticket and `drinks` drinks. The entry's reason tells the checker.
fn define(arena: &InventoryRepository, drinks: i64) -> Request {
    arena.define_kit("vip", [("ticket", 1), ("drink", drinks)]).reason(drinks.to_string())
}

fn parts() -> impl Iterator<Item = (ItemKey, i64)> {
    PLACES
        .into_iter()
        .flat_map(|place| [(ItemKey::at("ticket", place), 9), (ItemKey::at("drink", place), 19)])
}

pub fn prepare(inventory: &InventoryRepository) {
    let arena = inventory.tenant(ARENA);
    arena.create_many(parts().chain((0..SEATS).map(|it| (seat(it).into(), 1)))).run().unwrap();
    define(&arena, 1).run().unwrap();
}

impl Order {
    fn key(self) -> String {
        format!("{:x}", self.number)
    }

    fn request(self, arena: &InventoryRepository) -> Request {
        let choice = match self.kind {
            0 => stockroom::Choice::first((1..SEATS).map(|it| [(seat(it - 1), 1), (seat(it), 1)])),
            _ => stockroom::Choice::any(2, (0..SEATS).map(seat)),
        };
        let request = match (self.kind, self.hold) {
            (0 | 1, Some(time)) => arena.reserve_first(choice, time),
            (0 | 1, None) => arena.take_first(choice),
            (_, Some(time)) => arena.reserve([("vip", 2)], time).sourced_from(PLACES),
            (_, None) => arena.take([("vip", 2)]).sourced_from(PLACES),
        };
        request.limit(self.buyer.to_string(), MOST).key(self.key())
    }

    /// Gives all of it back, if it has been sold.
    fn take_back(self, arena: &InventoryRepository, receipt: &Receipt) -> Request {
        match self.kind {
            0 | 1 => arena.take_back(self.key(), receipt.lines.iter().map(|line| (&line.item, 1))),
            _ => arena.take_back(self.key(), [("vip", 2)]),
        }
    }
}

pub fn job<C: PoolConnection + R2D2Connection>(plan: &Plan) -> Job<C> {
    let (mut file, mut earlier) = (File::create(plan.file("choices")).unwrap(), Vec::new());
    Box::new(move |node, rng: &mut Rng| {
        let arena = node.inventory.tenant(ARENA);
        let mut note = |outcome: Result<Receipt>| {
            let is_absurd =
                matches!(outcome, Err(Error::KeyReused { .. } | Error::InvalidInput { .. }));
            assert!(!is_absurd, "{outcome:?}");
            let receipt = outcome.ok()?;
            let lines = receipt.lines.iter().map(|it| {
                (it.item.sku().into(), it.item.location().unwrap_or_default().into(), it.version)
            });
            let told = Told { key: receipt.key.clone(), lines: lines.collect() };
            file.write_all((serde_json::to_string(&told).unwrap() + "\n").as_bytes()).unwrap();
            Some(receipt)
        };
        let draw = |_| Order {
            number: rng.u64(..),
            kind: rng.u8(..4),
            buyer: rng.u8(..12),
            hold: rng.bool().then(|| Duration::from_millis(rng.u64(1..200))),
        };
        let orders: Vec<_> = (0..4).map(draw).collect();
        let queued: Vec<_> =
            orders[1..].iter().map(|it| it.request(&arena).into_future()).collect();
        note(arena.transaction(|conn: &mut C| orders[0].request(&arena).run_on(conn)).run());
        queued.into_iter().for_each(|response| drop(note(block_on(response))));
        if rng.u8(..3) == 0 {
            note(define(&arena, rng.i64(1..4)).run());
        }
        earlier.extend(orders);
        // Each is repeated before it ends, whatever its first outcome.
        for order in earlier.drain(..earlier.len().saturating_sub(4)) {
            match order.hold.zip(rng.choice([0, 1, 2])) {
                Some((time, 0)) => drop(note(arena.renew(order.key(), time).run())),
                Some((_, 1)) => drop(note(arena.allocate(order.key()).run())),
                _ => {}
            }
            let paid = order.hold.and_then(|_| note(arena.confirm_or_take(order.key()).run()));
            let Some(receipt) = note(order.request(&arena).run()).or(paid) else { continue };
            if rng.u8(..50) > 0 {
                note(order.take_back(&arena, &receipt).run());
            }
        }
    })
}
