//! Scenarios as tables: an event, and all that it must lead to.
//!
//! A call is written `name:rows`. Its tenant is the name's first letter, each row is a letter, and
//! `*` after them makes it a bulk call. One whose name ends with `!` may not be in a successor.
//! A batch is its class and its calls' names,
//! or if they are many, the first name and their number.

use std::time::{Duration, Instant};

use super::*;

const LIMITS: Limits = Limits {
    queue_size: 6,
    round_size: 3,
    deadline: Duration::from_secs(10),
    plain_batches: 2,
    bulk_batches: 1,
    locked_batches: 1,
    may_pipeline: true,
    stall_after: Duration::from_secs(3),
};

const PAUSE: Duration = Duration::from_millis(20);

enum Event<'e> {
    Arrive(&'static str),
    /// So many calls arrive that are all written like this one.
    Rush(&'static str, usize),
    /// Ends the batch whose first call has this name, with these outcomes.
    Finish(&'static str, &'e [Outcome]),
    /// Ends a batch that has answered all, and found that others had written its row.
    TakeTurn(&'static str),
    Millis(u64),
}

use Event::{Arrive, Finish, Millis, Rush, TakeTurn};

const DONE: Outcome = Outcome::Answered;
const FAILED: Outcome = Outcome::Failed { pause: PAUSE, alone: false };

const fn blocked(row: char) -> Outcome {
    Outcome::Blocked { row: RowId(row as u64), pause: PAUSE }
}

#[track_caller]
fn play(limits: Limits, table: &[(Event, &str)]) {
    let (mut scheduler, mut now) = (Scheduler::new(limits), Instant::now());
    let mut running: Vec<Batch<&str>> = Vec::new();
    for (step, (event, expected)) in table.iter().enumerate() {
        let mut seen = Vec::new();
        match event {
            Arrive(calls) => {
                for call in calls.split(' ') {
                    let shed = scheduler.submit(submission(call, now + limits.deadline), now);
                    seen.extend(shed.map(|name| format!("shed {name}")));
                }
            }
            Rush(call, count) => (0..*count).for_each(|_| {
                assert_eq!(scheduler.submit(submission(call, now + limits.deadline), now), None);
            }),
            Finish(first, outcomes) => {
                let batch =
                    running.remove(running.iter().position(|it| it.calls[0] == *first).unwrap());
                assert_eq!(batch.calls.len(), outcomes.len(), "step {step}");
                let (outcomes, shared_rows) = (outcomes.to_vec(), Vec::new());
                scheduler.finish(BatchResult { id: batch.id, outcomes, shared_rows }, now);
            }
            TakeTurn(first) => {
                let batch =
                    running.remove(running.iter().position(|it| it.calls[0] == *first).unwrap());
                let (outcomes, shared_rows) = (vec![DONE; batch.calls.len()], vec![RowId(0)]);
                scheduler.finish(BatchResult { id: batch.id, outcomes, shared_rows }, now);
            }
            Millis(millis) => {
                now += Duration::from_millis(*millis);
                seen.extend(scheduler.tick(now).iter().map(|name| format!("timeout {name}")));
            }
        }
        while let Some(batch) = scheduler.next_batch(now) {
            let class = match batch.class {
                Class::Locked(row) => format!("Locked({})", row.0 as u8 as char),
                _ if batch.is_successor => "Successor".to_owned(),
                class => format!("{class:?}"),
            };
            seen.push(match batch.calls[..] {
                [first, ..] if batch.calls.len() >= 10 => {
                    format!("{class} {first}x{}", batch.calls.len())
                }
                _ => format!("{class} {}", batch.calls.join(" ")),
            });
            running.push(batch);
        }
        assert_eq!(seen.join(", "), *expected, "step {step}");
    }
}

fn submission(text: &'static str, deadline: Instant) -> Submission<&'static str> {
    let (call, rows) = text.split_once(':').unwrap();
    let cost = if rows.ends_with('*') { BULK_COST } else { 1 };
    let rows = rows.trim_end_matches('*').bytes().map(|row| RowId(row.into())).collect();
    Submission {
        call,
        tenant: RowId(call.as_bytes()[0].into()),
        rows,
        knows_rows: true,
        may_pipeline: !call.ends_with('!'),
        cost,
        deadline,
    }
}

#[test]
fn calls_that_arrive_during_a_batch_share_the_next() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Arrive("a2:X a3:Y a4:X a5:X"), ""),
            (Finish("a1", &[DONE]), "Plain a2 a3 a4"),
            (Finish("a2", &[DONE; 3]), "Plain a5"),
        ],
    );
}

