//! A compiled device file, for one unit: its parameters have been replaced by their values.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use flatbridge_models::program::{HandlerId, ParamValue};
use flatbridge_models::{BusKind, SignalKind, SignalSpec};

use super::buffer::BufferPlan;
use super::expression::{Expression, Leaf};
use super::frame::Format;
use super::layout::Layout;
use super::registers::RegisterMap;
use super::scanner::{Parsed, parse_error};
use super::slot::Source;
use super::statement::{Action, Statement};
use crate::Span;

/// Every cycle starts its timer at boot, and a model can make only so many requests in one call.
pub const MAX_CYCLES: usize = 48;
const MAX_MESSAGES_PER_CYCLE: usize = 48;
/// The periods that a cycle may have, in seconds.
pub const PERIODS: RangeInclusive<f64> = 1e-4..=8.64e6;

#[derive(Default)]
pub struct Description {
    pub name: String,
    pub summary: String,
    pub buses: Vec<BusKind>,
    /// The defaults of boot time, reply delay and idle power.
    pub electrical: [String; 3],
    pub draw: Option<Expression>,
    pub address: Option<u32>,
    /// On I2C: the addresses that it answers at besides that one, and the condition on which it answers at all.
    pub other_addresses: Vec<u32>,
    pub answers: Option<Expression>,
    pub broadcast: Option<u32>,
    /// The seconds between steps, if it needs none on each tick.
    pub step: Option<f64>,

    pub variables: Vec<Variable>,
    pub by_name: HashMap<String, usize>,
    pub arrays: Vec<(String, Range<usize>)>,
    /// The computed signals in evaluation order: each comes after those that it reads.
    pub order: Vec<usize>,
    /// The signals that an expression reads with `reported`.
    pub sampled: Vec<usize>,
    pub externals: Vec<External>,
    pub buffers: Vec<BufferPlan>,
    /// The signal that says which of `modes` it is in.
    pub mode: Option<usize>,
    pub modes: Vec<Mode>,
    /// How many 64-bit cells of state the unit has besides its signals.
    pub cells: usize,

    pub format: Format,
    pub messages: Vec<Message>,
    pub cycles: Vec<Cycle>,
    pub registers: RegisterMap,
    /// The messages, or else the registers, that make a real unit safe, and that bring it to the model's state.
    pub safe: Vec<usize>,
    pub sync: Vec<usize>,
    /// The messages whose replies show whether a real unit has obeyed those.
    pub read_back: Vec<usize>,
    /// The messages or registers that poll a real unit on SPI or I2C.
    pub poll: Vec<usize>,
    pub program: Option<Program>,
}

/// The program that gave the file, and that handles some of its messages.
pub struct Program {
    pub file: String,
    pub text: String,
    pub params: BTreeMap<String, ParamValue>,
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub struct Handler {
    pub id: HandlerId,
    /// Whether it runs when a timer that the program sets is up.
    pub is_timer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Real {
        unit: String,
        labels: Vec<(String, f64)>,
    },
    Count,
    Flag,
    /// An enumeration: each word with its code on the wire. The signal's value is an index into this list.
    Words(Vec<(String, f64)>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::real("")
    }
}

impl Kind {
    pub fn real(unit: &str) -> Self {
        Self::Real { unit: unit.into(), labels: Vec::new() }
    }

    pub fn unit(&self) -> &str {
        if let Self::Real { unit, .. } = self { unit } else { "" }
    }

    pub fn words(&self) -> &[(String, f64)] {
        if let Self::Real { labels: words, .. } | Self::Words(words) = self { words } else { &[] }
    }

    pub fn value_of(&self, word: &str) -> Option<f64> {
        let place = self.words().iter().position(|known| known.0.eq_ignore_ascii_case(word))?;
        Some(if matches!(self, Self::Words(_)) { place as f64 } else { self.words()[place].1 })
    }
}

/// A signal that the device file declares.
pub struct Variable {
    pub name: String,
    pub kind: Kind,
    pub about: String,
    pub initial: Option<f64>,
    pub limits: RangeInclusive<f64>,
    pub dynamics: Option<Dynamics>,
    pub noise: f64,
    /// Whether the device writes the signal, and whether the value then survives a loss of power.
    pub is_written: bool,
    pub is_retained: bool,
    /// Whether the file gave the signal in a unit other than SI, which makes a bare number ambiguous.
    pub is_converted: bool,
    pub failure: Option<f64>,
    pub adds_to: Option<String>,
    /// Whether it is the sum of what the units draw that a flag powers.
    pub is_load: bool,
    pub span: Span,
}

/// How a signal follows from others.
pub enum Dynamics {
    Equals(Expression),
    Follows { goal: Expression, lag: Option<Expression>, slew: Option<Expression> },
    ChangesBy(Expression),
}

impl Variable {
    pub fn new(name: &str, kind: Kind, span: Span) -> Self {
        let limits = match &kind {
            Kind::Real { .. } => -1e300..=1e300,
            Kind::Count => 0.0..=u32::MAX.into(),
            Kind::Flag => 0.0..=1.0,
            Kind::Words(words) => 0.0..=words.len().saturating_sub(1) as f64,
        };
        Self {
            name: name.into(),
            kind,
            about: String::new(),
            initial: None,
            limits,
            dynamics: None,
            noise: 0.0,
            is_written: false,
            is_retained: false,
            is_converted: false,
            failure: None,
            adds_to: None,
            is_load: false,
            span,
        }
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.dynamics, Some(Dynamics::Equals(_))) || self.failure.is_some() || self.is_load
    }

