//! The `stockroom` command: a thin layer over the crate's public API.

mod args;
mod drill;
mod exit;
mod feed;
mod import;
mod items;
mod orders;
mod output;
mod record;
mod schema;
mod upkeep;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use stockroom::Listing;

use args::{Args, Command};
use exit::Exit;
use output::Output;

fn main() -> ExitCode {
    // The parser's own message quotes the line, which may hold a password.
    if dotenvy::dotenv().is_err_and(|error| !error.not_found()) {
        output::note("warning: .env is unreadable or has a line that is not NAME=value");
    }
    let exit = run(Args::parse()).unwrap_or_else(|error| exit::report(&error));
    ExitCode::from(exit as u8)
}

fn run(Args { command, options }: Args) -> Result<Exit> {
    let out = &mut Output::new(options.json);
    match command {
        Command::Migrate => schema::migrate(&options, out),
        Command::ExportMigrations(export) => schema::export(&options, &export, out),
        Command::Create { sku, stock, note } => {
            let request = options.open()?.create(options.item(&sku), stock);
            items::write(request, &note, out)
        }
        Command::Adjust { sku, delta, note } => {
            let request = options.open()?.adjust(options.item(&sku), delta);
            items::write(request, &note, out)
        }
        Command::Show { sku } => items::show(&options, &sku, out),
        Command::List { prefix, below } => {
            let listing = options.listing().prefix(prefix.unwrap_or_default());
            items::list(&options.open()?, below.into_iter().fold(listing, Listing::below), out)
        }
        Command::Import(import) => import::run(&options, &import, out),
        Command::Holds(filter) => orders::holds(&options, &filter, out),
        Command::Order { order } => orders::order(&options.open()?, &order, out),
        Command::Release { hold, note } => orders::release(&options.open()?, &hold, &note, out),
        Command::Feed { after, follow } => feed::events(&options, after, follow, out),
        Command::History { sku, limit } => {
            items::history(&options.open()?, options.item(&sku), limit, out)
        }
        Command::Prune { older_than, dry_run } => feed::prune(&options, older_than, dry_run, out),
        Command::Consumers { remove } => feed::consumers(&options, remove.as_deref(), out),
        Command::Sweep(reach) => upkeep::sweep(&options, &reach, out),
        Command::Audit { repair, reach } => upkeep::audit(&options, &reach, repair, out),
        Command::Drill(drill) => drill::run(&options, &drill, out),
        Command::DrillWorker => drill::work(&options),
    }
}
