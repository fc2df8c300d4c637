//! Semtech's SX1262 in LoRa mode.
//!
//! A transfer is a command and its arguments, and takes effect as chip select rises. The chip clocks out its status
//! wherever it has nothing else to say. It takes no command while BUSY is high.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::count;
use super::lora::{Mode, Modem, ModemState, Outcome, PacketMemory, Settings, milliwatts};
use crate::protocols::clocked::{Clocked, Layout, name_of};
use crate::{
    Buffer, BusKind, Chunk, Context, Direction, Fields, Input, Link, Model, Refusal, Setup, Signal, Snapshot,
    Target, Timer, Transfer, Vocabulary,
};

codes! {
    RESET_STATS = 0x00, CLEAR_IRQ_STATUS = 0x02, CLEAR_DEVICE_ERRORS = 0x07, SET_DIO_IRQ_PARAMS = 0x08,
    WRITE_REGISTER = 0x0D, WRITE_BUFFER = 0x0E, GET_STATS = 0x10, GET_PACKET_TYPE = 0x11, GET_IRQ_STATUS = 0x12,
    GET_RX_BUFFER_STATUS = 0x13, GET_PACKET_STATUS = 0x14, GET_RSSI_INST = 0x15, GET_DEVICE_ERRORS = 0x17,
    READ_REGISTER = 0x1D, READ_BUFFER = 0x1E, SET_STANDBY = 0x80, SET_RX = 0x82, SET_TX = 0x83, SET_SLEEP = 0x84,
    SET_RF_FREQUENCY = 0x86, SET_CAD_PARAMS = 0x88, CALIBRATE = 0x89, SET_PACKET_TYPE = 0x8A,
    SET_MODULATION_PARAMS = 0x8B, SET_PACKET_PARAMS = 0x8C, SET_TX_PARAMS = 0x8E, SET_BUFFER_BASE_ADDRESS = 0x8F,
    SET_RX_TX_FALLBACK_MODE = 0x93, SET_RX_DUTY_CYCLE = 0x94, SET_PA_CONFIG = 0x95, SET_REGULATOR_MODE = 0x96,
    SET_DIO3_AS_TCXO_CTRL = 0x97, CALIBRATE_IMAGE = 0x98, SET_DIO2_AS_RF_SWITCH_CTRL = 0x9D,
    STOP_TIMER_ON_PREAMBLE = 0x9F, SET_LORA_SYMB_NUM_TIMEOUT = 0xA0, GET_STATUS = 0xC0, SET_FS = 0xC1, SET_CAD = 0xC5,
    SET_TX_CONTINUOUS_WAVE = 0xD1, SET_TX_INFINITE_PREAMBLE = 0xD2
}

// Interrupts.
const TX_DONE: u16 = 0x001;
const RX_DONE: u16 = 0x002;
const PREAMBLE_DETECTED: u16 = 0x004;
const HEADER_VALID: u16 = 0x010;
const CAD_DONE: u16 = 0x080;
const CAD_DETECTED: u16 = 0x100;
const TIMEOUT: u16 = 0x200;

// The command status, in the status byte.
const NO_NEWS: u8 = 1;
const DATA_AVAILABLE: u8 = 2;
const COMMAND_TIMEOUT: u8 = 3;
const PROCESSING_ERROR: u8 = 4;
const COMMAND_TX_DONE: u8 = 6;

