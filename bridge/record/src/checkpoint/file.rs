//! A checkpoint's bytes: a line that names the format, a line of JSON, blocks packed with LZ4, and a CRC-32 of all that.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flatbridge_engine::EngineSnapshot;
use flatbridge_models::Time;
use serde::{Deserialize, Serialize};

use super::{Checkpoint, CheckpointError, Index, Item};
use crate::FaultTexts;
use crate::manifest::WRITTEN_BY;
use crate::topics::to_json;

const MAGIC: &str = "flatbridge checkpoint ";
pub const FORMAT: u32 = 2;
/// Above the state and the storage of any bench.
const MAX_SIZE: usize = 400 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    written_by: String,
    nanoseconds: u64,
    outline: Vec<Item>,
    faults: FaultTexts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    group: Option<u32>,
    /// Of each block, unpacked: the index, which format 1 lacks, the state, and each memory.
    lengths: Vec<usize>,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let (format, index) = self.index.as_ref().map_or((1, None), |index| (FORMAT, Some(to_json(index))));
        let blocks: Vec<&[u8]> = index
            .iter()
            .chain([&self.snapshot.state])
            .chain(&self.snapshot.memories)
            .map(Vec::as_slice)
            .collect();
        let header = Header {
            written_by: WRITTEN_BY.into(),
            nanoseconds: self.snapshot.time.0,
            outline: self.outline.clone(),
            faults: self.faults.clone(),
            group: self.group,
            lengths: blocks.iter().map(|block| block.len()).collect(),
        };
        let mut bytes = format!("{MAGIC}{format}\n{}\n", serde_json::json!(header)).into_bytes();
        for packed in blocks.into_iter().map(lz4_flex::compress) {
            bytes.extend((packed.len() as u32).to_le_bytes());
            bytes.extend(packed);
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CheckpointError> {
        let first_line = bytes.split(|&byte| byte == b'\n').next().and_then(|line| str::from_utf8(line).ok());
        match first_line.and_then(|line| line.strip_prefix(MAGIC)?.parse().ok()) {
            None | Some(0) => Err(CheckpointError::NotACheckpoint),
            Some(format @ 1..=FORMAT) => Self::unpack(bytes, format).ok_or(CheckpointError::Damaged),
            Some(format) => Err(CheckpointError::LaterFormat(format)),
        }
    }

    fn unpack(bytes: &[u8], format: u32) -> Option<Self> {
        let (covered, _) = bytes
            .split_last_chunk()
            .filter(|(covered, checksum)| crc32fast::hash(covered).to_le_bytes() == **checksum)?;
        let mut lines = covered.splitn(3, |&byte| byte == b'\n').skip(1);
        let Header { nanoseconds, outline, faults, group, lengths, .. } =
            serde_json::from_slice(lines.next()?).ok()?;
        checked_sum(&lengths).filter(|&total| total <= MAX_SIZE)?;
        let mut rest = lines.next()?;
        let mut blocks = lengths.iter().map(|&length| {
            let packed = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            lz4_flex::decompress(rest.split_off(..packed as usize)?, length)
                .ok()
                .filter(|block| block.len() == length)
        });
        let index: Option<Index> =
            if format == 1 { None } else { Some(serde_json::from_slice(&blocks.next()??).ok()?) };
        let (state, memories): (_, Vec<_>) = (blocks.next()??, blocks.collect::<Option<_>>()?);
        let section_lengths: Vec<_> =
            index.iter().flat_map(|index| &index.sections).map(|section| section.length).collect();
        let is_consistent = index.as_ref().is_none_or(|index| {
            checked_sum(&section_lengths) == Some(state.len()) && index.memories.len() == memories.len()
        });
        let snapshot = EngineSnapshot { time: Time(nanoseconds), state, section_lengths, memories };
        is_consistent.then_some(Self { snapshot, faults, group, outline, index })
    }

    pub fn read(path: &Path) -> Result<Self, CheckpointError> {
        if !path.is_file() {
            return Err(CheckpointError::NoSuchFile);
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_SIZE as u64).read_to_end(&mut bytes)?;
        Self::decode(&bytes)
    }
}

fn checked_sum(lengths: &[usize]) -> Option<usize> {
    lengths.iter().try_fold(0usize, |sum, &length| sum.checked_add(length))
}
