//! One unit's side of a transfer.
//!
//! A model with a [`Target`] is clocked as the bytes come. Any other gets its exchange whole, when that ends, and until
//! then its answers come from a [rehearsal](super::rehearsal).

use flatbridge_models::scheduler::Host;
use flatbridge_models::{BusKind, Context, Direction, Frame, Link, Model, Target, Transfer};

use super::{MAX_HELD_LEN, OpenTransfer};
use crate::layout::Endpoint;
use crate::{Noise, Pass, PortId, UnitId};

/// Where a piece stands in its exchange.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub port: PortId,
    pub address: u32,
    /// Whether a start or a chip select comes before its bytes.
    pub starts: bool,
    pub is_first: bool,
    /// Whether the transfer ends with it.
    pub is_last: bool,
}

/// How far a unit went along with a piece. Of several units, the one that went furthest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    Absent,
    /// It acknowledged this many bytes, and not the next.
    Nack {
        taken: usize,
    },
    /// It took the write, but did not acknowledge its address for the read.
    Unreadable,
    Done,
    /// Its state is too large for a rehearsal.
    Unrepeatable,
}

/// A whole transaction with any model.
pub fn transact_whole(
    model: &mut dyn Model,
    cx: &mut Context,
    (bus, link, address): (BusKind, Link, u32),
    written: &[u8],
    read: &mut [u8],
) {
    match (model.target(), bus) {
        (Some(target), BusKind::Spi) => target.transact_spi(cx, link, address, written, read),
        (Some(target), BusKind::I2c) => _ = target.transact_i2c(cx, link, address, written, read),
        _ => model.transact(cx, link, written, read),
    }
}

fn clock_spi(
    target: &mut dyn Target,
    cx: &mut Context,
    link: Link,
    turn: Turn,
    written: &[u8],
    read: &mut [u8],
) {
    if turn.starts {
        target.select(cx, link, turn.address, Transfer::Spi);
    }
    for (place, &byte) in written.iter().enumerate() {
        let driven = target.read(cx);
        if let Some(slot) = read.get_mut(place) {
            *slot = driven;
        }
        target.write(cx, byte);
    }
}

/// `nack_at` is the byte that a fault keeps from the unit.
pub(super) fn clock_i2c(
    target: &mut dyn Target,
    cx: &mut Context,
    (link, turn): (Link, Turn),
    (written, nack_at): (&[u8], Option<usize>),
    read: &mut [u8],
) -> Answer {
    let has_write = !written.is_empty() || read.is_empty();
    if has_write && turn.starts && !target.select(cx, link, turn.address, Transfer::I2cWrite) {
        return Answer::Absent;
    }
    for (taken, &byte) in written.iter().enumerate() {
        if nack_at == Some(taken) || !target.write(cx, byte) {
            return Answer::Nack { taken };
        }
    }
    if !read.is_empty()
        && (has_write || turn.starts)
        && !target.select(cx, link, turn.address, Transfer::I2cRead)
    {
        return if has_write { Answer::Unreadable } else { Answer::Absent };
    }
    read.fill_with(|| target.read(cx));
    Answer::Done
}

