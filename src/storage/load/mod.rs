//! Reads the facts that a round needs.
//!
//! A write is protected by its version guard, but a refusal only by the order of these reads. Holds
//! must agree with their items' versions. Keys and returns come after the items: read before them,
//! the key of the order that took the last unit could be missed, and its repeat told "sold out".

mod previews;

use foldhash::HashSet;

use super::baselines::Moment;
use super::holds::Holds;
use super::items::{self, Found};
use super::view::without;
use super::{Uncommitted, View, audit, lapses, ledger, probe};
use crate::HoldState;
use crate::db::{Dialect, Fault, FaultKind, Lock, RowId, Scope};
use crate::rules::{Facts, HoldNeed, HoldRecord, Missing, Needs, TenantItem, TenantKey};

/// How often to start again when an order turns out to have more rows than those that we locked.
const PASSES: usize = 4;

/// Which of the items' rows to lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    None,
    /// Those that are free. The others are reported as locked.
    Free,
    /// This one, waiting for it while holding no other; then those that are free.
    After(RowId),
    /// All, waiting for each, in an order that rules out deadlocks among Stockroom's writers.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadPlan {
    pub locking: Locking,
    /// Whether to read the requests' own keys. Without them, the unique index catches a repeat.
    pub keys: bool,
}

/// Gathers a round's facts: first what its needs name, and then what the rules find missing.
pub struct Loader<'l> {
    view: View<'l>,
    needs: &'l [Needs<'l>],
    plan: ReadPlan,
    /// Rows to lock beside those that the needs name.
    further: Vec<TenantItem>,
    /// Rows to lock if they are free.
    optional: Vec<TenantItem>,
    /// Candidates that were found locked without being chosen.
    skipped: Vec<TenantItem>,
    /// Counted items that the read of their baselines has not found, so there is nothing to lock.
    absent: HashSet<TenantItem>,
    /// The changes of the round's predecessor, if it has one.
    uncommitted: Option<Uncommitted>,
    /// Whether rows have been read since the keys were.
    has_old_keys: bool,
    pub facts: Facts,
}

