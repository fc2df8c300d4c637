//! Copying the whole state out of a running engine, and putting it into a new one.

use flatbridge_models::{Memory, SnapshotError, Time};

use super::{Engine, Layout, UnitId};

/// Pages of memory that one call copies: few enough to take no noticeable part of a tick.
pub const PAGES_AT_ONCE: usize = 16;
/// Bytes for the state, besides those for each signal and unit. A capture that needs more is tried again.
const INITIAL_CAPACITY: usize = 64 << 10;

/// An engine's whole state at one instant.
#[derive(Clone, Default, PartialEq)]
pub struct EngineSnapshot {
    pub time: Time,
    /// The bytes of each of [`Layout::sections`], one after another.
    pub state: Vec<u8>,
    pub section_lengths: Vec<usize>,
    /// In the order of [`Engine::memories`].
    pub memories: Vec<Vec<u8>>,
}

impl EngineSnapshot {
    /// The bytes of each section. It ends early if `state` is cut short.
    pub fn sections(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.state[..];
        self.section_lengths.iter().map_while(move |&length| rest.split_off(..length))
    }
}

/// Room for an [`EngineSnapshot`], which an engine fills without allocating. Used again, it takes only the pages that differ.
pub struct SnapshotBuffer {
    snapshot: EngineSnapshot,
    /// For each memory, the revision of each page as it was copied.
    revisions: Vec<Vec<u64>>,
    state_length: Option<usize>,
}

impl SnapshotBuffer {
    pub fn new(layout: &Layout) -> Box<Self> {
        let memories = layout.memories.iter().map(|memory| vec![memory.blank; memory.size]).collect();
        let mut capture = Box::new(Self {
            snapshot: EngineSnapshot {
                time: Time::ZERO,
                state: Vec::new(),
                section_lengths: vec![0; layout.sections.list.len()],
                memories,
            },
            revisions: layout.memories.iter().map(|memory| vec![0; memory.size / Memory::PAGE]).collect(),
            state_length: None,
        });
        capture.grow(INITIAL_CAPACITY + 128 * layout.signals.len() + 256 * layout.units.len());
        capture
    }

    /// Touches every page now, so that the real-time thread never faults on one.
    fn grow(&mut self, bytes: usize) {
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

    /// Like [`take`](Self::take), but with no second copy of the memories. The borrower gives them back as they were.
    pub fn lend(&mut self, borrower: impl FnOnce(EngineSnapshot) -> EngineSnapshot) {
        let Some(length) = self.state_length.take() else {
            return self.grow(4 * self.snapshot.state.len());
        };
        let EngineSnapshot { time, state, section_lengths, memories } = &mut self.snapshot;
        let lent = EngineSnapshot {
            time: *time,
            state: state[..length].into(),
            section_lengths: section_lengths.clone(),
            memories: std::mem::take(memories),
        };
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
        capture.state_length = self.save(&mut capture.snapshot).ok();
        true
    }

    /// The state now, for an engine that nothing is waiting for.
    pub fn snapshot(&mut self) -> EngineSnapshot {
        let memories = self.memories().map(|(_, memory)| memory.bytes().into()).collect();
        EngineSnapshot { memories, ..self.snapshot_without_memories() }
    }

    /// Like [`snapshot`](Self::snapshot), but with no copy of the memories, which may be large.
    pub fn snapshot_without_memories(&mut self) -> EngineSnapshot {
        let section_lengths = vec![0; self.layout.sections.list.len()];
        let mut snapshot = EngineSnapshot { time: self.now(), section_lengths, ..EngineSnapshot::default() };
        loop {
            snapshot.state.resize(INITIAL_CAPACITY.max(4 * snapshot.state.len()), 0);
            if let Ok(length) = self.save(&mut snapshot) {
                snapshot.state.truncate(length);
                return snapshot;
            }
        }
    }

    /// Returns how many bytes of the state's buffer it has used.
    fn save(&mut self, snapshot: &mut EngineSnapshot) -> Result<usize, SnapshotError> {
        let (mut used, mut lengths) = (0, snapshot.section_lengths.iter_mut());
        self.each_section(|_, state| {
            let buffer = &mut snapshot.state[used..];
            let length = buffer.len() - state.save(buffer)?.len();
            *lengths.next().ok_or(SnapshotError::Mismatch)? = length;
            used += length;
            Ok(())
        })?;
        Ok(used)
    }

    /// Takes on a snapshot that has this engine's sections, schemas and signals. This allocates, so it is for an
    /// engine that is not running yet.
    pub fn restored(mut self, snapshot: &EngineSnapshot) -> Result<Self, SnapshotError> {
        let mut sections = snapshot.sections();
        self.each_section(|_, state| {
            let rest = state.restore(sections.next().ok_or(SnapshotError::Mismatch)?)?;
            if rest.is_empty() { Ok(()) } else { Err(SnapshotError::Mismatch) }
        })?;
        if sections.next().is_some() || !self.state.fits(&self.layout) {
            return Err(SnapshotError::Mismatch);
        }
        self.state.cancel_removed_timers(&self.layout);
        self.state.prepare(&self.layout);
        self.load_memories(snapshot);
        Ok(self)
    }

    pub fn load_memories(&mut self, snapshot: &EngineSnapshot) {
        self.memories().zip(&snapshot.memories).for_each(|((_, memory), contents)| memory.load(contents));
    }

    /// Trades places with `next`, an engine of the same bench, without allocating.
    pub fn swap_with(&mut self, next: &mut Self) {
        for ((_, new), (_, old)) in next.memories().zip(self.memories()) {
            new.succeed(old);
        }
        std::mem::swap(self, next);
    }

    /// Every unit's memories, each with its unit, always in the same order.
    pub fn memories(&mut self) -> impl Iterator<Item = (UnitId, &mut Memory)> {
        let has_memories = |unit: &crate::UnitLayout| unit.twin_of.is_none() && unit.remote.is_none();
        let units = &self.layout.units;
        let models = self.models.entries_mut().filter(move |&(unit, _)| has_memories(&units[unit]));
        models.flat_map(|(unit, model)| model.memories().iter_mut().map(move |memory| (unit, memory)))
    }
}
