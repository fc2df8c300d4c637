//! Bringing stored sections into the types and the numbering of this build.

use std::collections::{BTreeMap, HashMap};

use flatbridge_engine::{Engine, EngineSnapshot, Layout, Section, UnitId};
use flatbridge_models::schema::{OldState, Schema, Value};
use flatbridge_models::{SignalId, Time};

use super::meaning::SignalType;
use super::{CheckpointError, memory_names, version_of};
use crate::convert::{ConvertError, Encoder, SignalMap, decode};

/// A checkpoint of any format, taken apart.
pub struct StoredState<'a> {
    pub sections: BTreeMap<String, StoredSection<'a>>,
    /// Full names, in the order in which the sections number them.
    pub signals: Vec<String>,
    /// In the same order, if the format has them.
    pub signal_types: &'a [SignalType],
    pub memories: Vec<String>,
}

pub struct StoredSection<'a> {
    pub version: u32,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Bytes { bytes: &'a [u8], schema: Option<&'a Schema> },
    Value(Value),
}

/// How the bench that was saved differs from this build's.
pub struct Upgrade {
    pub signals: SignalMap,
    pub changed_models: Vec<ChangedModel>,
    /// Why the state would be misread. A replay that starts afresh with another bench file does not use the state.
    pub conflict: Option<CheckpointError>,
}

/// A unit that was saved by an earlier version of its model.
pub struct ChangedModel {
    pub unit: UnitId,
    pub stored_version: u32,
}

impl StoredState<'_> {
    pub fn upgrade(
        mut self,
        time: Time,
        memories: Vec<Vec<u8>>,
        fresh: &mut Engine,
    ) -> Result<(EngineSnapshot, Upgrade), CheckpointError> {
        let layout = fresh.layout().clone();
        let upgrade = self.migrate(fresh)?;
        let (defaults, is_renumbered) = (fresh.snapshot_without_memories(), !upgrade.signals.is_identity());
        let mut snapshot = EngineSnapshot { time, ..EngineSnapshot::default() };
        for (&(section, schema), default) in layout.sections.list.iter().zip(defaults.sections()) {
            let (name, schema) = (section.name(&layout), schema.map(|place| &layout.sections.schemas[place]));
            let bytes = match (self.sections.remove(&name), schema) {
                (None, _) => default.into(),
                (Some(StoredSection { content: Content::Bytes { bytes, schema: stored }, .. }), _)
                    if stored.is_none() || (stored == schema && !is_renumbered) =>
                {
                    bytes.into()
                }
                (Some(_), None) => return Err(CheckpointError::Unnamed(name)),
                (Some(stored), Some(schema)) => {
                    // Whoever raised the version had the chance to keep what mattered of a field that has gone.
                    let encoder = Encoder {
                        signals: Some(&upgrade.signals),
                        drops_fields: stored.version < version_of(section, &layout),
                    };
                    let convert = || {
                        encoder.encode(
                            schema,
                            &stored.content.into_value()?,
                            Some(&decode(schema, &mut &*default)?),
                        )
                    };
                    convert().map_err(|cause| CheckpointError::Unconvertible { section: name, cause })?
                }
            };
            snapshot.section_lengths.push(bytes.len());
            snapshot.state.extend(bytes);
        }
        let mut memories: BTreeMap<_, _> = self.memories.into_iter().zip(memories).collect();
        for (name, memory) in memory_names(&layout).zip(&layout.memories) {
            let mut contents = memories.remove(&name).unwrap_or_default();
            if contents.len() > memory.size {
                return Err(CheckpointError::Mismatch);
            }
            contents.resize(memory.size, memory.blank);
            snapshot.memories.push(contents);
        }
        match self.sections.into_keys().chain(memories.into_keys()).next() {
            Some(unused) => Err(CheckpointError::UnknownSection(unused)),
            None => Ok((snapshot, upgrade)),
        }
    }

    /// Brings each section of an earlier version forward, and then matches the signals.
    fn migrate(&mut self, fresh: &Engine) -> Result<Upgrade, CheckpointError> {
        let (layout, mut renames, mut changed_models) = (fresh.layout(), HashMap::new(), Vec::new());
        for &(section, _) in &layout.sections.list {
            let (name, current) = (section.name(layout), version_of(section, layout));
            let Some(stored) = self.sections.get_mut(&name).filter(|stored| stored.version != current) else {
                continue;
            };
            if stored.version > current {
                return Err(CheckpointError::LaterVersion { section: name, stored: stored.version, current });
            }
            if let Content::Bytes { schema: None, .. } = stored.content {
                return Err(CheckpointError::Unnamed(name));
            }
            let state = std::mem::replace(&mut stored.content, Content::Value(Value::Unit)).into_value();
            let state = state.map_err(|cause| CheckpointError::Unconvertible { section: name, cause })?;
            let mut old = OldState::new(stored.version, state);
            if let Section::Model(unit) = section {
                fresh.migrate_model(unit, &mut old);
                let full = |signal: &str| format!("{}.{signal}", layout.units[unit].name);
                renames.extend(old.renamed_signals.iter().map(|(old, new)| (full(old), full(new))));
                changed_models.push(ChangedModel { unit, stored_version: stored.version });
            }
            stored.content = Content::Value(old.state);
        }
        let signals = SignalMap::new(std::mem::take(&mut self.signals), &renames, layout);
        let mut upgrade = Upgrade { signals, changed_models, conflict: None };
        upgrade.check_signals(self.signal_types, layout)?;
        Ok(upgrade)
    }
}

