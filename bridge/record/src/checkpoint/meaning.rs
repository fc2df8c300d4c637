//! What a stored number stands for, beyond its name. A user's edit can change that and leave every name as it was.

use std::collections::BTreeMap;

use flatbridge_engine::Layout;
use flatbridge_models::{SignalKind, SignalSpec};
use serde::{Deserialize, Serialize};

use super::{CheckpointError, Upgrade};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalType {
    Flag,
    /// In this SI unit, which is empty for a plain number.
    Number(String),
    /// An index into these words.
    Word(Vec<String>),
}

impl SignalType {
    pub fn of(spec: &SignalSpec) -> Self {
        match &spec.kind {
            SignalKind::Bool => Self::Flag,
            SignalKind::Choice(words) => Self::Word(words.clone()),
            _ => Self::Number(spec.unit.clone()),
        }
    }

    /// Whether every value of this type means the same in `spec`. Words may have been added at the end.
    pub fn still_fits(&self, spec: &SignalSpec) -> bool {
        match (self, Self::of(spec)) {
            (Self::Word(stored), Self::Word(current)) => current.starts_with(stored),
            (_, current) => *self == current,
        }
    }
}

/// For each unit that has any: the things whose state it keeps by position.
pub type Positions = BTreeMap<String, Vec<String>>;

pub fn positions(layout: &Layout) -> Positions {
    let units = layout.units.iter().filter(|unit| unit.twin_of.is_none() && !unit.positional.is_empty());
    units.map(|unit| (unit.name.clone(), unit.positional.clone())).collect()
}

/// A model with a new version is exempt, since it brings its own state forward.
pub fn check_positions(
    stored: &Positions,
    layout: &Layout,
    upgrade: &Upgrade,
) -> Result<(), CheckpointError> {
    let is_exempt = |id| upgrade.changed_models.iter().any(|changed| changed.unit == id);
    for (_, unit) in layout.units.entries().filter(|&(id, unit)| unit.twin_of.is_none() && !is_exempt(id)) {
        let stored = stored.get(&unit.name).map_or(&[][..], Vec::as_slice);
        if stored != unit.positional {
            return Err(CheckpointError::OtherPositions {
                unit: unit.name.clone(),
                stored: stored.join(", "),
                current: unit.positional.join(", "),
            });
        }
    }
    Ok(())
}
