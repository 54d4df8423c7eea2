//! The whole harness, on each set-up.

use crate::nemesis::Fault::{self, *};
use crate::run::Run;

const OF_NETWORK: &[Fault] =
    &[AtCommit, AtCommit, AtCommit, AtCommit, AtCommit, AtCommit, CutAll, StallAll];
const OF_SERVER: &[Fault] = &[KillServer, KillConnections, ReadOnly, Full, Isolation];
const OF_NEIGHBOURS: &[Fault] = &[KillClient, FreezeClient, OutsideWrite, OutsideWrite, LongLock];

/// `STOCKROOM_SERVER` may name another version, such as `mysql9`.
fn single_server(default: &'static str) {
    let name = std::env::var("STOCKROOM_SERVER").map_or(default, |name| name.leak());
    let mut run = Run::prepare(&[name]);
    let url = run.proxy(name);
    run.start_clients(vec![url], |_| {});
    run.storm(&[OF_NETWORK, OF_SERVER, OF_NEIGHBOURS].concat());
    run.check();
}

#[test]
fn postgres() {
    single_server("postgres");
}

#[test]
fn mariadb() {
    single_server("mariadb");
}

#[test]
fn sqlite() {
    let mut run = Run::prepare(&["sqlite"]);
    run.start_clients(vec![run.url.clone()], |plan| {
        plan.before_host_work = "PRAGMA busy_timeout = 10".into();
    });
    run.storm(&[OF_NEIGHBOURS, &[KillClient, KillClient, Full]].concat());
    run.check();
}

/// All the clients' connections share two to the server.
#[test]
fn pgbouncer() {
    let mut run = Run::prepare(&["postgres", "pgbouncer"]);
    let url = run.proxy("pgbouncer");
    run.start_clients(vec![url], |plan| plan.behind_pooler = true);
    run.storm(&[OF_NETWORK, OF_NEIGHBOURS, &[KillConnections]].concat());
    run.check();
}

#[test]
fn cluster_of_postgres_with_a_standby_that_is_promoted() {
    let mut run = Run::prepare(&["primary", "standby"]);
    run.start_clients(vec![run.servers.standby_then_primary()], |plan| {
        // Stockroom adds this for a pool of its own.
        plan.host_parameters = "?target_session_attrs=read-write".into();
    });
    run.storm(OF_NEIGHBOURS);

    run.servers.script(&["kill", "primary"]);
    run.servers.admin("standby").run("SELECT pg_promote()");
    (run.server, run.url) = ("standby", run.servers.url("standby"));
    run.await_service(100);
    run.storm(OF_NEIGHBOURS);
    run.check();
}

/// Each call goes to any node, so a client's next request often meets one that lags.
#[test]
fn cluster_of_galera_that_loses_a_node() {
    let nodes = ["galera1", "galera2", "galera3"];
    let mut run = Run::prepare(&nodes);
    for node in nodes {
        // After a conflict, a node sometimes leaves a statement unanswered.
        run.servers.admin(node).run("SET GLOBAL idle_transaction_timeout = 5");
    }
    let urls = nodes.map(|node| run.proxy(node)).to_vec();
    run.start_clients(urls, |_| {});
    let faults = [OF_NETWORK, OF_NEIGHBOURS].concat();
    run.storm(&faults);

    run.servers.script(&["kill", "galera3"]);
    // As a load balancer would.
    run.proxies[2].redirect(&run.servers.url("galera2"));
    run.await_service(100);
    run.storm(&faults);
    run.check();
}