// Registers.
const VERSION_STRING: u16 = 0x0320;
const PAYLOAD_LENGTH: u16 = 0x0702;
const SYNC_WORD: u16 = 0x0740;
const RANDOM_NUMBER: u16 = 0x0819;
/// The registers that drivers set for the analogue side or by the errata, and their values after a reset.
#[rustfmt::skip]
const TRIMS: [(u16, u8); 12] = [
    (0x0706, 0x00), (0x0736, 0x0D), (0x0889, 0x04), (0x08AC, 0x94), (0x08D8, 0xC8), (0x08E2, 0x00), (0x08E5, 0x00),
    (0x08E7, 0x18), (0x0902, 0x00), (0x0911, 0x05), (0x0912, 0x05), (0x0944, 0x00),
];
const RETENTION_LIST: core::ops::RangeInclusive<u16> = 0x029F..=0x02A7;
/// Every chip of the family says this, and RadioLib looks for it.
const VERSION: &[u8; 16] = b"SX1261 V2D 2D02\0";
/// How many registers can differ from their reset values.
const MAX_WRITTEN: usize = 128;

const LORA: u8 = 0x01;
const RX_CONTINUOUS: u32 = 0xFF_FFFF;
const TIMEOUT_STEP: Duration = Duration::from_nanos(15_625);
const FREQUENCY_STEP: f64 = 32e6 / (1 << 25) as f64;
/// 500 kHz is divided by these. Code 7 is reserved.
const BANDWIDTH_DIVISORS: [f64; 11] = [64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0, 4.0, 48.0, 24.0, 12.0];

// How long BUSY is high.
const COLD_START: Duration = Duration::from_micros(3500);
const WARM_START: Duration = Duration::from_micros(340);
const CALIBRATION: Duration = Duration::from_micros(3500);
const MODE_CHANGE: Duration = Duration::from_micros(100);

pub struct Sx1262 {
    modem: Modem,
    reset: Input<bool>,
    ready: Timer,

    busy: Signal<bool>,
    dio: [Signal<bool>; 3],
    ignored: Signal<u32>,

    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    config: Config,
    buffer: PacketMemory,
    /// The command and its first arguments, and how many bytes the transfer has had.
    request: heapless::Vec<u8, 12>,
    clocked: u16,
    /// Whether the transfer began while the chip was not busy.
    is_attending: bool,
    is_warm: bool,
    uses_crystal: bool,
    is_continuous: bool,
    command_status: u8,
    irq: u16,
    /// The last packet's length, and then its strength and its signal-to-noise ratio, in the chip's steps.
    last_length: u8,
    last_quality: [u8; 2],
    packets: u16,
    modem: ModemState,
}

/// What a warm start keeps. The arrays are their commands' arguments.
#[derive(Serialize, Deserialize)]
struct Config {
    packet_type: u8,
    frequency: u32,
    modulation: [u8; 4],
    packet: [u8; 6],
    cad: [u8; 7],
    /// For the interrupts as a whole, and then for DIO1 to DIO3.
    irq_masks: [u16; 4],
    tx_base: u8,
    rx_base: u8,
    power: i8,
    hp_max: u8,
    symbol_timeout: u8,
    fallback: u8,
    is_dio2_a_switch: bool,
    written: heapless::Vec<(u16, u8), MAX_WRITTEN>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            packet_type: 0,
            frequency: (915e6 / FREQUENCY_STEP) as u32,
            modulation: [7, 4, 1, 0],
            packet: [0, 8, 0, 0xFF, 1, 0],
            cad: [1, 0, 0, 0, 0, 0, 0],
            irq_masks: [0; 4],
            tx_base: 0,
            rx_base: 0,
            power: 0,
            hp_max: 7,
            symbol_timeout: 0,
            fallback: 0x20,
            is_dio2_a_switch: false,
            written: heapless::Vec::new(),
        }
    }
}

impl State {
    fn new(modem: ModemState) -> Self {
        Self {
            config: Config::default(),
            buffer: PacketMemory::EMPTY,
            request: heapless::Vec::new(),
            clocked: 0,
            is_attending: false,
            is_warm: false,
            uses_crystal: false,
            is_continuous: false,
            command_status: NO_NEWS,
            irq: 0,
            last_length: 0,
            last_quality: [0; 2],
            packets: 0,
            modem,
        }
    }
}

