//! Finds frames by how they end, so that noise before one neither hides nor delays it.

use serde::{Deserialize, Serialize};

use super::{BACKSPACE, Command, MAX_DATAGRAM_LEN, MAX_LINE_LEN, PROMPT, checksum, datagram_length};
use crate::{Damage, Direction, Framer, Wire};

/// How Service Mode ends a question, which has no CR.
const QUESTION: &[u8] = b"(Y/N): ";

#[derive(Serialize, Deserialize)]
#[serde(rename = "Stim300Framer")]
pub struct TailFramer {
    direction: Direction,
    recent: heapless::Vec<u8, MAX_LINE_LEN>,
}

/// Beside ASCII, the data sheet's text has a dash and the signs for degrees and for plus or minus.
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(*byte, b' '..=b'~' | b'\r' | b'\t' | BACKSPACE | 0x96 | 0xB0 | 0xB1))
}

/// Where the request starts in a line. A framer does not know the unit's mode, so it goes by the line's form.
fn request_start(line: &[u8]) -> Option<usize> {
    match (line, Command::ending(line)) {
        ([b'a'..=b'z' | b'?', b' ', ..] | [b'$', ..], _) | (_, None) if is_text(line) => Some(0),
        (_, Some(command)) => Some(line.len() - command.length()),
        _ => line.iter().rposition(|&byte| byte == b'$').filter(|&start| is_text(&line[start..])),
    }
}

fn noise_damage(noise: &[u8]) -> Damage {
    if datagram_length(noise[0]) == Some(noise.len()) { Damage::Checksum } else { Damage::Malformed }
}

impl TailFramer {
    pub fn new(direction: Direction) -> Self {
        Self { direction, recent: heapless::Vec::new() }
    }

    /// Where the frame starts that the latest byte completes. It is empty after a line that is only noise.
    fn frame_start(&self) -> Option<usize> {
        let (recent, length) = (&self.recent[..], self.recent.len());
        let ends_line = recent.ends_with(b"\r");
        if self.direction == Direction::ToUnit {
            return ends_line.then(|| request_start(recent).unwrap_or(length));
        }
        if (ends_line || recent == PROMPT || recent.ends_with(QUESTION))
            && recent[0].is_ascii()
            && is_text(recent)
        {
            return Some(0);
        }
        (0..length).find(|&start| {
            datagram_length(recent[start]) == Some(length - start)
                && recent[start..].split_last_chunk().is_some_and(|(body, crc)| checksum(body) == *crc)
        })
    }
}

impl Framer for TailFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        for &byte in bytes {
            // A lone CR asks for the prompt. From the unit, it is part of a datagram's termination.
            if self.recent.is_empty()
                && matches!((byte, self.direction), (b'\n', _) | (b'\r', Direction::FromUnit))
            {
                continue;
            }
            if self.recent.is_full() {
                found(&self.recent[..MAX_DATAGRAM_LEN], Some(Damage::Malformed));
                self.recent.drain(..MAX_DATAGRAM_LEN);
            }
            self.recent.push(byte).ok();
            if let Some(start) = self.frame_start() {
                let (noise, frame) = self.recent.split_at(start);
                if !noise.is_empty() {
                    found(noise, Some(noise_damage(noise)));
                }
                if !frame.is_empty() {
                    found(frame, None);
                }
                self.recent.clear();
            }
        }
        true
    }
}
