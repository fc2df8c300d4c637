//! The path between a radio and the ground: air time, loss and passes.
//!
//! ```text
//! send ─► radio port ─► queue ─► preamble ─► body ─► the radio, if it was listening from the preamble on
//! radio port ◄── the radio, once its packet's air time is over
//! ```
//!
//! The ground sends one packet after another, whatever the radio is doing. A packet needs the link for its whole air time.

use alloc::sync::Arc;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::count;
use crate::declaration::Level;
use crate::protocols::air::{MAX_PACKET_LEN, Packets};
use crate::quantity::RATIO;
use crate::{BusKind, Context, Link, Refusal, Setup, Signal, Timer};

/// Packets that may wait for the ground's transmitter, with the one on the air.
const MAX_WAITING: usize = 32;
const TOO_MANY: Refusal = Refusal::Unable("has too many packets waiting to go up");

pub type Packet = heapless::Vec<u8, MAX_PACKET_LEN>;

/// How long a packet is on the air.
#[derive(Clone, Copy)]
pub struct AirTime {
    /// The part in which a receiver can still begin to listen.
    pub preamble: Duration,
    pub whole: Duration,
}

/// What the radio makes of the uplink just now.
pub trait Receiver {
    fn is_listening(&self) -> bool;
    fn air_time(&self, length: usize) -> AirTime;
}

