//! Copying the whole state out of a running engine, and putting it into a new one.

use flatbridge_models::{Memory, Snapshot, SnapshotError, Time};

use super::{Engine, Layout, UnitId};

/// Few enough that copying them takes no noticeable part of a tick.
pub const PAGES_AT_ONCE: usize = 16;
/// Enough for most benches. A capture that finds it too little is tried again with more.
const INITIAL_CAPACITY: usize = 256 << 10;

/// An engine's whole state at one instant.
#[derive(Clone, Default, PartialEq)]
pub struct EngineSnapshot {
    pub time: Time,
    pub state: Vec<u8>,
    /// In the order of [`Engine::memories`].
    pub memories: Vec<Vec<u8>>,
}

/// Room for a [`EngineSnapshot`], which an engine fills without allocating. Used again, it takes only the pages that differ.
pub struct SnapshotBuffer {
    snapshot: EngineSnapshot,
    /// For each memory, the revision of each page as it was copied.
    revisions: Vec<Vec<u64>>,
    state_length: Option<usize>,
}

impl SnapshotBuffer {
    pub fn new(layout: &Layout) -> Box<Self> {
        let memories = layout.memories.iter().map(|&(size, blank)| vec![blank; size]).collect();
        let mut capture = Box::new(Self {
            snapshot: EngineSnapshot { time: Time::ZERO, state: Vec::new(), memories },
            revisions: layout.memories.iter().map(|&(size, _)| vec![0; size / Memory::PAGE]).collect(),
            state_length: None,
        });
        capture.make_room(INITIAL_CAPACITY + 128 * layout.signals.len());
        capture
    }

    /// Written to here, so that the real-time thread meets no page fault.
    fn make_room(&mut self, bytes: usize) {
        self.snapshot.state.resize(bytes, u8::MAX);
    }

    /// What was captured. If the state did not fit, this makes more room for the next try.
    pub fn take(&mut self) -> Option<EngineSnapshot> {
        let mut copy = None;
        self.lend(|snapshot| {
            copy = Some(snapshot.clone());
            snapshot
        });
        copy
    }

    /// The same with no second copy of the memories. The borrower gives them back as they were.
    pub fn lend(&mut self, borrower: impl FnOnce(EngineSnapshot) -> EngineSnapshot) {
        let Some(length) = self.state_length.take() else {
            return self.make_room(4 * self.snapshot.state.len());
        };
        let EngineSnapshot { time, state, memories } = &mut self.snapshot;
        let lent =
            EngineSnapshot { time: *time, state: state[..length].into(), memories: std::mem::take(memories) };
        *memories = borrower(lent).memories;
    }
}

impl Engine {
    /// Does a bounded part of the copy. Returns false if it must be called again, however much later.
    pub fn capture(&mut self, capture: &mut SnapshotBuffer) -> bool {
        let mut budget = PAGES_AT_ONCE;
        let copies = capture.snapshot.memories.iter_mut().zip(&mut capture.revisions);
        for ((_, memory), (copy, revisions)) in self.memories().zip(copies) {
            let pages = memory.revisions().zip(copy.chunks_mut(Memory::PAGE).zip(revisions));
            for ((revision, bytes), (page, copied)) in pages.filter(|(now, then)| now.0 != *then.1) {
                let Some(left) = budget.checked_sub(1) else { return false };
                page.copy_from_slice(bytes);
                (*copied, budget) = (revision, left);
            }
        }
        capture.snapshot.time = self.now();
        capture.state_length = self.save(&mut capture.snapshot.state).ok();
        true
    }

    /// The state now, for an engine that nothing is waiting for.
    pub fn snapshot(&mut self) -> EngineSnapshot {
        let mut capture = SnapshotBuffer::new(&self.layout);
        loop {
            if let Some(snapshot) = self.capture(&mut capture).then(|| capture.take()).flatten() {
                return snapshot;
            }
        }
    }

    fn save(&mut self, buffer: &mut [u8]) -> Result<usize, SnapshotError> {
        let capacity = buffer.len();
        let mut rest = self.state.save(self.layout.fingerprint.save(buffer)?)?;
        for model in &mut self.models {
            rest = model.state().save(rest)?;
        }
        for framer in self.framers.iter().flatten() {
            rest = framer.save(rest)?;
        }
        Ok(capacity - rest.len())
    }

    /// Takes on a moment of an engine with the same outline. This allocates, so it is for one that is not running yet.
    pub fn restored(mut self, snapshot: &EngineSnapshot) -> Result<Self, SnapshotError> {
        let mut fingerprint = 0u64;
        let mut rest = fingerprint.restore(&snapshot.state)?;
        if fingerprint != self.layout.fingerprint {
            return Err(SnapshotError::Mismatch);
        }
        rest = self.state.restore(rest)?;
        self.state.prepare(&self.layout);
        for model in &mut self.models {
            rest = model.state().restore(rest)?;
        }
        for framer in self.framers.iter_mut().flatten() {
            rest = framer.restore(rest)?;
        }
        self.load_memories(snapshot);
        if rest.is_empty() { Ok(self) } else { Err(SnapshotError::Mismatch) }
    }

    pub fn load_memories(&mut self, snapshot: &EngineSnapshot) {
        self.memories().zip(&snapshot.memories).for_each(|((_, memory), contents)| memory.load(contents));
    }

    /// Trades places with `next`, an engine of the same bench, without allocating.
    pub fn swap_with(&mut self, next: &mut Self) {
        next.memories().zip(self.memories()).for_each(|((_, new), (_, old))| new.succeed(old));
        std::mem::swap(self, next);
    }

    /// Every unit's memories, each with its unit, always in the same order.
    pub fn memories(&mut self) -> impl Iterator<Item = (UnitId, &mut Memory)> {
        let models = self.models.entries_mut().filter(|&(unit, _)| self.layout.units[unit].twin_of.is_none());
        models.flat_map(|(unit, model)| model.memories().iter_mut().map(move |memory| (unit, memory)))
    }
}
