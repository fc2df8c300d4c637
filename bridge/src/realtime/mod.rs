//! The thread that paces the engine by the wall clock.
//!
//! It waits on the ports and on the next absolute deadline together. It never allocates, locks, formats
//! text or touches a file, and it meets other threads only through [`link`].

mod grants;
pub mod link;
mod outlet;
#[cfg(test)]
mod tests;
mod timing;

use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_models::{BusKind, Time};
use rustix::event::Timespec;

pub use grants::{Grants, Scheduling};
use link::{Answer, EngineEnd, Notice, Request};
use outlet::{Outlet, Served};
pub use timing::{Clock, Timing};

use crate::engine::{Engine, Order, Output};
use crate::ports::{Driver, Inbox, Waits};
use crate::sys;

/// Each has a bit in a `u64` of ready ports.
pub const MOST_PORTS: usize = 64;
/// While it catches up, the loop looks at its ports and requests after this many events.
const EVENTS_PER_PASS: usize = 256;
const REQUESTS_PER_PASS: usize = 2;

/// What to do when a tick is due before the one before it has begun.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overrun {
    /// Run the missed ticks at once, without their periodic output.
    CatchUp,
    /// Let them go, so that bench time falls behind the wall clock.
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
pub enum End {
    Asked,
    TimeUp,
    Overrun { at: Time, lateness: Duration },
}

pub struct Loop {
    engine: Engine,
    outlet: Outlet,
    inbox: Box<Inbox>,
    overrun: Overrun,
    until: Option<Time>,
    /// The latest tick that was known to be due, so that no overrun counts twice.
    ticks_due: u64,
    heap_calls_at_start: u64,
}

impl Loop {
    pub fn new(
        engine: Engine,
        drivers: Vec<Box<dyn Driver>>,
        link: EngineEnd,
        overrun: Overrun,
        until: Option<Time>,
    ) -> Self {
        let (mut outlet, inbox) = (Outlet::new(drivers.len(), link), Box::default());
        drivers.into_iter().enumerate().for_each(|(port, driver)| outlet.attach(port, driver));
        Self { engine, outlet, inbox, overrun, until, ticks_due: 0, heap_calls_at_start: 0 }
    }

    pub fn run(&mut self) -> End {
        self.heap_calls_at_start = sys::heap_calls();
        self.outlet.clock = Clock::start();
        loop {
            let ready = self.wait();
            if let Err(end) = self.pass(ready) {
                self.release(Engine::may_be_live);
                return end;
            }
        }
    }

    /// Runs `on_release` for these units, one after another since they may share a bus. Each soon answers or is
    /// given up on.
    pub fn release(&mut self, is_chosen: impl Fn(&Engine, usize) -> bool) {
        (self.overrun, self.until) = (Overrun::CatchUp, None);
        for unit in 0..self.engine.layout().units.len() {
            if is_chosen(&self.engine, unit) {
                self.engine.obey(Order::Release { unit }, &mut self.outlet).ok();
                while self.engine.is_commanding(unit) {
                    self.pass(self.wait()).ok();
                }
            }
        }
        self.outlet.link.ring_if_needed();
    }

    /// Sleeps until a port or a request is ready or a deadline comes. Returns a bit for each ready port.
    fn wait(&self) -> u64 {
        let mut waits = Waits::default();
        let mut ends = heapless::Vec::<usize, MOST_PORTS>::new();
        waits.add(self.outlet.link.bell(), true, false);
        for (port, slot) in self.outlet.ports.iter().enumerate() {
            if let Some(driver) = &slot.driver {
                driver.waits(self.engine.wants_input(port), &mut waits);
            }
            ends.push(waits.0.len()).ok();
        }
        let deadlines = self.outlet.ports.iter().filter_map(|slot| slot.deadline()).chain(self.until);
        let deadline = deadlines.fold(self.engine.next_deadline(), Time::min);
        let timeout =
            if self.outlet.link.has_requests() { Duration::ZERO } else { deadline - self.outlet.clock.now() };
        // A signal only cuts the wait short, and the next one aims at the same deadline.
        rustix::event::poll(&mut waits.0, Some(&Timespec::try_from(timeout).unwrap_or_default())).ok();

        if !waits.0[0].revents().is_empty() {
            self.outlet.link.silence_bell();
        }
        let ready = (1..waits.0.len()).filter(|&index| !waits.0[index].revents().is_empty());
        ready.fold(0, |ports, index| ports | 1 << ends.partition_point(|&end| end <= index))
    }

