//! The thread that paces the engine: by the wall clock here, and in any other way in [`stepped`].
//!
//! It waits on the ports and on the next absolute deadline together. It never allocates, locks, formats
//! text or touches a file, and it meets other threads only through [`link`].

mod boards;
mod exec_requests;
mod front_ends;
mod grants;
pub mod history;
pub mod link;
mod lockstep_server;
mod outputs;
mod pace;
mod playback;
pub mod probe;
mod program_calls;
mod release;
mod requests;
mod stepped;

mod timing;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_engine::{BoardId, Engine, HostPhase, PortId, WhenQuiet};
use flatbridge_models::{BusKind, Time, Wire};
use flatbridge_record::Tape;
use flatbridge_record::replay::{Playback, PlaybackEnd};

use crate::exec::ExecServer;
use crate::front_end::{FrontEnd, FrontEndEvent, Staleness};
use crate::mirror::{Mirror, Rejection};
use crate::ports::{Driver, Inbox, Mismatch, Owners, PollSet};
use crate::programs::Program;
use crate::sys;
use crate::testbed::{BoardEvent, Outbox, Testbed};

pub use grants::{Grants, Scheduling};
use link::{BenchEvent, EngineEnd, Notification};
pub use lockstep_server::{Disconnect, LockstepServer};
use outputs::{Outputs, PortUnits};
pub use pace::{Pace, PaceStatus, Speed, SpeedError, TimeCommand};
use probe::{Probe, ProbeVerdict};
pub use stepped::{Lockstep, Partner, WhenLost};
pub use timing::{Clock, Timing, monotonic};

pub const MAX_PORTS: usize = 256;
/// The poll set's other owners. The ports have the numbers below these.
const WAKER: usize = MAX_PORTS;
const MIRROR: usize = WAKER + 1;
const LOCKSTEP: usize = WAKER + 2;
const EXEC: usize = WAKER + 3;
const PROGRAMS: usize = WAKER + 4;
const TESTBED: usize = WAKER + 5;
const FIRST_FRONT_END: usize = WAKER + 6;
/// While it catches up, the loop looks at its ports and requests after this many events.
const EVENTS_PER_PASS: usize = 256;
const REQUESTS_PER_PASS: usize = 2;

/// What to do when a tick is due before the one before it has begun.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overrun {
    /// Run the missed ticks at once, without their periodic output.
    #[default]
    CatchUp,
    /// Drop the missed ticks, so that bench time falls behind the wall clock.
    Skip,
    Stop,
}

impl Overrun {
    pub const NAMED: [(&str, Self); 3] =
        [("catch-up", Self::CatchUp), ("skip", Self::Skip), ("stop", Self::Stop)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

/// Why the loop ended.
#[derive(Clone, Copy, Debug)]
pub enum StopReason {
    Asked,
    Panicked,
    TimeUp,
    Overrun { at: Time, lateness: Duration },
    HostQuiet { at: Time },
    Lost { at: Time, who: Partner, how: Disconnect },
    BoardLost { at: Time, board: BoardId },
    LeadEnded,
}

/// Something that the loop noticed outside the engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoopEvent {
    Joined,
    Departed(Partner, Disconnect),
    HostRejected(Rejection),
    FrontEnd(usize, FrontEndEvent),
    Stale(PortId, Staleness),
    Mismatch(PortId, Mismatch),
    PlaybackEnded(PlaybackEnd),
    Board(BoardId, BoardEvent),
}

/// How the loop paces bench time, and when it ends. The default follows the wall clock for ever.
#[derive(Default)]
pub struct LoopConfig {
    pub overrun: Overrun,
    pub until: Option<Time>,
    pub pace: Pace,
    pub lockstep: Option<Lockstep>,
    pub mirror: Option<Mirror>,
    pub lockstep_server: Option<LockstepServer>,
    pub testbed: Option<Testbed>,
    pub front_ends: Vec<FrontEnd>,
    /// For a replay's shell: the rest of the recording.
    pub playback: Option<Playback>,
}

/// The owners that a wait found ready.
#[derive(Clone, Copy)]
struct Ready(Owners);

impl Ready {
    fn has(self, owner: usize) -> bool {
        self.0.has(owner)
    }

