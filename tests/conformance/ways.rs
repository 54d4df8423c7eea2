//! The ways of finishing a request, for cases that must hold in each.

use diesel::Connection;
use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository, Request, Result};

use super::shop::Shop;
use crate::Conn;

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Run,
    Await,
    RunOn,
    /// The host commits, whatever the answer.
    HostTransaction,
    /// A refusal fails the closure.
    Transaction,
}

impl Way {
    pub const ALL: [Self; 5] =
        [Self::Run, Self::Await, Self::RunOn, Self::HostTransaction, Self::Transaction];

    pub fn finish<T>(self, shop: &Shop, request: impl Fn() -> Request<T>) -> Result<T> {
        match self {
            Self::Run => request().run(),
            Self::Await => block_on(request().into_future()),
            Self::RunOn => request().run_on(&mut shop.connection()),
            Self::HostTransaction => {
                let work = |conn: &mut Conn| Ok::<_, Error>(request().run_on(conn));
                shop.connection().transaction(work).unwrap()
            }
            Self::Transaction => shop.transaction(|conn: &mut Conn| request().run_on(conn)).run(),
        }
    }
}

/// Runs `case` once for each way, with a tenant of its own that has `items`.
pub fn in_every_way(items: &[(&str, i64)], case: impl Fn(&Shop, &InventoryRepository, Way)) {
    let shop = Shop::new();
    for way in Way::ALL {
        println!("finished with {way:?}");
        let tenant = shop.tenant(format!("{way:?}"));
        tenant.create_many(items.iter().copied()).run().unwrap();
        case(&shop, &tenant, way);
    }
}
