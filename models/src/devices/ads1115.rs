//! A 16-bit ADC with the registers of the TI ADS1115, on I2C.
//!
//! ```text
//! ain0 … ain3 ──► multiplexer ──► + noise ──► range ──► CONVERSION ──► comparator ──► alert_pin
//! ```

use alloc::format;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::clocked::{Clocked, Layout, Names, WordPointer};
use crate::quantity::{RATIO, VOLTAGE};
use crate::{
    BusKind, Context, Fields, Input, Link, Model, Number, Period, Setup, Signal, Snapshot, SpinWatch, Timer,
};

const CONVERSION: u8 = 0;
const CONFIG: u8 = 1;
const LO_THRESH: u8 = 2;
const HI_THRESH: u8 = 3;
const NAMES: Names =
    &[(CONVERSION, "RESULT"), (CONFIG, "CONFIG"), (LO_THRESH, "LO_THRESH"), (HI_THRESH, "HI_THRESH")];
const RESET_VALUES: [u16; 4] = [0, 0x0583, 0x8000, 0x7FFF];

/// Written, it starts a conversion. Read, it says that none is in progress.
const OS: u16 = 1 << 15;
const MODE_SINGLE_SHOT: u16 = 1 << 8;
const COMP_MODE: u16 = 1 << 4;
const COMP_POL: u16 = 1 << 3;
const COMP_LAT: u16 = 1 << 2;
const COMP_QUE_DISABLE: u16 = 3;

/// For each value of MUX: the positive input, and the negative one if that is not ground.
const MUX_INPUTS: [(usize, Option<usize>); 8] =
    [(0, Some(1)), (0, Some(3)), (1, Some(3)), (2, Some(3)), (0, None), (1, None), (2, None), (3, None)];
const PGA_RANGES: [f64; 8] = [6.144, 4.096, 2.048, 1.024, 0.512, 0.256, 0.256, 0.256];
const DATA_RATES: [f64; 8] = [8.0, 16.0, 32.0, 64.0, 128.0, 250.0, 475.0, 860.0];
const READY_PULSE: Duration = Duration::from_micros(8);
const CHANNELS: [&str; 4] = ["ain0", "ain1", "ain2", "ain3"];

pub struct Ads1115 {
    supply: f64,
    noise: f64,
    sources: [Input; 4],
    conversion: Timer,
    pulse_end: Timer,

    inputs: [Signal; 4],
    alert_pin: Signal<bool>,
    stall: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    registers: [u16; 4],
    pointer: WordPointer,
    is_converting: bool,
    is_alerting: bool,
    /// Results in a row that were past a threshold.
    consecutive_excursions: u16,
    spin_watch: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Ads1115 {
    let link = unit.link("port", &[BusKind::I2c], |params, bus| {
        Clocked::read(params, bus.kind, Layout::PolledRegisters(NAMES), "0x48")
    });
    for channel in 0..4 {
        // One shot against ground, in the widest range and at the fastest rate.
        unit.polls(link, &[CONFIG, 0xC1 | channel << 4, 0xE3], 0, Duration::from_millis(2));
        unit.polls(link, &[CONVERSION], 2, Duration::ZERO);
    }
    unit.electrical("50 us", "0 s", "0.5 mW");
    let p = &mut *unit.params;
    let adc = Ads1115 {
        supply: p.quantity("supply", "3.3 V", VOLTAGE, 2.0..=5.5, "No input reads higher"),
        noise: p.quantity("noise", "30 uV", VOLTAGE, 0.0..=1.0, "Standard deviation at 128 samples a second"),
        sources: CHANNELS
            .map(|key| unit.input(key, "", VOLTAGE, "The signal on this pin, such as `css.voltage`")),
        conversion: unit.timer(),
        pulse_end: unit.timer(),

        inputs: CHANNELS.map(|name| {
            unit.reports(&[name]);
            unit.real(name, VOLTAGE, &format!("On that pin; it can be set if `{name}` is not given"))
        }),
        alert_pin: unit.flag("alert_pin", "The level of ALERT/RDY, pulled up"),
        stall: unit.failure("stall", 1.0, RATIO, "Failure: no conversion ends"),
        state: State::default(),
    };
    for (input, key) in adc.inputs.into_iter().zip(CHANNELS) {
        unit.tolerate(input, 0.02);
        if !unit.params.has(key) {
            unit.settable(input, -10.0..=10.0);
        }
    }
    adc
}

impl Ads1115 {
    fn config(&self) -> u16 {
        self.state.registers[usize::from(CONFIG)]
    }

    fn setting<T: Copy>(&self, table: [T; 8], shift: u16) -> T {
        table[usize::from(self.config() >> shift & 7)]
    }

