//! Reading MCAP from the front, as far as it is sound.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flatbridge_models::Time;
use lz4_flex::frame::FrameDecoder;

use super::write::trailer;
use super::*;

/// Above any chunk that the recorder writes.
const MAX_CHUNK_SIZE: u64 = 64 << 20;
/// Above any checkpoint.
const MAX_RECORD_SIZE: u64 = 512 << 20;

pub enum Item {
    Message { topic: Arc<str>, time: Time, json: Vec<u8> },
    Attachment { name: String, time: Time, data: Vec<u8> },
    Metadata { name: String },
}

/// A record's fields that have not been taken yet.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn number(&mut self, width: u64) -> Option<u64> {
        Some(self.bytes(width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that follow their length, which is `width` wide.
    pub fn counted(&mut self, width: u64) -> Option<&'a [u8]> {
        self.number(width).and_then(|length| self.bytes(length))
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.counted(4)?).ok()
    }
}

/// A fuzzer would never get past the checksum to what is behind it.
pub(super) fn is_sound(covered: &[u8], checksum: u64) -> bool {
    cfg!(fuzzing) || u64::from(crc32fast::hash(covered)) == checksum
}

/// Sees the opcode and the body of each sound record, with chunks unpacked.
type Visitor<'a> = &'a mut dyn FnMut(u8, &[u8]);

pub struct Reader {
    file: BufReader<File>,
    offset: u64,
    topics: HashMap<u64, Arc<str>>,
    ready: VecDeque<Item>,
    is_over: bool,
    /// Whether its writer closed it.
    pub has_summary: bool,
    /// Where the first record that cannot be read begins.
    pub damage_at: Option<u64>,
}

impl Reader {
    pub fn new(mut file: File) -> io::Result<Self> {
        let (mut magic, mut footer) = (Vec::new(), [0; FOOTER_BODY + MAGIC.len()]);
        (&mut file).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if !MAGIC.starts_with(&magic) {
            return Err(io::Error::other("it is not an MCAP file"));
        }
        let place = file.metadata()?.len().saturating_sub(footer.len() as u64);
        let has_footer = file.read_exact_at(&mut footer, place);
        Ok(Self {
            has_summary: has_footer.is_ok() && footer.ends_with(MAGIC) && footer[..8] != [0; 8],
            file: BufReader::new(file),
            offset: MAGIC.len() as u64,
            topics: HashMap::new(),
            ready: VecDeque::new(),
            is_over: false,
            damage_at: None,
        })
    }

    pub fn index(&mut self) -> Option<Index> {
        let mut index = Index::read(self.file.get_ref())?;
        self.topics.extend(index.topics.drain());
        Some(index)
    }

    /// Goes on from a place that the [index](Self::index) gave.
    pub fn seek(&mut self, offset: u64) {
        self.ready.clear();
        (self.offset, self.is_over) = (offset, self.file.seek(SeekFrom::Start(offset)).is_err());
    }

    /// The items of the one record at such a place.
    pub fn items_at(&mut self, offset: u64) -> impl Iterator<Item = Item> {
        self.seek(offset);
        self.advance(&mut |_, _| {});
        self.ready.drain(..)
    }

    /// In place of iterating: gives `take` the opcode and the body of each sound record, with chunks unpacked.
    pub(super) fn each_record(
        &mut self,
        mut take: impl FnMut(u8, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        while !self.is_over && outcome.is_ok() {
            self.advance(&mut |opcode, body| {
                if outcome.is_ok() {
                    outcome = take(opcode, body);
                }
            });
            self.ready.clear();
        }
        outcome
    }

    /// What follows the last sound record, unless that is one of the two ways in which a file ends.
    pub(super) fn unreadable_rest(mut self) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        if self.damage_at.is_some() || !self.has_summary {
            self.file.seek(SeekFrom::Start(self.offset))?;
            self.file.read_to_end(&mut rest)?;
        }
        Ok(if rest == trailer() { Vec::new() } else { rest })
    }

    fn advance(&mut self, visit: Visitor) {
        if self.read_record(visit).is_none() {
            (self.is_over, self.damage_at) = (true, Some(self.offset));
        }
    }

    fn read_record(&mut self, visit: Visitor) -> Option<()> {
        let (mut head, mut body) = ([0; RECORD_HEAD], Vec::new());
        self.file.read_exact(&mut head).ok()?;
        let length = Fields(&head[1..]).number(8).filter(|&length| length <= MAX_RECORD_SIZE)?;
        (&mut self.file).take(length).read_to_end(&mut body).ok().filter(|&read| read as u64 == length)?;
        match head[0] {
            // Blocks that a power cut left unwritten read as zeros.
            0 => return None,
            DATA_END | FOOTER => {
                self.is_over = true;
                return Some(());
            }
            CHUNK => self.take_chunk(Fields(&body), visit)?,
            opcode => self.take(opcode, &body, visit)?,
        }
        self.offset += RECORD_HEAD as u64 + length;
        Some(())
    }

    fn take_chunk(&mut self, mut fields: Fields, visit: Visitor) -> Option<()> {
        fields.bytes(16)?;
        let (size, checksum) = (fields.number(8).filter(|&size| size <= MAX_CHUNK_SIZE)?, fields.number(4)?);
        let (compression, packed, mut plain) = (fields.text()?, fields.counted(8)?, Vec::new());
        match compression {
            "lz4" => _ = FrameDecoder::new(packed).take(size).read_to_end(&mut plain).ok()?,
            _ => plain.extend(packed),
        }
        let mut records = Some(Fields(&plain)).filter(|_| is_sound(&plain, checksum))?;
        while let Some(opcode) = records.number(1) {
            self.take(opcode as u8, records.counted(8)?, visit)?;
        }
        Some(())
    }

    fn take(&mut self, opcode: u8, body: &[u8], visit: Visitor) -> Option<()> {
        let mut fields = Fields(body);
        match opcode {
            CHANNEL => {
                let (id, _schema) = (fields.number(2)?, fields.number(2)?);
                self.topics.insert(id, fields.text()?.into());
            }
            MESSAGE => {
                let (topic, _sequence) = (self.topics.get(&fields.number(2)?)?.clone(), fields.number(4)?);
                let (time, _published) = (Time(fields.number(8)?), fields.number(8)?);
                self.ready.push_back(Item::Message { topic, time, json: fields.0.into() });
            }
            ATTACHMENT => {
                let (covered, checksum) = body.split_last_chunk()?;
                let time = Time(fields.number(8)?);
                fields.bytes(8).filter(|_| is_sound(covered, u32::from_le_bytes(*checksum).into()))?;
                let (name, _media_type) = (fields.text()?.into(), fields.text()?);
                self.ready.push_back(Item::Attachment { name, time, data: fields.counted(8)?.into() });
            }
            METADATA => self.ready.push_back(Item::Metadata { name: fields.text()?.into() }),
            _ => {}
        }
        visit(opcode, body);
        Some(())
    }
}

impl Iterator for Reader {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        while self.ready.is_empty() && !self.is_over {
            self.advance(&mut |_, _| {});
        }
        self.ready.pop_front()
    }
}
