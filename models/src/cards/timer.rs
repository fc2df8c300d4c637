//! A timer card: a periodic interrupt, and the time.

use serde::{Deserialize, Serialize};

use super::{Card, PciFunction};
use crate::{Context, Period, Setup, Timer};

const CONTROL: u32 = 0x20;
const RATE: u32 = 0x24;
const COUNT: u32 = 0x28;
const MISSED: u32 = 0x2C;
const TIME_LOW: u32 = 0x30;
const TIME_HIGH: u32 = 0x34;
const MAX_RATE: u32 = 10_000;

pub struct TimerCard {
    default_rate: u32,
    timer: Timer,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    is_running: bool,
    rate: Option<u32>,
    count: u32,
    missed: u32,
    latched_time_high: u32,
}

pub fn build(unit: &mut Setup) -> PciFunction<TimerCard> {
    PciFunction::declare(unit, |unit| TimerCard {
        default_rate: unit.params.integer(
            "rate",
            "64",
            1..=MAX_RATE.into(),
            "Interrupts per second, after a reset",
        ) as u32,
        timer: unit.timer(),
    })
}

impl Card for TimerCard {
    type State = State;
    const DEVICE_ID: &str = "0x0001";
    const CLASS: u32 = 0x08_02_00;
    const NAMES: &[&str] = &["CONTROL", "RATE", "COUNT", "MISSED", "TIME_LOW", "TIME_HIGH"];

    fn read(&mut self, state: &mut State, cx: &mut Context, register: u32) -> u32 {
        let microseconds = cx.now().0 / 1000;
        match register {
            CONTROL => state.is_running.into(),
            RATE => state.rate.unwrap_or(self.default_rate),
            COUNT => state.count,
            MISSED => core::mem::take(&mut state.missed),
            TIME_LOW => {
                state.latched_time_high = (microseconds >> 32) as u32;
                microseconds as u32
            }
            TIME_HIGH => state.latched_time_high,
            _ => 0,
        }
    }

    fn write(&mut self, state: &mut State, cx: &mut Context, register: u32, value: u32) {
        match register {
            CONTROL => state.is_running = value & 1 == 1,
            RATE => state.rate = Some(value.clamp(1, MAX_RATE)),
            _ => return,
        }
        match state.is_running {
            true => cx.every(self.timer, Period::from_hertz(state.rate.unwrap_or(self.default_rate).into())),
            false => cx.cancel(self.timer),
        }
    }

    fn timer(&mut self, state: &mut State, _: &mut Context, was_raised: bool) -> bool {
        (state.count, state.missed) =
            (state.count.wrapping_add(1), state.missed.saturating_add(was_raised.into()));
        true
    }
}
