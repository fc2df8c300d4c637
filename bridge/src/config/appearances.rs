//! What `flatbridge exec` shows to a program: each port's `appears_as`, and the `[files.NAME]` tables.

use std::path::{Component, Path, PathBuf};

use flatbridge_engine::{Layout, PortId, UnitId};
use flatbridge_files::{Diagnostics, Table};
use flatbridge_models::quantity::{Dimension, RATIO, TEMPERATURE};
use flatbridge_models::suggest::advice;
use flatbridge_models::{FLIGHT_COMPUTER, Params, SignalKind};
use flatbridge_runtime::exec::{Appearance, Device, File, FileText, LineWiring, Manifest, PowerSignals};
use flatbridge_runtime::ports::{Bias, Options, PortConfig};

const KEY: &str = "appears_as";
const NUMBER_KEYS: [&str; 5] = ["scale", "offset", "places", "min", "max"];
pub const MAX_FILES: usize = 1024;
const MAX_NUMBER: u32 = 255;
const MAX_LINE_OFFSET: u32 = 511;
/// Linux's limits, less the closing zero.
const MAX_INTERFACE_LEN: usize = 15;
const MAX_LINE_NAME_LEN: usize = 31;
const MAX_PATH_LEN: usize = 255;
const MAX_TEXT_LEN: usize = 4095;

/// Reads a port's `appears_as`. An SPI bus gets its chip selects once the units are known.
pub fn read_port(port: &PortConfig, params: &mut Params) -> Option<Appearance> {
    let Some(typed) = params.text(KEY, "Its name under `flatbridge exec`") else {
        if params.has("line_name") {
            params.written("line_name", "", "");
            params.reject("line_name", "only a line that appears on a chip has a name", "add `appears_as`");
        }
        return None;
    };
    let (written, lower) = (typed.trim(), typed.trim().to_lowercase());
    let (appearance, form) = match &port.options {
        Options::I2cTarget { .. } => (
            number(&lower, "/dev/i2c-", MAX_NUMBER).map(|bus| Appearance::I2c { bus }),
            "write it like \"/dev/i2c-1\"",
        ),
        Options::SpiTarget(target) => (
            number(&lower, "/dev/spidev", MAX_NUMBER).map(|bus| Appearance::Spi {
                bus,
                chip_selects: Vec::new(),
                mode: target.mode,
                clock: port.bus.bit_rate,
            }),
            "write the bus alone, like \"/dev/spidev0\"; the unit at address N is then /dev/spidev0.N",
        ),
        Options::Gpio(line) => {
            let pull = (line.bias != Bias::None).then_some(line.bias == Bias::PullUp);
            let (active_low, open_drain) = (line.active_low, line.open_drain);
            let wiring = LineWiring { is_driven_by_bench: line.is_output, active_low, open_drain, pull };
            let name = read_line_name(port, params);
            let place = lower.trim_start_matches("/dev/").split_once(':').and_then(|(chip, offset)| {
                number(chip, "gpiochip", MAX_NUMBER).zip(number(offset, "", MAX_LINE_OFFSET))
            });
            (
                place.map(|(chip, offset)| Appearance::Line { chip, offset, name, wiring }),
                "write the chip and an offset below 512, like \"gpiochip2:21\"",
            )
        }
        Options::Can { .. } => {
            let is_plain = written.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            let (bit_rate, data_bit_rate) = (port.bus.bit_rate, port.bus.data_bit_rate);
            (
                (is_plain && written != "lo" && (1..=MAX_INTERFACE_LEN).contains(&written.len()))
                    .then(|| Appearance::Can { interface: written.into(), bit_rate, data_bit_rate }),
                "write an interface's name of up to 15 letters and digits, like \"can0\"",
            )
        }
        Options::Uart { .. } => (
            plain_path(written).map(|path| Appearance::Serial { path, baud: port.bus.bit_rate }),
            "write a whole path, like \"/dev/ttyS1\"",
        ),
        Options::SpiController { .. }
        | Options::I2cController
        | Options::Tachometer { .. }
        | Options::Pci(_)
        | Options::Radio(_) => {
            let fix = "remove it; it is for uart, can and gpio ports, and for spi and i2c targets";
            params.reject(KEY, "a program cannot open this kind of port", fix);
            return None;
        }
    };
    if appearance.is_none() {
        params.reject(KEY, format!("this port cannot appear as `{typed}`"), form);
    }
    appearance
}

