//! One attempt at a group of calls: load, decide, apply, commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use foldhash::HashMap;

use super::Context;
use super::call::{Call, SentCommit};
use super::host_rows::{self, Applied, Written};
use super::pipeline::{FromPredecessor, Links};
use super::recovery::{Failure, Stage, Strategy};
use crate::db::{Fault, FaultKind, Guard, RowId, Scope, Session};
use crate::rules::{self, Changes, Facts, ItemChange, TenantItem, Verdict};
use crate::storage::{self, Loader, Locking, View, WriteMode, ledger, probe};
use crate::telemetry;

/// How often a round may decide anew, with more rows to choose from or with those that it chose.
const PASSES: usize = 32;

/// A round that went through.
pub struct Decided {
    /// One for each call, except those that had timed out by the time that it had its rows.
    pub verdicts: Vec<Option<Verdict>>,
    /// The items that it read or changed.
    pub items: Vec<ItemChange>,
    pub scope: Scope,
    /// The versions in the receipts of earlier commits, which may never have been announced.
    replayed: Vec<(TenantItem, i64)>,
}

impl Decided {
    /// The items' versions that may be new to the cache and the observer.
    pub fn versions(&self) -> impl Iterator<Item = (&TenantItem, i64)> {
        let changed = self.items.iter().filter(|it| it.is_changed() && !it.name.item.is_limit());
        let replayed = self.replayed.iter().map(|(name, version)| (name, *version));
        changed.map(|item| (&item.name, item.state.version)).chain(replayed)
    }

    /// Keeps the committed states, for the rounds that follow.
    pub fn remember(&self, context: &Context) {
        for item in self.items.iter().filter(|_| self.scope == Scope::Own) {
            if let Some(state) =
                if item.is_changed() { Some(&item.state) } else { item.seen.as_ref() }
            {
                context.memory.states.insert(item.name.clone(), state.clone());
            }
        }
    }
}

struct Decision<'r> {
    verdicts: Vec<Option<Verdict>>,
    changes: Changes<'r>,
    facts: Facts,
}

pub struct Round<'r> {
    context: &'r Context,
    session: &'r mut dyn Session,
    calls: &'r [&'r Call],
    /// The round turns on the reading of keys if it finds that it needs them.
    strategy: &'r mut Strategy,
    links: Links,
    /// `None` until a transaction has begun.
    scope: Option<Scope>,
    stage: Stage,
    /// Set just before the commit goes out.
    sent: Option<Arc<SentCommit>>,
}

