//! Blocking and async loaders behind one blocking call.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_lite::future;

use super::Error;

/// What a load, and so a read, comes to. `Ok(None)` is "not found".
pub(super) type Outcome<V, E> = Result<Option<V>, Error<E>>;

/// Resolves when its sender is dropped, which means that nobody wants the attempt any more.
pub(super) type Abandoned = oneshot::Receiver<Infallible>;

/// The same for the keys of one call of the loader, each at its place.
pub(super) type Outcomes<V, E> = Result<Vec<Option<V>>, Error<E>>;

type Load<K, V, E> = dyn Fn(&[K], Abandoned) -> Outcomes<V, E> + Send + Sync;

pub(super) struct Loader<K, V, E> {
    load: Box<Load<K, V, E>>,
    pub is_transient: fn(&E) -> bool,
}

impl<K, V, E> Loader<K, V, E> {
    pub fn blocking(load: impl Fn(&K) -> Result<Option<V>, E> + Send + Sync + 'static) -> Self {
        Self::of_many(move |keys| keys.iter().map(&load).collect())
    }

    pub fn of_many(
        load: impl Fn(&[K]) -> Result<Vec<Option<V>>, E> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |keys, _| load(keys).map_err(share))
    }

    pub fn from_async(
        load: impl AsyncFn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |keys, abandoned| {
            let give_up = async {
                let _ = abandoned.await;
                Err(Error::TimedOut)
            };
            let load_all = async {
                let mut values = Vec::with_capacity(keys.len());
                for key in keys {
                    values.push(load(key).await.map_err(share)?);
                }
                Ok(values)
            };
            future::block_on(future::or(give_up, load_all))
        })
    }

    fn new(load: impl Fn(&[K], Abandoned) -> Outcomes<V, E> + Send + Sync + 'static) -> Self {
        Self { load: Box::new(load), is_transient: |_| true }
    }

    /// Runs the host's code, and contains its panics.
    pub fn call(&self, keys: &[K], abandoned: Abandoned) -> (Outcomes<V, E>, Verdict) {
        let attempt = AssertUnwindSafe(|| {
            let outcome = (self.load)(keys, abandoned);
            let verdict = match &outcome {
                Ok(_) => Verdict::Answered,
                Err(Error::Source(error)) if !(self.is_transient)(error) => Verdict::Answered,
                Err(_) => Verdict::Transient,
            };
            (outcome, verdict)
        });
        catch_unwind(attempt).unwrap_or((Err(Error::Panicked), Verdict::Broken))
    }
}

/// What an attempt says about the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It works, even if its answer for this key is an error.
    Answered,
    /// It failed, and another attempt may do better.
    Transient,
    /// It failed, and another attempt would only fail again.
    Broken,
}

fn share<E>(error: E) -> Error<E> {
    Error::Source(Arc::new(error))
}
