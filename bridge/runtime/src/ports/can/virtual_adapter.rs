//! A virtual CAN port: to its client it looks like an slcan adapter on the bus.

use flatbridge_models::{Time, Wire};

use super::slcan::{self, Parsed, Parser};
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Pty, READ_BUDGET};

const DONE: &[u8] = b"\r";
const REFUSED: &[u8] = b"\x07";

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Open,
    ListenOnly,
    Closed,
}

pub struct VirtualAdapter {
    pty: Pty,
    visit: u64,
    parser: Parser,
    channel: Channel,
}

impl VirtualAdapter {
    pub fn new(pty: Pty) -> Self {
        Self { pty, visit: 0, parser: Parser::default(), channel: Channel::Open }
    }
}

fn execute(command: &[u8], channel: &mut Channel) -> &'static [u8] {
    match command {
        b"O" => *channel = Channel::Open,
        b"L" => *channel = Channel::ListenOnly,
        b"C" => *channel = Channel::Closed,
        b"V" => return b"V1013\r",
        b"N" => return b"NFB01\r",
        b"F" => return b"F00\r",
        // Bit rates, filters and time stamps: the bench file decides those.
        [] | [b'S' | b's' | b'Y' | b'M' | b'm' | b'Z' | b'A', _, ..] => {}
        _ => return REFUSED,
    }
    DONE
}

impl Driver for VirtualAdapter {
    fn pty(&mut self) -> Option<&mut Pty> {
        Some(&mut self.pty)
    }

    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.pty.register(wants_input, poll_set);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        let mut buffer = [0; READ_BUDGET];
        let length = self.pty.exchange(Inbox::room(&inbox, &mut buffer), health)?;
        if std::mem::replace(&mut self.visit, self.pty.visits()) != self.visit {
            (self.parser, self.channel) = (Parser::default(), Channel::Open);
        }
        let Some(inbox) = inbox else { return Ok(()) };

        let mut answers = heapless::Vec::<u8, { 4 * READ_BUDGET }>::new();
        self.parser.feed(&buffer[..length], |parsed| {
            let answer: &[u8] = match parsed {
                Parsed::Frame { frame, after_noise } if self.channel == Channel::Open => {
                    let answer = if frame.extended { b"Z\r" } else { b"z\r" };
                    health.errors += u64::from(after_noise | inbox.frames.push(frame).is_err());
                    answer
                }
                Parsed::Frame { .. } => REFUSED,
                Parsed::Other(command) => execute(command, &mut self.channel),
            };
            health.errors += u64::from(answer == REFUSED);
            answers.extend_from_slice(answer).ok();
        });
        if answers.is_empty() || health.clients == Some(0) { Ok(()) } else { self.pty.send(&answers, health) }
    }

    fn transmit(&mut self, wire: Wire, _: Time, health: &mut Health) -> Result<(), Lost> {
        match wire {
            Wire::Can(frame) if self.channel != Channel::Closed => {
                return self.pty.send(&slcan::format(frame), health);
            }
            _ => health.unheard += 1,
        }
        Ok(())
    }
}
