//! Cached reads whose connections go silent.

use stockroom::{Change, Error};

use super::{SERVERS, Shop, insist, with_deadline};
use crate::run::wait_for;
use crate::support::proxy::Harm;

/// More connections are lost than the cache has threads.
#[test]
fn cached_reads_recover_from_connections_that_stay_silent_for_good() {
    for backend in SERVERS {
        let Shop { inventory, proxy, .. } =
            &Shop::new(backend, with_deadline(500).connections(1), 100);
        let shows = |stock| {
            wait_for("cached reads to return", || match inventory.cached_item("ticket").run() {
                Ok(item) => item.unwrap().stock == stock,
                Err(error) if error.is_retryable() => false,
                Err(error) => panic!("{error}"),
            });
        };
        shows(100);
        for round in 1..=2 {
            proxy.harm_all(Harm::Stall);
            inventory.invalidate(&Change::Everything);
            let stalled = inventory.cached_item("ticket").run();
            assert!(matches!(stalled, Err(Error::TimedOut { .. })), "{stalled:?}");
            insist(inventory, &format!("order-{round}"));
            shows(100 - round);
        }
    }
}
