//! Stockroom against hand-written SQL, in turns on one database. Run it with `scripts/bench`.
//!
//! Arguments name the rows to run. `STOCKROOM_RUNS` and `STOCKROOM_SECONDS` set the number and the
//! length of the runs. `STOCKROOM_ONLY=1` leaves out the rivals, for a profiler.

mod arena;
#[path = "../common/mod.rs"]
mod common;
mod measure;
mod orders;
mod ours;
mod processes;
mod recorder;
mod report;
mod rivals;
mod rows;

fn main() {
    recorder::install();
    if let Ok(job) = std::env::var("STOCKROOM_SELLER") {
        return processes::be_seller(&job);
    }
    let with_rivals = std::env::var_os("STOCKROOM_ONLY").is_none();
    let mut results = Vec::new();
    for row in rows::all().into_iter().filter(|row| common::is_selected(row.name)) {
        let entries = measure::measure(row, with_rivals);
        report::print_details(&row, &entries);
        if row.is_headline && with_rivals {
            let path = format!("{}/hot-item.svg", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, report::chart(&row, &entries)).unwrap();
            println!("\nThe chart is in {path}");
        }
        results.push((row, entries));
    }
    if with_rivals {
        report::print_summary(&results);
    }
}
