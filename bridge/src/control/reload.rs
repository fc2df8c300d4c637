//! `tune` and `reload`.

use std::sync::Arc;

use flatbridge_engine::{Layout, UnitId};
use flatbridge_files::{FileError, Source};
use flatbridge_models::suggest::advice;
use flatbridge_record::{BenchSources, EventNote};
use serde::Serialize;

use super::hub::Loaded;
use super::swap::Swaps;
use super::{BenchInfo, EventLog, Link, Report, ShellError};
use crate::config::{Bench, Fingerprint, Overrides, PreparedReload, Tunings, prepare_reload};

pub struct Reloader {
    info: Arc<BenchInfo>,
    link: Link,
    log: Arc<EventLog>,
    swaps: Arc<Swaps>,
}

#[derive(Serialize)]
pub struct Reloaded {
    /// The units that have a new model.
    units: Vec<String>,
    notes: Vec<String>,
}

impl Report for Reloaded {
    fn text(&self) -> String {
        let headline = match &self.units[..] {
            [] => "no unit has changed".into(),
            units => format!("changed {}", units.join(", ")),
        };
        self.notes.iter().fold(headline, |text, note| format!("{text}\nnote: {note}"))
    }
}

fn failed(FileError(text): FileError) -> ShellError {
    ShellError::failed(text.strip_prefix("error: ").unwrap_or(&text))
}

fn read_again(info: &BenchInfo, now: &BenchSources) -> Result<BenchSources, FileError> {
    let source = Source::read(&info.settings.folder.join(&now.file_name))?;
    let overrides = Overrides { tuned: Tunings::new(), ..Overrides::of(now)? };
    Ok(Bench::parse(&source, &overrides, &info.settings.registry)?.settings.sources)
}

/// What `tune` changes, once it is known to name a unit.
pub fn read_tuning(layout: &Layout, parameter: &str, value: &str) -> Result<Tunings, ShellError> {
    let names = || layout.units.iter().filter(|unit| unit.twin_of.is_none()).map(|unit| unit.name.as_str());
    match parameter.split_once('.') {
        None => {
            Err(ShellError::usage(format!("`{parameter}` names no parameter; write it like wheel.inertia")))
        }
        Some((unit, _)) if !names().any(|name| name.eq_ignore_ascii_case(unit)) => {
            Err(ShellError::failed(format!("there is no unit `{unit}`; {}", advice(unit, names()))))
        }
        Some((_, key)) if key.to_lowercase().starts_with("tolerance") => {
            Err(ShellError::usage("a tolerance cannot be tuned; edit the bench file, and `reload`"))
        }
        Some(_) => Ok([(parameter.to_lowercase(), value.into())].into()),
    }
}

impl Reloader {
    pub fn new(info: Arc<BenchInfo>, link: Link, log: Arc<EventLog>, swaps: Arc<Swaps>) -> Self {
        Self { info, link, log, swaps }
    }

    pub async fn tune(&self, parameter: &str, value: &str) -> Result<Reloaded, ShellError> {
        let tuning = read_tuning(&self.info.layout, parameter, value)?;
        let outcome = self.change(false, move |_, now| Overrides::tune(now, &tuning)).await;
        // The loader's diagnostic points into the bench file, which does not hold this value.
        outcome.map_err(|error| match FileError(error.to_string()).cause_and_fix() {
            Some((cause, fix)) => ShellError::failed(format!("{cause}; {fix}")),
            None => error,
        })
    }

    pub async fn reload(&self) -> Result<Reloaded, ShellError> {
        if self.info.settings.is_unplugged {
            return Err(ShellError::failed("a replay's bench has no files to read again; use `tune`"));
        }
        let tuned = Overrides::of(&self.info.loaded().sources).map_err(failed)?.tuned;
        let mut report = self.change(true, read_again).await?;
        report
            .notes
            .extend(tuned.keys().map(|name| format!("`{name}` was tuned, and is now as the file has it")));
        Ok(report)
    }

