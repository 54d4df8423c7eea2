//! Stockroom as a service runs it: on default settings, with a tenant and an actor.

use std::sync::LazyLock;
use std::time::Duration;

use diesel::{Connection, PgConnection};
use stockroom::{BatchWriter, Error, InventoryRepository, Receipt, Request, Result};

use crate::common::drive::{self, Tally, Window};
use crate::common::random_key;
use crate::orders::{self, NewOrder};
use crate::rows::{CATALOGUE, Job, Route, Row};

pub static SKUS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..CATALOGUE).map(|item| format!("sku-{item}")).collect());

pub const TENANT: &str = "box-office";
const ACTOR: &str = "web-checkout";
const HOLD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callers {
    Threads,
    Tasks,
}

#[derive(Clone)]
pub struct Shop {
    pub row: Row,
    inventory: InventoryRepository,
    orders: BatchWriter<NewOrder>,
}

impl Shop {
    pub fn connect(row: Row, url: &str) -> Self {
        let builder = InventoryRepository::builder().behind_pooler(row.route == Route::Pgbouncer);
        let inventory = builder.connect(url).unwrap().tenant(TENANT);
        Self { row, inventory, orders: orders::writer(row.backend) }
    }

    pub fn run(&self, callers: Callers, window: Window) -> Tally {
        let count = self.row.callers / self.row.processes;
        if callers == Callers::Threads {
            return drive::threads(count, window, || self.buy());
        }
        // Leaked, so that the tasks share it as a service's handlers do, with no clone for each
        // order.
        let shop: &Self = Box::leak(Box::new(self.clone()));
        drive::tasks(count, window, || shop.buy_async())
    }

    pub fn buy_in_transaction(&self, connection: &mut PgConnection) -> bool {
        connection.transaction(|conn| self.request(false).run_on(conn)).is_ok()
    }

    fn buy(&self) -> bool {
        let is_broken = self.draw_broken();
        match self.request(is_broken).run() {
            Ok(Receipt { key, hold: Some(_), .. }) => self.confirm(&key).run().is_ok(),
            outcome => self.counts(&outcome, is_broken),
        }
    }

    async fn buy_async(&'static self) -> bool {
        if self.row.job == Job::SellInTransaction {
            let sell = |conn: &mut PgConnection| self.request(false).run_on(conn);
            return self.inventory.transaction(sell).await.is_ok();
        }
        let is_broken = self.draw_broken();
        match self.request(is_broken).await {
            Ok(Receipt { key, hold: Some(_), .. }) => self.confirm(&key).await.is_ok(),
            outcome => self.counts(&outcome, is_broken),
        }
    }

    /// Whether the next order's row is to break a constraint.
    fn draw_broken(&self) -> bool {
        self.row.job == Job::SellWithFailures && fastrand::u8(..100) == 0
    }

    fn request(&self, is_broken: bool) -> Request {
        let (key, lines) = (random_key(), self.row.demand.draw().map(|item| (&SKUS[item], 1)));
        let request = match self.row.job {
            Job::ReserveAndConfirm => self.inventory.reserve(lines, HOLD).key(key),
            Job::Refuse => self.inventory.take([("sold-out", 1)]).key(key),
            _ => self.with_order(self.inventory.take(lines).key(&key), key, is_broken),
        };
        request.actor(ACTOR)
    }

    fn confirm(&self, key: &str) -> Request {
        self.with_order(self.inventory.confirm(key).actor(ACTOR), key.to_owned(), false)
    }

    fn with_order(&self, request: Request, key: String, is_broken: bool) -> Request {
        if !self.row.order_row {
            return request;
        }
        request.with(&self.orders, NewOrder::new(key, is_broken))
    }

    fn counts(&self, outcome: &Result<Receipt>, is_broken: bool) -> bool {
        if self.row.job == Job::SellWithFailures {
            let was_rejected = matches!(outcome, Err(Error::Database { .. }));
            assert_eq!(was_rejected, is_broken, "only a broken row may fail: {outcome:?}");
        }
        match self.row.job {
            Job::Refuse => matches!(outcome, Err(Error::InsufficientStock { .. })),
            _ => outcome.is_ok(),
        }
    }
}
