//! The bridge's side of a front end: a microcontroller that holds the pins of several ports. See docs/front-end.md.
//!
//! It is driven by what the front end sends, which is at least a ping every few milliseconds.

mod clock;
mod i2c;
mod lines;
mod session;
mod spi;

use std::io;

use flatbridge_engine::{Drive, Engine, Layout, Output, PerPort, PortId, UnitId};
use flatbridge_link::Closure;
use flatbridge_link::pins::{I2C_SDA, LINES, SPI_MOSI, SPI_SELECTS};
use flatbridge_link::plan::STORE_LEN;
use flatbridge_models::{Bus, BusKind, Time};

pub use self::session::Session;
pub use self::spi::{PlanError, StoreLayout};
use crate::ports::{Backing, Health, Lost, PollSet, PortConfig, Stream, open_tty};

pub const MAX_FRONT_ENDS: usize = 16;
/// What to know before wiring one.
pub const FRONT_END_LIMITS: &str = "a Pico's pins are 3.3 V and do not tolerate 5 V. It has no pull-ups for I2C, and it \
    releases every pin while no bridge runs.";
/// The most bytes that one pass reads from a front end.
const READ_BUDGET: usize = 512;

#[derive(Clone, Debug)]
pub struct FrontEndConfig {
    pub name: String,
    pub device: String,
}

/// Pins of a front end that can carry a port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Connector {
    I2c { bus: u8 },
    Spi,
    Line { pin: u8 },
}

impl Connector {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..I2C_SDA.len() as u8)
            .map(|bus| Self::I2c { bus })
            .chain([Self::Spi])
            .chain(LINES.map(|pin| Self::Line { pin }))
    }

    pub fn name(self) -> String {
        match self {
            Self::I2c { bus } => format!("i2c_{}", char::from(b'a' + bus)),
            Self::Spi => "spi".into(),
            Self::Line { pin } => format!("gp{pin}"),
        }
    }

    pub fn kind(self) -> BusKind {
        match self {
            Self::I2c { .. } => BusKind::I2c,
            Self::Spi => BusKind::Spi,
            Self::Line { .. } => BusKind::Gpio,
        }
    }

    /// Each signal, with its GPIO.
    pub fn pins(self) -> Vec<(&'static str, u8)> {
        match self {
            Self::I2c { bus } => ["SDA", "SCL"].into_iter().zip(I2C_SDA[usize::from(bus)]..).collect(),
            Self::Spi => {
                let selects = ["CS0", "CS1", "CS2", "CS3"].into_iter().zip(SPI_SELECTS);
                ["MOSI", "MISO", "SCLK"].into_iter().zip(SPI_MOSI..).chain(selects).collect()
            }
            Self::Line { pin } => vec![("LINE", pin)],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrontEndEvent {
    Joined,
    Unplugged,
    Silent,
    Closed(Closure),
    /// It lost SPI transfers, and with them the bridge lost track of its store.
    Overflowed,
    /// Its firmware speaks this other version of the link.
    OtherVersion(u8),
}

/// How the wires came to differ from the bench.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Staleness {
    /// The model at this address or chip select did not answer as the front end had. With no `byte`, they differ in
    /// whether or when they answered.
    Differed {
        address: u8,
        byte: Option<WrongByte>,
    },
    /// The front end let go of the bus, because an answer came too late or the controller stopped clocking.
    GaveUp,
    /// An SPI transfer ended in mid-byte, or came too fast.
    Broken,
    Overflow,
    LateEdge,
    /// The link broke, and the last transactions may never have been reported.
    Interrupted,
}

/// The first byte of a read that was not the model's. `place` counts from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrongByte {
    pub place: usize,
    pub wire: u8,
    pub model: u8,
}

