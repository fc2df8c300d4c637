//! The wait-free rings between the real-time thread and the control thread.
//!
//! Each request gets one response, in order. The control side has at most [`MAX_IN_FLIGHT`] requests and [`MAX_PROBES`]
//! probes outstanding, and a port is lost only once before it is attached again, so only the rings of traffic and
//! events can overflow.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use flatbridge_engine::{
    BoardId, BoardPhase, Command, CommandResult, Endpoint, Engine, Event, Layout, Monitored, PerPort, PortId,
    Reload, ShadowReport, SnapshotBuffer, UnitId, View,
};
use flatbridge_models::{CanFrame, Damage, Direction, Frame, Time, Wire};
use flatbridge_record::Page;
use rtrb::{Consumer, Producer, RingBuffer};
use rustix::event::{EventfdFlags, eventfd};

use super::{LoopEvent, MAX_PORTS, PaceStatus, Probe, Speed, TimeCommand, Timing};
use crate::front_end::MAX_FRONT_ENDS;
use crate::ports::{Driver, Health, Lost, Stream, Watched};
use crate::programs::{Connection, MAX_PROGRAMS};
use crate::testbed::PeerStatus;

pub const MAX_IN_FLIGHT: usize = 32;
pub const MAX_PROBES: usize = 128;
const EVENT_SLOTS: usize = 1024;
const TRAFFIC_SLOTS: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "the real-time thread could not free a boxed command")]
pub enum Request {
    Command(Command),
    Time(TimeCommand),
    Observe(Box<Observation>),
    /// Swaps the loop's timing figures for these empty ones.
    SwapTiming(Box<Timing>),
    /// Fills this with changed pages, as far as it has room.
    Pages(Vec<Page>),
    Attach(PortId, Box<dyn Driver>),
    AttachFrontEnd(usize, Box<Stream>),
    /// Fills this in with a unit's report.
    Shadow(UnitId, Box<ShadowReport>),
    /// Captures the next part of a snapshot into this buffer.
    Capture(Box<SnapshotBuffer>),
    /// Replaces the engine with this one, and marks the tape with this serial number.
    Restore(Box<Engine>, u64),
    Reload(Box<Reload>, Connections),
    AttachProgram(UnitId, Box<Connection>),
    /// Arms a probe. If it drives a paused bench, `is_hurried` makes that run as fast as it can.
    Arm {
        probe: Box<Probe>,
        is_hurried: bool,
    },
    Cancel(u32),
    /// Has the lead of a testbed ask the followers for their signals now.
    Round,
}

/// New connections for the programs of reloaded units. The former ones come back in their place.
pub type Connections = Vec<(UnitId, Option<Box<Connection>>)>;

pub enum Response {
    Done,
    ProgramAttached(Option<Box<Connection>>),
    Pages(Vec<Page>),
    Executed(CommandResult),
    Observed(Box<Observation>),
    Timing(Box<Timing>),
    Shadow(Box<ShadowReport>),
    Captured {
        capture: Box<SnapshotBuffer>,
        is_done: bool,
    },
    /// Refused, since the loop is ending. An engine that was offered goes back.
    Ending(Option<Box<Engine>>),
    Replaced(Box<Engine>),
    Reloaded {
        reload: Box<Reload>,
        connections: Connections,
        is_done: bool,
    },
}

pub enum Notification {
    Response(Response),
    PortLost { port: PortId, cause: Lost, driver: Box<dyn Driver> },
    FrontEndLost { index: usize, stream: Box<Stream> },
    ProgramLost { unit: UnitId, connection: Box<Connection> },
    Decided(Box<Probe>),
}

/// What goes into the journal.
#[derive(Clone, Debug)]
pub enum BenchEvent {
    Engine(Event),
    Loop(LoopEvent),
}

pub struct Observation {
    pub view: View,
    pub pace: PaceStatus,
    pub health: PerPort<Health>,
    /// The boards that this one exchanges packets with.
    pub peers: Vec<PeerStatus>,
    /// On the wall clock: the monotonic clock's reading at bench time zero, in seconds.
    pub epoch: Option<f64>,
    /// Calls to the heap by the real-time thread since it began to tick.
    pub heap_calls: u64,
}

impl Observation {
    /// Whether `board` is another one, and is not heard.
    pub fn is_away(&self, board: Option<BoardId>) -> bool {
        self.peers.iter().any(|peer| Some(peer.board) == board && peer.phase != BoardPhase::Connected)
    }

    pub fn new(layout: &Layout) -> Box<Self> {
        Box::new(Self {
            view: View::new(layout),
            pace: PaceStatus {
                speed: Speed::REAL_TIME,
                is_paused: false,
                is_stepping: false,
                waiting_for: None,
            },
            health: Vec::with_capacity(layout.ports.len()).into(),
            peers: Vec::with_capacity(layout.testbed.as_ref().map_or(0, |testbed| testbed.boards.len())),
            epoch: None,
            heap_calls: 0,
        })
    }
}

