//! The flash's three status registers, and the sectors that they protect.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::SECTORS;
use crate::Context;

const WRITABLE: [u8; 3] = [0xFC, 0x7B, 0x64];
/// Register 1: protect from the bottom, and protect sectors rather than blocks.
const TB: u8 = 0x20;
const SEC: u8 = 0x40;
/// Register 2: lock these registers until the power goes, lock the security registers for good, and protect the rest instead.
const SRL: u8 = 0x01;
const LB: u8 = 0x38;
const CMP: u8 = 0x40;
/// Register 3: each block has a lock of its own.
const WPS: u8 = 0x04;

#[derive(Default, Serialize, Deserialize)]
pub struct StatusRegisters {
    working: [u8; 3],
    non_volatile: [u8; 3],
    is_volatile_write_enabled: bool,
}

impl StatusRegisters {
    pub fn get(&self, index: usize) -> u8 {
        self.working[index]
    }

    pub fn reset(&mut self) {
        self.non_volatile[1] &= !SRL;
        (self.working, self.is_volatile_write_enabled) = (self.non_volatile, false);
    }

    pub fn enable_volatile_write(&mut self) {
        self.is_volatile_write_enabled = true;
    }

    pub fn write(&mut self, cx: &mut Context, first: usize, values: &[u8], is_write_enabled: bool) {
        let is_volatile = core::mem::take(&mut self.is_volatile_write_enabled);
        if !(is_volatile || is_write_enabled) || self.working[1] & SRL != 0 {
            return;
        }
        for (index, value) in (first..).zip(values) {
            let locks = if index == 1 { self.working[1] & LB } else { 0 };
            self.working[index] = value & WRITABLE[index] | locks;
            if !is_volatile {
                self.non_volatile[index] = self.working[index];
            }
        }
        if self.working[2] & WPS != 0 {
            cx.report_unmodelled("locks of single blocks", None);
        }
    }

    /// Whether any of these sectors is protected.
    pub fn protects(&self, mut sectors: Range<usize>) -> bool {
        let [first, second, third] = self.working;
        let count = match first >> 2 & 7 {
            0 => 0,
            7 => SECTORS,
            bits if first & SEC != 0 => 1 << (bits.min(4) - 1),
            bits => 16 << (bits - 1),
        };
        let named = if first & TB != 0 { 0..count } else { SECTORS - count..SECTORS };
        third & WPS == 0 && sectors.any(|sector| named.contains(&sector) != (second & CMP != 0))
    }
}
