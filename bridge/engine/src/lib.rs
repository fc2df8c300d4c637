//! The bench as a pure function: time-stamped inputs go in; traffic and the next deadline come out.
//!
//! It reads no clock, does no I/O and, once assembled, allocates nothing.
//!
//! ```text
//! receive ─► wire time ─► framer ─► address ─► model ─► reply delay ─► encode ─► wire time ─► Output
//!                                               ▲ │
//!                         queue: ticks, timers ─┘ └─► signals ─► events to other units
//! ```

#![forbid(unsafe_code)]

mod assemble;
mod baud;
mod buffers;
mod calls;
mod cards;
mod clocked;
mod commands;
mod faults;
mod front_end;
mod gates;
mod host;
mod ids;
mod input;
mod layout;
mod lines;
mod profile;
mod queue;
mod real;
mod reload;
mod router;
mod sections;
mod select;
mod snapshot;
mod state;
mod testbed;
mod units;
mod unmodelled;
mod wire_queue;
mod wires;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::{Damage, Direction, Framer, Model, Outbox, Rng, SignalId, Signals, Time, Wire};

pub use assemble::{
    AssemblyError, BenchPlan, Candidates, Diagnostic, HostPlan, MAX_MIRRORED, Place, PortPlan, RolePlan,
    TestbedPlan, UnitPlan,
};
pub use buffers::{Parcel, Stopped};
pub use calls::Delegation;
pub use clocked::{
    AddressMap, BusReply, BusStatus, Framing, MAX_HELD_LEN, Noise, Piece, Served, StretchPolicy, StuckSda,
};
pub use commands::{Command, CommandError, CommandResult, Event, TransferData};
pub use faults::{
    BitChange, Condition, Effect, Fate, Fault, FaultAct, FaultPhase, FaultStatus, FrameFault, MAX_FAULTS,
    Obstacle, Pattern, PortFault, SignalFault, Trigger, UnitFault,
};
pub use host::{HostLayout, HostPhase, LinkFigures, QuietPolicy, Truth, WhenQuiet};
pub use ids::{BoardId, PerBoard, PerPort, PerUnit, PortId, UnitId};
pub use input::{Advance, Input, StoredWire};
pub use layout::{Endpoint, Layout, MemoryLayout, Role, UnitLayout};
use lines::MAX_PENDING_EDGES;
pub use lines::{BusState, Drive};
use queue::Task;
pub use real::{Compared, Outcome, Reading, RealSide, ShadowReport, Tolerances};
pub use reload::{NewStart, Reload, ShapeChange};
pub use sections::{Section, Sections};
pub use select::{NoSuchSignal, select_names};
pub use snapshot::{EngineSnapshot, PAGES_AT_ONCE, SnapshotBuffer};
use state::State;
pub use state::{Life, Mode, PortCounters, UnitStatus};
pub use testbed::{BoardPhase, LEAD, MAX_BOARDS, MAX_CROSSING, MAX_IMPORTED_AT_ONCE, Sample, TestbedLayout};
pub use unmodelled::Unmodelled;

/// Where the engine's results go.
pub trait Output {
    /// Puts `wire` on the port now.
    fn transmit(&mut self, port: PortId, wire: Wire);

    /// Sets an output line, as of `time`.
    fn drive(&mut self, _port: PortId, _drive: Drive, _time: Time) {}

    /// The last piece of a reply, which was due at `due`, has just been transmitted.
    fn on_reply(&mut self, _due: Time) {}

    fn on_event(&mut self, _time: Time, _happening: Event) {}

    /// For monitors: something crossed a port.
    fn on_traffic(&mut self, _time: Time, _port: PortId, _direction: Direction, _seen: Monitored) {}

    /// For monitors: a frame was handed to a port that is cut, and so goes nowhere.
    fn on_severed(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        self.on_traffic(time, port, direction, seen);
    }

    /// The fault with this id has changed something.
    fn on_fault_act(&mut self, _time: Time, _fault: u32, _act: FaultAct) {}

    /// An SPI or I2C transfer has ended early.
    fn on_abort(&mut self, _time: Time, _port: PortId, _address: u32, _status: BusStatus) {}

