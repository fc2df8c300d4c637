//! Messages on SPI and SMBus, where a transaction carries more bytes than its request and its reply.
//!
//! ```text
//! SPI     written: request | filler          SMBus   written: request | PEC, if nothing is read
//!         read:    idle    | reply | idle            read:    reply | PEC
//! ```

use std::sync::Arc;

use flatbridge_models::{Address, BusKind, Direction, Fields, Framer, Protocol, Vocabulary, Wire};

use super::description::{Description, Message};
use super::message_protocol::MessageProtocol;

pub struct CommandBus {
    pub description: Arc<Description>,
    pub messages: MessageProtocol,
    pub bus: BusKind,
}

impl CommandBus {
    /// The message that `written` asks for, and the bytes of its request.
    fn request<'a>(&'a self, written: &'a [u8]) -> (Option<&'a Message>, &'a [u8]) {
        let format = &self.description.format;
        let found = self.description.messages.iter().find_map(|message| {
            let layout = message.request.as_ref()?;
            let length = layout.walk(written, |_, _| {}).ok()? + format.tail_length();
            let extra = written.len().checked_sub(length)?;
            let is_allowed = if self.bus == BusKind::Spi { message.answer.is_some() } else { extra == 1 };
            (extra == 0 || is_allowed || layout.is_open).then(|| (Some(message), &written[..length]))
        });
        found.unwrap_or((None, written))
    }
}

impl Protocol for CommandBus {
    fn framing(&self) -> &str {
        self.messages.framing()
    }

    fn framer(&self, direction: Direction) -> Box<dyn Framer> {
        self.messages.framer(direction)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        wire(Wire::Bytes(frame));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    /// On SPI a command may have a reply and still change the unit, and then it must reach a real one.
    fn expects_reply(&self, written: &[u8]) -> bool {
        self.request(written).0.is_some_and(|message| message.answer.is_some() && !message.changes_the_unit())
    }

    fn answers(&self, _: &[u8], _: &[u8]) -> bool {
        true
    }

    /// Where a reply lies in what was read depends on its request, so only requests are repaired.
    fn repair(&self, frame: &mut [u8], direction: Direction) {
        if direction == Direction::ToUnit {
            let length = self.request(frame).1.len();
            self.messages.repair(&mut frame[..length], direction);
        }
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        match direction {
            Direction::ToUnit => self.messages.decode(self.request(frame).1, direction, fields),
            Direction::FromUnit => fields.rest(frame),
        }
    }

    fn decode_reply(&self, written: &[u8], read: &[u8], fields: &mut Fields) {
        let (message, request) = self.request(written);
        let reply = read.get(if self.bus == BusKind::Spi { request.len() } else { 0 }..).unwrap_or_default();
        let length = message.and_then(|message| message.answer.as_ref()?.walk(reply, |_, _| {}).ok());
        match length.and_then(|length| reply.get(..length + self.description.format.tail_length())) {
            Some(reply) => self.messages.decode_reply(request, reply, fields),
            None => fields.rest(read),
        }
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        self.messages.vocabulary(direction)
    }
}
