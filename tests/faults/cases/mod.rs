//! The smallest case of each kind of fault.

mod cached;
mod commits;
mod outages;
mod pools;
mod round_trips;
mod seats;
mod set_ups;
mod settings;

use std::time::Duration;

use stockroom::{Builder, InventoryRepository};

use crate::support::proxy::Proxy;
use crate::support::{Backend, Scratch};

/// The servers of the conformance suite, for the cases that need only a proxy.
pub const SERVERS: [Backend; 2] = [Backend::Postgres, Backend::Mysql];

/// Runs `case` on each of them at once, so that one's failure does not hide the other's.
pub fn on_each_server(case: impl Fn(Backend) + Sync) {
    std::thread::scope(|scope| {
        for backend in SERVERS {
            let (thread, case) = (std::thread::Builder::new().name(format!("{backend:?}")), &case);
            thread.spawn_scoped(scope, move || case(backend)).unwrap();
        }
    });
}

/// A database with one item, `ticket`, and a repository that reaches it through a proxy.
pub struct Shop {
    pub inventory: InventoryRepository,
    pub proxy: Proxy,
    pub scratch: Scratch,
}

impl Shop {
    pub fn new(backend: Backend, builder: Builder, stock: i64) -> Self {
        Self::distant(backend, builder, stock, Duration::ZERO)
    }

    pub fn distant(backend: Backend, builder: Builder, stock: i64, round_trip: Duration) -> Self {
        println!("on {backend:?}");
        let scratch = Scratch::new(backend);
        let direct = InventoryRepository::connect(&scratch.url).unwrap();
        direct.migrate().unwrap();
        direct.create("ticket", stock).run().unwrap();
        let proxy = Proxy::with_delay(&scratch.url, round_trip);
        let inventory = builder.connect(&proxy.url).unwrap();
        Self { inventory, proxy, scratch }
    }

    pub fn stock(&self) -> i64 {
        self.scratch.sql().number("SELECT stock AS n FROM stockroom_items")
    }
}

pub fn with_deadline(millis: u64) -> Builder {
    InventoryRepository::builder().deadline(Duration::from_millis(millis))
}

/// Repeats one order for a ticket until it is acknowledged, as a host would.
#[track_caller]
pub fn insist(inventory: &InventoryRepository, key: &str) -> stockroom::Receipt {
    let mut receipt = None;
    crate::run::wait_for("service to return", || {
        match inventory.take([("ticket", 1)]).key(key).run() {
            Ok(got) => receipt = Some(got),
            Err(error) => assert!(error.is_retryable(), "{error}"),
        }
        receipt.is_some()
    });
    receipt.unwrap()
}
