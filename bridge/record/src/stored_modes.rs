//! Modes that outlive the process, so that a restarted bridge never talks over a live unit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use flatbridge_engine::{Engine, Layout, Mode, PerUnit, UnitId};
use serde::{Deserialize, Serialize};

use crate::write_atomically;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    units: BTreeMap<String, Swap>,
}

#[derive(Serialize, Deserialize)]
struct Swap {
    mode: String,
    /// What the bench file said. If that has been edited since, the edit wins.
    instead_of: String,
}

pub struct StoredModes {
    pub path: PathBuf,
    in_bench_file: PerUnit<Mode>,
}

impl StoredModes {
    pub fn new(folder: &Path, engine: &Engine) -> Self {
        Self {
            path: folder.join("modes.json"),
            in_bench_file: engine.layout().units.ids().map(|unit| engine.mode(unit)).collect(),
        }
    }

    /// The units that were left in another mode than the bench file gives them.
    pub fn load(&self, layout: &Layout) -> io::Result<Vec<(UnitId, Mode)>> {
        let contents: Contents = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            read => serde_json::from_slice(&read?)?,
        };
        if contents.format > FORMAT {
            return Err(io::Error::other("it is from a later flatbridge"));
        }
        let swap = |(name, swap): (&String, &Swap)| {
            let unit = layout.find_unit(name).filter(|&unit| {
                layout.units[unit].real.is_some() && self.in_bench_file[unit].name() == swap.instead_of
            })?;
            Some((unit, Mode::NAMED.into_iter().find(|mode| mode.0 == swap.mode)?.1))
        };
        Ok(contents.units.iter().filter_map(swap).collect())
    }

    pub fn store(&self, layout: &Layout, modes: impl Iterator<Item = Mode>) -> io::Result<()> {
        let swapped = layout
            .units
            .iter()
            .zip(modes.zip(&self.in_bench_file))
            .filter(|(unit, (mode, original))| unit.real.is_some() && mode != *original);
        let units = swapped.map(|(unit, (mode, original))| {
            (unit.name.clone(), Swap { mode: mode.name().into(), instead_of: original.name().into() })
        });
        let text = serde_json::to_vec_pretty(&Contents { format: FORMAT, units: units.collect() })?;
        if fs::read(&self.path).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        write_atomically(&self.path, &text)
    }
}
