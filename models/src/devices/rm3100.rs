//! A magnetometer with the registers of the PNI RM3100, on SPI or I2C.
//!
//! ```text
//! POLL, or CMM and TMRC ──► measuring time ──► plant.field and the torquers' own ──► results, data_ready
//! ```

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::torquers::Torquers;
use crate::answer_plan::{AnswerPlan, Check, Op, REPLIES};
use crate::protocols::clocked::{Clocked, Layout, READ};
use crate::quantity::{MAGNETIC_FIELD, RATIO};
use crate::{
    BusKind, Context, Fields, Input, Link, Model, Mounting, Number, Period, Setup, Signal, Snapshot,
    SpinWatch, Stored, Timer,
};

const POLL: u8 = 0x00;
const CMM: u8 = 0x01;
const CCX: u8 = 0x04;
const TMRC: u8 = 0x0B;
const MX: u8 = 0x24;
const BIST: u8 = 0x33;
const STATUS: u8 = 0x34;
const HSHAKE: u8 = 0x35;
const REVID: u8 = 0x36;
const NAMES: &[(u8, &str)] = &[
    (POLL, "POLL"),
    (CMM, "CMM"),
    (CCX, "CCX"),
    (TMRC, "TMRC"),
    (MX, "MX"),
    (BIST, "BIST"),
    (STATUS, "STATUS"),
    (HSHAKE, "HSHAKE"),
    (REVID, "REVID"),
];
const REGISTER_COUNT: usize = REVID as usize + 1;

const ALL_AXES: u8 = 0x70;
const CMM_START: u8 = 0x01;
const CMM_EACH_AXIS: u8 = 0x04;
const STATUS_DRDY: u8 = 0x80;
const BIST_STE: u8 = 0x80;
/// Any write clears DRDY.
const HSHAKE_DRC0: u8 = 0x01;
/// Reading the results clears DRDY.
const HSHAKE_DRC1: u8 = 0x02;
const FASTEST_TMRC: u8 = 0x92;
const DEFAULT_CYCLES: f64 = 200.0;
const TIME_PER_CYCLE: Duration = Duration::from_micros(12);
const RANGE: f64 = 800e-6;

pub struct Rm3100 {
    is_spi: bool,
    starts_continuous: bool,
    noise: f64,
    mounting: Mounting,
    torquers: Torquers,
    timer: Timer,
    body_field: [Input; 3],
    field: [Signal; 3],
    data_ready: Signal<bool>,
    dead_axis: Signal,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    registers: heapless::Vec<u8, REGISTER_COUNT>,
    pointer: u8,
    spin_watch: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Rm3100 {
    let mut is_spi = true;
    let link = unit.link("port", &[BusKind::Spi, BusKind::I2c], |params, bus| {
        is_spi = bus.kind == BusKind::Spi;
        Clocked::read(params, bus.kind, Layout::Registers(NAMES), "0x20")
    });
    // On SPI the image answers the one transfer that matters: the address of the results, then nine bytes.
    match is_spi {
        true => unit.publishes(link, 10, "every transfer is 10 bytes and reads STATUS and the results"),
        false => unit.publishes(link, REGISTER_COUNT, "reading the results does not clear data ready"),
    }
    unit.polls(link, &[if is_spi { READ | MX } else { MX }], 9, Duration::ZERO);
    unit.electrical("1 ms", "0 s", "10 mW");
    unit.reports(&["field", "data_ready"]);
    let sensor = Rm3100 {
        is_spi,
        starts_continuous: unit.params.flag(
            "continuous",
            false,
            "Boot as if CMM had been set to measure all axes",
        ),
        noise: unit.params.quantity(
            "noise",
            "15 nT",
            MAGNETIC_FIELD,
            0.0..=RANGE,
            "Standard deviation at 200 cycles",
        ),
        mounting: Mounting::read(unit.params),
        torquers: Torquers::declare(unit, "[0, 0, 0.15]"),
        timer: unit.timer(),
        body_field: unit.vector_input(
            "field_from",
            "plant.field",
            MAGNETIC_FIELD,
            "Vector signal that it senses",
        ),
        field: unit.vector("field", MAGNETIC_FIELD, "Field in its own frame, at the last measurement"),
        data_ready: unit.flag("data_ready", "The DRDY pin"),
        dead_axis: unit.failure(
            "dead_axis",
            1.0,
            RATIO,
            "Failure: axis 1, 2 or 3 reads zero and fails its self-test",
        ),
        state: State::default(),
    };
    for &axis in &sensor.field {
        unit.tolerate(axis, 12.0 * sensor.noise);
    }
    sensor
}

/// Counts per microtesla: 20, 38 and 75 at 50, 100 and 200 cycles, and straight lines through those.
fn gain(cycles: f64) -> f64 {
    38.0 + (cycles - 100.0) * if cycles < 100.0 { 0.36 } else { 0.37 }
}

impl Rm3100 {
    fn stored(&self, register: u8) -> u8 {
        self.state.registers.get(usize::from(register)).copied().unwrap_or(0)
    }