#[test]
fn a_small_batch_is_followed_by_a_delay_for_as_long_as_its_callers_come_back() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X a2:X"), "Plain a1 a2"),
            (Arrive("a3:X"), ""),
            (Millis(4), ""),
            (Finish("a1", &[DONE; 2]), ""),
            (Arrive("a4:X"), ""),
            (Arrive("a5:X"), "Plain a3 a4 a5"),
            // Nobody comes back, twice.
            (Arrive("a6:X"), ""),
            (Millis(4), ""),
            (Finish("a3", &[DONE; 3]), ""),
            (Millis(1), ""),
            (Millis(1), "Plain a6"),
            (Arrive("a7:X"), ""),
            (Millis(100), ""),
            (Finish("a6", &[DONE]), ""),
            (Millis(3), "Plain a7"),
            (Arrive("a8:X"), ""),
            (Millis(4), ""),
            (Finish("a7", &[DONE]), "Plain a8"),
        ],
    );
}

#[test]
fn the_delay_after_a_turn_with_other_writers_holds_back_no_other_class() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Finish("a1", &[blocked('X')]), "Locked(X) a1"),
            (Finish("a1", &[DONE]), ""),
            (Arrive("a2:X a3:X a4:X"), "Contended a2 a3 a4"),
            (Arrive("a5:X"), ""),
            (Millis(20), ""),
            (TakeTurn("a2"), ""),
            (Arrive("b1:Y"), "Plain b1"),
            (Arrive("a6:X"), ""),
            (Millis(3), "Contended a5 a6"),
        ],
    );
}

#[test]
fn a_large_batch_gets_a_successor_if_the_other_callers_are_back_early() {
    play(
        Limits { queue_size: 1000, round_size: 1000, ..LIMITS },
        &[
            (Rush("a1:X", 50), "Plain a1x50"),
            (Rush("a2:X", 50), ""),
            (Millis(4), ""),
            (Finish("a1", &[DONE; 50]), "Plain a2x50"),
            (Rush("a3:X", 44), ""),
            (Rush("a3:X", 6), "Successor a3x50"),
            (Rush("a4:X", 50), ""),
            (Millis(4), ""),
            // The successor of a successor.
            (Finish("a2", &[DONE; 50]), ""),
            (Rush("a5:X", 50), "Successor a4x100"),
            (Finish("a3", &[DONE; 50]), ""),
            (Millis(3), ""),
            (Rush("a6:X", 100), ""),
            (Finish("a4", &[DONE; 100]), "Plain a6x100"),
        ],
    );
}

#[test]
fn the_calls_of_a_successor_go_again_after_those_of_its_predecessor() {
    play(
        Limits { queue_size: 1000, round_size: 50, ..LIMITS },
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Rush("a2:X", 50), ""),
            (Rush("a3:X", 50), ""),
            (Millis(100), ""),
            (Finish("a1", &[DONE]), ""),
            (Millis(3), "Plain a2x50, Successor a3x50"),
            (Finish("a2", &[FAILED; 50]), ""),
            (Finish("a3", &[Outcome::Postponed; 50]), ""),
            (Millis(20), "Plain a2x50"),
            (Finish("a2", &[DONE; 50]), "Plain a3x50"),
        ],
    );
}

#[test]
fn successors_pause_for_a_call_that_cannot_be_in_one() {
    play(
        Limits { queue_size: 1000, round_size: 50, ..LIMITS },
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Rush("a2:X", 100), ""),
            (Millis(100), ""),
            (Finish("a1", &[DONE]), ""),
            (Millis(3), "Plain a2x50, Successor a2x50"),
            (Millis(2), ""),
            (Finish("a2", &[DONE; 50]), ""),
            (Arrive("b1!:Y"), ""),
            (Rush("a3:X", 49), ""),
            (Finish("a2", &[DONE; 50]), "Plain b1!x50"),
        ],
    );
}

#[test]
fn a_flood_gets_no_successors() {
    play(
        Limits { queue_size: 1000, round_size: 50, ..LIMITS },
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Rush("a2:X", 200), ""),
            (Millis(100), ""),
            (Finish("a1", &[DONE]), ""),
            (Millis(3), "Plain a2x50"),
        ],
    );
}

#[test]
fn a_lone_caller_is_never_delayed() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Millis(4), ""),
            (Finish("a1", &[DONE]), ""),
            (Arrive("a2:X"), "Plain a2"),
        ],
    );
}

#[test]
fn a_slow_batch_holds_back_only_the_calls_that_depend_on_it() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Arrive("a2:XY a3:Y a4:Z"), ""),
            (Millis(5), "Plain a4"),
            (Finish("a4", &[DONE]), ""),
            (Finish("a1", &[DONE]), ""),
            (Millis(3), "Plain a2 a3"),
        ],
    );
}

#[test]
fn a_bulk_call_runs_apart_and_keeps_its_place() {
    play(
        LIMITS,
        &[
            (Arrive("a1:XY* a2:Z a3:XZ a4:W* a5:W"), "Bulk a1 a4, Plain a2"),
            (Finish("a2", &[DONE]), ""),
            (Arrive("a6:Z"), "Plain a6"),
            (Arrive("a7:V* a8:V"), ""),
            (Finish("a6", &[DONE]), ""),
            (Finish("a1", &[DONE; 2]), "Plain a3 a5, Bulk a7"),
            (Finish("a3", &[DONE; 2]), ""),
            (Finish("a7", &[DONE]), "Plain a8"),
        ],
    );
}

