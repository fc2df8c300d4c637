//! The recordings of a testbed's boards, as one run on their common time.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use crate::manifest::{Manifest, TestbedInfo};
use crate::run_reader::RunReader;
use crate::segment::{Message, Segment, find_segments};
use crate::topics::{COMMANDS, EVENTS, REPORTED, SIGNALS, TIMING, TRAFFIC};
use crate::{EventNote, Note, RecordingError, TimingReport, TimingVerdict, retention};

/// The files of one run: of a lone bench, or of one or more boards of a testbed.
pub struct Recordings {
    /// The files of each board, with the lead's first. A board that was restarted has several parts.
    pub parts: Vec<(Vec<PathBuf>, Option<TestbedInfo>)>,
}

impl Recordings {
    /// As [`find_segments`], but a board's folder stands for all that it recorded of its latest testbed's run, since
    /// it may have been restarted meanwhile.
    pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, RecordingError> {
        let session = |file: &PathBuf| Some(Segment::open(file).ok()?.manifest.testbed?.session);
        let mut found = Vec::new();
        for path in paths {
            let latest = find_segments(std::slice::from_ref(path))?;
            if let Some(own) = latest.iter().find_map(session) {
                let earlier =
                    retention::list(path).into_iter().map(|file| file.2).filter(|it| !latest.contains(it));
                found.extend(earlier.filter(|file| session(file) == Some(own)));
            }
            found.extend(latest);
        }
        Ok(found)
    }

    /// Files that are not of one testbed's run stay together, so that reading them gives the error.
    pub fn of(paths: Vec<PathBuf>) -> Self {
        let (mut parts, mut latest) = (BTreeMap::<_, (Vec<PathBuf>, _)>::new(), None);
        for path in &paths {
            // An unreadable file goes with the one before it.
            latest = Segment::open(path).ok().map(|it| (it.manifest.began, it.manifest.testbed)).or(latest);
            let Some((began, Some(testbed))) = latest.clone() else {
                return Self { parts: vec![(paths, None)] };
            };
            let key = (!testbed.is_lead(), testbed.board.clone(), began);
            parts.entry(key).or_insert((Vec::new(), Some(testbed))).0.push(path.clone());
        }
        let sessions: HashSet<_> = parts.values().map(|part| part.1.as_ref().map(|it| it.session)).collect();
        Self { parts: if sessions.len() == 1 { parts.into_values().collect() } else { vec![(paths, None)] } }
    }

    fn boards(&self) -> impl Iterator<Item = &TestbedInfo> {
        self.parts.iter().filter_map(|part| part.1.as_ref())
    }

    /// A note for the user if some boards' recordings are not among these.
    pub fn caveat(&self) -> Option<String> {
        let is_missing = |name: &&String| !self.boards().any(|given| given.board == **name);
        let missing: Vec<_> =
            self.boards().next()?.boards.iter().filter(is_missing).map(String::as_str).collect();
        (!missing.is_empty()).then(|| {
            format!(
                "the traffic of these boards is in their own recordings, which were not given: {}",
                missing.join(", ")
            )
        })
    }

    /// A note of the part at `index` as the merged run tells it, or `None` if another part has it too.
    pub fn retell(&self, index: usize, note: Note) -> Option<Note> {
        let Some(own) = self.parts[index].1.as_ref().filter(|_| self.parts.len() > 1) else {
            return Some(note);
        };
        match note {
            Note::Event(event) if !own.is_lead() => Some(Note::Event(event.on_board(&own.board))),
            Note::Event(event) if self.boards().any(|it| event.is_of_board(&it.board)) => None,
            Note::Command(_) if !own.is_lead() && self.boards().any(TestbedInfo::is_lead) => None,
            note => Some(note),
        }
    }
}

/// The messages of all parts, in the order of their time.
pub struct MergedReader<'a> {
    recordings: &'a Recordings,
    parts: Vec<(RunReader, Option<Message>)>,
    /// The units whose own board's recording is here. The lead has only copies of their signals.
    followers_units: HashSet<String>,
    /// Each part's latest verdict on its timing.
    timings: BTreeMap<usize, Message>,
    /// How many restores lie before the latest message, and how often the first part has broken off.
    pub restores: usize,
    pub breaks: usize,
}

