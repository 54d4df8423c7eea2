//! Pruning, and the consumers that hold it back.

use std::time::Duration;

use serde_json::json;

use crate::rig::Shop;

crate::on_every_backend!(pruning_says_what_it_removed_and_who_held_it_back, an_age_needs_a_unit);

fn pruning_says_what_it_removed_and_who_held_it_back(shop: Shop) {
    shop.run("create ticket 100", 0);
    shop.run("create anvil 3 --tenant acme", 0);
    shop.inventory().tenant("acme").feed("mailer").next(1).run().unwrap();
    std::thread::sleep(Duration::from_millis(5));
    assert_eq!(shop.json("prune --older-than 90d", 0)["entries"], 0);

    let said = shop.run("prune --older-than 0s --dry-run", 0).out;
    let expected = "Would remove 1 order with 1 ledger entry, 0 holds and 0 returned lines.\n\
        Held back by consumer \"mailer\" of tenant \"acme\", which is 1 event behind.\n";
    assert_eq!((said.as_str(), shop.rows("ledger")), (expected, 2));

    let mailer =
        json!([{ "tenant": "acme", "name": "mailer", "position": "0-00000000", "lag": 1 }]);
    let pruned = shop.json("prune --older-than 0s", 0);
    assert_eq!((&pruned["entries"], &pruned["held_back_by"]), (&json!(1), &mailer));
    assert_eq!((shop.json("consumers", 0), shop.rows("ledger")), (mailer, 1));

    shop.run("consumers --remove mailer", 1);
    shop.run("consumers --remove mailer --tenant acme", 0);
    assert!(shop.run("prune --older-than 0s --tenant acme", 0).out.starts_with("Removed 1 order"));
    assert_eq!(shop.rows("ledger"), 0);
    shop.run("audit --all-tenants", 0);
}

fn an_age_needs_a_unit(shop: Shop) {
    assert!(shop.run("prune --older-than 90", 2).err.contains("unit"));
    shop.run("prune", 2);
    shop.run("prune --older-than 99999999y", 2);
    assert!(shop.run("prune --older-than 1d --location berlin", 2).err.contains("--location"));
}
