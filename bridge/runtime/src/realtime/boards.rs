//! The loop's part in a testbed: the lead calls the rounds, and a follower keeps the lead's time.
//!
//! By the wall clock no board waits for another. Off it, the lead runs a tick and then waits for each follower to do the same:
//!
//! ```text
//! standing ──a round──► [finishing ─► settling] ─► advancing ─► [delivering] ──its answer──► standing
//! ```
//!
//! The stages in brackets are for the flight software's turn, in which it may use the ports of every board.

use std::time::Duration;

use flatbridge_engine::{Command, Engine, MAX_BOARDS, Mode as UnitMode, Sample, UnitId};
use flatbridge_models::Time;

use super::lockstep_server::LockstepServer;
use super::stepped::{DELIVERY_POLL, DELIVERY_TIMEOUT, LONG_SLEEP, RECORDER_POLL, REPLY_TIMEOUT};
use super::{Clock, EVENTS_PER_PASS, Loop, Ready, StopReason, TESTBED, monotonic};
use crate::testbed::packet::Mode;
use crate::testbed::{BoardEvent, Testbed};

/// How often the clocks' signals change. Each change is recorded.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Standing,
    Finishing,
    /// With its end by the monotonic clock, as is `Delivering`.
    Settling(Time),
    Advancing,
    Delivering(Time),
    /// On the wall clock.
    Free,
}

#[derive(Default)]
pub(super) struct BoardState {
    stage: Stage,
    pub is_in_turn: bool,
    /// Whether real units are being rested, since the lead was lost.
    is_resting: bool,
    published_at: Time,
}

impl Loop {
    pub(super) fn is_follower(&self) -> bool {
        self.config.testbed.as_ref().is_some_and(|testbed| !testbed.is_lead())
    }

    /// Whether the testbed lets this board go by the wall clock, or on a follower makes it. `None` leaves it to the pace.
    pub(super) fn testbed_pace(&self) -> Option<bool> {
        let testbed = self.config.testbed.as_ref()?;
        match testbed.is_lead() {
            true => testbed.is_gathering().then_some(false),
            false => Some(self.board.stage == Stage::Free),
        }
    }

    /// Reads the other boards' packets, and acts on any board that has come or gone.
    pub(super) fn receive_from_boards(&mut self, ready: Ready) -> Result<(), StopReason> {
        let Some(testbed) = &mut self.config.testbed else { return Ok(()) };
        testbed.keep_alive(self.engine.now(), &mut self.outputs);
        if ready.has(TESTBED) {
            testbed.receive(&mut self.engine, &mut self.outputs);
        }
        let (is_lead, stops) = (testbed.is_lead(), testbed.policy.stops_when_lost);
        let has_news = !self.outputs.board_events.is_empty();
        for (board, event) in std::mem::take(&mut self.outputs.board_events) {
            match event {
                BoardEvent::Ended => return Err(StopReason::LeadEnded),
                BoardEvent::Lost(_) if stops => {
                    return Err(StopReason::BoardLost { at: self.engine.now(), board });
                }
                BoardEvent::Lost(_) if !is_lead => self.begin_resting(),
                BoardEvent::Joined | BoardEvent::Back | BoardEvent::Lost(_) | BoardEvent::MissedTraffic => {}
            }
        }
        self.rest_real_units();
        if has_news || monotonic() - self.board.published_at >= PUBLISH_INTERVAL {
            self.publish_boards();
        }
        if has_news && is_lead {
            self.follow_pace();
        }
        Ok(())
    }

    /// A pass by the wall clock, after the engine and the ports have had theirs.
    pub(super) fn listen_to_boards(&mut self, ready: Ready) -> Result<(), StopReason> {
        self.receive_from_boards(ready)?;
        let Some(testbed) = &mut self.config.testbed else { return Ok(()) };
        let is_called =
            !testbed.is_lead() && testbed.orders().is_some_and(|orders| orders.0.mode != Mode::Free);
        if is_called && !self.board.is_resting {
            self.board.stage = Stage::Standing;
            self.follow_pace();
        } else {
            testbed.take_incoming(&mut self.engine, &mut self.outputs);
        }
        Ok(())
    }

    /// Nobody can command this board's real units now, so their models take over and they get their safe commands.
    fn begin_resting(&mut self) {
        if self.engine.layout().units.ids().any(|unit| self.engine.mode(unit).is_real()) {
            // A cut bus must not keep the safe command from its unit.
            self.engine.execute(Command::ClearFault(None), &mut self.outputs).ok();
            self.board.is_resting = true;
            // A handover takes time, so it cannot wait for a lead that had paused.
            self.board.stage = Stage::Free;
            self.follow_pace();
        }
    }

    fn rest_real_units(&mut self) {
        if !self.board.is_resting {
            return;
        }
        let units = self.engine.layout().units.ids();
        for unit in units.clone() {
            if self.engine.mode(unit).is_real() && !self.engine.is_handing_over(unit) {
                let swap = Command::Swap { unit, to: UnitMode::Virtual, sync: false };
                self.engine.execute(swap, &mut self.outputs).ok();
            }
        }
        let is_busy =
            |engine: &Engine, unit: UnitId| engine.mode(unit).is_real() || engine.is_commanding(unit);
        self.board.is_resting = units.into_iter().any(|unit| is_busy(&self.engine, unit));
    }

