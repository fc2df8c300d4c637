//! Modes that outlive the process, so that a restarted bridge never talks over a live unit, or forgets one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use flatbridge_engine::{Engine, Layout, Mode, PerUnit, UnitLayout, UnitStatus};
use serde::{Deserialize, Serialize};

use crate::write_atomically;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    units: BTreeMap<String, Swap>,
    /// Units whose real counterpart has not been confirmed at rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    live: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Swap {
    mode: String,
    /// What the bench file said. If that has been edited since, the edit wins.
    instead_of: String,
}

#[derive(Clone, Copy)]
pub struct StoredUnit {
    pub mode: Mode,
    pub is_live: bool,
}

impl StoredUnit {
    pub fn all<'a>(layout: &Layout, statuses: impl IntoIterator<Item = &'a UnitStatus>) -> PerUnit<Self> {
        let stored = |(unit, status): (&UnitLayout, &UnitStatus)| Self {
            mode: status.mode,
            is_live: unit.real.as_ref().is_some_and(|real| real.may_outlive_bridge(status)),
        };
        layout.units.iter().zip(statuses).map(stored).collect()
    }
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

    pub fn load(&self, layout: &Layout) -> io::Result<PerUnit<StoredUnit>> {
        let mut units: PerUnit<_> =
            self.in_bench_file.iter().map(|&mode| StoredUnit { mode, is_live: false }).collect();
        let contents: Contents = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(units),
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
        for (unit, mode) in contents.units.iter().filter_map(swap) {
            units[unit].mode = mode;
        }
        for unit in contents.live.iter().filter_map(|name| layout.find_unit(name)) {
            units[unit].is_live = layout.units[unit].real.is_some();
        }
        Ok(units)
    }

    /// No file is made while there is nothing to put in it.
    pub fn store(&self, layout: &Layout, units: &PerUnit<StoredUnit>) -> io::Result<()> {
        let mut contents = Contents { format: FORMAT, units: BTreeMap::new(), live: Vec::new() };
        for (id, unit) in layout.units.entries().filter(|(_, unit)| unit.real.is_some()) {
            let (StoredUnit { mode, is_live }, original) = (units[id], self.in_bench_file[id]);
            if mode != original {
                let swap = Swap { mode: mode.name().into(), instead_of: original.name().into() };
                contents.units.insert(unit.name.clone(), swap);
            }
            contents.live.extend(is_live.then(|| unit.name.clone()));
        }
        if contents.units.is_empty() && contents.live.is_empty() && !self.path.exists() {
            return Ok(());
        }
        let text = serde_json::to_vec_pretty(&contents)?;
        if fs::read(&self.path).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        write_atomically(&self.path, &text)
    }
}