    /// The image that a target port is to hold has been read.
    fn on_image(&mut self, _time: Time, _port: PortId, _image: &[u8]) {}

    fn on_tick(&mut self, _time: Time, _ticks: u64, _signals: &Signals) {}

    /// Something of a real unit has been compared with its twin.
    fn on_comparison(&mut self, _time: Time, _unit: UnitId, _compared: Compared) {}

    /// A line that another board follows has changed.
    fn on_crossing_edge(&mut self, _signal: SignalId, _level: bool) {}

    /// A unit has a [call](Engine::has_call) for its program.
    fn on_call(&mut self) {}

    /// Asked after each event of a run. With true, the run ends once the present instant is over.
    fn wants_to_stop(&mut self, _signals: &Signals) -> bool {
        false
    }

    /// The engine has taken this input, and has already reported everything that it caused.
    fn on_input(&mut self, _input: &Input) {}
}

/// Discards everything.
impl Output for () {
    fn transmit(&mut self, _: PortId, _: Wire) {}
}

/// Traffic as a monitor sees it.
#[derive(Clone, Copy)]
pub enum Monitored<'a> {
    /// As the port carries it.
    Wire(Wire<'a>),
    /// Traffic that no protocol on the port reads. It has been reported as `Wire` too.
    Foreign(Wire<'a>),
    /// A frame, or damage, of the protocol at `channel`.
    Frame { channel: usize, endpoint: Option<Endpoint>, bytes: &'a [u8], damage: Option<Damage> },
}

/// A copy of everything that users can look at, taken at one instant.
#[derive(Clone, Debug)]
pub struct View {
    pub now: Time,
    pub ticks: u64,
    pub truth: Vec<f64>,
    pub reported: Vec<f64>,
    /// What a real unit last said that each signal was.
    pub observed: Vec<Option<f64>>,
    pub faults: Vec<FaultStatus>,
    /// The id of the latest fault.
    pub faults_added: u32,
    pub units: PerUnit<UnitStatus>,
    pub ports: PerPort<PortCounters>,
    pub lost_events: u64,
}

impl View {
    /// An empty view with room for the whole bench.
    pub fn new(layout: &Layout) -> Self {
        Self {
            now: Time::ZERO,
            ticks: 0,
            truth: vec![0.0; layout.signals.len()],
            reported: vec![0.0; layout.signals.len()],
            observed: Vec::with_capacity(layout.signals.len()),
            faults: Vec::with_capacity(MAX_FAULTS),
            faults_added: 0,
            units: Vec::with_capacity(layout.units.len()).into(),
            ports: Vec::with_capacity(layout.ports.len()).into(),
            lost_events: 0,
        }
    }
}

/// For each port, a framer for each of its channels.
type Framers = PerPort<Vec<Box<dyn Framer>>>;

pub struct Engine {
    layout: Arc<Layout>,
    state: State,
    models: PerUnit<Box<dyn Model>>,
    framers: Framers,
    outbox: Option<Outbox>,
}

/// Where the frames that a model sends during one call go.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
enum OutputRoute {
    /// Onto its own buses, if the unit is virtual.
    Own,
    /// Replies go back the way that the request came.
    Reply(Endpoint),
    /// Nowhere, since the model is only following the real unit.
    Muted,
    /// To the real unit, as commands.
    ToReal,
}

/// The engine, borrowed to handle one input. The framers are not part of it, because they call back into it.
struct Pass<'a> {
    layout: &'a Layout,
    state: &'a mut State,
    models: &'a mut PerUnit<Box<dyn Model>>,
    outbox: &'a mut Option<Outbox>,
    out: &'a mut dyn Output,
    /// The wall clock's time, or zero. Periodic work is late if its next period is already due by then.
    horizon: Time,
    is_late: bool,
    /// Whether `horizon` affected anything, in which case a recording must keep it.
    was_behind: bool,
    /// How long the request in hand has waited for a program.
    head_start: Duration,
    meter: Option<profile::Meter<'a>>,
}

impl Engine {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn now(&self) -> Time {
        self.state.now
    }

    pub fn ticks(&self) -> u64 {
        self.state.ticks
    }

    pub fn next_tick(&self) -> Time {
        self.layout.time_of_tick(self.state.ticks + 1)
    }

    /// When the engine next has work, if no input comes first.
    pub fn next_deadline(&self) -> Time {
        self.state.queue.next_time().unwrap_or(self.next_tick())
    }

    /// Runs to `time` as if each deadline were met.
    pub fn advance(&mut self, time: Time, out: &mut dyn Output) {
        self.run(time, Time::ZERO, usize::MAX, out);
    }

    /// Like [`advance`](Self::advance), but it stops short after `budget` events.
    pub fn advance_within(&mut self, time: Time, budget: usize, out: &mut dyn Output) {
        self.run(time, Time::ZERO, budget, out);
    }

    /// Runs towards the wall clock for at most `budget` events. State advances as it does in
    /// [`advance`](Self::advance), but periodic output that a later sample has overtaken is dropped and counted.
    pub fn catch_up(&mut self, wall: Time, budget: usize, out: &mut dyn Output) {
        self.run(wall, wall, budget, out);
    }

    fn run(&mut self, mut until: Time, horizon: Time, budget: usize, out: &mut dyn Output) -> usize {
        let began = self.now();
        let (mut pass, framers) = self.pass(horizon, out);
        let mut events = 0;
        while events < budget && pass.run_next(until, framers) {
            events += 1;
            if pass.out.wants_to_stop(&pass.state.signals) {
                until = pass.state.now;
            }
        }
        if events < budget {
            pass.state.now = pass.state.now.max(until);
            pass.drive_deferred_lines();
        }
        let (now, horizon) = (pass.state.now, pass.was_behind.then_some(horizon));
        if events > 0 || now > began || horizon.is_some() {
            out.on_input(&Input::Advance(Advance {
                until: now,
                horizon,
                cut_after: (events == budget).then_some(events),
            }));
        }
        events
    }

    /// Whether to read more from a port. Saying no makes a fast client wait, as a real wire would.
    pub fn wants_input(&self, port: PortId) -> bool {
        let port = &self.state.ports[port];
        port.inbound.is_nearly_empty() && port.pending_edges < MAX_PENDING_EDGES / 2
    }

    /// Takes traffic that arrived on a port now.
    pub fn receive(&mut self, port: PortId, wire: Wire, out: &mut dyn Output) {
        let (mut pass, framers) = self.pass(Time::ZERO, out);
        pass.receive(port, wire, &mut framers[port]);
        out.on_input(&Input::Receive { port, wire: wire.into() });
    }

    /// The last client of a virtual port has left.
    pub fn hang_up(&mut self, port: PortId, out: &mut dyn Output) {
        let (mut pass, framers) = self.pass(Time::ZERO, out);
        pass.hang_up(port, &mut framers[port]);
        out.on_input(&Input::HangUp { port });
    }

    /// An input line changed at `time`. It takes effect when the engine gets there, or now if it is past.
    pub fn receive_edge(&mut self, port: PortId, level: bool, time: Time, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.schedule_edge(port, level, time);
        out.on_input(&Input::Edge { port, level, time });
    }

    /// Serves a whole SPI or I2C transaction now. Returns false if nobody answers at `address`.
    pub fn transact(
        &mut self,
        port: PortId,
        address: u32,
        written: &[u8],
        read: &mut [u8],
        out: &mut dyn Output,
    ) -> bool {
        self.transfer(port, Piece { address, written, ..Piece::default() }, read, out).status
            == BusStatus::Done
    }

    /// Serves a piece of an SPI or I2C transfer now: at most [`Frame::CAPACITY`](flatbridge_models::Frame::CAPACITY)
    /// bytes each way. On SPI, `read` is clocked in while the piece is clocked out.
    pub fn transfer(
        &mut self,
        port: PortId,
        piece: Piece,
        read: &mut [u8],
        out: &mut dyn Output,
    ) -> BusReply {
        let reply = self.pass(Time::ZERO, out).0.transfer(port, piece, read);
        let (Piece { address, written, framing, stretch, .. }, to_read) = (piece, read.len() as u16);
        out.on_input(&Input::Transact { port, address, written: written.into(), to_read, framing, stretch });
        reply
    }

    /// Pulses an I2C port's clock and then sends a stop. Returns whether its data line is then free.
    pub fn recover(&mut self, port: PortId, pulses: u16, out: &mut dyn Output) -> bool {
        let is_free = self.pass(Time::ZERO, out).0.recover(port, pulses);
        out.on_input(&Input::Recover { port, pulses });
        is_free
    }

    /// Fills in the published image of the unit at `address`. Returns false if nobody answers there.
    pub fn image(&mut self, port: PortId, address: u32, image: &mut [u8], out: &mut dyn Output) -> bool {
        image.fill(0);
        let is_answered = self.pass(Time::ZERO, out).0.image(port, address, image);
        out.on_image(self.now(), port, image);
        out.on_input(&Input::Image { port, address, length: image.len() as u16 });
        is_answered
    }

    /// Reports whether a target port has the current image loaded.
    pub fn report_armed(&mut self, port: PortId, is_armed: bool, out: &mut dyn Output) {
        if self.pass(Time::ZERO, out).0.publish_armed(port, is_armed) {
            out.on_input(&Input::Armed { port, is_armed });
        }
    }

    /// Publishes the state and the error count that a driver reports for its bus.
    pub fn report_condition(&mut self, port: PortId, state: BusState, errors: u64, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.publish_condition(port, state, errors);
        out.on_input(&Input::Condition { port, state, errors });
    }

    /// Takes all of the host simulator's values, or none and returns the signal whose value is impossible.
    pub fn take_truth(&mut self, truth: Truth, out: &mut dyn Output) -> Result<(), SignalId> {
        let Truth { time, idle_until, values } = truth;
        let (mut pass, _) = self.pass(Time::ZERO, out);
        pass.take_truth(truth)?;
        pass.deliver_events();
        out.on_input(&Input::Truth { time, idle_until, values: values.into() });
        Ok(())
    }

    /// Counts the host as quiet from now, with no wait for its timeout.
    pub fn give_up_on_host(&mut self, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.give_up_on_host();
        out.on_input(&Input::HostSilent);
    }

    pub fn report_link(&mut self, figures: &LinkFigures, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.publish_link(figures);
        out.on_input(&Input::Link(*figures));
    }

    pub fn host_phase(&self) -> HostPhase {
        self.state.host.phase
    }

    /// What an output line should be doing, for a driver that has just been opened.
    pub fn driven(&self, port: PortId) -> Option<Drive> {
        self.state.ports[port].driven
    }

    /// Executes a user's command now.
    pub fn execute(&mut self, command: Command, out: &mut dyn Output) -> CommandResult {
        let (mut pass, framers) = self.pass(Time::ZERO, out);
        let outcome = pass.execute(command.clone(), framers);
        pass.deliver_events();
        out.on_input(&Input::Command(Cow::Borrowed(&command)));
        outcome
    }

    pub fn mode(&self, unit: UnitId) -> Mode {
        self.state.units[unit].status.mode
    }

    /// Whether a real unit may be running: it is in use, or it has power and never confirmed its release.
    pub fn may_be_live(&self, unit: UnitId) -> bool {
        let has_no_switch =
            self.layout.units[unit].real.as_ref().is_some_and(|real| !real.is_off_when_stopped);
        let is_in_doubt =
            self.state.units[unit].status.is_unconfirmed || self.state.reals[unit].has_own_commands();
        self.mode(unit).is_real() || (has_no_switch && is_in_doubt)
    }

    /// Call this after a panic. From then on no model runs, and the engine only talks to real units.
    pub fn freeze_models(&mut self) {
        self.state.transient.are_models_frozen = true;
        self.outbox = Some(Outbox::default());
    }

    pub fn status(&self, unit: UnitId) -> &UnitStatus {
        &self.state.units[unit].status
    }

    /// Whether a command of the bridge's own to a real unit is still under way.
    pub fn is_commanding(&self, unit: UnitId) -> bool {
        self.state.reals[unit].has_own_commands()
    }

    pub fn is_handing_over(&self, unit: UnitId) -> bool {
        self.state.reals[unit].phase.is_handing_over()
    }

    /// Gives a unit another random stream, to tell its noise from what it does for certain.
    pub fn reseed(&mut self, unit: UnitId, seed: u64) {
        self.state.units[unit].rng = Rng::new(seed, &self.layout.units[unit].name);
    }

    pub fn shadow_report(&self, unit: UnitId) -> &ShadowReport {
        &self.state.reals[unit].report
    }

    pub fn signals(&self) -> &Signals {
        &self.state.signals
    }

    /// The true value of a signal.
    pub fn get(&self, signal: SignalId) -> f64 {
        self.state.signals.get(signal)
    }

    pub fn observe(&self, view: &mut View) {
        let State { now, ticks, signals, units, ports, .. } = &self.state;
        (view.now, view.ticks, view.lost_events) = (*now, *ticks, signals.lost_events());
        for (index, (truth, reported)) in view.truth.iter_mut().zip(&mut view.reported).enumerate() {
            (*truth, *reported) = (signals.get(SignalId(index)), signals.reported(SignalId(index)));
            if reported != truth && !self.layout.is_reported(SignalId(index)) {
                *reported = *truth;
            }
        }
        view.units.clear();
        view.units.extend(units.entries().map(|(id, unit)| {
            let (state, real) = (&self.state.reals[id], self.layout.units[id].real.as_ref());
            UnitStatus {
                is_swapping: state.phase.is_handing_over() || state.has_own_commands(),
                is_switched_off: self
                    .layout
                    .switch_of(id)
                    .is_some_and(|line| self.driven(line) == Some(Drive::Inactive)),
                is_commanded: state.has_own_commands(),
                expects_late_reply: real.and_then(|real| state.quiet_until(real)) > Some(*now),
                ..unit.status
            }
        }));
        view.observed.clear();
        view.observed.extend(self.state.observed.0.iter().map(|seen| seen.map(|seen| seen.0)));
        view.faults_added = self.state.faults_added;
        view.faults.clear();
        view.faults
            .extend(self.state.faults.iter().map(|live| live.report(&self.layout, |unit| self.mode(unit))));
        view.ports.clear();
        view.ports.extend(ports.iter().map(|port| port.counters));
    }

    fn pass<'a>(&'a mut self, horizon: Time, out: &'a mut dyn Output) -> (Pass<'a>, &'a mut Framers) {
        let Self { layout, state, models, framers, outbox } = self;
        (
            Pass {
                layout,
                state,
                models,
                outbox,
                out,
                horizon,
                is_late: false,
                was_behind: false,
                head_start: Duration::ZERO,
                meter: None,
            },
            framers,
        )
    }
}

