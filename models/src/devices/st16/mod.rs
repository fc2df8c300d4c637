//! A star tracker with the command set of the Sinclair ST-16. It looks along its own +z.
//!
//! ```text
//! GO ──► exposure: is the Sun or the Earth in view, is it turning too fast? ──► solve time ──► result
//! ```

mod commands;

use alloc::sync::Arc;
use core::f64::consts::PI;
use core::time::Duration;

use glam::{DQuat, DVec3};
use serde::{Deserialize, Serialize};

use super::nsp_memory::NspMemory;
use crate::plant::light::Sky;
use crate::protocols::nsp::{self, Message, Nsp};
use crate::protocols::st16::*;
use crate::quantity::*;
use crate::{
    BusKind, Context, Input, Intent, Link, Model, Mounting, Setup, Signal, Snapshot, Thermometer, Time, Timer,
};

const VIEWS: [&str; 5] = ["clear", "sun", "earth", "too-fast", "failed"];
/// The rate comes from two images this many seconds apart.
const IMAGE_SPACING: f64 = 0.1;

pub struct St16 {
    address: u8,
    solve_time: Duration,
    solve_power: f64,
    voltage: f64,
    max_data: usize,
    noise: DVec3,
    sun_exclusion: f64,
    earth_exclusion: f64,
    max_rate: f64,
    mounting: DQuat,
    sky: Sky,
    body_attitude: [Input; 4],
    body_rate: [Input; 3],
    solved_timer: Timer,

    power_draw: Signal,
    in_application: Signal<bool>,
    view: Signal<u32>,
    solved: Signal<bool>,
    attitude: [Signal; 4],
    rate: [Signal; 3],
    temperature: Thermometer,
    blindness: Signal,
    misalignment: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    booted_at: Time,
    sequence: u32,
    result: heapless::Vec<u8, SELF_TEST_LENGTH>,
    result_ready_at: Time,
    memory: NspMemory,
}

pub fn build(unit: &mut Setup) -> St16 {
    let mut address = 0;
    unit.link("port", &[BusKind::Uart], |params, _| {
        address = params.integer("address", "0x0E", 1..=0xFF, "NSP address") as u8;
        (Arc::new(Nsp { commands: COMMANDS, decode_data, declare }), Some(address.into()))
    });
    let electrical = unit.electrical("200 ms", "500 us", "0.1 W");
    unit.reports(&["solved", "attitude", "rate", "temperature"]);
    let p = &mut *unit.params;
    let mut angle = |key, default, doc| p.quantity(key, default, ANGLE, 0.0..=PI, doc);
    let across = angle("noise", "7 arcsec", "Standard deviation across its line of sight");
    let tracker = St16 {
        address,
        noise: DVec3::new(across, across, angle("roll_noise", "70 arcsec", "And about it")),
        sun_exclusion: angle("sun_exclusion", "35 deg", "A Sun nearer than this blinds it"),
        earth_exclusion: angle("earth_exclusion", "25 deg", "As does the Earth's limb"),
        max_rate: p.quantity("max_rate", "3 deg/s", ANGULAR_RATE, 0.0..=100.0, "Past this the stars smear"),
        solve_time: p.duration("solve_time", "300 ms", "From GO to the result"),
        solve_power: p.quantity("solve_power", "0.9 W", POWER, 0.0..=100.0, "Drawn meanwhile"),
        voltage: p.quantity("voltage", "28 V", VOLTAGE, 1.0..=100.0, "Bus voltage that it reports"),
        max_data: p.integer("max_data", "516", 8..=1000, "The most data in one message") as usize,
        mounting: Mounting::read(p).rotation(),
        sky: Sky::declare(unit),
        body_attitude: unit.plant_attitude(),
        body_rate: unit.plant_vector("rate", ANGULAR_RATE),
        solved_timer: unit.timer(),

        power_draw: electrical.power_draw,
        in_application: unit.flag("in_application", "Whether INIT has taken it out of the bootloader"),
        view: unit.choice("view", &VIEWS, "What an exposure would meet now"),
        solved: unit.flag("solved", "Whether the last one gave an attitude"),
        attitude: unit.direction(
            "attitude",
            ["w", "x", "y", "z"],
            "At that one: turns its own vectors into inertial ones",
        ),
        rate: unit.vector("rate", ANGULAR_RATE, "At that one, in its own frame"),
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        blindness: unit.failure("blind", 1.0, RATIO, "Failure: it finds no stars"),
        misalignment: unit.failure("misalignment", 0.01, ANGLE, "Failure: it has shifted about its own x"),
        state: State::default(),
    };
    unit.works_for(tracker.solve_time);
    for &part in &tracker.attitude {
        unit.tolerate(part, 4.0 * tracker.noise.max_element());
    }
    for &part in &tracker.rate {
        unit.tolerate(part, 8.0 * tracker.noise.max_element() / IMAGE_SPACING);
    }
    tracker
}

