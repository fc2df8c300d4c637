//! `units` and `ports`.

use flatbridge_engine::{BoardId, BusState, LEAD, Layout, Life, Mode, PortId, Role, UnitId};
use flatbridge_files::text::headed_table;
use flatbridge_models::BusKind;
use flatbridge_runtime::front_end::FRONT_END_LIMITS;
use flatbridge_runtime::ports::{Backing, PortConfig, location};
use flatbridge_runtime::realtime::link::Observation;
use serde::{Serialize, Serializer};

use super::{BenchInfo, ByName, Report};

#[derive(Serialize)]
pub struct UnitEntry {
    #[serde(flatten)]
    pub home: Option<Home>,
    ports: Vec<String>,
    real_port: Option<String>,
    /// The ports behind it, if it is a PCI card.
    behind: Vec<String>,
    /// The signal that joins it to its bus.
    gate: Option<String>,
    pub model: String,
    port: Option<String>,
    address: Option<u32>,
    #[serde(serialize_with = "mode_name")]
    pub mode: Mode,
    #[serde(serialize_with = "life_name")]
    pub state: Life,
    /// The signal that switches it on.
    power: Option<String>,
    pub power_draw: f64,
    pub frames_in: u64,
    pub frames_out: u64,
    pub overflows: u64,
    pub conflicts: u64,
    /// Of its model's program.
    pub failed: bool,
    slow_replies: u64,
}

/// The board of a testbed that has a unit or a port.
#[derive(Serialize)]
pub struct Home {
    board: String,
    /// If so, the rest of the entry is as last heard.
    pub board_lost: bool,
}

impl Home {
    fn of(layout: &Layout, seen: &Observation, board: Option<BoardId>) -> Option<Self> {
        Some(Self { board: layout.board_name(board?).into(), board_lost: seen.is_away(board) })
    }
}

/// Only a lead knows of other boards' units and ports.
pub fn is_known(seen: &Observation, remote: Option<BoardId>) -> bool {
    remote.is_none() || seen.peers.iter().any(|peer| peer.board != LEAD)
}

pub fn mode_name<S: Serializer>(mode: &Mode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(mode.name())
}

fn life_name<S: Serializer>(life: &Life, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(life.name())
}

pub fn units(layout: &Layout, seen: &Observation) -> ByName<UnitEntry> {
    let devices = layout.units.entries().filter(|(_, unit)| unit.is_device() && is_known(seen, unit.remote));
    devices.map(|(id, unit)| (unit.name.clone(), UnitEntry::of(layout, seen, id))).collect()
}

impl UnitEntry {
    pub fn state_name(&self) -> &'static str {
        match (self.mode.is_real(), self.failed) {
            _ if self.is_away() => "LOST",
            (true, _) => "-",
            (_, true) => "FAILED",
            _ => self.state.name(),
        }
    }

    pub fn is_away(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.board_lost)
    }

    fn of(layout: &Layout, seen: &Observation, id: UnitId) -> Self {
        let (view, unit, status) = (&seen.view, &layout.units[id], &seen.view.units[id]);
        let name_of = |port: PortId| layout.ports[port].name.clone();
        let behind = layout.ports.iter().filter(|port| port.card.is_some_and(|card| card.0 == id));
        Self {
            home: Home::of(layout, seen, layout.testbed.as_ref().map(|testbed| testbed.units[id])),
            ports: unit.links.iter().map(|link| name_of(link.port)).collect(),
            real_port: unit.real.as_ref().and_then(|real| real.port).map(name_of),
            behind: behind.map(|port| port.name.clone()).collect(),
            gate: unit.gate().map(|gate| layout.signals[gate.0].name.clone()),
            model: unit.model.clone(),
            port: unit.links.first().map(|link| name_of(link.port)),
            address: unit.links.first().and_then(|link| link.address),
            mode: status.mode,
            state: status.life,
            power: unit.supply().map(|supply| layout.signals[supply.0].name.clone()),
            power_draw: unit
                .electrical
                .map_or(0.0, |electrical| view.truth[electrical.power_draw.id(unit.wiring.first_signal).0]),
            frames_in: status.frames_in,
            frames_out: status.frames_out,
            overflows: status.overflows,
            conflicts: status.conflicts,
            failed: status.has_failed,
            slow_replies: status.slow_replies,
        }
    }
}

impl Report for ByName<UnitEntry> {
    fn text(&self) -> String {
        let rows = self.iter().map(|(name, unit)| {
            let port = match (&unit.port, unit.address) {
                (Some(port), Some(address)) => format!("{port} {address:#04X}"),
                (Some(port), None) => port.clone(),
                (None, _) => "-".into(),
            };
            let port = unit.home.iter().fold(port, |port, home| format!("{port} on {}", home.board));
            [
                name.into(),
                unit.model.clone(),
                port,
                unit.mode.name().into(),
                unit.state_name().into(),
                format!("{:.2} W", unit.power_draw),
                unit.frames_in.to_string(),
                unit.frames_out.to_string(),
            ]
        });
        headed_table(["UNIT", "MODEL", "PORT", "MODE", "STATE", "DRAW", "IN", "OUT"], rows)
    }
}

