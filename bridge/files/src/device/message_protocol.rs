//! The protocol of a device that is described by messages, rather than registers.

use std::sync::Arc;

use flatbridge_models::protocols::clocked::TransactionFramer;
use flatbridge_models::protocols::csp::{Carrier, Csp, Packet, services};
use flatbridge_models::protocols::slip;
use flatbridge_models::{
    Address, BusKind, CanFrame, Damage, Direction, FieldKind, Fields, Frame, Framer, Protocol, Value,
    Vocabulary, Wire,
};

use super::description::{Description, Message};
use super::frame::{Format, Framing, can};
use super::layout::{Layout, MatchedFrame, Mismatch};
use super::slot::{Form, Slot, Source};
use super::splitters::{self, Found, Ruler, Splitter};
use super::stuffing::{self, Unstuffed};

pub const NO_UNIT: Address = Address::Unit(u32::MAX);
const DIRECTIONS: [Direction; 2] = [Direction::ToUnit, Direction::FromUnit];
/// The bits of checksum and fixed header that make a frame unmistakable. With fewer, noise too often passes for one.
const UNMISTAKABLE_BITS: usize = 16;

#[derive(Clone)]
pub struct MessageProtocol {
    description: Arc<Description>,
    bus: BusKind,
    name: String,
    /// The unit's address. On CAN, which has none, the lowest identifier that the unit sends stands for it.
    pub address: Option<u32>,
    /// For each direction: the CAN identifiers, the longest frame, and the longest unmistakable frame.
    keys: [Vec<u32>; 2],
    longest: [usize; 2],
    unmistakable: [usize; 2],
}

impl Message {
    pub fn layout(&self, direction: Direction) -> Option<&Layout> {
        if direction == Direction::ToUnit { self.request.as_ref() } else { self.answer.as_ref() }
    }
}

impl MessageProtocol {
    pub fn new(description: &Arc<Description>, bus: BusKind) -> Self {
        let Description { format, messages, name, .. } = &**description;
        let layouts = |direction| {
            messages.iter().filter_map(move |message| Some((message, message.layout(direction)?)))
        };
        let keys = DIRECTIONS.map(|direction| {
            let blanks = layouts(direction).filter(|_| format.framing == Framing::Can);
            let mut keys: Vec<u32> =
                blanks.filter_map(|(_, layout)| can::key(&layout.write(&|_| 0.0, None))).collect();
            keys.sort_unstable();
            keys
        });
        let longest = |direction, with_fallbacks: bool| {
            let lengths = layouts(direction).filter(|(message, _)| with_fallbacks || !message.is_fallback);
            let lengths = lengths.map(|(message, layout)| layout.length().filter(|_| !message.is_fallback));
            lengths
                .map(|length| length.map_or(Frame::CAPACITY, |it| it + format.tail_length()))
                .max()
                .unwrap_or(0)
        };
        let unmistakable = DIRECTIONS.map(|direction| {
            let is_fixed = |slot: &&Slot| {
                matches!((&slot.form, &slot.source), (Form::Literal(_), _) | (_, Source::Constant(_)))
            };
            let fixed: usize =
                format.header(direction).slots.iter().filter(is_fixed).filter_map(|slot| slot.width()).sum();
            // A run of raw bytes could contain a whole valid frame, so no frame is then unmistakable.
            let mut slots =
                layouts(direction).filter(|it| !it.0.is_fallback).flat_map(|(_, layout)| &layout.slots);
            let is_safe = !slots.any(|slot| matches!(slot.form, Form::Run { is_text: false, .. }))
                && format
                    .checksum
                    .as_ref()
                    .is_some_and(|checksum| checksum.strength() + fixed >= UNMISTAKABLE_BITS);
            if is_safe { longest(direction, false).min(128) } else { 0 }
        });
        let (address, name) = match (&format.framing, keys[1].first()) {
            (Framing::Can, Some(&key)) => (Some(key), format!("can {key:X}")),
            (Framing::Can, None) => (Some(0), format!("{name} {:X}", keys[0].first().unwrap_or(&0))),
            _ if bus.is_clocked() => (description.address, bus.name().into()),
            (Framing::Csp(_), _) => (description.address, String::new()),
            _ => (
                description.address.filter(|_| format.address_slot(Direction::ToUnit).is_some()),
                name.clone(),
            ),
        };
        let longest = DIRECTIONS.map(|direction| longest(direction, true));
        let mut protocol =
            Self { description: description.clone(), bus, name, address, keys, longest, unmistakable };
        if let Some(csp) = protocol.csp() {
            protocol.name = csp.framing().into();
        }
        protocol
    }

