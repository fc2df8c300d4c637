//! Three magnetorquers and a magnetometer with the command set of the ISIS iMTQ, on I2C.
//!
//! ```text
//! write a command ──► reply delay ──► read: command, status, data
//!        └──► dipole, for a time ──► its mean over each tick ──► plant.dipole
//! ```

use core::time::Duration;

use glam::DVec3;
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
const DETUMBLING: u32 = 2;
const RESET_TIME: Duration = Duration::from_millis(100);
const DETUMBLE_HERTZ: f64 = 2.0;
/// The B-dot gain, in A m² for each T/s.
const DETUMBLE_GAIN: f64 = 1e5;
/// The magnetometer's position relative to the coils, in metres.
const SENSOR_OFFSET: DVec3 = DVec3::new(0.0, 0.0, 0.05);
const FIELD_RANGE: f64 = 800e-6;
/// Digital and analogue supply in mV, then their currents in units of 0.1 mA.
const SUPPLIES: [i16; 4] = [3300, 3300, 400, 130];

pub struct Imtq {
    max_dipole: f64,
    max_current: f64,
    coil_power: f64,
    noise: f64,
    reply_delay: Duration,
    mounting: Mounting,
    body_field: [Input; 3],
    expiry: Timer,
    detumble_cycle: Timer,

    mode: Signal<u32>,
    dipole: [Signal; 3],
    mean_dipole: [Signal; 3],
    current: [Signal; 3],
    field: [Signal; 3],
    temperature: Thermometer,
    open_coil: Signal,

    state: State,
}

type Reply = heapless::Vec<u8, 24>;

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
}

