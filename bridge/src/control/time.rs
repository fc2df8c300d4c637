//! `pause`, `resume`, `step` and `speed`.

use std::time::Duration;

use flatbridge_files::text::number;
use flatbridge_runtime::realtime::{PaceStatus, Partner, Speed, TimeCommand};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Link, Report, ShellError};
use crate::config::Settings;

const STEP_POLL: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
#[error(
    "real hardware cannot pause or change speed, and these ports are real: {ports}; add --force to do it anyway"
)]
pub struct NeedsWallClock {
    ports: String,
}

/// Fails if the bench has real ports.
pub fn check_may_leave_wall_clock(settings: &Settings) -> Result<(), NeedsWallClock> {
    settings.real_ports().map_or(Ok(()), |ports| Err(NeedsWallClock { ports }))
}

/// How bench time moves. In JSON it is `paused`, and `speed` as a factor or "max".
pub struct PaceReport {
    pub status: PaceStatus,
    is_in_lockstep: bool,
}

impl PaceReport {
    pub fn new(settings: &Settings, status: &PaceStatus) -> Self {
        Self { status: *status, is_in_lockstep: settings.lockstep.is_some() }
    }
}

impl Serialize for PaceReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("PaceReport", 2)?;
        fields.serialize_field("paused", &self.status.is_paused)?;
        match self.status.speed {
            Speed::Times(factor) => fields.serialize_field("speed", &factor)?,
            Speed::Max => fields.serialize_field("speed", "max")?,
        }
        fields.end()
    }
}

impl Report for PaceReport {
    fn text(&self) -> String {
        let pace = match self.status.speed {
            _ if self.status.is_paused => "paused".into(),
            _ if self.status.is_stepping => "stepping".into(),
            Speed::REAL_TIME => "real time".into(),
            Speed::Times(factor) => format!("{} x real time", number(factor)),
            Speed::Max => "as fast as it can".into(),
        };
        match self.status.waiting_for {
            Some(Partner::Board) => "waiting for another board".into(),
            _ if !self.is_in_lockstep => pace,
            None => format!("{pace}, in lockstep"),
            Some(partner) => format!("{pace}, in lockstep, waiting for {}", partner.name()),
        }
    }
}

#[derive(Serialize)]
pub struct TimeReport {
    time: f64,
    ticks: u64,
    #[serde(flatten)]
    pace: PaceReport,
}

impl Report for TimeReport {
    fn text(&self) -> String {
        format!("{:.3} s, tick {}: {}", self.time, self.ticks, self.pace.text())
    }
}

/// Pauses the bench if a step's client leaves before the step is over.
struct PauseOnDrop(Option<Link>);

impl Drop for PauseOnDrop {
    fn drop(&mut self) {
        if let Some(link) = self.0.take() {
            tokio::spawn(async move { link.set_pace(TimeCommand::Pause).await });
        }
    }
}

pub async fn set_pace(
    settings: &Settings,
    link: &Link,
    mut command: TimeCommand,
    is_forced: bool,
) -> Result<TimeReport, ShellError> {
    if let TimeCommand::Step { is_hurried, .. } = &mut command {
        // Neither a real wire nor a host outside the lockstep could keep up with steps at full speed.
        *is_hurried = !settings.needs_real_time();
    }
    if !is_forced && !matches!(command, TimeCommand::Resume | TimeCommand::Speed(Speed::REAL_TIME)) {
        check_may_leave_wall_clock(settings).map_err(ShellError::failed)?;
    }
    let mut guard = PauseOnDrop(matches!(command, TimeCommand::Step { .. }).then(|| link.clone()));
    link.set_pace(command).await?;
    loop {
        let seen = link.observe().await?;
        if !seen.pace.is_stepping || matches!(command, TimeCommand::Speed(_)) {
            guard.0.take();
            let pace = PaceReport::new(settings, &seen.pace);
            return Ok(TimeReport { time: seen.view.now.seconds(), ticks: seen.view.ticks, pace });
        }
        tokio::time::sleep(STEP_POLL).await;
    }
}

/// Waits for the end of the tick on which a probe pauses the bench.
pub async fn wait_for_pause(link: &Link) -> Result<(), ShellError> {
    let mut seen = link.observe().await?;
    let last_tick = seen.view.ticks + 1;
    while seen.pace.is_stepping && seen.view.ticks <= last_tick {
        tokio::time::sleep(STEP_POLL).await;
        seen = link.observe().await?;
    }
    Ok(())
}
