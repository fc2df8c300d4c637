//! The recorder's thread: it empties the ring into files, and decides when one ends and the next begins.
//!
//! ```text
//! writing ──full, or a restore──► a snapshot ──► writing
//!    └──the disk fails, or the ring overflows──► in a gap ──a snapshot, once the disk takes one──► writing
//! ```

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use flatbridge_engine::{Engine, Input, Layout, SnapshotBuffer};
use flatbridge_files::text::warn;
use flatbridge_models::Time;

use super::manifest::{Manifest, Opening};
use super::notes::{EventNote, Note};
use super::open_segment::OpenSegment;
use super::retention::Retention;
use super::tape::{Entry, Message, RingConsumer, Tap};
use super::topics::Topics;
use super::{Checkpoint, RecordConfig};
use crate::recorder::SharedStatus;
use crate::sync::lock;
use crate::{Journal, RunInfo};

const IDLE_SLEEP: Duration = Duration::from_millis(20);
const BUSY_SLEEP: Duration = Duration::from_millis(1);
/// With the sleep and the sync itself, this leaves at most a second unwritten.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Writing a chunk takes about three times its size in memory.
const MAX_CHUNK_SIZE: u64 = 256 << 10;
pub const TOO_SLOW: &str = "the disk did not keep up";

pub struct WriterInputs {
    pub consumer: RingConsumer,
    pub notes: mpsc::Receiver<(u64, Time, Note)>,
    pub restores: mpsc::Receiver<(u64, Checkpoint)>,
    pub journal: Arc<Journal>,
    /// Wakes the real-time thread.
    pub wake_loop: Box<dyn Fn() + Send>,
}

pub struct RecordingWriter {
    inputs: WriterInputs,
    shared: Arc<SharedStatus>,
    layout: Arc<Layout>,
    topics: Topics,
    manifest: Manifest,
    retention: Retention,
    file_size: u64,
    segment: Option<OpenSegment>,
    /// The time up to which the file is written, and so from which a gap would count.
    written_until: Time,
    /// The pieces so far of a reload's edit.
    edit: String,
    /// The restores so far, and the notes from after the next.
    restores: u64,
    early_notes: Vec<(u64, Time, Note)>,
    /// Since the open file began.
    was_reloaded: bool,
    /// Why no file is open.
    gap: Option<String>,
    /// `None` while the real-time thread is filling it.
    capture: Option<Box<SnapshotBuffer>>,
    synced: (Instant, u64),
    tried_at: Instant,
}

impl RecordingWriter {
    pub fn begin(
        config: &RecordConfig,
        run: RunInfo,
        engine: &mut Engine,
        folder: &Path,
        inputs: WriterInputs,
        shared: Arc<SharedStatus>,
    ) -> Self {
        let layout = engine.layout().clone();
        let checkpoint = Checkpoint::new(&layout, engine.snapshot(), inputs.journal.fault_texts());
        lock(&shared.status).max_bytes = config.max_size;
        let mut writer = Self {
            topics: Topics::new(&layout, &config.signals),
            manifest: Manifest::new(config, run, &layout),
            retention: Retention::new(folder, config.max_size),
            capture: Some(SnapshotBuffer::new(&layout)),
            file_size: config.file_size,
            segment: None,
            written_until: engine.now(),
            edit: String::new(),
            restores: 0,
            early_notes: Vec::new(),
            was_reloaded: false,
            gap: None,
            synced: (Instant::now(), 0),
            tried_at: Instant::now(),
            inputs,
            shared,
            layout,
        };
        writer.open(&checkpoint, Opening::Start);
        if let Some(segment) = &mut writer.segment {
            segment.write_signals(
                &writer.topics,
                engine.now(),
                Tap::new((), &config.signals, 1).sample(engine.signals()),
            );
        }
        writer.publish_status();
        writer
    }

