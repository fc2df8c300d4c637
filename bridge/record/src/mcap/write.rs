//! Writing MCAP: records, chunks, their indexes and the summary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use flatbridge_models::Time;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::sink::Sink;
use super::*;

/// A topic of JSON messages.
pub struct Channel {
    pub topic: String,
    pub schema_name: String,
    pub schema: String,
}

/// A record's fields, all little-endian.
#[derive(Default)]
struct Bytes(Vec<u8>);

impl Bytes {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    /// A string, an array or a map.
    fn counted(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.u32(bytes.as_ref().len() as u32).raw(bytes.as_ref())
    }

    fn record(&mut self, opcode: u8, fields: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let body = self.raw(&[opcode]).u64(0).0.len();
        let length = fields(self).0.len() - body;
        self.0[body - 8..body].copy_from_slice(&(length as u64).to_le_bytes());
        self
    }

    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

pub struct Writer<S = File> {
    sink: S,
    channels: Arc<[Channel]>,
    /// Where the data ends, and the next write goes.
    end: u64,
    chunk: Bytes,
    /// For each channel in the chunk, the time and the place of each message.
    chunk_index: BTreeMap<u16, Bytes>,
    chunk_times: Option<(Time, Time)>,
    times: Option<(Time, Time)>,
    counts: BTreeMap<u16, u64>,
    /// The opcode and the id of each schema and channel so far.
    declared: BTreeSet<(u8, u16)>,
    /// For each opcode of the summary: how many records, and those.
    summary: BTreeMap<u8, (u32, Bytes)>,
}

fn widened(span: Option<(Time, Time)>, time: Time) -> Option<(Time, Time)> {
    Some(span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))))
}

/// The end of a file that has no summary.
pub(super) fn trailer() -> Vec<u8> {
    let mut trailer = Bytes::default();
    trailer
        .record(DATA_END, |end| end.u32(0))
        .record(FOOTER, |footer| footer.raw(&[0; FOOTER_BODY]))
        .raw(MAGIC);
    trailer.0
}

impl Writer {
    pub fn sync(&self) -> io::Result<()> {
        self.sink.sync_data()
    }
}

impl<S: Sink> Writer<S> {
    pub fn new(sink: S, channels: Arc<[Channel]>, library: &str) -> io::Result<Self> {
        let mut writer = Self {
            sink,
            channels,
            end: 0,
            chunk: Bytes::default(),
            chunk_index: BTreeMap::new(),
            chunk_times: None,
            times: None,
            counts: BTreeMap::new(),
            declared: BTreeSet::new(),
            summary: BTreeMap::new(),
        };
        writer.append(
            Bytes::default().raw(MAGIC).record(HEADER, |header| header.counted("").counted(library)),
        )?;
        Ok(writer)
    }

    pub fn size(&self) -> u64 {
        self.end
    }

    /// Bytes that wait to be written, before compression.
    pub fn unwritten(&self) -> u64 {
        self.chunk.len()
    }

    /// Returns where the records went.
    fn append(&mut self, records: &mut Bytes) -> io::Result<u64> {
        let (start, length) = (self.end, records.len());
        self.sink.append(std::mem::take(&mut records.0), start)?;
        self.end += length;
        Ok(start)
    }

    fn summarize(&mut self, opcode: u8, fields: impl FnOnce(&mut Bytes) -> &mut Bytes) {
        let (count, records) = self.summary.entry(opcode).or_default();
        *count += 1;
        records.record(opcode, fields);
    }

    pub fn metadata(&mut self, name: &str, entries: &[(&str, String)]) -> io::Result<()> {
        let mut map = Bytes::default();
        for (key, value) in entries.iter() {
            map.counted(key).counted(value);
        }
        self.add_metadata(name, &map.0)
    }

    pub(super) fn add_metadata(&mut self, name: &str, map: &[u8]) -> io::Result<()> {
        let mut record = Bytes::default();
        let length = record.record(METADATA, |body| body.counted(name).counted(map)).len();
        let offset = self.append(&mut record)?;
        self.summarize(METADATA_INDEX, |index| index.u64(offset).u64(length).counted(name));
        Ok(())
    }

    pub fn attach(&mut self, time: Time, name: &str, media_type: &str, data: &[u8]) -> io::Result<()> {
        let (mut body, mut record, size) = (Bytes::default(), Bytes::default(), data.len() as u64);
        body.u64(time.0).u64(0).counted(name).counted(media_type).u64(size).raw(data);
        let length =
            record.record(ATTACHMENT, |record| record.raw(&body.0).u32(crc32fast::hash(&body.0))).len();
        let offset = self.append(&mut record)?;
        self.summarize(ATTACHMENT_INDEX, |index| {
            index.u64(offset).u64(length).u64(time.0).u64(0).u64(size).counted(name).counted(media_type)
        });
        Ok(())
    }

