//! The feed has every committed entry, once and in order.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use futures_lite::future::{block_on, poll_once};
use stockroom::{EntryKind, Error, Event, Feed, History, InventoryRepository, Position};

use super::shop::{HOUR, Shop, race, refused};
use super::ways::Way;
use crate::support::Backend;
use crate::support::obstacles::LONG;
use crate::{BACKEND, Conn};

/// Reads and acknowledges until the consumer has caught up.
pub fn drain(feed: &Feed) -> Vec<Event> {
    let mut events = Vec::new();
    loop {
        let batch = feed.next(100).run().unwrap();
        feed.acknowledge(&batch).run().unwrap();
        if batch.events.is_empty() {
            return events;
        }
        events.extend(batch.events);
    }
}

/// Each event as "kind sku".
pub fn titles(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| format!("{} {}", event.entry.kind, event.entry.item.sku())).collect()
}

fn lags(inventory: &InventoryRepository) -> Vec<(Option<String>, String, i64)> {
    inventory
        .read()
        .consumers()
        .run()
        .unwrap()
        .into_iter()
        .map(|it| (it.tenant, it.name, it.lag))
        .collect()
}

#[test]
fn it_has_every_committed_entry_however_it_was_written() {
    let shop = Shop::with(&[("A", 100), ("B", 100)]);
    for way in Way::ALL {
        way.finish(&shop, || shop.take([("A", 1), ("B", 2)]).actor("ann").reason("why")).unwrap();
        refused!(way.finish(&shop, || shop.take([("A", 1000)])), Error::InsufficientStock { .. });
    }
    let undone = shop.connection().transaction(|conn| {
        shop.take([("A", 1)]).run_on(conn)?;
        Err::<(), Error>(diesel::result::Error::RollbackTransaction.into())
    });
    assert!(undone.is_err());

    let events = drain(&shop.feed("all"));
    assert!(events.iter().map(|event| event.position.number()).eq(1..=12));
    for sku in ["A", "B"] {
        let entries = events.iter().map(|event| &event.entry).filter(|it| it.item.sku() == sku);
        assert!(entries.eq(&shop.history(sku, History::oldest(100)).unwrap().items));
    }
}

#[test]
fn an_event_has_the_available_units_before_and_after() {
    let shop = Shop::with(&[("A", 3)]);
    shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    shop.take([("A", 2)]).run().unwrap();
    shop.set_backorder_limit("A", 5).run().unwrap();
    shop.take([("A", 4)]).run().unwrap();
    shop.confirm("cart").run().unwrap();
    shop.set_backorder_limit("A", 1).run().unwrap();
    shop.restock([("A", 10)]).run().unwrap();
    shop.delete("A").run().unwrap();
    let events = drain(&shop.feed("all"));
    assert!(events.iter().map(|it| it.available_before).eq([0, 3, 2, 0, 5, 1, 1, 0, 7]));
    assert!(events.iter().map(|it| it.available_after).eq([3, 2, 0, 5, 1, 1, 0, 7, 0]));
}

#[test]
fn a_batch_exceeds_its_size_only_to_finish_a_request() {
    let shop = Shop::with(&[("A", 100), ("B", 100), ("C", 100)]);
    let order = |lines: usize| shop.take([("A", 1), ("B", 1), ("C", 1)].into_iter().take(lines));
    // These share commits.
    let responses = [1, 1, 1, 3, 1, 2, 2, 1].map(|lines| order(lines).into_future());
    responses.into_iter().for_each(|response| drop(block_on(response).unwrap()));
    shop.create_many((0..700).map(|sku| (sku.to_string(), 1))).run().unwrap();
    order(1).run().unwrap();

    let (mut position, mut sizes) = (Position::START, Vec::new());
    while sizes.last() != Some(&0) {
        let batch = shop.events_after(position, 2).run().unwrap();
        sizes.push(batch.events.len());
        position = batch.end;
    }
    assert_eq!(sizes, [3, 2, 4, 3, 2, 701, 1, 0]);
}

