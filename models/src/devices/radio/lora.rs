//! What Semtech's LoRa chips share: the modes of a half-duplex modem, and a packet's air time.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::air::{Air, AirTime, Arrival, Downlink, Packet, Receiver, Uplink};
use crate::quantity::{FREQUENCY, RATIO};
use crate::{Context, Refusal, Setup, Signal, SpinWatch, Time, Timer};

const MAX_PAYLOAD_LEN: usize = 255;
/// The chips' currents become power at this voltage.
const SUPPLY_VOLTAGE: f64 = 3.3;
/// In lockstep, this many of [`SpinWatch`]'s alarms end a transmission. A driver that polls a few times before it
/// lets time pass thus still sees the air time.
const MAX_SPINS: u8 = 16;
/// What a receiver measures with nothing on the air, in dBm.
const NOISE_FLOOR: f64 = -120.0;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Sleep,
    #[default]
    Standby,
    Synthesizer,
    Transmit,
    Receive,
    /// Channel activity detection.
    Cad,
}

const MODES: [&str; 6] = ["sleep", "standby", "synthesizer", "transmit", "receive", "cad"];

/// What a chip's registers say.
#[derive(Clone, Copy)]
pub struct Settings {
    /// False in the chips' FSK modes, which neither send nor receive here.
    pub is_lora: bool,
    pub frequency: f64,
    pub bandwidth: f64,
    pub spreading_factor: u8,
    /// 1 to 4, for 4/5 to 4/8.
    pub coding_rate: u8,
    pub preamble_symbols: u16,
    pub has_header: bool,
    pub has_crc: bool,
    pub optimizes_low_rate: bool,
    /// The SX126x frames spreading factors 5 and 6 in a way of its own.
    pub has_short_symbol_framing: bool,
    /// In dBm.
    pub power: f64,
    /// Amperes drawn in each [`Mode`].
    pub currents: [f64; 6],
}

impl Settings {
    pub fn symbols(&self, count: f64) -> Duration {
        Duration::from_secs_f64(count * f64::from(1u32 << self.spreading_factor) / self.bandwidth)
    }

    /// By the formulas of the data sheets.
    pub fn air_time(&self, length: usize) -> AirTime {
        let factor = usize::from(self.spreading_factor);
        let is_short = self.has_short_symbol_framing && factor < 7;
        let bits = 8 * length + 16 * usize::from(self.has_crc) + 20 * usize::from(self.has_header);
        let bits = (bits + if is_short { 0 } else { 8 }).saturating_sub(4 * factor);
        let bits_per_block = 4 * (factor - 2 * usize::from(self.optimizes_low_rate && !is_short));
        let payload = 8 + bits.div_ceil(bits_per_block) * (4 + usize::from(self.coding_rate));
        let (preamble, sync) = (f64::from(self.preamble_symbols), if is_short { 6.25 } else { 4.25 });
        AirTime { preamble: self.symbols(preamble), whole: self.symbols(preamble + sync + payload as f64) }
    }
}

pub fn milliwatts(dbm: f64) -> f64 {
    libm::exp10(dbm / 10.0)
}

/// Something for the chip to tell its driver.
#[expect(clippy::large_enum_variant, reason = "a model cannot box a packet")]
pub enum Outcome {
    Sent,
    Locked,
    Received(Packet),
    TimedOut,
    CadDone { is_detected: bool },
}

#[derive(Default, Serialize, Deserialize)]
pub struct ModemState {
    pub mode: Mode,
    /// What is being sent, and whether the ground is tuned to it.
    outgoing: Option<(Packet, bool)>,
    /// Whether the receiver's timeout is past, and waits only for the packet on the air.
    is_overdue: bool,
    uplink: Uplink,
    downlink: Downlink,
    spin: SpinWatch,
    spun_at: Time,
    spins: u8,
}

struct Listener<'a> {
    settings: &'a Settings,
    is_listening: bool,
}

impl Receiver for Listener<'_> {
    fn is_listening(&self) -> bool {
        self.is_listening
    }

    fn air_time(&self, length: usize) -> AirTime {
        self.settings.air_time(length)
    }
}

pub struct Modem {
    air: Air,
    /// Ends a transmission, a receiver's wait, or a detection.
    timer: Timer,
    /// The ground's frequency, bandwidth and spreading factor, where the bench gives them.
    ground: [Option<f64>; 3],
    initial_snr: f64,

