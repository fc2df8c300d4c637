//! `swap`, and the file that keeps the units' modes across a restart.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{Command, Layout, Mode, PerUnit, RealSide, UnitId, UnitStatus, View};
use flatbridge_files::text::warn;
use flatbridge_models::suggest::advice;
use flatbridge_record::{StoredModes, StoredUnit, describe_outcome};
use flatbridge_runtime::realtime::link::Observation;
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};

use super::handover_notes::HandoverNotes;
use super::inventory::mode_name;
use super::{Link, Report, ShellError};

const SETTLING_POLL: Duration = Duration::from_millis(1);

pub struct Swaps {
    layout: Arc<Layout>,
    link: Link,
    /// `None` if this bench keeps nothing in files.
    stored_modes: Option<StoredModes>,
    /// Held for the length of a swap, so that the stored modes stay in step with the engine.
    swapping: Mutex<()>,
}

#[derive(Serialize)]
pub struct SwapReport {
    unit: String,
    #[serde(serialize_with = "mode_name")]
    from: Mode,
    #[serde(serialize_with = "mode_name")]
    mode: Mode,
    #[serde(flatten)]
    progress: Progress,
    /// Why the new mode will not survive a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Progress {
    /// Time stands still, so the swap cannot end yet.
    Pending {
        pending: bool,
    },
    Done(HandoverNotes),
}

impl Report for SwapReport {
    fn text(&self) -> String {
        let headline = format!("{}: {} -> {}", self.unit, self.from.name(), self.mode.name());
        let mut lines = match &self.progress {
            Progress::Pending { .. } => vec![headline + ", once time moves on"],
            Progress::Done(notes) => [&[headline], &notes.lines[..]].concat(),
        };
        lines.extend(self.warning.iter().map(|warning| format!("WARNING: {warning}")));
        lines.join("\n")
    }
}

pub fn find_unit<'a>(layout: &'a Layout, name: &str) -> Result<(UnitId, &'a RealSide), ShellError> {
    layout.find_unit(name).and_then(|unit| Some((unit, layout.units[unit].real.as_ref()?))).ok_or_else(|| {
        let on_a_bus = layout.units.iter().filter(|unit| unit.real.is_some()).map(|unit| unit.name.as_str());
        ShellError::failed(format!("there is no unit `{name}` on a bus; {}", advice(name, on_a_bus)))
    })
}

impl Swaps {
    pub fn new(layout: Arc<Layout>, link: Link, stored_modes: Option<StoredModes>) -> Self {
        Self { layout, link, stored_modes, swapping: Mutex::default() }
    }

    /// No `swap` command runs while the guard is held.
    pub async fn lock(&self) -> MutexGuard<'_, ()> {
        self.swapping.lock().await
    }

    pub async fn swap(&self, name: &str, to: Mode, sync: bool) -> Result<SwapReport, ShellError> {
        let (unit, _) = find_unit(&self.layout, name)?;
        let name = self.layout.units[unit].name.clone();
        let _guard = self.lock().await;
        // The flight computer would be kept waiting for a late reply to pass, so the model serves it until then.
        let is_busy = |status: &UnitStatus| status.is_swapping || (to.is_real() && status.expects_late_reply);
        let before = self.wait_while(unit, is_busy).await?.view;
        let from = before.units[unit].mode;
        // Stored first: a bridge that dies in mid-swap must come back silent, and not talk over the real unit.
        if to.is_real() {
            self.store_modes(&before, Some((unit, to)))
                .map_err(|error| ShellError::failed(format!("`{name}` is still {}: {error}", from.name())))?;
        }
        let result = self.link.execute(Command::Swap { unit, to, sync }).await;
        let after = self.wait_while(unit, |status| status.is_swapping).await?;
        let status = after.view.units[unit];
        if result.is_ok() && status.is_swapping {
            let progress = Progress::Pending { pending: true };
            return Ok(SwapReport { unit: name, from, mode: to, progress, warning: None });
        }
        let warning = self.store_modes(&after.view, None).err().map(unstored);
        result?;

        if let Some(outcome) = status.outcome.filter(|outcome| sync && outcome.is_failure()) {
            return Err(ShellError::failed(format!(
                "`{name}` is {} now, but `sync` failed: the real unit {}",
                status.mode.name(),
                describe_outcome(outcome)
            )));
        }
        let progress = Progress::Done(HandoverNotes::new(&self.layout, unit, &before, &after, sync));
        Ok(SwapReport { unit: name, from, mode: status.mode, progress, warning })
    }

    /// Returns at once if time is standing still.
    async fn wait_while(
        &self,
        unit: UnitId,
        is_busy: impl Fn(&UnitStatus) -> bool,
    ) -> Result<Box<Observation>, ShellError> {
        loop {
            let seen = self.link.observe().await?;
            if !is_busy(&seen.view.units[unit]) || seen.pace.is_standing() {
                return Ok(seen);
            }
            tokio::time::sleep(SETTLING_POLL).await;
        }
    }

    /// Stores the modes after a swap that no command waits for: a failover, or one begun while time stood still.
    pub fn on_swapped(self: &Arc<Self>, unit: UnitId) {
        if self.swapping.try_lock().is_err() {
            return;
        }
        let swaps = self.clone();
        tokio::spawn(async move {
            let _guard = swaps.lock().await;
            let mut warning = swaps.store_current_modes().await;
            // Whether a unit is still live is known only once its safe command is done.
            if swaps.wait_while(unit, |status| status.is_swapping).await.is_ok() {
                warning = swaps.store_current_modes().await;
            }
            warning.inspect(|warning| warn(&format!("warning: {warning}")));
        });
    }

    /// Stores how the units stand once the loop has ended.
    pub async fn store_final_modes(&self, units: &PerUnit<StoredUnit>) {
        let _guard = self.lock().await;
        if let Some(stored) = &self.stored_modes
            && let Err(error) = stored.store(&self.layout, units)
        {
            warn(&format!("warning: cannot store the modes in {}: {error}", stored.path.display()));
        }
    }

    /// Returns a warning if it fails. The caller must hold [`Self::lock`].
    pub async fn store_current_modes(&self) -> Option<String> {
        self.store_modes(&self.link.observe().await.ok()?.view, None).err().map(unstored)
    }

    /// Stores the modes in `view`, with one of them changed if `change` is given.
    fn store_modes(&self, view: &View, change: Option<(UnitId, Mode)>) -> Result<(), ShellError> {
        let Some(stored) = &self.stored_modes else { return Ok(()) };
        let mut statuses = view.units.clone();
        if let Some((unit, mode)) = change {
            statuses[unit].mode = mode;
        }
        stored.store(&self.layout, &StoredUnit::all(&self.layout, &statuses)).map_err(|error| {
            ShellError::failed(format!("cannot store the modes in {}: {error}", stored.path.display()))
        })
    }
}

fn unstored(error: ShellError) -> String {
    format!("{error}. The change has taken effect, but a restart would not keep it.")
}
