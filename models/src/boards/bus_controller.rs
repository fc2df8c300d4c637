//! A 1553 bus controller that carries out one message at a time, on bus A or bus B.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use heapless::Deque;
use serde::{Deserialize, Serialize};

use super::{Board, Card};
use crate::protocols::mil1553::{
    BROADCAST, Burst, Carrier, Command, MOST_DATA, Mil1553, Receiver, flag, status,
};
use crate::{Bus, BusKind, Context, Control, Framer, Protocol, Setup, Timer, Wire};

const COMMANDS: u32 = 0x20;
const DATA: u32 = 0x24;
const START: u32 = 0x28;
const RESULT: u32 = 0x2C;
const STATUSES: u32 = 0x30;

const GO: u32 = 1;
const UNDER_WAY: u32 = 1;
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
    /// Those of the message under way.
    flags: u8,
    result: u32,
    /// The places, among the commands, of those whose terminals have yet to answer.
    awaited: Deque<usize, 2>,
    /// Words as bytes, little endian.
    unsent: heapless::Vec<u8, { 2 * MOST_DATA + 4 }>,
    received: Deque<u8, { 2 * MOST_DATA }>,
    receiver: Receiver,
}

pub fn build(unit: &mut Setup) -> Board<ControllerCard> {
    Board::declare(unit, |unit| ControllerCard {
        buses: ["bus_a", "bus_b"].map(|key| {
            let speak = |bus: &Bus| -> Option<Arc<dyn Protocol>> {
                let decode_data = Box::new(|_, data: &[u8], fields: &mut crate::Fields| fields.rest(data));
                Some(Arc::new(Mil1553 { carrier: Carrier::of(bus), terminal: BROADCAST, decode_data }))
            };
            if key == "bus_b" && !unit.params.has(key) {
                unit.params.text(key, "Likewise for bus B, if there is one");
                return None;
            }
            Some(unit.controls(key, &[BusKind::Can, BusKind::Uart], speak))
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
            state.unsent.as_chunks().0.iter().copied().map(u16::from_le_bytes).filter(|_| !is_transfer);
        let burst = Burst::write(flags, commands.iter().copied().chain(data));
        let answering =
            (0..commands.len()).rev().filter(|&place| Command(commands[place]).terminal() != BROADCAST);
        state.awaited.clear();
        answering.for_each(|place| _ = state.awaited.push_back(place));
        (state.flags, state.result, state.statuses) = (flags, UNDER_WAY, [0; 2]);
        (state.receiver, _, _) = (Receiver::default(), state.unsent.clear(), state.received.clear());

        let mut patience = if state.awaited.is_empty() { Duration::ZERO } else { self.timeout };
        if let Some((control, bus)) = self.bus(state) {
            cx.command(control, &burst);
            // Escapes could double a reply.
            let longest = Burst::write(0, [0xC0C0; 1 + MOST_DATA]);
            for frame in [&burst].into_iter().chain(state.awaited.iter().map(|_| &longest)) {
                Carrier::of(&bus).encode(frame, &mut |wire| patience += bus.wire_time(wire));
            }
        }
        cx.after(self.timer, patience);
    }

    /// Returns what is wrong with a terminal's reply.
    fn judge(state: &mut State, place: usize, burst: Burst) -> u32 {
        let (command, status) = (Command(state.commands[place]), burst.first());
        let has_no_data = status & (status::BUSY | status::MESSAGE_ERROR) != 0 && burst.data().is_empty();
        let count = if command.transmits() && !has_no_data { command.count() } else { 0 };
        state.statuses[place] = status;
        burst.words().skip(1).flat_map(u16::to_le_bytes).for_each(|byte| _ = state.received.push_back(byte));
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
            DATA => u16::from_le_bytes([(); 2].map(|()| state.received.pop_front().unwrap_or(0))).into(),
            RESULT => state.result | (state.received.len() as u32 / 2) << 8,
            STATUSES => pair(state.statuses),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            _ if state.result & UNDER_WAY != 0 => {}
            COMMANDS => state.commands = [value as u16, (value >> 16) as u16],
            DATA => self.take(state, cx, &(value as u16).to_le_bytes()),
            START if value & GO != 0 => self.start(
                state,
                cx,
                value as u8 & (flag::BUS_B | flag::BETWEEN_TERMINALS | flag::BAD_PARITY),
            ),
            _ => {}
        }
    }

    fn readiness(&self, state: &State) -> [usize; 2] {
        [state.received.len(), state.unsent.capacity() - state.unsent.len()]
    }

    fn give(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| state.received.pop_front().unwrap_or(0));
    }

    fn take(&mut self, state: &mut State, _: &mut Context, data: &[u8]) {
        state.unsent.extend_from_slice(data).ok();
    }

    fn timer(&mut self, state: &mut State, _: &mut Context, _: bool) -> bool {
        state.result = state.result & !UNDER_WAY | if state.awaited.is_empty() { 0 } else { NO_RESPONSE };
        state.awaited.clear();
        true
    }

    fn overhear(&mut self, state: &mut State, cx: &mut Context, control: Control, wire: Wire) -> bool {
        if state.awaited.is_empty() || self.bus(state).is_none_or(|bus| bus.0 != control) {
            return false;
        }
        let mut receiver = core::mem::take(&mut state.receiver);
        receiver.feed(wire, &mut |frame, damage| {
            // A reply that fails its CRC stands for words that could not be decoded.
            state.result |=
                match (state.awaited.pop_front(), Burst::parse(frame).filter(|_| damage.is_none())) {
                    (Some(place), Some(burst)) => Self::judge(state, place, burst),
                    (Some(_), None) => PARITY,
                    (None, _) => 0,
                };
        });
        state.receiver = receiver;
        if state.awaited.is_empty() {
            cx.cancel(self.timer);
            state.result &= !UNDER_WAY;
        }
        state.awaited.is_empty()
    }
}
