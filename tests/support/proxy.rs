//! A TCP proxy on loopback that slows, cuts or silences the connections to a database.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak, mpsc};
use std::thread;
use std::time::Duration;

/// When a trap springs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "they read better in a test")]
pub enum Moment {
    /// The commit has left the client, and has not reached the server.
    BeforeCommit,
    /// It has just been passed on to the server.
    DuringCommit,
    /// The server has answered it, and the client has not heard.
    AfterCommit,
}

/// What a trap does to its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Cut,
    Delay(Duration),
    /// Nothing passes either way, not even a close, until [`Proxy::thaw`].
    Stall,
    /// Cuts the client's side at once, and stalls the server's.
    Strand,
}

/// Dropping it cuts every connection.
pub struct Proxy {
    /// The database's URL, by way of the proxy.
    pub url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    round_trip: Duration,
    round_trips: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    server: String,
    links: Vec<Weak<Link>>,
    trap: Option<(Moment, Harm, mpsc::Sender<()>)>,
    /// What happens to each new connection.
    welcome: Option<Harm>,
    closed: bool,
}

impl Proxy {
    /// Stands in front of the server at `url`, which must name its port.
    pub fn new(url: &str) -> Self {
        Self::with_delay(url, Duration::ZERO)
    }

    /// Also adds `round_trip` to each exchange between a client and the server.
    pub fn with_delay(url: &str, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Mutex::default();
        let proxy = Self {
            url: url.replacen(host_and_port(url), &address.to_string(), 1),
            address,
            shared: Arc::new(Shared { round_trip, round_trips: AtomicUsize::new(0), state }),
        };
        proxy.redirect(url);
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !shared.state().closed) {
                // If the server is down, the client sees its connection close.
                let _ = shared.link(client);
            }
        });
        proxy
    }

    /// Sends new connections to the server at `url`.
    pub fn redirect(&self, url: &str) {
        self.shared.state().server = host_and_port(url).to_owned();
    }

    /// How many exchanges there have been, on all connections.
    pub fn round_trips(&self) -> usize {
        self.shared.round_trips.load(SeqCst)
    }

    /// Harms the next connection that commits. The receiver hears when that has happened.
    pub fn trap(&self, moment: Moment, harm: Harm) -> mpsc::Receiver<()> {
        let (sender, sprung) = mpsc::channel();
        self.shared.state().trap = Some((moment, harm, sender));
        sprung
    }

    /// Harms every connection that is open now.
    pub fn harm_all(&self, harm: Harm) {
        self.links().iter().for_each(|link| link.harm(harm));
    }

    /// Harms each connection that opens from now on, or with `None` stops doing so.
    pub fn harm_new(&self, harm: Option<Harm>) {
        self.shared.state().welcome = harm;
    }

    /// Removes the trap, and lets the stalled connections go on from where they were.
    pub fn thaw(&self) {
        self.shared.state().trap = None;
        self.links().iter().for_each(|link| link.stall(false));
    }

    fn links(&self) -> Vec<Arc<Link>> {
        let state = self.shared.state();
        state.links.iter().filter_map(Weak::upgrade).collect()
    }
}

