//! One file of a recording, while it is being written.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flatbridge_models::{BusKind, Direction, Time};

use super::checkpoint::Checkpoint;
use super::manifest::{CHECKPOINT, END, MANIFEST, Manifest, WRITTEN_BY};
use super::mcap::Writer;
use super::shelf::Shelf;
use super::tape::{Effect, Entry, digest};
use super::topics::{Crossing, Note, Topics, pack_tape, to_json};
use crate::engine::{Drive, Input, Layout, Stride};

pub struct Draft {
    pub path: PathBuf,
    /// The bench time that it has got to.
    pub now: Time,
    layout: Arc<Layout>,
    writer: Writer,
    head_size: u64,
    tape: Vec<u8>,
    /// Effects whose input has not come yet.
    effects: Vec<(Time, Effect<'static>)>,
    /// Held back, since the next will most likely cover it.
    stride: Option<Stride>,
}

impl Draft {
    pub fn create(
        shelf: &Shelf,
        manifest: &Manifest,
        checkpoint: &Checkpoint,
        (layout, topics): (&Arc<Layout>, &Topics),
    ) -> io::Result<Self> {
        let (path, now) = (shelf.path(manifest.part), checkpoint.moment.time);
        let write_head = || {
            let mut writer = Writer::new(File::create(shelf.draft())?, topics.channels.clone(), WRITTEN_BY)?;
            writer.attach(now, MANIFEST, "application/json", &to_json(manifest))?;
            writer.attach(now, CHECKPOINT, "application/octet-stream", &checkpoint.encode())?;
            writer.attach(now, "bench.toml", "application/toml", manifest.recipe.text.as_bytes())?;
            writer.metadata("flatbridge", &manifest.headline())?;
            writer.sync().and_then(|()| shelf.publish(&path)).map(|()| writer)
        };
        let writer = write_head().inspect_err(|_: &io::Error| _ = fs::remove_file(shelf.draft()))?;
        let (layout, head_size) = (layout.clone(), writer.size());
        Ok(Self { path, now, layout, writer, head_size, tape: Vec::new(), effects: Vec::new(), stride: None })
    }

    pub fn size(&self) -> u64 {
        self.writer.size()
    }

    /// Its size but for the checkpoint, which with a full flash may be more than a file is meant to hold.
    pub fn growth(&self) -> u64 {
        self.size() - self.head_size
    }

    pub fn unwritten(&self) -> u64 {
        self.writer.unwritten() + self.tape.len() as u64
    }

    pub fn note(&mut self, time: Time, note: &Note) {
        self.writer.message(note.channel(), time, &to_json(note));
    }

    /// Values for people alone, such as those before the first tick.
    pub fn show(&mut self, topics: &Topics, time: Time, sample: &[f64]) {
        topics.render(sample, |channel, json| self.writer.message(channel, time, json));
    }

    pub fn sample(&mut self, topics: &Topics, time: Time, sample: &[f64]) {
        self.show(topics, time, sample);
        self.effects.push((time, Effect::Signals(digest(sample))));
    }

    pub fn take(&mut self, entry: Entry<'static>) {
        let input = match entry {
            Entry::Effect(time, effect) => return self.effects.push((time, effect)),
            Entry::Input(input) => input,
        };
        if !matches!((&input, &self.stride), (Input::Stride(later), Some(earlier)) if later.covers(earlier)) {
            self.end_stride();
        }
        for (time, effect) in std::mem::take(&mut self.effects) {
            self.show_traffic(time, &effect, &input);
            self.append(&Entry::Effect(time, effect));
        }
        if let Input::Edge { port, level, time } = input {
            let drive = if level { Drive::Active } else { Drive::Inactive };
            self.cross(port, time.max(self.now), &Crossing::of_line(Direction::ToUnit, drive));
        }
        match input {
            Input::Stride(stride) => (self.stride, self.now) = (Some(stride), stride.until),
            other => self.append(&Entry::Input(other)),
        }
    }

    fn show_traffic(&mut self, time: Time, effect: &Effect, cause: &Input) {
        match *effect {
            Effect::Traffic { port, direction, ref piece } => {
                let address = if let Input::Transact { address, .. } = *cause { Some(address) } else { None };
                let address = address.filter(|_| self.layout.ports[port].bus.kind == BusKind::I2c);
                self.cross(port, time, &Crossing::of_wire(direction, piece.wire(), address));
            }
            Effect::Drive { port, drive } => {
                self.cross(port, time, &Crossing::of_line(Direction::FromUnit, drive))
            }
            _ => {}
        }
    }

    fn cross(&mut self, port: usize, time: Time, crossing: &Crossing) {
        self.writer.message(Topics::of_port(port), time, &to_json(crossing));
    }

    fn append(&mut self, entry: &Entry) {
        self.tape = postcard::to_extend(entry, std::mem::take(&mut self.tape)).unwrap_or_default();
    }

    fn end_stride(&mut self) {
        self.stride.take().inspect(|&stride| self.append(&Entry::Input(Input::Stride(stride))));
    }

    /// Hands all that it has to the kernel, where it outlives this process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.end_stride();
        if !self.tape.is_empty() {
            let (channel, json) = pack_tape(&std::mem::take(&mut self.tape));
            self.writer.message(channel, self.now, &json);
        }
        self.writer.flush()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.writer.sync()
    }

    pub fn close(mut self) -> io::Result<()> {
        self.flush()?;
        self.writer.metadata(END, &[("nanoseconds", self.now.0.to_string())])?;
        self.writer.finish()
    }
}
