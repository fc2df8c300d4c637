//! Building a bench again from the sources that a recording or a running bench has kept.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flatbridge_engine::{Engine, Layout, Reload, UnitLayout};
use flatbridge_files::{FileError, Source};
use flatbridge_models::Registry;
use flatbridge_record::replay::{self, Replay};
use flatbridge_record::{BenchSources, FaultTexts, RecordingError};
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
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tuned: Tunings,
    /// The one board of a testbed that is played here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub played_as: Option<String>,
    /// For a board that joins a running testbed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_tick: Option<u64>,
}

/// Parameters as they were typed, by `unit.key` in lower case.
pub type Tunings = BTreeMap<String, String>;

impl Overrides {
    pub fn of(sources: &BenchSources) -> Result<Self, FileError> {
        Self::deserialize(&sources.overrides)
            .map_err(|error| FileError(format!("error: its stored options cannot be read: {error}")))
    }

    /// `sources` with these parameters changed too.
    pub fn tune(sources: &BenchSources, more: &Tunings) -> Result<BenchSources, FileError> {
        let mut overrides = Self::of(sources)?;
        overrides.tuned.extend(more.clone());
        Ok(BenchSources { overrides: serde_json::json!(overrides), ..sources.clone() })
    }
}

impl Bench {
    /// Builds a bench again. With `substitute`, that bench file takes the stored one's place, on the same board and
    /// with the same overrides.
    pub fn rebuild(
        sources: &BenchSources,
        substitute: Option<&Source>,
        registry: &Registry,
    ) -> Result<Self, FileError> {
        let overrides = Overrides::of(sources)?;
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
    replay::replay(paths, options, &Builder { registry, pinned: None })
}

/// Builds a replay's benches.
pub struct Builder<'a> {
    pub registry: &'a Registry,
    /// With a substitute bench file: a unit, and the tunings that it has throughout in place of the recorded ones.
    pub pinned: Option<(&'a str, Tunings)>,
}

impl Builder<'_> {
    fn sources(&self, stored: &BenchSources, substitute: Option<&Source>) -> Result<BenchSources, FileError> {
        let Some((unit, tuned)) = self.pinned.as_ref().filter(|_| substitute.is_some()) else {
            return Ok(stored.clone());
        };
        let (mut overrides, prefix) = (Overrides::of(stored)?, format!("{}.", unit.to_lowercase()));
        overrides.tuned.retain(|name, _| !name.starts_with(&prefix));
        overrides.tuned.extend(tuned.clone().into_iter().filter(|(name, _)| name.starts_with(&prefix)));
        Ok(BenchSources { overrides: serde_json::json!(overrides), ..stored.clone() })
    }
}

/// A replay has only what the recorded programs said, which shows nothing of others.
fn check_programs(substitute: &Layout, recorded: &Layout) -> Result<(), FileError> {
    let identity = |unit: &UnitLayout| {
        unit.program.as_ref().map(|it| (it.description.clone(), serde_json::json!(it.interface)))
    };
    match substitute
        .units
        .iter()
        .zip(&recorded.units)
        .find(|(new, old)| new.program.is_some() && identity(new) != identity(old))
    {
        None => Ok(()),
        Some((unit, _)) => Err(FileError(format!(
            "error: `{}` has another program or other parameters than were recorded, and a replay runs no program",
            unit.name
        ))),
    }
}

impl replay::Loader for Builder<'_> {
    fn load(
        &self,
        sources: &BenchSources,
        substitute: Option<&Source>,
    ) -> Result<(Engine, FaultTexts), FileError> {
        let bench = Bench::rebuild(&self.sources(sources, substitute)?, substitute, self.registry)?;
        if substitute.is_some() && bench.engine.layout().units.iter().any(|unit| unit.program.is_some()) {
            check_programs(
                bench.engine.layout(),
                Bench::rebuild(sources, None, self.registry)?.engine.layout(),
            )?;
        }
        Ok((bench.engine, bench.settings.faults))
    }

    fn reload(
        &self,
        from: &BenchSources,
        to: &BenchSources,
        substitute: Option<&Source>,
    ) -> Result<Reload, FileError> {
        let [from, to] = [self.sources(from, substitute)?, self.sources(to, substitute)?];
        Ok(super::prepare_reload(&from, &to, substitute, self.registry)?.reload)
    }
}
