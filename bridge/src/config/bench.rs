//! Loading a whole bench file.

use std::path::{Path, PathBuf};

use flatbridge_engine::{
    BenchPlan, Command, Drive, Engine, LEAD, Layout, PerPort, PerUnit, Place, UnitId, UnitPlan,
};
use flatbridge_files::text::warn;
use flatbridge_files::{Diagnostics, FileError, Source, Span, Table, read_format};
use flatbridge_models::{BusKind, Params, Period, Registry};
use flatbridge_record::BenchSources;
use flatbridge_runtime::front_end::FrontEndConfig;
use flatbridge_runtime::ports::{Backing, Options, PortConfig};
use flatbridge_runtime::realtime::{MAX_PORTS, Overrun, Scheduling};

use super::board::Board;
use super::testbed::Boards;
use super::unit::{self, Models, Parameters, REAL_POWER, Unit, UnitContext};
use super::{Overrides, Settings, ShellPort, Tunings, appearances, harness, partners, port_table, telemetry};
use crate::budget::Budget;
use crate::control::{ShellError, check_effect, check_match, explain, parse_fault};

const MAX_UNITS: usize = 4096;
const SECTIONS: [&str; 16] = [
    "bench",
    "realtime",
    "shell",
    "ports",
    "units",
    "plant",
    "host",
    "lockstep",
    "budget",
    "record",
    "ground",
    "web",
    "front_ends",
    "files",
    "testbed",
    "boards",
];

/// A bench that is ready to run.
pub struct Bench {
    pub settings: Settings,
    pub engine: Engine,
}

impl Bench {
    pub const FILE_NAME: &str = "bench.toml";