    mode: Signal<u32>,
    frequency: Signal,
    bandwidth: Signal,
    spreading_factor: Signal<u32>,
    power: Signal,
    snr: Signal,
}

impl Modem {
    pub fn declare(unit: &mut Setup) -> Self {
        let air = Air::declare(unit, MAX_PAYLOAD_LEN);
        let p = &mut *unit.params;
        let ground = [
            p.optional_quantity(
                "frequency",
                FREQUENCY,
                100e6..=1.1e9,
                "The ground's. If given, the chip must be within a quarter of its bandwidth",
            ),
            p.optional_quantity(
                "bandwidth",
                FREQUENCY,
                7e3..=500e3,
                "The ground's. If given, the chip must have the same",
            ),
            p.optional_integer(
                "spreading_factor",
                "",
                5..=12,
                "The ground's. If given, the chip must have the same",
            )
            .map(|it| it as f64),
        ];
        let modem = Self {
            air,
            ground,
            initial_snr: p.quantity(
                "snr",
                "8",
                RATIO,
                -30.0..=30.0,
                "The uplink's signal-to-noise ratio, in dB",
            ),
            timer: unit.timer(),

            mode: unit.choice("mode", &MODES, "What it is doing"),
            frequency: unit.real("frequency", FREQUENCY, "What it was tuned to as that began"),
            bandwidth: unit.real("bandwidth", FREQUENCY, "Its bandwidth then"),
            spreading_factor: unit.count("spreading_factor", "Its spreading factor then"),
            power: unit.real("tx_power", RATIO, "Its output power then, in dBm"),
            snr: unit.real("snr", RATIO, "The uplink's signal-to-noise ratio, in dB"),
        };
        unit.settable(modem.snr, -30.0..=30.0);
        unit.reports(&["snr"]);
        modem
    }

    pub fn start(&self, cx: &mut Context) {
        self.air.start(cx);
        cx.set(self.snr, self.initial_snr);
    }

    pub fn halt(&self, cx: &mut Context, state: &mut ModemState) {
        self.air.halt(cx, &mut state.uplink);
        *state = ModemState { mode: Mode::Sleep, ..ModemState::default() };
        cx.set(self.mode, Mode::Sleep as u32);
    }

    pub fn follow_link(&self, cx: &Context, state: &mut ModemState) {
        self.air.follow_link(cx, &mut state.uplink, &mut state.downlink);
    }

    /// A packet's strength in dBm, and its signal-to-noise ratio in dB.
    pub fn quality(&self, cx: &Context) -> (f64, f64) {
        (cx.reported(self.air.rssi), cx.reported(self.snr))
    }

    /// What is at the antenna now, in dBm.
    pub fn strength(&self, cx: &Context, state: &ModemState) -> f64 {
        if state.uplink.has_carrier() { cx.reported(self.air.rssi) } else { NOISE_FLOOR }
    }

    pub fn is_receiving_a_packet(state: &ModemState) -> bool {
        state.uplink.is_locked()
    }

    fn is_tuned(&self, settings: &Settings) -> bool {
        let own = [settings.frequency, settings.bandwidth, settings.spreading_factor.into()];
        let tolerances = [settings.bandwidth / 4.0, settings.bandwidth / 50.0, 0.0];
        let is_near =
            |which: usize| self.ground[which].is_none_or(|it| (it - own[which]).abs() <= tolerances[which]);
        settings.is_lora && (0..3).all(is_near)
    }

