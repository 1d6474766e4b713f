//! Handing values from one thread to another. `mpsc` would do, but takes far longer to compile.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::lock;

pub struct Mailbox<T> {
    letters: Mutex<Vec<T>>,
    arrival: Condvar,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self {
            letters: Mutex::new(Vec::new()),
            arrival: Condvar::new(),
        }
    }
}

impl<T> Mailbox<T> {
    pub fn post(&self, letter: T) {
        lock(&self.letters).push(letter);
        self.arrival.notify_one();
    }

    /// All that has come, once there is anything or `patience` has run out.
    pub fn collect(&self, patience: Duration) -> Vec<T> {
        let (mut letters, _) = self
            .arrival
            .wait_timeout_while(lock(&self.letters), patience, |it| it.is_empty())
            .unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut letters)
    }
}
