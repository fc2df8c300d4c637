//! Drivers: what stands between a port of the engine and a descriptor.
//!
//! Opening happens off the real-time thread. After that no method blocks or allocates; a device that can only
//! block has a thread of its own.

mod can;
mod clients;
mod clocked;
mod config;
mod gpio;
mod line_setting;
mod loopback;
mod pci;
mod poll_set;
mod pty;
mod pwm_chip;
mod radio;
mod stream;
#[cfg(feature = "rpi")]
pub mod tachometer;
mod uart;

use std::io;
use std::path::{Path, PathBuf};

use flatbridge_engine::{BusReply, BusState, BusStatus, Delegation, Drive, Layout, Piece, PortId};
use flatbridge_models::{CanFrame, Time, Wire};
use rustix::io::Errno;

#[cfg(feature = "fuzzing")]
pub use can::slcan::Parser as SlcanParser;
pub use can::{SlcanRateError, inspect_interface, slcan_setup};
pub use clients::Listener;
pub use clocked::{Controller, MAX_BYTES as MAX_TRANSFER_BYTES, protocol as transfer_protocol};
pub use gpio::find_line;
pub use line_setting::{LineSetting, Mismatch};
pub use loopback::{Loopback, LoopbackError};
#[cfg(feature = "fuzzing")]
pub use pci::seal_request as seal_pci_request;
pub use poll_set::{Owners, PollSet, Watched};
pub use pty::Pty;
pub use pwm_chip::find_pwm_channel;
#[cfg(feature = "fuzzing")]
pub use radio::KissParser;
pub use stream::Stream;
pub use uart::{open_tty, serial_builder};

pub use config::{Backing, Bias, Line, Options, Pci, PortConfig, Radio, SpiTarget, Transport};

/// The most bytes that one pass reads from one port.
const READ_BUDGET: usize = 256;
/// The most frames or edges that one pass reads from one port; as many frames as [`READ_BUDGET`] bytes of
/// slcan can hold.
const FRAME_BUDGET: usize = 48;

/// An error that ends a driver. The port is then opened again by its name.
pub type Lost = Errno;

#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Driver: Send {
    /// Adds all of the driver's descriptors to `poll_set`, with the events to wait for.
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {}

    /// When to call the driver even if no descriptor is ready. A new driver is called once in any case.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Moves pending output, and reads once if `inbox` is given.
    fn service(&mut self, inbox: Option<&mut Inbox>, now: Time, health: &mut Health) -> Result<(), Lost> {
        Ok(())
    }

    /// Sends `wire`, or queues it, or drops it and counts that.
    fn transmit(&mut self, wire: Wire, now: Time, health: &mut Health) -> Result<(), Lost> {
        Ok(())
    }

    /// For an output line: does what the engine decided at `time`.
    fn drive(&mut self, drive: Drive, time: Time, health: &mut Health) -> Result<(), Lost> {
        Ok(())
    }

    /// For SPI and I2C targets, on every pass: exchanges transactions and images with the units.
    fn serve(&mut self, units: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        Ok(())
    }

    /// For a UART: changes its rate, once what it has been given has left.
    fn set_baud(&mut self, baud: u32) -> Result<(), Lost> {
        Ok(())
    }

    /// For a virtual UART: how a client's setting differs from the port's.
    fn compare(&self, client: LineSetting) -> Option<Mismatch> {
        None
    }

    /// The pseudo-terminal behind a virtual port.
    fn pty(&mut self) -> Option<&mut Pty> {
        None
    }
}

/// The units on one SPI, I2C or PCI port. `transact` and `image` return false if no unit answers at `address`.
pub trait Units {
    fn transact(&mut self, address: u32, written: &[u8], read: &mut [u8]) -> bool;
    fn image(&mut self, address: u32, image: &mut [u8]) -> bool;
    fn report_armed(&mut self, is_armed: bool);
    /// Whether the bench follows the wall clock. If not, time may be standing still, so a reply must not wait for it.
    fn is_real_time(&self) -> bool;

