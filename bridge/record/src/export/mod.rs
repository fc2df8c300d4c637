//! A recording in the formats of other tools. It goes by the topics alone, and needs no models.

mod ch10;
mod contents;
mod csv;
pub mod html;
mod pcapng;
pub mod plot;
mod shadows;

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use flatbridge_engine::select_names;
use flatbridge_files::text::candump_form;
use flatbridge_models::Time;
use flatbridge_models::suggest::advice;
use serde_json::Value;

use super::manifest::{Manifest, Opening, SignalInfo, WRITTEN_BY};
use super::merge::{MergedReader, Recordings};
use super::segment::{Message, Segment, SegmentScan};
use super::topics::{REPORTED, SIGNALS, TIMING, TRAFFIC, TrafficRecord, read_signals};
use super::{RecordingError, mcap};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Signals, a row for each sample
    Csv,
    /// CAN frames, as candump logs them
    Candump,
    /// All traffic, for Wireshark
    Pcapng,
    /// One page with plots, events and the timing verdict
    Html,
    /// 1553 messages, as IRIG 106 Chapter 10
    Ch10,
    /// The recording as one MCAP file with a summary, even if its run was killed
    Mcap,
}

/// The files of one run, and what is wanted of them.
pub struct Export {
    recordings: Recordings,
    manifest: Manifest,
    signals: Vec<SignalInfo>,
    /// Their places in the manifest.
    ports: Vec<usize>,
    /// What a user should know of gaps and of files that are not whole.
    pub caveats: Vec<String>,
    pub is_damaged: bool,
    /// For CSV: what the flight computer was told, in place of the truth.
    pub wants_reported: bool,
    pub span: RangeInclusive<Time>,
}

impl Export {
    /// With no patterns it takes every signal, and with no names every port.
    pub fn new(
        paths: Vec<PathBuf>,
        patterns: &[String],
        port_names: &[String],
    ) -> Result<Self, RecordingError> {
        let recordings = Recordings::of(paths);
        let (manifest, is_damaged) =
            MergedReader::open(&recordings).map(|it| (it.manifest(), it.is_damaged()))?;
        let names: Vec<&str> = manifest.signals.iter().map(|signal| signal.name.as_str()).collect();
        let signals = match patterns {
            [] => manifest.signals.clone(),
            _ => {
                let chosen =
                    select_names(&names, patterns, |_, _| true).map_err(RecordingError::NoSuchSignal)?;
                chosen.into_iter().map(|place| manifest.signals[place].clone()).collect()
            }
        };
        let find_port = |name: &String| {
            manifest.ports.iter().position(|port| port.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let advice = advice(name, manifest.ports.iter().map(|port| port.name.as_str()));
                RecordingError::NoSuchPort { name: name.clone(), advice }
            })
        };
        let ports = match port_names {
            [] => (0..manifest.ports.len()).collect(),
            _ => port_names.iter().map(find_port).collect::<Result<_, _>>()?,
        };
        Ok(Self {
            recordings,
            manifest,
            signals,
            ports,
            caveats: Vec::new(),
            span: Time::ZERO..=Time(u64::MAX),
            is_damaged,
            wants_reported: false,
        })
    }

    fn has_restores(&self) -> bool {
        let opening = |path: &PathBuf| Some(Segment::open(path).ok()?.manifest.opening);
        let mut openings =
            self.recordings.parts.iter().flat_map(|part| part.0.iter().filter_map(opening).skip(1));
        openings.any(|opening| opening == Opening::Restore)
    }

    /// The kind of each port that is wanted, as a bench file has it.
    pub fn port_kinds(&self) -> impl Iterator<Item = &str> {
        self.ports.iter().map(|&port| self.manifest.ports[port].kind.as_str())
    }

    /// Says why this format would come out empty, if it would.
    pub fn check(&self, format: Format) -> Result<(), RecordingError> {
        let has_can = self.ports.iter().any(|&port| self.manifest.ports[port].kind == "can");
        match format {
            Format::Candump if !has_can => Err(RecordingError::NoCanPort),
            Format::Mcap if self.recordings.parts.len() > 1 => Err(RecordingError::McapOfSeveral),
            _ => Ok(()),
        }
    }

    pub fn write(&mut self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Csv => csv::write(self, out),
            Format::Candump => self.write_candump(out),
            Format::Pcapng => pcapng::write(self, out),
            Format::Html => html::write(self, out),
            Format::Ch10 => ch10::write(self, out),
            Format::Mcap => self.write_mcap(out),
        }?;
        if matches!(format, Format::Candump | Format::Pcapng | Format::Ch10) {
            self.caveats.extend(self.recordings.caveat());
        }
        out.flush()
    }

    /// `take` gets each message in the span, and the reader, which knows of the restores and gaps before it.
    fn each_message(
        &mut self,
        mut take: impl FnMut(&Message, &MergedReader) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut reader = MergedReader::open(&self.recordings).map_err(io::Error::other)?;
        while let Some(message) = reader.next() {
            if self.span.contains(&message.time) || &*message.topic == TIMING {
                take(&message, &reader)?;
            }
        }
        (self.caveats, self.is_damaged) = (reader.caveats(), reader.is_damaged());
        Ok(())
    }

    /// `take` gets the port's place among those that are wanted.
    pub fn each_traffic_record(
        &mut self,
        mut take: impl FnMut(Time, usize, TrafficRecord) -> io::Result<()>,
    ) -> io::Result<()> {
        let topics: Vec<String> =
            self.ports.iter().map(|&port| format!("{TRAFFIC}{}", self.manifest.ports[port].name)).collect();
        self.each_message(|message, _| match topics.iter().position(|topic| **topic == *message.topic) {
            Some(port) => take(message.time, port, serde_json::from_slice(&message.json)?),
            None => Ok(()),
        })
    }

    fn write_mcap(&mut self, out: &mut dyn Write) -> io::Result<()> {
        // This pass only gathers the caveats.
        self.each_message(|_, _| Ok(()))?;
        mcap::copy(
            &SegmentScan::of(&self.recordings.parts[0].0).map_err(io::Error::other)?.paths,
            WRITTEN_BY,
            out,
        )
    }

    fn write_candump(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let names: Vec<String> =
            self.ports.iter().map(|&port| self.manifest.ports[port].name.clone()).collect();
        self.each_traffic_record(|Time(nanoseconds), port, traffic| {
            let Some(frame) = traffic.can_frame() else { return Ok(()) };
            let (seconds, microseconds) = (nanoseconds / 1_000_000_000, nanoseconds / 1000 % 1_000_000);
            writeln!(out, "({seconds:010}.{microseconds:06}) {} {}", names[port], candump_form(&frame))
        })
    }
}

/// Finds the wanted signals in messages.
struct Columns(HashMap<String, usize>);

impl Columns {
    fn new(signals: &[SignalInfo]) -> Self {
        Self(signals.iter().enumerate().map(|(column, signal)| (signal.name.clone(), column)).collect())
    }

    /// Each true value with its column, or with `is_reported` each reported one that differs from the truth.
    fn read(&self, message: &Message, is_reported: bool) -> Vec<(usize, Value)> {
        let unit = message.topic.strip_prefix(if is_reported { REPORTED } else { SIGNALS });
        let values = unit.into_iter().flat_map(|unit| read_signals(unit, &message.json));
        values.filter_map(|(name, value)| Some((*self.0.get(&name)?, value))).collect()
    }
}
