//! The connection fails around a commit.

use std::time::Duration;

use diesel::{Connection, PgConnection};
use futures_lite::future::block_on;
use stockroom::{Error, HoldState, InventoryRepository, Receipt, Request, Result};

use super::seats::{CREATE_SEATS, Seat};
use super::{SERVERS, Shop, insist, on_each_server, with_deadline};
use crate::client::rows;
use crate::history::Row;
use crate::support::Backend;
use crate::support::proxy::{Harm, Moment};
use crate::with_connection_type;

const MOMENTS: [Moment; 3] = [Moment::BeforeCommit, Moment::DuringCommit, Moment::AfterCommit];

/// The last order takes the last unit, so a retry that missed its own commit would be refused.
#[test]
fn a_cut_at_any_moment_gives_one_deduction_and_the_receipt() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 3);
        for (moment, left) in MOMENTS.into_iter().zip([2, 1, 0]) {
            let sprung = shop.proxy.trap(moment, Harm::Cut);
            let receipt = shop.inventory.take([("ticket", 1)]).run().unwrap();
            sprung.recv().unwrap();
            assert!(!receipt.replayed, "{moment:?}");
            assert_eq!((receipt.lines[0].stock, shop.stock()), (left, left));
        }
    }
}

#[test]
fn a_lost_commit_or_reply_gives_one_row_of_the_hosts() {
    on_each_server(|backend| {
        let shop = Shop::new(backend, with_deadline(30_000), 7);
        let mut sql = shop.scratch.sql();
        sql.run("CREATE TABLE batch_rows (nonce bigint PRIMARY KEY, id bigint, request_key text)");
        let (url, writer) = (&shop.proxy.url, rows::writer(&shop.proxy.url));
        let cuts =
            MOMENTS.into_iter().flat_map(|at| [(at, Harm::Cut, true), (at, Harm::Cut, false)]);
        for (id, (moment, harm, on_pool)) in
            (0..).zip(cuts.chain([(Moment::AfterCommit, Harm::Stall, true)]))
        {
            let sprung = shop.proxy.trap(moment, harm);
            let order = shop.inventory.take([("ticket", 1)]).with(&writer, (id, Row::Good));
            let receipt = match on_pool {
                true => order.run(),
                false => {
                    with_connection_type!(url, C => order.run_on(&mut C::establish(url).unwrap()))
                }
            };
            sprung.recv().unwrap();
            assert!(!receipt.unwrap().replayed, "{moment:?}");
            let stored = sql.numbers("SELECT id AS n FROM batch_rows ORDER BY id");
            assert_eq!((stored, shop.stock()), (Vec::from_iter(0..=id), 6 - id), "{moment:?}");
        }
    });
}

#[test]
fn a_reply_lost_on_the_callers_connection_is_settled_on_another() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 1);
        let url = &shop.proxy.url;
        let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Cut);
        let order = shop.inventory.take([("ticket", 1)]);
        let receipt =
            with_connection_type!(url, C => order.run_on(&mut C::establish(url).unwrap()));
        sprung.recv().unwrap();
        assert!(!receipt.unwrap().replayed);
        assert_eq!(shop.stock(), 0);
    }
}

#[test]
fn a_reply_that_never_comes_is_settled_on_another_connection() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 1);
        let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
        assert!(!shop.inventory.take([("ticket", 1)]).run().unwrap().replayed);
        sprung.recv().unwrap();
        assert_eq!(shop.stock(), 0);
    }
}

/// An error would say that it wrote nothing.
#[test]
fn a_hold_that_lapses_before_its_reply_is_settled_still_gets_its_receipt() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 1);
        let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
        let reserve =
            || shop.inventory.reserve([("ticket", 1)], Duration::from_millis(1)).key("cart");
        let receipt = reserve().run().unwrap();
        sprung.recv().unwrap();
        assert_eq!((receipt.replayed, receipt.hold.unwrap().state), (false, HoldState::Lapsed));
        assert!(matches!(reserve().run(), Err(Error::HoldClosed { .. })));
    }
}