pub fn build(unit: &mut Setup) -> Imtq {
    let link =
        unit.link("port", &[BusKind::I2c], |params, bus| Clocked::read(params, bus.kind, LAYOUT, "0x10"));
    for (command, length) in [(MEASURE, 2), (GET_FIELD, 15), (GET_CURRENT, 8)] {
        unit.polls(link, &[command], 0, Duration::from_millis(if command == MEASURE { 10 } else { 2 }));
        unit.polls(link, &[], length, Duration::ZERO);
    }
    let electrical = unit.electrical("100 ms", "1 ms", "0.175 W");
    unit.reports(&["mode", "current", "field", "temperature"]);
    let p = &mut *unit.params;
    let imtq = Imtq {
        max_dipole: p.quantity("max_dipole", "0.2 A m^2", DIPOLE, 1e-3..=3.0, "Of each coil"),
        max_current: p.quantity("max_current", "0.1 A", CURRENT, 1e-3..=3.0, "At that dipole"),
        coil_power: p.quantity("coil_power", "0.33 W", POWER, 0.0..=100.0, "Of each coil, at that dipole"),
        noise: p.quantity("noise", "100 nT", MAGNETIC_FIELD, 0.0..=FIELD_RANGE, "Of its magnetometer"),
        reply_delay: electrical.reply_delay,
        mounting: Mounting::read(p),
        body_field: unit.delayed_plant_vector("field", MAGNETIC_FIELD),
        expiry: unit.timer(),
        detumble_cycle: unit.timer(),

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

fn put_words(reply: &mut Reply, words: impl IntoIterator<Item = f64>) {
    reply.extend(words.into_iter().flat_map(|word| (libm::round(word) as i16).to_le_bytes()));
}

impl Imtq {
    fn execute(
        &mut self,
        cx: &mut Context,
        command: u8,
        arguments: &[u8],
        reply: &mut Reply,
    ) -> Result<(), Refusal> {
        let currents = self.current.map(|current| cx.reported(current) / STEP);
        let celsius = cx.reported(self.temperature.signal);
        match command {
            NO_OP => {}
            CANCEL => self.stop_actuation(cx),
            MEASURE => {
                self.state.measurement = Some((self.sample(cx), self.state.commanded_dipole != DVec3::ZERO))
            }
            ACTUATE_CURRENT..=ACTUATE_PWM => self.actuate(cx, command, arguments)?,
            DETUMBLE => {
                let seconds = u16::from_le_bytes(*arguments.first_chunk().ok_or(Refusal::ParameterMissing)?);
                self.stop_actuation(cx);
                cx.set(self.mode, DETUMBLING);
                self.state.previous_field = None;
                cx.every(self.detumble_cycle, Period::from_hertz(DETUMBLE_HERTZ));
                self.end_after(cx, Some(Duration::from_secs(seconds.into())));
            }
            GET_STATE => {
                let uptime = (cx.now() - self.state.booted_at).as_secs() as u32;
                reply.extend([cx.reported(self.mode) as u8, 0, 0].into_iter().chain(uptime.to_le_bytes()));
            }
            GET_RAW_FIELD | GET_FIELD => {
                let (field, were_coils_on) = self.state.measurement.ok_or(Refusal::Rejected)?;
                let counts =
                    (field / if command == GET_FIELD { 1e-9 } else { RAW_FIELD_STEP }).round().to_array();
                reply.extend(
                    counts
                        .into_iter()
                        .flat_map(|count| (count as i32).to_le_bytes())
                        .chain([were_coils_on.into()]),
                );
            }
            GET_CURRENT => put_words(reply, currents),
            GET_TEMPERATURES => put_words(reply, [celsius; 3]),
            GET_DIPOLE => put_words(reply, (self.state.commanded_dipole / STEP).to_array()),
            GET_HOUSEKEEPING => {
                put_words(reply, SUPPLIES.map(f64::from).into_iter().chain(currents).chain([celsius; 4]))
            }
            RESET if arguments.first() == Some(&RESET_KEY) => cx.reboot(Some(RESET_TIME)),
            RESET => return Err(Refusal::BadParameter),
            _ => return Err(Refusal::BadCommand),
        }
        Ok(())
    }

    fn actuate(&mut self, cx: &mut Context, command: u8, arguments: &[u8]) -> Result<(), Refusal> {
        let &[x, y, z, milliseconds] =
            arguments.as_chunks().0.first_chunk().ok_or(Refusal::ParameterMissing)?;
        let counts = DVec3::from([x, y, z].map(|word| f64::from(i16::from_le_bytes(word))));
        let dipole = match command {
            _ if cx.get(self.mode) != IDLE => return Err(Refusal::WrongMode),
            ACTUATE_DIPOLE => counts * STEP,
            ACTUATE_CURRENT => counts * (STEP * self.max_dipole / self.max_current),
            _ if counts.abs().max_element() > 1000.0 => return Err(Refusal::BadParameter),
            _ => counts * (self.max_dipole / 1000.0),
        };
        self.drive(cx, dipole);
        let time = Duration::from_millis(u16::from_le_bytes(milliseconds).into());
        self.end_after(cx, Some(time).filter(|time| !time.is_zero()));
        Ok(())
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

    /// B-dot, with the coils off for the instant of each measurement.
    fn detumble(&mut self, cx: &mut Context) {
        self.drive(cx, DVec3::ZERO);
        let field = self.sample(cx);
        if let Some(earlier) = self.state.previous_field.replace(field) {
            self.drive(cx, (earlier - field) * (DETUMBLE_HERTZ * DETUMBLE_GAIN));
        }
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
        self.state.booted_at = cx.now();
    }

    fn halt(&mut self, cx: &mut Context) {
        self.stop_actuation(cx);
        (self.state.reply, self.state.measurement) = (Reply::new(), None);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        self.drive(cx, self.state.commanded_dipole);
        cx.set_vector(self.mean_dipole, core::mem::take(&mut self.state.dipole_integral) / dt);
        cx.set_vector(self.field, self.local_field(cx));
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        if let Some((&command, arguments)) = written.split_first() {
            let mut reply = Reply::from([command, FRESH]);
            if let Err(refusal) = self.execute(cx, command, arguments, &mut reply) {
                reply[1] |= refusal as u8;
            }
            (self.state.reply, self.state.reply_ready_at) =
                (reply, cx.now() + cx.blocking_time(self.reply_delay));
        }
        if let Some(status) = self
            .state
            .reply
            .get(1)
            .copied()
            .filter(|_| cx.now() >= self.state.reply_ready_at && !read.is_empty())
        {
            for (byte, &pending) in read.iter_mut().zip(&self.state.reply) {
                *byte = pending;
            }
            self.state.reply[1] = status & !FRESH;
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if timer == self.expiry { self.stop_actuation(cx) } else { self.detumble(cx) }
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
            (Intent::Match, _) => request.extend(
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
