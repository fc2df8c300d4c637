//! A bench brought to life: its ports, its real-time thread and its control services.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use flatbridge_models::Time;
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::cli::Failure;
use crate::config::{Backing, Bench};
use crate::control::{Handle, Hub, SerialShell, serve_socket};
use crate::ports;
use crate::realtime::{End, Loop, link};
use crate::run_folder::RunFolder;
use crate::text::{duration, warn};

const REALTIME_STACK: usize = 1 << 20;

pub struct Bridge {
    pub handle: Handle,
    thread: Option<JoinHandle<()>>,
    end: oneshot::Receiver<End>,
    stop_signals: [Signal; 3],
    /// Last, so that it is given up only when the ports have closed.
    pub folder: RunFolder,
}

impl Bridge {
    /// Opens everything and starts ticking, for `limit` of bench time if given.
    pub async fn start(
        bench: Bench,
        folder: Option<&Path>,
        limit: Option<Duration>,
    ) -> Result<Self, Failure> {
        let Bench { settings, engine } = bench;
        let stop_signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        let path = folder.map_or_else(|| RunFolder::default_path(&settings.name), |path| Ok(path.into()))?;
        let folder = RunFolder::claim(&path).map_err(|error| {
            Failure::failed(format!("cannot use the run folder {}: {error}", path.display()))
        })?;

        let mut drivers = Vec::new();
        for port in &settings.ports {
            let place = match &port.backing {
                Backing::Device(device) => device.clone(),
                Backing::Virtual { .. } => folder.ports().join(&port.name).display().to_string(),
            };
            let refused =
                |error| Failure::failed(format!("cannot open port `{}` at {place}: {error}", port.name));
            drivers.push(ports::open(port, &folder.ports()).map_err(refused)?);
        }
        let shell = SerialShell::open(&settings.shell, &folder.ports()).map_err(|error| {
            Failure::failed(format!(
                "cannot open the shell's port {}: {error}",
                settings.shell.device.as_deref().unwrap_or("")
            ))
        })?;
        let listener = UnixListener::from_std(folder.listen()?)?;

        let (layout, scheduling) = (engine.layout().clone(), settings.scheduling);
        let (control_end, engine_end) = link::pair()?;
        let mut realtime =
            Loop::new(engine, drivers, engine_end, settings.overrun, limit.map(|limit| Time::ZERO + limit));
        let ((grant, granted), (finish, end)) = (oneshot::channel(), oneshot::channel());
        let thread = std::thread::Builder::new().name("realtime".into()).stack_size(REALTIME_STACK).spawn(
            move || {
                grant.send(scheduling.request()).ok();
                finish.send(realtime.run()).ok();
            },
        )?;
        let grants = granted.await.unwrap_or_default();
        if !grants.missing.is_empty() {
            warn(&format!(
                "note: timing will be looser, since this was not granted:\n  {}",
                grants.missing.join("\n  ")
            ));
        }

        let handle = Hub::start(settings, layout, grants, folder.ports(), control_end)?;
        tokio::spawn(serve_socket(handle.clone(), listener));
        tokio::spawn(shell.serve(handle.clone()));
        Ok(Self { handle, thread: Some(thread), end, stop_signals, folder })
    }

    /// Waits until a signal comes or the loop ends by itself. Once it has returned, drop the bridge.
    pub async fn ended(&mut self) -> Result<(), Failure> {
        let [interrupt, terminate, hang_up] = &mut self.stop_signals;
        let end = tokio::select! {
            end = &mut self.end => end.map_err(|_| Failure::failed("the real-time thread panicked"))?,
            _ = interrupt.recv() => End::Asked,
            _ = terminate.recv() => End::Asked,
            _ = hang_up.recv() => End::Asked,
        };
        match end {
            End::Asked | End::TimeUp => Ok(()),
            End::Overrun { at, lateness } => Err(Failure::failed(format!(
                "overrun: the tick at {:.3} s was {} late, and the bench says to stop",
                at.seconds(),
                duration(lateness)
            ))),
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.handle.shared.stop.store(true, Ordering::Release);
        self.handle.shared.engine_bell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
