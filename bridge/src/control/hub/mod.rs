//! The control thread's end of the link to the real-time thread, shared among all sessions.

mod requests;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flatbridge_engine::{Event, HostPhase, Layout, Mode, PortId, TransferData, UnitId, View};
use flatbridge_files::text::warn;
use flatbridge_models::Time;
use flatbridge_record::{EventNote, Journal, Note, Recorder, StoredModes};
use flatbridge_runtime::ports::{self, Driver, Lost};
use flatbridge_runtime::realtime::link::{
    BenchEvent, ControlEnd, MAX_IN_FLIGHT, Notification, Request, Response, Shared, Traffic,
};
use flatbridge_runtime::realtime::{Disconnect, Grants, LoopEvent, Partner, Timing};
use flatbridge_runtime::sys;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, Notify, broadcast, mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use super::ShellError;
use super::checks::Checks;
use super::poller::poll_real_unit;
use crate::config::Settings;

const REOPEN_INTERVAL: Duration = Duration::from_millis(100);
/// How far a monitor may fall behind before it misses traffic.
const MONITOR_BACKLOG: usize = 2048;
/// Writes that may be waiting for one real unit on SPI or I2C.
const WRITE_BACKLOG: usize = 1024;

const TIMING_INTERVAL: Duration = Duration::from_secs(1);

type Ask = (Request, oneshot::Sender<Response>);

/// A running bench, as commands see it.
pub type Handle = Arc<Hub>;

/// What a bench has besides its loop.
pub struct Surroundings {
    pub ports_folder: PathBuf,
    pub state_folder: PathBuf,
    pub stored_modes: StoredModes,
    pub journal: Arc<Journal>,
    pub recorder: Option<Recorder>,
}

pub struct Hub {
    pub settings: Settings,
    pub layout: Arc<Layout>,
    pub grants: Grants,
    pub ports_folder: PathBuf,
    /// Where checkpoints go.
    pub state_folder: PathBuf,
    pub shared: Arc<Shared>,
    pub journal: Arc<Journal>,
    pub checks: Checks,
    pub recorder: Option<Recorder>,
    /// The first time that the flight software went from the lockstep without `leave`.
    pub desertion: OnceLock<String>,
    /// Held while a fault is added, so that its id can be foretold.
    pub fault_turn: Mutex<()>,
    restores: AtomicU64,
    /// Held for the length of a swap, so that the stored modes stay in step.
    pub swaps: Mutex<()>,
    stored_modes: StoredModes,
    asks: mpsc::Sender<Ask>,
    traffic: broadcast::Sender<Arc<Traffic>>,
    /// Since the last reset, and since the start.
    timing: Mutex<[Timing; 2]>,
    /// Tells the relay that the loop has ended, and hears when it has passed on all that was left.
    ending: Notify,
    relay: Mutex<Option<JoinHandle<()>>>,
}

impl Hub {
    pub fn start(
        settings: Settings,
        layout: Arc<Layout>,
        grants: Grants,
        surroundings: Surroundings,
        link: ControlEnd,
    ) -> io::Result<Handle> {
        let Surroundings { ports_folder, state_folder, stored_modes, journal, recorder } = surroundings;
        let (asks, incoming) = mpsc::channel(MAX_IN_FLIGHT);
        let (shared, traffic) = (link.shared.clone(), broadcast::Sender::new(MONITOR_BACKLOG));
        let bell = sys::awaitable(shared.control_waker.0.as_fd())?;
        let hub = Arc::new(Self {
            settings,
            layout,
            grants,
            ports_folder,
            shared,
            asks,
            traffic,
            timing: Mutex::default(),
            ending: Notify::new(),
            relay: Mutex::default(),
            journal,
            recorder,
            state_folder,
            checks: Checks::default(),
            desertion: OnceLock::new(),
            fault_turn: Mutex::default(),
            restores: AtomicU64::new(0),
            swaps: Mutex::default(),
            stored_modes,
        });
        tokio::spawn(hub.clone().record_timing());
        let relay = tokio::spawn(hub.clone().relay(link, bell, incoming));
        hub.relay.try_lock().map(|mut slot| *slot = Some(relay)).ok();
        Ok(hub)
    }

    pub fn ask_to_stop(&self) {
        self.shared.stop.store(true, Ordering::Release);
        self.shared.engine_waker.wake();
    }

    /// Once the loop has ended: passes on what it said last, such as a safe command for a unit on I2C.
    pub async fn finish(&self, last: &Timing) {
        self.ending.notify_one();
        if let Some(relay) = self.relay.lock().await.take() {
            relay.await.ok();
        }
        let whole_run = &mut self.timing.lock().await[1];
        whole_run.absorb(last);
        self.record(self.now(), Note::Timing(self.settings.budget.judge(whole_run)));
    }

    /// Waits for that to begin.
    pub async fn ended(&self) {
        self.asks.closed().await;
    }

