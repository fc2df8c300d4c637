//! The `[testbed]` and `[boards.NAME]` tables.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_engine::{
    BoardId, LEAD, MAX_BOARDS, PerBoard, PerPort, PerUnit, PortId, TestbedPlan, UnitPlan,
};
use flatbridge_files::text::printable;
use flatbridge_files::{Diagnostics, FileError, Table};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Params, Period};
use flatbridge_runtime::ports::{Backing, PortConfig};
use flatbridge_runtime::realtime::Lockstep;
use flatbridge_runtime::testbed::{HEARTBEAT, LinkPolicy, new_run_id};

use super::Overrides;
use super::partners::read_address;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7447";
/// Every tick is a packet each way.
const MAX_TICK_RATE: f64 = 5e3;

/// How one board takes part in a testbed.
#[derive(Clone)]
pub struct TestbedConfig {
    pub boards: PerBoard<String>,
    pub here: BoardId,
    /// Where the lead listens.
    pub address: String,
    /// The folder of certificates and keys. Without one the link is plain TCP, on loopback.
    pub credentials: Option<PathBuf>,
    pub scouting: bool,
    pub policy: LinkPolicy,
    /// The ports that the file puts on the wires of other boards.
    pub remote_real_ports: Vec<PortId>,
    /// Tells one run of the lead from another. A follower takes the lead's.
    pub session: u32,
}

/// The boards that a bench file names.
pub struct Boards {
    pub tables: PerBoard<Table>,
    /// Each one's hardware, if it is not that of `[bench]`.
    profiles: PerBoard<Option<String>>,
    /// `None` if one process plays them all.
    pub here: Option<BoardId>,
}

