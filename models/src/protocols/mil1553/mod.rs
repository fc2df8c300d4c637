//! A stand-in for MIL-STD-1553B, on CAN or a UART. docs/1553.md describes the mapping.
//!
//! A frame is a burst: the words that one talker puts on the bus with no gap between them.
//!
//! ```text
//! flags | number of words | the words, big endian | CRC-16
//! ```

mod carrier;
mod terminal;

use alloc::boxed::Box;

use crc::{CRC_16_IBM_3740, Crc};

pub use self::carrier::{Carrier, Receiver};
pub use self::terminal::{Terminal, TerminalState, Transfer};
use crate::{Address, Direction, Fields, Frame, Framer, Protocol, Value, Vocabulary, Wire};

pub const BROADCAST: u8 = 31;
pub const MAX_DATA_WORDS: usize = 32;
/// More than any valid message has, so that a terminal can detect a wrong word count.
const MAX_WORDS: usize = 36;

pub type Words = heapless::Vec<u16, MAX_WORDS>;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_3740);

pub mod flag {
    pub const FROM_TERMINAL: u8 = 1;
    pub const BUS_B: u8 = 2;
    /// An RT-to-RT transfer: two commands from the controller, or one terminal's data for another.
    pub const BETWEEN_TERMINALS: u8 = 4;
    /// The burst's last word has the wrong parity.
    pub const BAD_PARITY: u8 = 8;
}

pub mod status {
    pub const MESSAGE_ERROR: u16 = 1 << 10;
    pub const SERVICE_REQUEST: u16 = 1 << 8;
    pub const BROADCAST_RECEIVED: u16 = 1 << 4;
    pub const BUSY: u16 = 1 << 3;
    pub const SUBSYSTEM_FLAG: u16 = 1 << 2;
    pub const TERMINAL_FLAG: u16 = 1;
}

const STATUS_FLAGS: [(&str, u16); 6] = [
    ("message_error", status::MESSAGE_ERROR),
    ("service_request", status::SERVICE_REQUEST),
    ("broadcast_received", status::BROADCAST_RECEIVED),
    ("busy", status::BUSY),
    ("subsystem_flag", status::SUBSYSTEM_FLAG),
    ("terminal_flag", status::TERMINAL_FLAG),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Command(pub u16);

impl Command {
    pub fn new(terminal: u8, transmits: bool, subaddress: u8, count: usize) -> Self {
        Self(
            u16::from(terminal) << 11
                | u16::from(transmits) << 10
                | u16::from(subaddress) << 5
                | count as u16 & 31,
        )
    }

    pub fn terminal(self) -> u8 {
        (self.0 >> 11) as u8
    }

    pub fn transmits(self) -> bool {
        self.0 >> 10 & 1 == 1
    }

    pub fn subaddress(self) -> u8 {
        (self.0 >> 5 & 31) as u8
    }

    pub fn mode_code(self) -> Option<u8> {
        matches!(self.subaddress(), 0 | 31).then_some(self.0 as u8 & 31)
    }

    /// The number of data words in the command's message, in either direction.
    pub fn count(self) -> usize {
        match (self.mode_code(), self.0 & 31) {
            (Some(code), _) => usize::from(code >= 16),
            (None, 0) => MAX_DATA_WORDS,
            (None, count) => count.into(),
        }
    }

    fn reaches(self, terminal: u8) -> bool {
        [terminal, BROADCAST].contains(&self.terminal())
    }
}

/// Each mode code's name, its transmit bit, and whether it may be broadcast.
fn mode(code: u8) -> Option<(&'static str, bool, bool)> {
    Some(match code {
        0 => ("DYNAMIC_BUS_CONTROL", true, false),
        1 => ("SYNCHRONIZE", true, true),
        2 => ("TRANSMIT_STATUS", true, false),
        3 => ("SELF_TEST", true, true),
        4 => ("TRANSMITTER_OFF", true, true),
        5 => ("TRANSMITTER_ON", true, true),
        6 => ("INHIBIT_FLAG", true, true),
        7 => ("RESTORE_FLAG", true, true),
        8 => ("RESET", true, true),
        16 => ("TRANSMIT_VECTOR", true, false),
        17 => ("SYNCHRONIZE_WITH_DATA", false, true),
        18 => ("TRANSMIT_LAST_COMMAND", true, false),
        19 => ("TRANSMIT_TEST_WORD", true, false),
        20 => ("SELECTED_TRANSMITTER_OFF", false, true),
        21 => ("SELECTED_TRANSMITTER_ON", false, true),
        _ => return None,
    })
}

/// The words that one sender puts on the bus with no gap. There is at least one.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    flags: u8,
    bytes: &'a [u8],
}

impl<'a> Burst<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let &[flags, count, ref bytes @ .., _, _] = frame else { return None };
        let is_whole = (1..=MAX_WORDS).contains(&count.into()) && bytes.len() == 2 * usize::from(count);
        is_whole.then_some(Self { flags, bytes })
    }

    pub fn write(flags: u8, words: impl IntoIterator<Item = u16>) -> Frame {
        let mut frame = Frame::from(&[flags, 0][..]);
        for word in words.into_iter().take(MAX_WORDS) {
            frame.put(&word.to_be_bytes());
        }
        frame[1] = (frame.len() / 2 - 1) as u8;
        seal(frame.put(&[0; 2]));
        frame
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn words(self) -> impl ExactSizeIterator<Item = u16> + 'a {
        words(self.bytes)
    }

    /// The first word: a command word, or a terminal's status word.
    pub fn first(self) -> u16 {
        u16::from_be_bytes([self.bytes[0], self.bytes[1]])
    }

    pub fn data(self) -> &'a [u8] {
        &self.bytes[2..]
    }

    /// The command words. In a transfer between terminals, the receive command comes first.
    pub fn commands(self) -> impl Iterator<Item = Command> + 'a {
        let count = if self.has(flag::FROM_TERMINAL) {
            0
        } else {
            1 + usize::from(self.has(flag::BETWEEN_TERMINALS))
        };
        self.words().take(count).map(Command)
    }
}

