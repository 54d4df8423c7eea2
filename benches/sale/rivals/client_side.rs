//! The rivals that send a transaction's statements one by one.

use std::time::Duration;

use super::tables::PARTS;
use super::{Rival, Sale, Seller, Step};
use crate::common::prepared::Arg::{Int, Text};
use crate::common::prepared::Link;
use crate::common::support::Backend;

pub fn run(rival: Rival, Seller { link, redis, .. }: &mut Seller, step: Step, sale: &Sale) -> bool {
    match (rival, redis) {
        (Rival::Guarded, _) => link.transaction(|link| {
            let guarded = format!("{} AND {}", update(step), condition(step));
            record(link, step, sale)
                && sale.ids.iter().all(|id| link.execute(&guarded, &[Int(*id)]) == 1)
        }),
        (Rival::ForUpdate, _) => {
            let lock = if link.server() == Backend::Sqlite { "" } else { "FOR UPDATE" };
            read_and_write(link, step, sale, lock)
        }
        (Rival::RedisLock, Some(redis)) => {
            sale.ids.iter().for_each(|id| acquire(redis, *id, &sale.key));
            // MySQL's snapshot starts with the first read, so it is after the locks too.
            let done = read_and_write(link, step, sale, "");
            sale.ids.iter().for_each(|id| release(redis, *id, &sale.key));
            done
        }
        _ => (0..10_000).any(|_| compare_and_swap(link, step, sale)),
    }
}

fn update(step: Step) -> String {
    let change = match step {
        Step::Sell => "stock = stock - 1",
        Step::Reserve => "reserved = reserved + 1",
        Step::Confirm => "stock = stock - 1, reserved = reserved - 1",
    };
    format!("UPDATE rival_items SET {change}, version = version + 1 WHERE id = ?")
}

fn condition(step: Step) -> &'static str {
    if step == Step::Confirm { "reserved > 0" } else { "stock > reserved" }
}

/// The row's version, if it has a unit for this step.
fn read(link: &mut Link, step: Step, id: i64, lock: &str) -> Option<i64> {
    let sql =
        format!("SELECT version FROM rival_items WHERE id = ? AND {} {lock}", condition(step));
    link.numbers(&sql, &[Int(id)]).pop()
}

/// Writes everything but the stock: the ledger, the hold and the order.
fn record(link: &mut Link, step: Step, Sale { key, buyer, ids }: &Sale) -> bool {
    let (entry, suffix) =
        if step == Step::Reserve { ("(?, ?, 0)", "r") } else { ("(?, ?, -1)", "") };
    let keys: Vec<_> = (0..ids.len()).map(|line| format!("{key}{line}{suffix}")).collect();
    let args: Vec<_> =
        ids.iter().zip(&keys).flat_map(|(id, key)| [Int(id / PARTS as i64), Text(key)]).collect();
    let rows = vec![entry; ids.len()].join(", ");
    link.execute(
        &format!("INSERT INTO rival_ledger (item_id, request_key, delta) VALUES {rows}"),
        &args,
    );
    if let Some(buyer) = buyer.filter(|_| step != Step::Reserve) {
        link.execute("INSERT INTO rival_orders VALUES (?, ?, 4200)", &[Text(key), Int(buyer)]);
    }
    let open = "INSERT INTO rival_holds VALUES (?, ?, now() + interval '10 minutes')";
    let close =
        "UPDATE rival_holds SET open = false WHERE request_key = ? AND open AND expires_at > now()";
    match step {
        Step::Sell => true,
        Step::Reserve => link.execute(open, &[Text(key), Int(ids[0])]) == 1,
        Step::Confirm => link.execute(close, &[Text(key)]) == 1,
    }
}

fn read_and_write(link: &mut Link, step: Step, sale: &Sale, lock: &str) -> bool {
    link.transaction(|link| {
        record(link, step, sale)
            && sale.ids.iter().all(|&id| {
                read(link, step, id, lock).is_some() && link.execute(&update(step), &[Int(id)]) == 1
            })
    })
}

fn compare_and_swap(link: &mut Link, step: Step, sale: &Sale) -> bool {
    let swap = format!("{} AND version = ?", update(step));
    link.transaction(|link| {
        let won = sale.ids.iter().all(|&id| {
            read(link, step, id, "")
                .is_some_and(|version| link.execute(&swap, &[Int(id), Int(version)]) == 1)
        });
        won && record(link, step, sale)
    })
}

fn acquire(redis: &mut redis::Connection, item: i64, owner: &str) {
    let mut set = redis::cmd("SET");
    set.arg(item).arg(owner).arg("NX").arg("PX").arg(10_000);
    while set.query::<Option<String>>(redis).unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn release(redis: &mut redis::Connection, item: i64, owner: &str) {
    let if_still_ours =
        "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1])";
    redis::cmd("EVAL").arg(if_still_ours).arg(1).arg(item).arg(owner).exec(redis).unwrap();
}
