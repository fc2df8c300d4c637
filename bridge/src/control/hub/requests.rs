//! What can be asked of the real-time thread.

use std::sync::atomic::Ordering;

use flatbridge_engine::{
    Command, Engine, EngineSnapshot, PAGES_AT_ONCE, ShadowReport, SnapshotBuffer, UnitId,
};
use flatbridge_record::{Checkpoint, Page, TimingReport};
use flatbridge_runtime::realtime::link::{Observation, Request, Response};
use flatbridge_runtime::realtime::probe::Probe;
use flatbridge_runtime::realtime::{TimeCommand, Timing};
use tokio::sync::MutexGuard;

use super::Hub;
use crate::control::{ShellError, explain};

impl Hub {
    pub async fn order(&self, order: Command) -> Result<u32, ShellError> {
        match self.ask(Request::Command(order)).await? {
            Response::Executed(outcome) => {
                outcome.map_err(|error| ShellError::failed(explain(&self.layout, error)))
            }
            _ => Err(ShellError::Stopped),
        }
    }

    pub async fn changed_pages(&self) -> Result<Vec<Page>, ShellError> {
        match self.ask(Request::Pages(Vec::with_capacity(PAGES_AT_ONCE))).await? {
            Response::Pages(pages) => Ok(pages),
            _ => Err(ShellError::Stopped),
        }
    }

    pub async fn steer(&self, order: TimeCommand) -> Result<(), ShellError> {
        self.ask(Request::Time(order)).await.map(drop)
    }

    pub async fn observe(&self) -> Result<Box<Observation>, ShellError> {
        match self.ask(Request::Observe(Observation::new(&self.layout))).await? {
            Response::Observed(observation) => Ok(observation),
            _ => Err(ShellError::Stopped),
        }
    }

    async fn fetch_timing(&self) -> Result<MutexGuard<'_, [Timing; 2]>, ShellError> {
        let mut totals = self.timing.lock().await;
        if let Response::Timing(recent) = self.ask(Request::TradeTiming(Box::default())).await? {
            totals.iter_mut().for_each(|total| total.absorb(&recent));
        }
        Ok(totals)
    }

    /// The figures since the start or the last reset.
    pub async fn timing(&self, reset: bool) -> Result<Timing, ShellError> {
        let total = &mut self.fetch_timing().await?[0];
        Ok(if reset { std::mem::take(total) } else { total.clone() })
    }

    /// The whole run against its budget. A reset changes nothing here.
    pub async fn judge_timing(&self) -> Result<TimingReport, ShellError> {
        Ok(self.settings.budget.judge(&self.fetch_timing().await?[1]))
    }

    pub async fn arm(&self, probe: Box<Probe>) -> Result<(), ShellError> {
        self.ask(Request::Arm { probe, is_hurried: !self.settings.needs_real_time() }).await.map(drop)
    }

    pub async fn recall(&self, probe: u32) -> Result<(), ShellError> {
        self.ask(Request::Recall(probe)).await.map(drop)
    }

    pub async fn capture(&self) -> Result<EngineSnapshot, ShellError> {
        let mut room = SnapshotBuffer::new(&self.layout);
        loop {
            let Response::Captured { capture, is_done } = self.ask(Request::Capture(room)).await? else {
                return Err(ShellError::Stopped);
            };
            room = capture;
            if let Some(snapshot) = is_done.then(|| room.take()).flatten() {
                return Ok(snapshot);
            }
        }
    }

    /// `engine` has taken on `checkpoint` already.
    pub async fn restore(&self, engine: Engine, checkpoint: Checkpoint) -> Result<(), ShellError> {
        let serial = self.restores.fetch_add(1, Ordering::Relaxed);
        self.journal.rename_faults(checkpoint.faults.clone());
        if let Some(recorder) = &self.recorder {
            recorder.expect_restore(serial, checkpoint);
        }
        match self.ask(Request::Restore(Box::new(engine), serial)).await? {
            Response::Replaced(_former) => Ok(()),
            _ => Err(ShellError::Stopped),
        }
    }

    pub async fn shadow_report(&self, unit: UnitId) -> Result<Box<ShadowReport>, ShellError> {
        match self.ask(Request::Shadow(unit, Box::default())).await? {
            Response::Shadow(report) => Ok(report),
            _ => Err(ShellError::Stopped),
        }
    }
}
