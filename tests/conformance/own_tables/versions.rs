//! Each verb against the version that it expects.

use std::sync::{Arc, Mutex};

use diesel::Connection;
use diesel::connection::InstrumentationEvent;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use stockroom::Error;

use super::{Sale, Ticket, Venue, row, sell};
use crate::BACKEND;
use crate::conformance::shop::{race, refused};

#[test]
fn the_update_is_guarded_and_raises_the_version_in_sql() {
    let venue = Venue::new();
    let (mut connection, log) = (venue.connection(), Arc::new(Mutex::new(Vec::new())));
    let statements = log.clone();
    connection.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        if let InstrumentationEvent::StartQuery { query, .. } = event {
            let sql = query.to_string().replace(['"', '`'], "");
            let numbered = ["$1", "$2", "$3"].into_iter();
            log.lock().unwrap().push(numbered.fold(sql, |sql, bind| sql.replace(bind, "?")));
        }
    });
    venue.modify(1, sell).run_on(&mut connection).unwrap();
    venue.update(&row(1, 5, 8)).run_on(&mut connection).unwrap();
    let update =
        "UPDATE ticket SET stock = ?, version = version + 1 WHERE (ticket.id = ?) AND version = ?";
    let statements = statements.lock().unwrap();
    let writes: Vec<_> = statements.iter().filter(|sql| sql.starts_with("UPDATE")).collect();
    assert_eq!(
        writes,
        [&format!("{update} -- binds: [999, 1, 7]"), &format!("{update} -- binds: [5, 1, 8]")]
    );
    // `update` is that one statement. MySQL has put its settings back before it.
    assert_eq!(
        statements.iter().rev().take_while(|sql| !sql.contains("COMMIT")).count(),
        1 + usize::from(BACKEND.is_mysql())
    );
}

#[test]
fn a_row_is_inserted_found_and_deleted() {
    let venue = Venue::new();
    venue.insert(&row(3, 5, 0)).run().unwrap();
    assert_eq!(venue.find(3).run().unwrap(), Some(row(3, 5, 0)));
    let again = venue.insert(&row(3, 6, 0)).run().unwrap_err();
    assert_eq!(again.to_string(), "Ticket 3 already exists");
    refused!(venue.delete(3, 1).run(), Error::Conflict { .. });
    venue.delete(3, 0).run().unwrap();
    assert_eq!(venue.find(3).run().unwrap(), None);
}

#[test]
fn of_two_writers_that_expect_one_version_one_wins() {
    let venue = Venue::new();
    let instances = [venue.instance(), venue.instance()];
    let mut outcomes = race(2, |writer| instances[writer].update(&row(1, writer as i32, 7)).run());
    outcomes.sort_by_key(Result::is_err);
    let won = outcomes[0].as_ref().unwrap();
    assert_eq!((won.version, &venue.stored(1)), (8, won));
    assert_eq!(outcomes[1].as_ref().unwrap_err().current(), Some(won));
}

#[test]
fn a_missing_row_is_not_found() {
    let venue = Venue::new();
    refused!(venue.update(&row(9, 1, 7)).run(), Error::NotFound { .. });
    refused!(venue.modify(9, sell).run(), Error::NotFound { .. });
    refused!(venue.touch(9).run(), Error::NotFound { .. });
    refused!(venue.delete(9, 7).run(), Error::NotFound { .. });
}

#[test]
fn a_stale_save_does_not_undo_sales() {
    let venue = Venue::new();
    let read = venue.update(&row(1, 12, 7)).run().unwrap();
    for _ in 0..5 {
        venue.modify(1, sell).run().unwrap();
    }
    let stale = venue.update(&read).run().unwrap_err();
    assert_eq!(stale.to_string(), "Ticket 1 has changed since it was read");
    assert_eq!((stale.current(), read), (Some(&row(1, 7, 13)), row(1, 12, 8)));
    let restock = |ticket: &mut Ticket| {
        ticket.stock += 3;
        Ok::<_, Error>(())
    };
    assert_eq!(venue.modify(1, restock).run().unwrap(), row(1, 10, 14));
}

