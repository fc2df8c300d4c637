//! Where two runs part, and by how much. It goes by the topics alone, and needs no models.

mod signals;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_models::Time;
use serde::Serialize;

use self::signals::SignalDiff;
pub use self::signals::SignalDifference;
use self::traffic::PortDiff;
use crate::manifest::Manifest;
use crate::replay::read_note;
use crate::run_reader::RunReader;
use crate::segment::Message;
use crate::topics::{SIGNALS, TRAFFIC};
use crate::{Note, RecordingError};

/// A place in a run. Time alone does not give the order, since it jumps at a restore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    restores: usize,
    time: Time,
}

impl Moment {
    fn is_near(self, other: Self, slack: Duration) -> bool {
        self.restores == other.restores && self.time.0.abs_diff(other.time.0) <= slack.as_nanos() as u64
    }
}

/// The first difference in one thing.
#[derive(Clone, Serialize)]
pub struct Parting {
    pub time: f64,
    /// How many restores lie before it.
    pub restores: usize,
    /// Such as `port wheels`.
    pub place: String,
    pub a: String,
    pub b: String,
}

impl Parting {
    fn new(at: Moment, place: String, [a, b]: [String; 2]) -> Self {
        Self { time: at.time.seconds(), restores: at.restores, place, a, b }
    }
}

#[derive(Serialize)]
pub struct Diff {
    /// The span of time that both runs have.
    pub from: f64,
    pub until: f64,
    /// What the runs were given differently, such as their seeds.
    pub setup: Vec<String>,
    /// The earliest first.
    pub partings: Vec<Parting>,
    /// For each port, where its requests and replies first come in another order or at other times, whatever they hold.
    pub out_of_step: Vec<Parting>,
    pub signals: Vec<SignalDifference>,
    pub signals_compared: usize,
    pub samples_compared: u64,
    pub bytes_compared: u64,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub is_damaged: bool,
}

struct Side {
    reader: RunReader,
    next: Option<(Moment, Message)>,
    /// Of its samples and traffic so far.
    first: Option<Moment>,
    last: Moment,
    notes: Vec<(Moment, Note)>,
}

impl Side {
    fn open(paths: &[PathBuf]) -> Result<Self, RecordingError> {
        let reader = RunReader::open(paths)?;
        let mut side = Self { reader, next: None, first: None, last: Moment::default(), notes: Vec::new() };
        side.take();
        Ok(side)
    }

    /// The next sample or traffic. Notes are put aside, since they are not written in the order of time.
    fn take(&mut self) -> Option<(Moment, Message)> {
        let taken = self.next.take();
        while let Some(message) = self.reader.next() {
            let at = Moment { restores: self.reader.restores, time: message.time };
            if message.topic.starts_with(SIGNALS) || message.topic.starts_with(TRAFFIC) {
                self.first.get_or_insert(at);
                (self.last, self.next) = (self.last.max(at), Some((at, message)));
                break;
            }
            self.notes.extend(read_note(&message).map(|(_, note)| (at, note)));
        }
        taken
    }

    fn texts(&self, span: (Moment, Moment), text: fn(&Note) -> Option<&str>) -> Vec<(Moment, &str)> {
        let within = self.notes.iter().filter(|(at, _)| (span.0..=span.1).contains(at));
        let mut all: Vec<_> = within.filter_map(|(at, note)| Some((*at, text(note)?))).collect();
        all.sort();
        all
    }
}