impl Pass<'_> {
    pub(super) fn is_selected(&self, port: PortId, endpoint: Endpoint) -> bool {
        self.state.units[endpoint.unit].selected_on == Some(port)
    }

    fn is_bytewise(&self, port: PortId, unit: UnitId) -> bool {
        self.layout.units[unit].has_target && self.layout.ports[port].bus.kind != BusKind::Pci
    }

    pub(super) fn needs_whole_exchange(&self, unit: UnitId) -> bool {
        !self.layout.units[unit].has_target || self.mode(unit).is_real()
    }

    /// `piece` is what the unit hears now, and where that begins in `open.heard`.
    pub(super) fn clock_member(
        &mut self,
        open: &OpenTransfer,
        endpoint: Endpoint,
        turn: Turn,
        (written, heard_before): (&[u8], usize),
        read: &mut [u8],
    ) -> Answer {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint).model_link);
        let is_i2c = self.layout.ports[turn.port].bus.kind == BusKind::I2c;
        let nack = if is_i2c { self.find_nack(endpoint, written) } else { None };
        let nack_at = nack.map(|nack| nack.byte);
        // A unit that leaves a byte unacknowledged takes no further part.
        let is_last = turn.is_last || nack.is_some();
        let heard = &open.heard[..nack_at.map_or(usize::MAX, |at| heard_before + at).min(open.heard.len())];
        let read = if nack.is_some() { &mut [] } else { read };
        if is_last {
            self.pass_to_real(endpoint, heard, open.read_len + read.len());
        }

        let mut answer = nack_at.map_or(Answer::Done, |taken| Answer::Nack { taken });
        if self.is_bytewise(turn.port, unit) {
            self.call(unit, |model, cx| {
                let Some(target) = model.target() else { return };
                match is_i2c {
                    true => answer = clock_i2c(target, cx, (link, turn), (written, nack_at), read),
                    false => clock_spi(target, cx, link, turn, written, read),
                }
                if is_last || answer != Answer::Done {
                    target.deselect(cx);
                }
            });
        } else if is_last || !read.is_empty() {
            let mut whole = [0xFF; MAX_HELD_LEN];
            let whole = &mut whole[..(open.read_len + read.len()).min(MAX_HELD_LEN)];
            if is_last {
                self.call(unit, |model, cx| model.transact(cx, link, heard, whole));
            } else if !self
                .rehearse(unit, false, Noise::Next, |model, cx| model.transact(cx, link, heard, whole))
            {
                answer = Answer::Unrepeatable;
            }
            for (byte, &driven) in read.iter_mut().zip(whole.iter().skip(open.read_len)) {
                *byte = driven;
            }
        }
        if is_last || answer != Answer::Done {
            self.state.units[unit].selected_on = None;
        }
        if let Some(nack) = nack.filter(|nack| answer == Answer::Nack { taken: nack.byte }) {
            self.count_nack(nack);
        }
        answer
    }

    /// A unit that takes whole transactions gets its exchange now, and so does a real one.
    pub(super) fn conclude_exchange(&mut self, port: PortId, open: &OpenTransfer, endpoint: Endpoint) {
        // Between two exchanges there is nothing left to give.
        let is_pending = open.written_len + open.read_len > 0;
        if !self.is_selected(port, endpoint) {
            return;
        }
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint).model_link);
        if is_pending {
            self.pass_to_real(endpoint, &open.heard, open.read_len);
        }
        if !self.is_bytewise(port, unit) {
            self.state.units[unit].selected_on = None;
            let read = &mut [0xFF; MAX_HELD_LEN][..open.read_len.min(MAX_HELD_LEN)];
            self.call(unit, |model, cx| model.transact(cx, link, &open.heard, read));
        }
    }

    pub(super) fn deselect(&mut self, port: PortId, open: &OpenTransfer, endpoint: Endpoint) {
        self.conclude_exchange(port, open, endpoint);
        if self.state.units[endpoint.unit].selected_on.take_if(|on| *on == port).is_some() {
            self.call(endpoint.unit, |model, cx| {
                if let Some(target) = model.target() {
                    target.deselect(cx);
                }
            });
        }
    }

    fn pass_to_real(&mut self, endpoint: Endpoint, written: &[u8], read_len: usize) {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint));
        if self.mode(unit).is_real() && !link.protocol.expects_reply(written) {
            self.write_to_twin(unit, written, &mut [0xFF; MAX_HELD_LEN][..read_len.min(MAX_HELD_LEN)]);
            self.write_to_real(unit, written);
        }
    }

    /// Faults can corrupt or drop what is written, but not move it in time. Returns false if it is dropped.
    pub(super) fn spoil_written(
        &mut self,
        open: &OpenTransfer,
        endpoint: Endpoint,
        written: &mut Frame,
    ) -> bool {
        if open.is_split {
            let so_far = (&open.sent[..], open.written_len);
            return self.spoil_piece(endpoint, Direction::ToUnit, &[], so_far, written);
        }
        let Some(verdict) = self.apply_frame_faults(endpoint, Direction::ToUnit, written, false) else {
            return true;
        };
        *written = verdict.frame;
        verdict.copies > 0
    }

    pub(super) fn spoil_read(&mut self, open: &mut OpenTransfer, endpoint: Endpoint, read: &mut [u8]) {
        if open.is_split {
            let so_far = (&open.answer[..], open.read_len);
            self.spoil_piece(endpoint, Direction::FromUnit, &open.heard, so_far, read);
            return;
        }
        let Some(verdict) = self.apply_frame_faults(endpoint, Direction::FromUnit, read, true) else {
            return;
        };
        // A controller may read less or more than a whole frame, which is no damage.
        let was_sound = self.damage_of(endpoint, Direction::FromUnit, read).is_none();
        for (byte, &corrupted) in read.iter_mut().zip(verdict.frame.iter()) {
            *byte = if verdict.copies == 0 { 0xFF } else { corrupted };
        }
        if was_sound {
            open.damage = self.damage_of(endpoint, Direction::FromUnit, read);
        }
    }
}
