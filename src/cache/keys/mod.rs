//! What a cache can be keyed and probed by.

mod fingerprint;
mod scoped;

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use equivalent::Equivalent;

pub use fingerprint::Fingerprint;
pub use scoped::ScopedKey;

/// A cache key. Strings, integers and UUIDs are keys without a tenant, and [`ScopedKey`] always has
/// one. A tuple of keys has that of its first.
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {
    /// The tenant whose invalidation covers this key. Equal keys must name the same tenant.
    fn tenant(&self) -> Option<&str>;
}

macro_rules! keys_without_a_tenant {
    ($($key:ty),*) => {$(
        impl Key for $key {
            fn tenant(&self) -> Option<&str> {
                None
            }
        }
    )*};
}

keys_without_a_tenant!(
    (),
    String,
    Box<str>,
    Arc<str>,
    &'static str,
    Vec<u8>,
    bool,
    char,
    uuid::Uuid
);
keys_without_a_tenant!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! tuple_keys {
    ($(($($rest:ident),+)),*) => {$(
        impl<A: Key, $($rest: Hash + Eq + Clone + Send + Sync + 'static),+> Key for (A, $($rest),+) {
            fn tenant(&self) -> Option<&str> {
                self.0.tenant()
            }
        }
    )*};
}

tuple_keys!((B), (B, C), (B, C, D), (B, C, D, E), (B, C, D, E, F));

/// Finds a `K` without building one. It must hash exactly as the key that it stands for.
///
/// Every key is its own lookup, and `str` is one for `String`. A key of several parts needs a
/// borrowed twin:
///
/// ```
/// use stockroom::cache::{Cache, Equivalent, Key, Lookup};
///
/// #[derive(Clone, Hash, PartialEq, Eq)]
/// struct Page { tenant: String, path: String }
///
/// impl Key for Page {
///     fn tenant(&self) -> Option<&str> { Some(&self.tenant) }
/// }
///
/// #[derive(Hash)]
/// struct PageRef<'a> { tenant: &'a str, path: &'a str }
///
/// impl Equivalent<Page> for PageRef<'_> {
///     fn equivalent(&self, key: &Page) -> bool { self.tenant == key.tenant && self.path == key.path }
/// }
///
/// impl Lookup<Page> for PageRef<'_> {
///     fn to_key(&self) -> Page { Page { tenant: self.tenant.into(), path: self.path.into() } }
/// }
///
/// let sizes = Cache::builder(|page: &Page| Ok::<_, String>(Some(page.path.len()))).build()?;
/// assert_eq!(sizes.get(&PageRef { tenant: "acme", path: "/mugs" }).wait()?, Some(5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Lookup<K>: Hash + Equivalent<K> {
    /// Builds the key. Called only when a load starts.
    fn to_key(&self) -> K;
}

impl<K: Borrow<Q>, Q: Hash + Eq + ToOwned<Owned = K> + ?Sized> Lookup<K> for Q {
    fn to_key(&self) -> K {
        self.to_owned()
    }
}