    /// A folder stands for the bench file in it.
    pub fn file_at(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(Self::FILE_NAME) } else { path.into() }
    }

    pub fn parse(source: &Source, overrides: &Overrides, registry: &Registry) -> Result<Self, FileError> {
        Self::parse_on(source, None, overrides, registry)
    }

    /// `profile` is the text of a board profile, to use in place of the one that the file or `overrides` names.
    pub(super) fn parse_on(
        source: &Source,
        profile: Option<&str>,
        overrides: &Overrides,
        registry: &Registry,
    ) -> Result<Self, FileError> {
        let report = &mut Diagnostics::new(source);

        let [
            head,
            realtime,
            shell,
            ports,
            units,
            mut plant,
            host,
            lockstep_table,
            budget,
            record,
            ground,
            web,
            front_ends,
            files,
            testbed,
            boards,
        ] = Table::parse(report)?.sections(SECTIONS, report);
        head.check_format(report)?;
        let Header { name, tick, seed, overrun, board_name, faults } =
            head.read(report, |params| Header::read(params, source));
        let seed = overrides.seed.unwrap_or(seed);
        let boards = Boards::read(boards, &testbed, overrides, report)?;
        let (written, place) = boards.as_ref().and_then(Boards::own_profile).unwrap_or((&board_name, &head));
        let board = match profile {
            Some(text) => Board::parse(&Source::new(overrides.board.as_deref().unwrap_or(written), text))?,
            None => find_board(overrides.board.as_deref(), written, place.locate("board"), report)?,
        };
        let scheduling = realtime.read(report, |params| read_scheduling(params, &board));
        let shell_port = shell.read(report, |params| read_shell(params, &board));

        let has_host = !host.name.is_empty() || overrides.host.is_some();
        let lockstep = lockstep_table.read(report, |params| {
            partners::read_lockstep(params, overrides, !lockstep_table.name.is_empty(), has_host)
        });
        let (mirror, host_plan) = has_host
            .then(|| host.read(report, |params| partners::read_host(params, overrides, lockstep)))
            .unzip();
        // Bench time stands still in the flight software's turn, so a reply that took any would never arrive.
        let replies_at_once = lockstep.is_some_and(|lockstep| lockstep.with_flight);

        let port_tables = ports.named_children(MAX_PORTS, &["shell"], report);
        let front_ends = super::front_ends::read(front_ends, report);
        let listed = boards.as_ref().map(|boards| boards.listed("ports", &port_tables, report));
        let homes: PerPort<_> = listed
            .unwrap_or(vec![None; port_tables.len()])
            .into_iter()
            .map(|it| it.unwrap_or(LEAD))
            .collect();
        // Another board's connectors mean nothing here, and the virtual board takes any.
        let desk = find_board(Some("virtual"), "", 0..0, report)?;
        let hardware = homes
            .iter()
            .map(|&home| if boards.as_ref().is_some_and(|it| it.is_remote(home)) { &desk } else { &board });
        let mut ports = read_ports(&port_tables, (hardware, &front_ends), replies_at_once, report)?;
        let testbed = boards.as_ref().and_then(|boards| {
            let real_ports = boards.disown(&mut ports, &homes, (&board_name, overrides.board.as_deref()));
            boards.read_link(&testbed, (tick, lockstep), real_ports, report)
        });
        harness::check_conflicts(&board, (&ports, &homes), &port_tables, (&shell_port, &shell), report);

        // `board` is free as a name where there are no boards, since older benches may use it.
        let reserved = &["plant", "port", "host", "board"][..3 + usize::from(boards.is_some())];
        let mut unit_tables = units.named_children(MAX_UNITS, reserved, report);
        if unit_tables.is_empty()
            && ports.is_empty()
            && [&head, &plant, &host].iter().all(|table| table.name.is_empty())
        {
            report.checkpoint()?;
            report.add(0..0, "this file describes no bench", "`flatbridge init DIR` writes an example");
        }
        plant.name = "plant".into();
        unit_tables.push(plant);
        let (mut units, parameters) =
            read_units(&unit_tables, &mut ports, (tick, &overrides.tuned), registry, report)?;

        let plans = ports.iter().map(PortConfig::plan).collect();
        let first_tick = overrides.first_tick.unwrap_or(0);
        let placement =
            boards.as_ref().map(|it| it.plan((&mut units, &unit_tables), homes, first_tick, report));
        let plan = BenchPlan {
            tick,
            seed,
            ports: plans,
            units,
            host: host_plan,
            testbed: placement,
            replies_at_once,
        };
        let mut engine = assemble(plan, &unit_tables, &port_tables, (&host, boards.as_ref()), report)?;
        super::front_ends::check_plans(front_ends.len(), &engine, &ports, &unit_tables, report);
        super::programs::check(engine.layout(), &ports, &unit_tables, report);
        // A bench that is built again takes its buffers from a checkpoint, and the files may be gone.
        if profile.is_none() {
            super::buffer_files::fill(&mut engine, &unit_tables, report);
        }
        let are_added = add_faults(&mut engine, &ports, &faults, &head, report);
        // A recording must replay with the faults that its bench had.
        if are_added && profile.is_none() {
            check_faults(engine.layout(), &ports, &faults, &head, report);
        }
        let layout = engine.layout();
        let file_tables = files.named_children(appearances::MAX_FILES, &[], report);
        let manifest = appearances::read_manifest(layout, (&ports, &port_tables), &file_tables, report);
        let flight_power = appearances::find_power(layout, &unit_tables, report);
        let budget = budget.read(report, Budget::read);
        let record = record.read(report, |params| telemetry::read_record(params, &engine));
        let ground = (!ground.name.is_empty())
            .then(|| ground.read(report, |params| telemetry::read_ground(params, layout, source)));
        let web =
            (!web.name.is_empty()).then(|| web.read(report, |params| telemetry::read_web(params, source)));
        report.checkpoint()?;
        let mut settings = Settings {
            faults: (1..).zip(faults).collect(),
            folder: source.resolve(""),
            keeps_history: false,
            is_persistent: true,
            copies_memories: false,
            is_unplugged: false,
            registry: registry.clone(),
            budget,
            record,
            ground,
            web,
            sources: keep_sources(source, overrides, &board),
            name,
            board,
            ports,
            front_ends,
            shell: shell_port,
            overrun,
            scheduling,
            mirror,
            lockstep,
            manifest,
            flight_power,
            parameters,
            testbed,
        };
        if settings.is_follower() {
            (settings.mirror, settings.ground, settings.web) = Default::default();
        }
        Ok(Self { settings, engine })
    }
}

/// The `[bench]` table.
struct Header {
    name: String,
    tick: Period,
    seed: u64,
    overrun: Overrun,
    board_name: String,
    faults: Vec<String>,
}

