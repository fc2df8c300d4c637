//! A running bench: its ports, its real-time thread and its control services.

mod open;
#[cfg(feature = "rpi")]
mod tachometers;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use flatbridge_engine::{Engine, LEAD, Outcome, PerUnit, UnitId};
use flatbridge_files::text::{duration, warn};
use flatbridge_models::Time;
use flatbridge_record::replay::Playback;
use flatbridge_record::{EventNote, Journal, MemoryFiles, Recorder, StoredUnit, describe_outcome};
use flatbridge_runtime::realtime::history::History;
use flatbridge_runtime::realtime::{Disconnect, Loop, LoopConfig, Pace, Speed, StopReason, Timing, link};
use flatbridge_runtime::run_folder::RunFolder;
use futures_util::future::select_all;
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::cli::Failure;
use crate::config::Bench;
use crate::control::{
    BenchInfo, EventLog, Handle, Hub, Link, Loaded, departure, serve_lead, serve_socket, shadow_verdicts,
};
use crate::ground::Ground;
use crate::programs::Programs;
use crate::testbed::{Incoming, Message, Network};

const PAGE_WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// Unoptimized code makes many copies of a model's state as it hands that to a twin.
const REALTIME_STACK: usize = if cfg!(debug_assertions) { 4 << 20 } else { 512 << 10 };

/// Why the loop ended, its last timing figures, the units as it left them, and its verdicts on the shadowed ones.
type LoopEnd = (StopReason, Box<Timing>, PerUnit<StoredUnit>, Vec<EventNote>);