impl Boards {
    /// `None` for a bench that has none.
    pub fn read(
        boards: Table,
        testbed: &Table,
        overrides: &Overrides,
        report: &mut Diagnostics,
    ) -> Result<Option<Self>, FileError> {
        let heading =
            [&boards, testbed].into_iter().find(|table| !table.name.is_empty()).map(|it| it.span.clone());
        let tables: PerBoard<Table> = boards.named_children(MAX_BOARDS, &[], report).into();
        report.checkpoint()?;
        if let Some(span) = heading.filter(|_| tables.len() < 2) {
            report.add(
                span,
                "a testbed needs two boards or more",
                "add a table such as `[boards.power]` for each",
            );
            return Err(report.error());
        }
        let find = |name: &String| {
            tables.find(|table| table.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let fix = match tables.is_empty() {
                    true => "leave out --as, or add a [boards.NAME] table for each board".into(),
                    false => advice(name, tables.iter().map(|table| table.name.as_str())),
                };
                let path = report.source.path.display();
                FileError(printable(&format!("error: {path} has no board `{name}`\n  fix: {fix}")))
            })
        };
        let here = overrides.played_as.as_ref().map(find).transpose()?;
        let read_profile = |params: &mut Params| {
            params.texts("ports", "The ports on its wires");
            params.texts("units", "Its units that are on no port");
            params.text("board", "A built-in board, or a board file")
        };
        let profiles = tables.iter().map(|table| table.read(report, read_profile)).collect();
        Ok((!tables.is_empty()).then_some(Self { tables, profiles, here }))
    }

    /// The hardware of the board that is played here, and the table that names it.
    pub fn own_profile(&self) -> Option<(&str, &Table)> {
        Some((self.profiles[self.here?].as_deref()?, &self.tables[self.here?]))
    }

    pub fn is_remote(&self, board: BoardId) -> bool {
        self.here.is_some_and(|here| here != board)
    }

    /// For each of `items`, the board that lists it under `key`.
    pub fn listed(&self, key: &str, items: &[Table], report: &mut Diagnostics) -> Vec<Option<BoardId>> {
        let mut homes = vec![None; items.len()];
        let listings = self
            .tables
            .entries()
            .flat_map(|(board, table)| table.list(key).iter().map(move |it| (board, it)));
        for (board, listing) in listings {
            let (name, span) = (listing.text.trim(), listing.span.clone());
            match items.iter().position(|item| item.name.eq_ignore_ascii_case(name)) {
                None => report.add(
                    span,
                    format!("`{name}` is not among the bench's {key}"),
                    advice(name, items.iter().map(|item| item.name.as_str())),
                ),
                Some(index) => {
                    if let Some(first) = homes[index].replace(board) {
                        let cause = format!("`{name}` is on board `{}` already", self.tables[first].name);
                        report.add(span, cause, "list it once");
                    }
                }
            }
        }
        homes
    }

    /// Takes the other boards' ports off this one's wires, and returns those of them that are real. `usual` is the
    /// hardware of `[bench]`, and `chosen` that of `--board`.
    pub fn disown(
        &self,
        ports: &mut PerPort<PortConfig>,
        homes: &PerPort<BoardId>,
        (usual, chosen): (&str, Option<&str>),
    ) -> Vec<PortId> {
        let (mut real, is_virtual) = (Vec::new(), |profile: &str| profile.eq_ignore_ascii_case("virtual"));
        for (id, port) in ports.entries_mut().filter(|(id, _)| self.is_remote(homes[*id])) {
            let is_on_a_desk = chosen.is_some_and(is_virtual)
                || is_virtual(self.profiles[homes[id]].as_deref().unwrap_or(usual));
            if port.backing.device().is_some() || (port.connector.is_some() && !is_on_a_desk) {
                real.push(id);
            }
            (port.backing, port.connector, port.appearance) = (Backing::Virtual { paced: false }, None, None);
        }
        real
    }

    /// A unit goes with its port. One that has none is on the lead, unless a board lists it.
    pub fn plan(
        &self,
        (units, tables): (&mut PerUnit<UnitPlan>, &[Table]),
        ports: PerPort<BoardId>,
        first_tick: u64,
        report: &mut Diagnostics,
    ) -> TestbedPlan {
        // The last table is the plant's.
        let listed = self.listed("units", &tables[..tables.len() - 1], report);
        let mut homes = PerUnit::<BoardId>::default();
        for (id, unit) in units.entries_mut() {
            let given = unit.twin_of.map(|original| homes[original]).or(listed.get(id.0).copied().flatten());
            let home = given.or(unit.ports().next().map(|(_, port)| ports[port])).unwrap_or(LEAD);
            unit.declaration.memory_file.take_if(|_| self.is_remote(home));
            homes.push(home);
        }
        TestbedPlan { boards: self.names(), here: self.here, ports, units: homes, first_tick }
    }

    fn names(&self) -> PerBoard<String> {
        self.tables.iter().map(|table| table.name.clone()).collect()
    }

    /// Reads `[testbed]`. It gives `None` if one process plays all the boards.
    pub fn read_link(
        &self,
        table: &Table,
        (tick, lockstep): (Period, Option<Lockstep>),
        remote_real_ports: Vec<PortId>,
        report: &mut Diagnostics,
    ) -> Option<TestbedConfig> {
        if tick.hertz() > MAX_TICK_RATE {
            let cause = format!(
                "boards exchange their signals on every tick, and {} Hz is too fast for that",
                tick.hertz()
            );
            report.add(self.tables[LEAD].span.clone(), cause, "make `tick` 5 kHz or less");
        }
        let source = report.source;
        table.read(report, |params| {
            let address =
                read_address(params, "address", "Where the lead listens").unwrap_or(DEFAULT_ADDRESS.into());
            let credentials = params.text("credentials", "The folder of certificates and keys");
            let scouting = params.flag("scouting", false, "Whether followers find the lead by multicast");
            if credentials.is_none() && (scouting || !is_loopback(&address)) {
                params.reject(
                    if scouting { "scouting" } else { "address" },
                    "beyond loopback the boards must prove who they are",
                    "add credentials = \"keys\"; docs/testbed.md says how to make them",
                );
            }
            let policy = read_policy(params, lockstep);
            let credentials = credentials.map(|folder| source.resolve(&folder));
            let (boards, here, session) = (self.names(), self.here?, new_run_id());
            Some(TestbedConfig {
                boards,
                here,
                address,
                credentials,
                scouting,
                policy,
                remote_real_ports,
                session,
            })
        })
    }
}

/// A name does not count, since it may resolve to anything.
fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
}

fn read_policy(params: &mut Params, lockstep: Option<Lockstep>) -> LinkPolicy {
    let mut timeout = params.duration("timeout", "1 s", "After this much silence, a board is lost");
    if !params.has("timeout") {
        // In lockstep nothing is late, and giving up on a board would change the run.
        timeout = timeout.max(lockstep.map_or(Duration::ZERO, |lockstep| lockstep.turn_timeout));
    } else if timeout < 4 * HEARTBEAT {
        params.reject("timeout", "this `timeout` could pass between two heartbeats", "allow 200 ms or more");
    }
    let choices = [("hold", false), ("stop", true)];
    LinkPolicy { timeout, stops_when_lost: params.choice("when_lost", &choices, "When a board is lost") }
}
