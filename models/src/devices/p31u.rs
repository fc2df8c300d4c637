//! A power system with the command set of the GomSpace P31u, as a CSP node on CAN.
//!
//! ```text
//! solar.power ──► battery ──► out0 … out7 ──► units with `power = "eps.outN"`
//!                    ▲                                      │
//!                    └──── outN.load, one tick later ◄──────┘
//! ```

use alloc::format;
use alloc::sync::Arc;
use core::array::from_fn;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::csp::services::{self, Node, Served};
use crate::protocols::csp::{self, CspOnCan, Packet, Version};
use crate::protocols::p31u::*;
use crate::quantity::*;
use crate::{
    BusKind, Context, Frame, Intent, Link, Model, Setup, Signal, Snapshot, Thermometer, Time, Timer,
};

const IDENTITY: [&str; 5] = ["nanopower", "P31u", "1.0", "Jan  1 2020", "00:00:00"];
const GROUND_WATCHDOG: Duration = Duration::from_secs(48 * 3600);
const HARD_RESET_TIME: Duration = Duration::from_millis(400);
const EMPTY_VOLTAGE: f64 = 6.0;
const FULL_VOLTAGE: f64 = 8.3;
const RESET_COUNTERS_KEY: u8 = 0x42;
const KICK_WATCHDOG_KEY: u8 = 0x78;
const CAUSE_HARD_RESET: u8 = 3;
const CAUSE_SOFT_RESET: u8 = 4;
const CAUSE_POWER_ON: u8 = 7;

/// Byte offsets in the stored configuration.
const CONFIG_OUTPUTS: usize = 4;
const CONFIG_ON_DELAYS: usize = 20;
const CONFIG_OFF_DELAYS: usize = 36;
const CONFIG_PANEL_MILLIVOLTS: usize = 52;
const CONFIG_LENGTH: usize = 58;

pub struct P31u {
    version: Version,
    node: u16,
    rail_voltages: [f64; RAILS],
    capacity: f64,
    efficiency: f64,
    initial_charge: f64,
    initial_solar_power: f64,
    switch_timers: [[Timer; 2]; OUTPUTS],

    power_draw: Signal,
    outputs: [Signal<bool>; OUTPUTS],
    loads: [Signal; OUTPUTS],
    currents: [Signal; RAILS],
    charge: Signal,
    battery_voltage: Signal,
    battery_mode: Signal<u32>,
    solar_power: Signal,
    solar_current: Signal,
    system_current: Signal,
    temperature: Thermometer,
    boot_count: Signal<u32>,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    booted_at: Time,
    /// The battery voltage as it was last worked out, to tell when someone else has written it.
    voltage: f64,
    boot_cause: u8,
    next_boot_cause: Option<u8>,
    watchdog_kicked_at: Time,
    /// When each output is due to go off, and on.
    switch_at: [[Option<Time>; 2]; OUTPUTS],
    tracking_mode: u8,
    panel_millivolts: [u16; 3],
    heaters: [bool; 2],
    config: heapless::Vec<u8, CONFIG_LENGTH>,
    battery_config: [u8; 20],
}

pub fn build(unit: &mut Setup) -> P31u {
    let (mut version, mut node) = (Version::V1, 0);
    unit.link("port", &[BusKind::Can], |params, _| {
        version = Version::read(params);
        node = params.integer("address", "2", 0..=u64::from(version.broadcast()) - 1, "CSP node") as u16;
        (Arc::new(CspOnCan { version, port_replies, decode_payload }), Some(node.into()))
    });
    let electrical = unit.electrical("100 ms", "500 us", "0.12 W");
    let p = &mut *unit.params;
    let on_at_boot = p.list("outputs_on", "[]", RATIO, 0.0..=7.0, "Outputs that come on when it boots");
    if on_at_boot.iter().any(|&output| output != libm::floor(output)) {
        p.reject("outputs_on", "an output's number is whole", "write it like [0, 3]");
    }
    let eps = P31u {
        version,
        node,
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
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        boot_count: unit.count("boot_count", "Boots since the counters were reset"),
        state: State::factory(from_fn(|output| on_at_boot.contains(&(output as f64)))),
    };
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
    fn factory(on_at_boot: [bool; OUTPUTS]) -> Self {
        let mut state = Self { config: [0; CONFIG_LENGTH].into(), ..Self::default() };
        // Automatic power-point tracking; manual heater, with limits of 0 and 5 °C.
        state.config[..CONFIG_OUTPUTS].copy_from_slice(&[1, 0, 0, 5]);
        state.config[CONFIG_OUTPUTS..][..OUTPUTS].copy_from_slice(&on_at_boot.map(u8::from));
        put_words(&mut state.config[CONFIG_PANEL_MILLIVOLTS..], [3700; 3]);
        put_words(&mut state.battery_config, [8300, 7200, 6500, 7400]);
        state
    }
}

fn words<const N: usize>(bytes: &[u8]) -> [u16; N] {
    from_fn(|index| u16::from_be_bytes([bytes[2 * index], bytes[2 * index + 1]]))
}

