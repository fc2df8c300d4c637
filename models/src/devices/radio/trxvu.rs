//! The ISIS TRXVU: a receiver and a transmitter that work at once, each at an I2C address of its own.
//!
//! A write is a command and its arguments. The next read at that address gets the reply. Numbers are little endian.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::air::{Air, AirTime, Arrival, Downlink, Packet, Receiver, Uplink};
use super::count;
use crate::protocols::clocked::{Clocked, Layout, name_of};
use crate::quantity::*;
use crate::{
    Buffer, BusKind, Chunk, Context, Direction, Fields, Input, Link, Model, Period, Refusal, Setup, Signal,
    Snapshot, Target, Thermometer, Time, Timer, Transfer, Value, Vocabulary,
};

codes! {
    SEND_FRAME = 0x10, SEND_FRAME_WITH_CALL_SIGNS = 0x11, SET_BEACON = 0x14, SET_BEACON_WITH_CALL_SIGNS = 0x15,
    GET_RX_TELEMETRY = 0x1A, CLEAR_BEACON = 0x1F, GET_FRAME_COUNT = 0x21, GET_FRAME = 0x22, SET_FROM_CALL_SIGN = 0x23,
    REMOVE_FRAME = 0x24, GET_TX_TELEMETRY = 0x25, GET_LAST_TX_TELEMETRY = 0x26, SET_BIT_RATE = 0x28, GET_UPTIME = 0x40,
    GET_STATE = 0x41, SOFT_RESET = 0xAA, HARD_RESET = 0xAB, RESET_WATCHDOG = 0xCC
}
/// The transmitter's commands whose codes the receiver has too. Only these have arguments.
const SET_TO_CALL_SIGN: u8 = GET_FRAME;
const SET_IDLE_STATE: u8 = REMOVE_FRAME;
const SHARED_CODES: [(u8, &str); 2] =
    [(SET_TO_CALL_SIGN, "SET_TO_CALL_SIGN"), (SET_IDLE_STATE, "SET_IDLE_STATE")];

const MAX_FRAMES: usize = 40;
const MAX_UPLINK_LEN: usize = 200;
const MAX_DOWNLINK_LEN: usize = 235;
const MAX_BEACON_INTERVAL: u16 = 3000;
const FRAME_REFUSED: u8 = 0xFF;
/// Two call signs, and the control and protocol bytes of a UI frame.
const AX25_HEADER_LEN: usize = 16;
/// The frame check sequence, and a flag at each end.
const AX25_FRAMING_LEN: usize = 4;
const BIT_RATES: [(&str, u32); 4] = [("1200", 1200), ("2400", 2400), ("4800", 4800), ("9600", 9600)];
/// What the receiver measures with nothing on the air, in dBm.
const NOISE_FLOOR: f64 = -120.0;
/// The code for a Doppler shift of zero.
const NO_DOPPLER: u16 = 1670;

/// Six letters, and the SSID.
type CallSign = [u8; 7];
const NO_CALL: CallSign = *b"NOCALL\0";

pub struct Trxvu {
    receiver_address: u32,
    default_bit_rate: u32,
    demodulator: Demodulator,
    watchdog_timeout: Duration,
    transmit_power: f64,
    idle_power: f64,
    rf_power: f64,
    voltage: f64,
    air: Air,
    thermometer: Thermometer,
    frame_sent: Timer,
    beacon_due: Timer,
    watchdog: Timer,

    transmitting: Signal<bool>,
    bit_rate: Signal,
    frames_waiting: Signal<u32>,
    watchdog_resets: Signal<u32>,

    state: State,
}

struct Demodulator {
    bit_rate: u32,
    /// The bytes of an AX.25 header in each packet on the air: all of them, or none.
    header_len: usize,
}

impl Demodulator {
    fn air_time_at(&self, bit_rate: u32, length: usize) -> Duration {
        let bytes = length.saturating_sub(self.header_len) + AX25_HEADER_LEN + AX25_FRAMING_LEN;
        Duration::from_secs(8 * bytes as u64) / bit_rate.max(1)
    }
}

impl Receiver for Demodulator {
    fn is_listening(&self) -> bool {
        true
    }

