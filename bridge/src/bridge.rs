//! A bench brought to life: its ports, its real-time thread and its control services.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use flatbridge_engine::{Command, Engine, Layout, PortId};
use flatbridge_files::text::{duration, warn};
use flatbridge_models::Time;
use flatbridge_record::{Journal, MemoryFiles, Recorder, StoredModes};
use flatbridge_runtime::mirror::Mirror;
use flatbridge_runtime::ports::{self, Controller, Options, PortConfig};
use flatbridge_runtime::realtime::{
    Disconnect, LockstepServer, Loop, LoopConfig, Pace, Speed, StopReason, Timing, link,
};
use flatbridge_runtime::run_folder::{self, LOCKSTEP_SOCKET, RunFolder};
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::cli::Failure;
use crate::config::{Bench, Settings};
use crate::control::{BenchInfo, EventLog, Handle, Hub, Link, SerialShell, departure, explain, serve_socket};
use crate::ground::Ground;

const PAGE_WRITE_INTERVAL: Duration = Duration::from_millis(100);
const REALTIME_STACK: usize = 512 << 10;

pub struct Bridge {
    pub handle: Handle,
    thread: Option<JoinHandle<()>>,
    end: oneshot::Receiver<(StopReason, Box<Timing>)>,
    stop_signals: [Signal; 4],
    pub was_signalled: bool,
    /// Last, so that it is given up only when the ports have closed.
    pub folder: RunFolder,
}

impl Bridge {
    /// Opens everything and starts ticking at `pace`, for `limit` of bench time if given.
    pub async fn start(
        bench: Bench,
        folder: Option<&Path>,
        limit: Option<Duration>,
        pace: Pace,
    ) -> Result<Self, Failure> {
        let Bench { settings, mut engine } = bench;
        flatbridge_runtime::sys::give_back_large_blocks();
        let stop_signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
            signal(SignalKind::quit())?,
        ];
        // A limit on the size of files is then an error that the recorder reports, and not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let path = folder.map_or_else(|| RunFolder::default_path(&settings.name), |path| Ok(path.into()))?;
        let folder = RunFolder::claim(&path).map_err(|error| {
            Failure::failed(format!("cannot use the run folder {}: {error}", path.display()))
        })?;

        folder.keep_bench(&settings.sources.text)?;
        let stored_modes = StoredModes::new(&folder.state(), &engine);
        let mut memory_files = MemoryFiles::default();
        if settings.is_persistent {
            memory_files =
                MemoryFiles::open(&mut engine, &settings.folder, &folder.state()).map_err(Failure::failed)?;
            resume_modes(&stored_modes, &mut engine)?;
        }

        let mut drivers = Vec::new();
        for (index, port) in settings.ports.entries() {
            let refused = |error| cannot_open(port, &folder, &error);
            drivers.push(
                ports::open(
                    &settings.ports[index],
                    engine.layout(),
                    index,
                    &folder.ports(),
                    settings.scheduling.priority,
                )
                .map_err(refused)?,
            );
            if let (Options::SpiController { .. } | Options::I2cController, Some(device)) =
                (&port.options, port.backing.device())
            {
                Controller::open(port, Path::new(device)).map_err(refused)?;
            }
        }
        #[cfg(feature = "rpi")]
        let tachometers = tachometers::open(&settings, &folder)?;
        let shell = SerialShell::open(&settings.shell, &folder.ports()).map_err(|error| {
            Failure::failed(format!(
                "cannot open the shell's port {}: {error}",
                settings.shell.device.as_deref().unwrap_or("")
            ))
        })?;
        let listener = UnixListener::from_std(folder.listen()?)?;

        let (layout, scheduling) = (engine.layout().clone(), settings.scheduling);
        let (control_end, engine_end) = link::pair()?;
        let is_timed = settings.lockstep.is_none() && pace.speed == Speed::REAL_TIME;
        let plan = LoopConfig {
            until: limit.map(|limit| Time::ZERO + limit),
            pace,
            ..meet_partners(&settings, &layout, &folder)?
        };
        let ground = settings.ground.as_ref().map(Ground::open).transpose().map_err(Failure::failed)?;

