//! The list that a request chooses from.

use super::fingerprint::Fingerprint;
use crate::ItemKey;

/// Alternative orders, best first. There is at least one.
#[derive(Debug)]
pub struct Candidates {
    /// Those of each alternative are sorted, with no item twice.
    pub lines: Vec<(ItemKey, i64)>,
    /// Where each alternative's lines end.
    pub ends: Vec<usize>,
    /// `None` to take the first that fits. Otherwise this many, which may repeat.
    pub count: Option<i64>,
    pub digest: Fingerprint,
}

impl Candidates {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> &[(ItemKey, i64)] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.lines[start..self.ends[index]]
    }
}
