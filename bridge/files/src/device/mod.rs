//! Devices that a file describes, so that users need no Rust compiler.
//!
//! ```text
//! device file ─► file ─┐                 ┌─► unit: the model
//!                      ├─► description ──┤
//! DBC file ────► dbc ──┘                 └─► message_protocol, command_bus, registers or modbus: its protocol
//!
//! EDS or DCF ──► eds: a model and a protocol of its own
//! ```

mod answer;
mod buffer;
pub mod checksum;
mod command_bus;
mod dbc;
mod description;
mod eds;
mod expression;
mod file;
mod formula;
mod frame;
mod functions;
mod grammar;
mod layout;
mod message_protocol;
mod modbus;
pub mod parts;
pub mod program;
mod registers;
mod scanner;
mod self_test;
mod slot;
mod splitters;
mod statement;
mod stuffing;
mod unit;

use std::path::Path;
use std::sync::Arc;

use flatbridge_engine::Engine;
use flatbridge_models::{ModelType, Params, Protocol, Registry, Setup};

pub use self::formula::Formula;
pub use self::splitters::{stuff as encode_cobs, unstuff as decode_cobs};
use crate::{Diagnostics, FileError, Source, Table, has_extension};

/// The version of a file's model. It goes up when the same file and inputs would give other bytes.
const VERSION: u32 = 1;

/// Version 2 applies a read's effects between the repeats of a register. That changes no other file.
fn version_of(device: &description::Description) -> u32 {
    let map = &device.registers;
    VERSION + u32::from(!map.is_linear() && map.all.iter().any(registers::Register::is_changed_by_reading))
}

/// The keys of every unit with a port. A device file's parameters cannot have these names.
pub const UNIT_KEYS: [&str; 20] = [
    "model",
    "port",
    "address",
    "csp_version",
    "power",
    "boot_time",
    "reply_delay",
    "idle_power",
    "step_every",
    "mode",
    "backup_port",
    "real_port",
    "on_release",
    "real_timeout",
    "break_time",
    "real_poll",
    "failover",
    "allow_real_faults",
    "real_power",
    "tolerance",
];

/// Whether the name of a model is that of a file.
pub fn is_path(model: &str) -> bool {
    ["toml", "dbc", "eds", "dcf"].iter().any(|extension| has_extension(Path::new(model), extension))
        || program::is_path(Path::new(model))
}

pub fn is_one(source: &Source) -> bool {
    let is_device =
        |root: Table| ["device", "messages", "registers"].iter().any(|name| root.has_section(name));
    has_extension(&source.path, "dbc")
        || eds::is_one(source)
        || Table::parse(&mut Diagnostics::new(source)).is_ok_and(is_device)
}

pub fn load(source: &Source) -> Result<ModelType, FileError> {
    if has_extension(&source.path, "dbc") {
        dbc::load(source)
    } else if eds::is_one(source) {
        eds::load(source)
    } else {
        file::load(source, &name_of(source), None)
    }
}

/// The protocol that the text of a device file describes, on its first bus, for a model that is written in Rust.
///
/// # Panics
///
/// If `flatbridge check` would refuse the file.
pub fn protocol(device_file: &str) -> Arc<dyn Protocol> {
    let model = load(&Source::new("device.toml", device_file)).unwrap_or_else(|error| panic!("{error}"));
    let mut params = Params::default();
    let mut setup = Setup::new(&mut params, &[]);
    model.build(&mut setup);
    setup.finish().links.swap_remove(0).protocol
}

pub enum Checked {
    /// The file compiles and its tests pass. Holds a summary.
    Passed(String),
    /// The file can be used, but these of its tests fail.
    Failed(FileError),
}

/// Builds the engine that a bench file describes. Only the crate at the top can.
pub type LoadBench = fn(&Source, &Registry) -> Result<Engine, FileError>;

/// Checks a device file, and runs its tests on a bench that `load_bench` builds.
pub fn check(source: &Source, registry: &Registry, load_bench: LoadBench) -> Result<Checked, FileError> {
    if has_extension(&source.path, "dbc") {
        dbc::list(source).map(Checked::Passed)
    } else if eds::is_one(source) {
        eds::list(source).map(Checked::Passed)
    } else {
        self_test::check(source, registry, load_bench)
    }
}

fn name_of(source: &Source) -> String {
    crate::text::printable(&source.path.file_name().unwrap_or_default().to_string_lossy())
}
