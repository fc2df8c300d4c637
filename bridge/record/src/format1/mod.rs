//! The reader of stored format 1, whose files name nothing that is in them.
//!
//! Its state is one run of positional bytes: a fingerprint, the engine, each model, and each framer. What those bytes
//! mean is in `schemas.json`, which describes the types and signals as format 1 had them. That file must never change.

use std::collections::{BTreeMap, HashMap};

use flatbridge_engine::{Engine, Layout, Section, UnitLayout};
use flatbridge_files::device;
use flatbridge_models::Snapshot;
use flatbridge_models::schema::{Schema, Value};
use serde::Deserialize;

use crate::checkpoint::{CheckpointError, Content, Item, StoredSection, StoredState};
use crate::convert::decode;
use crate::{AddedFault, CommandNote};

/// What followed `port.NAME` and `host.` in the names of signals, in the order declared.
const PORT_SIGNALS: [&str; 9] =
    ["", ".load", ".errors", ".state", ".ready", ".interrupt", ".changed_at", ".frequency", ".active"];
const HOST_SIGNALS: [&str; 10] =
    ["state", "age", "time", "round_trip", "loss", "received", "lost", "stale", "rejected", "restarts"];
/// The signal that followed a unit's own, if it had a line to switch the real unit.
const REAL_POWER: &str = "real_power";

#[derive(Deserialize)]
struct Schemas {
    tape: Schema,
    engine: Schema,
    device_file: Schema,
    /// Under the serde name of each one's type.
    framers: HashMap<String, Schema>,
    models: HashMap<String, BuiltIn>,
}

#[derive(Deserialize)]
struct BuiltIn {
    state: Schema,

    signals: Vec<String>,
    #[serde(default)]
    memories: Vec<String>,
}

impl Schemas {
    fn load() -> Self {
        serde_json::from_str(include_str!("schemas.json")).expect("the tests of format 1 read this")
    }

    fn built_in(&self, unit: &UnitLayout) -> Option<&BuiltIn> {
        self.models.get(&unit.model).filter(|_| unit.is_built_in)
    }

    /// A user's own model or framer has none here.
    fn of_section(&self, section: Section, state: &dyn Snapshot, layout: &Layout) -> Option<&Schema> {
        match section {
            Section::Model(unit) if device::is_path(&layout.units[unit].model) => Some(&self.device_file),
            Section::Model(unit) => self.built_in(&layout.units[unit]).map(|model| &model.state),
            _ => {
                if let Schema::Named(name, _) = state.schema()? {
                    self.framers.get(&name)
                } else {
                    None
                }
            }
        }
    }
}

pub fn tape_schema() -> Schema {
    Schemas::load().tape
}

/// Format 1 kept only the reply to `fault add`, which began `fault ID: TEXT`.
pub fn added_fault(note: &CommandNote) -> Option<AddedFault> {
    let (id, text) = note.text.lines().next()?.strip_prefix("fault ")?.split_once(": ")?;
    Some(AddedFault { id: id.parse().ok()?, text: text.into() })
}

/// Format 1's outline is all text, and ends with a count of signals. The names in a unit's line may hold any
/// character, so its numbers are found by taking off the names that `current` has in the same place.
pub fn read_outline(lines: &[Item], current: &[Item]) -> Vec<Item> {
    let read_unit = |line: &Item, current: &Item| {
        let (Item::Text(line), Item::Unit { unit, model, links, .. }) = (line, current.clone()) else {
            return None;
        };
        let tail: String = links.iter().map(|link| format!(", {link}")).collect();
        let numbers = line.strip_prefix(&format!("unit {unit}: {model} version "))?.strip_suffix(&tail)?;
        let (version, counts) = numbers.split_once(", ")?;
        let (signals, timers) = counts.strip_suffix(" timers")?.split_once(" signals, ")?;
        let (version, signals, timers) = (version.parse().ok()?, signals.parse().ok()?, timers.parse().ok()?);
        Some(Item::Unit { unit, model, version, signals, timers, links })
    };
    let lines = lines[..lines.len().saturating_sub(1)].iter().enumerate();
    lines
        .map(|(place, line)| {
            current.get(place).and_then(|item| read_unit(line, item)).unwrap_or(line.clone())
        })
        .collect()
}