pub fn build(unit: &mut Setup) -> Sx1262 {
    unit.electrical("3.5 ms", "0 s", "0 W");
    let changes = |command| !matches!(command, GET_STATS..=READ_BUFFER | GET_STATUS);
    let layout = Layout::Commands { changes, decode, declare };
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, layout, ""));
    Sx1262 {
        reset: unit.line("reset", "The line that holds it in reset while it is true. The pin is active low"),
        modem: Modem::declare(unit),
        ready: unit.timer(),
        busy: unit.flag("busy", "The BUSY pin"),
        dio: ["dio1", "dio2", "dio3"].map(|name| unit.flag(name, "An interrupt pin")),
        ignored: unit.count("ignored_commands", "Commands that came while it was busy"),
        state: State::new(ModemState::default()),
    }
}

fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    let Some((&first, data)) = frame.split_first() else { return };
    if direction == Direction::ToUnit {
        fields.add("command", name_of(NAMES, first));
    }
    fields.rest(data);
}

fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.codes("command", NAMES.iter().copied());
    }
}

/// None for zero, which turns a timeout off.
fn timeout(bytes: [u8; 3]) -> Option<Duration> {
    let steps = u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]);
    (steps != 0).then(|| TIMEOUT_STEP * steps)
}

fn reset_value(address: u16) -> u8 {
    match address {
        SYNC_WORD => 0x14,
        _ if address == SYNC_WORD + 1 => 0x24,
        _ => {
            let version = VERSION.get(usize::from(address.wrapping_sub(VERSION_STRING)));
            version.or(TRIMS.iter().find(|trim| trim.0 == address).map(|trim| &trim.1)).copied().unwrap_or(0)
        }
    }
}

impl Sx1262 {
    fn settings(&self) -> Settings {
        let config = &self.state.config;
        let [spreading_factor, bandwidth, coding_rate, optimizes_low_rate] = config.modulation;
        let [preamble_high, preamble_low, is_implicit, _, has_crc, _] = config.packet;
        // By the data sheet's table of optimal settings, a smaller amplifier gives this much less.
        let shortfall = [12.0, 10.0, 8.0, 5.0, 3.5, 2.0, 1.0, 0.0][usize::from(config.hp_max & 0x07)];
        let power = f64::from(config.power.clamp(-9, 22)) - shortfall;
        let standby = if self.state.uses_crystal { 0.8e-3 } else { 0.6e-3 };
        Settings {
            is_lora: config.packet_type == LORA,
            frequency: f64::from(config.frequency) * FREQUENCY_STEP,
            bandwidth: 500e3 / BANDWIDTH_DIVISORS[usize::from(bandwidth).min(10)],
            spreading_factor: spreading_factor.clamp(5, 12),
            coding_rate: coding_rate.clamp(1, 4),
            preamble_symbols: u16::from_be_bytes([preamble_high, preamble_low]),
            has_header: is_implicit == 0,
            has_crc: has_crc != 0,
            optimizes_low_rate: optimizes_low_rate != 0,
            has_short_symbol_framing: true,
            power,
            // The transmitter's is a straight line through the data sheet's 45 mA at 14 dBm and 118 mA at 22 dBm.
            currents: [0.6e-6, standby, 2.1e-3, 31.3e-3 + 0.547e-3 * milliwatts(power), 4.6e-3, 4.6e-3],
        }
    }

    fn restart(&mut self, cx: &mut Context) {
        self.state = State::new(core::mem::take(&mut self.state.modem));
        self.enter(cx, Mode::Standby, None);
    }

    fn follow_reset(&mut self, cx: &mut Context, is_in_reset: bool, start_time: Duration) {
        self.restart(cx);
        self.be_busy(cx, (!is_in_reset).then_some(start_time));
    }