pub fn words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u16> + '_ {
    bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes)
}

fn seal(frame: &mut [u8]) {
    if let Some((covered, crc)) = frame.split_last_chunk_mut() {
        *crc = CRC.checksum(covered).to_be_bytes();
    }
}

/// Decodes the data words of a command to a subaddress.
pub type DecodeData = dyn Fn(Command, &[u8], &mut Fields) + Send + Sync;

/// The protocol, as seen by one terminal.
pub struct Mil1553 {
    pub carrier: Carrier,
    pub terminal: u8,
    pub decode_data: Box<DecodeData>,
    /// What `decode_data` can give, in either direction.
    pub data_vocabulary: Vocabulary,
}

impl Mil1553 {
    fn own_command(&self, request: &[u8]) -> Option<Command> {
        Burst::parse(request)?.commands().find(|command| command.terminal() == self.terminal)
    }

    fn decode_commands(&self, burst: Burst, fields: &mut Fields) {
        let command = Command(burst.first());
        let name = match (command.mode_code().map(mode), command.transmits()) {
            _ if burst.has(flag::BETWEEN_TERMINALS) => "TRANSFER",
            (Some(known), _) => known.map_or("RESERVED_MODE", |known| known.0),
            (None, true) => "TRANSMIT",
            (None, false) => "RECEIVE",
        };
        fields.add("command", Value::Word(name));
        for (command, [terminal, subaddress]) in
            burst.commands().zip([["terminal", "subaddress"], ["from", "from_subaddress"]])
        {
            fields.add(terminal, Value::Integer(command.terminal().into()));
            if command.mode_code().is_none() {
                fields.add(subaddress, Value::Integer(command.subaddress().into()));
            }
        }
        match command.mode_code() {
            Some(_) => fields.rest(burst.data()),
            None if command.transmits() || burst.has(flag::BETWEEN_TERMINALS) => {
                fields.add("count", Value::Integer(command.count() as u32))
            }
            None => (self.decode_data)(command, burst.data(), fields),
        }
    }
}

impl Protocol for Mil1553 {
    fn framing(&self) -> &str {
        "1553"
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(Receiver::default())
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        self.carrier.encode(frame, wire);
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        const NO_UNIT: Address = Address::Unit(u32::MAX);
        let Some(burst) = Burst::parse(frame) else { return NO_UNIT };
        match (direction, burst.has(flag::FROM_TERMINAL), Command(burst.first()).terminal()) {
            (Direction::ToUnit, ..) if burst.has(flag::BETWEEN_TERMINALS) => Address::Everyone,
            (Direction::ToUnit, false, BROADCAST) => Address::Everyone,
            (Direction::ToUnit, false, terminal) | (Direction::FromUnit, true, terminal) => {
                Address::Unit(terminal.into())
            }
            _ => NO_UNIT,
        }
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        self.own_command(request).is_some()
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        self.expects_reply(request)
            && self.address(reply, Direction::FromUnit) == Address::Unit(self.terminal.into())
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        Burst::parse(reply).is_some_and(|burst| burst.first() & (status::MESSAGE_ERROR | status::BUSY) != 0)
    }

    fn is_for_peers(&self, frame: &[u8]) -> bool {
        Burst::parse(frame).is_some_and(|burst| burst.has(flag::BETWEEN_TERMINALS))
    }

    fn repair(&self, frame: &mut [u8], _: Direction) {
        seal(frame);
    }

    fn decode(&self, frame: &[u8], _: Direction, fields: &mut Fields) {
        self.decode_reply(&[], frame, fields);
    }

    fn decode_reply(&self, request: &[u8], frame: &[u8], fields: &mut Fields) {
        let Some(burst) = Burst::parse(frame) else { return fields.rest(frame) };
        if burst.has(flag::FROM_TERMINAL) {
            fields.add("status", Value::Code(burst.first().into()));
            for bit in STATUS_FLAGS.iter().filter(|bit| burst.first() & bit.1 != 0) {
                fields.incidental(bit.0, Value::Flag(true));
            }
            match self
                .own_command(request)
                .filter(|command| command.mode_code().is_none() && !burst.data().is_empty())
            {
                Some(command) => (self.decode_data)(command, burst.data(), fields),
                None => fields.rest(burst.data()),
            }
        } else {
            self.decode_commands(burst, fields);
        }
        if burst.has(flag::BAD_PARITY) {
            fields.add("bad_parity", Value::Flag(true));
        }
    }

    /// A burst's own flags say who sent it, and a terminal receives the bursts of others. So the direction is no guide.
    fn vocabulary(&self, _: Direction) -> Option<Vocabulary> {
        let mut known = self.data_vocabulary.clone();
        known.words("command", ["TRANSFER", "RESERVED_MODE", "TRANSMIT", "RECEIVE"]);
        known.words("command", (0..32).filter_map(mode).map(|mode| mode.0));
        known.integers(&["terminal", "subaddress", "from", "from_subaddress", "count", "status"]);
        known.flags(&STATUS_FLAGS.map(|flag| flag.0)).flags(&["bad_parity"]);
        Some(known)
    }
}
