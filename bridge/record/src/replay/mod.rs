//! Running the engine again from a tape, and checking that it does the same.

mod compare;
mod excerpt;
mod playback;
mod start;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use flatbridge_engine::{Advance, Engine, Input, Output, Reload};
use flatbridge_files::{FileError, Source};
use flatbridge_models::{SignalId, Time};

use crate::manifest::{Manifest, Opening};
use crate::segment::{Ending, Message, Segment, SegmentScan};
use crate::tape::{Effect, Entry, Tap};
use crate::topics::{COMMANDS, EVENTS, REPORTED, SIGNALS, TAPE, Topics, unpack_tape};
use crate::{BenchSources, CommandNote, FaultTexts, Journal, RecordingError, ReplayError, format1};

use compare::Produced;
pub(crate) use excerpt::read_note;
pub use excerpt::{Excerpt, Viewer, excerpt};
pub use playback::{Playback, PlaybackEnd};
pub use start::Bench;

/// What builds benches for a replay. `substitute` is another bench file, in place of the stored one.
pub trait Loader {
    /// Also gives the faults that the bench starts with.
    fn load(
        &self,
        sources: &BenchSources,
        substitute: Option<&Source>,
    ) -> Result<(Engine, FaultTexts), FileError>;

    fn reload(
        &self,
        from: &BenchSources,
        to: &BenchSources,
        substitute: Option<&Source>,
    ) -> Result<Reload, FileError>;
}

