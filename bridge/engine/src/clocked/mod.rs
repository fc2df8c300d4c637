//! SPI and I2C as streams of bytes. The controller's clock allows no reply delay, so each piece is served in one instant.
//!
//! ```text
//! transfer   chip select to its release, or start to stop   ├──────────────────────────────────────┤
//! exchange   on I2C, a write and the read that follows it   ├─ write ─┬─ read ──────┼─ write ──────┤
//! piece      what the controller hands over in one call     ├─────────┼──────┼──────┼──────────────┤
//! ```
//!
//! A recording gets each piece. Monitors and checks get each exchange as frames, once it has ended.

mod addresses;
mod latch;
mod members;
mod planning;
mod preview;
mod rehearsal;
mod transfer;

use std::borrow::Cow;
use std::time::Duration;

use flatbridge_models::scheduler::Host;
use serde::{Deserialize, Serialize};

use super::layout::{Endpoint, Role};
use super::{Event, Pass, PortId, UnitId};

pub use addresses::{AddressMap, StuckSda};
pub use latch::Deferred;
pub use members::transact_whole;
pub use rehearsal::{Noise, Rehearsal};
pub use transfer::{MAX_HELD_LEN, OpenTransfer};

/// How a piece fits into its transfer. The default is a whole transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Framing {
    /// Whether this controller held the bus after its last piece. If not, any open transfer is ended first.
    pub resumes: bool,
    /// On I2C: no start comes first, unless the direction changes. With no bytes, on either bus, nobody is addressed.
    pub continues: bool,
    /// Chip select stays active afterwards, or no stop follows.
    pub holds: bool,
}

/// What an I2C controller makes of a stretched clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StretchPolicy {
    /// It gives up on a longer stretch.
    pub timeout: Duration,
    /// Whether a shorter one delays it. It does not while time stands still.
    pub is_delayed: bool,
}

impl StretchPolicy {
    /// On real wires the controller has its own timeout, which shows in what it does next.
    const WIRED: Self = Self { timeout: Duration::MAX, is_delayed: true };
}

/// Bytes for the bus: `written`, and on I2C a read after a repeated start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece<'a> {
    /// On SPI, the chip select.
    pub address: u32,
    pub written: &'a [u8],
    pub framing: Framing,
    pub stretch: StretchPolicy,
    /// If it has crossed real wires already: the bytes that were read there. Monitors get these, and not the models'.
    pub served: Option<&'a [u8]>,
}

/// A piece that a front end has served on real wires, as it went there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Served<'a> {
    pub address: u32,
    pub written: Cow<'a, [u8]>,
    pub read: Cow<'a, [u8]>,
    pub framing: Framing,
    /// Whether the address and each written byte were acknowledged. On SPI, whether the front end drove MISO.
    pub is_acknowledged: bool,
    /// How long a fault stretched the clock.
    pub stretch: Duration,
}

/// How a piece went. After any error on I2C the controller has sent a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BusStatus {
    Done,
    /// No unit has that chip select, or acknowledges that address.
    NoAnswer,
    /// A byte that was written was not acknowledged.
    Nack,
    /// SDA is held low, so that no start can be sent.
    Stuck,
    /// The clock was stretched for longer than the controller waits.
    TimedOut,
    /// The transfer has passed [`MAX_HELD_LEN`] with a unit that needs it whole. It has been ended.
    TooLong,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BusReply {
    pub status: BusStatus,
    /// How long the controller waited for a stretched clock.
    pub stretch: Duration,
}

impl From<BusStatus> for BusReply {
    fn from(status: BusStatus) -> Self {
        Self { status, stretch: Duration::ZERO }
    }
}

impl Pass<'_> {
    pub(super) fn is_connected(&self, port: PortId) -> bool {
        self.is_active(port) && !self.state.ports[port].faults.is_cut
    }

    /// Whether the unit would answer at `address` now.
    fn would_answer(&self, port: PortId, endpoint: Endpoint, address: u32) -> bool {
        let unit = endpoint.unit;
        // A real unit is served by its model, with the values that it gave when it was last polled.
        self.layout.link(endpoint).answers_at(address)
            && (!self.mode(unit).is_real() || self.state.reals[unit].answers_polls)
            && self.is_connected(port)
            && self.is_running(unit)
            && !self.state.units[unit].status.has_failed
            && self.is_listening(unit)
    }

    pub(super) fn follow(&mut self, port: PortId, served: &Served, own: &mut [u8]) -> bool {
        let Served { address, ref written, ref read, framing, is_acknowledged, stretch } = *served;
        let piece = Piece { address, written, framing, stretch: StretchPolicy::WIRED, served: Some(read) };
        let reply = self.transfer(port, piece, own);
        self.unlatch(port);
        self.deliver_events();
        (reply.status == BusStatus::Done, reply.stretch) == (is_acknowledged, stretch)
    }

    /// Pulses SCL and sends a stop. Returns whether SDA is then free.
    pub(super) fn recover(&mut self, port: PortId, pulses: u16) -> bool {
        let mut open = std::mem::take(&mut self.state.ports[port].transfer);
        self.end_transfer(port, &mut open);
        self.state.ports[port].transfer = open;
        let is_stuck = self.is_connected(port) && self.meets_stuck_sda(port, pulses);
        self.deliver_events();
        !is_stuck
    }

    /// Returns false if it is too long to pass on.
    pub(super) fn write_to_real(&mut self, unit: UnitId, written: &[u8]) -> bool {
        let Ok(bytes) = written.try_into() else {
            self.state.units[unit].status.overflows += 1;
            return false;
        };
        self.out.on_event(self.state.now, Event::WriteForReal { unit, bytes });
        true
    }

    pub(super) fn image(&mut self, port: PortId, address: u32, image: &mut [u8]) -> bool {
        let endpoint =
            self.layout.ports[port].endpoints().find(|&endpoint| self.would_answer(port, endpoint, address));
        if let Some(endpoint) = endpoint {
            let link = self.layout.link(endpoint).model_link;
            self.call(endpoint.unit, |model, cx| model.image(cx, link, image));
        }
        endpoint.is_some()
    }

    /// Sets the port's `ready` signal. Returns false if it did not change.
    pub(super) fn publish_armed(&mut self, port: PortId, is_armed: bool) -> bool {
        let Role::Target { ready, ready_when, .. } = self.layout.ports[port].role else { return false };
        let has_data = ready_when.is_none_or(|signal| self.state.signals.get(signal) != 0.0);
        let level = f64::from(is_armed && has_data);
        let has_changed = self.state.signals.get(ready) != level;
        if has_changed {
            self.state.signals.set(ready, level);
            self.deliver_events();
        }
        has_changed
    }
}
