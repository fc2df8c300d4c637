//! The three state machines of the SPI target: one answers, one records both data lines, and one watches the chip selects.

use flatbridge_link::pins::{SPI_MOSI, SPI_SELECTS};
use pio::{Program, SetDestination};

use crate::chip::{self, change, put};
use crate::state_machine::StateMachine;
use crate::watcher;

const SNIFFER_ORIGIN: u8 = 23;
const SELECT_ENTRY: u8 = 21;
/// The bits of the two machines that run only during a transfer.
const BOTH: u32 = 0b0110;
const WAIT: u16 = 0b001;
const WAIT_POLARITY: u16 = 0x80;
const PULL_NOBLOCK: u16 = 0x8080;
const IN_NULL_14: u16 = 0x406E;

fn answerer() -> StateMachine {
    StateMachine { block: chip::pio0(), index: 1 }
}

fn sniffer() -> StateMachine {
    StateMachine { block: chip::pio0(), index: 2 }
}

pub fn selects() -> StateMachine {
    StateMachine { block: chip::pio0(), index: 3 }
}

pub fn set_up(mode: u8) {
    let answer = pio::pio_file!("src/spi/wires.pio", select_program("answer"));
    let sniff = pio::pio_file!("src/spi/wires.pio", select_program("sniff"));
    assert!(
        (answer.public_defines.select, answer.program.code.len())
            == (SELECT_ENTRY.into(), SNIFFER_ORIGIN.into())
    );
    let load = |machine: StateMachine, mut program: Program<32>, origin| {
        for wait in program.code.iter_mut().filter(|instruction| **instruction >> 13 == WAIT) {
            *wait ^= if matches!(mode, 1 | 2) { WAIT_POLARITY } else { 0 };
        }
        machine.load(&program, origin);
        // SAFETY: these are pins of the chip.
        machine.registers().sm_pinctrl().write(|pins| unsafe {
            pins.in_base().bits(SPI_MOSI).out_base().bits(SPI_MOSI + 1).out_count().bits(1);
            pins.set_base().bits(SPI_MOSI + 1).set_count().bits(1)
        });
    };
    load(answerer(), answer.program, 0);
    load(sniffer(), sniff.program, SNIFFER_ORIGIN);
    answerer().registers().sm_shiftctrl().modify(|_, control| control.out_shiftdir().clear_bit());
    // SAFETY: any threshold is valid.
    sniffer()
        .registers()
        .sm_shiftctrl()
        .modify(|_, control| unsafe { control.autopush().set_bit().push_thresh().bits(16) });
    end_transfer();
    selects().stop();
    watcher::start(selects(), SPI_SELECTS.start, 1);
    watcher::report_again(selects());
}

/// `drives` is 1 or 0.
#[inline(always)]
pub fn begin_transfer(first_reply: u8, drives: u8) {
    answerer().give(u32::from(first_reply) << 24);
    answerer().set(SetDestination::PINDIRS, drives & 1);
    change(chip::pio0().ctrl(), BOTH, true);
}

/// Releases MISO, and gets ready for the next transfer. Returns whether this one was a whole number of bytes, all seen.
#[inline(always)]
pub fn end_transfer() -> bool {
    let block = chip::pio0();
    change(block.ctrl(), BOTH, false);
    answerer().set(SetDestination::PINDIRS, 0);
    // Any bit that is left over makes this a report.
    sniffer().execute(IN_NULL_14);
    let has_stalled = block.fdebug().read().bits() & BOTH != 0;
    let is_whole = sniffer().take().is_none() && !has_stalled;
    if !is_whole {
        put(block.fdebug(), BOTH);
        answerer().stop();
        sniffer().stop();
    }
    change(block.ctrl(), BOTH << 4, true);
    answerer().execute(PULL_NOBLOCK);
    answerer().set(SetDestination::X, 5);
    answerer().jump(SELECT_ENTRY);
    sniffer().jump(SNIFFER_ORIGIN);
    is_whole
}
