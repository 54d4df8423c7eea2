//! The service's own table of orders, in the same database as the stock.

use std::collections::BTreeMap;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use stockroom::{BatchWriter, InventoryRepository, Receipt, Result};

use crate::Shop;

diesel::table! {
    example_orders (tenant, order_key) {
        tenant -> Text,
        order_key -> Text,
        customer -> Text,
        state -> Text,
    }
}

#[derive(Clone, Insertable)]
#[diesel(table_name = example_orders)]
pub struct Order {
    pub tenant: String,
    /// Also the key of its sale or hold in Stockroom's ledger, which has the lines.
    pub order_key: String,
    pub customer: String,
}

/// What a request does to its order's row. The row's state comes from the request's receipt.
pub enum Change {
    Insert(Order),
    Update(Order),
}

/// Diesel's connection type. A service on one database names its type and needs none of this.
#[derive(Clone, Copy)]
pub enum Driver {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres,
    #[cfg(feature = "mysql")]
    Mysql,
    #[cfg(feature = "mysql")]
    Mariadb,
}

impl Driver {
    pub fn of(url: &str) -> Self {
        match url.split_once("://") {
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Self::Postgres,
            #[cfg(feature = "mysql")]
            Some(("mysql", _)) => Self::Mysql,
            #[cfg(feature = "mysql")]
            Some(("mariadb", _)) => Self::Mariadb,
            _ => Self::Sqlite,
        }
    }
}

/// Evaluates `$body` with `$conn` as the driver's type of connection.
macro_rules! with_connection_type {
    ($driver:expr, $conn:ident => $body:expr) => {
        match $driver {
            Driver::Sqlite => {
                type $conn = SqliteConnection;
                $body
            }
            #[cfg(feature = "postgres")]
            Driver::Postgres => {
                type $conn = PgConnection;
                $body
            }
            #[cfg(feature = "mysql")]
            Driver::Mysql => {
                type $conn = MysqlConnection;
                $body
            }
            #[cfg(feature = "mysql")]
            Driver::Mariadb => {
                type $conn = diesel::MariadbConnection;
                $body
            }
        }
    };
}

const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS example_orders (
    tenant text NOT NULL,
    order_key text NOT NULL,
    customer text NOT NULL,
    state text NOT NULL,
    PRIMARY KEY (tenant, order_key)
)";

/// A real service has a migration for this.
pub fn create_table(inventory: &InventoryRepository, url: &str) -> anyhow::Result<()> {
    match Driver::of(url) {
        // A database in memory can be reached only through the pool.
        Driver::Sqlite => inventory
            .transaction(|conn: &mut SqliteConnection| {
                anyhow::Ok(conn.batch_execute(CREATE_TABLE)?)
            })
            .run()?,
        // Instances that start together would collide, despite IF NOT EXISTS.
        #[cfg(feature = "postgres")]
        Driver::Postgres => PgConnection::establish(url)?
            .batch_execute(&format!("SELECT pg_advisory_xact_lock(1); {CREATE_TABLE}"))?,
        // MySQL's text types would take keys that differ in case for the same.
        #[cfg(feature = "mysql")]
        Driver::Mysql | Driver::Mariadb => {
            MysqlConnection::establish(&url.replacen("mariadb://", "mysql://", 1))?
                .batch_execute(&CREATE_TABLE.replace("text", "varbinary(255)"))?;
        }
    }
    Ok(())
}

/// One writer makes both changes, because a hold and its confirm may share a commit.
pub fn writer(driver: Driver) -> BatchWriter<Change> {
    use example_orders::{order_key, state, table, tenant};

    with_connection_type!(driver, Conn => {
        BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &Change)]| {
            let (mut inserts, mut updates) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for (receipt, change) in batch {
                match change {
                    Change::Insert(order) => inserts.push((order, state.eq(state_of(receipt)))),
                    Change::Update(order) => {
                        let keys = updates.entry((&order.tenant, state_of(receipt))).or_default();
                        keys.push(&order.order_key);
                    }
                }
            }
            if !inserts.is_empty() {
                diesel::insert_into(table).values(inserts).execute(conn)?;
            }
            for ((owner, new_state), keys) in updates {
                let orders = table.filter(tenant.eq(owner)).filter(order_key.eq_any(keys));
                diesel::update(orders).set(state.eq(new_state)).execute(conn)?;
            }
            Ok(())
        })
    })
}

fn state_of(receipt: &Receipt) -> &'static str {
    receipt.hold.as_ref().map_or("confirmed", |hold| hold.state.as_str())
}

impl Order {
    /// For a refused payment, which closes its hold but calls no writer. It may be repeated.
    pub async fn mark_released(self, shop: &Shop) -> Result<()> {
        with_connection_type!(shop.driver, Conn => {
            let update = shop.inventory.transaction(move |conn: &mut Conn| {
                let row = example_orders::table.find((&self.tenant, &self.order_key));
                diesel::update(row).set(example_orders::state.eq("released")).execute(conn)?;
                Ok(())
            });
            update.await
        })
    }
}
