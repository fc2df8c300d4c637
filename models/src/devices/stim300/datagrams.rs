//! The measurements, and the datagrams of Normal Mode.

use core::array::from_fn;
use core::time::Duration;

use super::settings::{ACCELEROMETER, GYRO, INCLINOMETER, PPS, output};
use super::{FIRMWARE, Mode, REVISION, Stim300};
use crate::protocols::stim300::*;
use crate::quantity::STANDARD_GRAVITY;
use crate::{Context, Frame};

const COUNTER_PERIOD: Duration = Duration::from_micros(500);
const GYRO_RANGE: f64 = 400f64.to_radians();
const INCLINOMETER_RANGE: f64 = 1.7 * STANDARD_GRAVITY;
const MAX_COUNTS: f64 = ((1 << 23) - 1) as f64;
/// A filtered PPS that is high.
const PPS_HIGH: i32 = 1 << 22;
/// A count of velocity, in m/s or g s, is this many times smaller than one of acceleration in g.
const VELOCITY_SCALE: f64 = 8.0;

const STATUS_START_UP: u8 = 0x40;
const STATUS_OVERLOAD: u8 = 0x10;
/// Bits of the extended error information.
const ERROR_START_UP: u32 = 16;
const ERROR_FIRST_OVERLOAD: u32 = 101;
/// In `State::errors`, whose bit 0 is `ERROR_FIRST_OVERLOAD`.
pub const PPS_OVERFLOW: u16 = 1 << 11;

fn counts(value: f64, lsb: f64) -> i32 {
    libm::round(value / lsb).clamp(-MAX_COUNTS, MAX_COUNTS) as i32
}

fn put_counts(datagram: &mut Frame, counts: &[i32]) {
    for count in counts {
        datagram.put(&count.to_be_bytes()[1..]);
    }
}

impl Stim300 {
    pub(super) fn special(&mut self, cx: &Context, special: Special) -> Frame {
        let settings = self.state.settings;
        let mut datagram = Frame::from(&[special.ids[usize::from(settings.crlf)]][..]);
        match special {
            PART_NUMBER => {
                datagram
                    .put(&[0x08, 0x41, 0x67, b'-', 0x41, 0x30, 0x20, b'-', 0x33, 0, 0, 0, 0, 0, REVISION]);
            }
            SERIAL_NUMBER => {
                let pairs: [u8; 7] =
                    from_fn(|index| (self.serial_number / 100u64.pow(6 - index as u32) % 100) as u8);
                datagram.put(b"N").put(&pairs.map(|pair| (pair / 10) << 4 | (pair % 10))).put(&[0; 7]);
            }
            BIAS_TRIM_OFFSET => {
                for cluster in [GYRO, ACCELEROMETER, INCLINOMETER] {
                    put_counts(
                        &mut datagram,
                        &self.trim(cluster).map(|offset| counts(offset, self.lsb(cluster))),
                    );
                }
                datagram.put(&settings.reference_info.to_be_bytes());
                datagram.put(&self.remaining_saves().to_be_bytes()).put(&[0; 2]);
            }
            EXTENDED_ERROR => _ = datagram.put(&self.take_errors(cx)),
            _ => {
                _ = datagram
                    .put(&[REVISION, FIRMWARE])
                    .put(&settings.configuration(self.input, self.range.code))
            }
        }
        self.protocol.finish(&mut datagram, settings.crlf);
        datagram
    }

    /// The extended error information, which reading clears.
    pub(super) fn take_errors(&mut self, cx: &Context) -> [u8; 16] {
        let errors = u128::from(core::mem::take(&mut self.state.errors)) << ERROR_FIRST_OVERLOAD;
        (errors | u128::from(self.is_starting_up(cx)) << ERROR_START_UP).to_be_bytes()
    }

    pub(super) fn is_starting_up(&self, cx: &Context) -> bool {
        cx.now() - self.state.booted_at < self.start_up_time
    }

    fn lsb(&self, cluster: usize) -> f64 {
        [RATE_LSB, self.protocol.accelerometer_lsb, INCLINOMETER_LSB][cluster]
    }

    fn limit(&self, cluster: usize) -> f64 {
        [GYRO_RANGE, self.range.g * STANDARD_GRAVITY, INCLINOMETER_RANGE][cluster]
    }

    /// The bias trim offsets in SI units.
    fn trim(&self, cluster: usize) -> [f64; 3] {
        self.state.settings.trim[cluster]
            .map(|offset| if cluster == GYRO { offset.to_radians() } else { offset * STANDARD_GRAVITY })
    }

    /// The status that any part of a datagram has.
    pub(super) fn common_status(&self, cx: &Context) -> u8 {
        if self.is_starting_up(cx) { STATUS_START_UP } else { 0 }
    }

    /// A cluster's last sample in SI units, and its status.
    pub(super) fn reading(&self, cx: &Context, cluster: usize) -> ([f64; 3], u8) {
        let (signals, trim) =
            (if cluster == GYRO { self.rate } else { self.acceleration }, self.trim(cluster));
        let values: [f64; 3] = from_fn(|axis| cx.reported(signals[axis]) + trim[axis]);
        let failed = if cluster == GYRO { cx.get(self.status_flags) as u8 } else { 0 };
        let status = (0..3)
            .filter(|&axis| values[axis].abs() > self.limit(cluster))
            .fold(self.common_status(cx) | failed, |status, axis| status | STATUS_OVERLOAD | 1 << axis);
        (values, status)
    }

