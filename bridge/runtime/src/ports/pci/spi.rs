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
pub struct OverSpi<D>(D, Tunnel);

impl<D> OverSpi<D> {
    pub fn new(target: D) -> Self {
        Self(target, Tunnel::default())
    }
}

struct Mouth<'a>(&'a mut Tunnel, &'a mut dyn Units);

impl Units for Mouth<'_> {
    fn transact(&mut self, address: u32, written: &[u8], read: &mut [u8]) -> bool {
        self.image(address, read);
        self.0.take(written, self.1);
        true
    }

    fn image(&mut self, _: u32, image: &mut [u8]) -> bool {
        image.iter_mut().zip(self.0.reply).for_each(|(byte, replied)| *byte = replied);
        true
    }

    fn report_armed(&mut self, is_armed: bool) {
        self.1.report_armed(is_armed);
    }

    fn is_real_time(&self) -> bool {
        self.1.is_real_time()
    }
}

impl<D: Driver> Driver for OverSpi<D> {
    fn waits(&self, wants_input: bool, waits: &mut PollSet) {
        self.0.waits(wants_input, waits);
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, now: Time, health: &mut Health) -> Result<(), Lost> {
        self.0.service(inbox, now, health)
    }

    fn serve(&mut self, boards: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        let outcome = self.0.serve(&mut Mouth(&mut self.1, boards), now, health);
        health.errors += std::mem::take(&mut self.1.spoiled);
        outcome
    }
}

/// The bridge as the controller. It clocks a frame whenever the flight computer has been ready for the guard time.
pub struct Clocking {
    worker: Worker<Packet, Packet>,
    tunnel: Tunnel,
    guard: Duration,
    due: Option<Time>,
    is_busy: bool,
}

impl Clocking {
    pub fn open(node: &str, bus: &Bus, options: &config::SpiTarget, priority: u8) -> io::Result<Self> {
        let device = open_spidev(node, bus, options.mode)?;
        let worker =
            Worker::spawn("pci-over-spi", priority, move |desk: &mut WorkerEndpoint<Packet, Packet>| {
                while let Some(reply) = desk.next_order() {
                    let mut request = [0; FRAME];
                    device.transfer(&mut SpidevTransfer::read_write(&reply, &mut request))?;
                    desk.report(request);
                }
                Ok(())
            })?;
        Ok(Self { worker, tunnel: Tunnel::default(), guard: options.guard, due: None, is_busy: false })
    }
}

impl Driver for Clocking {
    fn waits(&self, _: bool, waits: &mut PollSet) {
        self.worker.waits(waits);
    }

    fn deadline(&self) -> Option<Time> {
        self.due
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, _: &mut Health) -> Result<(), Lost> {
        self.worker.acknowledge()
    }

    fn serve(&mut self, boards: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        if let Some(request) = self.worker.next_report() {
            self.tunnel.take(&request, boards);
            health.errors += std::mem::take(&mut self.tunnel.spoiled);
            self.is_busy = false;
        }
        self.due =
            self.due.or(Some(now + self.guard)).filter(|_| !self.is_busy && boards.is_other_end_ready());
        if self.due.take_if(|due| *due <= now).is_some() {
            self.worker.order(self.tunnel.reply);
            self.is_busy = true;
        }
        boards.report_armed(true);
        Ok(())
    }
}
