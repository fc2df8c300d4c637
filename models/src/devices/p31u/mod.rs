//! A power system with the command set of the GomSpace P31u: on I2C, or as a CSP node on CAN or a UART.
//!
//! ```text
//! solar.power ──► battery ──► out0 … out7 ──► units with `power = "eps.outN"`
//!                    ▲                                      │
//!                    └──── outN.load, one tick later ◄──────┘
//! ```

mod commands;
mod protection;

use alloc::format;
use alloc::sync::Arc;
use core::array::from_fn;
use core::time::Duration;

use commands::{put_words, words};
use protection::{CRITICAL, Cause, I2C};
use serde::{Deserialize, Serialize};

use crate::protocols::clocked::Clocked;
use crate::protocols::csp::{self, Carrier, Csp, Version};
use crate::protocols::p31u::*;
use crate::quantity::*;
use crate::{
    BusKind, Context, Fields, Intent, Link, Model, Params, Setup, Signal, Snapshot, Thermometer, Time, Timer,
};

const EMPTY_VOLTAGE: f64 = 6.0;
const FULL_VOLTAGE: f64 = 8.3;
/// In millivolts: full, safe, critical and normal.
const BATTERY_THRESHOLDS: [u16; 4] = [8300, 7200, 6500, 7400];

/// Byte offsets in the stored configuration.
const CONFIG_HEATER_MODE: usize = 1;
const CONFIG_OUTPUTS: usize = 4;
const CONFIG_SAFE_OUTPUTS: usize = 12;
const CONFIG_ON_DELAYS: usize = 20;
const CONFIG_OFF_DELAYS: usize = 36;
const CONFIG_PANEL_MILLIVOLTS: usize = 52;
const CONFIG_LENGTH: usize = 58;

pub struct P31u {
    /// How it speaks CSP, or `None` on I2C.
    csp: Option<(Carrier, Version)>,
    node: u16,
    rail_voltages: [f64; RAILS],
    capacity: f64,
    efficiency: f64,
    heater_power: f64,
    noise: f64,
    current_limit: f64,
    retry_time: Duration,
    watchdogs: [Duration; 2],
    factory_config: Config,
    initial_charge: f64,
    initial_solar_power: f64,
    switch_timers: [[Timer; 2]; OUTPUTS],

    power_draw: Signal,
    outputs: [Signal<bool>; OUTPUTS],
    loads: [Signal; OUTPUTS],
    currents: [Signal; RAILS],
    voltages: [Signal; RAILS],
    latch_ups: [Signal<u32>; RAILS],
    charge: Signal,
    battery_voltage: Signal,
    battery_current: Signal,
    battery_mode: Signal<u32>,
    solar_power: Signal,
    solar_current: Signal,
    system_current: Signal,
    /// Of the panels' and the loads' side of the battery, so that a power monitor can have either as its rail.
    side_voltages: [Signal; 2],
    temperature: Thermometer,
    boot_count: Signal<u32>,
    fade: Signal,

    state: State,
}

type Config = heapless::Vec<u8, CONFIG_LENGTH>;
type BatteryConfig = [u8; 20];

fn factory_battery_config() -> BatteryConfig {
    let mut config = [0; 20];
    put_words(&mut config, BATTERY_THRESHOLDS);
    config
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    booted_at: Time,
    /// The battery voltage as it was last worked out, to tell when someone else has written it.
    published_voltage: f64,
    boot_cause: u8,
    next_boot_cause: Option<u8>,
    watchdog_kicked_at: [Time; 2],
    watchdog_resets: [u32; 2],
    /// When each output is due to go off, and on.
    switch_at: [[Option<Time>; 2]; OUTPUTS],
    /// When each output that has tripped is tried again.
    retry_at: [Option<Time>; OUTPUTS],
    tracking_mode: u8,
    panel_millivolts: [u16; 3],
    heaters: [bool; 2],
    config: Config,
    battery_config: BatteryConfig,
    /// While a new one awaits confirmation: the stored one, and when the new one came.
    battery_config_trial: Option<(BatteryConfig, Time)>,
    /// The I2C reply that is waiting to be read.
    reply: heapless::Vec<u8, { 2 + HOUSEKEEPING_LENGTH }>,
}

