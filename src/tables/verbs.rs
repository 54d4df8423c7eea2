//! What each verb decides, whichever connection it runs on.

use std::any::type_name;

use super::Versioned;
use super::attempt::Attempt;
use super::sql::Write;
use crate::db::{Fault, FaultKind};
use crate::{Error, Subject, telemetry};

/// No other crate can name this trait, which seals it.
pub trait Verb<T: Versioned> {
    type Output;
    type Error: From<Error>;
    const WRITES: bool = true;

    fn attempt(
        &mut self,
        table: &mut Attempt<T>,
        id: &T::Id,
    ) -> VerbResult<Self::Output, Self::Error>;
}

/// Our own errors on the outside, and those of the caller's closure within.
pub type Answer<T, V> = Result<Result<<V as Verb<T>>::Output, <V as Verb<T>>::Error>, Error>;

pub type VerbResult<R, E = Error> = Result<R, VerbError<E>>;

pub enum VerbError<E> {
    /// Another attempt may do better.
    Fault(Fault),
    Refused(Error),
    /// By the caller's closure.
    Declined(E),
}

impl<E> From<Fault> for VerbError<E> {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl<E> From<Error> for VerbError<E> {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// The verb of [`Repository::find`](super::Repository::find).
#[derive(Debug)]
pub struct Find(pub(super) ());

impl<T: Versioned> Verb<T> for Find {
    type Output = Option<T>;
    type Error = Error;
    const WRITES: bool = false;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<Option<T>> {
        Ok(table.read(id)?)
    }
}

/// The verb of [`Repository::insert`](super::Repository::insert).
#[derive(Debug)]
pub struct Insert<T>(pub(super) T);

impl<T: Versioned> Verb<T> for Insert<T> {
    type Output = ();
    type Error = Error;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<()> {
        match table.insert(&self.0) {
            // The duplicate may be in another unique column instead.
            Err(Fault { kind: FaultKind::Duplicate, .. }) if table.read_latest(id)?.is_some() => {
                let subject = subject::<T>(id);
                Err(Error::AlreadyExists { subject }.into())
            }
            outcome => Ok(outcome?),
        }
    }
}

/// The verb of [`Repository::update`](super::Repository::update).
#[derive(Debug)]
pub struct Update<T>(pub(super) T);

impl<T: Versioned> Verb<T> for Update<T> {
    type Output = T;
    type Error = Error;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<T> {
        let (expected, next) = (self.0.read_version(), raised(&self.0, id));
        if next.is_ok() && table.write(id, expected, Write::Update(&self.0))? {
            return Ok(next?);
        }
        let current = found(table.read_latest(id)?, id)?;
        Err(match next {
            Err(overflow) if current.read_version() == expected => overflow.into(),
            _ => conflict(current, id).into(),
        })
    }
}

/// The verb of [`Repository::delete`](super::Repository::delete).
#[derive(Debug)]
pub struct Delete<T: Versioned>(pub(super) T::Version);

impl<T: Versioned> Verb<T> for Delete<T> {
    type Output = ();
    type Error = Error;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<()> {
        if table.write(id, self.0, Write::Delete)? {
            return Ok(());
        }
        Err(conflict(found(table.read_latest(id)?, id)?, id).into())
    }
}

/// The verb of [`Repository::touch`](super::Repository::touch).
#[derive(Debug)]
pub struct Touch<T: Versioned> {
    pub(super) expected: Option<T::Version>,
}

impl<T: Versioned> Touch<T> {
    pub(super) fn new() -> Self {
        Self { expected: None }
    }

    fn check(&self, row: Option<T>, id: &T::Id) -> Result<T, Error> {
        let row = found(row, id)?;
        match self.expected {
            Some(expected) if expected != row.read_version() => Err(conflict(row, id)),
            _ => Ok(row),
        }
    }
}

impl<T: Versioned> Verb<T> for Touch<T> {
    type Output = T;
    type Error = Error;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<T> {
        let row = self.check(table.lock(id)?, id)?;
        write_locked(table, id, &row, Write::Touch)
    }
}

/// The version guard stays on, as a lock does not reach the other nodes of a Galera cluster.
fn write_locked<T: Versioned, E>(
    table: &mut Attempt<T>,
    id: &T::Id,
    row: &T,
    write: Write<T>,
) -> VerbResult<T, E> {
    let next = raised(row, id)?;
    match table.write(id, row.read_version(), write)? {
        true => Ok(next),
        false => Err(Fault::conflict().into()),
    }
}

/// The verb of [`Repository::modify`](super::Repository::modify).
#[derive(Debug)]
pub struct Modify<T: Versioned, F> {
    pub(super) touch: Touch<T>,
    pub(super) change: F,
}

impl<T, E, F> Verb<T> for Modify<T, F>
where
    T: Versioned,
    E: From<Error>,
    F: FnMut(&mut T) -> Result<(), E>,
{
    type Output = T;
    type Error = E;

    fn attempt(&mut self, table: &mut Attempt<T>, id: &T::Id) -> VerbResult<T, E> {
        let (read, mut is_locked) = table.read_for_closure(id)?;
        let mut before = self.touch.check(read, id)?;
        loop {
            let mut row = before.clone();
            (self.change)(&mut row).map_err(VerbError::Declined)?;
            if row.read_key() != before.read_key() || row.read_version() != before.read_version() {
                let subject = subject::<T>(id);
                let problem = format!("the closure changed the key or the version of {subject}");
                return Err(Error::invalid(problem).into());
            }
            if row == before {
                return Ok(row);
            }
            // The whole row is compared, since plain SQL may leave the version alone.
            if !std::mem::replace(&mut is_locked, true) {
                let current = self.touch.check(table.lock(id)?, id)?;
                if current != before {
                    telemetry::conflict();
                    before = current;
                    continue;
                }
            }
            return write_locked(table, id, &row, Write::Update(&row));
        }
    }
}

/// `row` as it is once it has been written.
fn raised<T: Versioned>(row: &T, id: &T::Id) -> Result<T, Error> {
    let next = row.read_version().into().checked_add(1);
    let Some(Ok(next)) = next.map(T::Version::try_from) else {
        let subject = subject::<T>(id);
        return Err(Error::VersionOverflow { subject });
    };
    let mut row = row.clone();
    row.set_version(next);
    Ok(row)
}

fn found<T: Versioned>(row: Option<T>, id: &T::Id) -> Result<T, Error> {
    row.ok_or_else(|| Error::NotFound { subject: subject::<T>(id) })
}

fn conflict<T: Versioned>(current: T, id: &T::Id) -> Error {
    Error::conflict(subject::<T>(id), current)
}

fn subject<T: Versioned>(id: &T::Id) -> Subject {
    let path = type_name::<T>();
    Subject::Row {
        model: path.rsplit_once("::").map_or(path, |(_, name)| name),
        id: format!("{id:?}"),
    }
}
