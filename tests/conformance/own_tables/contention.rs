//! Many writers on one row.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, Repository, Result};

use super::{Sale, Ticket, Venue, row, sell};
use crate::conformance::shop::{HOUR, race, refused};

/// Runs `meanwhile` while a sale of ticket 1 is paused in its closure.
fn during_a_sale<R>(tickets: &Repository<Ticket>, meanwhile: impl FnOnce() -> R) -> R {
    let ((entered, inside), (resume, paused)) = (mpsc::channel(), mpsc::channel::<()>());
    let slow = move |ticket: &mut Ticket| {
        let _ = (entered.send(()), paused.recv());
        sell(ticket)
    };
    thread::scope(|scope| {
        scope.spawn(|| tickets.modify(1, slow).run());
        inside.recv().unwrap();
        let outcome = meanwhile();
        drop(resume);
        outcome
    })
}

#[test]
fn a_lost_race_runs_the_closure_again_on_a_fresh_read() {
    let venue = Venue::new();
    let (other, mut connection) = (venue.instance(), venue.connection());
    for on_pool in [true, false] {
        let (before, mut seen) = (venue.stored(1), Vec::new());
        let request = venue.modify(1, |ticket| {
            if seen.is_empty() {
                other.modify(1, sell).run()?;
            }
            seen.push(before.stock - ticket.stock);
            sell(ticket)
        });
        let sold = if on_pool { request.run() } else { request.run_on(&mut connection) };
        assert_eq!(
            (sold.unwrap(), seen),
            (row(1, before.stock - 2, before.version + 2), vec![0, 1])
        );
    }
    assert_eq!(venue.stored(1), row(1, 996, 11));
}

#[test]
fn a_lost_race_with_an_expected_version_is_not_retried() {
    let venue = Venue::new();
    let (other, mut runs) = (venue.instance(), 0);
    let overtaken = |ticket: &mut Ticket| {
        runs += 1;
        other.touch(1).run().and(sell(ticket))
    };
    let error = venue.modify(1, overtaken).if_version(7).run().unwrap_err();
    assert_eq!((error.current(), runs), (Some(&row(1, 1000, 8)), 1));
}

/// Makes 256 sales from 64 threads, and gives the most runs that one closure needed.
fn rush(instances: &[Repository<Ticket>]) -> usize {
    let sale = |caller: usize| {
        let mut runs = 0;
        let counted = |ticket: &mut Ticket| {
            runs += 1;
            sell(ticket)
        };
        instances[caller % instances.len()].modify(1, counted).run().unwrap();
        runs
    };
    let runs = race(64, |caller| [(); 4].map(|()| sale(caller)));
    runs.into_iter().flatten().max().unwrap()
}

#[test]
fn callers_in_one_process_never_fight() {
    let venue = Venue::new();
    assert_eq!(rush(&[venue.clone(), venue.repository()]), 1);
    assert_eq!(venue.stored(1), row(1, 744, 263));
}

#[test]
fn among_processes_no_caller_loses_twice() {
    let venue = Venue::new();
    assert!(rush(&[(); 4].map(|()| venue.instance())) <= 2);
    assert_eq!(venue.stored(1), row(1, 744, 263));
}

#[test]
fn callers_go_in_order_and_a_cancelled_one_strands_nobody() {
    let venue = Venue::built(Repository::builder().deadline(HOUR));
    let order = Arc::new(Mutex::new(Vec::new()));
    let queue = |caller: usize| {
        let order = order.clone();
        let noted = move |ticket: &mut Ticket| {
            order.lock().unwrap().push(caller);
            sell(ticket)
        };
        let mut call = venue.modify(1, noted).into_future();
        assert!(block_on(poll_once(&mut call)).is_none());
        call
    };
    let calls = during_a_sale(&venue, || {
        let mut calls: Vec<_> = (0..6).map(queue).collect();
        drop((calls.remove(3), calls.remove(0)));
        calls
    });
    thread::scope(|scope| {
        for call in calls.into_iter().rev() {
            scope.spawn(|| block_on(call).unwrap());
        }
    });
    assert_eq!(*order.lock().unwrap(), [1, 2, 4, 5]);
    assert_eq!(venue.stored(1), row(1, 995, 12));
}

#[test]
fn the_wait_for_a_row_is_bounded_in_time_and_in_number() {
    let venue =
        Venue::built(Repository::builder().queue_size(1).deadline(Duration::from_millis(300)));
    during_a_sale(&venue, || {
        let mut waiting = venue.modify(1, sell).into_future();
        assert!(block_on(poll_once(&mut waiting)).is_none());
        refused!(venue.modify(1, sell).run(), Error::Overloaded { .. });
    });
    during_a_sale(&venue, || refused!(venue.touch(1).run(), Error::TimedOut { .. }));
}

#[test]
fn a_row_that_somebody_has_locked_times_out() {
    let venue = Venue::built(Repository::builder().deadline(Duration::from_millis(100)));
    let mut holder = venue.scratch.sql();
    holder.run("BEGIN; UPDATE ticket SET stock = 5 WHERE id = 1");
    refused!(venue.modify(1, sell).run(), Error::TimedOut { .. });
    holder.run("ROLLBACK");
    assert_eq!(venue.stored(1), row(1, 1000, 7));
}

