//! What each verb means. Commands and facts go in, verdicts and changes come out.
//!
//! Nothing here knows of SQL, threads or the time of day, so each rule serves every backend and
//! every way of finishing a request. Three things are kept apart:
//!
//! - the [`Intent`] is what the caller asked, and what its key stands for;
//! - the [`Needs`] are what must be read to decide it, and all that the other layers know of it;
//! - the `Plan` is what it will do, which the ledger records and a replay returns.

mod candidates;
mod changes;
mod choice;
mod command;
mod counts;
mod facts;
mod fingerprint;
mod holds;
mod item;
mod kits;
mod limits;
mod needs;
mod order;
mod plan;
mod record;
mod retention;
mod returns;
mod state;
mod stock;
mod supply;
mod terms;
#[cfg(test)]
mod tests;

pub use candidates::Candidates;
pub use changes::{Changes, HoldChange, ItemChange, NewEntry};
pub use command::{Command, Intent, Lines, Options, Verb};
pub use facts::{
    Baseline, Facts, HoldRecord, HoldRow, KeyRecord, Missing, Recorded, TenantItem, TenantKey,
};
pub use item::ItemState;
pub use needs::{BULK_COST, HoldNeed, Needs};
pub use retention::{Checkpoint, EntryId, OrderFacts};
pub use terms::{Limit, Recipe, Sourcing, Terms};

use plan::{Plan, Stop};
use state::RoundState;

use foldhash::HashMap;

use crate::{Error, ItemKey, Receipt, Result};

/// What a request that succeeded gets back.
#[derive(Debug)]
pub struct Answer {
    pub receipt: Receipt,
    /// The lines of a bulk stocktake that were not recorded.
    pub refused: Vec<(ItemKey, Error)>,
    /// The items that it has created.
    pub created: Vec<ItemKey>,
    /// For a replay, the attempt that made the change, if it was an earlier one.
    pub made_by: Option<i64>,
    /// Whether this round has its entries.
    pub is_new: bool,
}

/// What becomes of one command, provided that the round's changes commit.
#[derive(Debug)]
pub enum Verdict {
    Accepted(Answer),
    Refused(Error),
    /// Refused after its payment. Its hold has been closed, so that the refusal is final.
    RefusedAndClosed(Error),
    /// It needs this item, whose row somebody else has locked.
    Blocked(TenantItem),
    /// Its facts are not all there yet.
    Unfinished,
}

impl Verdict {
    pub fn receipt(&self) -> Option<&Receipt> {
        match self {
            Self::Accepted(answer) => Some(&answer.receipt),
            _ => None,
        }
    }

    /// Whether it rests on changes of its own, as opposed to lapses that it met on its way.
    pub fn has_changes(&self) -> bool {
        match self {
            Self::Accepted(answer) => !answer.receipt.replayed,
            Self::RefusedAndClosed(_) | Self::Unfinished => true,
            Self::Refused(_) | Self::Blocked(_) => false,
        }
    }

    /// Whether the version guards and the index of keys prove this verdict right.
    ///
    /// The others (refusals, replays, shortfalls) hold only if the facts were fresh and whole.
    pub fn is_proved_by_commit(&self) -> bool {
        match self {
            Self::Accepted(Answer { receipt, refused, is_new, .. }) => {
                let covered = receipt.lines.iter().all(|line| line.shortfall == 0);
                covered && *is_new && refused.is_empty()
            }
            Self::Refused(_) | Self::RefusedAndClosed(_) => false,
            Self::Blocked(_) | Self::Unfinished => true,
        }
    }

    /// Call this once it is known whether a replay is really a repeat. It is not if the call has
    /// found its own commit, whose reply was lost.
    pub fn conclude(&mut self, command: &Command) {
        if let Some(error) = self.receipt().and_then(|it| holds::refuse_repeat(command, it)) {
            *self = Self::Refused(error);
        }
    }
}

