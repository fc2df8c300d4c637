//! One end of a session, in which each numbered message arrives once and in order.
//!
//! This is go-back-N with no timers. A receiver that finds a gap or a spoiled frame asks for all from there again.
//! Every frame carries the sender's next number, so the heartbeat shows a gap at the end.

use serde::Serialize;

use crate::frame::{Encoded, End, Frame, MAX_PAYLOAD_LEN};

/// Room for the messages that are not yet acknowledged, each behind two bytes of length.
const BACKLOG_LEN: usize = 8192;
/// So many frames are acknowledged at once, even if there is nothing else to say.
const ACKNOWLEDGE_AFTER: u8 = 16;
const MAX_NOTICE_LEN: usize = 48;

/// A frame's number, and its place in the backlog. Both wrap around.
#[derive(Clone, Copy, Default)]
struct Cursor {
    number: u16,
    place: usize,
}

#[derive(Default)]
struct Progress {
    session: u16,
    oldest: Cursor,
    next_to_send: Cursor,
    end: Cursor,
    awaited: u16,
    unacknowledged: u8,
    requests_made: u8,
    requests_heard: u8,
    /// Whether the other end has yet to hear our latest request. Until then its frames show the same gap.
    is_requesting: bool,
    notice: Option<heapless::Vec<u8, MAX_NOTICE_LEN>>,
}

/// Its small fields come first, where one of the M0+'s instructions reaches them.
#[repr(C)]
pub struct Channel {
    end: End,
    progress: Progress,
    wire: Encoded,
    payload: [u8; MAX_PAYLOAD_LEN],
    backlog: [u8; BACKLOG_LEN],
}

impl Channel {
    pub fn new(end: End) -> Self {
        let (backlog, payload) = ([0; BACKLOG_LEN], [0; MAX_PAYLOAD_LEN]);
        Self { end, progress: Progress::default(), backlog, payload, wire: Encoded::EMPTY }
    }

    pub fn session(&self) -> u16 {
        self.progress.session
    }

    /// Forgets all that was under way.
    pub fn begin(&mut self, session: u16) {
        self.progress = Progress { session, ..Progress::default() };
    }

    /// Whether [`send`](Self::send) would take so many messages, of any length.
    pub fn has_room_for(&self, messages: usize) -> bool {
        let Progress { oldest, end, .. } = &self.progress;
        end.place.wrapping_sub(oldest.place) + messages * (2 + MAX_PAYLOAD_LEN) <= BACKLOG_LEN
    }

    /// Queues a numbered message. Returns false if there is no room.
    pub fn send(&mut self, message: &impl Serialize) -> bool {
        let (true, Ok(payload)) = (self.has_room_for(1), postcard::to_slice(message, &mut self.payload))
        else {
            return false;
        };
        let end = &mut self.progress.end;
        for part in [&(payload.len() as u16).to_le_bytes(), &*payload] {
            for (offset, &byte) in part.iter().enumerate() {
                self.backlog[end.place.wrapping_add(offset) % BACKLOG_LEN] = byte;
            }
            end.place = end.place.wrapping_add(part.len());
        }
        end.number = end.number.wrapping_add(1);
        true
    }

    /// Sends a short message once, in place of any such that has not yet gone.
    pub fn notify(&mut self, message: &impl Serialize) {
        let payload = postcard::to_slice(message, &mut self.payload).ok();
        self.progress.notice = payload.and_then(|payload| (*payload).try_into().ok());
    }

    /// Takes a frame of the open connection from the other end. Returns whether its message is new.
    pub fn accept(&mut self, frame: &Frame) -> bool {
        self.drop_acknowledged(frame.awaited);
        let own = &mut self.progress;
        if frame.requests_made != own.requests_heard {
            (own.requests_heard, own.next_to_send) = (frame.requests_made, own.oldest);
        }
        own.is_requesting &= frame.requests_heard != own.requests_made;
        let lead = frame.number.wrapping_sub(own.awaited) as i16;
        if lead == 0 && frame.is_numbered {
            own.awaited = own.awaited.wrapping_add(1);
            own.unacknowledged = own.unacknowledged.saturating_add(1);
        } else if lead > 0 {
            self.ask_again();
        }
        lead == 0 || !frame.is_numbered
    }

    /// A frame was lost or spoiled.
    pub fn ask_again(&mut self) {
        let own = &mut self.progress;
        if !core::mem::replace(&mut own.is_requesting, true) {
            own.requests_made = own.requests_made.wrapping_add(1);
            own.unacknowledged = ACKNOWLEDGE_AFTER;
        }
    }

    fn drop_acknowledged(&mut self, awaited: u16) {
        let Progress { oldest, end, .. } = self.progress;
        if awaited.wrapping_sub(oldest.number) > end.number.wrapping_sub(oldest.number) {
            return;
        }
        while self.progress.oldest.number != awaited {
            let (oldest, next) = (self.progress.oldest, self.after(self.progress.oldest));
            if self.progress.next_to_send.number == oldest.number {
                self.progress.next_to_send = next;
            }
            self.progress.oldest = next;
        }
    }