impl<'r> Round<'r> {
    pub fn new(
        context: &'r Context,
        session: &'r mut dyn Session,
        calls: &'r [&'r Call],
        strategy: &'r mut Strategy,
    ) -> Self {
        let (links, stage) = (Links::default(), Stage::Read);
        Self { context, session, calls, strategy, links, scope: None, stage, sent: None }
    }

    pub fn linked(self, links: Links) -> Self {
        Self { links, ..self }
    }

    pub async fn run(mut self) -> Result<Decided, Failure> {
        let started = Instant::now();
        let outcome = self.attempt().await;
        let scope = self.scope.unwrap_or(Scope::Own);
        let Decision { mut verdicts, changes, facts } = outcome.map_err(|fault| {
            if let Some(sent) = self.sent.as_ref().filter(|_| fault.kind != FaultKind::InDoubt) {
                sent.has_failed.store(true, SeqCst);
            }
            Failure { fault, stage: self.stage, scope }
        })?;
        if let Some(successor) = self.links.successor.take() {
            successor.send_commit();
        }
        if self.sent.is_some() {
            telemetry::commit(started.elapsed());
        }
        let mut replayed = Vec::new();
        for (call, verdict) in self.calls.iter().zip(&verdicts) {
            let receipt = verdict.as_ref().and_then(Verdict::receipt).filter(|it| it.replayed);
            let lines = receipt.into_iter().flat_map(|receipt| &receipt.lines);
            replayed.extend(lines.map(|line| (call.command.item(&line.item), line.version)));
        }
        if self.strategy.read.keys {
            self.settle_doubts(&mut verdicts, &changes, &facts);
        }
        for (index, fault) in &self.strategy.rejected {
            verdicts[*index] = Some(Verdict::Refused(self.calls[*index].error(fault.clone())));
        }
        Ok(Decided { verdicts, items: changes.items, scope, replayed })
    }

    async fn attempt(&mut self) -> Result<Decision<'r>, Fault> {
        let mut unguarded = None;
        let has_host_rows = self.calls.iter().any(|call| !call.host_rows.is_empty());
        if self.strategy.read.locking == Locking::None
            && self.links.predecessor.is_none()
            && (!self.strategy.read.keys || self.strategy.expects_no_writes)
            && self.session.dialect().writes_in_one_statement()
            && (!has_host_rows || self.strategy.expects_no_writes)
        {
            unguarded = self.decide().await?;
        }
        if let Some(mut decision) = unguarded.take_if(|it| {
            it.changes.is_empty() || !has_host_rows && storage::fits_one_statement(&it.changes)
        }) {
            if !decision.changes.is_empty() {
                let attempt = fastrand::i64(..);
                self.note_commit(&decision, attempt)?;
                let written = self.write(&mut decision.changes, attempt, WriteMode::AndCommit);
                written.await.map_err(Fault::at_commit)?;
            }
            return Ok(decision);
        }

        if self.session.in_transaction()? {
            // Its end will be no commit.
            (self.scope, self.links.successor) = (Some(Scope::Savepoint), None);
        }
        let guard =
            Guard::begin(&self.context.database.pool, self.session, self.strategy.wait).await?;
        self.scope = Some(guard.scope());
        match self.in_transaction(&guard, unguarded).await {
            Ok(decision) if decision.changes.is_empty() => {
                guard.roll_back(self.session, Ok(decision)).await
            }
            outcome => {
                guard.finish(self.session, outcome).await.map_err(|it| self.if_swallowed(it))
            }
        }
    }

    /// A batch writer that has ignored an error shows only now. It takes a savepoint to find its row.
    fn if_swallowed(&mut self, fault: Fault) -> Fault {
        if !fault.is_failed_transaction()
            || std::mem::replace(&mut self.strategy.expects_bad_rows, true)
        {
            return fault;
        }
        self.stage = Stage::Withdrawn;
        fault.becomes(FaultKind::Conflict)
    }

    async fn in_transaction(
        &mut self,
        guard: &Guard,
        mut decision: Option<Decision<'r>>,
    ) -> Result<Decision<'r>, Fault> {
        let mut decision = loop {
            match decision {
                Some(decision) => break decision,
                None => decision = self.decide().await?,
            }
        };
        // A plain refusal leaves the host's transaction as it was, and so settles no lapse.
        if self.scope == Some(Scope::Savepoint)
            && !decision.verdicts.iter().flatten().any(Verdict::has_changes)
        {
            decision.changes = Changes::default();
        }
        if decision.changes.is_empty() {
            return Ok(decision);
        }
        self.stage = Stage::Write;
        if let Locking::After(_) = self.strategy.read.locking {
            // The long wait was for that row alone.
            guard.stop_waiting(self.session).await?;
        }
        if self.strategy.expects_duplicates {
            probe::uncommitted_duplicates(self.session, &decision.changes).await?;
        }
        let write = if self.strategy.read.locking == Locking::None {
            WriteMode::Unlocked
        } else {
            WriteMode::Locked
        };
        let attempt = fastrand::i64(..);
        self.write(&mut decision.changes, attempt, write).await?;
        if let Err(fault) = self.write_host_rows(&decision.verdicts).await {
            if matches!(fault.kind, FaultKind::Other | FaultKind::InDoubt) {
                self.stage = Stage::HostRows;
            }
            if fault.kind != FaultKind::InDoubt {
                return Err(fault);
            }
            // A writer has ended the transaction. Unless it is known to be undone, it may be
            // committed.
            if ledger::has_attempt(self.session, &decision.changes, attempt)
                .await
                .is_ok_and(|has| !has)
            {
                return Err(fault.becomes(FaultKind::Other));
            }
            let _ = self.note_commit(&decision, attempt);
            return Err(fault);
        }
        self.note_commit(&decision, attempt)?;
        Ok(decision)
    }

    async fn write(
        &mut self,
        changes: &mut Changes<'_>,
        attempt: i64,
        mut mode: WriteMode,
    ) -> Result<(), Fault> {
        storage::insert_items(self.session, changes).await?;
        if let Some(successor) = &mut self.links.successor {
            successor.send_states(changes);
        }
        if let Some(predecessor) = self.links.predecessor.take() {
            storage::write_ahead(self.session, changes, attempt).await?;
            predecessor.wait_for_commit()?;
            mode = WriteMode::AfterWriteAhead;
        }
        storage::apply(self.session, changes, attempt, mode).await
    }

    /// These come after the stock, whose guards and keys have then shown that the requests are new.
    async fn write_host_rows(&mut self, verdicts: &[Option<Verdict>]) -> Result<(), Fault> {
        let mut applied = Vec::new();
        for (index, (call, verdict)) in self.calls.iter().zip(verdicts).enumerate() {
            if let Some(Verdict::Accepted(answer)) = verdict
                && answer.is_new
                && !call.host_rows.is_empty()
            {
                applied.push(Applied { index, receipt: &answer.receipt, rows: &call.host_rows });
            }
        }
        if applied.is_empty() {
            return Ok(());
        }
        match host_rows::write(self.session, &applied, self.strategy.expects_bad_rows).await? {
            Written::All => return Ok(()),
            Written::Rejected(rejected) => self.strategy.rejected.extend(rejected),
            Written::NeedsSavepoint => self.strategy.expects_bad_rows = true,
        }
        self.stage = Stage::Withdrawn;
        Err(Fault::new(FaultKind::Conflict, "a neighbour's row has failed"))
    }

    /// Gives `None`, and asks for the keys to be read, if the commit would not prove the verdicts.
    async fn decide(&mut self) -> Result<Option<Decision<'r>>, Fault> {
        let Context { database, memory, .. } = self.context;
        let needs: Vec<_> = self.calls.iter().map(|call| call.command.needs()).collect();
        let view = View { session: self.session, scope: self.scope, database, memory };
        let awaited = match self.strategy.read.locking {
            Locking::None | Locking::Free => Vec::new(),
            _ => self.calls.iter().filter_map(|call| call.awaited()).collect(),
        };
        let predecessor = self.links.predecessor.as_ref();
        let uncommitted = predecessor.map(FromPredecessor::wait_for_states).transpose()?;
        let mut loader =
            Loader::start(view, &needs, self.strategy.read, awaited, uncommitted).await?;
        for _ in 0..PASSES {
            // A wait for a row may outlast some of the deadlines.
            let mut live: Vec<_> = self
                .calls
                .iter()
                .map(|call| (!call.is_answered()).then_some(&call.command))
                .collect();
            self.strategy.rejected.iter().for_each(|(index, _)| live[*index] = None);
            let (verdicts, changes, missing) =
                rules::decide(&loader.facts, &Vec::from_iter(live.iter().flatten().copied()));
            if missing.unread.is_empty() {
                let is_proved = verdicts.iter().all(Verdict::is_proved_by_commit);
                // Only its own commit shows a successor that its facts were right.
                if self.links.predecessor.is_some() && (!is_proved || changes.is_empty()) {
                    return Err(Fault::conflict());
                }
                if !is_proved && !std::mem::replace(&mut self.strategy.read.keys, true) {
                    return Ok(None);
                }
            }
            if !loader.add(missing).await? {
                // Or a later step of an order could overtake one that waits for a row.
                self.links.successor.take_if(|_| !loader.facts.locked.is_empty());
                let mut verdicts = verdicts.into_iter();
                let verdicts =
                    live.iter().map(|command| command.and_then(|_| verdicts.next())).collect();
                return Ok(Some(Decision { verdicts, changes, facts: loader.facts }));
            }
        }
        Err(Fault::conflict())
    }

    /// Makes sure that no call in the commit can be told "nothing was written".
    fn note_commit(
        &mut self,
        Decision { verdicts, changes, .. }: &Decision,
        attempt: i64,
    ) -> Result<(), Fault> {
        let guard = |item: &ItemChange| (RowId::of(&item.name), item.seen_version());
        let guards = changes.changed_items().map(guard).collect();
        let sent =
            self.sent.insert(Arc::new(SentCommit { attempt, guards, has_failed: false.into() }));
        let mut may_send = true;
        for (call, verdict) in self.calls.iter().zip(verdicts) {
            // A replay of an earlier commit does not depend on this one.
            if let Some(Verdict::Accepted(answer)) = verdict
                && answer.made_by.is_none()
            {
                may_send &= call.may_send(sent, !answer.receipt.replayed);
            }
        }
        self.stage = if may_send { Stage::Write } else { Stage::Withdrawn };
        may_send
            .then_some(())
            .ok_or_else(|| Fault::new(FaultKind::Conflict, "a call has timed out"))
    }

    fn settle_doubts(&self, verdicts: &mut [Option<Verdict>], changes: &Changes, facts: &Facts) {
        let mut versions: Option<HashMap<_, _>> = None;
        // Many calls share a commit, which may have many items.
        let mut known = HashMap::default();
        let mut is_past = |commit: &SentCommit| {
            let versions = versions.get_or_insert_with(|| {
                let previews =
                    facts.previews.iter().filter_map(|(name, row)| Some((name, row.as_ref()?)));
                let rows = previews.chain(changes.items.iter().map(|it| (&it.name, &it.state)));
                rows.map(|(name, row)| (RowId::of(name), row.version)).collect()
            });
            let has_moved = |(row, expected): &(RowId, i64)| {
                versions.get(row).is_some_and(|now| now > expected)
            };
            *known.entry(commit.attempt).or_insert_with(|| commit.guards.iter().any(has_moved))
        };
        for (call, verdict) in self.calls.iter().zip(verdicts) {
            if let Some(verdict) = verdict {
                call.settle_doubts(verdict, &mut is_past);
                verdict.conclude(&call.command);
            }
        }
    }
}
