//! An inertial measurement unit that streams the datagrams of the Safran STIM300.
//!
//! ```text
//! plant.rate ──► mounting ──► + bias walk + white noise ──► range ──► 24-bit counts ──► datagram
//!
//! Service Mode ◄── SERVICEMODE ── Normal Mode ── UTILITYMODE ──► Utility Mode
//!              ── x N ──────────►             ◄───────── $xn ──
//! ```

mod build;
mod datagrams;
mod listings;
mod service;
mod settings;
mod utility;

use core::time::Duration;

pub use build::build;
use serde::{Deserialize, Serialize};
use service::Question;
use settings::*;

use crate::declaration::Level;
use crate::protocols::stim300::*;
use crate::{Context, Input, Link, Model, Mounting, Period, Signal, Snapshot, Thermometer, Time, Timer};

const RESET_TIME: Duration = Duration::from_millis(200);
const PART: &str = "84167-413020-330";
const REVISION: u8 = b'H';
const FIRMWARE: u8 = 1;
const FIRMWARE_CONFIG: &str = "SWD12404 REV 1";
const HARDWARE_CONFIG: &str = "M5728 REV 11";
const MAX_SAVES: u16 = 10_000;
/// One more than any command takes.
const MAX_PARAMETERS: usize = 10;

#[derive(Clone, Copy)]
struct AccelerometerRange {
    g: f64,
    code: u8,
    fraction_bits: u32,
}

pub struct Stim300 {
    link: Link,
    protocol: Stim300Protocol,
    /// What the bench file gives.
    factory: Settings,
    /// The input that it was made with.
    input: Extra,
    range: AccelerometerRange,
    reply_delay: Duration,
    noise: Noise,
    mounting: Mounting,
    start_up_time: Duration,
    latency_micros: u16,
    serial_number: u64,
    sample_timer: Timer,
    hold_timer: Timer,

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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Mode {
    Normal,
    Service,
    /// In Service Mode, waiting for a confirmation.
    Asking(Question),
    /// On the way out of Service Mode, and deaf.
    Leaving {
        to_init: bool,
    },
    Utility,
}

#[derive(Serialize, Deserialize)]
struct State {
    booted_at: Time,
    sampled_at: Time,
    pps_at: Time,
    last_rate: Option<[f64; 3]>,
    /// Counts of angle not yet sent: rounding must not add up to a drift.
    angle_remainder: [f64; 3],
    integrated_counts: [i32; 3],
    /// The same two for the accelerometers and the inclinometers.
    velocity_remainder: [[f64; 3]; 2],
    velocity_counts: [[i32; 3]; 2],
    mode: Mode,
    /// No measurement is sent before this.
    quiet_until: Time,
    /// The extended error information since it was last read, from its first overload bit up.
    errors: u16,
    settings: Settings,
    /// What the flash holds, and how often it has been written.
    saved: Settings,
    saves: u16,
}

impl State {
    fn at_boot(now: Time, saved: Settings, saves: u16) -> Self {
        Self {
            booted_at: now,
            sampled_at: now,
            pps_at: now,
            last_rate: None,
            angle_remainder: [0.0; 3],
            integrated_counts: [0; 3],
            velocity_remainder: [[0.0; 3]; 2],
            velocity_counts: [[0; 3]; 2],
            mode: Mode::Normal,
            quiet_until: now,
            errors: 0,
            settings: saved,
            saved,
            saves,
        }
    }
}

fn split_parameters(text: &str) -> heapless::Vec<&str, MAX_PARAMETERS> {
    text.split(',').map(str::trim).filter(|_| !text.is_empty()).take(MAX_PARAMETERS).collect()
}

impl Stim300 {
    fn save(&mut self) {
        (self.state.saved, self.state.saves) = (self.state.settings, self.state.saves.saturating_add(1));
    }

    fn remaining_saves(&self) -> u16 {
        MAX_SAVES.saturating_sub(self.state.saves)
    }

    /// Goes back to Normal Mode. No measurement may overtake the response to the command that asked for it.
    fn resume(&mut self, cx: &Context) {
        self.state.mode = Mode::Normal;
        self.state.quiet_until = cx.now() + cx.blocking_time(self.reply_delay) + Duration::from_nanos(1);
    }

    fn start_sampling(&self, cx: &mut Context) {
        match self.state.settings.hertz() {
            Some(hertz) => cx.every(self.sample_timer, Period::from_hertz(hertz)),
            None => cx.cancel(self.sample_timer),
        }
    }

    fn serve_normal(&mut self, cx: &mut Context, frame: &[u8]) {
        match Command::ending(frame) {
            Some(Command::Special(special)) => {
                let datagram = self.special(cx, special);
                cx.reply(self.link, &datagram);
            }
            Some(Command::Reset) => cx.reboot(Some(RESET_TIME)),
            Some(Command::ServiceMode) => self.enter_service(cx),
            Some(Command::UtilityMode) => self.enter_utility(cx),
            None => {}
        }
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
        self.state = State::at_boot(cx.now(), self.state.saved, self.state.saves);
        cx.set_baud(self.state.settings.transmission.bit_rate);
        for bias in self.bias {
            let drawn = self.noise.bias * cx.rng().normal();
            cx.set(bias, drawn);
        }
        let trim = self.state.settings.sends_trim_at_start.then_some(BIAS_TRIM_OFFSET);
        for special in [PART_NUMBER, SERIAL_NUMBER, CONFIGURATION].into_iter().chain(trim) {
            let datagram = self.special(cx, special);
            cx.send(self.link, &datagram);
        }
        self.start_sampling(cx);
    }

    fn receive(&mut self, cx: &mut Context, _: Link, frame: &[u8]) {
        let Some(line) = frame.strip_suffix(b"\r") else { return };
        let before = self.state.settings;
        match self.state.mode {
            Mode::Normal => return self.serve_normal(cx, frame),
            Mode::Service | Mode::Asking(_) => self.serve_service(cx, line),
            Mode::Utility => self.serve_utility(cx, line),
            Mode::Leaving { .. } => return,
        }
        let settings = &self.state.settings;
        settings.report_unmodelled(&before, cx);
        if settings.sample_rate != before.sample_rate {
            self.start_sampling(cx);
        }
        if settings.transmission.bit_rate != before.transmission.bit_rate {
            cx.set_baud(settings.transmission.bit_rate);
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        match self.state.mode {
            _ if timer == self.sample_timer => self.sample(cx),
            Mode::Leaving { to_init: true } => cx.reboot(Some(RESET_TIME)),
            _ => self.resume(cx),
        }
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        let settings = &self.state.settings;
        match line {
            _ if line == self.reset.line && level != self.reset.is_inverted => cx.reboot(Some(RESET_TIME)),
            _ if line == self.trigger && level && settings.sample_rate == EXTERNAL_TRIGGER => self.sample(cx),
            _ if line == self.pps && level == (settings.outputs[PPS] != output::TIME_SINCE_0) => {
                self.state.pps_at = cx.now()
            }
            _ => {}
        }
    }
}