#[test]
fn a_batch_comes_again_until_it_is_acknowledged() {
    let shop = Shop::with(&[("A", 10)]);
    shop.take([("A", 1)]).run().unwrap();
    let (feed, elsewhere) = (shop.feed("mailer"), shop.instance().feed("mailer"));
    let first = feed.next(1).run().unwrap();
    assert_eq!(block_on(elsewhere.next(1).into_future()).unwrap(), first);
    assert_eq!(feed.next(1).run_on(&mut shop.connection()).unwrap(), first);
    assert_eq!(lags(&shop), [(None, "mailer".into(), 2)]);

    block_on(elsewhere.acknowledge(&first).into_future()).unwrap();
    let stale = feed.acknowledge(&first).run().unwrap_err();
    assert_eq!(stale.current(), Some(&first.end));
    assert_eq!(titles(&drain(&feed)), ["sale A"]);
    assert_eq!(drain(&shop.feed("newcomer")).len(), 2);
}

#[test]
fn an_acknowledgement_shares_the_fate_of_its_transaction() {
    let shop = Shop::with(&[("A", 10)]);
    let feed = shop.feed("mailer");
    let batch = feed.next(10).run().unwrap();
    let undone = shop.connection().transaction(|conn| {
        feed.acknowledge(&batch).run_on(conn).unwrap();
        Err::<(), _>(diesel::result::Error::RollbackTransaction)
    });
    assert!(undone.is_err());
    let again = shop.transaction(|conn: &mut Conn| {
        let again = feed.next(10).run_on(conn)?;
        feed.acknowledge(&again).run_on(conn).map(|()| again)
    });
    assert_eq!(again.run().unwrap(), batch);
    assert_eq!(feed.next(10).run().unwrap().events, []);
}

#[test]
fn workers_with_one_name_commit_each_event_once_and_in_order_during_a_sale() {
    let shop = Shop::with(&[("A", 10_000), ("B", 10_000)]);
    shop.sql().run("CREATE TABLE seen (n bigint)");
    let (instances, sellers) = (shop.instances(2), AtomicUsize::new(4));
    let committed = race(7, |thread| {
        let (inventory, mut committed) = (&instances[thread % 2], Vec::new());
        if thread < 4 {
            for _ in 0..40 {
                let order = || inventory.take([("A", 1), ("B", 1)].into_iter().skip(thread / 3));
                [Way::Run, Way::Transaction][thread % 2].finish(&shop, order).unwrap();
            }
            sellers.fetch_sub(1, SeqCst);
            return committed;
        }
        let feed = inventory.feed("index");
        loop {
            let is_last = sellers.load(SeqCst) == 0;
            let batch = feed.next(7).wait(Duration::from_millis(20)).run().unwrap();
            let store = inventory.transaction(|conn: &mut Conn| {
                for event in &batch.events {
                    conn.batch_execute(&format!(
                        "INSERT INTO seen VALUES ({})",
                        event.position.number()
                    ))?;
                }
                feed.acknowledge(&batch).run_on(conn)
            });
            match store.run() {
                Ok(()) if is_last && batch.events.is_empty() => return committed,
                Ok(()) => committed.extend(batch.events),
                Err(error) => assert!(matches!(error, Error::Conflict { .. }), "{error}"),
            }
        }
    });
    assert!(shop.sql().numbers("SELECT n FROM seen ORDER BY n").into_iter().eq(1..=282));
    let (mut events, mut versions) = (committed.concat(), HashMap::new());
    events.sort_by_key(|event| event.position);
    for Event { entry, .. } in events {
        assert_eq!(versions.insert(entry.item, entry.version).unwrap_or(0) + 1, entry.version);
    }
}

