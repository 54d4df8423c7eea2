//! One run: clients at work, faults one after another, and then the reckoning.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use futures_lite::future::block_on;
use stockroom::{History, InventoryRepository};
use tempfile::TempDir;

use crate::checker::{self, Books, Choices, Deliveries};
use crate::client::workload::{FLEETING, LASTING};
use crate::client::{Plan, Process, arena, feed, requests, rows};
use crate::history::{self, Ask, Call, Journal, Outcome, Time, Verb, Way};
use crate::nemesis::Fault;
use crate::servers::Servers;
use crate::support::proxy::Proxy;

/// Each client's deadline in milliseconds, and its pool: its own of this size, or the host's.
const CLIENTS: [(u64, Option<u32>); 3] = [(400, Some(10)), (1000, None), (3000, Some(2))];

pub struct Run {
    pub clients: Vec<Process>,
    pub proxies: Vec<Proxy>,
    pub servers: Servers,
    /// The server that faults are aimed at and that the checker reads, and its URL.
    pub server: &'static str,
    pub url: String,
    pub rng: Rng,
    /// When a server was killed.
    pub crashes: Vec<Range<Time>>,
    injected: BTreeMap<Fault, u64>,
    seed: u64,
    folder: PathBuf,
    started: Instant,
}

impl Run {
    /// Starts the servers and stocks the shop on the first of them.
    pub fn prepare(names: &[&'static str]) -> Self {
        crate::client::serve_if_client();
        let (servers, seed) = (Servers::start(names), setting("STOCKROOM_SEED", 1));
        let folder = TempDir::with_prefix_in("history-", env!("CARGO_TARGET_TMPDIR"));
        let run = Self {
            clients: Vec::new(),
            proxies: Vec::new(),
            server: names[0],
            url: servers.open_shop(names[0]),
            servers,
            rng: Rng::with_seed(seed),
            crashes: Vec::new(),
            injected: BTreeMap::new(),
            seed,
            folder: folder.unwrap().keep(),
            started: Instant::now(),
        };
        let (verb, lines, key) = (Verb::Create, LASTING.map(|item| (item, 5)).collect(), None);
        let journal = Journal::create(&run.folder.join("opening.journal"));
        let call = journal.begin(0, Ask { verb, lines, key }, Way::Run);
        let inventory = InventoryRepository::connect(&run.url).unwrap();
        let outcome = requests::run(&inventory, &rows::writer(&run.url), &call);
        journal.end(call, outcome);
        feed::prepare(&inventory);
        arena::prepare(&inventory);
        run
    }

    /// Puts a proxy in front of a server, and gives the URL that leads through it.
    pub fn proxy(&mut self, name: &str) -> String {
        self.proxies.push(Proxy::new(&self.servers.url(name)));
        self.proxies.last().unwrap().url.clone()
    }

    pub fn start_clients(&mut self, urls: Vec<String>, adjust: impl Fn(&mut Plan)) {
        for (number, (deadline, connections)) in (1..).zip(CLIENTS) {
            let mut plan = Plan {
                number,
                seed: self.rng.u64(..),
                folder: self.folder.clone(),
                urls: urls.clone(),
                deadline: Duration::from_millis(deadline),
                connections,
                behind_pooler: false,
                host_parameters: String::new(),
                before_host_work: "SELECT 1".into(),
            };
            adjust(&mut plan);
            self.clients.push(Process::start(plan));
        }
        self.await_service(0);
    }

    pub fn replace_client(&mut self, index: usize) {
        let mut plan = self.clients[index].plan.clone();
        (plan.number, plan.seed) = (plan.number + CLIENTS.len() as i64, self.rng.u64(..));
        self.clients[index] = Process::start(plan);
    }

    /// Injects `STOCKROOM_FAULTS` faults, spread over at least `STOCKROOM_REQUESTS` requests.
    /// They are dealt like cards, so that even a short run has each kind.
    pub fn storm(&mut self, kinds: &[Fault]) {
        let faults = setting("STOCKROOM_FAULTS", kinds.len() as u64);
        let requests = setting("STOCKROOM_REQUESTS", 3000).div_ceil(faults);
        let (mut deck, mut left) = (Vec::new(), faults);
        while left > 0 {
            if deck.is_empty() {
                deck = kinds.to_vec();
                self.rng.shuffle(&mut deck);
            }
            let fault = deck.pop().unwrap();
            if self.inject(fault) {
                *self.injected.entry(fault).or_default() += 1;
                left -= 1;
            }
            self.await_service(requests);
        }
    }

    /// Waits until every client has had a new answer, and all together `requests` of them.
    pub fn await_service(&mut self, requests: u64) {
        let mut answered = || self.clients.iter_mut().map(Process::answered).collect::<Vec<_>>();
        let before = answered();
        wait_for("service to return", || {
            let gains: Vec<_> =
                answered().iter().zip(&before).map(|(now, then)| now - then).collect();
            !gains.contains(&0) && gains.iter().sum::<u64>() >= requests
        });
    }

    /// Stops the clients, settles what they left unknown, and checks everything.
    pub fn check(mut self) {
        let inventory = InventoryRepository::connect(&self.url).unwrap();
        let oldest =
            || inventory.tenant(feed::PRUNED).history("x", History::oldest(1)).ok()?.items.pop();
        wait_for("the clients to prune", || oldest().is_some_and(|entry| entry.version > 1));
        self.clients.drain(..).for_each(Process::finish);
        self.proxies.clear();
        let mut calls = history::read(&self.folder);
        calls.extend(self.settle(&calls));
        feed::finish(&self.url, &self.folder);
        let (books, deliveries) =
            (Books::read(&self.url), Deliveries::read(&self.url, &self.folder));
        let mut violations = checker::check(&calls, &books, &self.crashes);
        violations.extend(deliveries.check());
        let choices = Choices::read(&self.url, &self.folder);
        violations.extend(choices.check());
        println!("{}\n  {}\n  {}", self.summary(&calls), deliveries.summary(), choices.summary());
        let first: Vec<_> = violations.iter().take(10).map(ToString::to_string).collect();
        assert!(first.is_empty(), "{} violations:\n{}", violations.len(), first.join("\n"));
    }

    /// Reads each item, which tells the checker that all before is visible. Then repeats each key
    /// whose outcome is unknown.
    fn settle(&self, calls: &[Call]) -> Vec<Call> {
        let inventory = InventoryRepository::connect(&self.url).unwrap();
        let journal = Journal::create(&self.folder.join("closing.journal"));
        let writer = rows::writer(&self.url);
        let (mut ids, mut closing) = (1.., Vec::new());
        for item in LASTING.chain(FLEETING) {
            let (verb, lines, key) = (Verb::Read, vec![(item, 0)], None);
            let call = journal.begin(ids.next().unwrap(), Ask { verb, lines, key }, Way::Run);
            let read = inventory.item(requests::item_key(item));
            closing.push(journal.end(call, requests::reading(item, &read)));
        }
        let unknown = calls.iter().filter(|call| matches!(call.outcome, Outcome::Unknown(_)));
        let repeats: HashMap<_, _> =
            unknown.filter_map(|call| Some((call.key()?, call.repeat()?))).collect();
        let (counts, others): (Vec<_>, Vec<_>) =
            repeats.into_values().partition(|ask| matches!(ask.verb, Verb::Stocktake { .. }));
        for ask in counts {
            let call = journal.begin(ids.next().unwrap(), ask, Way::Run);
            let outcome = requests::run(&inventory, &writer, &call);
            closing.push(journal.end(call, outcome));
        }
        for asks in others.chunks(500) {
            let send = |ask: &Ask| {
                let call = journal.begin(ids.next().unwrap(), ask.clone(), Way::Await);
                (requests::request(&inventory, &writer, &call).into_future(), call)
            };
            for (response, call) in asks.iter().map(send).collect::<Vec<_>>() {
                closing.push(journal.end(call, requests::outcome(block_on(response))));
            }
        }
        closing
    }

    fn summary(&self, calls: &[Call]) -> String {
        let mut outcomes = BTreeMap::<_, u64>::new();
        let requests = calls.iter().filter(|call| call.ask.verb != Verb::Read);
        for call in requests {
            let name = match call.outcome {
                Outcome::Receipt { replayed: false, .. } if call.row.is_some() => {
                    "accepted with a row"
                }
                Outcome::Receipt { replayed: false, .. } => "accepted",
                Outcome::Receipt { .. } => "replayed",
                Outcome::Unknown(_) if call.end == Time::MAX => "dropped or killed",
                Outcome::Unknown(_) => "unknown",
                Outcome::Failed(ref error) if error.contains("planned_failure") => "bad row",
                Outcome::Failed(_) | Outcome::Absurd(_) => "failed",
                _ => "refused",
            };
            *outcomes.entry(name).or_default() += 1;
        }
        format!(
            "{}, seed {}: {} faults over {} requests in {:.0?}\n  {outcomes:?}\n  {:?}",
            thread::current().name().unwrap(),
            self.seed,
            self.injected.values().sum::<u64>(),
            outcomes.values().sum::<u64>(),
            self.started.elapsed(),
            self.injected,
        )
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.clients.clear();
        if thread::panicking() {
            let (seed, folder) = (self.seed, self.folder.display());
            eprintln!("failed with STOCKROOM_SEED={seed}; the clients' journals are in {folder}");
        } else {
            fs::remove_dir_all(&self.folder).unwrap();
        }
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| match value.parse() {
        Ok(number @ 1..) => number,
        _ => panic!("{name} must be a whole number above zero, and is {value:?}"),
    })
}

/// The limit only turns a hang into a failure.
#[track_caller]
pub fn wait_for(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed().as_secs() < 90, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