    fn listener<'a>(&self, state: &ModemState, settings: &'a Settings) -> Listener<'a> {
        Listener { settings, is_listening: state.mode == Mode::Receive && self.is_tuned(settings) }
    }

    /// Ends whatever it was doing, and begins `mode`, which is over after `time`.
    pub fn enter(
        &self,
        cx: &mut Context,
        state: &mut ModemState,
        settings: &Settings,
        mode: Mode,
        time: Option<Duration>,
    ) {
        if state.mode == Mode::Receive && mode != Mode::Receive {
            state.uplink.unlock();
        }
        (state.mode, state.outgoing, state.is_overdue, state.spins) = (mode, None, false, 0);
        match time {
            Some(time) => cx.after(self.timer, time),
            None => cx.cancel(self.timer),
        }
        cx.draw(settings.currents[mode as usize] * SUPPLY_VOLTAGE);
        cx.set(self.mode, mode as u32);
        cx.set(self.frequency, settings.frequency);
        cx.set(self.bandwidth, settings.bandwidth);
        cx.set(self.spreading_factor, settings.spreading_factor.into());
        cx.set(self.power, settings.power);
    }

    /// Begins to send `packet`. If its air time is longer than `timeout`, it is cut short and nobody hears it.
    pub fn transmit(
        &self,
        cx: &mut Context,
        state: &mut ModemState,
        settings: &Settings,
        packet: Packet,
        timeout: Option<Duration>,
    ) {
        let time = settings.air_time(packet.len()).whole;
        let timeout = timeout.filter(|&timeout| timeout < time);
        self.enter(cx, state, settings, Mode::Transmit, timeout.or(Some(time)));
        state.downlink = self.air.begin_downlink(cx);
        state.outgoing = timeout.is_none().then_some((packet, self.is_tuned(settings)));
    }

    /// Handles either of its timers. After an outcome the chip chooses the next mode.
    pub fn timer(
        &self,
        cx: &mut Context,
        state: &mut ModemState,
        settings: &Settings,
        timer: Timer,
    ) -> Option<Outcome> {
        if timer == self.air.timer {
            let listener = self.listener(state, settings);
            return match self.air.advance(cx, &mut state.uplink, &listener) {
                Some(Arrival::Locked) => Some(Outcome::Locked),
                Some(Arrival::Whole(packet)) => {
                    self.air.take(cx);
                    Some(Outcome::Received(packet))
                }
                None => state.is_overdue.then_some(Outcome::TimedOut),
            };
        }
        let is_tuned = self.is_tuned(settings);
        match state.mode {
            Mode::Transmit => Some(self.finish_sending(cx, state)),
            Mode::Receive => {
                state.is_overdue = is_tuned && state.uplink.is_catchable();
                (!state.is_overdue).then_some(Outcome::TimedOut)
            }
            Mode::Cad => Some(Outcome::CadDone { is_detected: is_tuned && state.uplink.has_carrier() }),
            Mode::Sleep | Mode::Standby | Mode::Synthesizer => None,
        }
    }

    fn finish_sending(&self, cx: &mut Context, state: &mut ModemState) -> Outcome {
        let Some((packet, is_tuned)) = state.outgoing.take() else { return Outcome::TimedOut };
        self.air.transmit(cx, &state.downlink, &packet, is_tuned);
        Outcome::Sent
    }

    /// The driver asks whether the chip is done. One that asks in a loop while time stands still gets its way.
    pub fn poll(&self, cx: &mut Context, state: &mut ModemState, settings: &Settings) -> Option<Outcome> {
        let is_working = state.outgoing.is_some() || state.mode == Mode::Cad;
        if !is_working || !state.spin.is_spinning(cx) {
            return None;
        }
        if state.spun_at != cx.now() {
            (state.spun_at, state.spins) = (cx.now(), 0);
        }
        state.spins = state.spins.saturating_add(1);
        if state.spins < MAX_SPINS { None } else { self.timer(cx, state, settings, self.timer) }
    }

    pub fn receive(&self, cx: &mut Context, state: &mut ModemState, settings: &Settings, packet: &[u8]) {
        let listener = self.listener(state, settings);
        self.air.receive(cx, &mut state.uplink, &listener, packet);
    }

    pub fn accept(
        &self,
        cx: &mut Context,
        state: &mut ModemState,
        settings: &Settings,
        packet: &[u8],
    ) -> Result<(), Refusal> {
        let listener = self.listener(state, settings);
        self.air.accept(cx, &mut state.uplink, &listener, packet)
    }
}

/// The chips' 256 bytes of packet memory. Its addresses wrap round.
#[derive(Serialize, Deserialize)]
pub struct PacketMemory([[u8; 16]; 16]);

impl PacketMemory {
    pub const EMPTY: Self = Self([[0; 16]; 16]);

    pub fn at(&mut self, address: u8) -> &mut u8 {
        &mut self.0.as_flattened_mut()[usize::from(address)]
    }

    pub fn load(&mut self, start: u8, length: u8) -> Packet {
        (0..length).map(|offset| *self.at(start.wrapping_add(offset))).collect()
    }

    pub fn store(&mut self, start: u8, packet: &[u8]) {
        for (offset, &byte) in (0..=u8::MAX).zip(packet) {
            *self.at(start.wrapping_add(offset)) = byte;
        }
    }
}
