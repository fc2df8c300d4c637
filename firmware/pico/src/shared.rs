//! State that the main loop shares with one interrupt handler.

use core::cell::UnsafeCell;

use cortex_m::asm::{dsb, isb};
use cortex_m::peripheral::NVIC;
use rp2040_hal::pac::Interrupt;

#[derive(Clone, Copy)]
pub enum Priority {
    Highest = 0x00,
    High = 0x40,
    Low = 0x80,
}

pub fn enable(interrupt: Interrupt, priority: Priority) {
    // SAFETY: this runs at the start, while no state is locked.
    unsafe {
        cortex_m::Peripherals::steal().NVIC.set_priority(interrupt, priority as u8);
        NVIC::unmask(interrupt);
    }
}

/// Locking it holds off only its own interrupt, so that it delays nothing more urgent.
pub struct Shared<T> {
    interrupt: Interrupt,
    state: UnsafeCell<T>,
}

// SAFETY: only core 0 uses it, and the two methods below exclude each other.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub const fn new(interrupt: Interrupt, state: T) -> Self {
        Self { interrupt, state: UnsafeCell::new(state) }
    }

    /// For the main loop. `work` must not lock the same state.
    pub fn lock<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        NVIC::mask(self.interrupt);
        dsb();
        isb();
        // SAFETY: the handler cannot run now.
        let result = work(unsafe { &mut *self.state.get() });
        dsb();
        // SAFETY: the borrow has ended.
        unsafe { NVIC::unmask(self.interrupt) };
        result
    }

    /// # Safety
    /// Only the handler of its interrupt may call this.
    pub unsafe fn in_handler(&self, work: impl FnOnce(&mut T)) {
        // SAFETY: the main loop holds the interrupt off while it has the state.
        work(unsafe { &mut *self.state.get() });
    }
}

/// The USB driver copies whole packets inside critical sections, which would make edges late. No handler enters one, so
/// they need hold nothing off.
struct MainLoopOnly;
critical_section::set_impl!(MainLoopOnly);

// SAFETY: only the main loop enters critical sections.
unsafe impl critical_section::Impl for MainLoopOnly {
    unsafe fn acquire() -> critical_section::RawRestoreState {}

    unsafe fn release(_: critical_section::RawRestoreState) {}
}
