//! What never changes while a bench runs. Other threads share it, to turn numbers back into names.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::program::ProgramSpec;
use flatbridge_models::{
    BufferSpec, Bus, BusKind, Control, Direction, Electrical, Field, Input, Link, Period, PollStep, Protocol,
    SignalId, SignalKind, SignalSpec, Time, Value, Wiring,
};

use super::gates::{Gate, Level};
use super::host::HostLayout;
use super::real::RealSide;
use super::sections::Sections;
use super::testbed::TestbedLayout;
use crate::{BoardId, PerPort, PerUnit, PortId, UnitId};

pub struct Layout {
    pub tick: Period,
    pub seed: u64,
    /// Every signal, under its full name.
    pub signals: Vec<SignalSpec>,
    pub units: PerUnit<UnitLayout>,
    pub ports: PerPort<PortLayout>,
    /// Units in their order of evaluation: each after those that it reads.
    pub order: Vec<UnitId>,
    /// The same order, with all that a tick needs to decide whether to step each.
    pub(super) steps: Vec<Step>,
    pub host: Option<HostLayout>,
    pub testbed: Option<TestbedLayout>,
    /// For each signal, what must react when it changes.
    pub(super) listeners: Vec<Vec<Listener>>,
    /// In the order of [`Engine::memories`](crate::Engine::memories).
    pub memories: Vec<MemoryLayout>,
    pub sections: Sections,
}

pub struct MemoryLayout {
    pub unit: UnitId,
    /// Tells it from the unit's other memories.
    pub suffix: &'static str,
    pub size: usize,
    pub blank: u8,
}

/// The first four fields are what each step reads. They are kept in two cache lines.
#[repr(C, align(64))]
pub struct UnitLayout {
    pub wiring: Wiring,
    pub electrical: Option<Electrical>,
    pub(super) sums: Vec<Sum>,
    /// The board that plays it, if that is another one.
    pub remote: Option<BoardId>,

    pub name: String,
    pub model: String,
    pub model_version: u32,
    pub is_built_in: bool,

    pub signal_count: usize,

    pub reply_delay: Duration,
    pub(super) behind: Option<Gate>,
    pub(super) reset: Option<Level>,
    /// Whether its model is clocked byte by byte on SPI and I2C.
    pub(super) has_target: bool,
    /// The model's own links, then any to a backup bus.
    pub links: Vec<LinkLayout>,
    /// Every unit that is on a bus can have a real counterpart.
    pub real: Option<RealSide>,
    /// For a twin, the unit that it copies.
    pub twin_of: Option<UnitId>,
    /// Where the bench file says that its memories are kept.
    pub memory_file: Option<String>,
    /// For a PCI card: the ports behind it, each with the protocol that encodes its frames there.
    pub(super) controls: Vec<(PortId, Option<Arc<dyn Protocol>>)>,

    pub buffers: Vec<BufferSpec>,
    pub timers: usize,
    /// The things whose state its model keeps by position.
    pub positional: Vec<String>,
    pub program: Option<Arc<ProgramSpec>>,
}

pub(super) struct Step {
    pub unit: UnitId,
    /// Its rate group: it steps on every so many ticks.
    pub every: u64,
    pub twin_of: Option<UnitId>,
}

pub struct LinkLayout {
    pub port: PortId,
    /// Which of the model's links this carries.
    pub model_link: Link,
    pub stream_period: Option<Duration>,
    pub poll: Vec<PollStep>,
    pub address: Option<u32>,
    pub other_addresses: Vec<u32>,
    pub image: Option<usize>,
    pub protocol: Arc<dyn Protocol>,
}

pub struct PortLayout {
    pub name: String,
    pub bus: Bus,
    /// Whether the engine adds the wire time, because no hardware does.
    pub paced: bool,
    pub channels: Vec<Channel>,
    pub role: Role,
    /// Whether real units are on it, and not the flight computer.
    pub faces_real_units: bool,
    /// The board that has it, if that is another one.
    pub remote: Option<BoardId>,
    /// The PCI card that takes the flight computer's place on this port.
    pub card: Option<(UnitId, Control)>,
    /// On PCI: each card's slot, with its interrupt and its request for DMA.
    pub cards: Vec<(u32, [SignalId; 2])>,
    /// The signal that says whether the bridge drives this port.
    pub active: SignalId,
    /// The port is active only while this signal is true.
    pub(super) sense: Option<SignalId>,
    /// For a unit's own line: the unit's `powered` signal, which must be true as well.
    pub(super) unit_powered: Option<SignalId>,
}

/// What a port is for, with the signals that it publishes and follows.
pub enum Role {
    /// UART or CAN.
    Traffic {
        load: SignalId,
        errors: SignalId,
        state: SignalId,
    },
    /// SPI, I2C or PCI, towards the flight computer.
    Target {
        ready: SignalId,
        ready_when: Option<SignalId>,
        interrupt: Option<SignalId>,
    },
    /// SPI or I2C, towards a real unit.
    Controller,
    Input {
        level: SignalId,
        changed_at: SignalId,
        drives: Option<SignalId>,
    },
    Output {
        level: SignalId,
        source: Option<SignalId>,
        pulse: Option<Duration>,
    },
    Tachometer {
        frequency: SignalId,
        speed: SignalId,
        pulses_per_radian: f64,
    },
}

/// The units on a port that speak one link layer.
pub struct Channel {
    pub protocol: Arc<dyn Protocol>,
    pub endpoints: Vec<Endpoint>,
}

/// One port of one unit.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub unit: UnitId,
    pub link: Link,
}

