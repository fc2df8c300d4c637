//! Looking for a partner's next message for a moment, before going to sleep.

use std::cell::Cell;
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_micros(60);
/// What it costs to wake an idle core on a virtual machine, and so what lingering saves when it finds something.
const SAVING: Duration = Duration::from_micros(20);
/// On a busy machine a thread that yields waits out another's whole slice, which one that sleeps does not. When such
/// waits have cost more than was lately saved, it stops lingering for a while.
const CROWDED: Duration = Duration::from_micros(500);
const MAX_SAVED: Duration = Duration::from_millis(20);
const BREAK: Duration = Duration::from_millis(100);

thread_local! {
    static SAVED: Cell<Duration> = const { Cell::new(MAX_SAVED) };
    static NOT_BEFORE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Calls `look` until it finds something, or the moment is over. Between looks, whatever else wants this core runs.
pub fn linger<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    if NOT_BEFORE.get().is_some_and(|time| began < time) {
        return None;
    }
    loop {
        let (found, waited) = (look(), began.elapsed());
        if waited >= CROWDED {
            NOT_BEFORE.set((waited > SAVED.get()).then(|| Instant::now() + BREAK));
            SAVED.set(SAVED.get().saturating_sub(waited));
        } else if found.is_some() {
            SAVED.set(MAX_SAVED.min(SAVED.get() + SAVING));
        }
        if found.is_some() || waited >= LINGER {
            return found;
        }
        std::thread::yield_now();
    }
}