    /// The PPS or AUX field, and its status.
    pub(super) fn extra_reading(&self, cx: &Context) -> (i32, u8) {
        let status = self.common_status(cx);
        match (self.input, self.state.settings.outputs[PPS]) {
            (Extra::Aux, _) => (counts(cx.read(self.aux), AUX_LSB), status),
            (Extra::Pps, output::TIME_SINCE_0 | output::TIME_SINCE_1) => {
                let micros = counts((cx.now() - self.state.pps_at).as_secs_f64(), 1e-6);
                (micros, if f64::from(micros) == MAX_COUNTS { status | STATUS_OVERLOAD } else { status })
            }
            (Extra::Pps, _) => (PPS_HIGH * i32::from(cx.read(self.pps)), status),
        }
    }

    pub(super) fn counter(&self, cx: &Context) -> u8 {
        ((cx.now() - self.state.booted_at).as_micros() / COUNTER_PERIOD.as_micros()) as u8
    }

    /// Publishes what the sensors give for the last `dt` seconds.
    fn measure(&mut self, cx: &mut Context, dt: f64) {
        let now = self.mounting.sense(cx.read_vector(self.body_rate));
        let before = self.state.last_rate.replace(now).unwrap_or(now);
        let decay = libm::exp(-dt / self.noise.bias_time);
        let is_instant = self.state.settings.outputs[GYRO] & !output::DELAYED == output::INSTANT;
        for axis in 0..3 {
            let wander = self.noise.bias * libm::sqrt(1.0 - decay * decay) * cx.rng().normal();
            let bias = cx.get(self.bias[axis]) * decay + wander;
            cx.set(self.bias[axis], bias);
            let truth = if is_instant { now[axis] } else { (before[axis] + now[axis]) / 2.0 };
            let white = self.noise.gyro / libm::sqrt(dt) * cx.rng().normal();
            cx.set_measured(self.rate[axis], truth, bias + white);
        }
        let specific_force = self.mounting.sense(cx.read_vector(self.body_acceleration));
        for (signal, truth) in self.acceleration.into_iter().zip(specific_force) {
            let white = self.noise.accelerometer / libm::sqrt(dt) * cx.rng().normal();
            cx.set_measured(signal, truth, white);
        }
    }

    /// One axis in its cluster's output unit.
    fn output_counts(&mut self, cluster: usize, axis: usize, value: f64, dt: f64) -> i32 {
        let unit = self.state.settings.outputs[cluster] & !output::DELAYED;
        let lsb = match unit {
            output::INSTANT | output::AVERAGE => return counts(value, self.lsb(cluster)),
            _ if cluster == GYRO => ANGLE_LSB,
            output::INCREMENTAL | output::INTEGRATED_METRIC => {
                self.lsb(cluster) / VELOCITY_SCALE / STANDARD_GRAVITY
            }
            _ => self.lsb(cluster) / VELOCITY_SCALE,
        };
        let (limit, state) = (self.limit(cluster), &mut self.state);
        let (remainder, total) = match cluster {
            GYRO => (&mut state.angle_remainder[axis], &mut state.integrated_counts[axis]),
            _ => (
                &mut state.velocity_remainder[cluster - 1][axis],
                &mut state.velocity_counts[cluster - 1][axis],
            ),
        };
        let exact = value.clamp(-limit, limit) * dt / lsb + *remainder;
        *remainder = exact - libm::round(exact);
        let increment = counts(exact, 1.0);
        *total = total.wrapping_add(increment);
        if unit == output::INCREMENTAL { increment } else { *total }
    }

    /// Measures in every mode, and sends the datagram in Normal Mode.
    pub(super) fn sample(&mut self, cx: &mut Context) {
        let dt = (cx.now() - self.state.sampled_at).max(COUNTER_PERIOD).as_secs_f64();
        self.state.sampled_at = cx.now();
        self.measure(cx, dt);

        let (content, status) = (self.state.settings.content, self.common_status(cx));
        let (mut datagram, mut errors) = (Frame::from(&[content.id()][..]), 0);
        for (cluster, is_sent) in [true, content.accelerometer, content.inclinometer].into_iter().enumerate()
        {
            let (values, status) = self.reading(cx, cluster);
            let counts: [i32; 3] = from_fn(|axis| self.output_counts(cluster, axis, values[axis], dt));
            if is_sent {
                put_counts(&mut datagram, &counts);
                datagram.put(&[status]);
            }
            if status & STATUS_OVERLOAD != 0 {
                errors |= u16::from(status & 0x07) << (3 * cluster);
            }
        }
        if content.temperature {
            let temperature =
                (libm::round(cx.reported(self.temperature.signal) / TEMPERATURE_LSB) as i16).to_be_bytes();
            for _ in 0..content.sensors() {
                datagram.put([temperature; 3].as_flattened()).put(&[status]);
            }
        }
        if content.extra.is_some() {
            let (value, status) = self.extra_reading(cx);
            put_counts(&mut datagram, &[value]);
            datagram.put(&[status]);
            errors |= PPS_OVERFLOW * u16::from(status & STATUS_OVERLOAD != 0);
        }
        if !self.is_starting_up(cx) {
            self.state.errors |= errors;
        }
        datagram.put(&[self.counter(cx)]).put(&self.latency_micros.to_be_bytes());
        self.transmit(cx, &mut datagram);
    }

    fn transmit(&mut self, cx: &mut Context, datagram: &mut Frame) {
        let settings = &self.state.settings;
        if self.state.mode != Mode::Normal || cx.now() < self.state.quiet_until {
            return;
        }
        // A datagram is lost if the one before is still leaving. The bench checks its own settings as it loads.
        if settings.is_datagram_too_long() && *settings != self.factory {
            self.state.quiet_until =
                cx.now() + Duration::try_from_secs_f64(settings.datagram_time()).unwrap_or_default();
        }
        self.protocol.finish(datagram, settings.crlf);
        cx.send(self.link, datagram);
    }
}