fn put_words<const N: usize>(bytes: &mut [u8], words: [u16; N]) {
    bytes[..2 * N].copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
}

fn thousandths(value: f64) -> u16 {
    libm::round(value * 1000.0) as u16
}

impl P31u {
    /// An order with no delay takes the place of any that are waiting.
    fn switch(&mut self, cx: &mut Context, output: usize, on: bool, delay_seconds: u16) {
        if delay_seconds > 0 {
            let delay = Duration::from_secs(delay_seconds.into());
            self.state.switch_at[output][usize::from(on)] = Some(cx.now() + delay);
            return cx.after(self.switch_timers[output][usize::from(on)], delay);
        }
        cx.set(self.outputs[output], on);
        for (due, timer) in self.state.switch_at[output].iter_mut().zip(self.switch_timers[output]) {
            if due.take().is_some() {
                cx.cancel(timer);
            }
        }
    }

    /// Carries out a command, and returns whether `reply` is to be sent. A malformed one is ignored.
    fn execute(&mut self, cx: &mut Context, number: u8, request: &[u8], reply: &mut Frame) -> bool {
        match (number, request) {
            (port::HOUSEKEEPING, &[part @ 0..=4]) => {
                reply.put(&self.housekeeping(cx)[HOUSEKEEPING_PARTS[usize::from(part)].clone()]);
            }
            (port::SET_OUTPUTS, &[mask]) => {
                (0..OUTPUTS).for_each(|output| self.switch(cx, output, mask >> output & 1 == 1, 0));
            }
            (port::SET_OUTPUT, &[output @ 0..8, on, high, low]) => {
                self.switch(cx, output.into(), on != 0, i16::from_be_bytes([high, low]).max(0) as u16);
            }
            (port::SET_PANEL_VOLTAGES, [_, _, _, _, _, _]) => self.state.panel_millivolts = words(request),
            (port::SET_TRACKING, &[mode @ 0..=2]) => self.state.tracking_mode = mode,
            (port::HEATER, [] | [0, 0..=2, _]) => {
                match *request {
                    [0, heater @ 0..=1, on] => self.state.heaters[usize::from(heater)] = on != 0,
                    [0, 2, on] => self.state.heaters = [on != 0; 2],
                    _ => {}
                }
                reply.put(&self.state.heaters.map(u8::from));
            }
            (port::RESET_COUNTERS, [RESET_COUNTERS_KEY]) => cx.set(self.boot_count, 0),
            (port::KICK_WATCHDOG, [KICK_WATCHDOG_KEY]) => self.state.watchdog_kicked_at = cx.now(),
            (port::GET_CONFIG, _) => _ = reply.put(&self.state.config),
            (port::SET_CONFIG, _) if request.len() == CONFIG_LENGTH => {
                self.state.config.copy_from_slice(request)
            }
            (port::GET_BATTERY_CONFIG, _) => _ = reply.put(&self.state.battery_config),
            (port::SET_BATTERY_CONFIG, _) => {
                self.state.battery_config = request.try_into().unwrap_or(self.state.battery_config);
            }
            (port::HARD_RESET, [] | [_]) => {
                self.state.next_boot_cause = Some(CAUSE_HARD_RESET);
                cx.reboot(Some(HARD_RESET_TIME));
            }
            _ => {}
        }
        !reply.is_empty()
    }

    fn housekeeping(&self, cx: &Context) -> [u8; HOUSEKEEPING_LENGTH] {
        let state = &self.state;
        let reading = |signal| thousandths(cx.reported(signal));
        let seconds_to = |on: usize| {
            state
                .switch_at
                .map(|due| due[on].map_or(0, |due| libm::ceil((due - cx.now()).as_secs_f64()) as u16))
        };
        let panel_milliwatts = cx.reported(self.solar_power) * 1000.0 / 3.0;
        let panel_currents =
            state.panel_millivolts.map(|millivolts| thousandths(panel_milliwatts / f64::from(millivolts)));
        let watchdog_seconds = (state.watchdog_kicked_at + GROUND_WATCHDOG - cx.now()).as_secs() as u32;

        let mut block = [0; HOUSEKEEPING_LENGTH];
        put_words(&mut block[at::PANEL_MILLIVOLTS..], state.panel_millivolts);
        put_words(&mut block[at::BATTERY_MILLIVOLTS..], [reading(self.battery_voltage)]);
        put_words(&mut block[at::PANEL_MILLIAMPS..], panel_currents);
        put_words(&mut block[at::SOLAR_MILLIAMPS..], [reading(self.solar_current)]);
        put_words(&mut block[at::SYSTEM_MILLIAMPS..], [reading(self.system_current)]);
        put_words(&mut block[at::OUTPUT_MILLIAMPS..], self.currents.map(reading));
        block[at::OUTPUT_STATES..][..OUTPUTS]
            .copy_from_slice(&self.outputs.map(|output| cx.reported(output).into()));
        put_words(&mut block[at::SECONDS_TO_ON..], seconds_to(1));
        put_words(&mut block[at::SECONDS_TO_OFF..], seconds_to(0));
        block[at::GROUND_WATCHDOG_SECONDS..][..4].copy_from_slice(&watchdog_seconds.to_be_bytes());
        block[at::BOOT_COUNT..][..4].copy_from_slice(&cx.reported(self.boot_count).to_be_bytes());
        put_words(
            &mut block[at::TEMPERATURES..],
            [libm::round(cx.reported(self.temperature.signal)) as i16 as u16; 6],
        );
        block[at::BOOT_CAUSE] = state.boot_cause;
        block[at::BATTERY_MODE] = cx.reported(self.battery_mode) as u8;
        block[at::TRACKING_MODE] = state.tracking_mode;
        block
    }