#[test]
fn calls_for_a_locked_row_wait_for_it_alone() {
    play(
        LIMITS,
        &[
            (Arrive("a1:XY a2:Y"), "Plain a1 a2"),
            (Finish("a1", &[blocked('X'), DONE]), "Locked(X) a1"),
            (Arrive("a3:X a4:Y"), "Plain a4"),
            (Millis(2000), ""),
            (Finish("a1", &[DONE]), "Locked(X) a3"),
            // That wait was short, so the row's calls may wait together with others.
            (Finish("a3", &[DONE]), ""),
            (Arrive("a5:X"), "Contended a5"),
            (Finish("a5", &[DONE]), ""),
            (Finish("a4", &[DONE]), ""),
            (Millis(1000), ""),
            (Arrive("a6:X"), "Plain a6"),
        ],
    );
}

#[test]
fn without_a_connection_to_wait_on_a_locked_row_is_polled() {
    play(
        Limits { locked_batches: 0, ..LIMITS },
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Finish("a1", &[blocked('X')]), ""),
            (Arrive("a2:X a3:Y"), "Plain a3"),
            (Finish("a3", &[DONE]), ""),
            (Millis(20), "Plain a1 a2"),
        ],
    );
}

#[test]
fn a_call_that_finds_one_row_after_another_locked_waits_for_all() {
    play(
        LIMITS,
        &[
            (Arrive("a1:XYZ"), "Plain a1"),
            (Finish("a1", &[blocked('X')]), "Locked(X) a1"),
            (Finish("a1", &[blocked('Y')]), "Locked(Y) a1"),
            (Finish("a1", &[blocked('Z')]), "Contended a1"),
            // One of them has stayed locked, so it must not keep the others.
            (Finish("a1", &[FAILED]), ""),
            (Millis(20), "Plain a1"),
        ],
    );
}

#[test]
fn a_paused_call_keeps_its_place_unless_it_is_alone() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X a2:Y"), "Plain a1 a2"),
            (Finish("a1", &[FAILED, Outcome::Failed { pause: PAUSE, alone: true }]), ""),
            (Arrive("a3:X a4:Y"), "Plain a4"),
            (Finish("a4", &[DONE]), ""),
            (Millis(20), "Plain a1 a3, Alone a2"),
        ],
    );
}

#[test]
fn work_in_steps_lets_the_others_in_between() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X a2:Y"), "Plain a1 a2"),
            (
                Finish(
                    "a1",
                    &[Outcome::Measured { cost: BULK_COST }, Outcome::Measured { cost: 1 }],
                ),
                "Bulk a1, Plain a2",
            ),
            (Arrive("a3:X"), ""),
            (Finish("a2", &[DONE]), ""),
            (Finish("a1", &[Outcome::Unfinished]), "Plain a3"),
            (Finish("a3", &[DONE]), "Bulk a1"),
        ],
    );
}

#[test]
fn tenants_take_turns_and_the_flood_is_shed() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Arrive("a2:X a3:X a4:X a5:X a6:X a7:X a8:X"), "shed a8"),
            (Arrive("b1:Y"), "shed a7"),
            (Arrive("a9:Z"), "shed a6"),
            (Finish("a1", &[DONE]), "Plain a2 a3 a4"),
            (Finish("a2", &[DONE; 3]), "Plain b1 a5 a9"),
        ],
    );
}

#[test]
fn calls_that_could_not_be_served_in_time_are_shed_at_once() {
    play(
        Limits { queue_size: 100, round_size: 1, ..LIMITS },
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Millis(2900), ""),
            (Finish("a1", &[DONE]), ""),
            (Arrive("a2:X"), "Plain a2"),
            (Millis(2900), ""),
            (Finish("a2", &[DONE]), ""),
            (Arrive("a3:X"), "Plain a3"),
            (Arrive("a4:X a5:X a6:X b1:Y"), "shed a6"),
        ],
    );
}

#[test]
fn a_stalled_batch_is_retried_until_it_answers() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Millis(2999), ""),
            (Arrive("a2:X"), ""),
            (Millis(2), "Plain a1 a2"),
            (Finish("a1", &[DONE]), ""),
            (Finish("a1", &[DONE, FAILED]), ""),
            (Millis(20), "Plain a2"),
        ],
    );
}

#[test]
fn a_deadline_ends_a_call_once_wherever_it_is() {
    play(
        LIMITS,
        &[
            (Arrive("a1:X"), "Plain a1"),
            (Finish("a1", &[blocked('X')]), "Locked(X) a1"),
            (Arrive("a2:X"), ""),
            (Millis(9994), ""),
            (Millis(1), "timeout a2, timeout a1"),
            (Millis(5), ""),
            (Finish("a1", &[FAILED]), ""),
            (Millis(100), ""),
        ],
    );
}
