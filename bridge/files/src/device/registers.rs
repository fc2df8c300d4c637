//! A map of registers, and the protocol that reaches it over SPI and I2C.

use std::ops::Range;
use std::sync::Arc;

use flatbridge_models::protocols::clocked::Transactions;
use flatbridge_models::{BusKind, Direction, Fields, Frame, Value, Vocabulary};

use super::description::Description;
use super::expression::Expression;
use super::layout::{Layout, MatchedFrame};
use super::slot::Source;
use super::statement::Statement;

pub const MAX_REGISTER_LEN: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
    WriteOnly,
    WriteOneToClear,
    ReadToClear,
}

impl Access {
    pub fn takes_writes(self) -> bool {
        !matches!(self, Self::ReadOnly | Self::ReadToClear)
    }

    pub fn serves(self, is_write: bool) -> bool {
        if is_write { self.takes_writes() } else { self != Self::WriteOnly }
    }
}

pub struct Register {
    pub name: String,
    /// The register's byte range in a flat address space.
    pub bytes: Range<usize>,
    pub access: Access,
    pub layout: Layout,
    /// In place of a layout: the memory that it is.
    pub memory: Option<usize>,
    /// The condition on which it is at its address, as in a bank.
    pub guard: Option<Expression>,
    /// In place of the map's: whether a transfer moves on from it. `next` is where to.
    pub increment: Option<Expression>,
    pub next: Option<Expression>,
    pub on_write: Vec<Statement>,
    pub on_read: Vec<Statement>,
}

#[derive(Default)]
pub struct RegisterMap {
    /// In the order of their addresses.
    pub all: Vec<Register>,
    /// For each of those: the furthest that it or an earlier one reaches, by which a lookup can skip ahead.
    pub reach: Vec<usize>,
    /// The bytes stored at each address, and the length of an address in bytes.
    pub width: usize,
    pub pointer: usize,
    /// Whether a transfer moves on to the next register, rather than repeating the first. By default it does.
    pub increment: Option<Expression>,
    /// The memory that keeps what is written where no register is.
    pub undeclared: Option<usize>,
    /// Masks for the first byte: SPI's read or write flag, and the bits that either bus ignores.
    pub read_bit: u8,
    pub write_bit: u8,
    pub ignored_bits: u8,
}

/// The part of a transaction that falls on one register, or between two.
pub struct Piece<'a> {
    pub register: Option<&'a Register>,
    /// The piece's byte range within the register, or else the map; and within the transaction's data.
    pub own: Range<usize>,
    pub data: Range<usize>,
}

/// The start of a transaction.
pub struct Head<'a> {
    pub at: usize,
    pub is_read: bool,
    pub data: &'a [u8],
}

/// What decides between registers at one address: the direction, and whether each one's condition holds.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub is_write: bool,
    pub holds: &'a dyn Fn(&Expression) -> bool,
}

impl Lookup<'_> {
    /// For a reader of frames, which cannot know the bank.
    fn in_no_bank(is_write: bool) -> Self {
        Self { is_write, holds: &|_| false }
    }
}

impl Register {
    pub fn pops(&self) -> bool {
        self.layout.slots.iter().any(|slot| matches!(&slot.source, Source::Buffer(window) if window.pops))
    }

    pub fn is_changed_by_reading(&self) -> bool {
        self.access == Access::ReadToClear || !self.on_read.is_empty() || self.pops()
    }
}

impl RegisterMap {
    pub fn add(&mut self, register: Register) {
        self.reach.push(register.bytes.end.max(self.end()));
        self.all.push(register);
    }

    /// The end of the last register, in bytes.
    pub fn end(&self) -> usize {
        self.reach.last().copied().unwrap_or(0)
    }

    /// Every register that has this byte, in any bank, with its place in `all`.
    pub fn overlapping(&self, byte: usize) -> impl Iterator<Item = (usize, &Register)> {
        let later = self.all.iter().enumerate().skip(self.reach.partition_point(|&end| end <= byte));
        later.take_while(move |it| it.1.bytes.start <= byte).filter(move |it| byte < it.1.bytes.end)
    }

    /// The register that has this byte. One whose condition holds hides those that have none.
    pub fn find(&self, byte: usize, Lookup { is_write, holds }: Lookup) -> Option<usize> {
        let present = self.overlapping(byte).filter(|it| it.1.guard.as_ref().is_none_or(holds));
        present.min_by_key(|(_, it)| (it.guard.is_none(), !it.access.serves(is_write))).map(|it| it.0)
    }

    /// Whether a transfer that has reached the end of `register` may go on to the next address.
    fn may_move_on(&self, register: Option<&Register>) -> bool {
        let increment = register.and_then(|it| it.increment.as_ref()).or(self.increment.as_ref());
        increment.is_none_or(|increment| increment.constant() != Some(0.0))
    }

    /// Whether the address never does anything but go up.
    pub fn is_linear(&self) -> bool {
        let is_on = |increment: &Option<Expression>| {
            increment.iter().all(|it| it.constant().is_some_and(|it| it != 0.0))
        };
        is_on(&self.increment) && self.all.iter().all(|it| is_on(&it.increment) && it.next.is_none())
    }

