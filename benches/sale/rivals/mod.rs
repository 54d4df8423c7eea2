//! What one writes without Stockroom. Each lowers the stock, adds a ledger row under a unique key,
//! and answers once the sale is on disk.

mod ceiling;
mod client_side;
mod server_side;
mod tables;

pub use ceiling::sell_at_once;
pub use tables::create_tables;

use crate::common::prepared::Link;
use crate::common::random_key;
use crate::common::support::Backend;
use crate::orders;
use crate::rows::{Demand, Job, Route, Row};
use tables::{PARTS, split_items};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Textbook,
    RedisLock,
    ForUpdate,
    Guarded,
    /// A function on PostgreSQL, and a procedure on MariaDB.
    Stored,
    /// With the stock split over many rows, so that commits overlap.
    StoredSplit,
    /// Frees the row before its commit is on disk.
    EarlyRelease,
    /// The whole sale in one `WITH` statement, which saves the cost of PL/pgSQL.
    Statement,
    StatementSplit,
}

impl Rival {
    /// Every rival that can do the row's job.
    pub fn all_for(row: &Row) -> impl Iterator<Item = Self> {
        let all = [
            Self::StatementSplit,
            Self::StoredSplit,
            Self::EarlyRelease,
            Self::Statement,
            Self::Stored,
            Self::Guarded,
            Self::ForUpdate,
            Self::Textbook,
            Self::RedisLock,
        ];
        all.into_iter().filter(|rival| rival.suits(row))
    }

    fn suits(self, row: &Row) -> bool {
        let postgres = row.backend == Backend::Postgres;
        // Splitting and early release only shorten the wait for a row, and are a cost without one.
        let contended = row.callers > 1 && split_items(row.demand) > 0;
        match self {
            _ if row.job.is_compared_with_sales() => false,
            Self::Textbook | Self::RedisLock | Self::ForUpdate | Self::Guarded => true,
            Self::Stored => row.backend != Backend::Sqlite,
            Self::StoredSplit => contended && Self::Stored.suits(row),
            // It commits, which it may not do to a caller's transaction.
            Self::EarlyRelease => contended && postgres && row.job != Job::SellInTransaction,
            // One `UPDATE` of several rows has no order of locks, and could sell part of a cart.
            Self::Statement => postgres && row.demand.lines() == 1,
            Self::StatementSplit => contended && Self::Statement.suits(row),
        }
    }

    fn is_split(self) -> bool {
        matches!(self, Self::StoredSplit | Self::StatementSplit)
    }

    pub fn title(self, backend: Backend) -> &'static str {
        match self {
            Self::Textbook => "textbook version loop",
            Self::RedisLock => "Redis lock",
            Self::ForUpdate => "SELECT ... FOR UPDATE",
            Self::Guarded => "guarded UPDATE",
            Self::Stored if backend.is_mysql() => "stored procedure",
            Self::Stored => "stored function",
            Self::StoredSplit if backend.is_mysql() => "stored procedure, 256 rows",
            Self::StoredSplit => "stored function, 256 rows",
            Self::EarlyRelease => "early-release procedure",
            Self::Statement => "one statement",
            Self::StatementSplit => "one statement, 256 rows",
        }
    }

    /// Where the search for the best pool size starts.
    pub fn usual_pool(self, row: &Row) -> usize {
        let commits_overlap =
            self.is_split() || self == Self::EarlyRelease || row.demand == Demand::Uniform;
        let size = match self {
            _ if row.backend == Backend::Sqlite => 1,
            _ if commits_overlap => 32,
            _ if row.demand == Demand::SkewedThree => 8,
            Self::Textbook | Self::RedisLock => 1,
            _ if row.backend.is_mysql() => 8,
            _ => 2,
        };
        if row.route == Route::Delayed { 2 * size } else { size }
    }

    pub fn connect(self, row: &Row, url: &str, pool: usize) -> Vec<Seller> {
        let seller = |index| {
            let redis = (self == Self::RedisLock).then(|| {
                let url = std::env::var("STOCKROOM_REDIS_URL").expect("STOCKROOM_REDIS_URL");
                redis::Client::open(url).unwrap().get_connection().unwrap()
            });
            let link = Link::connect(row.backend, url, row.route == Route::Pgbouncer);
            Seller { link, redis, parts: (index..PARTS).step_by(pool).collect() }
        };
        (0..pool).map(seller).collect()
    }

    pub fn sell(self, seller: &mut Seller, row: &Row) -> bool {
        let id = |item| {
            let is_split = self.is_split() && item < split_items(row.demand);
            let part = if is_split { *fastrand::choice(&seller.parts).unwrap() } else { 0 };
            (item * PARTS + part) as i64
        };
        let mut ids: Vec<_> = row.demand.draw().map(id).collect();
        // Everybody locks in one order, and the hottest item last.
        ids.reverse();
        let sale = Sale { key: random_key(), buyer: row.order_row.then(orders::random_buyer), ids };
        let steps: &[Step] = match row.job {
            Job::ReserveAndConfirm => &[Step::Reserve, Step::Confirm],
            _ => &[Step::Sell],
        };
        steps.iter().all(|&step| match self {
            Self::Textbook | Self::RedisLock | Self::ForUpdate | Self::Guarded => {
                client_side::run(self, seller, step, &sale)
            }
            _ if row.job == Job::SellInTransaction => {
                seller.link.transaction(|link| server_side::run(self, link, step, &sale))
            }
            _ => server_side::run(self, &mut seller.link, step, &sale),
        })
    }
}

/// One connection of a rival's pool.
pub struct Seller {
    link: Link,
    redis: Option<redis::Connection>,
    /// Its share of a split item's rows. No other connection uses them, so it never waits for one.
    parts: Vec<usize>,
}

struct Sale {
    key: String,
    /// For the order row, if there is one.
    buyer: Option<i64>,
    /// The rows of `rival_items`, in the order of locking.
    ids: Vec<i64>,
}

/// One transaction of a sale.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Sell,
    Reserve,
    Confirm,
}
