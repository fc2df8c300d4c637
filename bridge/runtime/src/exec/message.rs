//! The messages on the socket. Each is its length, as a little-endian `u32`, and then its postcard form.
//!
//! The bench begins with [`VERSION`] and the [`Manifest`](super::Manifest), as a message each.

use flatbridge_engine::{Drive, PortId};
use flatbridge_models::{CanFrame, SignalId};
use serde::{Deserialize, Serialize};

use crate::ports::LineSetting;

/// Both ends are the same program, so this only tells a bench of another release. Raise it when a message changes.
pub const VERSION: u32 = 2;

const HEADER: usize = size_of::<u32>();

#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Starts or stops the notices of a UART or CAN port.
    Listen(PortId, bool),
    Bytes(PortId, &'a [u8]),
    Can(PortId, CanFrame),
    Edge {
        port: PortId,
        is_active: bool,
    },
    Read(SignalId),
    Reboot,
    PowerOff,
    /// Does nothing, but its answer comes after every notice so far.
    Sync,
    /// Says that this client is the one in lockstep, so that a notice brings its turn forward.
    TakeTurns,
    /// Asks for a turn now. It alone gets no answer.
    Wake,
    /// What the program has set a UART to, if anything.
    Setting(PortId, Option<LineSetting>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice<'a> {
    Bytes(PortId, &'a [u8]),
    Can(PortId, CanFrame),
    Line(PortId, Drive),
    /// While the flight computer runs: the number of its boot, and the seconds since that began.
    Power(Option<(u32, f64)>),
    /// A restore has moved bench time by so many nanoseconds, which the program is not to notice.
    Jump(i64),
    /// The answers to requests.
    Done,
    Full,
    Value(f64),
}

impl Request<'_> {
    pub const MAX_BYTES: usize = 256;
    pub(super) const MAX_LEN: usize = Self::MAX_BYTES + 32;
}

/// Appends `message`, and returns whether it fitted into the capacity that `buffer` has. This does not allocate.
pub fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) -> bool {
    let length = postcard::experimental::serialized_size(message).unwrap_or(usize::MAX - HEADER);
    if HEADER + length > buffer.capacity() - buffer.len() {
        return false;
    }
    buffer.extend((length as u32).to_le_bytes());
    let start = buffer.len();
    buffer.resize(start + length, 0);
    postcard::to_slice(message, &mut buffer[start..]).is_ok()
}

/// The first message's bytes and those after it, once all of it has come.
pub fn split_message(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk::<HEADER>()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}