        // Last, so that a start which fails leaves no recording.
        let journal = Arc::new(Journal::new(settings.faults.clone()));
        let record = |config| {
            let shared = control_end.shared.clone();
            let wake_loop = move || shared.engine_waker.wake();
            Recorder::start(
                config,
                settings.run_info(),
                &mut engine,
                &folder.state(),
                journal.clone(),
                wake_loop,
            )
        };
        let (recorder, tape) = settings.record.as_ref().map(record).transpose()?.unzip();
        let mut realtime = Loop::new(engine, drivers, engine_end, plan)?;
        tape.into_iter().for_each(|tape| realtime.record_on(tape));
        let ((grant, granted), (finish, end)) = (oneshot::channel(), oneshot::channel());
        let last_writer = memory_files.clone();
        let thread = std::thread::Builder::new().name("realtime".into()).stack_size(REALTIME_STACK).spawn(
            move || {
                let grants = scheduling.request();
                let priority = grants.priority;
                grant.send(grants).ok();
                let end = realtime.run(priority);
                last_writer.close(realtime.engine());
                finish.send((end, realtime.into_timing())).ok();
            },
        )?;
        let grants = granted.await.unwrap_or_default();
        if !grants.missing.is_empty() && is_timed {
            warn(&format!(
                "note: timing will be looser, since this was not granted:\n  {}",
                grants.missing.join("\n  ")
            ));
        }

        let info = BenchInfo {
            settings,
            layout,
            grants,
            ports_folder: folder.ports(),
            state_folder: folder.state(),
        };
        let handle = Hub::start(info, EventLog::new(journal, recorder), stored_modes, control_end)?;
        ground.map(|ground| tokio::spawn(ground.serve(handle.clone())));
        tokio::spawn(serve_socket(handle.clone(), listener));
        tokio::spawn(store_changed_pages(handle.link.clone(), memory_files));
        tokio::spawn(shell.serve(handle.clone()));
        #[cfg(feature = "rpi")]
        tokio::spawn(tachometers::follow(handle.clone(), tachometers));
        Ok(Self { handle, thread: Some(thread), end, stop_signals, was_signalled: false, folder })
    }

    /// Waits until a signal comes or the loop ends by itself, and until real units are released. Call it once.
    pub async fn ended(&mut self) -> Result<(), Failure> {
        let [interrupt, terminate, hang_up, quit] = &mut self.stop_signals;
        let mut end = tokio::select! {
            end = &mut self.end => Some(end),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            _ = hang_up.recv() => None,
            _ = quit.recv() => None,
        };
        if end.is_none() {
            self.was_signalled = true;
            self.handle.link.request_stop();
            end = Some((&mut self.end).await);
        }
        let (end, timing) = end.and_then(Result::ok).unzip();
        self.handle.finish(&timing.unwrap_or_default()).await;
        match end.ok_or_else(|| Failure::failed("the real-time thread panicked"))? {
            StopReason::Asked | StopReason::TimeUp | StopReason::Lost { how: Disconnect::Left, .. } => Ok(()),
            StopReason::Lost { at, who, how } => {
                Err(Failure::failed(format!("at {:.3} s {}", at.seconds(), departure(who, how))))
            }
            StopReason::HostQuiet { at } => Err(Failure::failed(format!(
                "at {:.3} s the host was quiet, and the bench says to stop",
                at.seconds()
            ))),
            StopReason::Overrun { at, lateness } => Err(Failure::failed(format!(
                "overrun: the tick at {:.3} s was {} late, and the bench says to stop",
                at.seconds(),
                duration(lateness)
            ))),
        }
    }
}

