//! A GNSS receiver that speaks NMEA and UBX as a u-blox does, with no limit on speed or height.
//!
//! ```text
//! plant, carried on from the last tick ──► + noise ──► solution ──► the messages that are on, at each epoch
//!                                 GPS time ──► pps, on each second
//! ```

mod config;
mod keys;
mod layers;
mod legacy;
mod messages;
mod outputs;

use alloc::format;
use alloc::sync::Arc;
use core::f64::consts::{FRAC_PI_2, PI};
use core::time::Duration;

use config::Config;
use glam::DVec3;
use keys::*;
use layers::Layers;
use messages::Solution;
use outputs::{NMEA_CLASS, OUTPUTS};
use serde::{Deserialize, Serialize};

use crate::plant::{calendar, earth};
use crate::protocols::nmea;
use crate::protocols::ubx::*;
use crate::quantity::*;
use crate::schema::{OldState, Value};
use crate::suggest::advice;
use crate::{
    Bus, BusKind, Context, Frame, Input, Link, Model, Params, Pulse, Setup, Signal, Snapshot, Time, Timer,
};

const DEFAULT_MESSAGES: [&str; 6] = ["RMC", "VTG", "GGA", "GSA", "GSV", "GLL"];
/// Software, hardware and one extension, each in a field of this width.
const VERSION: [(&str, usize); 3] = [("flatbridge 1", 30), ("00190000", 10), ("PROTVER=27.00", 30)];
/// Modes of CFG-RST.
const REBOOTS: [u8; 3] = [0, 1, 4];
const RESTART_GNSS: u8 = 2;
const STOP_GNSS: u8 = 8;
const START_GNSS: u8 = 9;
/// RXM, UPD, AID, TIM, MGA and LOG: power saving, backups, assistance and logging.
const COMMAND_CLASSES: [u8; 6] = [0x02, 0x09, 0x0B, 0x0D, 0x13, 0x21];
const PULSE_WIDTH: Duration = Duration::from_millis(100);
/// Timers are rounded, so a time this near a boundary is on it.
const BOUNDARY_TOLERANCE: f64 = 1e-5;

pub struct Gnss {
    link: Link,
    defaults: Defaults,
    cold_start: Duration,
    hot_start: Duration,
    noise: [f64; 2],
    site: DVec3,
    utc: Input,
    true_position: [Input; 3],
    true_velocity: [Input; 3],
    epoch_timer: Timer,
    second_timer: Timer,
    pulse_end: Timer,

    has_fix: Signal<bool>,
    pps: Signal<bool>,
    position: [Signal; 3],
    velocity: [Signal; 3],
    geodetic: [Signal; 3],
    jamming: Signal,
    clock_error: Signal,

    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    layers: Layers,
    booted_at: Time,
    stepped_at: Time,
    fix_at: Time,
    /// Whether it has had a fix since it last started cold, and whether the next boot keeps that.
    has_ephemeris: bool,
    is_next_start_hot: bool,
    /// The Earth-fixed velocity at the last step, and its change per second.
    velocity: DVec3,
    acceleration: DVec3,
}

