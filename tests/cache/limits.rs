//! Entries and queues are bounded.

use stockroom::cache::{Cache, Error, ManualClock};

use crate::rig::{Fault, Rig, eventually, peek, secs};

#[test]
fn unknown_keys_count_against_the_capacity() {
    for capacity in [1, 100, 2049] {
        let builder = Cache::builder(|_: &u64| Ok::<Option<u64>, Fault>(None));
        let cache = builder.capacity(capacity).clock(&ManualClock::new()).build().unwrap();
        assert_eq!(cache.prewarm(0..5000).wait().warm, 5000);
        let stats = cache.stats();
        assert!((1..=capacity).contains(&stats.entries));
        assert_eq!(stats.evictions, 5000 - stats.entries as u64);
        assert_eq!(stats.loads_in_flight, 0);
    }
}

#[test]
fn a_full_load_queue_refuses_new_keys_but_not_joiners() {
    let rig = Rig::with(|cache| cache.load_threads(1).load_queue(1));
    drop(rig.cache.get(&"running"));
    let running = rig.next_call();
    drop(rig.cache.get(&"queued"));
    assert_eq!(peek(&mut rig.cache.get(&"mug")), Some(Err(Error::Overloaded)));

    let joiner = rig.cache.get(&"queued");
    running.answer(1);
    rig.next_call().answer(2);
    assert_eq!(joiner.wait(), Ok(Some(2)));
    rig.fill("mug", 3);
}

#[test]
fn a_full_refresh_queue_skips_the_refresh() {
    let rig = Rig::with(|cache| cache.refresh_threads(1).refresh_queue(1));
    for key in ["running", "queued", "skipped"] {
        rig.fill(key, 1);
    }
    rig.advance(secs(1));
    rig.hit("running");
    let running = rig.next_call();
    rig.hit("queued");
    assert_eq!(rig.hit("skipped"), Some(1));
    assert_eq!((rig.cache.stats().skipped_refreshes, rig.in_flight()), (1, 2));

    running.answer(2);
    rig.next_call().answer(2);
    rig.advance(secs(1));
    rig.hit("skipped");
    assert_eq!(rig.next_call().key, "skipped");
}

#[test]
fn a_miss_does_not_wait_behind_refreshes() {
    let rig = Rig::with(|cache| cache.refresh_threads(1));
    drop(rig.cache.refresh(&"hog"));
    let _hog = rig.next_call();
    let queued = rig.cache.refresh(&"mug");
    rig.fill("mug", 7);
    assert_eq!(queued.wait(), Ok(Some(7)));
}

#[test]
fn hung_loaders_are_replaced_up_to_a_limit() {
    for refreshes in [false, true] {
        let rig =
            Rig::with(|cache| cache.load_threads(1).refresh_threads(1).breaker_threshold(u32::MAX));
        let load = |key: u64| if refreshes { rig.cache.refresh(&key) } else { rig.cache.get(&key) };
        let hang = |key| {
            let (read, call) = (load(key), rig.next_call());
            rig.advance(secs(5));
            assert_eq!(read.wait(), Err(Error::TimedOut));
            call
        };
        let mut hung: Vec<_> = (0..33).map(hang).collect();
        assert_eq!(peek(&mut load(33)), Some(Err(Error::Overloaded)));

        hung.pop().unwrap().answer(0);
        eventually(|| !load(33).is_immediate());
        assert_eq!(rig.next_call().key, 33);
    }
}
