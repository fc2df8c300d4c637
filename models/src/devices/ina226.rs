//! A power monitor with the registers of the TI INA226, on I2C.
//!
//! Conversions come every few milliseconds, so they are worked out when a tick or a transaction needs them, and
//! take no timer.

use alloc::format;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::clocked::{Clocked, Layout, Names, WordPointer};
use crate::quantity::*;
use crate::{
    BusKind, Context, Fields, Input, Link, Model, Number, Setup, Signal, Snapshot, SpinWatch, Stored, Time,
};

const CONFIG: u8 = 0;
const SHUNT: u8 = 1;
const BUS: u8 = 2;
const WATTS: u8 = 3;
const AMPERES: u8 = 4;
const CALIBRATION: u8 = 5;
const MASK: u8 = 6;
const LIMIT: u8 = 7;
const MAKER: u8 = 0xFE;
const DIE: u8 = 0xFF;
const NAMES: Names = &[
    (CONFIG, "CONFIG"),
    (SHUNT, "SHUNT"),
    (BUS, "BUS"),
    (WATTS, "POWER"),
    (AMPERES, "CURRENT"),
    (CALIBRATION, "CALIBRATION"),
    (MASK, "MASK"),
    (LIMIT, "LIMIT"),
    (MAKER, "MAKER"),
    (DIE, "DIE"),
];

const SHUNT_STEP: f64 = 2.5e-6;
const BUS_STEP: f64 = 1.25e-3;
const AVERAGES: [u32; 8] = [1, 4, 16, 64, 128, 256, 512, 1024];
const MICROSECONDS: [u32; 8] = [140, 204, 332, 588, 1100, 2116, 4156, 8244];

const RESET: u16 = 1 << 15;
const USUAL_CONFIG: u16 = 0x4127;
const MEASURES_SHUNT: u16 = 1;
const MEASURES_BUS: u16 = 2;
const CONTINUOUS: u16 = 4;

const WRITABLE_MASK: u16 = 0xFC03;
const ALERTS_WHEN_READY: u16 = 1 << 10;
const PAST_LIMIT: u16 = 1 << 4;
const READY: u16 = 1 << 3;
const OVERFLOW: u16 = 1 << 2;
const ACTIVE_HIGH: u16 = 1 << 1;
const LATCHING: u16 = 1;

pub struct Ina226 {
    shunt: f64,
    noise: f64,
    sources: [Input; 2],

    voltage: Signal,
    current: Signal,
    alert_pin: Signal<bool>,
    shunt_drift: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    registers: [u16; 8],
    pointer: WordPointer,
    /// When the conversion under way ends.
    due: Option<Time>,
    spin: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Ina226 {
    let link = unit.link("port", &[BusKind::I2c], |params, bus| {
        Clocked::read(params, bus.kind, Layout::Registers(NAMES), "0x40")
    });
    [SHUNT, BUS].into_iter().for_each(|register| unit.polls(link, &[register], 2, Duration::ZERO));
    unit.electrical("1 ms", "0 s", "1 mW");
    let p = &mut *unit.params;
    let rail = p.text("rail", "What has a `voltage` and a `current`, such as `eps.out0` or `eps.battery`");
    let monitor = Ina226 {
        shunt: p.quantity("shunt", "10 mohm", RESISTANCE, 1e-6..=1e3, "Its shunt resistor"),
        noise: p.quantity(
            "noise",
            "2.5 uV",
            VOLTAGE,
            0.0..=1.0,
            "Standard deviation across the shunt, with no averaging",
        ),
        sources: [("voltage", VOLTAGE), ("current", CURRENT)].map(|(name, dimension)| {
            unit.optional_input("rail", rail.as_ref().map(|rail| format!("{rail}.{name}")), dimension)
        }),

        voltage: unit.real("voltage", VOLTAGE, "Of the rail; it can be set if there is no `rail`"),
        current: unit.real("current", CURRENT, "Through the shunt; likewise"),
        alert_pin: unit.flag("alert_pin", "The level of ALERT, pulled up"),
        shunt_drift: unit.failure(
            "shunt_drift",
            0.5,
            RATIO,
            "Failure: the shunt's resistance grows by this share",
        ),
        state: State::default(),
    };
    unit.tolerate(monitor.current, 8.0 * monitor.noise / monitor.shunt);
    if rail.is_none() {
        unit.settable(monitor.voltage, 0.0..=100.0);
        unit.settable(monitor.current, -1e4..=1e4);
    }
    monitor
}

impl Ina226 {
    fn get(&self, register: u8) -> u16 {
        self.state.registers[usize::from(register)]
    }

    fn set(&mut self, register: u8, word: u16) {
        self.state.registers[usize::from(register)] = word;
    }

    fn flag(&mut self, bit: u16, is_set: bool) {
        self.set(MASK, self.get(MASK) & !bit | if is_set { bit } else { 0 });
    }

    fn averages(&self) -> u32 {
        AVERAGES[usize::from(self.get(CONFIG) >> 9 & 7)]
    }

    fn cycle(&self) -> Duration {
        let config = self.get(CONFIG);
        let time = |bit, shift: u16| {
            if config & bit == 0 { 0 } else { MICROSECONDS[usize::from(config >> shift & 7)] }
        };
        Duration::from_micros(((time(MEASURES_SHUNT, 3) + time(MEASURES_BUS, 6)) * self.averages()).into())
    }

