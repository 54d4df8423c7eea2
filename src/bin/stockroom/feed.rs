//! The commands that show the feed, look after its consumers, and prune.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;
use stockroom::{Consumer, Event, Position, Pruned};

use crate::args::{Options, PAGE};
use crate::exit::{Exit, Usage};
use crate::output::{self, Output, counted};
use crate::record;

pub fn events(
    options: &Options,
    after: Option<Position>,
    follow: bool,
    out: &mut Output,
) -> Result<Exit> {
    let inventory = options.open()?;
    let mut position = after.map_or_else(|| inventory.read().feed_start().run(), Ok)?;
    // Without an end, a busy shop's list would never finish.
    let end = (!follow).then(|| inventory.read().feed_end().run()).transpose()?;
    let wait = Duration::from_secs(if follow { 60 } else { 0 });
    let is_wanted = |event: &&Event| {
        options.location.as_deref().is_none_or(|it| event.entry.item.location() == Some(it))
    };
    let mut is_done = false;
    let pages = std::iter::from_fn(|| {
        let read = (!is_done).then(|| inventory.events_after(position, PAGE).wait(wait).run())?;
        Some(read.map_err(Into::into).map(|batch| {
            position = batch.end;
            is_done = end.is_some_and(|end| batch.events.is_empty() || position >= end);
            batch.events.iter().filter(is_wanted).map(record::event).collect()
        }))
    });
    if follow {
        out.stream(pages)?;
    } else if out.table(pages)? == 0 {
        out.remark("No events.");
    }
    Ok(Exit::Done)
}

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
    let record = record::join([json!({ "dry_run": dry_run }), json!(pruned)]);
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
        return Ok(Exit::Done);
    }
    let consumers = inventory.read().consumers().run()?;
    if out.table([Ok(consumers.iter().map(|it| json!(it)).collect())])? == 0 {
        out.remark("There are no consumers.");
    }
    Ok(Exit::Done)
}
