//! A reaction wheel on CANopen, with the objects of OreSat's.
//!
//! ```text
//! boot ──► pre-operational ◄──NMT──► operational ◄──NMT──► stopped
//!          heartbeat, SDO            and PDOs              heartbeat alone
//! ```

mod dictionary;
mod sdo;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::f64::consts::TAU;
use core::time::Duration;

use dictionary::{Entry, Object, STATES};
use serde::{Deserialize, Serialize};

use super::rotor::{Demand, Rotor, RotorState};
use crate::protocols::canopen::nmt::*;
use crate::protocols::canopen::sdo::Abort;
use crate::protocols::canopen::*;
use crate::quantity::{ANGULAR_RATE, RATIO, VOLTAGE};
use crate::{
    BusKind, Context, Direction, Fields, Frame, Intent, Link, Model, Period, Setup, Signal, Snapshot,
    Thermometer, Timer, Value,
};

/// Indices into [`STATES`].
const IDLE: u32 = 0;
const ERROR: u32 = 1;
const TORQUE: u32 = 2;
const VELOCITY: u32 = 3;
const CLEAR_ERRORS: u32 = 13;
const OVER_VOLTAGE: u32 = 1 << 5;
const UNDER_VOLTAGE: u32 = 1 << 6;
const ENCODER_FAILURE: u32 = 1 << 15;