    /// A piece of a transfer. By default each is a whole transaction.
    fn transfer(&mut self, piece: Piece, read: &mut [u8]) -> BusReply {
        let is_answered = self.transact(piece.address, piece.written, read);
        if is_answered { BusStatus::Done } else { BusStatus::NoAnswer }.into()
    }

    /// `None` unless a program serves the requests at `address`.
    fn delegation(&mut self, _address: u32) -> Option<Delegation> {
        None
    }

    /// On I2C: has such a unit act on what was written, since a read follows.
    fn end_write(&mut self, _address: u32) {}

    /// On I2C: pulses the clock, and returns whether the data line is then free.
    fn recover(&mut self, _pulses: u16) -> bool {
        true
    }

    /// On PCI, a bit for each slot: those that assert their interrupt, and those that ask for DMA.
    fn requests(&self) -> [u16; 2] {
        [0; 2]
    }

    fn is_other_end_ready(&self) -> bool {
        false
    }
}

/// The driver of a port that the real-time thread does not serve.
struct NullDriver;

impl Driver for NullDriver {}

pub fn null_driver() -> Box<dyn Driver> {
    Box::new(NullDriver)
}

pub struct Edge {
    pub is_active: bool,
    /// Nanoseconds of the monotonic clock, if the kernel stamped it.
    pub stamp: Option<u64>,
}

/// The input from one read of a port.
#[derive(Default)]
pub struct Inbox {
    bytes: heapless::Vec<u8, READ_BUDGET>,
    frames: heapless::Vec<CanFrame, FRAME_BUDGET>,
    pub edges: heapless::Vec<Edge, FRAME_BUDGET>,
}

impl Inbox {
    /// The part of `buffer` to read into: none of it, if no input is wanted.
    fn room<'a>(inbox: &Option<&mut Self>, buffer: &'a mut [u8; READ_BUDGET]) -> &'a mut [u8] {
        if inbox.is_some() { buffer } else { &mut [] }
    }

    pub fn has_traffic(&self) -> bool {
        !self.bytes.is_empty() || !self.frames.is_empty()
    }

    pub fn drain(&mut self, mut take: impl FnMut(Wire)) {
        if !self.bytes.is_empty() {
            take(Wire::Bytes(&self.bytes));
        }
        for frame in &self.frames {
            take(Wire::Can(frame));
        }
        self.bytes.clear();
        self.frames.clear();
    }
}

/// A port's state and counters below the engine. They outlive the driver, which is replaced after a loss. docs/ports.md
/// explains each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Health {
    pub is_lost: bool,
    pub state: BusState,
    /// For a virtual port: how many have it open, and how often the last of them has left.
    pub clients: Option<u32>,
    pub departures: u64,
    pub losses: u64,
    pub unheard: u64,
    pub dropped: u64,
    pub errors: u64,
    pub queue_full: u64,
    pub stale: u64,
    pub aged: u64,
    pub merged: u64,
    pub bus_offs: u64,
    pub link_downs: u64,
    pub reloads: u64,
    /// For a virtual UART: what its client had set at the latest traffic, if that is not the port's setting.
    pub mismatch: Option<Mismatch>,
    /// For a UART: the rate that a unit has last changed it to.
    pub baud: Option<u32>,
}

/// Where a port is: its device, or its file in `folder`.
pub fn location(config: &PortConfig, folder: &Path) -> PathBuf {
    config.backing.device().map_or_else(|| folder.join(&config.name), PathBuf::from)
}

