//! The memory and diagnostic commands that Sinclair's units share. No program runs from this memory: it keeps what
//! is written, reads as zero elsewhere, and reports each command as unmodelled.

use serde::{Deserialize, Serialize};

use crate::protocols::nsp::{self, Message};
use crate::{Context, Frame};

/// Past this many, the oldest bytes are forgotten.
const MAX_KEPT_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Space {
    Processor,
    Edac,
}

#[derive(Default, Serialize, Deserialize)]
pub struct NspMemory {
    written: heapless::Vec<(Space, u32, u8), MAX_KEPT_BYTES>,
}

/// The length in a read: one byte, in which 0 stands for 256, or two.
pub fn read_length(bytes: &[u8]) -> Option<usize> {
    let length = match *bytes {
        [0] => 256,
        [length] => length.into(),
        [low, high] => u16::from_le_bytes([low, high]).into(),
        _ => return None,
    };
    (length + 4 <= nsp::MAX_DATA_LEN).then_some(length)
}

impl NspMemory {
    pub fn clear(&mut self) {
        self.written.clear();
    }

    /// The byte that was written at this address of the EDAC memory, if any.
    pub fn edac(&self, address: u16) -> Option<u8> {
        self.byte(Space::Edac, address.into())
    }

    pub fn write_edac(&mut self, address: u16, bytes: &[u8]) {
        self.write(Space::Edac, address.into(), bytes);
    }

    fn byte(&self, space: Space, address: u32) -> Option<u8> {
        self.written.iter().find(|kept| (kept.0, kept.1) == (space, address)).map(|kept| kept.2)
    }

    fn read(&self, space: Space, start: u32, length: usize, data: &mut Frame) {
        let first = data.len();
        data.put(&[0; Frame::CAPACITY][..length]);
        for &(_, address, byte) in self.written.iter().filter(|kept| kept.0 == space) {
            if let Some(place) = data[first..].get_mut(address.wrapping_sub(start) as usize) {
                *place = byte;
            }
        }
    }

    fn write(&mut self, space: Space, start: u32, bytes: &[u8]) {
        self.written.retain(|kept| kept.0 != space || kept.1.wrapping_sub(start) as usize >= bytes.len());
        let excess = (self.written.len() + bytes.len()).saturating_sub(MAX_KEPT_BYTES);
        self.written.drain(..excess.min(self.written.len()));
        for (offset, &byte) in (0..).zip(bytes).skip(bytes.len().saturating_sub(MAX_KEPT_BYTES)) {
            self.written.push((space, start.wrapping_add(offset), byte)).ok();
        }
    }

    /// Fills in the reply's data. `None` if the request is malformed, or is none of these commands.
    pub fn serve(&mut self, cx: &mut Context, request: &Message, data: &mut Frame) -> Option<()> {
        let what = match (request.command(), request.data) {
            (nsp::PEEK, &[a, b, c, d, ref length @ ..]) => {
                let start = u32::from_le_bytes([a, b, c, d]);
                self.read(Space::Processor, start, read_length(length)?, data.put(&[a, b, c, d]));
                "the processor's memory"
            }
            (nsp::POKE, &[a, b, c, d, ref bytes @ ..]) => {
                self.write(Space::Processor, u32::from_le_bytes([a, b, c, d]), bytes);
                data.put(request.data);
                "the processor's memory"
            }
            (nsp::MEMORY_CRC, range) if range.len() == 8 => {
                data.put(range).put(&[0; 2]);
                "the CRC of memory"
            }
            (nsp::DIAGNOSTIC, &[channel]) => {
                data.put(&[channel, 0, 0, 0, 0]);
                "a diagnostic channel"
            }
            (nsp::READ_EDAC, &[a, b, ref length @ ..]) => {
                self.read(
                    Space::Edac,
                    u16::from_le_bytes([a, b]).into(),
                    read_length(length)?,
                    data.put(&[a, b]),
                );
                "the EDAC memory"
            }
            (nsp::WRITE_EDAC, &[a, b, ref bytes @ ..]) => {
                self.write_edac(u16::from_le_bytes([a, b]), bytes);
                data.put(request.data);
                "the EDAC memory"
            }
            _ => return None,
        };
        cx.report_unmodelled(what, None);
        Some(())
    }
}