#[test]
fn a_refused_payment_whose_reply_is_lost_finds_its_hold_released() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 1);
        let inventory = &shop.inventory;
        inventory.reserve([("ticket", 1)], Duration::from_secs(600)).key("cart").run().unwrap();
        inventory.adjust("ticket", -1).run().unwrap();
        let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Cut);
        let outcome = inventory.confirm_or_take("cart").run();
        sprung.recv().unwrap();
        let is_final = matches!(outcome, Err(Error::HoldClosed { state: HoldState::Released, .. }));
        assert!(is_final, "{outcome:?}");
    }
}

/// The commit is still on its way when the caller hears, so not finding the key proves nothing.
#[test]
fn an_unknown_outcome_carries_the_key_that_settles_it() {
    for backend in SERVERS {
        let shop = Shop::new(backend, with_deadline(3000).connections(1), 1);
        shop.proxy.harm_new(Some(Harm::Cut));
        let sprung = shop.proxy.trap(Moment::BeforeCommit, Harm::Stall);
        let error = shop.inventory.take([("ticket", 1)]).run().unwrap_err();
        let Error::OutcomeUnknown { key: Some(key), .. } = error else { panic!("{error}") };
        sprung.recv().unwrap();
        assert_eq!(shop.stock(), 1);

        shop.proxy.harm_new(None);
        shop.proxy.thaw();
        crate::run::wait_for("the late commit", || shop.stock() == 0);
        assert!(insist(&shop.inventory, &key).replayed);
    }
}

#[test]
fn an_order_that_has_timed_out_is_never_written() {
    for backend in SERVERS {
        let shop = Shop::new(backend, with_deadline(500).connections(1), 5);
        shop.proxy.harm_new(Some(Harm::Stall));
        shop.proxy.harm_all(Harm::Stall);
        let outcome = block_on(shop.inventory.take([("ticket", 3)]).into_future());
        assert!(matches!(outcome, Err(Error::TimedOut { .. })), "{outcome:?}");

        shop.proxy.harm_new(None);
        shop.proxy.thaw();
        insist(&shop.inventory, "next");
        assert_eq!(shop.stock(), 4);
    }
}

#[test]
fn a_closure_whose_commit_is_in_doubt_is_not_run_again() {
    for backend in SERVERS {
        let shop = Shop::new(backend, InventoryRepository::builder(), 5);
        let _sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Cut);
        let sell = || shop.inventory.take([("ticket", 1)]);
        let outcome = with_connection_type!(shop.proxy.url, C => {
            shop.inventory.transaction(|conn: &mut C| sell().run_on(conn)).run()
        });
        assert!(matches!(outcome, Err(Error::OutcomeUnknown { key: None, .. })), "{outcome:?}");
        assert_eq!(shop.stock(), 4);
    }
}

/// The server still believes in the client, whose round has locked the row.
#[test]
fn a_client_that_vanishes_in_mid_round_does_not_keep_its_rows() {
    std::thread::scope(|scope| {
        for backend in SERVERS {
            scope.spawn(move || {
                let shop = Shop::new(backend, InventoryRepository::builder(), 5);
                let sprung = shop.proxy.trap(Moment::BeforeCommit, Harm::Strand);
                let _answer = shop.inventory.set_backorder_limit("ticket", 1).into_future();
                sprung.recv().unwrap();
                insist(&InventoryRepository::connect(&shop.scratch.url).unwrap(), "next");
                assert_eq!(shop.stock(), 4);
            });
        }
    });
}