pub fn build(unit: &mut Setup) -> Gnss {
    let link = unit.link("port", &[BusKind::Uart], |_, _| (Arc::new(Ublox), None));
    unit.electrical("500 ms", "2 ms", "0.15 W");
    unit.reports(&["has_fix", "position", "velocity", "latitude", "longitude", "altitude"]);
    let bus = unit.bus(link).unwrap_or(Bus::new(BusKind::Uart, 9600));
    let p = &mut *unit.params;
    let period =
        p.period("rate", "1 Hz", 0.1..=1e3 / f64::from(MIN_PERIOD_MS), "Epochs, until it is configured");
    let period_ms = libm::round(period.seconds() * 1e3) as u16;
    let defaults = Defaults { is_sent: read_messages(p), period_ms, bus };
    let site = [
        p.quantity(
            "latitude",
            "0 deg",
            ANGLE,
            -FRAC_PI_2..=FRAC_PI_2,
            "Where it stands if the plant has no orbit",
        ),
        p.quantity("longitude", "0 deg", ANGLE, -PI..=PI, "Likewise"),
        p.quantity("altitude", "0 m", LENGTH, -1e4..=2e6, "Likewise"),
    ];
    let receiver = Gnss {
        link,
        defaults,
        site: earth::from_geodetic(site),
        cold_start: p.duration("cold_start", "30 s", "Time to first fix, after power comes on"),
        hot_start: p.duration("hot_start", "2 s", "And after a hot reset or jamming"),
        noise: [
            p.quantity("noise", "2 m", LENGTH, 0.0..=1e4, "Standard deviation on each axis"),
            p.quantity("velocity_noise", "0.05 m/s", SPEED, 0.0..=1e3, "Likewise"),
        ],
        utc: unit.plant_input("utc", TIME),
        true_position: unit.plant_vector("fixed_position", LENGTH),
        true_velocity: unit.plant_vector("fixed_velocity", SPEED),
        epoch_timer: unit.timer(),
        second_timer: unit.timer(),
        pulse_end: unit.timer(),

        has_fix: unit.flag("has_fix", "Whether it knows its place and the time"),
        pps: unit.flag("pps", "High for 100 ms from each second, while it has a fix"),
        position: unit.vector("position", LENGTH, "Earth-fixed, at the last epoch"),
        velocity: unit.vector("velocity", SPEED, "Earth-fixed, at the last epoch"),
        geodetic: [
            unit.real("latitude", ANGLE, "At the last epoch"),
            unit.real("longitude", ANGLE, "At the last epoch"),
            unit.real("altitude", LENGTH, "Above the ellipsoid, at the last epoch"),
        ],
        jamming: unit.failure("jamming", 1.0, RATIO, "Failure: it loses its fix"),
        clock_error: unit.failure(
            "clock_error",
            1.0,
            TIME,
            "Failure: the time in its messages is off by this",
        ),
        state: State {
            layers: Layers::default(),
            booted_at: Time::ZERO,
            stepped_at: Time::ZERO,
            fix_at: Time::ZERO,
            has_ephemeris: false,
            is_next_start_hot: false,
            velocity: DVec3::ZERO,
            acceleration: DVec3::ZERO,
        },
    };
    unit.streams(link, "rate", receiver.bytes_per_epoch(), period);
    for &axis in receiver.position.iter().chain(&receiver.geodetic[2..]) {
        unit.tolerate(axis, 8.0 * receiver.noise[0]);
    }
    for &axis in &receiver.velocity {
        unit.tolerate(axis, 8.0 * receiver.noise[1]);
    }
    for &angle in &receiver.geodetic[..2] {
        unit.tolerate(angle, 16.0 * receiver.noise[0] / earth::RADIUS);
    }
    receiver
}

fn read_messages(params: &mut Params) -> [bool; OUTPUTS.len()] {
    let names = params.texts(
        "messages",
        "What it sends until it is configured; RMC, VTG, GGA, GSA, GSV and GLL unless given",
    );
    let is_named = |name: &str, typed: &str| typed.replace('_', "-").eq_ignore_ascii_case(name);
    if let Some(unknown) = names.iter().find(|typed| !OUTPUTS.iter().any(|output| is_named(output.1, typed)))
    {
        params.reject(
            "messages",
            format!("it has no message `{unknown}`"),
            advice(unknown, OUTPUTS.map(|output| output.1)),
        );
    }
    OUTPUTS.map(|(_, name, _)| match params.has("messages") {
        true => names.iter().any(|typed| is_named(name, typed)),
        false => DEFAULT_MESSAGES.contains(&name),
    })
}

impl Gnss {
    fn bytes_per_epoch(&self) -> usize {
        let (position, velocity) = (DVec3::X * 7e6, DVec3::Y * 7e3);
        let in_orbit = Solution {
            has_fix: true,
            is_jammed: false,
            first_fix_ms: 0,
            uptime_ms: 0,
            utc_ms: 0,
            week: 0,
            week_ms: 0,
            position,
            velocity,
            geodetic: earth::geodetic(position),
            accuracy: self.noise,
        };
        let mut bytes = 0;
        for (output, _) in OUTPUTS.iter().zip(self.defaults.is_sent).filter(|output| output.1) {
            in_orbit.emit(output.0, &mut |frame| bytes += frame.len());
        }
        bytes
    }

    fn since_step(&self, cx: &Context) -> f64 {
        (cx.now() - self.state.stepped_at).as_secs_f64()
    }

    fn utc(&self, cx: &Context) -> f64 {
        cx.read(self.utc) + self.since_step(cx)
    }

    /// Fires `timer` at the next whole multiple of `period` in the GPS week.
    fn arm_aligned(&self, cx: &mut Context, timer: Timer, period: f64) {
        let (_, seconds) = calendar::gps_time(self.utc(cx), calendar::leap_seconds(self.utc(cx)));
        let next = (libm::floor((seconds + BOUNDARY_TOLERANCE) / period) + 1.0) * period;
        cx.after(
            timer,
            Duration::try_from_secs_f64(libm::round((next - seconds) * 1e6) / 1e6).unwrap_or(PULSE_WIDTH),
        );
    }

    fn schedule_epoch(&self, cx: &mut Context) {
        self.arm_aligned(
            cx,
            self.epoch_timer,
            f64::from(self.state.layers.running.epoch_ms(&self.defaults)) / 1e3,
        );
    }

