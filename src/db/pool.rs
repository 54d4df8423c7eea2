//! Shares out the connections of r2d2 pools: in order of arrival, and with some kept for short
//! work.

use std::any::{TypeId, type_name};
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use parking_lot::{Mutex, RecursiveRwLock};
use r2d2::ManageConnection;

use super::backend::Supported;
use super::lease::Pooled;
use super::password::mask_quotes;
use super::server::Server;
use super::{
    Dialect, Fault, FaultKind, Lease, PoolConnection, RowId, Session, guard_sql, time_left,
};

/// With this many connections written off and still out, no more are.
const MAX_WRITTEN_OFF: usize = 32;

/// However short the deadline, a connection that is out for less than this is merely slow.
const MIN_SILENCE: Duration = Duration::from_secs(1);

/// How often a caller that waits looks again. r2d2 wakes nobody when it closes a broken connection.
const POLL: Duration = Duration::from_millis(100);

/// What a connection is wanted for. If it can, the pool keeps one for each use from those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// A round that waits for no lock.
    Round,
    Read,
    /// A round that waits for a lock, or has a bulk call.
    SlowRound,
    /// Other work that may wait for a lock or take long, such as a host's closure.
    Long,
}

/// Where one place in the pool gets its connection.
trait Source: Send + Sync {
    fn get(&self, timeout: Duration) -> Result<Box<dyn Pooled>, r2d2::Error>;
    fn is_connected(&self) -> bool;
    fn has_room(&self) -> bool;
}

impl<M: ManageConnection<Connection: PoolConnection>> Source for r2d2::Pool<M> {
    fn get(&self, timeout: Duration) -> Result<Box<dyn Pooled>, r2d2::Error> {
        Ok(Box::new(self.get_timeout(timeout)?))
    }

    fn is_connected(&self) -> bool {
        self.state().idle_connections > 0
    }

    fn has_room(&self) -> bool {
        self.is_connected() || self.state().connections < self.max_size()
    }
}

pub struct Pool {
    pub dialect: Dialect,
    pub size: usize,
    pub connection_type: (TypeId, &'static str),
    /// Names the database, for SQLite's one write lock.
    pub(super) file: RowId,
    /// Held for reading while a pool of our own opens a connection.
    pub(super) dialling: Arc<RecursiveRwLock<()>>,
    /// The deadline, if Stockroom opens the connections.
    pub(super) own_deadline: Option<Duration>,
    cache_statements: bool,
    server: OnceLock<Server>,
    new_source: Box<dyn Fn() -> Box<dyn Source> + Send + Sync>,
    state: Arc<Mutex<PoolState>>,
}

impl Pool {
    /// Each of `size` places draws on what `source` gives: the host's pool, or else a pool of one.
    pub fn new<M: ManageConnection<Connection: PoolConnection>>(
        source: impl Fn() -> r2d2::Pool<M> + Send + Sync + 'static,
        size: u32,
        cache_statements: bool,
    ) -> Self {
        let size = size as usize;
        Self {
            dialect: <M::Connection as diesel::Connection>::Backend::DIALECT,
            size,
            connection_type: (TypeId::of::<M::Connection>(), type_name::<M::Connection>()),
            file: RowId::of(fastrand::u64(..)),
            dialling: Arc::default(),
            own_deadline: None,
            cache_statements,
            server: OnceLock::new(),
            new_source: Box::new(move || Box::new(source())),
            state: Arc::new(Mutex::new(PoolState { size, ..PoolState::default() })),
        }
    }

    /// From now on, a pool of two or more keeps a connection for [`Use::Round`].
    pub fn reserve_for_rounds(&self) {
        self.state.lock().has_rounds = true;
    }

    /// How many connections may be out at once, those that were written off included.
    pub fn most_leases(&self) -> usize {
        self.size + self.longest_loan().map_or(0, |_| MAX_WRITTEN_OFF)
    }

    /// Whether somebody waits for a connection for [`Use::Long`].
    pub fn is_crowded(&self) -> bool {
        !self.state.lock().waiting[Use::Long as usize].is_empty()
    }

    /// Whether a connection for [`Use::Round`] is free, or soon will be.
    pub fn can_spare_one(&self) -> bool {
        let state = self.state.lock();
        state.size > state.out[Use::SlowRound as usize..].iter().sum() && {
            // The host may have taken its pool's connections itself.
            self.own_deadline.is_some()
                || state.out[Use::Round as usize] > 0
                || (self.new_source)().has_room()
        }
    }

