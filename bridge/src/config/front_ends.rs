//! The `[front_ends.NAME]` tables, and the ports whose `connector` names one.

use flatbridge_engine::{Drive, Engine, PerPort};
use flatbridge_files::{Diagnostics, Table};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Params};
use flatbridge_runtime::front_end::{Connector, FrontEndConfig, MAX_FRONT_ENDS, PlanError, Session};
use flatbridge_runtime::ports::{Backing, Options, PortConfig};

/// Fast-mode Plus.
const MAX_I2C_CLOCK: u32 = 1_000_000;
const MAX_UNSTRETCHED_CLOCK: u32 = 400_000;
const MAX_SPI_CLOCK: u32 = 12_500_000;

pub fn read(section: Table, report: &mut Diagnostics) -> Vec<FrontEndConfig> {
    let mut front_ends: Vec<FrontEndConfig> = Vec::new();
    let identity = |device: &str| Backing::Device(device.into()).identity();
    for table in section.named_children(MAX_FRONT_ENDS, &[], report) {
        let device = table.read(report, |params| {
            let device = params.text("device", "Its serial port").unwrap_or_default();
            if device.is_empty() {
                let fix = "add its serial port, like device = \"/dev/serial/by-id/usb-flatbridge_front_end_pico-if00\"";
                params.reject("device", "`device` is missing", fix);
            } else if let Some(other) = front_ends.iter().find(|other| identity(&other.device) == identity(&device)) {
                let fix = "give each Pico a name of its own, with `flatbridge front-end flash --name NAME`";
                params.reject("device", format!("this device is front end `{}` already", other.name), fix);
            }
            device
        });
        front_ends.push(FrontEndConfig { name: table.name.clone(), device });
    }
    front_ends
}

/// What carries a port whose `connector` is `FRONT_END.CONNECTOR`, and that name in lower case.
pub fn find_connector(
    params: &mut Params,
    kind: BusKind,
    front_ends: &[FrontEndConfig],
) -> Option<(String, Option<Backing>)> {
    let name = params.text("connector", "A connector of a front end")?.to_lowercase();
    let (owner, wanted) = name.split_once('.')?;
    if params.text("device", "A device to open on any board").is_some() {
        params.reject("device", "`connector` and `device` are both given", "keep one of them");
    }
    let Some(front_end) = front_ends.iter().position(|it| it.name.eq_ignore_ascii_case(owner)) else {
        let fix = match front_ends {
            [] => format!("add a table [front_ends.{owner}], with its `device`"),
            _ => advice(owner, front_ends.iter().map(|it| it.name.as_str())),
        };
        params.reject("connector", format!("there is no front end `{owner}`"), fix);
        return Some((name, None));
    };
    let fitting = || Connector::all().filter(|connector| connector.kind() == kind);
    let connector = fitting().find(|connector| connector.name() == wanted);
    if connector.is_none() {
        let names: Vec<String> = fitting().map(Connector::name).collect();
        let (cause, fix) = match names[..] {
            [] => (
                format!("a front end serves i2c, spi and gpio ports, and not {}", kind.name()),
                "use a connector of the board, or connector = \"virtual\"".into(),
            ),
            _ => (
                format!("a front end has no {} connector `{wanted}`", kind.name()),
                advice(wanted, names.iter().map(String::as_str)),
            ),
        };
        params.reject("connector", cause, fix);
    }
    let device = front_ends[front_end].device.clone();
    Some((name, connector.map(|connector| Backing::FrontEnd { front_end, connector, device })))
}

/// Refuses what a front end cannot do, on any board, so that it shows before the bench moves to hardware.
pub fn check_port(port: &mut PortConfig, params: &mut Params) {
    match &mut port.options {
        Options::I2cController | Options::SpiController { .. } => params.reject(
            "role",
            "a front end is only a target",
            "put the real unit on a connector of the board",
        ),
        Options::I2cTarget { may_stretch: false, .. } if port.bus.bit_rate > MAX_UNSTRETCHED_CLOCK => {
            let fix = "lower the controller's clock, or remove `stretch`";
            params.reject("clock", "without stretching a front end follows I2C up to 400 kHz", fix);
        }
        Options::I2cTarget { .. } if port.bus.bit_rate > MAX_I2C_CLOCK => {
            params.reject("clock", "a front end follows I2C up to 1 MHz", "lower the controller's clock");
        }
        Options::SpiTarget(_) if port.bus.bit_rate > MAX_SPI_CLOCK => {
            params.reject("clock", "a front end follows SPI up to 12.5 MHz", "lower the controller's clock");
        }
        Options::SpiTarget(_) if params.has("ready") => {
            params.reject("ready", "a front end always has its reply loaded", "remove `ready`");
        }
        Options::Gpio(line) => {
            if line.safe != Drive::Released && params.has("safe") {
                let fix = "remove `safe`, and hold the level with a resistor";
                params.reject("safe", "without the bridge a front end releases its pins", fix);
            }
            line.safe = Drive::Released;
        }
        _ => {}
    }
}

/// The cause and the fix.
pub fn plan_refusal(unit: &str, error: PlanError) -> (String, &'static str) {
    const MOVE: &str = "move a unit to another front end, or keep its port virtual";
    match error {
        PlanError::NoPlan => (
            format!("a front end has no answer plan for `{unit}`"),
            "it has one for each built-in model, and for a device file with messages or with one-byte addresses",
        ),
        PlanError::NoSuchChipSelect => {
            (format!("a front end has no chip select for `{unit}`"), "give it an `address` from 0 to 3")
        }
        PlanError::SharedChipSelect => {
            (format!("on a front end `{unit}` needs a chip select of its own"), MOVE)
        }
        PlanError::TooManySteps => {
            (format!("with `{unit}` the front end's answer plans have more than 256 steps"), MOVE)
        }
        PlanError::TooLarge => {
            (format!("with `{unit}` the front end's answer plans need more than 128 KiB"), MOVE)
        }
        PlanError::NeedsStretching => (
            format!("`{unit}` is behind a multiplexer, which a front end cannot follow without stretching"),
            "remove `stretch = false` from its port",
        ),
    }
}

/// Refuses the units that a front end cannot answer for from a plan.
pub fn check_plans(
    count: usize,
    engine: &Engine,
    ports: &PerPort<PortConfig>,
    unit_tables: &[Table],
    report: &mut Diagnostics,
) {
    for (unit, error) in (0..count).filter_map(|index| Session::new(index, ports, engine, 0).err()) {
        let (cause, fix) = plan_refusal(&engine.layout().units[unit].name, error);
        report.add(unit_tables[unit.0].locate("port"), cause, fix);
    }
}
