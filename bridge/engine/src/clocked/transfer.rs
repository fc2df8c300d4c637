//! The controller's side of a transfer: who is addressed, what the wires carry, and what monitors see.

use std::time::Duration;

use flatbridge_models::{BusKind, Damage, Direction, Frame, Wire};
use serde::{Deserialize, Serialize};

use super::members::{Answer, Turn};
use super::{BusReply, BusStatus, Piece};
use crate::layout::{Endpoint, Layout};
use crate::{Monitored, Pass, PortId};

/// The most bytes each way in an exchange with a real unit, or with a model that takes only whole transactions.
pub const MAX_HELD_LEN: usize = 8192;
/// I2C's general call, which is meant for every unit that knows it.
const GENERAL_CALL: u32 = 0;

/// A port's current exchange. It outlasts a piece only while the controller holds the bus.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenTransfer {
    /// `None` while the bus is idle.
    pub(super) address: Option<u32>,
    pub(super) is_reading: bool,
    /// Whether faults must act before the frames are whole: on SPI in several pieces, and on a front end's wires.
    pub(super) is_split: bool,
    /// The units that were addressed. Those still taking part have this port as their `selected_on`.
    members: Vec<Member>,
    /// For monitors: the first frame's worth in each direction, and what faults did to the answer.
    pub(super) sent: Vec<u8>,
    pub(super) answer: Vec<u8>,
    pub(super) damage: Option<Damage>,
    /// What was written, as faults left it, up to [`MAX_HELD_LEN`].
    pub(super) heard: Vec<u8>,
    /// The bytes before the current piece.
    pub(super) written_len: usize,
    pub(super) read_len: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    endpoint: Endpoint,
    /// Whether monitors show the exchange as this unit's. They do not if it left its address unacknowledged.
    is_shown: bool,
}

impl OpenTransfer {
    pub fn reserve(&mut self, endpoints: usize) {
        self.members.reserve(endpoints);
        self.sent.reserve(Frame::CAPACITY);
        self.answer.reserve(Frame::CAPACITY);
        self.heard.reserve(MAX_HELD_LEN);
    }

    /// Whether what was restored could have come from this port.
    pub fn fits(&self, layout: &Layout, port: PortId) -> bool {
        self.members.iter().all(|member| layout.ports[port].endpoints().any(|it| it == member.endpoint))
            && self.written_len.max(self.read_len) <= u32::MAX as usize
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    buffer.extend(bytes.iter().take(limit.saturating_sub(buffer.len())));
}

impl Pass<'_> {
    pub(crate) fn transfer(&mut self, port: PortId, piece: Piece, read: &mut [u8]) -> BusReply {
        read.fill(0xFF);
        let mut open = std::mem::take(&mut self.state.ports[port].transfer);
        let reply = self.serve_piece(port, &mut open, piece, read);
        let is_aborted = match reply.status {
            BusStatus::Done => false,
            BusStatus::NoAnswer => self.is_i2c(port),
            BusStatus::Nack | BusStatus::Stuck | BusStatus::TimedOut | BusStatus::TooLong => true,
        };
        if is_aborted || !piece.framing.holds {
            self.end_transfer(port, &mut open);
        }
        if is_aborted {
            self.out.on_abort(self.state.now, port, piece.address, reply.status);
        }
        self.state.ports[port].transfer = open;
        self.deliver_events();
        reply
    }

    fn is_i2c(&self, port: PortId) -> bool {
        self.layout.ports[port].bus.kind == BusKind::I2c
    }

