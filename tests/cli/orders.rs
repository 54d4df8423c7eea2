//! An operator's questions about holds, orders, locations and the feed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::Shop;

crate::on_every_backend!(
    a_stuck_hold_is_found_explained_and_released,
    items_are_shown_and_filtered,
    the_feed_is_listed_and_followed
);

fn column(records: &Value, name: &str) -> Value {
    records.as_array().unwrap().iter().map(|it| it[name].clone()).collect()
}

fn a_stuck_hold_is_found_explained_and_released(shop: Shop) {
    shop.run("create mug 9", 0);
    let inventory = shop.inventory();
    for key in ["cart", "paid"] {
        inventory.reserve([("mug", 2)], Duration::from_secs(600)).key(key).run().unwrap();
    }
    inventory.allocate("paid").run().unwrap();
    let holds = |options| column(&shop.json(options, 0), "hold");
    assert_eq!(
        [holds("holds"), holds("holds mug --state allocated")],
        [json!(["cart", "paid"]), json!(["paid"])]
    );
    assert_eq!(
        [holds("holds pen"), holds("holds --older-than 1h"), holds("holds --location x")],
        [json!([]), json!([]), json!([])]
    );
    assert_eq!(shop.json("show mug", 0)["allocated"], 2);

    assert_eq!(shop.run("release paid --actor ann", 0).out, "Released hold \"paid\".\n");
    assert_eq!(shop.json("release paid", 0)["replayed"], true);
    assert_eq!(
        column(&shop.json("order paid", 0), "kind"),
        json!(["reserve", "allocate", "release"])
    );
    inventory.confirm("cart").run().unwrap();
    for refused in ["release cart", "release nothing", "order nothing"] {
        shop.run(refused, 1);
    }
}

fn items_are_shown_and_filtered(shop: Shop) {
    for item in ["mug 4 --location berlin", "mug 8 --location paris", "pen 1"] {
        shop.run(&format!("create {item}"), 0);
    }
    assert_eq!(column(&shop.json("show mug", 0)["locations"], "stock"), json!([4, 8]));
    assert_eq!(shop.run("show mug", 0).out.lines().count(), 3);
    assert_eq!(shop.json("show mug --location paris", 0)["stock"], 8);
    assert_eq!(column(&shop.json("list --prefix m", 0), "stock"), json!([4, 8]));
    assert_eq!(column(&shop.json("list --below 5", 0), "stock"), json!([4, 1]));
}

fn the_feed_is_listed_and_followed(shop: Shop) {
    shop.run("create old 1", 0);
    std::thread::sleep(Duration::from_millis(5));
    shop.run("prune --older-than 0s", 0);
    shop.run("create mug 9", 0);
    shop.run("create anvil 1 --tenant acme", 0);
    let events = shop.json("feed", 0);
    assert_eq!(column(&events, "sku"), json!(["mug", "anvil"]));
    assert_eq!(column(&shop.json("feed --tenant acme", 0), "sku"), json!(["anvil"]));

    let follow =
        format!("feed --follow --json --after {}", events[1]["position"].as_str().unwrap());
    let mut follower = shop.command(&follow).stdout(Stdio::piped()).spawn().unwrap();
    shop.run("adjust mug -2", 0);
    let line = BufReader::new(follower.stdout.take().unwrap()).lines().next();
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["available"], 7);
}