    /// Rounds and limits `value` to one that the signal can have.
    pub fn fit(&self, value: f64) -> f64 {
        let value = match self.kind {
            Kind::Real { .. } => value,
            Kind::Count if *self.limits.end() == f64::from(u32::MAX) => {
                (libm::round(value) as i64 as u32).into()
            }
            Kind::Count | Kind::Words(_) => libm::round(value),
            Kind::Flag => (value != 0.0).into(),
        };
        value.max(*self.limits.start()).min(*self.limits.end())
    }

    /// Whether `value` is within the signal's limits, allowing for the rounding of a scale.
    pub fn allows(&self, value: f64) -> bool {
        let slack = 1e-9 * value.abs();
        (self.limits.start() - slack..=self.limits.end() + slack).contains(&value)
    }

    pub fn at_rest(&self) -> f64 {
        self.fit(self.initial.unwrap_or(0.0))
    }

    pub fn spec(&self) -> SignalSpec {
        let kind = match &self.kind {
            Kind::Real { .. } => SignalKind::Real,
            Kind::Count => SignalKind::Integer,
            Kind::Flag => SignalKind::Bool,
            Kind::Words(words) => SignalKind::Choice(words.iter().map(|word| word.0.clone()).collect()),
        };
        let mut spec = SignalSpec::new(&self.name, kind, self.kind.unit(), &self.about);
        if let Kind::Real { labels, .. } = &self.kind {
            spec.labels.clone_from(labels);
        }
        spec.settable = (!self.is_computed()).then(|| self.limits.clone());
        (spec.failure, spec.tolerance) = (self.failure, 8.0 * self.noise);
        (spec.is_sum, spec.delayed) = (self.is_load, self.is_load);
        spec
    }
}

/// Another unit's signal.
pub struct External {
    pub name: String,
    /// Whether that unit must be evaluated first.
    pub is_ordered: bool,
    /// The parameter that named this signal, if one did.
    pub param: Option<String>,
    pub span: Span,
}

impl External {
    pub fn key(&self) -> &str {
        self.param.as_deref().unwrap_or("model")
    }
}

#[derive(Default)]
pub struct Mode {
    pub on_entry: Vec<Statement>,
    /// The time spent in this mode, and the mode that follows.
    pub next: Option<(Expression, usize)>,
}

#[derive(Default)]
pub struct Message {
    pub name: String,
    pub request: Option<Layout>,
    /// The reply, or what it sends unprompted.
    pub answer: Option<Layout>,
    /// In place of `request`: the frames with a wrong checksum that it takes.
    pub damaged: Option<Layout>,
    /// In place of `answer`: what it adds to this buffer.
    pub entry: Option<(usize, Layout)>,
    pub guard: Option<Expression>,
    pub actions: Vec<Statement>,
    pub delay: Option<Expression>,
    pub trigger: Option<Trigger>,
    pub is_fallback: bool,
    pub is_refusal: bool,
    pub handler: Option<Handler>,
    pub span: Span,
}

impl Message {
    /// What it puts on the wire, or into a buffer.
    pub fn output(&self) -> Option<&Layout> {
        self.answer.as_ref().or(self.entry.as_ref().map(|entry| &entry.1))
    }

    pub fn changes_the_unit(&self) -> bool {
        let mut slots = self.request.iter().flat_map(|layout| &layout.slots);
        !self.actions.is_empty()
            || self.handler.is_some()
            || slots.any(|slot| matches!(slot.source, Source::Signal(_) | Source::Buffer(_)))
    }

    /// Whether it acts as soon as its request's fields have come, and not at the end of the transfer.
    pub fn acts_at_once(&self, bus: BusKind) -> bool {
        (bus == BusKind::Spi && self.answer.is_some())
            || self.request.as_ref().is_some_and(|it| it.stream().is_some())
    }

