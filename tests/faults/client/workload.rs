//! Makes up requests: every verb, mostly on a few items that keep running out.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use crate::history::{Ask, Call, CallId, Item, Outcome, Row, Verb};

pub const HOT: Range<Item> = 0..6;

/// The items that always exist, the hot ones among them.
pub const LASTING: Range<Item> = 0..400;

/// These are deleted and created all the time.
pub const FLEETING: Range<Item> = 400..408;

/// How many of its past calls a workload remembers of each kind.
const MEMORY: usize = 32;

/// The requests of one thread, which refer only to orders and holds that it was told exist.
pub struct Workload {
    pub rng: Rng,
    sales: VecDeque<Ask>,
    holds: VecDeque<Ask>,
    /// Requests to make again, whatever became of them.
    repeats: VecDeque<Ask>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            sales: VecDeque::new(),
            holds: VecDeque::new(),
            repeats: VecDeque::new(),
        }
    }

    pub fn next(&mut self, id: CallId) -> Ask {
        if self.rng.u8(..10) == 0
            && let Some(repeat) = self.repeats.pop_back()
        {
            return repeat;
        }
        let (item, fleeting) = (self.item(), self.rng.u32(FLEETING));
        let (verb, lines) = match self.rng.u8(..100) {
            0..16 => (Verb::Restock, self.lines(7)),
            16..18 => (Verb::Adjust, vec![(item, [-2, 3][self.rng.usize(..2)])]),
            18 => (Verb::Backorder, vec![(item, self.rng.i64(0..4))]),
            19..22 => (Verb::Transfer, vec![(item, self.rng.i64(1..4))]),
            22 => (Verb::Create, vec![(fleeting, 3)]),
            23 => (Verb::Delete, vec![(fleeting, 0)]),
            24 => (Verb::Take, vec![(item, 1), (fleeting, 1)]),
            // It adds up the item's whole ledger.
            25 if self.rng.u8(..10) == 0 => (Verb::Repair, vec![(item, 0)]),
            26..29 if let Some(sale) = self.sales.pop_front() => {
                (Verb::Return(sale.key.unwrap()), sale.lines)
            }
            29..35 => (Verb::Reserve(self.millis()), self.lines(2)),
            35..43 if let Some(hold) = self.holds.pop_front() => self.act_on(hold),
            _ => (Verb::Take, self.lines(3)),
        };
        let keyed = matches!(verb, Verb::ConfirmPart(_)) || self.rng.u8(..4) > 0;
        let key = keyed.then(|| format!("key-{id}"));
        Ask { verb, lines, key }
    }

    pub fn learn(&mut self, call: &Call) {
        let Some(ask) = call.repeat() else { return };
        match (&call.outcome, &ask.verb) {
            (Outcome::Receipt { .. }, Verb::Take) => remember(&mut self.sales, ask.clone()),
            (Outcome::Receipt { .. }, Verb::Reserve(_)) => remember(&mut self.holds, ask.clone()),
            _ => {}
        }
        if !call.outcome.is_answer() || self.rng.u8(..16) == 0 {
            remember(&mut self.repeats, ask);
        }
    }

    pub fn item(&mut self) -> Item {
        let items = if self.rng.u8(..3) > 0 { HOT } else { LASTING };
        self.rng.u32(items)
    }

    pub fn row(&mut self) -> Option<Row> {
        match self.rng.u8(..100) {
            0 => Some(Row::BreaksConstraint),
            1 => Some(Row::Panics),
            2..60 => Some(Row::Good),
            _ => None,
        }
    }

    fn act_on(&mut self, hold: Ask) -> (Verb, Vec<(Item, i64)>) {
        let (key, first) = (hold.key.clone().unwrap(), hold.lines[0].0);
        // Sometimes it is kept, so that a second request meets a hold that is closed.
        if self.rng.u8(..3) == 0 {
            self.holds.push_front(hold);
        }
        match self.rng.u8(..8) {
            0 => (Verb::ConfirmOrTake(key), Vec::new()),
            1 => (Verb::ConfirmPart(key), vec![(first, 1)]),
            2 => (Verb::Extend(key, self.millis()), Vec::new()),
            3 => (Verb::Resize(key), self.lines(2)),
            4 | 5 => (Verb::Release(key), Vec::new()),
            _ => (Verb::Confirm(key), Vec::new()),
        }
    }

    fn lines(&mut self, most: i64) -> Vec<(Item, i64)> {
        let count = [1, 1, 1, 1, 2, 3][self.rng.usize(..6)];
        let mut lines: Vec<(Item, i64)> = Vec::new();
        for _ in 0..count {
            let item = self.item();
            if lines.iter().all(|line| line.0 != item) {
                lines.push((item, self.rng.i64(1..=most)));
            }
        }
        lines
    }

    fn millis(&mut self) -> u64 {
        [5, 50, 500, 2000][self.rng.usize(..4)]
    }
}

fn remember(asks: &mut VecDeque<Ask>, ask: Ask) {
    asks.push_front(ask);
    asks.truncate(MEMORY);
}
