//! A board profile: which connector is which device.

use std::path::Path;

use flatbridge_models::BusKind;
use flatbridge_models::suggest::advice;

use super::port::read_kind;
use super::source::{Invalid, Report, Source};
use super::table::{Table, read_format};

const BUILT_IN: [(&str, &str); 1] = [("virtual", include_str!("../../../boards/virtual.toml"))];

#[derive(Clone, Debug)]
pub struct Board {
    pub name: String,
    /// Whether every connector is a file in the run folder.
    pub is_virtual: bool,
    /// The core that the real-time thread is pinned to, unless the bench names one.
    pub cpu: Option<usize>,
    pub connectors: Vec<Connector>,
}

#[derive(Clone, Debug)]
pub struct Connector {
    pub name: String,
    pub kind: BusKind,
    pub device: String,
}

impl Board {
    /// The profile that `name` stands for: a built-in one, or the file at `path`.
    /// The outer error is advice for a name that is neither.
    pub fn find(name: &str, path: &Path) -> Result<Result<Self, Invalid>, String> {
        match BUILT_IN.iter().find(|board| board.0.eq_ignore_ascii_case(name)) {
            Some((name, text)) => Ok(Self::parse(&Source::new(format!("{name}.toml"), text))),
            None if path.is_file() => Ok(Source::read(path).and_then(|source| Self::parse(&source))),
            None if name.contains(['/', '.']) => Err(format!("there is no file {}", path.display())),
            None => Err(advice(name, BUILT_IN.map(|board| board.0))),
        }
    }

    /// Whether a file is meant as a board profile and not as a bench.
    pub fn is_profile(source: &Source) -> bool {
        Table::parse(&mut Report::new(source)).is_ok_and(|root| {
            root.has_section("board")
                && !["bench", "ports", "units"].iter().any(|name| root.has_section(name))
        })
    }

    pub fn parse(source: &Source) -> Result<Self, Invalid> {
        let report = &mut Report::new(source);
        let [head, connectors] = Table::parse(report)?.sections(["board", "connectors"], report);
        head.check_format(report)?;
        let mut board = head.read(report, |params| {
            read_format(params);
            params.text("summary", "One line about the board");
            Self {
                name: params.text_or(
                    "name",
                    &source.path.file_stem().unwrap_or_default().to_string_lossy(),
                    "Its name",
                ),
                is_virtual: params.flag("virtual", false, "Whether every connector is virtual"),
                cpu: params
                    .optional_integer("cpu", "", 0..=1023, "Core for the real-time thread")
                    .map(|cpu| cpu as usize),
                connectors: Vec::new(),
            }
        });
        for table in connectors.named_children(256, &["virtual"], report) {
            board.connectors.extend(table.read(report, |params| {
                let kind = read_kind(params);
                let device = params.text("device", "The device file or network interface");
                if device.is_none() {
                    params.reject(
                        "device",
                        "`device` is missing",
                        "name a device, like \"/dev/ttyAMA0\" or \"can0\"",
                    );
                }
                Some(Connector { name: table.name.to_lowercase(), kind: kind?, device: device? })
            }));
        }
        report.checkpoint()?;
        Ok(board)
    }
}
