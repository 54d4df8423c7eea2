//! The circuit breaker tells a failing key from a failing source.

use stockroom::cache::{BreakerState, Error};

use crate::rig::{Rig, peek, secs};

fn state(rig: &Rig) -> BreakerState {
    rig.cache.stats().breaker
}

#[track_caller]
fn assert_refused(rig: &Rig, key: &'static str) {
    assert_eq!(peek(&mut rig.cache.get(&key)), Some(Err(Error::CircuitOpen)));
}

#[test]
fn a_failing_key_is_paused_alone() {
    let rig = Rig::new();
    (0..5).for_each(|_| rig.fail("bad"));
    assert_eq!(state(&rig), BreakerState::Closed);
    rig.fill("mug", 1);
    for _ in 0..10 {
        assert_refused(&rig, "bad");
        rig.advance(secs(5));
        rig.fail("bad");
        assert_eq!(state(&rig), BreakerState::Closed);
    }

    rig.advance(secs(5));
    rig.fill("bad", 1);
    rig.cache.clear();
    // Its success has reset its count.
    (0..5).for_each(|_| rig.fail("bad"));
}

#[test]
fn a_key_that_keeps_failing_cannot_keep_the_breaker_open() {
    let rig = Rig::with(|cache| cache.breaker_threshold(2));
    rig.fail("bad");
    rig.fail("mug");
    assert_eq!(state(&rig), BreakerState::Open);
    rig.advance(secs(5));
    rig.fail("bad");
    assert_refused(&rig, "bad");
    rig.fill("mug", 1);
    assert_eq!(state(&rig), BreakerState::Closed);
}

#[test]
fn a_key_that_keeps_hanging_does_not_hold_the_probe() {
    let rig = Rig::with(|cache| cache.breaker_threshold(2));
    rig.fail("bad");
    rig.fail("mug");
    rig.advance(secs(5));
    drop(rig.cache.get(&"bad"));
    let _hung = rig.next_call();
    rig.fill("cup", 1);
    assert_eq!(state(&rig), BreakerState::Closed);
}

#[test]
fn a_paused_key_does_not_hold_up_a_schedule() {
    let rig = Rig::new();
    (0..5).for_each(|_| rig.fail("bad"));
    let _guard = rig.cache.keep_warm(["bad", "mug"], secs(3)).unwrap();
    assert_eq!(rig.in_flight(), 1);
    assert_eq!(rig.next_call().key, "mug");
}
