//! Semtech's SX1276 in LoRa mode, as in HopeRF's RFM95 to RFM98.
//!
//! The first byte of a transfer is a register, with its top bit set for a write. The address then counts up, except
//! at the FIFO.

use serde::{Deserialize, Serialize};

use super::lora::{Mode, Modem, ModemState, Outcome, PacketMemory, Settings, milliwatts};
use crate::answer_plan::{AnswerPlan, Check, IDLE, Op, REPLIES, Step};
use crate::declaration::Level;
use crate::protocols::clocked::{Clocked, Layout, name_of};
use crate::{
    Buffer, BusKind, Chunk, Context, Direction, Fields, Input, Link, Model, Refusal, Setup, Signal, Snapshot,
    Target, Timer, Transfer, Value, Vocabulary,
};

const WRITE: u8 = 0x80;

codes! {
    FIFO = 0x00, OP_MODE = 0x01, FRF_MSB = 0x06, FRF_MID = 0x07, FRF_LSB = 0x08, PA_CONFIG = 0x09, PA_RAMP = 0x0A,
    OCP = 0x0B, LNA = 0x0C, FIFO_ADDR_PTR = 0x0D, FIFO_TX_BASE_ADDR = 0x0E, FIFO_RX_BASE_ADDR = 0x0F,
    FIFO_RX_CURRENT_ADDR = 0x10, IRQ_FLAGS_MASK = 0x11, IRQ_FLAGS = 0x12, RX_NB_BYTES = 0x13,
    RX_HEADER_CNT_MSB = 0x14, RX_HEADER_CNT_LSB = 0x15, RX_PACKET_CNT_MSB = 0x16, RX_PACKET_CNT_LSB = 0x17,
    MODEM_STAT = 0x18, PKT_SNR_VALUE = 0x19, PKT_RSSI_VALUE = 0x1A, RSSI_VALUE = 0x1B, HOP_CHANNEL = 0x1C,
    MODEM_CONFIG1 = 0x1D, MODEM_CONFIG2 = 0x1E, SYMB_TIMEOUT_LSB = 0x1F, PREAMBLE_MSB = 0x20, PREAMBLE_LSB = 0x21,
    PAYLOAD_LENGTH = 0x22, MAX_PAYLOAD_LENGTH = 0x23, HOP_PERIOD = 0x24, FIFO_RX_BYTE_ADDR = 0x25,
    MODEM_CONFIG3 = 0x26, RSSI_WIDEBAND = 0x2C, DETECT_OPTIMIZE = 0x31, INVERT_IQ = 0x33, DETECTION_THRESHOLD = 0x37,
    SYNC_WORD = 0x39, INVERT_IQ2 = 0x3B, DIO_MAPPING1 = 0x40, DIO_MAPPING2 = 0x41, VERSION = 0x42, TCXO = 0x4B,
    PA_DAC = 0x4D
}

/// Those that are not zero.
#[rustfmt::skip]
const RESET_VALUES: [(u8, u8); 21] = [
    (OP_MODE, 0x09), (FRF_MSB, 0x6C), (FRF_MID, 0x80), (PA_CONFIG, 0x4F), (PA_RAMP, 0x09), (OCP, 0x2B), (LNA, 0x20),
    (FIFO_TX_BASE_ADDR, 0x80), (MODEM_CONFIG1, 0x72), (MODEM_CONFIG2, 0x70), (SYMB_TIMEOUT_LSB, 0x64),
    (PREAMBLE_LSB, 0x08), (PAYLOAD_LENGTH, 0x01), (MAX_PAYLOAD_LENGTH, 0xFF), (DETECT_OPTIMIZE, 0xC3),
    (INVERT_IQ, 0x27), (DETECTION_THRESHOLD, 0x0A), (SYNC_WORD, 0x12), (VERSION, 0x12), (TCXO, 0x09), (PA_DAC, 0x84),
];

// In OP_MODE.
const LONG_RANGE_MODE: u8 = 0x80;
const ACCESS_SHARED_REG: u8 = 0x40;
const MODE: u8 = 0x07;
const SLEEP: u8 = 0;
const STANDBY: u8 = 1;
const TX: u8 = 3;
const RX_CONTINUOUS: u8 = 5;
const RX_SINGLE: u8 = 6;
const CAD: u8 = 7;

