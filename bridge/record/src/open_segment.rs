//! One file of a recording, while it is being written.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flatbridge_engine::{Advance, Drive, Input, Layout, PortId, Served};
use flatbridge_models::{BusKind, Direction, Time};

use super::Note;
use super::checkpoint::Checkpoint;
use super::manifest::{CHECKPOINT, CONTINUED, END, KEYFRAME, MANIFEST, Manifest, WRITTEN_BY};
use super::mcap::Writer;
use super::retention::Retention;
use super::tape::{Effect, Entry, digest};
use super::topics::{Topics, TrafficRecord, pack_tape, to_json};

/// A keyframe is due after so many bytes or ticks. Either replays in a fraction of a second.
const KEYFRAME_BYTES: u64 = 1 << 20;
const KEYFRAME_TICKS: u64 = 100_000;

/// A file's latest checkpoint.
struct Keyframe {
    time: Time,
    /// The file's size after it.
    end: u64,
    /// The least that the file must grow by before the next, so that keyframes stay a small part of the work.
    spacing: u64,
}

impl Keyframe {
    fn new(checkpoint: &Checkpoint, encoded: &[u8], end: u64) -> Self {
        let memories: usize = checkpoint.snapshot.memories.iter().map(|memory| memory.len()).sum();
        Self { time: checkpoint.snapshot.time, end, spacing: (16 * encoded.len()).max(memories / 4) as u64 }
    }
}

pub struct OpenSegment {
    pub path: PathBuf,
    /// The bench time that it has got to.
    pub now: Time,
    layout: Arc<Layout>,
    writer: Writer,
    head_size: u64,
    keyframe: Keyframe,
    tape: Vec<u8>,
    /// Effects whose input has not come yet.
    effects: Vec<(Time, Effect<'static>)>,
    /// The latest advance, not yet written, since the next one will most likely replace it.
    advance: Option<Advance>,
}

impl OpenSegment {
    pub fn create(
        retention: &Retention,
        manifest: &Manifest,
        checkpoint: &Checkpoint,
        (layout, topics): (&Arc<Layout>, &Topics),
    ) -> io::Result<Self> {
        let (path, now) = (retention.path(manifest.part), checkpoint.snapshot.time);
        let encoded = checkpoint.encode();
        let write_head = || {
            let file = File::create(retention.temporary_path())?;
            // The lock keeps another bench from completing this file. Some file systems have no locks.
            file.try_lock().ok();
            let mut writer = Writer::new(file, topics.channels.clone(), WRITTEN_BY)?;
            writer.attach(now, MANIFEST, "application/json", &to_json(manifest))?;
            writer.attach(now, CHECKPOINT, "application/octet-stream", &encoded)?;
            writer.attach(now, "bench.toml", "application/toml", manifest.sources.text.as_bytes())?;
            writer.metadata("flatbridge", &manifest.headline())?;
            writer.sync().and_then(|()| retention.publish(&path)).map(|()| writer)
        };
        let writer =
            write_head().inspect_err(|_: &io::Error| _ = fs::remove_file(retention.temporary_path()))?;
        let (layout, head_size) = (layout.clone(), writer.size());
        Ok(Self {
            path,
            now,
            layout,
            writer,
            head_size,
            keyframe: Keyframe::new(checkpoint, &encoded, head_size),
            tape: Vec::new(),
            effects: Vec::new(),
            advance: None,
        })
    }

    pub fn size(&self) -> u64 {
        self.writer.size()
    }

    /// Its size without the checkpoint, which with a full flash may be more than a file is meant to hold.
    pub fn growth(&self) -> u64 {
        self.size() - self.head_size
    }

    pub fn wants_keyframe(&self) -> bool {
        let (growth, ticks) =
            (self.size() - self.keyframe.end, self.layout.tick.cycles_in(self.now - self.keyframe.time));
        growth >= self.keyframe.spacing && (growth >= KEYFRAME_BYTES || ticks >= KEYFRAME_TICKS)
    }

