//! The rivals that need one round trip for each transaction.

use super::{Rival, Sale, Step};
use crate::common::prepared::Arg::{Int, Text};
use crate::common::prepared::Link;

pub fn run(rival: Rival, link: &mut Link, step: Step, sale: &Sale) -> bool {
    // A statement that finds its row empty writes nothing, and the routine looks for another row.
    let is_statement = matches!(rival, Rival::Statement | Rival::StatementSplit);
    if !(is_statement && run_statement(link, step, sale)) {
        call_routine(rival, link, step, sale);
    }
    true
}

/// A routine raises an error unless it succeeds.
fn call_routine(rival: Rival, link: &mut Link, step: Step, sale: &Sale) {
    let (key, buyer) = (Text(&sale.key), Int(sale.buyer.unwrap_or(0)));
    let ids = sale.ids.iter().copied().map(Int);
    let (name, args): (_, Vec<_>) = match step {
        Step::Sell => ("sell", [key, buyer].into_iter().chain(ids).collect()),
        Step::Reserve => ("reserve", [key].into_iter().chain(ids).collect()),
        Step::Confirm => ("confirm", vec![key, buyer]),
    };
    let marks = vec!["?"; args.len()].join(", ");
    let sql = match rival {
        Rival::EarlyRelease => format!("CALL {name}_early({marks})"),
        _ if link.server().is_mysql() => format!("CALL {name}({marks})"),
        _ => format!("SELECT {name}({marks})"),
    };
    link.execute(&sql, &args);
}

fn run_statement(link: &mut Link, step: Step, sale: &Sale) -> bool {
    let (key, id) = (Text(&sale.key), Int(sale.ids[0]));
    let (change, mut args, entry) = match step {
        Step::Sell => (
            "item AS (UPDATE rival_items SET stock = stock - 1
                 WHERE id = ? AND stock > reserved RETURNING id)",
            vec![id],
            "?, -1",
        ),
        Step::Reserve => (
            "item AS (UPDATE rival_items SET reserved = reserved + 1
                 WHERE id = ? AND stock > reserved RETURNING id),
             hold AS (INSERT INTO rival_holds SELECT ?, id, now() + interval '10 minutes' FROM item)",
            vec![id, key],
            "?, 0",
        ),
        Step::Confirm => (
            "hold AS (UPDATE rival_holds SET open = false
                 WHERE request_key = ? AND open AND expires_at > now() RETURNING row_id),
             item AS (UPDATE rival_items SET stock = stock - 1, reserved = reserved - 1
                 WHERE id = (SELECT row_id FROM hold) RETURNING id)",
            vec![key],
            "? || 'c', -1",
        ),
    };
    let mut order = "";
    if let Some(buyer) = sale.buyer.filter(|_| step != Step::Reserve) {
        order = ", placed AS (INSERT INTO rival_orders SELECT ?, ?, 4200 FROM item)";
        args.extend([key, Int(buyer)]);
    }
    args.push(key);
    let sql = format!(
        "WITH {change}{order}
         INSERT INTO rival_ledger (item_id, request_key, delta) SELECT id / 256, {entry} FROM item"
    );
    link.execute(&sql, &args) == 1
}
