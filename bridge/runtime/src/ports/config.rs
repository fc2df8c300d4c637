//! A port's settings, resolved from the bench file and the board profile.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_engine::{Drive, PortPlan, RolePlan};
use flatbridge_models::{Bus, BusKind};

use crate::exec::Appearance;
use crate::front_end::Connector;

#[derive(Clone, Debug)]
pub struct PortConfig {
    pub name: String,
    pub bus: Bus,
    pub connector: Option<String>,
    pub backing: Backing,
    /// The output line that turns this port's transceiver on.
    pub enable: Option<String>,
    pub sense: Option<String>,
    pub options: Options,
    /// What it is to a program under `exec`.
    pub appearance: Option<Appearance>,
}

/// What carries a port.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// A file in the run folder.
    Virtual { paced: bool },
    /// A device file, a network interface or a line.
    Device(String),
    /// A connector of the bench's front end at this index, which is at `device`.
    FrontEnd { front_end: usize, connector: Connector, device: String },
}

#[derive(Clone, Debug)]
pub enum Options {
    Uart { rs485: bool, echo: bool, garbles: bool },
    Can { max_age: Duration, adapter_baud: u32, sample_points: [Option<u32>; 2] },
    SpiTarget(SpiTarget),
    SpiController { mode: u8 },
    I2cTarget { poll: Duration, timeout: Duration, may_stretch: bool },
    I2cController,
    Gpio(Line),
    Tachometer { speed: String, pulses_per_turn: f64 },
    Pci(Pci),
    Radio(Radio),
}

#[derive(Clone, Debug)]
pub struct Radio {
    pub listen: SocketAddr,
    pub transport: Transport,
}

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    /// Without a `peer`, the downlink goes to whoever sent last.
    Udp { peer: Option<SocketAddr> },
    /// Over TCP.
    Kiss,
}

impl Radio {
    /// On loopback, with a port that the kernel chooses.
    pub const ANY_LOCAL_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

    /// Gives up the addresses that the bench file chose, where a ground system may be at work.
    pub fn unplug(&mut self) {
        self.listen = Self::ANY_LOCAL_PORT;
        if let Transport::Udp { peer } = &mut self.transport {
            *peer = None;
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pci {
    /// The SPI settings. `ready` applies if the bridge is the target, and `ready_when` if it is the controller.
    pub spi: SpiTarget,
    pub is_controller: bool,
    pub is_virtual_spi: bool,
    /// The output line that is active while a card asks for service.
    pub interrupt: Option<String>,
}

#[derive(Clone, Debug)]
pub struct SpiTarget {
    pub mode: u8,
    pub guard: Duration,
    pub realign: Duration,
    /// The output line that tells the flight computer that a reply is loaded.
    pub ready: Option<String>,
    pub ready_when: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub is_output: bool,
    pub active_low: bool,
    pub open_drain: bool,
    pub bias: Bias,
    pub safe: Drive,
    /// The signal that an output follows, or that follows an input.
    pub signal: Option<String>,
    pub pulse: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bias {
    None,
    PullUp,
    PullDown,
}

impl Backing {
    pub fn device(&self) -> Option<&str> {
        match self {
            Self::Device(device) | Self::FrontEnd { device, .. } => Some(device),
            Self::Virtual { .. } => None,
        }
    }

    /// The device, if Linux drives the port's wires itself.
    pub fn own_device(&self) -> Option<&str> {
        self.device().filter(|_| matches!(self, Self::Device(_)))
    }

    /// The canonical path of that device, which is equal for two names of it.
    pub fn identity(&self) -> Option<PathBuf> {
        self.own_device().map(|device| std::fs::canonicalize(device).unwrap_or_else(|_| device.into()))
    }
}

impl PortConfig {
    /// Whether it is a CAN port behind an adapter on a serial line.
    pub fn is_slcan(&self) -> bool {
        self.bus.kind == BusKind::Can && self.backing.device().is_some_and(|device| device.contains('/'))
    }

    /// Whether it is an I2C port whose controller cannot bear a stretched clock.
    pub fn forbids_stretching(&self) -> bool {
        matches!(self.options, Options::I2cTarget { may_stretch: false, .. })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn plan(&self) -> PortPlan {
        let role = match self.options.clone() {
            Options::Uart { .. } | Options::Can { .. } | Options::Radio(_) => RolePlan::Traffic,
            Options::SpiTarget(target) | Options::Pci(Pci { spi: target, .. }) => {
                RolePlan::Target { ready_when: target.ready_when }
            }
            Options::I2cTarget { .. } => RolePlan::Target { ready_when: None },
            Options::SpiController { .. } | Options::I2cController => RolePlan::Controller,
            Options::Gpio(Line { is_output: true, signal, pulse, .. }) => {
                RolePlan::Output { source: signal, pulse }
            }
            Options::Gpio(line) => RolePlan::Input { drives: line.signal },
            Options::Tachometer { speed, pulses_per_turn } => RolePlan::Tachometer { speed, pulses_per_turn },
        };
        PortPlan {
            name: self.name.clone(),
            bus: self.bus,
            paced: matches!(role, RolePlan::Traffic) && self.backing == Backing::Virtual { paced: true },
            is_virtual: self.backing.device().is_none(),
            serves_images: self.backing.own_device().is_some(),
            sense: self.sense.clone(),
            role,
        }
    }
}
