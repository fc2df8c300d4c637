//! The I2C targets, as the main loop sees them. It holds a bus's interrupt off rarely, and only briefly.

mod news;
mod pages;
mod target;
mod wires;

use core::sync::atomic::Ordering::Relaxed;

use flatbridge_link::pins::I2C_SDA;
use flatbridge_link::{I2cEvents, I2cTable};
use rp2040_hal::pac::Interrupt;

use self::news::News;
use self::target::Target;
use crate::chip::{CYCLES_PER_MICROSECOND, has_come};
use crate::shared::{Priority, Shared, enable};

pub const BUSES: usize = I2C_SDA.len();
/// Between moving SDA and letting SCL go: standard mode's longest rise and its set-up time, 1.25 µs. Each turn of the
/// delay's loop takes at least 3 cycles.
const SET_UP_TURNS: u32 = (CYCLES_PER_MICROSECOND * 5 / 4).div_ceil(3);
/// How often, in microseconds, a bus that is not waiting is checked for a timeout or a fault.
const CHECK_INTERVAL: u32 = 100;

static NEWS: [News; BUSES] = [const { News::new() }; _];
static TARGETS: [Shared<Target>; BUSES] = [
    Shared::new(Interrupt::PIO1_IRQ_0, Target::new(0, &NEWS[0])),
    Shared::new(Interrupt::PIO1_IRQ_1, Target::new(1, &NEWS[1])),
];

pub extern "C" fn on_report<const BUS: usize>() {
    // SAFETY: this is that interrupt's handler.
    unsafe { TARGETS[BUS].in_handler(Target::take_reports::<BUS>) }
}

fn with<R>(bus: u8, work: impl FnOnce(&mut Target) -> R) -> R {
    TARGETS[usize::from(bus) % BUSES].lock(work)
}

fn news(bus: u8) -> &'static News {
    &NEWS[usize::from(bus) % BUSES]
}

pub fn start() {
    for (target, interrupt) in TARGETS.iter().zip([Interrupt::PIO1_IRQ_0, Interrupt::PIO1_IRQ_1]) {
        enable(interrupt, Priority::High);
        target.lock(Target::set_up);
    }
}

pub fn close() {
    TARGETS.iter().for_each(|target| target.lock(Target::close));
}

pub fn set_table(bus: u8, table: &I2cTable) {
    with(bus, |target| target.set_table(table));
}

pub fn take_answer(bus: u8, ask: u8, is_acknowledged: bool, stretch: u32) {
    with(bus, |target| target.take_answer(ask, is_acknowledged, stretch));
}

pub fn take_bytes(bus: u8, ask: u8, bytes: &[u8]) {
    for few in bytes.chunks(8).take_while(|_| news(bus).has_asked.load(Relaxed)) {
        with(bus, |target| target.take_bytes(ask, few));
    }
}

pub fn add_page(bus: u8, address: u8, cell: u16) {
    with(bus, |target| target.add_page(address, cell));
}

/// Returns false, and does nothing, during a read.
pub fn patch(bus: u8, patches: &[u8], now: u32) -> bool {
    let may_patch = with(bus, |target| target.begin_patch(now));
    if may_patch {
        pages::apply(patches);
    }
    may_patch
}

/// Lets a held clock go, if it can be. Returns whether it did.
pub fn poll(bus: u8, now: u32) -> bool {
    let news = news(bus);
    let is_holding_clock = news.is_holding_clock.load(Relaxed);
    if !is_holding_clock && !has_come(news.check_at.load(Relaxed), now) {
        return false;
    }
    news.check_at.store(now.wrapping_add(CHECK_INTERVAL), Relaxed);
    if news.has_moved.load(Relaxed) {
        news.has_moved.store(false, Relaxed);
        news.moved_at.store(now, Relaxed);
        if !is_holding_clock && !news.has_fault.load(Relaxed) {
            return false;
        }
    }
    let Some(word) = with(bus, |target| target.poll(now)) else { return false };
    cortex_m::asm::delay(SET_UP_TURNS);
    with(bus, |target| target.give(word));
    true
}

pub fn has_events(bus: u8) -> bool {
    news(bus).is_due.load(Relaxed)
}

pub fn take_events(bus: u8, events: &mut I2cEvents) {
    news(bus).take(events);
}

pub fn overflows() -> u32 {
    NEWS.iter().map(|news| news.overflows.load(Relaxed)).sum()
}
