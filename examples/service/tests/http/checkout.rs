//! Orders, holds and stocktakes, on every backend whose feature is on.

use std::thread;

use serde_json::json;

use crate::rig::{Service, staff, tickets, token};
use crate::support::{Backend, Scratch};

/// Runs `test` on a service with ten tickets.
fn on_every_backend(test: impl Fn(&Service, &Scratch)) {
    let backends = [
        Backend::Sqlite,
        #[cfg(feature = "postgres")]
        Backend::Postgres,
        #[cfg(feature = "mysql")]
        Backend::Mysql,
        #[cfg(feature = "mysql")]
        Backend::Mariadb,
    ];
    for backend in backends {
        println!("on {backend:?}");
        let database = Scratch::new(backend);
        let service = Service::on(&database.url, &[]);
        service.stock_tickets(&staff(), 10);
        test(&service, &database);
    }
}

fn orders(database: &Scratch, state: &str) -> i64 {
    let count = format!("SELECT COUNT(*) AS n FROM example_orders WHERE state = '{state}'");
    database.sql().number(&count)
}

#[test]
fn an_order_is_made_once() {
    on_every_backend(|service, database| {
        let buyer = token(&["acme", "buyer"]);
        let order = |key, quantity| service.buy("/orders", &buyer, key, quantity);
        assert_eq!(order("k", 2).json()["replayed"], false);
        assert_eq!(order("k", 2).json()["replayed"], true);
        assert_eq!(order("\"k\"", 2).json()["replayed"], true);
        assert_eq!(order("\"k", 2).status, 400);
        assert_eq!(order("K", 1).status, 201);
        assert_eq!(order("k", 3).status, 422);
        let refused = order("many", 8);
        assert_eq!((refused.status, &refused.json()["kind"]), (409, &json!("insufficient_stock")));
        assert_eq!(order("none", 0).status, 400);
        let keyless = service.send("POST /orders", &buyer, &[], tickets(1));
        assert_eq!(keyless.status, 400);
        assert_eq!(service.available(&buyer), 7);
        assert_eq!(orders(database, "confirmed"), 2);
    });
}

#[test]
fn an_order_whose_row_fails_takes_no_stock_and_tells_no_secrets() {
    on_every_backend(|service, database| {
        database.sql().run("DROP TABLE example_orders");
        let failed = service.buy("/orders", &staff(), "k", 2);
        assert_eq!(failed.status, 500);
        assert!(!failed.text.contains("example_orders"));
        let item = service.ask("GET /items/ticket", &staff());
        assert_eq!(item.json()["stock"], 10);
    });
}

