//! Turns core 1's log into messages. A driver that polls repeats itself far faster than the link could follow, so runs
//! of one byte, and of one transfer, are sent as counts. A stream's transfers, often of one byte each, are joined.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use flatbridge_link::{Channel, FromFrontEnd, SPI_PIECE_LEN, SpiEnd};

use super::machine::{BROKEN, BYTE, BYTE_ENDING_WAIT, LOG, LOG_LEN, SELECTED, STREAMING};
use crate::chip::has_come;

/// In microseconds: how long bytes or repeats are kept back for more to join them.
const LINGER: u32 = 200;
const ENTRIES_PER_PASS: u32 = 128;
/// A run begins after this many of one byte, so that a short transfer stays one message.
const RUN_AFTER: u8 = 16;

#[derive(Default, PartialEq)]
struct Piece {
    select: Option<u8>,
    woven: heapless::Vec<u8, { 2 * SPI_PIECE_LEN }>,
}

#[derive(Default)]
#[repr(C)]
pub struct Reports {
    /// The next entry of the log, and the one before which the last commit took effect.
    read: u32,
    committed_at: Option<u32>,
    /// When what is kept back must go.
    due: Option<u32>,
    last: u32,
    alike: u8,
    run: u16,
    repeats: u16,
    has_overflowed: bool,
    /// The entry that began the transfer under way, and whether that is a stream's that has ended but may go on.
    selected: u32,
    is_paused: bool,
    piece: Piece,
    /// The last message, if it was a whole transfer.
    previous: Piece,
}

impl Reports {
    pub fn begin(&mut self) {
        *self = Self { read: LOG.count.load(Relaxed), ..Self::default() };
    }

    pub fn note_commit(&mut self) {
        self.committed_at = Some(LOG.count.load(Relaxed));
    }

    /// Returns whether there was anything to do.
    pub fn send(&mut self, channel: &mut Channel, now: u32) -> bool {
        let (logged, began_at) = (LOG.count.load(Acquire), self.read);
        if self.has_overflowed || !channel.has_room_for(3) {
            return false;
        }
        let end = self.committed_at.unwrap_or(logged);
        let end = began_at.wrapping_add(end.wrapping_sub(began_at).min(ENTRIES_PER_PASS));
        while self.read != end {
            let entry = LOG.entries[self.read as usize % LOG_LEN].load(Relaxed);
            if LOG.count.load(Relaxed).wrapping_sub(self.read) >= LOG_LEN as u32 {
                self.has_overflowed = true;
                return channel.send(&FromFrontEnd::Spi {
                    select: None,
                    woven: &[],
                    run: 0,
                    end: SpiEnd::Overflow,
                });
            }
            self.read = self.read.wrapping_add(1);
            if self.take(entry, channel) {
                break;
            }
        }
        let is_kept_back = self.repeats > 0 || self.run > 0 || self.is_paused || !self.piece.woven.is_empty();
        self.due = is_kept_back.then(|| self.due.unwrap_or(now.wrapping_add(LINGER)));
        let is_committed = self.committed_at.take_if(|at| *at == self.read).is_some();
        let is_due = self.due.take_if(|due| has_come(*due, now)).is_some();
        if is_committed || is_due {
            // A transfer that has only just begun may still be one more repeat.
            match is_committed || self.repeats == 0 {
                _ if self.is_paused => self.flush(SpiEnd::Deselected, channel),
                true => self.flush(SpiEnd::GoesOn, channel),
                false => self.flush_repeats(channel),
            }
        }
        if is_committed {
            channel.send(&FromFrontEnd::SpiCommitted);
        }
        self.read != began_at || is_committed || is_kept_back
    }

    /// Returns whether it sent anything.
    #[inline(always)]
    fn take(&mut self, entry: u32, channel: &mut Channel) -> bool {
        let (kind, value) = (entry & !0xFFFF, entry & 0xFFFF);
        if kind == BYTE || kind == BYTE_ENDING_WAIT {
            let is_in_run = value == self.last && self.alike == RUN_AFTER && self.run < u16::MAX;
            let is_full = !is_in_run && (self.run > 0 || self.piece.woven.is_full());
            if is_full {
                self.flush(SpiEnd::GoesOn, channel);
            }
            if is_in_run && !self.piece.woven.is_empty() {
                self.run += 1;
            } else {
                self.piece.woven.push(value as u8).ok();
                self.piece.woven.push((value >> 8) as u8).ok();
                self.alike = if value == self.last { (self.alike + 1).min(RUN_AFTER) } else { 0 };
                self.last = value;
            }
            if kind == BYTE_ENDING_WAIT {
                self.flush(SpiEnd::EndsWait, channel);
            }
            return is_full || kind == BYTE_ENDING_WAIT;
        }
        if kind == SELECTED {
            if self.is_paused && entry == self.selected {
                self.is_paused = false;
                return false;
            }
            let ends_stream = self.is_paused;
            if ends_stream {
                self.flush(SpiEnd::Deselected, channel);
            }
            (self.selected, self.piece.select, self.alike) = (entry, Some(value as u8), 0);
            return ends_stream;
        }
        if kind != BROKEN && self.selected & STREAMING != 0 {
            self.is_paused = true;
            return false;
        }
        let is_whole = kind != BROKEN && self.piece.select.is_some() && self.run == 0;
        if is_whole && self.piece == self.previous && self.repeats < u16::MAX {
            self.repeats += 1;
            self.piece.select = None;
            self.piece.woven.clear();
            return false;
        }
        self.flush(if kind == BROKEN { SpiEnd::Broken } else { SpiEnd::Deselected }, channel);
        true
    }

    fn flush_repeats(&mut self, channel: &mut Channel) {
        if let repeats @ 1.. = core::mem::take(&mut self.repeats) {
            channel.send(&FromFrontEnd::SpiAgain(repeats));
        }
    }

    #[inline(never)]
    fn flush(&mut self, end: SpiEnd, channel: &mut Channel) {
        self.flush_repeats(channel);
        let (Piece { select, woven }, run) = (&mut self.piece, core::mem::take(&mut self.run));
        if end == SpiEnd::GoesOn && woven.is_empty() {
            return;
        }
        channel.send(&FromFrontEnd::Spi { select: *select, woven, run, end });
        self.previous.select = select.take().filter(|_| end == SpiEnd::Deselected && run == 0);
        if self.previous.select.is_some() {
            self.previous.woven.clone_from(woven);
        }
        woven.clear();
        (self.due, self.is_paused) = (None, false);
    }
}