    /// It reaches the file with the next [`flush`](Self::flush).
    pub fn message(&mut self, channel: usize, time: Time, json: &[u8]) {
        // An id of zero would mean that there is no schema.
        let id = channel as u16 + 1;
        if !self.counts.contains_key(&id) {
            self.declare(id, &self.channels.clone()[channel]);
        }
        self.add_message(id, time, json);
    }

    pub(super) fn add_message(&mut self, id: u16, time: Time, json: &[u8]) {
        let count = self.counts.entry(id).or_default();
        self.chunk_index.entry(id).or_default().u64(time.0).u64(self.chunk.len());
        self.chunk.record(MESSAGE, |body| body.u16(id).u32(*count as u32).u64(time.0).u64(time.0).raw(json));
        *count += 1;
        (self.chunk_times, self.times) = (widened(self.chunk_times, time), widened(self.times, time));
    }

    fn declare(&mut self, id: u16, Channel { topic, schema_name, schema }: &Channel) {
        let (mut of_schema, mut of_channel) = (Bytes::default(), Bytes::default());
        of_schema.u16(id).counted(schema_name).counted("jsonschema").counted(schema);
        of_channel.u16(id).u16(id).counted(topic).counted("json").counted("");
        self.declare_once(SCHEMA, id, &of_schema.0);
        self.declare_once(CHANNEL, id, &of_channel.0);
    }

    pub(super) fn declare_once(&mut self, opcode: u8, id: u16, fields: &[u8]) {
        if self.declared.insert((opcode, id)) {
            self.chunk.record(opcode, |body| body.raw(fields));
            self.summarize(opcode, |body| body.raw(fields));
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some((first, last)) = self.chunk_times.take() else { return Ok(()) };
        let plain = std::mem::take(&mut self.chunk);
        let mut packer =
            FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
        packer.write_all(&plain.0)?;
        let (packed, mut records, mut places) = (Bytes(packer.finish()?), Bytes::default(), Bytes::default());
        records.record(CHUNK, |body| {
            body.u64(first.0).u64(last.0).u64(plain.len()).u32(crc32fast::hash(&plain.0));
            body.counted("lz4").u64(packed.len()).raw(&packed.0)
        });
        let chunk_length = records.len();
        for (id, index) in std::mem::take(&mut self.chunk_index) {
            places.u16(id).u64(self.end + records.len());
            records.record(MESSAGE_INDEX, |body| body.u16(id).counted(&index.0));
        }
        let index_length = records.len() - chunk_length;
        let offset = self.append(&mut records)?;
        self.summarize(CHUNK_INDEX, |index| {
            index.u64(first.0).u64(last.0).u64(offset).u64(chunk_length).counted(&places.0);
            index.u64(index_length).counted("lz4").u64(packed.len()).u64(plain.len())
        });
        Ok(())
    }

    /// Adds the summary, with which a viewer can seek.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        let [channels, attachments, metadata, chunks] =
            [CHANNEL, ATTACHMENT_INDEX, METADATA_INDEX, CHUNK_INDEX]
                .map(|opcode| self.summary.get(&opcode).map_or(0, |group| group.0));
        let (total, (first, last)) = (self.counts.values().sum(), self.times.unwrap_or_default());
        let mut counts = Bytes::default();
        for (&id, &count) in self.counts.iter() {
            counts.u16(id).u64(count);
        }
        self.summarize(STATISTICS, |body| {
            body.u64(total).u16(channels as u16).u32(channels).u32(attachments).u32(metadata).u32(chunks);
            body.u64(first.0).u64(last.0).counted(&counts.0)
        });

        let (start, mut tail, mut offsets) =
            (self.end + DATA_END_LEN as u64, Bytes::default(), Bytes::default());
        for (&opcode, (_, group)) in &self.summary {
            offsets
                .record(SUMMARY_OFFSET, |body| body.raw(&[opcode]).u64(start + tail.len()).u64(group.len()));
            tail.raw(&group.0);
        }
        let offsets_start = start + tail.len();
        tail.raw(&offsets.0).raw(&[FOOTER]).u64(FOOTER_BODY as u64).u64(start).u64(offsets_start);
        let checksum = crc32fast::hash(&tail.0);
        self.sink.finish(&tail.u32(checksum).raw(MAGIC).0, self.end)
    }
}
