//! A loading cache that cannot stampede, leak or go backwards.
//!
//! Put a [`Cache`] in front of anything slow. Concurrent misses share one load, an ageing value is
//! refreshed in the background, and a read that starts after an invalidation never gets a value
//! loaded before it.
//!
//! ```
//! use std::time::Duration;
//! use stockroom::cache::Cache;
//!
//! # fn fetch_price(sku: &str) -> std::io::Result<Option<u32>> { Ok((sku == "mug").then_some(1200)) }
//! let prices = Cache::builder(|sku: &String| fetch_price(sku))
//!     .refresh_after(Duration::from_secs(10))
//!     .expire_after(Duration::from_secs(60))
//!     .build()?;
//!
//! assert_eq!(prices.get("mug").wait()?, Some(1200)); // or `prices.get("mug").await?`
//! assert_eq!(prices.get("unicorn").wait()?, None);
//! prices.invalidate("mug");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `docs/caching.md` says when to cache, how stale a read can be, and what to watch.

mod breaker;
mod builder;
mod clock;
mod config;
mod engine;
mod entry;
mod error;
mod flight;
mod handle;
mod hashed;
mod keys;
mod loader;
mod nesting;
mod pending;
mod pool;
mod stats;
mod store;
mod telemetry;
mod tenants;
mod warm;

pub use breaker::BreakerState;
pub use builder::Builder;
pub use clock::ManualClock;
pub use equivalent::Equivalent;
pub use error::{ConfigError, Error};
pub use handle::Cache;
pub use keys::{Fingerprint, Key, Lookup, ScopedKey};
pub use pending::{Pending, Read};
pub use stats::Stats;
pub use warm::{KeepWarm, Prewarmed};

pub(crate) use config::{Defaults, MAX_THREADS};

#[cfg(doctest)]
#[doc = include_str!("../../docs/caching.md")]
struct Guide;
