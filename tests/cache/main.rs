//! The loading cache, through its public API, on a clock moved by hand.

mod ages;
mod breaker;
mod config;
mod failures;
mod hashing;
mod interleavings;
mod invalidation;
mod keys;
mod limits;
mod loading;
mod metrics;
mod nesting;
mod rig;
mod warming;
