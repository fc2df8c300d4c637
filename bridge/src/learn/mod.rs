//! `flatbridge learn`: a device file from a unit's traffic.
//!
//! ```text
//! recording ─┐             ┌─ UART ─► framing ─┐
//! candump ───┼─► capture ──┼─ CAN ─────────────┴─► pairing ─┬─► messages ─► device_file ─► its own tests
//! analyser ──┘             └─ I2C, SPI ──────────► clocked ─┘
//! ```

mod analyser;
mod candump;
mod capture;
mod checksum;
mod clocked;
mod counters;
mod device_file;
mod framing;
mod messages;
mod pairing;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flatbridge_files::device::{self, Checked};
use flatbridge_files::text::{say, warn};
use flatbridge_files::{Source, has_extension};
use flatbridge_models::{BusKind, Registry};

use self::capture::Capture;
use self::framing::Format;
use crate::cli::{Failure, replace};
use crate::config::Bench;
use crate::control::parse_duration;

const MAX_TEXT_SIZE: u64 = 64 << 20;

#[derive(clap::Args, Default)]
pub struct Options {
    /// A recording or a run folder, a candump log, or an I2C or SPI export of Saleae Logic 2 or sigrok-cli
    #[arg(value_name = "REC")]
    path: PathBuf,
    /// The port, the CAN interface, or the analyser's name in the export
    port: String,
    /// The device file to write; standard output if not given
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// For a UART that was listened to on two ports: the one that heard the unit
    #[arg(long, value_name = "PORT")]
    replies: Option<String>,
    /// On a UART: the silence that ends a frame, such as 5ms; guessed if not given
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    gap: Option<Duration>,
    /// On CAN: the identifiers that the unit sends, in hex, such as 281,700-7FF
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_ids)]
    unit_ids: Vec<RangeInclusive<u32>>,
    /// On I2C: the unit's address in hex, if several answered
    #[arg(long, value_parser = parse_hex_number)]
    address: Option<u32>,
}

fn parse_hex_number(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim().to_lowercase().trim_start_matches("0x"), 16)
        .map_err(|_| "write it in hex, like 0x48")
}

fn parse_ids(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(parse_hex_number(first)?..=parse_hex_number(last)?)
        .filter(|range| !range.is_empty())
        .ok_or("put the lower identifier first")
}

/// What a user must know of the result. No note may hold captured text, since notes become comments.
#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn add(&mut self, note: impl Into<String>) {
        self.0.push(note.into());
    }

    fn left_out(&mut self, count: usize, what: &str) {
        if count > 0 {
            self.add(format!("left out: {what}: {count}"));
        }
    }
}

fn is_recording(path: &Path) -> bool {
    let mut magic = [0; 5];
    // A pipe is not looked into, since that would take its first bytes.
    let has_magic = path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x89MCAP";
    has_magic || path.is_dir() || has_extension(path, "mcap")
}

fn read_text(source: &Source, port: &str, notes: &mut Notes) -> Result<Capture, Failure> {
    if let Some(header) = analyser::saleae_header(source) {
        analyser::read_saleae(source, header, port, notes)
    } else if source.text.lines().take(100).any(analyser::is_sigrok_line) {
        analyser::read_sigrok(source, port, notes)
    } else {
        candump::read(source, port, notes)
    }
}

