//! Finds each contender's best pool size in short trials, and then runs the fastest in turns.

use std::time::Duration;

use crate::arena::{Arena, Contender, Figures};
use crate::common::{median, setting};
use crate::ours::Callers;
use crate::rivals::Rival;
use crate::rows::{Job, Row};

const LARGEST_POOL: usize = 128;

pub struct Entry {
    pub contender: Contender,
    /// `None` for Stockroom's own pool.
    pub pool: Option<usize>,
    pub runs: Vec<Figures>,
    /// Whether `runs` has only the best trial, of a rival that others beat.
    pub is_trial: bool,
}

impl Entry {
    pub fn median(&self, figure: fn(&Figures) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    pub fn rate(&self) -> f64 {
        self.median(|run| run.per_second)
    }
}

pub fn measure(row: Row, with_rivals: bool) -> Vec<Entry> {
    let length = Duration::from_secs_f64(setting("STOCKROOM_SECONDS", 0.8));
    let mut trials = Trials { arena: Arena::new(row), row, length: length / 4 };
    let mut entries = if with_rivals { trials.rank_rivals() } else { Vec::new() };

    let entry = |contender, pool| Entry { contender, pool, runs: Vec::new(), is_trial: false };
    let both = [Callers::Threads, Callers::Tasks];
    if row.job.is_compared_with_sales() {
        entries.extend(both.map(|callers| entry(Contender::OurSales(callers), None)));
    }
    for callers in both {
        let (ours, mut pool) = (Contender::Ours(callers), None);
        if (callers, row.job) == (Callers::Threads, Job::SellInTransaction) {
            let mut best = trials.start(ours, Rival::Guarded.usual_pool(&row));
            trials.climb(&mut best);
            pool = best.pool;
        }
        entries.push(entry(ours, pool));
    }
    if row.is_headline && with_rivals {
        entries.push(entry(Contender::Ceiling, Some(1)));
    }

    for _ in 0..setting("STOCKROOM_RUNS", 3.0) as usize {
        for entry in entries.iter_mut().filter(|entry| !entry.is_trial) {
            entry.runs.push(trials.arena.run(entry.contender, entry.pool.unwrap_or(0), length));
        }
    }
    entries
}

struct Trials {
    arena: Arena,
    row: Row,
    length: Duration,
}

impl Trials {
    /// The rivals, fastest first. Those that go on to the full runs have no figures yet.
    fn rank_rivals(&mut self) -> Vec<Entry> {
        let row = self.row;
        let mut entries: Vec<_> = Rival::all_for(&row)
            .map(|rival| self.start(Contender::Rival(rival), rival.usual_pool(&row)))
            .collect();
        // It does what `run_on` does, statement by statement, so it is always worth a full run.
        let is_wanted = |entry: &Entry| {
            row.is_headline
                || (row.job, entry.contender)
                    == (Job::SellInTransaction, Contender::Rival(Rival::Guarded))
        };
        // No pool size makes up for a rate of under a third of the best.
        let best = entries.iter().map(Entry::rate).fold(0.0, f64::max);
        for entry in &mut entries {
            if is_wanted(entry) || entry.rate() >= best / 3.0 {
                self.climb(entry);
            }
        }
        entries.sort_by(|a, b| b.rate().total_cmp(&a.rate()));
        // A second search, so that a noisy moment cannot handicap the fastest.
        entries.iter_mut().take(2).for_each(|entry| self.climb(entry));
        for (rank, entry) in entries.iter_mut().enumerate() {
            if rank < 2 || is_wanted(entry) {
                entry.is_trial = false;
                entry.runs.clear();
            }
        }
        entries
    }

    fn start(&mut self, contender: Contender, pool: usize) -> Entry {
        let pool = pool.clamp(self.row.processes, self.row.callers);
        let runs = vec![self.arena.run(contender, pool, self.length)];
        Entry { contender, pool: Some(pool), runs, is_trial: true }
    }

    /// Doubles the pool, and then halves it, each until the rate falls or twice fails to rise.
    fn climb(&mut self, best: &mut Entry) {
        let (from, sizes) =
            (best.pool.unwrap(), self.row.processes..=self.row.callers.min(LARGEST_POOL));
        for next in [|pool| pool * 2, |pool| pool / 2] as [fn(usize) -> usize; 2] {
            let (mut pool, mut misses) = (next(from), 0);
            while sizes.contains(&pool) && misses < 2 {
                let trial = self.start(best.contender, pool);
                if trial.rate() > best.rate() {
                    (*best, misses) = (trial, 0);
                } else if trial.rate() <= 0.9 * best.rate() {
                    break;
                } else {
                    misses += 1;
                }
                pool = next(pool);
            }
        }
    }
}
