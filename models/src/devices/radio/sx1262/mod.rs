//! Semtech's SX1262 in LoRa mode.
//!
//! A transfer is a command and its arguments, and takes effect as chip select rises. The chip clocks out its status
//! wherever it has nothing else to say. It takes no command while BUSY is high.

mod commands;
mod registers;

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::lora::{Mode, Modem, ModemState, Outcome, PacketMemory, Settings, milliwatts};
use crate::answer_plan::AnswerPlan;
use crate::declaration::Level;
use crate::protocols::clocked::Clocked;
use crate::{
    Buffer, BusKind, Chunk, Context, Input, Link, Model, Refusal, Setup, Signal, Snapshot, Target, Timer,
};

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
    reset: Level,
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
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, commands::layout(), ""));
    Sx1262 {
        reset: unit.level("reset", "The line that holds it in reset while it is true. The pin is active low"),
        modem: Modem::declare(unit),
        ready: unit.timer(),
        busy: unit.flag("busy", "The BUSY pin"),
        dio: ["dio1", "dio2", "dio3"].map(|name| unit.flag(name, "An interrupt pin")),
        ignored: unit.count("ignored_commands", "Commands that came while it was busy"),
        state: State::new(ModemState::default()),
    }
}

/// None for zero, which turns a timeout off.
fn timeout(bytes: [u8; 3]) -> Option<Duration> {
    let steps = u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]);
    (steps != 0).then(|| TIMEOUT_STEP * steps)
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

    fn wake(&mut self, cx: &mut Context) {
        let kept = self.state.is_warm.then(|| core::mem::take(&mut self.state.config));
        self.restart(cx);
        self.be_busy(cx, Some(if kept.is_some() { WARM_START } else { COLD_START }));
        self.state.config = kept.unwrap_or_default();
    }
}

impl Model for Sx1262 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        Some(self.plan_answers())
    }

    fn start(&mut self, cx: &mut Context) {
        self.modem.start(cx);
        cx.set(self.busy, true);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.follow_reset(cx, self.reset.holds(cx), Duration::ZERO);
    }

    fn halt(&mut self, cx: &mut Context) {
        // BUSY is high until it has booted again.
        self.follow_reset(cx, true, Duration::ZERO);
        self.modem.halt(cx, &mut self.state.modem);
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.modem.follow_link(cx, &mut self.state.modem);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        self.adopt(cx);
        if line == self.reset.line {
            self.follow_reset(cx, level != self.reset.is_inverted, COLD_START);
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