#[test]
fn a_stale_or_unset_version_conflicts_every_time() {
    let venue = Venue::new();
    venue.scratch.sql().run("UPDATE ticket SET stock = 50, version = version + 1");
    assert_eq!(venue.touch(1).run().unwrap(), row(1, 50, 9));
    for version in [7, 7, 8, 8, 0, i64::MAX] {
        refused!(venue.update(&row(1, 1, version)).run(), Error::Conflict { .. });
        refused!(venue.modify(1, sell).if_version(version).run(), Error::Conflict { .. });
        refused!(venue.touch(1).if_version(version).run(), Error::Conflict { .. });
        refused!(venue.delete(1, version).run(), Error::Conflict { .. });
    }
    assert_eq!(venue.modify(1, sell).if_version(9).run().unwrap(), row(1, 49, 10));
}

#[test]
fn saving_the_same_values_raises_the_version() {
    let venue = Venue::new();
    assert_eq!(venue.update(&row(1, 1000, 7)).run().unwrap(), row(1, 1000, 8));
    assert_eq!(venue.stored(1), row(1, 1000, 8));
}

#[test]
fn a_closure_may_refuse_or_change_nothing() {
    let venue = Venue::new();
    let refuse = |ticket: &mut Ticket| sell(ticket).map_err(Sale::from).and(Err(Sale::SoldOut));
    refused!(venue.modify(1, refuse).run(), Sale::SoldOut);
    refused!(venue.modify(9, refuse).run(), Sale::Storage(Error::NotFound { .. }));
    assert_eq!(venue.modify(1, |_| Ok::<_, Error>(())).run().unwrap(), row(1, 1000, 7));
    assert_eq!(venue.stored(1), row(1, 1000, 7));
}

#[test]
fn a_closure_may_not_change_the_key_or_the_version() {
    let venue = Venue::new();
    for other in [row(2, 5, 7), row(1, 5, 8)] {
        let replace = |ticket: &mut Ticket| {
            ticket.clone_from(&other);
            Ok::<_, Error>(())
        };
        refused!(venue.modify(1, replace).run(), Error::InvalidInput { .. });
    }
    assert_eq!((venue.stored(1).stock, venue.stored(2).stock), (1000, 1000));
}

#[test]
fn a_broken_constraint_is_a_plain_failure() {
    let venue = Venue::new();
    let negative = || venue.update(&row(1, -1, 7));
    refused!(negative().run(), Error::Database { .. });
    refused!(negative().run_on(&mut venue.connection()), Error::Database { .. });
    assert_eq!(venue.modify(1, sell).run().unwrap(), row(1, 999, 8));
}

#[test]
fn the_largest_version_is_an_error() {
    let venue = Venue::new();
    venue.insert(&row(3, 5, i64::MAX - 1)).run().unwrap();
    let last = venue.touch(3).run().unwrap();
    refused!(venue.update(&last).run(), Error::VersionOverflow { .. });
    refused!(venue.modify(3, sell).run(), Error::VersionOverflow { .. });
    assert_eq!(venue.stored(3), row(3, 5, i64::MAX));
}

#[test]
fn writes_conflicts_and_refusals_are_counted() {
    let (venue, recorder) = (Venue::new(), DebuggingRecorder::new());
    metrics::with_local_recorder(&recorder, || {
        venue.modify(1, sell).run().unwrap();
        venue.touch(1).run_on(&mut venue.connection()).unwrap();
        venue.update(&row(1, 5, 7)).run().unwrap_err();
    });
    let metrics = recorder.snapshotter().snapshot().into_vec();
    for (name, count) in [("row_writes", 2), ("conflicts", 1), ("refusals", 1)] {
        let name = format!("stockroom_{name}_total");
        let metric = metrics.iter().find(|metric| metric.0.key().name() == name);
        assert_eq!(metric.unwrap().3, DebugValue::Counter(count), "{name}");
    }
}
