//! The command that brings the stock into line with a file of counts.

mod file;
mod number;
mod records;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, SecondsFormat, Utc};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use stockroom::migrations::Backend;
use stockroom::{Count, Error, InventoryRepository, ItemKey, Request, StocktakeReport};

use file::Row;

use crate::args::{AsOf, Import, Options};
use crate::exit::{Exit, Usage};
use crate::output::{self, Output, counted};

/// The rows of one commit. A buyer of one of them waits for it.
const ROWS_PER_STEP: usize = 2000;

/// Two steps run at once, and a third is ready.
const STEPS_AHEAD: usize = 3;

/// SQLite has one writer and no queue for it, so other processes need a gap between two steps.
const SQLITE_GAP: Duration = Duration::from_millis(10);

/// How many rows that were not applied are named.
const MOST_NAMED: usize = 1000;

struct Job<'j> {
    inventory: InventoryRepository,
    import: &'j Import,
    time: DateTime<Utc>,
}

#[derive(Default)]
struct Totals {
    created: usize,
    changed: usize,
    unchanged: usize,
    /// Items that differ, and may not be changed without a time.
    differing: usize,
    refused: usize,
    refusals: Vec<Value>,
}

pub fn run(options: &Options, import: &Import, out: &mut Output) -> Result<Exit> {
    let inventory = options.open()?;
    // Before the file is read, which may take a while.
    let now = inventory.read().now().run()?;
    let time = if let Some(AsOf::Time(time)) = import.as_of { time } else { now };
    let stamp = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Micros, true);
    ensure!(
        time <= now,
        Usage::new(format!("--as-of is in the future: the database's time is {}", stamp(now)))
    );
    let rows = read(import, options.location.as_deref())?;
    let job = Job { inventory, import, time };
    job.check_negative(&rows)?;
    if matches!(import.as_of, Some(AsOf::Now)) && !import.dry_run {
        output::note(format!(
            "Counting as of {0}. If this is interrupted, resume with --as-of {0}",
            stamp(time)
        ));
    }

    let (bar, mut totals) =
        (output::progress("Importing", Some(rows.len() as u64)), Totals::default());
    let (mut steps, mut sent) = (rows.chunks(ROWS_PER_STEP), VecDeque::new());
    let (ahead, gap) = match Backend::of(options.url()?)? {
        Backend::Sqlite => (1, SQLITE_GAP),
        _ => (STEPS_AHEAD, Duration::ZERO),
    };
    let mut differences = std::iter::from_fn(|| {
        sleep(gap);
        sent.extend(steps.by_ref().take(ahead - sent.len()).map(|rows| (rows, job.send(rows))));
        let (rows, reports) = sent.pop_front()?;
        bar.inc(rows.len() as u64);
        Some(
            reports
                .and_then(|it| it.collect())
                .map(|reports: Vec<_>| job.add_up(rows, reports, &mut totals)),
        )
    });
    if import.dry_run {
        out.table(differences)?;
    } else {
        differences
            .try_for_each(|step| step.map(drop))
            .context("the import has stopped part of the way")?;
    }
    bar.finish_and_clear();
    totals.print(import, import.as_of.map(|_| stamp(time)), out)
}

fn read(import: &Import, location: Option<&str>) -> Result<Vec<Row>> {
    let Some(path) = import.file.as_ref().filter(|path| path.as_os_str() != "-") else {
        return file::read(io::stdin().lock(), location);
    };
    let file = File::open(path).with_context(|| Usage::new(format!("cannot open {path:?}")))?;
    ensure!(file.metadata()?.len() <= records::MAX_BYTES, records::too_large());
    file::read(file, location)
}

/// The answer to some rows, and whether it says what was, or would be, applied.
type Report = (StocktakeReport, bool);