    /// Each signal that its `do` always sets to a constant, with that value.
    pub fn constant_assignments(&self) -> impl Iterator<Item = (usize, f64)> {
        self.actions.iter().filter_map(|statement| match (&statement.guard, &statement.action) {
            (None, Action::Set { targets, value, .. }) if targets.len() == 1 => {
                Some((targets.start, value.constant()?))
            }
            _ => None,
        })
    }
}

/// What triggers a message, other than a request or a cycle. Each holds the cell of the previous state.
#[derive(Clone, Copy)]
pub enum Trigger {
    GuardRises(usize),
    SignalsChange(usize),
}

/// Messages that share a timer.
pub struct Cycle {
    pub seconds: Expression,
    pub messages: Vec<usize>,
    /// The cell that holds the period that the timer is set to.
    pub cell: usize,
}

impl Description {
    pub fn add(&mut self, variable: Variable) -> usize {
        self.by_name.insert(variable.name.to_lowercase(), self.variables.len());
        self.variables.push(variable);
        self.variables.len() - 1
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(&name.to_lowercase()).copied()
    }

    pub fn array(&self, name: &str) -> Option<Range<usize>> {
        self.arrays.iter().find(|array| array.0.eq_ignore_ascii_case(name)).map(|array| array.1.clone())
    }

    pub fn buffer(&self, name: &str) -> Option<usize> {
        self.buffers.iter().position(|buffer| buffer.name.eq_ignore_ascii_case(name))
    }

    /// Whether it may leave an address or a byte unacknowledged although it is running.
    pub fn can_refuse(&self) -> bool {
        self.answers.is_some() || self.format.is_smbus || !self.other_addresses.is_empty()
    }

    pub fn cell(&mut self) -> usize {
        self.cells += 1;
        self.cells - 1
    }

    pub fn mark_written(&mut self, signal: usize) -> Parsed<()> {
        let variable = &mut self.variables[signal];
        if variable.is_computed() {
            let fix = "write to a signal with no `value`, and use that in this one's";
            return parse_error(format!("`{}` is computed, so it cannot be written", variable.name), fix);
        }
        variable.is_written = true;
        Ok(())
    }

    /// Schedules `message` every `seconds`, sharing a timer with others of that period.
    pub fn repeat(&mut self, message: usize, seconds: Expression) -> Parsed<()> {
        let is_like = |cycle: &&mut Cycle| {
            cycle.messages.len() < MAX_MESSAGES_PER_CYCLE
                && seconds.constant().is_some_and(|seconds| cycle.seconds.constant() == Some(seconds))
        };
        if seconds.constant().is_some_and(|seconds| !PERIODS.contains(&seconds)) {
            return parse_error(
                "a message cannot be sent that often, or that seldom",
                "use a period from 100 us to 100 d",
            );
        } else if let Some(cycle) = self.cycles.iter_mut().find(is_like) {
            cycle.messages.push(message);
        } else if self.cycles.len() < MAX_CYCLES {
            let cell = self.cell();
            self.cycles.push(Cycle { seconds, messages: vec![message], cell });
        } else if self.cycles.iter().any(|cycle| cycle.messages.len() == MAX_MESSAGES_PER_CYCLE) {
            return parse_error(
                format!(
                    "too many messages repeat: a unit has {MAX_CYCLES} timers, and each serves up to \
                     {MAX_MESSAGES_PER_CYCLE} messages of one period"
                ),
                "share them among several units, which for a DBC node `sends` does",
            );
        } else {
            return parse_error(
                format!("there are more than {MAX_CYCLES} different periods"),
                "split the device",
            );
        }
        Ok(())
    }

    /// Sorts the computed signals into `order`. On a dependency cycle, returns it with its first signal repeated.
    pub fn sort(&mut self) -> Result<(), Vec<usize>> {
        let needs = |variable: &Variable| match &variable.dynamics {
            Some(Dynamics::Equals(value)) => Some(value.leaves()),
            _ => None,
        };
        let mut waiting: Vec<Option<Vec<Leaf>>> = self.variables.iter().map(needs).collect();
        self.order.clear();
        for first in 0..waiting.len() {
            let mut path = vec![first];
            while let Some(needs) = path.last().and_then(|&last| waiting[last].as_mut()) {
                match needs.pop() {
                    Some(Leaf::Signal(needed) | Leaf::Reported(needed)) if path.contains(&needed) => {
                        return Err(path
                            .into_iter()
                            .skip_while(|&step| step != needed)
                            .chain([needed])
                            .collect());
                    }
                    Some(Leaf::Signal(needed) | Leaf::Reported(needed)) if waiting[needed].is_some() => {
                        path.push(needed)
                    }
                    Some(_) => {}
                    None => {
                        if let Some(done) = path.pop() {
                            waiting[done] = None;
                            self.order.push(done);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