    fn air_time(&self, length: usize) -> AirTime {
        AirTime {
            preamble: Duration::from_secs(8) / self.bit_rate,
            whole: self.air_time_at(self.bit_rate, length),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    receiver: ReceiverState,
    transmitter: TransmitterState,
    uplink: Uplink,
    downlink: Downlink,
    /// The transfer under way: with which half, what has been written, and how much has been read.
    is_for_receiver: bool,
    request: heapless::Vec<u8, 256>,
    read_position: u16,
}

#[derive(Default, Serialize, Deserialize)]
struct ReceiverState {
    started: Time,
    reply: Packet,
    /// Each as GET_FRAME gives it.
    frames: heapless::Vec<Packet, MAX_FRAMES>,
}

#[derive(Default, Serialize, Deserialize)]
struct TransmitterState {
    started: Time,
    reply: Packet,
    /// The first is on the air.
    frames: heapless::Vec<Packet, MAX_FRAMES>,
    beacon: Option<Packet>,
    /// To, and from.
    call_signs: [CallSign; 2],
    bit_rate: u32,
    is_on_when_idle: bool,
    last_telemetry: [u16; 6],
}

pub fn build(unit: &mut Setup) -> Trxvu {
    let electrical = unit.electrical("100 ms", "0 s", "0.48 W");
    let changes = |command| {
        !matches!(
            command,
            GET_RX_TELEMETRY
                | GET_FRAME_COUNT
                | GET_TX_TELEMETRY
                | GET_LAST_TX_TELEMETRY
                | GET_UPTIME
                | GET_STATE
        )
    };
    let (layout, mut receiver_address) = (Layout::Commands { changes, decode, declare }, 0);
    let link = unit.link("port", &[BusKind::I2c], |params, bus| {
        let (protocol, address) = Clocked::read(params, bus.kind, layout, "0x60");
        receiver_address = address.unwrap_or_default();
        (protocol, address)
    });
    let p = &mut *unit.params;
    let transmitter_address =
        p.integer("transmitter_address", "0x61", 0x01..=0x77, "`address` is the receiver's") as u32;
    if transmitter_address == receiver_address {
        p.reject("transmitter_address", "the receiver has that address", "give each half its own");
    }
    let has_header = p.flag("ax25", false, "Whether packets on the air have their AX.25 header");
    let demodulator = Demodulator {
        bit_rate: p.choice("uplink_rate", &BIT_RATES, "Bits per second"),
        header_len: if has_header { AX25_HEADER_LEN } else { 0 },
    };
    let radio = Trxvu {
        receiver_address,
        default_bit_rate: p.choice("downlink_rate", &BIT_RATES, "Bits per second, after a reset"),
        watchdog_timeout: p.duration(
            "watchdog",
            "60 s",
            "It resets if no command comes for this long; 0 for never",
        ),
        transmit_power: p.quantity(
            "transmit_power",
            "3.5 W",
            POWER,
            0.0..=100.0,
            "Drawn above idle while it transmits",
        ),
        idle_power: electrical.idle_power,
        rf_power: p.quantity("rf_power", "0.5 W", POWER, 0.0..=0.98, "The forward power in its telemetry"),
        voltage: p.quantity("voltage", "8 V", VOLTAGE, 1.0..=19.0, "The supply in its telemetry"),
        air: Air::declare(unit, demodulator.header_len + MAX_UPLINK_LEN),
        demodulator,
        thermometer: Thermometer::declare(unit, &electrical, "20 degC", -60.0..=125.0),
        frame_sent: unit.timer(),
        beacon_due: unit.timer(),
        watchdog: unit.timer(),

        transmitting: unit.flag("transmitting", "Whether its transmitter is on"),
        bit_rate: unit.real("bit_rate", BIT_RATE, "Of the downlink"),
        frames_waiting: unit.count("frames_waiting", "Frames in the receiver's buffer"),
        watchdog_resets: unit.count("watchdog_resets", "How often the watchdog has reset it"),
        state: State::default(),
    };
    unit.also_answers_at(link, transmitter_address);
    unit.reports(&["temperature"]);
    radio
}

fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    let (Direction::ToUnit, Some((&command, arguments))) = (direction, frame.split_first()) else {
        return fields.rest(frame);
    };
    let shared = SHARED_CODES.iter().find(|known| known.0 == command && !arguments.is_empty());
    fields.add("command", shared.map_or(name_of(NAMES, command), |known| Value::Word(known.1)));
    fields.rest(arguments);
}

fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.codes("command", NAMES.iter().copied().chain(SHARED_CODES));
    }
}

/// A value of the 12-bit converter.
fn code(counts: f64) -> u16 {
    (libm::round(counts) as u16).min(0x0FFF)
}

fn strength_code(dbm: f64) -> u16 {
    code((dbm + 152.0) / 0.03)
}

