//! Optimistic versioning for your own Diesel tables.
//!
//! [`versioned!`](crate::versioned) names a model's version column, and a [`Repository`] then
//! guards every write with it. `docs/own-tables.md` is the guide.

// A call goes from `repository` through `request` and `pooled` (where it runs), `verbs` (what it
// decides) and `attempt` (how it reads and writes there) to `sql`.
mod attempt;
mod changeset;
#[doc(hidden)]
pub mod declaration;
mod pooled;
mod repository;
mod request;
mod shared_transaction;
mod sql;
mod verbs;

pub use declaration::Versioned;
pub(crate) use pooled::Tables;
pub use repository::Repository;
pub use request::Request;
pub use sql::ConnectionFor;
pub use verbs::{Delete, Find, Insert, Modify, Touch, Update};

#[cfg(doctest)]
#[doc = include_str!("../../docs/own-tables.md")]
struct Guide;
