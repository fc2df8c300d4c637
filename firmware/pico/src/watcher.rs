//! A state machine that reports twelve pins whenever they change. A pin that is not an input reads as low.

use pio::{InstructionOperands, MovDestination, MovOperation, MovSource};

use crate::chip::put;
use crate::state_machine::StateMachine;

/// In the first PIO block, after the SPI programs.
const ORIGIN: u8 = 26;

/// It looks once in four of its cycles, each of which is `divider` of the chip's.
pub fn start(machine: StateMachine, first_pin: u8, divider: u32) {
    let program = pio::pio_asm!(
        "changed:",
        "    push",
        "    mov x, y",
        ".wrap_target",
        "    mov isr, null",
        "    in pins, 12",
        "    mov y, isr",
        "    jmp x!=y changed",
        ".wrap",
    );
    machine.load(&program.program, ORIGIN);
    put(machine.registers().sm_clkdiv(), divider << 16);
    // SAFETY: it is a pin of the chip.
    machine.registers().sm_pinctrl().write(|pins| unsafe { pins.in_base().bits(first_pin) });
    machine.jump(ORIGIN + program.program.wrap.target);
    machine.set_running(true);
}

/// Has it report the levels that hold now. X has those last reported, and no levels equal this X.
pub fn report_again(machine: StateMachine) {
    let (destination, op, source) = (MovDestination::X, MovOperation::Invert, MovSource::NULL);
    machine.execute(InstructionOperands::MOV { destination, op, source }.encode());
}
