//! A device file as a target on SPI and I2C.

use flatbridge_models::{BusKind, Context, Link, Nacks, Target, Transfer};
use serde::{Deserialize, Serialize};

use super::command_transfer::CommandTransfer;
use super::register_transfer::RegisterTransfer;
use super::spinning::Polled;
use super::{Call, NO_REQUEST, Unit};

/// What a controller is doing with the unit.
#[derive(Default, Serialize, Deserialize)]
pub struct Exchange {
    pub address: u32,
    pub registers: RegisterTransfer,
    pub command: CommandTransfer,
}

impl Call<'_, '_> {
    /// What the unit drives while it has nothing to say.
    pub fn idle_byte(&self, default: u8) -> u8 {
        let idle = self.device.format.idle.as_ref().filter(|_| self.plan.bus == BusKind::Spi);
        let read = |leaf| self.plan.read(self.state, self.cx, super::Values::Reported, NO_REQUEST, leaf);
        idle.map_or(default, |idle| idle.evaluate(&read) as i64 as u8)
    }

    fn end_transfer(&mut self) {
        if self.plan.has_registers() { self.end_register_transfer() } else { self.end_request() }
    }
}

impl Target for Unit {
    fn select(&mut self, cx: &mut Context, _: Link, address: u32, transfer: Transfer) -> bool {
        let mut call = self.call(cx);
        call.end_transfer();
        call.state.progress.exchange.address = address;
        // Signals may be computed from `selected`.
        if !call.device.other_addresses.is_empty() {
            call.settle();
        }
        if transfer == Transfer::Spi {
            call.end_spinning(Polled::Idle);
        } else if !call.holds(&call.device.answers, NO_REQUEST) {
            call.end_spinning(Polled::Address);
            if !call.holds(&call.device.answers, NO_REQUEST) {
                return false;
            }
        }
        if call.plan.has_registers() {
            call.begin_register_transfer(transfer)
        } else {
            call.begin_command_transfer(transfer)
        }
        true
    }

    fn read(&mut self, cx: &mut Context) -> u8 {
        let mut call = self.call(cx);
        if call.plan.has_registers() { call.read_register_byte() } else { call.read_reply_byte() }
    }

    fn write(&mut self, cx: &mut Context, byte: u8) -> bool {
        let mut call = self.call(cx);
        if call.plan.has_registers() {
            call.write_register_byte(byte);
            return true;
        }
        call.write_request_byte(byte)
    }

    fn deselect(&mut self, cx: &mut Context) {
        let mut call = self.call(cx);
        call.end_transfer();
        call.state.progress.exchange.command.stop();
        call.review();
    }

    fn nacks(&self) -> Nacks {
        match &*self.plan.device {
            device if device.format.is_smbus => Nacks::Bytes,
            device if device.answers.is_some() => Nacks::Address,
            _ => Nacks::Never,
        }
    }
}
