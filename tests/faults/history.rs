//! What the clients asked and what they were told, in the files where they note it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// An even number is a SKU in the shop, and the next one is the same SKU in the depot.
pub type Item = u32;

/// Names one attempt. It goes into the ledger as the reason, which tells who wrote an entry.
pub type CallId = i64;

/// Nanoseconds on a clock that all processes share.
pub type Time = i64;

pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// The strings are the keys of orders and holds, and the numbers are milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Create,
    Delete,
    Take,
    Restock,
    Adjust,
    Backorder,
    /// To the SKU's other location.
    Transfer,
    Stocktake {
        revision: String,
        version: i64,
        bulk: bool,
    },
    Repair,
    Return(String),
    Reserve(u64),
    Confirm(String),
    ConfirmOrTake(String),
    ConfirmPart(String),
    Release(String),
    Extend(String, u64),
    Resize(String),
    Read,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub verb: Verb,
    /// Each item is named once.
    pub lines: Vec<(Item, i64)>,
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Run,
    Await,
    /// The future is dropped unanswered.
    Drop,
    /// On the host's connection, outside any transaction.
    RunOn,
    HostTransaction,
    Transaction,
    AwaitTransaction,
    /// The closure fails, or panics, after its request.
    RollBack,
    Panic,
}

impl Way {
    /// Whether it also writes a row of the host's, which must share the request's fate.
    pub fn writes_host_row(self) -> bool {
        !matches!(self, Self::Run | Self::Await | Self::Drop | Self::RunOn)
    }
}

/// What a call gives to the batch writer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Row {
    Good,
    BreaksConstraint,
    Panics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Line {
    pub item: Item,
    pub change: i64,
    pub stock: i64,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shortage {
    pub item: Item,
    pub wanted: i64,
    pub available: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Receipt {
        key: String,
        replayed: bool,
        lines: Vec<Line>,
    },
    /// The answer to a read.
    Seen(Line),
    SoldOut(Vec<Shortage>),
    NoItem(Item),
    HoldClosed,
    /// For another reason that the workload can earn.
    Refused(String),
    /// With a promise that nothing was written.
    Failed(String),
    /// With the key to repeat, if the client was told one.
    Unknown(Option<String>),
    /// An error that the workload cannot have earned.
    Absurd(String),
}

impl Outcome {
    /// Whether the database has had its say.
    pub fn is_answer(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Unknown(_) | Self::Absurd(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub ask: Ask,
    pub way: Way,
    pub row: Option<Row>,
    pub start: Time,
    pub end: Time,
    pub outcome: Outcome,
}

impl Call {
    /// The caller's key, or the generated one if the caller learnt it.
    pub fn key(&self) -> Option<&str> {
        let told = match &self.outcome {
            Outcome::Receipt { key, replayed: false, .. } | Outcome::Unknown(Some(key)) => {
                Some(key)
            }
            _ => None,
        };
        self.ask.key.as_ref().or(told).map(String::as_str)
    }

    /// The same request again, if it has a key to repeat.
    pub fn repeat(&self) -> Option<Ask> {
        let key = Some(self.key()?.to_owned());
        Some(Ask { key, ..self.ask.clone() })
    }
}

/// A client's file. Each call is written when it starts and again when it ends, unbuffered, so
/// `kill -9` loses nothing.
pub struct Journal(File);

impl Journal {
    pub fn create(path: &Path) -> Self {
        Self(File::options().create_new(true).append(true).open(path).unwrap())
    }

    pub fn begin(&self, id: CallId, ask: Ask, way: Way) -> Call {
        self.begin_with(id, ask, way, None)
    }

    pub fn begin_with(&self, id: CallId, ask: Ask, way: Way, row: Option<Row>) -> Call {
        let (start, end, outcome) = (now(), Time::MAX, Outcome::Unknown(None));
        self.note(Call { id, ask, way, row, start, end, outcome })
    }

    pub fn end(&self, call: Call, outcome: Outcome) -> Call {
        self.note(Call { end: now(), outcome, ..call })
    }

    fn note(&self, call: Call) -> Call {
        let mut line = serde_json::to_vec(&call).unwrap();
        line.push(b'\n');
        (&self.0).write_all(&line).unwrap();
        call
    }
}

/// The calls in all the journals in `folder`, in the order of their starts.
pub fn read(folder: &Path) -> Vec<Call> {
    let mut calls = HashMap::new();
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "journal") {
            let text = fs::read_to_string(path).unwrap();
            // A kill can cut the last line short.
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                let call: Call = serde_json::from_str(line).unwrap();
                calls.insert(call.id, call);
            }
        }
    }
    let mut calls: Vec<_> = calls.into_values().collect();
    calls.sort_by_key(|call| call.start);
    calls
}