    fn has_any_port(self) -> bool {
        self.0.iter().any(|owner| !(MAX_PORTS..FIRST_FRONT_END).contains(&owner))
    }
}

pub struct Loop {
    engine: Engine,
    outputs: Outputs,
    inbox: Box<Inbox>,
    programs: Vec<Program>,
    config: LoopConfig,
    board: boards::BoardState,
    priority: Option<u8>,
    /// The longest that the next wait may be, or `None` while the loop follows the wall clock.
    sleep: Option<Duration>,
    /// The latest tick that was known to be due, so that no overrun counts twice.
    ticks_due: u64,
    /// Whether the recorder waits for more of a capture.
    is_capturing: bool,
    has_panicked: bool,
    /// Whether real units are being released, which no command may then undo.
    is_ending: bool,
    heap_calls_at_start: u64,
}

impl Loop {
    pub fn new(
        engine: Engine,
        drivers: Vec<Box<dyn Driver>>,
        link: EngineEnd,
        config: LoopConfig,
    ) -> io::Result<Self> {
        let (mut outputs, inbox) = (Outputs::new(drivers.len(), PollSet::new()?, link), Box::default());
        for (port, driver) in drivers.into_iter().enumerate() {
            outputs.attach(PortId(port), driver);
        }
        for &port in config.front_ends.iter().flat_map(|front_end| front_end.session.ports()) {
            // Until its front end has answered.
            (outputs.ports[port].is_on_front_end, outputs.ports[port].health.is_lost) = (true, true);
        }
        outputs.is_playing_back = config.playback.is_some();
        outputs.outboxes =
            config.testbed.as_ref().and(engine.layout().testbed.as_ref()).map_or(Vec::new(), Outbox::all);
        Ok(Self {
            programs: Program::all(engine.layout()),
            engine,
            outputs,
            inbox,
            config,
            board: Default::default(),
            priority: None,
            sleep: None,
            ticks_due: 0,
            is_capturing: false,
            has_panicked: false,
            is_ending: false,
            heap_calls_at_start: 0,
        })
    }

    pub fn record_on(&mut self, tape: Tape) {
        self.outputs.tape = Some(tape);
    }

    pub fn keep_history_in(&mut self, mut history: history::Writer) {
        history.sample(self.engine.now(), self.engine.signals());
        self.outputs.history = Some(history);
    }

    pub fn serve_exec_on(&mut self, server: ExecServer) {
        self.outputs.exec = Some(Box::new(server));
    }

    /// Runs until something stops the loop. `priority` is the SCHED_FIFO priority that this thread was granted.
    pub fn run(&mut self, priority: Option<u8>) -> StopReason {
        (self.priority, self.heap_calls_at_start) = (priority, sys::heap_calls());
        self.outputs.clock = Clock::start(self.engine.now());
        self.config.pace.anchor_at(self.engine.now());
        self.config.testbed.iter_mut().for_each(Testbed::begin);
        self.follow_pace();
        self.outputs.has_calls = !self.programs.is_empty();
        let passes = catch_unwind(AssertUnwindSafe(|| {
            loop {
                let ready = self.wait();
                if let Err(end) = self.pass(ready) {
                    break end;
                }
            }
        }));
        if passes.is_err() {
            self.recover_from_panic();
        }
        self.release(Engine::may_be_live);
        match passes {
            Ok(end) if !self.has_panicked => end,
            _ => StopReason::Panicked,
        }
    }

