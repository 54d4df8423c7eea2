//! Writes of the kits' recipes, and what this process remembers of them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use quick_cache::UnitWeighter;
use quick_cache::sync::Cache;

use super::items::Found;
use super::json;
use crate::db::batch::Values;
use crate::db::{Fault, Session};
use crate::rules::{Changes, ItemChange, Needs, Recipe, TenantItem};

const REMEMBERED_KITS: u64 = 65_536;

/// These are hints, by which a kit's parts are scheduled and locked together with the kit.
pub struct Recipes {
    by_kit: Cache<TenantItem, Recipe>,
    /// It saves a shop without kits every look.
    is_used: AtomicBool,
}

impl Recipes {
    pub fn new() -> Self {
        Self {
            by_kit: Cache::with_weighter(64, REMEMBERED_KITS, UnitWeighter),
            is_used: false.into(),
        }
    }

    pub(super) fn learn(&self, rows: &[Found]) {
        for (name, row) in rows.iter().filter(|(name, _)| name.item.location().is_none()) {
            if let Some(recipe) = &row.recipe {
                self.by_kit.insert(name.clone(), recipe.clone());
                self.is_used.store(true, Relaxed);
            } else if self.is_used.load(Relaxed) {
                self.by_kit.remove(name);
            }
        }
    }

    /// The rows of the kits among the items that `needs` names, and those of their parts.
    pub fn likely_rows(&self, needs: Needs) -> Vec<TenantItem> {
        let mut rows = Vec::new();
        if needs.kits && self.is_used.load(Relaxed) {
            for TenantItem { tenant, item } in needs.items() {
                let kit = TenantItem { item: item.unlocated(), tenant };
                if let Some(recipe) = self.by_kit.get(&kit) {
                    let parts = recipe.iter().map(|(part, _)| part.or_at(item.location()));
                    rows.extend(parts.map(|part| TenantItem::new(&kit.tenant, &part)));
                    rows.push(kit);
                }
            }
        }
        rows
    }
}

/// The guards on the kits' rows have passed, so this needs none of its own.
pub(super) async fn write(session: &mut dyn Session, changes: &Changes<'_>) -> Result<(), Fault> {
    let is_new = |it: &&ItemChange| {
        it.state.recipe.as_ref() != it.seen.as_ref().and_then(|seen| seen.recipe.as_ref())
    };
    let recipes = changes.changed_items().filter(is_new);
    let recipes: Vec<_> =
        recipes.map(|it| (it.state.id, it.state.recipe.as_ref().map(json::recipe))).collect();
    let rows: Vec<Values<2>> =
        recipes.iter().map(|(id, text)| [(*id).into(), text.as_deref().into()]).collect();
    super::items::update_by_id(session, &["id", "recipe"], &rows).await
}
