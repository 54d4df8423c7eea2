//! Prints the results as Markdown tables, and draws one row as a chart.

use std::fmt::Write;

use crate::arena::Contender;
use crate::measure::Entry;
use crate::ours::Callers;
use crate::rows::Row;

impl Entry {
    fn title(&self, row: &Row) -> &'static str {
        match self.contender {
            Contender::Rival(rival) => rival.title(row.backend),
            Contender::Ceiling => "bare batches, no callers",
            Contender::Ours(Callers::Threads) => "Stockroom, threads",
            Contender::Ours(Callers::Tasks) => "Stockroom, async",
            Contender::OurSales(Callers::Threads) => "Stockroom's plain sales, threads",
            Contender::OurSales(Callers::Tasks) => "Stockroom's plain sales, async",
        }
    }

    fn is_ours(&self) -> bool {
        matches!(self.contender, Contender::Ours(_))
    }

    /// The median rate, and half the distance between the slowest and the fastest run.
    fn rate_with_spread(&self) -> String {
        if self.is_trial {
            return format!("{} (trial)", thousands(self.rate()));
        }
        let rates = || self.runs.iter().map(|run| run.per_second);
        let spread = rates().fold(0.0, f64::max) - rates().fold(f64::MAX, f64::min);
        format!("{} ±{:.0}%", thousands(self.rate()), 50.0 * spread / self.rate())
    }
}

fn thousands(number: f64) -> String {
    match number.round() as u64 {
        whole @ 1000.. => format!("{},{:03}", whole / 1000, whole % 1000),
        whole => whole.to_string(),
    }
}

pub fn print_details(row: &Row, entries: &[Entry]) {
    println!(
        "\n{}\n\n| | Pool | Orders/s | p50, ms | p99, ms | Failed |\n|---|--:|--:|--:|--:|--:|",
        row.title
    );
    for entry in entries {
        println!(
            "| {} | {} | {} | {:.2} | {:.2} | {} |",
            entry.title(row),
            entry.pool.map_or("default".to_owned(), |pool| pool.to_string()),
            entry.rate_with_spread(),
            entry.median(|run| run.p50),
            entry.median(|run| run.p99),
            entry.runs.iter().map(|run| run.failed).sum::<u64>(),
        );
    }
}

pub fn print_summary(results: &[(Row, Vec<Entry>)]) {
    println!("\n| Workload | Fastest rival | Orders/s | Threads | Async | Ratios |");
    println!("|---|---|--:|--:|--:|--:|");
    for (row, entries) in results {
        let rivals = entries.iter().filter(|entry| {
            !entry.is_ours() && !entry.is_trial && entry.contender != Contender::Ceiling
        });
        let rival = rivals.max_by(|a, b| a.rate().total_cmp(&b.rate())).unwrap();
        let [threads, tasks] = [Callers::Threads, Callers::Tasks].map(|callers| {
            entries.iter().find(|entry| entry.contender == Contender::Ours(callers)).unwrap()
        });
        // Against its own plain sales, each way of calling is compared with itself.
        let ratio = |ours: &Entry, callers| {
            let own = entries.iter().find(|entry| entry.contender == Contender::OurSales(callers));
            ours.rate() / own.unwrap_or(rival).rate()
        };
        let (a, b) = (ratio(threads, Callers::Threads), ratio(tasks, Callers::Tasks));
        println!(
            "| {} | {} | {} | {} | {} | {a:.2}x, {b:.2}x |",
            row.title,
            rival.title(row),
            rival.rate_with_spread(),
            threads.rate_with_spread(),
            tasks.rate_with_spread(),
        );
    }
}

pub fn chart(row: &Row, entries: &[Entry]) -> String {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by(|a, b| b.rate().total_cmp(&a.rate()));
    let height = 50 + 30 * entries.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{height}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='24' font-weight='bold'>Orders per second: {}, {} callers</text>\n",
        row.title, row.callers
    );
    for (entry, y) in entries.iter().zip((40..).step_by(30)) {
        let (width, text) = (420.0 * entry.rate() / entries[0].rate(), y + 16);
        let colour = match entry.contender {
            Contender::Ours(_) => "#1f6feb",
            Contender::Ceiling => "#dde1e6",
            _ => "#9aa4af",
        };
        writeln!(
            svg,
            "<text x='210' y='{text}' text-anchor='end'>{}</text>\
             <rect x='220' y='{y}' width='{width:.0}' height='22' fill='{colour}'/>\
             <text x='{:.0}' y='{text}'>{}</text>",
            entry.title(row),
            width + 226.0,
            thousands(entry.rate()),
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
