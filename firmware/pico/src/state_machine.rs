//! One of a PIO block's state machines.

use pio::{Program, SetDestination};
use rp2040_hal::pac::pio0::{RegisterBlock, SM};

use crate::chip::{change, put};

/// The crate `pio` encodes instructions too, but too slowly for a handler.
const SET: u16 = 0xE000;

#[derive(Clone, Copy)]
pub struct StateMachine {
    pub block: &'static RegisterBlock,
    pub index: usize,
}

impl StateMachine {
    pub fn registers(self) -> &'static SM {
        self.block.sm(self.index)
    }

    /// Puts a program into the block's memory at `origin`, and has this machine wrap as that says.
    pub fn load(self, program: &Program<32>, origin: u8) {
        for (place, &instruction) in (origin..).zip(&program.code) {
            let is_jump = instruction >> 13 == 0;
            put(
                self.block.instr_mem(place.into()),
                u32::from(instruction) + u32::from(origin) * u32::from(is_jump),
            );
        }
        let (side_set, wrap) = (program.side_set, program.wrap);
        self.registers().sm_execctrl().modify(|_, control| {
            // SAFETY: the assembler has checked that both are within the program.
            unsafe { control.wrap_top().bits(origin + wrap.source).wrap_bottom().bits(origin + wrap.target) };
            control.side_en().bit(side_set.optional()).side_pindir().bit(side_set.pindirs())
        });
        self.registers().sm_shiftctrl().modify(|_, control| control.in_shiftdir().clear_bit());
    }

    /// Has the block's interrupt of this machine's number announce its reports.
    pub fn interrupt_on_report(self) {
        put(self.block.sm_irq(self.index).irq_inte(), 1 << self.index);
    }

    pub fn set_running(self, is_running: bool) {
        change(self.block.ctrl(), 1 << self.index, is_running);
    }

    /// Stops it, and empties its queues.
    pub fn stop(self) {
        self.set_running(false);
        change(self.block.ctrl(), 0x10 << self.index, true);
        for is_joined in [true, false] {
            self.registers().sm_shiftctrl().modify(|_, control| control.fjoin_rx().bit(is_joined));
        }
    }

    pub fn execute(self, instruction: u16) {
        put(self.registers().sm_instr(), instruction.into());
    }

    pub fn set(self, destination: SetDestination, data: u8) {
        self.execute(SET | (destination as u16) << 5 | u16::from(data));
    }

    pub fn jump(self, address: u8) {
        self.execute(address.into());
    }

    pub fn give(self, word: u32) {
        put(self.block.txf(self.index), word);
    }

    pub fn take(self) -> Option<u32> {
        let is_empty = self.block.fstat().read().bits() & 0x100 << self.index != 0;
        (!is_empty).then(|| self.block.rxf(self.index).read().bits())
    }
}
