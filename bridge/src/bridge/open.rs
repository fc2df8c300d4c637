//! Opening what a bench needs before its first tick: its run folder, stored state, ports and sockets.

use std::path::Path;

use flatbridge_engine::{Command, Engine, Layout, Outcome};
use flatbridge_files::text::warn;
use flatbridge_record::{MemoryFileError, MemoryFiles, StoredModes, StoredUnit};
use flatbridge_runtime::exec::{ExecServer, Manifest};
use flatbridge_runtime::front_end::{self, FrontEnd, Session};
use flatbridge_runtime::mirror::Mirror;
use flatbridge_runtime::ports::{self, Controller, Driver, Options, PortConfig};
use flatbridge_runtime::realtime::{LockstepServer, LoopConfig, monotonic};
use flatbridge_runtime::run_folder::{self, EXEC_SOCKET, LOCKSTEP_SOCKET, RunFolder};
use flatbridge_runtime::testbed::Testbed;

use crate::cli::Failure;
use crate::config::{Settings, plan_refusal};
use crate::control::{SerialShell, explain};
use crate::testbed::Network;

pub fn folder(settings: &Settings, folder: Option<&Path>) -> Result<RunFolder, Failure> {
    let path = folder.map_or_else(|| RunFolder::default_path(&settings.name), |path| Ok(path.into()))?;
    let folder = RunFolder::claim(&path)
        .map_err(|error| Failure::failed(format!("cannot use the run folder {}: {error}", path.display())))?;

    folder.keep_bench(&settings.sources.text)?;
    Ok(folder)
}

/// Gives `engine` the memories and modes that the last run left, if the bench keeps them.
pub fn stored_state(
    settings: &Settings,
    engine: &mut Engine,
    folder: &RunFolder,
) -> Result<(StoredModes, MemoryFiles), Failure> {
    let stored_modes = StoredModes::new(&folder.state(), engine);
    let mut memory_files = MemoryFiles::default();
    if settings.is_persistent {
        let opened = match settings.copies_memories {
            true => MemoryFiles::open_copies(engine, &settings.folder, &folder.path),
            false => MemoryFiles::open(engine, &settings.folder, &folder.state()),
        };
        memory_files = opened.map_err(|error| cannot_keep_memory(error, folder))?;
        resume_modes(&stored_modes, engine)?;
    }

    Ok((stored_modes, memory_files))
}

/// The service sees all but its own folders as read-only. Status 2 keeps systemd from trying again for ever.
fn cannot_keep_memory(error: MemoryFileError, folder: &RunFolder) -> Failure {
    let state = folder.state();
    if state != folder.path && error.cause.kind() == std::io::ErrorKind::ReadOnlyFilesystem {
        Failure::usage(format!("{error}; the service can write only under {}", state.display()))
    } else {
        Failure::failed(error)
    }
}

pub fn drivers(
    settings: &Settings,
    layout: &Layout,
    folder: &RunFolder,
) -> Result<Vec<Box<dyn Driver>>, Failure> {
    let mut drivers = Vec::new();
    for (index, port) in settings.ports.entries() {
        let refused = |error| cannot_open(port, folder, &error);
        drivers.push(
            ports::open(port, layout, index, &folder.ports(), settings.scheduling.priority)
                .map_err(refused)?,
        );
        // A controller is opened only when it is used, so try it now to fail at the start.
        if let (Options::SpiController { .. } | Options::I2cController, Some(device)) =
            (&port.options, port.backing.device())
        {
            Controller::open(port, Path::new(device)).map_err(refused)?;
        }
    }
    Ok(drivers)
}

pub fn shell(settings: &Settings, folder: &RunFolder) -> Result<SerialShell, Failure> {
    SerialShell::open(&settings.shell, &folder.ports()).map_err(|error| {
        Failure::failed(format!(
            "cannot open the shell's port {}: {error}",
            settings.shell.device.as_deref().unwrap_or("")
        ))
    })
}

