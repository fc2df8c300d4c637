//! The control thread's handle on the recorder's thread.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use flatbridge_engine::Engine;
use flatbridge_files::text::warn;
use flatbridge_models::{SignalId, Time};
use serde::Serialize;

use crate::sync::lock;
use crate::{BenchSources, Checkpoint, Journal, Note, RunInfo, Tape, completion, tape, writer};

/// The thread's stack is small, since all of it is locked into memory.
const STACK: usize = 192 << 10;
const NOTE_BACKLOG: usize = 4096;
/// A disk that takes longer than this does not keep the bridge from ending.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(10);

/// The `[record]` table.
#[derive(Clone)]
pub struct RecordConfig {
    pub signals: Vec<SignalId>,
    /// The signals are sampled on every so many ticks.
    pub every: u64,
    pub max_size: u64,
    pub file_size: u64,
}

/// How the recording stands, for `status`.
#[derive(Clone, Default, Serialize)]
pub struct RecorderStatus {
    /// The file that is being written.
    pub file: Option<String>,
    pub bytes: u64,
    pub max_bytes: u64,
    pub gaps: u64,
    /// Why nothing is being written now.
    pub problem: Option<String>,
}

/// What the recorder's thread and the control thread both see.
#[derive(Default)]
pub(crate) struct SharedStatus {
    pub status: Mutex<RecorderStatus>,
    pub latest_sources: Mutex<Option<BenchSources>>,
    pub lost_notes: AtomicU64,
    /// How many restores have been announced. A note carries this, so that it goes into a file on its own side of each.
    pub restores: AtomicU64,
    pub is_closing: AtomicBool,
}

/// The control thread's handle on the recorder.
pub struct Recorder {
    shared: Arc<SharedStatus>,
    /// Read directly, since the recorder's thread cannot report an overflow while a disk blocks it.
    is_tape_broken: Arc<AtomicBool>,
    notes: mpsc::SyncSender<(u64, Time, Note)>,
    restores: mpsc::Sender<(u64, Checkpoint)>,
    /// Its sender is dropped when the last file is closed.
    done: Mutex<mpsc::Receiver<()>>,
    /// Its sender is dropped when the files of earlier runs are complete.
    completed: Mutex<mpsc::Receiver<()>>,
}

impl Recorder {
    /// Begins the first file with the engine as it is. A disk that refuses is reported, and tried again later.
    pub fn start(
        config: &RecordConfig,
        run: RunInfo,
        engine: &mut Engine,
        folder: &Path,
        journal: Arc<Journal>,
        wake_loop: impl Fn() + Send + 'static,
    ) -> io::Result<(Self, Tape)> {
        let (shared, (tape, consumer)) = (Arc::<SharedStatus>::default(), tape::pair(config));
        let (notes, restores, done) = (mpsc::sync_channel(NOTE_BACKLOG), mpsc::channel(), mpsc::channel());
        let is_tape_broken = consumer.is_broken.clone();
        let inputs = writer::WriterInputs {
            consumer,
            notes: notes.1,
            restores: restores.1,
            journal,
            wake_loop: Box::new(wake_loop),
        };
        let completed = complete_earlier_runs(folder)?.into();
        let writer = writer::RecordingWriter::begin(config, run, engine, folder, inputs, shared.clone());
        std::thread::Builder::new().name("recorder".into()).stack_size(STACK).spawn(move || {
            writer.run();
            drop(done.0);
        })?;
        Ok((
            Self {
                shared,
                is_tape_broken,
                notes: notes.0,
                restores: restores.0,
                done: done.1.into(),
                completed,
            },
            tape,
        ))
    }

    pub fn note(&self, time: Time, note: Note) {
        let is_lost =
            self.notes.try_send((self.shared.restores.load(Ordering::Relaxed), time, note)).is_err();
        self.shared.lost_notes.fetch_add(is_lost.into(), Ordering::Relaxed);
    }

    /// The loop is about to take up this checkpoint, and will mark the place on the tape with `serial`.
    pub fn expect_restore(&self, serial: u64, checkpoint: Checkpoint) {
        self.shared.restores.store(serial + 1, Ordering::Relaxed);
        self.restores.send((serial, checkpoint)).ok();
    }

    /// The bench has been reloaded from these.
    pub fn note_sources(&self, sources: BenchSources) {
        *lock(&self.shared.latest_sources) = Some(sources);
    }

    pub fn status(&self) -> RecorderStatus {
        let status = lock(&self.shared.status).clone();
        let backlog = self.is_tape_broken.load(Ordering::Relaxed).then(|| writer::TOO_SLOW.into());
        RecorderStatus { problem: status.problem.or(backlog), ..status }
    }

    /// Writes what is left. Call it after the loop has ended.
    pub fn close(&self) {
        self.shared.is_closing.store(true, Ordering::Release);
        if lock(&self.done).recv_timeout(CLOSING_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn("warning: the disk does not answer, so the recording is cut short");
        } else {
            // What is not complete by then is left to the next run.
            lock(&self.completed).recv_timeout(CLOSING_TIMEOUT).ok();
        }
    }
}

/// Works on a thread of its own, so that neither the start nor the recording waits for it.
fn complete_earlier_runs(folder: &Path) -> io::Result<mpsc::Receiver<()>> {
    let (unfinished, (working, done)) = (completion::find_unfinished(folder), mpsc::channel());
    if !unfinished.is_empty() {
        std::thread::Builder::new().name("completion".into()).stack_size(STACK).spawn(move || {
            completion::complete_all(&unfinished);
            drop(working);
        })?;
    }
    Ok(done)
}
