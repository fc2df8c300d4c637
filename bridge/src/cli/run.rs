//! `flatbridge run`.

use std::path::Path;
use std::time::Duration;

use sd_notify::NotifyState;

use super::Failure;
use crate::bridge::Bridge;
use crate::config::Bench;
use crate::control::Handle;
use crate::text::say;

pub async fn run(bench: Bench, folder: Option<&Path>, limit: Option<Duration>) -> Result<(), Failure> {
    let mut bridge = Bridge::start(bench, folder, limit).await?;
    say(&format!(
        "ready: bench {} in {}",
        bridge.handle.settings.name.replace('\n', " "),
        bridge.folder.path.display()
    ));
    sd_notify::notify(&[NotifyState::Ready]).ok();
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        tokio::spawn(feed_watchdog(bridge.handle.clone(), timeout));
    }
    let outcome = bridge.ended().await;
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    outcome
}

/// Feeds systemd's watchdog only while ticks advance: a live shell on a dead loop is a dead bridge.
async fn feed_watchdog(bench: Handle, timeout: Duration) {
    let mut fed_at_tick = 0;
    while let Ok(seen) = bench.observe().await {
        if std::mem::replace(&mut fed_at_tick, seen.view.ticks) != seen.view.ticks {
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
        }
        tokio::time::sleep(timeout / 4).await;
    }
}
