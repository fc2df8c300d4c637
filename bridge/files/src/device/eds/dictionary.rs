//! An object dictionary as its file gives it, before a node id is chosen.

use std::cmp::Ordering;
use std::ops::{Range, RangeInclusive};

use flatbridge_models::protocols::canopen::sdo::Abort;
use flatbridge_models::{Bits, Encoding, SignalKind};

pub const COMMUNICATION: RangeInclusive<u16> = 0x1000..=0x1FFF;
pub const SYNC_COB_ID: u16 = 0x1005;
pub const STORE_PARAMETERS: u16 = 0x1010;
pub const HEARTBEAT_TIME: u16 = 0x1017;
pub const NMT_STARTUP: u16 = 0x1F80;

/// The communication records of the PDOs. Each one's mapping record is `TO_MAPPING` further on.
pub const RPDOS: Range<u16> = 0x1400..0x1600;
pub const TPDOS: Range<u16> = 0x1800..0x1A00;
pub const TO_MAPPING: u16 = 0x200;

/// Subindices of a communication record.
pub const COB_ID: u8 = 1;
pub const TRANSMISSION_TYPE: u8 = 2;
pub const INHIBIT_TIME: u8 = 3;
pub const EVENT_TIMER: u8 = 5;
pub const SYNC_START: u8 = 6;

/// The most bytes in a string or a domain.
pub const MAX_VALUE_LEN: usize = 1 << 16;

pub fn is_pdo(index: u16) -> bool {
    RPDOS.contains(&index) || TPDOS.contains(&index)
}

/// The name of the PDO that has this communication record.
pub fn pdo_name(index: u16) -> String {
    match TPDOS.contains(&index) {
        true => format!("TPDO{}", index - TPDOS.start + 1),
        false => format!("RPDO{}", index - RPDOS.start + 1),
    }
}

/// What a communication object would make a real node do, if this one only keeps its value.
pub fn unplayed_service(index: u16) -> Option<&'static str> {
    Some(match index {
        0x1003 | 0x1014 | 0x1015 | 0x1028 => "EMCY",
        0x1006 | 0x1019 => "SYNC producer",
        0x1007 => "synchronous window",
        0x100C | 0x100D => "node guarding",
        0x1010 | 0x1011 => "stored parameters",
        0x1012 | 0x1013 => "TIME",
        0x1016 | 0x1029 => "heartbeat consumer",
        0x1023..=0x1026 => "OS commands",
        0x1201..=0x12FF => "further SDO channels",
        0x1300..=0x13FF => "SRDOs",
        0x1F50..=0x1F58 => "program download",
        0x1FA0..=0x1FFF => "multiplexed PDOs",
        0x1F00..=0x1F7F | 0x1F81..=0x1F9F => "NMT manager",
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataType {
    Boolean,
    Number(Bits),
    VisibleString,
    UnicodeString,
    /// An octet string or a domain.
    Octets,
}

impl DataType {
    pub const UNSIGNED8: Self = Self::number(Encoding::Unsigned, 8);

    const fn number(encoding: Encoding, width: usize) -> Self {
        Self::Number(Bits { width, encoding, is_big_endian: false })
    }

    pub fn from_code(code: usize) -> Option<Self> {
        use Encoding::{Float, Signed, Unsigned};
        Some(match code {
            0x01 => Self::Boolean,
            0x02..=0x04 => Self::number(Signed, 8 << (code - 0x02)),
            0x05..=0x07 => Self::number(Unsigned, 8 << (code - 0x05)),
            0x08 => Self::number(Float, 32),
            0x09 => Self::VisibleString,
            0x0A | 0x0F => Self::Octets,
            0x0B => Self::UnicodeString,
            // TIME_OF_DAY and TIME_DIFFERENCE.
            0x0C | 0x0D => Self::number(Unsigned, 48),
            0x10 => Self::number(Signed, 24),
            0x11 => Self::number(Float, 64),
            0x12..=0x15 => Self::number(Signed, 40 + 8 * (code - 0x12)),
            0x16 => Self::number(Unsigned, 24),
            0x18..=0x1B => Self::number(Unsigned, 40 + 8 * (code - 0x18)),
            _ => return None,
        })
    }

    /// Its form on the bus, if it is a number.
    pub fn bits(self) -> Option<Bits> {
        match self {
            Self::Boolean => Self::UNSIGNED8.bits(),
            Self::Number(bits) => Some(bits),
            _ => None,
        }
    }

    pub fn signal_kind(self) -> SignalKind {
        match self {
            Self::Boolean => SignalKind::Bool,
            Self::Number(Bits { encoding: Encoding::Unsigned, width: ..=32, .. }) => SignalKind::Integer,
            _ => SignalKind::Real,
        }
    }

    /// Its name in CiA 301.
    pub fn name(self) -> String {
        match self {
            Self::Boolean => "BOOLEAN".into(),
            Self::Number(Bits { encoding: Encoding::Signed, width, .. }) => format!("INTEGER{width}"),
            Self::Number(Bits { encoding: Encoding::Float, width, .. }) => format!("REAL{width}"),
            Self::Number(Bits { width, .. }) => format!("UNSIGNED{width}"),
            Self::VisibleString => "VISIBLE_STRING".into(),
            Self::UnicodeString => "UNICODE_STRING".into(),
            Self::Octets => "OCTET_STRING or DOMAIN".into(),
        }
    }
}

/// The bits of a number, to which the node id may be added.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Number {
    pub raw: u64,
    pub adds_node: bool,
}

/// An entry has the one or the other, by its type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Literal {
    pub number: Number,
    pub bytes: Vec<u8>,
}

