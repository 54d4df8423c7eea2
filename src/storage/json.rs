//! The columns that hold lists. They are stored, so their forms never change.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::QueryResult;

use crate::db::{Row, unreadable};
use crate::rules::{Limit, Recipe, Sourcing, Terms};
use crate::{ItemKey, KitLine, Location, Split};

/// A SKU, a location and the units.
type Part<S> = (S, Option<S>, i64);

/// The locations with the way of splitting, the limit with its most, and the recipes.
type StoredTerms<S> = (Option<(Vec<Option<S>>, S)>, Option<(S, i64)>, BTreeMap<S, Vec<Part<S>>>);

const SPLITS: [(Split, &str); 3] =
    [(Split::Freely, "freely"), (Split::BetweenLines, "between_lines"), (Split::Never, "never")];

const WRITABLE: &str = "strings and numbers can always be written";

fn parts(recipe: &Recipe) -> Vec<Part<&str>> {
    recipe.iter().map(|(part, units)| (part.sku(), part.location(), *units)).collect()
}

fn to_recipe(parts: Vec<Part<String>>) -> Recipe {
    parts.into_iter().map(|(sku, at, units)| (ItemKey::at(sku, at.as_deref()), units)).collect()
}

pub fn recipe(recipe: &Recipe) -> String {
    serde_json::to_string(&parts(recipe)).expect(WRITABLE)
}

pub fn read_recipe(row: &mut dyn Row) -> QueryResult<Option<Recipe>> {
    read(row, |text| serde_json::from_str(text).map(to_recipe))
}

pub fn terms(terms: &Terms) -> Option<String> {
    if terms.is_empty() {
        return None;
    }
    let Terms { sourcing, limit, recipes } = terms;
    let stored: StoredTerms<&str> = (
        sourcing.as_ref().map(|it| {
            (it.locations.iter().map(Location::name).collect(), SPLITS[it.split as usize].1)
        }),
        limit.as_ref().map(|it| (it.row.limit().unwrap_or_default(), it.most)),
        recipes.iter().map(|(kit, recipe)| (kit.as_str(), parts(recipe))).collect(),
    );
    Some(serde_json::to_string(&stored).expect(WRITABLE))
}

pub fn read_terms(row: &mut dyn Row) -> QueryResult<Option<Terms>> {
    let to_sourcing = |(locations, split): (Vec<Option<String>>, String)| {
        let split = SPLITS.iter().find(|(_, name)| *name == split).map_or(Split::Never, |it| it.0);
        let locations = locations.iter().map(|name| name.as_deref().into()).collect();
        Arc::new(Sourcing { locations, split })
    };
    read(row, |text| {
        let (sourcing, limit, recipes): StoredTerms<String> = serde_json::from_str(text)?;
        Ok(Terms {
            sourcing: sourcing.map(to_sourcing),
            limit: limit.map(|(name, most)| Limit { row: ItemKey::at("", name), most }),
            recipes: recipes
                .into_iter()
                .map(|(kit, parts)| (kit.into(), to_recipe(parts)))
                .collect(),
        })
    })
}

pub fn kits(kits: &[KitLine]) -> Option<String> {
    let lines = kits.iter().map(|it| (&it.kit, it.change, it.reserved_change));
    (!kits.is_empty()).then(|| serde_json::to_string(&Vec::from_iter(lines)).expect(WRITABLE))
}

pub fn read_kits(row: &mut dyn Row) -> QueryResult<Vec<KitLine>> {
    let lines: Option<Vec<_>> = read(row, |text| serde_json::from_str(text))?;
    let line = |(kit, change, reserved_change)| KitLine { kit, change, reserved_change };
    Ok(lines.into_iter().flatten().map(line).collect())
}

fn read<T>(
    row: &mut dyn Row,
    parse: impl FnOnce(&str) -> serde_json::Result<T>,
) -> QueryResult<Option<T>> {
    let parsed = row.nullable_text()?.as_deref().map(parse).transpose();
    parsed.map_err(|error| unreadable(format!("a stored list is malformed: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_lists_keep_their_forms() {
        let vip: Recipe = [(ItemKey::at("parking", "north"), 1), ("ticket".into(), 2)].into();
        let locations = vec!["berlin".into(), None.into()];
        let all = Terms {
            sourcing: Some(Arc::new(Sourcing { locations, split: Split::BetweenLines })),
            limit: Some(Limit { row: ItemKey::at("", "ann"), most: 6 }),
            recipes: [("vip".into(), vip.clone())].into(),
        };
        let parts = r#"[["parking","north",1],["ticket",null,2]]"#;
        assert_eq!(recipe(&vip), parts);
        let expected =
            format!(r#"[[["berlin",null],"between_lines"],["ann",6],{{"vip":{parts}}}]"#);
        assert_eq!(terms(&all), Some(expected));
        let sold = KitLine { kit: "vip".into(), change: -2, reserved_change: 0 };
        assert_eq!(kits(&[sold]).unwrap(), r#"[["vip",-2,0]]"#);
    }
}
