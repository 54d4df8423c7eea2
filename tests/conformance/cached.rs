//! Cached reads, on a clock that stands still: only a commit or an invalidation can change them.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use diesel::Connection;
use diesel::r2d2::event::CheckinEvent;
use diesel::r2d2::{ConnectionManager, HandleEvent, Pool};
use futures_lite::future::block_on;
use stockroom::cache::ManualClock;
use stockroom::{
    Builder, CachedItem, Change, Error, InventoryRepository, ItemCacheBuilder, ItemKey,
};

use super::shop::{HOUR, Shop, eventually, race, refused};
use crate::Conn;

pub fn on_clock(clock: &ManualClock) -> Builder {
    let clock = clock.clone();
    InventoryRepository::builder().cache(move |cache| cache.clock(&clock).jitter(0.0))
}

/// A shop with 10 of item A, which is cached.
fn warm_shop(clock: &ManualClock) -> Shop {
    let shop = Shop::built(on_clock(clock));
    shop.create("A", 10).run().unwrap();
    assert_eq!(shown(&shop, "A"), Some(10));
    shop
}

/// The units that a cached read says are available.
#[track_caller]
pub fn shown(inventory: &InventoryRepository, item: impl Into<ItemKey>) -> Option<i64> {
    available(inventory.cached_item(item))
}

#[track_caller]
fn available(read: CachedItem) -> Option<i64> {
    read.run().unwrap().map(|item| item.available)
}

#[test]
fn every_kind_of_commit_shows_at_once() {
    let shop = warm_shop(&ManualClock::new());
    let shows = |request: stockroom::Request, expected| {
        request.run().unwrap();
        assert_eq!(shown(&shop, "A"), expected);
    };
    shows(shop.take([("A", 1)]), Some(9));
    shows(shop.reserve([("A", 2)], HOUR).key("cart"), Some(7));
    shows(shop.release("cart"), Some(9));
    shows(shop.restock([("A", 3)]), Some(12));
    shows(shop.delete("A"), None);
    shows(shop.create("A", 5), Some(5));

    shop.take([("A", 1)]).run_on(&mut shop.connection()).unwrap();
    assert_eq!(shown(&shop, "A"), Some(4));
    block_on(shop.take([("A", 1)]).into_future()).unwrap();
    assert_eq!(block_on(shop.cached_item("A")).unwrap(), shop.item("A").unwrap());
}

#[test]
fn each_buyer_in_a_round_sees_its_own_sale() {
    let shop = warm_shop(&ManualClock::new());
    shop.restock([("A", 310)]).run().unwrap();
    race(16, |_| {
        for _ in 0..20 {
            let sold = shop.take([("A", 1)]).run().unwrap().lines[0].version;
            assert!(shop.cached_item("A").run().unwrap().unwrap().version >= sold);
        }
    });
    assert_eq!(shown(&shop, "A"), Some(0));
}

#[test]
fn a_transaction_shows_once_it_commits_and_never_if_it_rolls_back() {
    let shop = warm_shop(&ManualClock::new());
    for (commits, expected) in [(false, 10), (true, 9)] {
        let sale = shop.transaction(|conn: &mut Conn| {
            shop.take([("A", 1)]).run_on(conn)?;
            // A reader refills the entry between the write and the commit.
            shop.invalidate(&Change::Everything);
            assert_eq!(shown(&shop, "A"), Some(10));
            shop.take([("A", if commits { 1 } else { 99 })]).run_on(conn)?;
            shop.restock([("A", 1)]).run_on(conn)
        });
        assert_eq!(sale.run().is_ok(), commits);
        assert_eq!(shown(&shop, "A"), Some(expected));
    }
    let inventory = shop.clone();
    let sale = move |conn: &mut Conn| inventory.take([("A", 1)]).run_on(conn);
    block_on(shop.transaction(sale).into_future()).unwrap();
    assert_eq!(shown(&shop, "A"), Some(8));
}

#[test]
fn the_callers_transaction_shows_when_published_or_expired() {
    let clock = ManualClock::new();
    let shop = warm_shop(&clock);
    let sell = || shop.connection().transaction(|conn| shop.take([("A", 1)]).run_on(conn)).unwrap();
    let receipt = sell();
    assert_eq!(shown(&shop, "A"), Some(10));
    shop.publish(&receipt.lines);
    assert_eq!(shown(&shop, "A"), Some(9));
    sell();
    clock.advance(Duration::from_secs(5));
    assert_eq!(shown(&shop, "A"), Some(8));
}

#[test]
fn another_writers_change_shows_after_one_refresh_and_never_decides_a_sale() {
    let clock = ManualClock::new();
    let shop = warm_shop(&clock);
    shop.instance().take([("A", 10)]).run().unwrap();
    assert_eq!((shown(&shop, "A"), shop.stock("A")), (Some(10), 0));
    refused!(shop.take([("A", 1)]).run(), Error::InsufficientStock { .. });
    clock.advance(Duration::from_secs(1));
    assert_eq!(shown(&shop, "A"), Some(10));
    eventually(|| shown(&shop, "A") == Some(0));
    assert_eq!((shop.cache_stats().loads, shop.cache_stats().misses), (2, 1));
}

#[test]
fn a_failed_load_is_not_cached_and_an_expired_item_is_not_served() {
    let clock = ManualClock::new();
    let shop = warm_shop(&clock);
    shop.sql().run("ALTER TABLE stockroom_items RENAME TO away");
    assert_eq!(shown(&shop, "A"), Some(10));
    clock.advance(Duration::from_secs(5));
    refused!(shop.cached_item("A").run(), Error::SchemaMissing { .. });
    shop.sql().run("ALTER TABLE away RENAME TO stockroom_items");
    assert_eq!(shown(&shop, "A"), Some(10));
    refused!(shop.cached_item("").run(), Error::InvalidInput { .. });
}

