//! Exactly once.

use std::thread;

use diesel::Connection;
use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, Receipt, Request};

use super::shop::{HOUR, Shop, refused, sold};
use crate::BACKEND;
use crate::support::Backend;
use crate::support::obstacles::{Gate, until_waiting};

#[track_caller]
fn assert_one_change(receipts: &[Receipt]) {
    assert_eq!(receipts.iter().filter(|receipt| !receipt.replayed).count(), 1);
    assert!(receipts.iter().all(|receipt| receipt.lines == receipts[0].lines));
}

/// Eight callers order under the key `K` while a host's transaction has run `first` and is still
/// open. Seven use two instances, and one its own connection. Gives their receipts.
fn eight_callers_behind(shop: &Shop, first: Request, commits: bool) -> Vec<Receipt> {
    let (instances, mut own_connection) = (shop.instances(2), shop.connection());
    let order = |caller: usize| instances[caller % 2].take([("A", 1)]).key("K");
    thread::scope(|scope| {
        let (mut queued, mut direct) = (Vec::new(), None);
        let ended = shop.connection().transaction(|conn| {
            first.run_on(conn).unwrap();
            queued.extend((1..8).map(|caller| order(caller).into_future()));
            let request = order(0);
            direct = Some(scope.spawn(move || request.run_on(&mut own_connection)));
            until_waiting(&shop.scratch, 3);
            assert!(queued.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
            commits.then_some(()).ok_or(diesel::result::Error::RollbackTransaction)
        });
        assert_eq!(ended.is_ok(), commits);
        let direct = direct.map(|caller| caller.join().unwrap());
        queued.into_iter().map(block_on).chain(direct).map(Result::unwrap).collect()
    })
}

#[test]
fn eight_callers_with_one_key_deduct_once() {
    let shop = Shop::with(&[("A", 10)]);
    assert_one_change(&eight_callers_behind(&shop, shop.take([("A", 1)]), true));
    assert_eq!(shop.stock("A"), 8);
}

#[test]
fn a_key_whose_first_use_commits_is_replayed_to_those_who_waited() {
    let shop = Shop::with(&[("A", 1)]);
    let receipts = eight_callers_behind(&shop, shop.take([("A", 1)]).key("K"), true);
    assert!(receipts.iter().all(|receipt| receipt.replayed && receipt.lines[0].stock == 0));
    assert_eq!(shop.stock("A"), 0);
}

#[test]
fn a_key_whose_first_use_rolls_back_deducts_once() {
    let shop = Shop::with(&[("A", 10)]);
    assert_one_change(&eight_callers_behind(&shop, shop.take([("A", 1)]).key("K"), false));
    assert_eq!(shop.stock("A"), 9);
}

#[test]
fn a_key_stands_for_its_content() {
    let shop = Shop::with(&[("A", 10), ("B", 10)]);
    let first = shop.take([("A", 1), ("B", 2)]).key("K").reason("web").run().unwrap();
    shop.take([("A", 1)]).run().unwrap();
    let again = shop.take([("B", 2), ("A", 1)]).key("K").actor("retry").run().unwrap();
    assert_eq!((first.replayed, again.replayed, &first.lines), (false, true, &again.lines));

    refused!(shop.take([("A", 2)]).key("K").run(), Error::KeyReused { key, .. } if key == "K");
    refused!(shop.restock([("A", 1), ("B", 2)]).key("K").run(), Error::KeyReused { .. });
    refused!(shop.reserve([("A", 1), ("B", 2)], HOUR).key("K").run(), Error::KeyReused { .. });
    refused!(shop.take([("nothing", 1)]).key("K").run(), Error::KeyReused { .. });
    assert_eq!((shop.stock("A"), shop.stock("B")), (8, 8));
}

#[test]
fn one_key_on_different_items_at_once_is_used_once() {
    let shop = Shop::with(&[("A", 20), ("B", 20)]);
    let instances = shop.instances(2);
    // Both have found the key unused before either writes it. SQLite's writers cannot overlap.
    let gate = (BACKEND != Backend::Sqlite)
        .then(|| Gate::new(&shop.scratch, "stockroom_ledger", "NEW.request_key = 'K'"));
    let take = |side: usize| instances[side].take([(["A", "B"][side], 1)]).key("K").into_future();
    let orders = [0, 1].map(take);
    if let Some(mut gate) = gate {
        gate.until_reached(2);
    }
    match orders.map(block_on) {
        [Ok(_), Err(Error::KeyReused { .. })] | [Err(Error::KeyReused { .. }), Ok(_)] => {}
        outcomes => panic!("{outcomes:?}"),
    }
    assert_eq!(shop.stock("A") + shop.stock("B"), 39);
}

#[test]
fn the_order_that_took_the_last_unit_is_replayed() {
    let shop = Shop::with(&[("A", 1)]);
    let order = || shop.take([("A", 1)]).key("last");
    let receipts = [
        order().run(),
        order().run(),
        shop.instance().take([("A", 1)]).key("last").run(),
        shop.connection().transaction(|conn| order().run_on(conn)),
    ];
    assert_one_change(&receipts.map(Result::unwrap));
}

#[test]
fn a_refusal_does_not_use_up_its_key() {
    let shop = Shop::with(&[("A", 0)]);
    assert!(!sold(shop.take([("A", 1)]).key("K").run()));
    assert!(!shop.restock([("A", 1)]).key("K").run().unwrap().replayed);
}

#[test]
fn a_generated_key_names_the_order() {
    let shop = Shop::with(&[("A", 5)]);
    let [first, second] = [(); 2].map(|()| shop.take([("A", 1)]).run().unwrap());
    assert_ne!(first.key, second.key);
    assert_eq!(shop.take([("A", 1)]).key(&first.key).run().unwrap().lines, first.lines);
}

#[test]
fn keys_outlive_their_item() {
    let shop = Shop::new();
    shop.create("A", 5).key("made").run().unwrap();
    shop.take([("A", 1)]).key("sold").run().unwrap();
    shop.delete("A").run().unwrap();
    assert!(shop.take([("A", 1)]).key("sold").run().unwrap().replayed);
    assert!(shop.create("A", 5).key("made").run().unwrap().replayed);
    assert_eq!(shop.item("A").unwrap(), None);
}