/// One subindex of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub index: u16,
    pub sub: u8,
    /// Empty if the bench cannot name it.
    pub name: String,
    /// The file's `Description`, `Factor` and `Unit`, each after a comma.
    pub about: String,
    pub data_type: DataType,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_mappable: bool,
    pub default: Literal,
    pub low_limit: Option<Number>,
    pub high_limit: Option<Number>,
}

impl Entry {
    pub fn is_signal(&self) -> bool {
        !self.name.is_empty() && self.data_type.bits().is_some()
    }

    /// The bits of one of its numbers on this node.
    pub fn resolve(&self, number: Number, node: u8) -> u64 {
        let sum = number.raw.wrapping_add(if number.adds_node { node.into() } else { 0 });
        sum & self.data_type.bits().map_or(0, Bits::mask)
    }

    pub fn check_limits(&self, raw: u64, node: u8) -> Result<(), Abort> {
        let Some(bits) = self.data_type.bits() else { return Ok(()) };
        let side_of = |limit: Option<Number>| {
            let (limit, spare) = (self.resolve(limit?, node), 64 - bits.width);
            match bits.encoding {
                Encoding::Unsigned => Some(raw.cmp(&limit)),
                Encoding::Signed => Some(((raw << spare) as i64).cmp(&((limit << spare) as i64))),
                _ => bits.value(raw).partial_cmp(&bits.value(limit)),
            }
        };
        if !bits.value(raw).is_finite() {
            Err(Abort::OutOfRange)
        } else if side_of(self.low_limit) == Some(Ordering::Less) {
            Err(Abort::TooLow)
        } else if side_of(self.high_limit) == Some(Ordering::Greater)
            || (self.data_type == DataType::Boolean && raw > 1)
        {
            Err(Abort::TooHigh)
        } else {
            Ok(())
        }
    }
}

/// An entry's place in [`Dictionary::entries`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EntryId(pub usize);

#[derive(Debug, Default, PartialEq)]
pub struct Dictionary {
    /// In order of index and subindex.
    pub entries: Vec<Entry>,
    /// The node id of a DCF.
    pub node: Option<u8>,
    /// What the parser left out.
    pub notes: Vec<String>,
}

impl std::ops::Index<EntryId> for Dictionary {
    type Output = Entry;

    fn index(&self, id: EntryId) -> &Entry {
        &self.entries[id.0]
    }
}

impl Dictionary {
    pub fn find(&self, index: u16, sub: u8) -> Result<EntryId, Abort> {
        let found = self.entries.binary_search_by_key(&(index, sub), |entry| (entry.index, entry.sub));
        found.map(EntryId).map_err(|_| match self.entries.binary_search_by_key(&index, |entry| entry.index) {
            Ok(_) => Abort::NoSubindex,
            Err(_) => Abort::NoObject,
        })
    }

    /// The communication records in `range` that have a COB-ID.
    pub fn pdos(&self, range: Range<u16>) -> impl Iterator<Item = u16> {
        range.filter(|&index| self.find(index, COB_ID).is_ok())
    }

    /// The default of each entry that is a number.
    pub fn defaults(&self, node: u8) -> Vec<u64> {
        self.entries.iter().map(|entry| entry.resolve(entry.default.number, node)).collect()
    }
}
