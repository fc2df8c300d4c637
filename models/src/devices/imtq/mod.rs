//! Three magnetorquers and a magnetometer with the command set of the ISIS iMTQ, on I2C.
//!
//! ```text
//! write a command ──► reply delay ──► read: command, status, data
//!        └──► dipole, for a time ──► its mean over each tick ──► plant.dipole
//! ```

mod commands;
mod parameters;
mod self_test;

use core::time::Duration;

use commands::put_words;
use glam::DVec3;
use parameters::{BDOT_GAIN, DETUMBLE_FREQUENCY, Updates};
use self_test::SelfTest;
use serde::{Deserialize, Serialize};

use super::torquers::dipole_field;
use crate::protocols::clocked::Clocked;
use crate::protocols::imtq::*;
use crate::quantity::*;
use crate::{
    BusKind, Context, Direction, Fields, Input, Intent, Link, Model, Mounting, Period, Setup, Signal,
    Snapshot, Thermometer, Time, Timer,
};

const MODES: [&str; 3] = ["idle", "self-test", "detumble"];
const IDLE: u32 = 0;
const SELF_TESTING: u32 = 1;
const DETUMBLING: u32 = 2;
const RESET_TIME: Duration = Duration::from_millis(100);
/// The magnetometer's position relative to the coils, in metres.
const SENSOR_OFFSET: DVec3 = DVec3::new(0.0, 0.0, 0.05);
const FIELD_RANGE: f64 = 800e-6;
/// Any B-dot gain past this saturates the coils alike, and might overflow.
const MAX_GAIN: f64 = 1e100;

pub struct Imtq {
    address: u32,
    /// Zero if it has none.
    watchdog: Duration,
    max_dipole: f64,
    max_current: f64,
    coil_power: f64,
    noise: f64,
    reply_delay: Duration,
    mounting: Mounting,
    body_field: [Input; 3],
    expiry: Timer,
    detumble_cycle: Timer,
    test_cycle: Timer,

    mode: Signal<u32>,
    dipole: [Signal; 3],
    mean_dipole: [Signal; 3],
    current: [Signal; 3],
    field: [Signal; 3],
    temperature: Thermometer,
    open_coil: Signal,

    state: State,
}

/// The longest is that of a self-test with eight steps.
type Reply = heapless::Vec<u8, { 8 * TEST_STEP_LENGTH }>;

/// What one cycle of detumbling measured and commanded.
#[derive(Default, Serialize, Deserialize)]
struct DetumbleCycle {
    field: DVec3,
    b_dot: DVec3,
    dipole: DVec3,
    commanded_currents: DVec3,
    currents: DVec3,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    booted_at: Time,
    reply: Reply,
    reply_ready_at: Time,
    commanded_dipole: DVec3,
    actuation_ends_at: Option<Time>,
    /// The last measured field, and whether the coils were on meanwhile.
    measurement: Option<(DVec3, bool)>,
    /// The field at the last cycle of detumbling.
    previous_field: Option<DVec3>,
    /// The dipole's integral since the last step.
    dipole_integral: DVec3,
    integrated_until: Time,
    commanded_at: Time,
    last_cycle: DetumbleCycle,
    test: SelfTest,
    updates: Updates,
}