impl Header {
    fn read(params: &mut Params, source: &Source) -> Self {
        read_format(params);
        let file_stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
        Self {
            name: params.text_or("name", &file_stem, "Its name"),
            tick: params.period("tick", "1 kHz", 1.0..=100e3, "How often the physics runs"),
            seed: params.integer("seed", "1", 0..=u64::MAX, "Seed of all noise"),
            overrun: params.choice("overrun", &Overrun::NAMED, "What to do about missed ticks"),
            board_name: params.text_or("board", "virtual", "A built-in board, or a board file"),
            faults: params.texts("faults", "Faults to start with, as `fault add` takes them"),
        }
    }
}

fn read_scheduling(params: &mut Params, board: &Board) -> Scheduling {
    Scheduling {
        priority: params.integer("priority", "60", 0..=99, "SCHED_FIFO priority, or 0 for none") as u8,
        cpu: params
            .optional_integer("cpu", "", 0..=1023, "Core to pin to")
            .map(|cpu| cpu as usize)
            .or(board.cpu),
        lock_memory: params.flag("lock_memory", true, "Whether to lock memory"),
        keep_awake: !board.is_virtual,
    }
}

fn read_shell(params: &mut Params, board: &Board) -> ShellPort {
    let is_placed = params.has("connector") || params.has("device");
    let (connector, device) =
        if is_placed { port_table::read_place(params, BusKind::Uart, board) } else { (None, None) };
    ShellPort { bus: port_table::read_serial_format(params), connector, device }
}

/// `hardware` has the board of each port.
fn read_ports<'a>(
    tables: &[Table],
    (hardware, front_ends): (impl Iterator<Item = &'a Board>, &[FrontEndConfig]),
    replies_at_once: bool,
    report: &mut Diagnostics,
) -> Result<PerPort<PortConfig>, FileError> {
    let mut ports: PerPort<_> = tables
        .iter()
        .zip(hardware)
        .filter_map(|(table, board)| port_table::read(table, board, front_ends, report))
        .collect();
    if ports.len() < tables.len() {
        return Err(report.error());
    }
    for port in &mut ports {
        if let Backing::Virtual { paced } = &mut port.backing {
            *paced &= !replies_at_once;
        }
    }
    harness::bind_lines(&mut ports, tables, report);
    Ok(ports)
}

/// The last of `tables` is the plant's.
fn read_units(
    tables: &[Table],
    ports: &mut [PortConfig],
    (tick, tuned): (Period, &Tunings),
    registry: &Registry,
    report: &mut Diagnostics,
) -> Result<(PerUnit<UnitPlan>, PerUnit<Parameters>), FileError> {
    let buses: Vec<_> = ports.iter().map(|port| (port.name.clone(), port.bus)).collect();
    let (context, models) = (UnitContext { buses: &buses, tick, tuned }, &mut Models::new(registry));
    let mut units = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let default_model = if index + 1 == tables.len() { "spacecraft" } else { "" };
        units.extend(unit::read(table, default_model, models, context, report));
    }
    report.checkpoint()?;
    let parameters = units.iter_mut().map(|unit| std::mem::take(&mut unit.parameters)).collect();
    let units = add_twins(units, tables, ports, report);
    report.checkpoint()?;
    Ok((units, parameters))
}

/// Builds the engine, and reports each of its diagnostics at the table that caused it.
fn assemble(
    plan: BenchPlan,
    unit_tables: &[Table],
    port_tables: &[Table],
    (host, boards): (&Table, Option<&Boards>),
    report: &mut Diagnostics,
) -> Result<Engine, FileError> {
    plan.assemble().map_err(|diagnostics| {
        for diagnostic in diagnostics {
            let table = match diagnostic.place {
                Place::Unit(unit) => &unit_tables[unit.0],
                Place::Port(port) => &port_tables[port.0],
                Place::Host => host,
                Place::Board(board) => boards.map_or(host, |boards| &boards.tables[board]),
            };
            report.add(
                table.locate(&diagnostic.key),
                super::assembly_errors::cause(&diagnostic),
                super::assembly_errors::fix(&diagnostic.error),
            );
        }
        report.error()
    })
}

/// Adds the faults that the `[bench]` table, `head`, lists. Returns whether it could add them all.
fn add_faults(
    engine: &mut Engine,
    ports: &PerPort<PortConfig>,
    faults: &[String],
    head: &Table,
    report: &mut Diagnostics,
) -> bool {
    let errors = report.count();
    for (id, text) in (1..).zip(faults) {
        if let Err(cause) = add_fault(engine, ports, id, text) {
            report.add(
                head.locate("faults"),
                format!("in `{text}`: {cause}"),
                "write it as `fault add` takes it",
            );
        }
    }
    report.count() == errors
}

