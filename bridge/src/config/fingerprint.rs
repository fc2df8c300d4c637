//! Telling whether two boards have the same files, without sending them.

use std::collections::BTreeMap;

use flatbridge_files::{Diagnostics, Source, Table};
use flatbridge_record::BenchSources;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of the bench file's values, so that its comments and spacing do not count.
    bench: u32,
    files: BTreeMap<String, u32>,
}

impl Fingerprint {
    pub fn of(sources: &BenchSources) -> Self {
        let source = Source::new(&sources.file_name, &sources.text);
        let values = Table::parse(&mut Diagnostics::new(&source)).map(|table| Vec::from_iter(table.values()));
        Self {
            bench: crc32fast::hash(serde_json::json!(values.ok()).to_string().as_bytes()),
            files: sources
                .files
                .iter()
                .map(|(name, text)| (name.clone(), crc32fast::hash(text.as_bytes())))
                .collect(),
        }
    }

    /// Names the first file that differs.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.bench != other.bench {
            return Some("the bench file".into());
        }
        let mut names = self.files.keys().chain(other.files.keys());
        names.find(|&name| self.files.get(name) != other.files.get(name)).cloned()
    }
}
