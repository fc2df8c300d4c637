//! 1553 traffic as IRIG 106 Chapter 10: a setup record, a time packet for each second, and packets of format 1.

use std::io::{self, Write};

use flatbridge_models::protocols::mil1553::{BROADCAST, Burst, Command, Receiver, flag, status};
use flatbridge_models::{Framer, Time, Wire};

use super::Export;

/// The channel and the data type of each kind of packet.
const SETUP: (u16, u8) = (0, 0x01);
const TIME: (u16, u8) = (1, 0x11);
const MESSAGES: (u16, u8) = (2, 0x19);
const SETUP_TEXT: &str = "G\\106:07;\r\nG\\DSI\\N:1;\r\nG\\DSI-1:flatbridge;\r\nG\\DST-1:OTH;\r\nR-1\\ID:flatbridge;\r\nR-1\\N:2;\r\n\
    R-1\\DSI-1:time;\r\nR-1\\TK1-1:1;\r\nR-1\\CHE-1:T;\r\nR-1\\CDT-1:TIMEIN;\r\n\
    R-1\\DSI-2:bus;\r\nR-1\\TK1-2:2;\r\nR-1\\CHE-2:T;\r\nR-1\\CDT-2:1553IN;\r\n";

const BUS_B: u16 = 1 << 13;
const MESSAGE_ERROR: u16 = 1 << 12;
const BETWEEN_TERMINALS: u16 = 1 << 11;
const TIMEOUT: u16 = 1 << 9;
const WORD_COUNT: u16 = 1 << 5;
const INVALID_WORD: u16 = 1 << 3;

/// The time tag bits of a packet of messages. With zero, a stamp would mean the last bit of the last word.
const STAMPED_AT_FIRST_BIT: u32 = 1 << 30;
/// The format's clock counts tenths of a microsecond.
const COUNTS_PER_SECOND: u64 = 10_000_000;

struct Message {
    began: u64,
    latest: u64,
    block_status: u16,
    gaps: Vec<u8>,
    words: Vec<u16>,
    /// The commands that are yet to be answered, the next one last.
    awaited: Vec<Command>,
}

impl Message {
    fn begin(burst: Burst, time: u64) -> Self {
        let flags = [(flag::BUS_B, BUS_B), (flag::BETWEEN_TERMINALS, BETWEEN_TERMINALS)];
        let mut message = Self {
            began: time,
            latest: time,
            block_status: flags.iter().filter(|it| burst.has(it.0)).fold(0, |all, it| all | it.1),
            gaps: Vec::new(),
            words: Vec::new(),
            awaited: burst.commands().filter(|command| command.terminal() != BROADCAST).collect(),
        };
        let command = Command(burst.first());
        let count = if command.transmits() { 0 } else { command.count() };
        message.add(burst, if burst.has(flag::BETWEEN_TERMINALS) { 1 } else { count });
        message
    }

    fn answer(&mut self, burst: Burst, time: u64) {
        let Some(command) = self.awaited.pop() else { return };
        let has_no_data =
            burst.first() & (status::BUSY | status::MESSAGE_ERROR) != 0 && burst.data().is_empty();
        self.gaps.push(time.saturating_sub(std::mem::replace(&mut self.latest, time)).min(255) as u8);
        self.add(burst, if command.transmits() && !has_no_data { command.count() } else { 0 });
    }

    /// Appends a burst, and flags an error unless `count` data words follow its first.
    fn add(&mut self, burst: Burst, count: usize) {
        self.words.extend(burst.words());
        self.block_status |= if burst.data().len() != 2 * count { MESSAGE_ERROR | WORD_COUNT } else { 0 };
        self.block_status |= if burst.has(flag::BAD_PARITY) { MESSAGE_ERROR | INVALID_WORD } else { 0 };
    }

