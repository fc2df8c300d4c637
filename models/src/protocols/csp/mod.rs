//! The CubeSat Space Protocol, versions 1 and 2. A frame is one packet: header, payload, optional CRC-32C. On KISS
//! another CRC follows.

mod can;
mod kiss;
pub mod services;

use alloc::boxed::Box;

use crc::{CRC_32_ISCSI, Crc};
use serde::{Deserialize, Serialize};

use crate::{Address, Damage, Direction, Fields, Frame, Framer, Params, Protocol, Value, Vocabulary, Wire};

const FLAG_CRC: u8 = 0x01;
const CRC_LENGTH: usize = 4;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

impl Version {
    pub fn read(params: &mut Params) -> Self {
        params.choice("csp_version", &[("1", Self::V1), ("2", Self::V2)], "CSP version")
    }

    /// The highest address, which everyone hears.
    pub fn broadcast(self) -> u16 {
        match self {
            Self::V1 => 0x1F,
            Self::V2 => 0x3FFF,
        }
    }

    fn header_length(self) -> usize {
        match self {
            Self::V1 => 4,
            Self::V2 => 6,
        }
    }

    /// Lowest bit and width of priority, source, destination, destination port, source port and flags.
    fn header_layout(self) -> [(u32, u32); 6] {
        match self {
            Self::V1 => [(30, 2), (25, 5), (20, 5), (14, 6), (8, 6), (0, 8)],
            Self::V2 => [(46, 2), (18, 14), (32, 14), (12, 6), (6, 6), (0, 6)],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub priority: u8,
    pub source: u16,
    pub destination: u16,
    pub destination_port: u8,
    pub source_port: u8,
    pub flags: u8,
}

impl Header {
    fn parse(version: Version, frame: &[u8]) -> Option<Self> {
        let bits = frame
            .get(..version.header_length())?
            .iter()
            .fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let [priority, source, destination, destination_port, source_port, flags] =
            version.header_layout().map(|(shift, width)| (bits >> shift & ((1 << width) - 1)) as u16);
        let [priority, destination_port, source_port, flags] =
            [priority, destination_port, source_port, flags].map(|narrow| narrow as u8);
        Some(Self { priority, source, destination, destination_port, source_port, flags })
    }

    fn write(&self, version: Version, frame: &mut Frame) {
        let values: [u16; 6] = [
            self.priority.into(),
            self.source,
            self.destination,
            self.destination_port.into(),
            self.source_port.into(),
            self.flags.into(),
        ];
        let fields = values.into_iter().zip(version.header_layout());
        let bits = fields.fold(0, |bits, (value, (shift, _))| bits | u64::from(value) << shift);
        frame.put(&bits.to_be_bytes()[8 - version.header_length()..]);
    }

    fn crc_length(&self) -> usize {
        if self.flags & FLAG_CRC == 0 { 0 } else { CRC_LENGTH }
    }
}

pub struct Packet<'a> {
    version: Version,
    pub header: Header,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(version: Version, frame: &'a [u8]) -> Option<Self> {
        let header = Header::parse(version, frame)?;
        let payload = frame.get(version.header_length()..frame.len().checked_sub(header.crc_length())?)?;
        Some(Self { version, header, payload })
    }

    /// Whether it needs none of RDP, HMAC, encryption or fragments, which no model speaks.
    pub fn is_plain(&self) -> bool {
        self.header.flags & !FLAG_CRC == 0
    }

    /// The reply from `node`, with a CRC if the request had one.
    pub fn reply(&self, node: u16, payload: &[u8]) -> Frame {
        let request = self.header;
        let header = Header {
            source: node,
            destination: request.source,
            destination_port: request.source_port,
            source_port: request.destination_port,
            ..request
        };
        let mut frame = Frame::new();
        header.write(self.version, &mut frame);
        frame.put(payload).put(&[0; CRC_LENGTH][..header.crc_length()]);
        seal(self.version, &mut frame);
        frame
    }
}

/// A request of the bridge's own, from the highest address that a node may have.
pub fn request(version: Version, node: u16, port: u8, payload: &[u8]) -> Frame {
    let header = Header {
        priority: 2,
        source: version.broadcast() - 1,
        destination: node,
        destination_port: port,
        source_port: 32,
        flags: 0,
    };
    let mut frame = Frame::new();
    header.write(version, &mut frame);
    frame.put(payload);
    frame
}

fn seal(version: Version, frame: &mut [u8]) {
    let packet = Packet::parse(version, frame).filter(|packet| packet.header.crc_length() > 0);
    if let (Some(crc), Some(tail)) =
        (packet.map(|packet| CRC.checksum(packet.payload)), frame.last_chunk_mut())
    {
        *tail = crc.to_be_bytes();
    }
}

fn damage(version: Version, frame: &[u8]) -> Option<Damage> {
    let Some(packet) = Packet::parse(version, frame) else { return Some(Damage::Malformed) };
    let (covered, crc) = frame.split_at(frame.len() - packet.header.crc_length());
    // Recent libcsp may include the header in the CRC, and accepts either form.
    let matches = |bytes: &[u8]| CRC.checksum(bytes).to_be_bytes() == crc;
    (!crc.is_empty() && !matches(packet.payload) && !matches(covered)).then_some(Damage::Checksum)
}

/// What carries the packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    Can,
    Kiss,
}

