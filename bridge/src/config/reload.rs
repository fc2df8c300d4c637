//! Finding what has changed between two versions of a bench's files, and whether a running bench can take that up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flatbridge_engine::{Layout, Reload, ShapeChange, UnitId};
use flatbridge_files::text::printable;
use flatbridge_files::{Diagnostics, FileError, Source, Table};
use flatbridge_models::Registry;
use flatbridge_record::BenchSources;

use super::{Bench, Overrides};

/// The changed files go onto the tape in one pass of the loop.
const MAX_EDIT_LEN: usize = 512 << 10;
/// A unit's keys that drivers, files or other threads have been set up by.
const FIXED_KEYS: [&str; 12] = [
    "model",
    "port",
    "address",
    "mode",
    "power",
    "behind",
    "reset",
    "backup_port",
    "real_port",
    "real_power",
    "on_release",
    "file",
];

pub struct PreparedReload {
    pub reload: Reload,
    pub layout: Arc<Layout>,
    pub units: Vec<UnitId>,
}

type Values = BTreeMap<Vec<String>, Vec<String>>;

fn needs_restart(reason: &str) -> FileError {
    FileError(printable(&format!("error: {reason}, which needs a restart; nothing has changed")))
}

fn values(sources: &BenchSources) -> Result<Values, FileError> {
    let source = Source::new(&sources.file_name, &sources.text);
    let mut values = Table::parse(&mut Diagnostics::new(&source))?.values();
    for (name, value) in Overrides::of(sources)?.tuned {
        let section = ["units"].into_iter().filter(|_| !name.starts_with("plant."));
        values.insert(section.chain(name.splitn(2, '.')).map(String::from).collect(), vec![value]);
    }
    Ok(values)
}

/// The names of the units whose table has changed, or a file that it names.
fn changed_units(from: &BenchSources, to: &BenchSources) -> Result<BTreeSet<String>, FileError> {
    let (old, new, mut units) = (values(from)?, values(to)?, BTreeSet::new());
    let is_edited = |name: &String| from.files.get(name.trim()) != to.files.get(name.trim());
    for path in old.keys().chain(new.keys()) {
        let is_changed = old.get(path) != new.get(path);
        if !is_changed && !new[path].iter().any(is_edited) {
            continue;
        }
        let unit = match &path[..] {
            [section, unit, key, ..] if section == "units" => Some((unit, key)),
            [plant, key, ..] if plant == "plant" => Some((plant, key)),
            _ => None,
        };
        match unit.filter(|(_, key)| !(is_changed && FIXED_KEYS.contains(&key.as_str()))) {
            Some((unit, _)) => units.insert(unit.clone()),
            None => return Err(needs_restart(&format!("`{}` has changed", path.join(".")))),
        };
    }
    Ok(units)
}

/// `substitute` is a replay's other bench file.
pub fn prepare_reload(
    from: &BenchSources,
    to: &BenchSources,
    substitute: Option<&Source>,
    registry: &Registry,
) -> Result<PreparedReload, FileError> {
    let (next, edit) = (Bench::rebuild(to, substitute, registry)?.engine, from.edit_to(to));
    if from.board != to.board {
        return Err(needs_restart("the board's profile has changed"));
    } else if edit.len() > MAX_EDIT_LEN {
        return Err(needs_restart(&format!("the edited files are larger than {} KiB", MAX_EDIT_LEN >> 10)));
    }
    let (names, layout) = (changed_units(from, to)?, next.layout().clone());
    let units: Vec<_> =
        layout.units.ids().filter(|&unit| names.contains(&layout.units[unit].name.to_lowercase())).collect();
    let before = Bench::rebuild(from, substitute, registry)?.engine;
    let reload = Reload::new(before, next, &units, edit).map_err(|change| {
        needs_restart(&match change {
            ShapeChange::Signal(name) => {
                format!("the signal `{name}` has come, gone, moved or changed its type")
            }
            ShapeChange::Unit(name) => {
                format!("`{name}` has other timers, counters, buffers, addresses or framing")
            }
            ShapeChange::Wiring => "a unit reads another signal".into(),
        })
    })?;
    Ok(PreparedReload { reload, layout, units })
}
