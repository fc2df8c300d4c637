//! The front end's firmware. It holds the pins, and knows nothing of any device.
//!
//! ```text
//!  core 1             SPI, from the answer plans
//!  core 0, first      timed edges; the link's timeout
//!                     I2C, a word at a time from a state machine for each bus
//!                     changes of input lines
//!  core 0, last       the main loop: USB, the link, and whatever waits for an answer
//! ```

#![no_std]
#![no_main]

mod boot;
mod chip;
mod i2c;
mod lines;
mod mailbox;
mod session;
mod shared;
mod spi;
mod state_machine;
mod supervisor;
mod transport;
mod watcher;

use rp2040_hal::usb::UsbBus;
use rp2040_hal::{Watchdog, pac};
use usb_device::bus::UsbBusAllocator;

use session::Session;
use transport::Transport;

extern "C" fn main() -> ! {
    let mut device = pac::Peripherals::take().unwrap();
    chip::reset_blocks();
    let closure = supervisor::cause_of_reset();
    let usb_clock = boot::start_clocks(
        (device.CLOCKS, device.XOSC),
        (device.PLL_SYS, device.PLL_USB),
        &mut device.VREG_AND_CHIP_RESET,
        &mut device.RESETS,
    );
    let mut watchdog = Watchdog::new(device.WATCHDOG);
    watchdog.enable_tick_generation(boot::CRYSTAL_MHZ);
    watchdog.start(supervisor::WATCHDOG_PERIOD);

    let usb =
        UsbBus::new(device.USBCTRL_REGS, device.USBCTRL_DPRAM, usb_clock.unwrap(), true, &mut device.RESETS);
    let usb = UsbBusAllocator::new(usb);
    let mut transport = Transport::new(&usb);
    supervisor::start();
    i2c::start();
    lines::start();
    spi::start(&mut device.PSM, &mut device.PPB, device.SIO);

    let mut session = Session::new(closure);
    loop {
        watchdog.feed();
        if !session.serve(&mut transport) {
            mailbox::count_idle_pass();
        }
    }
}