/// Refuses a mistyped `match`, and warns of any other fault that can change nothing. `fault add` would refuse that too,
/// but a bench that has one still opens.
fn check_faults(
    layout: &Layout,
    ports: &PerPort<PortConfig>,
    faults: &[String],
    head: &Table,
    report: &mut Diagnostics,
) {
    let (source, list) = (report.source, head.locate("faults"));
    for text in faults {
        let Ok(fault) = parse_fault(layout, ports, text) else { continue };
        // The list may take several lines. A text that was written with escapes is placed at the list's start.
        let start = source.text[list.start..].find(text).map(|offset| list.start + offset);
        let span = start.map_or(list.clone(), |start| start..start + text.len());
        if let Err(cause) = check_match(layout, &fault) {
            report.add(
                span,
                format!("in `{text}`: {cause}"),
                "use a word that `dump` shows, or bytes like 2011??15",
            );
        } else if let Err(cause) = check_effect(layout, &fault) {
            warn(&format!(
                "warning: {}:{}: in `{text}`: {cause}",
                source.path.display(),
                source.line_number(&span)
            ));
        }
    }
}

fn add_fault(
    engine: &mut Engine,
    ports: &PerPort<PortConfig>,
    id: u32,
    text: &str,
) -> Result<u32, ShellError> {
    let fault = parse_fault(engine.layout(), ports, text)?;
    let is_remote = fault.remote_board(engine.layout()).is_some();
    engine
        .execute(if is_remote { Command::CountFaults(id) } else { Command::AddFault(fault) }, &mut ())
        .map_err(|error| ShellError::failed(explain(engine.layout(), error)))
}

/// All that is needed to build the same bench again. Call it last, once every included file has been read.
fn keep_sources(source: &Source, overrides: &Overrides, board: &Board) -> BenchSources {
    BenchSources {
        file_name: source.path.file_name().unwrap_or_default().to_string_lossy().into(),
        text: source.text.clone(),
        overrides: serde_json::json!(overrides),
        board: board.text.clone(),
        files: source.files(),
    }
}

/// Binds each `real_power` line, and puts the twins after all other units.
fn add_twins(
    units: Vec<Unit>,
    tables: &[Table],
    ports: &mut [PortConfig],
    report: &mut Diagnostics,
) -> PerUnit<UnitPlan> {
    let (first_twin, mut plans, mut twins) = (units.len(), Vec::new(), Vec::new());
    for (Unit { mut plan, twin, real_power, .. }, table) in units.into_iter().zip(tables) {
        let signal = format!("{}.{REAL_POWER}", plan.name);
        if let Some(Err(error)) =
            real_power.map(|line| harness::bind_line(ports, None, &line, signal.clone()))
        {
            report.add(table.locate(REAL_POWER), error.to_string(), error.fix());
        }
        if let Some((real, twin)) = plan.real.as_mut().zip(twin) {
            // Only a line that stays off without the bridge can stand in for the safe command at the end.
            let stays_off = |port: &PortConfig| matches!(&port.options, Options::Gpio(line) if line.signal.as_ref() == Some(&signal) && line.safe == Drive::Inactive);
            real.is_off_when_stopped = !real.is_line_a_transceiver && ports.iter().any(stays_off);
            real.rests_at_end &= real.rests_on_release || !real.is_off_when_stopped;
            real.twin = UnitId(first_twin + twins.len());
            twins.push(UnitPlan { twin_of: Some(UnitId(plans.len())), ..twin });
        }
        plans.push(plan);
    }
    plans.append(&mut twins);
    plans.into()
}

fn find_board(
    chosen: Option<&str>,
    written: &str,
    span: Span,
    report: &mut Diagnostics,
) -> Result<Board, FileError> {
    match chosen {
        Some(name) => Board::find(name, Path::new(name)).map_err(|fix| {
            FileError(flatbridge_files::text::printable(&format!(
                "error: unknown board `{name}`\n  fix: {fix}"
            )))
        })?,
        None => Board::find(written, &report.source.resolve(written)).map_err(|fix| {
            report.add(span, format!("unknown board `{written}`"), fix.to_string());
            report.error()
        })?,
    }
}