#[test]
fn a_rush_of_orders_and_holds_sells_exactly_the_stock() {
    on_every_backend(|service, database| {
        let buyer = &token(&["acme", "buyer"]);
        let buy = |number: usize| {
            // Each request is sent twice at once, as by an impatient client.
            let (path, key) = (["/orders", "/holds"][number / 2 % 2], number / 2);
            service.buy(path, buyer, &key.to_string(), 1).status
        };
        let mut statuses = thread::scope(|scope| {
            let buyers: Vec<_> = (0..48).map(|n| scope.spawn(move || buy(n))).collect();
            Vec::from_iter(buyers.into_iter().map(|buyer| buyer.join().unwrap()))
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [[201; 20].as_slice(), &[409; 28]].concat());
        assert_eq!(orders(database, "confirmed") + orders(database, "open"), 10);
    });
}

#[test]
fn a_hold_is_confirmed_or_released_by_its_owner_alone() {
    on_every_backend(|service, database| {
        let (buyer, other) = (token(&["acme", "buyer"]), token(&["acme", "other"]));
        assert_eq!(service.buy("/holds", &buyer, "a", 2).json()["hold"]["state"], "open");
        assert_eq!(service.buy("/holds", &buyer, "b", 3).status, 201);
        assert_eq!(service.available(&buyer), 5);
        assert_eq!(orders(database, "open"), 2);

        assert_eq!(service.ask("DELETE /holds/a", &other).status, 404);
        for replayed in [false, true] {
            let confirmed = service.ask("POST /holds/a/confirm", &buyer);
            assert_eq!(confirmed.json()["replayed"], replayed);
        }
        assert_eq!(service.ask("DELETE /holds/b", &buyer).status, 200);
        assert_eq!(service.ask("POST /holds/b/confirm", &buyer).status, 410);
        assert_eq!(service.available(&buyer), 8);
        let states = ["open", "confirmed", "released"];
        assert_eq!(states.map(|state| orders(database, state)), [0, 1, 1]);
    });
}

#[test]
fn a_stocktake_needs_a_current_etag() {
    on_every_backend(|service, _| {
        let (staff, buyer) = (staff(), token(&["acme", "buyer"]));
        let read = || service.ask("GET /items/ticket", &staff);
        let count = |token: &str, headers: &[(&str, &str)]| {
            let answer = service.send("PUT /items/ticket", token, headers, json!({ "stock": 12 }));
            answer.status
        };
        let stale = read();
        service.buy("/orders", &buyer, "k", 5);
        assert_eq!(count(&staff, &[]), 428);
        assert_eq!(count(&staff, &[("if-match", stale.header("etag"))]), 412);

        let fresh = read();
        assert_eq!(fresh.json()["stock"], 5);
        assert_eq!(count(&buyer, &[("if-match", fresh.header("etag"))]), 403);
        assert_eq!(count(&staff, &[("if-match", &format!("W/{}", fresh.header("etag")))]), 412);
        let list = format!("{}, {}", stale.header("etag"), fresh.header("etag"));
        assert_eq!(count(&staff, &[("if-match", &list)]), 204);
        service.buy("/orders", &buyer, "next", 5);
        assert_eq!(count(&staff, &[("if-match", "*")]), 204);
        assert_eq!(read().json()["stock"], 12);
        let missing =
            service.send("PUT /items/mug", &staff, &[("if-match", "*")], json!({ "stock": 1 }));
        assert_eq!(missing.status, 412);
    });
}

#[test]
fn a_late_payment_is_sold_or_refused_for_good() {
    on_every_backend(|service, database| {
        let buyer = token(&["acme", "buyer"]);
        for key in ["served", "refused", "cancelled"] {
            assert_eq!(service.buy("/holds", &buyer, key, 3).status, 201);
        }
        database.sql().run("UPDATE stockroom_holds SET expires_at = '2000-01-01 00:00:00'");
        assert_eq!(service.buy("/holds", &buyer, "rival", 7).status, 201);

        let pay = |key| service.ask(&format!("POST /holds/{key}/confirm"), &buyer).status;
        assert_eq!(["served", "refused", "unknown"].map(pay), [200, 410, 404]);
        assert_eq!(orders(database, "released"), 1);
        for key in ["cancelled", "rival"] {
            assert_eq!(service.ask(&format!("DELETE /holds/{key}"), &buyer).status, 200);
        }
        assert_eq!(["served", "refused", "cancelled"].map(pay), [200, 410, 410]);
        assert_eq!(service.available(&buyer), 7);
        let states = ["open", "confirmed", "released"];
        assert_eq!(states.map(|state| orders(database, state)), [0, 1, 3]);
    });
}

#[test]
fn a_backordered_item_is_counted_by_its_net_figure() {
    on_every_backend(|service, database| {
        let staff = staff();
        database.sql().run("UPDATE stockroom_items SET backorder_limit = 5");
        assert_eq!(service.buy("/orders", &staff, "k", 14).status, 201);
        let read = || service.ask("GET /items/ticket", &staff);
        let count = |stock: i64| {
            let (read, body) = (read(), json!({ "stock": stock }));
            service.send("PUT /items/ticket", &staff, &[("if-match", read.header("etag"))], body)
        };
        assert_eq!([1, -3].map(|stock| count(stock).status), [409, 204]);
        assert_eq!(read().json()["stock"], -3);
    });
}