    /// Of the files as `reload` would read them.
    pub(super) async fn fingerprint(&self) -> Result<Fingerprint, ShellError> {
        let info = self.info.clone();
        let sources = tokio::task::spawn_blocking(move || read_again(&info, &info.loaded().sources)).await;
        Ok(Fingerprint::of(&sources.map_err(|_| ShellError::Stopped)?.map_err(failed)?))
    }

    /// With `restarts_all` every program starts again, since it may read files that the bench knows nothing of.
    async fn change(
        &self,
        restarts_all: bool,
        edit: impl FnOnce(&BenchInfo, &BenchSources) -> Result<BenchSources, FileError> + Send + 'static,
    ) -> Result<Reloaded, ShellError> {
        // This lock also keeps two changes, or a change and a restore, from starting out from the same sources.
        let (_guard, info) = (self.swaps.lock().await, self.info.clone());
        let prepare = move || {
            let now = info.loaded();
            let next = edit(&info, &now.sources)?;
            let prepared = prepare_reload(&now.sources, &next, None, &info.settings.registry)?;
            let is_needed = |unit: &UnitId| {
                restarts_all || prepared.units.contains(unit) || !info.programs.is_running(*unit)
            };
            let started =
                info.programs.start(&prepared.layout, prepared.layout.units.ids().filter(is_needed))?;
            Ok((prepared, next, started))
        };
        let prepared = tokio::task::spawn_blocking(prepare).await.map_err(|_| ShellError::Stopped)?;
        let (PreparedReload { reload, layout, units }, sources, started) = prepared.map_err(failed)?;
        units.iter().try_for_each(|&unit| self.check_wires(unit))?;
        let (connections, processes): (_, Vec<_>) =
            started.into_iter().map(|it| ((it.unit, Some(it.connection)), (it.unit, it.process))).unzip();
        let reload = self.link.reload(Box::new(reload), connections).await?;
        let statuses = self.link.observe().await?.view.units;
        let describe = |&(unit, _): &(UnitId, _)| match (&layout.units[unit].name, statuses[unit].has_failed)
        {
            (name, true) => format!(
                "`{name}` is still dead, since its model has not changed; `fault add {name} reset` revives it"
            ),
            (name, false) => format!(
                "`{name}` has a new process but keeps its state, so attributes that `__init__` sets change only at a reset"
            ),
        };
        let restarted: Vec<_> = processes.iter().map(describe).collect();
        processes.into_iter().for_each(|(unit, process)| self.info.programs.keep(unit, process));
        self.info.programs.forget_restarts();

        let name = |unit: &UnitId| layout.units[*unit].name.clone();
        let kept =
            reload.starts.iter().filter(|start| !start.is_taken && !layout.is_twin_signal(start.signal));
        let kept = kept.map(|start| {
            format!(
                "`{}` would start at another value, but keeps its present one",
                layout.signals[start.signal.0].name
            )
        });
        let deferred = reload.deferred.iter().map(|unit| {
            format!("some of this acts only when `{}` next boots, or when the bench next starts", name(unit))
        });
        let report = Reloaded {
            units: units.iter().map(name).collect(),
            notes: kept.chain(deferred).chain(restarted).collect(),
        };
        if let Some(recorder) = self.log.recorder() {
            recorder.note_sources(sources.clone());
        }
        self.info.replace_loaded(Loaded { layout, sources });
        self.log.add(self.link.now(), EventNote { kind: "reload".into(), text: report.text() });
        Ok(report)
    }

    /// Front ends, target drivers and pollers were given their part of a model when the bench started.
    fn check_wires(&self, unit: UnitId) -> Result<(), ShellError> {
        let (unit, ports) = (&self.info.layout.units[unit], &self.info.settings.ports);
        let own =
            unit.links.iter().map(|link| link.port).chain(unit.real.as_ref().and_then(|real| real.port));
        match own
            .map(|port| &ports[port])
            .find(|port| port.bus.kind.is_clocked() && port.backing.device().is_some())
        {
            None => Ok(()),
            Some(port) => Err(ShellError::failed(format!(
                "`{}` is on the real {} port `{}`, so a change to it needs a restart; nothing has changed",
                unit.name,
                port.bus.kind.name(),
                port.name
            ))),
        }
    }
}
