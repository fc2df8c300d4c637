//! A node's frames, read by its file. A protocol has no state, so it does not follow a client that remaps a PDO.

use std::sync::Arc;

use flatbridge_models::protocols::canopen::Product;
use flatbridge_models::{Bits, Direction, FieldKind, Fields, SignalKind, Stored, Value, Vocabulary};

use super::dictionary::{COB_ID, Dictionary, Entry, RPDOS, TPDOS, pdo_name};
use super::mapping::{Mapped, Records, is_pdo_id};

struct Pdo {
    id: u16,
    name: String,
    direction: Direction,
    is_enabled: bool,
    mapping: Vec<Mapped>,
}

pub struct Decoder {
    dictionary: Arc<Dictionary>,
    /// The enabled ones first, since a disabled one may have the same identifier.
    pdos: Vec<Pdo>,
    sync_id: u16,
    /// Whether a client can give an RPDO any identifier.
    can_move_rpdo: bool,
}

impl Decoder {
    pub fn new(dictionary: Arc<Dictionary>, node: u8) -> Self {
        let records = Records { dictionary: &dictionary, numbers: &dictionary.defaults(node) };
        let describe = |index| {
            Some(Pdo {
                id: records.id(index)?,
                name: pdo_name(index),
                direction: if TPDOS.contains(&index) { Direction::FromUnit } else { Direction::ToUnit },
                is_enabled: records.is_enabled(index),
                mapping: records.mapping(index).unwrap_or_default().to_vec(),
            })
        };
        let mut pdos: Vec<_> =
            dictionary.pdos(TPDOS).chain(dictionary.pdos(RPDOS)).filter_map(describe).collect();
        pdos.sort_by_key(|pdo| !pdo.is_enabled);
        let can_move_rpdo = RPDOS
            .filter_map(|index| dictionary.find(index, COB_ID).ok())
            .any(|id| dictionary[id].is_writable);
        Self { pdos, sync_id: records.sync_id(), can_move_rpdo, dictionary }
    }
}

/// Adds an entry from `width` bits of `data`. Returns false if it is no signal, or is not all there.
fn decode(entry: &Entry, data: &[u8], offset: usize, width: usize, fields: &mut Fields) -> bool {
    let Some(whole) = entry.data_type.bits().filter(|_| entry.is_signal()) else { return false };
    // The low bits of a number are no float, and have no sign.
    let bits = if width < whole.width { Bits { width, is_big_endian: false, ..Bits::BYTE } } else { whole };
    let Some(stored) = Stored::at(data, offset, bits, 1.0, 0.0) else { return false };
    let value = match entry.data_type.signal_kind() {
        SignalKind::Bool => Value::Flag(stored.read() != 0.0),
        SignalKind::Integer => Value::Integer(stored.read() as u32),
        _ => Value::Real(stored.read(), ""),
    };
    fields.located(&entry.name, value, Some(stored));
    true
}

impl Product for Decoder {
    fn decode_object(&self, index: u16, sub: u8, value: &[u8], fields: &mut Fields) -> bool {
        self.dictionary.find(index, sub).is_ok_and(|id| decode(&self.dictionary[id], value, 0, 64, fields))
    }

    fn find_pdo(&self, id: u16) -> Option<(usize, &str)> {
        self.pdos.iter().position(|pdo| pdo.id == id).map(|place| (place, self.pdos[place].name.as_str()))
    }

    fn decode_pdo(&self, pdo: usize, data: &[u8], fields: &mut Fields) {
        let mut is_explained = !self.pdos[pdo].mapping.is_empty();
        for &Mapped { entry, offset, width } in &self.pdos[pdo].mapping {
            is_explained &= entry.is_none_or(|id| decode(&self.dictionary[id], data, offset, width, fields));
        }
        if !is_explained {
            fields.rest(data);
        }
    }

    fn declare(&self, _: Direction, known: &mut Vocabulary) {
        known.words("command", self.pdos.iter().map(|pdo| pdo.name.as_str()));
        for entry in self.dictionary.entries.iter().filter(|entry| entry.is_signal()) {
            let kind = match entry.data_type.signal_kind() {
                SignalKind::Bool => FieldKind::Flag,
                SignalKind::Integer => FieldKind::Integer,
                _ => FieldKind::Real(String::new()),
            };
            known.add(&[&entry.name], kind);
        }
    }

    fn claims(&self, id: u16, direction: Direction) -> bool {
        let is_own = |pdo: &Pdo| pdo.is_enabled && pdo.id == id && pdo.direction == direction;
        is_pdo_id(id)
            && (self.pdos.iter().any(is_own) || (id, direction) == (self.sync_id, Direction::ToUnit))
    }

    fn overhears(&self, id: u16) -> bool {
        self.can_move_rpdo && is_pdo_id(id)
    }
}
