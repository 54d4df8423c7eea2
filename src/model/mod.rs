//! The plain values that callers pass in and get back.

mod audit;
mod entry;
mod feed;
mod hold;
mod item;
mod page;
mod pruned;
mod receipt;
mod stocktake;

pub use audit::Finding;
pub use entry::{Entry, EntryKind};
pub use feed::{Consumer, Event, EventBatch, Position};
pub use hold::{Hold, HoldLine, HoldState, Rest};
pub use item::{Item, ItemKey};
pub use page::{History, Listing, Page};
pub use pruned::Pruned;
pub use receipt::{Line, Receipt};
pub use stocktake::{Count, Revision, StocktakeReport};
