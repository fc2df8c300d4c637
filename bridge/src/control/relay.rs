//! The task that owns the control thread's end of the rings. It forwards the link's requests, and hands each
//! response, event and frame from the real-time thread to the part that wants it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_engine::{Event, PortId, TransferData, UnitId};
use flatbridge_files::text::warn;
use flatbridge_models::Time;
use flatbridge_runtime::ports::{self, Driver, Lost, Stream};
use flatbridge_runtime::realtime::link::{
    BenchEvent, ControlEnd, MAX_IN_FLIGHT, Notification, Response, Shared,
};
use flatbridge_runtime::{front_end, sys};
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use super::checks::Checks;
use super::link::LinkEnd;
use super::poller::poll_real_unit;
use super::restarts::restart_program;
use super::swap::Swaps;
use super::{BenchInfo, EventLog, Link};

const REOPEN_INTERVAL: Duration = Duration::from_millis(100);
/// Writes that may be waiting for one real unit on SPI or I2C.
const WRITE_BACKLOG: usize = 1024;

pub struct Relay {
    info: Arc<BenchInfo>,
    link: Link,
    log: Arc<EventLog>,
    checks: Arc<Checks>,
    swaps: Arc<Swaps>,
    /// The callers whose requests the loop has. It answers them in this order.
    callers: VecDeque<oneshot::Sender<Response>>,
    /// The queue of each real unit's poller.
    writes: HashMap<UnitId, mpsc::Sender<TransferData>>,
}

pub struct RelayTask(Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>);

impl RelayTask {
    /// Tells the relay that the loop has ended, and waits until it has handled all that was left.
    pub async fn finish(&self) {
        if let Some((stop, task)) = self.0.lock().await.take() {
            stop.send(()).ok();
            task.await.ok();
        }
    }
}

impl Relay {
    pub fn new(
        info: Arc<BenchInfo>,
        link: Link,
        log: Arc<EventLog>,
        checks: Arc<Checks>,
        swaps: Arc<Swaps>,
    ) -> Self {
        Self { info, link, log, checks, swaps, callers: VecDeque::new(), writes: HashMap::new() }
    }

    pub fn spawn(self, rings: ControlEnd, link_end: LinkEnd) -> io::Result<RelayTask> {
        let waker = sys::awaitable(rings.shared.control_waker.0.as_fd())?;
        let (stop, stopped) = oneshot::channel();
        Ok(RelayTask(Mutex::new(Some((stop, tokio::spawn(self.run(rings, link_end, waker, stopped)))))))
    }

    async fn run(
        mut self,
        mut rings: ControlEnd,
        mut link_end: LinkEnd,
        waker: AsyncFd<OwnedFd>,
        mut stopped: oneshot::Receiver<()>,
    ) {
        let pollers = self.start_pollers();
        loop {
            tokio::select! {
                Some((request, caller)) = link_end.calls.recv(), if self.callers.len() < MAX_IN_FLIGHT => {
                    if rings.requests.push(request).is_ok() {
                        self.callers.push_back(caller);
                        rings.shared.engine_waker.wake();
                    }
                }
                Ok(mut ready) = waker.readable() => {
                    ready.clear_ready();
                    rings.shared.control_waker.clear();
                    self.drain(&mut rings, &link_end);
                    tokio::task::yield_now().await;
                }
                _ = &mut stopped => break,
            }
        }
        while let Ok((time, event)) = rings.events.pop() {
            self.handle_event(time, event, &rings.shared);
        }
        // Closing the link is what ends the pollers.
        self.callers.clear();
        drop(link_end);
        self.checks.abandon();
        pollers.join_all().await;
    }

    fn start_pollers(&mut self) -> JoinSet<Option<()>> {
        let mut pollers = JoinSet::new();
        for (unit, _) in self.info.layout.units.entries().filter(|(_, unit)| unit.real.is_some()) {
            let (sender, receiver) = mpsc::channel(WRITE_BACKLOG);
            self.writes.insert(unit, sender);
            pollers.spawn(poll_real_unit(self.info.clone(), self.link.clone(), unit, receiver));
        }
        pollers
    }

    /// Takes only the events and traffic that are there already, so that a fast loop cannot starve other tasks.
    fn drain(&mut self, rings: &mut ControlEnd, link_end: &LinkEnd) {
        for _ in 0..rings.events.slots() {
            if let Ok((time, event)) = rings.events.pop() {
                self.handle_event(time, event, &rings.shared);
            }
        }
        while let Ok(notification) = rings.notifications.pop() {
            match notification {
                Notification::Response(response) => {
                    if let Some(caller) = self.callers.pop_front() {
                        caller.send(response).ok();
                    }
                }
                Notification::PortLost { port, cause, driver } => {
                    tokio::spawn(reopen(self.info.clone(), self.link.clone(), port, cause, driver));
                }
                Notification::FrontEndLost { index, stream } => {
                    tokio::spawn(reopen_front_end(self.info.clone(), self.link.clone(), index, stream));
                }
                Notification::ProgramLost { unit, connection } => {
                    let parts = (self.info.clone(), self.link.clone(), self.log.clone(), self.swaps.clone());
                    tokio::spawn(restart_program(parts, unit, connection));
                }
                Notification::Decided(probe) => self.checks.settle(&probe, &self.log),
            }
        }
        for _ in 0..rings.traffic.slots() {
            if let Ok(traffic) = rings.traffic.pop() {
                link_end.traffic.send(Arc::new(traffic)).ok();
            }
        }
    }

    fn handle_event(&self, time: Time, event: BenchEvent, shared: &Shared) {
        if let BenchEvent::Engine(Event::WriteForReal { unit, bytes }) = event {
            let is_lost = self.writes.get(&unit).is_none_or(|writes| writes.try_send(bytes).is_err());
            shared.lost_events.fetch_add(is_lost.into(), Ordering::Relaxed);
            return;
        }
        if let BenchEvent::Engine(Event::Swapped { unit, .. }) = event {
            self.swaps.on_swapped(unit);
        }
        self.log.report(&self.info, time, &event);
    }
}

/// Closes what is `dead`, and tries to open it again until that succeeds.
async fn open_again<T: Send + 'static>(
    dead: T,
    info: &Arc<BenchInfo>,
    open: impl Fn(&BenchInfo) -> io::Result<T> + Copy + Send + 'static,
) -> T {
    // Closing or opening a device can take long, and the shell must not wait for that.
    tokio::task::spawn_blocking(move || drop(dead)).await.ok();
    loop {
        tokio::time::sleep(REOPEN_INTERVAL).await;
        let info = info.clone();
        if let Ok(Ok(opened)) = tokio::task::spawn_blocking(move || open(&info)).await {
            return opened;
        }
    }
}

async fn reopen(info: Arc<BenchInfo>, link: Link, port: PortId, cause: Lost, dead: Box<dyn Driver>) {
    let name = &info.settings.ports[port].name;
    warn(&format!("warning: port `{name}` is lost: {cause}; it will be opened again when it is back"));
    let open = move |BenchInfo { settings, layout, ports_folder, .. }: &BenchInfo| {
        ports::open(&settings.ports[port], layout, port, ports_folder, settings.scheduling.priority)
    };
    link.attach(port, open_again(dead, &info, open).await).await.ok();
    warn(&format!("note: port `{name}` is back"));
}

async fn reopen_front_end(info: Arc<BenchInfo>, link: Link, index: usize, dead: Box<Stream>) {
    let open = move |info: &BenchInfo| front_end::open(&info.settings.front_ends[index].device);
    link.attach_front_end(index, open_again(dead, &info, open).await).await.ok();
}
