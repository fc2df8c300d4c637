//! The loop when it is not tied to the wall clock: paused, stepping, at another speed, or in lockstep.
//!
//! Nothing is ever late here, so nothing is dropped. At one instant the order is fixed, which is what makes a
//! lockstep run repeat:
//!
//! ```text
//! the engine's own events ─► other boards ─► a pause ─► the host's turn ─► the flight software's turn ─► time moves on
//! ```

use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_engine::WhenQuiet;
use flatbridge_models::{Period, Time};

use super::lockstep_server::{Disconnect, LockstepServer, Turn};
use super::pace::{NEVER, PaceStatus};
use super::{EVENTS_PER_PASS, LOCKSTEP, Loop, LoopEvent, Ready, StopReason};
use crate::mirror::Mirror;
use crate::ports::Owners;

/// The kernel hands a pseudo-terminal's bytes on a moment later, and both ends of a turn wait for that.
pub(super) const DELIVERY_POLL: Duration = Duration::from_micros(20);
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_millis(200);
/// The wait for delivery after a turn. It is shorter, since it runs out whenever a reply is left half read.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_millis(5);
pub(super) const RECORDER_POLL: Duration = Duration::from_micros(500);
/// The sleep when there is nothing to do. Any request or input cuts it short.
pub(super) const LONG_SLEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Partner {
    Host,
    Flight,
    Board,
}

impl Partner {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "the host simulator",
            Self::Flight => "the flight software",
            Self::Board => "another board",
        }
    }
}

/// What to do when the flight software has gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenLost {
    Stop,
    Wait,
    Continue,
}

#[derive(Clone, Copy, Debug)]
pub struct Lockstep {
    pub with_host: bool,
    pub with_flight: bool,
    pub slice: Period,
    /// The wall time that one turn may take.
    pub turn_timeout: Duration,
    pub when_lost: WhenLost,
}

impl Loop {
    /// One pass off the wall clock. Returns how long to sleep if no input comes.
    pub(super) fn step(&mut self, ready: Ready) -> Result<Duration, StopReason> {
        if let Some(sleep) = self.play_back(ready) {
            return Ok(sleep);
        }
        let (before, sleep) = (self.engine.now(), self.serve_and_advance(ready)?);
        // If that has brought time to the flight software's turn, the turn begins with no wait between.
        let (server, now) = (self.config.lockstep_server.as_ref(), self.engine.now());
        let has_time_left = self.config.until.is_none_or(|until| now < until);
        if now > before
            && has_time_left
            && self.sleep.is_some()
            && server.is_some_and(|server| server.due() <= now)
        {
            return self.serve_and_advance(Ready(Owners::NONE));
        }
        Ok(sleep)
    }

