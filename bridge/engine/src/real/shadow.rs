//! Comparing a real unit with a twin of its model that gets the same commands and is told nothing else.
//!
//! The two never sample at quite the same instant. So a value deviates only if it is out of tolerance of
//! everything that the twin's signal did from a little before until a little after.

use std::time::Duration;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Direction, Field, Fields, Link, SignalId, SignalKind, Time, Value, Wire};
use serde::{Deserialize, Serialize};

use super::{MAX_KINDS, Pending, TrackedFrame};
use crate::calls::Delivery;
use crate::clocked::transact_whole;
use crate::layout::Endpoint;
use crate::state::{Life, Mode};
use crate::{OutputRoute, Pass, UnitId};

const MAX_FIELDS: usize = 40;
/// Room for one model's state on its way to its twin.
const MAX_STATE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Tolerances {
    /// A share of the largest value that the field has had.
    pub relative: f64,
    pub time: Duration,
    pub latency: Duration,
    /// A share of the unprompted frames, by which the two may differ in number.
    pub rate: f64,
    /// For each of the unit's signals.
    pub absolute: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    Number(f64),
    /// The start of a text or of some bytes, with a checksum of all of it.
    Text(heapless::Vec<u8, 24>, u64),
    Bytes(heapless::Vec<u8, 24>, u64),
    Absent,
}