impl<'a> MergedReader<'a> {
    pub fn open(recordings: &'a Recordings) -> Result<Self, RecordingError> {
        let open = |part: &(Vec<PathBuf>, _)| RunReader::open(&part.0).map(|reader| (reader, None));
        let parts: Vec<_> = recordings.parts.iter().map(open).collect::<Result<_, _>>()?;
        let signals = parts[1..].iter().flat_map(|part| &part.0.manifest.signals);
        let followers_units = signals.filter_map(|it| Some(it.name.split_once('.')?.0.into())).collect();
        Ok(Self { recordings, parts, followers_units, timings: BTreeMap::new(), restores: 0, breaks: 0 })
    }

    /// The first part's, with the signals that only others have.
    pub fn manifest(&self) -> Manifest {
        let mut manifest = self.parts[0].0.manifest.clone();
        let mut known: HashSet<_> = manifest.signals.iter().map(|signal| signal.name.clone()).collect();
        let others = self.parts[1..].iter().flat_map(|part| &part.0.manifest.signals);
        manifest.signals.extend(others.filter(|signal| known.insert(signal.name.clone())).cloned());
        manifest
    }

    pub fn is_damaged(&self) -> bool {
        self.parts.iter().any(|part| part.0.is_damaged)
    }

    /// Call it after the last message.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats: Vec<_> = self.parts.iter().flat_map(|part| part.0.caveats.clone()).collect();
        if self.parts.iter().any(|part| part.0.restores != self.parts[0].0.restores) {
            caveats.push("some of these recordings miss a restore, so their times do not line up".into());
        }
        caveats
    }

    /// Of equal times the lead's go first, so that a board's own value of a signal replaces the copy.
    fn earliest(&mut self) -> Option<(usize, Message)> {
        for (reader, head) in self.parts.iter_mut().filter(|part| part.1.is_none()) {
            *head = reader.next();
        }
        let key = |(index, (reader, head)): (usize, &(RunReader, Option<Message>))| {
            // A note may be written ahead of its time, and must not hold up the samples and the traffic behind it.
            let is_in_order =
                |it: &&Message| [SIGNALS, REPORTED, TRAFFIC].iter().any(|kind| it.topic.starts_with(kind));
            Some((reader.restores, Some(head.as_ref()?).filter(is_in_order).map(|it| it.time), index))
        };
        let (restores, _, index) = self.parts.iter().enumerate().filter_map(key).min()?;
        self.restores = restores;
        if index == 0 {
            self.breaks = self.parts[0].0.breaks;
        }
        Some((index, self.parts[index].1.take()?))
    }

    fn retell(&self, index: usize, message: Message) -> Option<Message> {
        let note = match &*message.topic {
            EVENTS => Note::Event(serde_json::from_slice::<EventNote>(&message.json).ok()?),
            COMMANDS => Note::Command(serde_json::from_slice(&message.json).ok()?),
            topic => {
                let is_copy =
                    topic.strip_prefix(REPORTED).is_some_and(|unit| self.followers_units.contains(unit));
                return (index > 0 || !is_copy).then_some(message);
            }
        };
        Some(Message { json: serde_json::to_vec(&self.recordings.retell(index, note)?).ok()?, ..message })
    }
}

impl Iterator for MergedReader<'_> {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        while let Some((index, message)) = self.earliest() {
            if self.parts.len() == 1 {
                return Some(message);
            } else if &*message.topic == TIMING {
                self.timings.insert(index, message);
            } else if let Some(message) = self.retell(index, message) {
                return Some(message);
            }
        }
        // The testbed has kept its time only if every board has.
        let has_missed = |it: &Message| {
            serde_json::from_slice(&it.json).is_ok_and(|it: TimingReport| it.verdict == TimingVerdict::Missed)
        };
        std::mem::take(&mut self.timings).into_values().min_by_key(|it| !has_missed(it))
    }
}
