//! Real units on SPI and I2C: passing the flight computer's writes on, and reading them in turn.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{Command, Outcome, TransferData, UnitId};
use flatbridge_files::text::warn;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::{BenchInfo, Link, PolledUnit};

/// With a longer poll period than this, a write starts a cycle at once.
const PROMPT: Duration = Duration::from_millis(100);

/// Serves one real unit for as long as the bench runs. It uses the bus only while the port is active, and polls only
/// while the unit is real or has a command to confirm. Returns at once for a unit that cannot be polled.
pub async fn poll_real_unit(
    info: Arc<BenchInfo>,
    link: Link,
    unit: UnitId,
    mut writes: mpsc::Receiver<TransferData>,
) -> Option<()> {
    let (name, real) = (&info.layout.units[unit].name, info.layout.units[unit].real.as_ref()?);
    let mut bus = PolledUnit::new(&info.settings, &info.layout, unit)?;
    // The writes of a command of our own may come a cycle before the status that says whose they are.
    let (mut is_active, mut last_delivery, mut early) = (false, Outcome::NotSent, None);
    while let Ok(seen) = link.observe().await {
        is_active = seen.view.truth[info.layout.ports[real.port?].active.0] != 0.0;
        let (status, pending) = (seen.view.units[unit], take_all(early.take(), &mut writes));
        let (has_writes, polls) = (!pending.is_empty(), status.mode.is_real() || status.is_commanded);
        let (mut delivery, mut answer) = (Outcome::NotSent, None);
        if is_active && (polls || has_writes) {
            let cycle = move || (bus.write(&pending), polls.then(|| bus.poll()).flatten(), bus);
            (delivery, answer, bus) = spawn_blocking(cycle).await.ok()?;
            bus.end_cycle();
        }
        if has_writes {
            if delivery == Outcome::Unanswered && last_delivery != delivery && !status.is_commanded {
                warn(&format!("warning: the real {name} did not take a write"));
            }
            last_delivery = delivery;
        }
        if status.is_commanded {
            link.execute(Command::Delivered { unit, delivery: last_delivery, answer: answer.clone() })
                .await
                .ok();
        }
        if is_active && status.mode.is_real() {
            link.execute(Command::Polled { unit, answer }).await.ok();
        }
        tokio::select! {
            () = tokio::time::sleep(real.poll_period) => {}
            // A safe command must not wait for a slow poll.
            Some(write) = writes.recv(), if real.poll_period > PROMPT => early = Some(write),
            () = link.closed() => {}
        }
    }
    // If the loop gave up waiting for the safe command, it is still worth sending.
    let pending = take_all(early.take(), &mut writes);
    spawn_blocking(move || is_active.then(|| bus.write(&pending))).await.ok().map(drop)
}

fn take_all(first: Option<TransferData>, writes: &mut mpsc::Receiver<TransferData>) -> Vec<TransferData> {
    first.into_iter().chain(std::iter::from_fn(|| writes.try_recv().ok())).collect()
}
