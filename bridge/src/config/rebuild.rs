//! Building a bench again from the sources that a recording or a running bench has kept.

use std::path::PathBuf;

use flatbridge_engine::Engine;
use flatbridge_files::{FileError, Source};
use flatbridge_models::Registry;
use flatbridge_record::replay::{self, Replay};
use flatbridge_record::{BenchSources, RecordingError};
use flatbridge_runtime::realtime::Partner;
use serde::{Deserialize, Serialize};

use super::Bench;

/// What the command line says in place of the file.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub board: Option<String>,
    /// The host's address. It also gives a host to a bench that has none.
    pub host: Option<String>,
    /// Those who take turns, besides any that the file names.
    pub lockstep: Vec<Partner>,
    pub seed: Option<u64>,
}

impl Bench {
    /// Builds a bench again. With `substitute`, that bench file takes the stored one's place, on the same board and
    /// with the same overrides.
    pub fn rebuild(
        sources: &BenchSources,
        substitute: Option<&Source>,
        registry: &Registry,
    ) -> Result<Self, FileError> {
        let overrides = Overrides::deserialize(&sources.overrides)
            .map_err(|error| FileError(format!("error: its stored options cannot be read: {error}")))?;
        let stored = Source::new(&sources.file_name, &sources.text).with_files(sources.files.clone());
        Self::parse_on(substitute.unwrap_or(&stored), Some(&sources.board), &overrides, registry)
    }

    /// For the layers below, which need only the engine.
    pub fn load_engine(source: &Source, registry: &Registry) -> Result<Engine, FileError> {
        Ok(Self::parse(source, &Overrides::default(), registry)?.engine)
    }
}

/// Replays a recording with these models.
pub fn replay(
    paths: &[PathBuf],
    options: &replay::Options,
    registry: &Registry,
) -> Result<Replay, RecordingError> {
    replay::replay(paths, options, &|sources, substitute| {
        Bench::rebuild(sources, substitute, registry).map(|bench| (bench.engine, bench.settings.faults))
    })
}