// In IRQ_FLAGS.
const CAD_DETECTED: u8 = 0x01;
const FHSS_CHANGE_CHANNEL: u8 = 0x02;
const CAD_DONE: u8 = 0x04;
const TX_DONE: u8 = 0x08;
const VALID_HEADER: u8 = 0x10;
const PAYLOAD_CRC_ERROR: u8 = 0x20;
const RX_DONE: u8 = 0x40;
const RX_TIMEOUT: u8 = 0x80;

/// The flag that each of DIO0 to DIO3 shows, for each value of its two bits in DIO_MAPPING1.
const DIO_FLAGS: [[u8; 4]; 4] = [
    [RX_DONE, TX_DONE, CAD_DONE, 0],
    [RX_TIMEOUT, FHSS_CHANGE_CHANNEL, CAD_DETECTED, 0],
    [FHSS_CHANGE_CHANNEL, FHSS_CHANGE_CHANNEL, FHSS_CHANGE_CHANNEL, 0],
    [CAD_DONE, VALID_HEADER, PAYLOAD_CRC_ERROR, 0],
];

/// 500 kHz is divided by these.
const BANDWIDTH_DIVISORS: [f64; 10] = [64.0, 48.0, 32.0, 24.0, 16.0, 12.0, 8.0, 4.0, 2.0, 1.0];
const FREQUENCY_STEP: f64 = 32e6 / (1 << 19) as f64;
/// The high-frequency port is in use above this.
const MID_BAND: f64 = 525e6;
const CAD_SYMBOLS: f64 = 2.0;

pub struct Sx1276 {
    modem: Modem,
    reset: Level,
    dio: [Signal<bool>; 4],
    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    registers: [[u8; 16]; 8],
    fifo: PacketMemory,
    /// Where the next packet is stored.
    rx_pointer: u8,
    /// The first byte of the transfer under way, with its address counted up.
    command: Option<u8>,
    is_in_reset: bool,
    modem: ModemState,
}

pub fn build(unit: &mut Setup) -> Sx1276 {
    unit.electrical("5 ms", "0 s", "0 W");
    let layout = Layout::Commands { changes: |first| first & WRITE != 0, decode, declare };
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, layout, ""));
    Sx1276 {
        reset: unit.level("reset", "The line that holds it in reset while it is true. The pin is active low"),
        modem: Modem::declare(unit),
        dio: ["dio0", "dio1", "dio2", "dio3"].map(|name| unit.flag(name, "An interrupt pin")),
        state: State {
            registers: [[0; 16]; 8],
            fifo: PacketMemory::EMPTY,
            rx_pointer: 0,
            command: None,
            is_in_reset: false,
            modem: ModemState::default(),
        },
    }
}

fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    let Some((&first, data)) = frame.split_first() else { return };
    if direction == Direction::ToUnit {
        fields.add("command", Value::Word(if first & WRITE == 0 { "READ" } else { "WRITE" }));
        fields.add("register", name_of(NAMES, first & !WRITE));
    }
    if direction == Direction::FromUnit || first & WRITE != 0 {
        fields.rest(data);
    }
}

fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.words("command", ["READ", "WRITE"]).codes("register", NAMES.iter().copied());
    }
}

impl Sx1276 {
    fn get(&self, register: u8) -> u8 {
        self.state.registers.as_flattened()[usize::from(register & !WRITE)]
    }

    fn at(&mut self, register: u8) -> &mut u8 {
        &mut self.state.registers.as_flattened_mut()[usize::from(register & !WRITE)]
    }

    fn settings(&self) -> Settings {
        let (config1, config2, pa) = (self.get(MODEM_CONFIG1), self.get(MODEM_CONFIG2), self.get(PA_CONFIG));
        let (is_boosted, output) = (pa & 0x80 != 0, f64::from(pa & 0x0F));
        let power = match is_boosted {
            true => output + if self.get(PA_DAC) & 0x07 == 0x07 { 5.0 } else { 2.0 },
            false => output - 4.2 + 0.6 * f64::from(pa >> 4),
        };
        // Straight lines through the data sheet's figures: 87 and 120 mA on PA_BOOST, and 20 and 29 mA on RFO.
        let (base, slope) = if is_boosted { (54e-3, 0.66e-3) } else { (17e-3, 0.6e-3) };
        let word = u32::from_be_bytes([0, self.get(FRF_MSB), self.get(FRF_MID), self.get(FRF_LSB)]);
        Settings {
            is_lora: self.get(OP_MODE) & LONG_RANGE_MODE != 0,
            frequency: f64::from(word) * FREQUENCY_STEP,
            bandwidth: 500e3 / BANDWIDTH_DIVISORS[usize::from(config1 >> 4).min(9)],
            spreading_factor: (config2 >> 4).clamp(6, 12),
            coding_rate: (config1 >> 1 & 0x07).clamp(1, 4),
            preamble_symbols: u16::from_be_bytes([self.get(PREAMBLE_MSB), self.get(PREAMBLE_LSB)]),
            has_header: config1 & 0x01 == 0,
            has_crc: config2 & 0x04 != 0,
            optimizes_low_rate: self.get(MODEM_CONFIG3) & 0x08 != 0,
            has_short_symbol_framing: false,
            power,
            currents: [0.2e-6, 1.6e-3, 5.8e-3, base + slope * milliwatts(power), 11.5e-3, 11.5e-3],
        }
    }

