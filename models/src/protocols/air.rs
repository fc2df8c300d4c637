//! Packets on the air, between a radio and the ground. What they mean is the mission's own business.

use super::clocked::Transactions;
use crate::{BusKind, Direction, FieldKind, Fields, Value, Vocabulary};

/// The longest packet, in bytes.
pub const MAX_PACKET_LEN: usize = 256;

pub struct Packets;

impl Transactions for Packets {
    fn bus(&self) -> BusKind {
        BusKind::Radio
    }

    fn only_reads(&self, _: &[u8]) -> bool {
        false
    }

    fn describe(&self, packet: &[u8], _: Direction, fields: &mut Fields) {
        fields.add("length", Value::Integer(packet.len() as u32));
        // Text often follows a binary header, such as RadioHead's or that of AX.25.
        // A line's end, padding or a C string's NUL is no part of it.
        let end = packet.iter().rposition(|&byte| byte != 0 && !byte.is_ascii_whitespace());
        let text = packet[..end.map_or(0, |last| last + 1)]
            .rsplit(|byte| !(b' '..=b'~').contains(byte))
            .next()
            .unwrap_or_default();
        if !text.is_empty() {
            fields.add("text", Value::Text(text));
        }
    }

    fn declare(&self, _: Direction, known: &mut Vocabulary) {
        known.integers(&["length"]).add(&["text"], FieldKind::Text);
    }
}