#[expect(clippy::large_enum_variant, reason = "a model cannot box a packet")]
pub enum Arrival {
    /// The radio has locked on to a packet.
    Locked,
    Whole(Packet),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Uplink {
    /// The first is on the air.
    waiting: heapless::Vec<Packet, MAX_WAITING>,
    is_past_preamble: bool,
    /// Whether the packet on the air gets to the spacecraft.
    is_reaching: bool,
    is_locked: bool,
    /// The packet on the air is lost once the chance of loss is above this.
    margin: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Downlink {
    /// The highest chance of loss since the packet on the air began.
    worst_loss: f64,
}

impl Uplink {
    /// Whether a signal is at the antenna.
    pub fn has_carrier(&self) -> bool {
        !self.waiting.is_empty() && self.is_reaching
    }

    /// Whether a radio that goes on listening will get the packet that is on the air.
    pub fn is_catchable(&self) -> bool {
        self.has_carrier() && (self.is_locked || !self.is_past_preamble)
    }

    pub fn is_locked(&self) -> bool {
        self.is_locked
    }

    /// The radio has stopped listening, and so loses the packet that it was receiving.
    pub fn unlock(&mut self) {
        self.is_locked = false;
    }
}

pub struct Air {
    pub timer: Timer,
    port: Option<Link>,
    in_view: Option<Level>,
    longest: usize,
    initial: [f64; 2],

    loss: Signal,
    /// In dBm.
    pub rssi: Signal,
    sent: Signal<u32>,
    received: Signal<u32>,
    lost: Signal<u32>,
    missed: Signal<u32>,
}

impl Air {
    /// Call it after the radio's own link is declared. The radio takes packets of up to `longest` bytes.
    pub fn declare(unit: &mut Setup, longest: usize) -> Self {
        let port = unit
            .params
            .has("air")
            .then(|| unit.link("air", &[BusKind::Radio], |_, _| (Arc::new(Packets), None)));
        if port.is_none() {
            unit.params.text("air", "The radio port on which the ground sends and receives");
        }
        let in_view = unit.level(
            "in_view",
            "Boolean signal without which no packet gets through, such as `station.visible`",
        );
        unit.air_buffer("uplink", longest, "A packet from the ground");
        let air = Self {
            timer: unit.timer(),
            port,
            in_view: unit.params.has("in_view").then_some(in_view),
            longest,
            initial: [
                unit.params.quantity(
                    "loss",
                    "0 %",
                    RATIO,
                    0.0..=1.0,
                    "The chance that a packet is lost, each way",
                ),
                unit.params.quantity("rssi", "-100", RATIO, -150.0..=-30.0, "The uplink's strength, in dBm"),
            ],

            loss: unit.real("loss", RATIO, "The chance that a packet is lost"),
            rssi: unit.real("rssi", RATIO, "The uplink's strength, in dBm"),
            sent: unit.count("packets.sent", "Packets that it has transmitted"),
            received: unit.count("packets.received", "Packets that it has received"),
            lost: unit.count("packets.lost", "Packets, either way, that were lost or sent out of view"),
            missed: unit.count("packets.missed", "Packets from the ground that it was not ready for"),
        };
        unit.settable(air.loss, 0.0..=1.0);
        unit.settable(air.rssi, -150.0..=-30.0);
        unit.reports(&["rssi"]);
        air
    }

    pub fn start(&self, cx: &mut Context) {
        cx.set(self.loss, self.initial[0]);
        cx.set(self.rssi, self.initial[1]);
    }

    fn is_in_view(&self, cx: &Context) -> bool {
        self.in_view.is_none_or(|level| level.holds(cx))
    }

    fn chance_of_loss(&self, cx: &Context) -> f64 {
        if self.is_in_view(cx) { cx.get(self.loss) } else { 1.0 }
    }

    /// Call this when a line changes or a signal is set, since either may break the link under a packet.
    pub fn follow_link(&self, cx: &Context, uplink: &mut Uplink, downlink: &mut Downlink) {
        let loss = self.chance_of_loss(cx);
        uplink.is_reaching &= loss <= uplink.margin;
        downlink.worst_loss = downlink.worst_loss.max(loss);
    }

    /// The radio begins to send a packet.
    pub fn begin_downlink(&self, cx: &Context) -> Downlink {
        Downlink { worst_loss: self.chance_of_loss(cx) }
    }

    /// The radio has finished sending `packet`. The ground hears it only if both are set up alike.
    pub fn transmit(&self, cx: &mut Context, downlink: &Downlink, packet: &[u8], is_tuned: bool) {
        count(cx, self.sent);
        let loss = downlink.worst_loss.max(self.chance_of_loss(cx));
        // The draw is made in any case, so that a pass does not change which packets are lost after it.
        match (loss <= cx.rng().uniform() && is_tuned, self.port) {
            (false, _) => count(cx, self.lost),
            (true, Some(port)) => cx.send(port, packet),
            (true, None) => {}
        }
    }

    /// A packet from the port.
    pub fn receive(&self, cx: &mut Context, uplink: &mut Uplink, radio: &impl Receiver, packet: &[u8]) {
        if self.enqueue(cx, uplink, radio, packet).is_err() {
            self.miss(cx);
        }
    }

    /// A packet from `send`, whose user can be told if it has no chance. If there is a port, the packet then comes
    /// through that.
    pub fn accept(
        &self,
        cx: &mut Context,
        uplink: &mut Uplink,
        radio: &impl Receiver,
        packet: &[u8],
    ) -> Result<(), Refusal> {
        if !cx.is_running() {
            return Err(Refusal::Unable("is not running, so it would not hear that"));
        }
        if !self.is_in_view(cx) {
            return Err(Refusal::Unable("is out of view, so it would not hear that"));
        }
        if self.port.is_none() {
            return self.enqueue(cx, uplink, radio, packet);
        }
        if uplink.waiting.is_full() { Err(TOO_MANY) } else { Ok(()) }
    }

    fn enqueue(
        &self,
        cx: &mut Context,
        uplink: &mut Uplink,
        radio: &impl Receiver,
        packet: &[u8],
    ) -> Result<(), Refusal> {
        let packet = Packet::from_slice(packet).ok().filter(|packet| packet.len() <= self.longest);
        let packet = packet.ok_or(Refusal::Full { room: self.longest })?;
        uplink.waiting.push(packet).map_err(|_| TOO_MANY)?;
        if uplink.waiting.len() == 1 {
            self.begin(cx, uplink, radio);
        }
        Ok(())
    }

    fn begin(&self, cx: &mut Context, uplink: &mut Uplink, radio: &impl Receiver) {
        let Some(packet) = uplink.waiting.first() else { return };
        cx.after(self.timer, radio.air_time(packet.len()).preamble);
        uplink.margin = cx.rng().uniform();
        (uplink.is_reaching, uplink.is_past_preamble, uplink.is_locked) =
            (self.chance_of_loss(cx) <= uplink.margin, false, false);
    }

    /// Call this when [`timer`](Self::timer) is due. After a whole packet, call [`take`](Self::take) or [`miss`](Self::miss).
    pub fn advance(&self, cx: &mut Context, uplink: &mut Uplink, radio: &impl Receiver) -> Option<Arrival> {
        let time = radio.air_time(uplink.waiting.first()?.len());
        uplink.is_reaching &= self.is_in_view(cx);
        if !uplink.is_past_preamble {
            cx.after(self.timer, time.whole.saturating_sub(time.preamble));
            (uplink.is_past_preamble, uplink.is_locked) = (true, uplink.is_reaching && radio.is_listening());
            return uplink.is_locked.then_some(Arrival::Locked);
        }
        let (packet, was_locked) = (uplink.waiting.remove(0), core::mem::take(&mut uplink.is_locked));
        let arrival = match (uplink.is_reaching, was_locked && radio.is_listening()) {
            (true, true) => Some(Arrival::Whole(packet)),
            (has_reached, _) => {
                count(cx, if has_reached { self.missed } else { self.lost });
                None
            }
        };
        self.begin(cx, uplink, radio);
        arrival
    }

    pub fn take(&self, cx: &mut Context) {
        count(cx, self.received);
    }

    pub fn miss(&self, cx: &mut Context) {
        count(cx, self.missed);
    }

    /// The radio stops running, and so misses all that was on its way.
    pub fn halt(&self, cx: &mut Context, uplink: &mut Uplink) {
        for _ in core::mem::take(uplink).waiting {
            self.miss(cx);
        }
    }
}