pub struct Bridge {
    pub handle: Handle,
    thread: Option<JoinHandle<()>>,
    end: oneshot::Receiver<LoopEnd>,
    stop_signals: [Signal; 4],
    pub was_signalled: bool,
    network: Option<Network>,
    /// The last field, so that the folder is released only after the ports have closed.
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
        Self::launch(
            bench,
            folder,
            LoopConfig { until: limit.map(|it| Time::ZERO + it), pace, ..Default::default() },
            None,
        )
        .await
    }

    /// Starts a board whose lead has invited it over `network`.
    pub async fn start_follower(
        bench: Bench,
        folder: Option<&Path>,
        network: (Network, Incoming),
    ) -> Result<Self, Failure> {
        Self::launch(bench, folder, LoopConfig::default(), Some(network)).await
    }

    /// Starts a replay's copy of a bench, paused.
    pub async fn start_copy(
        bench: Bench,
        folder: &Path,
        playback: Option<Playback>,
    ) -> Result<Self, Failure> {
        let pace = Pace::new(Speed::REAL_TIME, true);
        Self::launch(bench, Some(folder), LoopConfig { pace, playback, ..Default::default() }, None).await
    }

    async fn launch(
        bench: Bench,
        folder: Option<&Path>,
        LoopConfig { until, pace, playback, .. }: LoopConfig,
        mut network: Option<(Network, Incoming)>,
    ) -> Result<Self, Failure> {
        let Bench { settings, mut engine } = bench;
        flatbridge_runtime::sys::give_back_large_blocks();
        let stop_signals = catch_signals()?;
        let folder = open::folder(&settings, folder)?;
        let (stored_modes, memory_files) = open::stored_state(&settings, &mut engine, &folder)?;
        let drivers = open::drivers(&settings, engine.layout(), &folder)?;
        #[cfg(feature = "rpi")]
        let tachometers = tachometers::open(&settings, &folder)?;
        let shell = open::shell(&settings, &folder)?;
        let listener = UnixListener::from_std(folder.listen()?)?;

        let (layout, scheduling) = (engine.layout().clone(), settings.scheduling);
        let (control_end, engine_end) = link::pair()?;
        let is_timed = settings.lockstep.is_none() && pace.speed == Speed::REAL_TIME;
        if let Some(config) = settings.testbed.as_ref().filter(|_| network.is_none()) {
            network = Some(Network::open(config).await?);
        }
        let (network, incoming) = network.unzip();
        let plan = LoopConfig {
            until,
            pace,
            playback,
            ..open::loop_config(&settings, &engine, &folder, network.as_ref())?
        };
        let exec_server = open::exec_server(&settings, &folder)?;
        let ground = settings.ground.as_ref().map(Ground::open).transpose().map_err(Failure::failed)?;

        let programs = Programs::new((!settings.is_unplugged).then(|| settings.folder.clone()));
        let started = programs.start(&layout, layout.units.ids())?;

        // The recorder starts last, so that a start which fails leaves no recording.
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
        realtime.serve_exec_on(exec_server);
        for program in started {
            realtime.attach_program(program.unit, program.connection);
            programs.keep(program.unit, program.process);
        }
        if let Some(tape) = tape {
            realtime.record_on(tape);
        }
        let (history, history_writer) =
            settings.keeps_history.then(|| History::new(layout.signals.len())).unzip();
        if let Some(writer) = history_writer {
            realtime.keep_history_in(writer);
        }
        let ((grant, granted), (finish, end)) = (oneshot::channel(), oneshot::channel());
        let (last_writer, is_unplugged) = (memory_files.clone(), settings.is_unplugged);
        let thread = std::thread::Builder::new().name("realtime".into()).stack_size(REALTIME_STACK).spawn(
            move || {
                let grants = scheduling.request();
                let priority = grants.priority;
                grant.send(grants).ok();
                let end = realtime.run(priority);
                if !is_unplugged {
                    warn_of_unconfirmed_units(realtime.engine());
                }
                last_writer.close(realtime.engine());
                let (units, verdicts) =
                    (units_as_left(realtime.engine()), shadow_verdicts(realtime.engine()));
                finish.send((end, realtime.into_timing(), units, verdicts)).ok();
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
            loaded: Arc::new(Loaded { layout: layout.clone(), sources: settings.sources.clone() }).into(),
            settings,
            layout,
            grants,
            programs,
            history,
            ports_folder: folder.ports(),
            state_folder: folder.state(),
        };
        let outgoing = network.as_ref().map(|network| network.outgoing.clone());
        let handle =
            Hub::start(info, EventLog::new(journal, recorder), stored_modes, control_end, outgoing.clone())?;
        match outgoing.zip(incoming) {
            Some((_, incoming)) if handle.boards.is_lead() => {
                _ = tokio::spawn(handle.boards.clone().lead(incoming, handle.log.clone()))
            }
            Some((outgoing, incoming)) => _ = tokio::spawn(serve_lead(handle.clone(), outgoing, incoming)),
            None => {}
        }
        if let Some(ground) = ground {
            tokio::spawn(ground.serve(handle.clone()));
        }
        tokio::spawn(serve_socket(handle.clone(), listener));
        tokio::spawn(store_changed_pages(handle.link.clone(), memory_files));
        tokio::spawn(shell.serve(handle.clone()));
        #[cfg(feature = "rpi")]
        tokio::spawn(tachometers::follow(handle.info.layout.clone(), handle.link.clone(), tachometers));
        Ok(Self { handle, thread: Some(thread), end, stop_signals, was_signalled: false, network, folder })
    }

    /// Waits for a signal that asks it to stop.
    pub async fn signalled(&mut self) {
        any_of(&mut self.stop_signals).await;
        self.was_signalled = true;
    }

    /// Waits until a signal comes or the loop ends by itself, and until real units are released. Call it once.
    pub async fn ended(&mut self) -> Result<(), Failure> {
        let mut end = tokio::select! {
            end = &mut self.end => Some(end),
            () = any_of(&mut self.stop_signals) => None,
        };
        if end.is_none() {
            self.was_signalled = true;
            self.handle.link.request_stop();
            end = Some((&mut self.end).await);
        }
        let (end, timing, units) = match end.and_then(Result::ok) {
            Some((end, timing, units, verdicts)) => {
                for verdict in verdicts {
                    self.handle.log.add(self.handle.link.now(), verdict);
                }
                (end, timing, Some(units))
            }
            None => (StopReason::Panicked, Box::default(), None),
        };
        let layout = &self.handle.info.layout;
        // After a panic nothing is known of any real unit.
        let is_live = |&unit: &UnitId| match &units {
            Some(units) => units[unit].is_live,
            None => layout.units[unit].remote.is_none() && layout.units[unit].real.is_some(),
        };
        let unconfirmed = layout.units.ids().filter(is_live).collect();
        self.handle.finish(&timing, units).await;
        if let Some((network, testbed)) = self.network.take().zip(self.handle.info.settings.testbed.as_ref())
        {
            match self.handle.boards.is_lead() {
                true => self.handle.boards.see_off(&self.handle.log).await,
                false => {
                    network.outgoing.send(LEAD, &Message::Ended { session: testbed.session, unconfirmed })
                }
            }
            network.close().await;
        }
        match end {
            StopReason::Panicked => Err(Failure::failed("the real-time thread panicked")),
            StopReason::BoardLost { at, board } => Err(Failure::failed(format!(
                "at {:.3} s board `{}` was lost, and the bench says to stop",
                at.seconds(),
                self.handle.info.layout.board_name(board)
            ))),
            StopReason::Asked
            | StopReason::TimeUp
            | StopReason::LeadEnded
            | StopReason::Lost { how: Disconnect::Left, .. } => Ok(()),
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

/// Every real unit has been released by now, so only an unconfirmed one is live.
fn units_as_left(engine: &Engine) -> PerUnit<StoredUnit> {
    let layout = engine.layout();
    let mut units = StoredUnit::all(layout, layout.units.ids().map(|unit| engine.status(unit)));
    for (unit, stored) in units.entries_mut() {
        stored.is_live &= engine.status(unit).is_unconfirmed;
    }
    units
}

/// The last word on real units. It comes from the engine's state, since an event can be lost.
fn warn_of_unconfirmed_units(engine: &Engine) {
    for (unit, plan) in
        engine.layout().units.entries().filter(|&(unit, _)| engine.status(unit).is_unconfirmed)
    {
        warn(&format!(
            "WARNING: the bridge is ending, and the real {} may still be running: it {}",
            plan.name,
            describe_outcome(engine.status(unit).outcome.unwrap_or(Outcome::Unanswered))
        ));
    }
}

pub async fn any_of(signals: &mut [Signal]) {
    select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}

/// Returns the signals that stop the bench.
pub fn catch_signals() -> std::io::Result<[Signal; 4]> {
    let stop_signals = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
        signal(SignalKind::quit())?,
    ];
    // With SIGXFSZ caught, a limit on file size is an error that the recorder reports, and does not kill the process.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    Ok(stop_signals)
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

impl Drop for Bridge {
    fn drop(&mut self) {
        self.handle.link.request_stop();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
        if let Some(recorder) = self.handle.log.recorder() {
            recorder.close();
        }
    }
}