    fn to_bytes(&self) -> Vec<u8> {
        let status = self.block_status | if self.awaited.is_empty() { 0 } else { MESSAGE_ERROR | TIMEOUT };
        let gaps = u16::from_le_bytes([0, 1].map(|response| self.gaps.get(response).copied().unwrap_or(0)));
        let words = [status, gaps, 2 * self.words.len() as u16].into_iter().chain(self.words.iter().copied());
        self.began.to_le_bytes().into_iter().chain(words.flat_map(u16::to_le_bytes)).collect()
    }
}

struct Packets<'a> {
    out: &'a mut dyn Write,
    sequences: [u8; 3],
}

impl Packets<'_> {
    fn write(&mut self, (channel, kind): (u16, u8), time: u64, specific: u32, body: &[u8]) -> io::Result<()> {
        let (length, sequence) = (4 + body.len() as u32, &mut self.sequences[usize::from(channel)]);
        let sizes = [24 + length.next_multiple_of(4), length].map(u32::to_le_bytes);
        let head = [
            &[0x25, 0xEB],
            &channel.to_le_bytes(),
            sizes.as_flattened(),
            &[3, *sequence, 0, kind],
            &time.to_le_bytes()[..6],
        ]
        .concat();
        let sum =
            head.as_chunks().0.iter().fold(0u16, |sum, &word| sum.wrapping_add(u16::from_le_bytes(word)));
        *sequence = sequence.wrapping_add(1);
        let padding = &[0; 3][..length.wrapping_neg() as usize % 4];
        self.out.write_all(&[&head, &sum.to_le_bytes()[..], &specific.to_le_bytes(), body, padding].concat())
    }

    /// Writes a time packet. Bench time zero is the start of day 1.
    fn write_time(&mut self, second: u64) -> io::Result<()> {
        let decimal = |number: u64| (number / 100 * 256 + number / 10 % 10 * 16 + number % 10) as u16;
        let words = [
            decimal(second % 60) << 8,
            decimal(second / 3600 % 24) << 8 | decimal(second / 60 % 60),
            decimal(second / 86_400 % 365 + 1),
        ];
        self.write(TIME, second * COUNTS_PER_SECOND, 0x30, words.map(u16::to_le_bytes).as_flattened())
    }
}

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let mut messages: Vec<Message> = Vec::new();
    // For each port: a receiver for each direction, and its latest message.
    let mut ports: Vec<([Receiver; 2], Option<usize>)> =
        export.ports.iter().map(|_| Default::default()).collect();
    export.each_traffic_record(|Time(nanoseconds), port, traffic| {
        let ((receivers, latest), frame, bytes) = (&mut ports[port], traffic.can_frame(), traffic.data());
        let wire = frame.as_ref().map_or(Wire::Bytes(&bytes), Wire::Can);
        receivers[usize::from(traffic.direction == "in")].feed(
            wire,
            &mut |frame, damage| match Burst::parse(frame).filter(|_| damage.is_none()) {
                Some(burst) if burst.has(flag::FROM_TERMINAL) => {
                    if let Some(index) = *latest {
                        messages[index].answer(burst, nanoseconds / 100);
                    }
                }
                Some(burst) => {
                    *latest = Some(messages.len());
                    messages.push(Message::begin(burst, nanoseconds / 100));
                }
                None => {}
            },
        );
        Ok(())
    })?;
    if messages.is_empty() {
        return Err(io::Error::other("there is no 1553 traffic on these ports"));
    }

    let mut packets = Packets { out, sequences: [0; 3] };
    packets.write(SETUP, 0, 7, SETUP_TEXT.as_bytes())?;
    let within = |span: u64| move |a: &Message, b: &Message| a.began / span == b.began / span;
    for second in messages.chunk_by(within(COUNTS_PER_SECOND)) {
        packets.write_time(second[0].began / COUNTS_PER_SECOND)?;
        for batch in second.chunk_by(within(COUNTS_PER_SECOND / 10)).flat_map(|batch| batch.chunks(1000)) {
            let body: Vec<u8> = batch.iter().flat_map(Message::to_bytes).collect();
            packets.write(MESSAGES, batch[0].began, STAMPED_AT_FIRST_BIT | batch.len() as u32, &body)?;
        }
    }
    Ok(())
}
