//! Reading a `[ports.NAME]` table.

use std::ops::RangeInclusive;
use std::time::Duration;

use flatbridge_engine::Drive;
use flatbridge_files::{Diagnostics, Table};
use flatbridge_models::quantity::{BIT_RATE, Dimension, FREQUENCY, RATIO, TIME};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Bus, BusKind, Params, Parity};
use flatbridge_runtime::front_end::FrontEndConfig;
use flatbridge_runtime::ports::{Backing, Bias, Line, Options, Pci, PortConfig, SpiTarget, slcan_setup};

use super::board::{Board, Connector, Variant};

/// Reads the keys that only one kind of port has.
type ReadOptions = fn(&mut Params) -> (Bus, Options);

/// The kinds of port that a bench can have. A kind that is not listed here is refused as unknown.
const KINDS: [(BusKind, ReadOptions); 8] = [
    (BusKind::Uart, read_uart),
    (BusKind::Can, read_can),
    (BusKind::Spi, read_spi),
    (BusKind::I2c, read_i2c),
    (BusKind::Gpio, |params| (Bus::new(BusKind::Gpio, 0), Options::Gpio(read_line(params)))),
    (BusKind::Pwm, |params| (Bus::new(BusKind::Pwm, 0), read_tachometer(params))),
    (BusKind::Pci, read_pci),
    (BusKind::Radio, super::radio_port::read),
];

pub fn read(
    table: &Table,
    board: &Board,
    front_ends: &[FrontEndConfig],
    report: &mut Diagnostics,
) -> Option<PortConfig> {
    let mut params = table.params();
    let Some((kind, read_options)) = read_kind(&mut params) else {
        table.report(params.abandon(), report);
        return None;
    };
    let (bus, options) = read_options(&mut params);
    if kind == BusKind::Radio {
        // It has no wires on any board, and the radio takes the air time.
        table.report(params.finish().1, report);
        let (name, backing) = (table.name.clone(), Backing::Virtual { paced: false });
        let (connector, enable, sense, appearance) = Default::default();
        return Some(PortConfig { name, bus, connector, backing, enable, sense, options, appearance });
    }
    // The virtual board takes any name for a connector.
    let may_have_front_end = !board.is_virtual || !front_ends.is_empty();
    let on_front_end = may_have_front_end
        .then(|| super::front_ends::find_connector(&mut params, kind, front_ends))
        .flatten();
    let is_on_front_end = on_front_end.is_some();
    let (connector, backing) = match on_front_end {
        Some((connector, backing)) => (Some(connector), backing.filter(|_| !board.is_virtual)),
        None => {
            let (connector, device) = read_place(&mut params, wires_of(kind), board);
            (connector, device.map(Backing::Device))
        }
    };
    let paced = params.flag("pacing", true, "Whether a virtual port takes the wire time of its bit rate");
    let mut port = PortConfig {
        name: table.name.clone(),
        bus,
        connector,
        backing: backing.unwrap_or(Backing::Virtual { paced }),
        enable: params.text("enable", "The output line that turns its transceiver on"),
        sense: params.text("sense", "The line or signal that tells whether the flight computer has power"),
        options,
        appearance: None,
    };
    port.appearance = super::appearances::read_port(&port, &mut params);
    if is_on_front_end {
        super::front_ends::check_port(&mut port, &mut params);
    } else {
        if port.forbids_stretching() && port.backing.device().is_some() {
            params.reject(
                "stretch",
                "only a front end has this setting",
                "remove `stretch`, or use a front end's connector",
            );
        }
        check_capabilities(&port, board, &mut params);
    }
    let bare = |name: &String| name.trim_start_matches("port.").to_lowercase();
    if port.sense.as_ref().is_some_and(|sense| {
        [Some(bare(&port.name)), port.enable.as_ref().map(bare)].contains(&Some(bare(sense)))
    }) {
        params.reject(
            "sense",
            "the port would wait for itself, and never be active",
            "name the line that tells whether the flight computer has power",
        );
    }
    table.report(params.finish().1, report);
    Some(port)
}