    fn serve_piece(
        &mut self,
        port: PortId,
        open: &mut OpenTransfer,
        piece: Piece,
        read: &mut [u8],
    ) -> BusReply {
        let (Piece { address, written, framing, .. }, is_i2c) = (piece, self.is_i2c(port));
        let is_same = framing.resumes && open.address == Some(address);
        if !is_same && (!framing.resumes || !is_i2c) {
            self.end_transfer(port, open);
        }
        if written.is_empty() && read.is_empty() && (framing.continues || (is_same && !is_i2c)) {
            return BusStatus::Done.into();
        }
        let extends = is_same && (!is_i2c || (framing.continues && open.is_reading == written.is_empty()));
        let joins = extends || (is_same && !open.is_reading && written.is_empty() && !read.is_empty());
        if !joins {
            self.end_exchange(port, open);
            self.state.ports[port].counters.frames_in += 1;
        }
        if !joins || !written.is_empty() {
            self.out.on_traffic(
                self.state.now,
                port,
                Direction::ToUnit,
                Monitored::Wire(Wire::Bytes(written)),
            );
        }
        self.state.ports[port].counters.bytes_in += written.len() as u64;
        open.is_split |= (!is_i2c && framing.holds) || piece.served.is_some();
        open.is_reading = !read.is_empty();
        self.update_members(port, open, address, !joins);

        let reply = self.clock_piece(port, open, piece, !extends, read);
        if reply.status != BusStatus::Nack {
            append(&mut open.sent, written, Frame::CAPACITY);
        }
        reply
    }

    /// Lets go of the units that no longer answer at `address`. A new exchange then selects all that do.
    fn update_members(&mut self, port: PortId, open: &mut OpenTransfer, address: u32, is_new: bool) {
        for index in 0..open.members.len() {
            let endpoint = open.members[index].endpoint;
            if !self.would_answer(port, endpoint, address) {
                self.deselect(port, open, endpoint);
            }
        }
        open.address = Some(address);
        if is_new {
            open.members.clear();
            let addressed = self.layout.ports[port]
                .endpoints()
                .filter(|&endpoint| self.would_answer(port, endpoint, address));
            open.members.extend(addressed.map(|endpoint| Member { endpoint, is_shown: false }));
        }
    }

    /// `starts` says whether a start or a chip select comes before the bytes.
    fn clock_piece(
        &mut self,
        port: PortId,
        open: &mut OpenTransfer,
        piece: Piece,
        starts: bool,
        read: &mut [u8],
    ) -> BusReply {
        let (is_i2c, written) = (self.is_i2c(port), piece.written);
        if is_i2c && piece.served.is_none() && self.is_connected(port) && self.meets_stuck_sda(port, 0) {
            return BusStatus::Stuck.into();
        }
        let is_first = starts && !open.members.iter().any(|member| member.is_shown);
        let mut stretch = Duration::ZERO;
        for member in open.members.iter().filter(|_| is_i2c && is_first) {
            stretch = stretch.max(self.stretch_clock(member.endpoint, written, piece.stretch));
        }
        if stretch > piece.stretch.timeout {
            return BusReply { status: BusStatus::TimedOut, stretch: piece.stretch.timeout };
        }
        if (open.written_len + written.len()).max(open.read_len + read.len()) > MAX_HELD_LEN
            && open.members.iter().any(|member| self.needs_whole_exchange(member.endpoint.unit))
        {
            return BusStatus::TooLong.into();
        }

        let turn = Turn { port, address: piece.address, starts, is_first, is_last: !piece.framing.holds };
        let (answer, was_dropped) = self.clock_members(open, turn, written, read);
        if !is_i2c && self.is_connected(port) {
            self.apply_stuck_miso(port, read);
        }
        if !read.is_empty() && (answer == Answer::Done || was_dropped) {
            let (read, counters) = (piece.served.unwrap_or(read), &mut self.state.ports[port].counters);
            counters.frames_out += u64::from(open.answer.is_empty());
            counters.bytes_out += read.len() as u64;
            self.out.on_traffic(
                self.state.now,
                port,
                Direction::FromUnit,
                Monitored::Wire(Wire::Bytes(read)),
            );
            append(&mut open.answer, read, Frame::CAPACITY);
        }
        // Only the first bytes matter from here on, so a transfer of any length can stop counting.
        open.written_len = (open.written_len + written.len()).min(2 * MAX_HELD_LEN);
        open.read_len = (open.read_len + read.len()).min(2 * MAX_HELD_LEN);
        let status = match answer {
            Answer::Done => BusStatus::Done,
            Answer::Absent | Answer::Unreadable => BusStatus::NoAnswer,
            Answer::Unrepeatable => BusStatus::TooLong,
            Answer::Nack { taken } => {
                append(&mut open.sent, &written[..taken.min(written.len())], Frame::CAPACITY);
                BusStatus::Nack
            }
        };
        BusReply { status, stretch }
    }