#[test]
fn a_live_page_reads_from_now_and_waits() {
    let shop = Shop::with(&[("A", 10)]);
    let (now, page) = (shop.read().feed_end().run().unwrap(), shop.instance());
    let read = || page.events_after(now.to_string().parse().unwrap(), 10);
    let nothing = read().wait(Duration::from_millis(30)).run().unwrap();
    assert_eq!((nothing.events, nothing.end), (vec![], now));

    let mut awaited = read().wait(LONG).into_future();
    assert!(block_on(poll_once(&mut awaited)).is_none());
    thread::scope(|scope| {
        let blocked = scope.spawn(|| read().wait(LONG).run().unwrap());
        thread::sleep(Duration::from_millis(50));
        shop.take([("A", 1)]).run().unwrap();
        assert_eq!(titles(&blocked.join().unwrap().events), ["sale A"]);
    });
    assert_eq!(titles(&block_on(awaited).unwrap().events), ["sale A"]);
    assert_eq!(lags(&shop), []);
}

#[test]
fn a_tenant_sees_only_its_own_events_and_consumers() {
    let shop = Shop::with(&[("A", 10)]);
    let (acme, globex) = (shop.tenant("acme"), shop.tenant("globex"));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| acme.feed("mailer").next(10).wait(LONG).run().unwrap());
        globex.create("G", 1).run().unwrap();
        thread::sleep(Duration::from_millis(50));
        acme.create("anvil", 1).run().unwrap();
        assert_eq!(titles(&waiter.join().unwrap().events), ["create anvil"]);
    });
    let all = drain(&shop.feed("mailer"));
    assert!(all.iter().map(|it| it.tenant.as_deref()).eq([None, Some("globex"), Some("acme")]));

    globex.take([("G", 1)]).run().unwrap();
    let own = (Some("acme".to_owned()), "mailer".to_owned(), 1);
    assert_eq!(lags(&shop), [(None, "mailer".into(), 1), own.clone()]);
    assert_eq!((lags(&acme), lags(&globex)), (vec![own], vec![]));
    let batch = acme.feed("mailer").next(10).run().unwrap();
    refused!(shop.feed("mailer").acknowledge(&batch).run(), Error::InvalidInput { .. });
    refused!(globex.feed("mailer").remove().run(), Error::NotFound { .. });
}

#[test]
fn a_tenants_event_is_found_behind_thousands_of_commits_of_others() {
    let shop = Shop::with(&[("A", 10)]);
    let rows = vec!["(1, 'gone', '999:1-1')"; 400].join(", ");
    (0..6).for_each(|_| {
        shop.sql()
            .run(&format!("INSERT INTO stockroom_pending (entries, tenant, runs) VALUES {rows}"))
    });
    shop.tenant("acme").create("anvil", 1).run().unwrap();
    assert_eq!(
        titles(&shop.tenant("acme").feed("own").next(1).run().unwrap().events),
        ["create anvil"]
    );
    assert_eq!(titles(&drain(&shop.feed("all"))), ["create A", "create anvil"]);
}

#[test]
fn a_purged_tenant_is_an_event() {
    let shop = Shop::new();
    let acme = shop.tenant("acme");
    acme.create_many((0..256).map(|sku| (sku.to_string(), 1))).run().unwrap();
    acme.feed("own").next(1).run().unwrap();
    for _ in 0..2 {
        shop.purge_tenant("acme").unwrap();
    }
    assert_eq!(lags(&shop), []);
    for inventory in [&*shop, &acme] {
        let events = drain(&inventory.feed("own"));
        assert!(
            events
                .iter()
                .map(|it| (it.entry.kind, it.tenant.as_deref()))
                .eq([(EntryKind::Purge, Some("acme"))])
        );
    }
}

