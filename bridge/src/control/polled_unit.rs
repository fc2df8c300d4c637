//! A real unit on SPI or I2C, with the bridge as its controller. Every call blocks.

use std::io;
use std::path::Path;

use flatbridge_engine::{Layout, Outcome, TransferData, UnitId};
use flatbridge_models::{BusKind, PollStep};
use flatbridge_runtime::ports::{Controller, PortConfig};

use crate::config::Settings;

const WRITE_ATTEMPTS: usize = 3;

pub struct PolledUnit {
    config: PortConfig,
    address: u8,
    poll: Vec<PollStep>,
    /// Opened when it is first needed, and again after an error.
    controller: Option<Controller>,
}

impl PolledUnit {
    /// `None` for a unit that has no real port, or cannot be polled.
    pub fn new(settings: &Settings, layout: &Layout, unit: UnitId) -> Option<Self> {
        let (real, link) = (layout.units[unit].real.as_ref()?, layout.units[unit].links.first()?);
        Some(Self {
            config: settings.ports[real.port?].clone(),
            address: link.address? as u8,
            poll: Some(link.poll.clone()).filter(|poll| !poll.is_empty())?,
            controller: None,
        })
    }

    fn transfer(&mut self, written: &[u8], to_read: usize) -> io::Result<Option<Vec<u8>>> {
        let device = Path::new(self.config.backing.device().ok_or(io::ErrorKind::NotFound)?);
        let mut controller =
            self.controller.take().map_or_else(|| Controller::open(&self.config, device), Ok)?;
        let read = controller.transfer(self.address, written, to_read)?;
        self.controller = Some(controller);
        Ok(read)
    }

    /// Gives up a virtual bus's socket between cycles, since it takes only a few clients at once.
    pub fn end_cycle(&mut self) {
        self.controller.take_if(|controller| matches!(controller, Controller::Socket(_)));
    }

    /// Returns the worst that became of any write.
    pub fn write(&mut self, writes: &[TransferData]) -> Outcome {
        let pause = self.poll.iter().map(|step| step.pause).min_by_key(|pause| (pause.is_zero(), *pause));
        // Nothing on SPI shows that anyone was listening.
        let taken = if self.config.bus.kind == BusKind::I2c { Outcome::Acknowledged } else { Outcome::Sent };
        writes.iter().fold(taken, |worst, written| {
            let is_taken = (0..WRITE_ATTEMPTS).any(|_| matches!(self.transfer(written, 0), Ok(Some(_))));
            // A unit that needs time between the steps of a poll needs it between commands.
            std::thread::sleep(pause.unwrap_or_default());
            if is_taken { worst } else { Outcome::Unanswered }
        })
    }

    pub fn poll(&mut self) -> Option<TransferData> {
        let mut answer = TransferData::new();
        for step in self.poll.clone() {
            answer.extend_from_slice(&self.transfer(&step.written, step.to_read).ok()??).ok()?;
            std::thread::sleep(step.pause);
        }
        Some(answer)
    }
}
