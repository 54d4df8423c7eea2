//! More orders than the database can take.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};
use std::{fs, thread};

use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, InventoryRepository, Response};

use crate::cases::{SERVERS, Shop, insist};
use crate::run::setting;
use crate::support::proxy::{Harm, Moment};

const STOCK: i64 = 1_000_000_000;
const ROUND: usize = 100;

fn order(shop: &Shop) -> Response {
    shop.inventory.take([("ticket", 1)]).into_future()
}

#[test]
fn the_excess_is_turned_away_without_waiting_and_the_rest_is_served() {
    for backend in SERVERS {
        // With this deadline the stalled round is not given up while the queue fills.
        let builder = InventoryRepository::builder().deadline(Duration::from_secs(600));
        let shop = Shop::new(backend, builder.queue_size(100).connections(1), STOCK);
        shop.proxy.harm_new(Some(Harm::Stall));
        let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
        let mut accepted = vec![order(&shop)];
        sprung.recv().unwrap();
        for _ in 0..1000 {
            let mut response = order(&shop);
            match block_on(poll_once(&mut response)) {
                Some(outcome) => {
                    assert!(matches!(outcome, Err(Error::Overloaded { .. })), "{outcome:?}")
                }
                None => accepted.push(response),
            }
        }
        assert_eq!(accepted.len(), 101);
        shop.proxy.harm_new(None);
        shop.proxy.thaw();
        accepted.into_iter().for_each(|response| drop(block_on(response).unwrap()));
        assert_eq!(shop.stock(), STOCK - 101);
    }
}

/// The database is 10 ms away and takes 100 orders a round, so that one thread can offer ten times
/// its capacity. This checks the books and the bounds, and prints the rates and times.
#[test]
fn ten_times_the_capacity() {
    let time = Duration::from_secs(setting("STOCKROOM_OVERLOAD_SECONDS", 2));
    for backend in SERVERS {
        let deadline = time / 3;
        let queue = (32_768.0 * deadline.as_secs_f64() / 10.0) as usize;
        let builder =
            InventoryRepository::builder().deadline(deadline).queue_size(queue).round_size(ROUND);
        let shop = Shop::distant(backend, builder, STOCK, Duration::from_millis(10));
        let calm = lone_order(&shop, "before");
        let capacity = capacity(&shop, time / 10);
        let (stock, memory) = (shop.stock(), resident_megabytes());
        let flood = Flood::offer(&shop, capacity * 10.0, time);

        assert!(flood.most_waiting <= 2 * (queue + ROUND), "{}", flood.most_waiting);
        let count = |outcome| flood.outcomes.get(outcome).copied().unwrap_or(0);
        let (sold, acknowledged) = (stock - shop.stock(), count("sold"));
        assert!((acknowledged..=acknowledged + count("unknown")).contains(&sold), "{sold}");
        println!(
            "capacity {capacity:.0}/s, offered {:.0}/s, sold {:.0}/s in the second half\n  {:?}\n  \
             turned away in {:.1?} on average; memory {memory} MB before, {} MB halfway, {} MB at the end\n  \
             a lone order takes {calm:.0?} before and {:.0?} after",
            flood.outcomes.values().sum::<i64>() as f64 / time.as_secs_f64(),
            flood.sold_late as f64 / (time / 2).as_secs_f64(),
            flood.outcomes,
            flood.turning_away / count("overloaded").max(1) as u32,
            flood.memory[0],
            flood.memory[1],
            lone_order(&shop, "after"),
        );
    }
}

/// The median time of nine.
fn lone_order(shop: &Shop, prefix: &str) -> Duration {
    let mut times: [_; 9] = std::array::from_fn(|number| {
        let started = Instant::now();
        insist(&shop.inventory, &format!("{prefix}-{number}"));
        started.elapsed()
    });
    times.sort();
    times[4]
}

/// Orders a second, with full rounds and a short queue.
fn capacity(shop: &Shop, time: Duration) -> f64 {
    let mut waiting: VecDeque<_> = (0..3 * ROUND).map(|_| order(shop)).collect();
    let (started, mut sold) = (Instant::now(), 0);
    while let Some(response) = waiting.pop_front() {
        sold += i32::from(block_on(response).is_ok());
        if started.elapsed() < time {
            waiting.push_back(order(shop));
        }
    }
    f64::from(sold) / started.elapsed().as_secs_f64()
}

#[derive(Default)]
struct Flood {
    outcomes: BTreeMap<&'static str, i64>,
    /// In the second half, when the queue is full.
    sold_late: i64,
    most_waiting: usize,
    turning_away: Duration,
    memory: [u64; 2],
}

impl Flood {
    fn offer(shop: &Shop, rate: f64, time: Duration) -> Self {
        let (mut flood, mut waiting) = (Self::default(), VecDeque::<Response>::new());
        let (started, mut offered) = (Instant::now(), 0.0);
        for half in 0..2 {
            flood.sold_late = 0;
            while started.elapsed() < time / 2 * (half + 1) {
                let due =
                    (rate * started.elapsed().as_secs_f64()).min(offered + ROUND as f64 * 5.0);
                while offered < due {
                    let (called, mut response) = (Instant::now(), order(shop));
                    match block_on(poll_once(&mut response)) {
                        Some(outcome) => {
                            flood.turning_away += called.elapsed();
                            flood.count(outcome);
                        }
                        None => waiting.push_back(response),
                    }
                    offered += 1.0;
                }
                while let Some(outcome) =
                    waiting.front_mut().and_then(|first| block_on(poll_once(first)))
                {
                    flood.count(outcome);
                    waiting.pop_front();
                }
                flood.most_waiting = flood.most_waiting.max(waiting.len());
                thread::sleep(Duration::from_millis(1));
            }
            flood.memory[half as usize] = resident_megabytes();
        }
        let sold_late = flood.sold_late;
        waiting.into_iter().for_each(|response| flood.count(block_on(response)));
        Self { sold_late, ..flood }
    }

    fn count(&mut self, outcome: stockroom::Result<stockroom::Receipt>) {
        self.sold_late += i64::from(outcome.is_ok());
        let name = match outcome {
            Ok(_) => "sold",
            Err(Error::Overloaded { .. }) => "overloaded",
            Err(Error::TimedOut { .. }) => "timed out",
            Err(Error::OutcomeUnknown { .. }) => "unknown",
            Err(error) => panic!("{error}"),
        };
        *self.outcomes.entry(name).or_default() += 1;
    }
}

fn resident_megabytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}
