//! The built `stockroom` binary, on every backend whose feature is on.

#![cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]

mod commands;
mod drill;
mod feed;
mod import;
mod orders;
mod rig;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "sqlite")]
mod usage;

/// Makes a test of each function for each backend.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::{rig::Shop, support::Backend};

            #[cfg(feature = "sqlite")]
            #[test]
            fn sqlite() {
                super::$test(Shop::new(Backend::Sqlite));
            }

            #[cfg(feature = "postgres")]
            #[test]
            fn postgres() {
                super::$test(Shop::new(Backend::Postgres));
            }

            #[cfg(feature = "mysql")]
            #[test]
            fn mysql() {
                super::$test(Shop::new(Backend::Mysql));
            }
        }
    )+};
}
use on_every_backend;
