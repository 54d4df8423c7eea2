//! A host on `diesel-async` and a single-threaded runtime, whose tasks are cancelled at every await.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use diesel_async::TransactionManager;
use stockroom::{Request, Result, SupportedAsyncConnection};

use super::shop::Shop;

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Drops `future` when it waits for the `last` time, counting from 1.
pub async fn cancelled_at<T>(last: usize, future: impl Future<Output = T> + Send) -> Option<T> {
    let (mut future, mut waits) = (pin!(future), 0);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Pending
            if {
                waits += 1;
                waits
            } < last =>
        {
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(value) => Poll::Ready(Some(value)),
    })
    .await
}

pub fn alone<C: SupportedAsyncConnection, T>(shop: &Shop, request: Request<T>) -> Result<T> {
    block_on(async {
        request.run_on_async(&mut C::establish(&shop.scratch.url).await.unwrap()).await
    })
}

/// Cancels the request at each of its awaits in turn, and tries to commit. Then it lets it finish.
pub fn in_transaction<C: SupportedAsyncConnection, T: Send>(
    shop: &Shop,
    request: impl Fn() -> Request<T>,
) -> Result<T> {
    let written = "SELECT COUNT(*) AS n FROM stockroom_ledger WHERE kind <> 'lapse'";
    let mut sql = shop.sql();
    let before = sql.number(written);
    for last in 1.. {
        let outcome = block_on(async {
            let mut conn = C::establish(&shop.scratch.url).await.unwrap();
            C::TransactionManager::begin_transaction(&mut conn).await.unwrap();
            let outcome = cancelled_at(last, request().run_on_async(&mut conn)).await;
            let committed = C::TransactionManager::commit_transaction(&mut conn).await;
            assert_eq!(committed.is_ok(), outcome.is_some(), "at await {last}: {committed:?}");
            outcome
        });
        match outcome {
            Some(outcome) => return outcome,
            None => assert_eq!(sql.number(written), before, "at await {last}"),
        }
    }
    unreachable!()
}
