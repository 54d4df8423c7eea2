//! Lets this process's writers of one row go one at a time, in the order of their arrival.
//!
//! The database alone keeps the data right. A turn only lets the others wait without a connection.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;

use crate::{Error, Result};

/// The hash of a row's name. Two rows that share one only wait for each other needlessly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowId(pub u64);

impl RowId {
    pub fn of(name: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(HASHER.hash_one(name))
    }
}

/// A turn may come with a `P` from the writer before.
pub struct RowQueue<P = ()>(Arc<Mutex<Rows<P>>>);

struct Rows<P> {
    /// A row is here while somebody has its turn.
    rows: HashMap<RowId, VecDeque<Waiter<P>>>,
    /// How many more may wait.
    room: usize,
}

/// Gives the turn back if its waiter has given up.
type Wake<P> = dyn FnOnce(Turn<P>) -> Option<Turn<P>> + Send;

struct Waiter<P> {
    wake: Box<Wake<P>>,
    takes_payload: bool,
}

impl<P: Send + 'static> RowQueue<P> {
    pub fn new(queue_size: usize) -> Self {
        Self(Arc::new(Mutex::new(Rows { rows: HashMap::default(), room: queue_size })))
    }

    /// For a thread that will wait.
    pub fn join(&self, row: RowId, takes_payload: bool) -> Result<Place<P>> {
        let (sender, receiver) = oneshot::channel();
        let wake = |turn| sender.send(turn).err().map(oneshot::SendError::into_inner);
        self.push(row, Waiter { wake: Box::new(wake), takes_payload })?;
        Ok(Place { receiver, turn: None })
    }

    /// Calls `wake` with the turn and any payload, on this thread or on the one that passes it on.
    /// It returns a turn that it does not want.
    pub fn join_with(
        &self,
        row: RowId,
        wake: impl FnOnce(Turn<P>) -> Option<Turn<P>> + Send + 'static,
    ) -> Result<()> {
        self.push(row, Waiter { wake: Box::new(wake), takes_payload: true })
    }

    /// How many wait for `row`.
    pub fn waiting(&self, row: RowId) -> usize {
        self.0.lock().rows.get(&row).map_or(0, VecDeque::len)
    }

    fn push(&self, row: RowId, waiter: Waiter<P>) -> Result<()> {
        let mut state = self.0.lock();
        let Rows { rows, room } = &mut *state;
        if let Some(waiters) = rows.get_mut(&row) {
            *room = room.checked_sub(1).ok_or(Error::Overloaded { key: None })?;
            waiters.push_back(waiter);
        } else {
            rows.insert(row, VecDeque::new());
            drop(state);
            drop((waiter.wake)(Turn { rows: Some(self.0.clone()), row, payload: None }));
        }
        Ok(())
    }
}

/// A place in a row's queue, and then the turn. Dropping it gives up either.
pub struct Place<P = ()> {
    receiver: oneshot::Receiver<Turn<P>>,
    turn: Option<Turn<P>>,
}

impl<P> Place<P> {
    /// Says whether the turn has come by `time`. If not, the place is kept.
    pub fn wait(&mut self, time: Instant) -> bool {
        self.turn = self.turn.take().or_else(|| self.receiver.recv_deadline(time).ok());
        self.turn.is_some()
    }

    pub fn into_turn(mut self, deadline: Instant) -> Result<Turn<P>> {
        self.wait(deadline);
        self.turn.ok_or(Error::TimedOut { key: None, cause: None })
    }
}

/// Dropping it passes the turn on.
pub struct Turn<P = ()> {
    /// `None` once the turn has been passed on.
    rows: Option<Arc<Mutex<Rows<P>>>>,
    row: RowId,
    pub payload: Option<P>,
}

impl<P> Turn<P> {
    /// Passes `turn` on with `payload`, if the next waiter takes one. Otherwise keeps the turn, and
    /// gives the payload back.
    pub fn pass_on(turn: &mut Option<Self>, mut payload: P) -> Option<P> {
        while let Some(next) = turn.as_ref().and_then(Self::next_taker) {
            let mut passed = turn.take()?;
            passed.payload = Some(payload);
            payload = turn.insert((next.wake)(passed)?).payload.take()?;
        }
        Some(payload)
    }

    fn next_taker(&self) -> Option<Waiter<P>> {
        let mut state = self.rows.as_ref()?.lock();
        let next = state.rows.get_mut(&self.row)?.pop_front_if(|next| next.takes_payload)?;
        state.room += 1;
        Some(next)
    }
}

impl<P> Drop for Turn<P> {
    fn drop(&mut self) {
        self.payload = None;
        while let Some(rows) = self.rows.take() {
            let Some(next) = rows.lock().next(self.row) else {
                return;
            };
            let turn = Self { rows: Some(rows), row: self.row, payload: None };
            if let Some(mut unwanted) = (next.wake)(turn) {
                self.rows = unwanted.rows.take();
            }
        }
    }
}

impl<P> Rows<P> {
    fn next(&mut self, row: RowId) -> Option<Waiter<P>> {
        let next = self.rows.get_mut(&row)?.pop_front();
        match next {
            Some(_) => self.room += 1,
            None => drop(self.rows.remove(&row)),
        }
        next
    }
}
