//! The chip's SPI side: its commands, and what it clocks out.

use core::time::Duration;

use super::{CALIBRATION, LORA, MODE_CHANGE, NO_NEWS, PROCESSING_ERROR, Sx1262, timeout};
use crate::answer_plan::{AnswerPlan, Check, FIRST, IDLE, Op, REST, Step};
use crate::devices::radio::count;
use crate::devices::radio::lora::Mode;
use crate::protocols::clocked::{Layout, name_of};
use crate::{Context, Direction, Fields, Link, Target, Transfer, Vocabulary};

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

pub fn layout() -> Layout {
    let changes = |command| !matches!(command, GET_STATS..=READ_BUFFER | GET_STATUS);
    Layout::Commands { changes, decode, declare }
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

impl Sx1262 {
    /// The front end holds BUSY after each command until it has the result, so it need foresee nothing.
    pub(super) fn plan_answers(&self) -> AnswerPlan {
        const FIRST_REGISTER: u16 = 0x0280;
        const REGISTERS_END: u16 = 0x0980;
        let mut plan = AnswerPlan { busy: Some(self.busy), ..AnswerPlan::new(0) };
        plan.steps[usize::from(FIRST)].node.op = Op::Fixed;
        plan.rehearse(&[], IDLE, 1);
        plan.on([GET_STATUS], plan.steps[usize::from(REST)]);
        for (command, length) in [
            (GET_IRQ_STATUS, 2),
            (GET_PACKET_TYPE, 1),
            (GET_RX_BUFFER_STATUS, 2),
            (GET_PACKET_STATUS, 3),
            (GET_RSSI_INST, 1),
            (GET_STATS, 6),
            (GET_DEVICE_ERRORS, 2),
        ] {
            plan.on_request(&[command], length + 2, Check::Ageing);
        }
        let (buffer, registers) = (plan.reserve(&[0; 256]), plan.reserve(&[0; 0x1000]));
        plan.rehearse(&[READ_BUFFER, 0, 0], buffer, 256);
        plan.on_address(READ_BUFFER, (1, 1), Step::new(Op::Read).within(buffer, 256));
        let ([high, low], length) =
            (FIRST_REGISTER.to_be_bytes(), usize::from(REGISTERS_END - FIRST_REGISTER));
        plan.rehearse(&[READ_REGISTER, high, low, 0], registers + u32::from(FIRST_REGISTER), length)
            .is_slow = true;
        plan.on_address(READ_REGISTER, (2, 1), Step::new(Op::Read).within(registers, 0x1000));
        // Most bytes are the status, which changes by itself.
        for step in &mut plan.steps {
            step.check = Check::Ageing;
        }
        plan.inexact.push(
            "its random numbers, and any command that does not wait for BUSY on the same front end".into(),
        );
        plan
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
