//! "n left", as server-sent events.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use stockroom::InventoryRepository;

use crate::rig::{Service, staff, token};
use crate::support::{Backend, Scratch};

/// The figures that a page gets, until its stream ends.
fn page(service: &Service, token: &str) -> impl Iterator<Item = i64> + use<> {
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60)));
    let request =
        config.build().new_agent().get(format!("http://{}/products/ticket/left", service.address));
    let response = request.header("authorization", format!("Bearer {token}")).call().unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    BufReader::new(response.into_body().into_reader()).lines().filter_map(|line| {
        let data: Value = serde_json::from_str(line.unwrap().strip_prefix("data: ")?).unwrap();
        Some(data["available"].as_i64().unwrap())
    })
}

fn a_page_hears_of_other_instances_and_of_lapses(backend: Backend) {
    let (database, buyer) = (Scratch::new(backend), staff());
    let (seller, mut shower) = (Service::on(&database.url, &[]), Service::on(&database.url, &[]));
    let other_shop = token(&["globex", "staff", "--scope", "stock"]);
    seller.stock_tickets(&buyer, 10);
    assert_eq!(shower.ask("GET /products/ticket/left", &other_shop).status, 404);
    assert_eq!(shower.ask("GET /products/ticket/left", "").status, 401);

    let mut left = page(&shower, &buyer);
    assert_eq!(left.next(), Some(10));
    seller.stock_tickets(&other_shop, 500);
    assert_eq!(seller.buy("/orders", &buyer, "a", 3).status, 201);
    assert_eq!(left.next(), Some(7));

    let inventory = InventoryRepository::connect(&database.url).unwrap().tenant("acme");
    inventory.reserve([("ticket", 2)], Duration::from_secs(3600)).run().unwrap();
    assert_eq!(left.next(), Some(5));
    database.sql().run("UPDATE stockroom_holds SET expires_at = '2001-01-01 00:00:00'");
    assert_eq!(left.next(), Some(7));

    // An open page does not keep the service from stopping.
    assert!(Command::new("kill").arg(shower.process.id().to_string()).status().unwrap().success());
    assert_eq!(left.next(), None);
    assert!(shower.process.wait().unwrap().success());
}

#[test]
fn on_sqlite() {
    a_page_hears_of_other_instances_and_of_lapses(Backend::Sqlite);
}

#[cfg(feature = "postgres")]
#[test]
fn on_postgres() {
    a_page_hears_of_other_instances_and_of_lapses(Backend::Postgres);
}

#[cfg(feature = "mysql")]
#[test]
fn on_mysql() {
    a_page_hears_of_other_instances_and_of_lapses(Backend::Mysql);
}
