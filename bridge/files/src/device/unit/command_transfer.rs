//! Messages on SPI and I2C, byte by byte.
//!
//! A request acts when its transfer ends. One that has a reply on SPI, or whose data streams into a buffer, acts as
//! soon as its fields have come.

use crc::{CRC_8_SMBUS, Crc};
use flatbridge_models::{BusKind, Direction, Frame, Transfer};
use serde::{Deserialize, Serialize};

use super::Call;
use super::buffers::Stream;
use super::messages::Reply;
use crate::device::description::Message;
use crate::device::layout::{Layout, MatchedFrame, Mismatch};
use crate::device::splitters::Ruler;

const PEC: Crc<u8> = Crc::<u8>::new(&CRC_8_SMBUS);

#[derive(Default, Serialize, Deserialize)]
pub struct CommandTransfer {
    phase: Phase,
    request: Frame,
    /// How many bytes of the reply have gone, and what follows the last.
    sent: usize,
    stream: Option<Stream>,
    /// SMBus's packet error code of the transaction so far.
    pec: u8,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Phase {
    /// Nothing that is written counts.
    #[default]
    Idle,
    Request,
    /// The rest of this message's request goes into a buffer.
    Data(usize, Stream),
    Reply,
}

impl CommandTransfer {
    pub fn stop(&mut self) {
        self.pec = 0;
    }

    /// Whether the request so far could still turn into one of these.
    pub fn may_become<'a>(&self, mut messages: impl Iterator<Item = &'a Message>) -> bool {
        let fits = |layout: &Layout| layout.walk(&self.request, |_, _| {}) != Err(Mismatch::Wrong);
        matches!(self.phase, Phase::Request)
            && messages.any(|message| message.request.as_ref().is_none_or(fits))
    }

    fn count(&mut self, byte: u8) {
        let mut digest = PEC.digest_with_initial(self.pec);
        digest.update(&[byte]);
        self.pec = digest.finalize();
    }
}

impl Call<'_, '_> {
    fn transfer(&mut self) -> &mut CommandTransfer {
        &mut self.state.progress.exchange.command
    }

    pub fn begin_command_transfer(&mut self, transfer: Transfer) {
        let (address, is_read) = (self.state.progress.exchange.address, transfer == Transfer::I2cRead);
        let own = self.transfer();
        (own.phase, own.sent) = (if is_read { Phase::Reply } else { Phase::Request }, 0);
        own.request.clear();
        own.count((address as u8) << 1 | u8::from(is_read));
    }

    /// On I2C each read gets the last request's reply from its start, and a stream from where it had got to.
    pub fn read_reply_byte(&mut self) -> u8 {
        let progress = &self.state.progress;
        let &CommandTransfer { phase, sent, stream, pec, .. } = &progress.exchange.command;
        if !matches!(phase, Phase::Reply) || self.cx.now() < progress.reply_from {
            return self.idle_byte(0xFF);
        }
        let byte = match (progress.reply.get(sent), stream) {
            (Some(&byte), _) => byte,
            (None, Some(mut stream)) => {
                let byte = self.read_stream(&mut stream);
                self.transfer().stream = Some(stream);
                byte
            }
            (None, None) if self.device.format.is_smbus && sent == progress.reply.len() && sent > 0 => pec,
            (None, None) => self.idle_byte(0xFF),
        };
        self.transfer().sent = sent.saturating_add(1);
        self.transfer().count(byte);
        byte
    }

    /// Returns whether the byte is acknowledged.
    pub fn write_request_byte(&mut self, byte: u8) -> bool {
        match self.transfer().phase {
            Phase::Request => return self.extend_request(byte),
            Phase::Data(message, mut stream) => {
                self.write_stream(&mut stream, byte);
                self.transfer().phase = Phase::Data(message, stream);
            }
            Phase::Idle | Phase::Reply => return false,
        }
        true
    }

