//! Answers requests, and sends unsolicited messages.

use std::time::Duration;

use flatbridge_models::{Address, BusKind, Direction, Frame, Protocol};

use super::behaviour::span;
use super::{Call, NO_REQUEST, Values};
use crate::device::description::Message;
use crate::device::layout::MatchedFrame;
use crate::device::message_protocol::{CspAction, serve_csp};
use crate::device::splitters::Ruler;

impl Call<'_, '_> {
    /// Executes a request. Returns `None` if no message accepts it, and otherwise any reply with its delay.
    pub fn execute(&mut self, frame: &[u8]) -> Option<Option<(Frame, Duration)>> {
        let mut candidates = self.plan.protocol.candidates(frame, Direction::ToUnit);
        let (message, matched) =
            candidates.find(|(it, matched)| self.holds(&it.guard, &|field| matched.value(field)))?;
        matched.signals(|signal, value| self.set(signal, value));
        self.run(&message.actions, &|field| matched.value(field));
        let work =
            message.delay.as_ref().map_or(0.0, |delay| self.evaluate(delay, &|field| matched.value(field)));
        Some(self.compose(message, Some(matched)).map(|reply| (reply, span(work))))
    }

    pub fn take_request(&mut self, frame: &[u8]) {
        let is_broadcast = self.device.broadcast.is_some()
            && self.plan.protocol.address(frame, Direction::ToUnit) == Address::Everyone;
        match self.execute(frame) {
            None => self.serve_csp_services(frame),
            Some(Some((reply, work))) if self.plan.bus == BusKind::I2c => {
                self.state.progress.reply_from = self.cx.now() + self.cx.blocking_time(work);
                self.state.progress.reply = reply;
            }
            Some(Some((reply, work))) if !is_broadcast => self.cx.reply_later(self.plan.link, &reply, work),
            Some(_) => {}
        }
    }

    fn serve_csp_services(&mut self, frame: &[u8]) {
        let Some((csp, node)) = self.plan.protocol.csp().zip(self.device.address) else { return };
        let uptime = (self.cx.now() - self.state.progress.booted_at).as_secs_f64();
        match serve_csp(&csp, node as u16, uptime, frame) {
            Some(CspAction::Reply(reply)) => self.cx.reply(self.plan.link, &reply),
            Some(CspAction::Reboot) => self.cx.reboot(None),
            None => {}
        }
    }

    /// On I2C a write is a request, and each read until the next one gets its reply.
    pub fn serve_command(&mut self, written: &[u8], read: &mut [u8]) {
        if !written.is_empty() {
            self.state.progress.reply.clear();
            if self.plan.protocol.damage(written, Direction::ToUnit).is_none() {
                self.take_request(written);
            }
        }
        if self.cx.now() >= self.state.progress.reply_from {
            for (byte, &replied) in read.iter_mut().zip(self.state.progress.reply.iter()) {
                *byte = replied;
            }
        }
    }

    pub fn send_unsolicited(&mut self, message: usize) {
        let message = &self.device.messages[message];
        if self.holds(&message.guard, NO_REQUEST) {
            if let Some(frame) = self.compose(message, None) {
                self.cx.send(self.plan.link, &frame);
            }
            if !message.actions.is_empty() {
                self.run(&message.actions, NO_REQUEST);
            }
        }
    }

    fn compose(&mut self, message: &Message, request: Option<MatchedFrame>) -> Option<Frame> {
        let (layout, field) =
            (message.answer.as_ref()?, |field| request.map_or(0.0, |matched| matched.value(field)));
        let content = layout
            .write(&|leaf| self.plan.read(self.state, self.cx, Values::Reported, &field, leaf), request);
        for cell in layout.counters(&content) {
            self.state.cells[cell] = self.state.cells[cell].wrapping_add(1);
        }
        Some(self.plan.protocol.seal(content, Direction::FromUnit))
    }
}
