//! Devices that a file describes, and that need no compiler.
//!
//! ```text
//! device file ─► file ─┐                 ┌─► unit: the model
//!                      ├─► description ──┤
//! DBC file ────► dbc ──┘                 └─► language, registers or modbus: its protocol
//! ```

mod checksum;
mod dbc;
mod description;
mod expression;
mod file;
mod frame;
mod grammar;
mod language;
mod layout;
mod modbus;
mod registers;
mod scanner;
mod slot;
mod splitters;
#[cfg(test)]
mod tests;
mod trial;
mod unit;

use std::path::Path;
use std::sync::Arc;

use flatbridge_models::{ModelType, Protocol, Registry};

use crate::config::{Diagnostics, FileError, Source, Table, describe_model, has_extension};

/// Goes up when the same file and inputs would give other bytes, or the layout of a unit's state changes.
const VERSION: u32 = 1;

/// Whether the name of a model is that of a file.
pub fn is_path(model: &str) -> bool {
    ["toml", "dbc"].iter().any(|extension| has_extension(Path::new(model), extension))
}

pub fn is_one(source: &Source) -> bool {
    let is_device =
        |root: Table| ["device", "messages", "registers"].iter().any(|name| root.has_section(name));
    has_extension(&source.path, "dbc") || Table::parse(&mut Diagnostics::new(source)).is_ok_and(is_device)
}

pub fn load(source: &Source) -> Result<ModelType, FileError> {
    if has_extension(&source.path, "dbc") { dbc::load(source) } else { file::load(source) }
}

/// The protocol that the text of a device file describes, on its first bus, for a model that is written in Rust.
///
/// # Panics
///
/// If `flatbridge check` would refuse the file.
pub fn protocol(device_file: &str) -> Arc<dyn Protocol> {
    let model =
        file::load(&Source::new("device.toml", device_file)).unwrap_or_else(|invalid| panic!("{invalid}"));
    describe_model(&model, None).1.links.swap_remove(0).protocol
}

pub enum Checked {
    /// With a summary.
    Sound(String),
    /// The file can be used, but these of its tests fail.
    Failing(FileError),
}

pub fn check(source: &Source, registry: &Registry) -> Result<Checked, FileError> {
    match has_extension(&source.path, "dbc") {
        true => dbc::list(source).map(Checked::Sound),
        false => trial::check(source, registry),
    }
}

fn name_of(source: &Source) -> String {
    crate::text::printable(&source.path.file_name().unwrap_or_default().to_string_lossy())
}
