//! Why a command gave no reply.

use flatbridge_files::text::printable;
use flatbridge_record::CHECK_FAILED;
use serde::{Deserialize, Serialize};

/// Its text is safe to print on a terminal. On the wire it is `{"error": TEXT, "usage": BOOL}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "WireError", into = "WireError")]
pub enum ShellError {
    #[error("unknown command `{}`; {advice}", printable(.name))]
    UnknownCommand { name: String, advice: String },
    /// The command is badly formed.
    #[error("{}", printable(.0))]
    Usage(String),
    /// The command is well formed, but could not be carried out.
    #[error("{}", printable(.0))]
    Failed(String),
    #[error(
        "{CHECK_FAILED}\n  expected: {}\n  actual:   {}\n  time:     {time:.3} s{}",
        printable(.check),
        printable(.actual),
        list_frames(.frames)
    )]
    CheckFailed { check: String, actual: String, time: f64, frames: Vec<String> },
    #[error("the bench has stopped")]
    Stopped,
}

fn list_frames(frames: &[String]) -> String {
    let lines = frames.iter().map(|frame| format!("\n  {}", printable(frame)));
    frames.first().map(|_| "\n  the last frames:".to_owned()).into_iter().chain(lines).collect()
}

impl ShellError {
    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    /// Whether the command was badly formed, and did not merely fail.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::UnknownCommand { .. } | Self::Usage(_) => true,
            Self::Failed(_) | Self::CheckFailed { .. } | Self::Stopped => false,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct WireError {
    error: String,
    usage: bool,
}

impl From<ShellError> for WireError {
    fn from(error: ShellError) -> Self {
        Self { error: error.to_string(), usage: error.is_usage() }
    }
}

impl From<WireError> for ShellError {
    fn from(WireError { error, usage }: WireError) -> Self {
        if usage { Self::Usage(error) } else { Self::Failed(error) }
    }
}
