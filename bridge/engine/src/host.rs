//! Truth from a host simulator, and what becomes of it when the host goes quiet.
//!
//! The host's values are pinned, so no model can overwrite them. Each model still adopts them and runs on
//! underneath, which is how the built-in plant can take over at any moment.
//!
//! ```text
//! waiting ──truth──► connected ──timeout──► quiet: hold | extrapolate | plant | stop
//!                        ▲────────truth───────┘
//! ```

use std::ops::Range;
use std::time::Duration;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{SignalId, SignalKind, SignalSpec, Time};
use serde::{Deserialize, Serialize};

use super::{Event, Pass, UnitId};

/// The limit for a quantity with no range of its own. Products of such values still cannot overflow.
const MAX_VALUE: f64 = 1e30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenQuiet {
    Hold,
    Extrapolate,
    Plant,
    Stop,
}

impl WhenQuiet {
    pub const NAMED: [(&str, Self); 4] = [
        ("hold", Self::Hold),
        ("extrapolate", Self::Extrapolate),
        ("plant", Self::Plant),
        ("stop", Self::Stop),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HostPhase {
    #[default]
    Waiting,
    Connected,
    Quiet,
}

impl HostPhase {
    pub const NAMES: [&str; 3] = ["waiting", "connected", "quiet"];
}

#[derive(Clone, Copy, Debug)]
pub struct QuietPolicy {
    pub when_quiet: WhenQuiet,
    pub timeout: Duration,
    /// How long extrapolation goes on before it holds.
    pub horizon: Duration,
}

pub struct HostLayout {
    pub outs: Vec<SignalId>,
    pub ins: Vec<SignalId>,
    pub policy: QuietPolicy,
    /// The units that own the signals coming in, in their order of evaluation.
    pub(super) owners: Vec<UnitId>,
    /// The places in `ins` of each unit vector and quaternion.
    pub(super) directions: Vec<Range<usize>>,
    pub phase: SignalId,
    pub(super) age: SignalId,
    pub(super) time: SignalId,
    /// In the order of [`LinkFigures::values`].
    pub(super) figures: [SignalId; 7],
}

/// The values in one packet from the host.
#[derive(Clone, Copy)]
pub struct Truth<'a> {
    /// The bench time that the values describe.
    pub time: Time,
    /// The host has nothing more to say before this.
    pub idle_until: Time,
    pub values: &'a [f64],
}

/// Statistics of the link to the host. docs/host.md explains each.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LinkFigures {
    pub round_trip: f64,
    pub loss: f64,
    pub received: u64,
    pub lost: u64,
    pub stale: u64,
    pub rejected: u64,
    pub restarts: u64,
}

impl LinkFigures {
    fn values(&self) -> impl Iterator<Item = f64> {
        let counts = [self.received, self.lost, self.stale, self.rejected, self.restarts];
        [self.round_trip, self.loss].into_iter().chain(counts.map(|count| count as f64))
    }
}

#[derive(Serialize, Deserialize)]
pub struct HostState {
    pub phase: HostPhase,
    last_heard: Time,
    quiet_at: Time,
    stamp: Time,
    /// For each signal coming in: its value, and its change per second.
    inputs: Vec<(f64, f64)>,
}

impl HostState {
    pub fn new(layout: Option<&HostLayout>) -> Self {
        let inputs = vec![(0.0, 0.0); layout.map_or(0, |host| host.ins.len())];
        Self {
            phase: HostPhase::Waiting,
            last_heard: Time::ZERO,
            quiet_at: Time::ZERO,
            stamp: Time::ZERO,
            inputs,
        }
    }
}

fn range_of(spec: &SignalSpec) -> (f64, f64) {
    match (&spec.kind, &spec.settable) {
        (SignalKind::Bool, _) => (0.0, 1.0),
        (SignalKind::Choice(words), _) => (0.0, words.len() as f64 - 1.0),
        (_, Some(range)) => (*range.start(), *range.end()),
        (SignalKind::Integer, None) => (0.0, u32::MAX.into()),
        _ => (-MAX_VALUE, MAX_VALUE),
    }
}

fn can_be(spec: &SignalSpec, value: f64) -> bool {
    let (least, most) = range_of(spec);
    (least..=most).contains(&value) && (spec.kind == SignalKind::Real || value.fract() == 0.0)
}

/// Whether a vector or a quaternion is near enough to unit length. A vector may also be zero, as the nadir is with no orbit.
fn is_direction(parts: &[f64]) -> bool {
    let square: f64 = parts.iter().map(|part| part * part).sum();
    (0.8..=1.2).contains(&square) || (square == 0.0 && parts.len() == 3)
}