    fn store(&mut self, register: u8, bytes: &[u8]) {
        self.state.registers[register.into()..][..bytes.len()].copy_from_slice(bytes);
    }

    fn is_continuous(&self) -> bool {
        self.stored(CMM) & CMM_START != 0
    }

    fn cycle_counts(&self) -> [u16; 3] {
        [0, 2, 4].map(|at| u16::from_be_bytes([self.stored(CCX + at), self.stored(CCX + at + 1)]).max(1))
    }

    /// The axes that are being measured, each with its cycle count.
    fn axes(&self) -> impl Iterator<Item = (usize, u16)> + use<> {
        let mask = self.stored(if self.is_continuous() { CMM } else { POLL });
        self.cycle_counts().into_iter().enumerate().filter(move |(axis, _)| mask >> (4 + axis) & 1 == 1)
    }

    fn schedule(&self, cx: &mut Context) {
        let measuring: Duration = self.axes().map(|(_, cycles)| TIME_PER_CYCLE * cycles.into()).sum();
        let paced =
            Period::from_hertz(600.0).times(1 << self.stored(TMRC).saturating_sub(FASTEST_TMRC).min(13));
        match self.is_continuous() {
            _ if measuring.is_zero() => cx.cancel(self.timer),
            true => cx.every(self.timer, Period::from_duration(paced.max(measuring))),
            false => cx.after(self.timer, measuring),
        }
    }

    fn peek(&self, cx: &Context, register: u8) -> u8 {
        if register == STATUS && cx.reported(self.data_ready) { STATUS_DRDY } else { self.stored(register) }
    }

    fn read(&mut self, cx: &mut Context, bytes: &mut [u8]) {
        for byte in bytes {
            let register = self.advance();
            let is_awaited = register == STATUS && self.stored(POLL) != 0 && !self.is_continuous();
            if is_awaited && self.state.spin_watch.is_spinning(cx) {
                cx.cancel(self.timer);
                self.timer(cx, self.timer);
            }
            *byte = self.peek(cx, register);
            if register == MX && self.stored(HSHAKE) & HSHAKE_DRC1 != 0 {
                cx.set(self.data_ready, false);
            }
        }
    }

    fn write(&mut self, cx: &mut Context, bytes: &[u8]) {
        let mut reschedule = false;
        for &byte in bytes {
            let register = self.advance();
            match register {
                POLL if self.is_continuous() => {}
                POLL | CMM | 0x04..=0x09 | TMRC | HSHAKE => self.store(register, &[byte]),
                BIST => self.store(register, &[byte & !ALL_AXES]),
                // Oversampling, and the alarms' limits.
                0x0A | 0x0C..MX => {
                    self.store(register, &[byte]);
                    cx.report_unmodelled("register", Some(register.into()));
                }
                _ => {}
            }
            if register == CMM && byte & CMM_EACH_AXIS != 0 {
                cx.report_unmodelled("data ready after each axis", None);
            }
            reschedule |= register <= TMRC;
            if self.stored(HSHAKE) & HSHAKE_DRC0 != 0 {
                cx.set(self.data_ready, false);
            }
        }
        if reschedule {
            self.schedule(cx);
        }
    }

