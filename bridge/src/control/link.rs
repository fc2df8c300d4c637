//! Requests to the real-time thread, as async calls. The relay carries them over the rings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use flatbridge_engine::{
    Command, Engine, EngineSnapshot, Layout, PAGES_AT_ONCE, PortId, Reload, ShadowReport, SnapshotBuffer,
    UnitId,
};
use flatbridge_models::Time;
use flatbridge_record::Page;
use flatbridge_runtime::ports::{Driver, Stream};
use flatbridge_runtime::programs::Connection;
use flatbridge_runtime::realtime::link::{
    Connections, MAX_IN_FLIGHT, Observation, Request, Response, Shared, Traffic,
};
use flatbridge_runtime::realtime::probe::Probe;
use flatbridge_runtime::realtime::{TimeCommand, Timing};
use tokio::sync::{broadcast, mpsc, oneshot};

use super::{ShellError, explain};

/// How far a monitor may fall behind before it misses traffic.
const MONITOR_BACKLOG: usize = 2048;

type Call = (Request, oneshot::Sender<Response>);

#[derive(Clone)]
pub struct Link {
    layout: Arc<Layout>,
    shared: Arc<Shared>,
    calls: mpsc::Sender<Call>,
    traffic: broadcast::Sender<Arc<Traffic>>,
}

/// The relay's end of a [`Link`]. Once it is dropped, every call fails with [`ShellError::Stopped`].
pub struct LinkEnd {
    pub calls: mpsc::Receiver<Call>,
    pub traffic: broadcast::Sender<Arc<Traffic>>,
}

/// While it lives, the real-time thread copies one port's traffic. `feed` also has what other monitors asked for.
pub struct Monitor<'a> {
    pub feed: broadcast::Receiver<Arc<Traffic>>,
    monitors: &'a AtomicU32,
}

