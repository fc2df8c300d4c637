//! `save` and `restore`.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flatbridge_engine::{Engine, UnitId, View};
use flatbridge_record::{Checkpoint, EventNote, write_atomically};
use serde::Serialize;

use super::faults::Faults;
use super::swap::Swaps;
use super::{BenchInfo, EventLog, Link, Report, ShellError};
use crate::config::Bench;

const MAX_NAME_LEN: usize = 64;

/// Refuses a name that could lead out of the run folder, since anyone who reaches the shell may choose it.
pub fn check_name(name: &str) -> Result<&str, ShellError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    match is_plain && name.len() <= MAX_NAME_LEN && !name.starts_with(['.', '-']) {
        true => Ok(name.strip_suffix(".checkpoint").unwrap_or(name)),
        false => Err(ShellError::usage(format!(
            "`{name}` cannot be a name; use up to {MAX_NAME_LEN} letters, digits, `_`, `-` and `.`"
        ))),
    }
}

/// Runs file work on a thread of its own, so that the shell goes on meanwhile.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Box<dyn Error + Send + Sync>> + Send + 'static,
) -> Result<T, Box<dyn Error + Send + Sync>> {
    tokio::task::spawn_blocking(work).await?
}

pub struct Checkpoints {
    info: Arc<BenchInfo>,
    link: Link,
    log: Arc<EventLog>,
    swaps: Arc<Swaps>,
    faults: Arc<Faults>,
    /// Numbers the restores, so that the recorder can pair each mark on the tape with its checkpoint.
    restores: AtomicU64,
}

#[derive(Serialize)]
pub struct CheckpointReport {
    file: String,
    time: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip)]
    action: Action,
}

enum Action {
    Saved,
    Replaced,
    Restored { name: String },
}

impl Report for CheckpointReport {
    fn text(&self) -> String {
        let Self { file, time, warnings, action } = self;
        let headline = match action {
            Action::Saved => format!("saved {file} at {time:.3} s"),
            Action::Replaced => format!("replaced {file} at {time:.3} s"),
            Action::Restored { name } => format!("restored {name}: the time is {time:.3} s"),
        };
        warnings.iter().fold(headline, |text, warning| format!("{text}\nWARNING: {warning}"))
    }
}

impl Checkpoints {
    pub fn new(
        info: Arc<BenchInfo>,
        link: Link,
        log: Arc<EventLog>,
        swaps: Arc<Swaps>,
        faults: Arc<Faults>,
    ) -> Self {
        Self { info, link, log, swaps, faults, restores: AtomicU64::new(0) }
    }

    fn path_of(&self, name: &str) -> Result<PathBuf, ShellError> {
        Ok(self.info.state_folder.join(format!("{}.checkpoint", check_name(name)?)))
    }

    pub async fn save(&self, name: &str, group: Option<u32>) -> Result<CheckpointReport, ShellError> {
        let (path, _guard) = (self.path_of(name)?, self.swaps.lock().await);
        let mut checkpoint =
            Checkpoint::new(&self.info.layout, self.link.capture().await?, self.log.journal().fault_texts());
        checkpoint.group = group;
        let report = CheckpointReport {
            file: path.to_string_lossy().into(),
            time: checkpoint.snapshot.time.seconds(),
            warnings: Vec::new(),
            action: if path.exists() { Action::Replaced } else { Action::Saved },
        };
        let written = off_thread(move || Ok(write_atomically(&path, &checkpoint.encode())?)).await;
        written.map_err(|cause| ShellError::failed(format!("cannot write {}: {cause}", report.file)))?;
        Ok(report)
    }

    pub(super) fn check_may_go_back(&self, is_forced: bool) -> Result<(), ShellError> {
        self.info.settings.real_ports().filter(|_| !is_forced).map_or(Ok(()), |names| {
            Err(ShellError::failed(format!(
                "real hardware cannot go back in time, and these ports are real: {names}; add --force to do it anyway"
            )))
        })
    }

    /// The engine that a checkpoint gives, the checkpoint, and its file. Nothing changes yet.
    async fn prepare(&self, name: &str) -> Result<(Engine, Checkpoint, String), ShellError> {
        let path =
            if name.contains('/') { self.info.settings.folder.join(name) } else { self.path_of(name)? };
        let (info, file) = (self.info.clone(), path.to_string_lossy().into_owned());
        let prepared = off_thread(move || {
            let mut checkpoint = Checkpoint::read(&path)?;
            let fresh = Bench::rebuild(&info.loaded().sources, None, &info.settings.registry)
                .map_err(|error| error.to_string())?;
            Ok((checkpoint.restore(fresh.engine)?, checkpoint))
        });
        let (engine, checkpoint) =
            prepared.await.map_err(|cause| ShellError::failed(format!("cannot restore {file}: {cause}")))?;
        Ok((engine, checkpoint, file))
    }

    /// It fails as `restore` would, so that a testbed can try every board before any goes back.
    pub(super) async fn group_of(&self, name: &str) -> Result<Option<u32>, ShellError> {
        let (engine, checkpoint, _) = self.prepare(check_name(name)?).await?;
        if self.info.settings.real_ports().is_some() {
            check_real_units(&self.link.observe().await?.view, &engine)?;
        }
        Ok(checkpoint.group)
    }

    pub async fn restore(&self, name: &str, is_forced: bool) -> Result<CheckpointReport, ShellError> {
        self.check_may_go_back(is_forced)?;
        // A reload must not come between building the engine and taking it up.
        let _guard = self.swaps.lock().await;
        let (engine, checkpoint, file) = self.prepare(name).await?;

        let _guard = self.faults.lock().await;
        if self.info.settings.real_ports().is_some() {
            check_real_units(&self.link.observe().await?.view, &engine)?;
        }
        let (time, serial) = (engine.now(), self.restores.fetch_add(1, Ordering::Relaxed));
        self.log.journal().rename_faults(checkpoint.faults.clone());
        if let Some(recorder) = self.log.recorder() {
            recorder.expect_restore(serial, checkpoint);
        }
        self.link.replace_engine(engine, serial).await?;
        let action = Action::Restored { name: name.into() };
        let mut report = CheckpointReport { file, time: time.seconds(), warnings: Vec::new(), action };
        self.log.add(time, EventNote { kind: "restore".into(), text: report.text() });
        let units = self.link.observe().await?.view.units;
        let in_doubt = units.iter().zip(&self.info.layout.units).filter(|(status, _)| status.is_unconfirmed);
        report
            .warnings
            .extend(in_doubt.map(|(_, unit)| format!("the real {} may still be running.", unit.name)));
        report.warnings.extend(self.swaps.store_current_modes().await);
        Ok(report)
    }
}

/// Refuses a restore that would change which units are real: only a swap hands a bus over safely.
fn check_real_units(View { units, .. }: &View, saved: &Engine) -> Result<(), ShellError> {
    if let Some((_, unit)) = saved.layout().units.entries().find(|&(unit, _)| saved.is_commanding(unit)) {
        let name = &unit.name;
        return Err(ShellError::failed(format!(
            "that was saved in mid-swap, and would command the real {name} again"
        )));
    }
    let differs =
        |&unit: &UnitId| units[unit].mode.is_real() != saved.mode(unit).is_real() || units[unit].is_swapping;
    let Some(unit) = units.ids().find(|unit| saved.layout().units[*unit].is_device() && differs(unit)) else {
        return Ok(());
    };
    let (name, mode) = (&saved.layout().units[unit].name, saved.mode(unit).name());
    Err(ShellError::failed(format!("`{name}` was {mode} when that was saved; first `swap {name} {mode}`")))
}
