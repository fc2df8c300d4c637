//! The state machine that runs `wires.pio` for one bus.

use flatbridge_link::Pull;
use flatbridge_link::pins::I2C_SDA;
use pio::{InstructionOperands, SetDestination};
use rp2040_hal::pac::io_bank0::gpio::gpio_ctrl::FUNCSEL_A;

use crate::chip::{self, put};
use crate::state_machine::StateMachine;

const CONDITION: u32 = 0x200;
/// Added to an instruction, it also releases SCL.
const SIDE_0: u16 = 0x1000;

pub enum Report {
    /// A start or a stop.
    Condition { is_stop: bool },
    /// The latest is the lowest.
    Bits(u32),
}

#[derive(Clone, Copy)]
pub struct Wires(pub u8);

impl Wires {
    fn machine(self) -> StateMachine {
        StateMachine { block: chip::pio1(), index: usize::from(self.0) % I2C_SDA.len() }
    }

    fn pins(self) -> [u8; 2] {
        let sda = I2C_SDA[self.machine().index];
        [sda, sda + 1]
    }

    /// Returns where the program begins.
    pub fn set_up(self) -> u8 {
        let (program, machine) =
            (pio::pio_file!("src/i2c/wires.pio", select_program("wires")), self.machine());
        let ([sda, scl], registers) = (self.pins(), machine.registers());
        machine.load(&program.program, 0);
        machine.interrupt_on_report();
        // At 10 ns an instruction it keeps up with 1 MHz, whatever rate the bench names.
        put(registers.sm_clkdiv(), 2 << 16);
        // SAFETY: these are pins of the chip, and counts that the program expects.
        unsafe {
            registers.sm_execctrl().modify(|_, control| control.jmp_pin().bits(scl));
            registers.sm_pinctrl().write(|pins| {
                pins.in_base().bits(sda).out_base().bits(sda).out_count().bits(1);
                pins.set_base().bits(sda).set_count().bits(2);
                pins.sideset_base().bits(scl).sideset_count().bits(2)
            });
            // Both pins only ever drive low.
            machine.set(SetDestination::PINS, 0);
            registers.sm_pinctrl().modify(|_, pins| pins.set_count().bits(1));
        }
        program.public_defines.sample as u8
    }

    /// Lets go of the bus, and waits for the next start.
    pub fn restart(self, entry: u8) {
        let machine = self.machine();
        machine.stop();
        machine.execute(
            InstructionOperands::SET { destination: SetDestination::PINDIRS, data: 0 }.encode() | SIDE_0,
        );
        machine.set(SetDestination::X, 0);
        machine.jump(entry);
        machine.set_running(true);
    }

    pub fn connect(self) {
        for pin in self.pins() {
            chip::connect(pin, FUNCSEL_A::PIO1, Pull::None, true);
        }
    }

    pub fn disconnect(self) {
        self.pins().into_iter().for_each(chip::release);
        self.machine().stop();
    }

    pub fn are_high(self) -> bool {
        chip::sio().gpio_in().read().bits() >> self.pins()[0] & 3 == 3
    }

    /// Moves SDA outside a word.
    pub fn pull_sda(self, is_low: bool) {
        self.machine().set(SetDestination::PINDIRS, is_low.into());
    }

    /// Ends the word under way at the clock's next fall.
    pub fn end_word(self) {
        self.machine().set(SetDestination::X, 1);
    }

    pub fn give(self, word: u32) {
        self.machine().give(word);
    }

    pub fn report(self) -> Option<Report> {
        self.machine().take().map(|report| match report & !1 {
            CONDITION => Report::Condition { is_stop: report & 1 == 1 },
            _ => Report::Bits(report),
        })
    }
}
