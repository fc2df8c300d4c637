//! A serial board: one UART with a FIFO each way, towards the units on a port of the bench.

use core::time::Duration;

use heapless::Deque;
use serde::{Deserialize, Serialize};

use super::{Board, Card};
use crate::{Bus, BusKind, Context, Control, Setup, Timer, Wire};

const DATA: u32 = 0x20;
const LEVELS: u32 = 0x24;
const LOST: u32 = 0x28;
const CONTROL: u32 = 0x2C;
const VALID: u32 = 1 << 8;
const RECEIVES: u32 = 1;
const FLUSH: u32 = 2;

const FIFO: usize = 1024;
/// What the transmitter takes from its FIFO at a time.
const CHUNK: usize = 16;

pub struct SerialCard {
    line: Control,
    bus: Bus,
    timer: Timer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    is_receiving: bool,
    is_sending: bool,
    received: Deque<u8, FIFO>,
    unsent: Deque<u8, FIFO>,
    lost: u32,
}

pub fn build(unit: &mut Setup) -> Board<SerialCard> {
    Board::declare(unit, |unit| {
        let (line, bus) = unit.controls("line", &[BusKind::Uart], |_| None);
        SerialCard { line, bus, timer: unit.timer() }
    })
}

impl SerialCard {
    fn send(&self, state: &mut State, cx: &mut Context) {
        let chunk: heapless::Vec<u8, CHUNK> =
            core::iter::from_fn(|| state.unsent.pop_front()).take(CHUNK).collect();
        state.is_sending = !chunk.is_empty();
        if state.is_sending {
            cx.command(self.line, &chunk);
            cx.after(self.timer, self.bus.wire_time(Wire::Bytes(&chunk)).max(Duration::from_micros(1)));
        }
    }
}

impl Card for SerialCard {
    type State = State;
    const DEVICE_ID: &str = "0x0002";
    const CLASS: u32 = 0x07_80_00;
    const NAMES: &[&str] = &["DATA", "LEVELS", "LOST", "CONTROL"];

    fn read(&mut self, state: &mut State, _: &mut Context, register: u32) -> u32 {
        match register {
            DATA => state.received.pop_front().map_or(0, |byte| VALID | u32::from(byte)),
            LEVELS => (state.unsent.len() << 16 | state.received.len()) as u32,
            LOST => core::mem::take(&mut state.lost),
            CONTROL => state.is_receiving.into(),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            DATA => self.take(state, cx, &[value as u8]),
            CONTROL => {
                state.is_receiving = value & RECEIVES != 0;
                if value & FLUSH != 0 {
                    state.received.clear();
                }
            }
            _ => {}
        }
    }

    fn readiness(&self, state: &State) -> [usize; 2] {
        [state.received.len(), FIFO - state.unsent.len()]
    }

    fn give(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| state.received.pop_front().unwrap_or(0));
    }

    fn take(&mut self, state: &mut State, cx: &mut Context, data: &[u8]) {
        state.lost =
            state.lost.saturating_add(
                data.iter().filter(|&&byte| state.unsent.push_back(byte).is_err()).count() as u32,
            );
        if !state.is_sending {
            self.send(state, cx);
        }
    }

    fn timer(&mut self, state: &mut State, cx: &mut Context, _: bool) -> bool {
        self.send(state, cx);
        false
    }

    fn overhear(&mut self, state: &mut State, _: &mut Context, _: Control, wire: Wire) -> bool {
        let bytes = if state.is_receiving { wire.payload() } else { &[] };
        state.lost = state.lost.saturating_add(
            bytes.iter().filter(|&&byte| state.received.push_back(byte).is_err()).count() as u32,
        );
        !bytes.is_empty()
    }
}