/// Two things that are no more than `slack` apart count as being at the same time.
pub fn diff(paths: [&[PathBuf]; 2], slack: Duration) -> Result<Diff, RecordingError> {
    let mut sides = [Side::open(paths[0])?, Side::open(paths[1])?];
    let start = sides.iter().filter_map(|side| side.first).max().unwrap_or_default();
    let (mut ports, mut signals) = (BTreeMap::<String, PortDiff>::new(), SignalDiff::default());
    // The side that is behind goes next, so that little waits to be matched.
    while let Some(which) =
        (0..2).filter_map(|it| Some((sides[it].next.as_ref()?.0, it))).min().map(|it| it.1)
    {
        let Some((at, message)) = sides[which].take() else { break };
        let other = &sides[1 - which];
        if at < start || (other.next.is_none() && at > other.last && !at.is_near(other.last, slack)) {
            continue;
        }
        if let Some(unit) = message.topic.strip_prefix(SIGNALS) {
            signals.add(which, at, unit, &message.json);
        } else if let (Some(port), Ok(record)) =
            (message.topic.strip_prefix(TRAFFIC), serde_json::from_slice(&message.json))
        {
            ports.entry(port.into()).or_insert_with(|| PortDiff::new(port, slack)).add(which, at, &record);
        }
    }
    let end = sides[0].last.min(sides[1].last);
    ports.values_mut().for_each(|port| port.finish(end));
    let [of_a, of_b] = sides.each_ref().map(|side| signal_names(&side.reader.manifest));
    signals.keep_only(|name| of_a.contains(name) && of_b.contains(name));

    let mut partings: Vec<_> =
        ports.values().filter_map(PortDiff::parting).chain(signals.parting()).collect();
    partings.extend(compare_notes(&sides, (start, end), slack));
    if !sides[0].last.is_near(sides[1].last, slack) {
        let ends = sides.each_ref().map(|side| format!("it goes to {:.3} s", side.last.time.seconds()));
        partings.push(Parting::new(end, "the end".into(), ends));
    }
    let mut out_of_step: Vec<_> = ports.values().filter_map(|port| port.out_of_step.clone()).collect();
    for list in [&mut partings, &mut out_of_step] {
        list.sort_by(|one, other| one.restores.cmp(&other.restores).then(one.time.total_cmp(&other.time)));
    }
    let [a, b] = sides.map(|side| side.reader);
    let caveats =
        [("A", &a), ("B", &b)].map(|(name, run)| run.caveats.iter().map(move |it| format!("{name}: {it}")));
    Ok(Diff {
        from: start.time.seconds(),
        until: end.time.seconds(),
        setup: compare_setup(&a.manifest, &b.manifest),
        partings,
        out_of_step,
        signals: signals.differences(&a.manifest),
        signals_compared: signals.count(),
        samples_compared: signals.samples,
        bytes_compared: ports.values().map(|port| port.bytes).sum(),
        notes: caveats.into_iter().flatten().chain(compare_names(&a.manifest, &b.manifest)).collect(),
        is_damaged: a.is_damaged || b.is_damaged,
    })
}

fn compare_notes(sides: &[Side; 2], span: (Moment, Moment), slack: Duration) -> Vec<Parting> {
    fn command(note: &Note) -> Option<&str> {
        if let Note::Command(note) = note { Some(&note.command) } else { None }
    }
    fn event(note: &Note) -> Option<&str> {
        if let Note::Event(note) = note { Some(&note.text) } else { None }
    }
    let first_difference = |(place, text): (&str, fn(&Note) -> Option<&str>)| {
        let [a, b] = sides.each_ref().map(|side| side.texts(span, text));
        let same = a.iter().zip(&b).take_while(|(a, b)| a.1 == b.1 && a.0.is_near(b.0, slack)).count();
        let pair = [a.get(same), b.get(same)];
        let shown = pair
            .map(|it| it.map_or("no more".into(), |(at, text)| format!("{:.6} {text}", at.time.seconds())));
        Some(Parting::new(pair.into_iter().flatten().min()?.0, place.into(), shown))
    };
    [("commands", command as fn(&Note) -> Option<&str>), ("events", event)]
        .into_iter()
        .filter_map(first_difference)
        .collect()
}

fn compare_setup(a: &Manifest, b: &Manifest) -> Vec<String> {
    let facts = |run: &Manifest| {
        let tuned = run.sources.overrides["tuned"].as_object().into_iter().flatten();
        let own = [
            ("the seed", run.seed.to_string()),
            ("the board", run.board.clone()),
            ("the release", run.written_by.clone()),
        ];
        let tuned = tuned.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().into()));
        own.into_iter()
            .map(|(name, value)| (name.into(), value))
            .chain(tuned)
            .collect::<BTreeMap<String, String>>()
    };
    let (of_a, of_b) = (facts(a), facts(b));
    let names: BTreeSet<_> =
        of_a.keys().chain(of_b.keys()).filter(|it| of_a.get(*it) != of_b.get(*it)).collect();
    let mut found: Vec<_> = (names.into_iter())
        .map(|name| {
            let [a, b] =
                [&of_a, &of_b].map(|facts| facts.get(name).map_or("as in the bench file", String::as_str));
            format!("{name} is {a} in A, and {b} in B")
        })
        .collect();
    if (&a.sources.text, &a.sources.files) != (&b.sources.text, &b.sources.files) {
        found.push("the bench files differ".into());
    }
    found
}

fn signal_names(run: &Manifest) -> BTreeSet<&str> {
    run.signals.iter().map(|signal| signal.name.as_str()).collect()
}

fn compare_names(a: &Manifest, b: &Manifest) -> Option<String> {
    let [a, b] = [a, b].map(signal_names);
    let first = a.symmetric_difference(&b).next()?;
    Some(format!("{} signals are in only one run, such as {first}", a.symmetric_difference(&b).count()))
}
