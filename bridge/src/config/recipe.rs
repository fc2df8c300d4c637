//! All that went into a bench, so that the same one can be built again when its files have changed or gone.

use std::collections::BTreeMap;

use flatbridge_models::Registry;
use serde::{Deserialize, Serialize};

use super::{Bench, FileError, Source};
use crate::realtime::Partner;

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

#[derive(Clone, Serialize, Deserialize)]
pub struct BenchSources {
    pub file_name: String,
    pub text: String,
    pub overrides: Overrides,
    /// The board's profile.
    pub board: String,
    /// The text of each file that the bench names, under that name.
    pub files: BTreeMap<String, String>,
}

impl BenchSources {
    pub fn build(&self, registry: &Registry) -> Result<Bench, FileError> {
        self.build_from(&Source::new(&self.file_name, &self.text).with_files(self.files.clone()), registry)
    }

    /// Another bench file, on the same board and with the same overrides.
    pub fn build_from(&self, source: &Source, registry: &Registry) -> Result<Bench, FileError> {
        Bench::parse_on(source, Some(&self.board), &self.overrides, registry)
    }
}
