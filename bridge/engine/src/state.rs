//! Everything that changes while a bench runs, except the models' and framers' own state.

use std::time::Duration;

use flatbridge_models::{BusKind, Direction, Frame, PerSignal, Rng, SignalId, Signals, Time};
use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::clocked::{Deferred, OpenTransfer, Rehearsal};
use super::faults::{LiveFault, MAX_FAULTS, PortFaults, UnitFaults};
use super::host::HostState;
use super::layout::{Endpoint, Layout};
use super::lines::{Drive, MAX_PENDING_EDGES};
use super::queue::{Queue, Task};
use super::real::{Band, Outcome, RealState};
use super::unmodelled::{MAX_UNMODELLED, Unmodelled};
use super::wire_queue::WireQueue;
use crate::{PerPort, PerUnit, PortId};

pub use flatbridge_models::scheduler::{Life, TimerState};

/// Frames that may be waiting out a delay at once, in the whole bench.
pub const MAX_DELAYED: usize = 512;
/// One unit's share of those, so that a flooded unit cannot starve the rest.
pub const MAX_DELAYED_PER_UNIT: usize = 128;

/// Whether a unit is played by its model, by the real device, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Virtual,
    Real,
    /// The real unit, compared with its model.
    Shadow,
    Off,
}

impl Mode {
    pub const NAMED: [(&str, Self); 4] =
        [("virtual", Self::Virtual), ("real", Self::Real), ("shadow", Self::Shadow), ("off", Self::Off)];