impl<'l> Loader<'l> {
    /// `awaited` are rows that the calls have found locked, and now wait for.
    pub async fn start(
        view: View<'l>,
        needs: &'l [Needs<'l>],
        plan: ReadPlan,
        mut awaited: Vec<TenantItem>,
        uncommitted: Option<Uncommitted>,
    ) -> Result<Self, Fault> {
        if view.scope == Some(Scope::Savepoint) && !view.session.dialect().has_row_locks() {
            items::lock_database(view.session).await?;
        }
        awaited.extend(needs.iter().flat_map(|needs| view.memory.recipes.likely_rows(*needs)));
        let (optional, skipped, absent, facts) = Default::default();
        let mut loader = Self {
            view,
            needs,
            plan,
            further: awaited,
            optional,
            skipped,
            absent,
            uncommitted,
            has_old_keys: false,
            facts,
        };
        loader.read_baselines(|_, _| true).await?;
        loader.note_absences();
        loader.guess_sales().await?;
        loader.load().await?;
        loader.preview_likely_rows().await?;
        Ok(loader)
    }

    /// Adds what is `missing`, and says whether the facts have changed.
    pub async fn add(&mut self, missing: Missing) -> Result<bool, Fault> {
        let Missing { unread, chosen, chosen_if_free } = missing;
        if !unread.is_empty() {
            self.preview(&distinct(unread.into_iter()), &[]).await?;
            return Ok(true);
        }
        // Without locks, the version guard protects a choice.
        let has_chosen =
            self.plan.locking != Locking::None && chosen.len() + chosen_if_free.len() > 0;
        if has_chosen {
            self.further.extend(chosen);
            self.optional.extend(chosen_if_free.iter().cloned());
        } else if !self.has_new_keys().await? {
            return Ok(false);
        }
        self.load().await?;
        if let Some(locked) = chosen_if_free.iter().rfind(|it| self.facts.locked.contains(it)) {
            self.skip_locked_after(locked).await?;
        }
        Ok(true)
    }

    /// Finds the rows of the sales that returns act on, so that all are locked in one order.
    async fn guess_sales(&mut self) -> Result<(), Fault> {
        if self.plan.locking == Locking::All {
            let sales =
                distinct(self.needs.iter().filter(|it| it.returns).filter_map(|it| it.order()));
            let facts = Facts { keys: self.view.keys(&sales).await?, ..Facts::default() };
            self.further.extend(self.needs.iter().flat_map(|needs| sold_rows(*needs, &facts)));
        }
        Ok(())
    }

    /// Whether a request's key has been used since the keys were read, before the last rows.
    async fn has_new_keys(&mut self) -> Result<bool, Fault> {
        if !std::mem::take(&mut self.has_old_keys) {
            return Ok(false);
        }
        let keys = self.needs.iter().map(|needs| needs.key());
        let unused = distinct(keys.filter(|key| !self.facts.keys.contains_key(key)));
        Ok(!self.view.keys(&unused).await?.is_empty())
    }

    /// Reads everything anew but the previews and the baselines.
    async fn load(&mut self) -> Result<(), Fault> {
        let (needs, plan) = (self.needs, self.plan);
        let orders = distinct(needs.iter().filter_map(|needs| needs.order()));
        let mut holds = self.view.guess_holds(&orders).await?;
        for _ in 0..PASSES {
            let named = needs.iter().flat_map(|needs| needs.items());
            let names = distinct(named.chain(holds.items.keys().chain(&self.further).cloned()));
            let mut facts = self.read_items(&names).await?;
            let view = &mut self.view;
            read_keys(view, needs, plan, &mut facts).await?;

            let sold = needs.iter().flat_map(|needs| sold_rows(*needs, &facts));
            let unnamed: Vec<_> = sold.filter(|name| names.binary_search(name).is_err()).collect();
            if !unnamed.is_empty() {
                self.further.extend(unnamed);
                continue;
            }
            let is_new =
                |order| facts.keys.contains_key(order) && !holds.records.contains_key(order);
            let uncommitted = self.uncommitted.as_ref();
            if view.may_be_stale()
                || may_be_pruned(&holds)
                || !agree(&holds, &facts, uncommitted)
                || orders.iter().any(is_new)
            {
                holds = view.holds(&orders).await?;
            }
            // A successor has no lock to keep a hold from pruning, and is not told how one has changed.
            if uncommitted.is_some_and(|uncommitted| {
                may_be_pruned(&holds) || orders.iter().any(|it| uncommitted.changes_hold(it))
            }) {
                return Err(Fault::conflict());
            }
            if agree(&holds, &facts, uncommitted) {
                facts.holds = holds.records;
                facts.keep_lapses();
                let names = distinct(names.into_iter().chain(self.optional.iter().cloned()));
                read_the_rest(view, needs, &names, &mut facts).await?;
                self.keep(facts, names);
                return self.renew_baselines().await;
            }
        }
        Err(Fault::conflict())
    }

    async fn read_baselines(
        &mut self,
        is_wanted: fn(&Facts, &Moment) -> bool,
    ) -> Result<(), Fault> {
        for needs in self.needs {
            let moments = Vec::from_iter(needs.baselines().filter(|it| is_wanted(&self.facts, it)));
            if !moments.is_empty() {
                self.facts.baselines.extend(self.view.baselines(&moments).await?);
            }
        }
        Ok(())
    }

    /// Not in a host's snapshot, which may hide an item, nor beside requests that could find one
    /// through its hold.
    fn note_absences(&mut self) {
        if self.view.scope == Some(Scope::Own) && self.needs.iter().all(|it| it.scans_ledger()) {
            let moments = self.needs.iter().flat_map(|needs| needs.baselines());
            let unknown = moments.filter(|moment| !self.facts.baselines.contains_key(moment));
            self.absent = unknown.map(|(name, _)| name).collect();
            self.facts.baselines.keys().for_each(|(name, _)| _ = self.absent.remove(name));
        }
    }

    /// A sale that was recorded before a count's time may have committed while we waited for its row.
    async fn renew_baselines(&mut self) -> Result<(), Fault> {
        fn is_behind(facts: &Facts, moment: &Moment) -> bool {
            let read = facts.baselines.get(moment).zip(facts.items.get(&moment.0));
            read.is_some_and(|(baseline, row)| {
                !baseline.is_final && baseline.read.version < row.version
            })
        }
        self.read_baselines(is_behind).await?;
        match self.facts.baselines.keys().any(|moment| is_behind(&self.facts, moment)) {
            true => {
                Err(Fault::new(FaultKind::Restart, "the snapshot is older than a counted item"))
            }
            false => Ok(()),
        }
    }

    /// Replaces the facts by those read for `names`, and keeps what was read without locks.
    fn keep(&mut self, mut facts: Facts, names: Vec<TenantItem>) {
        facts.previews = std::mem::take(&mut self.facts.previews);
        facts.baselines = std::mem::take(&mut self.facts.baselines);
        facts.now = facts.now.max(self.facts.now);
        let is_tried =
            |name: &TenantItem| facts.items.contains_key(name) || names.binary_search(name).is_ok();
        facts.locked.extend(self.skipped.iter().filter(|name| !is_tried(name)).cloned());
        if facts.items.len() < names.len() {
            let absent = names
                .into_iter()
                .filter(|name| !facts.items.contains_key(name) && !facts.locked.contains(name));
            facts.previews.extend(absent.map(|name| (name, None)));
        }
        (self.facts, self.has_old_keys) = (facts, false);
    }

    async fn read_items(&mut self, names: &[TenantItem]) -> Result<Facts, Fault> {
        let (view, plan, mut facts) = (&mut self.view, self.plan, Facts::default());
        facts.items.reserve(names.len());
        let found = if plan.locking == Locking::None {
            // The commit checks the rows that it changes, but not those that a choice passes over.
            let trusts_memory =
                !plan.keys && self.needs.iter().all(|it| it.counters_only && !it.chooses());
            // Only PostgreSQL's write can check that no hold has lapsed since.
            let checks_lapses = view.session.dialect().writes_in_one_statement();
            let recall = |name| {
                let state = trusts_memory.then(|| view.memory.states.get(name))??;
                (checks_lapses || state.reserved == 0).then_some(state)
            };
            let mut unknown = Vec::new();
            for name in names {
                match recall(name) {
                    Some(state) => drop(facts.items.insert(name.clone(), state)),
                    None => unknown.push(name.clone()),
                }
            }
            let found = lapses::items(view.session, &unknown, view.memory).await?;
            facts.now = found.iter().map(|(_, row)| row.read_at).max().unwrap_or_default();
            found
        } else {
            let mut present = names.to_vec();
            present.retain(|name| !self.absent.contains(name));
            let mut found = lock_items(view, &present, plan.locking, &mut facts).await?;
            let optional = self.optional.iter().filter(|name| names.binary_search(name).is_err());
            found.extend(
                lock_items(view, &distinct(optional.cloned()), Locking::Free, &mut facts).await?,
            );
            // A hold's time starts, and runs out, by the clock as it was after the last wait.
            let now = found.iter().map(|(_, row)| row.read_at).max().unwrap_or_default();
            found.iter_mut().for_each(|(_, row)| row.read_at = now);
            facts.now = now;
            if plan.keys {
                view.check_not_lagging(&found).await?;
            }
            view.count_lapses(&mut found).await?;
            found
        };
        view.memory.recipes.learn(&found);
        facts.items.extend(found);
        if let Some(uncommitted) = &self.uncommitted {
            facts.items.extend(uncommitted.newer_than_read(names, |name| facts.items.get(name))?);
        }
        Ok(facts)
    }
}

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// Pruning changes no version, so a hold that has ended may go until we have locked its rows.
fn may_be_pruned(holds: &Holds) -> bool {
    holds.records.values().any(|hold| !matches!(hold.state, HoldState::Open | HoldState::Allocated))
}

