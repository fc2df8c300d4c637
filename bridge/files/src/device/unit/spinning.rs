//! Gets a driver out of a loop that polls a busy flag while time stands still, as it does in lockstep.
//!
//! When one register or request gives the same answer again and again at one instant, the unit finishes whatever that
//! answer waits for. Nothing happens if it waits for nothing.

use std::time::Duration;

use flatbridge_models::Time;
use serde::{Deserialize, Serialize};

use super::{Call, NO_REQUEST};
use crate::device::description::{Description, Dynamics, Kind, MAX_CYCLES, Message};
use crate::device::expression::{Expression, Leaf};
use crate::device::slot::Slot;
use crate::device::statement::{Action, Statement};

/// The poll that ends the wait. The models in Rust count alike.
const LAST_POLL: u8 = 4;
/// A timer of more seconds than this may be a watchdog or a burn, which a few reads in a row must not cut short.
const LONG_WAIT: f64 = 1.0;
const LAST_POLL_OF_A_LONG_WAIT: u8 = 32;
/// How far ahead a flag that compares with `time` is looked for: a millisecond, doubled this often.
const DOUBLINGS: u32 = 16;

/// What may change a signal by itself. There is a bit for each cycle, and then these.
type Causes = u64;
const MODE: Causes = 1 << MAX_CYCLES;
const TIME: Causes = MODE << 1;
/// Time, by way of a flag. A clock that is read in a loop is not waited for.
const DEADLINE: Causes = MODE << 2;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Polled {
    Register(usize),
    Message(usize),
    /// An I2C address that is not acknowledged.
    Address,
    /// The byte that goes out on SPI with a command.
    Idle,
}

/// What one answer waits for, and the signals in it that would show the change.
#[derive(Default)]
struct Wait {
    causes: Causes,
    watched: Vec<Expression>,
}

#[derive(Default)]
pub struct Waits {
    registers: Vec<Wait>,
    messages: Vec<Wait>,
    address: Wait,
    idle: Wait,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Polls {
    at: Time,
    /// What has been polled at that instant, a digest of its answer, and how often that has come.
    seen: heapless::Vec<(Polled, u64, u8), 16>,
    /// `time` is at least this, so that a deadline that was skipped to stays past.
    pub skipped_to: Time,
}

/// The causes of each signal, and of each buffer's length.
struct Analysis<'a> {
    device: &'a Description,
    signals: Vec<Causes>,
    lengths: Vec<Causes>,
}

impl Analysis<'_> {
    fn of_leaves(&self, leaves: Vec<Leaf>, is_flag: bool) -> Causes {
        let causes = leaves.into_iter().fold(0, |causes, leaf| match leaf {
            Leaf::Signal(signal) | Leaf::Reported(signal) => causes | self.signals[signal],
            Leaf::Length(buffer) => causes | self.lengths[buffer],
            Leaf::Time | Leaf::Uptime => causes | TIME,
            _ => causes,
        });
        if is_flag && causes & TIME != 0 { causes | DEADLINE } else { causes }
    }

    fn of_condition(&self, condition: &Option<Expression>) -> Causes {
        self.of_leaves(condition.iter().flat_map(Expression::leaves).collect(), true)
    }

    fn is_state(&self, signal: usize) -> bool {
        matches!(self.device.variables[signal].kind, Kind::Flag | Kind::Words(_))
    }

    /// Quantities are left out, since a driver that reads a measurement several times is not waiting for the next. So
    /// is a count that a period changes, which may be a clock.
    fn spread(&mut self, statements: &[Statement], causes: Causes) {
        let device = self.device;
        let is_count = |signal: usize| causes & MODE != 0 && device.variables[signal].kind == Kind::Count;
        for statement in statements {
            match &statement.action {
                Action::Set { targets, .. } if self.is_state(targets.start) || is_count(targets.start) => {
                    self.signals[targets.clone()].iter_mut().for_each(|known| *known |= causes)
                }
                Action::Push { buffer, .. } | Action::Pop { buffer, .. } | Action::Clear(buffer) => {
                    self.lengths[*buffer] |= causes
                }
                _ => {}
            }
        }
    }

    fn spread_message(&mut self, message: &Message, causes: Causes) {
        self.spread(&message.actions, causes);
        if let Some((buffer, _)) = message.entry {
            self.lengths[buffer] |= causes;
        }
    }

    /// Follows each cause one step further. Returns whether any has reached something new.
    fn advance(&mut self) -> bool {
        let (device, before) = (self.device, (self.signals.clone(), self.lengths.clone()));
        for &signal in &device.order {
            if let Some(Dynamics::Equals(value)) = &device.variables[signal].dynamics {
                self.signals[signal] |= self.of_leaves(value.leaves(), self.is_state(signal));
            }
        }
        if let Some(mode) = device.mode {
            let causes = self.signals[mode];
            device.modes.iter().for_each(|mode| self.spread(&mode.on_entry, causes));
        }
        // A rule cannot be undone, so time is never skipped to fire one: that would ring a clock's alarm early.
        for rule in device.messages.iter().filter(|message| message.trigger.is_some()) {
            self.spread_message(rule, self.of_condition(&rule.guard) & !(TIME | DEADLINE));
        }
        before != (self.signals.clone(), self.lengths.clone())
    }

    fn wait(&self, slots: &[Slot], conditions: &[&Option<Expression>]) -> Wait {
        let mut wait = Wait::default();
        let of_slots = slots.iter().map(|slot| (slot.leaves(), slot.width() == Some(1)));
        let of_conditions = conditions.iter().copied().flatten().map(|condition| (condition.leaves(), true));
        for (leaves, is_flag) in of_slots.chain(of_conditions) {
            wait.causes |= self.of_leaves(leaves.clone(), is_flag) & !TIME;
            let waits = |leaf: &Leaf| self.of_leaves(vec![*leaf], false) & !TIME != 0;
            wait.watched.extend(leaves.into_iter().filter(waits).map(Expression::Leaf));
        }
        let flags = slots.iter().filter(|slot| slot.width() == Some(1)).filter_map(Slot::formula);
        let flags = flags.chain(conditions.iter().copied().flatten());
        wait.watched
            .extend(flags.filter(|flag| self.of_leaves(flag.leaves(), true) & DEADLINE != 0).cloned());
        wait
    }
}