    fn restart(&mut self, cx: &mut Context) {
        (self.state.registers, self.state.fifo, self.state.command) =
            ([[0; 16]; 8], PacketMemory::EMPTY, None);
        for (register, value) in RESET_VALUES {
            *self.at(register) = value;
        }
        self.enter(cx, STANDBY);
        self.drive_pins(cx);
    }

    fn drive_pins(&self, cx: &mut Context) {
        for (pin, (signal, flags)) in self.dio.into_iter().zip(DIO_FLAGS).enumerate() {
            let mapping = self.get(DIO_MAPPING1) >> (6 - 2 * pin) & 0x03;
            cx.set(signal, self.get(IRQ_FLAGS) & flags[usize::from(mapping)] != 0);
        }
    }

    fn raise(&mut self, cx: &mut Context, flags: u8) {
        *self.at(IRQ_FLAGS) |= flags & !self.get(IRQ_FLAGS_MASK);
        self.drive_pins(cx);
    }

    fn enter(&mut self, cx: &mut Context, code: u8) {
        *self.at(OP_MODE) = self.get(OP_MODE) & !MODE | code;
        let settings = self.settings();
        let timeout = u16::from_be_bytes([self.get(MODEM_CONFIG2) & 0x03, self.get(SYMB_TIMEOUT_LSB)]);
        let (mode, symbols) = match code {
            SLEEP => (Mode::Sleep, None),
            STANDBY => (Mode::Standby, None),
            TX => (Mode::Transmit, None),
            RX_CONTINUOUS => (Mode::Receive, None),
            RX_SINGLE => (Mode::Receive, Some(timeout.into())),
            CAD => (Mode::Cad, Some(CAD_SYMBOLS)),
            _ => (Mode::Synthesizer, None),
        };
        if !settings.is_lora && code > STANDBY {
            cx.report_unmodelled("FSK and OOK modulation", None);
        } else if mode == Mode::Transmit {
            let packet = self.state.fifo.load(self.get(FIFO_TX_BASE_ADDR), self.get(PAYLOAD_LENGTH));
            return self.modem.transmit(cx, &mut self.state.modem, &settings, packet, None);
        }
        if mode == Mode::Sleep {
            self.state.fifo = PacketMemory::EMPTY;
        } else if mode == Mode::Receive {
            self.state.rx_pointer = self.get(FIFO_RX_BASE_ADDR);
            for counter in RX_HEADER_CNT_MSB..=RX_PACKET_CNT_LSB {
                *self.at(counter) = 0;
            }
        }
        let time = symbols.filter(|_| settings.is_lora).map(|count| settings.symbols(count));
        self.modem.enter(cx, &mut self.state.modem, &settings, mode, time);
    }

    fn write_op_mode(&mut self, cx: &mut Context, value: u8) {
        let old = self.get(OP_MODE);
        // The modulation can change only in sleep. Drivers also do it in the write that begins the sleep.
        let source = if old & MODE == SLEEP || value & MODE == SLEEP { value } else { old };
        let new = value & !LONG_RANGE_MODE | source & LONG_RANGE_MODE;
        *self.at(OP_MODE) = new;
        if new & LONG_RANGE_MODE != 0 && new & ACCESS_SHARED_REG != 0 {
            cx.report_unmodelled("access to the FSK registers", None);
        }
        if (new ^ old) & (MODE | LONG_RANGE_MODE) != 0 {
            self.enter(cx, new & MODE);
        }
    }

