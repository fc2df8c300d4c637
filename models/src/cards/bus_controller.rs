//! A 1553 bus controller that carries out one message at a time, on bus A or bus B.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use heapless::Deque;
use serde::{Deserialize, Serialize};

use super::{Card, PciFunction};
use crate::protocols::mil1553::{
    BROADCAST, Burst, Carrier, Command, MAX_DATA_WORDS, Mil1553, Receiver, flag, status,
};
use crate::{Bus, BusKind, Context, Control, Framer, Protocol, Setup, Timer, Wire};

const COMMANDS: u32 = 0x20;
const DATA: u32 = 0x24;
const START: u32 = 0x28;
const RESULT: u32 = 0x2C;
const STATUSES: u32 = 0x30;

const GO: u32 = 1;
const BUSY: u32 = 1;
const NO_RESPONSE: u32 = 2;
const PARITY: u32 = 4;
const WORD_COUNT: u32 = 8;
const WRONG_TERMINAL: u32 = 16;

pub struct ControllerCard {
    buses: [Option<(Control, Bus)>; 2],
    timeout: Duration,
    timer: Timer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    commands: [u16; 2],
    statuses: [u16; 2],
    /// The burst flags of the message in progress.
    flags: u8,
    result: u32,
    /// Indices into `commands` of those whose terminals have yet to answer.
    awaited_commands: Deque<usize, 2>,
    /// The data words to send, and then those received, as little-endian bytes.
    tx_data: heapless::Vec<u8, { 2 * MAX_DATA_WORDS + 4 }>,
    rx_data: Deque<u8, { 2 * MAX_DATA_WORDS }>,
    receiver: Receiver,
}

pub fn build(unit: &mut Setup) -> PciFunction<ControllerCard> {
    PciFunction::declare(unit, |unit| ControllerCard {
        buses: ["bus_a", "bus_b"].map(|key| {
            let protocol_for = |bus: &Bus| -> Option<Arc<dyn Protocol>> {
                let decode_data = Box::new(|_, data: &[u8], fields: &mut crate::Fields| fields.rest(data));
                Some(Arc::new(Mil1553 {
                    carrier: Carrier::of(bus),
                    terminal: BROADCAST,
                    decode_data,
                    data_vocabulary: Default::default(),
                }))
            };
            if key == "bus_b" && !unit.params.has(key) {
                unit.params.text(key, "Likewise for bus B, if there is one");
                return None;
            }
            Some(unit.controls(key, &[BusKind::Can, BusKind::Uart], protocol_for))
        }),
        timeout: unit.params.duration(
            "timeout",
            "2 ms",
            "How long it waits for a terminal, on top of the wire time",
        ),
        timer: unit.timer(),
    })
}

impl ControllerCard {
    fn bus(&self, state: &State) -> Option<(Control, Bus)> {
        self.buses[usize::from(state.flags & flag::BUS_B != 0)]
    }

    fn start(&self, state: &mut State, cx: &mut Context, flags: u8) {
        let is_transfer = flags & flag::BETWEEN_TERMINALS != 0;
        let commands = &state.commands[..1 + usize::from(is_transfer)];
        let data =
            state.tx_data.as_chunks().0.iter().copied().map(u16::from_le_bytes).filter(|_| !is_transfer);
        let burst = Burst::write(flags, commands.iter().copied().chain(data));
        let answering =
            (0..commands.len()).rev().filter(|&index| Command(commands[index]).terminal() != BROADCAST);
        state.awaited_commands.clear();
        for index in answering {
            state.awaited_commands.push_back(index).ok();
        }
        (state.flags, state.result, state.statuses) = (flags, BUSY, [0; 2]);
        state.receiver = Receiver::default();
        state.tx_data.clear();
        state.rx_data.clear();

        let mut timeout = if state.awaited_commands.is_empty() { Duration::ZERO } else { self.timeout };
        if let Some((control, bus)) = self.bus(state) {
            cx.command(control, &burst);
            // Allows for the longest reply, in which SLIP escapes every byte.
            let longest = Burst::write(0, [0xC0C0; 1 + MAX_DATA_WORDS]);
            for frame in [&burst].into_iter().chain(state.awaited_commands.iter().map(|_| &longest)) {
                Carrier::of(&bus).encode(frame, &mut |wire| timeout += bus.wire_time(wire));
            }
        }
        cx.after(self.timer, timeout);
    }