    /// Raises BUSY for `time`, or until further notice.
    fn be_busy(&mut self, cx: &mut Context, time: Option<Duration>) {
        let time = time.map(|time| cx.blocking_time(time));
        cx.set(self.busy, time != Some(Duration::ZERO));
        match time.filter(|time| !time.is_zero()) {
            Some(time) => cx.after(self.ready, time),
            None => cx.cancel(self.ready),
        }
    }

    fn drive_pins(&self, cx: &mut Context) {
        let State { config, irq, modem, .. } = &self.state;
        let mut levels = [1, 2, 3].map(|pin| irq & config.irq_masks[pin] != 0);
        if config.is_dio2_a_switch {
            levels[1] = modem.mode == Mode::Transmit;
        }
        for (signal, level) in self.dio.into_iter().zip(levels) {
            cx.set(signal, level);
        }
    }

    fn raise(&mut self, cx: &mut Context, interrupts: u16) {
        self.state.irq |= interrupts & self.state.config.irq_masks[0];
        self.drive_pins(cx);
    }

    fn enter(&mut self, cx: &mut Context, mode: Mode, time: Option<Duration>) {
        let settings = self.settings();
        let is_simulated =
            settings.is_lora || matches!(mode, Mode::Sleep | Mode::Standby | Mode::Synthesizer);
        if !is_simulated {
            cx.report_unmodelled("packet type", Some(self.state.config.packet_type.into()));
        }
        self.modem.enter(cx, &mut self.state.modem, &settings, mode, time.filter(|_| is_simulated));
        self.drive_pins(cx);
    }

    fn begin_sending(&mut self, cx: &mut Context, timeout: Option<Duration>) {
        let settings = self.settings();
        if !settings.is_lora {
            return self.enter(cx, Mode::Transmit, None);
        }
        let packet = self.state.buffer.load(self.state.config.tx_base, self.state.config.packet[3]);
        self.modem.transmit(cx, &mut self.state.modem, &settings, packet, timeout);
    }

    fn begin_listening(&mut self, cx: &mut Context, steps: [u8; 3]) {
        self.state.is_continuous = steps == RX_CONTINUOUS.to_be_bytes()[1..];
        let symbols = Some(self.state.config.symbol_timeout).filter(|&symbols| symbols != 0);
        let limits = [timeout(steps), symbols.map(|count| self.settings().symbols(count.into()))];
        let time = limits.into_iter().flatten().min().filter(|_| !self.state.is_continuous);
        self.enter(cx, Mode::Receive, time);
    }

    fn conclude(&mut self, cx: &mut Context, outcome: Outcome) {
        let has_header = self.settings().has_header;
        let [.., listens_after_cad, high, middle, low] = self.state.config.cad;
        let (interrupts, status) = match outcome {
            Outcome::Locked => {
                return self.raise(cx, PREAMBLE_DETECTED | if has_header { HEADER_VALID } else { 0 });
            }
            Outcome::CadDone { is_detected: true } if listens_after_cad != 0 => {
                self.begin_listening(cx, [high, middle, low]);
                return self.raise(cx, CAD_DONE | CAD_DETECTED);
            }
            Outcome::CadDone { is_detected } => {
                (CAD_DONE | if is_detected { CAD_DETECTED } else { 0 }, NO_NEWS)
            }
            Outcome::Sent => (TX_DONE, COMMAND_TX_DONE),
            Outcome::TimedOut => (TIMEOUT, COMMAND_TIMEOUT),
            Outcome::Received(mut packet) => {
                if !has_header {
                    packet.resize(self.state.config.packet[3].into(), 0).ok();
                }
                let (state, (rssi, snr)) = (&mut self.state, self.modem.quality(cx));
                state.buffer.store(state.config.rx_base, &packet);
                state.last_quality = [libm::round(-2.0 * rssi) as u8, libm::round(4.0 * snr) as i8 as u8];
                (state.last_length, state.packets) = (packet.len() as u8, state.packets.wrapping_add(1));
                (RX_DONE, DATA_AVAILABLE)
            }
        };
        self.state.command_status = status;
        if !(self.state.modem.mode == Mode::Receive && self.state.is_continuous) {
            let fallback = self.state.config.fallback;
            self.state.uses_crystal = fallback != 0x20;
            self.enter(cx, if fallback == 0x40 { Mode::Synthesizer } else { Mode::Standby }, None);
        }
        self.raise(cx, interrupts);
    }

