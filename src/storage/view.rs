//! Reads the latest state of rows, even from inside a host's old MySQL snapshot.
//!
//! There a plain read is stale, and a locking one also locks the gaps beside its rows until the
//! host's transaction ends, which blocks other orders. So what is committed is read on a second
//! connection, what the transaction has written is read on its own, and only rows that exist are
//! locked. Locking reads are the last resort, when the pool has no connection to spare.

use std::sync::Arc;

use foldhash::HashMap;

use super::baselines::{self, Moment};
use super::feed::runs;
use super::holds::{self, Holds};
use super::items::{self, Found};
use super::returns::{self, OrderLine};
use super::{Memory, lapses, ledger, probe};
use crate::db::{Database, Dialect, Fault, FaultKind, Job, Lock, Scope, Session, SqlFuture};
use crate::rules::{Baseline, ItemState, KeyRecord, TenantItem, TenantKey};

pub struct View<'v> {
    pub session: &'v mut dyn Session,
    /// `None` outside a transaction.
    pub scope: Option<Scope>,
    pub database: &'v Arc<Database>,
    pub memory: &'v Arc<Memory>,
}

impl View<'_> {
    /// PostgreSQL needs none of this, as it refuses to lock a row that is newer than the snapshot.
    pub(super) fn may_be_stale(&self) -> bool {
        self.scope == Some(Scope::Savepoint) && self.session.dialect() == Dialect::Mysql
    }

    /// Whether a read without a lock sees all that is committed.
    pub(super) async fn sees_latest(&mut self) -> Result<bool, Fault> {
        Ok(match (self.scope, self.session.dialect()) {
            (Some(Scope::Savepoint), Dialect::Postgres) => {
                !probe::keeps_snapshot(self.session).await?
            }
            _ => !self.may_be_stale(),
        })
    }

    /// Runs `read` on a second connection. Gives `None` if that cannot be done.
    async fn committed<A: Send + Sync + 'static, T: Send + 'static>(
        &mut self,
        arguments: A,
        read: for<'a> fn(&'a mut dyn Session, &'a A) -> SqlFuture<'a, T>,
    ) -> Option<T> {
        let mut second = self.database.beside(self.session)?;
        second.read(Job::new(arguments, read)).await.ok()
    }

    async fn committed_holds(&mut self, orders: &[TenantKey]) -> Option<Holds> {
        self.committed(orders.to_vec(), |it, orders| Box::pin(holds::read(it, orders, Lock::None)))
            .await
    }

    /// Locks the rows of `names`, which are sorted.
    pub(super) async fn lock(
        &mut self,
        names: &[TenantItem],
        lock: Lock,
    ) -> Result<Vec<Found>, Fault> {
        if !self.may_be_stale() || lock == Lock::Skip {
            return items::rows(self.session, names, lock).await;
        }
        let ids = &self.memory.ids;
        let learn =
            |rows: Vec<Found>| rows.into_iter().for_each(|(name, row)| ids.insert(name, row.id));
        let unknown: Vec<_> =
            names.iter().filter(|name| !ids.contains_key(*name)).cloned().collect();
        learn(items::rows(self.session, &unknown, Lock::None).await?);
        let known: Vec<_> = names.iter().filter_map(|name| ids.get(name)).collect();
        let mut found = items::lock_by_id(self.session, &known, lock).await?;
        // An id may be that of an insert that was rolled back, and since used for another item.
        found.retain(|(name, _)| names.binary_search(name).is_ok());

        let mut missing = without(names, &mut found);
        if missing.is_empty() {
            return Ok(found);
        }
        let mut existing = match self
            .committed(missing.clone(), |it, names| Box::pin(items::rows(it, names, Lock::None)))
            .await
        {
            Some(rows) => rows,
            None => return Ok([found, items::rows(self.session, &missing, lock).await?].concat()),
        };
        missing = without(&missing, &mut existing);
        existing.extend(items::rows(self.session, &missing, Lock::None).await?);
        let existing: Vec<_> = existing.iter().map(|(_, row)| row.id).collect();
        let locked = items::lock_by_id(self.session, &existing, lock).await?;
        learn(locked.clone());
        Ok([found, locked].concat())
    }

    /// The latest rows of `names`, and those of `skus` at all locations, without their locks.
    pub(super) async fn preview(
        &mut self,
        names: &[TenantItem],
        skus: &[TenantItem],
    ) -> Result<Vec<Found>, Fault> {
        let memory = self.memory;
        let mut rows = read_unlocked(self.session, names, skus, memory).await?;
        if self.sees_latest().await? {
            return Ok(rows);
        }
        match self
            .committed(
                (names.to_vec(), skus.to_vec(), memory.clone()),
                |it, (names, skus, memory)| Box::pin(read_unlocked(it, names, skus, memory)),
            )
            .await
        {
            Some(committed) => rows.extend(committed),
            None => {
                let mut locked = self.lock(names, Lock::Wait).await?;
                self.count_lapses(&mut locked).await?;
                rows.extend(locked);
            }
        }
        // Of two reads of a row the later one in the list counts, so that must be the newer.
        rows.sort_by_key(|(_, row)| (row.id, row.version));
        Ok(rows)
    }

    /// Of two for one moment, the later in the list is the newer.
    pub(super) async fn baselines(
        &mut self,
        moments: &[Moment],
    ) -> Result<Vec<(Moment, Baseline)>, Fault> {
        let (mut found, incomplete) = baselines::read(self.session, moments).await?;
        if self.may_be_stale() && !moments.is_empty() {
            for run in incomplete {
                runs::check_visible(self.session, run).await?;
            }
            found.extend(
                self.committed(moments.to_vec(), |it, moments| {
                    Box::pin(baselines::read(it, moments))
                })
                .await
                .into_iter()
                .flat_map(|(committed, _)| committed),
            );
            found.sort_by_key(|(_, it)| (it.read.id, it.read.version));
        }
        Ok(found)
    }

    /// Fails if a Galera node that lags has given us old rows. Asking makes it catch up.
    pub(super) async fn check_not_lagging(&mut self, locked: &[Found]) -> Result<(), Fault> {
        if !self.may_be_stale() || !self.database.pool.is_galera() || locked.is_empty() {
            return Ok(());
        }
        let versions: HashMap<_, _> =
            locked.iter().map(|(name, row)| (name, row.version)).collect();
        let mut names: Vec<_> = locked.iter().map(|(name, _)| name.clone()).collect();
        names.sort_unstable();
        let is_current = match self
            .committed(names, |it, names| Box::pin(items::rows(it, names, Lock::None)))
            .await
        {
            Some(rows) => rows.iter().all(|(name, row)| versions.get(name) >= Some(&row.version)),
            // A transaction of ours has caught up at its start.
            None => crate::db::closure::is_running() || !self.session.is_callers(),
        };
        is_current
            .then_some(())
            .ok_or_else(|| Fault::new(FaultKind::Restart, "the node may lag behind its cluster"))
    }

    /// Sets `lapsed` in rows that we have locked.
    pub(super) async fn count_lapses(&mut self, locked: &mut [Found]) -> Result<(), Fault> {
        let mut states: Vec<_> =
            locked.iter_mut().map(|(_, it)| it).filter(|it| it.reserved > 0).collect();
        if !self.may_be_stale() || states.is_empty() {
            return lapses::count(self.session, &mut states, Lock::None).await;
        }
        let copies: Vec<ItemState> = states.iter().map(|state| (*state).clone()).collect();
        let Some(committed) =
            self.committed(copies, |it, copies| Box::pin(counted(it, copies.clone()))).await
        else {
            return lapses::count(self.session, &mut states, Lock::Latest).await;
        };
        let (mut written, mut unsure) = (Vec::new(), Vec::new());
        for (state, committed) in states.into_iter().zip(committed) {
            match committed {
                _ if committed.version == state.version => state.lapsed = committed.lapsed,
                // This transaction has written the item, so neither connection sees all its holds.
                ItemState { lapsed: 0, .. } => written.push(state),
                _ => unsure.push(state),
            }
        }
        let own =
            counted(self.session, written.iter().map(|state| (*state).clone()).collect()).await?;
        unsure.extend(
            written.into_iter().zip(own).filter(|(_, own)| own.lapsed > 0).map(|(it, _)| it),
        );
        lapses::count(self.session, &mut unsure, Lock::Latest).await
    }

    pub(super) async fn keys(
        &mut self,
        keys: &[TenantKey],
    ) -> Result<HashMap<TenantKey, KeyRecord>, Fault> {
        let mut records = ledger::records(self.session, keys, Lock::None).await?;
        if self.may_be_stale() && records.len() < keys.len() {
            records.extend(
                match self
                    .committed(keys.to_vec(), |it, keys| {
                        Box::pin(ledger::records(it, keys, Lock::None))
                    })
                    .await
                {
                    Some(committed) => committed,
                    None => ledger::records(self.session, keys, Lock::Latest).await?,
                },
            );
        }
        Ok(records)
    }

    /// The units returned so far of each of `lines`.
    pub(super) async fn returned(
        &mut self,
        lines: &[OrderLine],
    ) -> Result<HashMap<OrderLine, i64>, Fault> {
        let mut sums = HashMap::default();
        if lines.is_empty() {
            return Ok(sums);
        }
        let mut returns = returns::read(self.session, lines, Lock::None).await?;
        if self.may_be_stale() {
            returns.extend(
                match self
                    .committed(lines.to_vec(), |it, lines| {
                        Box::pin(returns::read(it, lines, Lock::None))
                    })
                    .await
                {
                    Some(committed) => committed,
                    None => returns::read(self.session, lines, Lock::Latest).await?,
                },
            );
        }
        returns.into_iter().for_each(|((line, _), units)| *sums.entry(line).or_default() += units);
        Ok(sums)
    }

    /// The holds as they were at some time. That is enough to tell which items to lock.
    pub(super) async fn guess_holds(&mut self, orders: &[TenantKey]) -> Result<Holds, Fault> {
        // Our first plain read would fix the snapshot, which is best left until we have the rows.
        let committed = match self.may_be_stale() && !orders.is_empty() {
            true => self.committed_holds(orders).await,
            false => None,
        };
        match committed {
            Some(holds) => Ok(holds),
            None => holds::read(self.session, orders, Lock::None).await,
        }
    }

    pub(super) async fn holds(&mut self, orders: &[TenantKey]) -> Result<Holds, Fault> {
        if !self.may_be_stale() || orders.is_empty() {
            return holds::read(self.session, orders, Lock::None).await;
        }
        let Some(committed) = self.committed_holds(orders).await else {
            return holds::read(self.session, orders, Lock::Wait).await;
        };
        let mut rows = Vec::new();
        for holds in [committed, holds::read(self.session, orders, Lock::None).await?] {
            for (order, hold) in &holds.records {
                rows.extend(
                    hold.rows
                        .iter()
                        .map(|row| (order.clone(), holds.items[&order.item(&row.item)].0)),
                );
            }
        }
        rows.sort_unstable();
        rows.dedup();
        holds::lock_rows(self.session, &rows).await
    }
}

/// Those of `names` that are not among `found`, which it sorts.
pub(super) fn without(names: &[TenantItem], found: &mut [Found]) -> Vec<TenantItem> {
    found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let is_missing = |name: &&TenantItem| found.binary_search_by(|row| row.0.cmp(name)).is_err();
    names.iter().filter(is_missing).cloned().collect()
}

async fn read_unlocked(
    session: &mut dyn Session,
    names: &[TenantItem],
    skus: &[TenantItem],
    memory: &Memory,
) -> Result<Vec<Found>, Fault> {
    let mut rows = lapses::items(session, names, memory).await?;
    rows.extend(lapses::at_all_locations(session, skus, memory).await?);
    Ok(rows)
}

async fn counted(
    session: &mut dyn Session,
    mut states: Vec<ItemState>,
) -> Result<Vec<ItemState>, Fault> {
    // An item that this session cannot see is left as it is, and must not pass for one that it can.
    states.iter_mut().for_each(|state| state.version = 0);
    lapses::count(session, &mut Vec::from_iter(&mut states), Lock::None).await?;
    Ok(states)
}
