//! Commands of the bridge's own to a real unit, and the evidence that it obeyed them.
//!
//! ```text
//! Commanding ─► ReadingBack ─┬───────────────► outcome       on SPI and I2C:  Delivering ─► outcome
//!                  ▲    │    └─► Listening ─┘
//!                  └ Pausing, if it differs
//! ```

use std::time::Duration;

use flatbridge_models::{
    Action, Context, Direction, Field, Fields, Intent, Link, Outbox, SignalId, SignalKind, Time,
};
use serde::{Deserialize, Serialize};

use super::{Pending, Stage, TrackedFrame};
use crate::layout::Endpoint;
use crate::{Engine, Event, OutputRoute, Pass, UnitId};

/// Signals that one job may set and read back. If it sets more, only its acknowledgements count.
const MAX_EXPECTED: usize = 16;
/// A unit may take a moment to change its state, so it is read this often before it counts as disobedient.
const MAX_READINGS: u8 = 3;
/// How long another thread may take to write to a unit on SPI or I2C and to poll it.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

/// What became of a safe command or a `sync`, from the best evidence to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// The unit reported every value that the commands set.
    ReadBack,
    /// It accepted every command, and its state cannot be read.
    Acknowledged,
    /// Its model has no such command.
    NoCommand,
    /// A command went out that has no reply, and its effect cannot be read.
    Sent,
    /// No command could be sent.
    NotSent,
    Unanswered,
    Refused,
    /// It reported another state.
    Disobeyed,
}

impl Outcome {
    pub fn is_confirmed(self) -> bool {
        self <= Self::Acknowledged
    }

