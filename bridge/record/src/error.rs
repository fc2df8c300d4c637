//! Why a recording cannot be read, replayed or exported.

use std::io;
use std::path::PathBuf;

use flatbridge_engine::NoSuchSignal;
use flatbridge_files::FileError;

use crate::CheckpointError;
use crate::convert::ConvertError;
use crate::manifest::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("name a recording")]
    NoneNamed,
    #[error("there is no recording in {}; name a run folder, or a file like run0001-001.mcap", .0.display())]
    NoneInFolder(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: SegmentError },
    #[error("{} is cut short or damaged within its checkpoint", .0.display())]
    NoCheckpoint(PathBuf),
    #[error("cannot replay {}: {cause}", path.display())]
    Replay { path: PathBuf, cause: Box<ReplayError> },
    #[error("{} is of another run; give the files of one run at a time", .0.display())]
    OtherRun(PathBuf),
    #[error("each board keeps an MCAP file of its own; export one board's recording at a time")]
    McapOfSeveral,
    #[error("no signal matches `{}` in this recording; {}", .0.pattern, signal_advice(.0))]
    NoSuchSignal(NoSuchSignal),
    #[error("there is no port `{name}`; {advice}")]
    NoSuchPort { name: String, advice: String },
    #[error("there is no CAN port to export; `--to pcapng` takes the others")]
    NoCanPort,
}

fn signal_advice(error: &NoSuchSignal) -> String {
    error
        .nearest
        .as_ref()
        .map_or("without --signals all are exported".into(), |name| format!("did you mean `{name}`?"))
}

/// Why one file of a recording does not open.
#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is cut short or damaged before anything was recorded")]
    Empty,
    #[error("it is MCAP, but not as flatbridge records it")]
    Foreign,
    #[error("it is in format {0}, and this flatbridge reads up to {FORMAT}; upgrade flatbridge")]
    LaterFormat(u32),
    #[error("its manifest cannot be read: {0}")]
    Manifest(#[from] serde_json::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("it is cut short or damaged before the end of its checkpoint")]
    NoCheckpoint,
    #[error("its bench is refused\n{0}")]
    Bench(FileError),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("the bench has no signal `{0}`")]
    NoSuchSignal(String),
    #[error("its tape cannot be read")]
    DamagedTape,
    #[error("its tape cannot be read: {0}")]
    Tape(#[from] ConvertError),
    #[error("{cause}\n  fix: replay it with {written_by}, which wrote it; `export` needs no models")]
    OfOtherRelease { cause: Box<ReplayError>, written_by: String },
}
