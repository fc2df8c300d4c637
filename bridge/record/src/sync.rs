//! Locking, for every thread but the real-time one.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere must not take the shell or the recorder with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
