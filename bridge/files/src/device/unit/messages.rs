//! Answers requests, and sends unsolicited messages.

use std::time::Duration;

use flatbridge_models::{Address, Direction, Frame, Protocol};

use super::behaviour::span;
use super::spinning::Polled;
use super::{Call, NO_REQUEST, Values};
use crate::device::description::Message;
use crate::device::layout::{Layout, MatchedFrame};
use crate::device::message_protocol::{CspAction, serve_csp};

/// A reply, and how long it takes to make.
pub type Reply = Option<(Frame, Duration)>;

impl<'a> Call<'a, '_> {
    /// The first message that takes `frame`, and its place. `layout` gives the requests to consider.
    pub fn choose<'f>(
        &self,
        frame: &'f [u8],
        layout: impl Fn(&'a Message) -> Option<&'a Layout>,
    ) -> Option<(usize, MatchedFrame<'f>)>
    where
        'a: 'f,
    {
        let content = self.plan.protocol.content(frame);
        self.device.messages.iter().enumerate().find_map(|(place, message)| {
            let matched = MatchedFrame(layout(message).filter(|layout| layout.fits(content))?, content);
            self.holds(&message.guard, &|field| matched.value(field)).then_some((place, matched))
        })
    }

    /// Executes a request. Returns `None` if no message accepts it.
    pub fn execute(&mut self, frame: &[u8]) -> Option<Reply> {
        let (place, matched) = self.choose_request(frame)?;
        Some(self.serve(place, matched))
    }

    pub fn choose_request<'f>(&mut self, frame: &'f [u8]) -> Option<(usize, MatchedFrame<'f>)>
    where
        'a: 'f,
    {
        let (place, matched) = self.choose(frame, |message| message.request.as_ref())?;
        match self.end_spinning(Polled::Message(place)) {
            // Another message may answer now that the work is done.
            true => self.choose(frame, |message| message.request.as_ref()),
            false => Some((place, matched)),
        }
    }

    pub fn serve(&mut self, place: usize, matched: MatchedFrame) -> Reply {
        let (message, field) = (&self.device.messages[place], |field| matched.value(field));
        matched.signals(|signal, value| self.set(signal, value));
        self.store(matched);
        self.run(&message.actions, &field);
        let work = message.delay.as_ref().map_or(0.0, |delay| self.evaluate(delay, &field));
        self.compose(message, Some(matched)).map(|reply| (reply, span(work)))
    }

    fn is_for_everyone(&self, frame: &[u8]) -> bool {
        self.device.broadcast.is_some()
            && self.plan.protocol.address(frame, Direction::ToUnit) == Address::Everyone
    }

    pub fn take_request(&mut self, frame: &[u8]) {
        match self.execute(frame) {
            None => self.serve_csp_services(frame),
            Some(reply) => self.reply(frame, reply),
        }
    }

    /// Returns false if no message takes damaged frames like this one.
    pub fn take_damaged(&mut self, frame: &[u8]) -> bool {
        let Some((place, matched)) = self.choose(frame, |message| message.damaged.as_ref()) else {
            return false;
        };
        let reply = self.serve(place, matched);
        self.reply(frame, reply);
        true
    }

    fn reply(&mut self, request: &[u8], reply: Reply) {
        if let Some((reply, work)) = reply.filter(|_| !self.is_for_everyone(request)) {
            self.cx.reply_later(self.plan.link, &reply, work);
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

    pub fn send_unsolicited(&mut self, message: usize) {
        let message = &self.device.messages[message];
        if !self.holds(&message.guard, NO_REQUEST) {
            return;
        }
        if let Some(frame) = self.compose(message, None) {
            self.cx.send(self.plan.link, &frame);
        }
        if let Some((buffer, layout)) = &message.entry {
            let mut entry = self.fill_in(layout, None);
            layout.repair(&mut entry);
            self.consume(MatchedFrame(layout, &entry));
            self.state.buffers.write(*buffer, None, &entry);
        }
        if !message.actions.is_empty() || message.entry.is_some() {
            self.run(&message.actions, NO_REQUEST);
        }
    }

    fn fill_in(&mut self, layout: &Layout, request: Option<MatchedFrame>) -> Frame {
        let field = |field| request.map_or(0.0, |matched| matched.value(field));
        let content = layout
            .write(&|leaf| self.plan.read(self.state, self.cx, Values::Reported, &field, leaf), request);
        for cell in layout.counters(&content) {
            self.state.cells[cell] = self.state.cells[cell].wrapping_add(1);
        }
        content
    }

    fn compose(&mut self, message: &Message, request: Option<MatchedFrame>) -> Option<Frame> {
        let layout = message.answer.as_ref()?;
        let content = self.fill_in(layout, request);
        let (length, is_full) = (content.len(), content.room() == 0 && layout.length().is_none());
        let frame = self.plan.protocol.seal(content, Direction::FromUnit);
        if is_full || self.plan.protocol.content(&frame).len() < length {
            self.cx.report_unmodelled("a message too long for its frame, which is cut", None);
        }
        if !self.device.buffers.is_empty() {
            self.consume(MatchedFrame(layout, self.plan.protocol.content(&frame)));
        }
        Some(frame)
    }
}
