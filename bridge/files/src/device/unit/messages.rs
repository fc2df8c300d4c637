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
        Some(self.serve(place, matched, frame))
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

    /// A message that a program handles has no reply yet.
    pub fn serve(&mut self, place: usize, matched: MatchedFrame, frame: &[u8]) -> Reply {
        let (message, field) = (&self.device.messages[place], |field| matched.value(field));
        matched.signals(|signal, value| self.set(signal, value));
        self.store(matched);
        self.run(&message.actions, &field);
        if message.handler.is_none() {
            return self.answer(message, matched, &[]);
        }
        self.delegate(message, frame, self.work(message, matched));
        None
    }

    fn work(&self, message: &Message, request: MatchedFrame) -> Duration {
        span(message.delay.as_ref().map_or(0.0, |delay| self.evaluate(delay, &|field| request.value(field))))
    }

    /// `returned` is a program's part of the reply.
    pub fn answer(&mut self, message: &Message, request: MatchedFrame, returned: &[u8]) -> Reply {
        let work = self.work(message, request);
        self.compose(message, Some(request), returned).map(|reply| (reply, work))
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
        let reply = self.serve(place, matched, frame);
        self.reply(frame, reply);
        true
    }

    pub fn reply(&mut self, request: &[u8], reply: Reply) {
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
        if !self.delegate(message, &[], Duration::ZERO) {
            self.send_message(message, &[]);
        }
        if !message.actions.is_empty() || message.entry.is_some() {
            self.run(&message.actions, NO_REQUEST);
        }
    }

    pub fn send_message(&mut self, message: &Message, returned: &[u8]) {
        if let Some(frame) = self.compose(message, None, returned) {
            self.cx.send(self.plan.link, &frame);
        }
        if let Some((buffer, layout)) = &message.entry {
            let mut entry = self.fill_in(layout, None, returned);
            layout.repair(&mut entry);
            self.consume(MatchedFrame(layout, &entry));
            self.state.buffers.write(*buffer, None, &entry);
        }
    }

    /// Like [`fill_in`](Self::fill_in), but it leaves the counters as they are.
    pub fn draft(&self, layout: &Layout, request: Option<MatchedFrame>, returned: &[u8]) -> Frame {
        let field = |field| request.map_or(0.0, |matched| matched.value(field));
        let read = |leaf| self.plan.read(self.state, self.cx, Values::Reported, &field, leaf);
        layout.write_with(&read, request, returned)
    }

    fn fill_in(&mut self, layout: &Layout, request: Option<MatchedFrame>, returned: &[u8]) -> Frame {
        let content = self.draft(layout, request, returned);
        for cell in layout.counters(&content) {
            self.state.cells[cell] = self.state.cells[cell].wrapping_add(1);
        }
        content
    }

    fn compose(
        &mut self,
        message: &Message,
        request: Option<MatchedFrame>,
        returned: &[u8],
    ) -> Option<Frame> {
        let layout = message.answer.as_ref()?;
        let content = self.fill_in(layout, request, returned);
        let (length, is_full) =
            (content.len(), content.room() == 0 && layout.length().is_none() && returned.is_empty());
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
