//! Compares what the clients were told with what the database holds.
//!
//! It shares no code with the crate. `states` replays each item's ledger, `calls` looks for each
//! call in the ledger, `rows` for its batch writer's row, and `moments` checks that what a call saw
//! was true while it lasted. `feed` compares what the consumers saw with what was committed,
//! and `choices` checks the orders with kits, locations, seats and limits.

mod books;
mod calls;
mod choices;
mod feed;
mod moments;
mod rows;
mod states;
mod tests;

use std::fmt;
use std::ops::Range;

pub use books::Books;
pub use choices::Choices;
pub use feed::Deliveries;

use crate::history::{Call, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An acknowledged request is not in the ledger.
    LostOrder,
    /// A request is in it more than once, or was acknowledged as new twice.
    DoubledOrder,
    WrongReceipt,
    /// Part of a request is stored, or something other than was asked.
    Torn,
    /// A request that was refused, that failed or that nobody made has left something.
    Ghost,
    /// Repeating a key gave no answer.
    Unsettled,
    Oversell,
    /// A payment was refused and its hold was not closed, or a closed hold was sold.
    NotFinal,
    /// A refusal was true at no moment of its call.
    FalseRefusal,
    StaleRead,
    /// A stocktake overwrote a change that its read had not seen.
    LostUpdate,
    VersionGap,
    /// A call got an older version than one that had ended before it began.
    OutOfOrder,
    /// The counters disagree with the ledger or the holds.
    WrongCounter,
    /// A consumer missed an entry, or saw one twice, out of order, or that was never committed.
    WrongDelivery,
    /// A lapsed line of a hold has no event, or several.
    WrongLapse,
    /// Pruning has left a part of an order, or removed an open hold.
    HalfPruned,
    /// A buyer has had more than the limit, or its count is not that of the buyer's orders.
    WrongLimit,
    /// An error that the workload cannot have earned.
    Absurd,
}

#[derive(Debug)]
pub struct Violation {
    pub kind: Kind,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.evidence)
    }
}

#[derive(Default)]
struct Report(Vec<Violation>);

impl Report {
    fn require(&mut self, holds: bool, kind: Kind, evidence: impl fmt::Debug) {
        if !holds {
            let evidence = format!("{evidence:?}");
            self.0.push(Violation { kind, evidence });
        }
    }
}

/// `crashes` are the times at which a server was killed.
pub fn check(calls: &[Call], books: &Books, crashes: &[Range<Time>]) -> Vec<Violation> {
    let mut report = Report::default();
    let states = states::replay(books, &mut report);
    let stored = calls::Stored::new(books);
    calls::check(calls, &stored, &mut report);
    rows::check(calls, &stored, books, &mut report);
    moments::check(calls, &stored, &states, crashes, &mut report);
    report.0
}
