//! Checkpoints: an engine's whole state in a file. docs/recording.md describes the format.

mod file;
mod meaning;
mod outline;
mod upgrade;

use flatbridge_engine::{Engine, EngineSnapshot, Layout, Section};
use flatbridge_models::schema::Schema;
use serde::{Deserialize, Serialize};

use self::meaning::{Positions, SignalType};
use crate::convert::ConvertError;
use crate::{FaultTexts, format1};

pub use outline::Item;
pub use upgrade::{Content, StoredSection, StoredState, Upgrade};

/// The version of every section but the models'. Raise it when a field is removed or renamed or changes its
/// meaning, and convert the old value in `upgrade.rs`. A new field needs neither.
pub const ENGINE_VERSION: u32 = 1;
/// The version of the rules for real units. A replay follows the rules that its recording was made by.
const REAL_UNIT_VERSION: u32 = 2;

#[derive(Clone)]
pub struct Checkpoint {
    /// Laid out as `index` says, which need not be as this build would lay it out.
    pub snapshot: EngineSnapshot,
    pub faults: FaultTexts,
    /// The parts that a testbed's boards saved together have the same one.
    pub group: Option<u32>,
    outline: Vec<Item>,
    /// Format 1 has none.
    index: Option<Index>,
}

/// What the bytes of a snapshot mean.
#[derive(Clone, Serialize, Deserialize)]
struct Index {
    sections: Vec<SectionInfo>,
    schemas: Vec<Schema>,
    /// Full names, in the order in which the sections number them.
    signals: Vec<String>,
    /// In the same order.
    signal_types: Vec<SignalType>,
    positions: Positions,
    memories: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SectionInfo {
    name: String,
    version: u32,
    length: usize,
    /// A place in `schemas`, unless the section's type has no schema.
    schema: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("there is no such file; `save NAME` writes one")]
    NoSuchFile,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not a checkpoint; `save NAME` writes one")]
    NotACheckpoint,
    #[error("it is damaged or cut short; use another copy")]
    Damaged,
    #[error("it is in format {0}, and this flatbridge reads up to {newest}; upgrade flatbridge", newest = file::FORMAT)]
    LaterFormat(u32),
    #[error(
        "it is of a bench with other ports, units or model versions\n  it has:   {stored}\n  this has: {current}"
    )]
    OtherBench { stored: String, current: String },
    #[error("its `{section}` is of version {stored}, and this flatbridge has {current}; upgrade flatbridge")]
    LaterVersion { section: String, stored: u32, current: u32 },
    #[error(
        "it has the signal `{0}`, and this bench does not; use the bench and device files that it was saved with"
    )]
    MissingSignal(String),
    #[error("it has state for `{0}`, and this bench has no such part; use the flatbridge that wrote it")]
    UnknownSection(String),
    #[error("its `{0}` is stored without names, and has changed since; use the flatbridge that wrote it")]
    Unnamed(String),
    #[error("its `{section}` does not fit this flatbridge: {cause}; use the flatbridge that wrote it")]
    Unconvertible { section: String, cause: ConvertError },
    #[error(
        "its signal `{0}` has another type, unit or list of words; use the device file that it was saved with"
    )]
    OtherSignalType(String),
    #[error(
        "it keeps the state of `{unit}` in another order; use the device file that it was saved with\n  it has:   {stored}\n  this has: {current}"
    )]
    OtherPositions { unit: String, stored: String, current: String },
    #[error(
        "its state of `{0}` does not fit that unit's model; use the device file or the model that it was saved with"
    )]
    OtherModelState(String),
    #[error("its state does not fit the models of this flatbridge")]
    Mismatch,
}

fn version_of(section: Section, layout: &Layout) -> u32 {
    match section {
        Section::Model(unit) => layout.units[unit].model_version,
        Section::Real(_) => REAL_UNIT_VERSION,
        Section::Engine(_) | Section::Unit(_) | Section::Port(_) | Section::Framer(..) => ENGINE_VERSION,
    }
}

