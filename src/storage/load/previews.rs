//! Reads, without locks, the rows that a round may choose among.

use foldhash::HashMap;

use super::{Loader, distinct};
use crate::db::{Fault, Scope};
use crate::rules::TenantItem;
use crate::storage::items::{self, Found};
use crate::storage::sold_out::{self, is_sold_out};

/// From this many rows on, it pays to remember them, and to spend a round trip on checking them.
const MANY_ROWS: usize = 32;

impl Loader<'_> {
    /// Previews what the rules would ask for in several reads.
    pub(super) async fn preview_likely_rows(&mut self) -> Result<(), Fault> {
        let (mut sold, mut names) = self.likely_candidates();
        if sold.len() >= MANY_ROWS && self.view.sees_latest().await? {
            let same;
            (same, sold) = sold_out::unchanged(self.view.session, sold).await?;
            self.facts.previews.extend(same.into_iter().map(|(name, row)| (name, Some(row))));
            self.has_old_keys = self.plan.keys;
        }
        names.extend(sold.into_iter().map(|(name, _)| name));
        let skus = self.needs.iter().filter(|it| it.all_locations).flat_map(|it| it.items());
        self.preview(&distinct(names.into_iter()), &distinct(skus)).await
    }

    /// The candidates that were sold out when last seen, and as many others as their buyers want.
    fn likely_candidates(&self) -> (Vec<Found>, Vec<TenantItem>) {
        let mut lists = HashMap::default();
        for (list, needs) in self.needs.iter().filter_map(|needs| Some((needs.list()?, *needs))) {
            lists.entry(list).or_insert((needs, 0)).1 += needs.cost(0);
        }
        let (mut sold, mut others) = (Vec::new(), Vec::new());
        for (needs, mut wanted) in lists.into_values() {
            for (place, name) in needs.candidates().enumerate() {
                let uncommitted = self.uncommitted.as_ref().and_then(|it| it.state(&name));
                match uncommitted
                    .map_or_else(|| self.view.memory.states.peek(&name), |it| Some(it.clone()))
                {
                    Some(row) if is_sold_out(&row) && uncommitted.is_none() => {
                        sold.push((name, row))
                    }
                    Some(row) if row.available() == 0 => others.push(name),
                    // Where nothing is known, the rules ask for more at a time.
                    _ if place == 0 => break,
                    _ => {
                        others.push(name);
                        wanted -= 1;
                    }
                }
                if wanted == 0 {
                    break;
                }
            }
        }
        (sold, others)
    }

    /// Previews the rows of `names`, and those of `skus` at all locations.
    pub(super) async fn preview(
        &mut self,
        names: &[TenantItem],
        skus: &[TenantItem],
    ) -> Result<(), Fault> {
        if names.is_empty() && skus.is_empty() {
            return Ok(());
        }
        let (rows, facts) = (self.view.preview(names, skus).await?, &mut self.facts);
        self.view.memory.recipes.learn(&rows);
        facts.now = rows.iter().map(|(_, row)| row.read_at).fold(facts.now, Ord::max);
        if names.len() >= MANY_ROWS && self.view.scope != Some(Scope::Savepoint) {
            let states = &self.view.memory.states;
            let is_news = |(name, row): &&Found| {
                states.peek(name).map_or(row.available() == 0, |it| {
                    it.version <= row.version
                        && (it.version, it.available()) != (row.version, row.available())
                })
            };
            for (name, row) in rows.iter().filter(is_news) {
                states.insert(name.clone(), row.clone());
            }
        }
        facts.previews.extend(names.iter().map(|name| (name.clone(), None)));
        facts.previews.extend(rows.into_iter().map(|(name, row)| (name, Some(row))));
        if let Some(uncommitted) = &self.uncommitted {
            let newer =
                uncommitted.newer_than_read(names, |name| facts.previews.get(name)?.as_ref())?;
            facts.previews.extend(newer.into_iter().map(|(name, row)| (name, Some(row))));
        }
        self.has_old_keys = self.plan.keys;
        Ok(())
    }

    /// Gets past the locked candidates that follow `locked`, and locks only the first free one.
    /// Choosing would find them one at a time.
    pub(super) async fn skip_locked_after(&mut self, locked: &TenantItem) -> Result<(), Fault> {
        let facts = &mut self.facts;
        let Some(needs) = self.needs.iter().find(|it| it.candidates().any(|name| name == *locked))
        else {
            return Ok(());
        };
        let following = needs.candidates().skip_while(|name| name != locked);
        let previewed =
            following.map_while(|name| Some((facts.previews.get(&name)?.as_ref(), name)));
        let (ids, mut names): (Vec<_>, Vec<_>) = previewed
            .filter_map(|(row, name)| {
                Some((row.filter(|it| !it.deleted && it.available() > 0)?.id, name))
            })
            .unzip();
        names.truncate(items::first_free(self.view.session, &ids).await?);
        facts.locked.extend(names.iter().cloned());
        self.skipped.extend(names);
        Ok(())
    }
}
