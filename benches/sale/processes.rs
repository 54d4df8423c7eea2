//! Stockroom in several processes at once.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::common::drive::{Tally, Window};
use crate::ours::{Callers, SKUS, Shop};
use crate::rows::{self, Row};

/// A new process has yet to open its connections, which the rivals have done before their runs.
const WARM_UP: Duration = Duration::from_secs(1);

/// Shares the callers among several processes, each with a repository of its own.
pub fn run(row: &Row, url: &str, callers: Callers, length: Duration) -> Tally {
    let start = |_| {
        let job =
            format!("{} {} {} {url}", row.name, callers == Callers::Tasks, length.as_secs_f64());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env("STOCKROOM_SELLER", job).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "ready");
        (child, lines)
    };
    let mut children: Vec<_> = (0..row.processes).map(start).collect();
    children.iter_mut().for_each(|(child, _)| drop(child.stdin.take()));
    let tallies = children.into_iter().map(|(mut child, lines)| {
        let mut numbers = lines.map(|line| line.parse::<u32>().unwrap());
        let [acknowledged, failed] = [(); 2].map(|()| numbers.next().unwrap().into());
        let tally = Tally { acknowledged, failed, latencies: numbers.collect() };
        assert!(child.wait().unwrap().success());
        tally
    });
    tallies.fold(Tally::default(), Tally::merge)
}

/// One of those processes. They all start when their input closes.
pub fn be_seller(job: &str) {
    let [name, tasks, seconds, url] = job.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{job}")
    };
    let row = rows::all().into_iter().find(|row| row.name == name).unwrap();
    let shop = Shop::connect(row, url);
    LazyLock::force(&SKUS);
    println!("ready");
    std::io::stdin().lines().for_each(drop);

    let callers = if tasks == "true" { Callers::Tasks } else { Callers::Threads };
    let window =
        Window::at(Instant::now() + WARM_UP, Duration::from_secs_f64(seconds.parse().unwrap()));
    let tally = shop.run(callers, window);
    let mut output = std::io::BufWriter::new(std::io::stdout());
    let latencies = tally.latencies.into_iter().map(u64::from);
    for number in [tally.acknowledged, tally.failed].into_iter().chain(latencies) {
        writeln!(output, "{number}").unwrap();
    }
}
