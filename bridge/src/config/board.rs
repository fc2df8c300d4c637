//! A board profile: which connector is which device and pins, and what the board cannot do.

use std::path::{Path, PathBuf};

use flatbridge_files::{Diagnostics, FileError, Source, Table, read_format};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Params};
use flatbridge_runtime::ports::{Options, Pci};

use super::port_table::read_kind;

macro_rules! profiles {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../boards/", $name, ".toml")))),+] };
}

pub const BUILT_IN: [(&str, &str); 6] =
    profiles!["virtual", "rpi4", "rpi5", "beaglebone-black", "linux", "lab"];
const CAPABILITIES: [&str; 3] = ["spi_target", "i2c_target", "can_fd"];

#[derive(Clone, Debug)]
pub struct Board {
    pub name: String,
    pub summary: String,
    /// The profile as it was read.
    pub text: String,
    /// Whether every connector is a file in the run folder.
    pub is_virtual: bool,
    /// The core that the real-time thread is pinned to, unless the bench names one.
    pub cpu: Option<usize>,
    /// How the device tree's model begins on this board.
    pub model: Option<String>,
    pub ground_pins: Vec<String>,
    pub boot_file: Option<String>,
    /// Boot lines that every bench needs.
    pub boot: Vec<String>,
    /// Whether a line's `bias` does anything there.
    pub has_bias: bool,
    pub cannot: Vec<Limitation>,
    pub connectors: Vec<Connector>,
}

#[derive(Clone, Debug)]
pub struct Limitation {
    pub what: String,
    pub reason: String,
    pub workaround: String,
}

#[derive(Clone, Debug)]
pub struct Connector {
    pub name: String,
    pub kind: BusKind,
    pub device: String,
    /// Other names that a bench may give as the `device`.
    aliases: Vec<String>,
    pub note: Option<String>,
    /// The SPI modes that its controller has.
    pub modes: Vec<u8>,
    pinouts: Vec<(Variant, Pinout)>,
}

/// A way to use a connector that needs other pins or boot lines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Plain,
    Rs485,
    Target,
}