    fn format(&self) -> &Format {
        &self.description.format
    }

    pub fn csp(&self) -> Option<Csp> {
        let Framing::Csp(version) = self.format().framing else { return None };
        let carrier = if self.bus == BusKind::Can { Carrier::Can } else { Carrier::Kiss };
        Some(Csp {
            carrier,
            version,
            port_replies: |_| false,
            decode_payload: |_, rest, _, fields| fields.rest(rest),
            declare: |_, _| {},
        })
    }

    pub fn content<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let length = match self.csp() {
            Some(csp) => Packet::parse(csp.version, csp.carrier.open(frame))
                .filter(Packet::is_plain)
                .map_or(0, |packet| self.format().header_length(Direction::ToUnit) + packet.payload.len()),
            None => frame.len().saturating_sub(self.format().tail_length()),
        };
        &frame[..length]
    }

    /// The messages that `frame` matches, in the order of the file.
    pub fn candidates<'a>(
        &'a self,
        frame: &'a [u8],
        direction: Direction,
    ) -> impl Iterator<Item = (&'a Message, MatchedFrame<'a>)> {
        let content = self.content(frame);
        self.description.messages.iter().filter_map(move |message| {
            Some((
                message,
                MatchedFrame(message.layout(direction).filter(|layout| layout.fits(content))?, content),
            ))
        })
    }

    /// Completes a frame's content with its length, checksums and trailer.
    pub fn seal(&self, mut frame: Frame, direction: Direction) -> Frame {
        match self.csp() {
            Some(csp) => {
                let has_crc =
                    frame.get(self.format().header_length(direction) - 1).is_some_and(|flags| flags & 1 == 1);
                frame.truncate(Frame::CAPACITY - 16);
                frame.put(&[0; 4][..4 * usize::from(has_crc)]);
                frame = csp.carrier.wrap(csp.version, frame);
            }
            None => self.format().close(&mut frame, direction),
        }
        self.repair(&mut frame, direction);
        frame
    }

    /// Rewrites every checksum in `frame`. Returns whether they were all right already.
    fn fix_checksums(&self, frame: &mut [u8], direction: Direction) -> bool {
        let (format, length) = (self.format(), self.content(frame).len());
        let layouts = self.description.messages.iter().filter_map(|message| message.layout(direction));
        let has_checksum =
            |layout: &&Layout| layout.slots.iter().any(|slot| matches!(slot.source, Source::Checksum(_)));
        let layout = layouts.filter(has_checksum).find(|layout| layout.fits(&frame[..length]));
        let were_right = layout.is_none_or(|layout| layout.repair(&mut frame[..length]));
        let end = frame.len().saturating_sub(format.trailer.len());
        format.checksum.as_ref().is_none_or(|checksum| checksum.repair(&mut frame[..end])) && were_right
    }

    /// Whether other units may share the wire, in which case this one also receives their replies.
    fn shares_a_wire(&self) -> bool {
        self.address.is_some() && self.unmistakable[Direction::ToUnit as usize] > 0
    }

    fn is_known(&self, frame: &[u8], direction: Direction) -> bool {
        self.candidates(frame, direction).any(|(message, _)| !message.is_fallback)
    }

    fn reply_to<'a>(&'a self, request: &'a [u8], reply: &'a [u8]) -> Option<(&'a Message, MatchedFrame<'a>)> {
        let content = self.content(reply);
        self.candidates(request, Direction::ToUnit).find_map(|(message, _)| {
            Some((
                message,
                MatchedFrame(message.answer.as_ref().filter(|layout| layout.fits(content))?, content),
            ))
        })
    }
}

impl Ruler for MessageProtocol {
    fn lengths(&self, front: &[u8], own: Direction, each: &mut dyn FnMut(Option<usize>) -> bool) {
        let (format, others) = (
            self.format(),
            (own == Direction::ToUnit && self.shares_a_wire()).then_some(Direction::FromUnit),
        );
        for direction in [own].into_iter().chain(others) {
            let mut offer = |walked: Result<usize, Mismatch>| {
                let length = walked.map(|length| length.saturating_add(format.tail_length()));
                length != Err(Mismatch::Wrong)
                    && length.ok().is_none_or(|it| it <= self.longest[direction as usize])
                    && each(length.ok())
            };
            let mut layouts =
                self.description.messages.iter().filter_map(|message| message.layout(direction));
            let is_done = match format.length_slot(direction) {
                // With no checksum, a length field is trusted only if the frame matches a known message.
                Some(_)
                    if format.checksum.is_none()
                        && layouts.all(|it| it.walk(front, |_, _| {}) == Err(Mismatch::Wrong)) =>
                {
                    false
                }
                Some(slot) => offer(format.header(direction).walk(front, |_, _| {}).and_then(|header| {
                    let body = slot.value_in(front).filter(|body| *body >= 0.0).ok_or(Mismatch::Wrong)?;
                    Ok(header.saturating_add(body as usize))
                })),
                None => layouts.any(|layout| offer(layout.walk(front, |_, _| {}))),
            };
            if is_done {
                return;
            }
        }
    }