    fn status(&self) -> u8 {
        let chip_mode = match self.state.modem.mode {
            Mode::Sleep | Mode::Standby => 2 + u8::from(self.state.uses_crystal),
            Mode::Synthesizer => 4,
            Mode::Receive | Mode::Cad => 5,
            Mode::Transmit => 6,
        };
        chip_mode << 4 | self.state.command_status << 1
    }

    fn read_register(&self, cx: &mut Context, address: u16) -> u8 {
        let written = self.state.config.written.iter().find(|known| known.0 == address);
        match address {
            PAYLOAD_LENGTH => self.state.config.packet[3],
            _ if address.wrapping_sub(RANDOM_NUMBER) < 4 => cx.rng().next_u64() as u8,
            _ => written.map_or_else(|| reset_value(address), |known| known.1),
        }
    }

    fn write_register(&mut self, cx: &mut Context, address: u16, value: u8) {
        let config = &mut self.state.config;
        if address == PAYLOAD_LENGTH {
            config.packet[3] = value;
            return;
        }
        config.written.retain(|known| known.0 != address);
        if value == reset_value(address) {
            return;
        }
        if config.written.push((address, value)).is_err() {
            cx.report_unmodelled("writes to more than 128 registers", None);
        } else if !RETENTION_LIST.contains(&address) && TRIMS.iter().all(|trim| trim.0 != address) {
            cx.report_unmodelled("register", Some(address.into()));
        }
    }

    /// The byte at `place` in a transfer, where that is not the status.
    fn answer(&mut self, cx: &mut Context, place: u16) -> Option<u8> {
        let state = &mut self.state;
        let of = |bytes: &[u8]| Some(bytes.get(usize::from(place.checked_sub(2)?)).copied().unwrap_or(0));
        match state.request[..] {
            [READ_REGISTER, high, low, _, ..] => Some(
                self.read_register(cx, u16::from_be_bytes([high, low]).wrapping_add(place.wrapping_sub(4))),
            ),
            [READ_BUFFER, start, _, ..] => {
                Some(*state.buffer.at(start.wrapping_add(place.wrapping_sub(3) as u8)))
            }
            [GET_IRQ_STATUS, ..] => of(&state.irq.to_be_bytes()),
            [GET_PACKET_TYPE, ..] => of(&[state.config.packet_type]),
            [GET_RX_BUFFER_STATUS, ..] => of(&[state.last_length, state.config.rx_base]),
            [GET_PACKET_STATUS, ..] => {
                of(&[state.last_quality[0], state.last_quality[1], state.last_quality[0]])
            }
            [GET_RSSI_INST, ..] => of(&[libm::round(-2.0 * self.modem.strength(cx, &state.modem)) as u8]),
            [GET_STATS, ..] => of(&state.packets.to_be_bytes()),
            [GET_DEVICE_ERRORS, ..] => of(&[]),
            _ => None,
        }
    }