fn read_line_name(port: &PortConfig, params: &mut Params) -> String {
    let name = params.text_or("line_name", &port.name, "The line's name on its chip");
    if name.len() > MAX_LINE_NAME_LEN {
        let fix = format!("give a `line_name` of up to {MAX_LINE_NAME_LEN} bytes");
        params.reject("line_name", format!("`{name}` is too long for a line's name in Linux"), fix);
    }
    name
}

fn number(text: &str, prefix: &str, max: u32) -> Option<u32> {
    text.strip_prefix(prefix)?.trim().parse().ok().filter(|&number| number <= max)
}

fn plain_path(text: &str) -> Option<PathBuf> {
    let path = Path::new(text);
    let is_plain = path.components().skip(1).all(|part| matches!(part, Component::Normal(_)));
    let fits = text.len() <= MAX_PATH_LEN && !text.contains(char::is_control);
    (path.is_absolute() && path.file_name().is_some() && is_plain && fits)
        .then(|| path.components().collect())
}

/// The name by which a program finds a device.
fn name_of(appearance: &Appearance) -> PathBuf {
    match appearance {
        Appearance::I2c { bus } => format!("/dev/i2c-{bus}").into(),
        Appearance::Spi { bus, .. } => format!("/dev/spidev{bus}").into(),
        Appearance::Line { chip, offset, .. } => format!("gpiochip{chip}:{offset}").into(),
        Appearance::Can { interface, .. } => interface.into(),
        Appearance::Serial { path, .. } => path.clone(),
    }
}

/// Lists the files, and those of the ports that are virtual: a real one leads to a flight computer on wires.
pub fn read_manifest(
    layout: &Layout,
    (ports, port_tables): (&[PortConfig], &[Table]),
    file_tables: &[Table],
    report: &mut Diagnostics,
) -> Manifest {
    let (mut manifest, mut names) = (Manifest::default(), Vec::new());
    for (index, (config, table)) in ports.iter().zip(port_tables).enumerate() {
        let (port, Some(mut appearance)) = (PortId(index), config.appearance.clone()) else { continue };
        if layout.ports[port].faces_real_units || layout.ports[port].card.is_some() {
            report.add(
                table.locate(KEY),
                "this port does not lead to the flight computer",
                "remove `appears_as`",
            );
        }
        if let Appearance::Spi { chip_selects, .. } = &mut appearance {
            let addresses = layout.ports[port].endpoints().filter_map(|unit| layout.link(unit).address);
            chip_selects.extend(addresses.chain([0]).map(|address| address as u8));
            chip_selects.sort_unstable();
            chip_selects.dedup();
        }
        names.push((name_of(&appearance), table));
        if config.backing.device().is_none() {
            manifest.devices.push(Device { port, port_name: config.name.clone(), appearance });
        }
    }
    for table in file_tables {
        if let Some(file) = table.read(report, |params| read_file(layout, params)) {
            names.push((file.path.clone(), table));
            manifest.files.push(file);
        }
    }
    for (index, (name, table)) in names.iter().enumerate() {
        let clashes = |other: &&(PathBuf, &Table)| name.starts_with(&other.0) || other.0.starts_with(name);
        if let Some((other_name, other)) = names[..index].iter().find(clashes) {
            let (line, other_name) = (report.source.line_number(&other.span), other_name.display());
            let cause = format!("`{}` on line {line} already appears as `{other_name}`", other.name);
            let cause = if other_name.to_string() == name.display().to_string() {
                cause
            } else {
                cause + ", and one would be a folder of the other"
            };
            report.add(table.locate(KEY), cause, "give each a name of its own");
        }
    }
    Manifest { utc: layout.find_signal("plant.utc"), ..manifest }
}