#[test]
fn a_request_has_its_own_deadline() {
    let venue = Venue::built(Repository::builder().deadline(HOUR));
    let sale = |deadline| venue.modify(1, sell).deadline(deadline);
    let brief = Duration::from_millis(100);
    let mut holder = venue.scratch.sql();
    holder.run("BEGIN; UPDATE ticket SET stock = 5 WHERE id = 1");
    refused!(sale(brief).run(), Error::TimedOut { .. });
    refused!(block_on(sale(brief).into_future()), Error::TimedOut { .. });
    refused!(sale(Duration::ZERO).run(), Error::InvalidInput { .. });
    holder.run("ROLLBACK");
    during_a_sale(&venue, || refused!(sale(brief).run(), Error::TimedOut { .. }));
    assert_eq!(venue.stored(1), row(1, 999, 8));
}

#[test]
fn a_panic_in_the_closure_leaves_nothing_locked() {
    let venue = Venue::built(Repository::builder().connections(1));
    let (other, mut connection) = (venue.instance(), venue.connection());
    for on_pool in [true, false] {
        let mut runs = 0;
        let request = venue.modify(1, |ticket| {
            runs += 1;
            assert_eq!(runs, 1, "this panic has the row locked");
            other.touch(1).run().and(sell(ticket))
        });
        let finish = || {
            if on_pool { request.run() } else { request.run_on(&mut connection) }
        };
        assert!(catch_unwind(AssertUnwindSafe(finish)).is_err());
        venue.modify(1, sell).run().unwrap();
    }
    assert_eq!(venue.stored(1), row(1, 998, 11));
}

#[tokio::test]
async fn async_callers_leave_their_executor_free() -> Result<()> {
    let venue = Venue::built(Repository::builder().connections(1));
    let executor = thread::current().id();
    let elsewhere = move |ticket: &mut Ticket| {
        assert_ne!(thread::current().id(), executor);
        sell(ticket)
    };
    let calls = (0..100).map(|_| venue.modify(1, elsewhere).into_future());
    for outcome in tokio::task::JoinSet::from_iter(calls).join_all().await {
        outcome?;
    }
    assert_eq!(venue.find(1).await?, Some(row(1, 900, 107)));
    Ok(())
}

/// Breaks a constraint, and with it any transaction that is shared.
fn oversell(ticket: &mut Ticket) -> Result<(), Sale> {
    ticket.stock = -1;
    Ok(())
}

#[test]
fn writers_that_share_a_commit_each_meet_their_own_fate() {
    let venue = Venue::new();
    let fate = |caller: usize| {
        let change = |ticket: &mut Ticket| match caller % 8 {
            0 => Err(Sale::SoldOut),
            1 => oversell(ticket),
            2 => std::panic::resume_unwind(Box::new(())),
            _ => Ok(sell(ticket)?),
        };
        match (caller % 8, catch_unwind(AssertUnwindSafe(|| venue.modify(1, change).run()))) {
            (0, Ok(Err(Sale::SoldOut)))
            | (1, Ok(Err(Sale::Storage(Error::Database { .. }))))
            | (2, Err(_)) => None,
            (3.., Ok(Ok(sold))) => {
                assert!(venue.find(1).run().unwrap().unwrap().version >= sold.version);
                Some(sold.version)
            }
            unexpected => panic!("{unexpected:?}"),
        }
    };
    let versions = race(32, |caller| [(); 5].map(|()| fate(caller)));
    let mut versions: Vec<_> = versions.into_iter().flatten().flatten().collect();
    versions.sort_unstable();
    assert_eq!((versions, venue.stored(1)), ((8..=107).collect(), row(1, 900, 107)));
}

#[test]
fn a_refusal_never_rests_on_a_write_that_is_undone() {
    let venue = Venue::new();
    venue.update(&row(1, 40, 7)).run().unwrap();
    race(48, |caller| {
        let change = |ticket: &mut Ticket| match (caller % 6, ticket.stock) {
            (0, _) => oversell(ticket),
            (_, 0) => Err(Sale::SoldOut),
            _ => Ok(sell(ticket)?),
        };
        for _ in 0..2 {
            if let Err(Sale::SoldOut) = venue.modify(1, change).run() {
                assert_eq!(venue.find(1).run().unwrap(), Some(row(1, 0, 48)));
            }
        }
    });
    assert_eq!(venue.stored(1), row(1, 0, 48));
}

#[test]
fn plain_sql_that_leaves_the_version_alone_is_not_overwritten() {
    let venue = Venue::new();
    let sale_beside_plain_sql = || {
        let mut outsider = Some(venue.scratch.sql());
        venue.modify(1, move |ticket: &mut Ticket| {
            if let Some(mut sql) = outsider.take() {
                sql.run("UPDATE ticket SET stock = stock - 100 WHERE id = 1");
            }
            sell(ticket)
        })
    };
    assert_eq!(sale_beside_plain_sql().run().unwrap(), row(1, 899, 8));
    assert_eq!(block_on(sale_beside_plain_sql().into_future()).unwrap(), row(1, 798, 9));
    assert_eq!(sale_beside_plain_sql().run_on(&mut venue.connection()).unwrap(), row(1, 697, 10));
    assert_eq!(venue.stored(1), row(1, 697, 10));
}
