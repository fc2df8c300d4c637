//! PCI over SPI. Each transfer carries a request one way and the latest reply the other, so the flight computer
//! repeats its request until the reply is to that one. It is the same whichever end has the clock.

use std::io;
use std::time::Duration;

use flatbridge_models::{Bus, Time};
use spidev::SpidevTransfer;

use super::tunnel::{FRAME, Packet, Tunnel};
use crate::ports::clocked::{Worker, WorkerEndpoint, open_spidev};
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Units, config};

/// An SPI target, real or virtual, whose one unit is the tunnel.
pub struct OverSpiTarget<D>(D, Tunnel);

impl<D> OverSpiTarget<D> {
    pub fn new(target: D) -> Self {
        Self(target, Tunnel::default())
    }
}

struct TunnelUnits<'a>(&'a mut Tunnel, &'a mut dyn Units);

impl Units for TunnelUnits<'_> {
    fn transact(&mut self, address: u32, written: &[u8], read: &mut [u8]) -> bool {
        self.image(address, read);
        self.0.take(written, self.1);
        true
    }

    fn image(&mut self, _: u32, image: &mut [u8]) -> bool {
        for (byte, replied) in image.iter_mut().zip(self.0.reply) {
            *byte = replied;
        }
        true
    }

    fn report_armed(&mut self, is_armed: bool) {
        self.1.report_armed(is_armed);
    }

    fn is_real_time(&self) -> bool {
        self.1.is_real_time()
    }
}

impl<D: Driver> Driver for OverSpiTarget<D> {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.0.register(wants_input, poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, now: Time, health: &mut Health) -> Result<(), Lost> {
        self.0.service(inbox, now, health)
    }

    fn serve(&mut self, cards: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        let outcome = self.0.serve(&mut TunnelUnits(&mut self.1, cards), now, health);
        health.errors += std::mem::take(&mut self.1.corrupt_requests);
        outcome
    }
}

/// The bridge as the controller. It clocks a frame whenever the flight computer has been ready for the guard time.
pub struct OverSpiController {
    worker: Worker<Packet, Packet>,
    tunnel: Tunnel,
    guard: Duration,
    due: Option<Time>,
    is_busy: bool,
}

impl OverSpiController {
    pub fn open(node: &str, bus: &Bus, options: &config::SpiTarget, priority: u8) -> io::Result<Self> {
        let device = open_spidev(node, bus, options.mode)?;
        let worker =
            Worker::spawn("pci-over-spi", priority, move |endpoint: &mut WorkerEndpoint<Packet, Packet>| {
                while let Some(reply) = endpoint.next_command() {
                    let mut request = [0; FRAME];
                    device.transfer(&mut SpidevTransfer::read_write(&reply, &mut request))?;
                    endpoint.respond(request);
                }
                Ok(())
            })?;
        Ok(Self { worker, tunnel: Tunnel::default(), guard: options.guard, due: None, is_busy: false })
    }
}

impl Driver for OverSpiController {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.worker.register(poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        self.due
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, _: &mut Health) -> Result<(), Lost> {
        self.worker.acknowledge()
    }

    fn serve(&mut self, cards: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        if let Some(request) = self.worker.next_response() {
            self.tunnel.take(&request, cards);
            health.errors += std::mem::take(&mut self.tunnel.corrupt_requests);
            self.is_busy = false;
        }
        self.due =
            self.due.or(Some(now + self.guard)).filter(|_| !self.is_busy && cards.is_other_end_ready());
        if self.due.take_if(|due| *due <= now).is_some() {
            self.worker.send(self.tunnel.reply);
            self.is_busy = true;
        }
        cards.report_armed(true);
        Ok(())
    }
}