fn host_and_port(url: &str) -> &str {
    let authority = url.split('/').nth(2).expect("a URL has a host");
    authority.rsplit('@').next().unwrap()
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.harm_all(Harm::Cut);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn link(self: &Arc<Self>, client: TcpStream) -> io::Result<()> {
        let server = self.state().server.clone();
        let server = TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let link = Arc::new(Link {
            client,
            server,
            stalled: Mutex::new(false),
            thawed: Condvar::new(),
            answered: AtomicBool::new(true),
            committing: AtomicBool::new(false),
            commits: Mutex::default(),
        });
        let mut state = self.state();
        state.links.retain(|link| link.strong_count() > 0);
        state.links.push(Arc::downgrade(&link));
        state.welcome.into_iter().for_each(|harm| link.harm(harm));
        for pump in [Self::requests, Self::replies] {
            let (shared, link) = (self.clone(), link.clone());
            thread::spawn(move || {
                let _ = pump(&shared, &link);
                link.wait_while_stalled();
                link.harm(Harm::Cut);
            });
        }
        Ok(())
    }

    fn requests(&self, link: &Link) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = (&link.client).read(&mut buffer)? {
            // A long request comes in pieces, and only the first is delayed or examined.
            // MySQL's closing of a statement gets no answer, and so is no round trip.
            let is_unanswered = buffer[..read].starts_with(&[5, 0, 0, 0, 0x19]) && read == 9;
            let is_first = !is_unanswered && link.answered.swap(false, SeqCst);
            if is_first {
                self.round_trips.fetch_add(1, SeqCst);
                thread::sleep(self.round_trip);
            }
            let is_commit = is_first && link.commits.lock().unwrap().is_next(&buffer[..read]);
            if is_commit {
                self.spring(Moment::BeforeCommit, link);
                link.committing.store(true, SeqCst);
            }
            link.wait_while_stalled();
            (&link.server).write_all(&buffer[..read])?;
            if is_commit {
                self.spring(Moment::DuringCommit, link);
            }
        }
        Ok(())
    }

    fn replies(&self, link: &Link) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = (&link.server).read(&mut buffer)? {
            link.commits.lock().unwrap().note_reply(&buffer[..read]);
            if link.committing.swap(false, SeqCst) {
                // The reply may have overtaken the other thread.
                self.spring(Moment::DuringCommit, link);
                self.spring(Moment::AfterCommit, link);
            }
            link.wait_while_stalled();
            link.answered.store(true, SeqCst);
            (&link.client).write_all(&buffer[..read])?;
        }
        Ok(())
    }

    fn spring(&self, now: Moment, link: &Link) {
        let trap = self.state().trap.take_if(|(moment, ..)| *moment == now);
        if let Some((_, harm, sprung)) = trap {
            link.harm(harm);
            let _ = sprung.send(());
        }
    }
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    stalled: Mutex<bool>,
    thawed: Condvar,
    /// Whether the server has spoken since the client did.
    answered: AtomicBool,
    committing: AtomicBool,
    commits: Mutex<Commits>,
}

impl Link {
    fn harm(&self, harm: Harm) {
        match harm {
            Harm::Cut => {
                let _ = self.client.shutdown(Shutdown::Both);
                let _ = self.server.shutdown(Shutdown::Both);
                self.stall(false);
            }
            Harm::Delay(time) => thread::sleep(time),
            Harm::Stall => self.stall(true),
            Harm::Strand => {
                self.stall(true);
                let _ = self.client.shutdown(Shutdown::Both);
            }
        }
    }

    fn stall(&self, stalled: bool) {
        *self.stalled.lock().unwrap() = stalled;
        self.thawed.notify_all();
    }

    fn wait_while_stalled(&self) {
        let stalled = self.stalled.lock().unwrap();
        drop(self.thawed.wait_while(stalled, |stalled| *stalled));
    }
}

/// Picks out the requests that commit: `COMMIT` as text or as MySQL's prepared statement, and a
/// PostgreSQL write outside a transaction.
#[derive(Default)]
struct Commits {
    in_transaction: bool,
    /// The names of the prepared statements that write.
    writes: HashSet<Vec<u8>>,
    /// Whether MySQL's next reply gives the id of a `COMMIT`, and the last such id.
    awaits_id: bool,
    commit_id: Vec<u8>,
}

impl Commits {
    fn is_next(&mut self, mut request: &[u8]) -> bool {
        const PREPARE: u8 = 0x16;
        const EXECUTE: u8 = 0x17;
        // MySQL does not answer the closing of a statement, so the next request may come with it.
        while request.starts_with(&[5, 0, 0, 0, 0x19]) && request.len() > 9 {
            request = &request[9..];
        }
        // Both protocols put five bytes before a statement's text, or before PostgreSQL's names.
        let (kind, body) = (request[0], request.get(5..).unwrap_or_default());
        match request.get(3..5) {
            Some([0, PREPARE]) if body.starts_with(b"COMMIT") => {
                self.awaits_id = true;
                return false;
            }
            Some([0, EXECUTE]) if body.get(..4) == Some(&self.commit_id) => return true,
            _ => {}
        }
        let name = |index| body.split(|&byte| byte == 0).nth(index).unwrap_or_default();
        let is_commit = body.strip_prefix(b"SELECT; ").unwrap_or(body).starts_with(b"COMMIT");
        if is_commit || body.starts_with(b"ROLLBACK\0") {
            self.in_transaction = false;
            return is_commit;
        }
        self.in_transaction |= body.starts_with(b"BEGIN");
        if kind == b'P' {
            self.writes.remove(name(0));
            if body.windows(11).any(|text| text == b"INSERT INTO") {
                self.writes.insert(name(0).to_vec());
            }
        }
        kind == b'B' && !self.in_transaction && self.writes.contains(name(1))
    }

    fn note_reply(&mut self, reply: &[u8]) {
        if std::mem::take(&mut self.awaits_id) {
            self.commit_id = reply.get(5..9).unwrap_or_default().to_vec();
        }
    }
}
