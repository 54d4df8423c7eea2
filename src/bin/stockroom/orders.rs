//! The commands about holds and orders.

use anyhow::{Result, ensure};
use serde_json::json;
use stockroom::{History, HoldListing, InventoryRepository};

use crate::args::{Holds, Note, Options, PAGE};
use crate::exit::{Exit, Refusal};
use crate::items::pages;
use crate::output::Output;
use crate::record;

pub fn holds(options: &Options, filter: &Holds, out: &mut Output) -> Result<Exit> {
    let (inventory, items) = (options.open()?, options.listing());
    let listing = HoldListing::of(filter.sku.iter().fold(items, |items, sku| items.sku(sku)));
    let listing = filter.state.into_iter().fold(listing, HoldListing::in_state);
    let pages = pages(listing.older_than(filter.older_than.unwrap_or_default()), |it| {
        inventory.read().holds(&it).run()
    });
    if out.table(pages.map(|page| Ok(page?.iter().map(record::hold).collect())))? == 0 {
        out.remark("No holds.");
    }
    Ok(Exit::Done)
}

pub fn order(inventory: &InventoryRepository, key: &str, out: &mut Output) -> Result<Exit> {
    let first = History::oldest(PAGE);
    let entries = pages(first, |page| inventory.read().order_history(key, page).run())
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    ensure!(!entries.is_empty(), Refusal(format!("order {key:?} was not found")));
    out.table([Ok(entries.iter().map(record::item_entry).collect())])?;
    if let Some(hold) = inventory.hold(key)? {
        out.remark(format!("The hold is {}.", hold.state));
    }
    Ok(Exit::Done)
}

pub fn release(
    inventory: &InventoryRepository,
    key: &str,
    note: &Note,
    out: &mut Output,
) -> Result<Exit> {
    let receipt = note.add_to(inventory.release(key)).run()?;
    let text = if receipt.replayed {
        format!("Hold {key:?} was released already.")
    } else {
        format!("Released hold {key:?}.")
    };
    out.result(&json!({ "hold": key, "key": receipt.key, "replayed": receipt.replayed }), &[text])?;
    Ok(Exit::Done)
}
