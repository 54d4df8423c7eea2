//! Settings that cannot work are refused by name.

use std::time::Duration;

use stockroom::cache::ConfigError;

use crate::rig::{Rig, echo, millis, secs};

#[track_caller]
fn assert_names(error: ConfigError, expected: &str) {
    let is_named = matches!(error, ConfigError::OutOfRange { setting, .. } if setting == expected);
    assert!(is_named, "expected `{expected}` in: {error}");
}

#[test]
fn settings_out_of_range() {
    for (setting, builder) in [
        ("capacity", echo().capacity(0)),
        ("expire_after", echo().expire_after(secs(0))),
        ("refresh_after", echo().refresh_after(secs(0))),
        ("refresh_after", echo().expire_after(secs(60)).refresh_after(secs(61))),
        ("not_found_for", echo().expire_after(secs(60)).not_found_for(secs(61))),
        ("jitter", echo().jitter(1.0)),
        ("jitter", echo().jitter(f64::NAN)),
        ("attempts", echo().attempts(0)),
        ("attempt_timeout", echo().attempt_timeout(secs(0))),
        ("breaker_threshold", echo().breaker_threshold(0)),
        ("breaker_cooldown", echo().breaker_cooldown(secs(0))),
        ("load_threads", echo().load_threads(usize::MAX)),
        ("load_queue", echo().load_queue(0)),
        ("refresh_threads", echo().refresh_threads(0)),
        ("refresh_queue", echo().refresh_queue(0)),
    ] {
        assert_names(builder.build().unwrap_err(), setting);
    }
}

#[test]
fn schedules_out_of_range() {
    let cache = echo().capacity(10).build().unwrap();
    assert_names(cache.keep_warm([1], secs(0)).unwrap_err(), "period");
    assert_names(cache.keep_warm(0.., secs(1)).unwrap_err(), "keys");
}

#[test]
fn attempts_and_their_pauses_must_fit_the_budget() {
    let attempts = || echo().attempts(3).attempt_timeout(secs(1)).retry_pause(millis(100));
    assert!(attempts().read_budget(millis(3200)).build().is_ok());
    assert_eq!(
        attempts().read_budget(secs(3)).build().unwrap_err().to_string(),
        "the attempts and their pauses can take 3.2s, but the read budget is 3s"
    );
}

#[test]
fn the_largest_values_mean_no_limit() {
    let builder = echo().capacity(usize::MAX).expire_after(Duration::MAX);
    let cache = builder.read_budget(Duration::MAX).build().unwrap();
    assert_eq!(cache.get(&1).wait(), Ok(Some(1)));
    assert!(cache.get(&1).is_immediate());
}

#[test]
fn a_default_never_clashes_with_a_setting() {
    for builder in [
        echo().refresh_after(secs(61)),
        echo().not_found_for(secs(61)),
        echo().attempts(3),
        echo().attempt_timeout(secs(11)),
        echo().read_budget(secs(1)),
        echo().read_budget(secs(1)).attempts(3),
    ] {
        builder.build().unwrap();
    }
}

#[test]
fn the_default_timeout_shrinks_so_that_every_attempt_fits_the_budget() {
    let rig = Rig::with(|cache| cache.read_budget(secs(2)).attempts(2));
    let read = rig.cache.get(&"mug");
    let _hung = rig.next_call();
    rig.advance(secs(1));
    rig.next_call().answer(7);
    assert_eq!(read.wait(), Ok(Some(7)));
}
