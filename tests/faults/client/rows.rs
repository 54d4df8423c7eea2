//! The batch writer of the clients, which fails or panics when a row tells it to.

use std::panic::resume_unwind;

use diesel::connection::SimpleConnection;
use stockroom::{BatchWriter, Receipt};

use crate::history::{CallId, Row};

pub type Writer = BatchWriter<(CallId, Row)>;

pub fn writer(url: &str) -> Writer {
    crate::with_connection_type!(url, C => BatchWriter::new(write::<C>))
}

fn write<C: SimpleConnection>(
    conn: &mut C,
    batch: &[(&Receipt, &(CallId, Row))],
) -> diesel::QueryResult<()> {
    // The primary key is random, so that a row that is written twice is stored twice.
    let values = batch.iter().map(|(receipt, (id, row))| {
        let id = if *row == Row::BreaksConstraint { -1 } else { *id };
        format!("({}, {id}, '{}')", fastrand::i64(0..), receipt.key)
    });
    let values = Vec::from_iter(values).join(", ");
    conn.batch_execute(&format!("INSERT INTO batch_rows VALUES {values}"))?;
    if batch.iter().any(|(_, (_, row))| *row == Row::Panics) {
        // Without the hook, which ends the client.
        resume_unwind(Box::new("planned_failure"));
    }
    Ok(())
}