impl Carrier {
    /// The packet in a frame.
    pub fn open(self, frame: &[u8]) -> &[u8] {
        &frame[..frame.len().saturating_sub(self.overhead())]
    }

    /// The frame around a packet.
    pub fn wrap(self, version: Version, mut packet: Frame) -> Frame {
        if self == Self::Kiss {
            kiss::seal(version, packet.put(&[0; CRC_LENGTH]));
        }
        packet
    }

    fn overhead(self) -> usize {
        if self == Self::Kiss { CRC_LENGTH } else { 0 }
    }
}

/// CSP, with one product's use of the ports above the services.
pub struct Csp {
    pub carrier: Carrier,
    pub version: Version,
    pub port_replies: fn(u8) -> bool,
    pub decode_payload: fn(u8, &[u8], Direction, &mut Fields),
    pub declare: super::Declare,
}

impl Protocol for Csp {
    fn framing(&self) -> &str {
        match self.version {
            Version::V1 => "csp-v1",
            Version::V2 => "csp-v2",
        }
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        match self.carrier {
            Carrier::Can => Box::new(can::Reassembler::new(self.version)),
            Carrier::Kiss => Box::new(kiss::Decoder::new(self.version)),
        }
    }

    fn encode(&self, frame: &[u8], _: Direction, sequence: u64, wire: &mut dyn FnMut(Wire)) {
        match self.carrier {
            Carrier::Can => can::fragment(self.version, frame, sequence as u32, wire),
            Carrier::Kiss => kiss::encode(frame, wire),
        }
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        let node = Header::parse(self.version, frame).map(|header| match direction {
            Direction::ToUnit => header.destination,
            Direction::FromUnit => header.source,
        });
        node.filter(|&node| node != self.version.broadcast())
            .map_or(Address::Everyone, |node| Address::Unit(node.into()))
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        Header::parse(self.version, request).is_some_and(|header| {
            services::replies(header.destination_port) || (self.port_replies)(header.destination_port)
        })
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        Header::parse(self.version, request).zip(Header::parse(self.version, reply)).is_some_and(
            |(request, reply)| {
                (request.source, request.source_port, request.destination_port)
                    == (reply.destination, reply.destination_port, reply.source_port)
                    && [reply.source, self.version.broadcast()].contains(&request.destination)
            },
        )
    }

    fn repair(&self, frame: &mut [u8], _: Direction) {
        let length = self.carrier.open(frame).len();
        seal(self.version, &mut frame[..length]);
        if self.carrier == Carrier::Kiss {
            kiss::seal(self.version, frame);
        }
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let Some(Packet { header, payload, .. }) = Packet::parse(self.version, self.carrier.open(frame))
        else {
            return fields.rest(frame);
        };
        let port = if direction == Direction::ToUnit { header.destination_port } else { header.source_port };
        if !services::decode(port, payload, direction, fields) {
            (self.decode_payload)(port, payload, direction, fields);
        }
        fields.add("from", Value::Integer(header.source.into()));
        fields.add("to", Value::Integer(header.destination.into()));
        fields.add("port", Value::Integer(port.into()));
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        services::declare(direction, known.integers(&["from", "to", "port"]));
        (self.declare)(direction, &mut known);
        Some(known)
    }
}