    fn damage(&self, frame: &[u8], direction: Direction) -> Option<Damage> {
        if frame.len() < self.format().tail_length() || !frame.ends_with(&self.format().trailer) {
            return Some(Damage::Malformed);
        }
        (!self.fix_checksums(&mut Frame::from(frame), direction)).then_some(Damage::Checksum)
    }

    fn longest_unmistakable(&self, direction: Direction) -> usize {
        self.unmistakable[direction as usize]
    }
}

impl Protocol for MessageProtocol {
    fn framing(&self) -> &str {
        &self.name
    }

    fn framer(&self, direction: Direction) -> Box<dyn Framer> {
        let (protocol, stuffing) = (self.clone(), self.format().stuffing.clone());
        let judge = move |frame: &[u8]| protocol.damage(frame, direction);
        match (&self.format().framing, self.csp()) {
            _ if self.bus.is_clocked() => Box::new(TransactionFramer),
            (_, Some(csp)) => csp.framer(direction),
            (Framing::Delimited { .. }, _) if let Some(table) = stuffing => stuffing::delimited(table, judge),
            (Framing::Delimited { end, is_line }, _) => splitters::delimited(end.clone(), *is_line, judge),
            (Framing::Slip, _) => splitters::slip(judge),
            (Framing::Cobs, _) => splitters::cobs(judge),
            (Framing::Can, _) => {
                let keys = self.keys.concat();
                Box::new(Splitter((), move |_: &mut (), wire: Wire, found: Found| {
                    let Wire::Can(frame @ CanFrame { remote: false, .. }) = wire else { return false };
                    let frame = can::flatten(frame);
                    let is_own = can::key(&frame).is_some_and(|key| keys.contains(&key));
                    if is_own {
                        found(&frame, judge(&frame));
                    }
                    is_own
                }))
            }
            _ => {
                let framer = splitters::measured(self.clone(), direction, self.format().gap);
                match stuffing {
                    Some(table) => Box::new(Unstuffed::new(table, framer)),
                    None => framer,
                }
            }
        }
    }

    fn encode(&self, frame: &[u8], direction: Direction, sequence: u64, wire: &mut dyn FnMut(Wire)) {
        match (&self.format().framing, self.csp()) {
            (_, Some(csp)) => csp.encode(frame, direction, sequence, wire),
            _ if let Some(stuffing) = &self.format().stuffing => stuffing.encode(frame, wire),
            (Framing::Delimited { end, .. }, _) => {
                let line: heapless::Vec<u8, { 2 * Frame::CAPACITY }> =
                    frame.iter().chain(end).copied().collect();
                wire(Wire::Bytes(&line));
            }
            (Framing::Slip, _) => slip::encode(frame, wire),
            (Framing::Cobs, _) => splitters::stuff(frame, wire),
            (Framing::Can, _) => {
                if let Some(frame) = &can::unflatten(frame) {
                    wire(Wire::Can(frame));
                }
            }
            _ => wire(Wire::Bytes(frame)),
        }
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        let (Some(own), false) = (self.address, self.bus.is_clocked()) else { return Address::Everyone };
        if let Some(csp) = self.csp() {
            return csp.address(frame, direction);
        } else if self.format().framing == Framing::Can {
            let is_own =
                can::key(frame).is_some_and(|key| self.keys[direction as usize].binary_search(&key).is_ok());
            return if is_own { Address::Unit(own) } else { NO_UNIT };
        }
        let other_way = DIRECTIONS[usize::from(direction == Direction::ToUnit)];
        if !self.is_known(frame, direction) && self.is_known(frame, other_way) {
            return NO_UNIT;
        }
        match self.format().address_slot(direction).map_or(Some(own.into()), |slot| slot.value_in(frame)) {
            Some(address) if Some(address as u32) == self.description.broadcast => Address::Everyone,
            address => address.map_or(NO_UNIT, |address| Address::Unit(address as u32)),
        }
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        let is_broadcast =
            self.address.is_some() && self.address(request, Direction::ToUnit) == Address::Everyone;
        self.csp().is_some_and(|csp| csp.expects_reply(request))
            || (!is_broadcast && self.candidates(request, Direction::ToUnit).any(|it| it.0.answer.is_some()))
    }

