//! The SPI bus of a front end: its answer plans, the patches that keep them fresh, and the check of each transfer.
//!
//! One commit is on its way at a time. The front end reports where among the transfers it took effect, so the bridge's copy
//! of the store is exact.

mod cache;
mod layout;
mod mirror;
mod transfer;

use std::time::Duration;

use flatbridge_engine::{Engine, Layout, Noise, PortId, UnitId};
use flatbridge_link::plan::Patches;
use flatbridge_link::{Channel, MAX_PAYLOAD_LEN, Miso, SPI_PIECE_LEN, SpiEnd, ToFrontEnd, unweave};
use flatbridge_models::{SignalId, Time};

use self::cache::Cache;
pub use self::layout::{PlanError, StoreLayout};
use self::mirror::Mirror;
use self::transfer::{Finding, Follower};
use super::{Host, Staleness};

/// The plans are worked out again after each transfer that may have changed them, and otherwise at most this often.
const REFRESH_INTERVAL: Duration = Duration::from_micros(500);
const PATCHES_PER_MESSAGE: usize = MAX_PAYLOAD_LEN - 8;
/// The most times that a repeated transfer or byte is run for one message. An honest front end stays far below it.
const MAX_REPEATS: u16 = 2048;

pub struct SpiBus {
    pub port: PortId,
    mode: u8,
    layout: StoreLayout,
    followers: Vec<Follower>,
    /// For each of the layout's areas that is paged.
    caches: Vec<Option<Cache>>,
    mirror: Mirror,
    progress: Progress,
    patches: Patches,
    /// The last message, if it was a whole transfer, and whether that only read.
    previous: Option<(u8, heapless::Vec<u8, { 2 * SPI_PIECE_LEN }>, bool)>,
}

/// What a session begins afresh.
#[derive(Default)]
struct Progress {
    /// How many nodes and plans have been sent.
    set_up: usize,
    miso: Option<Miso>,
    /// The target that is selected.
    selected: Option<usize>,
    changes: u16,
    /// What the last commit said, and what the one on its way says.
    committed: (u16, u8),
    committing: Option<(u16, u8)>,
    refresh_at: Time,
    /// These count the refreshes that left nothing out: those that were begun, and those that the front end has.
    begun: u64,
    refreshed: u64,
}

impl SpiBus {
    /// `busy_line` finds the pin that shows a signal, and whether it is high while that is true.
    pub fn new(
        (port, mode): (PortId, u8),
        store_len: usize,
        engine: &Engine,
        busy_line: impl Fn(SignalId) -> Option<(u8, bool)>,
    ) -> Result<Self, (UnitId, PlanError)> {
        let mut layout = StoreLayout::new(engine, port, store_len)?;
        for target in &mut layout.targets {
            target.plan.busy = target.busy.and_then(&busy_line);
        }
        Ok(Self {
            port,
            mode,
            followers: layout.targets.iter().map(Follower::new).collect(),
            caches: layout.areas.iter().map(|area| area.page_table.map(|_| Cache::new(area))).collect(),
            layout,
            mirror: Mirror::new(),
            progress: Progress::default(),
            patches: Patches::default(),
            previous: None,
        })
    }

    /// The link has broken.
    pub fn end(&mut self, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        self.deselect(true, engine, host, now);
        self.followers.iter_mut().for_each(Follower::reset);
        self.mirror.clear();
        (self.progress, self.previous) = Default::default();
        host.count_stale(self.port, 1, Staleness::Interrupted, now);
    }

    /// Bench time has jumped.
    pub fn jump(&mut self) {
        for follower in &mut self.followers {
            (follower.is_behind, follower.awaited) = (true, self.progress.begun + 1);
        }
        self.progress.refresh_at = Time::ZERO;
    }

    /// The signals of its units that a driver may act on at once. The front end holds a busy line itself.
    pub fn interrupts(&self, layout: &Layout) -> impl Iterator<Item = SignalId> {
        let targets = self.layout.targets.iter();
        targets.flat_map(|target| {
            layout.units[target.endpoint.unit].signals().filter(|&signal| Some(signal) != target.busy)
        })
    }

    /// Returns what [`refreshed`](Self::refreshed) will be once the front end has the models as they are now.
    pub fn ask_for_refresh(&mut self) -> u64 {
        self.progress.refresh_at = Time::ZERO;
        self.progress.begun + 1
    }

    pub fn refreshed(&self) -> u64 {
        self.progress.refreshed
    }

