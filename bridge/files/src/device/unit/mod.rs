//! The model that plays a description.

mod answer_plan;
mod behaviour;
mod buffers;
mod command_transfer;
mod declare;
mod delegation;
mod messages;
mod register_transfer;
mod registers;
mod spinning;
mod target;
mod terminal;

use std::sync::{Arc, OnceLock};

use flatbridge_models::answer_plan::AnswerPlan;
use flatbridge_models::program::Delegator;
use flatbridge_models::protocols::mil1553::{Terminal, TerminalState};
use flatbridge_models::schema::Schema;
use flatbridge_models::{
    Buffer, BusKind, Chunk, Context, Direction, Fields, Frame, Input, Intent, Link, Memory, Model, Protocol,
    Refusal, Signal, Snapshot, SnapshotError, Target, Time, Timer, Value,
};
use serde::{Deserialize, Serialize};

use self::spinning::{Polls, Waits};
use self::target::Exchange;
use super::buffer::Buffers;
use super::description::{Description, Kind};
use super::expression::Leaf;
use super::frame::Framing;
use super::message_protocol::MessageProtocol;
use super::modbus;
use super::registers::Access;

pub struct Unit {
    plan: Plan,
    state: State,
}

/// All that never changes.
struct Plan {
    device: Arc<Description>,
    protocol: MessageProtocol,
    /// The protocol of its link, which on SPI and I2C knows where in a transaction the frames lie.
    link_protocol: Arc<dyn Protocol>,
    bus: BusKind,
    link: Link,
    terminal: Option<Terminal>,
    signals: Vec<Signal>,
    inputs: Vec<Input>,
    /// One for each cycle, and then the mode's.
    timers: Vec<Timer>,
    /// The timers that a program sets, each with its message.
    handler_timers: Vec<(usize, Timer)>,
    /// The signals that change with time by themselves, and the messages with a trigger.
    moving: Vec<usize>,
    triggered: Vec<usize>,
    waits: Waits,
    linear_size: OnceLock<Option<usize>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    booted_at: Time,
    /// The mode that it last entered.
    mode: Option<usize>,
    /// Watts above idle.
    load: f64,
    is_rebooting: bool,
    /// On I2C: the register, or else the reply, that a read gets.
    pointer: usize,
    reply: Frame,
    reply_from: Time,
    terminal: TerminalState,
    exchange: Exchange,
    polls: Polls,
}

struct State {
    progress: Progress,
    cells: Vec<u64>,
    /// They are saved as the model's memories.
    buffers: Buffers,
    /// The state of its program, if it has one.
    kept: Option<Vec<u8>>,
}

/// The cells are restored in place, since a twin is restored on the real-time thread.
impl Snapshot for State {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        let rest = self.cells.len().save(self.progress.save(buffer)?)?;
        let rest = self.cells.iter().try_fold(rest, |rest, cell| cell.save(rest))?;
        self.kept.iter().try_fold(rest, |rest, kept| kept.save(rest))
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        let mut count = 0usize;
        let rest = count.restore(self.progress.restore(bytes)?)?;
        if count != self.cells.len() {
            return Err(SnapshotError::Mismatch);
        }
        let rest = self.cells.iter_mut().try_fold(rest, |rest, cell| cell.restore(rest))?;
        let Some(kept) = &mut self.kept else { return Ok(rest) };
        let split = count.restore(rest)?.split_at_checked(count);
        let (bytes, rest) =
            split.filter(|_| count <= delegation::MAX_KEPT_LEN).ok_or(SnapshotError::Mismatch)?;
        kept.clear();
        kept.extend(bytes);
        Ok(rest)
    }

    fn schema(&self) -> Option<Schema> {
        let mut fields =
            vec![("progress".into(), self.progress.schema()?), ("cells".into(), self.cells.schema()?)];
        if let Some(kept) = &self.kept {
            fields.push(("kept".into(), kept.schema()?));
        }
        Some(Schema::Struct(fields))
    }
}

/// The value of each field of the request in hand.
type Request<'a> = &'a dyn Fn(usize) -> f64;
const NO_REQUEST: Request = &|_| 0.0;

#[derive(Clone, Copy)]
enum Values {
    True,
    /// With noise and faults.
    Reported,
    AtRest,
}

impl Plan {
    fn read(&self, state: &State, cx: &Context, values: Values, request: Request, leaf: Leaf) -> f64 {
        let now = || cx.now().max(state.progress.polls.skipped_to);
        match (leaf, values) {
            (Leaf::Signal(signal), Values::True) => cx.get(self.signals[signal]),
            (Leaf::Signal(signal), Values::Reported) | (Leaf::Reported(signal), _) => {
                cx.reported(self.signals[signal])
            }
            (Leaf::Signal(signal), Values::AtRest) => self.device.variables[signal].at_rest(),
            (Leaf::External(input), _) => cx.read(self.inputs[input]),
            (Leaf::Field(field), _) => request(field),
            (Leaf::Cell(cell), _) => state.cells[cell] as f64,
            (Leaf::Byte(buffer, place), _) => state.buffers.get(buffer, place).into(),
            (Leaf::Length(buffer), _) => state.buffers.length(buffer) as f64,
            (Leaf::Selected, _) => state.progress.exchange.address.into(),
            (Leaf::Time, _) => now().seconds(),
            (Leaf::Uptime, _) if cx.is_running() => (now() - state.progress.booted_at).as_secs_f64(),
            (Leaf::Running, _) => cx.is_running().into(),
            (Leaf::Uptime | Leaf::Index, _) => 0.0,
        }
    }

