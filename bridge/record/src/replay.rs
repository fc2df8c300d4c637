//! Running the engine again from a tape, and holding it to what it did then.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use flatbridge_engine::{Advance, Engine, Input, Layout, PortId};
use flatbridge_files::text::{candump_form, hex};
use flatbridge_files::{FileError, Source};
use flatbridge_models::{Direction, SignalId, Time, Wire};
use serde_json::Value;

use super::Checkpoint;
use super::manifest::{Manifest, Opening, WRITTEN_BY};
use super::segment::{Ending, Message, Segment, SegmentScan};
use super::tape::{Effect, Entry, Sink, Tap, digest};
use super::topics::{COMMANDS, REPORTED, SIGNALS, TAPE, Topics, read_signals, unpack_tape};
use crate::{BenchSources, CommandNote, FaultTexts, describe_event};

/// Builds a bench from its stored sources, or from another bench file in their place. It also gives the faults that
/// the bench starts with.
pub type Loader<'a> = &'a dyn Fn(&BenchSources, Option<&Source>) -> Result<(Engine, FaultTexts), FileError>;

#[derive(Default)]
pub struct Options {
    /// In place of the recorded bench file.
    pub bench: Option<Source>,
    pub until: Option<Time>,
}

pub struct Bench {
    pub sources: BenchSources,
    pub engine: Engine,
    pub fault_texts: FaultTexts,
}

