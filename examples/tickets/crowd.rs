//! Sends buyers at a shop, and reports what happened.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

#[derive(Clone, Copy)]
pub struct Crowd {
    pub tickets: i64,
    pub buyers: usize,
    pub threads: usize,
}

pub struct Outcome {
    tickets: i64,
    sold: i64,
    /// The buyers who got a ticket, and those who have an order row. Both are sorted.
    winners: Vec<usize>,
    rows: Vec<usize>,
    refused: i64,
    left: i64,
    took: Duration,
    p99: Duration,
}

impl Crowd {
    /// `buy` says whether a buyer got a ticket, and `left` reads the count afterwards.
    pub fn rush(
        self,
        buy: impl Fn(usize) -> Result<bool> + Sync,
        left: impl FnOnce() -> Result<i64>,
    ) -> Result<Outcome> {
        let doors = Barrier::new(self.threads + 1);
        let queue = |first: usize| -> Result<Vec<_>> {
            doors.wait();
            let timed = |buyer| {
                let started = Instant::now();
                Ok((buy(buyer)?.then_some(buyer), started.elapsed()))
            };
            (first..self.buyers).step_by(self.threads).map(timed).collect()
        };
        let (orders, took) = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.threads).map(|first| scope.spawn(move || queue(first))).collect();
            let opened = Instant::now();
            doors.wait();
            let orders = threads.into_iter().map(|thread| thread.join().expect("a buyer panicked"));
            (orders.collect::<Result<Vec<_>>>(), opened.elapsed())
        });
        let mut orders = orders?.concat();
        orders.sort_by_key(|(_, latency)| *latency);
        let mut winners: Vec<_> = orders.iter().filter_map(|(winner, _)| *winner).collect();
        winners.sort_unstable();
        let sold = winners.len() as i64;
        Ok(Outcome {
            tickets: self.tickets,
            sold,
            winners,
            rows: Vec::new(),
            refused: orders.len() as i64 - sold,
            left: left()?,
            took,
            p99: orders[orders.len() * 99 / 100].1,
        })
    }
}

impl Outcome {
    pub fn with_rows(self, rows: Vec<usize>) -> Self {
        Self { rows, ..self }
    }

    /// Whether each buyer who got a ticket has an order row, and nobody else has.
    pub fn has_its_rows(&self) -> bool {
        self.rows == self.winners
    }

    pub fn is_right(&self) -> bool {
        (self.sold, self.left) == (self.tickets, 0)
    }

    pub fn print(&self, title: &str) {
        let verdict = if self.is_right() { "right" } else { "WRONG" };
        println!("  {title:<40} {:>4} sold, {:>3} left   {verdict}", self.sold, self.left);
    }

    pub fn print_with_speed(&self, title: &str) {
        let Self { sold, refused, left, p99, .. } = self;
        let rate = (sold + refused) as f64 / self.took.as_secs_f64();
        let rows = self.rows.len();
        let verdict = if self.is_right() && self.has_its_rows() { "right" } else { "WRONG" };
        println!(
            "  {title:<20} {sold} sold, {rows} order rows, {refused} refused, {left} left, \
             {rate:>7.0} orders/s, p99 {p99:.1?}   {verdict}"
        );
    }
}