    fn length_at(&self, cursor: Cursor) -> usize {
        let byte = |offset| self.backlog[cursor.place.wrapping_add(offset) % BACKLOG_LEN];
        u16::from_le_bytes([byte(0), byte(1)]).into()
    }

    fn after(&self, cursor: Cursor) -> Cursor {
        let place = cursor.place.wrapping_add(2 + self.length_at(cursor));
        Cursor { number: cursor.number.wrapping_add(1), place }
    }

    pub fn has_output(&self) -> bool {
        let own = &self.progress;
        !self.wire.is_sent()
            || own.next_to_send.number != own.end.number
            || own.notice.is_some()
            || own.unacknowledged >= ACKNOWLEDGE_AFTER
    }

    /// Fills `buffer` with bytes for the wire, as far as there are any, and returns how many.
    pub fn take_output(&mut self, buffer: &mut [u8]) -> usize {
        let mut length = 0;
        while length < buffer.len() && self.has_output() {
            if self.wire.is_sent() {
                self.encode_next();
            }
            length += self.wire.take(&mut buffer[length..]);
        }
        length
    }

    fn encode_next(&mut self) {
        let (cursor, notice) = (self.progress.next_to_send, self.progress.notice.take());
        let is_numbered = notice.is_none() && cursor.number != self.progress.end.number;
        let mut payload = notice.as_deref().unwrap_or_default();
        if is_numbered {
            let length = self.length_at(cursor);
            for (offset, byte) in (2..).zip(&mut self.payload[..length]) {
                *byte = self.backlog[cursor.place.wrapping_add(offset) % BACKLOG_LEN];
            }
            (self.progress.next_to_send, payload) = (self.after(cursor), &self.payload[..length]);
        }
        self.progress.unacknowledged = 0;
        let Progress { session, awaited, requests_made, requests_heard, .. } = self.progress;
        let (sender, number) = (self.end, cursor.number);
        let frame =
            Frame { sender, session, is_numbered, number, awaited, requests_made, requests_heard, payload };
        self.wire.set(&frame);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Deframer;

    struct Peer {
        channel: Channel,
        deframer: Deframer,
        in_flight: Vec<u8>,
        sent: u32,
        received: Vec<u32>,
    }

    impl Peer {
        fn new(end: End) -> Self {
            let (channel, deframer) = (Channel::new(end), Deframer::EMPTY);
            Self { channel, deframer, in_flight: Vec::new(), sent: 0, received: Vec::new() }
        }

        fn transmit(&mut self) {
            let mut packet = [0; 64];
            while let length @ 1.. = self.channel.take_output(&mut packet) {
                self.in_flight.extend(&packet[..length]);
            }
        }

        fn receive(&mut self, mut bytes: &[u8]) {
            while let Some(frame) = self.deframer.next(&mut bytes) {
                match frame {
                    Ok(frame) if self.channel.accept(&frame) && frame.is_numbered => {
                        self.received.push(frame.message::<(u32, &[u8])>().unwrap().0);
                    }
                    Ok(_) => {}
                    Err(_) => self.channel.ask_again(),
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_message_arrives_once_and_in_order_whatever_the_wire_does(
            steps in prop::collection::vec((any::<bool>(), 0..7, 0..300usize), 0..600)
        ) {
            let [mut near, mut far] = [End::Bridge, End::FrontEnd].map(Peer::new);
            for (is_near, step, size) in steps {
                let (own, other) = if is_near { (&mut near, &mut far) } else { (&mut far, &mut near) };
                let some = size.min(own.in_flight.len());
                match step {
                    0 | 1 => own.sent += u32::from(own.channel.send(&(own.sent, &[7u8; 300][..size]))),
                    2 => own.channel.notify(&0u8),
                    3 => drop(own.in_flight.drain(..some)),
                    4 if some > 0 => own.in_flight[some - 1] ^= 1 << (size % 8),
                    _ => other.receive(own.in_flight.drain(..(4 * size).min(own.in_flight.len())).as_slice()),
                }
                own.transmit();
            }
            for _ in 0..4 {
                for _ in 0..2 {
                    near.channel.notify(&0u8);
                    near.transmit();
                    far.receive(&std::mem::take(&mut near.in_flight));
                    std::mem::swap(&mut near, &mut far);
                }
            }
            prop_assert_eq!(near.received, (0..far.sent).collect::<Vec<_>>());
            prop_assert_eq!(far.received, (0..near.sent).collect::<Vec<_>>());
        }
    }

    #[test]
    fn numbers_wrap_around_and_a_full_backlog_refuses() {
        let [mut near, mut far] = [End::Bridge, End::FrontEnd].map(Peer::new);
        while near.sent < 70_000 {
            let before = near.sent;
            while near.channel.send(&(near.sent, &[0u8; 0][..])) {
                near.sent += 1;
            }
            assert!((1000..2000).contains(&(near.sent - before)));
            near.transmit();
            far.receive(&std::mem::take(&mut near.in_flight));
            far.transmit();
            near.receive(&std::mem::take(&mut far.in_flight));
        }
        assert!(far.received.into_iter().eq(0..near.sent));
    }
}
