//! Registers on SPI and I2C, byte by byte.
//!
//! A register is latched when its first byte goes, and written when its last has come. The effects of reading wait
//! until the burst ends or jumps, so that a status register does not change the data that follows it.

use flatbridge_models::{BusKind, Transfer};
use serde::{Deserialize, Serialize};

use super::spinning::Polled;
use super::{Call, NO_REQUEST};
use crate::device::registers::{MAX_REGISTER_LEN, Piece, Register};

#[derive(Default, Serialize, Deserialize)]
pub struct RegisterTransfer {
    phase: Phase,
    /// The address so far; or the piece that is being read or written, and how much of it has been read.
    bytes: heapless::Vec<u8, MAX_REGISTER_LEN>,
    sent: usize,
    /// In the map's bytes: where that piece begins, and where the burst did.
    cursor: usize,
    burst: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Idle,
    Address,
    Reading,
    Writing,
}

impl<'a> Call<'a, '_> {
    fn burst(&mut self) -> &mut RegisterTransfer {
        &mut self.state.progress.exchange.registers
    }

    pub fn begin_register_transfer(&mut self, transfer: Transfer) {
        match (transfer, self.device.registers.pointer) {
            (Transfer::I2cRead, 0) => self.begin_burst(Phase::Reading, 0),
            (Transfer::I2cRead, _) => self.begin_burst(Phase::Reading, self.state.progress.pointer),
            (_, 0) => self.begin_burst(Phase::Writing, 0),
            _ => *self.burst() = RegisterTransfer { phase: Phase::Address, ..RegisterTransfer::default() },
        }
    }

    fn begin_burst(&mut self, phase: Phase, address: usize) {
        let cursor = self.wrapped(address) * self.device.registers.width;
        *self.burst() = RegisterTransfer { phase, cursor, burst: cursor, ..RegisterTransfer::default() };
    }

    fn wrapped(&self, address: usize) -> usize {
        address % (1 << (8 * self.device.registers.pointer))
    }

    /// The rest of the register at the cursor. A memory, or a gap between registers, goes one address at a time.
    fn piece_at_cursor(&mut self) -> Piece<'a> {
        let (cursor, is_write) = (self.burst().cursor, self.burst().phase == Phase::Writing);
        self.look_up(is_write, |map, lookup| {
            let is_latched = map.find(cursor, lookup).is_some_and(|place| map.all[place].memory.is_none());
            map.piece(cursor, 0, if is_latched { MAX_REGISTER_LEN } else { map.width }, lookup)
        })
    }

    fn increments(&self, register: Option<&Register>) -> bool {
        let increment =
            register.and_then(|it| it.increment.as_ref()).or(self.device.registers.increment.as_ref());
        increment.is_none_or(|increment| self.evaluate(increment, NO_REQUEST) != 0.0)
    }

    /// Moves the cursor on from a piece that is done.
    fn leave(&mut self, piece: &Piece) {
        let (cursor, is_read) = (self.burst().cursor, self.burst().phase == Phase::Reading);
        let (end, width) = (cursor + piece.own.len(), self.device.registers.width);
        let jump = match piece.register.filter(|it| it.bytes.end == end).and_then(|it| it.next.as_ref()) {
            _ if !self.increments(piece.register) => cursor,
            Some(next) => self.wrapped(self.evaluate(next, NO_REQUEST) as usize) * width,
            None => end,
        };
        if jump != end {
            let start = std::mem::replace(&mut self.burst().burst, jump);
            if is_read {
                self.finish_reading(start..end);
            }
        }
        let own = self.burst();
        (own.cursor, own.sent) = (jump, 0);
        own.bytes.clear();
    }

    pub fn read_register_byte(&mut self) -> u8 {
        if self.burst().phase != Phase::Reading {
            return self.idle_byte(0);
        }
        if self.burst().bytes.is_empty() {
            self.latch();
        }
        let own = self.burst();
        let byte = own.bytes.get(own.sent).copied().unwrap_or(0);
        own.sent = own.sent.saturating_add(1);
        if own.sent >= own.bytes.len() {
            let piece = self.piece_at_cursor();
            self.leave(&piece);
        }
        byte
    }

    fn latch(&mut self) {
        let cursor = self.burst().cursor;
        if let Some(register) = self.look_up(false, |map, lookup| map.find(cursor, lookup)) {
            self.end_spinning(Polled::Register(register));
        }
        let (piece, mut bytes) = (self.piece_at_cursor(), [0; MAX_REGISTER_LEN]);
        self.peek(&piece, &mut bytes);
        self.burst().bytes = bytes[piece.data].iter().copied().collect();
    }

    pub fn write_register_byte(&mut self, byte: u8) {
        let (map, phase) = (&self.device.registers, self.burst().phase);
        if matches!(phase, Phase::Idle | Phase::Reading) {
            return;
        }
        self.burst().bytes.push(byte).ok();
        let bytes = self.burst().bytes.clone();
        if phase == Phase::Writing {
            let piece = self.piece_at_cursor();
            if bytes.len() >= piece.own.len() {
                self.write_piece(&piece, &bytes);
                self.leave(&piece);
            }
        } else if let Some(head) = map.head(self.plan.bus, &bytes) {
            let is_read = head.is_read && self.plan.bus == BusKind::Spi;
            self.begin_burst(if is_read { Phase::Reading } else { Phase::Writing }, head.at);
        }
    }

    pub fn end_register_transfer(&mut self) {
        if matches!(self.burst().phase, Phase::Reading | Phase::Writing) {
            let (piece, width) = (self.piece_at_cursor(), self.device.registers.width);
            let RegisterTransfer { phase, bytes, sent, cursor, burst } = std::mem::take(self.burst());
            // Half of an address's bytes neither count as written nor move the pointer.
            let done =
                if phase == Phase::Reading { sent } else { bytes.len() }.min(piece.own.len()) / width * width;
            let end = cursor + if self.increments(piece.register) { done } else { 0 };
            self.state.progress.pointer = self.wrapped(end / width);
            if phase == Phase::Reading {
                self.finish_reading(burst..cursor);
            } else if !bytes.is_empty()
                && piece.register.is_some_and(|it| it.layout.ends_within(piece.own.start + bytes.len()))
            {
                // A register may be narrower than the others in its map.
                let mut padded = [0; MAX_REGISTER_LEN];
                padded[..bytes.len()].copy_from_slice(&bytes);
                self.write_piece(&piece, &padded);
            } else if done > 0 {
                let own = piece.own.start..piece.own.start + done;
                self.write_piece(&Piece { own, data: 0..done, ..piece }, &bytes);
            }
        }
        self.burst().phase = Phase::Idle;
    }
}
