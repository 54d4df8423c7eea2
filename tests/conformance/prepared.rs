//! MySQL allows 16,382 prepared statements in all, so 100 pools of ten get 16 a connection.

use stockroom::{Error, History, InventoryRepository, Listing};

use crate::Conn;
use crate::conformance::shop::{HOUR, Shop};
use crate::costs::counters;

#[test]
fn a_connection_keeps_at_most_sixteen_prepared_statements() {
    let shop = Shop::built(InventoryRepository::builder().connections(1));
    let kept = || {
        let status = |conn: &mut Conn| {
            Ok::<_, Error>(counters(conn, "SHOW SESSION STATUS LIKE 'Com_stmt%'"))
        };
        let status = shop.transaction(status).run().unwrap();
        // One of them is the question.
        status["Com_stmt_prepare"] - status["Com_stmt_reprepare"] - status["Com_stmt_close"] - 1
    };
    let mut most = 0;
    for size in [1, 2, 3, 7, 16, 33, 100, 300] {
        let skus = || (0..size).map(|number| format!("{size}-{number}"));
        let lines = |units| skus().map(move |sku| (sku, units));
        let cart = format!("cart-{size}");
        for request in [
            shop.create_many(lines(10)),
            shop.take(lines(1)),
            shop.reserve(lines(2), HOUR).key(&cart),
            shop.reserve(lines(2), HOUR).key(&cart),
            shop.confirm(&cart),
            shop.take_back(&cart, lines(1)),
            shop.reserve(lines(1), HOUR),
            shop.repair(skus()),
        ] {
            request.run().unwrap();
            most = most.max(kept());
        }
        shop.transaction(|conn: &mut Conn| shop.take(lines(1)).run_on(conn)).run().unwrap();
        shop.items(skus()).unwrap();
        shop.list(&Listing::first(size)).unwrap();
        shop.hold(&cart).unwrap();
        shop.order(&cart).unwrap();
        shop.history(format!("{size}-0"), History::newest(5)).unwrap();
        most = most.max(kept());
    }
    assert!((0..=16).contains(&most), "{most} statements");
}
