//! Describes a call to the scheduler: the rows that it needs, and its cost.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::call::Call;
use super::scheduler::{Job, Rows};
use crate::db::RowId;
use crate::rules::{HoldNeed, Needs};

/// How many rows of holds are remembered. Each hold counts as several more.
const REMEMBERED_ROWS: u64 = 1 << 20;

#[derive(Clone)]
struct ByRows;

impl Weighter<RowId, Arc<[RowId]>> for ByRows {
    fn weight(&self, _: &RowId, rows: &Arc<[RowId]>) -> u64 {
        rows.len() as u64 + 8
    }
}

/// The items of the holds that this process has been asked for. A call that acts on a hold names
/// only its key. These are hints: a wrong one can only make a call wait, or go out of turn.
pub struct Jobs(Cache<RowId, Arc<[RowId]>, ByRows>);

impl Jobs {
    pub fn new() -> Self {
        Self(Cache::with_weighter(1024, REMEMBERED_ROWS, ByRows))
    }

    pub fn describe(&self, call: Arc<Call>) -> Job<Arc<Call>> {
        let needs = call.command.needs();
        let (mut rows, knows_rows) = self.item_rows(needs);
        if knows_rows {
            call.hold_size.get_or_init(|| rows.len());
        }
        let cost = needs.cost(rows.len());
        rows.extend(needs.order().into_iter().chain([needs.key()]).map(RowId::of));
        rows.sort_unstable();
        Job {
            tenant: RowId::of(needs.tenant),
            rows,
            knows_rows,
            cost,
            deadline: call.deadline,
            call,
        }
    }

    /// The rows of the items that `needs` covers, and whether that is all of them.
    pub fn item_rows(&self, needs: Needs) -> (Rows, bool) {
        let mut rows: Rows = needs.items().map(RowId::of).collect();
        let Some(order) = needs.order().map(RowId::of) else {
            return (rows, true);
        };
        let held = self.0.get(&order);
        let knows_rows = held.is_some() || needs.hold == HoldNeed::Absent;
        let held = held.as_deref().unwrap_or_default();
        rows.extend_from_slice(held);
        rows.sort_unstable();
        rows.dedup();
        if knows_rows && rows.len() > held.len() {
            self.0.insert(order, rows.as_slice().into());
        }
        (rows, knows_rows)
    }
}
