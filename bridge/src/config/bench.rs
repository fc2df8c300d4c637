//! A whole bench file.

use std::path::{Path, PathBuf};

use flatbridge_engine::{BenchPlan, Command, Engine, Layout, PerPort, PerUnit, Place, UnitId, UnitPlan};
use flatbridge_files::{Diagnostics, FileError, Source, Span, Table, read_format};
use flatbridge_models::{Bus, BusKind, Registry};
use flatbridge_record::{BenchSources, FaultTexts, RecordConfig, RunInfo};
use flatbridge_runtime::mirror::MirrorConfig;
use flatbridge_runtime::ports::{Backing, PortConfig};
use flatbridge_runtime::realtime::{Lockstep, MAX_PORTS, Overrun, Scheduling};

use super::board::Board;
use super::unit::{self, Models, REAL_POWER, Site, Unit};
use super::{Overrides, harness, partners, port_table, telemetry};
use crate::budget::Budget;
use crate::control::{explain, parse_fault};
use crate::ground::GroundConfig;
use crate::web::WebConfig;

const MAX_UNITS: usize = 4096;

/// A bench that is ready to run.
pub struct Bench {
    pub settings: Settings,
    pub engine: Engine,
}

/// All that the engine has no need to know.
pub struct Settings {
    pub name: String,
    pub board: Board,
    pub ports: PerPort<PortConfig>,
    pub shell: ShellPort,
    pub overrun: Overrun,
    pub scheduling: Scheduling,
    pub mirror: Option<MirrorConfig>,
    pub lockstep: Option<Lockstep>,
    /// Where the file is, and so where the paths in it begin.
    pub folder: PathBuf,
    /// The faults that it starts with, as written, under their ids.
    pub faults: FaultTexts,
    pub budget: Budget,
    pub record: Option<RecordConfig>,
    pub ground: Option<GroundConfig>,
    pub web: Option<WebConfig>,
    /// Whether units' modes and memories are kept in files.
    pub is_persistent: bool,
    pub sources: BenchSources,
    pub registry: Registry,
}

impl Settings {
    /// The names of the ports that lead to real devices, if there are any.
    pub fn real_ports(&self) -> Option<String> {
        let real = self.ports.iter().filter(|port| port.backing.device().is_some());
        Some(real.map(|port| port.name.as_str()).collect::<Vec<_>>().join(", "))
            .filter(|names| !names.is_empty())
    }

    pub fn run_info(&self) -> RunInfo {
        RunInfo { bench: self.name.clone(), board: self.board.name.clone(), sources: self.sources.clone() }
    }

    /// Whether something that it talks to goes by the wall clock.
    pub fn needs_real_time(&self) -> bool {
        self.real_ports().is_some() || self.mirror.as_ref().is_some_and(|mirror| !mirror.is_in_lockstep)
    }

    /// Whether every port towards the flight computer is real, so that no program on this machine could stand for it.
    pub fn is_flight_wired(&self, layout: &Layout) -> bool {
        let mut ports = self
            .ports
            .iter()
            .zip(&layout.ports)
            .filter(|port| !port.1.faces_real_units && port.1.card.is_none())
            .peekable();
        ports.peek().is_some() && ports.all(|port| port.0.backing.device().is_some())
    }

    /// Cuts it off from every device, peer and file, for a look at a bench that is not the one on the table.
    pub fn unplug(&mut self) {
        for port in self.ports.iter_mut().filter(|port| port.backing.device().is_some()) {
            port.backing = Backing::Virtual { paced: false };
        }
        (self.shell.device, self.mirror, self.lockstep, self.record, self.ground) = Default::default();
        self.scheduling = Scheduling { priority: 0, cpu: None, lock_memory: false, keep_awake: false };
        self.is_persistent = false;
    }
}

pub struct ShellPort {
    pub bus: Bus,
    pub connector: Option<String>,
    /// Without one the shell is on a virtual port.
    pub device: Option<String>,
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