    fn serve_and_advance(&mut self, ready: Ready) -> Result<Duration, StopReason> {
        let now = self.engine.now();
        self.outputs.clock.hold(now);
        // Flight software runs on as soon as it has one reply. Any other frame that its request caused must be there
        // by then, or what it reads or flushes next would depend on a race.
        let is_flights_turn = self.board.is_in_turn
            || self.config.lockstep_server.as_ref().is_some_and(|server| server.turn() == Turn::Running);
        if is_flights_turn {
            self.outputs.begin_batches();
        }
        self.receive_answers(ready);
        self.finish_calls();
        for port in self.outputs.ports.ids() {
            self.service_port(port, ready.has(port.0), now);
            // On SPI and I2C a transfer may have been waiting for those answers.
            while self.finish_calls() && self.kind_of(port).is_clocked() {
                self.service_port(port, false, now);
            }
        }
        self.engine.advance_within(now, EVENTS_PER_PASS, &mut self.outputs);
        self.finish_calls();
        self.serve_exec(ready, now);
        self.serve_front_ends(ready);
        if is_flights_turn {
            self.outputs.end_batches();
        }
        self.settle_probes();
        self.receive_from_flight(ready)?;
        self.receive_from_host(ready);
        self.receive_from_boards(ready)?;
        if self.sleep.is_none() || self.finish_calls() || self.engine.next_deadline() <= now {
            return Ok(Duration::ZERO);
        }
        if self.is_follower() {
            return Ok(self.follow_lead(ready));
        }
        if let Some(sleep) = self.await_boards() {
            return Ok(sleep);
        }
        if let Some(sleep) = self.await_host()?.or(self.await_flight()?) {
            return Ok(sleep);
        }
        let stop = self.config.pace.stop_at.into_iter().chain(self.config.until).fold(NEVER, Time::min);
        if now >= stop {
            return Ok(LONG_SLEEP);
        }

        if let Some(mirror) = &mut self.config.mirror {
            mirror.send_if_due(&self.engine);
        }
        if let Some(sleep) = self.await_host()? {
            return Ok(sleep);
        }
        let wakes_on_interrupt =
            self.config.lockstep_server.as_ref().is_some_and(LockstepServer::awaits_interrupt);
        // `exec` serves no PCI card, so one that asks for service would give it turns at this instant for ever.
        let exec = self.outputs.exec.as_ref().filter(|exec| exec.is_in_lockstep());
        let is_woken =
            wakes_on_interrupt && exec.map_or_else(|| self.engine.is_interrupting(), |exec| exec.has_news());
        if let Some(server) =
            self.config.lockstep_server.as_mut().filter(|server| is_woken || server.due() <= now)
        {
            server.enter(Turn::Ready);
            // The followers' ports must be ready for the turn too.
            if let Some(testbed) = &mut self.config.testbed {
                testbed.request_turn();
                return Ok(Duration::ZERO);
            }
            return Ok(self.await_flight()?.unwrap_or_default());
        }

        if self.outputs.tape.as_mut().is_some_and(|tape| tape.sink.is_backed_up()) {
            return Ok(RECORDER_POLL);
        }
        // A probe that drives the bench may stop it on any tick, and other boards are called on each.
        let stops_on_ticks =
            self.config.testbed.is_some() || self.outputs.probes.iter().any(|probe| probe.drives);
        let tick = stops_on_ticks.then(|| self.engine.next_tick());
        let has_cards = || self.engine.layout().ports.iter().any(|port| !port.cards.is_empty());
        let event = (wakes_on_interrupt && has_cards()).then(|| self.engine.next_deadline());
        let barrier = self.outside_deadlines().chain(tick).chain(event).fold(stop, Time::min).max(now);
        let allowed = self.config.pace.allowance(self.engine.next_deadline().min(barrier));
        self.outputs.stops_for_exec = wakes_on_interrupt;
        self.engine.advance_within(barrier.min(allowed), EVENTS_PER_PASS, &mut self.outputs);
        let stops_for_exec = std::mem::take(&mut self.outputs.stops_for_exec);
        if self.finish_calls()
            || (stops_for_exec && self.outputs.exec.as_ref().is_some_and(|exec| exec.has_news()))
        {
            return Ok(Duration::ZERO);
        }
        if !self.are_boards_in_step() {
            return Ok(Duration::ZERO);
        }
        Ok(self.config.pace.sleep_before(self.engine.next_deadline().min(barrier)))
    }

    /// Whether this board has come to its pause. The others of a testbed may still be on their way.
    pub(super) fn has_paused(&self) -> bool {
        let now = self.engine.now();
        self.config.pace.stop_at.is_some_and(|stop| now >= stop) && self.engine.next_deadline() > now
    }

    pub(super) fn pace_status(&self) -> PaceStatus {
        let (pace, is_paused) = (&self.config.pace, self.has_paused() && self.are_boards_in_step());
        let board = (self.testbed_pace() == Some(false)).then_some(Partner::Board);
        let host = self.config.mirror.as_ref().is_some_and(Mirror::is_holding).then_some(Partner::Host);
        let flight = self
            .config
            .lockstep_server
            .as_ref()
            .is_some_and(LockstepServer::is_holding)
            .then_some(Partner::Flight);
        PaceStatus {
            speed: pace.speed,
            is_paused,
            is_stepping: pace.stop_at.is_some() && !is_paused,
            waiting_for: board.or(host).or(flight),
        }
    }

