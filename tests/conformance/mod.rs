//! What must hold on every backend. The including file names `Conn` and `BACKEND`.

mod backorders;
pub mod batch_writers;
mod books;
mod cached;
mod clock;
mod guide;
mod holds;
mod host_connections;
mod input;
pub mod isolation;
mod keys;
mod limits;
pub mod metered;
mod model;
mod observer;
mod operations;
mod orders;
pub mod own_tables;
mod payments;
mod sequences;
pub mod shop;
mod shutdown;
mod transactions;
mod upgrade;
mod versions;
mod ways;