impl Pass<'_> {
    /// Returns false if nothing is due.
    fn run_next(&mut self, until: Time, framers: &mut Framers) -> bool {
        let Some((time, event)) = self.state.queue.pop_due(until) else { return false };
        (self.state.now, self.is_late) = (time, false);
        match event {
            Task::Tick => self.tick(),
            Task::Booted { unit } => self.boot_unless_held(unit),
            Task::Timer { unit, timer } => self.fire_or_defer(unit, timer),
            Task::Release { slot, .. } => self.release(slot),
            Task::Arrive { port } => self.arrive(port, &mut framers[port]),
            Task::Depart { port } => self.depart(port),
            Task::Edge { port, level } => self.reach_edge(port, level),
            Task::PulseEnd { port } => self.end_pulse(port),
            Task::Handover { unit } => self.wake_real_side(unit),
            Task::FaultPhase { id } => self.end_fault_phase(id),
            Task::FaultTriggered { id } => self.start_fault(id),
            Task::FaultFrame { id } => self.send_fault_frame(id),
            Task::Reboot { unit, is_sent } => self.reboot_when_sent(unit, is_sent),
            Task::Baud { unit, baud, is_sent } => self.change_baud_when_sent(unit, baud, is_sent),
        }
        self.deliver_events();
        if event == Task::Tick {
            self.out.on_tick(time, self.state.ticks, &self.state.signals);
        }
        true
    }

    /// Whether the wall clock has passed `time`. Nothing else may read `horizon` first, or a replay would differ.
    fn is_overtaken(&mut self, time: Time) -> bool {
        self.was_behind |= time <= self.horizon;
        time <= self.horizon
    }
}
