//! What a host's own code meets: reads in its transactions, the schema, confined handles and inputs.

use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use futures_lite::future::block_on;
use stockroom::schema::{
    stockroom_holds as holds, stockroom_items as items, stockroom_ledger as ledger,
    stockroom_levels as levels,
};
use stockroom::{Error, ErrorKind, History, ItemKey, Listing};

use super::shop::{HOUR, Shop, refused};
use crate::Conn;

#[test]
fn a_read_sees_its_transactions_writes_and_others_do_not() {
    let shop = Shop::with(&[("mug", 5)]);
    let work = |conn: &mut Conn| {
        shop.reserve([("mug", 2)], HOUR).key("cart").run_on(conn)?;
        let read = shop.read();
        assert_eq!(read.item("mug").run_on(conn)?.unwrap().available, 3);
        assert_eq!(read.list(&Listing::first(9)).run_on(conn)?.items[0].reserved, 2);
        assert!(read.hold("cart").run_on(conn)?.is_some());
        assert_eq!(read.history("mug", History::oldest(9)).run_on(conn)?.items.len(), 2);
        assert!(block_on(read.hold("cart").into_future())?.is_none());
        Ok::<_, Error>(())
    };
    shop.connection().transaction(work).unwrap();
}

#[test]
fn the_view_agrees_with_the_items_through_a_lapse() {
    let shop = Shop::with(&[("mug", 20), ("pen", 1), ("gone", 1)]);
    shop.delete("gone").run().unwrap();
    shop.define_kit("set", [("mug", 1)]).run().unwrap();
    shop.set_safety_stock("mug", 2).run().unwrap();
    shop.set_backorder_limit("pen", 4).run().unwrap();
    shop.reserve([("mug", 1)], HOUR).key("paid").limit("ann", 5).run().unwrap();
    shop.allocate("paid").run().unwrap();
    shop.reserve([("mug", 3), ("pen", 5)], HOUR).run().unwrap();
    shop.reserve([("set", 4)], 3 * HOUR).run().unwrap();
    let check = |mugs| {
        let columns = (
            levels::sku,
            levels::stock,
            levels::reserved,
            levels::allocated,
            levels::available,
            levels::version,
        );
        let rows: Vec<(String, i64, i64, i64, i64, i64)> =
            levels::view.select(columns).order(levels::sku).load(&mut shop.connection()).unwrap();
        let items = shop.list(&Listing::first(9)).unwrap().items;
        let expected = items.iter().map(|it| {
            (it.key.sku().to_owned(), it.stock, it.reserved, it.allocated, it.available, it.version)
        });
        assert_eq!((&rows, rows[0].4), (&expected.collect(), mugs));
    };
    check(10);
    shop.pass(2 * HOUR);
    check(13);
    shop.take([("mug", 1), ("pen", 2)]).run().unwrap();
    check(12);
    shop.adjust("mug", -15).run().unwrap();
    check(0);
}

#[test]
fn every_column_of_the_schema_can_be_read() {
    let shop = Shop::with(&[("mug", 20)]);
    let hold =
        shop.reserve([("mug", 3)], HOUR).key("cart").actor("ann").run().unwrap().hold.unwrap();
    let conn = &mut shop.connection();
    type Item = (i64, String, String, String, i64, i64, bool);
    type Hold = (String, String, i64, i64, i64, String, chrono::NaiveDateTime);
    type Text = Option<String>;
    type Entry =
        (i64, i64, String, String, i64, i64, i64, Text, Text, Text, Text, chrono::NaiveDateTime);
    let (held, item): (Hold, Item) = holds::table.inner_join(items::table).first(conn).unwrap();
    assert_eq!((&*item.2, held.3, held.6.and_utc()), ("mug", 3, hold.expires_at));
    let entry: Entry = ledger::table.filter(ledger::request_key.eq("cart")).first(conn).unwrap();
    assert_eq!((&*entry.3, entry.10.as_deref()), ("reserve", Some("ann")));
    assert_eq!(entry.11.and_utc(), shop.order("cart").unwrap()[0].at);
}

#[test]
fn a_confined_handle_reaches_no_other_tenant() {
    let shop = Shop::with(&[("mug", 1)]);
    shop.tenant("globex").create("mug", 2).run().unwrap();
    let acme = shop.confined("acme");
    acme.tenant("acme").create("mug", 3).run().unwrap();
    for other in
        [acme.tenant("globex"), acme.confined("globex"), acme.tenant("globex").tenant("globex")]
    {
        let errors = [
            other.item("mug").err(),
            other.cached_item("mug").run().err(),
            other.cached_availability(["mug"]).run().err(),
            other.take([("mug", 1)]).run().err(),
            other.sweep(&Listing::first(9)).err(),
            other.feed("spy").next(9).run().err(),
            other.events_after(stockroom::Position::START, 9).run().err(),
            other.read().consumers().run().err(),
            other.prune(chrono::DateTime::UNIX_EPOCH).err(),
            acme.tenants(None, 9).err(),
            acme.purge_tenant("globex").err(),
            acme.migrate().err(),
        ];
        assert_eq!(errors.map(|it| it.map(|it| it.kind())), [Some(ErrorKind::Forbidden); 12]);
    }
    let events = acme.feed("mailer").next(9).run().unwrap().events;
    assert_eq!(Vec::from_iter(events.iter().map(|it| it.entry.stock)), [3]);
}

