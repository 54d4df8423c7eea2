//! The plain values that callers pass in and get back.

mod audit;
mod availability;
mod entry;
mod feed;
mod hold;
mod item;
mod line;
mod location;
mod page;
mod pruned;
mod receipt;
mod stocktake;

pub use audit::Finding;
pub use availability::Availability;
pub(crate) use availability::Part;
pub use entry::{Entry, EntryKind};
pub use feed::{Consumer, Event, EventBatch, Position};
pub use hold::{HeldItem, Hold, HoldLine, HoldState, Rest};
pub use item::{Item, ItemKey};
pub use line::IntoLine;
pub use location::{Location, Split};
pub use page::{History, HoldListing, Listing, Page, Span};
pub(crate) use page::{HoldCursor, SpanCursor};
pub use pruned::Pruned;
pub use receipt::{KitLine, Line, Receipt};
pub(crate) use stocktake::Basis;
pub use stocktake::{Count, Revision, StocktakeReport};
