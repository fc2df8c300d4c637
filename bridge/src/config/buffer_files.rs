//! Fills units' buffers from the files that the bench names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flatbridge_engine::{Engine, Parcel, UnitId};
use flatbridge_files::{Diagnostics, Table};
use flatbridge_models::BufferSpec;

use crate::control::explain;

/// `tables` are the units', in order. Twins come after those, and get nothing.
pub fn fill(engine: &mut Engine, tables: &[Table], report: &mut Diagnostics) {
    let layout = engine.layout().clone();
    for ((unit, declared), table) in layout.units.entries().zip(tables).filter(|it| it.0.1.remote.is_none()) {
        for buffer in &declared.buffers {
            let Some(path) = buffer.file.as_ref().map(|file| report.source.resolve(file)) else { continue };
            if let Err(cause) = send_file(engine, unit, buffer, &path) {
                report.add(
                    table.locate(&buffer.name),
                    format!("cannot fill `{}` from {}: {cause}", buffer.name, path.display()),
                    format!("name a file of up to {} bytes; a path begins at the folder of the file that gives it", buffer.capacity),
                );
            }
        }
    }
}

fn send_file(engine: &mut Engine, unit: UnitId, buffer: &BufferSpec, path: &Path) -> io::Result<()> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(buffer.capacity as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > buffer.capacity {
        return Err(io::Error::other("it is too large"));
    }
    Parcel::split(unit, &buffer.name, &bytes)
        .try_for_each(|parcel| engine.fill(&parcel))
        .map_err(|error| io::Error::other(explain(engine.layout(), error)))
}