pub enum Compared<'a> {
    /// A number in a frame. `resolution` is the step of its encoding.
    Number { name: &'a str, unit: &'a str, real: f64, model: f64, resolution: f64 },
    /// How long the real unit took to reply, less the wire time.
    Latency(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deviation {
    pub at: Time,
    pub real: Reading,
    pub model: Reading,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Band(f64, f64);

/// A deviation that does not count yet, since the twin may still reach the same value.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct PendingDeviation {
    deviation: Deviation,
    band: Band,
    tolerance: f64,
    samples: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub name: heapless::String<80>,
    pub unit: heapless::String<16>,
    pub samples: u64,
    pub deviations: u64,
    pub worst: Option<Deviation>,
    peak: f64,
    /// The unit of `peak`. A setpoint's changes with the mode.
    peak_unit: heapless::String<16>,
    /// The twin's signal of the same name.
    follows: Option<SignalId>,
    pending_deviation: Option<PendingDeviation>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShadowReport {
    pub since: Time,
    pub frames: u64,
    /// Requests that the twin answered and the real unit did not, and the other way round.
    pub unanswered: u64,
    pub unexpected: u64,
    /// The real unit's quickest and slowest reply, less the wire time.
    pub latency: Option<(Duration, Duration)>,
    pub fields: heapless::Vec<Comparison, MAX_FIELDS>,
    band_since: Time,
    pub stream: StreamCounts,
    /// Frames from the real unit that were not intact.
    pub damaged: u64,
    /// Damage before the first good frame.
    pub damaged_at_first: u64,
    /// Frames and fields that were beyond the limits, and so were not compared.
    pub uncompared: u64,
}

/// The frames that the two sent unprompted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StreamCounts {
    pub by_model: u64,
    /// The real unit's frames of a kind that the twin sends too, and its others.
    pub matched: u64,
    pub unmatched: u64,
    /// The twin's frames since the real unit's last, and the most that there have been.
    gap: u64,
    pub longest_gap: u64,
    /// The most kinds of frame that the twin has sent.
    pub kinds: u64,
    pub first_at: Time,
    pub last_at: Time,
}

impl Reading {
    fn of(value: Value) -> Self {
        let start = |bytes: &[u8]| bytes.iter().copied().take(24).collect();
        let checksum = |bytes: &[u8]| {
            bytes.iter().fold(0u64, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
        };
        match value {
            Value::Real(value, _) => Self::Number(value),
            Value::Integer(value) | Value::Code(value) => Self::Number(value.into()),
            Value::Flag(flag) => Self::Number(flag.into()),
            Value::Word(word) => Self::Text(start(word.as_bytes()), checksum(word.as_bytes())),
            Value::Text(text) => Self::Text(start(text), checksum(text)),
            Value::Bytes(bytes) => Self::Bytes(start(bytes), checksum(bytes)),
            _ => Self::Absent,
        }
    }
}

impl Deviation {
    /// The real value less the model's, if both are numbers.
    pub fn difference(&self) -> Option<f64> {
        if let (Reading::Number(real), Reading::Number(model)) = (&self.real, &self.model) {
            Some(real - model)
        } else {
            None
        }
    }
}

impl Band {
    pub fn at(value: f64) -> Self {
        Self(value, value)
    }

    fn with(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    fn explains(self, reading: &Reading, tolerance: f64) -> bool {
        matches!(*reading, Reading::Number(value) if (self.0 - tolerance..=self.1 + tolerance).contains(&value))
    }
}

impl Comparison {
    fn confirm(&mut self, deviation: Deviation, samples: u64) {
        let size = |deviation: &Deviation| deviation.difference().map_or(0.0, f64::abs);
        self.deviations += samples;
        if self.worst.as_ref().is_none_or(|worst| size(&deviation) > size(worst)) {
            self.worst = Some(deviation);
        }
    }
}

impl Pass<'_> {
    fn twin_of(&self, unit: UnitId) -> Option<UnitId> {
        Some(self.real_side(unit)?.twin).filter(|_| self.mode(unit) == Mode::Shadow)
    }

    /// Clears the report, and copies the model's state to the twin. That state is what is known of the real unit.
    pub(crate) fn restart_shadow(&mut self, unit: UnitId) {
        let Some(twin) = self.twin_of(unit) else { return };
        let now = self.state.now;
        self.state.reals[unit].twin_streamed.clear();
        *self.state.reals[unit].report =
            ShadowReport { since: now, band_since: now, ..ShadowReport::default() };

        for (own, twins) in self.layout.units[unit].signals().zip(self.layout.units[twin].signals()) {
            self.state.bands[twins] = [Band::at(self.state.signals.get(own)); 2];
        }
        if !self.is_running(unit) {
            return;
        }
        self.stop(twin, Life::Running);
        let mut buffer = [0; MAX_STATE_BYTES];
        if self.models[unit].state().save(&mut buffer).is_ok() {
            self.models[twin].state().restore(&buffer).ok();
        }
        for (from, to) in self.layout.units[unit].signals().zip(self.layout.units[twin].signals()) {
            self.state.signals.set(to, self.state.signals.get(from));
        }
        for timer in 0..self.layout.units[unit].timers {
            self.arm(twin, timer, self.state.units[unit].timers[timer]);
        }
    }

    pub(crate) fn note_twin_output(&mut self, unit: UnitId, bytes: &[u8], is_reply: bool) {
        let state = &mut self.state.reals[unit];
        let Ok(frame) = TrackedFrame::from_slice(bytes) else {
            state.report.uncompared += 1;
            return;
        };
        if !is_reply {
            let (said, protocol) = (&mut state.twin_streamed, &self.layout.units[unit].links[0].protocol);
            said.retain(|earlier| !protocol.is_same_kind(earlier, bytes));
            said.drain(..said.len().saturating_sub(MAX_KINDS - 1));
            said.push(frame.clone());
            let stream = &mut state.report.stream;
            if stream.by_model == 0 {
                stream.first_at = self.state.now;
            }
            (stream.by_model, stream.last_at) = (stream.by_model + 1, self.state.now);
            // While the bridge catches up, the real unit's frames may only be waiting to be read.
            stream.gap += u64::from(!self.is_late);
            stream.longest_gap = stream.longest_gap.max(stream.gap);
            stream.kinds = stream.kinds.max(said.len() as u64);
        }
        state.twin_reply = Some(frame);
    }

    pub(super) fn request_twin(&mut self, unit: UnitId, request: &[u8]) -> Option<TrackedFrame> {
        let twin = self.twin_of(unit).filter(|&twin| self.is_running(twin))?;
        self.forget_twin_reply(unit);
        self.request_model(OutputRoute::Own, twin, Delivery { link: Link(0), is_damaged: false }, request);
        self.state.reals[unit].twin_reply.take()
    }

    pub(crate) fn forget_twin_reply(&mut self, unit: UnitId) {
        self.state.reals[unit].twin_reply = None;
    }

    /// A twin that waited for its program has now served `request`. The real unit may have replied meanwhile.
    pub(crate) fn take_late_twin_reply(&mut self, unit: UnitId, request: &[u8], real_reply: Option<&[u8]>) {
        let state = &mut self.state.reals[unit];
        match (real_reply, state.twin_reply.take()) {
            (Some(real), Some(expected)) => {
                self.compare_frames(Endpoint { unit, link: Link(0) }, request, real, &expected)
            }
            (Some(_), None) => state.report.unexpected += 1,
            (None, expected) => {
                let is_it =
                    |it: &&mut Pending| !it.is_own() && it.expected.is_none() && *it.request == *request;
                if let Some(pending) = state.pending.iter_mut().find(is_it) {
                    pending.expected = expected;
                }
            }
        }
    }

    pub(crate) fn write_to_twin(&mut self, unit: UnitId, written: &[u8], read: &mut [u8]) {
        if let Some(twin) = self.twin_of(unit).filter(|&twin| self.is_running(twin)) {
            let link = self.layout.link(Endpoint { unit, link: Link(0) });
            let place = (self.layout.ports[link.port].bus.kind, Link(0), link.address.unwrap_or(0));
            self.call_as(OutputRoute::Muted, twin, |model, cx| {
                transact_whole(model, cx, place, written, read)
            });
        }
    }

    pub(super) fn compare_reply(&mut self, pending: &Pending, reply: &[u8]) {
        let (unit, link) = (pending.via.unit, self.layout.link(pending.via));
        let (Some(sent_at), Some(twin)) = (pending.sent_at(), self.twin_of(unit)) else { return };
        // On a shared bus the request had crossed the wire before its clock started.
        let real_port = self.real_side(unit).and_then(|real| real.port);
        let (bus, mut wire_time) = (self.bus(real_port.unwrap_or(link.port)), Duration::ZERO);
        let mut add = |wire: Wire| wire_time += bus.wire_time(wire);
        link.protocol.encode(reply, Direction::FromUnit, 0, &mut add);
        if real_port.is_some() {
            link.protocol.encode(&pending.request, Direction::ToUnit, 0, &mut add);
        }

        let (latency, report) = (self.state.now - (sent_at + wire_time), &mut self.state.reals[unit].report);
        self.out.on_comparison(self.state.now, unit, Compared::Latency(latency));
        report.latency = Some(
            report
                .latency
                .map_or((latency, latency), |(least, most)| (least.min(latency), most.max(latency))),
        );
        match &pending.expected {
            Some(expected) => self.compare_frames(pending.via, &pending.request, reply, expected),
            None if self.hold_for_twin(twin, &pending.request, reply) => {}
            None => self.state.reals[unit].report.unexpected += 1,
        }
    }

    /// Compares a frame with the twin's latest one of the same kind.
    pub(super) fn compare_unsolicited(&mut self, endpoint: Endpoint, frame: &[u8]) {
        let (protocol, said) =
            (&self.layout.link(endpoint).protocol, &self.state.reals[endpoint.unit].twin_streamed);
        let expected = said.iter().find(|expected| protocol.is_same_kind(expected, frame)).cloned();
        if self.twin_of(endpoint.unit).is_none() {
            return;
        }
        let stream = &mut self.state.reals[endpoint.unit].report.stream;
        stream.gap = 0;
        *(if expected.is_some() { &mut stream.matched } else { &mut stream.unmatched }) += 1;
        if let Some(expected) = expected {
            self.compare_frames(endpoint, &[], frame, &expected);
        }
    }

    /// Damage before the first good frame is counted apart: the bridge may have begun to listen in mid-frame.
    pub(super) fn count_damage(&mut self, unit: UnitId) {
        let is_shadowed = self.twin_of(unit).is_some();
        let report = &mut self.state.reals[unit].report;
        let count = if report.frames > 0 { &mut report.damaged } else { &mut report.damaged_at_first };
        *count += u64::from(is_shadowed);
    }

    pub(super) fn compare_poll(&mut self, unit: UnitId, answer: &[u8]) {
        let Some(twin) = self.twin_of(unit) else { return };
        self.state.reals[unit].report.frames += 1;
        self.with_model(twin, |pass, twins_model| {
            let mut compare = |field: Field| {
                let Some(signal) = pass.layout.signal_of(twin, field.name).filter(|_| !field.is_incidental)
                else {
                    return;
                };
                let value = pass.state.signals.get(signal);
                let model = match &pass.layout.signals[signal.0].kind {
                    SignalKind::Choice(words) => words
                        .get(value as usize)
                        .map_or(Reading::Absent, |word| Reading::of(Value::Word(word))),
                    _ => Reading::Number(value),
                };
                pass.compare_field(unit, field, Reading::of(field.value), model);
            };
            twins_model.interpret(answer, &mut Fields(&mut compare));
        });
    }

    fn compare_frames(&mut self, endpoint: Endpoint, request: &[u8], real: &[u8], expected: &[u8]) {
        let protocol = &self.layout.link(endpoint).protocol;
        self.state.reals[endpoint.unit].report.frames += 1;
        let find = |frame: &[u8], name: &str| {
            let mut found = None;
            let mut take = |field: Field| {
                if field.name == name {
                    found.get_or_insert_with(|| Reading::of(field.value));
                }
            };
            protocol.decode_reply(request, frame, &mut Fields(&mut take));
            found
        };
        let mut compare = |field: Field| {
            if !field.is_incidental {
                let model = find(expected, field.name).unwrap_or(Reading::Absent);
                self.compare_field(endpoint.unit, field, Reading::of(field.value), model);
            }
        };
        protocol.decode_reply(request, real, &mut Fields(&mut compare));
        let mut miss = |field: Field| {
            if !field.is_incidental && find(real, field.name).is_none() {
                self.compare_field(endpoint.unit, field, Reading::Absent, Reading::of(field.value));
            }
        };
        protocol.decode_reply(request, expected, &mut Fields(&mut miss));
    }

    fn compare_field(&mut self, unit: UnitId, field: Field, reading: Reading, model: Reading) {
        let (layout, now) = (self.layout, self.state.now);
        let Some(real) = self.real_side(unit) else { return };
        if let (&Reading::Number(real), &Reading::Number(model)) = (&reading, &model) {
            let (symbol, resolution) = match field.value {
                Value::Real(_, symbol) => (symbol, field.stored.map_or(0.0, |stored| stored.resolution())),
                _ => ("", 1.0),
            };
            let number = Compared::Number { name: field.name, unit: symbol, real, model, resolution };
            self.out.on_comparison(now, unit, number);
        }
        let follows =
            layout.signal_of(real.twin, field.name).filter(|_| matches!(field.value, Value::Real(..)));
        let first_signal = layout.units[real.twin].wiring.first_signal;
        let (fields, bands) = (&mut self.state.reals[unit].report.fields, &self.state.bands);
        let index = fields.iter().position(|known| known.name == field.name).or_else(|| {
            let symbol = if let Value::Real(_, symbol) = field.value { symbol } else { "" };
            let (name, unit) = (field.name.try_into().ok()?, symbol.try_into().unwrap_or_default());
            fields
                .push(Comparison {
                    name,
                    unit,
                    samples: 0,
                    deviations: 0,
                    worst: None,
                    peak: 0.0,
                    peak_unit: heapless::String::new(),
                    follows,
                    pending_deviation: None,
                })
                .ok()?;
            Some(fields.len() - 1)
        });
        let Some(comparison) = index.map(|index| &mut fields[index]) else {
            self.state.reals[unit].report.uncompared += 1;
            return;
        };

        comparison.samples += 1;
        let deviation = Deviation { at: now, real: reading, model };
        let (Value::Real(_, symbol), Reading::Number(_), &Reading::Number(modelled)) =
            (field.value, &deviation.real, &deviation.model)
        else {
            if deviation.real != deviation.model {
                comparison.confirm(deviation, 1);
            }
            return;
        };
        let symbol = heapless::String::try_from(symbol).unwrap_or_default();
        if comparison.peak_unit != symbol {
            // An old checkpoint has a peak but no unit for it.
            if !comparison.peak_unit.is_empty() {
                comparison.peak = 0.0;
            }
            if comparison.worst.is_none() {
                comparison.unit.clone_from(&symbol);
            }
            comparison.peak_unit = symbol;
        }
        comparison.peak = comparison.peak.max(modelled.abs());
        let absolute = follows.map_or(0.0, |signal| real.tolerances.absolute[signal.0 - first_signal.0]);
        let rounding = field.stored.map_or(0.0, |stored| 1.5 * stored.resolution());
        let tolerance = absolute + rounding + real.tolerances.relative * comparison.peak;
        let band = follows.iter().flat_map(|&signal| bands[signal]).fold(Band::at(modelled), Band::with);
        match &mut comparison.pending_deviation {
            _ if band.explains(&deviation.real, tolerance) => {}
            Some(pending_deviation) => pending_deviation.samples += 1,
            None if follows.is_some() => {
                comparison.pending_deviation =
                    Some(PendingDeviation { deviation, band, tolerance, samples: 1 })
            }
            None => comparison.confirm(deviation, 1),
        }
    }

    /// Updates the twin's bands, and settles pending deviations. It runs on each tick, after the twin has stepped.
    pub(crate) fn track_twin(&mut self, unit: UnitId) {
        let Some(real) = self.real_side(unit) else { return };
        let (now, report, bands) =
            (self.state.now, &mut self.state.reals[unit].report, &mut self.state.bands);
        let window = real.tolerances.time + self.layout.tick.times(2);
        let is_new_span = now - report.band_since >= window;
        if is_new_span {
            report.band_since = now;
        }
        for signal in self.layout.units[real.twin].signals() {
            let [older, newer] = &mut bands[signal];
            let present = Band::at(self.state.signals.get(signal));
            *newer = newer.with(present);
            if is_new_span {
                (*older, *newer) = (*newer, present);
            }
        }
        for comparison in &mut report.fields {
            let Some(present) = comparison.follows.map(|signal| bands[signal][1]) else { continue };
            comparison
                .pending_deviation
                .iter_mut()
                .for_each(|pending_deviation| pending_deviation.band = pending_deviation.band.with(present));
            if let Some(pending_deviation) = comparison
                .pending_deviation
                .take_if(|pending_deviation| now - pending_deviation.deviation.at >= window)
                && !pending_deviation
                    .band
                    .explains(&pending_deviation.deviation.real, pending_deviation.tolerance)
            {
                comparison.confirm(pending_deviation.deviation, pending_deviation.samples);
            }
        }
    }
}
