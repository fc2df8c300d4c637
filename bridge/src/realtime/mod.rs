//! The thread that paces the engine by the wall clock.
//!
//! It waits on the ports and on the next absolute deadline together. It never allocates, locks, formats
//! text or touches a file, and it meets other threads only through [`link`].

mod grants;
pub mod link;
mod outlet;
mod timing;

use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_models::Time;
use rustix::event::Timespec;

pub use grants::{Grants, Scheduling};
use link::{Answer, EngineEnd, Notice, Request};
use outlet::Outlet;
pub use timing::{Clock, Timing};

use crate::engine::Engine;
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
        let (outlet, inbox) = (Outlet::new(drivers, link), Box::default());
        Self { engine, outlet, inbox, overrun, until, ticks_due: 0, heap_calls_at_start: 0 }
    }

    pub fn run(&mut self) -> End {
        self.heap_calls_at_start = sys::heap_calls();
        self.outlet.clock = Clock::start();
        loop {
            let ready = self.wait();
            if let Err(end) = self.pass(ready) {
                return end;
            }
        }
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
        let deadline = self.engine.next_deadline().min(self.until.unwrap_or(Time(u64::MAX)));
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
        self.judge_lateness()?;
        let woke = self.outlet.clock.now();
        let target = self.until.map_or(woke, |until| woke.min(until));
        self.engine.catch_up(target, EVENTS_PER_PASS, &mut self.outlet);

        for port in (0..self.outlet.ports.len()).filter(|port| ready_ports >> port & 1 == 1) {
            self.outlet.service(port, Some(&mut *self.inbox).filter(|_| self.engine.wants_input(port)));
            self.inbox.drain(|wire| self.engine.receive(port, wire, &mut self.outlet));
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

    fn judge_lateness(&mut self) -> Result<(), End> {
        let (now, next_tick, done) = (self.outlet.clock.now(), self.engine.next_tick(), self.engine.ticks());
        if now < next_tick {
            return Ok(());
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
            }
            Overrun::Stop | Overrun::CatchUp => {}
        }
        Ok(())
    }

    /// Boxes go back with the answer, since freeing one here would be a call to the heap.
    fn serve(&mut self, request: Request) -> Answer {
        match request {
            Request::Order(order) => {
                self.engine.obey(order, &mut self.outlet);
                Answer::Done
            }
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
            Request::Attach(port, driver) => {
                self.outlet.attach(port, driver);
                Answer::Done
            }
        }
    }
}
