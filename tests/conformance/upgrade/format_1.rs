//! What was done to make the stored databases of format 1, and how they were read.
//!
//! The release of that format ran `requests` on an empty database, and wrote its receipts and
//! `reads` to `BACKEND.txt`. `BACKEND.sql` is a dump of the rows. Never change any of the three.

use std::time::Duration;

use stockroom::{History, InventoryRepository, ItemKey, Listing, Receipt, Request, Rest};

/// The holds that last a millisecond have lapsed by the next request.
pub fn requests(shop: &InventoryRepository) -> Vec<(&'static str, Request)> {
    let (brief, long) = (Duration::from_millis(1), Duration::from_secs(3650 * 86_400));
    let (acme, lines) = (shop.tenant("acme"), [("mug", 2), ("pen", 2)]);
    let requests = [
        ("create", shop.create_many([("mug", 100), ("pen", 100), ("old", 1)])),
        ("count", shop.stocktake("mug", 90, "1.1.100".parse().unwrap())),
        ("depot", shop.create(ItemKey::at("mug", "depot"), 5)),
        ("sale", shop.take(lines).actor("ann").reason("naïve 'text'")),
        ("refund", shop.take_back("sale", [("pen", 1)])),
        ("restock", shop.restock([("pen", 10)])),
        ("damage", shop.adjust("mug", -1)),
        ("limit", shop.set_backorder_limit("pen", 5)),
        ("transfer", shop.transfer([("mug", 3)], None, "depot")),
        ("delete", shop.delete("old")),
        ("shipped", shop.reserve(lines, long)),
        ("resize", shop.resize("shipped", [("mug", 3), ("pen", 1)])),
        ("parcel", shop.confirm_part("shipped", [("mug", 3)], Rest::Keep)),
        ("payment", shop.confirm("shipped")),
        ("sent back", shop.take_back("shipped", [("mug", 1)])),
        ("cancelled", shop.reserve(lines, long)),
        ("cancel", shop.release("cancelled")),
        ("open", shop.reserve(lines, long)),
        ("extend", shop.extend("open", long)),
        ("paid late", shop.reserve([("mug", 1)], brief)),
        ("late payment", shop.confirm_or_take("paid late")),
        ("settled", shop.reserve(lines, brief)),
        ("half settled", shop.reserve(lines, brief)),
        ("half settler", shop.set_backorder_limit("mug", 1)),
        ("create", acme.create("anvil", 9)),
        // Plain SQL had set the stock to 8.
        ("repair", acme.repair(["anvil"])),
        ("unsettled", acme.reserve([("anvil", 2)], brief)),
    ];
    requests.into_iter().map(|(key, request)| (key, request.key(key))).collect()
}

pub fn receipt(receipt: &Receipt) -> String {
    let lines =
        receipt.lines.iter().map(|it| (it.item.to_string(), it.change, it.stock, it.version));
    format!("{}: {:?}", receipt.key, Vec::from_iter(lines))
}

pub fn reads(root: &InventoryRepository) -> Vec<String> {
    let mut lines = Vec::new();
    for shop in [root.clone(), root.tenant("acme")] {
        let items = shop.list(&Listing::first(10)).unwrap().items;
        for it in &items {
            let counters = [it.stock, it.reserved, it.available, it.backorder_limit, it.version];
            lines.push(format!("{} {counters:?} {}", it.key, it.revision));
        }
        for item in items.into_iter().map(|it| it.key).chain(["old".into()]) {
            for it in shop.history(item, History::oldest(100)).map_or(vec![], |page| page.items) {
                let numbers = [it.version, it.change, it.stock, it.reserved_change, it.reserved];
                let names = [it.key, it.order, it.reason, it.actor];
                lines.push(format!("{} {} {numbers:?} {names:?} {}", it.item, it.kind, it.at));
            }
        }
        for hold in requests(root).into_iter().filter_map(|(key, _)| shop.hold(key).unwrap()) {
            let held =
                Vec::from_iter(hold.lines.iter().map(|it| (it.item.sku(), it.held, it.confirmed)));
            lines.push(format!("{} {} {} {held:?}", hold.key, hold.state, hold.expires_at));
        }
    }
    lines
}
