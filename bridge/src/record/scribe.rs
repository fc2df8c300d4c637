//! The recorder's thread: it empties the ring into files, and decides when one ends and the next begins.
//!
//! ```text
//! writing ──full, or a restore──► a fresh state ──► writing
//!    └──the disk fails, or the ring overflows──► in a gap ──a fresh state, once the disk takes one──► writing
//! ```

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use flatbridge_models::Time;

use super::draft::Draft;
use super::manifest::{Manifest, Opening};
use super::shelf::Shelf;
use super::tape::{Feed, Message, Witness};
use super::topics::{EventNote, Note, Topics};
use super::{Board, Checkpoint, RecordConfig};
use crate::config::Settings;
use crate::control::Journal;
use crate::engine::{Capture, Engine, Layout};
use crate::realtime::link::Shared;
use crate::sync::lock;
use crate::text::warn;

const IDLE_SLEEP: Duration = Duration::from_millis(20);
const BUSY_SLEEP: Duration = Duration::from_millis(1);
/// With the sleep and the sync itself, this leaves at most a second unwritten.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Writing one takes about three times its size in memory.
const LARGEST_CHUNK: u64 = 256 << 10;
pub const TOO_SLOW: &str = "the disk did not keep up";

pub struct Inlets {
    pub feed: Feed,
    pub notes: mpsc::Receiver<(Time, Note)>,
    pub restores: mpsc::Receiver<(u64, Checkpoint)>,
    pub journal: Arc<Journal>,
    pub link: Arc<Shared>,
}

pub struct Scribe {
    inlets: Inlets,
    board: Arc<Board>,
    layout: Arc<Layout>,
    topics: Topics,
    manifest: Manifest,
    shelf: Shelf,
    file_size: u64,
    draft: Option<Draft>,
    /// The time up to which the file is written, and so from which a gap would count.
    written_until: Time,
    /// Why there is no draft.
    gap: Option<String>,
    /// Not while the real-time thread has it.
    capture: Option<Box<Capture>>,
    synced: (Instant, u64),
    tried_at: Instant,
}

impl Scribe {
    pub fn begin(
        config: &RecordConfig,
        settings: &Settings,
        engine: &mut Engine,
        folder: &Path,
        inlets: Inlets,
        board: Arc<Board>,
    ) -> Self {
        let layout = engine.layout().clone();
        let checkpoint = Checkpoint::new(&layout, engine.moment(), inlets.journal.fault_texts());
        lock(&board.status).max_bytes = config.max_size;
        let mut scribe = Self {
            topics: Topics::new(&layout, &config.signals),
            manifest: Manifest::new(config, settings, &layout),
            shelf: Shelf::new(folder, config.max_size),
            capture: Some(Capture::new(&layout)),
            file_size: config.file_size,
            draft: None,
            written_until: engine.now(),
            gap: None,
            synced: (Instant::now(), 0),
            tried_at: Instant::now(),
            inlets,
            board,
            layout,
        };
        scribe.open(&checkpoint, Opening::Start);
        if let Some(draft) = &mut scribe.draft {
            draft.show(
                &scribe.topics,
                engine.now(),
                Witness::new((), &config.signals, 1).sample(engine.signals()),
            );
        }
        scribe.publish_status();
        scribe
    }

    pub fn run(mut self) {
        let mut bytes = Vec::new();
        loop {
            // Both are read before the ring, so that all that came before them is dealt with first.
            let is_last = self.board.is_closing.load(Ordering::Acquire);
            let mut is_broken = self.inlets.feed.is_broken.load(Ordering::Acquire);
            bytes.resize(self.inlets.feed.ring.slots(), 0);
            self.inlets.feed.ring.pop_entire_slice(&mut bytes).ok();
            let mut rest = &bytes[..];
            while let Ok((message, after)) = postcard::take_from_bytes(rest) {
                is_broken &= !matches!(message, Message::Fresh { .. });
                self.take(message);
                rest = after;
            }
            self.take_notes();
            if is_broken {
                self.interrupt(TOO_SLOW);
            }
            if is_last {
                self.close();
                return self.publish_status();
            }
            if self.synced.0.elapsed() >= SYNC_INTERVAL {
                self.write(true);
            }
            self.ask_for_state_if_due();
            self.publish_status();
            std::thread::sleep(if bytes.len() > self.inlets.feed.most_backlog / 8 {
                BUSY_SLEEP
            } else {
                IDLE_SLEEP
            });
        }
    }

    fn take(&mut self, message: Message<'static>) {
        match (message, &mut self.draft) {
            (Message::Fresh { restored, follows_gap }, _) => {
                if follows_gap {
                    self.interrupt(TOO_SLOW);
                }
                self.take_fresh_state(restored);
            }
            (Message::Entry(entry), Some(draft)) => draft.take(entry),
            (Message::Sample(time, values), Some(draft)) => draft.sample(&self.topics, time, &values),
            (_, None) => {}
        }
        if self.draft.as_ref().is_some_and(|draft| draft.unwritten() >= LARGEST_CHUNK.min(self.file_size / 4))
        {
            self.write(false);
        }
    }

