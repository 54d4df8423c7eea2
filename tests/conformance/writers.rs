//! SQLite has one write lock, and the writers of one process take turns at it.

use std::collections::VecDeque;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use stockroom::InventoryRepository;

use crate::Conn;
use crate::conformance::shop::Shop;
use crate::support::obstacles::{LONG, until};

#[test]
fn a_buyer_gets_a_turn_between_transactions_that_never_pause() {
    let shop = Shop::built(InventoryRepository::builder().deadline(LONG));
    shop.create_many([("A", 1000), ("B", 1000)]).run().unwrap();
    for _ in 0..10 {
        let mut buyer = None;
        // The buyer comes, and is looked at, while a transaction has the lock.
        let mut is_served = |conn: &mut Conn| {
            shop.take([("A", 1)]).run_on(conn)?;
            let buyer = buyer.get_or_insert_with(|| shop.take([("B", 1)]).into_future());
            thread::sleep(Duration::from_millis(10));
            block_on(poll_once(buyer)).transpose().map(|receipt| receipt.is_some())
        };
        let served = (0..25).any(|_| shop.transaction(&mut is_served).run().unwrap());
        assert!(served, "25 transactions went first");
    }
    assert_eq!(shop.stock("B"), 990);
}

#[test]
fn transactions_get_turns_in_a_sale_that_never_pauses() {
    const ROUND: usize = 100;
    let shop = Shop::built(InventoryRepository::builder().round_size(ROUND));
    shop.create("A", 1_000_000_000).run().unwrap();
    let order = || shop.take([("A", 1)]);
    let mut rounds_waited = thread::scope(|scope| {
        let (_selling, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut sale: VecDeque<_> = (0..30 * ROUND).map(|_| order().into_future()).collect();
            while let Some(first) = sale.pop_front() {
                block_on(first).unwrap();
                if ended.try_recv() == Err(TryRecvError::Empty) {
                    sale.push_back(order().into_future());
                }
            }
        });
        [(); 15].map(|()| {
            let earlier = shop.stock("A");
            until("the sale has the lock again", || shop.stock("A") < earlier);
            let before = shop.stock("A");
            let sold = shop.transaction(|conn: &mut Conn| order().run_on(conn)).run().unwrap();
            (before - sold.lines[0].stock) as usize / ROUND
        })
    });
    // This thread may be slow to ask for its turn now and then.
    rounds_waited.sort();
    assert!(rounds_waited[10] <= 3, "{rounds_waited:?}");
}