impl Waits {
    pub fn new(device: &Description) -> Self {
        let (signals, lengths) = (vec![0; device.variables.len()], vec![0; device.buffers.len()]);
        let mut analysis = Analysis { device, signals, lengths };
        if let Some(mode) = device.mode.filter(|_| device.modes.iter().any(|mode| mode.next.is_some())) {
            analysis.signals[mode] = MODE;
        }
        for (place, cycle) in device.cycles.iter().enumerate() {
            cycle
                .messages
                .iter()
                .for_each(|&message| analysis.spread_message(&device.messages[message], 1 << place));
        }
        // A chain of rules that is longer than this is not followed to its end.
        _ = (0..8).all(|_| analysis.advance());
        let of_message = |message: &Message| {
            analysis.wait(message.answer.as_ref().map_or(&[], |layout| &layout.slots), &[&message.guard])
        };
        Self {
            registers: device
                .registers
                .all
                .iter()
                .map(|it| analysis.wait(&it.layout.slots, &[&it.guard]))
                .collect(),
            messages: device
                .messages
                .iter()
                .map(|it| if it.answer.is_some() { of_message(it) } else { Wait::default() })
                .collect(),
            address: analysis.wait(&[], &[&device.answers]),
            idle: analysis.wait(&[], &[&device.format.idle]),
        }
    }
}

impl Call<'_, '_> {
    fn digest_of(&self, wait: &Wait) -> u64 {
        let values = wait.watched.iter().map(|watched| self.evaluate(watched, NO_REQUEST));
        values.fold(0, super::behaviour::mix)
    }

    /// Counts a poll. Returns true if that has made the unit finish its work.
    pub fn end_spinning(&mut self, polled: Polled) -> bool {
        let wait = match polled {
            Polled::Register(register) => &self.plan.waits.registers[register],
            Polled::Message(message) => &self.plan.waits.messages[message],
            Polled::Address => &self.plan.waits.address,
            Polled::Idle => &self.plan.waits.idle,
        };
        if wait.causes == 0 || !self.cx.is_in_lockstep() {
            return false;
        }
        let (digest, now, polls) = (self.digest_of(wait), self.cx.now(), &mut self.state.progress.polls);
        if std::mem::replace(&mut polls.at, now) != now {
            polls.seen.clear();
        }
        let earlier =
            polls.seen.iter().position(|seen| seen.0 == polled).map(|place| polls.seen.swap_remove(place));
        let count = earlier.filter(|seen| seen.1 == digest).map_or(1, |seen| seen.2.saturating_add(1));
        polls.seen.push((polled, digest, count % LAST_POLL_OF_A_LONG_WAIT)).ok();
        let longest = if count == LAST_POLL_OF_A_LONG_WAIT { f64::INFINITY } else { LONG_WAIT };
        let is_last = count.is_multiple_of(LAST_POLL);
        if is_last {
            self.finish_work(wait, digest, longest);
        }
        is_last
    }

    /// Tries one cause after another until the answer changes. Timers of more than `longest` seconds are left alone.
    fn finish_work(&mut self, wait: &Wait, digest: u64, longest: f64) {
        self.finish_mode(wait, digest, longest);
        for (place, cycle) in self.device.cycles.iter().enumerate() {
            let seconds = f64::from_bits(self.state.cells[cycle.cell]);
            if wait.causes & 1 << place != 0
                && seconds > 0.0
                && seconds <= longest
                && self.digest_of(wait) == digest
            {
                cycle.messages.iter().for_each(|&message| self.send_unsolicited(message));
                self.review();
                self.finish_mode(wait, digest, longest);
            }
        }
        if wait.causes & DEADLINE != 0 && self.digest_of(wait) == digest {
            self.skip_to_deadline(wait, digest, longest);
        }
    }

    fn finish_mode(&mut self, wait: &Wait, digest: u64, longest: f64) {
        let next = self.state.progress.mode.and_then(|mode| self.device.modes.get(mode)?.next.as_ref());
        let is_short = next.is_some_and(|(after, _)| self.evaluate(after, NO_REQUEST) <= longest);
        if wait.causes & MODE != 0 && is_short && self.digest_of(wait) == digest {
            self.leave_mode();
            self.review();
        }
    }

    fn skip_to_deadline(&mut self, wait: &Wait, digest: u64, longest: f64) {
        let before = self.state.progress.polls.skipped_to;
        let skips = (0..=DOUBLINGS).map(|doublings| Duration::from_millis(1 << doublings));
        let is_found = skips.take_while(|skip| skip.as_secs_f64() < 2.0 * longest).any(|skip| {
            self.state.progress.polls.skipped_to = before.max(self.cx.now()) + skip;
            self.settle();
            self.digest_of(wait) != digest
        });
        if !is_found {
            self.state.progress.polls.skipped_to = before;
        }
        self.review();
    }
}
