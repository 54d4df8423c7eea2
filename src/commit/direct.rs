//! A round of one call, on the caller's own thread and connection.

use std::time::{Duration, Instant};

use futures_timer::Delay;

use super::call::Call;
use super::recovery::{Next, Strategy, next_step};
use super::round::{Decided, Round};
use super::{HostRow, Queue, host_rows};
use crate::db::{Fault, FaultKind, Scope, Session, Token, Wait, closure, time_left};
use crate::rules::{Answer, Command, Verdict};
use crate::storage::Locking;
use crate::{Result, telemetry};

impl Queue {
    /// Gives the answer, and whether it is a refusal that has closed its hold in the host's
    /// transaction, which may yet be rolled back.
    pub async fn run_on(
        &self,
        session: &mut dyn Session,
        command: Command,
        rows: Vec<HostRow>,
        timeout: Duration,
    ) -> (Result<Answer>, bool) {
        let database = &self.0.context.database;
        if let Err(mismatch) = database.pool.check_dialect(session) {
            return (Err(mismatch), false);
        }
        let connection = (*session.as_any()).type_id();
        if let Err(mismatch) =
            host_rows::check_connection(&rows, (connection, "the caller's connection"))
        {
            return (Err(mismatch), false);
        }
        // Only a connection that the writers take could make the change after a lost reply.
        let may_hand_over =
            host_rows::check_connection(&rows, database.pool.connection_type).is_ok();
        let (call, reply) = Call::new(command, rows, timeout, Token::default());
        let mut has_closed_hold = false;
        match self.attempts(session, &call).await {
            Ok((Verdict::Accepted(answer), _)) => call.answer(Ok(answer)),
            Ok((Verdict::Refused(error), _)) => call.answer(Err(error)),
            Ok((Verdict::RefusedAndClosed(error), scope)) => {
                has_closed_hold = scope == Scope::Savepoint;
                call.answer(Err(error));
            }
            Ok((Verdict::Blocked(_) | Verdict::Unfinished, _)) => call.time_out(),
            // The caller's connection is gone, but one of ours can find out what happened.
            Err(fault) if fault.kind == FaultKind::InDoubt && may_hand_over => self.0.push(call),
            Err(fault) => call.answer(Err(call.error(fault))),
        }
        (reply.into_future().await.inspect_err(closure::note_error), has_closed_hold)
    }

    async fn attempts(
        &self,
        session: &mut dyn Session,
        call: &Call,
    ) -> Result<(Verdict, Scope), Fault> {
        let (context, needs) = (&self.0.context, call.command.needs());
        let _places = closure::queue_for(self.0.submissions.item_rows(needs).0.into_vec())?;
        let first =
            || Strategy::new(Locking::All, needs.scans_ledger(), Wait::Until(call.deadline));
        let (mut strategy, mut pauses) = (first(), 0);
        loop {
            let failure = match Round::new(context, session, &[call], &mut strategy).run().await {
                Ok(mut decided) => {
                    self.publish(&decided);
                    match decided.verdicts.pop().flatten().unwrap_or(Verdict::Unfinished) {
                        Verdict::Unfinished if Instant::now() < call.deadline => continue,
                        Verdict::Blocked(row) if Instant::now() < call.deadline => {
                            call.await_row(row);
                            continue;
                        }
                        verdict => return Ok((verdict, decided.scope)),
                    }
                }
                Err(failure) => failure,
            };
            telemetry::failed_attempt(failure.fault.kind == FaultKind::Conflict);
            match next_step(&failure, &mut strategy, pauses, session.dialect().has_row_locks()) {
                Next::Retry => {}
                Next::Fail(kind) => return Err(failure.fault.becomes(kind)),
                // We cannot replace this connection.
                _ if !failure.fault.is_transient()
                    || failure.fault.kind == FaultKind::Disconnected =>
                {
                    return Err(failure.fault);
                }
                Next::Pause | Next::Isolate { .. } => {
                    Delay::new(
                        context.database.settings.retry.pause(pauses).min(time_left(call.deadline)),
                    )
                    .await;
                    if Instant::now() >= call.deadline {
                        return Err(failure.fault.becomes(FaultKind::LockTimeout));
                    }
                    (strategy, pauses) = (first(), pauses + 1);
                }
            }
        }
    }

    /// Announces the new versions now, or at the commit if the transaction is a closure's.
    fn publish(&self, decided: &Decided) {
        let context = &self.0.context;
        if decided.scope == Scope::Own {
            decided.remember(context);
            return (context.announce)(&mut decided.versions());
        }
        closure::with_state(|state| {
            let announce = context.announce.clone();
            let versions: Vec<_> =
                decided.versions().map(|(name, version)| (name.clone(), version)).collect();
            state.after_commit.push(Box::new(move || {
                announce(&mut versions.iter().map(|(name, version)| (name, *version)));
            }));
        });
    }
}