/// Opens a port. A virtual one appears in `folder` under the port's name. A driver's own thread gets `priority`.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn open(
    config: &PortConfig,
    layout: &Layout,
    port: PortId,
    folder: &Path,
    priority: u8,
) -> io::Result<Box<dyn Driver>> {
    let (bus, path) = (&config.bus, folder.join(&config.name));
    let images = clocked::images(layout, port);
    // A PCI card takes the flight computer's place on its ports, inside the engine. A front end serves all of its own.
    let (device, paced) = match &config.backing {
        _ if layout.ports[port].card.is_some() || layout.ports[port].remote.is_some() => {
            return Ok(null_driver());
        }
        Backing::FrontEnd { .. } => return Ok(null_driver()),
        Backing::Device(device) => (Some(device.as_str()), false),
        &Backing::Virtual { paced } => (None, paced),
    };
    Ok(match (&config.options, device) {
        // Other threads serve these, since every call to them blocks.
        (Options::SpiController { .. } | Options::I2cController | Options::Tachometer { .. }, _) => {
            null_driver()
        }
        (Options::Pci(options), _) => pci::open(options, (device, paced), bus, &path, priority)?,
        (Options::Radio(options), _) => radio::open(options, &path)?,
        (&Options::Uart { garbles, .. }, None) => Box::new(uart::VirtualUart::create(&path, bus, garbles)?),
        (&Options::Uart { rs485, echo, .. }, Some(tty)) => {
            Box::new(uart::RealUart::open(tty, bus, rs485, echo)?)
        }
        (Options::Can { .. }, None) => Box::new(can::VirtualAdapter::new(Pty::create(&path)?)),
        (&Options::Can { max_age, adapter_baud, .. }, Some(tty)) if config.is_slcan() => {
            Box::new(can::Queued::new(can::Adapter::open(tty, adapter_baud, bus)?, max_age))
        }
        (&Options::Can { max_age, sample_points, .. }, Some(name)) => {
            Box::new(can::Queued::new(can::Interface::open(name, bus, sample_points)?, max_age))
        }
        (Options::Gpio(line), None) => Box::new(gpio::VirtualLine::create(&path, line)?),
        (Options::Gpio(line), Some(name)) => Box::new(gpio::RealLine::open(name, line)?),
        (Options::SpiTarget(_) | Options::I2cTarget { .. }, Some(_)) if images.is_empty() => null_driver(),
        (Options::SpiTarget(_), None) => Box::new(clocked::VirtualTarget::create(&path, *bus, paced)?),
        (Options::SpiTarget(target), Some(node)) => {
            Box::new(clocked::SpiTarget::open(node, bus, target, images[0], priority)?)
        }
        (&Options::I2cTarget { timeout, .. }, None) => {
            Box::new(clocked::VirtualTarget::create(&path, *bus, paced)?.with_timeout(timeout))
        }
        (&Options::I2cTarget { poll, .. }, Some(node)) => {
            Box::new(clocked::I2cTarget::open(node, images, poll, priority)?)
        }
    })
}

/// Puts a real port into the state that it should have while no bridge runs. Returns whether it has one.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn make_safe(config: &PortConfig, layout: &Layout, port: PortId) -> io::Result<bool> {
    let Some(device) = config.backing.own_device() else { return Ok(false) };
    match &config.options {
        // Closing each of these leaves it safe.
        Options::Gpio(line) if line.is_output => drop(gpio::RealLine::open(device, line)?),
        #[cfg(feature = "rpi")]
        Options::Tachometer { .. } => drop(tachometer::Tachometer::open(device)?),
        Options::I2cTarget { .. } => clocked::remove_backends(device, &clocked::images(layout, port))?,
        #[cfg(not(feature = "rpi"))]
        Options::Tachometer { .. } => return Ok(false),
        Options::Gpio(_)
        | Options::Uart { .. }
        | Options::Can { .. }
        | Options::SpiTarget(_)
        | Options::SpiController { .. }
        | Options::I2cController
        | Options::Radio(_)
        | Options::Pci(_) => return Ok(false),
    }
    Ok(true)
}

/// Describes why a device did not open, with a hint for the common causes.
pub fn explain(error: &io::Error) -> String {
    let hint = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
            "; `flatbridge doctor BENCH` says how to put that right"
        }
        _ => "",
    };
    format!("{error}{hint}")
}
