//! A model as the peripherals that a Rust driver expects, for `cargo test` with no daemon.
//!
//! Time is simulated. It moves with [`Delay`], and with the wire time of all that a driver sends and waits for.
//!
//! ```
//! use embedded_hal::i2c::I2c;
//! use flatbridge_models::{BusKind, hal::Device};
//!
//! let monitor = Device::new("ina226", BusKind::I2c, &[("shunt", "20 mohm")]).unwrap();
//! monitor.set("voltage", 8.0);
//! monitor.wait(core::time::Duration::from_millis(10));
//!
//! let mut register = [0; 2];
//! monitor.i2c().write_read(0x40, &[0x02], &mut register).unwrap();
//! assert_eq!(u16::from_be_bytes(register), 6400);
//! ```

mod peripherals;
mod rig;

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::time::Duration;

pub use peripherals::{Can, Delay, Error, I2c, Pin, Serial, Spi};
use rig::Rig;

use crate::{Bus, BusKind, Refusal, Registry, Time};

/// One unit on a bus of its own, powered from time zero. Clones and peripherals all share it.
///
/// There is no plant. Each signal that the model reads is zero until it is [`set`](Self::set), under the name that
/// it would have on a bench, such as `plant.field.x`. Each line that it listens to goes by its key, such as `power`.
#[derive(Clone)]
pub struct Device(Rc<RefCell<Rig>>);

impl Device {
    /// A built-in model, on a bus at its usual rate. `settings` are as in a bench file; a list is in brackets.
    pub fn new(model: &str, bus: BusKind, settings: &[(&str, &str)]) -> Result<Self, String> {
        let bit_rate = match bus {
            BusKind::Uart => 921_600,
            BusKind::I2c => 100_000,
            _ => 1_000_000,
        };
        Self::from_registry(&Registry::built_in(), model, Bus::new(bus, bit_rate), settings)
    }

    /// Any model, on any bus.
    pub fn from_registry(
        registry: &Registry,
        model: &str,
        bus: Bus,
        settings: &[(&str, &str)],
    ) -> Result<Self, String> {
        Rig::new(registry, model, bus, settings).map(|rig| Self(Rc::new(rig.into())))
    }

    /// The simulated time.
    pub fn now(&self) -> Time {
        self.0.borrow().now
    }

    /// Lets simulated time pass.
    pub fn wait(&self, span: Duration) {
        self.0.borrow_mut().wait(span);
    }

    /// The true value of a signal.
    ///
    /// # Panics
    /// If there is no such signal, here and in the other methods that name one.
    pub fn get(&self, signal: &str) -> f64 {
        self.0.borrow().get(signal)
    }

    /// Sets one of its signals, one that it reads, or a failure such as `fault.stall`.
    pub fn set(&self, signal: &str, value: f64) {
        self.0.borrow_mut().set(signal, value);
    }

    /// Puts bytes in one of its buffers, such as a radio's `uplink`.
    ///
    /// # Panics
    /// If there is no such buffer.
    pub fn send(&self, buffer: &str, bytes: &[u8]) -> Result<(), Refusal> {
        self.0.borrow_mut().send(buffer, bytes)
    }

    /// The packets that a radio has sent since the last call. It needs the setting `("air", "air")`.
    pub fn take_packets(&self) -> Vec<Vec<u8>> {
        core::mem::take(&mut self.0.borrow_mut().packets)
    }

    /// A pin on a boolean signal: an output of the driver's such as `power`, or an input such as `data_ready`.
    pub fn pin(&self, signal: &str) -> Pin {
        self.get(signal);
        Pin(self.clone(), signal.into())
    }

    /// A pin that leads nowhere, for a driver that wants one which the model does not have.
    pub fn unused_pin(&self) -> Pin {
        self.pin(rig::UNUSED)
    }

    /// Its SPI bus, with its chip selected in each transaction.
    pub fn spi(&self) -> Spi {
        Spi(self.clone())
    }

    /// Its I2C bus.
    pub fn i2c(&self) -> I2c {
        I2c(self.clone())
    }

    /// Its UART.
    pub fn serial(&self) -> Serial {
        Serial(self.clone())
    }

    /// Its CAN bus.
    pub fn can(&self) -> Can {
        Can(self.clone())
    }

    /// A delay that lets simulated time pass.
    pub fn delay(&self) -> Delay {
        Delay(self.clone())
    }
}