/// The bus that carries a kind of port on a board.
fn wires_of(kind: BusKind) -> BusKind {
    if kind == BusKind::Pci { BusKind::Spi } else { kind }
}

pub fn read_kind(params: &mut Params) -> Option<(BusKind, ReadOptions)> {
    let typed = params.text_or("kind", "", "The kind of bus");
    let kind = KINDS.into_iter().find(|(kind, _)| kind.name().eq_ignore_ascii_case(&typed));
    if kind.is_none() {
        let cause =
            if typed.is_empty() { "`kind` is missing".into() } else { format!("unknown kind `{typed}`") };
        params.reject("kind", cause, advice(&typed, KINDS.map(|(kind, _)| kind.name())));
    }
    kind
}

fn read_rate(
    params: &mut Params,
    key: &str,
    default: &str,
    dimension: &Dimension,
    range: RangeInclusive<f64>,
) -> u32 {
    params.quantity(key, default, dimension, range, "Bits per second").round() as u32
}

pub fn read_serial_format(params: &mut Params) -> Bus {
    let mut bus = Bus::new(BusKind::Uart, read_rate(params, "baud", "115200", BIT_RATE, 50.0..=20e6));
    bus.parity = params.choice(
        "parity",
        &[("none", Parity::None), ("even", Parity::Even), ("odd", Parity::Odd)],
        "Parity",
    );
    bus.stop_bits = params.integer("stop_bits", "1", 1..=2, "Stop bits") as u8;
    bus
}

fn read_uart(params: &mut Params) -> (Bus, Options) {
    let rs485 = params.flag("rs485", false, "Have the kernel drive the transceiver's direction");
    (
        read_serial_format(params),
        Options::Uart {
            rs485,
            echo: params.flag("echo", false, "The port hears what it sends"),
            garbles: params.choice(
                "wrong_baud",
                &[("report", false), ("garble", true)],
                "For a virtual port's client",
            ),
        },
    )
}

fn read_can(params: &mut Params) -> (Bus, Options) {
    let mut bus = Bus::new(BusKind::Can, read_rate(params, "bitrate", "1000000", BIT_RATE, 10e3..=1e6));
    let data_bit_rate =
        read_rate(params, "data_bitrate", "2000000", BIT_RATE, f64::from(bus.bit_rate)..=12e6);
    bus.data_bit_rate = params.has("data_bitrate").then_some(data_bit_rate);
    let max_age =
        read_span(params, "max_age", "100 ms", "A frame that has waited this long to be sent is dropped");
    let sample_points = ["sample_point", "data_sample_point"].map(|key| {
        params
            .optional_quantity(key, RATIO, 0.5..=0.95, "Where in a bit it is read")
            .map(|it| (it * 1e3).round() as u32)
    });
    if sample_points[1].is_some() && bus.data_bit_rate.is_none() {
        params.reject(
            "data_sample_point",
            "only CAN FD has a data phase",
            "add a `data_bitrate`, or remove this",
        );
    }
    (
        bus,
        Options::Can {
            max_age,
            sample_points,
            adapter_baud: read_rate(params, "adapter_baud", "115200", BIT_RATE, 50.0..=20e6),
        },
    )
}

/// Reads a period or a timeout. Zero is refused, since the loop acts each time that it passes.
fn read_span(params: &mut Params, key: &str, default: &str, doc: &str) -> Duration {
    Duration::from_secs_f64(params.quantity(key, default, TIME, 10e-6..=3600.0, doc))
}

fn is_controller(params: &mut Params) -> bool {
    params.choice("role", &[("target", false), ("controller", true)], "The bridge's side of the bus")
}

fn read_spi_clock(params: &mut Params, kind: BusKind) -> (Bus, u8) {
    let bus = Bus::new(kind, read_rate(params, "clock", "1 MHz", FREQUENCY, 1e3..=200e6));
    (bus, params.integer("mode", "0", 0..=3, "Clock polarity and phase") as u8)
}