#[derive(Serialize)]
pub struct PortEntry {
    #[serde(flatten)]
    home: Option<Home>,
    pub load: Option<f64>,
    pub kind: &'static str,
    bit_rate: Option<u32>,
    path: Option<String>,
    /// For a radio port: its transport, and where it listens.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    front_end: Option<FrontEndPlace>,
    #[serde(rename = "virtual")]
    is_virtual: bool,
    pub state: PortState,
    clients: Option<u32>,
    pub losses: u64,
    active: bool,
    pub frames_in: u64,
    pub frames_out: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub damaged: u64,
    pub errors: u64,
    pub unanswered: u64,
    pub late: u64,
    pub overflows: u64,
    pub dropped: u64,
    unheard: u64,
    muted: u64,
    severed: u64,
    queue_full: u64,
    pub stale: u64,
    aged: u64,
    merged: u64,
    bus_offs: u64,
    link_downs: u64,
    reloads: u64,
    /// The PCI card that it is behind. It has either that or a `path`, unless it is on another board.
    #[serde(skip)]
    card: Option<String>,
}

#[derive(Serialize)]
struct FrontEndPlace {
    connector: String,
    /// Such as `SDA GP0, SCL GP1`.
    pins: String,
    limits: &'static str,
}

impl FrontEndPlace {
    fn of(port: &PortConfig) -> Option<Self> {
        let Backing::FrontEnd { connector, .. } = port.backing else { return None };
        let pins: Vec<_> =
            connector.pins().into_iter().map(|(signal, gpio)| format!("{signal} GP{gpio}")).collect();
        Some(Self { connector: port.connector.clone()?, pins: pins.join(", "), limits: FRONT_END_LIMITS })
    }
}

#[derive(Clone, Copy)]
pub enum PortState {
    Open,
    /// A virtual port with no client.
    Unused,
    Lost,
    /// A CAN controller that has errors, or is down.
    Degraded(BusState),
}

impl PortState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Unused => "unused",
            Self::Lost => "lost",
            Self::Degraded(state) => BusState::NAMES[state as usize],
        }
    }
}

impl Serialize for PortState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

pub fn ports(info: &BenchInfo, seen: &Observation) -> ByName<PortEntry> {
    info.settings
        .ports
        .entries()
        .filter(|&(id, _)| is_known(seen, info.layout.ports[id].remote))
        .map(|(id, port)| (port.name.clone(), PortEntry::of(info, seen, id)))
        .collect()
}

impl PortEntry {
    fn of(info: &BenchInfo, seen: &Observation, id: PortId) -> Self {
        let (config, port) = (&info.settings.ports[id], &info.layout.ports[id]);
        let (counters, health, truth) = (seen.view.ports[id], seen.health[id], &seen.view.truth);
        let is_radio = config.bus.kind == BusKind::Radio;
        let address = is_radio.then(|| std::fs::read_to_string(location(config, &info.ports_folder)).ok());
        Self {
            home: Home::of(&info.layout, seen, info.layout.testbed.as_ref().map(|testbed| testbed.ports[id])),
            address: address.flatten().map(|text| text.trim().into()),
            front_end: FrontEndPlace::of(config),
            load: match port.role {
                Role::Traffic { load, .. } if !is_radio => Some(truth[load.0]),
                _ => None,
            },
            kind: config.bus.kind.name(),
            bit_rate: health.baud.or(Some(config.bus.bit_rate)).filter(|&rate| rate > 0),
            path: (port.card.is_none() && port.remote.is_none())
                .then(|| location(config, &info.ports_folder).display().to_string()),
            is_virtual: !info.settings.is_real(id),
            state: match health.state {
                _ if health.is_lost || seen.is_away(port.remote) => PortState::Lost,
                BusState::Active if health.clients == Some(0) => PortState::Unused,
                BusState::Active => PortState::Open,
                other => PortState::Degraded(other),
            },
            active: truth[port.active.0] != 0.0,
            card: port.card.map(|card| info.layout.units[card.0].name.clone()),
            frames_in: counters.frames_in,
            frames_out: counters.frames_out,
            bytes_in: counters.bytes_in,
            bytes_out: counters.bytes_out,
            damaged: counters.damaged,
            unanswered: counters.unanswered,
            late: counters.late,
            overflows: counters.overflows,
            muted: counters.muted,
            severed: counters.severed,
            clients: health.clients,
            losses: health.losses,
            errors: health.errors,
            dropped: health.dropped,
            unheard: health.unheard,
            queue_full: health.queue_full,
            stale: health.stale,
            aged: health.aged,
            merged: health.merged,
            bus_offs: health.bus_offs,
            link_downs: health.link_downs,
            reloads: health.reloads,
        }
    }

    /// The BAD column: damaged frames and the driver's errors.
    pub fn total_bad(&self) -> u64 {
        self.damaged + self.errors
    }

    /// The DROPPED column: all output that was not delivered in time.
    pub fn total_dropped(&self) -> u64 {
        self.late + self.overflows + self.dropped + self.stale
    }
}

impl Report for ByName<PortEntry> {
    fn text(&self) -> String {
        let rows = self.iter().map(|(name, port)| {
            let pins = port.front_end.as_ref().map(|place| format!("{}: {}", place.connector, place.pins));
            let behind = port.card.as_ref().map(|card| format!("behind {card}"));
            let elsewhere = port.home.as_ref().map(|home| format!("on board {}", home.board));
            [
                name.into(),
                format!("{} {}", port.kind, port.bit_rate.map_or(String::new(), |rate| rate.to_string())),
                [port.state.name(), if port.active { "" } else { ", quiet" }].concat(),
                port.frames_in.to_string(),
                port.frames_out.to_string(),
                port.total_bad().to_string(),
                port.total_dropped().to_string(),
                pins.or(port.address.clone())
                    .or(port.path.clone())
                    .or(behind)
                    .or(elsewhere)
                    .unwrap_or_default(),
            ]
        });
        headed_table(["PORT", "BUS", "STATE", "IN", "OUT", "BAD", "DROPPED", "AT"], rows)
    }
}
