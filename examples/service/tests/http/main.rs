//! The built service, over real HTTP on loopback.

#![cfg(unix)]

mod checkout;
mod lifecycle;
mod live;
#[cfg(feature = "postgres")]
mod peers;
mod products;
mod rig;
#[path = "../../../../tests/support/mod.rs"]
mod support;