/// The other instance's commit has the version that the lost one would have had.
#[test]
fn a_repeat_on_a_connection_that_died_while_idle_is_a_replay() {
    on_each_server(|backend| {
        let shop = Shop::new(backend, InventoryRepository::builder(), 5);
        let other = InventoryRepository::connect(&shop.scratch.url).unwrap();
        insist(&shop.inventory, "earlier");
        assert!(!insist(&other, "K").replayed);
        shop.proxy.harm_all(Harm::Cut);
        assert!(insist(&shop.inventory, "K").replayed);
        assert_eq!(shop.stock(), 3);
    });
}

/// Loses the commit of `request`, which cannot be retried until `meanwhile` has run elsewhere.
fn lose_commit(
    shop: &Shop,
    request: Request,
    meanwhile: impl FnOnce(InventoryRepository),
) -> Result<Receipt> {
    shop.proxy.harm_new(Some(Harm::Cut));
    let sprung = shop.proxy.trap(Moment::BeforeCommit, Harm::Cut);
    let response = request.into_future();
    sprung.recv_timeout(Duration::from_secs(60)).unwrap();
    meanwhile(InventoryRepository::connect(&shop.scratch.url).unwrap());
    shop.proxy.harm_new(None);
    block_on(response)
}

#[test]
fn a_lost_commit_whose_key_another_instance_then_uses_is_a_replay() {
    on_each_server(|backend| {
        let shop = Shop::new(backend, with_deadline(30_000).connections(1), 5);
        let order = shop.inventory.take([("ticket", 1)]).key("K");
        let receipt = lose_commit(&shop, order, |other| assert!(!insist(&other, "K").replayed));
        assert!(receipt.unwrap().replayed);
        assert_eq!(shop.stock(), 4);
    });
}

#[test]
fn a_lost_commit_of_two_items_of_which_one_sells_out_is_refused() {
    on_each_server(|backend| {
        let shop = Shop::new(backend, with_deadline(30_000).connections(1), 5);
        shop.inventory.create_many([("A", 1), ("B", 1)]).run().unwrap();
        let order = shop.inventory.take([("A", 1), ("B", 1)]);
        let outcome =
            lose_commit(&shop, order, |other| drop(other.take([("B", 1)]).run().unwrap()));
        assert!(matches!(outcome, Err(Error::InsufficientStock { .. })), "{outcome:?}");
        assert_eq!(shop.inventory.item("A").unwrap().unwrap().stock, 1);
    });
}

/// Makes the next commit that has written `table` fail with "statement completion unknown".
fn shop_with_a_doubtful_commit(table: &str) -> Shop {
    let shop = Shop::new(Backend::Postgres, InventoryRepository::builder(), 5);
    shop.scratch.sql().run(&format!(
        "{CREATE_SEATS}; CREATE SEQUENCE commits;
         CREATE FUNCTION doubt() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('commits') = 1 THEN RAISE statement_completion_unknown; END IF;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER doubt AFTER INSERT OR UPDATE ON {table}
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION doubt()"
    ));
    shop
}

#[test]
fn sqlstate_40003_at_a_requests_commit_is_settled() {
    let shop = shop_with_a_doubtful_commit("stockroom_ledger");
    assert!(!shop.inventory.take([("ticket", 1)]).run().unwrap().replayed);
    assert_eq!(shop.stock(), 4);
}

#[test]
fn sqlstate_40003_at_a_closures_commit_is_an_unknown_outcome() {
    let inventory = &shop_with_a_doubtful_commit("stockroom_ledger").inventory;
    let sell = |conn: &mut PgConnection| inventory.take([("ticket", 1)]).run_on(conn);
    let outcome = inventory.transaction(sell).run();
    assert!(matches!(outcome, Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
}

#[test]
fn sqlstate_40003_on_an_own_table_is_an_unknown_outcome() {
    for on_pool in [true, false] {
        let shop = shop_with_a_doubtful_commit("seats");
        let touch = shop.inventory.repository::<Seat>().touch(1);
        let outcome = match on_pool {
            true => touch.run(),
            false => touch.run_on(&mut PgConnection::establish(&shop.scratch.url).unwrap()),
        };
        assert!(matches!(outcome, Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
    }
}
