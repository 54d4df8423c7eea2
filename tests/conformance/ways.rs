//! The ways of finishing a request, for cases that must hold in each.

use diesel::Connection;
use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository, Request, Result};

use super::shop::Shop;
use crate::Conn;
use crate::support::Backend;

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Run,
    Await,
    RunOn,
    /// The host commits, whatever the answer.
    HostTransaction,
    /// A refusal fails the closure.
    Transaction,
    /// On a `diesel-async` connection.
    RunOnAsync,
    /// The host commits, whatever the answer, after attempts that were cancelled.
    AsyncTransaction,
}

impl Way {
    /// The ways that every backend has, and that take a batch writer's values.
    pub const ALL: [Self; 5] =
        [Self::Run, Self::Await, Self::RunOn, Self::HostTransaction, Self::Transaction];

    pub fn finish<T: Send>(self, shop: &Shop, request: impl Fn() -> Request<T>) -> Result<T> {
        match self {
            Self::Run => request().run(),
            Self::Await => block_on(request().into_future()),
            Self::RunOn => request().run_on(&mut shop.connection()),
            Self::HostTransaction => {
                let work = |conn: &mut Conn| Ok::<_, Error>(request().run_on(conn));
                shop.connection().transaction(work).unwrap()
            }
            Self::Transaction => shop.transaction(|conn: &mut Conn| request().run_on(conn)).run(),
            Self::RunOnAsync | Self::AsyncTransaction => match crate::BACKEND {
                #[cfg(all(feature = "diesel-async", feature = "postgres"))]
                Backend::Postgres => {
                    self.finish_on::<diesel_async::AsyncPgConnection, _>(shop, request)
                }
                #[cfg(all(feature = "diesel-async", feature = "mysql"))]
                Backend::Mysql => {
                    self.finish_on::<diesel_async::AsyncMysqlConnection, _>(shop, request)
                }
                #[cfg(all(feature = "diesel-async", feature = "mysql"))]
                Backend::Mariadb => {
                    self.finish_on::<diesel_async::AsyncMariadbConnection, _>(shop, request)
                }
                other => panic!("{other:?} has no async connection"),
            },
        }
    }

    #[cfg(all(feature = "diesel-async", any(feature = "postgres", feature = "mysql")))]
    fn finish_on<C: stockroom::SupportedAsyncConnection, T: Send>(
        self,
        shop: &Shop,
        request: impl Fn() -> Request<T>,
    ) -> Result<T> {
        match self {
            Self::RunOnAsync => super::async_host::alone::<C, T>(shop, request()),
            _ => super::async_host::in_transaction::<C, T>(shop, request),
        }
    }

    /// With the async ways, where there are any.
    pub fn every() -> impl Iterator<Item = Self> {
        let has_async = cfg!(feature = "diesel-async") && crate::BACKEND != Backend::Sqlite;
        Self::ALL.into_iter().chain(
            [Self::RunOnAsync, Self::AsyncTransaction].into_iter().filter(move |_| has_async),
        )
    }
}

/// Runs `case` once for each way, with a tenant of its own that has `items`.
pub fn in_every_way(items: &[(&str, i64)], case: impl Fn(&Shop, &InventoryRepository, Way)) {
    let shop = Shop::new();
    for way in Way::every() {
        println!("finished with {way:?}");
        let tenant = shop.tenant(format!("{way:?}"));
        tenant.create_many(items.iter().copied()).run().unwrap();
        case(&shop, &tenant, way);
    }
}