#[test]
fn a_position_that_a_failover_has_lost_is_an_error_even_once_it_is_given_out_again() {
    let shop = Shop::with(&[("A", 10)]);
    let (feed, survivor) = (shop.feed("mailer"), shop.read().feed_end().run().unwrap());
    shop.take([("A", 1)]).run().unwrap();
    let batch = feed.next(10).run().unwrap();
    // The standby never got the sale.
    shop.sql().run(
        "DELETE FROM stockroom_feed WHERE last_position = 2; DELETE FROM stockroom_ledger WHERE version = 2;
         UPDATE stockroom_items SET stock = 10, version = 1;
         UPDATE stockroom_feed_head SET last_position = 1, tag = (SELECT tag FROM stockroom_feed)",
    );
    feed.acknowledge(&batch).run().unwrap();
    for _ in 0..2 {
        refused!(shop.events_after(batch.end, 10).wait(LONG).run(), Error::PositionLost { .. });
        refused!(feed.next(10).run(), Error::PositionLost { .. });
        refused!(feed.seek(batch.end).run(), Error::PositionLost { .. });
        shop.restock([("A", 1)]).run().unwrap();
    }
    feed.seek(survivor).run().unwrap();
    assert_eq!(titles(&drain(&feed)), ["restock A", "restock A"]);
}

#[test]
fn an_entry_of_a_later_version_does_not_stop_a_reader() {
    let shop = Shop::with(&[("A", 10)]);
    shop.sql().run("UPDATE stockroom_ledger SET kind = 'teleport'");
    assert_eq!(titles(&drain(&shop.feed("all"))), ["unknown A"]);
}

#[test]
fn bad_input_is_refused_and_a_name_stays_text() {
    let shop = Shop::with(&[("A", 10)]);
    refused!(shop.feed("").next(1).run(), Error::InvalidInput { .. });
    refused!(shop.feed("mailer").next(0).run(), Error::InvalidInput { .. });
    refused!(shop.tenant("").feed("mailer").next(1).run(), Error::InvalidInput { .. });
    refused!(shop.tenant("").events_after(Position::START, 1).run(), Error::InvalidInput { .. });
    for text in ["", "17", "-1-0", "1-zz", "1-2-3"] {
        refused!(text.parse::<Position>(), Error::InvalidInput { .. });
    }
    for name in ["a'; --?", "A'; --?", "a'; --? "] {
        assert_eq!(drain(&shop.feed(name)).len(), 1);
    }
}

#[test]
fn a_pool_of_one_serves_the_feed() {
    let shop = Shop::built(InventoryRepository::builder().connections(1));
    shop.create("A", 10).run().unwrap();
    shop.reserve([("A", 1)], HOUR).run().unwrap();
    shop.pass(HOUR);
    let feed = shop.feed("mailer");
    shop.read().feed_end().run().unwrap();
    let first = shop.transaction(|conn: &mut Conn| {
        let batch = feed.next(10).run_on(conn)?;
        feed.acknowledge(&batch).run_on(conn).map(|()| batch.events)
    });
    assert_eq!(titles(&first.run().unwrap()), ["create A", "reserve A"]);
    assert_eq!(titles(&feed.next(10).wait(LONG).run().unwrap().events), ["lapse A"]);
}

#[test]
fn a_read_in_a_new_transaction_has_what_was_committed_before_it() {
    let shop = Shop::with(&[("A", 10)]);
    let feed = shop.feed("mailer");
    drain(&feed);
    shop.take([("A", 1)]).run().unwrap();
    let batch = shop.connection().transaction(|conn| feed.next(10).run_on(conn)).unwrap();
    assert_eq!(titles(&batch.events), ["sale A"]);
}

#[test]
fn a_read_in_a_closure_never_passes_for_caught_up_on_a_small_pool() {
    for connections in [1, 2] {
        let shop = Shop::built(InventoryRepository::builder().connections(connections));
        shop.create("A", 10).run().unwrap();
        let read =
            shop.transaction(|conn: &mut Conn| shop.feed("mailer").next(10).run_on(conn)).run();
        if connections == 1 && BACKEND != Backend::Sqlite {
            refused!(read, Error::InvalidInput { .. });
        } else {
            assert_eq!(titles(&read.unwrap().events), ["create A"]);
        }
    }
}
