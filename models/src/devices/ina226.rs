//! A power monitor with the registers of the TI INA226, on I2C.
//!
//! Conversions come every few milliseconds, so they are worked out when a tick or a transaction needs them, and
//! take no timer.

use alloc::format;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::clocked::{Clocked, Layout, Names, WordPointer};
use crate::quantity::{self, RATIO, RESISTANCE, VOLTAGE};
use crate::{
    BusKind, Context, Fields, Input, Link, Model, Number, Setup, Signal, Snapshot, SpinWatch, Stored, Time,
};

const CONFIGURATION: u8 = 0;
const SHUNT_VOLTAGE: u8 = 1;
const BUS_VOLTAGE: u8 = 2;
const POWER: u8 = 3;
const CURRENT: u8 = 4;
const CALIBRATION: u8 = 5;
const MASK_ENABLE: u8 = 6;
const ALERT_LIMIT: u8 = 7;
const MANUFACTURER_ID: u8 = 0xFE;
const DIE_ID: u8 = 0xFF;
const NAMES: Names = &[
    (CONFIGURATION, "CONFIG"),
    (SHUNT_VOLTAGE, "SHUNT"),
    (BUS_VOLTAGE, "BUS"),
    (POWER, "POWER"),
    (CURRENT, "CURRENT"),
    (CALIBRATION, "CALIBRATION"),
    (MASK_ENABLE, "MASK"),
    (ALERT_LIMIT, "LIMIT"),
    (MANUFACTURER_ID, "MAKER"),
    (DIE_ID, "DIE"),
];

const SHUNT_LSB: f64 = 2.5e-6;
const BUS_LSB: f64 = 1.25e-3;
const AVERAGES: [u32; 8] = [1, 4, 16, 64, 128, 256, 512, 1024];
const CONVERSION_MICROS: [u32; 8] = [140, 204, 332, 588, 1100, 2116, 4156, 8244];

const RST: u16 = 1 << 15;
const DEFAULT_CONFIGURATION: u16 = 0x4127;
const MODE_SHUNT: u16 = 1;
const MODE_BUS: u16 = 2;
const MODE_CONTINUOUS: u16 = 4;

