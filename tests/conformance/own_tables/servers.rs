//! Own tables under row locks, snapshots and a network, which SQLite does not have.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool};
use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, Repository};

use crate::conformance::own_tables::{Ticket, Venue, row, sell};
use crate::conformance::shop::{HOUR, race, refused};
use crate::support::proxy::{Harm, Moment, Proxy};
use crate::support::without_hanging;
use crate::{BACKEND, Conn};

fn repeatable_read() -> &'static str {
    match BACKEND.is_mysql() {
        true => "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        false => "SET default_transaction_isolation = 'repeatable read'",
    }
}

#[test]
fn an_old_snapshot_succeeds_or_asks_for_a_restart_without_spinning() {
    let venue = Venue::built(Repository::builder().deadline(HOUR));
    let (mut connection, mut runs) = (venue.connection(), 0);
    connection.batch_execute(repeatable_read()).unwrap();
    let outcome = connection.transaction(|conn| {
        venue.find(1).run_on(conn)?;
        venue.modify(1, sell).run()?;
        let counted = |ticket: &mut Ticket| {
            runs += 1;
            sell(ticket)
        };
        venue.modify(1, counted).run_on(conn)
    });
    match outcome {
        Ok(sold) => assert_eq!((sold, venue.stored(1).stock), (row(1, 998, 9), 998)),
        Err(Error::RestartTransaction { .. }) => assert_eq!(venue.stored(1).stock, 999),
        Err(error) => panic!("{error}"),
    }
    // At most once on the snapshot's row, and once on the locked one.
    assert!(runs <= 2);
}

#[test]
fn a_conflict_never_carries_the_row_of_an_old_snapshot() {
    let venue = Venue::new();
    let mut connection = venue.connection();
    connection.batch_execute(repeatable_read()).unwrap();
    let outcome = connection.transaction(|conn| {
        let read = venue.find(1).run_on(conn)?.unwrap();
        venue.modify(1, sell).run()?;
        venue.update(&read).run_on(conn)
    });
    match outcome.unwrap_err() {
        Error::RestartTransaction { .. } => {}
        error => assert_eq!(error.current(), Some(&row(1, 999, 8))),
    }
}

#[test]
fn a_deadlock_victim_must_restart_and_nothing_of_it_remains() {
    let (venue, both_hold_one) = (Venue::new(), Barrier::new(2));
    let mut outcomes = race(2, |side| {
        let (mine, theirs, mut second) = (1 + side as i32, 2 - side as i32, None);
        // The caller carries on regardless, and tries to commit.
        let _ = venue.connection().transaction(|conn| {
            venue.modify(mine, sell).run_on(conn)?;
            both_hold_one.wait();
            second = Some(venue.modify(theirs, sell).run_on(conn));
            let _ = venue.modify(mine, sell).run_on(conn);
            Ok::<_, Error>(())
        });
        second.unwrap()
    });
    outcomes.sort_by_key(Result::is_err);
    assert!(matches!(outcomes[..], [Ok(_), Err(Error::RestartTransaction { .. })]), "{outcomes:?}");
    assert_eq!(venue.stored(1).stock + venue.stored(2).stock, 1997);
}

#[test]
fn an_owned_transaction_runs_again_after_a_deadlock() {
    let (venue, both_hold_one, runs) = (Venue::new(), Barrier::new(2), AtomicUsize::new(0));
    race(2, |side| {
        let crosswise = venue.transaction(|conn: &mut Conn| {
            venue.modify(1 + side as i32, sell).run_on(conn)?;
            if runs.fetch_add(1, Ordering::Relaxed) < 2 {
                both_hold_one.wait();
            }
            venue.modify(2 - side as i32, sell).run_on(conn)
        });
        crosswise.run().unwrap();
    });
    assert!(runs.into_inner() > 2);
    assert_eq!([1, 2].map(|id| venue.stored(id)), [row(1, 998, 9), row(2, 998, 9)]);
}