    pub fn add_keyframe(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        let encoded = checkpoint.encode();
        self.flush()?;
        self.writer.attach(checkpoint.snapshot.time, KEYFRAME, "application/octet-stream", &encoded)?;
        self.keyframe = Keyframe::new(checkpoint, &encoded, self.size());
        Ok(())
    }

    pub fn unwritten(&self) -> u64 {
        self.writer.unwritten() + self.tape.len() as u64
    }

    pub fn note(&mut self, time: Time, note: &Note) {
        self.writer.message(note.channel(), time, &to_json(note));
    }

    /// Writes signal values that a replay does not check, such as those before the first tick.
    pub fn write_signals(&mut self, topics: &Topics, time: Time, sample: &[f64]) {
        topics.render(sample, |channel, json| self.writer.message(channel, time, json));
    }

    pub fn sample(&mut self, topics: &Topics, time: Time, sample: &[f64]) {
        self.write_signals(topics, time, sample);
        self.effects.push((time, Effect::Signals(digest(sample))));
    }

    pub fn take(&mut self, entry: Entry<'static>) {
        let input = match entry {
            Entry::Effect(time, effect) => return self.effects.push((time, effect)),
            Entry::Input(input) => input,
        };
        if !matches!((&input, &self.advance), (Input::Advance(later), Some(earlier)) if later.covers(earlier))
        {
            self.flush_advance();
        }
        for (time, effect) in std::mem::take(&mut self.effects) {
            self.write_traffic(time, &effect, &input);
            self.append(&Entry::Effect(time, effect));
        }
        if let Input::Edge { port, level, time } | Input::PastEdge { port, level, time } = input {
            let drive = if level { Drive::Active } else { Drive::Inactive };
            self.write_traffic_record(
                port,
                time.max(self.now),
                &TrafficRecord::of_line(Direction::ToUnit, drive),
            );
        }
        match input {
            Input::Advance(advance) => (self.advance, self.now) = (Some(advance), advance.until),
            other => self.append(&Entry::Input(other)),
        }
    }

    fn write_traffic(&mut self, time: Time, effect: &Effect, cause: &Input) {
        match *effect {
            Effect::Traffic { port, direction, ref wire } => {
                let address = match *cause {
                    Input::Transact { address, .. }
                    | Input::Served { served: Served { address, .. }, .. } => Some(address),
                    _ => None,
                };
                let address = address.filter(|_| self.layout.ports[port].bus.kind == BusKind::I2c);
                self.write_traffic_record(
                    port,
                    time,
                    &TrafficRecord::of_wire(direction, wire.wire(), address),
                );
            }
            Effect::Drive { port, drive } => {
                self.write_traffic_record(port, time, &TrafficRecord::of_line(Direction::FromUnit, drive))
            }
            _ => {}
        }
    }

    fn write_traffic_record(&mut self, port: PortId, time: Time, traffic: &TrafficRecord) {
        self.writer.message(Topics::of_port(port), time, &to_json(traffic));
    }

    fn append(&mut self, entry: &Entry) {
        self.tape = postcard::to_extend(entry, std::mem::take(&mut self.tape)).unwrap_or_default();
    }

    fn flush_advance(&mut self) {
        if let Some(advance) = self.advance.take() {
            self.append(&Entry::Input(Input::Advance(advance)));
        }
    }

    /// Hands all that it has to the kernel, where it outlives this process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.flush_advance();
        if !self.tape.is_empty() {
            let (channel, json) = pack_tape(&std::mem::take(&mut self.tape));
            self.writer.message(channel, self.now, &json);
        }
        self.writer.flush()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.writer.sync()
    }

    pub fn close(mut self, run_goes_on: bool) -> io::Result<()> {
        self.flush()?;
        if run_goes_on {
            self.writer.metadata(CONTINUED, &[])?;
        }
        self.writer.metadata(END, &[("nanoseconds", self.now.0.to_string())])?;
        self.writer.finish()
    }
}
