//! CAN ports: a SocketCAN interface, an slcan adapter, or a virtual adapter.

mod adapter;
mod interface;
mod netlink;
pub mod slcan;
mod virtual_adapter;

use std::collections::VecDeque;
use std::time::Duration;

use flatbridge_models::{CanFrame, Time, Wire};

use super::{Driver, Health, Inbox, Lost, PollSet};

pub use adapter::{Adapter, SlcanRateError, slcan_setup};
pub use interface::Interface;
pub use netlink::inspect_interface;
pub use virtual_adapter::VirtualAdapter;

const MAX_QUEUED: usize = 512;
/// How soon to retry a full queue, which raises no event when it has room. About two frames at 1 Mbit/s.
const RETRY_INTERVAL: Duration = Duration::from_micros(250);

/// A real connection to a CAN bus.
pub trait Transceiver: Send {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet);

    fn receive(&mut self, inbox: Option<&mut Inbox>, health: &mut Health) -> Result<(), Lost>;

    /// Sends `frame`, or returns false if there is no room for it now.
    fn send(&mut self, frame: &CanFrame, health: &mut Health) -> Result<bool, Lost>;
}

/// Keeps the frames that a transceiver has no room for, until they are too old to matter.
pub struct Queued<T> {
    transceiver: T,
    waiting: VecDeque<(Time, CanFrame)>,
    max_age: Duration,
    retry_at: Time,
}

impl<T: Transceiver> Queued<T> {
    pub fn new(transceiver: T, max_age: Duration) -> Self {
        Self { transceiver, waiting: VecDeque::with_capacity(MAX_QUEUED), max_age, retry_at: Time::ZERO }
    }

    fn flush(&mut self, now: Time, health: &mut Health) -> Result<(), Lost> {
        while let Some((queued_at, frame)) = self.waiting.front() {
            if now - *queued_at > self.max_age {
                health.stale += 1;
            } else if !self.transceiver.send(frame, health)? {
                self.retry_at = now + RETRY_INTERVAL;
                break;
            }
            self.waiting.pop_front();
        }
        Ok(())
    }
}

impl<T: Transceiver> Driver for Queued<T> {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.transceiver.register(wants_input, poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then_some(self.retry_at)
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, now: Time, health: &mut Health) -> Result<(), Lost> {
        self.transceiver.receive(inbox, health)?;
        self.flush(now, health)
    }

    fn transmit(&mut self, wire: Wire, now: Time, health: &mut Health) -> Result<(), Lost> {
        let Wire::Can(frame) = wire else { return Ok(()) };
        if self.waiting.is_empty() {
            if self.transceiver.send(frame, health)? {
                return Ok(());
            }
            health.queue_full += 1;
            self.retry_at = now + RETRY_INTERVAL;
        }
        if self.waiting.len() == MAX_QUEUED {
            health.dropped += 1;
        } else {
            self.waiting.push_back((now, frame.clone()));
        }
        Ok(())
    }
}