    /// `profile` is the text of a board, in place of any that is named.
    pub(super) fn parse_on(
        source: &Source,
        profile: Option<&str>,
        overrides: &Overrides,
        registry: &Registry,
    ) -> Result<Self, FileError> {
        let report = &mut Diagnostics::new(source);
        let names = [
            "bench", "realtime", "shell", "ports", "units", "plant", "host", "lockstep", "budget", "record",
            "ground", "web",
        ];
        let [head, realtime, shell, ports, units, mut plant, host, turns, budget, record, ground, web] =
            Table::parse(report)?.sections(names, report);
        head.check_format(report)?;
        let (name, tick, seed, overrun, board_name, faults) = head.read(report, |params| {
            read_format(params);
            (
                params.text_or(
                    "name",
                    &source.path.file_stem().unwrap_or_default().to_string_lossy(),
                    "Its name",
                ),
                params.period("tick", "1 kHz", 1.0..=100e3, "How often the physics runs"),
                params.integer("seed", "1", 0..=u64::MAX, "Seed of all noise"),
                params.choice("overrun", &Overrun::NAMED, "What to do about missed ticks"),
                params.text_or("board", "virtual", "A built-in board, or a board file"),
                params.texts("faults", "Faults to start with, as `fault add` takes them"),
            )
        });
        let seed = overrides.seed.unwrap_or(seed);
        let board = match profile {
            Some(text) => Board::parse(&Source::new(overrides.board.as_ref().unwrap_or(&board_name), text))?,
            None => find_board(overrides.board.as_deref(), &board_name, head.locate("board"), report)?,
        };
        let scheduling = realtime.read(report, |params| Scheduling {
            priority: params.integer("priority", "60", 0..=99, "SCHED_FIFO priority, or 0 for none") as u8,
            cpu: params
                .optional_integer("cpu", "", 0..=1023, "Core to pin to")
                .map(|cpu| cpu as usize)
                .or(board.cpu),
            lock_memory: params.flag("lock_memory", true, "Whether to lock memory"),
            keep_awake: !board.is_virtual,
        });
        let shell_port = shell.read(report, |params| {
            let is_placed = params.has("connector") || params.has("device");
            let (connector, device) =
                if is_placed { port_table::read_place(params, BusKind::Uart, &board) } else { (None, None) };
            ShellPort { bus: port_table::read_serial_format(params), connector, device }
        });

        let has_host = !host.name.is_empty() || overrides.host.is_some();
        let lockstep = turns.read(report, |params| {
            partners::read_lockstep(params, overrides, !turns.name.is_empty(), has_host)
        });
        let (mirror, host_plan) = has_host
            .then(|| host.read(report, |params| partners::read_host(params, overrides, lockstep)))
            .unzip();
        // Time stands still in the flight software's turn, so nothing that it waits for may take any.
        let replies_at_once = lockstep.is_some_and(|lockstep| lockstep.with_flight);

        let port_tables = ports.named_children(MAX_PORTS, &["shell"], report);
        let mut ports: PerPort<_> =
            port_tables.iter().filter_map(|table| port_table::read(table, &board, report)).collect();
        if ports.len() < port_tables.len() {
            return Err(report.invalid());
        }
        for port in &mut ports {
            if let Backing::Virtual { paced } = &mut port.backing {
                *paced &= !replies_at_once;
            }
        }
        harness::bind_lines(&mut ports, &port_tables, report);
        harness::check_places(&board, &ports, &port_tables, (&shell_port, &shell), report);

        let buses: Vec<_> = ports.iter().map(|port| (port.name.clone(), port.bus)).collect();
        let (site, models) = (Site { buses: &buses, tick }, &mut Models::new(registry));
        let mut unit_tables = units.named_children(MAX_UNITS, &["plant", "port", "host"], report);
        if unit_tables.is_empty()
            && ports.is_empty()
            && [&head, &plant, &host].iter().all(|table| table.name.is_empty())
        {
            report.checkpoint()?;
            report.add(0..0, "this file describes no bench", "`flatbridge init DIR` writes an example");
        }
        let mut units: Vec<_> =
            unit_tables.iter().filter_map(|table| unit::read(table, "", models, site, report)).collect();
        plant.name = "plant".into();
        units.extend(unit::read(&plant, "spacecraft", models, site, report));
        unit_tables.push(plant);
        report.checkpoint()?;
        let units = add_twins(units, &unit_tables, &mut ports, report);
        report.checkpoint()?;

        let plans = ports.iter().map(PortConfig::plan).collect();
        let mut engine = BenchPlan { tick, seed, ports: plans, units, host: host_plan, replies_at_once }
            .assemble()
            .map_err(|diagnostics| {
                for diagnostic in diagnostics {
                    let table = match diagnostic.place {
                        Place::Unit(unit) => &unit_tables[unit.0],
                        Place::Port(port) => &port_tables[port.0],
                        Place::Host => &host,
                    };
                    report.add(table.locate(&diagnostic.key), diagnostic.cause, diagnostic.fix);
                }
                report.invalid()
            })?;
        for text in &faults {
            let added = parse_fault(engine.layout(), &ports, text)
                .map_err(|error| error.to_string())
                .and_then(|fault| {
                    engine
                        .execute(Command::AddFault(fault), &mut ())
                        .map_err(|error| explain(engine.layout(), error))
                });
            if let Err(cause) = added {
                report.add(
                    head.locate("faults"),
                    format!("in `{text}`: {cause}"),
                    "write it as `fault add` takes it",
                );
            }
        }
        let layout = engine.layout();
        let budget = budget.read(report, Budget::read);
        let record = record.read(report, |params| telemetry::read_record(params, layout));
        let ground = (!ground.name.is_empty())
            .then(|| ground.read(report, |params| telemetry::read_ground(params, layout, source)));
        let web =
            (!web.name.is_empty()).then(|| web.read(report, |params| telemetry::read_web(params, source)));
        report.checkpoint()?;
        let sources = BenchSources {
            file_name: source.path.file_name().unwrap_or_default().to_string_lossy().into(),
            text: source.text.clone(),
            overrides: serde_json::json!(overrides),
            board: board.text.clone(),
            files: source.files(),
        };
        Ok(Self {
            settings: Settings {
                faults: (1..).zip(faults).collect(),
                folder: source.resolve(""),
                is_persistent: true,
                registry: registry.clone(),
                budget,
                record,
                ground,
                web,
                sources,
                name,
                board,
                ports,
                shell: shell_port,
                overrun,
                scheduling,
                mirror,
                lockstep,
            },
            engine,
        })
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
    for (Unit { mut plan, twin, real_power }, table) in units.into_iter().zip(tables) {
        if let Some(Err((cause, fix))) = real_power
            .map(|line| harness::bind_line(ports, None, &line, format!("{}.{REAL_POWER}", plan.name)))
        {
            report.add(table.locate(REAL_POWER), cause, fix);
        }
        if let Some((real, twin)) = plan.real.as_mut().zip(twin) {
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
            report.add(span, format!("unknown board `{written}`"), fix);
            report.invalid()
        })?,
    }
}
