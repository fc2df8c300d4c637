//! What never changes while a bench runs. Other threads share it, to turn numbers back into names.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::{
    Bus, BusKind, Electrical, Input, Link, Period, Protocol, SignalId, SignalSpec, Time, Wiring,
};

pub struct Layout {
    pub tick: Period,
    pub seed: u64,
    /// Under their full names.
    pub signals: Vec<SignalSpec>,
    pub units: Vec<UnitLayout>,
    pub ports: Vec<PortLayout>,
    /// Units in their order of evaluation: each after those that it reads.
    pub order: Vec<usize>,
    /// For each signal, who is told when it changes.
    pub(super) listeners: Vec<Vec<Listener>>,
    /// Tells a snapshot of this bench from one of another.
    pub(super) fingerprint: u64,
}

pub struct UnitLayout {
    pub name: String,
    pub model: String,
    pub wiring: Wiring,
    pub signal_count: usize,
    pub electrical: Option<Electrical>,
    pub links: Vec<LinkLayout>,
    pub(super) sums: Vec<Sum>,
    pub(super) timers: usize,
    /// Its rate group: it steps on every so many ticks.
    pub(super) step_every: u64,
}

pub struct LinkLayout {
    pub port: usize,
    pub channel: usize,
    pub address: Option<u32>,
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
    /// Published: whether the bridge drives it.
    pub active: SignalId,
    /// It is active only while this is true...
    pub(super) sense: Option<SignalId>,
    /// ...and while one of these, the power of the units behind it, is.
    pub(super) hosts: Vec<SignalId>,
}

/// What a port is for, with the signals that it publishes and follows.
pub enum Role {
    /// UART or CAN.
    Traffic {
        load: SignalId,
        errors: SignalId,
        state: SignalId,
    },
    /// SPI or I2C, towards the flight computer.
    Target {
        ready: SignalId,
        ready_when: Option<SignalId>,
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
    pub members: Vec<Member>,
}

/// One port of one unit.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Member {
    pub unit: usize,
    pub link: Link,
}

pub(super) struct Sum {
    pub total: SignalId,
    pub terms: Vec<(SignalId, f64)>,
}

#[derive(Clone, Copy)]
pub(super) enum Listener {
    Supply {
        unit: usize,
    },
    Line {
        unit: usize,
        line: Input<bool>,
    },
    /// Something that decides whether a port is active.
    Activity {
        port: usize,
    },
    /// The signal that an output line follows, and the line's own level.
    Source {
        port: usize,
    },
    Level {
        port: usize,
    },
}

impl Layout {
    pub fn find_signal(&self, name: &str) -> Option<SignalId> {
        self.signals.iter().position(|signal| signal.name.eq_ignore_ascii_case(name)).map(SignalId)
    }

    pub fn find_unit(&self, name: &str) -> Option<usize> {
        self.units.iter().position(|unit| unit.name.eq_ignore_ascii_case(name))
    }

    pub fn find_port(&self, name: &str) -> Option<usize> {
        self.ports.iter().position(|port| port.name.eq_ignore_ascii_case(name))
    }

    /// The unit that publishes a signal.
    pub fn owner(&self, signal: SignalId) -> Option<usize> {
        let unit =
            self.units.partition_point(|unit| unit.wiring.first_signal.0 + unit.signal_count <= signal.0);
        (self.units.get(unit)?.wiring.first_signal <= signal).then_some(unit)
    }

    pub fn link(&self, member: Member) -> &LinkLayout {
        &self.units[member.unit].links[member.link.0]
    }

    pub(super) fn time_of_tick(&self, tick: u64) -> Time {
        Time::ZERO + self.tick.times(tick)
    }
}

impl UnitLayout {
    pub(super) fn reply_delay(&self) -> Duration {
        self.electrical.map(|electrical| electrical.reply_delay).unwrap_or_default()
    }

    /// The signal that switches it, unless it is always on.
    pub fn supply(&self) -> Option<SignalId> {
        self.wiring.source(self.electrical?.supply)
    }
}

impl PortLayout {
    /// A UART has a wire for each direction; on CAN they take turns.
    pub(super) fn is_shared_wire(&self) -> bool {
        self.bus.kind == BusKind::Can
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.channels.iter().flat_map(|channel| channel.members.iter().copied())
    }
}