    fn take_notes(&mut self) {
        for (time, note) in self.inlets.notes.try_iter() {
            self.draft.iter_mut().for_each(|draft| draft.note(time, &note));
        }
        if let lost @ 1.. = self.board.lost_notes.swap(0, Ordering::Relaxed) {
            self.mark_gap(format!("the recording lacks {lost} events or commands: {TOO_SLOW}"));
        }
    }

    fn mark_gap(&mut self, text: String) {
        if let Some(draft) = &mut self.draft {
            draft.note(draft.now, &Note::Event(EventNote { kind: "gap".into(), text }));
        }
    }

    fn take_fresh_state(&mut self, restored: Option<u64>) {
        if let Some(serial) = restored {
            let checkpoint = self.inlets.restores.try_iter().find(|restore| restore.0 == serial);
            return checkpoint
                .into_iter()
                .for_each(|(_, checkpoint)| self.open(&checkpoint, Opening::Restore));
        }
        let Ok(mut capture) = self.inlets.feed.filled.pop() else { return };
        capture.lend(|moment| {
            let checkpoint = Checkpoint::new(&self.layout, moment, self.inlets.journal.fault_texts());
            self.open(&checkpoint, Opening::Rotation);
            checkpoint.moment
        });
        self.capture = Some(capture);
    }

    fn ask_for_state_if_due(&mut self) {
        let is_due = match &self.draft {
            Some(draft) => draft.growth() >= self.file_size,
            None => self.gap.as_deref() == Some(TOO_SLOW) || self.tried_at.elapsed() >= RETRY_INTERVAL,
        };
        if let Some(capture) = self.capture.take_if(|_| is_due) {
            self.inlets.feed.wanted.push(capture).ok();
            self.inlets.link.engine_bell.ring();
        }
    }

    fn open(&mut self, checkpoint: &Checkpoint, opening: Opening) {
        self.close();
        let (since, now) = (self.written_until, checkpoint.moment.time);
        let opening = self.gap.clone().map_or(opening, |cause| Opening::Gap { since, cause });
        let manifest = Manifest { part: self.manifest.part + 1, opening, ..self.manifest.clone() };
        self.tried_at = Instant::now();
        let room = self.shelf.make_room(0);
        match room
            .and_then(|()| Draft::create(&self.shelf, &manifest, checkpoint, (&self.layout, &self.topics)))
        {
            Err(error) => self.fail(&error),
            Ok(draft) => {
                self.synced.1 = draft.size();
                (self.draft, self.manifest, self.written_until) = (Some(draft), manifest, now);
                if let Some(cause) = self.gap.take() {
                    let text = format!(
                        "nothing is recorded from {:.3} s to {:.3} s: {cause}",
                        since.seconds(),
                        now.seconds()
                    );
                    self.report(now, "note: recording again; ", &text);
                    self.mark_gap(text);
                }
            }
        }
    }

    fn write(&mut self, is_synced: bool) {
        let Some(draft) = &mut self.draft else { return };
        // A file overshoots by a little, and the summary comes on top.
        let mut outcome =
            self.shelf.make_room(draft.size() + self.file_size / 2).and_then(|()| draft.flush());
        if is_synced && std::mem::replace(&mut self.synced, (Instant::now(), draft.size())).1 != draft.size()
        {
            outcome = outcome.and_then(|()| draft.sync());
        }
        match outcome {
            Ok(()) => self.written_until = draft.now,
            Err(error) => self.fail(&error),
        }
    }

    fn close(&mut self) {
        let Some(draft) = self.draft.take() else { return };
        let (path, now) = (draft.path.clone(), draft.now);
        match draft.close() {
            Ok(()) => self.written_until = now,
            Err(error) => self.fail(&error),
        }
        self.shelf.shelve(path);
    }

    /// The tape breaks off here, but the file is sound.
    fn interrupt(&mut self, cause: &str) {
        self.mark_gap(format!("the recording breaks off: {cause}"));
        self.close();
        self.begin_gap(cause.into());
    }

    fn fail(&mut self, error: &io::Error) {
        self.draft.take().inspect(|draft| self.shelf.shelve(draft.path.clone()));
        self.tried_at = Instant::now();
        // A later attempt may fail for another reason, which is then the one to show.
        self.gap.iter_mut().for_each(|cause| *cause = error.to_string());
        self.begin_gap(error.to_string());
    }

    fn begin_gap(&mut self, cause: String) {
        if self.gap.is_none() {
            let (time, place) = (self.written_until, self.shelf.folder.display());
            let text = format!("the recording in {place} breaks off at {:.3} s: {cause}", time.seconds());
            self.report(time, "warning: ", &text);
            lock(&self.board.status).gaps += 1;
            self.gap = Some(cause);
        }
    }

    fn report(&self, time: Time, preface: &str, text: &str) {
        warn(&format!("{preface}{text}"));
        self.inlets.journal.record(time, EventNote { kind: "gap".into(), text: text.into() });
    }

    fn publish_status(&self) {
        let mut status = lock(&self.board.status);
        status.file = self.draft.as_ref().map(|draft| draft.path.to_string_lossy().into());
        status.bytes = self.shelf.size() + self.draft.as_ref().map_or(0, Draft::size);
        status.problem.clone_from(&self.gap);
    }
}
