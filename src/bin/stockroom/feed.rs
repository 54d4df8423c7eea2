//! The commands that prune, and that look after the feed's consumers.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use stockroom::{Consumer, Pruned};

use crate::args::Options;
use crate::exit::{Exit, Usage};
use crate::output::{self, Output, counted};

pub fn prune(options: &Options, age: Duration, dry_run: bool, out: &mut Output) -> Result<Exit> {
    ensure!(
        options.location.is_none(),
        Usage::new("an order may span locations, so prune takes no --location")
    );
    let now = DateTime::<Utc>::from(SystemTime::now());
    let before = TimeDelta::from_std(age).ok().and_then(|age| now.checked_sub_signed(age));
    let before = before.context(Usage::new("--older-than is too long"))?;

    let (inventory, spinner) = (options.open()?, output::progress("Pruning", None));
    let pruning = inventory.pruning(before).dry_run(dry_run);
    let pruned = pruning.on_progress(|so_far| spinner.set_message(totals(so_far))).run()?;
    spinner.finish_and_clear();

    let verb = if dry_run { "Would remove" } else { "Removed" };
    let mut text = vec![format!("{verb} {}.", totals(&pruned))];
    text.extend(pruned.held_back_by.iter().map(|Consumer { tenant, name, lag, .. }| {
        let of = tenant.as_ref().map(|tenant| format!(" of tenant {tenant:?}")).unwrap_or_default();
        format!(
            "Held back by consumer {name:?}{of}, which is {} behind.",
            counted(lag, "event", "events")
        )
    }));
    let record = json!({
        "dry_run": dry_run,
        "orders": pruned.orders,
        "entries": pruned.entries,
        "holds": pruned.holds,
        "returns": pruned.returns,
        "held_back_by": Vec::from_iter(pruned.held_back_by.iter().map(consumer_record)),
    });
    out.result(&record, &text)?;
    Ok(Exit::Done)
}

fn totals(pruned: &Pruned) -> String {
    format!(
        "{} with {}, {} and {}",
        counted(pruned.orders, "order", "orders"),
        counted(pruned.entries, "ledger entry", "ledger entries"),
        counted(pruned.holds, "hold", "holds"),
        counted(pruned.returns, "returned line", "returned lines"),
    )
}

pub fn consumers(options: &Options, remove: Option<&str>, out: &mut Output) -> Result<Exit> {
    let inventory = options.open()?;
    if let Some(name) = remove {
        inventory.feed(name).remove().run()?;
        out.result(&json!({ "removed": name }), &[format!("Removed consumer {name:?}.")])?;
    } else if out.table([Ok(inventory.consumers()?.iter().map(consumer_record).collect())])? == 0 {
        out.remark("There are no consumers.");
    }
    Ok(Exit::Done)
}

fn consumer_record(Consumer { tenant, name, position, lag, .. }: &Consumer) -> Value {
    json!({ "tenant": tenant, "name": name, "position": position.to_string(), "lag": lag })
}