pub struct CanopenWheel {
    link: Link,
    node: u8,
    starts_operational: bool,
    voltage_limits: [f64; 2],
    speed_noise: f64,
    entries: Vec<Entry>,
    rotor: Rotor,
    heartbeat: Timer,
    pdo_timers: [Timer; 4],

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
    sdo: sdo::Server,
    requested_state: u8,
    heartbeat_ms: u16,
    pdos: [Pdo; 4],
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Pdo {
    cob_id: u32,
    /// Up to 240, the PDO is sent on every so many SYNCs. Otherwise its event timer sends it.
    transmission_type: u8,
    event_timer_ms: u16,
    sync_count: u8,
}

pub fn build(unit: &mut Setup) -> CanopenWheel {
    let mut node = 0;
    let link = unit.link("port", &[BusKind::Can], |params, _| {
        node = params.integer("address", "0x3C", 1..=127, "Node id") as u8;
        (Arc::new(Canopen(dictionary::Decoder)), Some(node.into()))
    });
    let (electrical, entries) = (unit.electrical("200 ms", "300 us", "0.3 W"), dictionary::entries());
    unit.reports(&["network", "mode", "setpoint", "errors", "speed", "current", "voltage", "temperature"]);
    unit.data_sheet(dictionary::eds(&entries));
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
        rotor: Rotor::declare(unit),
        heartbeat: unit.timer(),
        pdo_timers: [(); 4].map(|()| unit.timer()),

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

fn repeat(cx: &mut Context, timer: Timer, milliseconds: u16) {
    match milliseconds {
        0 => cx.cancel(timer),
        _ => cx.every(timer, Period::from_duration(Duration::from_millis(milliseconds.into()))),
    }
}

impl CanopenWheel {
    fn value(&self, cx: &Context, entry: &Entry) -> sdo::Bytes {
        let real = |value: f64| (value as f32).to_bits();
        let bits = match entry.object {
            Object::Name => return dictionary::NAME.bytes().collect(),
            Object::Constant(value) => value,
            Object::ErrorRegister => (cx.reported(self.errors) != 0).into(),
            Object::HeartbeatTime => self.state.heartbeat_ms.into(),
            Object::PdoId(pdo) => self.state.pdos[pdo].cob_id,
            Object::PdoType(pdo) => self.state.pdos[pdo].transmission_type.into(),
            Object::PdoTimer(pdo) => self.state.pdos[pdo].event_timer_ms.into(),
            Object::State => STATES.get(cx.reported(self.mode) as usize).map_or(0, |state| state.0.into()),
            Object::Errors => cx.reported(self.errors),
            Object::Velocity => real(cx.reported(self.rotor.speed) / TAU),
            Object::MotorCurrent => real(cx.reported(self.rotor.current)),
            Object::BusVoltage => real(cx.reported(self.rotor.voltage)),
            Object::BusCurrent => real(cx.get(self.power_draw) / cx.get(self.rotor.voltage).max(0.1)),
            Object::Temperature => libm::round(cx.reported(self.temperature.signal) * 100.0) as i16 as u32,
            Object::RequestedState => self.state.requested_state.into(),
            Object::Setpoint => real(cx.reported(self.setpoint)),
        };
        bits.to_le_bytes().into_iter().take(entry.kind.length()).collect()
    }

    fn store(&mut self, cx: &mut Context, object: Object, value: u32) -> Result<(), Abort> {
        match object {
            Object::HeartbeatTime => self.state.heartbeat_ms = value as u16,
            Object::PdoId(pdo) if value & !(PDO_INVALID | NO_REMOTE_REQUESTS) == self.pdo_id(pdo) => {
                self.state.pdos[pdo].cob_id = value
            }
            Object::PdoType(pdo) if matches!(value, 1..=240 | 254..) => {
                self.state.pdos[pdo].transmission_type = value as u8
            }
            Object::PdoTimer(pdo) => self.state.pdos[pdo].event_timer_ms = value as u16,
            Object::RequestedState => self.request(cx, value)?,
            Object::Setpoint if f32::from_bits(value).is_finite() => {
                cx.set(self.setpoint, f32::from_bits(value).into())
            }
            _ => return Err(Abort::OutOfRange),
        }
        match object {
            Object::HeartbeatTime => repeat(cx, self.heartbeat, self.state.heartbeat_ms),
            Object::PdoTimer(pdo) => repeat(cx, self.pdo_timers[pdo], self.state.pdos[pdo].event_timer_ms),
            _ => {}
        }
        Ok(())
    }

    fn request(&mut self, cx: &mut Context, code: u32) -> Result<(), Abort> {
        let mode = (0..).zip(STATES).find(|(mode, state)| u32::from(state.0) == code && *mode != ERROR);
        match (mode, cx.get(self.mode)) {
            (None, ERROR) if code == CLEAR_ERRORS => {
                cx.set(self.errors, 0);
                cx.set(self.mode, IDLE);
                self.send_emergency(cx);
            }
            (None, _) if code == CLEAR_ERRORS => {}
            (None, _) => return Err(Abort::OutOfRange),
            (Some(_), ERROR) => return Err(Abort::WrongDeviceState),
            (Some((mode, _)), _) => cx.set(self.mode, mode),
        }
        self.state.requested_state = code as u8;
        Ok(())
    }

    /// Sends EMCY with the code for a generic error, or for an error reset, and then the error bits.
    fn send_emergency(&self, cx: &mut Context) {
        let (has_errors, [a, b, c, d]) =
            (u8::from(cx.get(self.errors) != 0), cx.get(self.errors).to_le_bytes());
        if cx.get(self.network) != STOPPED {
            cx.send(
                self.link,
                &frame(SYNC_OR_EMERGENCY, self.node, &[0, 0x10 * has_errors, has_errors, a, b, c, d, 0]),
            );
        }
    }

    fn pdo_id(&self, pdo: usize) -> u32 {
        u32::from(TPDOS[pdo]) + u32::from(self.node)
    }

    fn send_pdo(&self, cx: &mut Context, pdo: usize) {
        if cx.get(self.network) == OPERATIONAL && self.state.pdos[pdo].cob_id & PDO_INVALID == 0 {
            let data: sdo::Bytes = dictionary::mapped(pdo).flat_map(|entry| self.value(cx, &entry)).collect();
            cx.send(self.link, &frame(TPDOS[pdo], self.node, &data));
        }
    }

    fn synchronize(&mut self, cx: &mut Context) {
        for index in 0..TPDOS.len() {
            let pdo = &mut self.state.pdos[index];
            pdo.sync_count = (pdo.sync_count + 1) % pdo.transmission_type.max(1);
            if pdo.sync_count == 0 && pdo.transmission_type < dictionary::ON_EVENT {
                self.send_pdo(cx, index);
            }
        }
    }

    fn download(&self, index: u16, command: u8, [a, b, c, d]: [u8; 4]) -> Frame {
        frame(SDO_REQUEST, self.node, &[command, index as u8, (index >> 8) as u8, 1, a, b, c, d])
    }
}

struct Access<'a, 'b>(&'a mut CanopenWheel, &'a mut Context<'b>);

impl sdo::Objects for Access<'_, '_> {
    fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    fn read(&self, entry: &Entry) -> sdo::Bytes {
        self.0.value(self.1, entry)
    }

    fn write(&mut self, entry: &Entry, value: u32) -> Result<(), Abort> {
        self.0.store(self.1, entry.object, value)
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

    /// NMT's reset of communication calls this too.
    fn boot(&mut self, cx: &mut Context) {
        (self.state.sdo, self.state.heartbeat_ms) =
            (sdo::Server::default(), dictionary::DEFAULT_HEARTBEAT_MS);
        repeat(cx, self.heartbeat, self.state.heartbeat_ms);
        for pdo in 0..TPDOS.len() {
            let (transmission_type, event_timer_ms) = (dictionary::ON_EVENT, dictionary::DEFAULT_EVENT_MS);
            self.state.pdos[pdo] =
                Pdo { cob_id: self.pdo_id(pdo), transmission_type, event_timer_ms, sync_count: 0 };
            repeat(cx, self.pdo_timers[pdo], event_timer_ms);
        }
        cx.set(self.network, self.starts_operational.into());
        cx.send(self.link, &frame(HEARTBEAT, self.node, &[0]));
    }

    fn halt(&mut self, cx: &mut Context) {
        for signal in [self.network, self.mode, self.errors] {
            cx.set(signal, 0);
        }
        cx.set(self.setpoint, 0.0);
        self.state.requested_state = 0;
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
            self.send_emergency(cx);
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
            Some((NMT, 0, [RESET_COMMUNICATION, _])) => self.boot(cx),
            Some((NMT, 0, &[command, _])) => {
                cx.set(self.network, state_after(command).unwrap_or(cx.get(self.network)));
            }
            Some((SYNC_OR_EMERGENCY, 0, _)) => self.synchronize(cx),
            Some((SDO_REQUEST, _, data)) if cx.get(self.network) != STOPPED => {
                let mut server = core::mem::take(&mut self.state.sdo);
                if let Some(reply) =
                    data.try_into().ok().and_then(|request| server.serve(request, &mut Access(self, cx)))
                {
                    cx.reply(link, &frame(SDO_REPLY, self.node, &reply));
                }
                self.state.sdo = server;
            }
            _ => {}
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        match self.pdo_timers.iter().position(|&known| known == timer) {
            Some(pdo) if self.state.pdos[pdo].transmission_type >= dictionary::ON_EVENT => {
                self.send_pdo(cx, pdo)
            }
            Some(_) => {}
            None => {
                let code = heartbeat_code(cx.reported(self.network));
                cx.send(self.link, &frame(HEARTBEAT, self.node, &[code]));
            }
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