    pub fn update(&mut self, engine: &mut Engine, channel: &mut Channel, now: Time) {
        let StoreLayout { nodes, checks, targets, .. } = &self.layout;
        let nodes = (0..=u8::MAX)
            .zip(&nodes[..checks.len()])
            .map(|(index, &node)| ToFrontEnd::SpiNode { index, node });
        let plans = targets.iter().map(|it| ToFrontEnd::SpiPlan { select: it.select, plan: it.plan });
        if self.progress.miso.is_none() {
            self.progress.set_up +=
                nodes.chain(plans).skip(self.progress.set_up).take_while(|it| channel.send(it)).count();
            if self.progress.set_up < checks.len() + targets.len() {
                return;
            }
        }
        let miso = match engine.spi_state(self.port) {
            (false, _) => Miso::Released,
            (true, None) => Miso::Answering,
            (true, Some(is_high)) => [Miso::StuckLow, Miso::StuckHigh][usize::from(is_high)],
        };
        if self.progress.miso != Some(miso) && channel.send(&ToFrontEnd::SpiPins { mode: self.mode, miso }) {
            self.progress.miso = Some(miso);
        }
        // A model is not asked in the middle of a command that its plan has foreseen the end of.
        let is_in_transfer = self.progress.selected.is_some_and(|index| !targets[index].plan.is_stream);
        let has_room = channel.has_room_for(self.patches.0.capacity() / PATCHES_PER_MESSAGE + 2);
        let Progress { miso, committing, refresh_at, .. } = self.progress;
        if miso.is_some() && committing.is_none() && refresh_at <= now && !is_in_transfer && has_room {
            self.refresh(engine, channel, now);
        }
    }

    fn refresh(&mut self, engine: &mut Engine, channel: &mut Channel, now: Time) {
        let (store, patches, mut fits, mut busy) = (&self.mirror.bytes, &mut self.patches, true, 0);
        patches.0.clear();
        for (area, cache) in self.layout.areas.iter().zip(&mut self.caches) {
            let Some(memory) =
                engine.memory(area.unit, area.memory).filter(|it| it.bytes().len() >= area.size)
            else {
                continue;
            };
            fits = fits
                && match cache {
                    Some(cache) => cache.update(area, memory, store, patches),
                    None => patches.add_difference(
                        area.places.start as u32,
                        &store[area.places.clone()],
                        &memory.bytes()[..area.size],
                    ),
                };
        }
        for (target, follower) in self.layout.targets.iter().zip(&mut self.followers) {
            engine.fill_plan(
                self.port,
                target.endpoint,
                &target.answers,
                &mut follower.fresh,
                (follower.is_behind, Noise::Next),
            );
            let (start, fresh) = (target.plan.start, &mut follower.fresh);
            if let Some([.., place]) = target.plan.prefetch {
                fresh[(place - start) as usize] = store[place as usize];
            }
            // The unit joins the bus only once all else is in place.
            let old = &store[start as usize..][..fresh.len()];
            fits = fits
                && patches.add_difference(start + 1, &old[1..], &fresh[1..])
                && patches.add_difference(start, &old[..1], &fresh[..1]);
            busy |= u8::from(target.busy.is_some_and(|signal| engine.get(signal) != 0.0)) << target.select;
        }
        let commit = if fits {
            (self.progress.changes, busy)
        } else {
            (self.progress.committed.0, self.progress.committed.1 | busy)
        };
        let needs_release = self.layout.targets.iter().any(|target| target.plan.busy.is_some())
            && commit != self.progress.committed;
        self.progress.refresh_at = if fits { now + REFRESH_INTERVAL } else { now };
        self.progress.begun += u64::from(fits);
        if patches.0.is_empty() && !needs_release {
            return self.settle(commit);
        }
        for bytes in patches.0.chunks(PATCHES_PER_MESSAGE) {
            channel.send(&ToFrontEnd::SpiPatches(bytes));
        }
        channel.send(&ToFrontEnd::SpiCommit { changes: commit.0, busy: commit.1 });
        self.progress.committing = Some(commit);
    }

    fn settle(&mut self, commit: (u16, u8)) {
        (self.progress.committed, self.progress.refreshed) = (commit, self.progress.begun);
        for follower in self.followers.iter_mut().filter(|_| commit.0 == self.progress.changes) {
            follower.is_behind &= self.progress.refreshed < follower.awaited;
        }
    }

