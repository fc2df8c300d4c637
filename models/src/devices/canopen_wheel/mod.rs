//! A reaction wheel on CANopen, with the objects of OreSat's.
//!
//! ```text
//! boot ──► pre-operational ◄──NMT──► operational ◄──NMT──► stopped
//!          heartbeat, SDO            and PDOs              heartbeat alone
//! ```

mod decoder;
mod dictionary;
mod eds;
mod emergency;
mod objects;
mod pdo;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::f64::consts::TAU;
use core::time::Duration;

use dictionary::{Entry, Kept, LAST_STATE, STATES};
use emergency::Emergencies;
use pdo::Pdo;
use serde::{Deserialize, Serialize};

use super::rotor::{Demand, Rotor, RotorState};
use crate::protocols::canopen::nmt::*;
use crate::protocols::canopen::sdo::Abort;
use crate::protocols::canopen::*;
use crate::quantity::{ANGULAR_RATE, RATIO, VOLTAGE};
use crate::schema::OldState;
use crate::{
    BusKind, Context, Direction, Fields, Frame, Intent, Link, Model, Period, Setup, Signal, Snapshot,
    Thermometer, Time, Timer, Value,
};

/// Indices into [`STATES`].
const IDLE: u32 = 0;
const ERROR: u32 = 1;
const TORQUE: u32 = 2;
const VELOCITY: u32 = 3;
/// Requests that are no state.
const NO_REQUEST: u8 = 0;
const CLEAR_ERRORS: u8 = 13;
const OVER_VOLTAGE: u32 = 1 << 5;
const UNDER_VOLTAGE: u32 = 1 << 6;
const ENCODER_FAILURE: u32 = 1 << 15;

pub struct CanopenWheel {
    link: Link,
    node: u8,
    starts_operational: bool,
    voltage_limits: [f64; 2],
    speed_noise: f64,
    sdo_timeout: Duration,
    entries: Vec<Entry>,
    rotor: Rotor,
    heartbeat: Timer,
    pdo_timers: [Timer; 4],
    sdo_timer: Timer,
    emergency_timer: Timer,

    network: Signal<u32>,
    mode: Signal<u32>,
    setpoint: Signal,
    errors: Signal<u32>,
    power_draw: Signal,
    temperature: Thermometer,
    encoder_failure: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    rotor: RotorState,
    sdo: objects::Transfer,
    requested_state: u8,
    heartbeat_ms: u16,
    pdos: [Pdo; 4],
    emergencies: Emergencies,
    /// The bits in which the COB-ID of SYNC differs from its default.
    sync_id_change: u32,
    kept: [u64; Kept::COUNT],
    program: objects::Program,
    /// Whether the last program was too long to keep.
    is_program_lost: bool,
    booted_at: Time,
}

pub fn build(unit: &mut Setup) -> CanopenWheel {
    let mut node = 0;
    let link = unit.link("port", &[BusKind::Can], |params, _| {
        node = params.integer("address", "0x3C", 1..=127, "Node id") as u8;
        (Arc::new(Canopen(decoder::Decoder)), Some(node.into()))
    });
    let (electrical, entries) = (unit.electrical("200 ms", "300 us", "0.3 W"), dictionary::entries());
    unit.reports(&["network", "mode", "setpoint", "errors", "speed", "current", "voltage", "temperature"]);
    unit.data_sheet(eds::eds(&entries));
    let p = &mut *unit.params;
    let wheel = CanopenWheel {
        link,
        node,
        entries,
        starts_operational: p.flag("autostart", false, "Whether it boots into operational"),
        voltage_limits: p.array("voltage_limits", "[4, 9]", VOLTAGE, 0.0..=100.0, "Outside these it stops"),
        speed_noise: p.quantity(
            "noise",
            "0.1 rpm",
            ANGULAR_RATE,
            0.0..=100.0,
            "Of the speed that it reports",
        ),
        sdo_timeout: p.duration("sdo_timeout", "1 s", "A transfer that rests so long is aborted; 0 is never"),
        rotor: Rotor::declare(unit),
        heartbeat: unit.timer(),
        pdo_timers: [(); 4].map(|()| unit.timer()),
        sdo_timer: unit.timer(),
        emergency_timer: unit.timer(),

        network: unit.choice("network", &NETWORK_STATES.map(|state| state.0), "Its NMT state"),
        mode: unit.choice("mode", &STATES.map(|state| state.1), "The controller's state"),
        setpoint: unit.real("setpoint", RATIO, "Last command: rev/s or N m, by mode"),
        errors: unit.count("errors", "The error bits"),
        power_draw: electrical.power_draw,
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        encoder_failure: unit.failure(
            "encoder",
            1.0,
            RATIO,
            "Failure: the encoder fails, and the wheel coasts",
        ),
        state: State::default(),
    };
    if wheel.voltage_limits[0] >= wheel.voltage_limits[1] {
        unit.params.reject("voltage_limits", "no voltage lies between these", "give the lower one first");
    }
    unit.settable(wheel.setpoint, -1e5..=1e5);
    unit.tolerate(wheel.rotor.speed, 8.0 * wheel.speed_noise);
    wheel
}