    /// One pass, with no sleep before it.
    #[cfg(feature = "fuzzing")]
    pub fn pass_at_once(&mut self) -> Result<(), StopReason> {
        self.sleep = Some(Duration::ZERO);
        let ready = self.wait();
        self.pass(ready)
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// The timing figures that the control thread has not fetched.
    pub fn into_timing(self) -> Box<Timing> {
        self.outputs.timing
    }

    /// Switches between the wall clock and stepping. A stepped loop may never sleep, so it gives up its priority.
    fn follow_pace(&mut self) {
        let is_real_time = self.testbed_pace().unwrap_or(
            self.config.pace.is_real_time()
                && self.config.lockstep.is_none()
                && self.config.playback.is_none(),
        );
        let was_real_time =
            std::mem::replace(&mut self.sleep, (!is_real_time).then_some(Duration::ZERO)).is_none();
        if is_real_time != was_real_time {
            if let Some(priority) = self.priority {
                sys::set_fifo_priority(if is_real_time { priority } else { 0 }).ok();
            }
            (self.outputs.clock, self.ticks_due) = (Clock::start(self.engine.now()), 0);
        }
    }

    /// The deadlines of the drivers and the partners, and the end of the run.
    fn outside_deadlines(&self) -> impl Iterator<Item = Time> {
        let partners = self
            .config
            .mirror
            .iter()
            .map(Mirror::due)
            .chain(self.config.lockstep_server.iter().map(LockstepServer::due));
        self.outputs
            .ports
            .ids()
            .filter_map(|port| self.outputs.deadline(port))
            .chain(partners)
            .chain(self.config.front_ends.iter().filter_map(FrontEnd::deadline))
            .chain(self.config.until)
    }

    /// Sleeps until a port, a partner or a request is ready, or a deadline comes.
    fn wait(&mut self) -> Ready {
        let Outputs { poll_set, ports, link, exec, .. } = &mut self.outputs;
        poll_set.is_exhaustive = self.sleep.is_some();
        poll_set.for_owner(WAKER).add(&link.shared.engine_waker.0, true, false);
        if let Some(mirror) = &self.config.mirror {
            mirror.register(poll_set.for_owner(MIRROR));
        }
        if let Some(server) = &self.config.lockstep_server {
            server.register(poll_set.for_owner(LOCKSTEP));
        }
        if let Some(testbed) = &self.config.testbed {
            testbed.register(poll_set.for_owner(TESTBED));
        }
        if let Some(exec) = exec {
            exec.watch_power(self.engine.signals());
            exec.flush();
            exec.register(poll_set.for_owner(EXEC));
        }
        for front_end in &self.config.front_ends {
            front_end.register(poll_set.for_owner(FIRST_FRONT_END + front_end.session.index()));
        }
        for program in &self.programs {
            program.register(poll_set.for_owner(PROGRAMS));
        }
        for (port, slot) in ports.entries() {
            if let Some(driver) = &slot.driver {
                driver.register(self.engine.wants_input(port), poll_set.for_owner(port.0));
            }
        }
        let deadline = match self.sleep {
            _ if self.outputs.link.has_requests() || self.is_capturing => Time::ZERO,
            Some(sleep) => monotonic() + sleep,
            None => {
                let next = self.outside_deadlines().fold(self.engine.next_deadline(), Time::min);
                self.outputs.clock.monotonic_at(next)
            }
        };
        let deadline = self.config.testbed.iter().map(Testbed::deadline).fold(deadline, Time::min);
        let ready = Ready(self.outputs.poll_set.sleep_until(deadline));
        if ready.has(WAKER) {
            self.outputs.link.shared.engine_waker.clear();
        }
        // With a real-time priority, lingering would keep the partner off this core.
        let is_ordinary = self.sleep.is_some() || self.priority.is_none();
        let is_partner =
            |owner| owner == EXEC || (owner < MAX_PORTS && self.kind_of(PortId(owner)).is_clocked());
        let has_turn = self.config.lockstep_server.as_ref().is_some_and(LockstepServer::is_in_turn);
        self.outputs.poll_set.expects_more = is_ordinary && (has_turn || ready.0.iter().any(is_partner));
        ready
    }

    fn pass(&mut self, ready: Ready) -> Result<(), StopReason> {
        let ticks_before = self.engine.ticks();
        let woke = if self.sleep.is_some() {
            // The step may have put a board of a testbed on the wall clock.
            let sleep = self.step(ready)?;
            self.sleep = self.sleep.and(Some(sleep));
            None
        } else {
            Some(self.run_by_wall_clock(ready)?)
        };
        let has_ticked = self.engine.ticks() > ticks_before;
        self.settle_probes();
        for _ in 0..REQUESTS_PER_PASS {
            let Some(request) = self.outputs.link.next_request() else { break };
            let answer = self.serve(request);
            self.settle_probes();
            self.outputs.link.notify(Notification::Response(answer));
            self.finish_calls();
            // The request may have made work that the sleep did not allow for.
            self.sleep = self.sleep.and(Some(Duration::ZERO));
            self.serve_front_ends(Ready(Owners::NONE));
        }
        if self.sleep.is_none() {
            self.make_calls();
            if let Some(testbed) = &mut self.config.testbed {
                testbed.send_if_due(&self.engine, &mut self.outputs);
            }
        }
        self.is_capturing = self.outputs.tape.as_mut().is_some_and(|tape| tape.sink.attend(&mut self.engine));
        let now = self.engine.now();
        self.outputs.link.shared.now.store(now.0, Ordering::Relaxed);
        self.outputs.link.wake_if_needed();

        if let Some(woke) = woke.filter(|_| has_ticked) {
            self.outputs.timing.record_cycle(monotonic() - woke);
        }
        if self.outputs.link.shared.stop.load(Ordering::Acquire) {
            Err(StopReason::Asked)
        } else if self.engine.host_phase() == HostPhase::Quiet && self.when_quiet() == Some(WhenQuiet::Stop) {
            Err(StopReason::HostQuiet { at: now })
        } else if self.config.until.is_some_and(|until| now >= until && self.engine.next_deadline() > until)
            && self.are_boards_in_step()
        {
            Err(StopReason::TimeUp)
        } else {
            Ok(())
        }
    }

    /// A pass by the wall clock. Returns the monotonic time at which it began.
    fn run_by_wall_clock(&mut self, ready: Ready) -> Result<Time, StopReason> {
        let woke = self.apply_overrun_policy()?;
        let target = self.config.until.map_or(woke, |until| woke.min(until));
        let ports = self.outputs.ports.ids();
        // Edges carry their own times, so they go into the queue before the engine passes those.
        for port in ports.clone() {
            if self.kind_of(port) == BusKind::Gpio {
                self.service_port(port, ready.has(port.0), woke);
            }
        }
        self.engine.catch_up(target, EVENTS_PER_PASS, &mut self.outputs);
        self.receive_answers(ready);
        for port in ports {
            if self.kind_of(port) != BusKind::Gpio {
                self.service_port(port, ready.has(port.0), woke);
            }
        }
        self.serve_exec(ready, self.engine.now());
        self.serve_front_ends(ready);
        self.receive_from_host(ready);
        if let Some(mirror) = &mut self.config.mirror {
            mirror.send_if_due(&self.engine);
        }
        let began = self.outputs.clock.monotonic_at(woke);
        self.listen_to_boards(ready)?;
        Ok(began)
    }

    fn receive_from_host(&mut self, ready: Ready) {
        let mirror = self.config.mirror.as_mut().filter(|_| ready.has(MIRROR));
        if let Some(event) = mirror.and_then(|mirror| mirror.receive(&mut self.engine, &mut self.outputs)) {
            self.raise(event);
        }
    }

    fn when_quiet(&self) -> Option<WhenQuiet> {
        self.engine.layout().host.as_ref().map(|host| host.policy.when_quiet)
    }

    fn raise(&mut self, event: LoopEvent) {
        self.outputs.link.announce(self.engine.now(), BenchEvent::Loop(event));
    }

    fn kind_of(&self, port: PortId) -> BusKind {
        self.engine.layout().ports[port].bus.kind
    }

    fn service_port(&mut self, port: PortId, is_ready: bool, now: Time) {
        if is_ready || self.outputs.deadline(port).is_some_and(|deadline| deadline <= now) {
            self.read(port, now);
        }
        if self.kind_of(port).is_clocked() {
            let engine = &mut self.engine;
            self.outputs.call(port, |driver, health, outputs| {
                let now = now + outputs.rewound;
                driver.serve(&mut PortUnits { engine, outputs, port }, now, health)
            });
            if self.outputs.ports[port].health.is_lost {
                self.engine.report_armed(port, false, &mut self.outputs);
            }
        }
        self.outputs.announce_mismatch(port, self.engine.now());
        let slot = &mut self.outputs.ports[port];
        let condition = (slot.health.state, slot.health.errors);
        if self.config.playback.is_none() && slot.reported.replace(condition) != Some(condition) {
            self.engine.report_condition(port, condition.0, condition.1, &mut self.outputs);
        }
    }

    fn read(&mut self, port: PortId, now: Time) {
        let Self { engine, outputs, inbox, .. } = self;
        if std::mem::take(&mut outputs.ports[port].is_new) {
            if let Some(drive) = engine.driven(port) {
                outputs.call(port, |driver, health, _| driver.drive(drive, engine.now(), health));
            }
            let usual = outputs.ports[port].health.baud.and(Some(engine.layout().ports[port].bus.bit_rate));
            if let Some(baud) = engine.changed_baud(port).or(usual) {
                outputs.set_baud(port, baud);
            }
        }
        let (departures, room) =
            (outputs.ports[port].health.departures, engine.wants_input(port).then_some(&mut **inbox));
        outputs.call(port, |driver, health, outputs| driver.service(room, now + outputs.rewound, health));

        let health = outputs.ports[port].health;
        if health.departures != departures {
            engine.hang_up(port, outputs);
        }
        let is_from_departed_client = inbox.has_traffic() && health.clients == Some(0);
        inbox.drain(|wire| {
            if let (Wire::Can(_), Some(exec)) = (wire, &mut outputs.exec) {
                outputs.ports[port].health.dropped += exec.transmit(port, wire, None);
            }
            engine.receive(port, wire, outputs);
        });
        if is_from_departed_client {
            engine.hang_up(port, outputs);
        }
        for edge in inbox.edges.drain(..) {
            engine.receive_edge(
                port,
                edge.is_active,
                edge.stamp.map_or(now, |stamp| outputs.clock.at(stamp)),
                outputs,
            );
        }
    }

    /// Reads the clock for this pass, once, and applies the overrun policy to it.
    fn apply_overrun_policy(&mut self) -> Result<Time, StopReason> {
        let (now, next_tick, done) = (self.outputs.clock.now(), self.engine.next_tick(), self.engine.ticks());
        if now < next_tick {
            return Ok(now);
        }
        let (tick, lateness) = (self.engine.layout().tick, now - next_tick);
        let missed = tick.cycles_in(lateness);
        if done >= self.ticks_due {
            self.outputs.timing.record_lateness(lateness);
        }
        self.outputs.timing.overruns +=
            (done + missed).saturating_sub(done.max(self.ticks_due.saturating_sub(1)));
        self.ticks_due = done + 1 + missed;
        match self.config.overrun {
            Overrun::Stop if missed > 0 => return Err(StopReason::Overrun { at: next_tick, lateness }),
            Overrun::Skip => {
                self.outputs.clock.slip(tick.times(missed));
                self.ticks_due = done + 1;
                return Ok(Time::ZERO + (now - (Time::ZERO + tick.times(missed))));
            }
            Overrun::Stop | Overrun::CatchUp => {}
        }
        Ok(now)
    }
}