/// Cuts the state into the sections of format 2. `outline` must fit `fresh`.
pub fn split<'a>(
    mut bytes: &'a [u8],
    outline: &[Item],
    fresh: &mut Engine,
) -> Result<StoredState<'a>, CheckpointError> {
    let (schemas, layout) = (Schemas::load(), fresh.layout().clone());
    let units = stored_units(outline, &layout, &schemas)?;
    let mut state = StoredState {
        sections: BTreeMap::new(),
        signals: Vec::new(),
        signal_types: &[],
        memories: Vec::new(),
    };
    name_signals_and_memories(&units, &layout, &schemas, &mut state);

    let mut read = |schema| decode(schema, &mut bytes).map_err(|_| CheckpointError::Mismatch);
    let (_fingerprint, engine) = (read(&Schema::Unsigned)?, read(&schemas.engine)?);
    for (name, value) in
        split_engine(engine, &units, state.signals.len(), &layout).ok_or(CheckpointError::Mismatch)?
    {
        state.sections.insert(name, StoredSection { version: 1, content: Content::Value(value) });
    }

    // The sections have every model before every framer, as format 1 does.
    let mut scratch = Vec::new();
    fresh.each_section(|section, current| {
        let version = match section {
            Section::Model(unit) => units[unit.0].version,
            Section::Framer(..) => 1,
            Section::Engine(_) | Section::Unit(_) | Section::Real(_) | Section::Port(_) => return Ok(()),
        };
        let content = match schemas.of_section(section, current, &layout) {
            Some(schema) => {
                Content::Value(decode(schema, &mut bytes).map_err(|_| CheckpointError::Mismatch)?)
            }
            None => {
                let length = measure(current, bytes, &mut scratch)
                    .ok_or_else(|| CheckpointError::Unnamed(section.name(&layout)))?;
                Content::Bytes {
                    bytes: bytes.split_off(..length).ok_or(CheckpointError::Mismatch)?,
                    schema: None,
                }
            }
        };
        state.sections.insert(section.name(&layout), StoredSection { version, content });
        Ok::<_, CheckpointError>(())
    })?;
    if bytes.is_empty() { Ok(state) } else { Err(CheckpointError::Mismatch) }
}

/// How many of `bytes` belong to a type that has no schema here. It leaves `state` as it was.
fn measure(state: &mut dyn Snapshot, bytes: &[u8], scratch: &mut Vec<u8>) -> Option<usize> {
    while state.save(scratch).is_err() {
        scratch.resize(4 * scratch.len() + 1024, 0);
    }
    let length = bytes.len() - state.restore(bytes).ok()?.len();
    state.restore(scratch).ok().map(|_| length)
}

struct StoredUnit {
    version: u32,
    /// Full names.
    signals: Vec<String>,
}

/// Each unit as it was then, in the bench's order.
fn stored_units(
    outline: &[Item],
    layout: &Layout,
    schemas: &Schemas,
) -> Result<Vec<StoredUnit>, CheckpointError> {
    let numbers = |item: &Item| {
        if let Item::Unit { version, signals, .. } = *item { Some((version, signals)) } else { None }
    };
    let numbers: Vec<_> = outline.iter().filter_map(numbers).collect();
    let mut units = Vec::new();
    for (id, unit) in layout.units.entries() {
        let (version, count) = numbers[unit.twin_of.unwrap_or(id).0];
        let mut signals: Vec<String> =
            unit.signals().map(|signal| layout.signals[signal.0].name.clone()).collect();
        if let Some(model) = schemas.built_in(unit) {
            let full = |name: &str| format!("{}.{name}", unit.name);
            let switch = Some(full(REAL_POWER)).filter(|name| signals.contains(name));
            signals = model.signals.iter().map(|name| full(name)).chain(switch).collect();
        }
        if signals.len() != count {
            return Err(CheckpointError::Unnamed(Section::Model(id).name(layout)));
        }
        units.push(StoredUnit { version, signals });
    }
    Ok(units)
}

