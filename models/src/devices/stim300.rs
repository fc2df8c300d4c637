//! An inertial measurement unit that streams the datagrams of the Safran STIM300.
//!
//! ```text
//! plant.rate ──► mounting ──► + bias walk + white noise ──► range ──► 24-bit counts ──► datagram
//! ```

use alloc::format;
use alloc::sync::Arc;
use core::array::from_fn;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::declaration::Level;
use crate::protocols::stim300::*;
use crate::quantity::*;
use crate::{Bus, BusKind, Context, Frame, Input, Link, Model, Mounting, Params, Parity, Period};
use crate::{Setup, Signal, Snapshot, Thermometer, Time, Timer};

const SAMPLE_RATES: [f64; 5] = [125.0, 250.0, 500.0, 1000.0, 2000.0];
const BAUD_RATES: [u32; 4] = [374_400, 460_800, 921_600, 1_843_200];
const USER_BAUD_RATE: u8 = 0x0F;
const EXTERNAL_TRIGGER: u8 = 5;
const COUNTER_PERIOD: Duration = Duration::from_micros(500);
const RESET_TIME: Duration = Duration::from_millis(200);
const GYRO_RANGE: f64 = 400f64.to_radians();
const INCLINOMETER_RANGE: f64 = 1.7 * STANDARD_GRAVITY;
const REVISION: u8 = b'H';
const FIRMWARE: u8 = 1;
const MAX_COUNTS: f64 = ((1 << 23) - 1) as f64;

const STATUS_START_UP: u8 = 0x40;
const STATUS_OVERLOAD: u8 = 0x10;

/// What the gyro fields hold, in the order of the codes in the configuration datagram.
#[derive(Clone, Copy, PartialEq)]
enum GyroOutput {
    Rate,
    Increment,
    Average,
    Integrated,
}

#[derive(Clone, Copy)]
struct AccelerometerRange {
    g: f64,
    code: u8,
    fraction_bits: u32,
}

pub struct Stim300 {
    link: Link,
    protocol: Stim300Protocol,
    id: u8,
    content: Content,
    /// None when an external trigger sets the pace.
    period: Option<Period>,
    gyro_output: GyroOutput,
    accelerometer_range: f64,
    noise: Noise,
    mounting: Mounting,
    start_up_time: Duration,
    latency_micros: u16,
    serial_number: u64,
    configuration: [u8; 21],
    sample_timer: Timer,

    body_rate: [Input; 3],
    body_acceleration: [Input; 3],
    aux: Input,
    reset: Level,
    trigger: Input<bool>,
    pps: Input<bool>,

    rate: [Signal; 3],
    bias: [Signal; 3],
    acceleration: [Signal; 3],
    temperature: Thermometer,
    status_flags: Signal,

    state: State,
}

struct Noise {
    gyro: f64,
    bias: f64,
    bias_time: f64,
    accelerometer: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    booted_at: Time,
    sampled_at: Time,
    pps_at: Time,
    last_rate: Option<[f64; 3]>,
    /// Counts of angle not yet sent: rounding must not add up to a drift.
    angle_remainder: [f64; 3],
    integrated_counts: [i32; 3],
}

