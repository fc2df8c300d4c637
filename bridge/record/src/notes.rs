//! Events, commands and timing figures, as a recording holds them.

use serde::{Deserialize, Serialize};

/// What the control thread adds to a recording.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Note {
    Event(EventNote),
    Command(CommandNote),
    Timing(TimingReport),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EventNote {
    pub kind: String,
    pub text: String,
}

impl EventNote {
    /// A follower's event, as the lead of its testbed tells it.
    pub fn on_board(self, board: &str) -> Self {
        Self { text: format!("on {board}: {}", self.text), ..self }
    }

    pub fn is_of_board(&self, board: &str) -> bool {
        self.text.starts_with(&format!("on {board}: "))
    }
}

#[derive(Serialize, Deserialize)]
pub struct CommandNote {
    pub command: String,
    pub ok: bool,
    /// The reply, or why it was refused.
    pub text: String,
    /// The fault that the command added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<AddedFault>,
}

/// How the text of a command begins if it ran, and ended with a check's failure.
pub const CHECK_FAILED: &str = "a check has failed";

impl CommandNote {
    /// A failed check is no refusal. It has an event of its own, at the time when it failed.
    pub fn was_refused(&self) -> bool {
        !self.ok && !self.text.starts_with(CHECK_FAILED)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AddedFault {
    pub id: u32,
    /// As the user wrote it.
    pub text: String,
}

impl Note {
    pub fn channel(&self) -> usize {
        match self {
            Self::Event(_) => 1,
            Self::Command(_) => 2,
            Self::Timing(_) => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimingVerdict {
    Met,
    Missed,
    /// No tick went by the wall clock.
    Untimed,
}

impl TimingVerdict {
    pub fn name(self) -> &'static str {
        ["met", "missed", "untimed"][self as usize]
    }
}

/// A run so far. Times are in seconds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TimingReport {
    pub verdict: TimingVerdict,
    pub text: String,
    pub overruns: u64,
    pub lateness_p99: f64,
    pub lateness_max: f64,
    pub reply_p99: f64,
    pub reply_max: f64,
}

/// The kinds of the events that end a run with its verdict on a shadowed unit.
pub const SHADOW_MATCHES: &str = "shadow_matches";
pub const SHADOW_DEPARTS: &str = "shadow_departs";
/// The last line of such an event begins so, and names the fields that the real unit has reported.
pub const SHADOW_FIELDS: &str = "Compared: ";
