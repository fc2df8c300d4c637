//! The parts of a running bench that live on the control thread, and how they are wired together.
//!
//! Each part keeps its state private and holds only the other parts that it uses. A command is given the parts that
//! it needs, and never the hub.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use flatbridge_engine::{Layout, PerUnit};
use flatbridge_record::sync::lock;
use flatbridge_record::{BenchSources, StoredModes, StoredUnit};
use flatbridge_runtime::realtime::history::History;
use flatbridge_runtime::realtime::link::ControlEnd;
use flatbridge_runtime::realtime::{Grants, Timing};

use super::checkpoints::Checkpoints;
use super::checks::Checks;
use super::events::EventLog;
use super::faults::Faults;
use super::link::Link;
use super::relay::{Relay, RelayTask};
use super::reload::Reloader;
use super::send::Sender;
use super::swap::Swaps;
use super::testbed::Boards;
use super::timing::TimingTotals;
use super::verdict::RunJudge;
use crate::config::Settings;
use crate::programs::Programs;
use crate::testbed::Outgoing;

/// A running bench, as the servers and the command line hold it.
pub type Handle = Arc<Hub>;

/// What does not change while a bench runs, but for `loaded` and `programs`.
pub struct BenchInfo {
    pub settings: Settings,
    pub layout: Arc<Layout>,
    pub grants: Grants,
    pub ports_folder: PathBuf,
    /// Where checkpoints go.
    pub state_folder: PathBuf,
    pub loaded: Mutex<Arc<Loaded>>,
    pub programs: Programs,
    pub history: Option<Arc<History>>,
}

/// The bench as the latest `tune` or `reload` has left it. Its names and numbers are those that it started with.
pub struct Loaded {
    pub layout: Arc<Layout>,
    pub sources: BenchSources,
}

impl BenchInfo {
    pub fn loaded(&self) -> Arc<Loaded> {
        lock(&self.loaded).clone()
    }

    pub(super) fn replace_loaded(&self, loaded: Loaded) {
        *lock(&self.loaded) = Arc::new(loaded);
    }
}

pub struct Hub {
    pub info: Arc<BenchInfo>,
    pub link: Link,
    pub log: Arc<EventLog>,
    pub boards: Arc<Boards>,
    pub timing: Arc<TimingTotals>,
    pub checks: Arc<Checks>,
    pub faults: Arc<Faults>,
    pub judge: RunJudge,
    pub(super) swaps: Arc<Swaps>,
    pub(super) checkpoints: Checkpoints,
    pub(super) sender: Sender,
    pub(super) reloader: Reloader,
    relay: RelayTask,
}

impl Hub {
    pub fn start(
        info: BenchInfo,
        log: EventLog,
        stored_modes: StoredModes,
        rings: ControlEnd,
        network: Option<Outgoing>,
    ) -> io::Result<Handle> {
        let (info, log) = (Arc::new(info), Arc::new(log));
        let (link, link_end) = Link::new(info.layout.clone(), rings.shared.clone());
        let boards = Arc::new(Boards::new(info.clone(), link.clone(), network));
        let timing = Arc::new(TimingTotals::new(link.clone(), boards.clone(), info.settings.budget));
        let checks = Arc::new(Checks::new(info.clone(), link.clone(), timing.clone(), boards.clone()));
        let faults = Arc::new(Faults::new(info.clone(), link.clone(), log.journal().clone(), boards.clone()));
        let judge = RunJudge::new(info.clone(), boards.clone(), log.clone(), checks.clone(), faults.clone());
        let stored_modes = info.settings.is_persistent.then_some(stored_modes);
        let swaps = Arc::new(Swaps::new(info.layout.clone(), link.clone(), stored_modes));
        let checkpoints =
            Checkpoints::new(info.clone(), link.clone(), log.clone(), swaps.clone(), faults.clone());
        let sender = Sender::new(info.layout.clone(), link.clone());
        let reloader = Reloader::new(info.clone(), link.clone(), log.clone(), swaps.clone());
        if log.recorder().is_some() {
            tokio::spawn(timing.clone().record_periodically(log.clone()));
        }
        let relay = Relay::new(info.clone(), link.clone(), log.clone(), checks.clone(), swaps.clone());
        let relay = relay.spawn(rings, link_end)?;
        Ok(Arc::new(Self {
            info,
            link,
            log,
            boards,
            timing,
            checks,
            faults,
            judge,
            swaps,
            checkpoints,
            sender,
            reloader,
            relay,
        }))
    }

    /// Call this once the loop has ended, with its last timing figures. It waits until the loop's last events, such
    /// as a safe command for a unit on I2C, have been handled.
    pub async fn finish(&self, last: &Timing, units: Option<PerUnit<StoredUnit>>) {
        self.relay.finish().await;
        if let Some(units) = units {
            self.swaps.store_final_modes(&units).await;
        }
        self.timing.record_final(last, &self.log).await;
    }
}