    fn pass(&mut self, ready_ports: u64) -> Result<(), End> {
        let ticks_before = self.engine.ticks();
        let woke = self.judge_lateness()?;
        let target = self.until.map_or(woke, |until| woke.min(until));
        let ports = 0..self.outlet.ports.len();
        let is_ready = |port: usize| ready_ports >> port & 1 == 1;
        // Edges carry their own times, so they go into the queue before the engine passes those.
        for port in ports.clone() {
            if self.kind_of(port) == BusKind::Gpio {
                self.attend(port, is_ready(port), woke);
            }
        }
        self.engine.catch_up(target, EVENTS_PER_PASS, &mut self.outlet);
        for port in ports {
            if self.kind_of(port) != BusKind::Gpio {
                self.attend(port, is_ready(port), woke);
            }
        }
        for _ in 0..REQUESTS_PER_PASS {
            let Some(request) = self.outlet.link.next_request() else { break };
            let answer = self.serve(request);
            self.outlet.link.notify(Notice::Answer(answer));
        }
        self.outlet.link.ring_if_needed();

        if self.engine.ticks() > ticks_before {
            self.outlet.timing.record_cycle(self.outlet.clock.now() - woke);
        }
        if self.outlet.link.shared.stop.load(Ordering::Acquire) {
            return Err(End::Asked);
        }
        if self.until.is_some_and(|until| self.engine.now() >= until) { Err(End::TimeUp) } else { Ok(()) }
    }

    fn kind_of(&self, port: usize) -> BusKind {
        self.engine.layout().ports[port].bus.kind
    }

    fn attend(&mut self, port: usize, is_ready: bool, now: Time) {
        if is_ready || self.outlet.ports[port].deadline().is_some_and(|deadline| deadline <= now) {
            self.read(port, now);
        }
        if self.kind_of(port).is_clocked() {
            let engine = &mut self.engine;
            self.outlet.call(port, |driver, health, outlet| {
                driver.serve(&mut Served { engine, outlet, port }, now, health)
            });
            if self.outlet.ports[port].health.is_lost {
                self.engine.report_armed(port, false, &mut self.outlet);
            }
        }
        let slot = &mut self.outlet.ports[port];
        let condition = (slot.health.state, slot.health.errors);
        if std::mem::replace(&mut slot.reported, condition) != condition {
            self.engine.report_condition(port, condition.0, condition.1);
        }
    }

    fn read(&mut self, port: usize, now: Time) {
        let Self { engine, outlet, inbox, .. } = self;
        if let (true, Some(drive)) = (std::mem::take(&mut outlet.ports[port].is_new), engine.driven(port)) {
            outlet.drive(port, drive, engine.now());
        }
        let (departures, room) =
            (outlet.ports[port].health.departures, engine.wants_input(port).then_some(&mut **inbox));
        outlet.call(port, |driver, health, _| driver.service(room, now, health));

        let health = outlet.ports[port].health;
        if health.departures != departures {
            engine.hang_up(port, outlet);
        }
        let is_from_departed_client = inbox.has_traffic() && health.clients == Some(0);
        inbox.drain(|wire| engine.receive(port, wire, outlet));
        if is_from_departed_client {
            engine.hang_up(port, outlet);
        }
        for edge in inbox.edges.drain(..) {
            engine.receive_edge(port, edge.is_active, edge.stamp.map_or(now, |stamp| outlet.clock.at(stamp)));
        }
    }

    /// Reads the clock for this pass, once, and applies the overrun policy to it.
    fn judge_lateness(&mut self) -> Result<Time, End> {
        let (now, next_tick, done) = (self.outlet.clock.now(), self.engine.next_tick(), self.engine.ticks());
        if now < next_tick {
            return Ok(now);
        }
        let (tick, lateness) = (self.engine.layout().tick, now - next_tick);
        let missed = tick.cycles_in(lateness);
        if done >= self.ticks_due {
            self.outlet.timing.record_lateness(lateness);
        }
        self.outlet.timing.overruns +=
            (done + missed).saturating_sub(done.max(self.ticks_due.saturating_sub(1)));
        self.ticks_due = done + 1 + missed;
        match self.overrun {
            Overrun::Stop if missed > 0 => return Err(End::Overrun { at: next_tick, lateness }),
            Overrun::Skip => {
                self.outlet.clock.slip(tick.times(missed));
                self.ticks_due = done + 1;
                return Ok(Time::ZERO + (now - (Time::ZERO + tick.times(missed))));
            }
            Overrun::Stop | Overrun::CatchUp => {}
        }
        Ok(now)
    }

    /// Boxes go back with the answer, since freeing one here would be a call to the heap.
    fn serve(&mut self, request: Request) -> Answer {
        match request {
            Request::Order(order) => Answer::Obeyed(self.engine.obey(order, &mut self.outlet)),
            Request::Observe(mut observation) => {
                self.engine.observe(&mut observation.view);
                observation.health.extend(self.outlet.ports.iter().map(|slot| slot.health));
                observation.heap_calls = sys::heap_calls() - self.heap_calls_at_start;
                Answer::Observed(observation)
            }
            Request::TradeTiming(mut fresh) => {
                std::mem::swap(&mut fresh, &mut self.outlet.timing);
                Answer::Timing(fresh)
            }
            Request::Shadow(unit, mut report) => {
                (*report).clone_from(self.engine.shadow_report(unit));
                Answer::Shadow(report)
            }
            Request::Attach(port, driver) => {
                self.outlet.attach(port, driver);
                Answer::Attached
            }
        }
    }
}