impl Variant {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn of(options: &Options) -> Self {
        match options {
            Options::Uart { rs485: true, .. } => Self::Rs485,
            Options::SpiTarget(_)
            | Options::I2cTarget { .. }
            | Options::Pci(Pci { is_controller: false, .. }) => Self::Target,
            Options::Uart { rs485: false, .. }
            | Options::Can { .. }
            | Options::SpiController { .. }
            | Options::I2cController
            | Options::Gpio(_)
            | Options::Tachometer { .. }
            | Options::Radio(_)
            | Options::Pci(Pci { is_controller: true, .. }) => Self::Plain,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pinout {
    pub pins: Vec<Pin>,
    pub boot: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Pin {
    /// Such as `TX`.
    pub signal: String,
    /// The pin's place on the header. Two connectors clash if they share one.
    pub header: String,
    /// Such as `GPIO14`, or empty.
    pub label: String,
}

impl Connector {
    pub fn pinout(&self, variant: Variant) -> &Pinout {
        &self.pinouts.iter().find(|pinout| pinout.0 == variant).unwrap_or(&self.pinouts[0]).1
    }

    pub fn is_called(&self, device: &str) -> bool {
        self.device == device || self.aliases.iter().any(|alias| alias == device)
    }

    /// A connector with no header pins is an adapter, which is taken to have its own direction pin.
    pub fn has_rs485(&self) -> bool {
        self.pinouts[0].1.pins.is_empty() || self.pinouts.iter().any(|pinout| pinout.0 == Variant::Rs485)
    }

    fn read(name: &str, params: &mut Params) -> Option<Self> {
        let (kind, device) = (
            read_kind(params),
            required(params, "device", "name a device, like \"/dev/ttyAMA0\" or \"can0\""),
        );
        let mut pinouts: Vec<(Variant, Pinout)> = Vec::new();
        for (variant, prefix) in
            [(Variant::Plain, ""), (Variant::Rs485, "rs485_"), (Variant::Target, "target_")]
        {
            let (pins_key, boot_key) = (format!("{prefix}pins"), format!("{prefix}boot"));
            let (pins, boot) =
                (read_pins(params, &pins_key), params.texts(&boot_key, "Lines for the boot configuration"));
            let plain = pinouts.first().map(|plain| plain.1.clone()).unwrap_or_default();
            let (has_pins, has_boot) = (params.has(&pins_key), params.has(&boot_key));
            if variant == Variant::Plain || has_pins || has_boot {
                pinouts.push((
                    variant,
                    Pinout {
                        pins: if has_pins { pins } else { plain.pins },
                        boot: if has_boot { boot } else { plain.boot },
                    },
                ));
            }
        }
        let note = params.text("note", "Something to know when wiring it");
        let aliases = params.texts("aliases", "Other names of its device");
        let modes = read_modes(params);
        Some(Self { name: name.to_lowercase(), kind: kind?.0, device, aliases, note, modes, pinouts })
    }
}

fn required(params: &mut Params, key: &str, fix: &str) -> String {
    params.text(key, fix).unwrap_or_else(|| {
        params.reject(key, format!("`{key}` is missing"), fix);
        String::new()
    })
}

fn read_modes(params: &mut Params) -> Vec<u8> {
    let texts = params.texts("modes", "The SPI modes that it has, if not all");
    let modes: Vec<u8> = texts.iter().filter_map(|text| text.parse().ok().filter(|&mode| mode < 4)).collect();
    if modes.len() < texts.len() {
        params.reject("modes", "an SPI mode is 0, 1, 2 or 3", "write a list, like modes = [0, 2]");
    }
    if modes.is_empty() { vec![0, 1, 2, 3] } else { modes }
}

fn read_pins(params: &mut Params, key: &str) -> Vec<Pin> {
    let mut pins = Vec::new();
    for text in params.texts(key, "Each signal with its header pin") {
        match text.to_uppercase().split_whitespace().collect::<Vec<_>>()[..] {
            [signal, header, ref label @ ..] => {
                pins.push(Pin { signal: signal.into(), header: header.into(), label: label.join(" ") })
            }
            _ => params.reject(
                key,
                format!("`{text}` is not a pin"),
                "write the signal, the header pin and any label, like \"TX 8 GPIO14\"",
            ),
        }
    }
    pins
}

/// Why a name stands for no board. Its text says what to do.
#[derive(Debug, thiserror::Error)]
pub enum UnknownBoard {
    #[error("{advice}")]
    NotBuiltIn { advice: String },
    #[error("there is no file {}", .0.display())]
    NoFile(PathBuf),
    #[cfg(feature = "rpi")]
    #[error("there is no profile for a {0}; name a board file")]
    NoProfile(rppal::system::Model),
    #[cfg(feature = "rpi")]
    #[error("this is no Raspberry Pi that flatbridge knows; name the board")]
    NotDetected,
    #[cfg(not(feature = "rpi"))]
    #[error("name the board, or build with `--features rpi` to have a Raspberry Pi detected")]
    NoDetection,
}

impl Board {
    /// The profile that `name` stands for: a built-in one, or the file at `path`.
    /// The outer error is for a name that is neither, and the inner one for a profile with mistakes.
    pub fn find(name: &str, path: &Path) -> Result<Result<Self, FileError>, UnknownBoard> {
        let name = if name.eq_ignore_ascii_case("auto") { detect()? } else { name };
        match BUILT_IN.iter().find(|board| board.0.eq_ignore_ascii_case(name)) {
            Some((name, text)) => Ok(Self::parse(&Source::new(format!("{name}.toml"), text))),
            None if path.is_file() => Ok(Source::read(path).and_then(|source| Self::parse(&source))),
            None if name.contains(['/', '.']) => Err(UnknownBoard::NoFile(path.into())),
            None => Err(UnknownBoard::NotBuiltIn { advice: advice(name, BUILT_IN.map(|board| board.0)) }),
        }
    }

    /// Whether a file is meant as a board profile and not as a bench.
    pub fn is_profile(source: &Source) -> bool {
        Table::parse(&mut Diagnostics::new(source)).is_ok_and(|root| {
            root.has_section("board")
                && !["bench", "ports", "units"].iter().any(|name| root.has_section(name))
        })
    }

    pub fn parse(source: &Source) -> Result<Self, FileError> {
        let report = &mut Diagnostics::new(source);
        let [head, cannot, connectors] =
            Table::parse(report)?.sections(["board", "cannot", "connectors"], report);
        head.check_format(report)?;
        let mut board = head.read(report, |params| {
            read_format(params);
            Self {
                name: params.text_or(
                    "name",
                    &source.path.file_stem().unwrap_or_default().to_string_lossy(),
                    "Its name",
                ),
                summary: params.text_or("summary", "", "One line about it"),
                text: source.text.clone(),
                is_virtual: params.flag("virtual", false, "Whether every connector is virtual"),
                cpu: params
                    .optional_integer("cpu", "", 0..=1023, "Core for the real-time thread")
                    .map(|cpu| cpu as usize),
                model: params.text("model", "How the device tree's model begins"),
                ground_pins: params.texts("ground", "Header pins that are ground"),
                boot_file: params.text("boot_file", "Where boot lines go"),
                boot: params.texts("boot", "Boot lines that every bench needs"),
                has_bias: params.flag("has_bias", true, "Whether Linux can set a line's pull"),
                cannot: Vec::new(),
                connectors: Vec::new(),
            }
        });
        for table in cannot.named_children(CAPABILITIES.len(), &[], report) {
            let what = table.name.to_lowercase();
            if !CAPABILITIES.contains(&what.as_str()) {
                report.add(
                    table.span.clone(),
                    format!("unknown ability `{what}`"),
                    advice(&what, CAPABILITIES),
                );
            }
            board.cannot.push(table.read(report, |params| Limitation {
                what,
                reason: required(params, "reason", "say why the board cannot"),
                workaround: required(params, "way_round", "say what to do instead"),
            }));
        }
        for table in connectors.named_children(256, &["virtual"], report) {
            board.connectors.extend(table.read(report, |params| Connector::read(&table.name, params)));
        }
        report.checkpoint()?;
        Ok(board)
    }

    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.connectors.iter().flat_map(|connector| &connector.pinouts).flat_map(|pinout| &pinout.1.pins)
    }

    pub fn connector(&self, name: Option<&String>) -> Option<&Connector> {
        self.connectors.iter().find(|connector| Some(&connector.name) == name)
    }
}

#[cfg(feature = "rpi")]
fn detect() -> Result<&'static str, UnknownBoard> {
    use rppal::system::{DeviceInfo, Model};
    match DeviceInfo::new().map(|info| info.model()) {
        Ok(Model::RaspberryPi4B | Model::RaspberryPi400 | Model::RaspberryPiComputeModule4) => Ok("rpi4"),
        Ok(
            Model::RaspberryPi5
            | Model::RaspberryPi500
            | Model::RaspberryPiComputeModule5
            | Model::RaspberryPiComputeModule5Lite,
        ) => Ok("rpi5"),
        Ok(other) => Err(UnknownBoard::NoProfile(other)),
        Err(_) => Err(UnknownBoard::NotDetected),
    }
}

#[cfg(not(feature = "rpi"))]
fn detect() -> Result<&'static str, UnknownBoard> {
    Err(UnknownBoard::NoDetection)
}
