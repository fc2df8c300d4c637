//! What can be asked of the real-time thread.

use std::sync::atomic::Ordering;

use tokio::sync::MutexGuard;

use super::Hub;
use crate::budget::TimingReport;
use crate::control::{Refusal, explain};
use crate::engine::{Capture, Engine, Moment, Order, PAGES_AT_ONCE, ShadowReport};
use crate::memory_files::Page;
use crate::realtime::link::{Answer, Observation, Request};
use crate::realtime::probe::Probe;
use crate::realtime::{TimeOrder, Timing};
use crate::record::Checkpoint;

impl Hub {
    pub async fn order(&self, order: Order) -> Result<u32, Refusal> {
        match self.ask(Request::Order(order)).await? {
            Answer::Obeyed(outcome) => {
                outcome.map_err(|objection| Refusal::failed(explain(&self.layout, objection)))
            }
            _ => Err(Refusal::stopped()),
        }
    }

    pub async fn changed_pages(&self) -> Result<Vec<Page>, Refusal> {
        match self.ask(Request::Pages(Vec::with_capacity(PAGES_AT_ONCE))).await? {
            Answer::Pages(pages) => Ok(pages),
            _ => Err(Refusal::stopped()),
        }
    }

    pub async fn steer(&self, order: TimeOrder) -> Result<(), Refusal> {
        self.ask(Request::Time(order)).await.map(drop)
    }

    pub async fn observe(&self) -> Result<Box<Observation>, Refusal> {
        match self.ask(Request::Observe(Observation::new(&self.layout))).await? {
            Answer::Observed(observation) => Ok(observation),
            _ => Err(Refusal::stopped()),
        }
    }

    async fn fetch_timing(&self) -> Result<MutexGuard<'_, [Timing; 2]>, Refusal> {
        let mut totals = self.timing.lock().await;
        if let Answer::Timing(recent) = self.ask(Request::TradeTiming(Box::default())).await? {
            totals.iter_mut().for_each(|total| total.absorb(&recent));
        }
        Ok(totals)
    }

    /// The figures since the start or the last reset.
    pub async fn timing(&self, reset: bool) -> Result<Timing, Refusal> {
        let total = &mut self.fetch_timing().await?[0];
        Ok(if reset { std::mem::take(total) } else { total.clone() })
    }

    /// The whole run against its budget. A reset changes nothing here.
    pub async fn judge_timing(&self) -> Result<TimingReport, Refusal> {
        Ok(self.settings.budget.judge(&self.fetch_timing().await?[1]))
    }

    pub async fn arm(&self, probe: Box<Probe>) -> Result<(), Refusal> {
        self.ask(Request::Arm { probe, is_hurried: !self.settings.needs_real_time() }).await.map(drop)
    }

    pub async fn recall(&self, probe: u32) -> Result<(), Refusal> {
        self.ask(Request::Recall(probe)).await.map(drop)
    }

    pub async fn capture(&self) -> Result<Moment, Refusal> {
        let mut room = Capture::new(&self.layout);
        loop {
            let Answer::Captured { capture, is_done } = self.ask(Request::Capture(room)).await? else {
                return Err(Refusal::stopped());
            };
            room = capture;
            if let Some(moment) = is_done.then(|| room.take()).flatten() {
                return Ok(moment);
            }
        }
    }

    /// `engine` has taken on `checkpoint` already.
    pub async fn restore(&self, engine: Engine, checkpoint: Checkpoint) -> Result<(), Refusal> {
        let serial = self.restores.fetch_add(1, Ordering::Relaxed);
        self.journal.rename_faults(checkpoint.faults.clone());
        if let Some(recorder) = &self.recorder {
            recorder.expect_restore(serial, checkpoint);
        }
        match self.ask(Request::Restore(Box::new(engine), serial)).await? {
            Answer::Replaced(_former) => Ok(()),
            _ => Err(Refusal::stopped()),
        }
    }

    pub async fn shadow_report(&self, unit: usize) -> Result<Box<ShadowReport>, Refusal> {
        match self.ask(Request::Shadow(unit, Box::default())).await? {
            Answer::Shadow(report) => Ok(report),
            _ => Err(Refusal::stopped()),
        }
    }
}
