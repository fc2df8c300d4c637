//! What never changes while a bench runs. Other threads share it, to turn numbers back into names.

use std::sync::Arc;

use flatbridge_models::{Bus, Electrical, Input, Link, Period, Protocol, SignalId, SignalSpec, Time, Wiring};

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
    pub protocol: Arc<dyn Protocol>,
}

pub struct PortLayout {
    pub name: String,
    pub bus: Bus,
    /// Whether the engine adds the wire time, because no hardware does.
    pub paced: bool,
    pub channels: Vec<Channel>,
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
    Supply { unit: usize },
    Line { unit: usize, line: Input<bool> },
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
    /// The signal that switches it, unless it is always on.
    pub fn supply(&self) -> Option<SignalId> {
        self.wiring.source(self.electrical?.supply)
    }
}

impl PortLayout {
    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.channels.iter().flat_map(|channel| channel.members.iter().copied())
    }
}
