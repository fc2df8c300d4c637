//! A file's summary, by which a reader finds a span of time without reading the rest.

use std::collections::HashMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flatbridge_models::Time;

use super::read::{Fields, is_sound};
use super::*;

const MAX_SUMMARY_SIZE: u64 = 256 << 20;

#[derive(Default)]
pub struct Index {
    pub(super) topics: HashMap<u64, Arc<str>>,
    /// The times of each chunk's messages, and its place in the file.
    pub chunks: Vec<(RangeInclusive<Time>, u64)>,
    /// Each attachment's name, time and place.
    pub attachments: Vec<(String, Time, u64)>,
}

impl Index {
    /// `None` if the file has no sound summary.
    pub(super) fn read(file: &File) -> Option<Self> {
        let mut footer = [0; FOOTER_BODY];
        let footer_at = file.metadata().ok()?.len().checked_sub((FOOTER_BODY + MAGIC.len()) as u64)?;
        file.read_exact_at(&mut footer, footer_at).ok()?;
        let mut fields = Fields(&footer);
        let (start, _offsets, checksum) = (fields.number(8)?, fields.number(8)?, fields.number(4)?);
        let size =
            (footer_at + 16).checked_sub(start).filter(|&size| start > 0 && size <= MAX_SUMMARY_SIZE)?;
        let mut summary = vec![0; size as usize];
        file.read_exact_at(&mut summary, start).ok().filter(|()| is_sound(&summary, checksum))?;

        let (mut index, mut records) = (Self::default(), Fields(&summary));
        while let Some(opcode) = records.number(1).map(|it| it as u8).filter(|&it| it != FOOTER) {
            index.take(opcode, Fields(records.counted(8)?))?;
        }
        Some(index)
    }

    fn take(&mut self, opcode: u8, mut fields: Fields) -> Option<()> {
        match opcode {
            CHANNEL => {
                let (id, _schema) = (fields.number(2)?, fields.number(2)?);
                self.topics.insert(id, fields.text()?.into());
            }
            CHUNK_INDEX => {
                self.chunks.push((Time(fields.number(8)?)..=Time(fields.number(8)?), fields.number(8)?))
            }
            ATTACHMENT_INDEX => {
                let [offset, _length, time, _created, _size] = [8; 5].map(|width| fields.number(width));
                self.attachments.push((fields.text()?.into(), Time(time?), offset?));
            }
            _ => {}
        }
        Some(())
    }
}
