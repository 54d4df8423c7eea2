//! Finds the holds whose time has run out, and has their lapses recorded.
//!
//! Each takes a request like any other, so it shares a commit and waits only for its own rows.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_lite::future;
use futures_timer::Delay;
use parking_lot::Mutex;
use smol_str::SmolStr;

use crate::db::{Access, Caller, Job, Use, block_on, time_left};
use crate::rules::{TenantKey, Verb};
use crate::{InventoryRepository, Response, Result, storage};

/// How many rows of holds one look adds. Buyers share their rounds with no more than these.
const ROWS_PER_STEP: usize = 512;

/// How many rows of holds may be waiting for a locked item before no further ones are taken on.
const MAX_ROWS_IN_FLIGHT: usize = 16_384;

/// How long a step is waited for. After that, its items are taken to be locked.
pub const STEP_WAIT: Duration = Duration::from_millis(200);

/// The requests that have not been answered.
#[derive(Default)]
pub struct Lapses(Mutex<HashMap<TenantKey, Sent>>);

struct Sent {
    response: Response,
    at: Instant,
    /// The rows that its hold is known to have.
    rows: usize,
}

impl InventoryRepository {
    /// Takes one step, and waits for it for up to `wait`. Says whether another would get further.
    pub(super) fn record_lapses(&self, access: &mut Access, wait: Duration) -> Result<bool> {
        let until = Instant::now() + wait;
        // Whoever has the lock is doing the same.
        let Some(mut in_flight) = self.shared.lapses.0.try_lock_until(until) else {
            return Ok(false);
        };
        // Buyers queue behind these requests, so one step ends before the next begins.
        await_step(&mut in_flight, until);
        if in_flight.values().any(|sent| sent.at.elapsed() < STEP_WAIT) {
            return Ok(true);
        }
        let waiting: usize = in_flight.values().map(|sent| sent.rows).sum();
        let limit = (waiting + ROWS_PER_STEP).min(MAX_ROWS_IN_FLIGHT);
        let mut due = |tenant: Option<SmolStr>| {
            block_on(access.read(Job::new((tenant, limit), |it, (tenant, limit)| {
                Box::pin(storage::holds::due(it, tenant.as_deref(), *limit))
            })))
        };
        let mut orders = due(None)?;
        let is_full = orders.len() == limit;
        if is_full && self.tenant.is_some() {
            // Other tenants' lapses must not hide ours.
            orders.splice(..0, due(self.tenant.clone())?);
            orders.truncate(limit);
        }

        let (mut new, at) = (HashMap::<_, usize>::default(), Instant::now());
        for order in orders.into_iter().filter(|order| !in_flight.contains_key(order)) {
            *new.entry(order).or_default() += 1;
        }
        for (order, rows) in new {
            let tenant = Some(order.tenant.clone()).filter(|name| !name.is_empty());
            let inventory = Self { tenant, ..Self::root(self.shared.clone()) };
            let request = inventory.request(Verb::Sweep, Ok(Vec::new())).on(&order.key);
            in_flight.insert(order, Sent { response: request.into_future(), at, rows });
        }
        Ok(await_step(&mut in_flight, at + wait) && is_full)
    }

    pub(in crate::inventory) fn record_all_lapses(&self) -> Result<()> {
        let database = &self.shared.database;
        while self
            .record_lapses(&mut Access::pool(database, Use::Read, Caller::Blocking), STEP_WAIT)?
        {
        }
        Ok(())
    }
}

/// Forgets the requests that are answered, and waits for recent ones. Says whether any has
/// succeeded.
fn await_step(in_flight: &mut HashMap<TenantKey, Sent>, until: Instant) -> bool {
    let mut has_succeeded = false;
    in_flight.retain(|_, sent| {
        let mut answer = block_on(future::poll_once(&mut sent.response));
        let left = time_left(until.min(sent.at + STEP_WAIT));
        if answer.is_none() && !left.is_zero() {
            let late = async {
                Delay::new(left).await;
                None
            };
            answer = block_on(future::or(async { Some((&mut sent.response).await) }, late));
        }
        match &answer {
            // The hold is still due, so the next look finds it again.
            Some(Err(error)) => tracing::warn!(%error, "cannot record a lapse"),
            answer => has_succeeded |= answer.is_some(),
        }
        answer.is_none()
    });
    has_succeeded
}