#[test]
fn a_request_has_its_own_deadline() {
    let shop = Shop::built(stockroom::InventoryRepository::builder().deadline(HOUR));
    shop.create("mug", 5).run().unwrap();
    let mut holder = shop.connection();
    holder.batch_execute("BEGIN").unwrap();
    shop.take([("mug", 1)]).run_on(&mut holder).unwrap();
    let order = |deadline| shop.take([("mug", 1)]).deadline(deadline).run();
    refused!(order(Duration::from_millis(100)), Error::TimedOut { .. });
    refused!(order(Duration::ZERO), Error::InvalidInput { .. });
    holder.batch_execute("ROLLBACK").unwrap();
    assert_eq!(order(HOUR).unwrap().lines[0].stock, 4);
}

#[test]
fn a_transaction_and_an_acknowledgement_have_their_own_deadlines() {
    let shop = Shop::built(stockroom::InventoryRepository::builder().deadline(HOUR));
    shop.create("mug", 5).run().unwrap();
    let (feed, brief) = (shop.feed("mailer"), Duration::from_millis(100));
    let batch = feed.next(9).run().unwrap();
    let mut holder = shop.connection();
    holder.batch_execute("BEGIN").unwrap();
    feed.acknowledge(&batch).run_on(&mut holder).unwrap();
    refused!(feed.acknowledge(&batch).deadline(brief).run(), Error::TimedOut { .. });
    let removal = shop.transaction(|conn: &mut Conn| {
        Ok::<_, Error>(conn.batch_execute("DELETE FROM stockroom_consumers")?)
    });
    assert!(removal.deadline(brief).run().is_err());
    holder.batch_execute("ROLLBACK").unwrap();
    feed.acknowledge(&batch).deadline(HOUR).run().unwrap();
}

#[test]
fn a_cart_and_a_location_are_taken_by_reference() {
    let (shop, location) = (Shop::with(&[("mug", 5)]), String::from("shop"));
    let cart: Vec<(String, i64)> = vec![("mug".into(), 2)];
    shop.create(ItemKey::at("mug", &location), 0).run().unwrap();
    shop.take(&cart).run().unwrap();
    shop.transfer(&cart, None, &location).run().unwrap();
    assert_eq!([shop.stock("mug"), shop.stock(ItemKey::at("mug", &location))], [1, 2]);
}

#[cfg(feature = "testing")]
#[test]
fn advancing_lapses_one_tenants_holds_for_every_instance() {
    use stockroom::testing::advance;
    let shop = Shop::new();
    let [acme, globex] = ["acme", "globex"].map(|name| shop.tenant(name));
    for tenant in [&acme, &globex] {
        tenant.create("mug", 10).run().unwrap();
        for (key, units, hours) in [("short", 1, 1), ("long", 2, 3), ("paid", 4, 1)] {
            tenant.reserve([("mug", units)], hours * HOUR).key(key).run().unwrap();
        }
        tenant.allocate("paid").run().unwrap();
    }
    let other = shop.instance();
    let available = |name| other.tenant(name).item("mug").unwrap().unwrap().available;
    assert_eq!(acme.cached_item("mug").run().unwrap().unwrap().available, 3);
    advance(&acme, 2 * HOUR);
    assert_eq!(["acme", "globex"].map(available), [4, 3]);
    assert_eq!(acme.cached_item("mug").run().unwrap().unwrap().available, 4);
    refused!(other.tenant("acme").confirm("short").run(), Error::HoldClosed { .. });
    acme.take([("mug", 4)]).run().unwrap();
    advance(&acme, HOUR);
    assert_eq!(available("acme"), 2);
    let events = acme.feed("mailer").next(99).run().unwrap().events;
    let lapsed = events.iter().filter(|it| it.entry.kind == stockroom::EntryKind::Lapse);
    assert_eq!(
        Vec::from_iter(lapsed.filter_map(|it| it.entry.order.as_deref())),
        ["short", "long"]
    );
}

#[test]
fn an_errors_sources_lead_to_the_drivers() {
    let error = Error::from(diesel::result::Error::NotFound);
    let mut sources =
        std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    assert!(sources.any(|it| it.is::<diesel::result::Error>()));
}