/// Decides `commands` in order, each seeing the effects of those before it. The outcome stands only
/// if nothing is missing.
pub fn decide<'a>(facts: &Facts, commands: &[&'a Command]) -> (Vec<Verdict>, Changes<'a>, Missing) {
    let mut state = RoundState::new(facts, commands.len());
    // The later steps of an order must not overtake one that waits for a locked item.
    let mut blocked = HashMap::<_, TenantItem>::default();
    let verdicts = commands.iter().map(|command| {
        let order = (&command.tenant, command.order_key());
        let verdict = match blocked.get(&order) {
            Some(item) => Verdict::Blocked(item.clone()),
            None => verdict(&mut state, command),
        };
        if let Verdict::Blocked(item) = &verdict {
            blocked.insert(order, item.clone());
        }
        verdict
    });
    let verdicts = verdicts.collect();
    let (changes, missing) = state.finish();
    (verdicts, changes, missing)
}

fn verdict<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Verdict {
    if let Some(item) = state.locked_item(command) {
        return Verdict::Blocked(item);
    }
    if state.awaits_audit(command) {
        return Verdict::Unfinished;
    }
    match answer(state, command) {
        Ok(answer) => Verdict::Accepted(answer),
        Err(Stop::Locked(item)) => Verdict::Blocked(item),
        Err(Stop::Unread(items)) => {
            state.missing.unread.extend(items);
            Verdict::Unfinished
        }
        Err(Stop::Refused(error)) if holds::ends_order(command, &error) => {
            match holds::close(state, command) {
                Ok(()) => Verdict::RefusedAndClosed(error),
                Err(error) => Verdict::Refused(error),
            }
        }
        Err(Stop::Refused(error)) => Verdict::Refused(error),
    }
}

/// A used key comes first: a repeat gets its receipt even if the stock has run out since.
fn answer<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Answer, Stop> {
    let repeat = match state.key_record(&command.tenant, &command.key) {
        Some(first) if first.fingerprint == command.fingerprint => Some(first),
        Some(_) => return Err(Error::KeyReused { key: command.key.to_string() }.into()),
        None => {
            let first = holds::repeated_close(state, command);
            if first.as_ref().is_none_or(|first| first.fingerprint != command.fingerprint) {
                holds::check_expected(state, command)?;
            }
            first
        }
    };
    let (key, replayed, mut recorded, made_by) = match repeat {
        Some(first) => (first.key.to_string(), true, first.recorded, first.attempt),
        None => {
            let plan = plan(state, command)?;
            (command.key.as_str().to_owned(), false, state.carry_out(command, plan)?, None)
        }
    };
    let is_new = !replayed && !recorded.is_empty();
    let refused = counts::report(state, command, &mut recorded, replayed)?;
    let Recorded { lines, kits, created, .. } = recorded;
    Ok(Answer {
        refused,
        created,
        receipt: Receipt { key, replayed, lines, kits, hold: holds::report(state, command)? },
        made_by,
        is_new,
    })
}

fn plan<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Plan, Stop> {
    Ok(match &command.intent.verb {
        Verb::Create => stock::create(state, command)?,
        Verb::Delete => stock::delete(state, command)?,
        Verb::Take => stock::take(state, command)?,
        Verb::Restock | Verb::Adjust => stock::adjust(state, command)?,
        Verb::Transfer => stock::transfer(state, command)?,
        Verb::Backorder => stock::set_backorder_limit(state, command)?,
        Verb::DefineKit(recipe) => kits::define(state, command, recipe)?,
        Verb::RemoveLimit => limits::remove(state, command)?,
        Verb::Stocktake { counts, each, writes_all, .. } => {
            counts::stocktake(state, command, counts, *each, *writes_all)?
        }
        Verb::Repair => counts::repair(state, command)?,
        Verb::Return => returns::take_back(state, command)?,
        Verb::Reserve(duration) => holds::reserve(state, command, *duration)?,
        Verb::Confirm { late } => holds::confirm(state, command, *late)?,
        Verb::ConfirmPart(rest) => holds::confirm_part(state, command, *rest)?,
        Verb::Release => holds::release(state, command)?,
        Verb::Close => holds::close(state, command).map(|()| Plan::default())?,
        Verb::Extend(duration) => holds::renew(state, command, *duration, false)?,
        Verb::Renew(duration) => holds::renew(state, command, *duration, true)?,
        Verb::Allocate => holds::allocate(state, command)?,
        Verb::SafetyStock => stock::set_safety_stock(state, command)?,
        Verb::Resize => holds::resize(state, command)?,
        Verb::Sweep => holds::sweep(state, command)?,
    })
}
