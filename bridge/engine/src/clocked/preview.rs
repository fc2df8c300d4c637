//! What an I2C piece would get, worked out with no effect, for a front end that holds the clock meanwhile.

use std::time::Duration;

use flatbridge_models::{Direction, Frame};

use super::members::{Answer, Turn, clock_i2c};
use super::{BusReply, BusStatus, MAX_HELD_LEN, OpenTransfer, Piece};
use crate::layout::Endpoint;
use crate::{Noise, Pass, PortId};

impl Pass<'_> {
    /// The piece either writes or reads.
    pub(crate) fn preview(&mut self, port: PortId, piece: Piece, read: &mut [u8]) -> BusReply {
        read.fill(0xFF);
        let open = std::mem::take(&mut self.state.ports[port].transfer);
        let is_same = piece.framing.resumes && open.address == Some(piece.address);
        let extends = is_same && piece.framing.continues;
        let joins = extends || (is_same && !open.is_reading && !read.is_empty());
        let turn = Turn { port, address: piece.address, starts: !extends, is_first: !joins, is_last: false };
        let (idle, draws) = (OpenTransfer::default(), self.save_draws());
        let (mut best, mut stretch) = (Answer::Absent, Duration::ZERO);
        for endpoint in self.layout.ports[port].endpoints() {
            if !self.would_answer(port, endpoint, piece.address)
                || (joins && !self.is_selected(port, endpoint))
            {
                continue;
            }
            if turn.is_first {
                stretch = stretch.max(self.pick_stretch(endpoint, piece.written));
            }
            let own = &mut [0xFF; Frame::CAPACITY][..read.len().min(Frame::CAPACITY)];
            let answer =
                self.preview_member(if joins { &open } else { &idle }, endpoint, turn, piece.written, own);
            for (byte, driven) in read.iter_mut().zip(own).filter(|_| answer == Answer::Done) {
                *byte &= *driven;
            }
            best = best.max(answer);
        }
        self.restore_draws(&draws);
        self.state.ports[port].transfer = open;
        BusReply { status: if best == Answer::Done { BusStatus::Done } else { BusStatus::Nack }, stretch }
    }

    fn preview_member(
        &mut self,
        open: &OpenTransfer,
        endpoint: Endpoint,
        turn: Turn,
        written: &[u8],
        read: &mut [u8],
    ) -> Answer {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint).model_link);
        let (mut heard, so_far) = (Frame::from(written), (&open.sent[..], open.written_len));
        if (turn.is_first || !written.is_empty())
            && !self.spoil_piece(endpoint, Direction::ToUnit, &[], so_far, &mut heard)
        {
            return Answer::Absent;
        }
        let nack_at = self.find_nack(endpoint, &heard).map(|nack| nack.byte);
        let mut answer = nack_at.map_or(Answer::Done, |taken| Answer::Nack { taken });
        let is_rehearsed = self.rehearse(unit, true, Noise::Next, |model, cx| match model.target() {
            Some(target) => answer = clock_i2c(target, cx, (link, turn), (&heard, nack_at), read),
            None if read.is_empty() => {}
            None => {
                let whole = &mut [0xFF; MAX_HELD_LEN][..(open.read_len + read.len()).min(MAX_HELD_LEN)];
                model.transact(cx, link, &open.heard, whole);
                for (byte, &driven) in read.iter_mut().zip(whole.iter().skip(open.read_len)) {
                    *byte = driven;
                }
            }
        });
        if !read.is_empty() {
            self.spoil_piece(endpoint, Direction::FromUnit, &open.heard, (&open.answer, open.read_len), read);
        }
        if is_rehearsed { answer } else { Answer::Unrepeatable }
    }
}