pub fn build(unit: &mut Setup) -> Stim300 {
    let p = &mut *unit.params;
    let (id, content) = read_datagram(p);
    let (rate_code, period) = read_sample_rate(p);
    let range = read_accelerometer_range(p);
    let outputs = [
        ("rate", GyroOutput::Rate),
        ("increment", GyroOutput::Increment),
        ("average", GyroOutput::Average),
        ("integrated", GyroOutput::Integrated),
    ];
    let gyro_output = p.choice("gyro_output", &outputs, "What the gyro fields hold");
    let protocol = Stim300Protocol {
        crlf: p.flag("crlf", false, "End each datagram with CR LF"),
        gyro_gives_angle: matches!(gyro_output, GyroOutput::Increment | GyroOutput::Integrated),
        accelerometer_lsb: STANDARD_GRAVITY / f64::from(1 << range.fraction_bits),
    };
    let link = unit.link("port", &[BusKind::Uart], |_, _| (Arc::new(protocol), None));
    let bus = unit.bus(link).unwrap_or(Bus::new(BusKind::Uart, BAUD_RATES[2]));
    if let Some(period) = period {
        unit.streams(link, "sample_rate", content.length() + 2 * usize::from(protocol.crlf), period);
    }
    let electrical = unit.electrical("300 ms", "500 us", "1.5 W");
    unit.reports(&["rate", "acceleration", "temperature"]);

    let p = &mut *unit.params;
    let imu = Stim300 {
        link,
        protocol,
        id,
        content,
        period,
        gyro_output,
        accelerometer_range: range.g * STANDARD_GRAVITY,
        noise: read_noise(p),
        mounting: Mounting::read(p),
        start_up_time: p.duration(
            "start_up_time",
            "400 ms",
            "How long after booting the start-up flag stays set",
        ),
        latency_micros: libm::round(p.quantity("latency", "500 us", TIME, 0.0..=0.065, "As it reports") * 1e6)
            as u16,
        serial_number: p.integer(
            "serial_number",
            "25582000000001",
            0..=99_999_999_999_999,
            "Up to 14 digits",
        ),
        configuration: configuration(&bus, rate_code, content, protocol.crlf, gyro_output, range),
        sample_timer: unit.timer(),

        body_rate: unit.vector_input(
            "rate_from",
            "plant.rate",
            ANGULAR_RATE,
            "Vector signal that the gyros sense",
        ),
        body_acceleration: unit.vector_input(
            "acceleration_from",
            "plant.acceleration",
            ACCELERATION,
            "Likewise",
        ),
        aux: unit.input("aux_from", "", VOLTAGE, "Signal on the AUX input"),
        reset: unit.level("reset", "Boolean signal that resets it on going true"),
        trigger: unit
            .line("trigger", "Boolean signal that asks for each datagram, in place of `sample_rate`"),
        pps: unit.line("pps", "Boolean signal on the PPS input"),

        rate: unit.vector("rate", ANGULAR_RATE, "Rate in its own frame, at the last sample"),
        bias: unit.vector("bias", ANGULAR_RATE, "Gyro bias"),
        acceleration: unit.vector(
            "acceleration",
            ACCELERATION,
            "Acceleration in its own frame, at the last sample",
        ),
        temperature: Thermometer::declare(unit, &electrical, "25 degC", -100.0..=125.0),
        status_flags: unit.failure(
            "status",
            128.0,
            RATIO,
            "Failure: these bits are set in the gyro's status",
        ),
        state: State::default(),
    };
    // Six standard deviations of the difference between two units.
    let spread = 6.0 * core::f64::consts::SQRT_2;
    let root_rate = libm::sqrt(period.map_or(SAMPLE_RATES[4], Period::hertz));
    for axis in 0..3 {
        unit.tolerate(imu.rate[axis], spread * (imu.noise.gyro * root_rate + imu.noise.bias));
        unit.tolerate(imu.acceleration[axis], spread * imu.noise.accelerometer * root_rate);
    }
    imu
}

fn read_datagram(params: &mut Params) -> (u8, Content) {
    const IDS: &str = "0x90-0x94, 0xA5-0xA7; with AUX 0x98-0x9C, 0xAD-0xAF; with PPS 0xF0-0xF7";
    let id = params.integer("datagram", "0x91", 0..=0xFF, &format!("Datagram id: {IDS}")) as u8;
    let content = Content::of_id(id).unwrap_or_else(|| {
        params.reject("datagram", format!("there is no datagram {id:#04X}"), format!("use one of {IDS}"));
        Content { accelerometer: false, inclinometer: false, temperature: false, extra: None }
    });
    (id, content)
}

fn read_sample_rate(params: &mut Params) -> (u8, Option<Period>) {
    const RATES: &str = "125, 250, 500, 1000 or 2000 Hz";
    let period = params.period("sample_rate", "125 Hz", 125.0..=2000.0, RATES);
    let code = SAMPLE_RATES.iter().position(|&hertz| hertz == period.hertz()).unwrap_or_else(|| {
        params.reject(
            "sample_rate",
            format!("it cannot sample at {} Hz", period.hertz()),
            format!("use {RATES}"),
        );
        0
    });
    if params.has("trigger") { (EXTERNAL_TRIGGER, None) } else { (code as u8, Some(period)) }
}

fn read_accelerometer_range(params: &mut Params) -> AccelerometerRange {
    let range = |g, code, fraction_bits| AccelerometerRange { g, code, fraction_bits };
    let ranges = [
        ("10 g", range(10.0, 0, 19)),
        ("5 g", range(5.0, 3, 20)),
        ("30 g", range(30.0, 4, 18)),
        ("80 g", range(80.0, 6, 16)),
    ];
    params.choice("accel_range", &ranges, "Accelerometer range")
}

