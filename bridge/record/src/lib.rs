//! What flatbridge stores, and how it reads that again. docs/recording.md describes the files.
//!
//! ```text
//! real-time thread                  recorder thread
//! engine ─► tape ──ring of bytes──► writer ─► topics ─► mcap ─► run0001-001.mcap ...
//!                                     ▲                                │
//! control thread ──── notes ──────────┘                 replay, export ◄┘
//! ```

#![forbid(unsafe_code)]

mod atomic_file;
mod checkpoint;
mod completion;
pub mod convert;
pub mod diff;
mod error;
pub mod export;
mod format1;
mod journal;
mod manifest;
mod mcap;
mod memory_files;
mod merge;
mod notes;
mod open_segment;
mod recorder;
pub mod replay;
mod retention;
mod run_reader;
mod segment;
mod stored_modes;
pub mod sync;
mod tape;
mod topics;
mod writer;

pub use atomic_file::write_atomically;
pub use checkpoint::{Checkpoint, CheckpointError};
pub use error::{RecordingError, ReplayError, SegmentError};
pub use journal::{FaultTexts, Journal, describe_event, describe_outcome};
pub use manifest::{BenchSources, RunInfo, TestbedInfo, WRITTEN_BY};
pub use memory_files::{MemoryFileError, MemoryFiles, Page};
pub use merge::Recordings;
pub use notes::{
    AddedFault, CHECK_FAILED, CommandNote, EventNote, Note, SHADOW_DEPARTS, SHADOW_FIELDS, SHADOW_MATCHES,
    TimingReport, TimingVerdict,
};
pub use recorder::{RecordConfig, Recorder, RecorderStatus};
pub use segment::find_segments;
pub use stored_modes::{StoredModes, StoredUnit};
pub use tape::Tape;
pub use topics::TrafficRecord;