    fn conclude(&mut self, cx: &mut Context, outcome: Outcome) {
        let has_header = self.settings().has_header;
        let flags = match outcome {
            Outcome::Locked => return self.raise(cx, if has_header { VALID_HEADER } else { 0 }),
            Outcome::Sent => TX_DONE,
            Outcome::TimedOut => RX_TIMEOUT,
            Outcome::CadDone { is_detected } => CAD_DONE | if is_detected { CAD_DETECTED } else { 0 },
            Outcome::Received(mut packet) => {
                if !has_header {
                    packet.resize(self.get(PAYLOAD_LENGTH).into(), 0).ok();
                }
                self.store(cx, &packet);
                RX_DONE
            }
        };
        if self.get(OP_MODE) & MODE != RX_CONTINUOUS {
            self.enter(cx, STANDBY);
        }
        self.raise(cx, flags);
    }

    fn store(&mut self, cx: &Context, packet: &[u8]) {
        let (start, settings) = (self.state.rx_pointer, self.settings());
        self.state.fifo.store(start, packet);
        self.state.rx_pointer = start.wrapping_add(packet.len() as u8);
        let (rssi, snr) = self.modem.quality(cx);
        let count = u16::from_be_bytes([self.get(RX_PACKET_CNT_MSB), self.get(RX_PACKET_CNT_LSB)]);
        let [high, low] = count.wrapping_add(1).to_be_bytes();
        for (register, value) in [
            (FIFO_RX_CURRENT_ADDR, start),
            (RX_NB_BYTES, packet.len() as u8),
            (FIFO_RX_BYTE_ADDR, self.state.rx_pointer.wrapping_sub(1)),
            (RX_HEADER_CNT_MSB, high),
            (RX_HEADER_CNT_LSB, low),
            (RX_PACKET_CNT_MSB, high),
            (RX_PACKET_CNT_LSB, low),
            (PKT_SNR_VALUE, libm::round(snr * 4.0) as i8 as u8),
            // Below the noise, drivers add the signal-to-noise ratio to this.
            (PKT_RSSI_VALUE, self.rssi_code(rssi - snr.min(0.0))),
            (HOP_CHANNEL, u8::from(settings.has_crc) << 6),
        ] {
            *self.at(register) = value;
        }
    }

    fn rssi_code(&self, dbm: f64) -> u8 {
        libm::round(dbm + if self.settings().frequency > MID_BAND { 157.0 } else { 164.0 }) as u8
    }

    /// The FIFO's byte at its pointer, which then moves on. It cannot be reached in sleep.
    fn next_in_fifo(&mut self) -> Option<&mut u8> {
        let pointer = Some(self.get(FIFO_ADDR_PTR)).filter(|_| self.state.modem.mode != Mode::Sleep)?;
        *self.at(FIFO_ADDR_PTR) = pointer.wrapping_add(1);
        Some(self.state.fifo.at(pointer))
    }

    fn read_register(&mut self, cx: &mut Context, register: u8) -> u8 {
        if matches!(register, OP_MODE | IRQ_FLAGS) {
            let settings = self.settings();
            if let Some(outcome) = self.modem.poll(cx, &mut self.state.modem, &settings) {
                self.conclude(cx, outcome);
            }
        }
        match register {
            FIFO => self.next_in_fifo().map_or(0, |byte| *byte),
            MODEM_STAT if Modem::is_receiving_a_packet(&self.state.modem) => 0x0F,
            MODEM_STAT if self.state.modem.mode == Mode::Receive => 0x04,
            MODEM_STAT => 0x10,
            RSSI_VALUE => self.rssi_code(self.modem.strength(cx, &self.state.modem)),
            RSSI_WIDEBAND => cx.rng().next_u64() as u8,
            _ => self.get(register),
        }
    }

