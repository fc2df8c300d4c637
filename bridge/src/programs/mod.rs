//! The processes of the models that are programs, such as those in Python.

mod process;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use flatbridge_engine::{Layout, UnitId};
use flatbridge_files::device::program;
use flatbridge_files::text::printable;
use flatbridge_files::{FileError, Source};
use flatbridge_models::program::PROTOCOL;
use flatbridge_record::sync::lock;
use flatbridge_runtime::programs::Connection;
use serde_json::json;

pub use self::process::Process;

/// A program that keeps ending is left alone after so many starts, until a reload.
const MAX_RESTARTS: usize = 10;

/// Runs the program at `path` for its description, and adds what that borrows.
pub fn describe(path: &Path, folder: &Path) -> Result<String, FileError> {
    let (.., description) = Process::start(path, folder)?;
    program::complete(&Source::new(path, &description))
}

/// A program that is named on the command line.
pub fn read(path: &Path) -> Result<Source, FileError> {
    Ok(Source::new(path, &describe(path, path.parent().unwrap_or(Path::new("")))?))
}

/// A program that is ready for calls.
pub struct Started {
    pub unit: UnitId,
    pub process: Process,
    pub connection: Box<Connection>,
}

pub struct Programs {
    /// The bench file's folder. A bench that was built from a recording has none, and runs no program.
    folder: Option<PathBuf>,
    running: Mutex<HashMap<UnitId, Process>>,
    restarts: Mutex<HashMap<UnitId, usize>>,
}

impl Programs {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, running: Mutex::default(), restarts: Mutex::default() }
    }

    /// Starts the programs of those of these units that have one. This blocks.
    pub fn start(
        &self,
        layout: &Layout,
        units: impl Iterator<Item = UnitId>,
    ) -> Result<Vec<Started>, FileError> {
        let mut all = Vec::new();
        for (unit, plan) in units.map(|unit| (unit, &layout.units[unit])) {
            let (Some(folder), Some(spec), None) = (&self.folder, &plan.program, plan.twin_of) else {
                continue;
            };
            let path = folder.join(&spec.file);
            let (mut process, socket, description) = Process::start(&path, folder)?;
            if Source::new(&path, &description).text != spec.description {
                let cause = "error: it describes itself otherwise than when the bench was read";
                let fix = "`reload` if it was edited; otherwise make its description the same each time";
                return Err(FileError(printable(&format!("{}: {cause}\n  fix: {fix}", path.display()))));
            }
            let mut start = json!(spec.interface);
            (start["protocol"], start["unit"], start["seed"]) =
                (PROTOCOL.into(), json!(plan.name), layout.seed.into());
            process.set_up(&socket, &plan.name, start.to_string().as_bytes())?;
            all.push(Started { unit, process, connection: Connection::new(socket, spec.max_call_len) });
        }
        Ok(all)
    }

    pub fn restart(&self, layout: &Layout, unit: UnitId) -> Result<Started, FileError> {
        let count = *lock(&self.restarts).entry(unit).and_modify(|count| *count += 1).or_insert(1);
        let started =
            if count <= MAX_RESTARTS { self.start(layout, [unit].into_iter())?.pop() } else { None };
        let name = &layout.units[unit].name;
        started.ok_or_else(|| FileError(format!("warning: the program of {name} has ended {count} times")))
    }

    pub fn forget_restarts(&self) {
        lock(&self.restarts).clear();
    }

    /// Keeps the process, and ends the unit's former one.
    pub fn keep(&self, unit: UnitId, process: Process) {
        lock(&self.running).insert(unit, process);
    }

    pub fn take(&self, unit: UnitId) -> Option<Process> {
        lock(&self.running).remove(&unit)
    }

    pub fn is_running(&self, unit: UnitId) -> bool {
        lock(&self.running).contains_key(&unit)
    }
}