const WRITABLE_MASK: u16 = 0xFC03;
/// Conversion ready: the pin alerts at the end of each conversion.
const CNVR: u16 = 1 << 10;
/// Alert function flag: a result is past the limit.
const AFF: u16 = 1 << 4;
/// Conversion ready flag.
const CVRF: u16 = 1 << 3;
/// Math overflow flag.
const OVF: u16 = 1 << 2;
/// Alert polarity: the pin is active high.
const APOL: u16 = 1 << 1;
/// Alert latch enable.
const LEN: u16 = 1;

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
    conversion_due: Option<Time>,
    spin_watch: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Ina226 {
    let link = unit.link("port", &[BusKind::I2c], |params, bus| {
        Clocked::read(params, bus.kind, Layout::Registers(NAMES), "0x40")
    });
    for register in [SHUNT_VOLTAGE, BUS_VOLTAGE] {
        unit.polls(link, &[register], 2, Duration::ZERO);
    }
    unit.electrical("1 ms", "0 s", "1 mW");
    unit.reports(&["voltage", "current"]);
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
        sources: [("voltage", VOLTAGE), ("current", quantity::CURRENT)].map(|(name, dimension)| {
            unit.optional_input("rail", rail.as_ref().map(|rail| format!("{rail}.{name}")), dimension)
        }),

        voltage: unit.real("voltage", VOLTAGE, "Of the rail; it can be set if there is no `rail`"),
        current: unit.real("current", quantity::CURRENT, "Through the shunt; likewise"),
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
        self.set(MASK_ENABLE, self.get(MASK_ENABLE) & !bit | if is_set { bit } else { 0 });
    }

    fn averages(&self) -> u32 {
        AVERAGES[usize::from(self.get(CONFIGURATION) >> 9 & 7)]
    }

    fn cycle(&self) -> Duration {
        let config = self.get(CONFIGURATION);
        let time = |bit, shift: u16| {
            if config & bit == 0 { 0 } else { CONVERSION_MICROS[usize::from(config >> shift & 7)] }
        };
        Duration::from_micros(((time(MODE_SHUNT, 3) + time(MODE_BUS, 6)) * self.averages()).into())
    }

    fn configure(&mut self, cx: &Context, word: u16) {
        if word & RST != 0 {
            self.state.registers = [0; 8];
        }
        self.set(CONFIGURATION, if word & RST != 0 { DEFAULT_CONFIGURATION } else { word & 0x0FFF | 0x4000 });
        self.state.conversion_due =
            Some(self.cycle()).filter(|cycle| !cycle.is_zero()).map(|cycle| cx.now() + cycle);
        if self.state.conversion_due.is_some() {
            self.flag(CVRF, false);
        }
    }

    fn catch_up(&mut self, cx: &mut Context) {
        if let Some(due) = self.state.conversion_due.filter(|&due| due <= cx.now()) {
            let (cycle, late) = (self.cycle().as_nanos() as u64, cx.now().0 - due.0);
            self.convert(cx);
            self.state.conversion_due =
                self.state.conversion_due.map(|_| Time(cx.now().0 + cycle - late % cycle));
        }
    }

    fn convert(&mut self, cx: &mut Context) {
        let (config, resistance) = (self.get(CONFIGURATION), self.shunt * (1.0 + cx.get(self.shunt_drift)));
        if config & MODE_SHUNT != 0 {
            let noise = self.noise / libm::sqrt(self.averages().into()) * cx.rng().normal();
            self.set(
                SHUNT_VOLTAGE,
                libm::round((cx.reported(self.current) * resistance + noise) / SHUNT_LSB) as i16 as u16,
            );
        }
        if config & MODE_BUS != 0 {
            self.set(BUS_VOLTAGE, (libm::round(cx.reported(self.voltage) / BUS_LSB) as u16).min(0x7FFF));
        }
        self.calculate();
        self.flag(CVRF, true);
        self.state.conversion_due = self.state.conversion_due.filter(|_| config & MODE_CONTINUOUS != 0);

        let ([shunt, signed_limit], limit) =
            ([SHUNT_VOLTAGE, ALERT_LIMIT].map(|register| self.get(register) as i16), self.get(ALERT_LIMIT));
        let tests = [
            shunt > signed_limit,
            shunt < signed_limit,
            self.get(BUS_VOLTAGE) > limit,
            self.get(BUS_VOLTAGE) < limit,
            self.get(POWER) > limit,
        ];
        // The highest of the five bits that is set chooses the test.
        let is_past = tests.get(self.get(MASK_ENABLE).leading_zeros() as usize) == Some(&true);
        if is_past || self.get(MASK_ENABLE) & LEN == 0 {
            self.flag(AFF, is_past);
        }
    }

    fn calculate(&mut self) {
        let current = i64::from(self.get(SHUNT_VOLTAGE) as i16) * i64::from(self.get(CALIBRATION)) / 2048;
        let power = current.abs() * i64::from(self.get(BUS_VOLTAGE)) / 20_000;
        self.flag(OVF, i16::try_from(current).is_err() || u16::try_from(power).is_err());
        self.set(CURRENT, current.clamp(i16::MIN.into(), i16::MAX.into()) as u16);
        self.set(POWER, power.min(u16::MAX.into()) as u16);
    }

    fn read(&mut self, cx: &mut Context, register: u8) -> u16 {
        if register == MASK_ENABLE
            && self.state.conversion_due.is_some()
            && self.state.spin_watch.is_spinning(cx)
        {
            self.convert(cx);
        }
        let word = match register {
            MANUFACTURER_ID => 0x5449,
            DIE_ID => 0x2260,
            _ => self.state.registers.get(usize::from(register)).copied().unwrap_or(0),
        };
        if register == MASK_ENABLE {
            self.flag(if word & LEN == 0 { CVRF } else { CVRF | AFF }, false);
        }
        word
    }

    fn drive_pin(&self, cx: &mut Context) {
        let mask = self.get(MASK_ENABLE);
        let is_alerting = mask & AFF != 0 || (mask & CNVR != 0 && mask & CVRF != 0);
        cx.set(self.alert_pin, is_alerting == (mask & APOL != 0));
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
        self.configure(cx, RST);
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
            (CONFIGURATION, Some(word)) => self.configure(cx, word),
            (CALIBRATION, Some(word)) => {
                self.set(CALIBRATION, word & 0x7FFF);
                self.calculate();
            }
            (MASK_ENABLE, Some(word)) => {
                self.set(MASK_ENABLE, word & WRITABLE_MASK | self.get(MASK_ENABLE) & !WRITABLE_MASK)
            }
            (ALERT_LIMIT, Some(word)) => self.set(ALERT_LIMIT, word),
            _ => {}
        }
        if !read.is_empty() {
            WordPointer::fill(read, self.read(cx, self.state.pointer.0));
        }
        self.drive_pin(cx);
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        fields.stored(
            "current",
            Stored::new(answer, Number::I16Be, SHUNT_LSB / self.shunt),
            quantity::CURRENT,
        );
        fields.stored(
            "voltage",
            Stored::new(answer.get(2..).unwrap_or_default(), Number::U16Be, BUS_LSB),
            VOLTAGE,
        );
    }
}