    fn write_register(&mut self, cx: &mut Context, register: u8, value: u8) {
        match register {
            FIFO => {
                if let Some(byte) = self.next_in_fifo() {
                    *byte = value;
                }
            }
            OP_MODE => self.write_op_mode(cx, value),
            IRQ_FLAGS => *self.at(IRQ_FLAGS) &= !value,
            FIFO_RX_CURRENT_ADDR
            | RX_NB_BYTES..=HOP_CHANNEL
            | FIFO_RX_BYTE_ADDR
            | RSSI_WIDEBAND
            | VERSION => {}
            _ => {
                let has_changed = core::mem::replace(self.at(register), value) != value;
                match register {
                    HOP_PERIOD if value != 0 => cx.report_unmodelled("frequency hopping", None),
                    MODEM_CONFIG2 if value & 0x08 != 0 => {
                        cx.report_unmodelled("continuous transmission", None)
                    }
                    MAX_PAYLOAD_LENGTH | SYNC_WORD | INVERT_IQ | DIO_MAPPING2 if has_changed => {
                        cx.report_unmodelled("register", Some(register.into()))
                    }
                    _ if has_changed && !is_known(register) => {
                        cx.report_unmodelled("register", Some(register.into()))
                    }
                    _ => {}
                }
            }
        }
        self.drive_pins(cx);
    }
}

/// Whether a register is simulated, or only trims the analogue side, as those do that the errata sheet has drivers set.
fn is_known(register: u8) -> bool {
    NAMES.iter().any(|known| known.0 == register) || matches!(register, 0x2F | 0x30 | 0x36 | 0x3A)
}

impl Target for Sx1276 {
    fn select(&mut self, _: &mut Context, _: Link, _: u32, _: Transfer) -> bool {
        self.state.command = None;
        true
    }

    fn read(&mut self, cx: &mut Context) -> u8 {
        match self.state.command {
            _ if self.state.is_in_reset => 0xFF,
            Some(register) if register & WRITE == 0 => self.read_register(cx, register),
            // A write clocks out what the register held.
            Some(command) => self.get(command),
            None => 0,
        }
    }

    fn write(&mut self, cx: &mut Context, byte: u8) -> bool {
        match self.state.command {
            _ if self.state.is_in_reset => {}
            None => self.state.command = Some(byte),
            Some(command) => {
                let register = command & !WRITE;
                if command & WRITE != 0 {
                    self.write_register(cx, register, byte);
                }
                let next = if register == FIFO { FIFO } else { (register + 1) & !WRITE };
                self.state.command = Some(command & WRITE | next);
            }
        }
        true
    }

    fn deselect(&mut self, _: &mut Context) {
        self.state.command = None;
    }
}

impl Model for Sx1276 {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        let mut plan = AnswerPlan::of_registers(0, 128, 0..WRITE);
        let (fifo, pointer) = (plan.reserve(&[0; 256]), REPLIES + u32::from(FIFO_ADDR_PTR));
        plan.rehearse(&[], IDLE, 1);
        plan.rehearse(&[FIFO + 1], REPLIES + 1, 127);
        plan.rehearse(&[FIFO], fifo, 256).transfers.insert(0, [WRITE | FIFO_ADDR_PTR, 0].into());
        plan.prefetch = Some([fifo, pointer, REPLIES]);

        let is_read_only = |it: &u8| {
            matches!(*it, FIFO_RX_CURRENT_ADDR | RX_NB_BYTES..=HOP_CHANNEL | FIFO_RX_BYTE_ADDR | VERSION)
        };
        plan.on(
            (0..WRITE).filter(|it| !is_read_only(it)).map(|it| it | WRITE),
            plan.register_write(Op::Write),
        );
        plan.on([WRITE | IRQ_FLAGS], plan.register_write(Op::Clear));
        plan.on([IRQ_FLAGS], plan.register_read().checked(Check::Polled));
        plan.on([RSSI_WIDEBAND], plan.register_read().checked(Check::Ignored));
        let in_fifo = |step: Step| step.within(fifo, 256).at_cursor(pointer);
        plan.on([FIFO], in_fifo(plan.register_read().checked(Check::Exact)));
        plan.on([WRITE | FIFO], in_fifo(plan.register_write(Op::Write)));
        Some(plan)
    }

    fn start(&mut self, cx: &mut Context) {
        self.modem.start(cx);
    }

    fn boot(&mut self, cx: &mut Context) {
        self.state.is_in_reset = self.reset.holds(cx);
        self.restart(cx);
    }

    fn halt(&mut self, cx: &mut Context) {
        self.restart(cx);
        self.modem.halt(cx, &mut self.state.modem);
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.modem.follow_link(cx, &mut self.state.modem);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        self.adopt(cx);
        if line == self.reset.line {
            self.state.is_in_reset = level != self.reset.is_inverted;
            self.restart(cx);
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        let settings = self.settings();
        if let Some(outcome) = self.modem.timer(cx, &mut self.state.modem, &settings, timer) {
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