    fn advance(&mut self) -> u8 {
        let register = self.state.pointer;
        self.state.pointer = (register + 1) & !READ;
        register
    }
}

impl Model for Rm3100 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        self.state = State { registers: [0; REGISTER_COUNT].into(), ..State::default() };
        self.store(CCX, [(DEFAULT_CYCLES as u16).to_be_bytes(); 3].as_flattened());
        self.store(TMRC, &[0x96]);
        self.store(HSHAKE, &[0x1B]);
        self.store(REVID, &[0x22]);
        if self.starts_continuous {
            self.store(CMM, &[ALL_AXES | CMM_START]);
            self.schedule(cx);
        }
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.data_ready, false);
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        let (mut plan, status) = (AnswerPlan::of_registers(0, 128, READ..=0xFF), REPLIES + u32::from(STATUS));
        // Reading the results clears data ready, so STATUS is read apart from them.
        plan.rehearse(&[READ], REPLIES, 128);
        plan.rehearse(&[READ | STATUS], status, 1);
        plan.first_reply = status;
        plan.on([READ | STATUS], plan.register_read().checked(Check::Polled));
        plan.on([READ | MX], plan.register_read().checked(Check::Exact).setting(status, STATUS_DRDY, 0));
        let write = plan.register_write(Op::Write).setting(status, STATUS_DRDY, 0);
        plan.on([POLL, CMM, TMRC, HSHAKE].into_iter().chain(0x04..=0x09), write);
        plan.inexact.push("data ready, if HSHAKE says not to clear it".into());
        Some(plan)
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        if let Some(first) = written.first() {
            self.state.pointer = first & !READ;
        }
        match (written, read) {
            ([first, data @ ..], [status, rest @ ..]) if self.is_spi => {
                *status = self.peek(cx, STATUS);
                rest.fill(0);
                if first & READ != 0 { self.read(cx, rest) } else { self.write(cx, data) }
            }
            (_, read) => {
                self.write(cx, written.get(1..).unwrap_or_default());
                self.read(cx, read);
            }
        }
    }

    fn image(&self, cx: &Context, _: Link, image: &mut [u8]) {
        for (index, byte) in (0..).zip(image) {
            *byte = match index {
                0 if self.is_spi => self.peek(cx, STATUS),
                _ if self.is_spi => self.peek(cx, MX + index - 1),
                _ => self.peek(cx, index),
            };
        }
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        let results = answer.get(usize::from(self.is_spi)..).unwrap_or_default().chunks(3);
        for ((name, bytes), cycles) in
            ["field.x", "field.y", "field.z"].into_iter().zip(results).zip(self.cycle_counts())
        {
            fields.stored(
                name,
                Stored::new(bytes, Number::I24Be, 1e-6 / gain(cycles.into())),
                MAGNETIC_FIELD,
            );
        }
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let truth = self.mounting.sense(cx.read_vector(self.body_field) + self.torquers.field(cx));
        let dead_axis = (cx.get(self.dead_axis) as u8).checked_sub(1).filter(|&axis| axis < 3);
        for (axis, cycles) in self.axes() {
            let error = self.noise * libm::sqrt(DEFAULT_CYCLES / f64::from(cycles)) * cx.rng().normal();
            let microtesla = cx.measure(self.field[axis], truth[axis], error).clamp(-RANGE, RANGE) * 1e6;
            let counts =
                (libm::round(microtesla * gain(cycles.into())) as i32).clamp(-(1 << 23), (1 << 23) - 1);
            let counts = if dead_axis == Some(axis as u8) { 0 } else { counts };
            self.store(MX + 3 * axis as u8, &counts.to_be_bytes()[1..]);
        }
        if self.stored(BIST) & BIST_STE != 0 {
            let passed = ALL_AXES & !dead_axis.map_or(0, |axis| 0x10 << axis);
            self.store(BIST, &[self.stored(BIST) | self.stored(POLL) & passed]);
        }
        self.store(POLL, &[0]);
        cx.set(self.data_ready, true);
    }
}
