//! `swap`, and the file that keeps the units' modes across a restart.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{Command, Layout, Mode, RealSide, UnitId, View};
use flatbridge_files::text::{headed_table, warn};
use flatbridge_models::SignalKind;
use flatbridge_models::suggest::advice;
use flatbridge_record::StoredModes;
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};

use super::inventory::mode_name;
use super::signals::shown;
use super::{ByName, Link, Report, ShellError};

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
}

#[derive(Serialize)]
#[serde(untagged)]
enum Progress {
    /// Time stands still, so the swap cannot end yet.
    Pending { pending: bool },
    Done {
        differences: ByName<Difference>,
        confirmed: bool,
        #[serde(skip)]
        caution: Option<Caution>,
    },
}

/// What the operator must know about the real unit after a swap.
#[derive(Clone, Copy)]
enum Caution {
    /// It has taken over without `sync`.
    Unsynced { was_heard: bool },
    /// It has been swapped out, but the bridge can neither isolate it nor switch it off.
    StillOnBus,
}

#[derive(Serialize)]
struct Difference {
    model: String,
    real: String,
}

impl Report for SwapReport {
    fn text(&self) -> String {
        let (unit, mode) = (&self.unit, self.mode.name());
        let mut text = format!("{unit}: {} -> {mode}", self.from.name());
        let Progress::Done { differences, confirmed, caution } = &self.progress else {
            return text + ", once time moves on";
        };
        if !confirmed {
            text += "\nWARNING: the real unit did not answer its safe command, and may still be running.";
        }
        let hint = format!("To command it into the model's state, swap with: swap {unit} {mode} sync");
        text + &match caution {
            None => String::new(),
            Some(Caution::StillOnBus) => {
                "\nThe bridge cannot switch the real unit off: take it off the bus yourself.".into()
            }
            Some(Caution::Unsynced { was_heard: false }) => {
                format!("\nThe real unit has not been heard yet, so its state may be anything.\n{hint}")
            }
            Some(Caution::Unsynced { .. }) if differences.0.is_empty() => {
                "\nWhen it was last heard, the real unit was as its model is.".into()
            }
            Some(Caution::Unsynced { .. }) => {
                let rows = differences
                    .iter()
                    .map(|(name, values)| [name.into(), values.model.clone(), values.real.clone()]);
                format!("\n{}\n{hint}", headed_table(["DIFFERS", "MODEL", "REAL, AS LAST HEARD"], rows))
            }
        }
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
        let (unit, real) = find_unit(&self.layout, name)?;
        let name = self.layout.units[unit].name.clone();
        let _guard = self.lock().await;
        let before = self.settled(unit).await?;
        let from = before.units[unit].mode;
        // Stored first: a bridge that dies in mid-swap must come back silent, and not talk over the real unit.
        if to.is_real() {
            self.store_modes(&before, Some((unit, to)))?;
        }
        let result = self.link.execute(Command::Swap { unit, to, sync }).await;
        let after = self.settled(unit).await?;
        if result.is_ok() && after.units[unit].is_swapping {
            return Ok(SwapReport {
                unit: name,
                from,
                mode: to,
                progress: Progress::Pending { pending: true },
            });
        }
        self.store_modes(&after, None)?;
        result?;

        let confirmed = !after.units[unit].is_unconfirmed || !(sync || from.is_real());
        if sync && !confirmed {
            return Err(ShellError::failed(format!(
                "`{name}` is {} now, but the real unit did not answer the commands of `sync`",
                to.name()
            )));
        }
        let (differences, caution) = if to.is_real() && !from.is_real() && !sync {
            let was_heard =
                self.layout.units[unit].signals().any(|signal| before.observed[signal.0].is_some());
            (differences(&self.layout, &before, unit), Some(Caution::Unsynced { was_heard }))
        } else {
            let is_still_on_bus =
                from.is_real() && !to.is_real() && real.port.is_none() && real.power.is_none();
            (ByName(Vec::new()), is_still_on_bus.then_some(Caution::StillOnBus))
        };
        let progress = Progress::Done { differences, confirmed, caution };
        Ok(SwapReport { unit: name, from, mode: after.units[unit].mode, progress })
    }

    /// Waits for a unit's swap to end, unless time is standing still.
    async fn settled(&self, unit: UnitId) -> Result<View, ShellError> {
        loop {
            let seen = self.link.observe().await?;
            if !seen.view.units[unit].is_swapping || seen.pace.is_standing() {
                return Ok(seen.view);
            }
            tokio::time::sleep(SETTLING_POLL).await;
        }
    }

    /// Stores the modes after a swap that no command waits for: a failover, or one begun while time stood still.
    pub fn on_swapped(self: &Arc<Self>) {
        if self.swapping.try_lock().is_err() {
            return;
        }
        let swaps = self.clone();
        tokio::spawn(async move {
            let _guard = swaps.lock().await;
            if let Err(error) = swaps.store_current_modes().await {
                warn(&format!("warning: {error}"));
            }
        });
    }

    /// The caller must hold [`Self::lock`].
    pub async fn store_current_modes(&self) -> Result<(), ShellError> {
        self.store_modes(&self.link.observe().await?.view, None)
    }

    /// Stores the modes in `view`, with one of them changed if `change` is given.
    fn store_modes(&self, view: &View, change: Option<(UnitId, Mode)>) -> Result<(), ShellError> {
        let Some(stored) = &self.stored_modes else { return Ok(()) };
        let modes = view.units.entries().map(|(unit, status)| {
            change.filter(|change| change.0 == unit).map_or(status.mode, |change| change.1)
        });
        stored.store(&self.layout, modes).map_err(|error| {
            ShellError::failed(format!("cannot store the modes in {}: {error}", stored.path.display()))
        })
    }
}

/// The signals in which the real unit, when it was last heard, differed from its model.
fn differences(layout: &Layout, view: &View, unit: UnitId) -> ByName<Difference> {
    let differing = layout.units[unit].signals().filter_map(|id| {
        let (spec, model, real) = (&layout.signals[id.0], view.truth[id.0], view.observed[id.0]?);
        let differs = match spec.kind {
            SignalKind::Real => {
                spec.settable.is_some() && (model - real).abs() > 0.01 * model.abs().max(real.abs()) + 1e-9
            }
            SignalKind::Integer => false,
            _ => model != real,
        };
        differs
            .then(|| (spec.name.clone(), Difference { model: shown(spec, model), real: shown(spec, real) }))
    });
    differing.collect()
}