    /// The piece that begins at `byte`, and takes a transaction's data from `done` up to at most `length`.
    pub fn piece(&self, byte: usize, done: usize, length: usize, lookup: Lookup) -> Piece<'_> {
        let register = self.find(byte, lookup).map(|place| &self.all[place]);
        let (from, left) =
            match (register, self.all.get(self.all.partition_point(|it| it.bytes.start <= byte))) {
                (Some(register), _) => (byte - register.bytes.start, register.bytes.end - byte),
                (None, Some(next)) => (byte, next.bytes.start - byte),
                (None, None) => (byte, length),
            };
        let count = left.min(length - done);
        Piece { register, own: from..from + count, data: done..done + count }
    }

    /// The pieces of a transaction whose address only goes up.
    pub fn pieces<'a>(
        &'a self,
        at: usize,
        length: usize,
        lookup: Lookup<'a>,
    ) -> impl Iterator<Item = Piece<'a>> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let piece = self.piece(at * self.width + done, done, length, lookup);
            done = piece.data.end;
            (!piece.data.is_empty()).then_some(piece)
        })
    }

    pub fn name_at(&self, at: usize, is_write: bool) -> Value<'_> {
        let first = self
            .pieces(at, 1, Lookup::in_no_bank(is_write))
            .next()
            .filter(|piece| piece.own.start == 0)
            .and_then(|piece| piece.register);
        first.map_or(Value::Code(at as u16 as u32), |register| Value::Word(&register.name))
    }

    /// Decodes the registers in `data`, which begins at the address `at`.
    pub fn decode(&self, at: usize, is_write: bool, data: &[u8], fields: &mut Fields) {
        for piece in self.pieces(at, data.len(), Lookup::in_no_bank(is_write)) {
            match piece.register.filter(|it| it.bytes.len() == piece.own.len() && it.memory.is_none()) {
                Some(register) => MatchedFrame(&register.layout, &data[piece.data.clone()]).decode(fields),
                None => fields.rest(&data[piece.data.clone()]),
            }
            if !self.may_move_on(piece.register) || piece.register.is_some_and(|it| it.next.is_some()) {
                return fields.rest(&data[piece.data.end..]);
            }
        }
    }

    /// Declares the fields of every register, and in a request the register's name.
    pub fn declare(&self, direction: Direction, known: &mut Vocabulary) {
        if direction == Direction::ToUnit {
            let address = |register: &Register| (register.bytes.start / self.width) as u16;
            known.codes(
                "register",
                self.all.iter().map(|register| (address(register), register.name.as_str())),
            );
        }
        for register in &self.all {
            register.layout.declare(known);
        }
    }

    pub fn head<'a>(&self, bus: BusKind, written: &'a [u8]) -> Option<Head<'a>> {
        let (address, data) = written.split_at_checked(self.pointer)?;
        if address.is_empty() {
            return Some(Head { at: 0, is_read: data.is_empty(), data });
        }
        let (flags, is_read) = match (bus, self.write_bit) {
            (BusKind::Spi, 0) => (self.read_bit, address[0] & self.read_bit != 0),
            (BusKind::Spi, bit) => (bit, address[0] & bit == 0),
            _ => (0, data.is_empty()),
        };
        let first = usize::from(address[0] & !(flags | self.ignored_bits));
        let at = address[1..].iter().fold(first, |at, &byte| at << 8 | usize::from(byte));
        // Some data sheets list each address with the read or write flag set.
        let is_there = |&at: &usize| self.overlapping(at * self.width).next().is_some();
        let flagged = at | usize::from(flags) << (8 * (self.pointer - 1));
        Some(Head { at: [at, flagged].into_iter().find(is_there).unwrap_or(at), is_read, data })
    }

    /// What a controller sends to reach this register.
    pub fn select(&self, bus: BusKind, register: &Register, is_read: bool) -> Frame {
        let at = (register.bytes.start / self.width) as u32;
        let mut frame = Frame::from(&at.to_be_bytes()[4 - self.pointer..]);
        if frame.is_empty() {
            return frame;
        }
        frame[0] &= if bus == BusKind::Spi {
            !if self.write_bit == 0 { self.read_bit } else { self.write_bit }
        } else {
            0xFF
        };
        frame[0] |= match (bus, is_read) {
            (BusKind::Spi, true) if self.write_bit == 0 => self.read_bit,
            (BusKind::Spi, false) => self.write_bit,
            _ => 0,
        };
        // An ignored bit is usually the auto-increment flag, so set it for a register of several addresses.
        frame[0] |= if register.bytes.len() > self.width { self.ignored_bits } else { 0 };
        frame
    }
}

pub struct RegisterBus(pub Arc<Description>, pub BusKind);

impl Transactions for RegisterBus {
    fn bus(&self) -> BusKind {
        self.1
    }

    fn only_reads(&self, written: &[u8]) -> bool {
        self.0.registers.head(self.1, written).is_none_or(|head| head.is_read)
    }

    fn describe(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let map = &self.0.registers;
        let Some(head) = map.head(self.1, frame).filter(|_| direction == Direction::ToUnit) else {
            return fields.rest(frame);
        };
        fields.add("command", Value::Word(if head.is_read { "READ" } else { "WRITE" }));
        fields.add("register", map.name_at(head.at, !head.is_read));
        map.decode(head.at, true, if head.is_read { &[] } else { head.data }, fields);
    }

    fn describe_reply(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        let map = &self.0.registers;
        let skipped = if self.1 == BusKind::Spi { map.pointer } else { 0 };
        match map.head(self.1, request).filter(|head| head.is_read).zip(reply.get(skipped..)) {
            Some((head, data)) => map.decode(head.at, false, data, fields),
            None => fields.rest(reply),
        }
    }

    fn declare(&self, direction: Direction, known: &mut Vocabulary) {
        if direction == Direction::ToUnit {
            known.words("command", ["READ", "WRITE"]);
        }
        self.0.registers.declare(direction, known);
    }
}