/// The text of the device file.
fn describe(capture: Capture, options: &Options, notes: &mut Notes) -> Result<String, Failure> {
    let Capture { bus, mut packets, has_directions, .. } = capture;
    let own_options = [
        ("--replies", options.replies.is_some(), BusKind::Uart),
        ("--gap", options.gap.is_some(), BusKind::Uart),
        ("--unit-ids", !options.unit_ids.is_empty(), BusKind::Can),
        ("--address", options.address.is_some(), BusKind::I2c),
    ];
    if let Some((option, ..)) = own_options.into_iter().find(|own| own.1 && own.2 != bus) {
        return Err(Failure::usage(format!("{option} is not for {} traffic; leave it out", bus.name())));
    } else if packets.is_empty() {
        return Err(Failure::failed("that port has no traffic; capture it while the unit is in use"));
    }
    let mut format = Format::plain(bus);
    let traffic = match bus {
        BusKind::I2c => clocked::i2c(packets, options.address, &mut format, notes)?,
        BusKind::Spi => clocked::spi(&packets, &mut format, notes),
        BusKind::Can => {
            if !has_directions || !options.unit_ids.is_empty() {
                candump::assign_directions(&mut packets, &options.unit_ids, notes);
            }
            pairing::pair(packets, notes)
        }
        _ => {
            (format, packets) = framing::find(&packets, options.gap);
            pairing::pair(packets, notes)
        }
    };
    let messages = messages::find(traffic, &format, notes);
    if messages.iter().all(messages::Message::is_silent) {
        notes.0.iter().for_each(|note| warn(&format!("note: {note}")));
        let hint = match bus {
            BusKind::Uart => "; if another port heard the unit, name it with --replies",
            BusKind::Can => "; name its identifiers with --unit-ids",
            _ => "",
        };
        return Err(Failure::failed(format!(
            "found no reply from the unit, and no frame that it sent four times at a steady rate{hint}"
        )));
    }
    Ok(device_file::write(&format, &messages, notes))
}

/// Loads a learned file and runs its tests. Returns the summary of `flatbridge check`.
fn verify(source: &Source, registry: &Registry) -> Result<String, Failure> {
    match device::check(source, registry, Bench::load_engine) {
        Ok(Checked::Passed(summary)) => Ok(summary),
        Ok(Checked::Failed(errors)) | Err(errors) => Err(Failure::failed(format!(
            "the learned file does not pass `flatbridge check`; correct it by hand\n{errors}"
        ))),
    }
}

pub fn learn(options: &Options, registry: &Registry) -> Result<(), Failure> {
    if options.out.as_ref().is_some_and(|out| {
        has_extension(out, "mcap")
            || out.canonicalize().is_ok_and(|out| options.path.canonicalize().is_ok_and(|path| path == out))
    }) {
        return Err(Failure::usage("that would replace a capture; give --out another name"));
    }
    let mut notes = Notes::default();
    let capture = match is_recording(&options.path) {
        true => capture::read_recording(options, &mut notes)?,
        false => read_text(&Source::read_up_to(&options.path, MAX_TEXT_SIZE)?, &options.port, &mut notes)?,
    };
    let text = describe(capture, options, &mut notes)?;
    match &options.out {
        Some(path) => replace(path, |out| out.write_all(text.as_bytes()))?,
        None => _ = say(text.trim_end()),
    }
    notes.0.iter().for_each(|note| warn(&format!("note: {note}")));
    let name = options.out.as_deref().filter(|out| has_extension(out, "toml"));
    warn(&verify(&Source::new(name.unwrap_or("learned.toml".as_ref()), &text), registry)?);
    Ok(())
}

/// Learns from `input` as a text capture, and as traffic on each bus. Whatever is learned must pass its own tests.
#[cfg(any(test, feature = "fuzzing"))]
pub fn learn_from_anything(input: &[u8]) {
    let source = Source::new("capture", &String::from_utf8_lossy(input));
    let texts = ["can0", "i2c", "spi"].map(|port| read_text(&source, port, &mut Notes::default()).ok());
    let buses = [BusKind::Uart, BusKind::Can, BusKind::I2c, BusKind::Spi];
    let traffic = Capture::from_noise(
        buses[usize::from(*input.first().unwrap_or(&0) >> 2) % buses.len()],
        &input[..input.len().min(1024)],
    );
    for capture in texts.into_iter().flatten().chain([traffic]) {
        if let Ok(text) = describe(capture, &Options::default(), &mut Notes::default()) {
            assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{text}");
            if let Err(error) = verify(&Source::new("learned.toml", &text), &Registry::built_in()) {
                panic!("{error}\n{text}");
            }
        }
    }
}