impl Drop for Monitor<'_> {
    fn drop(&mut self) {
        self.monitors.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Link {
    pub fn new(layout: Arc<Layout>, shared: Arc<Shared>) -> (Self, LinkEnd) {
        let ((calls, incoming), traffic) =
            (mpsc::channel(MAX_IN_FLIGHT), broadcast::Sender::new(MONITOR_BACKLOG));
        (Self { layout, shared, calls, traffic: traffic.clone() }, LinkEnd { calls: incoming, traffic })
    }

    /// Bench time as the loop last published it.
    pub fn now(&self) -> Time {
        Time(self.shared.now.load(Ordering::Relaxed))
    }

    pub fn request_stop(&self) {
        self.shared.stop.store(true, Ordering::Release);
        self.shared.engine_waker.wake();
    }

    /// Waits until the loop has ended and takes no more requests.
    pub async fn closed(&self) {
        self.calls.closed().await;
    }

    /// How many events did not fit into their ring or queue.
    pub fn lost_events(&self) -> u64 {
        self.shared.lost_events.load(Ordering::Relaxed)
    }

    /// How many copies of traffic did not fit into their ring.
    pub fn lost_traffic(&self) -> u64 {
        self.shared.lost_traffic.load(Ordering::Relaxed)
    }

    pub fn monitor(&self, port: PortId, is_raw: bool) -> Monitor<'_> {
        let (feed, taps) = (self.traffic.subscribe(), &self.shared.monitors[port.0]);
        let monitors = if is_raw { &taps.raw } else { &taps.decoded };
        monitors.fetch_add(1, Ordering::Relaxed);
        Monitor { feed, monitors }
    }

    async fn call(&self, request: Request) -> Result<Response, ShellError> {
        let (caller, response) = oneshot::channel();
        self.calls.send((request, caller)).await.ok();
        response
            .await
            .ok()
            .filter(|response| !matches!(response, Response::Ending(_)))
            .ok_or(ShellError::Stopped)
    }

    /// Returns the new fault's id if the command adds one.
    pub async fn execute(&self, command: Command) -> Result<u32, ShellError> {
        match self.call(Request::Command(command)).await? {
            Response::Executed(result) => {
                result.map_err(|error| ShellError::failed(explain(&self.layout, error)))
            }
            _ => Err(ShellError::Stopped),
        }
    }

    pub async fn changed_pages(&self) -> Result<Vec<Page>, ShellError> {
        match self.call(Request::Pages(Vec::with_capacity(PAGES_AT_ONCE))).await? {
            Response::Pages(pages) => Ok(pages),
            _ => Err(ShellError::Stopped),
        }
    }

    pub async fn set_pace(&self, command: TimeCommand) -> Result<(), ShellError> {
        self.call(Request::Time(command)).await.map(drop)
    }

    pub(super) async fn request_round(&self) -> Result<(), ShellError> {
        self.call(Request::Round).await.map(drop)
    }

    pub async fn observe(&self) -> Result<Box<Observation>, ShellError> {
        match self.call(Request::Observe(Observation::new(&self.layout))).await? {
            Response::Observed(observation) => Ok(observation),
            _ => Err(ShellError::Stopped),
        }
    }

    /// Takes the figures that the loop has gathered since the last call.
    pub(super) async fn take_timing(&self) -> Result<Box<Timing>, ShellError> {
        match self.call(Request::SwapTiming(Box::default())).await? {
            Response::Timing(recent) => Ok(recent),
            _ => Err(ShellError::Stopped),
        }
    }

    pub(super) async fn attach(&self, port: PortId, driver: Box<dyn Driver>) -> Result<(), ShellError> {
        self.call(Request::Attach(port, driver)).await.map(drop)
    }

    pub(super) async fn attach_front_end(&self, index: usize, stream: Box<Stream>) -> Result<(), ShellError> {
        self.call(Request::AttachFrontEnd(index, stream)).await.map(drop)
    }

    pub(super) async fn attach_program(
        &self,
        unit: UnitId,
        connection: Box<Connection>,
    ) -> Result<(), ShellError> {
        self.call(Request::AttachProgram(unit, connection)).await.map(drop)
    }

    pub(super) async fn arm(&self, probe: Box<Probe>, is_hurried: bool) -> Result<(), ShellError> {
        self.call(Request::Arm { probe, is_hurried }).await.map(drop)
    }

    pub(super) async fn recall(&self, probe: u32) -> Result<(), ShellError> {
        self.call(Request::Cancel(probe)).await.map(drop)
    }

    pub(super) async fn capture(&self) -> Result<EngineSnapshot, ShellError> {
        let mut buffer = SnapshotBuffer::new(&self.layout);
        loop {
            let Response::Captured { capture, is_done } = self.call(Request::Capture(buffer)).await? else {
                return Err(ShellError::Stopped);
            };
            buffer = capture;
            if is_done && let Some(snapshot) = buffer.take() {
                return Ok(snapshot);
            }
        }
    }

    /// Has the loop go on with `engine`, and mark the tape with `serial`. The former engine is freed on this thread.
    pub(super) async fn replace_engine(&self, engine: Engine, serial: u64) -> Result<(), ShellError> {
        match self.call(Request::Restore(Box::new(engine), serial)).await? {
            Response::Replaced(_former) => Ok(()),
            _ => Err(ShellError::Stopped),
        }
    }

    /// What comes back holds the former models, so that they are freed on this thread.
    pub(super) async fn reload(
        &self,
        reload: Box<Reload>,
        connections: Connections,
    ) -> Result<Box<Reload>, ShellError> {
        match self.call(Request::Reload(reload, connections)).await? {
            Response::Reloaded { reload, is_done: true, .. } => Ok(reload),
            _ => Err(ShellError::failed(
                "the bench is ending, or a unit's state does not fit its new model; nothing has changed",
            )),
        }
    }

    pub(super) async fn shadow_report(&self, unit: UnitId) -> Result<Box<ShadowReport>, ShellError> {
        match self.call(Request::Shadow(unit, Box::default())).await? {
            Response::Shadow(report) => Ok(report),
            _ => Err(ShellError::Stopped),
        }
    }
}