pub fn build(unit: &mut Setup) -> P31u {
    let (mut csp, mut node) = (None, 0);
    let link = unit.link("port", &[BusKind::Can, BusKind::Uart, BusKind::I2c], |params, bus| {
        let carrier = match bus.kind {
            BusKind::I2c => return Clocked::read(params, bus.kind, ON_I2C, "0x02"),
            BusKind::Can => Carrier::Can,
            _ => Carrier::Kiss,
        };
        let version = Version::read(params);
        node = params.integer(
            "address",
            "2",
            0..=u64::from(version.broadcast()) - 1,
            "CSP node, or I2C address",
        ) as u16;
        csp = Some((carrier, version));
        (Arc::new(Csp { carrier, version, port_replies, decode_payload, declare }), Some(node.into()))
    });
    if csp.is_none() {
        unit.polls(link, &[port::HOUSEKEEPING, 0], 2 + HOUSEKEEPING_LENGTH, Duration::ZERO);
    }
    let electrical = unit.electrical("100 ms", "500 us", "0.12 W");
    unit.reports(&[
        "battery.voltage",
        "battery.mode",
        "solar.power",
        "solar.current",
        "system.current",
        "boot_count",
        "temperature",
    ]);
    unit.reports(&OUTPUT_NAMES);
    unit.reports(&CURRENT_NAMES);
    for rail in 0..RAILS {
        unit.reports(&[&format!("out{rail}.latch_ups")]);
    }
    let p = &mut *unit.params;
    let state = State::factory(p);
    let mut watchdog =
        |key, default, doc| Duration::from_secs_f64(p.quantity(key, default, TIME, 0.0..=1e9, doc));
    let eps = P31u {
        csp,
        node,
        watchdogs: [
            watchdog("i2c_watchdog", "0 s", "With no I2C command for this long it resets; 0 is never"),
            watchdog("ground_watchdog", "48 h", "With no kick for this long it resets; 0 is never"),
        ],
        factory_config: state.config.clone(),
        current_limit: p.quantity("current_limit", "2 A", CURRENT, 1e-3..=1e3, "Past this an output trips"),
        retry_time: p.duration("retry_time", "5 s", "And comes on again after this"),
        heater_power: p.quantity("heater_power", "3 W", POWER, 0.0..=1e3, "Of each of its two heaters"),
        noise: p.quantity("noise", "0 mA", CURRENT, 0.0..=1.0, "Of the output currents that it reports"),
        rail_voltages: p.array(
            "output_voltages",
            "[5, 5, 5, 3.3, 3.3, 3.3]",
            VOLTAGE,
            0.5..=50.0,
            "Of outputs 0 to 5",
        ),
        capacity: p.quantity("capacity", "20 Wh", ENERGY, 1.0..=1e9, "Energy in a full battery"),
        efficiency: p.quantity("efficiency", "90 %", RATIO, 0.1..=1.0, "Of the output converters"),
        initial_charge: p.quantity("charge", "80 %", RATIO, 0.0..=1.0, "State of charge at the start"),
        initial_solar_power: p.quantity("solar_power", "3 W", POWER, 0.0..=1e3, "Unless faces charge it"),
        switch_timers: from_fn(|_| [unit.timer(), unit.timer()]),

        power_draw: electrical.power_draw,
        outputs: OUTPUT_NAMES.map(|name| unit.flag(name, "Whether the output is on")),
        loads: OUTPUT_NAMES
            .map(|name| unit.real(&format!("{name}.load"), POWER, "Power that its units draw")),
        currents: CURRENT_NAMES.map(|name| unit.real(name, CURRENT, "Output current")),
        voltages: from_fn(|rail| unit.real(&format!("out{rail}.voltage"), VOLTAGE, "Output voltage")),
        latch_ups: from_fn(|rail| unit.count(&format!("out{rail}.latch_ups"), "Times that it has tripped")),
        battery_current: unit.real("battery.current", CURRENT, "Into the battery"),
        charge: unit.real("battery.charge", RATIO, "State of charge, 0 to 1"),
        battery_voltage: unit.real("battery.voltage", VOLTAGE, "From 6 V empty to 8.3 V full"),
        battery_mode: unit.choice(
            "battery.mode",
            &BATTERY_MODES,
            "From the voltage and the battery configuration",
        ),
        solar_power: unit.real("solar.power", POWER, "Power from the panels"),
        solar_current: unit.real("solar.current", CURRENT, "Current from the panels, at battery voltage"),
        system_current: unit.real("system.current", CURRENT, "Current to all loads, at battery voltage"),
        side_voltages: ["solar.voltage", "system.voltage"]
            .map(|name| unit.real(name, VOLTAGE, "The battery's, for a monitor of that current")),
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        boot_count: unit.count("boot_count", "Boots since the counters were reset"),
        fade: unit.failure(
            "battery_fade",
            0.5,
            RATIO,
            "Failure: the battery has lost this share of its capacity",
        ),
        state,
    };
    if csp.is_some() && !eps.watchdogs[I2C].is_zero() {
        unit.params.reject(
            "i2c_watchdog",
            "nothing on this port could kick it",
            "remove it, or use an I2C port",
        );
    }
    for output in 0..OUTPUTS {
        unit.settable(eps.outputs[output], 0.0..=1.0);
        unit.delayed_sum(eps.loads[output]);
    }
    unit.settable(eps.charge, 0.0..=1.0);
    unit.settable(eps.solar_power, 0.0..=1e3);
    unit.delayed_sum(eps.solar_power);
    eps
}