    /// Carries out a command that changes the mode. Returns how long that keeps the chip busy, if it is one.
    fn change_mode(&mut self, cx: &mut Context, request: &[u8]) -> Option<Duration> {
        match *request {
            [SET_STANDBY, clock, ..] => {
                self.state.uses_crystal = clock != 0;
                self.enter(cx, Mode::Standby, None);
            }
            [SET_FS, ..] => self.enter(cx, Mode::Synthesizer, None),
            [SET_TX, high, middle, low, ..] => self.begin_sending(cx, timeout([high, middle, low])),
            [SET_RX, high, middle, low, ..] => self.begin_listening(cx, [high, middle, low]),
            [SET_RX_DUTY_CYCLE, _, _, _, _, _, _, ..] => {
                cx.report_unmodelled("the sleep in a receiver's duty cycle", None);
                self.state.is_continuous = false;
                self.enter(cx, Mode::Receive, None);
            }
            [SET_CAD, ..] => {
                let symbols = f64::from(1u8 << self.state.config.cad[0].min(4));
                self.enter(cx, Mode::Cad, Some(self.settings().symbols(symbols + 0.5)));
            }
            [SET_TX_CONTINUOUS_WAVE | SET_TX_INFINITE_PREAMBLE, ..] => self.enter(cx, Mode::Transmit, None),
            [CALIBRATE, _, ..] | [CALIBRATE_IMAGE, _, _, ..] => return Some(CALIBRATION),
            _ => return None,
        }
        Some(MODE_CHANGE)
    }

    /// Carries out any other command. Returns false if it is unknown or too short.
    fn configure(&mut self, request: &[u8]) -> bool {
        let config = &mut self.state.config;
        match *request {
            [SET_PACKET_TYPE, kind, ..] => config.packet_type = kind,
            [SET_RF_FREQUENCY, a, b, c, d, ..] => config.frequency = u32::from_be_bytes([a, b, c, d]),
            [SET_MODULATION_PARAMS, a, b, c, d, ..] => config.modulation = [a, b, c, d],
            [SET_PACKET_PARAMS, a, b, c, d, e, f, ..] => config.packet = [a, b, c, d, e, f],
            [SET_CAD_PARAMS, a, b, c, d, e, f, g, ..] => config.cad = [a, b, c, d, e, f, g],
            [SET_DIO_IRQ_PARAMS, a, b, c, d, e, f, g, h, ..] => {
                config.irq_masks = [[a, b], [c, d], [e, f], [g, h]].map(u16::from_be_bytes)
            }
            [SET_BUFFER_BASE_ADDRESS, tx, rx, ..] => (config.tx_base, config.rx_base) = (tx, rx),
            [SET_TX_PARAMS, power, _, ..] => config.power = power as i8,
            [SET_PA_CONFIG, _, hp_max, _, _, ..] => config.hp_max = hp_max,
            [SET_LORA_SYMB_NUM_TIMEOUT, symbols, ..] => config.symbol_timeout = symbols,
            [SET_RX_TX_FALLBACK_MODE, mode, ..] => config.fallback = mode,
            [SET_DIO2_AS_RF_SWITCH_CTRL, is_on, ..] => config.is_dio2_a_switch = is_on != 0,
            [CLEAR_IRQ_STATUS, high, low, ..] => self.state.irq &= !u16::from_be_bytes([high, low]),
            [RESET_STATS, ..] => self.state.packets = 0,
            // These are done as they are clocked, or concern the analogue side.
            [WRITE_REGISTER, _, _, ..]
            | [WRITE_BUFFER | SET_REGULATOR_MODE | STOP_TIMER_ON_PREAMBLE, _, ..]
            | [SET_DIO3_AS_TCXO_CTRL, _, _, _, _, ..]
            | [CLEAR_DEVICE_ERRORS, ..] => {}
            _ => return false,
        }
        true
    }

    fn execute(&mut self, cx: &mut Context, request: &[u8]) {
        match *request {
            []
            | [
                GET_STATUS | GET_STATS..=GET_RSSI_INST | GET_DEVICE_ERRORS | READ_REGISTER | READ_BUFFER,
                ..,
            ] => return,
            [SET_SLEEP, config, ..] => {
                if config & 0x01 != 0 {
                    cx.report_unmodelled("waking by the RTC", None);
                }
                (self.state.is_warm, self.state.irq) = (config & 0x04 != 0, 0);
                self.enter(cx, Mode::Sleep, None);
                return self.be_busy(cx, None);
            }
            [SET_PACKET_PARAMS, _, _, _, _, _, 1, ..] if self.state.config.packet_type == LORA => {
                cx.report_unmodelled("inverted IQ", None)
            }
            _ => {}
        }
        self.state.command_status = NO_NEWS;
        match self.change_mode(cx, request) {
            Some(time) => self.be_busy(cx, Some(time)),
            None if self.configure(request) => {}
            None => self.state.command_status = PROCESSING_ERROR,
        }
        self.drive_pins(cx);
    }

