//! What the main loop learns of a bus with no lock. At 1 MHz a lock can make the handler too late for an acknowledgement.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};

use flatbridge_link::{I2cEvent, I2cEvents};

const MAX_EVENTS: usize = 1024;
/// A long write is reported in pieces of this many events.
const BATCH_LEN: usize = 64;
/// A byte is refused unless there is room for every event that can follow it.
const RESERVED_EVENTS: usize = 8;

#[repr(C)]
pub struct News {
    /// Whether a word has ended, and the next has not been given.
    pub is_holding_clock: AtomicBool,
    /// Whether the events should go now, and not wait for more.
    pub is_due: AtomicBool,
    /// Whether there has been a report since the main loop last looked.
    pub has_moved: AtomicBool,
    /// Whether the transfer under way has asked the bridge. An answer goes on coming after a short read has ended.
    pub has_asked: AtomicBool,
    /// Whether the table has a fault for SDA.
    pub has_fault: AtomicBool,
    /// The main loop's own: when it last saw the bus move, and when it looks again.
    pub moved_at: AtomicU32,
    pub check_at: AtomicU32,
    pub overflows: AtomicU32,
    /// These count the events that were noted, and those that were taken.
    noted: AtomicUsize,
    taken: AtomicUsize,
    events: [Cell<I2cEvent>; MAX_EVENTS],
}

// SAFETY: only core 0 uses it. The holder of the bus's target writes only the places from `noted` up to `taken`, and
// the main loop reads only the others.
unsafe impl Sync for News {}

impl News {
    pub const fn new() -> Self {
        Self {
            is_holding_clock: AtomicBool::new(false),
            is_due: AtomicBool::new(false),
            has_moved: AtomicBool::new(false),
            has_asked: AtomicBool::new(false),
            has_fault: AtomicBool::new(false),
            moved_at: AtomicU32::new(0),
            check_at: AtomicU32::new(0),
            overflows: AtomicU32::new(0),
            noted: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            events: [const { Cell::new(I2cEvent::Stop) }; _],
        }
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.noted.load(Relaxed).wrapping_sub(self.taken.load(Relaxed)) + RESERVED_EVENTS <= MAX_EVENTS
    }

    #[inline(always)]
    pub fn note(&self, event: I2cEvent) {
        let noted = self.noted.load(Relaxed);
        self.events[noted % MAX_EVENTS].set(event);
        compiler_fence(Release);
        self.noted.store(noted.wrapping_add(1), Relaxed);
        if noted % BATCH_LEN == BATCH_LEN - 1 {
            self.is_due.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn note_now(&self, event: I2cEvent) {
        self.note(event);
        self.is_due.store(true, Relaxed);
    }

    /// For the main loop.
    pub fn take(&self, events: &mut I2cEvents) {
        self.is_due.store(false, Relaxed);
        let (mut taken, noted) = (self.taken.load(Relaxed), self.noted.load(Acquire));
        while taken != noted && events.push(self.events[taken % MAX_EVENTS].get()).is_ok() {
            taken = taken.wrapping_add(1);
        }
        self.taken.store(taken, Release);
        if taken != noted {
            self.is_due.store(true, Relaxed);
        }
    }

    /// For the main loop, once the bus has stopped.
    pub fn clear(&self) {
        self.taken.store(self.noted.load(Relaxed), Relaxed);
        self.overflows.store(0, Relaxed);
        self.is_due.store(false, Relaxed);
    }
}
