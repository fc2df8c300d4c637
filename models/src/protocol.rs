//! A device's wire protocol, apart from its behaviour. It works on real traffic with no model running.

use alloc::boxed::Box;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::field::Fields;
use crate::snapshot::Snapshot;
use crate::vocabulary::Vocabulary;
use crate::wire::Wire;

/// Which way a frame travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// From the flight computer.
    ToUnit,
    /// To the flight computer.
    FromUnit,
}

/// The unit that a frame is for, or from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// The unit with this address.
    Unit(u32),
    /// Whoever is on the bus: a broadcast, or a protocol without addresses.
    Everyone,
}

/// Why some bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Damage {
    /// A whole frame whose checksum is wrong.
    Checksum,
    /// Noise, or a part of a frame.
    Malformed,
    /// Longer than any frame may be.
    TooLong,
}

impl Damage {
    /// A few words for a person.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Checksum => "bad checksum",
            Self::Malformed => "not a frame",
            Self::TooLong => "too long",
        }
    }
}

/// Splits one direction of a bus into frames.
///
/// It takes input in any split, and damaged bytes never make it miss the next good frame.
pub trait Framer: Snapshot + Send {
    /// Calls `found` for each frame or stretch of damage that `wire` completes.
    /// Returns false if `wire` belongs to some other protocol.
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool;

    /// The line has been silent for this long, which may end a frame that was cut short.
    fn rest(&mut self, _silence: Duration, _found: &mut dyn FnMut(&[u8], Option<Damage>)) {}
}

/// How to read and write a device's frames. No method that takes a frame panics or allocates, whatever the bytes.
pub trait Protocol: Send + Sync {
    /// Names the link layer. Units on a port that have the same name share a framer and an address space.
    fn framing(&self) -> &str;

    /// A fresh framer. This may allocate.
    fn framer(&self, direction: Direction) -> Box<dyn Framer>;

    /// Escapes or fragments `frame`. `sequence` counts the frames sent on the port.
    fn encode(&self, frame: &[u8], direction: Direction, sequence: u64, wire: &mut dyn FnMut(Wire));

    /// The unit's end of the conversation.
    fn address(&self, frame: &[u8], direction: Direction) -> Address;

    /// Whether a frame is this unit's although its [address](Self::address) does not say so, as a CANopen PDO may be.
    fn claims(&self, _frame: &[u8], _direction: Direction) -> bool {
        false
    }

    /// Whether the model must get a frame that is not known to be its own, since only its state can tell.
    fn overhears(&self, _frame: &[u8]) -> bool {
        false
    }

    /// Whether a unit that understands `request` replies to it.
    fn expects_reply(&self, request: &[u8]) -> bool;

    /// Whether `reply` belongs to `request`.
    fn answers(&self, request: &[u8], reply: &[u8]) -> bool;

    /// Whether what `reply` carries shows that it is not for `request`, although it [answers](Self::answers) one of
    /// that kind. It tells a late reply from a timely one.
    fn rules_out(&self, _request: &[u8], _reply: &[u8]) -> bool {
        false
    }

    /// Whether `reply` says that its request was not carried out.
    fn is_refusal(&self, _reply: &[u8]) -> bool {
        false
    }

    /// Whether a frame from a unit is for the other units on its wire too.
    fn is_for_peers(&self, _frame: &[u8]) -> bool {
        false
    }

    /// Whether two unprompted frames tell the same things, so that they can be compared.
    fn is_same_kind(&self, one: &[u8], other: &[u8]) -> bool {
        one.len() == other.len() && one.first() == other.first()
    }

    /// Rewrites the checksum to match the rest of the frame.
    fn repair(&self, frame: &mut [u8], direction: Direction);

    /// Lists what the frame says. A field that carries one of the unit's signals has that signal's name.
    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields);

    /// The same for a reply whose request is known, in a protocol whose replies do not say what they carry.
    fn decode_reply(&self, _request: &[u8], reply: &[u8], fields: &mut Fields) {
        self.decode(reply, Direction::FromUnit, fields);
    }

    /// Every field and word that decoding can give for frames in this direction. This may allocate.
    ///
    /// With `None`, a mistyped word in a check or a fault cannot be refused, and is only reported as never seen.
    fn vocabulary(&self, _direction: Direction) -> Option<Vocabulary> {
        None
    }
}