    async fn relay(
        self: Handle,
        mut link: ControlEnd,
        bell: AsyncFd<OwnedFd>,
        mut incoming: mpsc::Receiver<Ask>,
    ) {
        let mut waiting = VecDeque::new();
        let (mut writes, mut pollers) = (HashMap::new(), JoinSet::new());
        for (unit, _) in self.layout.units.entries().filter(|(_, unit)| unit.real.is_some()) {
            let (sender, receiver) = mpsc::channel(WRITE_BACKLOG);
            writes.insert(unit, sender);
            pollers.spawn(poll_real_unit(self.clone(), unit, receiver));
        }
        loop {
            tokio::select! {
                Some((request, asker)) = incoming.recv(), if waiting.len() < MAX_IN_FLIGHT => {
                    if link.requests.push(request).is_ok() {
                        waiting.push_back(asker);
                        self.shared.engine_waker.wake();
                    }
                }
                Ok(mut ready) = bell.readable() => {
                    ready.clear_ready();
                    self.shared.control_waker.clear();
                    for _ in 0..link.events.slots() {
                        link.events.pop().map(|(time, news)| self.note(time, news, &writes)).ok();
                    }
                    while let Ok(notice) = link.notices.pop() {
                        match notice {
                            Notification::Response(answer) => _ = waiting.pop_front().map(|asker| asker.send(answer)),
                            Notification::PortLost { port, cause, driver } => _ = tokio::spawn(self.clone().reopen(port, cause, driver)),
                            Notification::Decided(probe) => self.checks.settle(&self, &probe),
                        }
                    }
                    for _ in 0..link.traffic.slots() {
                        link.traffic.pop().map(|traffic| self.traffic.send(Arc::new(traffic))).ok();
                    }
                    tokio::task::yield_now().await;
                }
                () = self.ending.notified() => break,
            }
        }
        while let Ok((time, news)) = link.events.pop() {
            self.note(time, news, &writes);
        }
        drop((waiting, incoming));
        self.checks.abandon();
        pollers.join_all().await;
    }

    fn note(
        self: &Handle,
        time: Time,
        news: BenchEvent,
        writes: &HashMap<UnitId, mpsc::Sender<TransferData>>,
    ) {
        if let BenchEvent::Engine(Event::WriteForReal { unit, bytes }) = &news {
            let is_lost = writes.get(unit).is_none_or(|writes| writes.try_send(bytes.clone()).is_err());
            self.shared.lost_events.fetch_add(is_lost.into(), Ordering::Relaxed);
            return;
        }
        let event = super::journal::describe(&self.journal, &self.layout, &news);
        if matches!(news, BenchEvent::Loop(LoopEvent::Departed(Partner::Flight, how)) if how != Disconnect::Left)
        {
            self.desertion.get_or_init(|| format!("at {:.3} s {}", time.seconds(), event.text));
        }
        match &news {
            BenchEvent::Engine(
                Event::FailedOver { .. }
                | Event::TwoResponders { .. }
                | Event::Unconfirmed { .. }
                | Event::Host(HostPhase::Quiet),
            )
            | BenchEvent::Loop(LoopEvent::Departed(..) | LoopEvent::HostRejected(_)) => {
                warn(&format!("warning: {}", event.text));
            }
            // A swap that nobody is waiting for is a failover, or was begun while time stood still. Any other stores
            // the modes itself.
            BenchEvent::Engine(Event::Swapped { .. }) if self.swaps.try_lock().is_ok() => {
                _ = tokio::spawn(self.clone().store_present_modes())
            }
            _ => {}
        }
        self.announce(time, event);
    }

    pub fn announce(&self, time: Time, event: EventNote) {
        self.record(time, Note::Event(event.clone()));
        self.journal.record(time, event);
    }

    pub fn record(&self, time: Time, note: Note) {
        if let Some(recorder) = &self.recorder {
            recorder.note(time, note);
        }
    }

    /// Bench time a moment ago.
    pub fn now(&self) -> Time {
        Time(self.shared.now.load(Ordering::Relaxed))
    }

    /// So that a recording which is cut short has a verdict too.
    async fn record_timing(self: Handle) {
        let mut recorded = None;
        while self.recorder.is_some()
            && let Ok(report) = self.judge_timing().await
        {
            if recorded.replace(report.clone()).as_ref() != Some(&report) {
                self.record(self.now(), Note::Timing(report));
            }
            tokio::time::sleep(TIMING_INTERVAL).await;
        }
    }

    async fn store_present_modes(self: Handle) {
        let _turn = self.swaps.lock().await;
        if let Err(error) = self.observe().await.and_then(|seen| self.store_modes(&seen.view, None)) {
            warn(&format!("warning: {error}"));
        }
    }

    /// Stores the modes in `view`, with one of them changed if `change` is given.
    pub fn store_modes(&self, view: &View, change: Option<(UnitId, Mode)>) -> Result<(), ShellError> {
        if !self.settings.is_persistent {
            return Ok(());
        }
        let modes = view.units.entries().map(|(unit, status)| {
            change.filter(|change| change.0 == unit).map_or(status.mode, |change| change.1)
        });
        let refuse = |error| {
            ShellError::failed(format!(
                "cannot store the modes in {}: {error}",
                self.stored_modes.path.display()
            ))
        };
        self.stored_modes.store(&self.layout, modes).map_err(refuse)
    }

    async fn reopen(self: Handle, port: PortId, cause: Lost, dead: Box<dyn Driver>) {
        let name = &self.settings.ports[port].name;
        warn(&format!("warning: port `{name}` is lost: {cause}; it will be opened again when it is back"));
        // Closing or opening a device can take long, and the shell must not wait for that.
        tokio::task::spawn_blocking(move || drop(dead)).await.ok();
        loop {
            tokio::time::sleep(REOPEN_INTERVAL).await;
            let hub = self.clone();
            let opened = tokio::task::spawn_blocking(move || {
                ports::open(
                    &hub.settings.ports[port],
                    &hub.layout,
                    port,
                    &hub.ports_folder,
                    hub.settings.scheduling.priority,
                )
            });
            if let Ok(Ok(driver)) = opened.await {
                self.ask(Request::Attach(port, driver)).await.ok();
                return warn(&format!("note: port `{name}` is back"));
            }
        }
    }

    async fn ask(&self, request: Request) -> Result<Response, ShellError> {
        let (asker, answer) = oneshot::channel();
        self.asks.send((request, asker)).await.ok();
        answer.await.map_err(|_| ShellError::Stopped)
    }

    pub fn traffic(&self) -> broadcast::Receiver<Arc<Traffic>> {
        self.traffic.subscribe()
    }
}
