//! The database's tables, read with SQL of the checker's own.

use diesel::prelude::*;
use diesel::sql_query;
use diesel::sql_types::{BigInt, Bool, Nullable, Text};

use crate::history::{CallId, Item};

#[derive(Clone, Default)]
pub struct Books {
    pub items: Vec<ItemRow>,
    /// In the order of their versions.
    pub ledger: Vec<Entry>,
    pub holds: Vec<HoldRow>,
    /// In the order in which they were made.
    pub outside_writes: Vec<OutsideWrite>,
    pub host_rows: Vec<HostRow>,
    pub batch_rows: Vec<BatchRow>,
}

impl Books {
    pub fn read(url: &str) -> Self {
        crate::with_connection_type!(url, C => {
            let conn = &mut connect::<C>(url);
            Self {
                items: sql_query("SELECT * FROM stockroom_items WHERE tenant = ''").load(conn).unwrap(),
                ledger: sql_query("SELECT * FROM stockroom_ledger WHERE tenant = '' ORDER BY item_id, version").load(conn).unwrap(),
                holds: sql_query(HOLDS).load(conn).unwrap(),
                outside_writes: sql_query("SELECT * FROM outside_writes ORDER BY id").load(conn).unwrap(),
                host_rows: sql_query("SELECT id FROM orders").load(conn).unwrap(),
                batch_rows: sql_query("SELECT * FROM batch_rows").load(conn).unwrap(),
            }
        })
    }
}

pub fn connect<C: Connection>(url: &str) -> C {
    let mut conn = C::establish(url).unwrap();
    // Only Galera knows the setting.
    let _ = conn.batch_execute("SET wsrep_sync_wait = 1");
    conn
}

const HOLDS: &str = "
    SELECT h.item_id, h.order_key, h.held, h.confirmed,
        (h.state = 'open' AND h.expires_at > i.lapsed_through) AS counts
    FROM stockroom_holds h JOIN stockroom_items i ON i.id = h.item_id WHERE h.tenant = ''";

macro_rules! rows {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $rust:ty as $sql:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, QueryableByName)]
        pub struct $name {
            $($(#[$note])* #[diesel(sql_type = $sql)] pub $field: $rust,)+
        }
    )+};
}
pub(super) use rows;

rows! {
    ItemRow {
        id: i64 as BigInt,
        sku: String as Text,
        location: String as Text,
        version: i64 as BigInt,
        stock: i64 as BigInt,
        reserved: i64 as BigInt,
        backorder_limit: i64 as BigInt,
        deleted: bool as Bool,
    }
    Entry {
        item_id: i64 as BigInt,
        version: i64 as BigInt,
        kind: String as Text,
        stock_change: i64 as BigInt,
        reserved_change: i64 as BigInt,
        stock: i64 as BigInt,
        reserved: i64 as BigInt,
        backorder_limit: i64 as BigInt,
        request_key: Option<String> as Nullable<Text>,
        order_key: Option<String> as Nullable<Text>,
        reason: Option<String> as Nullable<Text>,
    }
    HoldRow {
        item_id: i64 as BigInt,
        order_key: String as Text,
        held: i64 as BigInt,
        confirmed: i64 as BigInt,
        /// Whether its units are still among the item's reserved ones.
        counts: bool as Bool,
    }
    OutsideWrite {
        item_id: i64 as BigInt,
        /// The item's version afterwards, and by how much the write raised it.
        version: i64 as BigInt,
        bump: i64 as BigInt,
        units: i64 as BigInt,
    }
    /// What the host wrote in a call's transaction.
    HostRow {
        id: CallId as BigInt,
    }
    /// What the batch writer stored for a call, with the key of the receipt that it was given.
    BatchRow {
        id: CallId as BigInt,
        request_key: String as Text,
    }
}

impl ItemRow {
    pub fn item(&self) -> Item {
        self.sku.parse::<Item>().unwrap() * 2 + Item::from(!self.location.is_empty())
    }
}

impl Entry {
    pub fn writer(&self) -> Option<CallId> {
        self.reason.as_ref()?.parse().ok()
    }
}
