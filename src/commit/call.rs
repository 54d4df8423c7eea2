//! One caller's request, from its arrival to its one answer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::HostRow;
use crate::db::{Fault, RowId, Token};
use crate::rules::{Answer, Command, TenantItem, Verdict};
use crate::{DatabaseError, Error, Result, telemetry};

pub struct Call {
    pub command: Command,
    pub host_rows: Vec<HostRow>,
    pub arrived: Instant,
    pub deadline: Instant,
    /// The rows of the hold that it acts on, once that is known.
    pub hold_size: OnceLock<usize>,
    state: Mutex<State>,
}

struct State {
    /// Taken by whoever answers first: a worker, or the timer.
    reply: Option<(oneshot::Sender<Result<Answer>>, Token)>,
    /// The commits that carry this call, each with whether the call itself makes the change in it.
    commits: SmallVec<(Arc<SentCommit>, bool), 1>,
    /// How often it has gone back to the queue.
    requeues: u32,
    last_fault: Option<DatabaseError>,
    /// The row that it has last found locked, which its needs may not name.
    awaited: Option<Box<TenantItem>>,
}

/// A commit that has gone out.
pub struct SentCommit {
    /// The number that marks its ledger entries.
    pub attempt: i64,
    /// Each item that it changes, with the version that its guard expects.
    pub guards: Vec<(RowId, i64)>,
    pub has_failed: AtomicBool,
}

impl State {
    fn is_in_doubt(&self) -> bool {
        self.commits.iter().any(|(commit, _)| !commit.has_failed.load(SeqCst))
    }
}

impl Call {
    pub fn new(
        command: Command,
        host_rows: Vec<HostRow>,
        timeout: Duration,
        token: Token,
    ) -> (Arc<Self>, Reply) {
        let (sender, receiver) = oneshot::channel();
        let (key, arrived) = (command.key.clone(), Instant::now());
        let state = State {
            reply: Some((sender, token)),
            commits: SmallVec::new(),
            requeues: 0,
            last_fault: None,
            awaited: None,
        };
        let (deadline, hold_size) = (arrived + timeout, OnceLock::new());
        (
            Arc::new(Self {
                command,
                host_rows,
                arrived,
                deadline,
                hold_size,
                state: state.into(),
            }),
            Reply { receiver, key },
        )
    }

    pub fn is_answered(&self) -> bool {
        self.state.lock().reply.is_none()
    }

    /// Whether a commit that carries it may have happened, or may yet.
    pub fn is_in_doubt(&self) -> bool {
        self.state.lock().is_in_doubt()
    }

    /// Notes a commit that is about to go out. It must not if this says no: the caller has been
    /// told that nothing will be written.
    pub fn may_send(&self, commit: &Arc<SentCommit>, makes_change: bool) -> bool {
        let mut state = self.state.lock();
        state.commits.retain(|(earlier, _)| !earlier.has_failed.load(SeqCst));
        state.commits.push((commit.clone(), makes_change));
        state.reply.is_some()
    }

    /// Corrects a verdict for the call's own earlier commits, whose replies were lost.
    /// `is_past` says whether one of a commit's items has left the version that it expects.
    pub fn settle_doubts(
        &self,
        verdict: &mut Verdict,
        mut is_past: impl FnMut(&SentCommit) -> bool,
    ) {
        let commits = &mut self.state.lock().commits;
        match verdict {
            Verdict::Accepted(Answer { receipt, made_by: made_by @ Some(_), .. }) => {
                let is_own = |(commit, makes_change): &(Arc<SentCommit>, bool)| {
                    *makes_change && Some(commit.attempt) == *made_by
                };
                // No other commit can make the change now. If it is ours, no error may be reported.
                commits.retain(is_own);
                receipt.replayed = commits.is_empty();
            }
            Verdict::Refused(Error::KeyReused { .. }) => commits.clear(),
            // Had such a commit happened, the call would have found its key.
            Verdict::Refused(_) | Verdict::RefusedAndClosed(_) => {
                commits.retain(|(it, _)| !is_past(it))
            }
            _ => {}
        }
    }

    pub fn awaited(&self) -> Option<TenantItem> {
        self.state.lock().awaited.as_deref().cloned()
    }

    pub fn await_row(&self, row: TenantItem) {
        self.state.lock().awaited = Some(Box::new(row));
    }

    /// Whether an attempt at it has failed.
    pub fn has_failed(&self) -> bool {
        self.state.lock().last_fault.is_some()
    }

    pub fn requeues(&self) -> u32 {
        self.state.lock().requeues
    }

    /// Keeps the cause, in case the deadline comes before the next attempt.
    pub fn note_requeue(&self, cause: Option<&DatabaseError>) {
        let mut state = self.state.lock();
        state.requeues += 1;
        state.last_fault = cause.cloned().or(state.last_fault.take());
    }

    fn key(&self) -> Option<String> {
        Some(self.command.key.to_string())
    }

    pub fn time_out(&self) {
        let (key, cause) = (self.key(), self.state.lock().last_fault.clone());
        self.answer(Err(Error::TimedOut { key, cause }));
    }

    pub fn shed(&self) {
        self.answer(Err(Error::Overloaded { key: self.key() }));
    }

    pub fn error(&self, fault: Fault) -> Error {
        self.state.lock().last_fault = Some(fault.cause.clone());
        fault.into_error(Some(&self.command.key))
    }

    /// An error promises that nothing will be written, so a call in doubt cannot get one.
    pub fn answer(&self, mut outcome: Result<Answer>) {
        let mut state = self.state.lock();
        let Some((reply, _token)) = state.reply.take() else {
            return;
        };
        if outcome.is_err() && state.is_in_doubt() {
            let (key, cause) = (self.key(), state.last_fault.take());
            outcome = Err(Error::OutcomeUnknown { key, cause });
        }
        drop(state);
        telemetry::answered(outcome.as_ref().map(|answer| answer.receipt.replayed));
        // The caller may have dropped its future.
        let _ = reply.send(outcome);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // The last reference may be a worker's, which a panic in the host's value must not end.
        let rows = std::mem::take(&mut self.host_rows);
        let _ = catch_unwind(AssertUnwindSafe(|| drop(rows)));
    }
}

/// The caller's end of a call.
pub struct Reply {
    receiver: oneshot::Receiver<Result<Answer>>,
    key: SmolStr,
}

impl Reply {
    pub fn wait(self) -> Result<Answer> {
        self.receiver.recv().unwrap_or_else(|_| unanswered(&self.key))
    }

    pub fn into_future(self) -> Awaited {
        Awaited { receiver: self.receiver.into_future(), key: self.key }
    }
}

pub struct Awaited {
    receiver: oneshot::AsyncReceiver<Result<Answer>>,
    key: SmolStr,
}

impl Future for Awaited {
    type Output = Result<Answer>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let polled = Pin::new(&mut self.receiver).poll(context);
        polled.map(|received| received.unwrap_or_else(|_| unanswered(&self.key)))
    }
}

/// Only a panic in the host's metrics recorder or waker drops a call unanswered.
fn unanswered(key: &str) -> Result<Answer> {
    let (key, cause) = (Some(key.to_owned()), None);
    Err(Error::OutcomeUnknown { key, cause })
}
