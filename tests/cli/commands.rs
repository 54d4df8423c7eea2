//! What an operator does with items.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::{Shop, eventually};

crate::on_every_backend!(
    a_count_is_changed_and_explained,
    refusals_exit_with_1_and_name_the_cause,
    tenants_and_locations_are_apart,
    an_audit_finds_and_repairs_an_outside_write,
    an_audit_can_cover_all_tenants,
    a_sweep_records_lapsed_holds,
    missing_tables_point_to_migrate,
);

fn column(records: &Value, name: &str) -> Value {
    let records = records.as_array().unwrap().iter();
    records.map(|record| record[name].clone()).collect()
}

fn a_count_is_changed_and_explained(shop: Shop) {
    shop.run("create ticket 100", 0);
    let adjust = "adjust ticket -3 --key k1 --reason damp --actor night-shift";
    assert_eq!(shop.json(adjust, 0)["replayed"], false);
    assert_eq!(shop.json(adjust, 0)["replayed"], true);
    assert_eq!(shop.json("adjust ticket +5", 0)["stock"], 102);
    shop.run("migrate", 0);

    let item = json!({
        "sku": "ticket", "location": null, "stock": 102, "reserved": 0, "available": 102,
        "backorder_limit": 0, "shortfall": 0, "version": 3,
    });
    assert_eq!(shop.json("show ticket", 0), item);
    assert_eq!(shop.json("list", 0), json!([item]));

    let history = shop.json("history ticket", 0);
    assert_eq!(column(&history, "change"), json!([5, -3, 100]));
    assert_eq!(column(&history, "reason"), json!([null, "damp", null]));
    assert_eq!(history[1]["actor"], "night-shift");
    let latest = shop.json("history ticket --limit 2", 0);
    assert_eq!(column(&latest, "version"), json!([3, 2]));
}

fn refusals_exit_with_1_and_name_the_cause(shop: Shop) {
    shop.run("create ticket 2 --key k1", 0);
    for (args, cause) in [
        ("create ticket 5", "already exists"),
        ("adjust ticket -3", "wanted 3, available 2"),
        ("adjust ticket 1 --key k1", "already used"),
        ("adjust mug 1", "\"mug\" was not found"),
        ("show mug", "\"mug\" was not found"),
        ("history mug --json", "\"mug\" was not found"),
    ] {
        let printed = shop.run(args, 1);
        assert!(printed.err.contains(cause), "{args}: {}", printed.err);
        assert_eq!(printed.out, "");
    }
}

fn tenants_and_locations_are_apart(shop: Shop) {
    shop.run("--tenant acme create mug 1", 0);
    shop.run("create mug 2 --tenant acme --location berlin", 0);
    assert_eq!(shop.json("list", 0), json!([]));
    let stocks = |args| column(&shop.json(args, 0), "stock");
    assert_eq!(stocks("list --tenant acme"), json!([1, 2]));
    assert_eq!(stocks("list --tenant acme --location berlin"), json!([2]));
}

fn an_audit_finds_and_repairs_an_outside_write(shop: Shop) {
    shop.run("create mug 10", 0);
    shop.run("create ticket 10", 0);
    assert_eq!(shop.json("audit", 0), json!([]));
    assert!(shop.run("audit --tenant typo", 0).err.contains("no items"));
    let tamper = "UPDATE stockroom_items SET stock = 7 WHERE sku = 'mug'";
    shop.database.sql().run(tamper);

    let findings = shop.json("audit", 1);
    assert_eq!(column(&findings, "sku"), json!(["mug"]));
    assert_eq!(findings[0]["ledger_stock"], 10);
    assert_eq!(shop.json("audit --repair", 1), findings);
    shop.run("audit", 0);
    assert_eq!(shop.json("history mug", 0)[0]["kind"], "correction");
}

fn an_audit_can_cover_all_tenants(shop: Shop) {
    for tenant in ["", " --tenant acme", " --tenant globex"] {
        shop.run(&format!("create mug 10{tenant}"), 0);
    }
    let tamper = "UPDATE stockroom_items SET stock = 7 WHERE tenant <> 'acme'";
    shop.database.sql().run(tamper);
    shop.run("audit --tenant acme", 0);
    shop.run("--tenant acme audit --all-tenants", 2);
    let findings = shop.json("audit --all-tenants --repair", 1);
    assert_eq!(column(&findings, "tenant"), json!([null, "globex"]));
    shop.run("audit --all-tenants", 0);
}

fn a_sweep_records_lapsed_holds(shop: Shop) {
    shop.run("create ticket 10", 0);
    let (inventory, brief) = (shop.inventory(), Duration::from_millis(1));
    inventory.reserve([("ticket", 4)], brief).run().unwrap();
    eventually(|| inventory.item("ticket").unwrap().unwrap().available == 10);
    assert_eq!(column(&shop.json("sweep", 0), "sku"), json!(["ticket"]));
    assert_eq!(shop.json("history ticket", 0)[0]["kind"], "lapse");
    assert_eq!(shop.json("sweep", 0), json!([]));
}

fn missing_tables_point_to_migrate(shop: Shop) {
    shop.database.sql().run("ALTER TABLE stockroom_items RENAME TO gone");
    for args in ["list", "create mug 1", "drill"] {
        let err = shop.run(args, 3).err;
        assert!(err.contains("`stockroom migrate`"), "{args}: {err}");
    }
}
