//! Traffic from any source, and reading it from a recording.

use std::collections::BTreeSet;
use std::io;

use flatbridge_files::text::{hex, warn};
use flatbridge_files::{Diagnostics, Source};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, CanFrame};
use flatbridge_record::export::Export;
use flatbridge_record::find_segments;

use super::{Notes, Options};
use crate::cli::Failure;

const MAX_PACKETS: usize = 1_000_000;
const MAX_BYTES: usize = 8 << 20;

/// A CAN identifier and its flags, or an I2C address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub number: u32,
    pub is_extended: bool,
    pub is_fd: bool,
    pub is_fast: bool,
}

impl Id {
    /// The identifier as candump writes it.
    pub fn text(self) -> String {
        format!("{:01$X}", self.number, if self.is_extended { 8 } else { 3 })
    }
}

/// One read of a UART, one frame, or one direction of a transfer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packet {
    /// In seconds.
    pub time: f64,
    pub is_from_unit: bool,
    pub id: Id,
    pub bytes: Vec<u8>,
    /// It is damaged, or a device file cannot describe it.
    pub is_unusable: bool,
}

impl Packet {
    pub fn of_can(time: f64, frame: &CanFrame) -> Self {
        let &CanFrame { id: number, extended: is_extended, fd: is_fd, fast_data: is_fast, .. } = frame;
        let id = Id { number, is_extended, is_fd, is_fast };
        Self { time, id, bytes: frame.data.to_vec(), is_unusable: frame.remote, is_from_unit: false }
    }

    pub fn is_text(&self) -> bool {
        !self.bytes.is_empty() && self.bytes.iter().all(|&byte| is_text(byte))
    }

    /// Its bytes as a device file writes them. Text is quoted only where it cannot end a string.
    pub fn literal(bytes: &[u8], is_text: bool) -> String {
        let is_safe = |byte: &u8| is_text && matches!(byte, b' '..=b'~') && !b"'\"\\".contains(byte);
        let runs = bytes.chunk_by(|a, b| is_safe(a) == is_safe(b)).map(|run| match is_safe(&run[0]) {
            true => format!("'{}'", String::from_utf8_lossy(run)),
            false => hex(run),
        });
        runs.collect::<Vec<_>>().join(" ")
    }
}

pub fn is_text(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n')
}

pub struct Capture {
    pub bus: BusKind,
    pub packets: Vec<Packet>,
    pub has_directions: bool,
    size: usize,
}

/// The cause of a mistake, and its fix.
pub type Mistake = (String, &'static str);

impl Capture {
    pub fn new(bus: BusKind, has_directions: bool) -> Self {
        Self { bus, packets: Vec::new(), has_directions, size: 0 }
    }

    pub fn push(&mut self, packet: Packet) -> Result<(), Mistake> {
        self.size += packet.bytes.len();
        self.packets.push(packet);
        if self.size > MAX_BYTES || self.packets.len() > MAX_PACKETS {
            let cause = format!("the traffic goes past {} MiB or {MAX_PACKETS} packets", MAX_BYTES >> 20);
            return Err((cause, "use a shorter capture, or one file of a recording"));
        }
        Ok(())
    }

    /// Packets of a flag byte, a length and that many bytes, for fuzzing.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn from_noise(bus: BusKind, mut noise: &[u8]) -> Self {
        let (mut capture, mut time) = (Self::new(bus, true), 0.0);
        while let [flags, length, rest @ ..] = noise {
            let bytes;
            (bytes, noise) = rest.split_at(rest.len().min(usize::from(length % 9)));
            time += f64::from(flags >> 4) * 0.004;
            let number = if bus == BusKind::Can { u32::from(flags >> 1 & 3) } else { 0 };
            let id = Id { number: number + 0x20 * u32::from(bus == BusKind::I2c), ..Id::default() };
            let (is_from_unit, bytes) = (flags & 1 == 1, bytes.to_vec());
            capture.push(Packet { time, is_from_unit, id, bytes, is_unusable: false }).ok();
        }
        capture
    }
}

/// The lines of a text capture that are not blank or comments, each with its offset.
pub fn lines(source: &Source) -> impl Iterator<Item = (usize, &str)> {
    let lines = source.text.split('\n').scan(0, |next, line| {
        let offset = std::mem::replace(next, *next + line.len() + 1);
        Some((offset, line.trim()))
    });
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// A mistake in the line that begins at `offset`.
pub fn mistake_at(source: &Source, offset: usize, (cause, fix): Mistake) -> Failure {
    let mut diagnostics = Diagnostics::new(source);
    diagnostics.add(offset..source.text.len(), cause, fix);
    diagnostics.error().into()
}

/// The ports that a text capture names, to tell a user who asked for another.
#[derive(Default)]
pub struct PortNames(BTreeSet<String>);

impl PortNames {
    pub fn add(&mut self, name: &str) {
        if self.0.len() < 32 && !self.0.contains(name) {
            self.0.insert(name.chars().take(48).collect());
        }
    }

    pub fn missing(&self, source: &Source, port: &str) -> Failure {
        let advice = match self.0.is_empty() {
            true => "capture it while the unit is in use".into(),
            false => advice(port, self.0.iter().map(String::as_str)),
        };
        Failure::usage(format!("{} has no traffic of `{port}`; {advice}", source.path.display()))
    }
}

pub fn read_recording(options: &Options, notes: &mut Notes) -> Result<Capture, Failure> {
    let paths = find_segments(std::slice::from_ref(&options.path)).map_err(Failure::usage)?;
    let ports: Vec<String> = [&options.port].into_iter().chain(&options.replies).cloned().collect();
    let mut export = Export::new(paths, &[], &ports).map_err(Failure::usage)?;
    let buses = [BusKind::Uart, BusKind::Can, BusKind::I2c, BusKind::Spi];
    let Some(bus) = buses.into_iter().find(|bus| export.port_kinds().all(|kind| kind == bus.name())) else {
        return Err(Failure::usage("name a UART, CAN, I2C or SPI port; with --replies, two UARTs"));
    };
    if options.replies.as_ref().is_some_and(|replies| replies.eq_ignore_ascii_case(&options.port)) {
        return Err(Failure::usage("--replies names the same port; name the one that heard the unit"));
    }
    let (mut capture, mut latest, mut shift) = (Capture::new(bus, true), 0.0, 0.0);
    let read = export.each_traffic_record(|time, port, record| {
        // Bench time jumps back at a restore.
        shift = f64::max(shift, latest - time.seconds());
        latest = time.seconds() + shift;
        let mut packet = match record.can_frame() {
            Some(frame) => Packet::of_can(latest, &frame),
            None => {
                let id = Id { number: record.address.unwrap_or(0), ..Id::default() };
                Packet { time: latest, id, bytes: record.data(), ..Packet::default() }
            }
        };
        packet.is_from_unit = if ports.len() == 2 { port == 1 } else { record.direction == "out" };
        capture.push(packet).map_err(|(cause, fix)| io::Error::other(format!("{cause}; {fix}")))
    });
    read.map_err(|error| Failure::usage(format!("{}: {error}", options.path.display())))?;
    export.caveats.iter().for_each(|caveat| warn(&format!("note: {caveat}")));
    // A CAN port that only listens hears every node from one side.
    capture.has_directions = capture.packets.iter().any(|packet| packet.is_from_unit);
    if bus == BusKind::Spi {
        notes.add("guess: each piece of a transfer is a whole one, and all are for one chip select");
    }
    Ok(capture)
}
