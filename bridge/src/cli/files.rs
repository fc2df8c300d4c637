//! `flatbridge init` and `flatbridge check`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use flatbridge_models::Registry;

use super::{BenchFile, Failure};
use crate::config::{Bench, Board};
use crate::text::{say, shell_word};

pub const BENCH_FILE: &str = "bench.toml";
pub const EXAMPLE_BENCH: &str = include_str!("../../../config/cubesat.toml");

pub fn init(folder: &Path) -> Result<(), Failure> {
    let path = folder.join(BENCH_FILE);
    let written = fs::create_dir_all(folder)
        .and_then(|()| File::create_new(&path)?.write_all(EXAMPLE_BENCH.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists if path.exists() => Failure::failed(format!(
            "{} exists already, and was left as it is; choose another folder",
            path.display()
        )),
        _ => Failure::failed(format!("cannot write {}: {error}", path.display())),
    })?;
    say(&format!(
        "wrote {}\nrun it with: flatbridge run {}",
        path.display(),
        shell_word(&path.to_string_lossy())
    ));
    Ok(())
}

pub fn check(file: &BenchFile, registry: &Registry) -> Result<(), Failure> {
    let source = file.source()?;
    if Board::is_profile(&source) {
        let board = Board::parse(&source)?;
        say(&format!("ok: board {}, connectors: {}", board.name, board.connectors.len()));
        return Ok(());
    }
    let Bench { settings, engine } = Bench::parse(&source, &file.overrides(), registry)?;
    let layout = engine.layout();
    let order: Vec<&str> = layout
        .order
        .iter()
        .map(|&unit| &layout.units[unit])
        .filter(|unit| unit.twin_of.is_none())
        .map(|unit| &*unit.name)
        .collect();
    let ports: Vec<&str> = layout.ports.iter().map(|port| port.name.as_str()).collect();
    say(&format!(
        "ok: bench {} on board {} at {} Hz",
        settings.name,
        settings.board.name,
        layout.tick.hertz()
    ));
    say(&format!("ports: {}\nunits, in their order of evaluation: {}", ports.join(", "), order.join(", ")));
    Ok(())
}