impl Upgrade {
    /// Whether the signal of this stored name belongs to a model that has a new version.
    pub fn has_new_model(&self, signal: &str, layout: &Layout) -> bool {
        let owner = signal.split('.').next();
        self.changed_models.iter().any(|changed| Some(&*layout.units[changed.unit].name) == owner)
    }

    /// Only a new version of a model may drop a signal, or change its type, which counts as dropping it and adding
    /// another. Otherwise this is another bench, and a value would be lost or misread.
    fn check_signals(&mut self, types: &[SignalType], layout: &Layout) -> Result<(), CheckpointError> {
        let mut retyped = Vec::new();
        for (place, (name, current)) in self.signals.entries().enumerate() {
            let fits = |signal: SignalId| {
                types.get(place).is_none_or(|stored| stored.still_fits(&layout.signals[signal.0]))
            };
            match (current.map(fits), self.has_new_model(name, layout)) {
                (Some(true), _) | (None, true) => {}
                (Some(false), true) => retyped.push(place),
                (Some(false), false) => {
                    self.conflict.get_or_insert_with(|| CheckpointError::OtherSignalType(name.into()));
                }
                (None, false) => return Err(CheckpointError::MissingSignal(name.into())),
            }
        }
        for place in retyped {
            self.signals.unmatch(place);
        }
        Ok(())
    }

    /// Gives `fresh` the snapshot that this upgrade made.
    pub fn apply(&mut self, snapshot: &EngineSnapshot, mut fresh: Engine) -> Result<Engine, CheckpointError> {
        if let Some(conflict) = self.conflict.take() {
            return Err(conflict);
        }
        // The models are tried one by one first, so that the error can name the unit.
        let (layout, mut sections) = (fresh.layout().clone(), snapshot.sections());
        fresh.each_section(|section, state| match (section, sections.next()) {
            (Section::Model(unit), Some(bytes)) if !matches!(state.restore(bytes), Ok([])) => {
                Err(CheckpointError::OtherModelState(layout.units[unit].name.clone()))
            }
            _ => Ok(()),
        })?;
        fresh.restored(snapshot).map_err(|_| CheckpointError::Mismatch)
    }
}

impl Content<'_> {
    fn into_value(self) -> Result<Value, ConvertError> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Bytes { mut bytes, schema } => {
                let value = decode(schema.ok_or(ConvertError::Malformed)?, &mut bytes)?;
                if bytes.is_empty() { Ok(value) } else { Err(ConvertError::Malformed) }
            }
        }
    }
}
