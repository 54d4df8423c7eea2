//! The workloads.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::common::support::Backend;

pub const CATALOGUE: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through a proxy that adds 1 ms to each round trip.
    Delayed,
    Pgbouncer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Sell,
    ReserveAndConfirm,
    /// One order row in a hundred breaks a constraint. Only the other orders count.
    SellWithFailures,
    Refuse,
    SellInTransaction,
}

impl Job {
    /// Whether the measure is Stockroom's own rate of plain sales, instead of a rival.
    pub fn is_compared_with_sales(self) -> bool {
        matches!(self, Self::SellWithFailures | Self::Refuse)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    Hot,
    Uniform,
    /// Three items, with the item of rank `r` in about `1 / r` as many orders as the first.
    SkewedThree,
    /// Each item in turn.
    Fresh,
}

impl Demand {
    pub fn items(self) -> usize {
        if self == Self::Hot { 1 } else { CATALOGUE }
    }

    pub fn lines(self) -> usize {
        if self == Self::SkewedThree { 3 } else { 1 }
    }

    /// The items of the next order: distinct, sorted, and counted from zero.
    pub fn draw(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let mut items = [0; 3];
        match self {
            Self::Hot => {}
            Self::Uniform => items[0] = fastrand::usize(..CATALOGUE),
            Self::Fresh => items[0] = NEXT.fetch_add(1, Ordering::Relaxed) % CATALOGUE,
            Self::SkewedThree => {
                while items[0] == items[1] || items[1] == items[2] {
                    items = items.map(|_| (CATALOGUE as f64).powf(fastrand::f64()) as usize - 1);
                    items.sort_unstable();
                }
            }
        }
        items.into_iter().take(self.lines())
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub backend: Backend,
    pub route: Route,
    pub job: Job,
    pub demand: Demand,
    pub callers: usize,
    pub processes: usize,
    /// Whether each sale writes the service's own order row too.
    pub order_row: bool,
    /// The headline gives every rival full runs, measures the ceiling, and is drawn as a chart.
    pub is_headline: bool,
}

pub fn all() -> Vec<Row> {
    use Backend::{Mysql, Sqlite};
    use Demand::{Fresh, SkewedThree, Uniform};
    let bare = |name, title| Row {
        name,
        title,
        backend: Backend::Postgres,
        route: Route::Direct,
        job: Job::Sell,
        demand: Demand::Hot,
        callers: 256,
        processes: 1,
        order_row: false,
        is_headline: false,
    };
    let order = |name, title| Row { order_row: true, ..bare(name, title) };
    vec![
        Row { is_headline: true, ..order("order", "PostgreSQL, one hot item, with the order row") },
        Row { processes: 4, ..order("order-processes", "the same from 4 processes") },
        Row {
            route: Route::Delayed,
            ..order("order-delayed", "the same with 1 ms added to each round trip")
        },
        Row { route: Route::Pgbouncer, ..order("order-pgbouncer", "the same through PgBouncer") },
        Row {
            job: Job::SellWithFailures,
            ..order("order-failing", "the same with 1% of the rows breaking a constraint")
        },
        Row {
            job: Job::ReserveAndConfirm,
            ..order("checkout", "PostgreSQL, reserve, then confirm with the order row")
        },
        bare("hot", "PostgreSQL, one hot item, no order row"),
        Row { demand: Uniform, ..bare("spread", "PostgreSQL, 100,000 items, uniform") },
        Row { demand: SkewedThree, ..bare("skewed", "PostgreSQL, three-line orders, skewed") },
        Row { demand: SkewedThree, processes: 4, ..bare("carts", "the same from 4 processes") },
        Row { callers: 8, ..bare("eight", "PostgreSQL, one hot item, 8 callers") },
        Row { callers: 1, ..bare("lone", "a lone caller, an item that it has used") },
        Row {
            callers: 1,
            demand: Fresh,
            ..bare("lone-fresh", "a lone caller, a new item each time")
        },
        Row {
            backend: Mysql,
            ..order("mariadb-order", "MariaDB, one hot item, with the order row")
        },
        Row { backend: Mysql, ..bare("mariadb-hot", "MariaDB, one hot item, no order row") },
        Row {
            backend: Mysql,
            demand: Uniform,
            ..bare("mariadb-spread", "MariaDB, 100,000 items, uniform")
        },
        Row { backend: Mysql, callers: 1, ..bare("mariadb-lone", "MariaDB, a lone caller") },
        Row { backend: Sqlite, ..order("sqlite", "SQLite, one hot item, with the order row") },
        Row { job: Job::Refuse, ..bare("refusals", "PostgreSQL, refusals once sold out") },
        Row {
            job: Job::SellInTransaction,
            ..bare("run-on", "PostgreSQL, `.run_on` in the caller's transaction")
        },
    ]
}
