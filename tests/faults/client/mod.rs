//! A client process: threads that make calls and note them, until its standard input closes.

pub mod arena;
pub mod feed;
mod node;
mod process;
pub mod requests;
pub mod rows;
pub mod workload;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use diesel::r2d2::R2D2Connection;
use futures_lite::future::block_on;
use serde::{Deserialize, Serialize};
use stockroom::{Listing, PoolConnection};

pub use process::{Process, serve_if_client};

use crate::history::{Ask, Call, CallId, Journal, Outcome, Verb, Way};
use node::Node;
use workload::Workload;

const BLOCKING_THREADS: u64 = 3;
const ASYNC_THREADS: u64 = 2;

/// The most futures that one thread has outstanding.
const BATCH: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// Unique in the run, and above zero.
    pub number: i64,
    pub seed: u64,
    pub folder: PathBuf,
    /// Each call goes to one of these, at random.
    pub urls: Vec<String>,
    pub deadline: Duration,
    /// The size of the repository's own pool. Without one it uses the host's.
    pub connections: Option<u32>,
    pub behind_pooler: bool,
    /// What the host adds to the URL for its own pool.
    pub host_parameters: String,
    /// SQL that the host runs on a connection before it uses it.
    pub before_host_work: String,
}

impl Plan {
    fn file(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{}.{ending}", self.number))
    }
}

struct Client<C: R2D2Connection + 'static> {
    nodes: Vec<Node<C>>,
    journal: Journal,
    next_id: AtomicI64,
    /// Has a byte for each request that the database has accepted or refused.
    progress: File,
    stopping: AtomicBool,
}

fn serve<C: PoolConnection + R2D2Connection>(plan: &Plan) {
    let client = &Client::<C> {
        nodes: plan.urls.iter().map(|url| Node::open(url, plan)).collect(),
        journal: Journal::create(&plan.file("journal")),
        next_id: AtomicI64::new(plan.number * 1_000_000_000),
        progress: File::create(plan.file("progress")).unwrap(),
        stopping: AtomicBool::new(false),
    };
    let mut seeds = fastrand::Rng::with_seed(plan.seed);
    thread::scope(|scope| {
        for index in 0..BLOCKING_THREADS + ASYNC_THREADS {
            let mut workload = Workload::new(seeds.u64(..));
            scope.spawn(move || {
                while !client.stopping.load(Relaxed) {
                    let node = &client.nodes[workload.rng.usize(..client.nodes.len())];
                    match index < BLOCKING_THREADS {
                        true => client.block(node, &mut workload),
                        false => client.batch(node, &mut workload),
                    }
                }
            });
        }
        for job in feed::jobs::<C>(plan).into_iter().chain([arena::job(plan)]) {
            let (mut job, mut rng) = (job, seeds.fork());
            scope.spawn(move || {
                while !client.stopping.load(Relaxed) {
                    job(&client.nodes[rng.usize(..client.nodes.len())], &mut rng);
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        io::read_to_string(io::stdin()).unwrap();
        client.stopping.store(true, Relaxed);
    });
}

impl<C: PoolConnection + R2D2Connection> Client<C> {
    fn block(&self, node: &Node<C>, workload: &mut Workload) {
        let way = match workload.rng.u8(..40) {
            0..4 => return self.count(node, workload),
            // Its entries belong to no call, and a failure leaves them to the next buyer.
            4 => return drop(node.inventory.sweep(&Listing::first(20))),
            5 => Way::Panic,
            6 => Way::RollBack,
            7..10 => Way::RunOn,
            10..13 => Way::HostTransaction,
            13..16 => Way::Transaction,
            16..18 => Way::AwaitTransaction,
            _ => Way::Run,
        };
        let id = self.id();
        let ask = workload.next(id);
        let is_bulk = matches!(ask.verb, Verb::Stocktake { bulk: true, .. });
        let way = if is_bulk { Way::Run } else { way };
        let call = self.journal.begin_with(id, ask, way, workload.row());
        let outcome = node.perform(&call);
        self.end(call, outcome, workload);
    }

    /// Reads an item, and makes a stocktake that rests on the read.
    fn count(&self, node: &Node<C>, workload: &mut Workload) {
        let item = workload.item();
        let (verb, lines, key) = (Verb::Read, vec![(item, 0)], None);
        let call = self.journal.begin(self.id(), Ask { verb, lines, key }, Way::Run);
        let read = node.inventory.item(requests::item_key(item));
        self.journal.end(call, requests::reading(item, &read));
        let Ok(Some(read)) = read else { return };

        // For an item that owes units, only a negative count is accepted.
        let units = workload.rng.i64(if read.stock < 0 { -10 } else { 0 }..10);
        let verb = Verb::Stocktake {
            revision: read.revision.to_string(),
            version: read.version,
            // A bulk count that agrees has no entry to check.
            bulk: workload.rng.bool() && units != read.stock,
        };
        let (id, lines) = (self.id(), vec![(item, units)]);
        let key = Some(format!("count-{id}"));
        let call = self.journal.begin_with(id, Ask { verb, lines, key }, Way::Run, workload.row());
        let outcome = node.perform(&call);
        self.end(call, outcome, workload);
    }

    fn batch(&self, node: &Node<C>, workload: &mut Workload) {
        let mut pending: Vec<(Call, _)> = Vec::new();
        // Rounds without rows take other paths.
        let has_rows = workload.rng.bool();
        for _ in 0..workload.rng.usize(1..=BATCH) {
            let id = self.id();
            // A twin races the first use of its key.
            let twin = pending.last().filter(|_| workload.rng.u8(..50) == 0);
            let twin = twin.and_then(|(call, _)| call.repeat());
            let ask = twin.unwrap_or_else(|| workload.next(id));
            let way = if workload.rng.u8(..100) == 0 { Way::Drop } else { Way::Await };
            let row = workload.row().filter(|_| has_rows);
            let call = self.journal.begin_with(id, ask, way, row);
            let response = requests::request(&node.inventory, &node.writer, &call).into_future();
            match way {
                Way::Drop => workload.learn(&call),
                _ => pending.push((call, response)),
            }
        }
        for (call, response) in pending {
            self.end(call, requests::outcome(block_on(response)), workload);
        }
        // Without a pause, an outage would fill the journal with failures.
        thread::sleep(Duration::from_millis(1));
    }

    fn id(&self) -> CallId {
        self.next_id.fetch_add(1, Relaxed)
    }

    fn end(&self, call: Call, outcome: Outcome, workload: &mut Workload) {
        let call = self.journal.end(call, outcome);
        workload.learn(&call);
        if call.outcome.is_answer() {
            (&self.progress).write_all(b".").unwrap();
        }
    }
}