#[test]
fn conflicts_under_snapshot_isolation_are_retried_like_any_other() {
    let venue = Venue::new();
    let strictest = match BACKEND.is_mysql() {
        true => "SET @strict = 1 /*M! , innodb_snapshot_isolation = ON */",
        false => "SET default_transaction_isolation = 'serializable'",
    };
    race(6, |_| {
        let manager = ConnectionManager::<Conn>::new(&venue.scratch.url);
        let pool = Pool::builder().max_size(1).build(manager).unwrap();
        pool.get().unwrap().batch_execute(strictest).unwrap();
        let tickets = Repository::<Ticket>::builder().deadline(HOUR).pool(pool.clone()).unwrap();
        for _ in 0..10 {
            tickets.modify(1, sell).run().unwrap();
            tickets.modify(1, sell).run_on(&mut pool.get().unwrap()).unwrap();
            let after_a_read = |conn: &mut Conn| {
                tickets.find(1).run_on(conn)?;
                tickets.modify(1, sell).run_on(conn)
            };
            tickets.transaction(after_a_read).run().unwrap();
        }
    });
    assert_eq!(venue.stored(1), row(1, 820, 187));
}

#[test]
fn a_locked_row_delays_no_other_row() {
    let venue = Venue::built(Repository::builder().connections(2).deadline(HOUR));
    let mut holder = venue.scratch.sql();
    holder.run("BEGIN; UPDATE ticket SET stock = 50, version = version + 1 WHERE id = 1");
    let mut waiting: Vec<_> = (0..20).map(|_| venue.modify(1, sell).into_future()).collect();
    assert!(waiting.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    block_on(venue.modify(2, sell).into_future()).unwrap();
    holder.run("COMMIT");
    assert!(waiting.into_iter().all(|call| block_on(call).is_ok()));
    assert_eq!(venue.stored(1), row(1, 30, 28));
}

#[test]
fn a_lost_commit_reply_is_an_unknown_outcome_and_is_not_retried() {
    let venue = Venue::new();
    let proxy = Proxy::new(&venue.scratch.url);
    let tickets = Repository::<Ticket>::connect(&proxy.url).unwrap();
    for (moment, stock) in [(Moment::BeforeCommit, 1000), (Moment::AfterCommit, 999)] {
        let _sprung = proxy.trap(moment, Harm::Cut);
        let error = tickets.modify(1, sell).run().unwrap_err();
        assert!(
            matches!(error, Error::OutcomeUnknown { .. }) && !error.is_retryable(),
            "{error:?}"
        );
        assert_eq!(venue.stored(1).stock, stock);
    }
}

#[test]
fn a_connection_cut_before_the_write_is_replaced_if_it_is_the_pools() {
    let venue = Venue::new();
    let proxy = Proxy::new(&venue.scratch.url);
    let (tickets, mut runs) = (Repository::<Ticket>::connect(&proxy.url).unwrap(), 0);
    let mut cut_every_other_run = |ticket: &mut Ticket| {
        runs += 1;
        if runs % 2 == 1 {
            proxy.harm_all(Harm::Cut);
        }
        sell(ticket)
    };
    assert_eq!(tickets.modify(1, &mut cut_every_other_run).run().unwrap(), row(1, 999, 8));
    // The caller's own connection cannot be replaced. No commit was sent, so the error is definite.
    let mut connection = Conn::establish(&proxy.url).unwrap();
    refused!(
        tickets.modify(1, cut_every_other_run).run_on(&mut connection),
        Error::Database { .. }
    );
    assert_eq!(venue.stored(1), row(1, 999, 8));
}

#[test]
fn a_shared_commit_that_goes_unanswered_is_unknown_to_all_its_writers() {
    let venue = Venue::new();
    let proxy = Proxy::with_delay(&venue.scratch.url, Duration::from_millis(1));
    let tickets = Repository::<Ticket>::connect(&proxy.url).unwrap();
    for (moment, unknown_counts) in [(Moment::BeforeCommit, false), (Moment::AfterCommit, true)] {
        let (before, _sprung) = (venue.stored(1).stock, proxy.trap(moment, Harm::Cut));
        let known = race(16, |_| match tickets.modify(1, sell).run() {
            Ok(_) => true,
            Err(Error::OutcomeUnknown { .. }) => false,
            Err(error) => panic!("{error}"),
        });
        let sold = known.iter().filter(|&&known| known || unknown_counts).count();
        assert!(known.contains(&false));
        assert_eq!(before - venue.stored(1).stock, sold as i32);
    }
}

#[test]
fn the_callers_lock_timeout_says_whether_its_transaction_survives() {
    let venue = Venue::new();
    let (mut holder, mut connection) = (venue.scratch.sql(), venue.connection());
    holder.run("BEGIN; UPDATE ticket SET stock = 5 WHERE id = 1");
    let hurry = match BACKEND.is_mysql() {
        true => "SET innodb_lock_wait_timeout = 1",
        false => "SET lock_timeout = 10",
    };
    connection.batch_execute(hurry).unwrap();
    let outcome = connection.transaction(|conn| {
        venue.modify(2, sell).run_on(conn)?;
        match venue.modify(1, sell).run_on(conn) {
            Err(Error::TimedOut { .. }) => Ok(()),
            outcome => outcome.map(drop),
        }
    });
    match outcome {
        Ok(()) => assert_eq!(venue.stored(2).stock, 999),
        outcome => refused!(outcome, Error::RestartTransaction { .. }),
    }
}

#[test]
fn a_wait_in_the_callers_transaction_ends_at_the_deadline_and_spares_the_rest() {
    let venue = Venue::built(Repository::builder().deadline(Duration::from_secs(1)));
    let (mut holder, mut connection) = (venue.scratch.sql(), venue.connection());
    holder.run("BEGIN; UPDATE ticket SET stock = 5 WHERE id = 1");
    if BACKEND.is_mysql() {
        connection.batch_execute("SET innodb_lock_wait_timeout = 3600").unwrap();
    }
    let tickets = venue.clone();
    let work = move |conn: &mut Conn| {
        tickets.modify(2, sell).run_on(conn)?;
        refused!(tickets.modify(1, sell).run_on(conn), Error::TimedOut { .. });
        tickets.modify(2, sell).run_on(conn)
    };
    without_hanging(move || connection.transaction(work)).unwrap();
    assert_eq!(venue.stored(2), row(2, 998, 9));
}

/// With this key, MariaDB reports the timeout after it has begun to send its result.
#[test]
fn a_lock_timeout_on_a_key_that_includes_the_version_does_not_spoil_the_connection() {
    let venue = Venue::new();
    let mut holder = venue.scratch.sql();
    holder.run(
        "DROP TABLE ticket;
         CREATE TABLE ticket (id integer, stock integer, version bigint, PRIMARY KEY (id, version));
         INSERT INTO ticket VALUES (1, 1000, 7)",
    );
    let builder = Repository::<Ticket>::builder().connections(1).deadline(Duration::from_secs(1));
    let (tickets, mut connection) =
        (builder.connect(&venue.scratch.url).unwrap(), venue.connection());
    let hurry = match BACKEND.is_mysql() {
        true => "SET innodb_lock_wait_timeout = 1",
        false => "SET lock_timeout = 1000",
    };
    connection.batch_execute(hurry).unwrap();
    without_hanging(move || {
        let mut sales = || {
            let on_connection = connection.transaction(|conn| tickets.modify(1, sell).run_on(conn));
            [on_connection, tickets.modify(1, sell).run()]
        };
        holder.run("BEGIN; UPDATE ticket SET stock = 5 WHERE id = 1");
        assert!(sales().iter().all(|sale| sale.as_ref().is_err_and(Error::is_retryable)));
        holder.run("ROLLBACK");
        assert_eq!(sales().map(Result::unwrap), [row(1, 999, 8), row(1, 998, 9)]);
    });
}
