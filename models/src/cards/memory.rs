//! A card of non-volatile memory, reached through an offset register and a data register.

use serde::{Deserialize, Serialize};

use super::{Card, PciFunction};
use crate::quantity::DATA_SIZE;
use crate::{Context, Memory, Setup};

const OFFSET: u32 = 0x20;
const DATA: u32 = 0x24;
const UNLOCK: u32 = 0x28;
const SIZE: u32 = 0x2C;
const REFUSED: u32 = 0x30;
const UNLOCK_KEY: u32 = 0x4E56_4D57;

pub struct MemoryCard([Memory; 1]);

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    offset: usize,
    is_unlocked: bool,
    refused_writes: u32,
}

pub fn build(unit: &mut Setup) -> PciFunction<MemoryCard> {
    PciFunction::declare(unit, |unit| {
        let size =
            unit.params.quantity("size", "1 MiB", DATA_SIZE, 4096.0..=67_108_864.0, "Rounded up to 4 KiB");
        unit.memory_file();
        MemoryCard([Memory::new("", b"", 0, (size as usize).div_ceil(Memory::PAGE))])
    })
}

impl MemoryCard {
    /// Returns the offset, and increments it, wrapping at the end of the memory.
    fn advance(&self, state: &mut State) -> usize {
        let offset = state.offset % self.0[0].size;
        state.offset = (offset + 1) % self.0[0].size;
        offset
    }
}

impl Card for MemoryCard {
    type State = State;
    const DEVICE_ID: &str = "0x0004";
    const CLASS: u32 = 0x05_80_00;
    const NAMES: &[&str] = &["OFFSET", "DATA", "UNLOCK", "SIZE", "REFUSED"];

    fn read(&mut self, state: &mut State, _: &mut Context, register: u32) -> u32 {
        match register {
            OFFSET => state.offset as u32,
            DATA => {
                let mut word = [0; 4];
                self.dma_read(state, &mut word);
                u32::from_le_bytes(word)
            }
            UNLOCK => state.is_unlocked.into(),
            SIZE => self.0[0].size as u32,
            REFUSED => core::mem::take(&mut state.refused_writes),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            OFFSET => state.offset = value as usize % self.0[0].size,
            DATA => self.dma_write(state, cx, &value.to_le_bytes()),
            UNLOCK => state.is_unlocked = value == UNLOCK_KEY,
            _ => {}
        }
    }

    fn dma_available(&self, _: &State) -> [usize; 2] {
        [usize::MAX; 2]
    }

    fn dma_read(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| self.0[0].bytes().get(self.advance(state)).copied().unwrap_or(0));
    }

    fn dma_write(&mut self, state: &mut State, _: &mut Context, data: &[u8]) {
        for &byte in data {
            let offset = self.advance(state);
            if !state.is_unlocked {
                state.refused_writes = state.refused_writes.saturating_add(1);
            } else if let Some(stored) =
                self.0[0].page_mut(offset / Memory::PAGE).get_mut(offset % Memory::PAGE)
            {
                *stored = byte;
            }
        }
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut self.0
    }
}
