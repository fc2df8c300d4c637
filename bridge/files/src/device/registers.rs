//! A map of registers, and the protocol that reaches it over SPI and I2C.

use std::ops::Range;
use std::sync::Arc;

use flatbridge_models::protocols::clocked::Transactions;
use flatbridge_models::{BusKind, Direction, Fields, Frame, Value, Vocabulary};

use super::description::{Description, Statement};
use super::layout::{Layout, MatchedFrame};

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
}

pub struct Register {
    pub name: String,
    /// The register's byte range in a flat address space.
    pub bytes: Range<usize>,
    pub access: Access,
    pub layout: Layout,
    pub on_write: Vec<Statement>,
    pub on_read: Vec<Statement>,
}

#[derive(Default)]
pub struct RegisterMap {
    /// In the order of their addresses.
    pub all: Vec<Register>,
    /// The bytes stored at each address, and the length of an address in bytes.
    pub width: usize,
    pub pointer: usize,
    /// Whether a transaction moves on to the next register, rather than repeating the first.
    pub increments: bool,
    /// Masks for the first byte: SPI's read or write flag, and the bits that either bus ignores.
    pub read_bit: u8,
    pub write_bit: u8,
    pub ignored_bits: u8,
}

/// The part of a transaction that falls on one register, or between two.
pub struct Piece<'a> {
    pub register: Option<&'a Register>,
    /// The piece's byte range within the register, and within the transaction's data.
    pub own: Range<usize>,
    pub data: Range<usize>,
}

/// The start of a transaction.
pub struct Head<'a> {
    pub at: usize,
    pub is_read: bool,
    pub data: &'a [u8],
}

impl RegisterMap {
    pub fn pieces(&self, at: usize, length: usize) -> impl Iterator<Item = Piece<'_>> {
        let (mut byte, mut done) = (at * self.width, 0);
        std::iter::from_fn(move || {
            let next = self.all.get(self.all.partition_point(|register| register.bytes.end <= byte));
            let register = next.filter(|register| register.bytes.contains(&byte));
            let (from, left) = match (register, next) {
                (Some(register), _) => (byte - register.bytes.start, register.bytes.end - byte),
                (None, Some(next)) if self.increments => (0, next.bytes.start - byte),
                (None, _) => (0, length),
            };
            let count = Some(left.min(length - done)).filter(|&count| count > 0)?;
            byte += if self.increments { count } else { 0 };
            done += count;
            Some(Piece { register, own: from..from + count, data: done - count..done })
        })
    }

    pub fn name_at(&self, at: usize) -> Value<'_> {
        let first =
            self.pieces(at, 1).next().filter(|piece| piece.own.start == 0).and_then(|piece| piece.register);
        first.map_or(Value::Code(at as u16 as u32), |register| Value::Word(&register.name))
    }

    /// Decodes the registers in `data`, which begins at the address `at`.
    pub fn decode(&self, at: usize, data: &[u8], fields: &mut Fields) {
        for piece in self.pieces(at, data.len()).take(if self.increments { usize::MAX } else { 1 }) {
            match piece.register.filter(|register| register.bytes.len() == piece.own.len()) {
                Some(register) => MatchedFrame(&register.layout, &data[piece.data]).decode(fields),
                None => fields.rest(&data[piece.data]),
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
        let (flags, is_read) = match (bus, self.write_bit) {
            (BusKind::Spi, 0) => (self.read_bit, address[0] & self.read_bit != 0),
            (BusKind::Spi, bit) => (bit, address[0] & bit == 0),
            _ => (0, data.is_empty()),
        };
        let first = usize::from(address[0] & !(flags | self.ignored_bits));
        let at = address[1..].iter().fold(first, |at, &byte| at << 8 | usize::from(byte));
        // Some data sheets list each address with the read or write flag set.
        let is_there = |&at: &usize| self.pieces(at, 1).any(|piece| piece.register.is_some());
        let flagged = at | usize::from(flags) << (8 * (self.pointer - 1));
        Some(Head { at: [at, flagged].into_iter().find(is_there).unwrap_or(at), is_read, data })
    }

    /// What a controller sends to reach this register.
    pub fn select(&self, bus: BusKind, register: &Register, is_read: bool) -> Frame {
        let at = (register.bytes.start / self.width) as u32;
        let mut frame = Frame::from(&at.to_be_bytes()[4 - self.pointer..]);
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
        fields.add("register", map.name_at(head.at));
        map.decode(head.at, if head.is_read { &[] } else { head.data }, fields);
    }

    fn describe_reply(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        let map = &self.0.registers;
        let skipped = if self.1 == BusKind::Spi { map.pointer } else { 0 };
        match map.head(self.1, request).filter(|head| head.is_read).zip(reply.get(skipped..)) {
            Some((head, data)) => map.decode(head.at, data, fields),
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