impl State {
    fn factory(params: &mut Params) -> Self {
        let mut outputs = |key, doc| {
            let listed = params.list(key, "[]", RATIO, 0.0..=7.0, doc);
            if listed.iter().any(|&output| output != libm::floor(output)) {
                params.reject(key, "an output's number is whole", "write it like [0, 3]");
            }
            params.has(key).then(|| from_fn(|output| listed.contains(&(output as f64)).into()))
        };
        let normal: [u8; OUTPUTS] =
            outputs("outputs_on", "Outputs that come on when it boots").unwrap_or_default();
        let safe =
            outputs("outputs_safe", "Those for a low battery; the same unless given").unwrap_or(normal);
        let mut state = Self { config: [0; CONFIG_LENGTH].into(), ..Self::default() };
        // Automatic power-point tracking; manual heater, with limits of 0 and 5 °C.
        state.config[..CONFIG_OUTPUTS].copy_from_slice(&[1, 0, 0, 5]);
        state.config[CONFIG_OUTPUTS..CONFIG_ON_DELAYS].copy_from_slice([normal, safe].as_flattened());
        put_words(&mut state.config[CONFIG_PANEL_MILLIVOLTS..], [3700; 3]);
        state.battery_config = factory_battery_config();
        state
    }
}

impl P31u {
    /// Switches an output, now or after a delay. It replaces only a pending switch in the same direction, so
    /// "on later, off now" cycles the power.
    fn switch(&mut self, cx: &mut Context, output: usize, on: bool, delay_seconds: u16) {
        let (delay, direction) = (Duration::from_secs(delay_seconds.into()), usize::from(on));
        if delay_seconds > 0 {
            self.state.switch_at[output][direction] = Some(cx.now() + delay);
            return cx.after(self.switch_timers[output][direction], delay);
        }
        cx.set(self.outputs[output], on && cx.get(self.battery_mode) != CRITICAL);
        self.state.retry_at[output] = None;
        if self.state.switch_at[output][direction].take().is_some() {
            cx.cancel(self.switch_timers[output][direction]);
        }
    }

    fn publish_battery(&mut self, cx: &mut Context) {
        let voltage = EMPTY_VOLTAGE + (FULL_VOLTAGE - EMPTY_VOLTAGE) * cx.get(self.charge);
        cx.set(self.battery_voltage, voltage);
        self.state.published_voltage = voltage;
        self.follow_battery(cx);
    }
}

