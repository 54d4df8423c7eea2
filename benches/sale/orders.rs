//! The service's own order rows.

use diesel::prelude::*;
use stockroom::{BatchWriter, Receipt};

use crate::common::support::{Backend, Sql};
use crate::rows::{Job, Row};

diesel::table!(orders { id -> Text, buyer -> BigInt, total -> BigInt });

#[derive(Insertable)]
#[diesel(table_name = orders)]
pub struct NewOrder {
    id: String,
    buyer: i64,
    total: i64,
}

impl NewOrder {
    pub fn new(key: String, breaks_constraint: bool) -> Self {
        Self { id: key, buyer: random_buyer(), total: if breaks_constraint { -1 } else { 4200 } }
    }
}

pub fn random_buyer() -> i64 {
    fastrand::i64(1..1_000_000)
}

/// Stockroom and the rivals each get a table of this form.
pub fn create_table(sql: &mut Sql, row: &Row, name: &str) {
    let key = match row.backend {
        Backend::Postgres => r#"text COLLATE "C""#,
        Backend::Sqlite => "text",
        Backend::Mysql | Backend::Mariadb => "varbinary(255)",
    };
    let check = if row.job == Job::SellWithFailures { "CHECK (total >= 0)" } else { "" };
    sql.run(&format!(
        "CREATE TABLE {name} (id {key} PRIMARY KEY, buyer bigint NOT NULL,
             total bigint NOT NULL {check})"
    ));
}

pub fn writer(backend: Backend) -> BatchWriter<NewOrder> {
    macro_rules! writer {
        ($connection:ty) => {
            BatchWriter::new(|conn: &mut $connection, batch: &[(&Receipt, &NewOrder)]| {
                let rows: Vec<_> = batch.iter().map(|(_, order)| *order).collect();
                diesel::insert_into(orders::table).values(rows).execute(conn)
            })
        };
    }
    match backend {
        Backend::Postgres => writer!(PgConnection),
        Backend::Sqlite => writer!(SqliteConnection),
        Backend::Mysql | Backend::Mariadb => writer!(MysqlConnection),
    }
}