    fn wake(&mut self, cx: &mut Context) {
        let kept = self.state.is_warm.then(|| core::mem::take(&mut self.state.config));
        self.restart(cx);
        self.be_busy(cx, Some(if kept.is_some() { WARM_START } else { COLD_START }));
        self.state.config = kept.unwrap_or_default();
    }
}

impl Target for Sx1262 {
    fn select(&mut self, cx: &mut Context, _: Link, _: u32, _: Transfer) -> bool {
        let is_busy = cx.get(self.busy);
        if self.state.modem.mode == Mode::Sleep {
            self.wake(cx);
        } else if is_busy {
            count(cx, self.ignored);
        }
        self.state.request.clear();
        (self.state.clocked, self.state.is_attending) = (0, !is_busy);
        true
    }

    fn read(&mut self, cx: &mut Context) -> u8 {
        if !self.state.is_attending {
            return 0xFF;
        }
        if matches!(self.state.request[..], [GET_STATUS | GET_IRQ_STATUS]) {
            let settings = self.settings();
            if let Some(outcome) = self.modem.poll(cx, &mut self.state.modem, &settings) {
                self.conclude(cx, outcome);
            }
        }
        self.answer(cx, self.state.clocked).unwrap_or(self.status())
    }

    fn write(&mut self, cx: &mut Context, byte: u8) -> bool {
        let place = self.state.clocked;
        match self.state.request[..] {
            _ if !self.state.is_attending => return true,
            [WRITE_REGISTER, high, low, ..] => self.write_register(
                cx,
                u16::from_be_bytes([high, low]).wrapping_add(place.wrapping_sub(3)),
                byte,
            ),
            [WRITE_BUFFER, start, ..] => {
                *self.state.buffer.at(start.wrapping_add(place.wrapping_sub(2) as u8)) = byte
            }
            _ => {}
        }
        self.state.request.push(byte).ok();
        self.state.clocked = place.wrapping_add(1);
        true
    }

    fn deselect(&mut self, cx: &mut Context) {
        let request = core::mem::take(&mut self.state.request);
        self.state.is_attending = false;
        self.execute(cx, &request);
    }
}

impl Model for Sx1262 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn start(&mut self, cx: &mut Context) {
        self.modem.start(cx);
        cx.set(self.busy, true);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.follow_reset(cx, cx.read(self.reset), Duration::ZERO);
    }

    fn halt(&mut self, cx: &mut Context) {
        // BUSY is high until it has booted again.
        self.follow_reset(cx, true, Duration::ZERO);
        self.modem.halt(cx, &mut self.state.modem);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        if line == self.reset {
            self.follow_reset(cx, level, COLD_START);
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        let settings = self.settings();
        if timer == self.ready {
            cx.set(self.busy, false);
        } else if let Some(outcome) = self.modem.timer(cx, &mut self.state.modem, &settings, timer) {
            self.conclude(cx, outcome);
        }
    }

    fn receive(&mut self, cx: &mut Context, _: Link, packet: &[u8]) {
        let settings = self.settings();
        self.modem.receive(cx, &mut self.state.modem, &settings, packet);
    }

    fn accept(&mut self, cx: &mut Context, _: Buffer, chunk: Chunk) -> Result<(), Refusal> {
        let settings = self.settings();
        self.modem.accept(cx, &mut self.state.modem, &settings, chunk.bytes)
    }
}
