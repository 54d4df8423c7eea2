//! The import of a large file beside a buyer, and an operator's reads on a small and a large
//! database. Run it with `scripts/bench`. Arguments name the parts to run.

mod common;

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use stockroom::{
    Count, History, HoldListing, HoldState, InventoryRepository, ItemKey, Listing, Rest, Span,
};

use common::support::{Backend, Scratch};
use common::{is_selected, median, millis, open};

const BACKENDS: [Backend; 3] = [Backend::Postgres, Backend::Mysql, Backend::Sqlite];
const PLACES: [&str; 3] = ["berlin", "paris", "rome"];

fn main() {
    for (name, rows) in [("import", 150_000), ("large-import", 1_500_000)] {
        if is_selected(name) {
            println!(
                "\n| {rows} rows: seconds, MB, a buyer's p99 in ms | New | Unchanged | All changed |\n|---|--:|--:|--:|"
            );
            BACKENDS
                .into_iter()
                .filter(|it| is_wanted(*it))
                .for_each(|backend| import(backend, rows));
        }
    }
    if is_selected("reads") {
        println!(
            "\n| ms | Entries | Holds of an item | Of a location | Allocated | Order | Prefix | Span | Count |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
        for backend in BACKENDS.into_iter().filter(|it| is_wanted(*it)) {
            [10_000, 10_000_000].into_iter().for_each(|entries| reads(backend, entries));
        }
    }
}

/// `STOCKROOM_BACKEND` names one, such as `Postgres`.
fn is_wanted(backend: Backend) -> bool {
    std::env::var("STOCKROOM_BACKEND").map_or(true, |name| name == format!("{backend:?}"))
}

fn import(backend: Backend, rows: usize) {
    let ((inventory, scratch), folder) = (open(backend), tempfile::tempdir().unwrap());
    let (file, hot) = (folder.path().join("stock.csv"), ItemKey::at("SKU-0000000", PLACES[0]));
    inventory.create(&hot, 1_000_000_000).run().unwrap();
    let cells = [0, 0, 1].map(|extra| {
        let mut text = "sku,name,location,stock\n".to_owned();
        for row in 0..rows {
            let stock = if row == 0 {
                inventory.item(&hot).unwrap().unwrap().stock
            } else {
                row as i64 % 500 + extra
            };
            writeln!(text, "SKU-{:07},A mug with a handle,{},{stock}", row / 3, PLACES[row % 3])
                .unwrap();
        }
        std::fs::write(&file, text).unwrap();
        run_import(&scratch, &file, || drop(inventory.take([(&hot, 1)]).run().unwrap()))
    });
    let counts = "SELECT COUNT(*) AS n FROM stockroom_ledger WHERE kind <> 'sale'";
    assert!((rows * 2 - 1..=rows * 2 + 2).contains(&(scratch.sql().number(counts) as usize)));
    println!("| {backend:?} | {} |", cells.join(" | "));
}

/// Has a buyer of one of the file's items order a hundred times a second meanwhile.
fn run_import(scratch: &Scratch, file: &Path, buy: impl Fn()) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stockroom"));
    command.args(["import", "--as-of", "now", "--database-url", &scratch.url]).arg(file);
    let (started, mut child) =
        (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let (mut waits, mut peak) = (Vec::new(), 0);
    let status = loop {
        waits.push(millis(&buy));
        let report =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = report.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line
            .map_or(peak, |it| it.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1000);
        thread::sleep(Duration::from_millis(10));
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
    };
    assert!(status.success());
    waits.sort_by(f64::total_cmp);
    format!("{:.1}, {peak}, {:.0}", started.elapsed().as_secs_f64(), waits[waits.len() * 99 / 100])
}

/// SQL gives one item a long past of sales and holds. Real orders follow it.
fn reads(backend: Backend, entries: i64) {
    let (inventory, scratch) = open(backend);
    let hot = ItemKey::at("mug", PLACES[0]);
    inventory.create(&hot, 1_000_000_000).run().unwrap();
    inventory
        .create_many((0..1000).map(|it| (ItemKey::at(format!("pen-{it:03}"), PLACES[1]), 99)))
        .run()
        .unwrap();
    let day = Duration::from_secs(86_400);
    inventory.reserve([(&hot, 5)], day).key("order").run().unwrap();
    add_past(&scratch, &inventory, entries);
    let from = inventory.read().now().run().unwrap();
    inventory.allocate("order").run().unwrap();
    inventory.confirm_part("order", [(&hot, 2)], Rest::Keep).key("parcel").run().unwrap();
    inventory.take_back("order", [(&hot, 1)]).run().unwrap();
    common::run_all((0..200).map(|it| {
        inventory.reserve([(ItemKey::at(format!("pen-{:03}", it % 10), PLACES[1]), 1)], day)
    }));

    let page = || Listing::first(100);
    let holds = |listing| inventory.read().holds(&listing).run().unwrap().items.len();
    let reads: [(usize, &dyn Fn() -> usize); 7] = [
        (100, &|| holds(HoldListing::of(page().sku("mug")))),
        (100, &|| holds(HoldListing::of(page().at(PLACES[1])))),
        (1, &|| holds(HoldListing::of(page()).in_state(HoldState::Allocated))),
        (4, &|| {
            inventory.read().order_history("order", History::oldest(100)).run().unwrap().items.len()
        }),
        (100, &|| inventory.list(&page().prefix("pen-7")).unwrap().items.len()),
        (100, &|| {
            inventory
                .read()
                .entries(&Span::new(from..from + TimeDelta::hours(1), 100))
                .run()
                .unwrap()
                .items
                .len()
        }),
        (1, &|| {
            inventory
                .stocktake_many([Count::at_time(&hot, 9, from)])
                .dry_run()
                .run()
                .unwrap()
                .counted
                .len()
        }),
    ];
    let time = |(expected, read): (usize, &dyn Fn() -> usize)| {
        format!("{:.1}", median((0..21).map(|_| millis(|| assert_eq!(read(), expected)))))
    };
    println!("| {backend:?} | {entries} | {} |", reads.map(time).join(" | "));
}

/// A tenth as many holds as entries, half of them open.
fn add_past(scratch: &Scratch, inventory: &InventoryRepository, entries: i64) {
    let (backend, first) = (scratch.backend, inventory.read().feed_end().run().unwrap().number());
    let numbers = |last: i64| common::numbers(backend, last);
    let later = match backend {
        Backend::Postgres => "timestamptz '2099-01-01' + seq * interval '1 s'",
        Backend::Sqlite => "datetime('2099-01-01', seq || ' seconds')",
        _ => "'2099-01-01' + INTERVAL seq SECOND",
    };
    let holds = entries / 10;
    scratch.sql().run(&format!(
        "INSERT INTO stockroom_ledger (item_id, version, stock_change, stock, kind, request_key, recorded_at)
         SELECT 1, seq + 2, 0, 0, 'sale', CONCAT('order-', 100000000 + seq), '2020-01-01 00:00:00' FROM {};
         INSERT INTO stockroom_holds (tenant, order_key, item_id, held, confirmed, expires_at, state)
         SELECT '', CONCAT('order-', 100000000 + seq), 1, seq % 2, 1 - seq % 2, {later},
             CASE WHEN seq % 2 = 1 THEN 'open' ELSE 'confirmed' END FROM {};
         INSERT INTO stockroom_feed (last_position, entries, tag, tenant, runs, recorded_at)
         SELECT {first} + seq * 100, 100, 0, '', CONCAT('1:', seq * 100 - 97, '-', seq * 100 + 2), '2020-01-01 00:00:00' FROM {};
         UPDATE stockroom_feed_head SET last_position = {first} + {entries};
         UPDATE stockroom_items SET version = version + {entries}, reserved = reserved + {holds} / 2 WHERE id = 1",
        numbers(entries),
        numbers(holds),
        numbers(entries / 100)
    ));
}