    fn publish_battery(&mut self, cx: &mut Context) {
        let voltage = EMPTY_VOLTAGE + (FULL_VOLTAGE - EMPTY_VOLTAGE) * cx.get(self.charge);
        cx.set(self.battery_voltage, voltage);
        self.state.voltage = voltage;
        let [full, safe, critical] = words(&self.state.battery_config);
        let thresholds_passed =
            [critical, safe, full].into_iter().filter(|&level| thousandths(voltage) >= level);
        cx.set(self.battery_mode, 1 + thresholds_passed.count() as u32);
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
        state.boot_cause = state.next_boot_cause.take().unwrap_or(CAUSE_POWER_ON);
        state.tracking_mode = state.config[0];
        state.panel_millivolts = words(&state.config[CONFIG_PANEL_MILLIVOLTS..]);
        cx.set(self.boot_count, cx.get(self.boot_count).wrapping_add(1));

        let delays = [CONFIG_OFF_DELAYS, CONFIG_ON_DELAYS].map(|at| words::<OUTPUTS>(&state.config[at..]));
        for output in 0..OUTPUTS {
            self.switch(cx, output, self.state.config[CONFIG_OUTPUTS + output] != 0, 0);
            for (on, delay) in [false, true].into_iter().zip(delays).filter(|(_, delay)| delay[output] > 0) {
                self.switch(cx, output, on, delay[output]);
            }
        }
    }

    fn halt(&mut self, cx: &mut Context) {
        (0..OUTPUTS).for_each(|output| self.switch(cx, output, false, 0));
        self.state.heaters = [false; 2];
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        let loads = self.loads.map(|load| cx.get(load));
        for (rail, voltage) in self.rail_voltages.into_iter().enumerate() {
            cx.set(self.currents[rail], loads[rail] / voltage);
        }
        let used = loads.iter().sum::<f64>() / self.efficiency + cx.get(self.power_draw);
        let gained = cx.get(self.solar_power);
        cx.set(self.charge, (cx.get(self.charge) + (gained - used) * dt / self.capacity).clamp(0.0, 1.0));
        self.publish_battery(cx);
        let voltage = cx.get(self.battery_voltage);
        cx.set(self.solar_current, gained / voltage);
        cx.set(self.system_current, used / voltage);
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        let Some(request) = Packet::parse(self.version, frame).filter(Packet::is_plain) else { return };
        let uptime_seconds = (cx.now() - self.state.booted_at).as_secs() as u32;
        let node = Node { identity: IDENTITY, free_memory: 2048, free_buffers: 8, uptime_seconds };
        let (number, mut payload) = (request.header.destination_port, Frame::new());
        let replies = match services::serve(&node, number, request.payload, &mut payload) {
            Some(Served::Replied) => true,
            Some(Served::Reboot) => {
                self.state.next_boot_cause = Some(CAUSE_SOFT_RESET);
                return cx.reboot(None);
            }
            None => self.execute(cx, number, request.payload, &mut payload),
        };
        if replies {
            cx.reply(link, &request.reply(self.node, &payload));
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if let Some(index) = self.switch_timers.as_flattened().iter().position(|&known| known == timer) {
            let (output, on) = (index / 2, index % 2);
            self.state.switch_at[output][on] = None;
            cx.set(self.outputs[output], on == 1);
        }
    }

    fn adopt(&mut self, cx: &mut Context) {
        if !cx.is_running() {
            self.halt(cx);
        }
        let voltage = cx.get(self.battery_voltage);
        if voltage != self.state.voltage {
            cx.set(self.charge, ((voltage - EMPTY_VOLTAGE) / (FULL_VOLTAGE - EMPTY_VOLTAGE)).clamp(0.0, 1.0));
        }
        self.publish_battery(cx);
    }

    /// It has no command for resting: any of its outputs may be what powers the flight computer.
    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        if intent == Intent::Match {
            let mask =
                self.outputs.iter().rev().fold(0, |mask, &output| mask << 1 | u8::from(cx.get(output)));
            cx.send(link, &csp::request(self.version, self.node, port::SET_OUTPUTS, &[mask]));
        }
    }
}
