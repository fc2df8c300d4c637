//! Comparing what the engine does now with what the tape says that it did.

use std::collections::VecDeque;

use flatbridge_engine::{Event, Layout, Output, PortId, UnitId};
use flatbridge_files::text::{candump_form, hex};
use flatbridge_models::{Direction, Time, Wire};
use serde_json::Value;

use super::{Divergence, Replay, Viewer};
use crate::describe_event;
use crate::tape::{Effect, Sink, digest};
use crate::topics::{REPORTED, SIGNALS, Topics, read_signals};

/// What the engine does now. A sample comes with its values.
pub struct Produced<'a> {
    effects: VecDeque<(Time, Effect<'static>, Vec<f64>)>,
    pub viewer: Option<&'a mut dyn Viewer>,
}

impl<'a> Produced<'a> {
    pub fn new(viewer: Option<&'a mut dyn Viewer>) -> Self {
        Self { effects: VecDeque::new(), viewer }
    }
}

impl Sink for Produced<'_> {
    fn viewer(&mut self) -> Option<&mut dyn Output> {
        Some(*self.viewer.as_mut()?)
    }

    fn effect(&mut self, time: Time, effect: Effect) {
        self.effects.push_back((time, effect.into_owned(), Vec::new()));
    }

    fn sample(&mut self, time: Time, values: &[f64]) {
        self.effects.push_back((time, Effect::Signals(digest(values)), values.into()));
    }
}

impl Replay {
    pub(super) fn compare(&mut self, produced: &mut Produced, topics: &Topics) {
        // A later version of a model may know better what it does not simulate, and saying so is no other behaviour.
        let changed = &self.bench.tape.upgrade.changed_models;
        let is_compared = |effect: &Effect| match effect {
            Effect::Event(Event::Unmodelled(thing)) => !changed.iter().any(|model| model.unit == thing.unit),
            _ => true,
        };
        self.expected.retain(|(_, effect)| is_compared(effect));
        produced.effects.retain(|(_, effect, _)| is_compared(effect));
        while self.divergence.is_none() && !(self.expected.is_empty() && produced.effects.is_empty()) {
            let (recorded, replayed) = (self.expected.pop_front(), produced.effects.pop_front());
            match (recorded, replayed) {
                (Some((then, Effect::Signals(recorded))), Some((now, Effect::Signals(replayed), values)))
                    if then == now =>
                {
                    self.samples += u64::from(self.compares_samples);
                    if self.compares_samples && recorded != replayed && self.drift.is_none() {
                        self.drift = Some(self.find_differing_signal(now, &values, topics));
                    }
                }
                (Some(recorded), Some((time, effect, _))) if (recorded.0, &recorded.1) == (time, &effect) => {
                    self.bytes += effect.byte_count();
                }
                (recorded, replayed) => {
                    let pair = [recorded, replayed.map(|(time, effect, _)| (time, effect))];
                    let time = pair.iter().flatten().map(|side| side.0).min().unwrap_or_default();
                    let ports =
                        pair.iter().flatten().filter(|side| side.0 == time).filter_map(|side| side.1.port());
                    let layout = self.bench.engine.layout();
                    let on_port = |port| layout.ports.get(port).into_iter().flat_map(|port| port.endpoints());
                    let changed_units =
                        self.changed_among(ports.flat_map(on_port).map(|endpoint| endpoint.unit).collect());
                    // A sample, or anything later, is only what came next on the side that lacks the output.
                    let [recorded, replayed] = pair.map(|side| match side {
                        Some((_, Effect::Signals(_))) | None => "nothing".into(),
                        Some((at, effect)) if at == time => self.describe(&effect),
                        Some((at, effect)) => {
                            format!("nothing until {:.6} s: {}", at.seconds(), self.describe(&effect))
                        }
                    });
                    self.divergence = Some(Divergence { time, recorded, replayed, changed_units });
                }
            }
        }
    }

    fn find_differing_signal(&self, time: Time, values: &[f64], topics: &Topics) -> Divergence {
        let (mut recorded, mut replayed) = (Vec::new(), Vec::new());
        let add = |all: &mut Vec<(String, Value)>, topic: &str, json: &[u8]| {
            let (unit, suffix) = topic
                .strip_prefix(REPORTED)
                .map_or((&topic[SIGNALS.len()..], ""), |unit| (unit, " as reported"));
            all.extend(read_signals(unit, json).map(|(name, value)| (name + suffix, value)));
        };
        for message in self.signal_messages.iter().filter(|message| message.time == time) {
            add(&mut recorded, &message.topic, &message.json);
        }
        topics.render(values, |channel, json| add(&mut replayed, &topics.channels[channel].topic, json));
        let differing = recorded.iter().zip(&replayed).find(|(then, now)| then.1 != now.1);
        let layout = self.bench.engine.layout();
        let owner = differing.and_then(|(_, now)| layout.owner(layout.find_signal(&now.0)?));
        let changed_units = self.changed_among(owner.into_iter().collect());
        let [recorded, replayed] = differing
            .map_or(["one sample", "another"].map(String::from), |(then, now)| {
                [then, now].map(|(name, value)| format!("{name} = {value}"))
            });
        Divergence { time, recorded, replayed, changed_units }
    }

    /// The names of those of `units` whose model has changed since the recording.
    fn changed_among(&self, units: Vec<UnitId>) -> Vec<String> {
        let changed =
            self.bench.tape.upgrade.changed_models.iter().filter(|changed| units.contains(&changed.unit));
        changed.map(|changed| self.bench.engine.layout().units[changed.unit].name.clone()).collect()
    }

    fn describe(&self, effect: &Effect) -> String {
        let layout: &Layout = self.bench.engine.layout();
        let name = |port: PortId| layout.ports.get(port).map_or("?", |port| &port.name);
        let shown = |wire| match wire {
            Wire::Bytes(bytes) => hex(bytes),
            Wire::Can(frame) => candump_form(frame),
        };
        match effect {
            Effect::Traffic { port, direction, wire } => {
                let arrow = if *direction == Direction::ToUnit { '>' } else { '<' };
                format!("port {} {arrow} {}", name(*port), shown(wire.wire()))
            }
            Effect::Image { port, wire } => format!("port {} holds {}", name(*port), shown(wire.wire())),
            Effect::Drive { port, drive } => {
                format!("port {} is {}", name(*port), format!("{drive:?}").to_lowercase())
            }
            Effect::Event(event) => describe_event(layout, event, &self.bench.fault_texts).text,
            Effect::Signals(_) => "a sample".into(),
        }
    }
}
