//! Hashing a key once, for both the choice of a shard and the lookup in it.

use std::hash::{BuildHasherDefault, Hash, Hasher};

use equivalent::Equivalent;

/// Stands for a key outside the store, where the host's `Hash`, `Eq` and `Drop` should not run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct KeyHash(pub u64);

/// A key in a table.
#[derive(PartialEq, Eq)]
pub(super) struct HashedKey<K> {
    pub hash: KeyHash,
    pub key: K,
}

impl<K> HashedKey<K> {
    pub fn as_ref(&self) -> HashedRef<'_, K> {
        HashedRef { hash: self.hash, key: &self.key }
    }
}

impl<K> Hash for HashedKey<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

/// A key to look up.
pub(super) struct HashedRef<'a, Q: ?Sized> {
    pub hash: KeyHash,
    pub key: &'a Q,
}

impl<Q: ?Sized> Hash for HashedRef<'_, Q> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl<K, Q: Equivalent<K> + ?Sized> Equivalent<HashedKey<K>> for HashedRef<'_, Q> {
    #[inline]
    fn equivalent(&self, stored: &HashedKey<K>) -> bool {
        self.key.equivalent(&stored.key)
    }
}

/// For tables of hashed keys: a [`KeyHash`] is already seeded and mixed.
pub(super) type Prehashed = BuildHasherDefault<IdentityHasher>;

#[derive(Default)]
pub(super) struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a `KeyHash` is written as one `u64`");
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