/// Pauses a load as it hands its connection back, which is after its read.
#[derive(Clone, Debug, Default)]
struct Pause(Arc<Mutex<Option<Armed>>>);

/// Says that the load has paused, and hears when to resume.
type Armed = (mpsc::Sender<()>, mpsc::Receiver<()>);

impl HandleEvent for Pause {
    fn handle_checkin(&self, _: CheckinEvent) {
        let armed = self.0.lock().unwrap().take();
        if let Some((paused, resume)) = armed {
            let _ = (paused.send(()), resume.recv());
        }
    }
}

impl Pause {
    fn inventory(&self, shop: &Shop) -> InventoryRepository {
        let pool = Pool::builder().max_size(4).event_handler(Box::new(self.clone()));
        let pool = pool.build(ConnectionManager::<Conn>::new(&shop.scratch.url)).unwrap();
        on_clock(&ManualClock::new()).pool(pool).unwrap()
    }

    /// Starts a read, runs `meanwhile` while its load is paused, and gives the read's result.
    fn around(&self, read: impl FnOnce() -> CachedItem, meanwhile: impl FnOnce()) -> Option<i64> {
        let ((paused, is_paused), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        *self.0.lock().unwrap() = Some((paused, resumed));
        let read = read();
        is_paused.recv().unwrap();
        meanwhile();
        drop(resume);
        available(read)
    }
}

#[test]
fn a_paused_load_cannot_undo_a_sale() {
    let (shop, pause) = (Shop::with(&[("A", 10), ("B", 10)]), Pause::default());
    let (inventory, mut connection) = (pause.inventory(&shop), shop.connection());
    for (sku, also_clear) in [("A", false), ("B", true)] {
        let sale = || {
            inventory.take([(sku, 1)]).run_on(&mut connection).unwrap();
            assert_eq!(shown(&inventory, sku), Some(9));
            if also_clear {
                inventory.invalidate(&Change::Everything);
            }
        };
        assert_eq!(pause.around(|| inventory.cached_item(sku), sale), Some(10));
        assert_eq!(shown(&inventory, sku), Some(9));
    }
}

#[test]
fn a_load_that_finds_nothing_just_before_a_create_is_not_kept() {
    let (shop, pause) = (Shop::new(), Pause::default());
    let inventory = pause.inventory(&shop);
    let create = || drop(inventory.create("A", 10).run().unwrap());
    assert_eq!(pause.around(|| inventory.cached_item("A"), create), None);
    assert_eq!(shown(&inventory, "A"), Some(10));
}

#[test]
fn concurrent_misses_share_one_query() {
    let (shop, pause) = (Shop::with(&[("A", 10)]), Pause::default());
    let (inventory, mut crowd) = (pause.inventory(&shop), Vec::new());
    let arrive = || crowd.extend((0..100).map(|_| inventory.cached_item("A")));
    pause.around(|| inventory.cached_item("A"), arrive);
    assert!(crowd.into_iter().all(|read| available(read) == Some(10)));
    assert_eq!(inventory.cache_stats().loads, 1);
}

#[test]
fn tenants_and_locations_share_no_entry_and_a_purge_drops_only_its_own() {
    let shop = warm_shop(&ManualClock::new());
    let (acme, globex) = (shop.tenant("acme"), shop.tenant("globex"));
    let berlin = ItemKey::at("A", "berlin");
    acme.create("A", 1).run().unwrap();
    acme.create(&berlin, 2).run().unwrap();
    globex.create("A", 3).run().unwrap();
    let all = || [shown(&shop, "A"), shown(&acme, "A"), shown(&acme, &berlin), shown(&globex, "A")];
    assert_eq!(all(), [10, 1, 2, 3].map(Some));

    let loads = shop.cache_stats().loads;
    shop.purge_tenant("acme").unwrap();
    assert_eq!(all(), [Some(10), None, None, Some(3)]);
    assert_eq!(shop.cache_stats().loads, loads + 2);
}

#[test]
fn a_create_shows_although_a_purge_elsewhere_has_reset_the_version() {
    let shop = warm_shop(&ManualClock::new());
    let acme = shop.tenant("acme");
    acme.create("A", 1).run().unwrap();
    assert_eq!(shown(&acme, "A"), Some(1));
    shop.instance().purge_tenant("acme").unwrap();
    acme.create("A", 2).run().unwrap();
    assert_eq!(shown(&acme, "A"), Some(2));
}

#[test]
fn any_one_setting_of_the_cache_works_with_the_presets() {
    let shop = Shop::with(&[("A", 10)]);
    let settings: [fn(ItemCacheBuilder) -> ItemCacheBuilder; 6] = [
        |cache| cache.expire_after(Duration::from_millis(500)),
        |cache| cache.refresh_after(HOUR),
        |cache| cache.not_found_for(HOUR),
        |cache| cache.attempts(3),
        |cache| cache.attempt_timeout(HOUR),
        |cache| cache.read_budget(Duration::from_secs(5)),
    ];
    let show = |setting| {
        let inventory = InventoryRepository::builder().cache(setting).connect(&shop.scratch.url);
        inventory.map(|inventory| shown(&inventory, "A")).map_err(|error| error.to_string())
    };
    assert_eq!(settings.map(show), [const { Ok(Some(10)) }; 6]);
}
