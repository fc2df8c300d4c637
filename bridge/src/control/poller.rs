//! Real units on SPI and I2C: passing the flight computer's writes on, and reading them in turn.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flatbridge_engine::{Command, TransferData, UnitId};
use flatbridge_files::text::warn;
use flatbridge_models::PollStep;
use flatbridge_runtime::ports::{Controller, PortConfig};
use tokio::sync::mpsc;

use super::{BenchInfo, Link};

const WRITE_ATTEMPTS: usize = 3;

struct Bus {
    unit: String,
    /// Whether the last write failed. Only the first failure in a row gets a warning.
    has_warned: bool,
    config: PortConfig,
    address: u8,
    poll: Vec<PollStep>,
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

    /// Passes the writes on, and then polls if that is wanted.
    fn cycle(&mut self, writes: &[TransferData], polls: bool) -> Option<TransferData> {
        let pause = self.poll.iter().map(|step| step.pause).min_by_key(|pause| (pause.is_zero(), *pause));
        for written in writes {
            let is_taken = (0..WRITE_ATTEMPTS).any(|_| matches!(self.transfer(written, 0), Ok(Some(_))));
            if !std::mem::replace(&mut self.has_warned, !is_taken) && !is_taken {
                warn(&format!(
                    "warning: the real {} did not take a write, and may still be running",
                    self.unit
                ));
            }
            // A unit that needs time between the steps of a poll needs it between commands.
            std::thread::sleep(pause.unwrap_or_default());
        }
        let mut answer = TransferData::new();
        for step in self.poll.clone().into_iter().filter(|_| polls) {
            answer.extend_from_slice(&self.transfer(&step.written, step.to_read).ok()??).ok()?;
            std::thread::sleep(step.pause);
        }
        Some(answer)
    }
}

/// Serves one real unit for as long as the bench runs. It uses the bus only while the port is active, and polls only
/// while the unit is real. Returns at once for a unit that cannot be polled.
pub async fn poll_real_unit(
    info: Arc<BenchInfo>,
    link: Link,
    unit: UnitId,
    mut writes: mpsc::Receiver<TransferData>,
) -> Option<()> {
    let layout = &info.layout.units[unit];
    let (real, connection) = (layout.real.as_ref()?, layout.links.first()?);
    let port = real.port?;
    let mut bus = Bus {
        unit: layout.name.clone(),
        has_warned: false,
        config: info.settings.ports[port].clone(),
        address: connection.address? as u8,
        poll: Some(connection.poll.clone()).filter(|poll| !poll.is_empty())?,
        controller: None,
    };
    let mut is_active = false;
    while let Ok(seen) = link.observe().await {
        is_active = seen.view.truth[info.layout.ports[port].active.0] != 0.0;
        let (polls, pending) = (seen.view.units[unit].mode.is_real(), take_all(&mut writes));
        if is_active && (polls || !pending.is_empty()) {
            let answer;
            (answer, bus) =
                tokio::task::spawn_blocking(move || (bus.cycle(&pending, polls), bus)).await.ok()?;
            if polls {
                link.execute(Command::Polled { unit, answer }).await.ok();
            }
        }
        tokio::select! {
            () = tokio::time::sleep(real.poll_period) => {}
            () = link.closed() => {}
        }
    }
    // The loop queues the unit's safe command as it ends, so the queue is emptied once more.
    let pending = take_all(&mut writes);
    tokio::task::spawn_blocking(move || is_active.then(|| bus.cycle(&pending, false))).await.ok().map(drop)
}

fn take_all(writes: &mut mpsc::Receiver<TransferData>) -> Vec<TransferData> {
    std::iter::from_fn(|| writes.try_recv().ok()).collect()
}
