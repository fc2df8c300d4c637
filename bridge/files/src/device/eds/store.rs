//! The values of a running node's entries.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use flatbridge_models::protocols::canopen::sdo::{Abort, Objects};
use flatbridge_models::{Context, Signal};
use serde::{Deserialize, Serialize};

use super::dictionary::{Dictionary, EntryId, unplayed_service};
use super::mapping::Records;

/// Where one entry of one unit is kept, and what it starts as.
pub struct Slot {
    pub signal: Option<Signal>,
    /// Its room in [`Values::bytes`], if it is a string or a domain.
    pub room: Range<usize>,
    pub initial_number: u64,
    pub initial_bytes: Vec<u8>,
}

/// What never changes about a unit's entries.
pub struct Plan {
    pub dictionary: Arc<Dictionary>,
    pub node: u8,
    pub slots: Vec<Slot>,
}

#[derive(Serialize, Deserialize)]
pub struct Values {
    /// For each entry, a number's bits or a string's length. A signal overrides the bits unless it agrees with them,
    /// which keeps 64-bit numbers exact.
    numbers: Vec<u64>,
    bytes: Vec<u8>,
}

impl Values {
    pub fn new(plan: &Plan) -> Self {
        let length = plan.slots.last().map_or(0, |slot| slot.room.end);
        Self { numbers: vec![0; plan.slots.len()], bytes: vec![0; length] }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    True,
    /// With the faults on its signal.
    Reported,
}

/// A node's entries during one call.
pub struct Store<'a, 'c> {
    pub plan: &'a Plan,
    pub values: &'a mut Values,
    pub cx: &'a mut Context<'c>,
}

impl Store<'_, '_> {
    pub fn records(&self) -> Records<'_> {
        Records { dictionary: &self.plan.dictionary, numbers: &self.values.numbers }
    }

    /// Puts back the initial values of these objects.
    pub fn reset(&mut self, indices: RangeInclusive<u16>) {
        for (place, (entry, slot)) in self.plan.dictionary.entries.iter().zip(&self.plan.slots).enumerate() {
            match entry.data_type.bits() {
                _ if !indices.contains(&entry.index) => {}
                Some(_) => self.put_number(EntryId(place), slot.initial_number),
                None => self.put_bytes(EntryId(place), &slot.initial_bytes),
            }
        }
    }

    /// The true value of a communication parameter, if the file has it.
    pub fn parameter(&self, index: u16, sub: u8) -> Option<u64> {
        self.plan.dictionary.find(index, sub).ok().map(|id| self.word(id, Reading::True))
    }

    /// The bits of a number, or the first eight bytes of a string.
    pub fn word(&self, id: EntryId, reading: Reading) -> u64 {
        let Some(bits) = self.plan.dictionary[id].data_type.bits() else {
            return little_endian(self.bytes(id));
        };
        let stored = self.values.numbers[id.0];
        let Some(signal) = self.plan.slots[id.0].signal else { return stored };
        let value = if reading == Reading::True { self.cx.get(signal) } else { self.cx.reported(signal) };
        if value == bits.value(stored) { stored } else { bits.raw(value) }
    }

    /// Takes `width` bits from an RPDO, unless they are outside the entry's limits.
    pub fn put_word(&mut self, id: EntryId, word: u64, width: usize) {
        let entry = &self.plan.dictionary[id];
        if entry.data_type.bits().is_none() {
            self.put_bytes(id, &word.to_le_bytes()[..width / 8]);
        } else if entry.check_limits(word, self.plan.node).is_ok() {
            self.put_number(id, word);
        }
    }

    fn bytes(&self, id: EntryId) -> &[u8] {
        &self.values.bytes[self.plan.slots[id.0].room.clone()][..self.values.numbers[id.0] as usize]
    }

    fn put_number(&mut self, id: EntryId, raw: u64) {
        self.values.numbers[id.0] = raw;
        if let (Some(signal), Some(bits)) =
            (self.plan.slots[id.0].signal, self.plan.dictionary[id].data_type.bits())
        {
            self.cx.set(signal, bits.value(raw));
        }
    }

    fn put_bytes(&mut self, id: EntryId, bytes: &[u8]) {
        let room = &mut self.values.bytes[self.plan.slots[id.0].room.clone()];
        let length = bytes.len().min(room.len());
        room[..length].copy_from_slice(&bytes[..length]);
        self.values.numbers[id.0] = length as u64;
    }
}

/// The number in the first eight bytes, or in fewer.
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Objects for Store<'_, '_> {
    fn read(&self, index: u16, sub: u8, into: &mut [u8]) -> Result<usize, Abort> {
        let id = self.plan.dictionary.find(index, sub)?;
        let entry = &self.plan.dictionary[id];
        let word;
        let bytes = match entry.data_type.bits() {
            _ if !entry.is_readable => return Err(Abort::WriteOnly),
            Some(bits) => {
                word = self.word(id, Reading::Reported).to_le_bytes();
                &word[..bits.width / 8]
            }
            None => self.bytes(id),
        };
        into[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn writable_lengths(&self, index: u16, sub: u8) -> Result<RangeInclusive<usize>, Abort> {
        let id = self.plan.dictionary.find(index, sub)?;
        let entry = &self.plan.dictionary[id];
        match entry.data_type.bits() {
            _ if !entry.is_writable => Err(Abort::ReadOnly),
            Some(bits) => Ok(bits.width / 8..=bits.width / 8),
            None => Ok(0..=self.plan.slots[id.0].room.len()),
        }
    }

    fn write(&mut self, index: u16, sub: u8, bytes: &[u8]) -> Result<(), Abort> {
        let id = self.plan.dictionary.find(index, sub)?;
        let (entry, raw) = (&self.plan.dictionary[id], little_endian(bytes));
        if entry.data_type.bits().is_some() {
            entry.check_limits(raw, self.plan.node)?;
            self.records().check_write(id, raw)?;
            self.put_number(id, raw);
        } else {
            self.put_bytes(id, bytes);
        }
        // Clients write zero to switch a service off, which it is.
        if let Some(service) = unplayed_service(index).filter(|_| bytes.iter().any(|&byte| byte != 0)) {
            self.cx.report_unmodelled(service, None);
        }
        Ok(())
    }
}