    /// Whether something went wrong, as against there being no way to tell.
    pub fn is_failure(self) -> bool {
        self >= Self::NotSent
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Step {
    #[default]
    Idle,
    Commanding,
    ReadingBack,
    Pausing(Time),
    /// For a unit that neither acknowledges nor can be asked, but may broadcast its state.
    Listening(Time),
    Delivering(Time),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Expectation {
    signal: SignalId,
    value: f64,
    /// Whether the unit's report agreed, once there is one.
    is_met: Option<bool>,
}

/// One safe command or `sync`, with its read-back.
#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    step: Step,
    is_sync: bool,
    pub(super) began: Time,
    expected: heapless::Vec<Expectation, MAX_EXPECTED>,
    expects_too_much: bool,
    readings: u8,
    /// The worst that happened to a command whose effect can be read back, or to a read.
    excusable: Option<Outcome>,
    /// The worst that happened to any other command.
    inexcusable: Option<Outcome>,
}

impl Job {
    pub fn is_active(&self) -> bool {
        self.step != Step::Idle
    }

    fn expect(&mut self, signal: SignalId, value: f64) {
        self.expected.retain(|earlier| earlier.signal != signal);
        self.expects_too_much |=
            !value.is_nan() && self.expected.push(Expectation { signal, value, is_met: None }).is_err();
    }

    fn is_disobeyed(&self) -> bool {
        self.expected.iter().any(|expected| expected.is_met == Some(false))
    }

    fn outcome(&self) -> Outcome {
        let is_read_back = !self.expected.is_empty()
            && !self.expects_too_much
            && self.expected.iter().all(|expected| expected.is_met == Some(true));
        if self.is_disobeyed() {
            Outcome::Disobeyed
        } else if is_read_back {
            self.inexcusable.unwrap_or(Outcome::ReadBack)
        } else {
            self.inexcusable.max(self.excusable).unwrap_or(Outcome::Acknowledged)
        }
    }

    fn intent(&self) -> Intent {
        if self.is_sync { Intent::Match } else { Intent::Rest }
    }
}

impl Engine {
    /// Whether this unit's model has a command to rest its real unit. Nothing is sent.
    pub fn has_safe_command(&mut self, unit: UnitId) -> bool {
        let (state, mut outbox) = (&mut self.state, Outbox::default());
        let (wiring, rng) = (&self.layout.units[unit].wiring, &mut state.units[unit].rng);
        let mut cx = Context::new(state.now, true, wiring, &mut state.signals, rng, &mut outbox);
        self.models[unit].command_real(&mut cx, Link(0), Intent::Rest);
        outbox.actions().iter().any(|action| matches!(action, Action::Send(..)))
    }
}

impl Pass<'_> {
    /// Starts to bring a real unit to `intent`. An earlier job is given up.
    pub(super) fn command_real(&mut self, unit: UnitId, intent: Intent) {
        if self.state.transient.has_version1_rules {
            return self
                .call_as(OutputRoute::ToReal, unit, |model, cx| model.command_real(cx, Link(0), intent));
        }
        self.abandon_requests(unit, Pending::is_own);
        let (now, is_sync) = (self.state.now, intent == Intent::Match);
        self.state.reals[unit].job = Job { is_sync, began: now, ..Job::default() };
        self.state.units[unit].status.outcome = None;
        // The first command that the model sends makes the job active.
        self.call_as(OutputRoute::ToReal, unit, |model, cx| model.command_real(cx, Link(0), intent));
        if !self.state.reals[unit].job.is_active() {
            self.finish_job(unit, Outcome::NoCommand);
        }
    }

    /// Takes a request that the model has composed for its real unit.
    pub(crate) fn take_own_request(&mut self, via: Endpoint, bytes: &[u8]) {
        let (unit, link, now) = (via.unit, self.layout.link(via), self.state.now);
        let is_clocked = self.layout.ports[link.port].bus.kind.is_clocked();
        let is_read = self.state.reals[unit].job.step == Step::ReadingBack;
        if !is_read && !self.state.transient.has_version1_rules {
            self.state.reals[unit].job.step =
                if is_clocked { Step::Delivering(now + DELIVERY_TIMEOUT) } else { Step::Commanding };
            self.each_effect(unit, bytes, |job, signal, value| job.expect(signal, value));
        }
        let is_reachable =
            self.real_side(unit).is_some_and(|real| real.port.is_some()) && !link.poll.is_empty();
        match TrackedFrame::from_slice(bytes) {
            _ if is_clocked => {
                if !self.write_to_real(unit, bytes) || !is_reachable {
                    self.state.reals[unit].job.inexcusable = Some(Outcome::NotSent);
                }
            }
            Ok(request) => self.queue_own_request(via, request, is_read),
            Err(_) => self.state.reals[unit].job.inexcusable = Some(Outcome::NotSent),
        }
    }

    /// Calls `found` with each signal that a command sets.
    fn each_effect(&mut self, unit: UnitId, command: &[u8], mut found: impl FnMut(&mut Job, SignalId, f64)) {
        let (layout, job) = (self.layout, &mut self.state.reals[unit].job);
        let mut take = |field: Field| {
            if let Some((signal, value)) = layout.signal_value(unit, field).filter(|_| !field.is_incidental) {
                found(job, signal, value);
            }
        };
        layout.units[unit].links[0].protocol.decode(command, Direction::ToUnit, &mut Fields(&mut take));
        self.models[unit].infer_real(command, Direction::ToUnit, &mut Fields(&mut take));
    }

    /// Notes that a request of our own was not acknowledged.
    pub(super) fn note_trouble(&mut self, unit: UnitId, request: &[u8], trouble: Outcome) {
        let mut is_excusable = self.state.reals[unit].job.step != Step::Commanding;
        self.each_effect(unit, request, |_, _, _| is_excusable = true);
        let job = &mut self.state.reals[unit].job;
        if self.models[unit].needs_evidence(request) {
            let worst = if is_excusable { &mut job.excusable } else { &mut job.inexcusable };
            *worst = Some(trouble).max(*worst);
        }
    }

    /// Takes the reply to a request of our own.
    pub(super) fn take_evidence(&mut self, unit: UnitId, request: &[u8], reply: &[u8]) {
        let protocol = &self.layout.units[unit].links[0].protocol;
        if protocol.is_refusal(reply) {
            self.note_trouble(unit, request, Outcome::Refused);
        } else if self.state.reals[unit].job.step == Step::ReadingBack {
            self.with_model(unit, |pass, model| {
                let mut compare = |field: Field| pass.compare_with_expected(unit, field);
                protocol.decode_reply(request, reply, &mut Fields(&mut compare));
                model.infer_real(reply, Direction::FromUnit, &mut Fields(&mut compare));
            });
        }
    }

    /// Takes a frame that the unit sent unprompted. Only the latest report of each signal counts.
    pub(super) fn overhear_evidence(&mut self, unit: UnitId, frame: &[u8]) {
        if matches!(self.state.reals[unit].job.step, Step::Listening(_)) {
            let protocol = &self.layout.units[unit].links[0].protocol;
            protocol.decode_reply(
                &[],
                frame,
                &mut Fields(&mut |field| self.compare_with_expected(unit, field)),
            );
        }
    }

    fn compare_with_expected(&mut self, unit: UnitId, field: Field) {
        let (Some(signal), Some(real)) = (self.layout.signal_of(unit, field.name), self.real_side(unit))
        else {
            return;
        };
        // A mode that the model has no word for is not the one that was commanded.
        let unknown = matches!(self.layout.signals[signal.0].kind, SignalKind::Choice(_)).then_some(f64::NAN);
        let Some(value) = self.layout.signal_value(unit, field).map(|found| found.1).or(unknown) else {
            return;
        };
        let place = signal.0 - self.layout.units[unit].wiring.first_signal.0;
        let job = &mut self.state.reals[unit].job;
        let takes_latest = matches!(job.step, Step::Listening(_));
        for expected in job.expected.iter_mut().filter(|it| it.signal == signal) {
            let tolerance = match self.layout.signals[signal.0].kind {
                SignalKind::Real => {
                    real.tolerances.absolute.get(place).unwrap_or(&0.0)
                        + real.tolerances.relative.max(f32::EPSILON.into()) * expected.value.abs()
                        + field.stored.map_or(0.0, |stored| stored.resolution() / 2.0)
                }
                _ => 0.0,
            };
            let agrees = (value - expected.value).abs() <= tolerance;
            expected.is_met = Some(agrees && (takes_latest || expected.is_met != Some(false)));
        }
    }

    /// Ends a job on SPI or I2C: `delivery` is what became of its writes, and `answer` is a poll made after them.
    pub(crate) fn take_delivery(&mut self, unit: UnitId, delivery: Outcome, answer: Option<&[u8]>) {
        let job = &mut self.state.reals[unit].job;
        if !matches!(job.step, Step::Delivering(_)) {
            return;
        }
        let trouble = Some(delivery).filter(|delivery| !delivery.is_confirmed());
        // It is not known which write failed, so no reading excuses that.
        job.inexcusable = job.inexcusable.max(trouble.filter(|trouble| trouble.is_failure()));
        job.excusable = trouble.max(answer.is_none().then_some(Outcome::Unanswered));
        if let Some(answer) = answer {
            self.with_model(unit, |pass, model| {
                model.interpret(answer, &mut Fields(&mut |field| pass.compare_with_expected(unit, field)));
            });
        }
        self.finish_job(unit, self.state.reals[unit].job.outcome());
        self.advance_real_side(unit);
    }

    /// Takes the job's next step if the last is done. Returns when it may next do so with no other cause.
    pub(super) fn advance_job(&mut self, unit: UnitId) -> Option<Time> {
        let (now, pause) = (self.state.now, self.real_side(unit)?.own_timeout());
        let state = &mut self.state.reals[unit];
        let job = &mut state.job;
        if state.pending.iter().any(Pending::is_own) {
            // A checkpoint of version 1 has commands but no job. What they were to achieve is not known.
            if job.step == Step::Idle && !self.state.transient.has_version1_rules {
                job.step = Step::Commanding;
            }
            return None;
        }
        match job.step {
            Step::Idle => return None,
            Step::Delivering(_) if job.inexcusable == Some(Outcome::NotSent) => {}
            Step::Pausing(until) | Step::Listening(until) | Step::Delivering(until) if now < until => {
                return Some(until);
            }
            Step::Delivering(_) => job.inexcusable = Some(Outcome::Unanswered),
            Step::ReadingBack if job.is_disobeyed() && job.readings < MAX_READINGS => {
                job.step = Step::Pausing(now + pause);
                return Some(now + pause);
            }
            Step::ReadingBack if job.outcome() == Outcome::Sent && !job.is_sync => {
                job.step = Step::Listening(now + pause * MAX_READINGS.into());
                return Some(now + pause * MAX_READINGS.into());
            }
            Step::ReadingBack | Step::Listening(_) => {}
            // A unit that has ignored every attempt would ignore the reads too.
            Step::Commanding
                if job.expected.is_empty()
                    || (job.outcome() == Outcome::Unanswered && state.last_heard <= job.began) => {}
            Step::Commanding | Step::Pausing(_) => {
                (job.step, job.readings) = (Step::ReadingBack, job.readings + 1);
                for expected in &mut job.expected {
                    expected.is_met = None;
                }
                let (intent, was_refused) = (job.intent(), job.excusable == Some(Outcome::Refused));
                self.call_as(OutputRoute::ToReal, unit, |model, cx| {
                    model.read_real(cx, Link(0), intent, was_refused)
                });
                return self.advance_job(unit);
            }
        }
        self.finish_job(unit, self.state.reals[unit].job.outcome());
        None
    }

    pub(super) fn finish_job(&mut self, unit: UnitId, outcome: Outcome) {
        let is_sync = std::mem::take(&mut self.state.reals[unit].job).is_sync;
        let status = &mut self.state.units[unit].status;
        status.outcome = Some(outcome);
        status.is_unconfirmed = outcome.is_failure() || (outcome == Outcome::Sent && !is_sync);
        if status.is_unconfirmed {
            let event = match outcome {
                Outcome::Unanswered => Event::Unconfirmed { unit },
                _ => Event::InDoubt { unit, outcome },
            };
            self.out.on_event(self.state.now, event);
        }
    }

    /// A read goes ahead of the flight computer's waiting requests, which could change what it is to confirm.
    fn queue_own_request(&mut self, via: Endpoint, request: TrackedFrame, is_read: bool) {
        let own = Pending {
            request,
            via,
            stage: Stage::Queued,
            own_attempts: Some(0),
            is_covered: false,
            expected: None,
        };
        self.track_request(own);
        let pending = &mut self.state.reals[via.unit].pending;
        if is_read
            && let Some(place) =
                pending.iter().position(|other| !other.is_own() && other.stage == Stage::Queued)
            && let Some(read) = pending.pop_back()
        {
            pending.insert(place, read);
        }
    }
}
