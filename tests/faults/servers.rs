//! Servers that belong to one test, which may do anything to them.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use stockroom::InventoryRepository;
use tempfile::TempDir;

use crate::support::Sql;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers");

/// How many ports `scripts/servers` may use, and one more that marks them as taken.
const PORTS: u16 = 21;

/// The tests take turns, because each can keep a small machine busy.
static TURN: Mutex<()> = Mutex::new(());

/// Dropping it stops them and deletes their data.
pub struct Servers {
    /// Stops them when its input closes, which it also does if the test is killed.
    undertaker: Child,
    folder: TempDir,
    claim: TcpListener,
    _turn: MutexGuard<'static, ()>,
}

impl Servers {
    /// Starts servers by their names in `scripts/servers`. `sqlite` is a file, and needs none.
    pub fn start(names: &[&str]) -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = TempDir::with_prefix_in("stockroom-faults-", "/var/tmp").unwrap();
        // The servers may run as another user.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let mut marks = (0..100).map(|range| 26000 + range * PORTS);
        let claim = marks.find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
        let claim = claim.expect("no ports are free");
        let undertaker = command("sh", &folder, &claim)
            .args(["-c", r#"read -r _; "$0" stop; rm -r "$STOCKROOM_SERVERS""#, SCRIPT])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let servers = Self { undertaker, folder, claim, _turn: turn };
        for name in names.iter().filter(|name| **name != "sqlite") {
            servers.script(&["start", name]);
        }
        servers
    }

    /// Starts `mariadb` with further command-line options.
    pub fn mariadb_with(options: &str) -> Self {
        let servers = Self::start(&[]);
        servers.script_with(&["start", "mariadb"], options);
        servers
    }

    /// Runs `scripts/servers`, and gives what it printed.
    pub fn script(&self, arguments: &[&str]) -> String {
        self.script_with(arguments, "")
    }

    fn script_with(&self, arguments: &[&str], mariadb_options: &str) -> String {
        let mut script = command(SCRIPT, &self.folder, &self.claim);
        script.env("STOCKROOM_MARIADB_OPTIONS", mariadb_options);
        let output = script.args(arguments).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "servers {arguments:?}: {errors}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// The URL for the server's administrator.
    pub fn admin_url(&self, name: &str) -> String {
        match name {
            "sqlite" => format!("{}/shop.db", self.folder.path().display()),
            _ => self.script(&["url", name]),
        }
    }

    /// The URL for the shop. On MySQL, root could write to a read-only server.
    pub fn url(&self, name: &str) -> String {
        self.admin_url(name).replace("//root@", "//shop@")
    }

    /// A URL with both hosts. The standby must be passed over until it is promoted.
    pub fn standby_then_primary(&self) -> String {
        let standby = self.url("standby");
        let host = standby.split(['@', '/']).nth(3).unwrap();
        self.url("primary").replace('@', &format!("@{host},"))
    }

    pub fn admin(&self, name: &str) -> Sql {
        let url = self.admin_url(name);
        let mut sql = Sql::connect(&url);
        if url.starts_with("postgres://") {
            // Whatever the server's defaults have been made.
            sql.run("SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed'");
        }
        sql
    }

    /// Creates the shop's user and tables, and gives its URL.
    pub fn open_shop(&self, name: &str) -> String {
        let (url, mut sql) = (self.url(name), self.admin(name));
        if url.starts_with("mysql://") {
            for user in ["shop@localhost", "shop@'127.0.0.1'"] {
                sql.run(&format!("CREATE USER {user}; GRANT ALL ON test.* TO {user}"));
            }
        }
        InventoryRepository::connect(&url).unwrap().migrate().unwrap();
        sql.run(
            "CREATE TABLE orders (id bigint PRIMARY KEY);
             CREATE TABLE batch_rows (
                 nonce bigint PRIMARY KEY, id bigint, request_key text,
                 CONSTRAINT planned_failure CHECK (id >= 0));
             CREATE TABLE outside_writes (
                 id bigint PRIMARY KEY, item_id bigint, version bigint, units bigint, bump bigint);
             CREATE TABLE delivered (nonce bigint PRIMARY KEY, event text)",
        );
        url
    }

    pub fn set_read_only(&self, name: &str, on: bool) {
        let on = if on { "on" } else { "off" };
        self.configure(name, "default_transaction_read_only", "read_only", on);
    }

    /// Changes a setting for the whole server, by its name on PostgreSQL or on MySQL.
    pub fn configure(&self, name: &str, postgres: &str, mysql: &str, value: &str) {
        let mut sql = self.admin(name);
        if self.url(name).starts_with("mysql://") {
            return sql.run(&format!("SET GLOBAL {mysql} = '{}'", value.replace(' ', "-")));
        }
        sql.run(&format!("ALTER SYSTEM SET {postgres} = '{value}'"));
        sql.run("SELECT pg_reload_conf()");
        let taken = format!(
            "SELECT count(*) AS n FROM pg_settings WHERE name = '{postgres}' AND reset_val = '{value}'"
        );
        crate::run::wait_for("a new setting", || sql.number(&taken) == 1);
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.undertaker.wait().unwrap();
    }
}

fn command(program: &str, folder: &TempDir, claim: &TcpListener) -> Command {
    let first_port = claim.local_addr().unwrap().port() + 1;
    let mut command = Command::new(program);
    command
        .env("STOCKROOM_SERVERS", folder.path())
        .env("STOCKROOM_PORT", first_port.to_string())
        .env("STOCKROOM_PGBOUNCER_POOL", "2");
    command
}
