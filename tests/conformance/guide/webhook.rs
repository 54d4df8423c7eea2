use diesel::prelude::*;
use stockroom::{BatchWriter, Error, HoldState, InventoryRepository, Receipt, Subject};

diesel::table!(jobs (order_id) { order_id -> Text, action -> Text, done -> Bool });

/// Make this once, at start-up. Its values are the orders to ship.
pub fn shipments() -> BatchWriter<String> {
    BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &String)]| {
        let rows = batch.iter().map(|(_, order)| {
            (jobs::order_id.eq(*order), jobs::action.eq("ship"), jobs::done.eq(false))
        });
        diesel::insert_into(jobs::table).values(rows.collect::<Vec<_>>()).execute(conn)
    })
}

/// The payment's webhook. Answer an error with a failure, so that the webhook is sent again.
pub fn paid(
    inventory: &InventoryRepository,
    shipments: &BatchWriter<String>,
    conn: &mut Conn,
    order: &str,
) -> Result<(), Error> {
    match inventory.confirm_or_take(order).with(shipments, order.to_owned()).run() {
        // The job has committed with the sale, in this delivery or an earlier one.
        Ok(_) => Ok(()),
        // The hold's closing has committed, so the order can never be sold.
        Err(
            Error::InsufficientStock { .. }
            | Error::LimitReached { .. }
            | Error::NotFound { subject: Subject::Item(_), .. }
            | Error::HoldClosed { state: HoldState::Released, .. },
        ) => {
            let job = (jobs::order_id.eq(order), jobs::action.eq("refund"), jobs::done.eq(false));
            diesel::insert_into(jobs::table).values(job).on_conflict_do_nothing().execute(conn)?;
            Ok(())
        }
        // Nothing is decided. An unknown hold, too, may yet be made.
        Err(error) => Err(error),
    }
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