    pub fn run(mut self) {
        let mut bytes = Vec::new();
        loop {
            // Both are read before the ring, so that all that came before them is dealt with first.
            let is_last = self.shared.is_closing.load(Ordering::Acquire);
            let mut is_broken = self.inputs.consumer.is_broken.load(Ordering::Acquire);
            bytes.resize(self.inputs.consumer.ring.slots(), 0);
            self.inputs.consumer.ring.pop_entire_slice(&mut bytes).ok();
            let mut rest = &bytes[..];
            while let Ok((message, after)) = postcard::take_from_bytes(rest) {
                is_broken &= !matches!(message, Message::Snapshot { .. });
                self.take(message);
                rest = after;
            }
            // In a gap, the mark of a restore may have been lost.
            if is_last || self.gap.is_some() {
                self.restores = self.shared.restores.load(Ordering::Relaxed);
            }
            self.take_notes();
            if is_broken {
                self.interrupt(TOO_SLOW);
            }
            if is_last {
                self.close(false);
                return self.publish_status();
            }
            if self.synced.0.elapsed() >= SYNC_INTERVAL {
                self.write(true);
            }
            self.request_snapshot_if_due();
            self.publish_status();
            std::thread::sleep(if bytes.len() > self.inputs.consumer.max_backlog / 8 {
                BUSY_SLEEP
            } else {
                IDLE_SLEEP
            });
        }
    }

    /// A later file must describe the bench as a reload has left it.
    fn follow_reload(&mut self, piece: &str, is_last: bool) {
        self.edit.push_str(piece);
        if is_last && let Some(sources) = self.manifest.sources.edited(&std::mem::take(&mut self.edit)) {
            (self.manifest.sources, self.was_reloaded) = (sources, true);
        }
    }

    fn take(&mut self, message: Message<'static>) {
        if let Message::Entry(Entry::Input(Input::Reload { piece, is_last })) = &message {
            self.follow_reload(piece, *is_last);
        }
        match (message, &mut self.segment) {
            (Message::Snapshot { restored, follows_gap }, _) => {
                if follows_gap {
                    self.interrupt(TOO_SLOW);
                }
                self.take_snapshot(restored);
            }
            (Message::Entry(entry), Some(segment)) => segment.take(entry),
            (Message::Sample(time, values), Some(segment)) => segment.sample(&self.topics, time, &values),
            (_, None) => {}
        }
        if self
            .segment
            .as_ref()
            .is_some_and(|segment| segment.unwritten() >= MAX_CHUNK_SIZE.min(self.file_size / 4))
        {
            self.write(false);
        }
    }

    fn take_notes(&mut self) {
        self.early_notes.extend(self.inputs.notes.try_iter());
        for (_, time, note) in self.early_notes.extract_if(.., |note| note.0 <= self.restores) {
            if let Some(segment) = &mut self.segment {
                segment.note(time, &note);
            }
        }
        if let lost @ 1.. = self.shared.lost_notes.swap(0, Ordering::Relaxed) {
            self.mark_gap(format!("the recording lacks {lost} events or commands: {TOO_SLOW}"));
        }
    }

    fn mark_gap(&mut self, text: String) {
        if let Some(segment) = &mut self.segment {
            segment.note(segment.now, &Note::Event(EventNote { kind: "gap".into(), text }));
        }
    }

    fn take_snapshot(&mut self, restored: Option<u64>) {
        if let Some(serial) = restored {
            self.take_notes();
            self.restores = self.restores.max(serial + 1);
            let checkpoint = self.inputs.restores.try_iter().find(|restore| restore.0 == serial);
            if let Some((_, checkpoint)) = checkpoint {
                self.open(&checkpoint, Opening::Restore);
            }
            return;
        }
        let Ok(mut capture) = self.inputs.consumer.filled_buffers.pop() else { return };
        capture.lend(|snapshot| {
            let checkpoint = Checkpoint::new(&self.layout, snapshot, self.inputs.journal.fault_texts());
            // A keyframe could not be restored on the bench that the file's manifest describes, after a reload.
            let has_room = |it: &&mut OpenSegment| it.growth() < self.file_size && !self.was_reloaded;
            match self.segment.as_mut().filter(has_room).map(|segment| segment.add_keyframe(&checkpoint)) {
                Some(Ok(())) => {}
                Some(Err(error)) => self.fail(&error),
                None => self.open(&checkpoint, Opening::Rotation),
            }
            checkpoint.snapshot
        });
        self.capture = Some(capture);
    }