/// Keeps the memories' files up to date for as long as the bench runs.
async fn store_changed_pages(link: Link, files: MemoryFiles) {
    while !files.is_empty()
        && let Ok(pages) = link.changed_pages().await
    {
        let (files, has_more) = (files.clone(), pages.len() == pages.capacity());
        tokio::task::spawn_blocking(move || files.write(&pages)).await.ok();
        if !has_more {
            tokio::time::sleep(PAGE_WRITE_INTERVAL).await;
        }
    }
}

/// Opens the sockets of the host and of lockstep.
fn meet_partners(settings: &Settings, layout: &Layout, folder: &RunFolder) -> Result<LoopConfig, Failure> {
    let mut plan =
        LoopConfig { overrun: settings.overrun, lockstep: settings.lockstep, ..LoopConfig::default() };
    if let Some(config) = &settings.mirror {
        let from = config.listen.as_ref().map_or(String::new(), |address| format!(" from {address}"));
        let refuse = |error| {
            Failure::failed(format!("cannot open the link to the host at {}{from}: {error}", config.peer))
        };
        plan.mirror = Some(Mirror::open(config, &settings.name, layout).map_err(refuse)?);
    }
    if let Some(lockstep) = settings.lockstep.filter(|lockstep| lockstep.with_flight) {
        plan.lockstep_server = Some(LockstepServer::new(
            run_folder::listen(&folder.path.join(LOCKSTEP_SOCKET))?,
            lockstep.slice,
        ));
    }
    Ok(plan)
}

fn resume_modes(stored: &StoredModes, engine: &mut Engine) -> Result<(), Failure> {
    let (layout, path) = (engine.layout().clone(), stored.path.display());
    let unreadable = |error| {
        Failure::failed(format!(
            "cannot read {path}: {error}; check that no real unit is live, then remove the file"
        ))
    };
    for (unit, mode) in stored.load(&layout).map_err(unreadable)? {
        let name = &layout.units[unit].name;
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
    // What the bench file has overridden must not come back if that edit is undone.
    if stored.path.exists() {
        stored.store(&layout, layout.units.ids().map(|unit| engine.mode(unit)))?;
    }
    Ok(())
}

fn cannot_open(port: &PortConfig, folder: &RunFolder, error: &std::io::Error) -> Failure {
    let place = ports::location(port, &folder.ports());
    Failure::failed(format!(
        "cannot open port `{}` at {}: {}",
        port.name,
        place.display(),
        ports::explain(error)
    ))
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.handle.link.request_stop();
        self.thread.take().map(JoinHandle::join);
        if let Some(recorder) = self.handle.log.recorder() {
            recorder.close();
        }
    }
}

#[cfg(feature = "rpi")]
mod tachometers {
    use super::*;
    use flatbridge_engine::Role;
    use flatbridge_runtime::ports::tachometer::Tachometer;

    const INTERVAL: Duration = Duration::from_millis(20);

    pub fn open(settings: &Settings, folder: &RunFolder) -> Result<Vec<(PortId, Tachometer)>, Failure> {
        let mut opened = Vec::new();
        for (index, port) in settings.ports.entries() {
            if let (Options::Tachometer { .. }, Some(device)) = (&port.options, port.backing.device()) {
                opened.push((
                    index,
                    Tachometer::open(device).map_err(|error| cannot_open(port, folder, &error))?,
                ));
            }
        }
        Ok(opened)
    }

    pub async fn follow(bench: Handle, mut tachometers: Vec<(PortId, Tachometer)>) {
        let mut has_warned = false;
        while !tachometers.is_empty()
            && let Ok(seen) = bench.link.observe().await
        {
            for (port, tachometer) in &mut tachometers {
                let layout = &bench.info.layout.ports[*port];
                if let Role::Tachometer { frequency, .. } = layout.role
                    && let Err(error) = tachometer.show(seen.view.truth[frequency.0])
                    && !std::mem::replace(&mut has_warned, true)
                {
                    warn(&format!("warning: port `{}` did not take its frequency: {error}", layout.name));
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
