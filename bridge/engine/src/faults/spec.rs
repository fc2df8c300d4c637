//! What a fault is. docs/faults.md is the reference.

use std::time::Duration;

use flatbridge_models::{Direction, SignalId, Time};
use serde::{Deserialize, Serialize};

use crate::{PortId, UnitId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub effect: Effect,
    pub trigger: Trigger,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Unit(UnitId, UnitFault),
    /// On one of that unit's signals.
    Signal(UnitId, SignalId, SignalFault),
    Frame(UnitId, FrameFault),
    Port(PortId, PortFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnitFault {
    /// No power: `dead`, or with a duration `brownout`.
    Unpowered,
    Hang,
    Reset,
    Overcurrent {
        watts: f64,
    },
    /// One of the model's own failure modes.
    Own {
        signal: SignalId,
        value: f64,
    },
    /// It holds I2C's data line low until it has had this many clock pulses, or else until it is reset or loses power.
    StuckSda {
        clocks: Option<u16>,
    },
    /// It drives MISO whether it is selected or not.
    StuckMiso {
        is_high: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SignalFault {
    /// Stuck at this value, or else at the one that it had.
    Stuck(Option<f64>),
    Bias(f64),
    Drift(f64),
    Scale(f64),
    Noise(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameFault {
    Drop,
    Delay(Duration),
    Jitter(Duration),
    Duplicate,
    /// The frame waits for the next one, but at most this long.
    Reorder(Duration),
    /// Cut to this length, or else to half.
    Truncate(Option<usize>),
    Garbage,
    Babble(Duration),
    Bit {
        change: BitChange,
        byte: usize,
        bit: u8,
        repairs: bool,
    },
    BitErrors {
        rate: f64,
        repairs: bool,
    },
    /// On I2C: it holds the clock low for this long after its address.
    Stretch(Duration),
    /// On I2C: it neither acknowledges nor takes this byte of a write.
    Nack {
        byte: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BitChange {
    Flip,
    Set,
    Clear,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PortFault {
    Cut,
    /// A line held active, or inactive.
    Stuck(bool),
    Invert,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub at: Time,
    pub after: Duration,
    pub when: Option<Condition>,
    /// Which of the unit's frames count for `nth` and `pattern`, and which a frame fault acts on.
    pub direction: Direction,
    pub nth: Option<u64>,
    pub pattern: Option<Pattern>,
    /// Whether `pattern` reads a reply along with its request, as `dump` does. In old recordings it does not.
    pub reads_requests: bool,
    pub rate: Option<f64>,
    pub duration: Option<Duration>,
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub signal: SignalId,
    /// Whether it holds when the signal is below, at and above `value`.
    pub holds_if: [bool; 3],
    pub value: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pattern {
    /// How the frame begins, where `None` is any byte.
    Bytes(heapless::Vec<Option<u8>, 16>),
    /// The name of one of its fields, or a word that one holds.
    Word(heapless::String<32>),
}

impl Effect {
    pub fn unit(self) -> Option<UnitId> {
        match self {
            Self::Unit(unit, _) | Self::Signal(unit, ..) | Self::Frame(unit, _) => Some(unit),
            Self::Port(..) => None,
        }
    }

    /// Whether it fires once for each frame or reading, and not once each time that it starts.
    pub fn is_per_message(self) -> bool {
        match self {
            Self::Frame(_, kind) => !matches!(kind, FrameFault::Babble(_)),
            Self::Signal(..) => true,
            Self::Unit(..) | Self::Port(..) => false,
        }
    }
}

impl FrameFault {
    pub fn changes_bytes(self) -> bool {
        match self {
            Self::Truncate(_)
            | Self::Garbage
            | Self::Babble(_)
            | Self::Bit { .. }
            | Self::BitErrors { .. } => true,
            Self::Drop
            | Self::Delay(_)
            | Self::Jitter(_)
            | Self::Duplicate
            | Self::Reorder(_)
            | Self::Stretch(_)
            | Self::Nack { .. } => false,
        }
    }

    /// Whether it acts on I2C's clock or acknowledgements, and not on the frame.
    pub fn is_on_handshake(self) -> bool {
        matches!(self, Self::Stretch(_) | Self::Nack { .. })
    }
}

impl Condition {
    pub fn holds(&self, actual: f64) -> bool {
        actual.partial_cmp(&self.value).is_some_and(|order| self.holds_if[(order as i8 + 1) as usize])
    }
}
