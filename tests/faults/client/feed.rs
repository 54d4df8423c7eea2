//! A client's part in the feed: it competes as two consumers, prunes, and sells what gets pruned.
//!
//! A pruned key can be used again, which would void the checks of the other calls. So only one
//! tenant is pruned, and its keys are never repeated.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use diesel::r2d2::R2D2Connection;
use fastrand::Rng;
use futures_lite::future::block_on;
use serde::{Deserialize, Serialize};
use stockroom::{Error, Event, InventoryRepository, PoolConnection, Result};

use super::Plan;
use super::node::Node;

pub const PRUNED: &str = "pruned";
pub const ITEMS: [&str; 3] = ["x", "y", "z"];

/// An event as a consumer has noted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub position: i64,
    pub tenant: String,
    pub sku: String,
    pub location: String,
    pub version: i64,
    pub kind: String,
    pub change: i64,
    pub order: Option<String>,
}

fn to_json(Event { position, tenant, entry, .. }: &Event) -> String {
    let seen = Seen {
        position: position.number(),
        tenant: tenant.clone().unwrap_or_default(),
        sku: entry.item.sku().to_owned(),
        location: entry.item.location().unwrap_or_default().to_owned(),
        version: entry.version,
        kind: entry.kind.to_string(),
        change: entry.change,
        order: entry.order.clone().or(entry.key.clone()),
    };
    serde_json::to_string(&seen).unwrap()
}

pub type Job<C> = Box<dyn FnMut(&Node<C>, &mut Rng) + Send>;

/// Each is called again and again, on a thread of its own.
pub fn jobs<C: PoolConnection + R2D2Connection>(plan: &Plan) -> [Job<C>; 4] {
    let (file, mut orders) = (File::create(plan.file("events")).unwrap(), Vec::new());
    [
        Box::new(|node, _| expect_no_skip(exactly_once::<C>(&node.inventory))),
        Box::new(move |node, _| expect_no_skip(at_least_once(&node.inventory, &file))),
        Box::new(|node, _| drop(prune(&node.inventory, Duration::from_millis(100)))),
        Box::new(move |node, rng| sell(&node.inventory.tenant(PRUNED), rng, &mut orders)),
    ]
}

/// Any other error is the nemesis's work, or a competitor's.
fn expect_no_skip(outcome: Result<usize>) {
    let has_skipped =
        matches!(outcome, Err(Error::PositionLost { .. } | Error::PositionPruned { .. }));
    assert!(!has_skipped, "{outcome:?}");
}

/// Creates the pruned tenant's items, and both consumers.
pub fn prepare(inventory: &InventoryRepository) {
    for inventory in [inventory.clone(), inventory.tenant(PRUNED)] {
        inventory.feed("consumer").next(1).run().unwrap();
    }
    inventory.tenant(PRUNED).create_many(ITEMS.map(|sku| (sku, 1_000_000))).run().unwrap();
}

/// Lets both consumers catch up. Each read may record a lapse, which the other must then read too.
pub fn finish(url: &str, folder: &Path) {
    let connect = || InventoryRepository::connect(url).unwrap();
    let file = File::create(folder.join("closing.events")).unwrap();
    crate::run::wait_for("the consumers to catch up", || {
        let inventory = connect();
        while crate::with_connection_type!(url, C => exactly_once::<C>(&inventory)).unwrap() > 0 {}
        while at_least_once(&inventory, &file).unwrap() > 0 {}
        inventory.close().run();
        connect().read().consumers().run().unwrap().iter().all(|consumer| consumer.lag == 0)
    });
}

/// Stores a batch of all tenants' events in the transaction that acknowledges it.
fn exactly_once<C: PoolConnection>(inventory: &InventoryRepository) -> Result<usize> {
    let feed = inventory.feed("consumer");
    let batch = feed.next(fastrand::usize(1..600)).wait(Duration::from_millis(50)).run()?;
    let row = |event| format!("({}, '{}')", fastrand::i64(0..), to_json(event));
    let rows = Vec::from_iter(batch.events.iter().map(row)).join(", ");
    let store = |conn: &mut C| {
        feed.acknowledge(&batch).run_on(conn)?;
        Ok::<_, Error>(conn.batch_execute(&format!("INSERT INTO delivered VALUES {rows}"))?)
    };
    if !batch.events.is_empty() {
        inventory.transaction(store).run()?;
    }
    Ok(batch.events.len())
}

/// Writes a batch of the pruned tenant's events to a file, and then acknowledges it.
fn at_least_once(inventory: &InventoryRepository, mut file: &File) -> Result<usize> {
    let feed = inventory.tenant(PRUNED).feed("consumer");
    let batch = block_on(feed.next(fastrand::usize(1..100)).into_future())?;
    let lines: String = batch.events.iter().map(|event| to_json(event) + "\n").collect();
    file.write_all(lines.as_bytes()).unwrap();
    block_on(feed.acknowledge(&batch).into_future())?;
    Ok(batch.events.len())
}

pub fn prune(inventory: &InventoryRepository, age: Duration) -> Result<stockroom::Pruned> {
    inventory.tenant(PRUNED).prune((SystemTime::now() - age).into())
}

/// Begins an order, and adds to one that may be just old enough to be pruned.
fn sell(inventory: &InventoryRepository, rng: &mut Rng, orders: &mut Vec<String>) {
    let (key, lines) = (format!("{:x}", rng.u128(..)), ITEMS.map(|sku| (sku, 3)));
    let (lines, time) =
        (lines[..rng.usize(1..=3)].to_vec(), Duration::from_millis(rng.u64(1..400)));
    let first = if rng.bool() { inventory.take(lines) } else { inventory.reserve(lines, time) };
    let first = first.key(&key).into_future();
    orders.push(key);
    let order = &orders[orders.len() - 1 - rng.usize(..orders.len().min(15))];
    let second = match rng.u8(..6) {
        0 => inventory.confirm_or_take(order),
        1 => inventory.release(order),
        2 => inventory.extend(order, time),
        3 => inventory.resize(order, [("y", 2)]),
        _ => inventory.take_back(order, [("x", 1)]),
    };
    drop((second.run(), block_on(first)));
}