    fn solve(&self, cx: &mut Context) -> Solution {
        let (dt, State { velocity, acceleration, .. }) = (self.since_step(cx), &self.state);
        let start = Some(cx.read_vector(self.true_position))
            .filter(|&position| position != DVec3::ZERO)
            .unwrap_or(self.site);
        let truths = [start + (*velocity + *acceleration * (dt / 2.0)) * dt, *velocity + *acceleration * dt];
        let errors = self.noise.map(|noise| cx.rng().normal_vector() * noise);
        let mut measure = |signals: [Signal; 3], truth: DVec3, error: DVec3| {
            DVec3::from([0, 1, 2].map(|axis| cx.measure(signals[axis], truth[axis], error[axis])))
        };
        let (position, velocity) =
            (measure(self.position, truths[0], errors[0]), measure(self.velocity, truths[1], errors[1]));
        let [place, seen] = [truths[0], position].map(|position| DVec3::from(earth::geodetic(position)));
        let geodetic = measure(self.geodetic, place, seen - place);

        let (has_fix, utc) = (cx.reported(self.has_fix), self.utc(cx) + cx.get(self.clock_error));
        let utc_ms = libm::round(utc.clamp(*calendar::ERA.start(), *calendar::ERA.end()) * 1e3);
        let (week, seconds) = calendar::gps_time(utc_ms / 1e3, calendar::leap_seconds(utc_ms / 1e3));
        let if_fixed = |vector| if has_fix { vector } else { DVec3::ZERO };
        let since_boot = |time: Time| (time - self.state.booted_at).as_millis() as u32;
        Solution {
            has_fix,
            is_jammed: cx.get(self.jamming) != 0.0,
            first_fix_ms: since_boot(self.state.fix_at),
            uptime_ms: since_boot(cx.now()),
            utc_ms: utc_ms as u64,
            week: week as u16,
            week_ms: libm::round(seconds * 1e3) as u32,
            position: if_fixed(position),
            velocity: if_fixed(velocity),
            geodetic: if_fixed(geodetic).into(),
            accuracy: if has_fix { self.noise.map(|noise| 2.0 * noise) } else { [1e6; 2] },
        }
    }

    fn update_fix(&mut self, cx: &mut Context) {
        if cx.get(self.jamming) != 0.0 {
            self.state.fix_at = self.state.fix_at.max(cx.now() + self.hot_start + Duration::from_nanos(1));
        }
        cx.set(self.has_fix, cx.is_running() && cx.now() >= self.state.fix_at);
        self.state.has_ephemeris |= cx.get(self.has_fix);
    }

    fn setting(&self, key: u32) -> u64 {
        self.state.layers.running.get(&self.defaults, key)
    }

    fn is_protocol_on(&self, id: Id) -> bool {
        self.setting(if id[0] == NMEA_CLASS { UART1OUTPROT_NMEA } else { UART1OUTPROT_UBX }) != 0
    }

    fn send_epoch(&mut self, cx: &mut Context) {
        let solution = self.solve(cx);
        let epoch = solution.week_ms / self.state.layers.running.epoch_ms(&self.defaults);
        for (id, _, key) in OUTPUTS {
            if epoch.checked_rem(self.setting(key) as u32) == Some(0) && self.is_protocol_on(id) {
                solution.emit(id, &mut |frame| cx.send(self.link, frame));
            }
        }
    }

    fn reply(&self, cx: &mut Context, id: Id, payload: &[u8]) {
        if self.is_protocol_on(id) {
            cx.reply(self.link, &message(id, payload));
        }
    }

    fn answer_poll(&self, cx: &mut Context, id: Id) {
        let solution = self.solve(cx);
        if !outputs::is_simulated(id) {
            cx.report_unmodelled("a poll of message", Some(u16::from_be_bytes(id).into()));
        } else if self.is_protocol_on(id) {
            solution.emit(id, &mut |frame| cx.reply(self.link, frame));
        }
    }

    /// Carries out a message of the CFG class, and acknowledges or refuses it.
    fn configure(&mut self, cx: &mut Context, id: Id, payload: &[u8]) {
        let (before, mut answer) = (self.state.layers.running.clone(), Frame::new());
        if self.state.layers.execute(cx, &self.defaults, id, payload, &mut answer).is_none() {
            return self.reply(cx, ACK_NAK, &id);
        }
        if !answer.is_empty() {
            self.reply(cx, id, &answer);
        }
        self.schedule_epoch(cx);
        self.reply(cx, ACK_ACK, &id);
        self.follow_settings(cx, &before);
    }

    fn follow_settings(&self, cx: &mut Context, before: &Config) {
        self.state.layers.running.report_unmodelled(cx, before);
        if self.setting(UART1_BAUDRATE) != before.get(&self.defaults, UART1_BAUDRATE) {
            cx.set_baud(self.setting(UART1_BAUDRATE) as u32);
        }
    }

