//! The database's own pace for one writer that always has a batch at hand.

use super::Seller;
use crate::common::prepared::Arg::Text;
use crate::common::random_key;

/// Sells to `orders` buyers of the hot item, with their order rows, in one PostgreSQL statement.
pub fn sell_at_once(seller: &mut Seller, orders: usize) -> bool {
    let keys: Vec<_> = (0..orders).map(|_| random_key()).collect();
    let args: Vec<_> = keys.iter().map(|key| Text(key)).collect();
    let rows = vec!["(0, ?, -1)"; orders].join(", ");
    let sql = format!(
        "WITH sold AS (UPDATE rival_items SET stock = stock - {orders} WHERE id = 0),
         entries AS (INSERT INTO rival_ledger (item_id, request_key, delta) VALUES {rows}
             RETURNING request_key)
         INSERT INTO rival_orders SELECT request_key, 1, 4200 FROM entries"
    );
    seller.link.execute(&sql, &args) == orders
}