    /// Waits briefly for connections that are being opened. A process that exits meanwhile can
    /// abort, because libpq's libraries are torn down under the thread that is using them.
    pub fn finish_dialling(&self) {
        drop(self.dialling.try_write_for(Duration::from_secs(1)));
    }

    /// What kind of server this is. It is asked once, on `session`.
    pub async fn server(&self, session: &mut dyn Session) -> Result<Server, Fault> {
        if let Some(server) = self.server.get() {
            return Ok(*server);
        }
        let server = Server::inspect(session).await?;
        Ok(*self.server.get_or_init(|| server))
    }

    /// Fails unless a caller's connection is to the same kind of database.
    pub fn check_dialect(&self, session: &dyn Session) -> crate::Result<()> {
        let (expected, found) = (self.dialect.name(), session.dialect().name());
        (expected == found)
            .then_some(())
            .ok_or(crate::Error::ConnectionMismatch { expected, found })
    }

    pub fn is_galera(&self) -> bool {
        self.server.get().is_some_and(|server| server.is_galera)
    }

    pub fn get(&self, purpose: Use, deadline: Instant) -> Result<Lease, Fault> {
        let mut permit = self.wait_for_place(purpose, deadline)?;
        let connection = loop {
            let source = permit.source.get_or_insert_with(&self.new_source);
            match source.get(POLL.min(time_left(deadline))) {
                Ok(connection) => break connection,
                Err(_) if Instant::now() < deadline => permit.prefer_connected(),
                Err(error) => {
                    return Err(Fault::new(
                        FaultKind::Disconnected,
                        mask_quotes(&error.to_string()),
                    ));
                }
            }
        };
        let mut lease = Lease::new(connection, Box::new(permit));
        match block_on(self.prepare(&mut lease, purpose)) {
            Ok(()) => Ok(lease),
            Err(fault) => Err(lease.diagnose(fault)),
        }
    }

    async fn prepare(&self, lease: &mut Lease, purpose: Use) -> Result<(), Fault> {
        if !self.cache_statements {
            // Each time, because a failed query may have turned the cache back on.
            lease.connection().disable_statement_cache();
        } else if self.dialect == Dialect::Postgres {
            lease.discard_old_plans().await?;
        }
        if !lease.is_prepared() {
            let is_hosts = self.own_deadline.is_none();
            if is_hosts && !lease.in_transaction()? && guard_sql::finds_transaction(lease).await? {
                return Err(guard_sql::untracked_transaction());
            }
            let server = self.server(lease).await?;
            lease.prepare(server, self.own_deadline).await?;
        }
        if self.keeps_settings() {
            let server = self.server(lease).await?;
            lease.set_up_for_rounds(server, purpose == Use::Round).await?;
        }
        Ok(())
    }

    fn wait_for_place(&self, purpose: Use, deadline: Instant) -> Result<Permit, Fault> {
        let (grant, granted) = oneshot::channel();
        let id = self.state.lock().request(purpose, grant);
        let mut permit = Permit { state: self.state.clone(), id, source: None };
        loop {
            if let Some(longest) = self.longest_loan() {
                // Closing connections takes a while, so it is done without the lock.
                let idle = self.state.lock().write_off(longest);
                drop(idle);
            }
            if granted.recv_deadline(deadline.min(Instant::now() + POLL)).is_ok() {
                permit.source = self.state.lock().take_idle(purpose, self.keeps_settings());
                return Ok(permit);
            }
            if Instant::now() >= deadline {
                return Err(Fault::new(FaultKind::Disconnected, "every connection is in use"));
            }
        }
    }

    /// Whether a connection keeps the settings of a round. MySQL could not then free the rows of a
    /// silent client without closing idle connections too, and Galera needs a `START` of its own.
    pub fn keeps_settings(&self) -> bool {
        self.own_deadline.is_some()
            && self.server.get().is_some_and(|it| it.is_mariadb && !it.is_galera)
    }

    /// How long a connection may be out before it is written off. Only our own can be replaced.
    fn longest_loan(&self) -> Option<Duration> {
        let deadline = self.own_deadline.filter(|_| self.dialect != Dialect::Sqlite)?;
        Some(deadline.max(MIN_SILENCE))
    }
}

/// Who has a place in the pool, and who waits for one.
#[derive(Default)]
struct PoolState {
    size: usize,
    has_rounds: bool,
    /// The sources that are not in use, each with its last use. The last was used most recently.
    idle: Vec<(Box<dyn Source>, Use)>,
    /// Oldest first.
    loans: VecDeque<Loan>,
    /// How many of the loans are for each [`Use`].
    out: [usize; 4],
    written_off: Vec<u64>,
    waiting: [VecDeque<(u64, oneshot::Sender<()>)>; 4],
    last_id: u64,
}

struct Loan {
    id: u64,
    purpose: Use,
    since: Instant,
}

impl PoolState {
    fn request(&mut self, purpose: Use, grant: oneshot::Sender<()>) -> u64 {
        self.last_id += 1;
        self.waiting[purpose as usize].push_back((self.last_id, grant));
        self.grant();
        self.last_id
    }

