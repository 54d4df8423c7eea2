//! Loaders that read their own cache.

use std::sync::{Arc, Barrier, OnceLock, Weak};

use stockroom::cache::{BreakerState, Cache, Error, ManualClock};

use crate::rig::{Fault, Rig, TestBuilder, eventually, peek, secs, source};

type Numbers = Cache<u64, u64, Fault>;
type Loaded = Result<Option<u64>, Fault>;

/// A cache whose loader is given the cache. Its clock stands still, so nothing times out.
fn recursive(
    configure: impl FnOnce(TestBuilder<u64>) -> TestBuilder<u64>,
    load: impl Fn(&Numbers, u64) -> Loaded + Send + Sync + 'static,
) -> Arc<Numbers> {
    Arc::new_cyclic(|cache: &Weak<Numbers>| {
        let cache = cache.clone();
        let builder = Cache::builder(move |key: &u64| load(&*cache.upgrade().ok_or("over")?, *key));
        configure(builder.clock(&ManualClock::new())).build().unwrap()
    })
}

fn read(cache: &Numbers, key: u64) -> Loaded {
    cache.get(&key).wait().map_err(|error| match error {
        Error::Source(fault) => *fault,
        Error::Overloaded => "refused",
        _ => "other",
    })
}

/// Starts all the reads, and then collects their results.
#[track_caller]
fn read_all(
    cache: &Numbers,
    keys: impl IntoIterator<Item = u64>,
) -> Vec<Result<Option<u64>, Error<Fault>>> {
    let reads: Vec<_> = keys.into_iter().map(|key| cache.get(&key)).collect();
    eventually(|| cache.stats().loads_in_flight == 0);
    reads.into_iter().map(|read| read.wait()).collect()
}

#[test]
fn loaders_on_every_thread_can_each_read_a_chain_of_other_keys() {
    let all_busy = Barrier::new(16);
    let cache = recursive(
        |cache| cache,
        move |cache, key| {
            if key < 16 {
                all_busy.wait();
            }
            if key < 500 { read(cache, key + 100) } else { Ok(Some(key)) }
        },
    );
    let expected: Vec<_> = (500..600).map(|key| Ok(Some(key))).collect();
    assert_eq!(read_all(&cache, 0..100), expected);
}

#[test]
fn a_loader_can_read_a_key_that_is_queued_behind_it_and_needs_a_retry() {
    let (is_queued, has_failed) = (Arc::new(Barrier::new(2)), OnceLock::new());
    let in_loader = is_queued.clone();
    let cache = recursive(
        |cache| cache.load_threads(1).attempts(2).attempt_timeout(secs(1)),
        move |cache, key| match key {
            0 => {
                in_loader.wait();
                read(cache, 1)
            }
            _ => has_failed.set(()).map_or(Ok(Some(7)), |()| Err("down")),
        },
    );
    drop((cache.get(&0), cache.get(&1)));
    is_queued.wait();
    assert_eq!(read_all(&cache, [0, 1]), [Ok(Some(7)), Ok(Some(7))]);
    assert_eq!(cache.stats().loads, 3);
}

#[test]
fn an_async_loader_can_await_many_other_keys() {
    let cache = Arc::new_cyclic(|cache: &Weak<Numbers>| {
        let cache = cache.clone();
        let builder = Cache::async_builder(async move |key: &u64| match key {
            0 => Ok(Some(cache.upgrade().unwrap().prewarm(1..=1000).await.warm as u64)),
            _ => Ok(Some(*key)),
        });
        builder.load_threads(1).load_queue(8).clock(&ManualClock::new()).build().unwrap()
    });
    assert_eq!(read_all(&cache, [0]), [Ok(Some(1000))]);
}

#[test]
fn a_cycle_fails_at_once_and_leaves_the_breaker_closed() {
    for length in [1, 2, 20] {
        let cache = recursive(|cache| cache, move |cache, key| read(cache, (key + 1) % length));
        assert_eq!(read_all(&cache, [0]), [Err(source("refused"))]);
        assert_eq!(cache.stats().breaker, BreakerState::Closed);
    }
}

#[test]
fn endless_nesting_fails_at_once() {
    let cache = recursive(|cache| cache, |cache, key| read(cache, key + 1));
    assert_eq!(read_all(&cache, [0]), [Err(source("refused"))]);
    assert!(cache.stats().loads < 300);
}

#[test]
fn a_read_that_is_not_waited_for_makes_no_cycle() {
    let cache = recursive(
        |cache| cache,
        |cache, key| match key {
            0 => {
                drop(cache.get(&1));
                eventually(|| cache.stats().joined_loads == 1);
                Ok(Some(7))
            }
            _ => read(cache, 0),
        },
    );
    assert_eq!(read_all(&cache, [0]), [Ok(Some(7))]);
    assert_eq!(cache.stats().load_failures, 0);
}

#[test]
fn one_failing_key_cannot_open_the_breaker_through_the_loaders_that_read_it() {
    let cache =
        recursive(|cache| cache, |cache, key| if key == 0 { Err("down") } else { read(cache, 0) });
    for key in 1..20 {
        assert!(matches!(cache.get(&key).wait(), Err(Error::Source(_))));
    }
    assert_eq!(cache.stats().breaker, BreakerState::Closed);
}

#[test]
fn one_hung_key_cannot_open_the_breaker_through_the_loaders_that_read_it() {
    let rig = Rig::with(|cache| cache.breaker_threshold(2));
    drop(rig.cache.get(&"hung"));
    let _hung = rig.next_call();
    let (waiting, is_waiting) = std::sync::mpsc::channel();
    for key in ["a", "b"] {
        drop(rig.cache.get(&key));
        let (cache, waiting) = (rig.cache.clone(), waiting.clone());
        rig.next_call().run(move || {
            let mut read = cache.get(&"hung");
            waiting.send(peek(&mut read)).unwrap();
            read.wait().map_err(|_| "no answer")
        });
        assert_eq!(is_waiting.recv(), Ok(None));
    }
    rig.advance(secs(5));
    rig.settle();
    assert_eq!(rig.cache.stats().breaker, BreakerState::Closed);
}
