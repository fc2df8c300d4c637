//! CANopen's predefined connection set. A frame is the 11-bit identifier, big endian, and then the data.

pub mod nmt;
pub mod sdo;

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

use crate::{Address, CanFrame, Damage, Direction, Fields, Frame, Framer, Protocol, Value, Vocabulary, Wire};

/// Function codes, to which the node is added.
pub const NMT: u16 = 0x000;
pub const SYNC_OR_EMERGENCY: u16 = 0x080;
pub const TPDOS: [u16; 4] = [0x180, 0x280, 0x380, 0x480];
pub const SDO_REPLY: u16 = 0x580;
pub const SDO_REQUEST: u16 = 0x600;
pub const HEARTBEAT: u16 = 0x700;
pub const SDO_ABORT: u8 = 0x80;

/// Flags in a PDO's COB-ID.
pub const PDO_INVALID: u32 = 1 << 31;
pub const NO_REMOTE_REQUESTS: u32 = 1 << 30;

const TPDO_NAMES: [&str; 4] = ["TPDO1", "TPDO2", "TPDO3", "TPDO4"];
const NO_UNIT: Address = Address::Unit(u32::MAX);

pub fn frame(function: u16, node: u8, data: &[u8]) -> Frame {
    let mut frame = Frame::new();
    frame.put(&(function + u16::from(node)).to_be_bytes()).put(data);
    frame
}

/// The function code, the node and the data.
pub fn parse(frame: &[u8]) -> Option<(u16, u8, &[u8])> {
    let (id, data) = frame.split_first_chunk()?;
    Some((u16::from_be_bytes(*id) & !0x7F, id[1] & 0x7F, data))
}

#[derive(Serialize, Deserialize)]
struct StandardIdFramer;

impl Framer for StandardIdFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Can(can @ CanFrame { extended: false, remote: false, fd: false, .. }) = wire else {
            return false;
        };
        found(&frame(can.id as u16, 0, &can.data), None);
        true
    }
}

/// One product's objects and PDOs.
pub trait Product: Send + Sync {
    /// Decodes an object from its index, subindex and value. Returns false if the product does not know it.
    fn decode_object(&self, index: u16, sub: u8, value: &[u8], fields: &mut Fields) -> bool;

    /// The PDO that has this identifier, and its name. By default those are the four predefined TPDOs.
    fn find_pdo(&self, id: u16) -> Option<(usize, &str)> {
        TPDOS.iter().position(|&function| function == id & !0x7F).map(|pdo| (pdo, TPDO_NAMES[pdo]))
    }

    fn decode_pdo(&self, pdo: usize, data: &[u8], fields: &mut Fields);

    /// Adds what those can give.
    fn declare(&self, direction: Direction, known: &mut Vocabulary);

    /// Whether the node uses this identifier besides its predefined ones.
    fn claims(&self, _id: u16, _direction: Direction) -> bool {
        false
    }

    /// Whether a client may have given it this identifier.
    fn overhears(&self, _id: u16) -> bool {
        false
    }
}

/// CANopen, as one product speaks it.
pub struct Canopen<P>(pub P);

impl<P: Product> Protocol for Canopen<P> {
    fn framing(&self) -> &str {
        "canopen"
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(StandardIdFramer)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        if let Some((id, data)) = frame.split_first_chunk() {
            let (id, data) =
                (u32::from(u16::from_be_bytes(*id) & 0x7FF), data.iter().copied().take(8).collect());
            wire(Wire::Can(&CanFrame { id, data, ..CanFrame::default() }));
        }
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        match (direction, parse(frame)) {
            (Direction::ToUnit, Some((NMT, 0, [_, 0]) | (SYNC_OR_EMERGENCY, 0, _))) => Address::Everyone,
            (Direction::ToUnit, Some((NMT, 0, &[_, node]) | (SDO_REQUEST, node, _))) => {
                Address::Unit(node.into())
            }
            (Direction::FromUnit, Some((function, node, _)))
                if [SYNC_OR_EMERGENCY, SDO_REPLY, HEARTBEAT].contains(&function)
                    || TPDOS.contains(&function) =>
            {
                Address::Unit(node.into())
            }
            _ => NO_UNIT,
        }
    }

    fn claims(&self, frame: &[u8], direction: Direction) -> bool {
        frame.first_chunk().is_some_and(|&id| self.0.claims(u16::from_be_bytes(id), direction))
    }

    fn overhears(&self, frame: &[u8]) -> bool {
        frame.first_chunk().is_some_and(|&id| self.0.overhears(u16::from_be_bytes(id)))
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        matches!(parse(request), Some((SDO_REQUEST, _, &[command, _, _, _, _, _, _, _])) if command != SDO_ABORT)
    }

    /// Matches by node alone, since a node serves one SDO at a time.
    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        matches!((parse(request), parse(reply)), (Some((SDO_REQUEST, asked, _)), Some((SDO_REPLY, node, _))) if asked == node)
    }

    /// The reply to the start of a transfer names its object.
    fn rules_out(&self, request: &[u8], reply: &[u8]) -> bool {
        let (Some((.., asked)), Some((.., said))) = (parse(request), parse(reply)) else { return false };
        let is_other_object = asked.get(1..4) != said.get(1..4);
        match (asked.first(), said.first()) {
            (Some(0x20..0x40), Some(0x60 | &SDO_ABORT))
            | (Some(0x40..0x60), Some(0x40..0x60 | &SDO_ABORT)) => is_other_object,
            (Some(0x20..0x60), _) => true,
            _ => false,
        }
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        matches!(parse(reply), Some((SDO_REPLY, _, [SDO_ABORT, ..])))
    }

    fn is_same_kind(&self, one: &[u8], other: &[u8]) -> bool {
        one.get(..2) == other.get(..2)
    }

    fn repair(&self, _: &mut [u8], _: Direction) {}

    fn decode(&self, frame: &[u8], _: Direction, fields: &mut Fields) {
        let Some((function, node, data)) = parse(frame) else { return fields.rest(frame) };
        let pdo = self.0.find_pdo(function + u16::from(node));
        let name = match function {
            NMT => "NMT",
            SYNC_OR_EMERGENCY if node == 0 => "SYNC",
            SYNC_OR_EMERGENCY => "EMERGENCY",
            SDO_REQUEST | SDO_REPLY if data.first() == Some(&SDO_ABORT) => "SDO_ABORT",
            SDO_REQUEST | SDO_REPLY => "SDO",
            HEARTBEAT => "HEARTBEAT",
            _ => pdo.map_or("UNKNOWN", |pdo| pdo.1),
        };
        fields.add("command", Value::Word(name));
        match (function, data, pdo) {
            (.., Some((pdo, _))) => self.0.decode_pdo(pdo, data, fields),
            (
                SDO_REQUEST | SDO_REPLY,
                &[command @ (0x20..0x60 | SDO_ABORT), low, high, sub, ref value @ ..],
                _,
            ) => {
                let index = u16::from_le_bytes([low, high]);
                fields.add("object", Value::Code(u32::from(index) << 8 | u32::from(sub)));
                let is_expedited = command & 0x02 != 0;
                if command == SDO_ABORT || (is_expedited && !self.0.decode_object(index, sub, value, fields))
                {
                    fields.rest(value);
                }
            }
            _ => fields.rest(data),
        }
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        known.words("command", ["NMT", "SYNC", "EMERGENCY", "SDO_ABORT", "SDO", "HEARTBEAT", "UNKNOWN"]);
        known.words("command", TPDO_NAMES).integers(&["object"]);
        self.0.declare(direction, &mut known);
        Some(known)
    }
}
