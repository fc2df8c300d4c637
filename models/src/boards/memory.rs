//! A board of non-volatile memory, behind a register that holds the place in it.

use serde::{Deserialize, Serialize};

use super::{Board, Card};
use crate::quantity::DATA_SIZE;
use crate::{Context, Memory, Setup};

const OFFSET: u32 = 0x20;
const DATA: u32 = 0x24;
const UNLOCK: u32 = 0x28;
const SIZE: u32 = 0x2C;
const REFUSED: u32 = 0x30;
const KEY: u32 = 0x4E56_4D57;

pub struct MemoryCard([Memory; 1]);

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    offset: usize,
    is_unlocked: bool,
    refused: u32,
}

pub fn build(unit: &mut Setup) -> Board<MemoryCard> {
    Board::declare(unit, |unit| {
        let size =
            unit.params.quantity("size", "1 MiB", DATA_SIZE, 4096.0..=67_108_864.0, "Rounded up to 4 KiB");
        unit.memory_file();
        MemoryCard([Memory::new("", b"", 0, (size as usize).div_ceil(Memory::PAGE))])
    })
}

impl MemoryCard {
    /// The place, which then moves on and wraps at the end.
    fn advance(&self, state: &mut State) -> usize {
        let place = state.offset % self.0[0].size;
        state.offset = (place + 1) % self.0[0].size;
        place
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
                self.give(state, &mut word);
                u32::from_le_bytes(word)
            }
            UNLOCK => state.is_unlocked.into(),
            SIZE => self.0[0].size as u32,
            REFUSED => core::mem::take(&mut state.refused),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            OFFSET => state.offset = value as usize % self.0[0].size,
            DATA => self.take(state, cx, &value.to_le_bytes()),
            UNLOCK => state.is_unlocked = value == KEY,
            _ => {}
        }
    }

    fn readiness(&self, _: &State) -> [usize; 2] {
        [usize::MAX; 2]
    }

    fn give(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| self.0[0].bytes().get(self.advance(state)).copied().unwrap_or(0));
    }

    fn take(&mut self, state: &mut State, _: &mut Context, data: &[u8]) {
        for &byte in data {
            let place = self.advance(state);
            if !state.is_unlocked {
                state.refused = state.refused.saturating_add(1);
            } else if let Some(stored) =
                self.0[0].page_mut(place / Memory::PAGE).get_mut(place % Memory::PAGE)
            {
                *stored = byte;
            }
        }
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut self.0
    }
}