fn little_endian(words: &[u16]) -> Packet {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn uptime(cx: &Context, started: Time) -> Packet {
    ((cx.now() - started).as_secs() as u32).to_le_bytes().into()
}

/// Takes two call signs off the front of `bytes`.
fn split_call_signs(bytes: &[u8]) -> Option<([CallSign; 2], &[u8])> {
    let (to, rest) = bytes.split_first_chunk()?;
    let (from, rest) = rest.split_first_chunk()?;
    Some(([*to, *from], rest))
}

impl Trxvu {
    /// The supply's voltage and current, and the temperature, as telemetry has them.
    fn housekeeping(&self, cx: &Context) -> [u16; 3] {
        let watts = self.idle_power + if cx.get(self.transmitting) { self.transmit_power } else { 0.0 };
        let temperature = (195.6037 - cx.reported(self.thermometer.signal)) / 0.07669;
        [self.voltage / 4.88e-3, watts / self.voltage / 0.166_439_64e-3, temperature].map(code)
    }

    fn transmitter_telemetry(&self, cx: &Context) -> [u16; 6] {
        let [voltage, current, temperature] = self.housekeeping(cx);
        let forward = if cx.get(self.transmitting) { code(libm::sqrt(self.rf_power / 5.887e-8)) } else { 0 };
        [0, forward, voltage, current, temperature, temperature]
    }

    fn publish(&self, cx: &mut Context) {
        let transmitter = &self.state.transmitter;
        let is_on = transmitter.is_on_when_idle || !transmitter.frames.is_empty();
        cx.set(self.transmitting, is_on);
        cx.draw(if is_on { self.transmit_power } else { 0.0 });
        cx.set(self.bit_rate, transmitter.bit_rate.into());
        cx.set(self.frames_waiting, self.state.receiver.frames.len() as u32);
    }

    fn reset_receiver(&mut self, cx: &Context) {
        self.state.receiver = ReceiverState { started: cx.now(), ..ReceiverState::default() };
    }

    fn reset_transmitter(&mut self, cx: &mut Context) {
        self.state.transmitter = TransmitterState {
            started: cx.now(),
            call_signs: [NO_CALL; 2],
            bit_rate: self.default_bit_rate,
            ..TransmitterState::default()
        };
        cx.cancel(self.frame_sent);
        cx.cancel(self.beacon_due);
    }

    fn kick_watchdog(&self, cx: &mut Context) {
        if !self.watchdog_timeout.is_zero() {
            cx.after(self.watchdog, self.watchdog_timeout);
        }
    }

    /// `payload` as it goes on the air, unless the transmitter refuses its length.
    fn frame(&self, cx: &mut Context, call_signs: [CallSign; 2], payload: &[u8]) -> Option<Packet> {
        let mut frame = Packet::new();
        if self.demodulator.header_len > 0 {
            // The SSID bytes mark a command frame, and the second ends the addresses.
            for ([letters @ .., ssid], marks) in call_signs.into_iter().zip([0xE0, 0x61]) {
                frame.extend(letters.map(|letter| letter.max(b' ') << 1));
                frame.push(marks | (ssid & 0x0F) << 1).ok()?;
            }
            frame.extend([0x03, 0xF0]);
        } else if call_signs != [NO_CALL; 2] {
            cx.report_unmodelled("call signs without `ax25 = true`", None);
        }
        frame.extend_from_slice(payload).ok()?;
        (1..=MAX_DOWNLINK_LEN).contains(&payload.len()).then_some(frame)
    }

    /// Returns the room that is left, unless there was none.
    fn enqueue(&mut self, cx: &mut Context, frame: Packet) -> Option<u8> {
        self.state.transmitter.frames.push(frame).ok()?;
        let waiting = self.state.transmitter.frames.len();
        if waiting == 1 {
            self.begin_frame(cx);
        }
        Some((MAX_FRAMES - waiting) as u8)
    }

    fn begin_frame(&mut self, cx: &mut Context) {
        let transmitter = &self.state.transmitter;
        if let Some(frame) = transmitter.frames.first() {
            cx.after(self.frame_sent, self.demodulator.air_time_at(transmitter.bit_rate, frame.len()));
            self.state.downlink = self.air.begin_downlink(cx);
            self.publish(cx);
            self.state.transmitter.last_telemetry = self.transmitter_telemetry(cx);
        }
    }

    fn send_frame(&mut self, cx: &mut Context, call_signs: [CallSign; 2], payload: &[u8]) -> Packet {
        self.clear_beacon(cx);
        let room = self.frame(cx, call_signs, payload).and_then(|frame| self.enqueue(cx, frame));
        [room.unwrap_or(FRAME_REFUSED)].into()
    }

    fn set_beacon(&mut self, cx: &mut Context, seconds: u16, call_signs: [CallSign; 2], payload: &[u8]) {
        let Some(frame) = self.frame(cx, call_signs, payload) else { return };
        self.state.transmitter.beacon = Some(frame);
        match seconds.min(MAX_BEACON_INTERVAL) {
            // With no interval, each frame follows the last.
            0 => cx.every(self.beacon_due, Period::from_hertz(100.0)),
            seconds => cx.every(self.beacon_due, Period::from_duration(Duration::from_secs(seconds.into()))),
        }
        self.send_beacon(cx);
    }

    fn send_beacon(&mut self, cx: &mut Context) {
        let transmitter = &self.state.transmitter;
        if let Some(frame) = transmitter.beacon.clone().filter(|_| transmitter.frames.is_empty()) {
            self.enqueue(cx, frame);
        }
    }

    fn clear_beacon(&mut self, cx: &mut Context) {
        self.state.transmitter.beacon = None;
        cx.cancel(self.beacon_due);
    }

    /// Returns the reply, or `None` if the receiver has no such command.
    fn command_receiver(&mut self, cx: &mut Context, request: &[u8]) -> Option<Packet> {
        let receiver = &mut self.state.receiver;
        match *request {
            [GET_FRAME_COUNT] => return Some(little_endian(&[receiver.frames.len() as u16])),
            [GET_FRAME] => return Some(receiver.frames.first().cloned().unwrap_or_default()),
            [GET_UPTIME] => return Some(uptime(cx, receiver.started)),
            [GET_RX_TELEMETRY] => {
                let [voltage, current, temperature] = self.housekeeping(cx);
                let dbm =
                    if self.state.uplink.has_carrier() { cx.reported(self.air.rssi) } else { NOISE_FLOOR };
                return Some(little_endian(&[
                    NO_DOPPLER,
                    current,
                    voltage,
                    temperature,
                    temperature,
                    strength_code(dbm),
                ]));
            }
            [REMOVE_FRAME] if !receiver.frames.is_empty() => _ = receiver.frames.remove(0),
            [REMOVE_FRAME | RESET_WATCHDOG] => {}
            [SOFT_RESET] => self.reset_receiver(cx),
            _ => return None,
        }
        Some(Packet::new())
    }

    /// The same for the transmitter.
    fn command_transmitter(&mut self, cx: &mut Context, request: &[u8]) -> Option<Packet> {
        let transmitter = &mut self.state.transmitter;
        let defaults = transmitter.call_signs;
        match *request {
            [SEND_FRAME, ref payload @ ..] => return Some(self.send_frame(cx, defaults, payload)),
            [SEND_FRAME_WITH_CALL_SIGNS, ref rest @ ..] => {
                let (call_signs, payload) = split_call_signs(rest)?;
                return Some(self.send_frame(cx, call_signs, payload));
            }
            [GET_TX_TELEMETRY] => return Some(little_endian(&self.transmitter_telemetry(cx))),
            [GET_LAST_TX_TELEMETRY] => return Some(little_endian(&transmitter.last_telemetry)),
            [GET_UPTIME] => return Some(uptime(cx, transmitter.started)),
            [GET_STATE] => {
                let rate = (transmitter.bit_rate / 1200).trailing_zeros() as u8 & 0x03;
                let flags =
                    u8::from(transmitter.is_on_when_idle) | u8::from(transmitter.beacon.is_some()) << 1;
                return Some([rate << 2 | flags].into());
            }
            [SET_BEACON, low, high, ref payload @ ..] => {
                self.set_beacon(cx, u16::from_le_bytes([low, high]), defaults, payload)
            }
            [SET_BEACON_WITH_CALL_SIGNS, low, high, ref rest @ ..] => {
                let (call_signs, payload) = split_call_signs(rest)?;
                self.set_beacon(cx, u16::from_le_bytes([low, high]), call_signs, payload);
            }
            [CLEAR_BEACON] => self.clear_beacon(cx),
            [SET_TO_CALL_SIGN, ref call_sign @ ..] => {
                transmitter.call_signs[0] = call_sign.try_into().ok()?
            }
            [SET_FROM_CALL_SIGN, ref call_sign @ ..] => {
                transmitter.call_signs[1] = call_sign.try_into().ok()?
            }
            [SET_IDLE_STATE, is_on] => transmitter.is_on_when_idle = is_on & 0x01 != 0,
            [SET_BIT_RATE, multiple @ (1 | 2 | 4 | 8)] => transmitter.bit_rate = 1200 * u32::from(multiple),
            [SOFT_RESET] => self.reset_transmitter(cx),
            [RESET_WATCHDOG] => {}
            _ => return None,
        }
        Some(Packet::new())
    }

    fn reply(&mut self) -> &mut Packet {
        let state = &mut self.state;
        if state.is_for_receiver { &mut state.receiver.reply } else { &mut state.transmitter.reply }
    }

    /// Carries out what has been written, if anything has.
    fn execute(&mut self, cx: &mut Context) {
        let request = core::mem::take(&mut self.state.request);
        let reply = match request[..] {
            [] => return,
            [HARD_RESET] => return cx.reboot(None),
            _ if self.state.is_for_receiver => self.command_receiver(cx, &request),
            _ => self.command_transmitter(cx, &request),
        };
        if reply.is_none() {
            let what = if self.state.is_for_receiver { "receiver command" } else { "transmitter command" };
            cx.report_unmodelled(what, Some(request[0].into()));
        }
        *self.reply() = reply.unwrap_or_default();
        self.kick_watchdog(cx);
        self.publish(cx);
    }

    fn store(&mut self, cx: &mut Context, packet: &[u8]) {
        let payload = packet.get(self.demodulator.header_len..).unwrap_or_default();
        let mut frame =
            little_endian(&[payload.len() as u16, NO_DOPPLER, strength_code(cx.reported(self.air.rssi))]);
        let is_whole = !payload.is_empty() && frame.extend_from_slice(payload).is_ok();
        if is_whole && self.state.receiver.frames.push(frame).is_ok() {
            self.air.take(cx);
        } else {
            self.air.miss(cx);
        }
    }
}

impl Target for Trxvu {
    fn select(&mut self, cx: &mut Context, _: Link, address: u32, _: Transfer) -> bool {
        self.execute(cx);
        (self.state.is_for_receiver, self.state.read_position) = (address == self.receiver_address, 0);
        true
    }

    fn read(&mut self, _: &mut Context) -> u8 {
        let position = self.state.read_position;
        self.state.read_position = position.saturating_add(1);
        self.reply().get(usize::from(position)).copied().unwrap_or(0)
    }

    fn write(&mut self, _: &mut Context, byte: u8) -> bool {
        // What does not fit belongs to a frame that is too long in any case.
        self.state.request.push(byte).ok();
        true
    }

    fn deselect(&mut self, cx: &mut Context) {
        self.execute(cx);
    }
}

impl Model for Trxvu {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn start(&mut self, cx: &mut Context) {
        self.air.start(cx);
        self.thermometer.start(cx);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        self.thermometer.step(cx);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.reset_receiver(cx);
        self.reset_transmitter(cx);
        self.kick_watchdog(cx);
        self.publish(cx);
    }

    fn halt(&mut self, cx: &mut Context) {
        self.air.halt(cx, &mut self.state.uplink);
        self.state = State::default();
        self.publish(cx);
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.air.follow_link(cx, &mut self.state.uplink, &mut self.state.downlink);
    }

    fn event(&mut self, cx: &mut Context, _: Input<bool>, _: bool) {
        self.adopt(cx);
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if timer == self.watchdog {
            count(cx, self.watchdog_resets);
            return cx.reboot(None);
        } else if timer == self.beacon_due {
            self.send_beacon(cx);
        } else if timer == self.air.timer {
            if let Some(Arrival::Whole(packet)) =
                self.air.advance(cx, &mut self.state.uplink, &self.demodulator)
            {
                self.store(cx, &packet);
            }
        } else if !self.state.transmitter.frames.is_empty() {
            self.air.transmit(cx, &self.state.downlink, &self.state.transmitter.frames.remove(0), true);
            self.begin_frame(cx);
        }
        self.publish(cx);
    }

    fn receive(&mut self, cx: &mut Context, _: Link, packet: &[u8]) {
        self.air.receive(cx, &mut self.state.uplink, &self.demodulator, packet);
    }

    fn accept(&mut self, cx: &mut Context, _: Buffer, chunk: Chunk) -> Result<(), Refusal> {
        self.air.accept(cx, &mut self.state.uplink, &self.demodulator, chunk.bytes)
    }
}