    fn receive_sentence(&mut self, cx: &mut Context, body: &[u8]) {
        let mut changed = self.state.layers.running.clone();
        match body {
            [_, _, b'G', _, b'Q', b',', name @ ..] => {
                if let Some(id) = outputs::sentence_named(name) {
                    self.answer_poll(cx, id);
                }
            }
            b"PUBX,00" | b"PUBX,03" | b"PUBX,04" => cx.report_unmodelled("a PUBX poll", None),
            _ if legacy::follow_sentence(&mut changed, &self.defaults, body).is_some() => {
                let before = core::mem::replace(&mut self.state.layers.running, changed);
                self.follow_settings(cx, &before);
            }
            _ => {}
        }
    }

    fn search(&mut self, cx: &mut Context, keeps_ephemeris: bool) {
        self.state.has_ephemeris &= keeps_ephemeris;
        self.state.fix_at =
            cx.now() + if self.state.has_ephemeris { self.hot_start } else { self.cold_start };
        self.update_fix(cx);
    }

    fn reset(&mut self, cx: &mut Context, is_hot: bool, mode: u8) {
        match mode {
            RESTART_GNSS | START_GNSS => self.search(cx, is_hot),
            STOP_GNSS => self.state.fix_at = Time(u64::MAX),
            _ if !REBOOTS.contains(&mode) => cx.report_unmodelled("reset mode", Some(mode.into())),
            _ => {
                self.state.is_next_start_hot = is_hot;
                cx.reboot(None);
            }
        }
    }
}

impl Model for Gnss {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.state.velocity = cx.read_vector(self.true_velocity);
    }

    fn boot(&mut self, cx: &mut Context) {
        let is_hot = core::mem::take(&mut self.state.is_next_start_hot);
        self.state.layers.boot();
        self.state.booted_at = cx.now();
        self.state.layers.running.report_unmodelled(cx, &Config::default());
        cx.set_baud(self.setting(UART1_BAUDRATE) as u32);
        self.search(cx, is_hot);
        self.schedule_epoch(cx);
        self.arm_aligned(cx, self.second_timer, 1.0);
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.has_fix, false);
        cx.set(self.pps, false);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let (state, velocity) = (&mut self.state, cx.read_vector(self.true_velocity));
        (state.acceleration, state.velocity, state.stepped_at) =
            ((velocity - state.velocity) / dt, velocity, cx.now());
        self.update_fix(cx);
    }

    fn receive(&mut self, cx: &mut Context, _: Link, frame: &[u8]) {
        if let Some(body) = nmea::body(frame).filter(|_| self.setting(UART1INPROT_NMEA) != 0) {
            return self.receive_sentence(cx, body);
        }
        match parse(frame).filter(|_| self.setting(UART1INPROT_UBX) != 0) {
            Some((CFG_RST, &[low, high, mode, _])) => self.reset(cx, [low, high] == [0, 0], mode),
            Some((id @ [CFG, _], payload)) => self.configure(cx, id, payload),
            Some((MON_VER, [])) => {
                let mut payload = Frame::new();
                for &(text, width) in &VERSION {
                    payload.put(text.as_bytes()).put(&[0; 30][text.len()..width]);
                }
                self.reply(cx, MON_VER, &payload);
            }
            Some((id, [])) => self.answer_poll(cx, id),
            Some((id, _)) if COMMAND_CLASSES.contains(&id[0]) => {
                cx.report_unmodelled("message", Some(u16::from_be_bytes(id).into()))
            }
            _ => {}
        }
    }

    fn migrate(&self, old: &mut OldState) {
        let mut layers = Value::Unit;
        for (from, to) in [("config", "running"), ("saved_config", "stored")] {
            let Some(mut config) = old.state.remove(from) else { return };
            Config::migrate(&mut config, &self.defaults);
            layers.insert(to, config);
        }
        old.state.insert("layers", layers);
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        self.update_fix(cx);
        if timer == self.epoch_timer {
            self.send_epoch(cx);
            self.schedule_epoch(cx);
        } else if timer == self.second_timer {
            cx.set(self.pps, cx.get(self.has_fix));
            cx.after(self.pulse_end, PULSE_WIDTH);
            self.arm_aligned(cx, timer, 1.0);
        } else {
            cx.set(self.pps, false);
        }
    }

    fn pulses(&self, cx: &Context, list: &mut dyn FnMut(Pulse)) {
        if cx.get(self.has_fix) {
            list(Pulse { signal: self.pps, timer: self.second_timer, width: PULSE_WIDTH });
        }
    }

    /// If the real unit has a fix, the model has one too when it takes over.
    fn adopt(&mut self, cx: &mut Context) {
        if cx.get(self.has_fix) {
            self.state.fix_at = self.state.fix_at.min(cx.now());
        }
    }
}
