//! Timeouts, retries and the circuit breaker.

use std::cell::Cell;
use std::sync::mpsc::{Sender, channel};

use stockroom::cache::{BreakerState, Cache, Error, ManualClock};

use crate::rig::{Fault, Rig, eventually, millis, peek, secs, source};

#[test]
fn a_hung_loader_times_out_and_its_late_answer_is_ignored() {
    let rig = Rig::with(|cache| cache.attempt_timeout(secs(2)).load_threads(1));
    let mut reads = [rig.cache.get(&"mug"), rig.cache.get(&"mug")];
    let hung = rig.next_call();
    rig.advance(millis(1999));
    assert_eq!(peek(&mut reads[0]), None);
    rig.advance(millis(1));
    for read in &mut reads {
        assert_eq!(peek(read), Some(Err(Error::TimedOut)));
    }
    rig.fill("mug", 9);

    // The thread ends, having been replaced, and so after the late answer has been dealt with.
    thread_local!(static UNTIL_EXIT: Cell<Option<Sender<()>>> = const { Cell::new(None) });
    let (alive, ended) = channel();
    hung.run(|| {
        UNTIL_EXIT.set(Some(alive));
        Ok(Some(10))
    });
    ended.recv().unwrap_err();
    assert_eq!(rig.hit("mug"), Some(9));
}

#[test]
fn a_hung_async_loader_is_dropped_and_frees_its_thread() {
    let clock = ManualClock::new();
    let builder = Cache::async_builder(async |key: &u64| match key {
        0 => std::future::pending().await,
        _ => Ok::<_, Fault>(Some(*key)),
    });
    let cache = builder.load_threads(1).clock(&clock).build().unwrap();
    let read = cache.get(&0);
    eventually(|| cache.stats().loads == 1);
    clock.advance(secs(5));
    assert_eq!(read.wait(), Err(Error::TimedOut));
    assert_eq!(cache.get(&1).wait(), Ok(Some(1)));
}

#[test]
fn the_system_clock_times_out_a_hung_loader() {
    let builder = Cache::async_builder(async |(): &()| {
        std::future::pending::<Result<Option<u64>, Fault>>().await
    });
    let cache = builder.attempt_timeout(millis(1)).build().unwrap();
    assert_eq!(cache.get(&()).wait(), Err(Error::TimedOut));
}

#[test]
fn errors_and_timeouts_are_retried_up_to_the_limit() {
    let rig = Rig::with(|cache| cache.attempts(3).attempt_timeout(secs(1)));
    let read = rig.cache.get(&"mug");
    rig.next_call().fail("first");
    let hung = rig.next_call();
    rig.advance(secs(1));
    let third = rig.next_call();
    hung.answer(10);
    third.fail("last");
    assert_eq!(read.wait(), Err(source("last")));

    let read = rig.cache.get(&"mug");
    rig.next_call().fail("first");
    rig.next_call().answer(7);
    assert_eq!(read.wait(), Ok(Some(7)));
    let stats = rig.cache.stats();
    assert_eq!((stats.loads, stats.load_failures), (5, 4));
}

#[test]
fn the_budget_covers_the_wait_for_a_thread() {
    let rig = Rig::with(|cache| cache.load_threads(1).attempt_timeout(secs(10)));
    drop(rig.cache.get(&"hog"));
    let hog = rig.next_call();
    let mut queued = rig.cache.get(&"mug");
    rig.advance(millis(9999));
    assert_eq!(peek(&mut queued), None);
    rig.advance(millis(1));
    assert_eq!(peek(&mut queued), Some(Err(Error::TimedOut)));

    hog.answer(0);
    rig.fill("cup", 1);
    assert_eq!(rig.cache.stats().loads, 2, "nobody wanted the mug any more");
}

