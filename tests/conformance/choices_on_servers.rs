//! Choices beside other people's open transactions.

use std::thread;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use stockroom::{Error, InventoryRepository, ItemKey};

use crate::conformance::choices::{add_seats, blocks, seat, skus};
use crate::conformance::shop::{HOUR, Shop};
use crate::conformance::ways::Way;
use crate::support::obstacles::{LONG, despite, until_waiting};
use crate::support::{Backend, Sql};
use crate::{BACKEND, Conn};

fn patient_shop() -> Shop {
    Shop::built(InventoryRepository::builder().deadline(LONG))
}

fn lock(shop: &Shop, sku: &str, location: &str) -> Sql {
    let mut sql = shop.sql();
    let id = sql.number(&format!(
        "SELECT id AS n FROM stockroom_items WHERE sku = '{sku}' AND location = '{location}'"
    ));
    sql.run(&format!("BEGIN; UPDATE stockroom_items SET stock = stock WHERE id = {id}"));
    sql
}

#[test]
fn a_locked_candidate_is_passed_over_while_another_is_free() {
    let shop = patient_shop();
    add_seats(&shop, 20);
    despite(lock(&shop, &seat(0), ""), || {
        for (index, way) in Way::ALL.into_iter().enumerate() {
            let sale = way.finish(&shop, || shop.take_first(blocks(20, 1))).unwrap();
            let hold = way.finish(&shop, || shop.reserve_any(1, (0..20).map(seat), HOUR)).unwrap();
            assert_eq!([skus(&sale), skus(&hold)], [[seat(index * 2 + 1)], [seat(index * 2 + 2)]]);
        }
    });
}

#[test]
fn hundreds_of_locked_candidates_are_passed_over() {
    let shop = patient_shop();
    add_seats(&shop, 800);
    let mut host = shop.connection();
    host.batch_execute("BEGIN").unwrap();
    shop.take_any(700, (0..800).map(seat)).run_on(&mut host).unwrap();
    despite(host, || {
        for (index, way) in Way::ALL.into_iter().enumerate() {
            let sale = way.finish(&shop, || shop.take_first(blocks(800, 2))).unwrap();
            assert_eq!(skus(&sale)[0], seat(700 + index * 2));
        }
    });
}

#[test]
fn the_last_candidate_is_waited_for() {
    for way in Way::ALL {
        let shop = patient_shop();
        add_seats(&shop, 2);
        shop.take([(seat(0), 1)]).run().unwrap();
        let obstacle = lock(&shop, &seat(1), "");
        thread::scope(|scope| {
            let buyer = scope.spawn(|| way.finish(&shop, || shop.take_first(blocks(2, 1))));
            until_waiting(&shop.scratch, 1);
            drop(obstacle);
            assert_eq!(skus(&buyer.join().unwrap().unwrap()), [seat(1)], "{way:?}");
        });
    }
}

#[test]
fn a_location_is_waited_for_only_if_it_is_chosen() {
    let shop = patient_shop();
    shop.create_many(["berlin", "paris"].map(|it| (ItemKey::at("mug", it), 5))).run().unwrap();
    let buy = |way: Way| {
        let receipt =
            way.finish(&shop, || shop.take([("mug", 1)]).sourced_from(["berlin", "paris"]));
        receipt.unwrap().lines.remove(0).item
    };
    let berlin = ItemKey::at("mug", "berlin");
    despite(lock(&shop, "mug", "paris"), || {
        assert_eq!([Way::Run, Way::Transaction].map(buy), [berlin.clone(), berlin.clone()])
    });
    let obstacle = lock(&shop, "mug", "berlin");
    thread::scope(|scope| {
        let buyer = scope.spawn(|| buy(Way::Run));
        until_waiting(&shop.scratch, 1);
        drop(obstacle);
        assert_eq!(buyer.join().unwrap(), berlin);
    });
}

#[test]
fn an_old_snapshot_causes_no_false_refusal_and_passes_no_limit() {
    let shop = Shop::with(&[("seat", 0), ("ticket", 9)]);
    let in_old_snapshot = |meanwhile: &dyn Fn(), request: stockroom::Request| {
        shop.connection().transaction(|conn: &mut Conn| {
            if BACKEND == Backend::Postgres {
                conn.batch_execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
            }
            conn.batch_execute("SELECT COUNT(*) FROM stockroom_items")?;
            meanwhile();
            request.run_on(conn)
        })
    };
    let restock = || drop(shop.restock([("seat", 1)]).run().unwrap());
    let chosen = in_old_snapshot(&restock, shop.take_any(1, ["seat"]));
    assert!(matches!(chosen, Ok(_) | Err(Error::RestartTransaction { .. })), "{chosen:?}");
    assert_eq!(chosen.is_ok(), BACKEND != Backend::Postgres);

    let create = || drop(shop.create("new", 1).run().unwrap());
    let chosen = in_old_snapshot(&create, shop.take_any(1, ["new"]));
    assert!(matches!(chosen, Ok(_) | Err(Error::RestartTransaction { .. })), "{chosen:?}");

    let rival = || drop(shop.take([("ticket", 2)]).limit("ann", 2).run().unwrap());
    shop.create("other", 9).run().unwrap();
    let limited = in_old_snapshot(&rival, shop.take([("other", 1)]).limit("ann", 2));
    assert!(
        matches!(limited, Err(Error::LimitReached { .. } | Error::RestartTransaction { .. })),
        "{limited:?}"
    );
    assert_eq!(shop.read().limit_count("ann").run().unwrap(), 2);
}