fn read_noise(p: &mut Params) -> Noise {
    let scale = f64::from(p.flag("noise", true, "False turns off all noise and bias"));
    Noise {
        gyro: scale
            * p.quantity("gyro_noise", "0.15 deg/sqrt(h)", ANGLE_WALK, 0.0..=1.0, "Angle random walk"),
        bias: scale
            * p.quantity(
                "gyro_bias",
                "0.3 deg/h",
                ANGULAR_RATE,
                0.0..=1.0,
                "Standard deviation of the bias walk",
            ),
        bias_time: p.quantity(
            "gyro_bias_time",
            "1000 s",
            TIME,
            1e-3..=1e9,
            "Correlation time of the bias walk",
        ),
        accelerometer: scale
            * p.quantity(
                "accel_noise",
                "0.024 m/s/sqrt(h)",
                VELOCITY_WALK,
                0.0..=1.0,
                "Velocity random walk",
            ),
    }
}

/// Bytes 1 to 21 of the configuration datagram.
fn configuration(
    bus: &Bus,
    rate_code: u8,
    content: Content,
    crlf: bool,
    gyro: GyroOutput,
    range: AccelerometerRange,
) -> [u8; 21] {
    const ALL_AXES: u8 = 0x70;
    const FILTERS_262_HZ: [u8; 2] = [0x44, 0x40];
    const PPS_AS_TIME_SINCE_RISE: u8 = 0x03;
    const HAS_PPS_INPUT: u8 = 0x08;
    const LINE_TERMINATION: u8 = 0x01;

    let flags =
        [content.extra.is_some(), content.temperature, content.inclinometer, content.accelerometer, crlf];
    let baud =
        BAUD_RATES.iter().position(|&baud| baud == bus.bit_rate).map_or(USER_BAUD_RATE, |code| code as u8);
    let parity = match bus.parity {
        Parity::None => 0,
        Parity::Even => 1,
        Parity::Odd => 2,
    };
    let mut bytes = [0; 21];
    bytes[..2].copy_from_slice(&[REVISION, FIRMWARE]);
    bytes[2] = flags.into_iter().fold(rate_code, |byte, flag| byte << 1 | u8::from(flag));
    bytes[3] = baud << 4 | u8::from(bus.stop_bits == 2) << 3 | parity << 1 | LINE_TERMINATION;
    for (sensor, output) in bytes[4..13].chunks_mut(3).zip([gyro as u8, 0, 0]) {
        sensor.copy_from_slice(&[ALL_AXES | output, FILTERS_262_HZ[0], FILTERS_262_HZ[1]]);
    }
    bytes[12] |= if content.extra == Some(Extra::Pps) { PPS_AS_TIME_SINCE_RISE } else { 0 };
    bytes[13] = if content.extra == Some(Extra::Aux) { 0 } else { HAS_PPS_INPUT };
    bytes[16..18].copy_from_slice(&[range.code << 4 | range.code, range.code << 4]);
    bytes
}

fn counts(value: f64, lsb: f64) -> i32 {
    libm::round(value / lsb).clamp(-MAX_COUNTS, MAX_COUNTS) as i32
}

fn overload(values: [f64; 3], range: f64) -> u8 {
    (0..3)
        .filter(|&axis| values[axis].abs() > range)
        .fold(0, |status, axis| status | STATUS_OVERLOAD | 1 << axis)
}

fn put_counts(datagram: &mut Frame, counts: &[i32], status: u8) {
    for count in counts {
        datagram.put(&count.to_be_bytes()[1..]);
    }
    datagram.put(&[status]);
}

impl Stim300 {
    fn special(&self, special: Special) -> Frame {
        let mut datagram = Frame::new();
        datagram.put(&[special.ids[usize::from(self.protocol.crlf)]]);
        if special.command == PART_NUMBER.command {
            // 84167-413020-0330
            datagram.put(&[0x08, 0x41, 0x67, b'-', 0x41, 0x30, 0x20, b'-', 0x33, 0, 0, 0, 0, 0, REVISION]);
        } else if special.command == SERIAL_NUMBER.command {
            let pairs: [u8; 7] =
                from_fn(|index| (self.serial_number / 100u64.pow(6 - index as u32) % 100) as u8);
            datagram.put(b"N").put(&pairs.map(|pair| (pair / 10) << 4 | (pair % 10))).put(&[0; 7]);
        } else {
            datagram.put(&self.configuration);
        }
        append_crc(&mut datagram);
        datagram
    }

    /// What the gyros report for the last `dt` seconds, in rad/s.
    fn measure_rate(&mut self, cx: &mut Context, dt: f64) -> [f64; 3] {
        let now = self.mounting.sense(cx.read_vector(self.body_rate));
        let before = self.state.last_rate.replace(now).unwrap_or(now);
        let decay = libm::exp(-dt / self.noise.bias_time);
        from_fn(|axis| {
            let wander = self.noise.bias * libm::sqrt(1.0 - decay * decay) * cx.rng().normal();
            let bias = cx.get(self.bias[axis]) * decay + wander;
            cx.set(self.bias[axis], bias);
            let truth = if self.gyro_output == GyroOutput::Rate {
                now[axis]
            } else {
                (before[axis] + now[axis]) / 2.0
            };
            let white = self.noise.gyro / libm::sqrt(dt) * cx.rng().normal();
            cx.measure(self.rate[axis], truth, bias + white)
        })
    }

