//! `flatbridge wiring`: the harness and the boot configuration for a bench on its board.

use flatbridge_engine::Drive;
use flatbridge_files::text::{headed_table, say, wrap};
use flatbridge_link::pins::header_pin;
use flatbridge_runtime::front_end::FRONT_END_LIMITS;
use flatbridge_runtime::ports::{Backing, Bias, Line, Options, PortConfig};

use super::Failure;
use crate::config::{Board, Settings, Variant};

pub fn wiring(settings: &Settings) -> Result<(), Failure> {
    let board = &settings.board;
    let shell = settings.shell.device.clone().map(|device| PortConfig {
        name: "shell".into(),
        bus: settings.shell.bus,
        connector: settings.shell.connector.clone(),
        backing: Backing::Device(device),
        enable: None,
        sense: None,
        options: Options::Uart { rs485: false, echo: false, garbles: false },
        appearance: None,
    });
    let ports: Vec<&PortConfig> =
        settings.ports.iter().chain(&shell).filter(|port| port.backing.device().is_some()).collect();
    if ports.is_empty() {
        say("Every port is virtual, so there is nothing to wire. Try it with --board rpi4.");
        return Ok(());
    }

    let mut rows: Vec<_> = ports.iter().flat_map(|port| harness(port, board)).collect();
    let mut ground =
        Some(board.ground_pins.join(", ")).filter(|pins| !pins.is_empty()).unwrap_or("each adapter's".into());
    let has_front_end = settings.front_ends_in_use().next().is_some();
    if has_front_end {
        ground += "; on a Pico 3, 8, 13, 18, 23 and 28";
    }
    rows.push([
        "all".into(),
        "GND".into(),
        "see below".into(),
        "-".into(),
        "every transceiver, and the flight computer".into(),
    ]);
    say(&format!("Bench {} on board {}\n", settings.name, board.name));
    say(&headed_table(["PORT", "SIGNAL", "HEADER PIN", "DIR", "GOES TO"], rows));
    say("");
    for port in &ports {
        let note = board.connector(port.connector.as_ref()).and_then(|connector| connector.note.as_deref());
        say(&wrap(&format!("{}: {} {}", port.name, advice(port, board), note.unwrap_or_default())));
    }
    say(&wrap(&format!("ground: join the grounds before anything else. Ground pins: {ground}.")));
    if !board.ground_pins.is_empty() {
        say(&wrap(
            "levels: header pins are 3.3 V and do not tolerate 5 V. Anything higher needs a level shifter or a transceiver.",
        ));
    }
    if has_front_end {
        say(&wrap(&format!("front ends: {FRONT_END_LIMITS}")));
    }
    if let Some(file) = &board.boot_file {
        say(&format!("\nAdd to {file}, then reboot:\n{}", boot_lines(&ports, board).join("\n")));
    }
    Ok(())
}

fn harness(port: &PortConfig, board: &Board) -> Vec<[String; 5]> {
    let row = |signal: &str, place: String| {
        let (direction, goes_to) = destination(port, signal);
        [port.name.clone(), signal.into(), place, direction.into(), goes_to]
    };
    if let (Backing::FrontEnd { connector, .. }, Some((front_end, _))) =
        (&port.backing, port.connector.as_ref().and_then(|name| name.split_once('.')))
    {
        let place = |gpio| format!("{front_end} {} GP{gpio}", header_pin(gpio));
        return connector.pins().into_iter().map(|(signal, gpio)| row(signal, place(gpio))).collect();
    }
    let pins = board
        .connector(port.connector.as_ref())
        .map_or(&[][..], |connector| &connector.pinout(Variant::of(&port.options)).pins);
    if pins.is_empty() {
        let device = port.backing.device().unwrap_or_default();
        return vec![[
            port.name.clone(),
            port.bus.kind.name().to_uppercase(),
            "-".into(),
            "-".into(),
            format!("the terminals of {device}"),
        ]];
    }
    pins.iter().map(|pin| row(&pin.signal, format!("{} {}", pin.header, pin.label))).collect()
}

