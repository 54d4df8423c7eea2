use diesel::prelude::*;
use stockroom::{Error, HoldState, InventoryRepository, Subject};

diesel::table!(jobs (order_id) { order_id -> Text, action -> Text, done -> Bool });

/// The payment's webhook. Answer an error with a failure, so that the webhook is sent again.
pub fn paid(inventory: &InventoryRepository, conn: &mut Conn, order: &str) -> Result<(), Error> {
    let action = match inventory.confirm_or_take(order).run() {
        // Also for a replay: the first delivery may have crashed before its insert.
        Ok(_) => "ship",
        // The hold's closing has committed, so the order can never be sold.
        Err(
            Error::InsufficientStock { .. }
            | Error::NotFound { subject: Subject::Item(_), .. }
            | Error::HoldClosed { state: HoldState::Released, .. },
        ) => "refund",
        // Nothing is decided. An unknown hold, too, may yet be made.
        Err(error) => return Err(error),
    };
    diesel::insert_into(jobs::table)
        .values((jobs::order_id.eq(order), jobs::action.eq(action), jobs::done.eq(false)))
        .on_conflict_do_nothing()
        .execute(conn)?;
    Ok(())
}

/// Run this from time to time. `send` gets the action, and the order as its idempotency key.
pub fn work<E: From<diesel::result::Error>>(
    conn: &mut Conn,
    mut send: impl FnMut(&str, &str) -> Result<(), E>,
) -> Result<(), E> {
    let due = jobs::table.filter(jobs::done.eq(false)).select((jobs::order_id, jobs::action));
    for (order, action) in due.load::<(String, String)>(conn)? {
        send(&action, &order)?;
        diesel::update(jobs::table.find(&order)).set(jobs::done.eq(true)).execute(conn)?;
    }
    Ok(())
}