impl Job<'_> {
    fn request<'r>(&self, rows: impl IntoIterator<Item = &'r Row>) -> Request<StocktakeReport> {
        let count = |row: &Row| Count::at_time(&row.item, row.stock, self.time).or_create();
        let request = self.inventory.stocktake_many(rows.into_iter().map(count));
        let request = request.reason(self.import.reason.as_deref().unwrap_or("import"));
        self.import.actor.iter().fold(request, Request::actor)
    }

    /// Only the database knows whether an item may have a negative count.
    fn check_negative(&self, rows: &[Row]) -> Result<()> {
        for negative in
            Vec::from_iter(rows.iter().filter(|row| row.stock < 0)).chunks(ROWS_PER_STEP)
        {
            let report = self.request(negative.iter().copied()).dry_run().run()?;
            if let Some((item, Error::InvalidInput { problem, .. })) =
                report.refused.iter().find(|(_, error)| matches!(error, Error::InvalidInput { .. }))
            {
                bail!(records::wrong(row_of(rows, item).line, problem));
            }
        }
        Ok(())
    }

    /// Queues the rows. Without a time, those of items that exist are only compared.
    fn send(&self, rows: &[Row]) -> Result<impl Iterator<Item = Result<Report>> + use<>> {
        let (mut applied, mut compared): (Vec<_>, Vec<_>) = (rows.iter().collect(), Vec::new());
        if self.import.as_of.is_none() {
            let mut items = self.inventory.items(rows.iter().map(|row| &row.item))?.into_iter();
            (compared, applied) = rows.iter().partition(|_| items.next().flatten().is_some());
        }
        let parts =
            [(applied, true), (compared, false)].into_iter().filter(|(rows, _)| !rows.is_empty());
        let queued = parts.map(|(rows, applies)| match self.request(rows) {
            request if applies && !self.import.dry_run => (request.into_future(), applies),
            request => (request.dry_run().into_future(), applies),
        });
        Ok(Vec::from_iter(queued)
            .into_iter()
            .map(|(response, applies)| Ok((block_on(response)?, applies))))
    }

    /// Adds the reports on `rows` to `totals`, and gives the differences for a dry run.
    fn add_up(&self, rows: &[Row], reports: Vec<Report>, totals: &mut Totals) -> Vec<Value> {
        let mut differences = Vec::new();
        for (report, applies) in reports {
            for line in &report.counted {
                let (total, action) = match report.created.binary_search(&line.item) {
                    Ok(_) => (&mut totals.created, "create"),
                    Err(_) if line.change == 0 => (&mut totals.unchanged, ""),
                    Err(_) if applies => (&mut totals.changed, "change"),
                    Err(_) => (&mut totals.differing, "needs --as-of"),
                };
                *total += 1;
                if self.import.dry_run && !action.is_empty() {
                    differences.push(json!({
                        "sku": line.item.sku(),
                        "location": line.item.location(),
                        "action": action,
                        "before": line.stock - line.change,
                        "after": line.stock,
                    }));
                }
            }
            totals.refused += report.refused.len();
            for (item, error) in report.refused.iter().take(MOST_NAMED - totals.refusals.len()) {
                let cause = match error {
                    Error::Conflict { .. } => {
                        format!("item {item} has been counted, created or deleted after that time")
                    }
                    Error::AlreadyExists { .. } => {
                        format!("{:?} is a kit, which has no stock of its own", item.sku())
                    }
                    other => other.to_string(),
                };
                totals.refusals.push(json!({ "line": row_of(rows, item).line, "cause": cause }));
            }
        }
        differences
    }
}

fn row_of<'r>(rows: &'r [Row], item: &ItemKey) -> &'r Row {
    &rows[rows.partition_point(|row| row.item < *item)]
}

impl Totals {
    fn print(self, import: &Import, as_of: Option<String>, out: &mut Output) -> Result<Exit> {
        let Self { created, changed, unchanged, differing, refused, refusals } = self;
        for refusal in &refusals {
            output::note(format!(
                "line {}: {}",
                refusal["line"],
                refusal["cause"].as_str().unwrap_or_default()
            ));
        }
        if differing > 0 {
            let items = counted(differing, "item differs", "items differ");
            output::note(format!(
                "{items} from the file. To change items that exist, pass --as-of with the time of the export, or --as-of now."
            ));
        }
        let totals = format!(
            "{created} created, {changed} changed, {unchanged} unchanged, {} not applied",
            differing + refused
        );
        if import.dry_run {
            out.remark(format!("A dry run. There would be {totals}."));
        } else {
            let record = json!({
                "as_of": as_of,
                "created": created,
                "changed": changed,
                "unchanged": unchanged,
                "differing": differing,
                "refused": refused,
                "refusals": refusals,
            });
            out.result(&record, &[format!("{totals}.")])?;
        }
        Ok(if refused > 0 || differing > 0 && !import.dry_run { Exit::No } else { Exit::Done })
    }
}
