//! What a model can see and do during one call.

use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use glam::DVec3;

use crate::declaration::{Control, Input, Link, Timer};
use crate::program::Invocation;
use crate::rng::Rng;
use crate::signal::{Scalar, Signal, SignalId, Signals};
use crate::time::{Period, Time};

const MAX_ACTIONS: usize = 128;

/// Something that a model asks its host to do.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// Send these bytes of the outbox now.
    Send(Link, Range<usize>),
    /// Send these bytes of the outbox after the unit's reply delay, and then this much more.
    Reply(Link, Range<usize>, Duration),
    /// Fire the timer once.
    After(Timer, Duration),
    /// Fire the timer at the end of each period.
    Every(Timer, Period),
    /// Stop the timer.
    Cancel(Timer),
    /// Stop running and boot again, in this time or else in the unit's boot time.
    Reboot(Option<Duration>),
    /// Reboot once the replies so far have left.
    RebootAfterReplying,
    /// Draw this many watts above idle.
    Draw(f64),
    /// Put these bytes of the outbox on a port that the unit controls.
    Command(Control, Range<usize>),
    /// Tell users that the thing which these bytes of the outbox name, with this number, is not simulated.
    Unmodelled(Range<usize>, Option<u32>),
    /// Change the unit's UART to this rate, once the replies so far have left.
    SetBaud(u32),
    /// Have the unit's program handle these bytes of the outbox.
    #[doc(hidden)]
    Call(Invocation, Range<usize>),
}

/// The bounded list of actions that one call may take.
#[derive(Debug)]
pub struct Outbox {
    actions: Vec<Action>,
    bytes: Vec<u8>,
    overflows: u64,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { actions: Vec::with_capacity(MAX_ACTIONS), bytes: Vec::with_capacity(16 * 1024), overflows: 0 }
    }
}

impl Outbox {
    /// The actions, in the order taken.
    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    /// The bytes that an action refers to.
    pub fn frame(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Empties it, and returns how many actions did not fit.
    pub fn clear(&mut self) -> u64 {
        self.actions.clear();
        self.bytes.clear();
        core::mem::take(&mut self.overflows)
    }

    fn push(&mut self, action: Action) {
        if self.actions.len() < self.actions.capacity() {
            self.actions.push(action);
        } else {
            self.overflows += 1;
        }
    }

    fn push_frame(&mut self, frame: &[u8], action: impl FnOnce(Range<usize>) -> Action) {
        let range = self.bytes.len()..self.bytes.len() + frame.len();
        if range.end <= self.bytes.capacity() {
            self.bytes.extend_from_slice(frame);
            self.push(action(range));
        } else {
            self.overflows += 1;
        }
    }
}

/// Where one unit's handles lead in a bench.
#[derive(Clone, Debug)]
pub struct Wiring {
    /// The first of the unit's own signals. The others follow in order.
    pub first_signal: SignalId,
    /// The source of each input, if it has one.
    pub inputs: Vec<Option<SignalId>>,
    /// Whether time stands still while the flight software runs.
    pub is_in_lockstep: bool,
}

impl Wiring {
    /// The signal that an input reads.
    pub fn source<T>(&self, input: Input<T>) -> Option<SignalId> {
        self.inputs[input.index()]
    }
}

/// A model's whole view of the world.
pub struct Context<'a> {
    now: Time,
    running: bool,
    wiring: &'a Wiring,
    signals: &'a mut Signals,
    rng: &'a mut Rng,
    outbox: &'a mut Outbox,
}

impl<'a> Context<'a> {
    /// For hosts: the context of one call.
    pub fn new(
        now: Time,
        running: bool,
        wiring: &'a Wiring,
        signals: &'a mut Signals,
        rng: &'a mut Rng,
        outbox: &'a mut Outbox,
    ) -> Self {
        Self { now, running, wiring, signals, rng, outbox }
    }

    /// The time of this call.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Whether the unit has power and has booted.
    pub fn is_running(&self) -> bool {
        self.running
    }

    /// The unit's own random stream.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }

    /// The true value of one of the unit's signals.
    pub fn get<T: Scalar>(&self, signal: Signal<T>) -> T {
        T::from_raw(self.signals.get(signal.id(self.wiring.first_signal)))
    }

    /// The value to put on the wire.
    pub fn reported<T: Scalar>(&self, signal: Signal<T>) -> T {
        let id = signal.id(self.wiring.first_signal);
        self.signals.note_reported(id);
        T::from_raw(self.signals.reported(id))
    }

    /// Whether a real unit or a host simulator gives this signal's value, so that setting it does nothing.
    pub fn is_pinned<T>(&self, signal: Signal<T>) -> bool {
        self.signals.is_pinned(signal.id(self.wiring.first_signal))
    }

    /// Publishes a value.
    pub fn set<T: Scalar>(&mut self, signal: Signal<T>, value: T) {
        self.signals.set(signal.id(self.wiring.first_signal), value.to_raw());
    }

    /// Publishes a true value along with the sensor's error.
    pub fn set_measured(&mut self, signal: Signal, truth: f64, error: f64) {
        self.signals.set_measured(signal.id(self.wiring.first_signal), truth, truth + error);
    }

