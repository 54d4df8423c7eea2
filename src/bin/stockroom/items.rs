//! The commands that read and change items.

use std::iter;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use stockroom::{Entry, History, InventoryRepository, Item, ItemKey, Listing, Page, Request};

use crate::args::{Note, Options, PAGE};
use crate::exit::{Exit, Refusal};
use crate::output::{Output, time};

/// Runs a request that changes one item.
pub fn write(request: Request, note: &Note, out: &mut Output) -> Result<Exit> {
    let receipt = note.add_to(request).run()?;
    let line = receipt.lines.first().context("the receipt has no line")?;
    let record = json!({
        "sku": line.item.sku(),
        "location": line.item.location(),
        "change": line.change,
        "stock": line.stock,
        "shortfall": line.shortfall,
        "version": line.version,
        "key": receipt.key,
        "replayed": receipt.replayed,
    });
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
    let records: Vec<_> = items.iter().map(item_record).collect();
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
    let records = pages.map(|page| Ok(page?.iter().map(item_record).collect()));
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
    out.table(pages.map(|page| Ok(page?.iter().map(entry_record).collect())))?;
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

/// What few shops use is left out while it is zero.
fn item_record(item: &Item) -> Value {
    let mut record = json!({
        "sku": item.key.sku(),
        "location": item.key.location(),
        "stock": item.stock,
        "reserved": item.reserved,
        "available": item.available,
        "backorder_limit": item.backorder_limit,
        "shortfall": item.shortfall,
        "version": item.version,
    });
    if (item.allocated, item.safety_stock) != (0, 0) {
        record["allocated"] = item.allocated.into();
        record["safety_stock"] = item.safety_stock.into();
    }
    record
}

fn entry_record(entry: &Entry) -> Value {
    json!({
        "version": entry.version,
        "at": time(entry.at),
        "kind": entry.kind.as_str(),
        "change": entry.change,
        "stock": entry.stock,
        "reserved": entry.reserved,
        "key": entry.key,
        "order": entry.order,
        "actor": entry.actor,
        "reason": entry.reason,
    })
}

/// For a list of the entries of several items.
pub fn item_entry_record(entry: &Entry) -> Value {
    json!({
        "at": time(entry.at),
        "kind": entry.kind.as_str(),
        "sku": entry.item.sku(),
        "location": entry.item.location(),
        "change": entry.change,
        "reserved_change": entry.reserved_change,
        "stock": entry.stock,
        "version": entry.version,
        "key": entry.key,
        "order": entry.order,
        "actor": entry.actor,
        "reason": entry.reason,
    })
}