#[test]
fn an_attempt_that_outlasts_its_readers_still_lands() {
    let rig = Rig::with(|cache| cache.load_threads(1).attempt_timeout(secs(10)));
    drop(rig.cache.get(&"hog"));
    let hog = rig.next_call();
    let early = rig.cache.get(&"mug");
    rig.advance(secs(9));
    hog.answer(0);
    let call = rig.next_call();
    rig.advance(secs(1));
    assert_eq!(early.wait(), Err(Error::TimedOut));

    let late = rig.cache.get(&"mug");
    call.answer(7);
    assert_eq!((late.wait(), rig.hit("mug")), (Ok(Some(7)), Some(7)));
}

/// A cache that holds "old", and whose breaker has just opened for 2 s.
fn tripped() -> Rig {
    let rig = Rig::with(|cache| cache.breaker_threshold(2).breaker_cooldown(secs(2)));
    rig.fill("old", 10);
    rig.fail("mug");
    assert_eq!(rig.cache.stats().breaker, BreakerState::Closed);
    rig.fail("pot");
    assert_eq!(rig.cache.stats().breaker, BreakerState::Open);
    rig
}

#[test]
fn an_open_breaker_serves_old_values_and_refuses_misses() {
    let rig = tripped();
    rig.advance(secs(1));
    assert_eq!(rig.hit("old"), Some(10));
    assert_eq!(peek(&mut rig.cache.get(&"mug")), Some(Err(Error::CircuitOpen)));
    let stats = rig.cache.stats();
    assert_eq!((stats.loads, stats.loads_in_flight), (3, 0));
    assert_eq!((stats.refused_misses, stats.skipped_refreshes), (1, 1));
}

#[test]
fn one_probe_decides_whether_the_breaker_closes() {
    let rig = tripped();
    rig.advance(secs(2));
    rig.fail("jug");
    assert_eq!(rig.cache.stats().breaker, BreakerState::Open);

    rig.advance(secs(2));
    let read = rig.cache.get(&"pan");
    let probe = rig.next_call();
    assert_eq!(rig.cache.stats().breaker, BreakerState::HalfOpen);
    assert_eq!(rig.cache.get(&"cup").wait(), Err(Error::CircuitOpen));
    probe.answer(7);
    assert_eq!(read.wait(), Ok(Some(7)));
    assert_eq!(rig.cache.stats().breaker, BreakerState::Closed);
}

#[test]
fn a_probe_that_hangs_does_not_wedge_the_breaker() {
    let rig = tripped();
    rig.advance(secs(2));
    drop(rig.cache.get(&"jug"));
    let _hung = rig.next_call();
    rig.cache.clear();
    rig.advance(secs(5));
    assert_eq!(rig.cache.stats().breaker, BreakerState::Open);
    rig.advance(secs(2));
    rig.fill("mug", 7);
}

#[test]
fn queued_loads_do_not_reach_the_source_once_the_breaker_opens() {
    let rig = Rig::with(|cache| cache.breaker_threshold(1).load_threads(1).attempts(2));
    let (first, queued) = (rig.cache.get(&"mug"), rig.cache.get(&"cup"));
    rig.next_call().fail("down");
    assert_eq!(first.wait(), Err(source("down")));
    assert_eq!(queued.wait(), Err(Error::CircuitOpen));
    assert_eq!(rig.cache.stats().loads, 1);
}

#[test]
fn a_success_resets_the_count_but_a_straggler_closes_nothing() {
    let rig = Rig::with(|cache| cache.breaker_threshold(2));
    let read = rig.cache.get(&"slow");
    let straggler = rig.next_call();
    rig.fail("mug");
    rig.fill("cup", 1);
    rig.fail("pot");
    assert_eq!(rig.cache.stats().breaker, BreakerState::Closed);
    rig.fail("jug");
    straggler.answer(7);
    assert_eq!(read.wait(), Ok(Some(7)));
    assert_eq!(rig.cache.stats().breaker, BreakerState::Open);
}

#[test]
fn a_permanent_error_is_not_retried_or_held_against_the_source() {
    let rig = Rig::with(|cache| cache.attempts(2).breaker_threshold(1).transient_if(|_| false));
    rig.fail("mug");
    let stats = rig.cache.stats();
    assert_eq!((stats.loads, stats.breaker), (1, BreakerState::Closed));
}
