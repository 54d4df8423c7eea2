#![doc = include_str!("../README.md")]

mod builder;
pub mod cache;
mod commit;
mod db;
mod error;
mod inventory;
pub mod limits;
pub mod migrations;
mod model;
mod rules;
pub mod schema;
#[cfg(feature = "serde")]
mod serialize;
mod storage;
pub mod tables;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use builder::Builder;
#[cfg(feature = "diesel-async")]
pub use db::SupportedAsyncConnection;
pub use db::{PoolConnection, RetryPolicy, SupportedConnection, Transaction};
pub use error::{CurrentRow, DatabaseError, Error, ErrorKind, Result, Shortage, Subject};
pub use inventory::{
    BatchWriter, CachedAvailability, CachedItem, Change, Choice, Close, Feed, FeedRead, FeedWrite,
    InventoryRepository, ItemCacheBuilder, ItemCacheKey, Pruning, Read, Reads, Request, Response,
};
pub use model::{
    Availability, Consumer, Count, Entry, EntryKind, Event, EventBatch, Finding, HeldItem, History,
    Hold, HoldLine, HoldListing, HoldState, IntoLine, Item, ItemKey, KitLine, Line, Listing,
    Location, Page, Position, Pruned, Receipt, Rest, Revision, Span, Split, StocktakeReport,
};
pub use tables::{Repository, Versioned};

#[cfg(doctest)]
#[doc = include_str!("../docs/checkout.md")]
struct Checkout;

#[cfg(doctest)]
#[doc = include_str!("../docs/choosing.md")]
struct Choosing;

#[cfg(doctest)]
#[doc = include_str!("../docs/warehouse.md")]
struct Warehouse;

#[cfg(doctest)]
#[doc = include_str!("../docs/feed.md")]
struct TheFeed;

#[cfg(doctest)]
#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[cfg(all(doctest, feature = "serde", feature = "testing"))]
#[doc = include_str!("../docs/integrating.md")]
struct Integrating;