pub fn build(unit: &mut Setup) -> Imtq {
    let mut address = 0;
    let link = unit.link("port", &[BusKind::I2c], |params, bus| {
        let (protocol, given) = Clocked::read(params, bus.kind, LAYOUT, "0x10");
        address = given.unwrap_or_default();
        (protocol, given)
    });
    for (command, length) in [(MEASURE, 2), (GET_FIELD, 15), (GET_CURRENT, 8)] {
        unit.polls(link, &[command], 0, Duration::from_millis(if command == MEASURE { 10 } else { 2 }));
        unit.polls(link, &[], length, Duration::ZERO);
    }
    let electrical = unit.electrical("100 ms", "1 ms", "0.175 W");
    unit.reports(&["mode", "current", "field", "temperature"]);
    let p = &mut *unit.params;
    let watchdog = p.quantity(
        "watchdog",
        "0 s",
        TIME,
        0.0..=255.0,
        "With no command for this long it resets; 0 is never",
    );
    let imtq = Imtq {
        address,
        watchdog: Duration::from_secs_f64(watchdog),
        max_dipole: p.quantity("max_dipole", "0.2 A m^2", DIPOLE, 1e-3..=3.0, "Of each coil"),
        max_current: p.quantity("max_current", "0.1 A", CURRENT, 1e-3..=3.0, "At that dipole"),
        coil_power: p.quantity("coil_power", "0.33 W", POWER, 0.0..=100.0, "Of each coil, at that dipole"),
        noise: p.quantity("noise", "100 nT", MAGNETIC_FIELD, 0.0..=FIELD_RANGE, "Of its magnetometer"),
        reply_delay: electrical.reply_delay,
        mounting: Mounting::read(p),
        body_field: unit.delayed_plant_vector("field", MAGNETIC_FIELD),
        expiry: unit.timer(),
        detumble_cycle: unit.timer(),
        test_cycle: unit.timer(),

        mode: unit.choice("mode", &MODES, "Its mode"),
        dipole: unit.vector("dipole", DIPOLE, "Of each coil"),
        mean_dipole: unit.vector("mean_dipole", DIPOLE, "The same, over the last tick"),
        current: unit.vector("current", CURRENT, "In each coil"),
        field: unit.vector("field", MAGNETIC_FIELD, "At its magnetometer, in its own frame"),
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        open_coil: unit.failure("open_coil", 1.0, RATIO, "Failure: coil 1, 2 or 3 carries no current"),
        state: State::default(),
    };
    for (axis, direction) in imtq.mounting.axes().into_iter().enumerate() {
        unit.feed_along(imtq.mean_dipole[axis], "plant.dipole", direction);
        unit.tolerate(imtq.field[axis], 8.0 * imtq.noise);
    }
    imtq
}

impl Imtq {
    fn reported_currents(&self, cx: &Context) -> DVec3 {
        self.current.map(|current| cx.reported(current)).into()
    }

    fn commanded_currents(&self) -> DVec3 {
        self.state.commanded_dipole * (self.max_current / self.max_dipole)
    }

    fn end_after(&mut self, cx: &mut Context, time: Option<Duration>) {
        self.state.actuation_ends_at = time.map(|time| cx.now() + time);
        match time {
            Some(time) => cx.after(self.expiry, time),
            None => cx.cancel(self.expiry),
        }
    }

    fn stop_actuation(&mut self, cx: &mut Context) {
        cx.set(self.mode, IDLE);
        cx.cancel(self.detumble_cycle);
        cx.cancel(self.test_cycle);
        self.end_after(cx, None);
        self.drive(cx, DVec3::ZERO);
    }

    /// Sets the coils' dipole. One that is too large is scaled down, so that it keeps its direction.
    fn drive(&mut self, cx: &mut Context, wanted: DVec3) {
        let elapsed = cx.now() - core::mem::replace(&mut self.state.integrated_until, cx.now());
        self.state.dipole_integral += cx.get_vector(self.dipole) * elapsed.as_secs_f64();
        self.state.commanded_dipole = wanted / (wanted.abs().max_element() / self.max_dipole).max(1.0);

        let is_intact = |coil: f64| f64::from(cx.get(self.open_coil) != coil);
        let share =
            self.state.commanded_dipole * DVec3::from([1.0, 2.0, 3.0].map(is_intact)) / self.max_dipole;
        cx.set_vector(self.current, share * self.max_current);
        // A real unit's currents are held at what it reports, and its dipole follows from those.
        cx.set_vector(self.dipole, cx.get_vector(self.current) * (self.max_dipole / self.max_current));
        cx.draw(share.length_squared() * self.coil_power);
    }

    fn sample(&self, cx: &mut Context) -> DVec3 {
        let truth = self.local_field(cx);
        let noise = cx.rng().normal_vector() * self.noise;
        [0, 1, 2]
            .map(|axis| {
                cx.measure(self.field[axis], truth[axis], noise[axis]).clamp(-FIELD_RANGE, FIELD_RANGE)
            })
            .into()
    }

    fn local_field(&self, cx: &Context) -> DVec3 {
        DVec3::from(self.mounting.sense(cx.read_vector(self.body_field)))
            + dipole_field(cx.get_vector(self.dipole), SENSOR_OFFSET)
    }