    /// Whether the thresholds' sign bits make ALERT/RDY signal each finished conversion.
    fn is_ready_pin_mode(&self) -> bool {
        let [.., low, high] = self.state.registers.map(|word| word as i16);
        high < 0 && low >= 0
    }

    fn configure(&mut self, cx: &mut Context, word: u16) {
        let is_shot_under_way = self.state.is_converting && self.config() & word & MODE_SINGLE_SHOT != 0;
        self.state.registers[usize::from(CONFIG)] = word & !OS;
        let period = Period::from_hertz(self.setting(DATA_RATES, 5));
        match (word & MODE_SINGLE_SHOT == 0, word & OS != 0) {
            _ if is_shot_under_way => return,
            (true, _) => cx.every(self.conversion, period),
            (false, true) => cx.after(self.conversion, period.times(1)),
            (false, false) => cx.cancel(self.conversion),
        }
        self.state.is_converting = word & MODE_SINGLE_SHOT == 0 || word & OS != 0;
        self.state.is_alerting &= !self.is_ready_pin_mode();
    }

    fn convert(&mut self, cx: &mut Context) {
        if cx.get(self.stall) != 0.0 {
            return;
        }
        let pin = |index: usize| cx.reported(self.inputs[index]).clamp(-0.3, self.supply + 0.3);
        let (positive, negative) = self.setting(MUX_INPUTS, 12);
        let volts = pin(positive) - negative.map_or(0.0, pin);
        let noise = self.noise * libm::sqrt(self.setting(DATA_RATES, 5) / 128.0) * cx.rng().normal();
        let counts = libm::round((volts + noise) / self.setting(PGA_RANGES, 9) * 32768.0) as i16;
        self.state.registers[usize::from(CONVERSION)] = counts as u16;
        self.state.is_converting = self.config() & MODE_SINGLE_SHOT == 0;
        if !self.is_ready_pin_mode() {
            return self.compare(counts);
        }
        self.state.is_alerting = true;
        if self.state.is_converting {
            cx.after(self.pulse_end, READY_PULSE);
        }
    }

    fn compare(&mut self, counts: i16) {
        let (config, [.., low, high]) = (self.config(), self.state.registers.map(|word| word as i16));
        let is_outside = counts > high || (config & COMP_MODE != 0 && counts < low);
        self.state.consecutive_excursions =
            if is_outside { self.state.consecutive_excursions.saturating_add(1) } else { 0 };
        if self.state.consecutive_excursions >= 1 << (config & 3) {
            self.state.is_alerting = true;
        } else if config & COMP_LAT == 0 && (config & COMP_MODE != 0 || counts < low) {
            self.state.is_alerting = false;
        }
    }

    fn drive_pin(&self, cx: &mut Context) {
        let is_released = self.config() & 3 == COMP_QUE_DISABLE;
        cx.set(self.alert_pin, is_released || self.state.is_alerting == (self.config() & COMP_POL != 0));
    }
}

impl Model for Ads1115 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.halt(cx);
        self.step(cx, 0.0);
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state = State { registers: RESET_VALUES, ..State::default() };
        self.drive_pin(cx);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        for (source, input) in self.sources.into_iter().zip(self.inputs) {
            if cx.is_connected(source) {
                cx.set(input, cx.read(source));
            }
        }
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        let word = self.state.pointer.write(written);
        let register = self.state.pointer.0 & 3;
        match (register, word) {
            (CONFIG, Some(word)) => self.configure(cx, word),
            (LO_THRESH | HI_THRESH, Some(word)) => self.state.registers[usize::from(register)] = word,
            _ => {}
        }
        if register == CONFIG
            && !read.is_empty()
            && self.state.is_converting
            && self.state.spin_watch.is_spinning(cx)
        {
            self.convert(cx);
        }
        if register == CONVERSION && !read.is_empty() && self.config() & COMP_LAT != 0 {
            self.state.is_alerting = false;
        }
        let idle = if register == CONFIG && !self.state.is_converting { OS } else { 0 };
        WordPointer::fill(read, self.state.registers[usize::from(register)] | idle);
        self.drive_pin(cx);
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if timer == self.pulse_end {
            self.state.is_alerting = false;
        } else if self.state.is_converting {
            self.convert(cx);
        }
        // Retries a stalled conversion, so that it ends once the fault is cleared.
        if self.state.is_converting && self.config() & MODE_SINGLE_SHOT != 0 && timer == self.conversion {
            cx.after(timer, Period::from_hertz(self.setting(DATA_RATES, 5)).times(1));
        }
        self.drive_pin(cx);
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        fields.stored_row(&CHANNELS, answer, Number::I16Be, PGA_RANGES[0] / 32768.0, VOLTAGE);
    }
}