fn repeat(cx: &mut Context, timer: Timer, period: Duration) {
    match period.is_zero() {
        true => cx.cancel(timer),
        false => cx.every(timer, Period::from_duration(period)),
    }
}

/// CANopen gives inhibit times in units of 100 µs.
fn inhibit_duration(time: u16) -> Duration {
    Duration::from_micros(100 * u64::from(time))
}

impl CanopenWheel {
    fn set_heartbeat(&mut self, cx: &mut Context, milliseconds: u16) {
        self.state.heartbeat_ms = milliseconds;
        repeat(cx, self.heartbeat, Duration::from_millis(milliseconds.into()));
    }

    fn reset_communication(&mut self, cx: &mut Context) {
        self.state.sdo.0.reset();
        (self.state.emergencies, self.state.sync_id_change) = (Emergencies::default(), 0);
        self.state.kept[..Kept::COMMUNICATION_COUNT].fill(0);
        self.set_heartbeat(cx, dictionary::DEFAULT_HEARTBEAT_MS);
        self.reset_pdos(cx);
        cx.set(self.network, self.starts_operational.into());
        cx.send(self.link, &frame(HEARTBEAT, self.node, &[0]));
    }

    fn request(&mut self, cx: &mut Context, code: u8) -> Result<(), Abort> {
        let mode = (0..).zip(STATES).find(|(mode, state)| state.0 == code && *mode != ERROR);
        match (mode, cx.get(self.mode)) {
            (None, ERROR) if code == CLEAR_ERRORS => {
                cx.set(self.errors, 0);
                cx.set(self.mode, IDLE);
                self.announce_errors(cx);
            }
            _ if code == CLEAR_ERRORS || code == NO_REQUEST => {}
            _ if code > LAST_STATE => return Err(Abort::OutOfRange),
            (_, ERROR) => return Err(Abort::WrongDeviceState),
            (Some((mode, _)), _) => cx.set(self.mode, mode),
            (None, _) => cx.report_unmodelled("controller state", Some(code.into())),
        }
        self.state.requested_state = code;
        Ok(())
    }

    fn download(&self, index: u16, command: u8, [a, b, c, d]: [u8; 4]) -> Frame {
        frame(SDO_REQUEST, self.node, &[command, index as u8, (index >> 8) as u8, 1, a, b, c, d])
    }
}

