//! What a PDO's records mean, and which writes to them CiA 301 allows.

use flatbridge_models::protocols::canopen::sdo::Abort;
use flatbridge_models::protocols::canopen::{NO_REMOTE_REQUESTS, PDO_INVALID, SYNC_OR_EMERGENCY};

use super::dictionary::*;

/// Transmission types. Up to `LAST_SYNCHRONOUS`, one counts SYNCs.
pub const ACYCLIC: u64 = 0;
pub const LAST_SYNCHRONOUS: u64 = 240;
pub const FIRST_ON_EVENT: u64 = 254;

const PDO_BITS: usize = 64;

/// Some bits of a PDO.
#[derive(Clone, Copy)]
pub struct Mapped {
    /// `None` for a dummy, which only takes up room.
    pub entry: Option<EntryId>,
    pub offset: usize,
    pub width: usize,
}

impl Mapped {
    pub fn mask(self) -> u64 {
        u64::MAX >> (PDO_BITS - self.width)
    }
}

pub type Mapping = heapless::Vec<Mapped, PDO_BITS>;

pub fn byte_length(mapping: &[Mapped]) -> usize {
    mapping.last().map_or(0, |last| (last.offset + last.width).div_ceil(8))
}

/// Whether a PDO may have this identifier, which is then not one of NMT, SYNC, SDO or the heartbeat. CiA 301 reserves a
/// few more, but devices use those.
pub fn is_pdo_id(id: u16) -> bool {
    matches!(id, 0x100..0x580 | 0x680..0x700 | 0x780..0x800)
}

/// The identifier in a COB-ID, if it is an 11-bit one that a PDO may have.
pub fn pdo_id(cob_id: u64) -> Option<u16> {
    u16::try_from(cob_id & !u64::from(PDO_INVALID | NO_REMOTE_REQUESTS)).ok().filter(|&id| is_pdo_id(id))
}

/// The entries that hold a node's structure, as they stand. A PDO is named by the index of its communication record.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub dictionary: &'a Dictionary,
    /// The bits of each entry.
    pub numbers: &'a [u64],
}

impl Records<'_> {
    pub fn get(self, index: u16, sub: u8) -> Option<u64> {
        self.dictionary.find(index, sub).ok().map(|id| self.numbers[id.0])
    }

    pub fn sync_id(self) -> u16 {
        let id = self.get(SYNC_COB_ID, 0).map(|cob_id| cob_id as u16 & 0x7FF);
        id.filter(|&id| is_pdo_id(id)).unwrap_or(SYNC_OR_EMERGENCY)
    }

    pub fn is_enabled(self, pdo: u16) -> bool {
        self.get(pdo, COB_ID).is_some_and(|cob_id| cob_id & u64::from(PDO_INVALID) == 0)
    }

    /// Its identifier, whether or not it is enabled.
    pub fn id(self, pdo: u16) -> Option<u16> {
        pdo_id(self.get(pdo, COB_ID)?)
    }

    pub fn mapping(self, pdo: u16) -> Result<Mapping, Abort> {
        self.first_mapped(pdo, self.get(pdo + TO_MAPPING, 0).unwrap_or(0))
    }

    fn first_mapped(self, pdo: u16, count: u64) -> Result<Mapping, Abort> {
        let (mut mapping, mut offset) = (Mapping::new(), 0);
        for sub in 1..=u8::try_from(count).map_err(|_| Abort::PdoTooLong)? {
            let mapped = self.resolve(pdo, self.get(pdo + TO_MAPPING, sub).ok_or(Abort::PdoTooLong)?)?;
            if offset + mapped.width > PDO_BITS || mapping.push(Mapped { offset, ..mapped }).is_err() {
                return Err(Abort::PdoTooLong);
            }
            offset += mapped.width;
        }
        Ok(mapping)
    }

    /// `word` is an index, a subindex and a length in bits.
    fn resolve(self, pdo: u16, word: u64) -> Result<Mapped, Abort> {
        let (index, sub, width) = ((word >> 16) as u16, (word >> 8) as u8, usize::from(word as u8));
        let is_dummy = sub == 0 && DataType::from_code(index.into()).is_some();
        let entry =
            if is_dummy { None } else { Some(self.dictionary.find(index, sub).or(Err(Abort::NoObject))?) };
        let fits = entry.map(|id| &self.dictionary[id]).is_none_or(|entry| {
            // A write to the structure must go through `check_write`.
            (TPDOS.contains(&pdo) || !entry.name.is_empty())
                && entry.data_type.bits().map_or(width % 8 == 0, |bits| width <= bits.width)
        });
        if fits && width > 0 { Ok(Mapped { entry, offset: 0, width }) } else { Err(Abort::NotMappable) }
    }

    /// Checks a client's write to an entry, by the rules of its communication object.
    pub fn check_write(self, id: EntryId, value: u64) -> Result<(), Abort> {
        let (Entry { index, sub, .. }, before) = (&self.dictionary[id], self.numbers[id.0]);
        let is_allowed = match (*index, *sub) {
            (STORE_PARAMETERS, _) => return Err(Abort::CannotStore),
            // The protocol, which cannot follow a change, routes SYNC.
            (SYNC_COB_ID, _) => (value ^ before) & 0x3FFF_FFFF == 0,
            (pdo, COB_ID) if is_pdo(pdo) => {
                let id = pdo_id(value);
                value & u64::from(PDO_INVALID) != 0
                    || (id.is_some() && (!self.is_enabled(pdo) || id == pdo_id(before)))
            }
            (pdo, TRANSMISSION_TYPE) if is_pdo(pdo) => value <= LAST_SYNCHRONOUS || value >= FIRST_ON_EVENT,
            (pdo, INHIBIT_TIME | SYNC_START) if TPDOS.contains(&pdo) => {
                value == before || !self.is_enabled(pdo)
            }
            (index, sub) if is_pdo(index - TO_MAPPING) => {
                return self.check_mapping_write(index - TO_MAPPING, sub, value);
            }
            _ => true,
        };
        if is_allowed { Ok(()) } else { Err(Abort::OutOfRange) }
    }

    fn check_mapping_write(self, pdo: u16, sub: u8, value: u64) -> Result<(), Abort> {
        if self.is_enabled(pdo) || (sub > 0 && self.get(pdo + TO_MAPPING, 0) > Some(0)) {
            return Err(Abort::UnsupportedAccess);
        } else if sub == 0 {
            return self.first_mapped(pdo, value).map(drop);
        } else if value == 0 {
            return Ok(());
        }
        let is_mappable =
            self.resolve(pdo, value)?.entry.map(|id| &self.dictionary[id]).is_none_or(|entry| {
                entry.is_mappable && if TPDOS.contains(&pdo) { entry.is_readable } else { entry.is_writable }
            });
        if is_mappable { Ok(()) } else { Err(Abort::NotMappable) }
    }
}