fn read_spi(params: &mut Params) -> (Bus, Options) {
    let (bus, mode) = read_spi_clock(params, BusKind::Spi);
    if is_controller(params) {
        return (bus, Options::SpiController { mode });
    }
    let ready_when = params.text("ready_when", "A signal that must be true as well");
    (bus, Options::SpiTarget(SpiTarget { ready_when, ..read_handshake(params, mode) }))
}

fn read_handshake(params: &mut Params, mode: u8) -> SpiTarget {
    SpiTarget {
        mode,
        guard: read_span(
            params,
            "guard",
            "200 us",
            "How long a target is given to load a frame, or to finish",
        ),
        realign: read_span(params, "realign", "1 s", "A reply that has waited this long is loaded afresh"),
        ready: params.text("ready", "The line that is active while the target has a frame loaded"),
        ready_when: None,
    }
}

fn read_pci(params: &mut Params) -> (Bus, Options) {
    let (bus, mode) = read_spi_clock(params, BusKind::Pci);
    let mut pci = Pci {
        spi: read_handshake(params, mode),
        is_controller: is_controller(params),
        is_virtual_spi: params.choice(
            "desk",
            &[("memory", false), ("spi", true)],
            "What carries a virtual port",
        ),
        interrupt: params.text("interrupt", "The output line that is active while a board asks for service"),
    };
    pci.spi.ready_when = pci.spi.ready.take_if(|_| pci.is_controller);
    (bus, Options::Pci(pci))
}

fn read_i2c(params: &mut Params) -> (Bus, Options) {
    let bus = Bus::new(BusKind::I2c, read_rate(params, "clock", "100 kHz", FREQUENCY, 1e3..=5e6));
    if is_controller(params) {
        return (bus, Options::I2cController);
    }
    (
        bus,
        Options::I2cTarget {
            poll: read_span(params, "poll", "1 ms", "How often the registers are compared"),
            timeout: read_span(
                params,
                "timeout",
                "25 ms",
                "How long a virtual controller bears a stretched clock",
            ),
            may_stretch: params.flag(
                "stretch",
                true,
                "Whether a front end may hold the clock until it has an answer",
            ),
        },
    )
}

fn read_line(params: &mut Params) -> Line {
    let is_output = params.choice(
        "direction",
        &[("in", false), ("out", true), ("input", false), ("output", true)],
        "As the bridge sees it",
    );
    if !params.has("direction") {
        params.reject(
            "direction",
            "`direction` is missing",
            "add direction = \"in\" or \"out\", as the bridge sees it",
        );
    }
    let mut line = Line {
        is_output,
        active_low: params.flag("active_low", false, "Whether true is a low voltage"),
        open_drain: false,
        bias: params.choice(
            "bias",
            &[("none", Bias::None), ("pull-up", Bias::PullUp), ("pull-down", Bias::PullDown)],
            "Pull",
        ),
        safe: Drive::Released,
        signal: None,
        pulse: None,
    };
    if is_output || (!params.has("direction") && !params.has("drives")) {
        let mut states =
            [("inactive", Drive::Inactive), ("active", Drive::Active), ("released", Drive::Released)];
        // With `sense` the default is `released`: the flight computer may be off, and a driven line would back-power it.
        states.rotate_right(params.has("sense").into());
        let width = read_span(params, "pulse", "1 ms", "Each rise of the signal gives a pulse this long");
        line.signal = params.text("signal", "The boolean signal that it follows");
        line.open_drain = params.flag("open_drain", false, "Never drive it high");
        line.safe = params.choice("safe", &states, "Its state when the bridge is not running");
        line.pulse = params.has("pulse").then_some(width);
    } else {
        line.signal = params.text("drives", "A settable boolean signal that follows it");
    }
    line
}

fn read_tachometer(params: &mut Params) -> Options {
    let speed = params.text("signal", "The speed that it shows").unwrap_or_else(|| {
        params.reject("signal", "`signal` is missing", "name a speed, like signal = \"wheel_x.speed\"");
        String::new()
    });
    Options::Tachometer {
        speed,
        pulses_per_turn: params.quantity("pulses_per_turn", "1", RATIO, 1e-3..=1e5, "Pulses per turn"),
    }
}

