//! What releases the pins when something stops: the link's timeout, the crash handlers and the watchdog.

use core::sync::atomic::{AtomicBool, Ordering};

use flatbridge_link::{Closure, LINK_TIMEOUT};
use rp2040_hal::fugit::MicrosDurationU32;
use rp2040_hal::pac::Interrupt;

use crate::chip::{self, put, timer, watchdog};
use crate::shared::{Priority, enable};

pub const WATCHDOG_PERIOD: MicrosDurationU32 = MicrosDurationU32::millis(100);
/// Left in a register that outlasts the watchdog's reset.
const CRASH_MARK: u32 = 0xDEAD_C0DE;
const ALARM: u32 = 1 << 1;

static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

pub fn cause_of_reset() -> Closure {
    let has_crashed = watchdog().scratch0().read().bits() == CRASH_MARK;
    put(watchdog().scratch0(), 0);
    // The boot ROM also restarts by the watchdog after flashing, so that has a mark too.
    let has_run = watchdog().scratch1().read().bits() == CRASH_MARK;
    put(watchdog().scratch1(), CRASH_MARK);
    match watchdog().reason().read().timer().bit() {
        _ if has_crashed => Closure::Crash,
        true if has_run => Closure::Watchdog,
        _ => Closure::PowerUp,
    }
}

pub fn start() {
    put(timer().inte(), timer().inte().read().bits() | ALARM);
    enable(Interrupt::TIMER_IRQ_1, Priority::Highest);
}

/// The bridge has been heard.
pub fn renew() {
    put(timer().alarm1(), chip::now().wrapping_add(LINK_TIMEOUT));
}

/// Whether the link has timed out since the last call.
pub fn take_timeout() -> bool {
    let has_timed_out = HAS_TIMED_OUT.load(Ordering::Relaxed);
    if has_timed_out {
        HAS_TIMED_OUT.store(false, Ordering::Relaxed);
    }
    has_timed_out
}

/// It releases the pins itself, since the main loop may be what has stopped.
pub extern "C" fn on_link_timeout() {
    put(timer().intr(), ALARM);
    chip::release_all();
    HAS_TIMED_OUT.store(true, Ordering::Relaxed);
}

pub extern "C" fn on_fault() {
    crash()
}

#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    crash()
}

/// Releases the pins, and waits for the watchdog.
fn crash() -> ! {
    cortex_m::interrupt::disable();
    chip::release_all();
    put(watchdog().scratch0(), CRASH_MARK);
    loop {
        cortex_m::asm::nop();
    }
}