/// A copy of something that crossed a port.
#[derive(Clone)]
pub struct Traffic {
    pub time: Time,
    pub port: PortId,
    pub direction: Direction,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Bytes { bytes: Frame, is_foreign: bool },
    Can { frame: CanFrame, is_foreign: bool },
    Frame { channel: usize, endpoint: Option<Endpoint>, bytes: Frame, damage: Option<Damage> },
}

impl From<Monitored<'_>> for Content {
    fn from(seen: Monitored) -> Self {
        let is_foreign = matches!(seen, Monitored::Foreign(_));
        match seen {
            Monitored::Wire(wire) | Monitored::Foreign(wire) => match wire {
                Wire::Bytes(bytes) => Self::Bytes { bytes: bytes.into(), is_foreign },
                Wire::Can(frame) => Self::Can { frame: frame.clone(), is_foreign },
            },
            Monitored::Frame { channel, endpoint, bytes, damage } => {
                Self::Frame { channel, endpoint, bytes: bytes.into(), damage }
            }
        }
    }
}

/// How many monitors want a port's traffic.
#[derive(Default)]
pub struct MonitorCounts {
    pub decoded: AtomicU32,
    pub raw: AtomicU32,
}

pub struct Shared {
    pub stop: AtomicBool,
    /// Bench time at the end of the latest pass.
    pub now: AtomicU64,
    pub monitors: [MonitorCounts; MAX_PORTS],
    /// How much traffic was dropped because its ring was full.
    pub lost_traffic: AtomicU64,
    pub lost_events: AtomicU64,
    pub engine_waker: Waker,
    pub control_waker: Waker,
}

/// Wakes the other thread.
pub struct Waker(pub Watched<OwnedFd>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Watched::new(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?)))
    }

    pub fn wake(&self) {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }

    pub fn clear(&self) {
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }
}

pub struct ControlEnd {
    pub shared: Arc<Shared>,
    pub requests: Producer<Request>,
    pub notifications: Consumer<Notification>,
    pub traffic: Consumer<Traffic>,
    pub events: Consumer<(Time, BenchEvent)>,
}

pub struct EngineEnd {
    pub shared: Arc<Shared>,
    requests: Consumer<Request>,
    notifications: Producer<Notification>,
    traffic: Producer<Traffic>,
    events: Producer<(Time, BenchEvent)>,
    needs_wake: bool,
}

pub fn pair() -> io::Result<(ControlEnd, EngineEnd)> {
    let shared = Arc::new(Shared {
        stop: AtomicBool::new(false),
        now: AtomicU64::new(0),
        monitors: std::array::from_fn(|_| MonitorCounts::default()),
        lost_traffic: AtomicU64::new(0),
        lost_events: AtomicU64::new(0),
        engine_waker: Waker::new()?,
        control_waker: Waker::new()?,
    });
    let requests = RingBuffer::new(MAX_IN_FLIGHT);
    let notifications =
        RingBuffer::new(MAX_IN_FLIGHT + MAX_PORTS + MAX_FRONT_ENDS + MAX_PROGRAMS + MAX_PROBES);
    let traffic = RingBuffer::new(TRAFFIC_SLOTS);
    let events = RingBuffer::new(EVENT_SLOTS);
    Ok((
        ControlEnd {
            shared: shared.clone(),
            requests: requests.0,
            notifications: notifications.1,
            traffic: traffic.1,
            events: events.1,
        },
        EngineEnd {
            shared,
            requests: requests.1,
            notifications: notifications.0,
            traffic: traffic.0,
            events: events.0,
            needs_wake: false,
        },
    ))
}

impl EngineEnd {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn next_request(&mut self) -> Option<Request> {
        self.requests.pop().ok()
    }

    /// The next request, if it only looks at the bench.
    pub fn next_inquiry(&mut self) -> Option<Request> {
        let looks = |next| {
            matches!(
                next,
                &Request::Observe(_) | &Request::SwapTiming(_) | &Request::Pages(_) | &Request::Shadow(..)
            )
        };
        self.requests.peek().is_ok_and(looks).then(|| self.next_request())?
    }

    pub fn notify(&mut self, notification: Notification) {
        self.notifications.push(notification).ok();
        self.needs_wake = true;
    }

    pub fn announce(&mut self, time: Time, event: BenchEvent) {
        if self.events.push((time, event)).is_err() {
            self.shared.lost_events.fetch_add(1, Ordering::Relaxed);
        }
        self.needs_wake = true;
    }

    /// Copies traffic out, if anyone is watching.
    pub fn tap(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        let monitors = &self.shared.monitors[port.0];
        let watchers = if matches!(seen, Monitored::Wire(_)) { &monitors.raw } else { &monitors.decoded };
        if watchers.load(Ordering::Relaxed) == 0 {
            return;
        }
        if self.traffic.push(Traffic { time, port, direction, content: seen.into() }).is_err() {
            self.shared.lost_traffic.fetch_add(1, Ordering::Relaxed);
        }
        self.needs_wake = true;
    }

    /// Wakes the control thread if anything was sent to it. Called once a pass, to save system calls.
    pub fn wake_if_needed(&mut self) {
        if std::mem::take(&mut self.needs_wake) {
            self.shared.control_waker.wake();
        }
    }
}
