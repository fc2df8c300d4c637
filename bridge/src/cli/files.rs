//! `flatbridge init`, `check` and `xtce`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use flatbridge_engine::Layout;
use flatbridge_files::device::{self, Checked};
use flatbridge_files::text::{say, shell_word, warn};
use flatbridge_files::{FileError, Source, has_extension};
use flatbridge_models::Registry;
use serde_json::json;

use super::{BenchFile, Failure};
use crate::config::{Bench, Board, Overrides};
use crate::ground::dictionary;
use crate::programs::Programs;
use crate::scenario::Scenario;

pub const EXAMPLE_BENCH: &str = include_str!("../../../config/cubesat.toml");

const EXAMPLE_SCENARIO: &str = include_str!("../../../config/scenarios/wheel-reset.scenario");

pub fn init(folder: &Path) -> Result<(), Failure> {
    let path = folder.join(Bench::FILE_NAME);
    let written = fs::create_dir_all(folder)
        .and_then(|()| File::create_new(&path)?.write_all(EXAMPLE_BENCH.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists if path.exists() => Failure::failed(format!(
            "{} exists already, and was left as it is; choose another folder",
            path.display()
        )),
        _ => Failure::failed(format!("cannot write {}: {error}", path.display())),
    })?;
    let scenario = EXAMPLE_SCENARIO.replace("../cubesat.toml", Bench::FILE_NAME);
    // An existing scenario is the user's own, and is left alone.
    let written = File::create_new(folder.join("wheel-reset.scenario"))
        .and_then(|mut file| file.write_all(scenario.as_bytes()));
    let also = written.map_or_else(|error| format!("but no scenario: {error}"), |()| "and a scenario".into());
    let [bench, folder] = [&path, folder].map(|path| shell_word(&path.to_string_lossy()));
    say(&format!(
        "wrote {}, {also}\nrun it with:  flatbridge run {bench}\ntest it with: flatbridge test {folder}",
        path.display()
    ));
    Ok(())
}

/// With a bench.toml it takes that and the scenarios, since other TOML files there may be another program's.
pub fn check_folder(folder: &BenchFile, registry: &Registry) -> Result<(), Failure> {
    let bench = Some(folder.path()).filter(|path| path.is_file());
    let kinds = [Scenario::EXTENSION, "toml", "dbc", "eds", "dcf"];
    let is_ours = |path: &PathBuf| {
        kinds[..if bench.is_some() { 1 } else { kinds.len() }].iter().any(|it| has_extension(path, it))
    };
    let mut files: Vec<_> =
        fs::read_dir(&folder.file)?.flatten().map(|it| it.path()).filter(is_ours).collect();
    files.sort();
    if bench.is_none() && files.is_empty() {
        return check(folder, false, registry);
    }
    let check_one = |file| {
        check(
            &BenchFile { file, board: folder.board.clone(), played_as: folder.played_as.clone() },
            false,
            registry,
        )
        .err()
    };
    let mut failures: Vec<_> = bench.into_iter().chain(files).filter_map(check_one).collect();
    // A bench's mistake comes again with each of its scenarios. The worst goes last, and gives the exit status.
    failures.dedup_by_key(|failure| failure.to_string());
    failures.sort_by_key(Failure::exit_status);
    let last = failures.pop();
    failures.iter().for_each(|failure| warn(&format!("{failure}\n")));
    last.map_or(Ok(()), Err)
}

pub fn check(file: &BenchFile, wants_json: bool, registry: &Registry) -> Result<(), Failure> {
    let source = file.source()?;
    if device::program::is_path(&source.path) {
        let model = device::program::load(&crate::programs::read(&source.path)?, "")?;
        say(&format!("ok: model {}, whose description is sound; none of its handlers was run", model.name()));
        return Ok(());
    }
    if Scenario::is_one(&source) {
        let scenario = Scenario::parse(&source, None, &file.overrides(), registry)?;
        say(&format!(
            "ok: scenario {}, commands: {}, checks among them: {}",
            scenario.name(),
            scenario.steps.len(),
            scenario.checks
        ));
        return Ok(());
    }
    if device::is_one(&source) {
        return match device::check(&source, registry, Bench::load_engine)? {
            Checked::Passed(summary) => {
                say(&summary);
                Ok(())
            }
            Checked::Failed(failures) => Err(Failure::DeviceTests(failures)),
        };
    }
    if Board::is_profile(&source) {
        let board = Board::parse(&source)?;
        say(&format!("ok: board {}, connectors: {}", board.name, board.connectors.len()));
        return Ok(());
    }
    let Bench { settings, mut engine } = Bench::parse(&source, &file.overrides(), registry)?;
    let layout = engine.layout();
    if wants_json {
        let facts = json!({
            "bench": settings.name, "seed": layout.seed, "needs_real_time": settings.needs_real_time(),
            "flight_is_wired": settings.is_flight_wired(layout), "needs_exec": settings.needs_exec(),
        });
        say(&facts.to_string());
        return Ok(());
    }
    let boards = check_boards(&source, file, layout, registry)?;
    Programs::new(Some(settings.folder.clone())).start(layout, layout.units.ids())?;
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
    boards.iter().for_each(|line| _ = say(line));
    super::front_end::describe_units(&settings, &mut engine);
    Ok(())
}

/// Checks each board of a testbed against its own hardware, and returns a line on each.
fn check_boards(
    source: &Source,
    file: &BenchFile,
    layout: &Layout,
    registry: &Registry,
) -> Result<Vec<String>, FileError> {
    let (Some(testbed), mut lines) = (&layout.testbed, Vec::new()) else { return Ok(Vec::new()) };
    for (id, board) in testbed.boards.entries().filter(|&(id, _)| testbed.if_remote(id).is_none()) {
        let overrides = Overrides { played_as: Some(board.name.clone()), ..file.overrides() };
        let hardware = Bench::parse(source, &overrides, registry)?.settings.board.name;
        let units =
            layout.units.entries().filter(|&(unit, it)| it.twin_of.is_none() && testbed.units[unit] == id);
        let units: Vec<_> = units.map(|(_, unit)| unit.name.as_str()).collect();
        let (name, reads) = (&board.name, board.reads.len());
        lines.push(format!(
            "board {name} on {hardware}, reading {reads} signals of others: {}",
            units.join(", ")
        ));
    }
    Ok(lines)
}

pub fn xtce(Bench { settings, engine }: &Bench) -> Result<(), Failure> {
    let config = settings
        .ground
        .as_ref()
        .ok_or_else(|| Failure::usage("this bench sends no telemetry; add a [ground] table with a `peer`"))?;
    say(dictionary(engine.layout(), config)?.trim_end());
    Ok(())
}
