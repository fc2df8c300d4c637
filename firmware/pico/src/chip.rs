//! The chip's registers, its timer and its pins.

use flatbridge_link::Pull;
use flatbridge_link::pins::SPI_SELECTS;
use rp2040_hal::pac;
use rp2040_hal::pac::io_bank0::gpio::gpio_ctrl::FUNCSEL_A;

macro_rules! blocks {
    ($($name:ident: $block:ident in $module:ident),+) => {$(
        pub fn $name() -> &'static pac::$module::RegisterBlock {
            // SAFETY: the registers are always there, and every access to them is volatile.
            unsafe { &*pac::$block::ptr() }
        }
    )+};
}

blocks! {
    io: IO_BANK0 in io_bank0, pads: PADS_BANK0 in pads_bank0, resets: RESETS in resets, sio: SIO in sio,
    timer: TIMER in timer, watchdog: WATCHDOG in watchdog, pio0: PIO0 in pio0, pio1: PIO1 in pio0
}

pub const CYCLES_PER_MICROSECOND: u32 = 200;

/// Writes a whole register.
pub fn put<R: pac::generic::RegisterSpec<Ux = u32>>(register: &pac::generic::Reg<R>, bits: u32) {
    // SAFETY: it is a register. None that this is used for can start a write to memory.
    unsafe { register.as_ptr().write_volatile(bits) }
}

/// Sets or clears some of a register's bits in one write, which the other core cannot come between.
pub fn change<R: pac::generic::RegisterSpec<Ux = u32>>(register: &pac::generic::Reg<R>, bits: u32, to: bool) {
    // SAFETY: each register of a peripheral has these two aliases.
    unsafe { register.as_ptr().byte_add(if to { 0x2000 } else { 0x3000 }).write_volatile(bits) }
}

pub fn now() -> u32 {
    timer().timerawl().read().bits()
}

pub fn has_come(time: u32, now: u32) -> bool {
    now.wrapping_sub(time) as i32 >= 0
}

/// Resets the blocks that this firmware drives itself, and releases the pins.
pub fn reset_blocks() {
    const IO_PADS_PIO_TIMER: u32 = 1 << 5 | 1 << 8 | 1 << 10 | 1 << 11 | 1 << 21;
    let held = resets().reset().read().bits();
    put(resets().reset(), held | IO_PADS_PIO_TIMER);
    put(resets().reset(), held & !IO_PADS_PIO_TIMER);
    while resets().reset_done().read().bits() & IO_PADS_PIO_TIMER != IO_PADS_PIO_TIMER {}
    release_all();
    // The board's own pins lie beyond the chip selects, and must read as low like any that is not in use.
    (SPI_SELECTS.end..30).for_each(|pin| connect(pin, FUNCSEL_A::NULL, Pull::Down, false));
}

/// Gives a pin to a peripheral.
pub fn connect(pin: u8, function: FUNCSEL_A, pull: Pull, is_input: bool) {
    pads()
        .gpio(pin.into())
        .write(|pad| pad.ie().bit(is_input).pue().bit(pull == Pull::Up).pde().bit(pull == Pull::Down));
    io().gpio(pin.into()).gpio_ctrl().write(|control| control.funcsel().variant(function));
}

/// Leaves a pin with no driver and no pull.
pub fn release(pin: u8) {
    connect(pin, FUNCSEL_A::NULL, Pull::None, false);
}

pub fn release_all() {
    (0..SPI_SELECTS.end).for_each(release);
}