/// The loop's configuration, with the front ends and the sockets of the host, of lockstep and of the testbed open.
pub fn loop_config(
    settings: &Settings,
    engine: &Engine,
    folder: &RunFolder,
    network: Option<&Network>,
) -> Result<LoopConfig, Failure> {
    let layout = engine.layout();
    let mut plan =
        LoopConfig { overrun: settings.overrun, lockstep: settings.lockstep, ..LoopConfig::default() };
    if let Some(config) = &settings.mirror {
        let from = config.listen.as_ref().map_or(String::new(), |address| format!(" from {address}"));
        let refuse = |error| {
            Failure::failed(format!("cannot open the link to the host at {}{from}: {error}", config.peer))
        };
        plan.mirror = Some(Mirror::open(config, &settings.name, layout).map_err(refuse)?);
    }
    if let (Some(network), Some(config), Some(boards)) = (network, &settings.testbed, &layout.testbed) {
        plan.testbed =
            Some(Testbed::new(network.packets.try_clone()?, boards, config.policy, config.session));
    }
    if let Some(lockstep) =
        settings.lockstep.filter(|lockstep| lockstep.with_flight && !settings.is_follower())
    {
        plan.lockstep_server = Some(LockstepServer::new(
            run_folder::listen(&folder.path.join(LOCKSTEP_SOCKET))?,
            lockstep.slice,
        ));
    }
    for (index, config) in settings.front_ends_in_use() {
        let stream = front_end::open(&config.device).map_err(|error| {
            let cause = ports::explain(&error);
            Failure::failed(format!("cannot open front end `{}` at {}: {cause}", config.name, config.device))
        })?;
        let session = Session::new(index, &settings.ports, engine, (monotonic().0 >> 10) as u16)
            .map_err(|(unit, error)| Failure::failed(plan_refusal(&layout.units[unit].name, error).0))?;
        plan.front_ends.push(FrontEnd { stream: Some(stream), session });
    }
    Ok(plan)
}

pub fn exec_server(settings: &Settings, folder: &RunFolder) -> std::io::Result<ExecServer> {
    let is_in_lockstep = settings.lockstep.is_some_and(|lockstep| lockstep.with_flight);
    let manifest = Manifest { is_in_lockstep, ..settings.manifest.clone() };
    ExecServer::new(run_folder::listen(&folder.path.join(EXEC_SOCKET))?, manifest, settings.flight_power)
}

fn resume_modes(stored: &StoredModes, engine: &mut Engine) -> Result<(), Failure> {
    let (layout, path) = (engine.layout().clone(), stored.path.display());
    let unreadable = |error| {
        Failure::failed(format!(
            "cannot read {path}: {error}; check that no real unit is live, then remove the file"
        ))
    };
    for (unit, &StoredUnit { mode, is_live }) in stored.load(&layout).map_err(unreadable)?.entries() {
        let name = &layout.units[unit].name;
        if layout.units[unit].remote.is_some() {
            continue;
        }
        if is_live && !mode.is_real() {
            engine.execute(Command::Doubt { unit, outcome: Outcome::NotSent }, &mut ()).ok();
            warn(&format!(
                "warning: the real {name} was never confirmed at rest, and may still be running; `swap {name} {}` tells it again, and removing {path} forgets it",
                mode.name()
            ));
        }
        if mode == engine.mode(unit) {
            continue;
        }
        engine.execute(Command::Resume { unit, mode }, &mut ()).map_err(|error| {
            Failure::failed(format!(
                "`{name}` was left {} in {path}, but {}",
                mode.name(),
                explain(&layout, error)
            ))
        })?;
        warn(&format!(
            "note: `{name}` is {}, as it was left; remove {path} to go by the bench file",
            mode.name()
        ));
    }
    // Rewrites the file, so that a stored mode which an edit of the bench has overridden cannot come back later.
    let units = StoredUnit::all(&layout, layout.units.ids().map(|unit| engine.status(unit)));
    match stored.store(&layout, &units) {
        Err(error) if stored.path.exists() => return Err(error.into()),
        Err(error) => warn(&format!("warning: cannot store the modes in {path}: {error}")),
        Ok(()) => {}
    }
    Ok(())
}

pub fn cannot_open(port: &PortConfig, folder: &RunFolder, error: &std::io::Error) -> Failure {
    let place = ports::location(port, &folder.ports());
    Failure::failed(format!(
        "cannot open port `{}` at {}: {}",
        port.name,
        place.display(),
        ports::explain(error)
    ))
}
