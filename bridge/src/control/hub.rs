//! The control thread's end of the link to the real-time thread, shared among all sessions.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::Time;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, Notify, broadcast, mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use super::poller::poll_real_unit;
use super::{Journal, Refusal, explain};
use crate::config::Settings;
use crate::engine::{Happening, HostPhase, Layout, Mode, Order, ShadowReport, Transferred, View};
use crate::memory_files::Page;
use crate::ports::{self, Driver, Lost};
use crate::realtime::link::{
    Answer, ControlEnd, MOST_IN_FLIGHT, News, Notice, Observation, Request, Shared, Traffic,
};
use crate::realtime::{Alarm, Grants, TimeOrder, Timing};
use crate::stored_modes::StoredModes;
use crate::sys;
use crate::text::warn;

const REOPEN_INTERVAL: Duration = Duration::from_millis(100);
/// How far a monitor may fall behind before it misses traffic.
const MONITOR_BACKLOG: usize = 2048;
/// Writes that may be waiting for one real unit on SPI or I2C.
const WRITE_BACKLOG: usize = 1024;

/// Few enough that copying them takes no noticeable part of a tick.
const PAGES_AT_ONCE: usize = 16;

type Ask = (Request, oneshot::Sender<Answer>);

/// A running bench, as commands see it.
pub type Handle = Arc<Hub>;

pub struct Hub {
    pub settings: Settings,
    pub layout: Arc<Layout>,
    pub grants: Grants,
    pub ports_folder: PathBuf,
    pub shared: Arc<Shared>,
    pub journal: Journal,
    /// Held for the length of a swap, so that the stored modes stay in step.
    pub swaps: Mutex<()>,
    stored_modes: StoredModes,
    asks: mpsc::Sender<Ask>,
    traffic: broadcast::Sender<Arc<Traffic>>,
    timing: Mutex<Timing>,
    /// Tells the relay that the loop has ended, and hears when it has passed on all that was left.
    ending: Notify,
    relay: Mutex<Option<JoinHandle<()>>>,
}

