//! The reports that `top` and the metrics are made from.

use super::events::EventEntry;
use super::status::{Status, status};
use super::timing::TimingFigures;
use super::{ByName, Hub, PortEntry, ShellError, UnitEntry, inventory};

pub struct Overview {
    pub status: Status,
    pub units: ByName<UnitEntry>,
    pub ports: ByName<PortEntry>,
    pub timing: TimingFigures,
    pub events: Vec<EventEntry>,
    /// Each signal's true value, by its id.
    pub truth: Vec<f64>,
}

impl Overview {
    pub async fn of(hub: &Hub) -> Result<Self, ShellError> {
        let (status, seen) = (hub.status().await?, hub.boards.observe().await?);
        Ok(Self {
            status,
            units: inventory::units(&hub.info.layout, &seen),
            ports: inventory::ports(&hub.info, &seen),
            timing: hub.timing.figures(&hub.info, false).await?,
            events: hub.log.events(),
            truth: seen.view.truth,
        })
    }
}

impl Hub {
    pub(super) async fn status(&self) -> Result<Status, ShellError> {
        status(&self.info, (&self.link, &self.boards), &self.timing, &self.faults, self.log.recorder()).await
    }
}