    /// Gives the piece to each member. Any of them can pull a line low, so the controller reads the AND of their bytes
    /// and sees an acknowledgement if one gives it. Also returns whether a fault kept the piece from a member.
    fn clock_members(
        &mut self,
        open: &mut OpenTransfer,
        turn: Turn,
        written: &[u8],
        read: &mut [u8],
    ) -> (Answer, bool) {
        let heard_before = open.heard.len();
        let (mut heard, mut was_dropped) = (Frame::from(written), false);
        for index in 0..open.members.len() {
            let endpoint = open.members[index].endpoint;
            if !turn.is_first && !self.is_selected(turn.port, endpoint) {
                continue;
            }
            if (turn.is_first || !written.is_empty()) && !self.spoil_written(open, endpoint, &mut heard) {
                self.deselect(turn.port, open, endpoint);
                (open.members[index].is_shown, was_dropped) = (true, true);
            } else {
                self.state.units[endpoint.unit].selected_on = Some(turn.port);
            }
        }
        append(&mut open.heard, &heard, MAX_HELD_LEN);

        let (mut best, mut answering) = (Answer::Absent, 0);
        for index in 0..open.members.len() {
            let endpoint = open.members[index].endpoint;
            if !self.is_selected(turn.port, endpoint) {
                continue;
            }
            let mut own = [0xFF; Frame::CAPACITY];
            let own = &mut own[..read.len().min(Frame::CAPACITY)];
            let answer = self.clock_member(open, endpoint, turn, (&heard, heard_before), own);
            if answer == Answer::Done && !own.is_empty() {
                self.spoil_read(open, endpoint, own);
                for (byte, driven) in read.iter_mut().zip(own) {
                    *byte &= *driven;
                }
            }
            open.members[index].is_shown |= answer != Answer::Absent;
            answering += usize::from(answer != Answer::Absent);
            best = best.max(answer);
        }
        if turn.is_first && answering > 1 && !(self.is_i2c(turn.port) && turn.address == GENERAL_CALL) {
            for member in open.members.iter().filter(|member| member.is_shown) {
                self.report_two_responders(member.endpoint.unit, turn.port);
            }
        }
        (best, was_dropped)
    }

    /// A repeated start or a stop has come. Members that are clocked byte by byte stay selected.
    fn end_exchange(&mut self, port: PortId, open: &mut OpenTransfer) {
        if open.address.take().is_none() {
            return;
        }
        let now = self.state.now;
        for index in 0..open.members.len() {
            let Member { endpoint, is_shown } = open.members[index];
            self.conclude_exchange(port, open, endpoint);
            if open.is_split {
                self.settle_split_frames(endpoint, &open.sent, &open.answer);
            }
            if !is_shown {
                continue;
            }
            let status = &mut self.state.units[endpoint.unit].status;
            status.frames_in += 1;
            status.frames_out += u64::from(!open.answer.is_empty());
            let frame =
                |bytes, damage| Monitored::Frame { channel: 0, endpoint: Some(endpoint), bytes, damage };
            self.out.on_traffic(now, port, Direction::ToUnit, frame(&open.sent, None));
            if !open.answer.is_empty() {
                self.out.on_traffic(now, port, Direction::FromUnit, frame(&open.answer, open.damage));
            }
        }
        if !open.members.iter().any(|member| member.is_shown) {
            self.state.ports[port].counters.unanswered += 1;
            self.out.on_traffic(now, port, Direction::ToUnit, Monitored::Foreign(Wire::Bytes(&open.sent)));
        }
        for buffer in [&mut open.sent, &mut open.answer, &mut open.heard] {
            buffer.clear();
        }
        (open.written_len, open.read_len, open.damage) = (0, 0, None);
        (open.is_split, open.is_reading) = (false, false);
    }

    pub(super) fn end_transfer(&mut self, port: PortId, open: &mut OpenTransfer) {
        self.end_exchange(port, open);
        while let Some(member) = open.members.pop() {
            self.deselect(port, open, member.endpoint);
        }
    }
}
