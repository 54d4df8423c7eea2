//! The rivals' tables and routines.

use crate::common::support::{Backend, Sql};
use crate::orders;
use crate::rows::{Demand, Row};

/// The rows that a split item has. Every item has as many ids.
pub const PARTS: usize = 256;

/// How many of the most wanted items are split. Orders seldom meet on the others.
pub fn split_items(demand: Demand) -> usize {
    match demand {
        Demand::Hot => 1,
        Demand::SkewedThree => 64,
        Demand::Uniform | Demand::Fresh => 0,
    }
}

pub fn create_tables(sql: &mut Sql, row: &Row, stock: i64) {
    let portable = |ledger_id, key| {
        format!(
            "CREATE TABLE rival_items (id integer PRIMARY KEY, stock bigint NOT NULL,
                 reserved bigint NOT NULL DEFAULT 0, version bigint NOT NULL DEFAULT 0,
                 CHECK (stock >= reserved));
             CREATE TABLE rival_ledger (id {ledger_id}, item_id bigint NOT NULL,
                 request_key {key} NOT NULL UNIQUE, delta bigint NOT NULL,
                 recorded_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP)"
        )
    };
    orders::create_table(sql, row, "rival_orders");
    match row.backend {
        Backend::Postgres => sql.run(include_str!("postgres.sql")),
        Backend::Sqlite => sql.run(&portable("integer PRIMARY KEY", "text")),
        Backend::Mysql | Backend::Mariadb => {
            sql.run(&portable("bigint AUTO_INCREMENT PRIMARY KEY", "varbinary(255)"));
            sql.run(include_str!("mariadb.sql"));
        }
    }
    let ids = (0..row.demand.items() * PARTS)
        .filter(|id| id % PARTS == 0 || id / PARTS < split_items(row.demand));
    let rows: Vec<_> = ids.map(|id| format!("({id}, {stock})")).collect();
    sql.run(&format!("INSERT INTO rival_items (id, stock) VALUES {}", rows.join(", ")));
}