impl St16 {
    fn current_view(&self, cx: &Context) -> u32 {
        let angle_to = |direction| libm::acos((self.mounting * DVec3::Z).dot(direction).clamp(-1.0, 1.0));
        let (nadir, limb) = (cx.read_vector(self.sky.nadir), libm::asin(1.0 / self.sky.distance(cx)));
        let obstacles = [
            cx.read(self.sky.sunlight) > 0.0 && angle_to(cx.read_vector(self.sky.sun)) < self.sun_exclusion,
            nadir != DVec3::ZERO && angle_to(nadir) < limb + self.earth_exclusion,
            cx.read_vector(self.body_rate).length() > self.max_rate,
            cx.get(self.blindness) != 0.0,
        ];
        obstacles.into_iter().position(|blocks| blocks).map_or(0, |obstacle| obstacle as u32 + 1)
    }

    /// The result is worked out at once, and shown once the solve time has passed.
    fn expose(&mut self, cx: &mut Context) {
        let view = self.current_view(cx);
        cx.set(self.solved, view == 0);
        self.state.sequence = self.state.sequence.wrapping_add(1);
        self.state.result = [0; RESULT_LENGTH].into();
        let code = match (cx.reported(self.solved), VIEWS[view as usize]) {
            (true, _) => IMAGES_TAKEN | IMAGES_GOOD | SOLVED,
            (false, "sun" | "earth") => IMAGES_TAKEN,
            (false, _) => IMAGES_TAKEN | IMAGES_GOOD,
        };
        self.store(at::SEQUENCE, [self.state.sequence, code].map(u32::to_le_bytes).as_flattened());
        self.store(at::EPOCH, &(cx.now() - self.state.booted_at).as_secs_f64().to_le_bytes());
        if cx.reported(self.solved) {
            self.solve(cx);
        }
        self.start_working(cx);
    }

    fn start_working(&mut self, cx: &mut Context) {
        self.state.result_ready_at = cx.now() + cx.blocking_time(self.solve_time);
        cx.draw(self.solve_power);
        cx.after(self.solved_timer, self.solve_time);
    }

    fn solve(&mut self, cx: &mut Context) {
        let [w, x, y, z] = self.body_attitude.map(|part| cx.read(part));
        let body = glam::dvec4(x, y, z, w).try_normalize().map_or(DQuat::IDENTITY, DQuat::from_vec4);
        let truth = body * self.mounting;
        let truth = if truth.w < 0.0 { -truth } else { truth };
        let error = cx.rng().normal_vector() * self.noise + DVec3::X * cx.get(self.misalignment);
        let [truth, seen] = [truth, truth * DQuat::from_scaled_axis(error)].map(|q| [q.w, q.x, q.y, q.z]);
        let attitude =
            [0, 1, 2, 3].map(|part| cx.measure(self.attitude[part], truth[part], seen[part] - truth[part]));
        self.store(at::QUATERNION, attitude.map(f64::to_le_bytes).as_flattened());

        let truth = self.mounting.conjugate() * cx.read_vector(self.body_rate);
        let error = cx.rng().normal_vector() * self.noise / IMAGE_SPACING;
        let rate = [0, 1, 2].map(|axis| cx.measure(self.rate[axis], truth[axis], error[axis]));
        self.store(at::RATE, rate.map(f64::to_le_bytes).as_flattened());
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) {
        self.state.result[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Model for St16 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.temperature.start(cx);
        cx.set(self.attitude[0], 1.0);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.state.booted_at = cx.now();
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state = State::default();
        cx.set(self.in_application, false);
        cx.set(self.solved, false);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        self.temperature.step(cx);
        cx.set(self.view, self.current_view(cx));
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        if let Some(request) = Message::parse(frame) {
            self.serve(cx, link, &request);
        }
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        cx.draw(0.0);
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        if intent == Intent::Match && cx.get(self.in_application) {
            cx.send(link, &nsp::request(self.address, nsp::INIT, &APPLICATION.to_le_bytes()));
        }
    }
}
