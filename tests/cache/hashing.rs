//! How often a key is hashed, and what happens when hashes collide.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use stockroom::cache::{Cache, Key};

thread_local! {
    static HASHES: Cell<usize> = const { Cell::new(0) };
}

/// All of these have one hash.
#[derive(Clone, PartialEq, Eq)]
struct Colliding(u32);

impl Hash for Colliding {
    fn hash<H: Hasher>(&self, _: &mut H) {
        HASHES.set(HASHES.get() + 1);
    }
}

impl Key for Colliding {
    fn tenant(&self) -> Option<&str> {
        None
    }
}

fn echo() -> Cache<Colliding, u32, ()> {
    Cache::builder(|key: &Colliding| Ok(Some(key.0))).build().unwrap()
}

#[test]
fn a_hit_hashes_its_key_once() {
    let cache = echo();
    cache.get(&Colliding(1)).wait().unwrap();

    HASHES.set(0);
    assert!(cache.get(&Colliding(1)).is_immediate());
    assert_eq!(HASHES.get(), 1);
}

#[test]
fn keys_with_one_hash_keep_their_own_entries() {
    let cache = echo();
    for id in 0..3 {
        cache.get(&Colliding(id)).wait().unwrap();
    }
    cache.invalidate(&Colliding(1));

    for id in 0..3 {
        let read = cache.get(&Colliding(id));
        assert_eq!(read.is_immediate(), id != 1);
        assert_eq!(read.wait().unwrap(), Some(id));
    }
}