    pub fn take_commit(&mut self) {
        if let Some(commit) = self.progress.committing.take() {
            self.mirror.commit(&self.patches);
            self.settle(commit);
        }
    }

    pub fn take_piece(
        &mut self,
        (select, woven, run, end): Piece,
        engine: &mut Engine,
        host: &mut dyn Host,
        now: Time,
    ) {
        if let Some(select) = select {
            self.deselect(false, engine, host, now);
            self.progress.selected = self.layout.targets.iter().position(|target| target.select == select);
        }
        let Some(index) = self.progress.selected else { return };
        let (target, follower) = (&self.layout.targets[index], &mut self.followers[index]);
        if select.is_some() {
            follower.select(target, &self.layout.nodes, &mut self.mirror.bytes);
        }
        let bytes = woven.as_chunks().0;
        let run = bytes.last().into_iter().cycle().take(run.min(MAX_REPEATS).into());
        let mut bytes = bytes.iter().chain(run).peekable();
        while let Some(&byte) = bytes.next() {
            if follower.is_full() {
                follower.run(true, (self.port, target, &self.mirror), engine, host);
            }
            let ends_wait = end == SpiEnd::EndsWait && bytes.peek().is_none();
            if let Some((address, table)) =
                follower.take((unweave(byte), ends_wait), target, &self.layout, &mut self.mirror.bytes)
            {
                let area = self.layout.areas.iter().position(|area| area.page_table == Some(table as usize));
                area.and_then(|area| self.caches[area].as_mut())
                    .into_iter()
                    .for_each(|cache| cache.touch(address as usize));
            }
        }
        let only_reads = !follower.machine.has_changed && !target.plan.is_stream && follower.may_repeat;
        self.previous = select.zip(woven.try_into().ok()).map(|(select, woven)| (select, woven, only_reads));
        if target.plan.is_stream {
            self.progress.refresh_at = now;
        }
        match end {
            SpiEnd::GoesOn | SpiEnd::EndsWait if target.plan.is_stream => {
                follower.run(true, (self.port, target, &self.mirror), engine, host)
            }
            SpiEnd::GoesOn | SpiEnd::EndsWait => {}
            SpiEnd::Deselected | SpiEnd::Broken | SpiEnd::Overflow => {
                self.deselect(end == SpiEnd::Deselected, engine, host, now)
            }
        }
    }

    /// A poll that changes nothing is run once for all its repeats, since a driver can send those faster than they could be recorded.
    pub fn take_repeats(&mut self, count: u16, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let Some((select, woven, _)) = self.previous.clone() else { return };
        let (mut runs, mut stale_before) = (0, 0);
        while runs < count.min(MAX_REPEATS) && (runs == 0 || self.previous.as_ref().is_some_and(|it| !it.2)) {
            (runs, stale_before) = (runs + 1, host.health(self.port).stale);
            self.take_piece((Some(select), &woven, 0, SpiEnd::Deselected), engine, host, now);
        }
        let (health, merged) = (host.health(self.port), u64::from(count - runs));
        health.merged += merged;
        if health.stale > stale_before && merged > 0 {
            host.count_stale(self.port, merged, Staleness::Differed { address: select, byte: None }, now);
        }
    }

    fn deselect(&mut self, is_whole: bool, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let Some(index) = self.progress.selected.take() else { return };
        let (target, follower) = (&self.layout.targets[index], &mut self.followers[index]);
        follower.run(false, (self.port, target, &self.mirror), engine, host);
        if std::mem::take(&mut follower.machine.has_changed) {
            (follower.is_behind, self.progress.changes) = (true, self.progress.changes.wrapping_add(1));
        }
        if follower.has_side_effect {
            (follower.is_behind, follower.awaited) = (true, self.progress.begun + 1);
            self.previous.iter_mut().for_each(|(.., only_reads)| *only_reads = false);
        }
        if follower.is_behind || follower.finding != Finding::Right {
            self.progress.refresh_at = now;
        }
        match follower.finding {
            _ if !is_whole => host.count_stale(self.port, 1, Staleness::Broken, now),
            Finding::Stale(byte) => {
                host.count_stale(self.port, 1, Staleness::Differed { address: target.select, byte }, now)
            }
            Finding::Aged => host.health(self.port).aged += 1,
            Finding::Right => {}
        }
    }
}

/// The parts of a [`FromFrontEnd::Spi`](flatbridge_link::FromFrontEnd::Spi).
pub type Piece<'a> = (Option<u8>, &'a [u8], u16, SpiEnd);