    pub(super) fn publish_boards(&mut self) {
        let (Some(testbed), layout) = (&self.config.testbed, self.engine.layout()) else { return };
        let Some((boards, here)) = layout.testbed.as_ref().and_then(|it| Some((&it.boards, it.here?))) else {
            return;
        };
        let samples = testbed.statuses().flat_map(|peer| {
            let follower = &boards[if testbed.is_lead() { peer.board } else { here }];
            let uncertainty = peer.uncertainty.min(testbed.policy.timeout.as_secs_f64());
            [
                Sample::exact(boards[peer.board].phase, f64::from(peer.phase as u8)),
                Sample::exact(follower.offset, peer.offset),
                Sample::exact(follower.uncertainty, uncertainty),
            ]
        });
        let changes: heapless::Vec<Sample, { 3 * MAX_BOARDS }> =
            samples.filter(|it| !it.is_same(&self.engine.sample(it.signal))).collect();
        if !changes.is_empty() {
            self.engine.import(&changes, &mut self.outputs);
        }
        self.board.published_at = monotonic();
    }

    /// Whether every follower that is heard stands where the lead does, and the lead has its signals.
    pub(super) fn are_boards_in_step(&self) -> bool {
        let is_busy = |it: &Testbed| it.is_holding() || it.has_incoming() || it.needs_round(&self.engine);
        let lead = self.config.testbed.as_ref().filter(|it| it.is_lead() && self.sleep.is_some());
        lead.is_none_or(|testbed| testbed.is_gathering() || !is_busy(testbed))
    }

    /// On the lead, off the wall clock. If the followers have the turn: how long to sleep.
    pub(super) fn await_boards(&mut self) -> Option<Duration> {
        let testbed = self.config.testbed.as_mut()?;
        if testbed.is_holding() {
            return Some(LONG_SLEEP);
        }
        if testbed.has_incoming() {
            testbed.take_incoming(&mut self.engine, &mut self.outputs);
            // A pause from the wall clock finds some follower a little further on, so all go on to the next tick.
            let (layout, furthest) = (self.engine.layout(), testbed.furthest());
            if furthest > layout.time_of_tick(self.engine.ticks()) && !testbed.needs_round(&self.engine) {
                let meeting =
                    layout.time_of_tick(layout.tick.cycles_in(furthest - Time(1)).saturating_add(1));
                let meeting = meeting.max(self.engine.next_tick());
                self.config.pace.stop_at = self.config.pace.stop_at.map(|stop| stop.max(meeting));
            }
            return Some(Duration::ZERO);
        }
        testbed.needs_round(&self.engine).then(|| {
            let has_turn = self.config.lockstep_server.as_ref().is_some_and(LockstepServer::is_holding);
            testbed.send_round(
                if has_turn { Mode::Turn } else { Mode::Step },
                &self.engine,
                &mut self.outputs,
            );
            if testbed.is_holding() { LONG_SLEEP } else { Duration::ZERO }
        })
    }

    /// On a follower, off the wall clock. Returns how long to sleep.
    pub(super) fn follow_lead(&mut self, ready: Ready) -> Duration {
        let Some(testbed) = &mut self.config.testbed else { return LONG_SLEEP };
        let Some((&orders, received_at)) = testbed.orders() else { return LONG_SLEEP };
        // The lead has moved on, as it does when it has given up on this board.
        if testbed.has_incoming() && matches!(self.board.stage, Stage::Advancing | Stage::Delivering(_)) {
            self.board.stage = Stage::Standing;
        }
        self.board.stage = match self.board.stage {
            Stage::Standing if !testbed.has_incoming() && !testbed.owes_answer() => return LONG_SLEEP,
            Stage::Standing if self.board.is_in_turn => Stage::Finishing,
            // This wait began after the turn was over and found no port ready, so all that was written has arrived.
            Stage::Finishing if ready.has_any_port() => Stage::Finishing,
            Stage::Finishing => Stage::Settling(monotonic() + REPLY_TIMEOUT),
            Stage::Settling(end) | Stage::Delivering(end)
                if monotonic() < end && !self.outputs.has_delivered() =>
            {
                return DELIVERY_POLL;
            }
            Stage::Standing | Stage::Settling(_) => {
                if std::mem::take(&mut self.board.is_in_turn) {
                    self.outputs.track_delivery(false);
                }
                testbed.take_incoming(&mut self.engine, &mut self.outputs);
                Stage::Advancing
            }
            Stage::Advancing if self.engine.now() < orders.time => return self.advance_towards(orders.time),
            Stage::Advancing if orders.mode == Mode::Free => {
                testbed.forget_clock();
                self.board.stage = Stage::Free;
                self.follow_pace();
                self.outputs.clock = Clock::anchored(received_at, orders.own.clock);
                return Duration::ZERO;
            }
            Stage::Advancing if orders.mode == Mode::Turn => {
                Stage::Delivering(monotonic() + DELIVERY_TIMEOUT)
            }
            Stage::Advancing | Stage::Delivering(_) => {
                self.board.is_in_turn = orders.mode == Mode::Turn;
                if self.board.is_in_turn {
                    self.outputs.track_delivery(true);
                }
                testbed.send_round(orders.mode, &self.engine, &mut self.outputs);
                self.board.stage = Stage::Standing;
                return LONG_SLEEP;
            }
            Stage::Free => Stage::Free,
        };
        Duration::ZERO
    }

    fn advance_towards(&mut self, time: Time) -> Duration {
        if self.outputs.tape.as_mut().is_some_and(|tape| tape.sink.is_backed_up()) {
            return RECORDER_POLL;
        }
        let barrier = self.outside_deadlines().fold(time, Time::min).max(self.engine.now());
        self.engine.advance_within(barrier, EVENTS_PER_PASS, &mut self.outputs);
        Duration::ZERO
    }
}
