//! A row's database, and checked runs of each contender on it.

use std::time::Duration;

use diesel::{Connection, PgConnection};
use stockroom::InventoryRepository;

use crate::common::drive::{self, Tally, Window};
use crate::common::support::proxy::Proxy;
use crate::common::support::{Backend, Scratch, Sql};
use crate::ours::{Callers, SKUS, Shop, TENANT};
use crate::rivals::{self, Rival};
use crate::rows::{Demand, Job, Route, Row};
use crate::{orders, processes};

const STOCK: i64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Rival(Rival),
    /// One writer with a round's worth of orders always at hand, and no callers.
    Ceiling,
    Ours(Callers),
    /// Stockroom selling, as the measure for its refusals and for sales beside failures.
    OurSales(Callers),
}

pub struct Figures {
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
    pub failed: u64,
}

pub struct Arena {
    row: Row,
    url: String,
    shop: Shop,
    sql: Sql,
    _proxy: Option<Proxy>,
    _scratch: Scratch,
}

impl Arena {
    pub fn new(row: Row) -> Self {
        let scratch = Scratch::new(row.backend);
        // Not the repository that sells, which should not start out knowing the items.
        let admin = InventoryRepository::connect(&scratch.url).unwrap().tenant(TENANT);
        admin.migrate().unwrap();
        for skus in SKUS[..row.demand.items()].chunks(10_000) {
            admin.create_many(skus.iter().map(|sku| (sku, STOCK))).run().unwrap();
        }
        admin.create("sold-out", 0).run().unwrap();
        let mut sql = scratch.sql();
        orders::create_table(&mut sql, &row, "orders");
        rivals::create_tables(&mut sql, &row, STOCK);
        if row.backend == Backend::Postgres {
            sql.run("VACUUM ANALYZE rival_items, stockroom_items");
            sql.run("CHECKPOINT");
        }

        let database = scratch.url.rsplit_once('/').unwrap().1;
        let proxy = (row.route == Route::Delayed)
            .then(|| Proxy::with_delay(&scratch.url, Duration::from_millis(1)));
        let url = match (row.route, &proxy) {
            (_, Some(proxy)) => proxy.url.clone(),
            (Route::Pgbouncer, _) => {
                let pooler =
                    std::env::var("STOCKROOM_PGBOUNCER_URL").expect("STOCKROOM_PGBOUNCER_URL");
                format!("{}/{database}", pooler.rsplit_once('/').unwrap().0)
            }
            _ => scratch.url.clone(),
        };
        let shop = Shop::connect(row, &url);
        Self { row, url, shop, sql, _proxy: proxy, _scratch: scratch }
    }

    /// Panics unless the stock, the ledger and the order rows have moved by exactly what was
    /// acknowledged.
    pub fn run(&mut self, contender: Contender, pool: usize, length: Duration) -> Figures {
        let row = match contender {
            Contender::OurSales(_) => Row { job: Job::Sell, ..self.row },
            _ => self.row,
        };
        let before = self.books(contender);
        let mut tally = self.drive(row, contender, pool, length);
        let orders = if contender == Contender::Ceiling { row.callers } else { 1 };
        let lines = if row.job == Job::Refuse { 0 } else { row.demand.lines() };
        let placed = tally.acknowledged as i64 * orders as i64;
        let (sold, rows) = (placed * lines as i64, if row.order_row { placed } else { 0 });
        let expected = [before[0] - sold, before[1] - sold, before[2] + rows];
        assert_eq!(self.books(contender), expected, "wrong counts in {}", row.name);
        Figures {
            per_second: (tally.latencies.len() * orders) as f64 / length.as_secs_f64(),
            p50: tally.percentile(50),
            p99: tally.percentile(99),
            failed: tally.failed,
        }
    }

    fn drive(&mut self, row: Row, contender: Contender, pool: usize, length: Duration) -> Tally {
        if row.demand == Demand::Fresh {
            self.shop = Shop::connect(row, &self.url);
        }
        self.shop.row = row;
        match contender {
            Contender::Rival(rival) => {
                let mut sellers = rival.connect(&row, &self.url, pool);
                drive::warmed_and_pooled(row.callers, length, &mut sellers, |seller| {
                    rival.sell(seller, &row)
                })
            }
            Contender::Ceiling => {
                let mut sellers = Rival::Statement.connect(&row, &self.url, 1);
                drive::pooled(1, Window::new(length), &mut sellers, |seller| {
                    rivals::sell_at_once(seller, row.callers)
                })
            }
            Contender::Ours(Callers::Threads) if row.job == Job::SellInTransaction => {
                let connect = |_| PgConnection::establish(&self.url).unwrap();
                let (mut connections, shop): (Vec<_>, _) =
                    ((0..pool).map(connect).collect(), &self.shop);
                drive::warmed_and_pooled(row.callers, length, &mut connections, |connection| {
                    shop.buy_in_transaction(connection)
                })
            }
            Contender::Ours(callers) if row.processes > 1 => {
                processes::run(&row, &self.url, callers, length)
            }
            Contender::Ours(callers) | Contender::OurSales(callers) => {
                self.shop.run(callers, Window::new(length))
            }
        }
    }

    /// The sum of the stock, the sum of the ledger, and the number of order rows.
    fn books(&mut self, contender: Contender) -> [i64; 3] {
        let integer = if self.row.backend.is_mysql() { "SIGNED" } else { "bigint" };
        match contender {
            Contender::Rival(_) | Contender::Ceiling => {
                [("stock", "rival_items"), ("delta", "rival_ledger"), ("1", "rival_orders")]
            }
            _ => [
                ("stock", "stockroom_items"),
                ("stock_change", "stockroom_ledger"),
                ("1", "orders"),
            ],
        }
        .map(|(column, table)| {
            self.sql.number(&format!(
                "SELECT CAST(COALESCE(SUM({column}), 0) AS {integer}) AS n FROM {table}"
            ))
        })
    }
}