/// Where a front end's results go, besides the engine's own.
pub trait Host: Output {
    fn health(&mut self, port: PortId) -> &mut Health;
    /// Takes the oldest change that the engine has made to one of these output lines.
    fn next_line_change(&mut self, ports: &[PortId]) -> Option<(PortId, Drive, Time)>;
    fn announce(&mut self, front_end: usize, event: FrontEndEvent, now: Time);
    fn count_stale(&mut self, port: PortId, count: u64, cause: Staleness, now: Time);
}

/// The I2C ports of the front end at `index` whose clock may not be stretched.
fn planned_buses(index: usize, ports: &PerPort<PortConfig>) -> impl Iterator<Item = PortId> {
    let is_own = move |config: &PortConfig| matches!(config.backing, Backing::FrontEnd { front_end, .. } if front_end == index);
    ports
        .entries()
        .filter(move |(_, config)| is_own(config) && config.forbids_stretching())
        .map(|(port, _)| port)
}

/// What the plans of those ports leave of the store. They take its end.
pub fn spi_store_len(
    index: usize,
    ports: &PerPort<PortConfig>,
    layout: &Layout,
) -> Result<usize, (UnitId, PlanError)> {
    planned_buses(index, ports).try_fold(STORE_LEN, |left, port| {
        let mut units = layout.ports[port].endpoints().map(|endpoint| endpoint.unit);
        if let Some(unit) = units.find(|&unit| layout.is_behind_multiplexer(unit)) {
            return Err((unit, PlanError::NeedsStretching));
        }
        let left = left.saturating_sub(i2c::Plan::store_len(layout, port));
        let last = layout.ports[port].endpoints().last().filter(|_| left == 0);
        last.map_or(Ok(left), |endpoint| Err((endpoint.unit, PlanError::TooLarge)))
    })
}

/// Opens a front end's serial port, whose rate means nothing on USB.
pub fn open(device: &str) -> io::Result<Box<Stream>> {
    open_tty(device, &Bus::new(BusKind::Uart, 115_200)).map(Box::new)
}

pub struct FrontEnd {
    /// `None` while it is unplugged, and another thread tries to open it again.
    pub stream: Option<Box<Stream>>,
    pub session: Box<Session>,
}

impl FrontEnd {
    pub fn register(&self, poll_set: &mut PollSet) {
        if let Some(stream) = &self.stream {
            stream.register(true, poll_set);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.stream.as_ref().map(|_| self.session.deadline())
    }

    /// Takes what has come if `is_ready`, and brings the front end up to date. After an error the stream is dead.
    pub fn serve(
        &mut self,
        is_ready: bool,
        engine: &mut Engine,
        host: &mut dyn Host,
        now: Time,
    ) -> Result<(), Lost> {
        let served = self.exchange(is_ready, engine, host, now);
        if served.is_err() {
            self.session.lose(FrontEndEvent::Unplugged, engine, host, now);
        }
        served
    }

    fn exchange(
        &mut self,
        is_ready: bool,
        engine: &mut Engine,
        host: &mut dyn Host,
        now: Time,
    ) -> Result<(), Lost> {
        if let Some(stream) = self.stream.as_mut().filter(|_| is_ready) {
            let mut buffer = [0; READ_BUDGET];
            let length = stream.read(&mut buffer)?;
            self.session.receive(&buffer[..length], engine, host, now);
            stream.flush()?;
        }
        self.session.update(engine, host, now);
        self.flush()
    }

    fn flush(&mut self) -> Result<(), Lost> {
        while let Some(stream) =
            self.stream.as_mut().filter(|it| !it.has_backlog() && self.session.has_output())
        {
            let mut buffer = [0; READ_BUDGET];
            let length = self.session.take_output(&mut buffer);
            stream.enqueue(&buffer[..length])?;
        }
        Ok(())
    }
}

impl Drop for FrontEnd {
    /// Has the front end release its pins now. If this is lost, it does so when the link times out.
    fn drop(&mut self) {
        self.session.close();
        self.flush().ok();
    }
}