    fn gyro_counts(&mut self, rate: f64, axis: usize, dt: f64) -> i32 {
        if !self.protocol.gyro_gives_angle {
            return counts(rate, RATE_LSB);
        }
        let exact = rate.clamp(-GYRO_RANGE, GYRO_RANGE) * dt / ANGLE_LSB + self.state.angle_remainder[axis];
        self.state.angle_remainder[axis] = exact - libm::round(exact);
        let increment = counts(exact, 1.0);
        let total = &mut self.state.integrated_counts[axis];
        *total = total.wrapping_add(increment);
        if self.gyro_output == GyroOutput::Integrated { *total } else { increment }
    }

    fn sample(&mut self, cx: &mut Context) {
        let dt = (cx.now() - self.state.sampled_at).max(COUNTER_PERIOD).as_secs_f64();
        self.state.sampled_at = cx.now();
        let uptime = cx.now() - self.state.booted_at;
        let status = if uptime < self.start_up_time { STATUS_START_UP } else { 0 };

        let rate = self.measure_rate(cx, dt);
        let specific_force = self.mounting.sense(cx.read_vector(self.body_acceleration));
        let acceleration: [f64; 3] = from_fn(|axis| {
            let white = self.noise.accelerometer / libm::sqrt(dt) * cx.rng().normal();
            cx.measure(self.acceleration[axis], specific_force[axis], white)
        });

        let mut datagram = Frame::from(&[self.id][..]);
        let gyro: [i32; 3] = from_fn(|axis| self.gyro_counts(rate[axis], axis, dt));
        put_counts(
            &mut datagram,
            &gyro,
            status | overload(rate, GYRO_RANGE) | cx.get(self.status_flags) as u8,
        );
        for (present, lsb, range) in [
            (self.content.accelerometer, self.protocol.accelerometer_lsb, self.accelerometer_range),
            (self.content.inclinometer, INCLINOMETER_LSB, INCLINOMETER_RANGE),
        ] {
            if present {
                put_counts(
                    &mut datagram,
                    &acceleration.map(|value| counts(value, lsb)),
                    status | overload(acceleration, range),
                );
            }
        }
        if self.content.temperature {
            let temperature =
                (libm::round(cx.reported(self.temperature.signal) / TEMPERATURE_LSB) as i16).to_be_bytes();
            for _ in 0..self.content.sensors() {
                datagram.put([temperature; 3].as_flattened()).put(&[status]);
            }
        }
        if let Some(extra) = self.content.extra {
            let value = match extra {
                Extra::Pps => counts((cx.now() - self.state.pps_at).as_secs_f64(), 1e-6),
                Extra::Aux => counts(cx.read(self.aux), AUX_LSB),
            };
            put_counts(&mut datagram, &[value], status);
        }
        let counter = (uptime.as_micros() / COUNTER_PERIOD.as_micros()) as u8;
        datagram.put(&[counter]).put(&self.latency_micros.to_be_bytes());
        append_crc(&mut datagram);
        cx.send(self.link, &datagram);
    }
}

impl Model for Stim300 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.temperature.start(cx);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        self.temperature.step(cx);
    }

    fn boot(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.state = State { booted_at: now, sampled_at: now, pps_at: now, ..State::default() };
        for bias in self.bias {
            let drawn = self.noise.bias * cx.rng().normal();
            cx.set(bias, drawn);
        }
        for special in SPECIALS {
            cx.send(self.link, &self.special(special));
        }
        if let Some(period) = self.period {
            cx.every(self.sample_timer, period);
        }
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        match SPECIALS.into_iter().find(|special| frame == [special.command, b'\r']) {
            Some(special) => cx.reply(link, &self.special(special)),
            None if frame == b"R\r" => cx.reboot(Some(RESET_TIME)),
            None => {}
        }
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        self.sample(cx);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        let is_inverted = line == self.reset.line && self.reset.is_inverted;
        match line {
            _ if level == is_inverted => {}
            _ if line == self.reset.line => cx.reboot(Some(RESET_TIME)),
            _ if line == self.trigger => self.sample(cx),
            _ if line == self.pps => self.state.pps_at = cx.now(),
            _ => {}
        }
    }
}