    fn start_detumble_cycle(&mut self, cx: &mut Context) {
        self.state.previous_field = None;
        cx.every(self.detumble_cycle, Period::from_hertz(self.parameter(DETUMBLE_FREQUENCY)));
    }

    /// B-dot, with the coils off for the instant of each measurement.
    fn detumble(&mut self, cx: &mut Context) {
        self.drive(cx, DVec3::ZERO);
        let field = self.calibrate(self.sample(cx));
        let change = field - self.state.previous_field.replace(field).unwrap_or(field);
        let hertz = self.parameter(DETUMBLE_FREQUENCY);
        if change != DVec3::ZERO {
            self.drive(cx, change * (hertz * self.parameter(BDOT_GAIN).clamp(-MAX_GAIN, MAX_GAIN)));
        }
        self.state.last_cycle = DetumbleCycle {
            field,
            b_dot: change * hertz,
            dipole: self.state.commanded_dipole,
            commanded_currents: self.commanded_currents(),
            currents: self.reported_currents(cx),
        };
    }
}

impl Model for Imtq {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.temperature.start(cx);
    }

    fn boot(&mut self, cx: &mut Context) {
        (self.state.booted_at, self.state.commanded_at) = (cx.now(), cx.now());
    }

    fn halt(&mut self, cx: &mut Context) {
        self.stop_actuation(cx);
        (self.state.reply, self.state.measurement) = (Reply::new(), None);
        (self.state.last_cycle, self.state.test, self.state.updates) = Default::default();
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        self.drive(cx, self.state.commanded_dipole);
        cx.set_vector(self.mean_dipole, core::mem::take(&mut self.state.dipole_integral) / dt);
        cx.set_vector(self.field, self.local_field(cx));
        if cx.is_running() && !self.watchdog.is_zero() && cx.now() - self.state.commanded_at >= self.watchdog
        {
            cx.reboot(Some(RESET_TIME));
        }
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        if let Some((&command, arguments)) = written.split_first() {
            self.state.commanded_at = cx.now();
            let mut reply = Reply::from([command, FRESH]);
            if let Err(refusal) = self.execute(cx, command, arguments, &mut reply) {
                reply[1] |= refusal as u8;
            }
            (self.state.reply, self.state.reply_ready_at) =
                (reply, cx.now() + cx.blocking_time(self.reply_delay));
        }
        if cx.now() >= self.state.reply_ready_at && !read.is_empty() {
            for (byte, &pending) in read.iter_mut().zip(&self.state.reply) {
                *byte = pending;
            }
            // Each step of a self-test has a status of its own.
            let statuses = if self.state.reply.first() == Some(&GET_TEST) { usize::MAX } else { 1 };
            for status in self.state.reply.iter_mut().skip(1).step_by(TEST_STEP_LENGTH).take(statuses) {
                *status &= !FRESH;
            }
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            _ if timer == self.expiry => self.stop_actuation(cx),
            _ if timer == self.test_cycle => self.finish_test_step(cx),
            _ => self.detumble(cx),
        }
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        cx.send(link, &[CANCEL]);
        let left = self.state.actuation_ends_at.map(|end| end - cx.now());
        let mut request = Reply::new();
        match (intent, cx.get(self.mode)) {
            (Intent::Match, IDLE) => {
                request.push(ACTUATE_DIPOLE).ok();
                put_words(&mut request, (self.state.commanded_dipole / STEP).to_array());
                request.extend(left.map_or(0, |left| left.as_millis().max(1) as u16).to_le_bytes());
            }
            (Intent::Match, DETUMBLING) => request.extend(
                [DETUMBLE].into_iter().chain((left.unwrap_or_default().as_secs() as u16).to_le_bytes()),
            ),
            _ => return,
        }
        cx.send(link, &request);
    }

    /// Once it has cancelled, its coils carry no current. A `sync` cancels too, but its next command starts them again.
    fn infer_real(&self, frame: &[u8], _: Direction, fields: &mut Fields) {
        for name in ["current.x", "current.y", "current.z"] {
            fields.real(name, if frame == [CANCEL] { 0.0 } else { f64::NAN }, CURRENT);
        }
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        for reply in [answer.get(2..17), answer.get(17..)].into_iter().flatten() {
            if let &[command, FRESH, ref data @ ..] = reply {
                decode_data(command, data, fields);
            }
        }
    }
}
