//! Obstacles that stay until they are dropped, and ways to see who waits for them.
//!
//! With these, "is not delayed" needs no stopwatch: it means "finishes while the obstacle is
//! there".

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Backend, Scratch, Sql};

/// What has not happened after this long counts as stuck.
const STUCK: Duration = Duration::from_secs(30);

/// A deadline that frees no stuck call before the test has noticed it, and yet ends it.
pub const LONG: Duration = Duration::from_secs(90);

/// Runs `work`, which must finish while `obstacle` is there. Then drops the obstacle.
#[track_caller]
pub fn despite<T: Send>(obstacle: impl Sized, work: impl FnOnce() -> T + Send) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let (waited, outcome) = thread::scope(|scope| {
        let worker = scope.spawn(move || {
            let _running = running;
            work()
        });
        let waited = ended.recv_timeout(STUCK);
        drop(obstacle);
        (waited, worker.join())
    });
    assert!(waited != Err(RecvTimeoutError::Timeout), "it waited for the obstacle");
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

#[track_caller]
pub fn until(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < STUCK, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The other sessions on a server's database.
pub struct Sessions(Backend, Sql);

impl Sessions {
    pub fn of(scratch: &Scratch) -> Self {
        Self(scratch.backend, scratch.sql())
    }

    pub fn open(&mut self) -> i64 {
        self.count("true", "true")
    }

    /// Those whose statement has waited for a while, which leaves out brief tries at a lock.
    pub fn waiting(&mut self) -> i64 {
        self.count(
            "wait_event_type = 'Lock' AND clock_timestamp() - query_start > '200 ms'",
            // InnoDB's own list is a cache, which is never refreshed while anybody polls it.
            "info IS NOT NULL AND (time > 0 /*M! OR time_ms > 200 */)",
        )
    }

    fn count(&mut self, postgres: &str, mysql: &str) -> i64 {
        self.1.number(&match self.0 {
            Backend::Postgres => format!(
                "SELECT count(*) AS n FROM pg_stat_activity WHERE datname = current_database()
                 AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND {postgres}"
            ),
            // MySQL 9's older list fails while any session runs a statement with binary values.
            _ => format!(
                "SELECT count(*) AS n
                 FROM /*M! information_schema.processlist */ /*!80022 performance_schema.processlist */
                 WHERE db = DATABASE() AND id <> CONNECTION_ID() AND {mysql}"
            ),
        })
    }
}

/// Returns once the server shows `count` sessions that wait for a lock. SQLite has no queue to
/// show: its writers poll, and so nobody there has a place to lose.
#[track_caller]
pub fn until_waiting(scratch: &Scratch, count: i64) {
    if scratch.backend != Backend::Sqlite {
        let mut sessions = Sessions::of(scratch);
        until("the server shows the waiters", || sessions.waiting() >= count);
    }
}

/// Makes some inserts on a server slow, for as long as it lives. No lock timeout ends their wait.
pub struct Gate {
    backend: Backend,
    /// Its session holds the lock that the trigger polls.
    sql: Sql,
    /// How many numbers of the counter [`arrivals`](Self::arrivals) has used up.
    looks: i64,
}

impl Gate {
    /// Stops each insert into `table` of a row `NEW` that meets `condition`.
    pub fn new(scratch: &Scratch, table: &str, condition: &str) -> Self {
        let mut sql = scratch.sql();
        sql.run(&match scratch.backend {
            Backend::Postgres => format!(
                "SELECT pg_advisory_lock(7);
                 CREATE SEQUENCE arrivals;
                 CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     PERFORM nextval('arrivals');
                     WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP
                         PERFORM pg_sleep(0.01);
                     END LOOP;
                     RETURN NEW;
                 END $$;
                 CREATE TRIGGER gate BEFORE INSERT ON {table}
                     FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION gate()"
            ),
            _ => format!(
                "DO GET_LOCK(DATABASE(), 0);
                 CREATE TABLE arrivals (id bigint AUTO_INCREMENT PRIMARY KEY);
                 CREATE TRIGGER gate BEFORE INSERT ON {table} FOR EACH ROW IF {condition} THEN
                     INSERT INTO arrivals VALUES ();
                     WHILE IS_USED_LOCK(DATABASE()) IS NOT NULL DO DO SLEEP(0.01); END WHILE;
                 END IF"
            ),
        });
        Self { backend: scratch.backend, sql, looks: 0 }
    }

    /// How many rows have come to the gate, those that were rolled back included.
    pub fn arrivals(&mut self) -> i64 {
        self.looks += 1;
        let next = match self.backend {
            Backend::Postgres => self.sql.number("SELECT nextval('arrivals') AS n"),
            _ => {
                self.sql.run("INSERT INTO arrivals VALUES ()");
                self.sql.number("SELECT CAST(LAST_INSERT_ID() AS SIGNED) AS n")
            }
        };
        next - self.looks
    }

    #[track_caller]
    pub fn until_reached(&mut self, rows: i64) {
        until("the gate is reached", || self.arrivals() >= rows);
    }
}

/// Makes every write of the item `faulty` fail in a way that invites a retry, while it lives.
pub struct FaultyItem(Sql);

impl FaultyItem {
    /// Its update matches no row. MySQL's triggers cannot do that, so there it is a deadlock.
    pub fn losing_its_guard(scratch: &Scratch) -> Self {
        let trigger = "CREATE TRIGGER fault BEFORE UPDATE ON stockroom_items FOR EACH ROW";
        let is_on = "EXISTS (SELECT 1 FROM fault_is_on)";
        let sql = match scratch.backend {
            Backend::Postgres => format!(
                "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     IF {is_on} THEN RETURN NULL; END IF;
                     RETURN NEW;
                 END $$;
                 {trigger} WHEN (NEW.sku = 'faulty') EXECUTE FUNCTION fault()"
            ),
            Backend::Sqlite => {
                format!(
                    "{trigger} WHEN NEW.sku = 'faulty' AND {is_on} BEGIN SELECT RAISE(IGNORE); END"
                )
            }
            _ => format!(
                "{trigger} IF NEW.sku = 'faulty' THEN IF {is_on} THEN
                     SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213;
                 END IF; END IF"
            ),
        };
        Self::install(scratch, &sql)
    }

    /// The connection dies during the commit. Only PostgreSQL runs a trigger that late.
    pub fn losing_its_commit(scratch: &Scratch) -> Self {
        Self::install(
            scratch,
            "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1) FROM fault_is_on;
                 RETURN NULL;
             END $$;
             CREATE CONSTRAINT TRIGGER fault AFTER UPDATE ON stockroom_items INITIALLY DEFERRED
                 FOR EACH ROW WHEN (NEW.sku = 'faulty') EXECUTE FUNCTION fault()",
        )
    }

    fn install(scratch: &Scratch, trigger: &str) -> Self {
        let mut sql = scratch.sql();
        sql.run("CREATE TABLE fault_is_on (n integer); INSERT INTO fault_is_on VALUES (1)");
        sql.run(trigger);
        Self(sql)
    }
}

impl Drop for FaultyItem {
    fn drop(&mut self) {
        // If this fails, the item's call times out and says so.
        let _ = self.0.try_run("DELETE FROM fault_is_on");
    }
}