pub(crate) fn memory_names(layout: &Layout) -> impl Iterator<Item = String> {
    layout.memories.iter().map(|memory| format!("{}{}", layout.units[memory.unit].name, memory.suffix))
}

impl Checkpoint {
    /// `snapshot` is of an engine with this layout.
    pub fn new(layout: &Layout, snapshot: EngineSnapshot, faults: FaultTexts) -> Self {
        let describe = |(&(section, schema), &length): (&(Section, _), _)| SectionInfo {
            name: section.name(layout),
            version: version_of(section, layout),
            length,
            schema,
        };
        let index = Index {
            sections: layout.sections.list.iter().zip(&snapshot.section_lengths).map(describe).collect(),
            schemas: layout.sections.schemas.clone(),
            signals: layout.signals.iter().map(|signal| signal.name.clone()).collect(),
            signal_types: layout.signals.iter().map(SignalType::of).collect(),
            positions: meaning::positions(layout),
            memories: memory_names(layout).collect(),
        };
        Self { snapshot, faults, group: None, outline: outline::of(layout), index: Some(index) }
    }

    pub(crate) fn has_version1_real_units(&self, layout: &Layout) -> bool {
        let name = layout.units.find(|unit| unit.real.is_some()).map(|unit| Section::Real(unit).name(layout));
        let is_old = |section: &SectionInfo| Some(&section.name) == name.as_ref() && section.version == 1;
        self.index.as_ref().is_none_or(|index| index.sections.iter().any(is_old))
    }

    /// Rewrites this checkpoint as this build would have saved it. `fresh` is a new engine of the same bench, from
    /// which new fields and signals take their values. After an error the checkpoint is of no more use.
    pub(crate) fn upgrade(&mut self, fresh: &mut Engine) -> Result<Upgrade, CheckpointError> {
        let (layout, memories) = (fresh.layout().clone(), std::mem::take(&mut self.snapshot.memories));
        let stored = match &self.index {
            Some(index) => {
                outline::check(&self.outline, &layout)?;
                index.split(&self.snapshot)?
            }
            None => {
                let outline = format1::read_outline(&self.outline, &outline::of(&layout));
                outline::check(&outline, &layout)?;
                format1::split(&self.snapshot.state, &outline, &mut *fresh)?
            }
        };
        let (snapshot, mut upgrade) = stored.upgrade(self.snapshot.time, memories, fresh)?;
        if let Some(index) = &self.index
            && let Err(conflict) = meaning::check_positions(&index.positions, &layout, &upgrade)
        {
            upgrade.conflict.get_or_insert(conflict);
        }
        *self = Self { group: self.group, ..Self::new(&layout, snapshot, std::mem::take(&mut self.faults)) };
        Ok(upgrade)
    }

    /// Gives `fresh`, a new engine of the same bench, this state. The checkpoint is upgraded on the way, so that a
    /// recording can begin with it.
    pub fn restore(&mut self, mut fresh: Engine) -> Result<Engine, CheckpointError> {
        self.upgrade(&mut fresh)?.apply(&self.snapshot, fresh)
    }
}

impl Index {
    fn split<'a>(&'a self, snapshot: &'a EngineSnapshot) -> Result<StoredState<'a>, CheckpointError> {
        let mut state = StoredState {
            signals: self.signals.clone(),
            signal_types: &self.signal_types,
            memories: self.memories.clone(),
            sections: Default::default(),
        };
        for (info, bytes) in self.sections.iter().zip(snapshot.sections()) {
            let schema = info.schema.map(|place| self.schemas.get(place).ok_or(CheckpointError::Damaged));
            let content = Content::Bytes { bytes, schema: schema.transpose()? };
            state.sections.insert(info.name.clone(), StoredSection { version: info.version, content });
        }
        Ok(state)
    }
}