    /// Like [`set_measured`](Self::set_measured), and returns the value to put on the wire.
    pub fn measure(&mut self, signal: Signal, truth: f64, error: f64) -> f64 {
        self.set_measured(signal, truth, error);
        self.reported(signal)
    }

    /// The true value of another unit's signal, or zero if the input is not connected.
    pub fn read<T: Scalar>(&self, input: Input<T>) -> T {
        T::from_raw(self.wiring.source(input).map_or(0.0, |id| self.signals.get(id)))
    }

    /// Whether an input has a source.
    pub fn is_connected<T>(&self, input: Input<T>) -> bool {
        self.wiring.source(input).is_some()
    }

    pub(crate) fn get_vector(&self, signals: [Signal; 3]) -> DVec3 {
        signals.map(|signal| self.get(signal)).into()
    }

    pub(crate) fn read_vector(&self, inputs: [Input; 3]) -> DVec3 {
        inputs.map(|input| self.read(input)).into()
    }

    pub(crate) fn set_vector(&mut self, signals: [Signal; 3], vector: DVec3) {
        for (signal, value) in signals.into_iter().zip(vector.to_array()) {
            self.set(signal, value);
        }
    }

    /// Sends a frame unprompted.
    pub fn send(&mut self, link: Link, frame: &[u8]) {
        self.outbox.push_frame(frame, |bytes| Action::Send(link, bytes));
    }

    /// Sends a frame to the units on a port that it controls.
    pub fn command(&mut self, control: Control, frame: &[u8]) {
        self.outbox.push_frame(frame, |bytes| Action::Command(control, bytes));
    }

    /// Sends a frame once the unit's reply delay has passed.
    pub fn reply(&mut self, link: Link, frame: &[u8]) {
        self.reply_later(link, frame, Duration::ZERO);
    }

    /// Replies to a request that takes `work` on top of the reply delay.
    pub fn reply_later(&mut self, link: Link, frame: &[u8], work: Duration) {
        let work = self.blocking_time(work);
        self.outbox.push_frame(frame, |bytes| Action::Reply(link, bytes, work));
    }

    /// Whether time stands still while the flight software runs.
    pub fn is_in_lockstep(&self) -> bool {
        self.wiring.is_in_lockstep
    }

    /// How long something takes that a driver may block on: `usual`, or nothing if time stands still while the
    /// driver runs.
    pub fn blocking_time(&self, usual: Duration) -> Duration {
        if self.wiring.is_in_lockstep { Duration::ZERO } else { usual }
    }

    /// Fires `timer` once, in place of whatever it was set to.
    pub fn after(&mut self, timer: Timer, delay: Duration) {
        self.outbox.push(Action::After(timer, delay));
    }

    /// Fires `timer` at the end of each period from now, in place of whatever it was set to.
    pub fn every(&mut self, timer: Timer, period: Period) {
        self.outbox.push(Action::Every(timer, period));
    }

    /// Stops `timer`.
    pub fn cancel(&mut self, timer: Timer) {
        self.outbox.push(Action::Cancel(timer));
    }

    /// Stops running when this call returns, and boots again after `time`, or else the unit's boot time.
    pub fn reboot(&mut self, time: Option<Duration>) {
        self.outbox.push(Action::Reboot(time));
    }

    /// Reboots once the replies made so far have crossed the wire.
    pub fn reboot_after_replying(&mut self) {
        self.outbox.push(Action::RebootAfterReplying);
    }

    /// Changes the rate of the unit's UART once the replies made so far have crossed the wire. The port keeps it
    /// while the unit is off, so a model that calls this also does so at each boot.
    pub fn set_baud(&mut self, baud: u32) {
        self.outbox.push(Action::SetBaud(baud));
    }

    /// Tells users that the unit has accepted something that it does not simulate, such as `("register", Some(0x31))`
    /// or `("FSK mode", None)`. The host reports each thing once, and keeps 48 bytes of `what`.
    pub fn report_unmodelled(&mut self, what: &str, code: Option<u32>) {
        // A burst of writes repeats these, and must leave room for the actions that matter.
        if self.outbox.actions.len() < MAX_ACTIONS / 2 {
            self.outbox.push_frame(what.as_bytes(), |bytes| Action::Unmodelled(bytes, code));
        }
    }

    /// Has the unit's program handle `frame`.
    #[doc(hidden)]
    pub fn call_program(&mut self, invocation: Invocation, frame: &[u8]) {
        self.outbox.push_frame(frame, |bytes| Action::Call(invocation, bytes));
    }

    /// Draws `watts` on top of the unit's idle power, until the next such call or a halt.
    pub fn draw(&mut self, watts: f64) {
        self.outbox.push(Action::Draw(watts));
    }
}

/// Notices a driver that polls a busy flag in a loop while time stands still. It would never get out, so the model
/// should finish its work at once.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct SpinWatch {
    at: Time,
    polls: u8,
}

impl SpinWatch {
    /// Counts a poll that found the unit busy.
    pub fn is_spinning(&mut self, cx: &Context) -> bool {
        let polls = if self.at == cx.now { self.polls + 1 } else { 1 };
        *self = Self { at: cx.now, polls: polls % 4 };
        self.polls == 0 && cx.wiring.is_in_lockstep
    }
}
