//! What each file of a recording says about itself. An export needs nothing else, so any release can make one.

use std::collections::BTreeMap;
use std::time::SystemTime;

use flatbridge_engine::Layout;
use flatbridge_models::schema::Schema;
use flatbridge_models::{SignalKind, Time};
use serde::{Deserialize, Serialize};

use super::RecordConfig;
use crate::SegmentError;
use crate::tape::Entry;

pub const FORMAT: u32 = 2;
pub const WRITTEN_BY: &str = concat!("flatbridge ", env!("CARGO_PKG_VERSION"));

/// The names of the attachments, and of the metadata that ends a file which was closed.
pub const MANIFEST: &str = "manifest.json";
pub const CHECKPOINT: &str = "checkpoint";
/// A checkpoint from within a file, from which its tape can be replayed too.
pub const KEYFRAME: &str = "keyframe";
pub const END: &str = "flatbridge.end";
/// The name of the metadata in a file that was closed while its run went on.
pub const CONTINUED: &str = "flatbridge.continued";

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub written_by: String,
    pub machine: String,
    pub bench: String,
    pub board: String,
    pub seed: u64,
    /// When the run began, by the wall clock, in Unix nanoseconds. It also tells one run from another.
    pub began: u64,
    /// The file's number within its run, from 1.
    pub part: u32,
    pub opening: Opening,
    pub sample_ticks: u64,
    pub signals: Vec<SignalInfo>,
    pub ports: Vec<PortInfo>,
    /// The layout of the tape's entries. Format 1 does not say.
    #[serde(default)]
    pub tape: Option<Schema>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub testbed: Option<TestbedInfo>,
    #[serde(rename = "recipe")]
    pub sources: BenchSources,
}

/// Which part of a testbed a recording is of.
#[derive(Clone, Serialize, Deserialize)]
pub struct TestbedInfo {
    /// The same on every board of one run.
    pub session: u32,
    pub board: String,
    /// The lead is the first.
    pub boards: Vec<String>,
}

impl TestbedInfo {
    pub fn is_lead(&self) -> bool {
        self.boards.first() == Some(&self.board)
    }
}

/// All that went into a bench, so that it can be built again when its files have changed or gone.
#[derive(Clone, Serialize, Deserialize)]
pub struct BenchSources {
    pub file_name: String,
    pub text: String,
    /// What the command line said in place of the file. Only the loader reads it.
    pub overrides: serde_json::Value,
    /// The board's profile.
    pub board: String,
    /// The text of each file that the bench names, under that name.
    pub files: BTreeMap<String, String>,
}

/// How a reload changed a bench's sources. The tape holds it as JSON.
#[derive(Serialize, Deserialize)]
struct Edit {
    text: Option<String>,
    overrides: serde_json::Value,
    files: BTreeMap<String, String>,
}

impl BenchSources {
    /// What [`edited`](Self::edited) needs to turn these sources into `next`.
    pub fn edit_to(&self, next: &Self) -> String {
        let files = next.files.clone().into_iter().filter(|(name, text)| self.files.get(name) != Some(text));
        let text = Some(next.text.clone()).filter(|text| *text != self.text);
        serde_json::json!(Edit { text, overrides: next.overrides.clone(), files: files.collect() })
            .to_string()
    }

    pub fn edited(&self, edit: &str) -> Option<Self> {
        let (Edit { text, overrides, files }, mut next) = (serde_json::from_str(edit).ok()?, self.clone());
        next.files.extend(files);
        Some(Self { text: text.unwrap_or(next.text), overrides, ..next })
    }
}

/// What a manifest says of a run, beyond its engine.
pub struct RunInfo {
    pub bench: String,
    pub board: String,
    pub sources: BenchSources,
    pub testbed: Option<TestbedInfo>,
}

/// Why a file begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    Start,
    /// The previous file was full.
    Rotation,
    Restore,
    Gap {
        since: Time,
        cause: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SignalInfo {
    pub name: String,
    pub unit: String,
    /// The words that an enumerated signal's values stand for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PortInfo {
    pub name: String,
    pub kind: String,
}

impl Manifest {
    pub fn new(config: &RecordConfig, run: RunInfo, layout: &Layout) -> Self {
        let signal = |id: &flatbridge_models::SignalId| {
            let spec = &layout.signals[id.0];
            let words = if let SignalKind::Choice(words) = &spec.kind { words.clone() } else { Vec::new() };
            SignalInfo { name: spec.name.clone(), unit: spec.unit.clone(), words }
        };
        let ports = layout
            .ports
            .iter()
            .map(|port| PortInfo { name: port.name.clone(), kind: port.bus.kind.name().into() });
        Self {
            format: FORMAT,
            written_by: WRITTEN_BY.into(),
            machine: std::env::consts::ARCH.into(),
            bench: run.bench,
            board: run.board,
            seed: layout.seed,
            began: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            part: 0,
            opening: Opening::Start,
            sample_ticks: config.every,
            signals: config.signals.iter().map(signal).collect(),
            ports: ports.collect(),
            tape: Schema::of::<Entry>(),
            testbed: run.testbed,
            sources: run.sources,
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, SegmentError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        match serde_json::from_slice(json) {
            Ok(Version { format }) if format > FORMAT => Err(SegmentError::LaterFormat(format)),
            _ => Ok(serde_json::from_slice(json)?),
        }
    }

    /// For viewers, which show metadata but not attachments.
    pub fn headline(&self) -> [(&'static str, String); 5] {
        [
            ("format", self.format.to_string()),
            ("bench", self.bench.clone()),
            ("board", self.board.clone()),
            ("seed", self.seed.to_string()),
            ("part", self.part.to_string()),
        ]
    }
}
