//! The commands that read and change items.

use std::iter;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use serde_json::json;
use stockroom::{History, InventoryRepository, ItemKey, Listing, Page, Request};

use crate::args::{Note, Options, PAGE};
use crate::exit::{Exit, Refusal};
use crate::output::Output;
use crate::record;

/// Runs a request that changes one item.
pub fn write(request: Request, note: &Note, out: &mut Output) -> Result<Exit> {
    let receipt = note.add_to(request).run()?;
    let line = receipt.lines.first().context("the receipt has no line")?;
    let record = record::join([
        record::pick(line, "sku location change stock shortfall version"),
        record::pick(&receipt, "key replayed"),
    ]);
    let mut text = vec![format!(
        "{}: {:+} makes {} in stock at version {}",
        line.item, line.change, line.stock, line.version
    )];
    if receipt.replayed {
        text.push("That was an earlier use of this key. Nothing has changed now.".into());
    } else if line.shortfall > 0 {
        text.push(format!("Promised units not covered: {}", line.shortfall));
    }
    out.result(&record, &text)?;
    Ok(Exit::Done)
}

pub fn show(options: &Options, sku: &str, out: &mut Output) -> Result<Exit> {
    let inventory = options.open()?;
    let items = match options.location {
        Some(_) => Vec::from_iter(inventory.item(options.item(sku))?),
        None => inventory
            .read()
            .availability([sku])
            .run()?
            .iter()
            .flatten()
            .flat_map(|it| it.items())
            .cloned()
            .collect(),
    };
    let records: Vec<_> = items.iter().map(record::item).collect();
    match &items[..] {
        [] => bail!(Refusal(format!("item {} was not found", options.item(sku)))),
        [only] if only.key == options.item(sku) => out.record(&records[0])?,
        [first, ..] if options.json => {
            let mut record = if first.key == options.item(sku) {
                records[0].clone()
            } else {
                json!({ "sku": sku })
            };
            record["locations"] = records.into();
            out.result(&record, &[])?;
        }
        _ => drop(out.table([Ok(records)])?),
    }
    Ok(Exit::Done)
}

pub fn list(inventory: &InventoryRepository, first: Listing, out: &mut Output) -> Result<Exit> {
    let pages = pages(first, |listing| inventory.list(&listing));
    let records = pages.map(|page| Ok(page?.iter().map(record::item).collect()));
    if out.table(records)? == 0 {
        out.remark("No items.");
    }
    Ok(Exit::Done)
}

pub fn history(
    inventory: &InventoryRepository,
    key: ItemKey,
    limit: Option<NonZeroUsize>,
    out: &mut Output,
) -> Result<Exit> {
    let mut left = limit.map_or(usize::MAX, NonZeroUsize::get);
    let pages = pages(History::newest(left.min(PAGE)), |step| {
        let mut page = inventory.history(&key, step)?;
        page.items.truncate(left);
        left -= page.items.len();
        page.next.take_if(|_| left == 0);
        Ok(page)
    });
    out.table(pages.map(|page| Ok(page?.iter().map(record::entry).collect())))?;
    Ok(Exit::Done)
}

/// Walks from `first` to the last page, or to the first error.
pub fn pages<T, Step>(
    first: Step,
    mut fetch: impl FnMut(Step) -> stockroom::Result<Page<T, Step>>,
) -> impl Iterator<Item = stockroom::Result<Vec<T>>> {
    let mut next = Some(first);
    iter::from_fn(move || {
        let page = fetch(next.take()?);
        Some(page.map(|page| {
            next = page.next;
            page.items
        }))
    })
}