    /// Stores a terminal's reply, and returns its error bits for `RESULT`.
    fn check_reply(state: &mut State, index: usize, burst: Burst) -> u32 {
        let (command, status) = (Command(state.commands[index]), burst.first());
        let has_no_data = status & (status::BUSY | status::MESSAGE_ERROR) != 0 && burst.data().is_empty();
        let count = if command.transmits() && !has_no_data { command.count() } else { 0 };
        state.statuses[index] = status;
        for byte in burst.words().skip(1).flat_map(u16::to_le_bytes) {
            state.rx_data.push_back(byte).ok();
        }
        let errors = [
            (PARITY, burst.has(flag::BAD_PARITY)),
            (WORD_COUNT, burst.data().len() != 2 * count),
            (WRONG_TERMINAL, Command(status).terminal() != command.terminal()),
        ];
        errors.iter().filter(|error| error.1).fold(0, |all, error| all | error.0)
    }
}

impl Card for ControllerCard {
    type State = State;
    const DEVICE_ID: &str = "0x0003";
    const CLASS: u32 = 0x0C_80_00;
    const NAMES: &[&str] = &["COMMANDS", "DATA", "START", "RESULT", "STATUSES"];

    fn read(&mut self, state: &mut State, _: &mut Context, register: u32) -> u32 {
        let pair = |[low, high]: [u16; 2]| u32::from(high) << 16 | u32::from(low);
        match register {
            COMMANDS => pair(state.commands),
            DATA => u16::from_le_bytes([(); 2].map(|()| state.rx_data.pop_front().unwrap_or(0))).into(),
            RESULT => state.result | (state.rx_data.len() as u32 / 2) << 8,
            STATUSES => pair(state.statuses),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            _ if state.result & BUSY != 0 => {}
            COMMANDS => state.commands = [value as u16, (value >> 16) as u16],
            DATA => self.dma_write(state, cx, &(value as u16).to_le_bytes()),
            START if value & GO != 0 => self.start(
                state,
                cx,
                value as u8 & (flag::BUS_B | flag::BETWEEN_TERMINALS | flag::BAD_PARITY),
            ),
            _ => {}
        }
    }

    fn dma_available(&self, state: &State) -> [usize; 2] {
        [state.rx_data.len(), state.tx_data.capacity() - state.tx_data.len()]
    }

    fn dma_read(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| state.rx_data.pop_front().unwrap_or(0));
    }

    fn dma_write(&mut self, state: &mut State, _: &mut Context, data: &[u8]) {
        state.tx_data.extend_from_slice(data).ok();
    }

    fn timer(&mut self, state: &mut State, _: &mut Context, _: bool) -> bool {
        state.result = state.result & !BUSY | if state.awaited_commands.is_empty() { 0 } else { NO_RESPONSE };
        state.awaited_commands.clear();
        true
    }

    fn overhear(&mut self, state: &mut State, cx: &mut Context, control: Control, wire: Wire) -> bool {
        if state.awaited_commands.is_empty() || self.bus(state).is_none_or(|bus| bus.0 != control) {
            return false;
        }
        let mut receiver = core::mem::take(&mut state.receiver);
        receiver.feed(wire, &mut |frame, damage| {
            // A reply that fails its CRC stands for words that could not be decoded.
            state.result |= match (
                state.awaited_commands.pop_front(),
                Burst::parse(frame).filter(|_| damage.is_none()),
            ) {
                (Some(index), Some(burst)) => Self::check_reply(state, index, burst),
                (Some(_), None) => PARITY,
                (None, _) => 0,
            };
        });
        state.receiver = receiver;
        if state.awaited_commands.is_empty() {
            cx.cancel(self.timer);
            state.result &= !BUSY;
        }
        state.awaited_commands.is_empty()
    }
}
