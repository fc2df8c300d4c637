//! What ports must agree on among themselves: places, pins, and the lines that serve them.

use std::path::PathBuf;

use flatbridge_engine::BoardId;
use flatbridge_files::{Diagnostics, Table};
use flatbridge_models::suggest::advice;
use flatbridge_runtime::ports::{Backing, Line, Options, PortConfig};

use super::ShellPort;
use super::board::{Board, Pin, Variant};

/// Makes each `enable`, `ready` and `interrupt` line follow the port that names it.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn bind_lines(ports: &mut [PortConfig], tables: &[Table], report: &mut Diagnostics) {
    for (index, table) in tables.iter().enumerate() {
        let port = ports[index].clone();
        let (ready, interrupt) = match port.options {
            Options::SpiTarget(target) => (target.ready, None),
            Options::Pci(pci) => (pci.spi.ready, pci.interrupt),
            Options::Uart { .. }
            | Options::Can { .. }
            | Options::SpiController { .. }
            | Options::I2cTarget { .. }
            | Options::I2cController
            | Options::Gpio(_)
            | Options::Radio(_)
            | Options::Tachometer { .. } => (None, None),
        };
        let lines = [
            ("enable", port.enable, "active"),
            ("ready", ready, "ready"),
            ("interrupt", interrupt, "interrupt"),
        ];
        for (key, name, signal) in lines {
            let Some(name) = name else { continue };
            if let Err(error) = bind_line(ports, Some(index), &name, format!("port.{}.{signal}", port.name)) {
                report.add(table.locate(key), error.to_string(), error.fix());
            }
        }
    }
}

/// Why a line cannot follow a signal. Each variant has the line's name.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("line `{0}` must hold its level, but it has a `pulse`")]
    Pulsed(String),
    #[error("line `{name}` already follows `{signal}`")]
    Taken { name: String, signal: String },
    #[error("`{0}` is not an output line")]
    NotAnOutput(String),
    #[error("there is no other output line `{name}`")]
    Unknown { name: String, advice: String },
}

impl BindError {
    pub fn fix(&self) -> &str {
        match self {
            Self::Pulsed(_) => "remove `pulse`",
            Self::Taken { .. } => "give each job a line of its own",
            Self::NotAnOutput(_) => "name a gpio port with direction = \"out\"",
            Self::Unknown { advice, .. } => advice,
        }
    }
}

/// Makes the output line `name` follow `signal`. The port at index `own` cannot be that line.
pub fn bind_line(
    ports: &mut [PortConfig],
    own: Option<usize>,
    name: &str,
    signal: String,
) -> Result<(), BindError> {
    let found =
        ports.iter().position(|line| line.name.eq_ignore_ascii_case(name.trim_start_matches("port.")));
    Err(match found.filter(|&line| Some(line) != own).map(|line| &mut ports[line].options) {
        Some(Options::Gpio(Line { pulse: Some(_), .. })) => BindError::Pulsed(name.into()),
        Some(Options::Gpio(line @ Line { is_output: true, signal: None, .. })) => {
            line.signal = Some(signal);
            return Ok(());
        }
        Some(Options::Gpio(Line { is_output: true, signal: Some(other), .. })) => {
            BindError::Taken { name: name.into(), signal: other.clone() }
        }
        Some(_) => BindError::NotAnOutput(name.into()),
        None => {
            let lines = ports
                .iter()
                .filter(|line| matches!(line.options, Options::Gpio(Line { is_output: true, .. })));
            BindError::Unknown {
                name: name.into(),
                advice: advice(name, lines.map(|line| line.name.as_str())),
            }
        }
    })
}

struct Claim<'a> {
    table: &'a Table,
    /// The board of a testbed that it is on. The shell is on each.
    home: Option<BoardId>,
    connector: Option<&'a String>,
    device: Option<PathBuf>,
    pins: &'a [Pin],
}

/// No two ports may share a connector, a device or a pin. Connectors are checked on the virtual board too,
/// so that a clash shows before the bench moves to hardware.
pub fn check_conflicts(
    board: &Board,
    (ports, homes): (&[PortConfig], &[BoardId]),
    tables: &[Table],
    shell: (&ShellPort, &Table),
    report: &mut Diagnostics,
) {
    let claim = |table, home, connector, device, variant| {
        let by_label = |device: &PathBuf| {
            board.pins().find(|pin| {
                device.as_os_str().eq_ignore_ascii_case(&pin.label) || device.as_os_str() == &*pin.header
            })
        };
        let lone_pin = Option::as_ref(&device).and_then(by_label).map_or(&[][..], std::slice::from_ref);
        let pins = board.connector(connector).map_or(lone_pin, |connector| &connector.pinout(variant).pins);
        Claim { table, home, connector, device, pins }
    };
    let shell_device = shell.0.device.clone().and_then(|device| Backing::Device(device).identity());
    let claims: Vec<Claim> = ports
        .iter()
        .zip(tables)
        .zip(homes)
        .map(|((port, table), &home)| {
            claim(
                table,
                Some(home),
                port.connector.as_ref(),
                port.backing.identity(),
                Variant::of(&port.options),
            )
        })
        .chain([claim(shell.1, None, shell.0.connector.as_ref(), shell_device, Variant::Plain)])
        .collect();
    for (index, claim) in claims.iter().enumerate() {
        let Some((other, (what, fix))) =
            claims[..index].iter().find_map(|other| Some((other, claim.clash(other)?)))
        else {
            continue;
        };
        let line = report.source.line_number(&other.table.span);
        let cause = format!("{what} is already used by port `{}` on line {line}", other.table.name);
        report.add(
            claim.table.locate(if claim.table.params().has("device") { "device" } else { "connector" }),
            cause,
            fix,
        );
    }
}

impl Claim<'_> {
    fn clash(&self, other: &Self) -> Option<(String, &'static str)> {
        const SHARE: &str = "units that share a bus name the same port; otherwise move one port";
        let is_on_its_board = self.home.zip(other.home).is_none_or(|(own, its)| own == its);
        if let Some(connector) =
            self.connector.filter(|_| is_on_its_board && self.connector == other.connector)
        {
            return Some((format!("connector `{connector}`"), SHARE));
        }
        if let Some(device) = self.device.as_ref().filter(|_| self.device == other.device) {
            return Some((format!("device `{}`", device.display()), SHARE));
        }
        let pin = self.pins.iter().find(|pin| other.pins.iter().any(|taken| taken.header == pin.header))?;
        let fix = "move one of the two to another connector; `flatbridge boards NAME` shows the pins of each";
        Some((format!("header pin {}, which this connector needs for {},", pin.header, pin.signal), fix))
    }
}