    fn turn_timeout(&self) -> Duration {
        self.config.lockstep.map_or(Duration::MAX, |lockstep| lockstep.turn_timeout)
    }

    /// If the host has the turn: how long to sleep.
    fn await_host(&mut self) -> Result<Option<Duration>, StopReason> {
        let turn_timeout = self.turn_timeout();
        let Some(mirror) = self.config.mirror.as_mut().filter(|mirror| mirror.is_holding()) else {
            return Ok(None);
        };
        if mirror.held_for() < turn_timeout {
            return Ok(Some(mirror.resend_if_due()));
        }
        if self.when_quiet() == Some(WhenQuiet::Stop) {
            return Err(StopReason::Lost {
                at: self.engine.now(),
                who: Partner::Host,
                how: Disconnect::Silent,
            });
        }
        if let Some(mirror) = &mut self.config.mirror {
            mirror.abandon();
        }
        self.raise(LoopEvent::Departed(Partner::Host, Disconnect::Silent));
        self.engine.give_up_on_host(&mut self.outputs);
        Ok(None)
    }

    /// If the flight software has the turn: how long to sleep.
    fn await_flight(&mut self) -> Result<Option<Duration>, StopReason> {
        let turn_timeout = self.turn_timeout();
        let Some(server) = &mut self.config.lockstep_server else { return Ok(None) };
        Ok(match server.turn() {
            Turn::Idle { .. } | Turn::Abandoned => None,
            Turn::Vacant => Some(LONG_SLEEP),
            Turn::Ready if server.elapsed() < DELIVERY_TIMEOUT && !self.outputs.has_delivered() => {
                Some(DELIVERY_POLL)
            }
            Turn::Ready => {
                self.outputs.track_delivery(true);
                if let Some(exec) = &mut self.outputs.exec {
                    exec.begin_turn();
                }
                self.outputs.link.shared.now.store(self.engine.now().0, Ordering::Relaxed);
                server.go(self.engine.now());
                Some(turn_timeout)
            }
            _ if server.elapsed() >= turn_timeout => {
                return self.lose_flight(Disconnect::Silent).map(|()| Some(Duration::ZERO));
            }
            Turn::Running => Some(turn_timeout.saturating_sub(server.elapsed())),
            Turn::Finishing { .. } => Some(Duration::ZERO),
            Turn::Settling { .. } => Some(DELIVERY_POLL),
        })
    }

    fn receive_from_flight(&mut self, ready: Ready) -> Result<(), StopReason> {
        let (Some(server), now) = (&mut self.config.lockstep_server, self.engine.now()) else {
            return Ok(());
        };
        // This wait began after `done` was read and found no port ready, so all that the client wrote has arrived.
        if let (Turn::Finishing { until }, false) = (server.turn(), ready.has_any_port()) {
            server.enter(Turn::Settling { until });
        }
        if server.has_left() {
            return self.lose_flight(Disconnect::Left);
        }
        if let Turn::Settling { until } = server.turn()
            && (self.outputs.has_delivered() || server.elapsed() >= REPLY_TIMEOUT)
        {
            server.enter(Turn::Idle { until });
            self.outputs.track_delivery(false);
        }
        if ready.has(LOCKSTEP) {
            match server.read(now) {
                Err(departure) => return self.lose_flight(departure),
                // A new client keeps the socket ready, so it can wait for a pass in which the turn does not end.
                Ok(false) if server.accept(now) => self.raise(LoopEvent::Joined),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    fn lose_flight(&mut self, how: Disconnect) -> Result<(), StopReason> {
        let when_lost = self.config.lockstep.map_or(WhenLost::Stop, |lockstep| lockstep.when_lost);
        if when_lost == WhenLost::Stop {
            return Err(StopReason::Lost { at: self.engine.now(), who: Partner::Flight, how });
        }
        if let Some(server) = &mut self.config.lockstep_server {
            server.disconnect(when_lost == WhenLost::Wait);
        }
        self.raise(LoopEvent::Departed(Partner::Flight, how));
        Ok(())
    }
}