impl Model for P31u {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        cx.set(self.charge, self.initial_charge);
        cx.set(self.solar_power, self.initial_solar_power);
        self.temperature.start(cx);
        self.publish_battery(cx);
    }

    fn boot(&mut self, cx: &mut Context) {
        let state = &mut self.state;
        state.booted_at = cx.now();
        state.boot_cause = state.next_boot_cause.take().unwrap_or(Cause::PowerOn as u8);
        state.watchdog_kicked_at[I2C] = cx.now();
        state.tracking_mode = state.config[0];
        state.panel_millivolts = words(&state.config[CONFIG_PANEL_MILLIVOLTS..]);
        cx.set(self.boot_count, cx.get(self.boot_count).wrapping_add(1));

        let delays = [CONFIG_OFF_DELAYS, CONFIG_ON_DELAYS].map(|at| words::<OUTPUTS>(&state.config[at..]));
        self.apply_outputs(cx);
        for output in 0..OUTPUTS {
            for (on, delay) in [false, true].into_iter().zip(delays).filter(|(_, delay)| delay[output] > 0) {
                self.switch(cx, output, on, delay[output]);
            }
        }
    }

    fn halt(&mut self, cx: &mut Context) {
        for output in 0..OUTPUTS {
            self.switch(cx, output, false, 0);
        }
        self.state.heaters = [false; 2];
        self.drop_battery_config_trial();
        self.state.reply.clear();
        self.state.switch_at = Default::default();
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        let loads = self.loads.map(|load| cx.get(load));
        for (rail, voltage) in self.rail_voltages.into_iter().enumerate() {
            let noise = if self.noise > 0.0 { self.noise * cx.rng().normal() } else { 0.0 };
            cx.set_measured(self.currents[rail], loads[rail] / voltage, noise);
            cx.set(self.voltages[rail], if cx.get(self.outputs[rail]) { voltage } else { 0.0 });
        }
        let used = loads.iter().sum::<f64>() / self.efficiency + cx.get(self.power_draw);
        let (gained, capacity) =
            (cx.get(self.solar_power), self.capacity * (1.0 - cx.get(self.fade)).clamp(1e-3, 1.0));
        cx.set(self.charge, (cx.get(self.charge) + (gained - used) * dt / capacity).clamp(0.0, 1.0));
        self.publish_battery(cx);
        let voltage = cx.get(self.battery_voltage);
        cx.set(self.solar_current, gained / voltage);
        cx.set(self.system_current, used / voltage);
        for side in self.side_voltages {
            cx.set(side, voltage);
        }
        let surplus = if cx.get(self.charge) < 1.0 { gained - used } else { 0.0 };
        cx.set(self.battery_current, surplus / voltage);
        if cx.is_running() {
            self.protect(cx);
        }
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        if let Some(csp) = self.csp {
            self.serve_csp(cx, link, csp, frame);
        }
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        self.serve_i2c(cx, written, read);
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        if let [port::HOUSEKEEPING, 0, block @ ..] = answer {
            decode_housekeeping(block, fields);
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if let Some(index) = self.switch_timers.as_flattened().iter().position(|&known| known == timer) {
            self.switch(cx, index / 2, index % 2 == 1, 0);
        }
    }

    fn adopt(&mut self, cx: &mut Context) {
        if !cx.is_running() {
            self.halt(cx);
        }
        let voltage = cx.get(self.battery_voltage);
        if voltage != self.state.published_voltage {
            cx.set(self.charge, ((voltage - EMPTY_VOLTAGE) / (FULL_VOLTAGE - EMPTY_VOLTAGE)).clamp(0.0, 1.0));
        }
        self.publish_battery(cx);
    }

    /// `Intent::Rest` sends nothing, since any of the outputs may be what powers the flight computer.
    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        if intent == Intent::Match {
            let mask =
                self.outputs.iter().rev().fold(0, |mask, &output| mask << 1 | u8::from(cx.get(output)));
            match self.csp {
                Some((carrier, version)) => cx.send(
                    link,
                    &carrier.wrap(version, csp::request(version, self.node, port::SET_OUTPUTS, &[mask])),
                ),
                None => cx.send(link, &[port::SET_OUTPUTS, mask]),
            }
        }
    }

    fn read_real(&self, cx: &mut Context, link: Link, _: Intent, _: bool) {
        if let Some((carrier, version)) = self.csp {
            cx.send(link, &carrier.wrap(version, csp::request(version, self.node, port::HOUSEKEEPING, &[0])));
        }
    }
}
