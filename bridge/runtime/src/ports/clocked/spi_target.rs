//! SPI target mode on spidev.
//!
//! ```text
//!          load          guard               image changed, or `realign` passed        guard
//!  Idle ────────► Loading ────► Armed ─────────────────────────────────────► Draining ────► abort
//!   ▲                         (ready line)                                                    │
//!   └────────────────── guard ◄──── the transfer finished, or was aborted ◄───────────────────┘
//! ```
//!
//! A controller finishes on the byte count and not when chip select is released, so a short transfer would
//! shift every later one. Aborting and loading afresh is what puts that right.

use std::io;
use std::time::Duration;

use flatbridge_models::{Bus, Frame, Time};
use spidev::SpidevTransfer;

use super::worker::{Worker, WorkerEndpoint};
use super::{Image, MAX_BYTES, open_spidev};
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Units, config};

#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot free a box")]
enum Response {
    /// The worker is about to block in the transfer. The kernel does not report when the reply is really loaded.
    Starting,
    Received(Frame),
    Aborted,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Requested,
    Loading,
    Armed,
    Draining,
}

pub struct SpiTarget {
    worker: Worker<Frame, Response>,
    image: Image,
    guard: Duration,
    realign: Duration,
    loaded: Frame,
    phase: Phase,
    /// When the phase ends by itself.
    until: Option<Time>,
}

impl SpiTarget {
    pub fn open(
        node: &str,
        bus: &Bus,
        options: &config::SpiTarget,
        image: Image,
        priority: u8,
    ) -> io::Result<Self> {
        let (node, bus, mode) = (node.to_owned(), *bus, options.mode);
        let mut device = open_spidev(&node, &bus, mode)?;
        if !is_target(&node) {
            return Err(io::Error::other(
                "its controller is not in target mode; give it the `spi-slave` property, or set role = \"controller\"",
            ));
        }
        let worker =
            Worker::spawn("spi-target", priority, move |endpoint: &mut WorkerEndpoint<Frame, Response>| {
                while let Some(reply) = endpoint.next_command() {
                    let mut received = reply.clone();
                    endpoint.respond(Response::Starting);
                    match device.transfer(&mut SpidevTransfer::read_write(&reply, &mut received)) {
                        Ok(()) => endpoint.respond(Response::Received(received)),
                        Err(error) if endpoint.is_interruption(&error) => {
                            // The last close is what makes spidev reset the controller.
                            drop(device);
                            device = open_spidev(&node, &bus, mode)?;
                            endpoint.respond(Response::Aborted);
                        }
                        Err(error) => return Err(error),
                    }
                }
                Ok(())
            })?;
        Ok(Self {
            worker,
            image,
            guard: options.guard,
            realign: options.realign,
            loaded: Frame::new(),
            phase: Phase::Idle,
            until: None,
        })
    }

    fn enter(&mut self, phase: Phase, until: Option<Time>) {
        (self.phase, self.until) = (phase, until);
    }
}

/// Whether the node's controller is in target mode. Otherwise it would drive the flight computer's clock line.
fn is_target(node: &str) -> bool {
    let node = std::fs::canonicalize(node).unwrap_or_default();
    let name = node.file_name().unwrap_or_default().to_string_lossy();
    let bus = name.trim_start_matches("spidev").split('.').next().unwrap_or_default();
    !std::path::Path::new(&format!("/sys/class/spi_master/spi{bus}")).exists()
}

impl Driver for SpiTarget {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.worker.register(poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        self.until
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, _: &mut Health) -> Result<(), Lost> {
        self.worker.acknowledge()
    }

    fn serve(&mut self, units: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        let Image { address, length } = self.image;
        let (after_guard, mut current) = (Some(now + self.guard), [0; MAX_BYTES]);
        let current = &mut current[..length];
        while let Some(response) = self.worker.next_response() {
            match &response {
                Response::Received(bytes) => _ = units.transact(address, bytes, current),
                Response::Aborted => health.reloads += 1,
                Response::Starting => {}
            }
            self.enter(
                if matches!(response, Response::Starting) { Phase::Loading } else { Phase::Idle },
                after_guard,
            );
        }

        let is_present = units.image(address, current);
        let (is_fresh, is_due) =
            (is_present && *current == *self.loaded, self.until.is_none_or(|until| until <= now));
        match self.phase {
            Phase::Idle if is_due && is_present => {
                self.loaded = Frame::from(&*current);
                self.worker.send(self.loaded.clone());
                self.enter(Phase::Requested, None);
            }
            Phase::Idle if is_due => self.enter(Phase::Idle, None),
            Phase::Loading if is_due && !is_fresh => self.enter(Phase::Draining, Some(now)),
            Phase::Loading if is_due => self.enter(Phase::Armed, Some(now + self.realign)),
            Phase::Armed if is_due || !is_fresh => self.enter(Phase::Draining, after_guard),
            Phase::Draining if is_due => {
                self.worker.interrupt();
                self.enter(Phase::Draining, after_guard);
            }
            _ => {}
        }
        units.report_armed(self.phase == Phase::Armed);
        Ok(())
    }
}
