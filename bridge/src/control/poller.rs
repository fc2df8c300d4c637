//! Real units on SPI and I2C: passing the flight computer's writes on, and reading them in turn.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use tokio::sync::mpsc;

use super::Handle;
use crate::config::PortConfig;
use crate::engine::{Order, Transferred};
use crate::ports::Controller;

struct Bus {
    config: PortConfig,
    address: u8,
    poll: (Vec<u8>, usize),
    /// Opened when it is first needed, and again after an error.
    controller: Option<Controller>,
}

impl Bus {
    fn transfer(&mut self, written: &[u8], to_read: usize) -> io::Result<Option<Vec<u8>>> {
        let device = PathBuf::from(self.config.backing.device().ok_or(io::ErrorKind::NotFound)?);
        let mut controller =
            self.controller.take().map_or_else(|| Controller::open(&self.config, &device), Ok)?;
        let read = controller.transfer(self.address, written, to_read)?;
        self.controller = Some(controller);
        Ok(read)
    }

    fn cycle(&mut self, writes: &[Transferred]) -> Option<Transferred> {
        writes.iter().for_each(|written| drop(self.transfer(written, 0)));
        let (written, to_read) = self.poll.clone();
        self.transfer(&written, to_read).ok()??[..].try_into().ok()
    }
}

/// Runs for as long as the bench does, and touches the bus only while the unit is real and the port active.
pub async fn poll_real_unit(
    bench: Handle,
    unit: usize,
    mut writes: mpsc::Receiver<Transferred>,
) -> Option<()> {
    let layout = &bench.layout.units[unit];
    let (real, link) = (layout.real.as_ref()?, layout.links.first()?);
    let port = real.port?;
    let mut bus = Bus {
        config: bench.settings.ports[port].clone(),
        address: link.address? as u8,
        poll: link.poll.clone()?,
        controller: None,
    };
    while !bench.shared.stop.load(Ordering::Acquire) {
        tokio::time::sleep(real.poll_period).await;
        let view = bench.observe().await.ok()?.view;
        let pending: Vec<_> = std::iter::from_fn(|| writes.try_recv().ok()).collect();
        if view.units[unit].mode.is_real() && view.truth[bench.layout.ports[port].active.0] != 0.0 {
            let answer;
            (answer, bus) = tokio::task::spawn_blocking(move || (bus.cycle(&pending), bus)).await.ok()?;
            bench.order(Order::Polled { unit, answer }).await.ok()?;
        }
    }
    None
}