/// The direction as the bridge sees it, and the other end of the wire.
fn destination(port: &PortConfig, signal: &str) -> (&'static str, String) {
    let is_from_controller = signal.starts_with("CS") || matches!(signal, "SCLK" | "MOSI" | "SCL");
    let (direction, goes_to) = match (&port.options, signal) {
        (Options::Uart { .. }, "TX") => ("out", "transceiver DI, or the other side's RX"),
        (Options::Uart { .. }, "RX") => ("in", "transceiver RO, or the other side's TX"),
        (Options::Uart { echo: true, .. }, "DE") => ("out", "transceiver DE"),
        (Options::Uart { .. }, "DE") => ("out", "transceiver DE and /RE"),
        (Options::Uart { .. }, _) => ("-", "nothing: the overlay takes it"),
        (Options::Can { .. }, "TX") => ("out", "transceiver TXD"),
        (Options::Can { .. }, "RX") => ("in", "transceiver RXD"),
        (Options::Can { .. }, _) => {
            return (if is_from_controller { "out" } else { "in" }, format!("CAN controller {signal}"));
        }
        (Options::Gpio(line), _) => {
            let (direction, verb) = if line.is_output { ("out", "shows") } else { ("in", "sets") };
            return (
                direction,
                format!("{verb} {}", line.signal.clone().unwrap_or_else(|| format!("port.{}", port.name))),
            );
        }
        (Options::Radio(_), _) => ("-", "nothing"),
        (Options::Tachometer { speed, .. }, _) => return ("out", format!("tachometer input for {speed}")),
        (
            options @ (Options::SpiTarget(_)
            | Options::SpiController { .. }
            | Options::I2cTarget { .. }
            | Options::I2cController
            | Options::Pci(_)),
            _,
        ) => {
            let faces_a_unit = matches!(options, Options::SpiController { .. } | Options::I2cController);
            let is_controller = faces_a_unit || matches!(options, Options::Pci(pci) if pci.is_controller);
            let stretches = signal == "SCL" && matches!(port.backing, Backing::FrontEnd { .. });
            let direction = if signal == "SDA" || stretches {
                "both"
            } else if is_from_controller == is_controller {
                "out"
            } else {
                "in"
            };
            return (
                direction,
                format!("{} {signal}", if faces_a_unit { "real unit" } else { "flight computer" }),
            );
        }
    };
    (direction, goes_to.into())
}

fn advice(port: &PortConfig, board: &Board) -> String {
    let text = match &port.options {
        Options::Uart { rs485: true, .. } | Options::Uart { echo: true, .. } => {
            "an RS-485 transceiver, with 120 ohm termination at both ends of the bus and bias resistors in one place. \
             A 10k pull-down on DE keeps the driver off."
        }
        Options::Uart { .. } => {
            "an RS-422 transceiver with 120 ohm termination at each receiver, or straight wires if both sides are 3.3 V. \
             TX idles high, and can back-power a board that is off."
        }
        Options::Can { .. } => {
            "a CAN transceiver, with 120 ohm termination at both ends of the bus and nowhere else."
        }
        Options::SpiTarget(_) | Options::SpiController { .. } | Options::Pci(_) => {
            "short wires with a ground beside them, and a 10k pull-up on CS."
        }
        Options::I2cTarget { .. } | Options::I2cController => {
            "one pull-up to 3.3 V on each of SDA and SCL, 2.2k to 4.7k, for the whole bus."
        }
        Options::Tachometer { .. } => "a 10k pull-down holds it low while nothing drives it.",
        Options::Radio(_) => "it has no wires.",
        Options::Gpio(line) => {
            line_advice(line, board.has_bias || board.connector(port.connector.as_ref()).is_none())
        }
    };
    let enable = port.enable.as_ref().map(|line| format!(" Wire `{line}` to the transceiver's enable pin."));
    format!("{text}{}", enable.unwrap_or_default())
}

fn line_advice(line: &Line, has_bias: bool) -> &'static str {
    match line {
        Line { is_output: false, bias: Bias::None, active_low: false, .. } => {
            "a 100k pull-down keeps it from floating."
        }
        Line { is_output: false, bias: Bias::None, .. } => "a 100k pull-up to 3.3 V keeps it from floating.",
        Line { is_output: false, bias: Bias::PullUp, .. } if !has_bias => {
            "`bias` does nothing on this board, so it needs a 10k pull-up to 3.3 V."
        }
        Line { is_output: false, .. } if !has_bias => {
            "`bias` does nothing on this board, so it needs a 10k pull-down."
        }
        Line { is_output: false, .. } => "the chip's own pull keeps it from floating.",
        Line { open_drain: true, .. } => {
            "open drain: it needs a pull-up on the far side, to no more than 3.3 V."
        }
        Line { safe: Drive::Released, .. } => {
            "it floats when safe, so the far side needs a pull resistor of its own."
        }
        _ if (line.safe == Drive::Active) != line.active_low => {
            "a 10k pull-up holds its safe level while nothing drives it."
        }
        _ => "a 10k pull-down holds its safe level while nothing drives it.",
    }
}

/// `{n}` in a line stands for a number that counts up, as U-Boot's overlay slots need.
fn boot_lines(ports: &[&PortConfig], board: &Board) -> Vec<String> {
    let pinouts = ports.iter().filter_map(|port| {
        Some(board.connector(port.connector.as_ref())?.pinout(Variant::of(&port.options)))
    });
    let mut seen = std::collections::HashSet::new();
    let mut slots = 0..;
    let lines =
        board.boot.iter().chain(pinouts.flat_map(|pinout| &pinout.boot)).filter(|line| seen.insert(*line));
    lines
        .map(|line| {
            if line.contains("{n}") {
                line.replace("{n}", &slots.next().unwrap_or(0).to_string())
            } else {
                line.clone()
            }
        })
        .collect()
}
