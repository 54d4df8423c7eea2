//! The SQL of Stockroom's tables: [`load`] what a round needs, and [`apply`] its changes.
//!
//! Each table has a file. Nothing here knows what a verb means.

mod apply;
pub mod audit;
mod checkpoints;
pub mod feed;
pub mod holds;
pub mod items;
pub mod lapses;
pub mod ledger;
mod load;
mod memory;
mod migrate;
pub mod probe;
pub mod prune;
pub mod purge;
mod returns;
mod view;

pub use apply::{WriteMode, apply, fits_one_statement};
pub use load::{Locking, ReadPlan, load};
pub use memory::Memory;
pub use migrate::migrate;
pub use view::View;
