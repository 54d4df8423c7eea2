//! The SQL of Stockroom's tables: a [`Loader`] reads what a round needs, and [`apply`] writes its changes.
//!
//! Nothing here knows what a verb means.

#[cfg(feature = "testing")]
pub mod advance;
mod apply;
pub mod audit;
mod baselines;
mod checkpoints;
pub mod feed;
pub mod hold_list;
pub mod holds;
pub mod items;
mod json;
mod kits;
pub mod lapses;
pub mod ledger;
mod load;
mod memory;
mod migrate;
mod new_entries;
pub mod order_history;
pub mod probe;
pub mod prune;
pub mod purge;
mod returns;
mod sold_out;
mod uncommitted;
mod view;

pub use apply::{WriteMode, apply, fits_one_statement, insert_items, write_ahead};
pub use load::{Loader, Locking, ReadPlan};
pub use memory::Memory;
pub use migrate::migrate;
pub use uncommitted::Uncommitted;
pub use view::View;
