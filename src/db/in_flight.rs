//! Tells when all the work that has been accepted so far is done.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

/// Ends, with an error that means nothing, once the work is done.
pub type Drained = oneshot::Receiver<()>;

#[derive(Default)]
pub struct InFlight(Mutex<Token>);

/// Held by each piece of work. All that were accepted between two drains share one.
#[derive(Clone, Default)]
pub struct Token(Arc<OnceLock<(oneshot::Sender<()>, Token)>>);

impl InFlight {
    pub fn token(&self) -> Token {
        self.0.lock().clone()
    }

    pub fn drain(&self) -> Drained {
        let (sender, drained) = oneshot::channel();
        let mut current = self.0.lock();
        let earlier = std::mem::take(&mut *current);
        // It keeps the next token alive, so a later drain waits for this work too.
        let _ = earlier.0.set((sender, current.clone()));
        drained
    }
}