/// Every change to a hold raises its items' versions, so equal versions mean current rows.
fn agree(holds: &Holds, facts: &Facts, uncommitted: Option<&Uncommitted>) -> bool {
    holds.items.iter().all(|(name, (_, version))| {
        let Some(item) = facts.items.get(name) else { return facts.locked.contains(name) };
        item.version == *version
            || uncommitted.is_some_and(|it| it.changes_version(name, *version, item.version))
    })
}

/// The rows of the order that a return acts on, if its terms may lead it to any of them.
fn sold_rows(needs: Needs, facts: &Facts) -> Vec<TenantItem> {
    let Some(order) = needs.order().filter(|_| needs.returns) else { return Vec::new() };
    match (facts.holds.get(&order), facts.keys.get(&order)) {
        (Some(hold), _) if !hold.terms.is_empty() => {
            hold.rows.iter().map(|row| order.item(&row.item)).collect()
        }
        (None, Some(sale)) if !sale.terms.is_empty() => {
            sale.recorded.changes().map(|(item, _)| order.item(&item)).collect()
        }
        _ => Vec::new(),
    }
}

/// Gives the rows that are ours to use, and notes in `facts` those that others have locked.
async fn lock_items(
    view: &mut View<'_>,
    names: &[TenantItem],
    locking: Locking,
    facts: &mut Facts,
) -> Result<Vec<Found>, Fault> {
    let (first, rest) = match locking {
        Locking::None | Locking::Free => (None, Lock::Skip),
        Locking::After(row) => (Some(row), Lock::Skip),
        Locking::All => (None, Lock::Wait),
    };
    if let Some(index) = first.and_then(|row| names.iter().position(|name| RowId::of(name) == row))
    {
        let found = view.lock(&names[index..=index], Lock::Wait).await?;
        if names.len() == 1 {
            return Ok(found);
        }
    }
    let mut found = view.lock(names, rest).await?;
    if rest == Lock::Skip && found.len() < names.len() && view.session.dialect().has_row_locks() {
        // A row that was left out is either locked or absent.
        let locked = items::rows(view.session, &without(names, &mut found), Lock::None).await?;
        facts.locked.extend(locked.into_iter().map(|(name, _)| name));
    }
    Ok(found)
}

