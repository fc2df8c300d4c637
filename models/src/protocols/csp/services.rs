//! The services that every CSP node offers on ports 0 to 6.

use crate::quantity::TIME;
use crate::{Direction, Fields, Frame, Value, Vocabulary};

pub const MANAGEMENT: u8 = 0;
const PING: u8 = 1;
pub const PROCESSES: u8 = 2;
const FREE_MEMORY: u8 = 3;
const REBOOT: u8 = 4;
const FREE_BUFFERS: u8 = 5;
const UPTIME: u8 = 6;
const NAMES: [&str; 7] =
    ["MANAGEMENT", "PING", "PROCESSES", "FREE_MEMORY", "REBOOT", "FREE_BUFFERS", "UPTIME"];

pub const REBOOT_KEY: [u8; 4] = [0x80, 0x07, 0x80, 0x07];
const IDENTIFY: u8 = 1;
const MANAGEMENT_REQUEST: u8 = 0x00;
const MANAGEMENT_REPLY: u8 = 0xFF;
/// Field widths of host name, model, revision, build date and build time.
const IDENTITY_WIDTHS: [usize; 5] = [20, 30, 20, 12, 9];

/// What the services tell about a node.
pub struct Node {
    pub identity: [&'static str; 5],
    pub free_memory: u32,
    pub free_buffers: u32,
    pub uptime_seconds: u32,
}

pub enum Served {
    Replied,
    Reboot,
}

pub fn replies(port: u8) -> bool {
    matches!(port, MANAGEMENT | PING | FREE_MEMORY | FREE_BUFFERS | UPTIME)
}

/// Serves a request into `reply`, or returns `None` if no service takes it.
pub fn serve(node: &Node, port: u8, request: &[u8], reply: &mut Frame) -> Option<Served> {
    match (port, request) {
        (MANAGEMENT, [MANAGEMENT_REQUEST, IDENTIFY, ..]) => {
            reply.put(&[MANAGEMENT_REPLY, IDENTIFY]);
            for (text, width) in node.identity.into_iter().zip(IDENTITY_WIDTHS) {
                let length = text.len().min(width - 1);
                reply.put(&text.as_bytes()[..length]).put(&[0; 30][..width - length]);
            }
            reply
        }
        (PING, _) => reply.put(request),
        (FREE_MEMORY, _) => reply.put(&node.free_memory.to_be_bytes()),
        (FREE_BUFFERS, _) => reply.put(&node.free_buffers.to_be_bytes()),
        (UPTIME, _) => reply.put(&node.uptime_seconds.to_be_bytes()),
        (REBOOT, _) if request.starts_with(&REBOOT_KEY) => return Some(Served::Reboot),
        _ => return None,
    };
    Some(Served::Replied)
}

pub fn declare(direction: Direction, known: &mut Vocabulary) {
    known.words("command", NAMES);
    if direction == Direction::FromUnit {
        known.reals(&["uptime"], TIME).integers(&["free"]);
    }
}

/// Returns false if `port` is not a service.
pub fn decode(port: u8, payload: &[u8], direction: Direction, fields: &mut Fields) -> bool {
    let Some(name) = NAMES.get(usize::from(port)) else { return false };
    fields.add("command", Value::Word(name));
    match (port, payload.try_into().map(u32::from_be_bytes), direction) {
        (UPTIME, Ok(seconds), Direction::FromUnit) => {
            fields.incidental("uptime", Value::Real(seconds.into(), TIME.si()))
        }
        (FREE_MEMORY | FREE_BUFFERS, Ok(free), Direction::FromUnit) => {
            fields.incidental("free", Value::Integer(free))
        }
        _ => fields.rest(payload),
    }
    true
}