impl Hub {
    pub fn start(
        settings: Settings,
        layout: Arc<Layout>,
        grants: Grants,
        ports_folder: PathBuf,
        stored_modes: StoredModes,
        link: ControlEnd,
    ) -> io::Result<Handle> {
        let (asks, incoming) = mpsc::channel(MOST_IN_FLIGHT);
        let (shared, traffic) = (link.shared.clone(), broadcast::Sender::new(MONITOR_BACKLOG));
        let bell = sys::awaitable(shared.control_bell.0.as_fd())?;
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
            journal: Journal::default(),
            swaps: Mutex::default(),
            stored_modes,
        });
        for (id, text) in (1..).zip(&hub.settings.faults) {
            hub.journal.name_fault(id, text);
        }
        let relay = tokio::spawn(hub.clone().relay(link, bell, incoming));
        hub.relay.try_lock().map(|mut slot| *slot = Some(relay)).ok();
        Ok(hub)
    }

    /// Once the loop has ended: passes on what it said last, such as a safe command for a unit on I2C.
    pub async fn finish(&self) {
        self.ending.notify_one();
        if let Some(relay) = self.relay.lock().await.take() {
            relay.await.ok();
        }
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
        for (unit, _) in self.layout.units.iter().enumerate().filter(|(_, unit)| unit.real.is_some()) {
            let (sender, receiver) = mpsc::channel(WRITE_BACKLOG);
            writes.insert(unit, sender);
            pollers.spawn(poll_real_unit(self.clone(), unit, receiver));
        }
        loop {
            tokio::select! {
                Some((request, asker)) = incoming.recv(), if waiting.len() < MOST_IN_FLIGHT => {
                    if link.requests.push(request).is_ok() {
                        waiting.push_back(asker);
                        self.shared.engine_bell.ring();
                    }
                }
                Ok(mut ready) = bell.readable() => {
                    ready.clear_ready();
                    self.shared.control_bell.silence();
                    for _ in 0..link.happenings.slots() {
                        link.happenings.pop().map(|(time, news)| self.note(time, news, &writes)).ok();
                    }
                    while let Ok(notice) = link.notices.pop() {
                        match notice {
                            Notice::Answer(answer) => _ = waiting.pop_front().map(|asker| asker.send(answer)),
                            Notice::PortLost { port, cause, driver } => _ = tokio::spawn(self.clone().reopen(port, cause, driver)),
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
        while let Ok((time, news)) = link.happenings.pop() {
            self.note(time, news, &writes);
        }
        drop((waiting, incoming));
        pollers.join_all().await;
    }

    fn note(self: &Handle, time: Time, news: News, writes: &HashMap<usize, mpsc::Sender<Transferred>>) {
        match &news {
            News::Engine(Happening::WriteForReal { unit, bytes }) => {
                let is_lost = writes.get(unit).is_none_or(|writes| writes.try_send(bytes.clone()).is_err());
                self.shared.lost_happenings.fetch_add(is_lost.into(), std::sync::atomic::Ordering::Relaxed);
                return;
            }
            News::Engine(
                Happening::FailedOver { .. }
                | Happening::TwoResponders { .. }
                | Happening::Unconfirmed { .. }
                | Happening::Host(HostPhase::Quiet),
            )
            | News::Loop(Alarm::Departed(..) | Alarm::HostRejected(_)) => {
                warn(&format!("warning: {}", self.journal.describe(&self.layout, &news).1));
            }
            // A swap that nobody is waiting for is a failover, or was begun while time stood still. Any other stores
            // the modes itself.
            News::Engine(Happening::Swapped { .. }) if self.swaps.try_lock().is_ok() => {
                _ = tokio::spawn(self.clone().store_present_modes())
            }
            _ => {}
        }
        self.journal.record(time, news);
    }

    async fn store_present_modes(self: Handle) {
        let _turn = self.swaps.lock().await;
        if let Err(refusal) = self.observe().await.and_then(|seen| self.store_modes(&seen.view, None)) {
            warn(&format!("warning: {}", refusal.error));
        }
    }

    /// Stores the modes in `view`, with one of them changed if `change` is given.
    pub fn store_modes(&self, view: &View, change: Option<(usize, Mode)>) -> Result<(), Refusal> {
        let modes = view.units.iter().enumerate().map(|(unit, status)| {
            change.filter(|change| change.0 == unit).map_or(status.mode, |change| change.1)
        });
        let refuse = |error| {
            Refusal::failed(format!(
                "cannot store the modes in {}: {error}",
                self.stored_modes.path.display()
            ))
        };
        self.stored_modes.store(&self.layout, modes).map_err(refuse)
    }

    pub async fn shadow_report(&self, unit: usize) -> Result<Box<ShadowReport>, Refusal> {
        match self.ask(Request::Shadow(unit, Box::default())).await? {
            Answer::Shadow(report) => Ok(report),
            _ => Err(stopped()),
        }
    }

    async fn reopen(self: Handle, port: usize, cause: Lost, dead: Box<dyn Driver>) {
        let name = &self.settings.ports[port].name;
        warn(&format!("warning: port `{name}` is lost: {cause}; it will be opened again when it is back"));
        // Closing or opening a device can take long, and the shell must not wait for that.
        tokio::task::spawn_blocking(move || drop(dead)).await.ok();
        loop {
            tokio::time::sleep(REOPEN_INTERVAL).await;
            let hub = self.clone();
            let opened = tokio::task::spawn_blocking(move || {
                ports::open(&hub.settings, &hub.layout, port, &hub.ports_folder)
            });
            if let Ok(Ok(driver)) = opened.await {
                self.ask(Request::Attach(port, driver)).await.ok();
                return warn(&format!("note: port `{name}` is back"));
            }
        }
    }

    async fn ask(&self, request: Request) -> Result<Answer, Refusal> {
        let (asker, answer) = oneshot::channel();
        self.asks.send((request, asker)).await.ok();
        answer.await.map_err(|_| stopped())
    }

    pub async fn order(&self, order: Order) -> Result<u32, Refusal> {
        match self.ask(Request::Order(order)).await? {
            Answer::Obeyed(outcome) => {
                outcome.map_err(|objection| Refusal::failed(explain(&self.layout, objection)))
            }
            _ => Err(stopped()),
        }
    }

    pub async fn changed_pages(&self) -> Result<Vec<Page>, Refusal> {
        match self.ask(Request::Pages(Vec::with_capacity(PAGES_AT_ONCE))).await? {
            Answer::Pages(pages) => Ok(pages),
            _ => Err(stopped()),
        }
    }

    pub async fn steer(&self, order: TimeOrder) -> Result<(), Refusal> {
        self.ask(Request::Time(order)).await.map(drop)
    }

    pub async fn observe(&self) -> Result<Box<Observation>, Refusal> {
        match self.ask(Request::Observe(Observation::new(&self.layout))).await? {
            Answer::Observed(observation) => Ok(observation),
            _ => Err(stopped()),
        }
    }

    /// The figures since the start or the last reset.
    pub async fn timing(&self, reset: bool) -> Result<Timing, Refusal> {
        let mut total = self.timing.lock().await;
        if let Answer::Timing(recent) = self.ask(Request::TradeTiming(Box::default())).await? {
            total.absorb(&recent);
        }
        Ok(if reset { std::mem::take(&mut total) } else { total.clone() })
    }

    pub fn traffic(&self) -> broadcast::Receiver<Arc<Traffic>> {
        self.traffic.subscribe()
    }
}

fn stopped() -> Refusal {
    Refusal::failed("the bench has stopped")
}
