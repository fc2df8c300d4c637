//! A `[ports.NAME]` table.

use flatbridge_models::quantity::BIT_RATE;
use flatbridge_models::suggest::advice;
use flatbridge_models::{Bus, BusKind, Params, Parity};

use super::board::Board;
use super::source::Report;
use super::table::Table;

pub const KINDS: [(&str, BusKind); 2] = [("uart", BusKind::Uart), ("can", BusKind::Can)];

#[derive(Clone, Debug)]
pub struct PortConfig {
    pub name: String,
    pub bus: Bus,
    pub connector: Option<String>,
    pub backing: Backing,
}

/// What carries a port.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// A file in the run folder.
    Virtual { paced: bool },
    /// A device file, or the name of a network interface.
    Device(String),
}

impl Backing {
    /// The same for two names of one device.
    pub fn identity(&self) -> Option<std::path::PathBuf> {
        let Self::Device(device) = self else { return None };
        Some(std::fs::canonicalize(device).unwrap_or_else(|_| device.into()))
    }
}

pub fn read(table: &Table, board: &Board, report: &mut Report) -> Option<PortConfig> {
    let mut params = table.params();
    let Some(kind) = read_kind(&mut params) else {
        table.report(params.abandon(), report);
        return None;
    };
    let bus = match kind {
        BusKind::Can => Bus::new(kind, read_bit_rate(&mut params, "bitrate", "1000000", 10e3..=1e6)),
        _ => read_uart(&mut params),
    };
    let (connector, device) = read_place(&mut params, kind, board);
    let paced = params.flag("pacing", true, "Whether a virtual port takes the wire time of its bit rate");
    let backing = device.map_or(Backing::Virtual { paced }, Backing::Device);
    table.report(params.finish().1, report);
    Some(PortConfig { name: table.name.clone(), bus, connector, backing })
}

pub fn read_kind(params: &mut Params) -> Option<BusKind> {
    let typed = params.text_or("kind", "", "The kind of bus");
    let kind = KINDS.iter().find(|kind| kind.0.eq_ignore_ascii_case(&typed)).map(|kind| kind.1);
    if kind.is_none() {
        let cause =
            if typed.is_empty() { "`kind` is missing".into() } else { format!("unknown kind `{typed}`") };
        params.reject("kind", cause, advice(&typed, KINDS.map(|kind| kind.0)));
    }
    kind
}

fn read_bit_rate(params: &mut Params, key: &str, default: &str, range: std::ops::RangeInclusive<f64>) -> u32 {
    params.quantity(key, default, BIT_RATE, range, "Bits per second").round() as u32
}

pub fn read_uart(params: &mut Params) -> Bus {
    let mut bus = Bus::new(BusKind::Uart, read_bit_rate(params, "baud", "115200", 50.0..=20e6));
    bus.parity = params.choice(
        "parity",
        &[("none", Parity::None), ("even", Parity::Even), ("odd", Parity::Odd)],
        "Parity",
    );
    bus.stop_bits = params.integer("stop_bits", "1", 1..=2, "Stop bits") as u8;
    bus
}

/// The connector that a table names, and the device behind it unless it is virtual.
pub fn read_place(params: &mut Params, kind: BusKind, board: &Board) -> (Option<String>, Option<String>) {
    let connector =
        params.text("connector", "A connector of the board, or `virtual`").map(|name| name.to_lowercase());
    let device = params.text("device", "A device to open on any board");
    match (connector, device) {
        (Some(_), Some(device)) => {
            params.reject("device", "`connector` and `device` are both given", "keep one of them");
            (None, Some(device))
        }
        (Some(name), None) if name == "virtual" => (None, None),
        (Some(name), None) if !board.is_virtual => {
            let found =
                board.connectors.iter().find(|connector| connector.name == name && connector.kind == kind);
            if found.is_none() {
                let fitting = board.connectors.iter().filter(|connector| connector.kind == kind);
                let cause = format!("board `{}` has no {} connector `{name}`", board.name, kind.name());
                params.reject(
                    "connector",
                    cause,
                    advice(&name, fitting.map(|connector| connector.name.as_str())),
                );
            }
            (Some(name), found.map(|connector| connector.device.clone()))
        }
        (None, None) if !board.is_virtual => {
            let fix = "add `connector` or `device`, or keep it off the wires with connector = \"virtual\"";
            params.reject("connector", format!("on board `{}` this port needs a place", board.name), fix);
            (None, None)
        }
        place => place,
    }
}