fn read_file(layout: &Layout, params: &mut Params) -> Option<File> {
    let written = params.text_or(KEY, "", "Its path");
    let path = plain_path(written.trim());
    if path.is_none() {
        let cause = match written.as_str() {
            "" => "`appears_as` is missing".into(),
            _ => format!("a file cannot appear as `{written}`"),
        };
        params.reject(
            KEY,
            cause,
            "give a whole path, like appears_as = \"/sys/class/hwmon/hwmon0/temp1_input\"",
        );
    }
    let Some(name) = params.text("signal", "The signal that it shows") else {
        if !params.has("text") {
            params.reject("signal", "this file has nothing to show", "add a `signal`, or a fixed `text`");
        }
        for key in NUMBER_KEYS.into_iter().filter(|key| params.has(key)).collect::<Vec<_>>() {
            params.written(key, "", "");
            params.reject(key, format!("`{key}` is for a file that shows a signal"), "remove it");
        }
        let text = params.written("text", "", "Its fixed text");
        if text.len() > MAX_TEXT_LEN {
            params.reject("text", "this `text` is too long", format!("use up to {MAX_TEXT_LEN} bytes"));
        }
        return Some(File { path: path?, text: FileText::Fixed(text) });
    };
    let Some(signal) = layout.find_signal(&name) else {
        let fix = advice(&name, layout.signals.iter().map(|signal| signal.name.as_str()));
        params.reject("signal", format!("there is no signal `{name}`"), fix);
        // The other keys cannot be judged without it.
        for key in NUMBER_KEYS {
            params.written(key, "", "");
        }
        return None;
    };
    let spec = &layout.signals[signal.0];
    if let SignalKind::Choice(words) = &spec.kind {
        return Some(File { path: path?, text: FileText::Word { signal, words: words.clone() } });
    }
    let (dimension, any) = (Dimension::of_symbol(&spec.unit).unwrap_or(RATIO), f64::MIN..=f64::MAX);
    let offset = params.quantity("offset", "0", dimension, any.clone(), "The value that reads as zero");
    let scale = params.quantity("scale", "1", dimension, any.clone(), "The value of one count");
    if dimension == TEMPERATURE && params.written("scale", "", "").trim_end().ends_with(['K', 'k']) {
        params.reject(
            "scale",
            "kelvins here would be a temperature, and not a step",
            "write it like \"0.001 degC\"",
        );
    }
    if scale == 0.0 {
        params.reject("scale", "the `scale` cannot be zero", "give the value of one count, like \"1 mV\"");
    }
    let places = params.integer("places", "0", 0..=15, "Decimal places") as usize;
    let limits = [("min", f64::MIN), ("max", f64::MAX)].map(|(key, default)| {
        params.optional_quantity(key, RATIO, any.clone(), "A limit, in counts").unwrap_or(default)
    });
    if limits[0] > limits[1] {
        params.reject("max", "`max` is below `min`", "swap them");
    }
    Some(File { path: path?, text: FileText::Number { signal, scale, offset, places, limits } })
}

/// The signals of the bench's `flight-computer` unit, if it has one.
pub fn find_power(layout: &Layout, tables: &[Table], report: &mut Diagnostics) -> Option<PowerSignals> {
    let mut computers = layout.units.entries().filter(|(_, unit)| unit.model == FLIGHT_COMPUTER);
    let (id, unit) = computers.next()?;
    if let Some((UnitId(second), _)) = computers.next() {
        let cause = format!("`{}` is the flight computer already", unit.name);
        report.add(tables[second].locate("model"), cause, "keep one; a bench has one flight computer");
    }
    Some(PowerSignals {
        running: layout.signal_of(id, "running")?,
        rebooting: layout.signal_of(id, "rebooting")?,
        boots: layout.signal_of(id, "boots")?,
        boot_seconds: unit.electrical?.boot_time.as_secs_f64(),
    })
}
