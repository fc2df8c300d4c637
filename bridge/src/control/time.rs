//! `pause`, `resume`, `step` and `speed`.

use std::time::Duration;

use flatbridge_files::text::number;
use flatbridge_runtime::realtime::{PaceStatus, Speed, TimeCommand};
use serde_json::{Value, json};

use super::{Handle, Reply, ShellError};
use crate::config::Settings;

const STEP_POLL: Duration = Duration::from_millis(1);

/// Why this bench should keep to the wall clock, if it should.
pub fn hardware_objection(settings: &Settings) -> Option<String> {
    settings.real_ports().map(|names| {
        format!("real hardware cannot pause or change speed, and these ports are real: {names}; add --force to do it anyway")
    })
}

/// Pauses the bench if a step's client leaves before the step is over.
struct Brake(Option<Handle>);

impl Drop for Brake {
    fn drop(&mut self) {
        if let Some(bench) = self.0.take() {
            tokio::spawn(async move { bench.steer(TimeCommand::Pause).await });
        }
    }
}

pub async fn steer(bench: &Handle, mut order: TimeCommand, is_forced: bool) -> Result<Reply, ShellError> {
    let error = hardware_objection(&bench.settings);
    if let TimeCommand::Step { is_hurried, .. } = &mut order {
        // A real wire could not take the burst, nor a host that time does not wait for.
        *is_hurried = !bench.settings.needs_real_time();
    }
    let is_harmless = matches!(order, TimeCommand::Resume | TimeCommand::Speed(Speed::REAL_TIME));
    if let Some(error) = error.filter(|_| !is_harmless && !is_forced) {
        return Err(ShellError::failed(error));
    }
    let mut brake = Brake(matches!(order, TimeCommand::Step { .. }).then(|| bench.clone()));
    bench.steer(order).await?;
    loop {
        let seen = bench.observe().await?;
        if !seen.motion.is_stepping || matches!(order, TimeCommand::Speed(_)) {
            brake.0.take();
            let (time, ticks) = (seen.view.now.seconds(), seen.view.ticks);
            let data = json!({
                "time": time, "ticks": ticks, "paused": seen.motion.is_paused, "speed": speed_value(seen.motion.speed),
            });
            return Ok(Reply::new(
                format!("{time:.3} s, tick {ticks}: {}", describe(&bench.settings, &seen.motion)),
                data,
            ));
        }
        tokio::time::sleep(STEP_POLL).await;
    }
}

/// Waits out the rest of the tick on which a probe stops the bench.
pub async fn come_to_rest(bench: &Handle) -> Result<(), ShellError> {
    let began = bench.observe().await?;
    let mut seen = (began.motion, began.view.ticks);
    while seen.0.is_stepping && seen.1 <= began.view.ticks + 1 {
        tokio::time::sleep(STEP_POLL).await;
        seen = bench.observe().await.map(|seen| (seen.motion, seen.view.ticks))?;
    }
    Ok(())
}

pub fn speed_value(speed: Speed) -> Value {
    if let Speed::Times(factor) = speed { factor.into() } else { "max".into() }
}

pub fn describe(settings: &Settings, motion: &PaceStatus) -> String {
    let pace = match motion.speed {
        _ if motion.is_paused => "paused".into(),
        _ if motion.is_stepping => "stepping".into(),
        Speed::REAL_TIME => "real time".into(),
        Speed::Times(factor) => format!("{} x real time", number(factor)),
        Speed::Max => "as fast as it can".into(),
    };
    match (settings.lockstep, motion.waiting_for) {
        (None, _) => pace,
        (Some(_), None) => format!("{pace}, in lockstep"),
        (Some(_), Some(partner)) => format!("{pace}, in lockstep, waiting for {}", partner.name()),
    }
}