#[derive(Default)]
pub struct Options {
    /// In place of the recorded bench file.
    pub bench: Option<Source>,
    pub until: Option<Time>,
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
    /// The first sample of the signals that differs, which may be well before any output does.
    pub drift: Option<Divergence>,
    /// Notes on gaps, on files that were cut short, and on models that have changed.
    pub caveats: Vec<String>,
    pub is_damaged: bool,
    /// The recorded events, as far as the replay has got.
    pub journal: Journal,
    until: Time,
    /// Where it stopped, if that was before the end: the files from the present one on.
    files_left: Vec<PathBuf>,
    /// How many inputs of the present file it has taken, and what `until` has left of the last.
    inputs_of_file: u64,
    rest_of_advance: Option<Advance>,
    /// Effects on the tape whose input has not come yet.
    expected: VecDeque<(Time, Effect<'static>)>,
    /// The signals' messages since the last piece of tape, to name one that differs.
    signal_messages: Vec<Message>,
    /// False if a recorded signal is gone, since the tape has one digest for a whole sample.
    compares_samples: bool,
}

pub struct Divergence {
    pub time: Time,
    pub recorded: String,
    pub replayed: String,
    /// The units on that port, or the one with that signal, whose model has changed since the recording.
    pub changed_units: Vec<String>,
}

pub fn replay(paths: &[PathBuf], options: &Options, load: &dyn Loader) -> Result<Replay, RecordingError> {
    let mut replay: Option<Replay> = None;
    // The run and the number of the file that would follow on from where the engine is.
    let mut next_file = None;
    let mut scan = SegmentScan::of(paths)?;
    for (index, path) in scan.paths.iter().enumerate() {
        let mut segment = Segment::open(path)?;
        let Manifest { began, part: number, .. } = segment.manifest;
        let follows_on = next_file == Some((began, number)) && segment.manifest.opening == Opening::Rotation;
        let refuse = |cause| RecordingError::Replay { path: path.clone(), cause: Box::new(cause) };
        let mut current = match replay.take() {
            Some(current) if follows_on => current,
            Some(earlier) => {
                Replay { bench: Bench::at_start_of(&segment, options, load).map_err(refuse)?, ..earlier }
            }
            None => Replay::new(Bench::at_start_of(&segment, options, load).map_err(refuse)?, options.until),
        };
        current.caveats.append(&mut scan.caveats);
        current.is_damaged |= scan.is_damaged;
        if let Opening::Gap { since, cause } = &segment.manifest.opening {
            let (since, now) = (since.seconds(), current.bench.engine.now().seconds());
            current.caveats.push(format!("nothing was recorded from {since:.3} s to {now:.3} s: {cause}"));
        }
        if current.play(&mut segment, (options, load), None).map_err(refuse)? {
            current.take_last_events(segment);
            current.files_left = scan.paths[index..].into();
            return Ok(current);
        }
        current.caveats.extend(segment.caveat(current.bench.engine.now()));
        let is_last = index + 1 == scan.paths.len();
        current.caveats.extend(segment.missing_end(current.bench.engine.now()).filter(|_| is_last));
        current.is_damaged |= matches!(segment.ending(), Ending::Damaged(_));
        next_file = (segment.ending() == Ending::Whole).then_some((began, number.saturating_add(1)));
        replay = Some(current);
    }
    replay.ok_or(RecordingError::NoneNamed)
}

/// Feeds a recording's inputs to its bench, and compares nothing. `prepare` gets the engine before each input, with
/// whether it is a new one. Returns the sources as its last reload left them.
pub fn feed<O: Output>(
    paths: &[PathBuf],
    (options, load): (&Options, &dyn Loader),
    out: &mut O,
    mut prepare: impl FnMut(&mut Engine, bool),
) -> Result<BenchSources, RecordingError> {
    let (paths, mut sources) = (SegmentScan::of(paths)?.paths, None);
    let mut going_on: Option<(Bench, u32)> = None;
    for path in &paths {
        let mut segment = Segment::open(path)?;
        let refuse = |cause| RecordingError::Replay { path: path.clone(), cause: Box::new(cause) };
        let Manifest { part, ref opening, .. } = segment.manifest;
        let earlier = going_on.take().filter(|it| it.1 + 1 == part && *opening == Opening::Rotation);
        let mut is_new = earlier.is_none();
        let mut bench = earlier
            .map_or_else(|| Bench::at_start_of(&segment, options, load), |it| Ok(it.0))
            .map_err(refuse)?;
        for message in (&mut segment).filter(|message| &*message.topic == TAPE) {
            let tape = unpack_tape(&message.json).ok_or(ReplayError::DamagedTape).map_err(refuse)?;
            let mut rest = &tape[..];
            while !rest.is_empty() {
                let entry = bench.tape.read_entry(&mut rest).map_err(refuse)?;
                bench.follow_reload(&entry, options, load, out).map_err(refuse)?;
                if let Entry::Input(input) = entry {
                    prepare(&mut bench.engine, std::mem::take(&mut is_new));
                    bench.engine.feed(input, out);
                }
            }
        }
        sources = Some(bench.sources.clone());
        going_on = (segment.ending() == Ending::Whole).then_some((bench, part));
    }
    sources.ok_or(RecordingError::NoneNamed)
}

impl Replay {
    fn new(bench: Bench, until: Option<Time>) -> Self {
        Self {
            began: bench.engine.now(),
            until: until.unwrap_or(Time(u64::MAX)),
            bench,
            inputs: 0,
            files_left: Vec::new(),
            inputs_of_file: 0,
            rest_of_advance: None,
            bytes: 0,
            samples: 0,
            divergence: None,
            drift: None,
            caveats: Vec::new(),
            is_damaged: false,
            journal: Journal::new(FaultTexts::new()),
            expected: VecDeque::new(),
            signal_messages: Vec::new(),
            compares_samples: true,
        }
    }

    /// Adds a note, unless an earlier file of the run has led to the same one.
    fn note_once(&mut self, note: String) {
        if !self.caveats.contains(&note) {
            self.caveats.push(note);
        }
    }