pub(super) struct Sum {
    pub total: SignalId,
    pub terms: Vec<(SignalId, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listener {
    Supply {
        unit: UnitId,
    },
    Line {
        unit: UnitId,
        line: Input<bool>,
    },
    Reset {
        unit: UnitId,
        is_inverted: bool,
    },
    /// Something that decides whether a port is active.
    Activity {
        port: PortId,
    },
    /// A card's interrupt, or its request for DMA.
    Request {
        port: PortId,
    },
    /// The signal that an output line follows, and the line's own level.
    Source {
        port: PortId,
    },
    Level {
        port: PortId,
    },
    /// A unit or a port elsewhere in the testbed.
    OtherBoard,
}

impl Layout {
    pub fn find_signal(&self, name: &str) -> Option<SignalId> {
        self.signals.iter().position(|signal| signal.name.eq_ignore_ascii_case(name)).map(SignalId)
    }

    pub fn find_unit(&self, name: &str) -> Option<UnitId> {
        self.units.find(|unit| unit.is_device() && unit.name.eq_ignore_ascii_case(name))
    }

    /// A unit's signal, by its name without the unit's.
    pub fn signal_of(&self, unit: UnitId, name: &str) -> Option<SignalId> {
        let unit = &self.units[unit];
        unit.signals().find(|signal| self.signals[signal.0].name[unit.name.len() + 1..] == *name)
    }

    /// Whether a frame or a tachometer can tell the flight computer this signal.
    pub fn is_reported(&self, signal: SignalId) -> bool {
        (self.signals[signal.0].is_reported && self.owner(signal).is_some()) || self.has_tachometer(signal)
    }

    pub(super) fn has_tachometer(&self, signal: SignalId) -> bool {
        self.ports.iter().any(|port| matches!(port.role, Role::Tachometer { speed, .. } if speed == signal))
    }

    /// The unit's signal that a field is named after, and the field's value as that signal holds it.
    pub(crate) fn signal_value(&self, unit: UnitId, field: Field) -> Option<(SignalId, f64)> {
        let signal = self.signal_of(unit, field.name)?;
        let spec = &self.signals[signal.0];
        let value = match (field.value, &spec.kind) {
            (Value::Real(value, _), SignalKind::Real) => value,
            (Value::Integer(value), SignalKind::Integer) => value.into(),
            (Value::Flag(value), SignalKind::Bool) => value.into(),
            (Value::Word(word), SignalKind::Choice(words)) => {
                words.iter().position(|known| known == word)? as f64
            }
            (Value::Word(word), _) => spec.labels.iter().find(|label| label.0 == word)?.1,
            _ => return None,
        };
        Some((signal, value))
    }

    /// The output line that cuts the power of this real unit.
    pub fn switch_of(&self, unit: UnitId) -> Option<PortId> {
        let power = self.units[unit].real.as_ref().filter(|real| !real.is_line_a_transceiver)?.power?;
        self.ports.find(|port| matches!(port.role, Role::Output { source, .. } if source == Some(power)))
    }

    pub fn is_twin_signal(&self, signal: SignalId) -> bool {
        self.owner(signal).is_some_and(|unit| self.units[unit].twin_of.is_some())
    }

    pub fn find_port(&self, name: &str) -> Option<PortId> {
        self.ports.find(|port| port.name.eq_ignore_ascii_case(name))
    }

    /// The unit that publishes a signal.
    pub fn owner(&self, signal: SignalId) -> Option<UnitId> {
        let unit = UnitId(
            self.units.partition_point(|unit| unit.wiring.first_signal.0 + unit.signal_count <= signal.0),
        );
        (self.units.get(unit)?.wiring.first_signal <= signal).then_some(unit)
    }

    pub fn link(&self, endpoint: Endpoint) -> &LinkLayout {
        &self.units[endpoint.unit].links[endpoint.link.0]
    }

    pub fn time_of_tick(&self, tick: u64) -> Time {
        Time::ZERO + self.tick.times(tick)
    }
}

impl UnitLayout {
    /// Whether it is one of the bench file's units, and not a twin or the plant.
    pub fn is_device(&self) -> bool {
        self.twin_of.is_none() && self.name != "plant"
    }

    /// The signal that joins it to its bus, such as a multiplexer's channel.
    pub fn gate(&self) -> Option<SignalId> {
        self.behind.map(|gate| gate.level.signal)
    }

    pub fn signals(&self) -> impl Iterator<Item = SignalId> + use<> {
        (self.wiring.first_signal.0..self.wiring.first_signal.0 + self.signal_count).map(SignalId)
    }

    /// The signal that says whether it has power, unless it needs none.
    pub(super) fn powered(&self) -> Option<SignalId> {
        Some(self.electrical?.powered.id(self.wiring.first_signal))
    }

    /// The signal that switches the unit on, unless it is always on.
    pub fn supply(&self) -> Option<SignalId> {
        self.wiring.source(self.electrical?.supply)
    }
}

impl LinkLayout {
    pub fn answers_at(&self, address: u32) -> bool {
        self.address == Some(address) || self.other_addresses.contains(&address)
    }
}

impl PortLayout {
    /// Which way the traffic that it receives is going.
    pub(super) fn inward(&self) -> Direction {
        if self.faces_real_units { Direction::FromUnit } else { Direction::ToUnit }
    }

    /// A UART has a wire for each direction; on CAN they take turns.
    pub(super) fn is_shared_wire(&self) -> bool {
        self.bus.kind == BusKind::Can
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.channels.iter().flat_map(|channel| channel.endpoints.iter().copied())
    }
}