    fn has_registers(&self) -> bool {
        matches!(self.device.format.framing, Framing::Registers | Framing::Modbus)
    }
}

/// A unit during one call.
struct Call<'a, 'c> {
    plan: &'a Plan,
    device: &'a Description,
    state: &'a mut State,
    cx: &'a mut Context<'c>,
}

impl Unit {
    fn call<'a, 'c>(&'a mut self, cx: &'a mut Context<'c>) -> Call<'a, 'c> {
        Call { plan: &self.plan, device: &self.plan.device, state: &mut self.state, cx }
    }
}

impl Model for Unit {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.call(cx).start();
    }

    fn boot(&mut self, cx: &mut Context) {
        self.state.progress.booted_at = cx.now();
        self.call(cx).boot();
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state.progress = Progress::default();
        self.state.cells.fill(0);
        self.state.kept.iter_mut().for_each(Vec::clear);
        let mut call = self.call(cx);
        call.restore_defaults(false);
        call.settle();
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let mut call = self.call(cx);
        call.integrate(dt);
        call.review();
    }

    fn receive(&mut self, cx: &mut Context, _: Link, frame: &[u8]) {
        let mut call = self.call(cx);
        match &call.plan.terminal {
            Some(terminal) => call.serve_terminal(terminal, frame),
            None if call.plan.has_registers() => call.serve_modbus(frame),
            None => call.take_request(frame),
        }
        call.review();
    }

    fn receive_damaged(&mut self, cx: &mut Context, _: Link, frame: &[u8]) {
        let mut call = self.call(cx);
        if call.take_damaged(frame) {
            call.review();
        }
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        if self.plan.bus.is_clocked() { Some(self) } else { None }
    }

    fn transact(&mut self, cx: &mut Context, link: Link, written: &[u8], read: &mut [u8]) {
        let (address, is_spi) = (self.plan.device.address.unwrap_or(0), self.plan.bus == BusKind::Spi);
        let target: &mut dyn Target = self;
        match is_spi {
            true => target.transact_spi(cx, link, address, written, read),
            false => _ = target.transact_i2c(cx, link, address, written, read),
        }
    }

    fn delegator(&mut self) -> Option<&mut dyn Delegator> {
        if self.plan.device.program.is_some() { Some(self) } else { None }
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut self.state.buffers.memories
    }

    fn accept(&mut self, cx: &mut Context, buffer: Buffer, chunk: Chunk) -> Result<(), Refusal> {
        self.call(cx).accept(buffer.0, chunk)
    }

    fn image(&self, cx: &Context, _: Link, image: &mut [u8]) {
        self.plan.image(&|leaf| self.plan.read(&self.state, cx, Values::Reported, NO_REQUEST, leaf), image);
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        self.plan_answers()
    }

    fn fill_plan(&self, cx: &Context, bytes: &mut [u8]) {
        self.fill_registers(cx, bytes);
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        let mut call = self.call(cx);
        match call.device.cycles.get(timer.0) {
            Some(cycle) => cycle.messages.iter().for_each(|&message| call.send_unsolicited(message)),
            None if let Some(own) = call.plan.handler_timers.iter().find(|it| it.1 == timer) => {
                call.send_unsolicited(own.0)
            }
            None => call.leave_mode(),
        }
        call.review();
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.call(cx).review();
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        let Self { plan, state } = self;
        let (list, values) = match intent {
            Intent::Match => (&plan.device.sync, Values::True),
            _ => (&plan.device.safe, Values::AtRest),
        };
        for &item in list {
            let frame = plan.command(item, &|leaf| plan.read(state, cx, values, NO_REQUEST, leaf));
            cx.send(link, &frame);
        }
    }

    fn read_real(&self, cx: &mut Context, link: Link, intent: Intent, _: bool) {
        let device = &self.plan.device;
        if device.format.framing != Framing::Modbus {
            return device
                .read_back
                .iter()
                .for_each(|&item| cx.send(link, &self.plan.command(item, &|_| 0.0)));
        }
        // A register that was written is read back, unless reading would change something.
        let written = if intent == Intent::Match { &device.sync } else { &device.safe };
        for register in written.iter().map(|&item| &device.registers.all[item]) {
            if register.access == Access::ReadWrite && !register.is_changed_by_reading() {
                let (at, count) = (register.bytes.start / 2, register.bytes.len() / 2);
                cx.send(link, &modbus::read_request(device.address.unwrap_or(0) as u8, at, count));
            }
        }
    }

    /// A message that always sets a signal to a constant, as in `do = "mode = safe"`, must be seen to have done so.
    fn infer_real(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let plan = &self.plan;
        if direction == Direction::FromUnit || plan.has_registers() || plan.terminal.is_some() {
            return;
        }
        let Some((message, _)) = plan.protocol.candidates(frame, direction).next() else { return };
        for (signal, value) in message.constant_assignments() {
            let variable = &plan.device.variables[signal];
            let value = match &variable.kind {
                Kind::Words(words) => words.get(value as usize).map(|word| Value::Word(&word.0)),
                Kind::Flag => Some(Value::Flag(value != 0.0)),
                Kind::Count => Some(Value::Integer(value as u32)),
                kind => Some(Value::Real(value, kind.unit())),
            };
            value.into_iter().for_each(|value| fields.add(&variable.name, value));
        }
    }

    fn interpret(&self, mut answer: &[u8], fields: &mut Fields) {
        for &item in &self.plan.device.poll {
            let (request, length) = self.plan.poll(item);
            let Some((reply, rest)) = answer.split_at_checked(length) else { return };
            self.plan.interpret(&request, reply, fields);
            answer = rest;
        }
    }
}
