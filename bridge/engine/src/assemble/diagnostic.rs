//! Why a bench cannot be assembled. The loader puts these into words, at the line of the file.

use crate::{BoardId, PortId, UnitId};

/// One mistake, at one key of one table.
#[derive(Debug)]
pub struct Diagnostic {
    pub place: Place,
    pub key: String,
    pub error: AssemblyError,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Unit(UnitId),
    Port(PortId),
    Host,
    Board(BoardId),
}

/// Names that would have been right. Listing them takes a pass over the whole bench, so only the first few mistakes
/// get a list.
pub type Candidates = Option<Vec<String>>;

#[derive(Debug)]
pub enum AssemblyError {
    TooMuchStorage {
        max_bytes: usize,
    },
    NoSuchSignal {
        name: String,
        candidates: Candidates,
    },
    /// `unit` is the SI symbol that is needed, or `None` for a boolean.
    WrongSignalType {
        name: String,
        unit: Option<String>,
        candidates: Candidates,
    },
    SumInOtherUnit {
        term: String,
        sum: String,
        unit: String,
    },
    NoSuchSum {
        owner: String,
        part: String,
        candidates: Candidates,
    },
    /// The units in the cycle, with the first again at the end.
    Cycle(Vec<String>),

    NotDrivable {
        signal: String,
        port: String,
    },
    RealPortFacesFlight {
        port: String,
    },
    RealPortIsTarget {
        port: String,
    },
    CannotPoll,
    AddressTaken {
        address: u32,
        port: String,
        owner: String,
    },
    /// `unaddressed` has no address, so it cannot share the port with `other`.
    PortTaken {
        port: String,
        other: String,
        unaddressed: String,
    },
    BaudTooLow {
        port: String,
        baud: u32,
        needed: f64,
        bytes: usize,
        hertz: f64,
        rate_key: String,
    },
    ModelOnController {
        port: String,
    },
    NoImage,
    OneChipSelect {
        port: String,
    },

    BehindOtherCard {
        port: String,
        card: String,
    },
    RealPortBehindCard {
        port: String,
    },

    HostSetsInternalSignal(String),
    HostSetsPartOfDirection(String),
    HostPattern(crate::NoSuchSignal),
    TooManyMirrored,

    PortOnOtherBoard {
        port: String,
        its_board: String,
        own_board: String,
    },
    WrittenFromOtherBoard {
        signal: String,
        its_board: String,
        own_board: String,
    },
    TooManyCrossing,
}
