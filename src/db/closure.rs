//! What happens inside a `transaction` closure that the code around it must know of.
//!
//! The closure stands between the two, and may wrap or swallow any error. A Diesel connection has
//! no place to keep state, and `?` has no connection, so this is found through the thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::connection::{Instrumentation, InstrumentationEvent};
use diesel::result::Error as DieselError;
use foldhash::{HashMap, HashSet};

use super::fault::is_read_only;
use super::row_queue::Place;
use super::{Database, Fault, FaultKind, RowId, Session};
use crate::{DatabaseError, Error, Result};

/// How long a closure waits for a row with its connection, while others wait for a connection.
const CROWDED_WAIT: Duration = Duration::from_millis(20);

/// How long it does so at most. The database cannot see this wait, so it could be a deadlock.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A request with more rows than this does not queue for them.
const MAX_QUEUED_ROWS: usize = 16;

type Write = dyn Fn(&mut dyn Session) -> Result<()>;

/// A write that must be committed whether or not the closure's work is. It can be run twice.
pub struct Obligation {
    pub write: Box<Write>,
    /// Whether later work of the closure takes its place, provided that it commits.
    pub is_superseded: bool,
}

thread_local! {
    static RUNNING: RefCell<Option<ClosureState>> = const { RefCell::new(None) };
}

/// The state of one run of a closure.
pub struct ClosureState {
    database: Arc<Database>,
    /// The rows that it has asked for, and so may have locked.
    rows: HashSet<RowId>,
    /// Its place in a row's queue, which it keeps from one run to the next.
    pub place: Option<(RowId, Place)>,
    /// Why the transaction must be run again.
    pub restart: Option<DatabaseError>,
    pub met_read_only_server: bool,
    pub after_commit: Vec<Box<dyn FnOnce()>>,
    pub obligations: HashMap<RowId, Obligation>,
}

impl ClosureState {
    pub fn new(database: Arc<Database>, place: Option<(RowId, Place)>) -> Self {
        Self {
            database,
            rows: HashSet::default(),
            place,
            restart: None,
            met_read_only_server: false,
            after_commit: Vec::new(),
            obligations: HashMap::default(),
        }
    }

    /// Runs `work`, which must not panic, with this as the thread's state.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> (T, Self) {
        let enclosing = RUNNING.replace(Some(self));
        let value = work();
        (value, RUNNING.replace(enclosing).expect("an inner closure puts the state back"))
    }
}

/// Calls `change` if this thread is in a closure.
pub fn with_state<T>(change: impl FnOnce(&mut ClosureState) -> T) -> Option<T> {
    // A thread that is shutting down runs no closure.
    RUNNING.try_with(|state| state.borrow_mut().as_mut().map(change)).ok().flatten()
}

pub fn is_running() -> bool {
    with_state(|_| ()).is_some()
}

/// Makes the running closure start again if `error` asks for that.
pub fn note_error(error: &Error) {
    if let Error::RestartTransaction { cause, .. } = error {
        with_state(|state| state.restart = Some(cause.clone()));
    }
}

fn note_diesel_error(error: &DieselError) {
    with_state(|state| {
        state.met_read_only_server |= is_read_only(error);
        if FaultKind::of(error) == FaultKind::Restart {
            state.restart = Some(DatabaseError::new(error.to_string()));
        }
    });
}

/// In a closure, waits until no other closure of this process waits for `rows` in the database.
/// Keep the places until the rows are locked.
///
/// So a locked row costs the pool one connection. A closure that waits here for long, or finds a
/// long queue, gives its own back by asking for a restart, and runs again when its turn has come.
pub fn queue_for(mut rows: Vec<RowId>) -> Result<Vec<Place>, Fault> {
    let database = with_state(|state| state.database.clone());
    let Some(database) = database.filter(|it| it.pool.dialect.has_row_locks()) else {
        return Ok(Vec::new());
    };
    let is_small = rows.len() <= MAX_QUEUED_ROWS;
    with_state(|state| rows.retain(|row| state.rows.insert(*row) && is_small));
    rows.sort_unstable();
    // A closure that has been run again for one row's turn must not lose it by waiting for another.
    let kept = with_state(|state| state.place.take_if(|(row, _)| rows.contains(row))).flatten();
    if let Some((_, place)) = kept {
        return Ok(vec![place]);
    }
    let has_turn = with_state(|state| state.place.is_some()) == Some(true);
    let (mut places, started) = (Vec::new(), Instant::now());
    for row in rows {
        let Ok(mut place) = database.closures.join(row, false) else { continue };
        // Some of these have given their connections back, and need them when their turns come.
        let is_long = !has_turn && database.closures.waiting(row) > database.pool.size;
        while !place.wait(Instant::now() + if is_long { Duration::ZERO } else { CROWDED_WAIT }) {
            if is_long || database.pool.is_crowded() || started.elapsed() > LONGEST_WAIT {
                let earlier = with_state(|state| state.place.replace((row, place)));
                drop(earlier);
                return Err(Fault::new(FaultKind::Restart, "other transactions wait for the row"));
            }
        }
        places.push(place);
    }
    Ok(places)
}

/// Lets `?` work on Diesel's results in a closure that returns this crate's error.
impl From<DieselError> for Error {
    fn from(error: DieselError) -> Self {
        note_diesel_error(&error);
        Fault::from(error).into_error(None)
    }
}

/// Hears of all errors on the connections that Stockroom opens.
pub struct ErrorWatch(Option<Box<dyn Instrumentation>>);

impl ErrorWatch {
    /// Keeps the host's default instrumentation working.
    pub fn new() -> Self {
        Self(diesel::connection::get_default_instrumentation())
    }
}

impl Instrumentation for ErrorWatch {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if let InstrumentationEvent::FinishQuery { error: Some(error), .. } = &event {
            note_diesel_error(error);
        }
        if let Some(host) = &mut self.0 {
            host.on_connection_event(event);
        }
    }
}
