//! A serial card: one UART with a FIFO each way, towards the units on a port of the bench.

use core::time::Duration;

use heapless::Deque;
use serde::{Deserialize, Serialize};

use super::{Card, PciFunction};
use crate::{Bus, BusKind, Context, Control, Setup, Timer, Wire};

const DATA: u32 = 0x20;
const LEVELS: u32 = 0x24;
const LOST: u32 = 0x28;
const CONTROL: u32 = 0x2C;
const VALID: u32 = 1 << 8;
const RX_ENABLE: u32 = 1;
const FLUSH: u32 = 2;

const FIFO_LEN: usize = 1024;
/// How many bytes the transmitter takes from its FIFO at a time.
const CHUNK_LEN: usize = 16;

pub struct SerialCard {
    line: Control,
    bus: Bus,
    timer: Timer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    is_receiving: bool,
    is_sending: bool,
    rx_fifo: Deque<u8, FIFO_LEN>,
    tx_fifo: Deque<u8, FIFO_LEN>,
    lost_bytes: u32,
}

pub fn build(unit: &mut Setup) -> PciFunction<SerialCard> {
    PciFunction::declare(unit, |unit| {
        let (line, bus) = unit.controls("line", &[BusKind::Uart], |_| None);
        SerialCard { line, bus, timer: unit.timer() }
    })
}

/// Returns how many of `bytes` did not fit.
fn enqueue(fifo: &mut Deque<u8, FIFO_LEN>, bytes: &[u8]) -> u32 {
    let mut dropped = 0;
    for &byte in bytes {
        if fifo.push_back(byte).is_err() {
            dropped += 1;
        }
    }
    dropped
}

impl SerialCard {
    fn send(&self, state: &mut State, cx: &mut Context) {
        let chunk: heapless::Vec<u8, CHUNK_LEN> =
            core::iter::from_fn(|| state.tx_fifo.pop_front()).take(CHUNK_LEN).collect();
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
            DATA => state.rx_fifo.pop_front().map_or(0, |byte| VALID | u32::from(byte)),
            LEVELS => (state.tx_fifo.len() << 16 | state.rx_fifo.len()) as u32,
            LOST => core::mem::take(&mut state.lost_bytes),
            CONTROL => state.is_receiving.into(),
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            DATA => self.dma_write(state, cx, &[value as u8]),
            CONTROL => {
                state.is_receiving = value & RX_ENABLE != 0;
                if value & FLUSH != 0 {
                    state.rx_fifo.clear();
                }
            }
            _ => {}
        }
    }

    fn dma_available(&self, state: &State) -> [usize; 2] {
        [state.rx_fifo.len(), FIFO_LEN - state.tx_fifo.len()]
    }

    fn dma_read(&mut self, state: &mut State, data: &mut [u8]) {
        data.fill_with(|| state.rx_fifo.pop_front().unwrap_or(0));
    }

    fn dma_write(&mut self, state: &mut State, cx: &mut Context, data: &[u8]) {
        state.lost_bytes = state.lost_bytes.saturating_add(enqueue(&mut state.tx_fifo, data));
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
        state.lost_bytes = state.lost_bytes.saturating_add(enqueue(&mut state.rx_fifo, bytes));
        !bytes.is_empty()
    }
}