    fn extend_request(&mut self, byte: u8) -> bool {
        self.state.progress.reply.clear();
        self.transfer().stream = None;
        let pec = self.transfer().pec;
        self.transfer().count(byte);
        if self.transfer().request.room() == 0 {
            let request = self.transfer().request.clone();
            if self.choose(&request, |message| message.request.as_ref()).is_some() {
                self.cx.report_unmodelled("a request of more than 1,024 bytes", None);
            }
            self.transfer().phase = Phase::Idle;
            return false;
        }
        let request = self.transfer().request.put(&[byte]).clone();
        let (before, bus) = (&request[..request.len() - 1], self.plan.bus);
        let is_short = |message: &Message| {
            let walked = message
                .request
                .as_ref()
                .filter(|_| !message.is_fallback)
                .map(|it| it.walk(&request, |_, _| {}));
            walked.is_some_and(|walked| match walked {
                Ok(length) => request.len() < length + self.device.format.tail_length(),
                Err(mismatch) => mismatch == Mismatch::Short,
            })
        };
        let may_go_on = || self.device.messages.iter().any(is_short);
        let message =
            self.choose(&request, |message| message.request.as_ref()).map(|it| &self.device.messages[it.0]);
        match message {
            Some(message) if message.acts_at_once(bus) && !(message.is_fallback && may_go_on()) => {
                self.act(&request)
            }
            None if self.device.format.is_smbus && !may_go_on() => {
                // What follows a whole request is its PEC. A wrong one, or an unknown command, is refused.
                let is_right =
                    byte == pec && self.choose(before, |message| message.request.as_ref()).is_some();
                if is_right {
                    self.act(before);
                }
                self.transfer().phase = Phase::Idle;
                return is_right;
            }
            _ => {}
        }
        true
    }

    fn act(&mut self, request: &[u8]) {
        self.transfer().phase = if self.plan.bus == BusKind::Spi { Phase::Reply } else { Phase::Idle };
        let chosen = match self.plan.protocol.damage(request, Direction::ToUnit) {
            None => self.choose_request(request),
            Some(_) => self.choose(request, |message| message.damaged.as_ref()),
        };
        let Some((place, matched)) = chosen else { return };
        let (message, field) = (&self.device.messages[place], |field| matched.value(field));
        match matched.0.stream() {
            Some(window) => {
                matched.signals(|signal, value| self.set(signal, value));
                // A shorter request may have been ahead of it until the first byte of data came.
                let mut stream = self.open_stream(window, &field, false);
                for &byte in &request[request.len() - field(matched.0.slots.len() - 1) as usize..] {
                    self.write_stream(&mut stream, byte);
                }
                self.transfer().phase = Phase::Data(place, stream);
            }
            None => {
                let reply = self.serve(place, matched, request);
                self.hold_reply(message, matched, reply);
            }
        }
    }

    /// Keeps a reply for the controller to read.
    pub fn hold_reply(&mut self, message: &Message, request: MatchedFrame, reply: Reply) {
        let Some((reply, work)) = reply else { return };
        let (window, field) =
            (message.answer.as_ref().and_then(|it| it.stream()), |field| request.value(field));
        self.transfer().stream = window.map(|window| self.open_stream(window, &field, true));
        self.state.progress.reply_from = self.cx.now() + self.cx.blocking_time(work);
        self.state.progress.reply = reply;
    }

    pub fn end_request(&mut self) {
        let request = std::mem::take(&mut self.transfer().request);
        match self.transfer().phase {
            Phase::Request if !request.is_empty() => self.act(&request),
            // The statements of a streamed request run last, so that they can use its length.
            Phase::Data(place, stream) => {
                if let Some(Message { request: Some(layout), actions, .. }) = self.device.messages.get(place)
                {
                    let (matched, last) =
                        (MatchedFrame(layout, &request), layout.slots.len().saturating_sub(1));
                    self.run(actions, &|field| {
                        if field == last { stream.count as f64 } else { matched.value(field) }
                    });
                }
            }
            _ => {}
        }
        self.transfer().phase = Phase::Idle;
    }
}
