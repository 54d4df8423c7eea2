//! Describes a call to the scheduler: the rows that it needs, and its cost.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::call::Call;
use super::scheduler::{Rows, Submission};
use crate::db::RowId;
use crate::rules::{HoldNeed, Needs};
use crate::storage::Memory;

/// How many rows of holds are remembered. Each hold counts as several more.
const REMEMBERED_ROWS: u64 = 1 << 20;

#[derive(Clone)]
struct ByRows;

impl Weighter<RowId, Arc<[RowId]>> for ByRows {
    fn weight(&self, _: &RowId, rows: &Arc<[RowId]>) -> u64 {
        rows.len() as u64 + 8
    }
}

/// Hints of the rows that calls do not name. A wrong one can only make a call wait, or go out of
/// turn.
pub struct Submissions {
    /// The items of the holds that this process has been asked for.
    holds: Cache<RowId, Arc<[RowId]>, ByRows>,
    memory: Arc<Memory>,
}

impl Submissions {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { holds: Cache::with_weighter(1024, REMEMBERED_ROWS, ByRows), memory }
    }

    pub fn describe(&self, call: Arc<Call>) -> Submission<Arc<Call>> {
        let needs = call.command.needs();
        let (mut rows, knows_rows) = self.item_rows(needs);
        if knows_rows || needs.hold != HoldNeed::Existing {
            call.hold_size.get_or_init(|| rows.len());
        }
        let cost = needs.cost(rows.len());
        rows.extend(needs.order().into_iter().chain([needs.key()]).map(RowId::of));
        // Those who want the same seats share a batch. This is no real row, so it is never locked.
        rows.extend(needs.candidates().next().map(|item| RowId::of((item, "first"))));
        rows.sort_unstable();
        Submission {
            tenant: RowId::of(needs.tenant),
            rows,
            knows_rows,
            may_pipeline: needs.may_pipeline() && !call.is_in_doubt(),
            cost,
            deadline: call.deadline,
            call,
        }
    }

    /// The rows of the items that `needs` covers, and whether that is all of them.
    pub fn item_rows(&self, needs: Needs) -> (Rows, bool) {
        let parts = self.memory.recipes.likely_rows(needs);
        let mut rows: Rows =
            needs.items().chain(needs.preferred_items()).chain(parts).map(RowId::of).collect();
        let order = needs.order().map(RowId::of);
        let held = order.and_then(|order| self.holds.get(&order));
        let knows_rows = !needs.chooses() && (held.is_some() || needs.hold != HoldNeed::Existing);
        let held = held.as_deref().unwrap_or_default();
        rows.extend(held);
        rows.sort_unstable();
        rows.dedup();
        if let Some(order) = order.filter(|_| knows_rows && rows.len() > held.len()) {
            self.holds.insert(order, rows.as_slice().into());
        }
        (rows, knows_rows)
    }
}
