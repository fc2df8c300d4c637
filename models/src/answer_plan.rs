//! How a front end answers for a unit on SPI, where there is no time to ask its model.
//!
//! A plan gives only the shape of the unit's commands. The bytes come from the model: the bridge rehearses each
//! [`Source`] again and again, and sends on what has changed. [`flatbridge_link::plan`] says what each node does.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

pub use flatbridge_link::plan::{Effect, Node, Op, Origin};

use crate::Signal;

/// Places that every plan has. The one at 0 is 0 while the unit is on the bus.
pub const IDLE: u32 = 1;
/// For each first byte: the reply to it, and the step that it leads to.
pub const REPLIES: u32 = 4;
pub const BRANCHES: u32 = REPLIES + 256;

/// Steps that every plan has: the one that takes the first byte, and two that idle to the transfer's end.
pub const FIRST: u8 = 0;
pub const REST: u8 = 1;
pub const REST_CHANGING: u8 = 2;

/// What it means if a reply differs from the model's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// It is stale.
    Exact,
    /// It is only aged, if the model changed by itself while the news was on its way, and reading has no effect.
    Ageing,
    /// The same, even if a command changed it. It is a flag that drivers poll until it changes.
    Polled,
    /// Nothing, since no driver can use it.
    Ignored,
    /// The front end sends it until the bridge has answered, so the model never sees that byte.
    Filler,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub node: Node,
    pub check: Check,
    /// If its window is one of the model's memories.
    pub memory: Option<usize>,
}

/// Transfers to rehearse, and where the replies to the last of them go.
#[derive(Clone, Debug)]
pub struct Source {
    pub transfers: Vec<Vec<u8>>,
    /// Each is a place in the transfer, one in the plan, and a length.
    pub copies: Vec<(usize, u32, usize)>,
    /// Whether it is long, and so is rehearsed only when something else has changed.
    pub is_slow: bool,
}

#[derive(Clone, Debug)]
pub struct AnswerPlan {
    pub steps: Vec<Step>,
    /// Its places, as they begin.
    pub bytes: Vec<u8>,
    pub sources: Vec<Source>,
    pub first_reply: u32,
    pub prefetch: Option<[u32; 3]>,
    /// Whether its commands pay no heed to chip select.
    pub is_stream: bool,
    /// The signal that drivers wait on after each command.
    pub busy: Option<Signal<bool>>,
    /// For users: what it cannot answer exactly.
    pub inexact: Vec<String>,
}

impl Step {
    pub const fn new(op: Op) -> Self {
        Self { node: Node { op, reply: IDLE, ..Node::IDLE }, check: Check::Exact, memory: None }
    }

    /// It answers from this place.
    pub const fn replying(mut self, place: u32) -> Self {
        self.node.reply = place;
        self
    }

    /// `size` is a power of two.
    pub const fn within(mut self, place: u32, size: usize) -> Self {
        (self.node.window, self.node.mask) = (place, size as u32 - 1);
        self
    }

    pub const fn in_memory(mut self, memory: usize, size: usize) -> Self {
        self.memory = Some(memory);
        self.within(0, size)
    }

    /// It reads so many bytes from this place on.
    pub const fn text(place: u32, length: usize, next: u8) -> Self {
        let mut step = Self::new(Op::Read).within(place, length.next_power_of_two()).lasting(length, next);
        step.node.origin = Origin::Zero;
        step
    }

    /// For a read whose first byte has gone already.
    pub const fn skipping_one(mut self) -> Self {
        self.node.skip = 1;
        self
    }

    pub const fn at_cursor(mut self, place: u32) -> Self {
        (self.node.origin, self.node.flag) = (Origin::Cursor, place);
        self
    }

    pub const fn waiting_for(flag: u32, next: u8) -> Self {
        let mut step = Self::new(Op::Wait).checked(Check::Filler);
        (step.node.flag, step.node.next) = (flag, next);
        step
    }

    pub const fn lasting(mut self, length: usize, next: u8) -> Self {
        (self.node.length, self.node.next) = (length as u16, next);
        self
    }

    pub const fn branching(mut self, table: u32) -> Self {
        self.node.branches = table;
        self
    }

    pub const fn changing(mut self) -> Self {
        self.node.changes = true;
        self
    }

    /// Getting here gives the bits in `mask` at this place the values in `bits`.
    pub const fn setting(mut self, place: u32, mask: u8, bits: u8) -> Self {
        self.node.effect = Effect { place, and: !mask, or: bits & mask };
        self
    }

    pub const fn checked(mut self, check: Check) -> Self {
        self.check = check;
        self
    }
}