    fn has_room_for(&self, purpose: Use) -> bool {
        let for_rounds = usize::from(self.has_rounds && self.size >= 2);
        let for_reads = usize::from(self.size >= 3);
        let for_slow_rounds = usize::from(self.has_rounds && self.size >= 5);
        let kept =
            [0, for_rounds, for_rounds + for_reads, for_rounds + for_reads + for_slow_rounds];
        (0..=purpose as usize)
            .all(|level| self.out[level..].iter().sum::<usize>() + kept[level] < self.size)
    }

    /// Gives the free places to those who have waited longest, among those who may have one.
    fn grant(&mut self) {
        loop {
            let allowed = [Use::Round, Use::Read, Use::SlowRound, Use::Long].into_iter();
            let first = allowed
                .filter(|purpose| self.has_room_for(*purpose))
                .filter_map(|purpose| Some((self.waiting[purpose as usize].front()?.0, purpose)))
                .min_by_key(|(id, _)| *id);
            let Some((id, purpose)) = first else { return };
            self.loans.push_back(Loan { id, purpose, since: Instant::now() });
            self.out[purpose as usize] += 1;
            if let Some((_, grant)) = self.waiting[purpose as usize].pop_front() {
                // A caller that has just given up returns the place by dropping its permit.
                let _ = grant.send(());
            }
        }
    }

    /// With `keeps_apart`, rounds and others share a source only if the pool has no room for
    /// another.
    fn take_idle(&mut self, purpose: Use, keeps_apart: bool) -> Option<Box<dyn Source>> {
        let is_alike =
            |(_, last): &(_, Use)| !keeps_apart || (*last == Use::Round) == (purpose == Use::Round);
        let index = match self.idle.iter().rposition(is_alike) {
            None if self.idle.len() + self.loans.len() > self.size => {
                self.idle.len().checked_sub(1)
            }
            index => index,
        };
        Some(self.idle.remove(index?).0)
    }

    /// Stops counting the loans that are older than `longest`, and gives the sources to close.
    ///
    /// Diesel can neither interrupt a query nor close a connection that is in use, so one on a
    /// silent socket would keep its place for good. The idle ones have usually gone silent too.
    fn write_off(&mut self, longest: Duration) -> Vec<(Box<dyn Source>, Use)> {
        let mut idle = Vec::new();
        while self.written_off.len() < MAX_WRITTEN_OFF
            && let Some(loan) = self.loans.pop_front_if(|loan| loan.since.elapsed() > longest)
        {
            self.out[loan.purpose as usize] -= 1;
            self.written_off.push(loan.id);
            idle.append(&mut self.idle);
            self.grant();
        }
        idle
    }

    /// Ends a loan, or the wait for one. Takes `source` back unless it was written off.
    fn release(&mut self, id: u64, source: &mut Option<Box<dyn Source>>) {
        let index = self.loans.iter().position(|loan| loan.id == id);
        if let Some(loan) = index.and_then(|index| self.loans.remove(index)) {
            self.out[loan.purpose as usize] -= 1;
            self.idle.extend(source.take().map(|source| (source, loan.purpose)));
            self.grant();
        } else {
            self.written_off.retain(|other| *other != id);
            self.waiting.iter_mut().for_each(|queue| queue.retain(|(other, _)| *other != id));
        }
    }
}

/// A place in the pool, or in the queue for one.
struct Permit {
    state: Arc<Mutex<PoolState>>,
    id: u64,
    source: Option<Box<dyn Source>>,
}

impl Permit {
    /// A server that takes no more connections still serves those that it has.
    fn prefer_connected(&mut self) {
        let idle = &mut self.state.lock().idle;
        if let Some(index) = idle.iter().rposition(|(source, _)| source.is_connected())
            && let Some(unconnected) = self.source.replace(idle.remove(index).0)
        {
            idle.insert(0, (unconnected, Use::Long));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.state.lock().release(self.id, &mut self.source);
    }
}
