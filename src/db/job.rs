//! Statements that own their arguments, so that they can run again, and on another thread.

use std::sync::Arc;

use super::Session;
use super::session::SqlFuture;

type Run<T> = dyn for<'s> Fn(&'s mut dyn Session) -> SqlFuture<'s, T> + Send + Sync;

/// Unlike an async closure's, its future is known to be `Send`.
pub struct Job<T>(Box<Run<T>>);

impl<T: 'static> Job<T> {
    pub fn new<A: Send + Sync + 'static>(
        arguments: A,
        run: for<'a> fn(&'a mut dyn Session, &'a A) -> SqlFuture<'a, T>,
    ) -> Self {
        let arguments = Arc::new(arguments);
        Self(Box::new(move |session| {
            let arguments = arguments.clone();
            Box::pin(async move { run(session, &arguments).await })
        }))
    }

    pub fn run<'s>(&self, session: &'s mut dyn Session) -> SqlFuture<'s, T> {
        self.0(session)
    }
}
