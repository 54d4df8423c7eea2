//! Stockroom's tables, to read and to join with your own.
//!
//! The columns that are listed here are stable. The tables have others, which may change in any
//! release. Write only through the repository. Times are in UTC.
//!
//! ```
//! use diesel::prelude::*;
//! use stockroom::schema::stockroom_levels as levels;
//!
//! diesel::table!(products (sku) { sku -> Text, name -> Text });
//! diesel::allow_tables_to_appear_in_same_query!(products, levels);
//!
//! # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
//! # inventory.migrate()?;
//! # inventory.create_many([("mug", 3), ("pen", 50)]).run()?;
//! # inventory.transaction(|conn: &mut SqliteConnection| {
//! # diesel::sql_query("CREATE TABLE products AS SELECT 'mug' AS sku, 'Blue mug' AS name").execute(conn)?;
//! let running_out: Vec<(String, i64)> = products::table
//!     .inner_join(levels::view.on(levels::sku.eq(products::sku)))
//!     .filter(levels::tenant.eq("").and(levels::available.lt(5)))
//!     .select((products::name, levels::available))
//!     .load(conn)?;
//! # assert_eq!(running_out, [("Blue mug".into(), 3)]);
//! # Ok::<(), stockroom::Error>(())
//! # }).run()?;
//! # Ok::<(), stockroom::Error>(())
//! ```
//!
//! Always name the tenant, as Stockroom's index starts with it. Names compare byte for byte, so on
//! a server the join above can use only that index. To find your own rows by theirs, add:
//!
//! | Database | Further condition |
//! |---|---|
//! | PostgreSQL | `products::sku.eq(levels::sku.collate(Custom("\"default\"")))`, with Diesel's `collation::Custom` |
//! | MySQL and MariaDB | `products.sku = CONVERT(stockroom_levels.sku USING utf8mb4)`, through `diesel::dsl::sql` |

diesel::view! {
    /// The items that exist, with the figures of [`Item`](crate::Item).
    stockroom_levels {
        /// The item's id, which is never reused.
        id -> BigInt,
        /// Empty for the default tenant.
        tenant -> Text,
        /// The SKU.
        sku -> Text,
        /// Empty for the default location.
        location -> Text,
        /// Units on hand, held ones included.
        stock -> BigInt,
        /// Units in live holds.
        reserved -> BigInt,
        /// The part of those that is paid for.
        allocated -> BigInt,
        /// Units that new orders cannot have.
        safety_stock -> BigInt,
        /// How many units may be promised beyond the stock.
        backorder_limit -> BigInt,
        /// What the next buyer can get.
        available -> BigInt,
        /// Rises by one with each change.
        version -> BigInt,
    }
}

diesel::table! {
    /// The name of each item that the ledger and the holds refer to.
    stockroom_items {
        /// The item's id, which is never reused.
        id -> BigInt,
        /// Empty for the default tenant.
        tenant -> Text,
        /// The SKU.
        sku -> Text,
        /// Empty for the default location.
        location -> Text,
        /// Units on hand.
        stock -> BigInt,
        /// Rises by one with each change.
        version -> BigInt,
        /// Set for a deleted item, and for the rows that count kits and limits.
        deleted -> Bool,
    }
}

diesel::table! {
    /// One row for each [`Entry`](crate::Entry). Those of kind `kit` or `limit` move no stock.
    stockroom_ledger (item_id, version) {
        /// The item.
        item_id -> BigInt,
        /// Its version after the change.
        version -> BigInt,
        /// Its tenant.
        tenant -> Text,
        /// The name of an [`EntryKind`](crate::EntryKind).
        kind -> Text,
        /// The signed change of the stock.
        stock_change -> BigInt,
        /// The stock after the change.
        stock -> BigInt,
        /// The signed change of the reserved units.
        reserved_change -> BigInt,
        /// The request's idempotency key, which has an index.
        request_key -> Nullable<Text>,
        /// The key of the hold or sale that the request acted on.
        order_key -> Nullable<Text>,
        /// Why, in the caller's words.
        reason -> Nullable<Text>,
        /// Who, in the caller's words.
        actor -> Nullable<Text>,
        /// When.
        recorded_at -> Timestamp,
    }
}

diesel::table! {
    /// One row for each item of a [`Hold`](crate::Hold).
    stockroom_holds (order_key, tenant, item_id) {
        /// The hold's key.
        order_key -> Text,
        /// Its tenant.
        tenant -> Text,
        /// The item.
        item_id -> BigInt,
        /// Units still held, or lost in a lapse.
        held -> BigInt,
        /// Units sold out of the hold.
        confirmed -> BigInt,
        /// The name of a [`HoldState`](crate::HoldState). An open hold past its expiry has lapsed.
        state -> Text,
        /// When it lapses, if it is open.
        expires_at -> Timestamp,
    }
}

diesel::joinable!(stockroom_ledger -> stockroom_items (item_id));
diesel::joinable!(stockroom_holds -> stockroom_items (item_id));
diesel::allow_tables_to_appear_in_same_query!(
    stockroom_levels,
    stockroom_items,
    stockroom_ledger,
    stockroom_holds
);
