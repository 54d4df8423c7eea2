//! Kits: names for lists of parts.

use foldhash::HashMap;

use super::item::UNLIMITED;
use super::plan::{Plan, Step, Stop};
use super::state::{RoundState, overflow};
use super::{Command, ItemChange, Lines, NewEntry, Recipe, Terms};
use crate::{EntryKind, Error, ItemKey, KitLine, Result, Subject};

pub fn define(state: &mut RoundState, command: &Command, recipe: &Recipe) -> Result<Plan, Stop> {
    let (kit, _) = &command.intent.lines[0];
    if state.has_item(command, kit.sku()) {
        return Err(Error::AlreadyExists { subject: Subject::Item(kit.clone()) }.into());
    }
    if let Some(part) = first_kit(state, command, recipe.iter().map(|(part, _)| part))? {
        return Err(Error::invalid(format!("part {part} of kit {kit} is a kit itself")).into());
    }
    let step = Step {
        recipe: Some(Some(recipe.clone())),
        backorder_limit: Some(UNLIMITED),
        ..Step::fact(state.find_or_add(command, kit), 0)
    };
    Ok(Plan { terms: terms_of(kit, recipe), ..vec![step].into() })
}

/// The terms of a request about this one kit.
pub fn terms_of(kit: &ItemKey, recipe: &Recipe) -> Terms {
    Terms { recipes: [(kit.sku().into(), recipe.clone())].into(), ..Terms::default() }
}

/// The first of `items` whose SKU is a kit's name.
pub fn first_kit<'i>(
    state: &RoundState,
    command: &Command,
    items: impl Iterator<Item = &'i ItemKey> + Clone,
) -> Result<Option<ItemKey>, Stop> {
    state.require(command, items.clone().map(ItemKey::unlocated))?;
    for row in items.map(ItemKey::unlocated) {
        if state.look(command, &row)?.is_some_and(|row| row.recipe.is_some()) {
            return Ok(Some(row));
        }
    }
    Ok(None)
}

/// The parts of `units` of `kit`. Those with no location of their own take the kit's.
pub fn parts(recipe: &Recipe, kit: &ItemKey, units: i64) -> Result<Lines> {
    let part = |(part, each): &(ItemKey, i64)| {
        Ok((part.or_at(kit.location()), each.checked_mul(units).ok_or_else(|| overflow(part))?))
    };
    recipe.iter().map(part).collect()
}

/// Notes in each of a request's `entries` the kits that its item is a part of.
pub fn annotate(entries: &mut [NewEntry], items: &[ItemChange], terms: &Terms) {
    let sku = |entry: &NewEntry| items[entry.slot].name.item.sku();
    let mut by_part: HashMap<&str, Vec<KitLine>> = HashMap::default();
    for entry in entries.iter().filter(|entry| entry.kind == EntryKind::Kit) {
        let (kit, change, reserved_change) =
            (sku(entry), entry.stock_change, entry.reserved_change);
        for same_sku in terms.recipes[kit].chunk_by(|a, b| a.0.sku() == b.0.sku()) {
            let line = KitLine { kit: kit.to_owned(), change, reserved_change };
            by_part.entry(same_sku[0].0.sku()).or_default().push(line);
        }
    }
    for entry in entries {
        entry.kits = by_part.get(sku(entry)).cloned().unwrap_or_default();
    }
}
