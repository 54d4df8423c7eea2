//! What can be bought of SKUs and kits, over all their locations.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use futures_lite::future::Boxed;

use super::cached::{ItemCacheKey, from_cache};
use super::{InventoryRepository, Read, Reads};
use crate::db::{Fault, Session, block_on};
use crate::limits::{self, MAX_ITEMS};
use crate::model::Part;
use crate::rules::Recipe;
use crate::storage::{Memory, lapses};
use crate::{Availability, Error, Item, ItemKey, Result, cache};

/// What one name stands for.
#[derive(Clone)]
pub enum Sku {
    /// Its items, in the order of their locations.
    Items(Arc<[Item]>),
    Kit(Recipe),
}

impl Reads<'_> {
    /// What can be bought of each of `skus`, which may be kits, over all locations. A name that is
    /// neither gives `None` at its place. It takes one query, and a second for the parts of kits.
    ///
    /// ```
    /// use stockroom::ItemKey;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create_many([(ItemKey::at("mug", "berlin"), 4), (ItemKey::at("mug", "paris"), 5)]).run()?;
    /// let mug = inventory.read().availability(["mug"]).run()?.remove(0).unwrap();
    /// assert_eq!((mug.total(), mug.at(["paris"])), (9, 5));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn availability(
        self,
        skus: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Read<Vec<Option<Availability>>> {
        self.job(self.0.sku_keys(skus), |session, (_, memory, keys)| {
            Box::pin(async move {
                let skus = read_skus(session, memory, keys).await?;
                let parts = read_skus(session, memory, &part_keys(keys, &skus)).await?;
                Ok(Ok(assemble(keys, skus, parts)))
            })
        })
    }
}

impl InventoryRepository {
    /// [`availability`](Reads::availability) through the cache, and as current as
    /// [`cached_item`](Self::cached_item). The SKUs that it lacks share their query.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let mug = inventory.cached_availability(["mug"]).run()?.remove(0);
    /// assert_eq!(mug.unwrap().total(), 10);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn cached_availability(
        &self,
        skus: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> CachedAvailability {
        let (keys, cache) = (self.sku_keys(skus), self.shared.publisher.skus.clone());
        CachedAvailability(Box::pin(async move {
            let keys = keys?;
            let skus = all(cache.get_many(&keys)).await?;
            let parts = all(cache.get_many(&part_keys(&keys, &skus))).await?;
            Ok(assemble(&keys, skus, parts))
        }))
    }

    fn sku_keys(
        &self,
        skus: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<ItemCacheKey>> {
        let skus = limits::collect(skus.into_iter(), MAX_ITEMS)?;
        skus.iter().map(|sku| self.name(sku).map(ItemCacheKey)).collect()
    }
}

/// A [cached read](InventoryRepository::cached_availability) of SKUs.
#[must_use = "finish the read with `.run()` or `.await`"]
pub struct CachedAvailability(Boxed<Result<Vec<Option<Availability>>>>);

impl CachedAvailability {
    /// Blocks only on a miss.
    pub fn run(self) -> Result<Vec<Option<Availability>>> {
        block_on(self)
    }
}

impl Future for CachedAvailability {
    type Output = Result<Vec<Option<Availability>>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl fmt::Debug for CachedAvailability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedAvailability").finish_non_exhaustive()
    }
}

async fn all(reads: Vec<cache::Read<Sku, Error>>) -> Result<Vec<Option<Sku>>> {
    let mut skus = Vec::with_capacity(reads.len());
    for read in reads {
        skus.push(read.await.map_err(from_cache)?);
    }
    Ok(skus)
}

/// The keys of the parts of those `skus` that are kits.
fn part_keys(keys: &[ItemCacheKey], skus: &[Option<Sku>]) -> Vec<ItemCacheKey> {
    let mut parts = Vec::new();
    for (key, sku) in keys.iter().zip(skus) {
        if let Some(Sku::Kit(recipe)) = sku {
            parts.extend(recipe.iter().map(|(part, _)| ItemCacheKey::of_sku(&key.0.tenant, part)));
        }
    }
    parts
}

fn assemble(
    keys: &[ItemCacheKey],
    skus: Vec<Option<Sku>>,
    parts: Vec<Option<Sku>>,
) -> Vec<Option<Availability>> {
    let mut part_skus = parts.into_iter();
    let mut part = |(part, units): &(ItemKey, i64)| {
        let is_fixed = part.location().is_some();
        let items = match part_skus.next().flatten() {
            Some(Sku::Items(all)) if is_fixed => {
                all.iter().filter(|it| it.key == *part).cloned().collect()
            }
            Some(Sku::Items(all)) => all,
            _ => Arc::default(),
        };
        Part { units: *units, is_fixed, items }
    };
    let availability = |(key, sku): (&ItemCacheKey, Option<Sku>)| {
        let parts = match sku? {
            Sku::Items(items) => vec![Part { units: 1, is_fixed: false, items }],
            Sku::Kit(recipe) => recipe.iter().map(&mut part).collect(),
        };
        Some(Availability { sku: key.0.item.sku().to_owned(), parts })
    };
    keys.iter().zip(skus).map(availability).collect()
}

pub(super) async fn read_skus(
    session: &mut dyn Session,
    memory: &Memory,
    keys: &[ItemCacheKey],
) -> Result<Vec<Option<Sku>>, Fault> {
    let mut names: Vec<_> = keys.iter().map(|key| key.0.clone()).collect();
    names.sort_unstable();
    names.dedup();
    let mut rows = lapses::at_all_locations(session, &names, memory).await?;
    rows.retain(|(_, row)| !row.deleted || row.recipe.is_some());
    rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut skus = HashMap::default();
    for rows in
        rows.chunk_by(|(a, _), (b, _)| (&a.tenant, a.item.sku()) == (&b.tenant, b.item.sku()))
    {
        let (name, first) = &rows[0];
        let items = || rows.iter().map(|(name, row)| row.to_item(name.item.clone())).collect();
        let sku = first.recipe.clone().map_or_else(|| Sku::Items(items()), Sku::Kit);
        skus.insert(ItemCacheKey::of_sku(&name.tenant, &name.item), sku);
    }
    Ok(keys.iter().map(|key| skus.get(key).cloned()).collect())
}
