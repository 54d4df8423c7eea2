//! The faults. Each one is injected, lasts a while, and is mended before the next.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::client::workload::HOT;
use crate::history::{Item, now};
use crate::run::Run;
use crate::support::proxy::{Harm, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// One connection is cut, delayed, stalled or stranded, around its commit.
    AtCommit,
    CutAll,
    StallAll,
    KillClient,
    FreezeClient,
    KillServer,
    KillConnections,
    ReadOnly,
    /// A trigger raises the error of a full disk.
    Full,
    OutsideWrite,
    LongLock,
    /// The server's default isolation level changes.
    Isolation,
}

impl Run {
    /// Says whether the fault took place.
    pub fn inject(&mut self, fault: Fault) -> bool {
        // Mostly short, and sometimes past the clients' deadlines.
        let longest = [20, 20, 100, 100, 300, 900][self.rng.usize(..6)];
        let time = Duration::from_millis(self.rng.u64(longest / 2..longest));
        let (client, server) = (self.rng.usize(..self.clients.len()), self.server);
        match fault {
            Fault::AtCommit => return self.spring_trap(time),
            Fault::CutAll => self.proxies.iter().for_each(|proxy| proxy.harm_all(Harm::Cut)),
            Fault::StallAll => {
                let proxy = &self.proxies[self.rng.usize(..self.proxies.len())];
                proxy.harm_new(Some(Harm::Stall));
                proxy.harm_all(Harm::Stall);
                thread::sleep(time);
                proxy.harm_new(None);
                proxy.thaw();
            }
            Fault::KillClient => self.replace_client(client),
            Fault::FreezeClient => {
                self.clients[client].signal(Signal::STOP);
                thread::sleep(time);
                self.clients[client].signal(Signal::CONT);
            }
            Fault::KillServer => {
                let before = now();
                self.servers.script(&["kill", server]);
                self.crashes.push(before..now());
                self.servers.script(&["revive", server]);
            }
            Fault::KillConnections => self.kill_connections(),
            Fault::ReadOnly => {
                self.servers.set_read_only(server, true);
                thread::sleep(time);
                self.servers.set_read_only(server, false);
            }
            Fault::Full => return self.fill_disk(time),
            Fault::OutsideWrite => return self.write_from_outside(),
            Fault::LongLock => {
                let (mut sql, item) = (self.servers.admin(server), is_item(self.rng.u32(HOT)));
                let lock = format!("BEGIN; UPDATE stockroom_items SET stock = stock WHERE {item}");
                return sql.try_run(&lock).map(|()| thread::sleep(time)).is_ok();
            }
            Fault::Isolation => self.change_isolation(),
        }
        true
    }

    fn spring_trap(&mut self, time: Duration) -> bool {
        let moments = [Moment::BeforeCommit, Moment::DuringCommit, Moment::AfterCommit];
        let harms = [Harm::Cut, Harm::Delay(time), Harm::Stall, Harm::Strand];
        let (moment, harm) = (self.rng.choice(moments).unwrap(), self.rng.choice(harms).unwrap());
        let proxy = &self.proxies[self.rng.usize(..self.proxies.len())];
        let sprung = proxy.trap(moment, harm).recv_timeout(Duration::from_secs(10));
        if matches!(harm, Harm::Stall | Harm::Strand) {
            thread::sleep(time);
        }
        proxy.thaw();
        sprung.is_ok()
    }

    fn kill_connections(&mut self) {
        let mut sql = self.servers.admin(self.server);
        if self.url.starts_with("postgres://") {
            return sql.run(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
            );
        }
        // MySQL's older list fails on a running statement that has binary values.
        let schema = if self.server.starts_with("mysql") { "performance" } else { "information" };
        let list = format!("{schema}_schema.processlist WHERE user = 'shop'");
        for id in sql.numbers(&format!("SELECT CAST(id AS SIGNED) AS n FROM {list}")) {
            // It may have left meanwhile.
            let _ = sql.try_run(&format!("KILL {id}"));
        }
    }

    fn fill_disk(&mut self, time: Duration) -> bool {
        let (action, table) = match self.url.split_once("://") {
            Some(("postgres", _)) => ("EXECUTE FUNCTION no_space()", "ON stockroom_ledger"),
            Some(_) => (
                "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'",
                "",
            ),
            None => ("BEGIN SELECT RAISE(ROLLBACK, 'database or disk is full'); END", ""),
        };
        let mut sql = self.servers.admin(self.server);
        if !table.is_empty() {
            sql.run("CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
        }
        let fill = format!(
            "CREATE TRIGGER no_space BEFORE INSERT ON stockroom_ledger FOR EACH ROW {action}"
        );
        if sql.try_run(&fill).is_err() {
            return false;
        }
        thread::sleep(time);
        // It can lose a deadlock, or a race for SQLite's lock.
        crate::run::wait_for("the trigger to go", || {
            sql.try_run(&format!("DROP TRIGGER no_space {table}")).is_ok()
        });
        true
    }

    /// The writer notes what it did in a table of its own, for the checker.
    fn write_from_outside(&mut self) -> bool {
        let (units, bump) = (self.rng.choice([-1, 2, 5]).unwrap(), self.rng.i64(0..2));
        let (id, item) = (now(), is_item(self.rng.u32(HOT)));
        // The constraint refuses a unit that is not there.
        let written = self.servers.admin(self.server).try_run(&format!(
            "BEGIN;
             UPDATE stockroom_items SET stock = stock + {units}, version = version + {bump} WHERE {item};
             INSERT INTO outside_writes SELECT {id}, id, version, {units}, {bump} FROM stockroom_items WHERE {item};
             COMMIT"
        ));
        written.is_ok()
    }

    fn change_isolation(&mut self) {
        let level = self.rng.choice(["read committed", "repeatable read", "serializable"]).unwrap();
        let (servers, server) = (&self.servers, self.server);
        let mysql = if server == "mariadb" { "tx_isolation" } else { "transaction_isolation" };
        servers.configure(server, "default_transaction_isolation", mysql, level);
        if server == "mariadb" {
            let on = self.rng.choice(["on", "off"]).unwrap();
            servers.configure(server, "", "innodb_snapshot_isolation", on);
        }
        if self.url.starts_with("mysql://") {
            // Only new connections take the default.
            self.kill_connections();
        }
    }
}

fn is_item(item: Item) -> String {
    let location = if item % 2 == 1 { "depot" } else { "" };
    format!("tenant = '' AND sku = '{}' AND location = '{location}'", item / 2)
}