    fn configure(&mut self, cx: &Context, word: u16) {
        if word & RESET != 0 {
            self.state.registers = [0; 8];
        }
        self.set(CONFIG, if word & RESET != 0 { USUAL_CONFIG } else { word & 0x0FFF | 0x4000 });
        self.state.due = Some(self.cycle()).filter(|cycle| !cycle.is_zero()).map(|cycle| cx.now() + cycle);
        if self.state.due.is_some() {
            self.flag(READY, false);
        }
    }

    fn catch_up(&mut self, cx: &mut Context) {
        if let Some(due) = self.state.due.filter(|&due| due <= cx.now()) {
            let (cycle, late) = (self.cycle().as_nanos() as u64, cx.now().0 - due.0);
            self.convert(cx);
            self.state.due = self.state.due.map(|_| Time(cx.now().0 + cycle - late % cycle));
        }
    }

    fn convert(&mut self, cx: &mut Context) {
        let (config, resistance) = (self.get(CONFIG), self.shunt * (1.0 + cx.get(self.shunt_drift)));
        if config & MEASURES_SHUNT != 0 {
            let noise = self.noise / libm::sqrt(self.averages().into()) * cx.rng().normal();
            self.set(
                SHUNT,
                libm::round((cx.reported(self.current) * resistance + noise) / SHUNT_STEP) as i16 as u16,
            );
        }
        if config & MEASURES_BUS != 0 {
            self.set(BUS, (libm::round(cx.reported(self.voltage) / BUS_STEP) as u16).min(0x7FFF));
        }
        self.calculate();
        self.flag(READY, true);
        self.state.due = self.state.due.filter(|_| config & CONTINUOUS != 0);

        let ([shunt, signed_limit], limit) =
            ([SHUNT, LIMIT].map(|register| self.get(register) as i16), self.get(LIMIT));
        let tests = [
            shunt > signed_limit,
            shunt < signed_limit,
            self.get(BUS) > limit,
            self.get(BUS) < limit,
            self.get(WATTS) > limit,
        ];
        // The highest of the five bits that is set chooses the test.
        let is_past = tests.get(self.get(MASK).leading_zeros() as usize) == Some(&true);
        if is_past || self.get(MASK) & LATCHING == 0 {
            self.flag(PAST_LIMIT, is_past);
        }
    }

    fn calculate(&mut self) {
        let current = i64::from(self.get(SHUNT) as i16) * i64::from(self.get(CALIBRATION)) / 2048;
        let power = current.abs() * i64::from(self.get(BUS)) / 20_000;
        self.flag(OVERFLOW, i16::try_from(current).is_err() || u16::try_from(power).is_err());
        self.set(AMPERES, current.clamp(i16::MIN.into(), i16::MAX.into()) as u16);
        self.set(WATTS, power.min(u16::MAX.into()) as u16);
    }

    fn read(&mut self, cx: &mut Context, register: u8) -> u16 {
        if register == MASK && self.state.due.is_some() && self.state.spin.is_spinning(cx) {
            self.convert(cx);
        }
        let word = match register {
            MAKER => 0x5449,
            DIE => 0x2260,
            _ => self.state.registers.get(usize::from(register)).copied().unwrap_or(0),
        };
        if register == MASK {
            self.flag(if word & LATCHING == 0 { READY } else { READY | PAST_LIMIT }, false);
        }
        word
    }

    fn drive_pin(&self, cx: &mut Context) {
        let mask = self.get(MASK);
        let is_alerting = mask & PAST_LIMIT != 0 || (mask & ALERTS_WHEN_READY != 0 && mask & READY != 0);
        cx.set(self.alert_pin, is_alerting == (mask & ACTIVE_HIGH != 0));
    }
}

impl Model for Ina226 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.step(cx, 0.0);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.configure(cx, RESET);
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state = State::default();
        self.drive_pin(cx);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        for (source, signal) in self.sources.into_iter().zip([self.voltage, self.current]) {
            if cx.is_connected(source) {
                cx.set(signal, cx.read(source));
            }
        }
        self.catch_up(cx);
        self.drive_pin(cx);
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        self.catch_up(cx);
        let word = self.state.pointer.write(written);
        match (self.state.pointer.0, word) {
            (CONFIG, Some(word)) => self.configure(cx, word),
            (CALIBRATION, Some(word)) => {
                self.set(CALIBRATION, word & 0x7FFF);
                self.calculate();
            }
            (MASK, Some(word)) => self.set(MASK, word & WRITABLE_MASK | self.get(MASK) & !WRITABLE_MASK),
            (LIMIT, Some(word)) => self.set(LIMIT, word),
            _ => {}
        }
        if !read.is_empty() {
            WordPointer::fill(read, self.read(cx, self.state.pointer.0));
        }
        self.drive_pin(cx);
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        fields.stored("current", Stored::new(answer, Number::I16Be, SHUNT_STEP / self.shunt), CURRENT);
        fields.stored(
            "voltage",
            Stored::new(answer.get(2..).unwrap_or_default(), Number::U16Be, BUS_STEP),
            VOLTAGE,
        );
    }
}