impl Pass<'_> {
    /// Takes all of the values, or none and names the signal that cannot have its value.
    pub(super) fn take_truth(&mut self, truth: Truth) -> Result<(), SignalId> {
        let Some(host) = &self.layout.host else { return Ok(()) };
        let given =
            || host.ins.iter().zip(truth.values).map(|(&id, &value)| (id, &self.layout.signals[id.0], value));
        if let Some((id, ..)) = given().find(|&(_, spec, value)| !can_be(spec, value)) {
            return Err(id);
        }
        if let Some(places) =
            host.directions.iter().find(|&places| !is_direction(&truth.values[places.clone()]))
        {
            return Err(host.ins[places.start]);
        }
        let (now, state) = (self.state.now, &mut self.state.host);
        let span = (truth.time - state.stamp).as_secs_f64();
        for (line, (id, spec, value)) in state.inputs.iter_mut().zip(given()) {
            let slope = match state.phase == HostPhase::Connected && spec.kind == SignalKind::Real {
                true if span > 0.0 => (value - line.0) / span,
                // Two packets have one time stamp, so the slope stays as it was.
                true => line.1,
                false => 0.0,
            };
            *line = (value, slope);
            self.state.signals.pin(id, Some(value));
        }
        (state.last_heard, state.stamp) = (now, truth.time);
        state.quiet_at = now.max(truth.idle_until) + host.policy.timeout;
        self.state.signals.set(host.time, truth.time.seconds());
        self.state.signals.set(host.age, 0.0);
        self.enter_host_phase(host, HostPhase::Connected);
        self.adopt_truth(host);
        Ok(())
    }

    /// Applies the timeout and the policy for a quiet host. It runs on each tick, before the models.
    pub(super) fn follow_host(&mut self) {
        let Some(host) = &self.layout.host else { return };
        let (age, phase) = (self.state.now - self.state.host.last_heard, self.state.host.phase);
        self.state.signals.set(host.age, age.as_secs_f64());
        if phase == HostPhase::Connected && self.state.now > self.state.host.quiet_at {
            self.give_up_on_host();
        }
        let is_within_horizon = age < host.policy.horizon + self.layout.tick.times(1);
        if host.policy.when_quiet == WhenQuiet::Extrapolate
            && phase != HostPhase::Waiting
            && is_within_horizon
        {
            self.extrapolate(host, age.min(host.policy.horizon).as_secs_f64());
        } else if phase == HostPhase::Quiet && host.policy.when_quiet != WhenQuiet::Plant {
            // Models adopt the held values again, so that what they derive from them stays put too.
            self.adopt_truth(host);
        }
    }

    pub(super) fn give_up_on_host(&mut self) {
        let Some(host) = self.layout.host.as_ref().filter(|_| self.state.host.phase == HostPhase::Connected)
        else {
            return;
        };
        self.enter_host_phase(host, HostPhase::Quiet);
        if host.policy.when_quiet == WhenQuiet::Plant {
            for &id in &host.ins {
                self.state.signals.pin(id, None);
            }
        }
    }

    /// Whether the host sets this signal now, so that users may not.
    pub(super) fn is_set_by_host(&self, signal: SignalId) -> bool {
        self.layout.host.as_ref().is_some_and(|host| {
            host.ins.contains(&signal)
                && match self.state.host.phase {
                    HostPhase::Waiting => false,
                    HostPhase::Connected => true,
                    HostPhase::Quiet => host.policy.when_quiet != WhenQuiet::Plant,
                }
        })
    }

    fn extrapolate(&mut self, host: &HostLayout, seconds: f64) {
        let signals = &mut self.state.signals;
        for (&id, (value, slope)) in host.ins.iter().zip(&self.state.host.inputs) {
            let (least, most) = range_of(&self.layout.signals[id.0]);
            signals.pin(id, Some((value + slope * seconds).clamp(least, most)));
        }
        for parts in host.directions.iter().map(|places| &host.ins[places.clone()]) {
            let length = parts.iter().map(|&id| signals.get(id) * signals.get(id)).sum::<f64>().sqrt();
            if length > 0.0 {
                for &id in parts {
                    signals.pin(id, Some(signals.get(id) / length));
                }
            }
        }
        self.adopt_truth(host);
    }

    fn adopt_truth(&mut self, host: &HostLayout) {
        for &unit in &host.owners {
            self.call(unit, |model, cx| model.adopt(cx));
        }
    }

    fn enter_host_phase(&mut self, host: &HostLayout, phase: HostPhase) {
        if std::mem::replace(&mut self.state.host.phase, phase) != phase {
            self.state.signals.set(host.phase, f64::from(phase as u8));
            self.out.on_event(self.state.now, Event::Host(phase));
        }
    }

    pub(super) fn publish_link(&mut self, figures: &LinkFigures) {
        let Some(host) = &self.layout.host else { return };
        for (&id, value) in host.figures.iter().zip(figures.values()) {
            self.state.signals.set(id, value);
        }
    }
}