/// How far a replay got, and what it found.
pub struct Replay {
    /// As it stands at the end.
    pub bench: Bench,
    pub began: Time,
    pub inputs: u64,
    pub bytes: u64,
    pub samples: u64,
    /// The first output that differs.
    pub divergence: Option<Divergence>,
    /// The first sample of the signals that does, which may be well before any output shows it.
    pub drift: Option<Divergence>,
    /// Gaps, and files that were cut short.
    pub caveats: Vec<String>,
    pub is_damaged: bool,
    until: Time,
    /// Effects on the tape whose input has not come yet.
    expected: VecDeque<(Time, Effect<'static>)>,
    /// The signals' messages since the last piece of tape, to name one that differs.
    shown: Vec<Message>,
}

pub struct Divergence {
    pub time: Time,
    pub recorded: String,
    pub replayed: String,
}

/// What the engine does now. A sample comes with its values.
#[derive(Default)]
struct Produced(VecDeque<(Time, Effect<'static>, Vec<f64>)>);

impl Sink for Produced {
    fn effect(&mut self, time: Time, effect: Effect) {
        self.0.push_back((time, effect.into_owned(), Vec::new()));
    }

    fn sample(&mut self, time: Time, values: &[f64]) {
        self.0.push_back((time, Effect::Signals(digest(values)), values.into()));
    }
}

pub fn replay(paths: &[PathBuf], options: &Options, load: Loader) -> Result<Replay, String> {
    let mut replay: Option<Replay> = None;
    // The run and the number of the file that would follow on from where the engine is.
    let mut sequel = None;
    let mut scan = SegmentScan::of(paths);
    for path in &scan.paths {
        let mut part = Segment::open(path)?;
        let Manifest { began, part: number, .. } = part.manifest;
        let follows_on = sequel == Some((began, number)) && part.manifest.opening == Opening::Rotation;
        let refuse = |cause| format!("cannot replay {}: {cause}", path.display());
        let mut current = match replay.take() {
            Some(current) if follows_on => current,
            Some(earlier) => Replay { bench: set_up(&part, options, load).map_err(refuse)?, ..earlier },
            None => Replay::new(set_up(&part, options, load).map_err(refuse)?, options.until),
        };
        current.caveats.append(&mut scan.caveats);
        current.is_damaged |= scan.is_damaged;
        if let Opening::Gap { since, cause } = &part.manifest.opening {
            let (since, now) = (since.seconds(), current.bench.engine.now().seconds());
            current.caveats.push(format!("nothing was recorded from {since:.3} s to {now:.3} s: {cause}"));
        }
        if current.play(&mut part).map_err(refuse)? {
            return Ok(current);
        }
        current.caveats.extend(part.caveat(current.bench.engine.now()));
        current.is_damaged |= matches!(part.ending(), Ending::Damaged(_));
        sequel = (part.ending() == Ending::Whole).then_some((began, number.saturating_add(1)));
        replay = Some(current);
    }
    replay.ok_or_else(|| "name a recording".into())
}

/// The bench as it was when this file began.
fn set_up(part: &Segment, options: &Options, load: Loader) -> Result<Bench, String> {
    let manifest = &part.manifest;
    if part.checkpoint.is_empty() {
        return Err("it is cut short or damaged before the end of its checkpoint".into());
    }
    let elsewhere = |cause| match manifest.written_by == WRITTEN_BY {
        true => cause,
        false => format!(
            "{cause}\n  fix: replay it with {}, which wrote it; `export` needs no models",
            manifest.written_by
        ),
    };
    let built = load(&manifest.sources, options.bench.as_ref());
    let (mut engine, mut fault_texts) =
        built.map_err(|invalid| elsewhere(format!("its bench is refused\n{invalid}")))?;
    let checkpoint = Checkpoint::decode(&part.checkpoint)?;
    let is_pristine = |(mut recorded, _): (Engine, _)| recorded.snapshot().state == checkpoint.snapshot.state;
    if options.bench.is_some() && load(&manifest.sources, None).is_ok_and(is_pristine) {
        // The checkpoint would only undo a change to where things start from.
        checkpoint.check_fit(engine.layout())?;
        engine.load_memories(&checkpoint.snapshot);
    } else {
        engine = checkpoint.restore(engine).map_err(elsewhere)?;
        fault_texts = checkpoint.faults;
    }
    Ok(Bench { sources: manifest.sources.clone(), engine, fault_texts })
}

impl Replay {
    fn new(bench: Bench, until: Option<Time>) -> Self {
        Self {
            began: bench.engine.now(),
            until: until.unwrap_or(Time(u64::MAX)),
            bench,
            inputs: 0,
            bytes: 0,
            samples: 0,
            divergence: None,
            drift: None,
            caveats: Vec::new(),
            is_damaged: false,
            expected: VecDeque::new(),
            shown: Vec::new(),
        }
    }

    /// Returns true if it is to go no further.
    fn play(&mut self, part: &mut Segment) -> Result<bool, String> {
        let layout = self.bench.engine.layout().clone();
        let find =
            |name: &str| layout.find_signal(name).ok_or_else(|| format!("the bench has no signal `{name}`"));
        let signals: Vec<SignalId> =
            part.manifest.signals.iter().map(|signal| find(&signal.name)).collect::<Result<_, _>>()?;
        let mut tap = Tap::new(Produced::default(), &signals, part.manifest.sample_ticks);
        let topics = Topics::new(&layout, &signals);
        self.expected.clear();
        for message in part {
            match &*message.topic {
                TAPE => {
                    let tape = unpack_tape(&message.json).ok_or("its tape cannot be read")?;
                    let mut rest = &tape[..];
                    while !rest.is_empty() {
                        let entry;
                        (entry, rest) =
                            postcard::take_from_bytes(rest).map_err(|_| "its tape cannot be read")?;
                        if self.take(entry, &mut tap, &topics) {
                            return Ok(true);
                        }
                    }
                    self.shown.retain(|shown| shown.time >= message.time);
                }
                COMMANDS => name_fault(&mut self.bench.fault_texts, &message.json),
                topic if topic.starts_with(SIGNALS) || topic.starts_with(REPORTED) => {
                    self.shown.push(message)
                }
                _ => {}
            }
        }
        Ok(false)
    }

    fn take(&mut self, entry: Entry<'static>, tap: &mut Tap<Produced>, topics: &Topics) -> bool {
        let mut input = match entry {
            Entry::Input(input) => input,
            Entry::Effect(time, effect) => {
                self.expected.push_back((time, effect));
                return false;
            }
        };
        let is_last = matches!(input, Input::Advance(advance) if advance.until > self.until);
        if let (true, Input::Advance(advance)) = (is_last, &mut input) {
            *advance = Advance { until: self.until, cut_after: None, ..*advance };
            self.expected.retain(|(time, _)| *time <= self.until);
        }
        self.bench.engine.feed(input, tap);
        self.inputs += 1;
        self.compare(&mut tap.sink, topics);
        is_last || self.divergence.is_some()
    }

    fn compare(&mut self, produced: &mut Produced, topics: &Topics) {
        while self.divergence.is_none() && !(self.expected.is_empty() && produced.0.is_empty()) {
            let (recorded, replayed) = (self.expected.pop_front(), produced.0.pop_front());
            match (recorded, replayed) {
                (Some((then, Effect::Signals(recorded))), Some((now, Effect::Signals(replayed), values)))
                    if then == now =>
                {
                    self.samples += 1;
                    if recorded != replayed && self.drift.is_none() {
                        self.drift = Some(self.name_signal(now, &values, topics));
                    }
                }
                (Some(recorded), Some((time, effect, _))) if (recorded.0, &recorded.1) == (time, &effect) => {
                    self.bytes += effect.byte_count();
                }
                (recorded, replayed) => {
                    let pair = [recorded, replayed.map(|(time, effect, _)| (time, effect))];
                    let time = pair.iter().flatten().map(|side| side.0).min().unwrap_or_default();
                    // A sample, or anything later, is only what came next on the side that lacks the output.
                    let [recorded, replayed] = pair.map(|side| match side {
                        Some((_, Effect::Signals(_))) | None => "nothing".into(),
                        Some((at, effect)) if at == time => self.describe(&effect),
                        Some((at, effect)) => {
                            format!("nothing until {:.6} s: {}", at.seconds(), self.describe(&effect))
                        }
                    });
                    self.divergence = Some(Divergence { time, recorded, replayed });
                }
            }
        }
    }

    fn name_signal(&self, time: Time, values: &[f64], topics: &Topics) -> Divergence {
        let (mut recorded, mut replayed) = (Vec::new(), Vec::new());
        let add = |all: &mut Vec<(String, Value)>, topic: &str, json: &[u8]| {
            let (unit, suffix) = topic
                .strip_prefix(REPORTED)
                .map_or((&topic[SIGNALS.len()..], ""), |unit| (unit, " as reported"));
            all.extend(read_signals(unit, json).map(|(name, value)| (name + suffix, value)));
        };
        self.shown
            .iter()
            .filter(|shown| shown.time == time)
            .for_each(|shown| add(&mut recorded, &shown.topic, &shown.json));
        topics.render(values, |channel, json| add(&mut replayed, &topics.channels[channel].topic, json));
        let differing = recorded.iter().zip(&replayed).find(|(then, now)| then != now);
        let [recorded, replayed] = differing
            .map_or(["one sample", "another"].map(String::from), |(then, now)| {
                [then, now].map(|(name, value)| format!("{name} = {value}"))
            });
        Divergence { time, recorded, replayed }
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

/// The reply to `fault add` begins `fault ID: TEXT`.
fn name_fault(names: &mut BTreeMap<u32, String>, json: &[u8]) {
    let named = serde_json::from_slice(json).ok().and_then(|CommandNote { text, .. }| {
        let (id, text) = text.lines().next()?.strip_prefix("fault ")?.split_once(": ")?;
        Some((id.parse().ok()?, text.to_owned()))
    });
    names.extend(named);
}