    /// The recorded signals in this build's numbering. It notes what has changed since they were recorded.
    fn match_recording(&mut self, manifest: &Manifest) -> Result<Vec<SignalId>, ReplayError> {
        let (upgrade, layout) = (&self.bench.tape.upgrade, self.bench.engine.layout());
        let mut notes = Vec::new();
        for changed in
            upgrade.changed_models.iter().filter(|changed| layout.units[changed.unit].twin_of.is_none())
        {
            let (unit, then) = (&layout.units[changed.unit], changed.stored_version);
            notes.push(format!(
                "`{}` was recorded with version {then} of {}, and is replayed with version {}",
                unit.name, unit.model, unit.model_version
            ));
        }
        let (by_name, mut signals): (HashMap<_, _>, _) = (upgrade.signals.entries().collect(), Vec::new());
        for name in manifest.signals.iter().map(|signal| signal.name.as_str()) {
            match by_name.get(name).copied().flatten() {
                Some(signal) => signals.push(signal),
                None if !upgrade.has_new_model(name, layout) => {
                    return Err(ReplayError::NoSuchSignal(name.into()));
                }
                None => notes.push(format!(
                    "the signal `{name}` no longer exists as it was, so only outputs are compared"
                )),
            }
        }
        self.compares_samples = signals.len() == manifest.signals.len();
        for note in notes {
            self.note_once(note);
        }
        Ok(signals)
    }

    /// Returns true if the replay is to go no further.
    fn play(
        &mut self,
        segment: &mut Segment,
        (options, load): (&Options, &dyn Loader),
        viewer: Option<&mut dyn Viewer>,
    ) -> Result<bool, ReplayError> {
        let (signals, format) = (self.match_recording(&segment.manifest)?, segment.manifest.format);
        let mut tap = Tap::new(Produced::new(viewer), &signals, segment.manifest.sample_ticks);
        let topics = Topics::new(self.bench.engine.layout(), &signals);
        self.expected.clear();
        self.inputs_of_file = 0;
        for message in segment {
            match &*message.topic {
                TAPE => {
                    let tape = unpack_tape(&message.json).ok_or(ReplayError::DamagedTape)?;
                    let mut rest = &tape[..];
                    while !rest.is_empty() {
                        let entry = self.bench.tape.read_entry(&mut rest)?;
                        self.bench.follow_reload(&entry, options, load, &mut tap)?;
                        if self.take(entry, &mut tap, &topics) {
                            return Ok(true);
                        }
                    }
                    self.signal_messages.retain(|earlier| earlier.time >= message.time);
                }
                EVENTS if message.time <= self.until => self.take_event(&message),
                COMMANDS => {
                    let note = serde_json::from_slice::<CommandNote>(&message.json).ok();
                    let added = note
                        .and_then(|note| if format == 1 { format1::added_fault(&note) } else { note.fault });
                    self.bench.fault_texts.extend(added.map(|fault| (fault.id, fault.text)));
                }
                topic if topic.starts_with(SIGNALS) || topic.starts_with(REPORTED) => {
                    self.signal_messages.push(message)
                }
                _ => {}
            }
        }
        Ok(false)
    }

    fn take_event(&self, message: &Message) {
        if let Ok(note) = serde_json::from_slice(&message.json) {
            self.journal.record(message.time, note);
        }
    }

    /// An event may be written after the piece of tape on which the replay has stopped.
    fn take_last_events(&self, rest: Segment) {
        let now = self.bench.engine.now();
        for message in rest.filter(|message| &*message.topic == EVENTS && message.time <= now) {
            self.take_event(&message);
        }
    }

    fn take(&mut self, entry: Entry<'static>, tap: &mut Tap<Produced>, topics: &Topics) -> bool {
        let input = match entry {
            Entry::Input(input) => input,
            Entry::Effect(time, effect) => {
                self.expected.push_back((time, effect));
                return false;
            }
        };
        self.inputs_of_file += 1;
        match input {
            Input::Advance(advance) if advance.until > self.until => {
                self.expected.retain(|(time, _)| *time <= self.until);
                self.rest_of_advance = Some(self.bench.engine.feed_part(advance, self.until, tap));
            }
            Input::Reload { is_last: false, .. } => return false,
            input => self.bench.engine.feed(input, tap),
        }
        self.inputs += 1;
        self.compare(&mut tap.sink, topics);
        self.divergence.is_some()
            || tap.sink.viewer.as_mut().is_some_and(|viewer| !viewer.confirm(&self.bench))
            || self.rest_of_advance.is_some()
    }
}