/// Refuses what the board, the adapter or this build cannot do.
#[deny(clippy::wildcard_enum_match_arm)]
fn check_capabilities(port: &PortConfig, board: &Board, params: &mut Params) {
    if port.backing.device().is_none() {
        return;
    }
    if matches!(port.options, Options::Pci(_)) && !params.has("ready") {
        params.reject(
            "ready",
            "PCI over SPI needs a ready line",
            "name a gpio port: an output, or an input if role = \"controller\"",
        );
    }
    for key in ["sample_point", "data_sample_point"] {
        if port.is_slcan() && params.has(key) {
            params.reject(
                key,
                "an slcan adapter has a fixed sample point",
                "remove it, or use a SocketCAN interface",
            );
        }
    }
    let (needed, key) = match port.options {
        Options::Pci(Pci { is_controller: false, .. }) => ("spi_target", "role"),
        Options::SpiTarget(_) => ("spi_target", "kind"),
        Options::I2cTarget { .. } => ("i2c_target", "kind"),
        Options::Can { .. } if port.bus.data_bit_rate.is_some() && port.connector.is_some() => {
            ("can_fd", "data_bitrate")
        }
        Options::Uart { .. }
        | Options::Can { .. }
        | Options::SpiController { .. }
        | Options::I2cController
        | Options::Gpio(_)
        | Options::Tachometer { .. }
        | Options::Radio(_)
        | Options::Pci(_) => ("", ""),
    };
    if let Some(limit) = board.cannot.iter().find(|limit| limit.what == needed) {
        params.reject(
            key,
            format!("board `{}` cannot do this: {}", board.name, limit.reason),
            &limit.workaround,
        );
    }
    let connector = board.connector(port.connector.as_ref());
    if Variant::of(&port.options) == Variant::Rs485
        && connector.is_some_and(|connector| !connector.has_rs485())
    {
        let able = board
            .connectors
            .iter()
            .filter(|connector| connector.kind == BusKind::Uart && connector.has_rs485());
        let others: String =
            able.map(|connector| format!(", or use connector `{}`", connector.name)).collect();
        params.reject(
            "rs485",
            "this connector has no direction pin",
            format!("use RS-422 or a self-switching transceiver{others}"),
        );
    }
    if let Some(connector) = connector {
        check_spi_mode(&port.options, connector, board, params);
    }
    if let (true, Err(fix)) = (port.is_slcan(), slcan_setup(&port.bus)) {
        params.reject("bitrate", "an slcan adapter has no command for this bit rate", fix.to_string());
    }
    if port.bus.kind == BusKind::Pwm && !cfg!(feature = "rpi") {
        params.reject(
            "kind",
            "this flatbridge was built without PWM",
            "install the package, or build with `--features rpi`",
        );
    }
}

fn check_spi_mode(options: &Options, connector: &Connector, board: &Board, params: &mut Params) {
    let (&Options::SpiController { mode }
    | &Options::SpiTarget(SpiTarget { mode, .. })
    | &Options::Pci(Pci { spi: SpiTarget { mode, .. }, .. })) = options
    else {
        return;
    };
    if !connector.modes.contains(&mode) {
        let modes: Vec<String> = connector.modes.iter().map(u8::to_string).collect();
        let able =
            board.connectors.iter().filter(|other| other.kind == BusKind::Spi && other.modes.contains(&mode));
        let others: String = able.map(|other| format!(", or connector `{}`", other.name)).collect();
        params.reject(
            "mode",
            format!("connector `{}` of board `{}` has no SPI mode {mode}", connector.name, board.name),
            format!("use mode {}{others}", modes.join(" or ")),
        );
    }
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
        // A device that is one of the board's connectors has that connector's pins.
        (None, Some(device)) => {
            let known = board
                .connectors
                .iter()
                .find(|connector| connector.kind == kind && connector.is_called(&device));
            (known.map(|connector| connector.name.clone()), Some(device))
        }
        place => place,
    }
}
