//! What two benches must share for the state of one to make sense in the other.

use std::fmt;

use flatbridge_engine::{Layout, UnitLayout};
use serde::{Deserialize, Serialize};

use super::CheckpointError;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Item {
    Unit {
        unit: String,
        model: String,
        version: u32,
        signals: usize,
        timers: usize,
        /// Like `nsp on wheels`.
        links: Vec<String>,
    },
    /// A port, the host's inputs, the board or the tick. Stored files are compared with this text, so it must never change.
    Text(String),
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Unit { unit, model, version, signals, timers, links } => {
                write!(f, "unit {unit}: {model} version {version}, {signals} signals, {timers} timers")?;
                links.iter().try_for_each(|link| write!(f, ", {link}"))
            }
        }
    }
}

impl Item {
    /// Signals are matched by name, so their number may differ. Timers have no names, so theirs may differ only
    /// between versions of a model.
    fn fits(&self, current: &Self) -> bool {
        match (self, current) {
            (
                Self::Unit { unit, model, links, version, timers, .. },
                Self::Unit {
                    unit: same_unit,
                    model: same_model,
                    links: same_links,
                    version: new_version,
                    timers: new_timers,
                    ..
                },
            ) => {
                (unit, model, links) == (same_unit, same_model, same_links)
                    && (version != new_version || timers == new_timers)
            }
            _ => self == current,
        }
    }
}

pub fn of(layout: &Layout) -> Vec<Item> {
    let ports = layout.ports.iter().map(|port| {
        let side = if port.faces_real_units { " towards real units" } else { "" };
        Item::Text(format!("port {}: {}{side}", port.name, port.bus.kind.name()))
    });
    let describe = |unit: &UnitLayout| Item::Unit {
        unit: unit.name.clone(),
        model: unit.model.clone(),
        version: unit.model_version,
        signals: unit.signal_count,
        timers: unit.timers,
        links: unit
            .links
            .iter()
            .map(|link| format!("{} on {}", link.protocol.framing(), layout.ports[link.port].name))
            .collect(),
    };
    let units = layout.units.iter().filter(|unit| unit.twin_of.is_none()).map(describe);
    let host = layout.host.iter().map(|host| {
        let names: Vec<&str> = host.ins.iter().map(|id| layout.signals[id.0].name.as_str()).collect();
        Item::Text(format!("host: sets {}", names.join(", ")))
    });
    let board = layout.testbed.iter().filter_map(|testbed| testbed.here);
    let board = board.map(|here| Item::Text(format!("played as board {}", layout.board_name(here))));
    ports
        .chain(units)
        .chain(host)
        .chain(board)
        .chain([Item::Text(format!("tick: {} Hz", layout.tick.hertz()))])
        .collect()
}

/// Finds the first difference that matters.
pub fn check(stored: &[Item], layout: &Layout) -> Result<(), CheckpointError> {
    let current = of(layout);
    let fits = |place| {
        stored
            .get(place)
            .zip(current.get(place))
            .is_some_and(|(stored, current): (&Item, _)| stored.fits(current))
    };
    let Some(place) = (0..stored.len().max(current.len())).find(|&place: &usize| !fits(place)) else {
        return Ok(());
    };
    let [stored, current] =
        [stored, &current].map(|outline| outline.get(place).map_or("nothing more".into(), Item::to_string));
    Err(CheckpointError::OtherBench { stored, current })
}
