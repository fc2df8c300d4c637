//! What all of a device's frames share.
//!
//! ```text
//! sync | header | body | checksum | trailer          then escaped, delimited or split, as its kind says
//! └───── content ─────┘└────── tail ──────┘
//! ```

use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::protocols::csp::Version;
use flatbridge_models::{Bits, CanFrame, Direction, Frame};

use super::checksum::Checksum;
use super::expression::Expression;
use super::layout::Layout;
use super::slot::{Form, Slot, Source};
use super::stuffing::Stuffing;

#[derive(Clone, Default, PartialEq)]
pub enum Framing {
    /// The header says how long a frame is.
    Length,
    /// Each message has a fixed length, so its content says where a frame ends.
    #[default]
    Fixed,
    /// A frame ends with `end`. A line also ends at any CR or LF.
    Delimited {
        end: Vec<u8>,
        is_line: bool,
    },
    Slip,
    Cobs,
    Csp(Version),
    Can,
    Registers,
    Modbus,
    /// A 1553 terminal. A frame is the subaddress, then in a request the transmit flag, then the data words.
    Terminal,
}

#[derive(Default)]
pub struct Format {
    pub framing: Framing,
    /// The header of each direction.
    pub headers: [Layout; 2],
    pub checksum: Option<Arc<Checksum>>,
    pub trailer: Vec<u8>,
    /// The silence after which a partial frame is discarded.
    pub gap: Duration,
    pub stuffing: Option<Arc<Stuffing>>,
    /// On SPI: what it drives while it has nothing to say.
    pub idle: Option<Expression>,
    /// Whether a packet error code may end each transaction, and an unknown command is not acknowledged.
    pub is_smbus: bool,
}

impl Format {
    pub fn header(&self, direction: Direction) -> &Layout {
        &self.headers[direction as usize]
    }

    pub fn header_length(&self, direction: Direction) -> usize {
        self.header(direction).length().unwrap_or(0)
    }

    pub fn length_slot(&self, direction: Direction) -> Option<&Slot> {
        self.header(direction).slots.iter().find(|slot| matches!(slot.source, Source::Length))
    }

    pub fn address_slot(&self, direction: Direction) -> Option<&Slot> {
        self.header(direction).slots.iter().find(|slot| matches!(slot.source, Source::Address(_)))
    }

    pub fn tail_length(&self) -> usize {
        self.checksum.as_ref().map_or(0, |checksum| checksum.length()) + self.trailer.len()
    }

    /// Fills in the length, and appends the trailer and room for the checksum.
    pub fn close(&self, frame: &mut Frame, direction: Direction) {
        frame.truncate(Frame::CAPACITY - self.tail_length());
        if let Some((slot, (bits, place))) =
            self.length_slot(direction).and_then(|slot| Some((slot, slot.fixed()?)))
        {
            let max = bits.value(bits.raw(f64::MAX)) * slot.scale + slot.offset;
            frame.truncate(self.header_length(direction).saturating_add(max as usize));
            let body = frame.len().saturating_sub(self.header_length(direction));
            bits.put(frame, place, slot.raw(bits, body as f64));
        }
        frame.put(&[0; Frame::CAPACITY][..self.tail_length() - self.trailer.len()]).put(&self.trailer);
    }
}

/// CAN frames as bytes: a four-byte header of flags and identifier, and then the data.
pub mod can {
    use super::*;

    pub const HEADER: usize = 4;
    pub const EXTENDED: u32 = 1 << 31;
    pub const FD: u32 = 1 << 30;
    const FAST: u32 = 1 << 29;
    pub const ID: Bits = Bits { width: 29, ..Bits::BYTE };

    /// The header's slots. A received frame matches whether it is classic or FD.
    pub fn header(id: u32, is_extended: bool, is_fd: bool, is_fast: bool) -> [Slot; 4] {
        let slot = |name, place, width, source| Slot {
            place: Some(place),
            is_shown: false,
            ..Slot::new(name, Form::Number(Bits { width, ..Bits::BYTE }), source)
        };
        [
            slot("extended", 0, 1, Source::Constant(is_extended.into())),
            slot("fd", 1, 1, Source::Free(is_fd.into())),
            slot("fast", 2, 1, Source::Free((is_fd && is_fast).into())),
            slot("id", 3, ID.width, Source::Constant(id.into())),
        ]
    }

    pub fn flatten(can: &CanFrame) -> Frame {
        let flags = [(can.extended, EXTENDED), (can.fd, FD), (can.fast_data, FAST)];
        let head = flags.into_iter().filter(|flag| flag.0).fold(can.id, |head, flag| head | flag.1);
        let mut frame = Frame::new();
        frame.put(&head.to_be_bytes()).put(&can.data);
        frame
    }

    pub fn unflatten(frame: &[u8]) -> Option<CanFrame> {
        let (head, data) = frame.split_first_chunk().map(|(head, data)| (u32::from_be_bytes(*head), data))?;
        let (extended, fd) = (head & EXTENDED != 0, head & FD != 0);
        let length = if fd { CanFrame::length_for(data.len()) } else { data.len().min(8) };
        let data = data.iter().copied().chain([0; 16]).take(length).collect();
        let id = head & if extended { ID.mask() as u32 } else { 0x7FF };
        Some(CanFrame { id, extended, remote: false, fd, fast_data: fd && head & FAST != 0, data })
    }

    /// The identifier, and whether it is extended.
    pub fn key(frame: &[u8]) -> Option<u32> {
        frame.first_chunk().map(|head| u32::from_be_bytes(*head) & !(FD | FAST))
    }
}
