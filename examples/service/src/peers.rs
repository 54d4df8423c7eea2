//! Keeps the item caches of several instances current, over PostgreSQL's `LISTEN` and `NOTIFY`.
//!
//! Notifications are not stored, so a lost connection loses some in both directions. Each new
//! connection therefore starts by telling everybody, itself included, to forget everything.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::{Array, Text};
use stockroom::{Builder, Change, InventoryRepository};

/// Diesel cannot wait for a notification. Looking for one reads the socket, and sends nothing.
const POLL_EVERY: Duration = Duration::from_millis(10);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

pub fn connect(builder: Builder, url: &str) -> Result<InventoryRepository> {
    // The observer waits here while the relay is busy, and Stockroom merges what piles up.
    let (observer, committed) = mpsc::sync_channel(0);
    let inventory = builder
        .on_commit(move |changes| drop(observer.send(changes.iter().map(encode).collect())))
        .connect(url)?;
    let (url, local) = (url.to_owned(), inventory.clone());
    thread::spawn(move || {
        while let Err(error) = relay(&url, &committed, &local) {
            eprintln!("the other instances are out of reach: {error}");
            thread::sleep(RECONNECT_AFTER);
        }
    });
    Ok(inventory)
}

fn relay(url: &str, committed: &Receiver<Vec<String>>, local: &InventoryRepository) -> Result<()> {
    let conn = &mut PgConnection::establish(url)?;
    conn.batch_execute("SET application_name = 'stockroom-peers'; LISTEN stockroom")?;
    notify(conn, &[encode(&Change::Everything)])?;
    loop {
        match committed.recv_timeout(POLL_EVERY) {
            Ok(payloads) => notify(conn, &payloads)?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        for notification in conn.notifications_iter() {
            // A later release may have a kind of change that this one does not know.
            let change = serde_json::from_str(&notification?.payload).unwrap_or(Change::Everything);
            local.invalidate(&change);
            if change == Change::Everything {
                metrics::counter!("peer_resets_total").increment(1);
            }
        }
    }
}

/// One notification for each change, which keeps them below the limit of 8,000 bytes.
fn notify(conn: &mut PgConnection, payloads: &[String]) -> Result<()> {
    diesel::sql_query("SELECT pg_notify('stockroom', payload) FROM unnest($1) AS payload")
        .bind::<Array<Text>, _>(payloads)
        .execute(conn)?;
    Ok(())
}

fn encode(change: &Change) -> String {
    serde_json::json!(change).to_string()
}
