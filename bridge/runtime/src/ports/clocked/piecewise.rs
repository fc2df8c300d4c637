//! A transfer with a unit whose program serves its requests. It stops where a reply is needed, as if the controller had
//! paused its clock, and goes on once the program has answered.

use std::time::Duration;

use flatbridge_engine::{BusReply, BusStatus, Framing, Piece};

use super::MAX_BYTES;
use crate::ports::Units;

pub struct Progress {
    /// How many of the written bytes have gone.
    written: usize,
    has_ended_write: bool,
    stretch: Duration,
    pub read: [u8; MAX_BYTES],
}

impl Default for Progress {
    fn default() -> Self {
        Self { written: 0, has_ended_write: false, stretch: Duration::ZERO, read: [0xFF; _] }
    }
}

impl Progress {
    pub fn has_begun(&self) -> bool {
        self.written > 0
    }

    /// Clocks a byte at a time while any might complete a request. Returns `None` while it waits.
    pub fn advance_spi(&mut self, whole: Piece, units: &mut dyn Units) -> Option<BusReply> {
        loop {
            let delegation = units.delegation(whole.address);
            if delegation.is_some_and(|it| it.is_busy) {
                return None;
            }
            let is_selecting = !self.has_begun() && !whole.framing.resumes;
            let is_careful = is_selecting || delegation.is_some_and(|it| it.may_call);
            let end =
                if is_careful { whole.written.len().min(self.written + 1) } else { whole.written.len() };
            let is_last = end == whole.written.len();
            let framing = Framing {
                resumes: whole.framing.resumes || self.has_begun(),
                holds: whole.framing.holds || !is_last,
                ..whole.framing
            };
            let piece = Piece { written: &whole.written[self.written..end], framing, ..whole };
            let reply = units.transfer(piece, &mut self.read[self.written..end]);
            self.written = end;
            if is_last || !matches!(reply.status, BusStatus::Done | BusStatus::NoAnswer) {
                return Some(reply);
            }
        }
    }

    /// Writes, waits, and then reads. Returns `None` while it waits.
    pub fn advance_i2c(&mut self, whole: Piece, to_read: usize, units: &mut dyn Units) -> Option<BusReply> {
        let is_busy = |units: &mut dyn Units| units.delegation(whole.address).is_some_and(|it| it.is_busy);
        if is_busy(units) {
            return None;
        } else if to_read == 0 {
            return Some(units.transfer(whole, &mut []));
        }
        if self.written < whole.written.len() {
            let reply =
                units.transfer(Piece { framing: Framing { holds: true, ..whole.framing }, ..whole }, &mut []);
            if reply.status != BusStatus::Done {
                return Some(reply);
            }
            (self.written, self.stretch) = (whole.written.len(), reply.stretch);
        }
        let framing = match self.has_begun() {
            true => Framing { resumes: true, continues: false, ..whole.framing },
            false => whole.framing,
        };
        if framing.resumes && !std::mem::replace(&mut self.has_ended_write, true) {
            units.end_write(whole.address);
            if is_busy(units) {
                return None;
            }
        }
        let reply = units.transfer(Piece { written: &[], framing, ..whole }, &mut self.read[..to_read]);
        Some(BusReply { stretch: reply.stretch + self.stretch, ..reply })
    }
}
