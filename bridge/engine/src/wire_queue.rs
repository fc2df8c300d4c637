//! Traffic that is crossing a virtual wire.

use std::collections::VecDeque;

use flatbridge_models::{Bus, CanFrame, Time, Wire};
use serde::{Deserialize, Serialize};

use crate::UnitId;

const MAX_PACKETS: usize = 512;
/// Input is read only while fewer packets than this are queued, which leaves room for whatever one read of a port may bring.
const NEARLY_EMPTY: usize = 64;
const MAX_CHUNK_LEN: usize = 64;

#[derive(Serialize, Deserialize)]
enum Payload {
    Bytes(heapless::Vec<u8, MAX_CHUNK_LEN>),
    Can(CanFrame),
}

#[derive(Serialize, Deserialize)]
pub struct Packet {
    /// When its last bit has crossed.
    pub due: Time,
    payload: Payload,
    pub sender: Option<UnitId>,
    pub ends_reply: bool,
}

impl Packet {
    pub fn wire(&self) -> Wire<'_> {
        match &self.payload {
            Payload::Bytes(bytes) => Wire::Bytes(bytes),
            Payload::Can(frame) => Wire::Can(frame),
        }
    }
}

/// One direction of a paced port.
#[derive(Default, Serialize, Deserialize)]
pub struct WireQueue(VecDeque<Packet>);

impl WireQueue {
    pub fn reserve(&mut self) {
        self.0.reserve(MAX_PACKETS.saturating_sub(self.0.len()));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_nearly_empty(&self) -> bool {
        self.0.len() < NEARLY_EMPTY
    }

    pub fn first_due(&self) -> Option<Time> {
        self.0.front().map(|packet| packet.due)
    }

    /// When the wire is free again.
    pub fn busy_until(&self) -> Time {
        self.0.back().map_or(Time::ZERO, |packet| packet.due)
    }

    /// Queues `wire` to start no earlier than `start`. Returns false if some of it found no room.
    pub fn push(&mut self, bus: &Bus, start: Time, wire: Wire, sender: Option<UnitId>) -> bool {
        let mut push = |wire: Wire, payload| {
            let has_room = self.0.len() < MAX_PACKETS;
            if has_room {
                let due = start.max(self.busy_until()) + bus.wire_time(wire);
                self.0.push_back(Packet { due, payload, sender, ends_reply: false });
            }
            has_room
        };
        match wire {
            Wire::Can(frame) => push(wire, Payload::Can(frame.clone())),
            Wire::Bytes(bytes) => {
                // About a millisecond's worth at a time, much as a UART's FIFO hands them over.
                let chunk = (bus.bit_rate as usize / 10_000).clamp(8, MAX_CHUNK_LEN);
                bytes
                    .chunks(chunk)
                    .all(|bytes| push(Wire::Bytes(bytes), Payload::Bytes(bytes.iter().copied().collect())))
            }
        }
    }

    pub fn mark_end_of_reply(&mut self) {
        if let Some(last) = self.0.back_mut() {
            last.ends_reply = true;
        }
    }

    pub fn pop(&mut self) -> Option<Packet> {
        self.0.pop_front()
    }

    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    pub fn has_sender(&self, unit: UnitId) -> bool {
        self.0.iter().any(|packet| packet.sender == Some(unit))
    }

    pub fn forget_sender(&mut self, unit: UnitId) {
        self.0.retain(|packet| packet.sender != Some(unit));
    }
}