    pub fn is_real(self) -> bool {
        matches!(self, Self::Real | Self::Shadow)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnitStatus {
    pub mode: Mode,
    pub life: Life,
    pub frames_in: u64,
    pub frames_out: u64,
    /// Frames with its address that came from a second responder.
    pub conflicts: u64,
    pub is_swapping: bool,
    /// Whether a safe command or a `sync` is under way.
    pub is_commanded: bool,
    /// Whether the line that cuts its power is being driven off.
    pub is_switched_off: bool,
    /// Whether a late reply to one of those is still likely.
    pub expects_late_reply: bool,
    /// Whether the real unit may not have obeyed the bridge's last command.
    pub is_unconfirmed: bool,
    /// What became of that command, unless it is still under way.
    pub outcome: Option<Outcome>,
    /// Whether the real unit is in use, but has stopped answering.
    pub is_silent: bool,
    /// Whether nothing has come from it since it became real.
    pub is_unheard: bool,
    /// Frames and actions that found a queue full.
    pub overflows: u64,
    /// Whether its program has failed, which leaves it dead.
    pub has_failed: bool,
    /// Replies that its program gave late, and turns of a timer that it missed.
    pub slow_replies: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PortCounters {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub frames_in: u64,
    pub frames_out: u64,
    /// Stretches of input that were not an intact frame.
    pub damaged: u64,
    /// Intact frames that no running unit took.
    pub unanswered: u64,
    /// Periodic frames dropped while catching up.
    pub late: u64,
    /// Output that was held back because the port was not active.
    pub muted: u64,
    /// Traffic, in either direction, that a `cut` fault stopped.
    pub severed: u64,
    /// Traffic that found its wire queue full.
    pub overflows: u64,
}

#[derive(Serialize, Deserialize)]
pub struct UnitState {
    pub status: UnitStatus,
    pub rng: Rng,
    pub timers: Vec<TimerState>,
    pub delayed: usize,
    /// Watts that the model draws above idle.
    pub load: f64,
    pub faults: UnitFaults,
    /// Whether the bridge is ending, so that no more commands may reach the real unit.
    pub is_released: bool,
    /// The SPI or I2C port whose open transfer it is taking part in.
    pub selected_on: Option<PortId>,
    /// While a front end sends its bytes.
    pub deferred: Option<Deferred>,
    pub calls: Calls,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PortState {
    pub last_heard: Time,
    pub inbound: WireQueue,
    pub outbound: WireQueue,
    pub counters: PortCounters,
    /// Wire time used in each direction since the load was last worked out.
    pub busy: [Duration; 2],
    /// For a line: the level last sensed, and the state last driven.
    pub input_level: bool,
    pub driven: Option<Drive>,
    pub pending_edges: usize,
    pub last_edge: Time,
    pub faults: PortFaults,
    pub transfer: OpenTransfer,
    pub latched_until: Option<Time>,
    /// The rate that a unit has changed a UART to.
    pub baud: Option<u32>,
}

/// How far a frame has got, and so where it goes next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FrameStage {
    /// A model's reply, before faults are applied. Every other stage is after them.
    ModelReply,
    Reply,
    Unsolicited,
    Request,
    CorruptedRequest,
}

impl FrameStage {
    pub fn of(direction: Direction, is_reply: bool) -> Self {
        match direction {
            Direction::ToUnit => Self::Request,
            Direction::FromUnit if is_reply => Self::Reply,
            Direction::FromUnit => Self::Unsolicited,
        }
    }
}

/// A frame that is waiting out a delay.
#[derive(Serialize, Deserialize)]
pub struct DelayedFrame {
    pub endpoint: Endpoint,
    pub stage: FrameStage,
    pub frame: Frame,
}

/// How this process runs the engine. No checkpoint holds it.
#[derive(Default)]
pub struct Transient {
    /// Whether this is the replay of a recording that version 1 of the engine made.
    pub has_version1_rules: bool,
    /// Whether a panic has left the models unfit for anything but resting their real units.
    pub are_models_frozen: bool,
    /// Only a bench with SPI or I2C has one.
    pub rehearsal: Option<Rehearsal>,
}

pub struct State {
    pub now: Time,
    pub ticks: u64,
    pub queue: Queue,
    pub signals: Signals,
    pub units: PerUnit<UnitState>,
    pub ports: PerPort<PortState>,
    pub delayed: Vec<Option<DelayedFrame>>,
    pub load_since: Time,

    pub reals: PerUnit<RealState>,
    /// For each signal: what a real unit last said that it was, and when.
    pub observed: PerSignal<Option<(f64, Time)>>,
    /// For each signal of a twin: its range over the last two spans of the time tolerance.
    pub bands: PerSignal<[Band; 2]>,
    /// In the order added.
    pub faults: Vec<LiveFault>,
    pub faults_added: u32,
    /// Whether driving an output line was put off because the engine was behind.
    pub has_deferred_lines: bool,
    pub host: HostState,
    /// What has been reported as not simulated.
    pub unmodelled: Vec<Unmodelled>,
    pub transient: Transient,
}

impl State {
    pub fn new(layout: &Layout, modes: &[Mode]) -> Self {
        let units = layout.units.iter().zip(modes).map(|(unit, &mode)| UnitState {
            status: UnitStatus {
                mode,
                life: Life::Unpowered,
                frames_in: 0,
                frames_out: 0,
                conflicts: 0,
                is_swapping: false,
                is_commanded: false,
                is_switched_off: false,
                expects_late_reply: false,
                is_unconfirmed: false,
                outcome: None,
                is_silent: false,
                is_unheard: false,
                overflows: 0,
                has_failed: false,
                slow_replies: 0,
            },
            rng: Rng::new(layout.seed, &unit.name),
            timers: vec![TimerState::Idle; unit.timers],
            delayed: 0,
            load: 0.0,
            faults: UnitFaults::default(),
            is_released: false,
            selected_on: None,
            deferred: None,
            calls: Calls::default(),
        });
        let mut state = Self {
            now: Time::ZERO,
            ticks: 0,
            queue: Queue::default(),
            signals: Signals::new(layout.signals.len()),
            units: units.collect(),
            ports: layout.ports.iter().map(|_| PortState::default()).collect(),
            delayed: Vec::new(),
            load_since: Time::ZERO,
            reals: layout.units.iter().map(|_| RealState::default()).collect(),
            observed: PerSignal(vec![None; layout.signals.len()]),
            bands: PerSignal(vec![[Band::at(0.0); 2]; layout.signals.len()]),
            faults: Vec::new(),
            faults_added: 0,
            has_deferred_lines: false,
            host: HostState::new(layout.host.as_ref()),
            unmodelled: Vec::new(),
            transient: Transient::default(),
        };
        state.prepare(layout);
        state
    }

    /// Whether what was restored has the bench's number of signals, and no more of anything than is allowed.
    pub fn fits(&self, layout: &Layout) -> bool {
        [self.signals.count(), self.observed.0.len(), self.bands.0.len()] == [layout.signals.len(); 3]
            && self.faults.len() <= MAX_FAULTS
            && self.unmodelled.len() <= MAX_UNMODELLED
            && self.ports.entries().all(|(id, port)| port.transfer.fits(layout, id))
            && self.units.entries().all(|(id, unit)| unit.calls.fits(layout, id))
            && self.reals.iter().all(RealState::is_within_limits)
    }

    /// Sizes every buffer for this bench, so that a run never allocates, and has each signal that someone listens
    /// to raise events.
    pub fn prepare(&mut self, layout: &Layout) {
        for (index, _) in layout.listeners.iter().enumerate().filter(|(_, listeners)| !listeners.is_empty()) {
            self.signals.watch(SignalId(index));
        }
        self.signals.reserve();
        self.faults.reserve(MAX_FAULTS - self.faults.len());
        self.unmodelled.reserve(MAX_UNMODELLED - self.unmodelled.len());

        let (mut tasks, mut units_on_buses) = (1 + 3 * MAX_FAULTS, 0);
        for (unit, plan) in layout.units.entries() {
            // A later version of a model may have other timers.
            self.units[unit].timers.resize(plan.timers, TimerState::Idle);
            self.units[unit].calls.prepare(plan);
            tasks += 4 + plan.timers;
            if plan.real.is_some() {
                self.reals[unit].reserve();
                units_on_buses += 1;
            }
        }
        let delayed = MAX_DELAYED.min(units_on_buses * MAX_DELAYED_PER_UNIT);
        self.delayed.resize_with(delayed, || None);
        for (port, plan) in self.ports.iter_mut().zip(&layout.ports) {
            tasks += if plan.bus.kind == BusKind::Gpio { MAX_PENDING_EDGES } else { 2 };
            if plan.bus.kind.is_clocked() {
                port.transfer.reserve(plan.endpoints().count());
                self.transient.rehearsal.get_or_insert_with(|| Rehearsal::new(layout));
            }
            if plan.paced {
                port.inbound.reserve();
                port.outbound.reserve();
            }
        }
        self.queue.reserve(tasks + delayed);
    }

    /// Cancels the timers that a unit had when it was saved, and that its model no longer has.
    pub fn cancel_removed_timers(&mut self, layout: &Layout) {
        if self.units.iter().zip(&layout.units).any(|(state, plan)| state.timers.len() > plan.timers) {
            let exists = |unit, timer| layout.units.get(unit).is_some_and(|plan| timer < plan.timers);
            self.queue.cancel(|&task| matches!(task, Task::Timer { unit, timer } if !exists(unit, timer)));
        }
    }
}
