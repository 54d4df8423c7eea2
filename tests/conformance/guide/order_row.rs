use std::time::Duration;

use diesel::prelude::*;
use stockroom::{Error, HoldState, InventoryRepository, Subject};

diesel::table!(orders { id -> Text, state -> Text });

pub fn place(inventory: &InventoryRepository, conn: &mut Conn, id: &str) -> Result<(), Error> {
    match inventory.reserve([("ticket", 1)], Duration::from_secs(60)).key(id).run() {
        // A retry whose hold has lapsed or closed goes on, and gets its answer from `finish`.
        Ok(_) | Err(Error::HoldClosed { .. }) => {}
        Err(error) => return Err(error),
    }
    diesel::insert_into(orders::table)
        .values((orders::id.eq(id), orders::state.eq("pending")))
        .on_conflict_do_nothing()
        .execute(conn)?;
    finish(inventory, conn, id)
}

/// Also run this, from time to time, for each order that is still pending.
pub fn finish(inventory: &InventoryRepository, conn: &mut Conn, id: &str) -> Result<(), Error> {
    let state = match inventory.confirm_or_take(id).run() {
        Ok(_) => "placed",
        Err(
            Error::InsufficientStock { .. }
            | Error::NotFound { subject: Subject::Item(_), .. }
            | Error::HoldClosed { state: HoldState::Released, .. },
        ) => "failed",
        Err(error) => return Err(error),
    };
    diesel::update(orders::table.find(id)).set(orders::state.eq(state)).execute(conn)?;
    Ok(())
}