async fn read_keys(
    view: &mut View<'_>,
    needs: &[Needs<'_>],
    plan: ReadPlan,
    facts: &mut Facts,
) -> Result<(), Fault> {
    let own = needs.iter().filter(|_| plan.keys).map(|needs| needs.key());
    let sales = needs.iter().filter(|needs| needs.returns).filter_map(|needs| needs.order());
    let keys = distinct(own.chain(sales));
    facts.keys = view.keys(&keys).await?;
    if view.may_be_stale() && !plan.keys {
        // An insert that meets its key would lock the gap before it.
        let own = distinct(needs.iter().map(|needs| needs.key()));
        facts.keys.extend(ledger::records(view.session, &own, Lock::None).await?);
    }
    Ok(())
}

/// What few rounds need.
async fn read_the_rest(
    view: &mut View<'_>,
    needs: &[Needs<'_>],
    names: &[TenantItem],
    facts: &mut Facts,
) -> Result<(), Fault> {
    let closer = |(order, hold): (&TenantKey, &HoldRecord)| {
        Some(TenantKey::new(&order.tenant, hold.closed_by.as_ref()?))
    };
    let closers = distinct(facts.holds.iter().filter_map(closer));
    facts.keys.extend(view.keys(&closers).await?);

    let (mut returned_lines, mut audited) = (Vec::new(), Vec::new());
    for needs in needs {
        if let Some(order) = needs.order().filter(|_| needs.returns) {
            let ids = needs
                .items()
                .chain(sold_rows(*needs, facts))
                .filter_map(|name| Some((facts.items.get(&name)?.id, name.item)));
            returned_lines
                .extend(ids.map(|(id, item)| ((id, order.key.clone()), (order.clone(), item))));
        }
        if needs.audit {
            audited.extend(needs.items());
        }
    }
    let returned =
        view.returned(&distinct(returned_lines.iter().map(|(line, _)| line.clone()))).await?;
    let sums =
        returned_lines.into_iter().filter_map(|(line, name)| Some((name, *returned.get(&line)?)));
    facts.returned = sums.collect();
    audit::for_repair(view, &distinct(audited.into_iter()), facts).await?;

    let creates_and_holds =
        needs.iter().any(|it| it.creates) && needs.iter().any(|it| it.hold != HoldNeed::No);
    let has_times = needs.iter().any(|it| it.scans_ledger());
    if (creates_and_holds || has_times) && facts.items.is_empty() {
        facts.now = items::now(view.session).await?;
    }
    // A creation needs no such check, as its own insert will meet the newer row.
    if view.scope == Some(Scope::Savepoint)
        && view.session.dialect() == Dialect::Postgres
        && !needs.iter().all(|needs| needs.creates)
    {
        let acted_on = needs.iter().filter(|needs| needs.hold == HoldNeed::Existing);
        let mut orders = distinct(acted_on.filter_map(|needs| needs.order()));
        orders.retain(|order| !facts.holds.contains_key(order) && !facts.keys.contains_key(order));
        let is_absent =
            |name: &&TenantItem| !facts.items.contains_key(*name) && !facts.locked.contains(*name);
        probe::absences(view.session, &Vec::from_iter(names.iter().filter(is_absent)), &orders)
            .await?;
    }
    Ok(())
}