fn name_signals_and_memories(
    units: &[StoredUnit],
    layout: &Layout,
    schemas: &Schemas,
    state: &mut StoredState,
) {
    let of_ports =
        layout.ports.iter().flat_map(|port| PORT_SIGNALS.map(|suffix| format!("port.{}{suffix}", port.name)));
    let of_bridge = of_ports.chain(HOST_SIGNALS.map(|name| format!("host.{name}")));
    state.signals.extend(units.iter().flat_map(|unit| unit.signals.iter().cloned()));
    state.signals.extend(of_bridge.filter(|name| layout.find_signal(name).is_some()));

    for (id, unit) in layout.units.entries().filter(|(_, unit)| unit.twin_of.is_none()) {
        let suffixes: Vec<&str> = match schemas.built_in(unit) {
            Some(model) => model.memories.iter().map(String::as_str).collect(),
            None => layout
                .memories
                .iter()
                .filter(|memory| memory.unit == id)
                .map(|memory| memory.suffix)
                .collect(),
        };
        state.memories.extend(suffixes.iter().map(|suffix| format!("{}{suffix}", unit.name)));
    }
}

fn into_list(value: Value) -> Option<Vec<Value>> {
    if let Value::List(items) = value { Some(items) } else { None }
}

/// The engine's one struct, as named sections.
fn split_engine(
    mut engine: Value,
    stored: &[StoredUnit],
    signal_count: usize,
    layout: &Layout,
) -> Option<Vec<(String, Value)>> {
    let mut take = |name, count| engine.remove(name).and_then(into_list).filter(|items| items.len() == count);
    let (units, reals) = (take("units", stored.len())?, take("reals", stored.len())?);
    let ports = take("ports", layout.ports.len())?;
    let mut sections = Vec::new();
    let mut add = |section: Section, value| sections.push((section.name(layout), value));

    // A real unit's bands, and the signals that its report follows, were counted from its twin's first signal.
    let empty_band = Value::List(vec![Value::Real(0.0); 2]);
    let mut bands = vec![Value::List(vec![empty_band; 2]); signal_count];
    for (((id, plan), unit), mut real) in layout.units.entries().zip(units).zip(reals) {
        add(Section::Unit(id), unit);
        let Some(twin) = plan.real.as_ref().map(|real| real.twin) else { continue };
        let first: usize = stored[..twin.0].iter().map(|unit| unit.signals.len()).sum();
        for (slot, band) in bands[first..].iter_mut().zip(into_list(real.remove("bands")?)?) {
            *slot = band;
        }
        let Value::List(comparisons) = real.field_mut("report")?.field_mut("fields")? else { return None };
        for comparison in comparisons {
            if let Value::Option(Some(follows)) = comparison.field_mut("follows")?
                && let Value::Integer(signal) = &mut **follows
            {
                *signal = signal.checked_add(first as i128)?;
            }
        }
        add(Section::Real(id), real);
    }
    for (id, port) in layout.ports.ids().zip(ports) {
        add(Section::Port(id), port);
    }
    split_cells(engine.field_mut("signals")?)?;
    add(Section::Engine("bands"), Value::List(bands));
    let Value::Struct(fields) = engine else { return None };
    sections.extend(fields.into_iter().map(|(name, value)| (format!("engine/{name}"), value)));
    Some(sections)
}

/// The signals were one table of cells, and are now three tables.
fn split_cells(signals: &mut Value) -> Option<()> {
    let mut cells = into_list(signals.remove("cells")?)?;
    for (table, fields) in [
        ("values", ["truth", "measured"]),
        ("flags", ["pinned", "was_reported"]),
        ("distortions", ["gain", "offset"]),
    ] {
        let take = |cell: &mut Value| {
            fields
                .iter()
                .map(|&name| Some((name.into(), cell.remove(name)?)))
                .collect::<Option<_>>()
                .map(Value::Struct)
        };
        signals.insert(table, Value::List(cells.iter_mut().map(take).collect::<Option<_>>()?));
    }
    Some(())
}