impl AnswerPlan {
    /// A unit that answers `idle` to everything, and that any transfer may change.
    pub fn new(idle: u8) -> Self {
        let first = Step::new(Op::Command).within(REPLIES, 256).branching(BRANCHES).lasting(1, REST_CHANGING);
        Self {
            steps: vec![first, Step::new(Op::Fixed), Step::new(Op::Fixed).changing()],
            bytes: [vec![0xFF], vec![idle; BRANCHES as usize - 1], vec![0; 256]].concat(),
            sources: Vec::new(),
            first_reply: IDLE,
            prefetch: None,
            is_stream: false,
            busy: None,
            inexact: Vec::new(),
        }
    }

    /// Returns their place, which is a multiple of 4.
    pub fn reserve(&mut self, bytes: &[u8]) -> u32 {
        let place = self.bytes.len().next_multiple_of(4);
        self.bytes.resize(place, 0);
        self.bytes.extend(bytes);
        place as u32
    }

    /// Returns its number. The bridge refuses a plan with more steps than that can count.
    pub fn add(&mut self, step: Step) -> u8 {
        self.steps.push(step);
        (self.steps.len() - 1) as u8
    }

    /// Has each of these first bytes lead to a new step, and returns that.
    pub fn on(&mut self, commands: impl IntoIterator<Item = u8>, step: Step) -> u8 {
        let number = self.add(step);
        for command in commands {
            self.bytes[BRANCHES as usize + usize::from(command)] = number;
        }
        number
    }

    /// Has `length` bytes at `place` be the replies that follow `request`.
    pub fn rehearse(&mut self, request: &[u8], place: u32, length: usize) -> &mut Source {
        let transfer = [request, &vec![0; length]].concat();
        let (index, copies) = (self.sources.len(), vec![(request.len(), place, length)]);
        self.sources.push(Source { transfers: vec![transfer], copies, is_slow: false });
        &mut self.sources[index]
    }

    /// A command whose replies do not depend on the bytes after `request`'s first. After `length` of them the last repeats.
    pub fn on_request(&mut self, request: &[u8], length: usize, check: Check) -> u8 {
        let (command, length) = (request[0], request.len() - 1 + length.max(2));
        let place = self.reserve(&vec![0; length]);
        let source = self.rehearse(&[command], place, length);
        source.transfers[0][..request.len()].copy_from_slice(request);
        source.copies.push((1, REPLIES + u32::from(command), 1));
        let rest = self.add(Step::new(Op::Fixed).replying(place + length as u32 - 1).checked(check));
        self.on([command], Step::text(place + 1, length - 1, rest).checked(check))
    }

    /// A command, `address_len` bytes of address and `dummy_len` more, and then `data`, which reads or writes there.
    pub fn on_address(&mut self, command: u8, (address_len, dummy_len): (usize, usize), data: Step) {
        let (address, is_read) = (Step::new(Op::Address), data.node.op == Op::Read);
        let mut chain = match (is_read, dummy_len) {
            (true, 0) => {
                let lookup = Step { node: Node { op: Op::Lookup, ..data.node }, ..data };
                vec![(data.skipping_one(), 0), (lookup, 1), (address, address_len - 1)]
            }
            // A read replies to the last dummy byte already.
            _ => vec![
                (data, 0),
                (Step::new(Op::Fixed), dummy_len - usize::from(is_read)),
                (address, address_len),
            ],
        };
        chain.retain(|&(step, length)| length > 0 || step.node.op == data.node.op);
        let first = chain.into_iter().fold(REST, |next, (step, length)| self.add(step.lasting(length, next)));
        self.bytes[BRANCHES as usize + usize::from(command)] = first;
    }

    /// A map of `size` registers, whose address is in the first byte and counts up. The registers are at [`REPLIES`].
    pub fn of_registers(idle: u8, size: usize, reads: impl IntoIterator<Item = u8>) -> Self {
        let mut plan = Self::new(idle);
        // What goes out during a write is of no use to a driver.
        plan.steps[usize::from(REST_CHANGING)].check = Check::Ignored;
        plan.steps[usize::from(FIRST)].node.mask = size as u32 - 1;
        plan.on(reads, plan.register_read());
        plan
    }

    pub fn register_read(&self) -> Step {
        let size = self.steps[usize::from(FIRST)].node.mask as usize + 1;
        Step::new(Op::Read).within(REPLIES, size).skipping_one().checked(Check::Ageing)
    }

    /// `op` is [`Op::Write`] or [`Op::Clear`].
    pub fn register_write(&self, op: Op) -> Step {
        let size = self.steps[usize::from(FIRST)].node.mask as usize + 1;
        Step::new(op).within(REPLIES, size).changing().checked(Check::Ignored)
    }
}