    fn request_snapshot_if_due(&mut self) {
        let is_due = match &self.segment {
            Some(segment) => segment.growth() >= self.file_size || segment.wants_keyframe(),
            None => self.gap.as_deref() == Some(TOO_SLOW) || self.tried_at.elapsed() >= RETRY_INTERVAL,
        };
        if let Some(capture) = self.capture.take_if(|_| is_due) {
            self.inputs.consumer.empty_buffers.push(capture).ok();
            (self.inputs.wake_loop)();
        }
    }

    fn open(&mut self, checkpoint: &Checkpoint, opening: Opening) {
        self.close(true);
        self.was_reloaded = false;
        let (since, now) = (self.written_until, checkpoint.snapshot.time);
        let opening = self.gap.clone().map_or(opening, |cause| Opening::Gap { since, cause });
        // A reload may have been lost with the rest of the tape.
        if let Some(sources) = lock(&self.shared.latest_sources).take_if(|_| self.gap.is_some()) {
            (self.manifest.sources, self.edit) = (sources, String::new());
        }
        let manifest = Manifest { part: self.manifest.part + 1, opening, ..self.manifest.clone() };
        self.tried_at = Instant::now();
        let room = self.retention.make_room(0);
        match room.and_then(|()| {
            OpenSegment::create(&self.retention, &manifest, checkpoint, (&self.layout, &self.topics))
        }) {
            Err(error) => self.fail(&error),
            Ok(segment) => {
                self.synced.1 = segment.size();
                (self.segment, self.manifest, self.written_until) = (Some(segment), manifest, now);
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
        let Some(segment) = &mut self.segment else { return };
        // A file overshoots by a little, and the summary comes on top.
        let mut outcome =
            self.retention.make_room(segment.size() + self.file_size / 2).and_then(|()| segment.flush());
        if is_synced
            && std::mem::replace(&mut self.synced, (Instant::now(), segment.size())).1 != segment.size()
        {
            outcome = outcome.and_then(|()| segment.sync());
        }
        match outcome {
            Ok(()) => self.written_until = segment.now,
            Err(error) => self.fail(&error),
        }
    }

    fn close(&mut self, run_goes_on: bool) {
        let Some(segment) = self.segment.take() else { return };
        let (path, now) = (segment.path.clone(), segment.now);
        match segment.close(run_goes_on) {
            Ok(()) => self.written_until = now,
            Err(error) => self.fail(&error),
        }
        self.retention.add_closed(path);
    }

    /// Ends the file properly, where the tape has a gap.
    fn interrupt(&mut self, cause: &str) {
        self.mark_gap(format!("the recording breaks off: {cause}"));
        self.close(true);
        self.begin_gap(cause.into());
    }

    fn fail(&mut self, error: &io::Error) {
        if let Some(segment) = self.segment.take() {
            self.retention.add_closed(segment.path.clone());
        }
        self.tried_at = Instant::now();
        // A later attempt may fail for another reason, which is then the one to show.
        if let Some(cause) = &mut self.gap {
            *cause = error.to_string();
        }
        self.begin_gap(error.to_string());
    }

    fn begin_gap(&mut self, cause: String) {
        if self.gap.is_none() {
            let (time, place) = (self.written_until, self.retention.folder.display());
            let text = format!("the recording in {place} breaks off at {:.3} s: {cause}", time.seconds());
            self.report(time, "warning: ", &text);
            lock(&self.shared.status).gaps += 1;
            self.gap = Some(cause);
        }
    }

    fn report(&self, time: Time, preface: &str, text: &str) {
        warn(&format!("{preface}{text}"));
        self.inputs.journal.record(time, EventNote { kind: "gap".into(), text: text.into() });
    }

    fn publish_status(&self) {
        let mut status = lock(&self.shared.status);
        status.file = self.segment.as_ref().map(|segment| segment.path.to_string_lossy().into());
        status.bytes = self.retention.size() + self.segment.as_ref().map_or(0, OpenSegment::size);
        status.problem.clone_from(&self.gap);
    }
}