impl Model for CanopenWheel {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.rotor.start(cx, &mut self.state.rotor);
        self.temperature.start(cx);
    }

    fn migrate(&self, old: &mut OldState) {
        if old.version < 2
            && let Some(transfer) = old.state.field_mut("sdo")
        {
            objects::migrate_upload(transfer);
        }
    }

    fn boot(&mut self, cx: &mut Context) {
        self.state.booted_at = cx.now();
        self.reset_communication(cx);
    }

    fn halt(&mut self, cx: &mut Context) {
        for signal in [self.network, self.mode, self.errors] {
            cx.set(signal, 0);
        }
        cx.set(self.setpoint, 0.0);
        self.state.requested_state = 0;
        self.state.kept.fill(0);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        let (voltage, [min, max]) = (cx.get(self.rotor.voltage), self.voltage_limits);
        let causes = [
            (voltage > max, OVER_VOLTAGE),
            (voltage < min, UNDER_VOLTAGE),
            (cx.get(self.encoder_failure) != 0.0, ENCODER_FAILURE),
        ];
        let errors = causes
            .into_iter()
            .filter(|cause| cause.0)
            .fold(cx.get(self.errors), |bits, cause| bits | cause.1);
        if errors != cx.get(self.errors) && cx.is_running() {
            cx.set(self.errors, errors);
            cx.set(self.mode, ERROR);
            self.announce_errors(cx);
        }
        let demand = match cx.get(self.mode) {
            TORQUE => Demand::Torque(cx.get(self.setpoint)),
            VELOCITY => Demand::Speed(cx.get(self.setpoint) * TAU),
            _ => Demand::Coast,
        };
        self.rotor.step(cx, &mut self.state.rotor, demand, dt);
        let (speed, noise) = (cx.get(self.rotor.speed), self.speed_noise * cx.rng().normal());
        cx.set_measured(self.rotor.speed, speed, noise);
    }

    fn receive(&mut self, cx: &mut Context, link: Link, bytes: &[u8]) {
        match parse(bytes) {
            Some((NMT, 0, [RESET_NODE, _])) => cx.reboot(None),
            Some((NMT, 0, [RESET_COMMUNICATION, _])) => self.reset_communication(cx),
            Some((NMT, 0, &[command, _])) => {
                cx.set(self.network, state_after(command).unwrap_or(cx.get(self.network)));
                if cx.get(self.network) == STOPPED {
                    self.state.sdo.0.reset();
                }
            }
            Some((SYNC_OR_EMERGENCY, 0, data)) => self.synchronize(cx, data.first().copied()),
            Some((SDO_REQUEST, _, data)) if cx.get(self.network) != STOPPED => {
                if let Ok(request) = data.try_into() {
                    self.serve(cx, link, request);
                }
            }
            _ => {}
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if let Some(pdo) = self.pdo_timers.iter().position(|&known| known == timer) {
            self.on_event_timer(cx, pdo);
        } else if timer == self.sdo_timer {
            self.abort_stalled_transfer(cx);
        } else if timer == self.emergency_timer {
            self.end_emergency_inhibit(cx);
        } else {
            let code = heartbeat_code(cx.reported(self.network));
            cx.send(self.link, &frame(HEARTBEAT, self.node, &[code]));
        }
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.rotor.adopt(cx, &mut self.state.rotor);
        if !cx.is_running() {
            self.halt(cx);
        }
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        let mode =
            if intent == Intent::Match && cx.get(self.mode) != ERROR { cx.get(self.mode) } else { IDLE };
        // A stopped node would not hear the SDOs.
        cx.send(link, &frame(NMT, 0, &[NETWORK_STATES[0].2, self.node]));
        if intent == Intent::Match {
            cx.send(link, &self.download(0x4005, 0x23, (cx.get(self.setpoint) as f32).to_le_bytes()));
        }
        cx.send(link, &self.download(0x4004, 0x2F, [STATES[mode as usize].0, 0, 0, 0]));
        if intent == Intent::Match {
            cx.send(link, &frame(NMT, 0, &[NETWORK_STATES[cx.get(self.network) as usize].2, self.node]));
        }
    }

    fn read_real(&self, cx: &mut Context, link: Link, intent: Intent, _: bool) {
        let upload = |[low, high]: [u8; 2]| frame(SDO_REQUEST, self.node, &[0x40, low, high, 1, 0, 0, 0, 0]);
        if intent == Intent::Match && cx.get(self.network) == STOPPED {
            return;
        }
        cx.send(link, &upload(0x4000u16.to_le_bytes()));
        if intent == Intent::Match {
            cx.send(link, &upload(0x4005u16.to_le_bytes()));
        }
    }

    /// The state that is requested in one object is reported in another.
    fn infer_real(&self, frame: &[u8], _: Direction, fields: &mut Fields) {
        if let Some(
            (SDO_REQUEST, _, &[0x2F, 0x04, 0x40, 1, code, ..])
            | (SDO_REPLY, _, &[0x4F, 0x00, 0x40, 1, code, ..]),
        ) = parse(frame)
        {
            let state = STATES.iter().find(|state| state.0 == code);
            fields.add("mode", state.map_or(Value::Code(code.into()), |state| Value::Word(state.1)));
        }
    }

    fn needs_evidence(&self, command: &[u8]) -> bool {
        !matches!(parse(command), Some((NMT, ..)))
    }
}
