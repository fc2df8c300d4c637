//! Tachometer lines on hardware PWM. The control thread sets them, since that goes through files in sysfs.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{Layout, PortId, Role};
use flatbridge_files::text::warn;
use flatbridge_runtime::ports::Options;
use flatbridge_runtime::ports::tachometer::Tachometer;
use flatbridge_runtime::run_folder::RunFolder;

use super::open::cannot_open;
use crate::cli::Failure;
use crate::config::Settings;
use crate::control::Link;

const INTERVAL: Duration = Duration::from_millis(20);

pub fn open(settings: &Settings, folder: &RunFolder) -> Result<Vec<(PortId, Tachometer)>, Failure> {
    let mut opened = Vec::new();
    for (index, port) in settings.ports.entries() {
        if let (Options::Tachometer { .. }, Some(device)) = (&port.options, port.backing.device()) {
            opened
                .push((index, Tachometer::open(device).map_err(|error| cannot_open(port, folder, &error))?));
        }
    }
    Ok(opened)
}

pub async fn follow(layout: Arc<Layout>, link: Link, mut tachometers: Vec<(PortId, Tachometer)>) {
    let mut has_warned = false;
    while !tachometers.is_empty()
        && let Ok(seen) = link.observe().await
    {
        for (port, tachometer) in &mut tachometers {
            let layout = &layout.ports[*port];
            if let Role::Tachometer { frequency, .. } = layout.role
                && let Err(error) = tachometer.show(seen.view.truth[frequency.0])
                && !std::mem::replace(&mut has_warned, true)
            {
                warn(&format!("warning: port `{}` did not take its frequency: {error}", layout.name));
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