    /// An unknown frame counts as the reply, since that is likelier than an unsolicited message.
    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        match self.csp() {
            Some(csp) => csp.answers(request, reply),
            None => {
                self.reply_to(request, reply).is_some()
                    || self.candidates(reply, Direction::FromUnit).next().is_none()
            }
        }
    }

    fn rules_out(&self, request: &[u8], reply: &[u8]) -> bool {
        let is_described = self.candidates(request, Direction::ToUnit).next().is_some();
        is_described && self.reply_to(request, reply).is_none() && !self.is_refusal(reply)
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        let mut candidates = self.candidates(reply, Direction::FromUnit).peekable();
        candidates.peek().is_some() && candidates.all(|(message, _)| message.is_refusal)
    }

    fn is_same_kind(&self, one: &[u8], other: &[u8]) -> bool {
        match [one, other].map(|frame| self.candidates(frame, Direction::FromUnit).next()) {
            [Some((a, MatchedFrame(layout, _))), Some((b, _))] => {
                std::ptr::eq(a, b) && layout.is_same_page(one, other)
            }
            _ => false,
        }
    }

    fn repair(&self, frame: &mut [u8], direction: Direction) {
        match self.csp() {
            Some(csp) => csp.repair(frame, direction),
            None => _ = self.fix_checksums(frame, direction),
        }
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let signals = |layout: &Layout, nth| {
            let mut signals = layout.slots.iter().filter_map(|slot| {
                if let Source::Signal(signal) = slot.source { Some(signal) } else { None }
            });
            signals.nth(nth)
        };
        let is_line = matches!(self.format().framing, Framing::Delimited { is_line: true, .. });
        let mut candidates = self.candidates(frame, direction).filter(|it| !(is_line && it.0.is_fallback));
        // Replies that look alike and carry different signals cannot be told apart without their request.
        let reading = candidates.next().filter(|(_, MatchedFrame(layout, _))| {
            direction == Direction::ToUnit
                || candidates
                    .all(|(message, other)| message.is_refusal || signals(other.0, 0) == signals(layout, 0))
        });
        match (reading, self.csp()) {
            (Some((message, matched)), _) => {
                fields.add("command", Value::Word(&message.name));
                matched.decode(fields);
            }
            (None, Some(csp)) => csp.decode(frame, direction, fields),
            _ if is_line => fields.add("text", Value::Text(frame)),
            _ => fields.rest(frame),
        }
    }

    fn decode_reply(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        let Some((message, matched)) = self.reply_to(request, reply).filter(|_| !request.is_empty()) else {
            return self.decode(reply, Direction::FromUnit, fields);
        };
        fields.add("command", Value::Word(&message.name));
        matched.decode(fields);
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = self.csp().and_then(|csp| csp.vocabulary(direction)).unwrap_or_default();
        for message in &self.description.messages {
            if let Some(layout) = message.layout(direction) {
                // The message's name is shown in place of a header's `command`, and so stands for that number.
                let code = layout.slots.iter().find_map(|slot| match slot.source {
                    Source::Constant(code) if slot.name == "command" => Some(code),
                    _ => None,
                });
                known.add(&["command"], FieldKind::Word(message.name.clone(), code));
                if code.is_some() {
                    known.integers(&["command"]);
                }
                layout.declare(&mut known);
            }
        }
        if matches!(self.format().framing, Framing::Delimited { is_line: true, .. }) {
            known.add(&["text"], FieldKind::Text);
        }
        Some(known)
    }
}

/// What a CSP node does about a request for one of its standard services.
#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot allocate a box")]
pub enum CspAction {
    Reply(Frame),
    Reboot,
}

/// Serves a request for a standard CSP service. Returns `None` for any other frame.
pub fn serve_csp(csp: &Csp, node: u16, uptime: f64, frame: &[u8]) -> Option<CspAction> {
    let packet = Packet::parse(csp.version, csp.carrier.open(frame)).filter(Packet::is_plain)?;
    let identity = ["flatbridge", "device file", "1", "", ""];
    let facts =
        services::Node { identity, free_memory: 1 << 16, free_buffers: 16, uptime_seconds: uptime as u32 };
    let mut payload = Frame::new();
    Some(match services::serve(&facts, packet.header.destination_port, packet.payload, &mut payload)? {
        services::Served::Replied => {
            CspAction::Reply(csp.carrier.wrap(csp.version, packet.reply(node, &payload)))
        }
        services::Served::Reboot => CspAction::Reboot,
    })
}
