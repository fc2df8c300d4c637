//! The checkpoint format: a line that names it, a line of JSON, the state packed with LZ4, and a CRC-32 of all that.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flatbridge_engine::{Engine, EngineSnapshot, Layout};
use flatbridge_models::Time;
use serde::{Deserialize, Serialize};

const MAGIC: &str = "flatbridge checkpoint ";
const FORMAT: u32 = 1;
/// Above the state and the storage of any bench.
const MAX_SIZE: usize = 400 << 20;

#[derive(Clone)]
pub struct Checkpoint {
    pub snapshot: EngineSnapshot,
    /// Each fault as it was written.
    pub faults: BTreeMap<u32, String>,
    outline: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    written_by: String,
    nanoseconds: u64,
    outline: Vec<String>,
    faults: BTreeMap<u32, String>,
    /// Of the state, and then of each memory.
    lengths: Vec<usize>,
}

impl Checkpoint {
    pub fn new(layout: &Layout, snapshot: EngineSnapshot, faults: BTreeMap<u32, String>) -> Self {
        Self { snapshot, faults, outline: layout.outline() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let pieces: Vec<&[u8]> =
            [&self.snapshot.state].into_iter().chain(&self.snapshot.memories).map(|wire| &**wire).collect();
        let label = Label {
            written_by: super::manifest::WRITTEN_BY.into(),
            nanoseconds: self.snapshot.time.0,
            outline: self.outline.clone(),
            faults: self.faults.clone(),
            lengths: pieces.iter().map(|wire| wire.len()).collect(),
        };
        let mut bytes = format!("{MAGIC}{FORMAT}\n{}\n", serde_json::json!(label)).into_bytes();
        for block in pieces.into_iter().map(lz4_flex::compress) {
            bytes.extend((block.len() as u32).to_le_bytes());
            bytes.extend(block);
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let first_line = bytes.split(|&byte| byte == b'\n').next().and_then(|line| str::from_utf8(line).ok());
        match first_line.and_then(|line| line.strip_prefix(MAGIC)?.parse::<u32>().ok()) {
            None => Err("it is not a checkpoint; `save NAME` writes one".into()),
            Some(FORMAT) => {
                Self::unpack(bytes).ok_or_else(|| "it is damaged or cut short; use another copy".into())
            }
            Some(format) => Err(format!(
                "it is in format {format}, and this flatbridge reads {FORMAT}; upgrade flatbridge"
            )),
        }
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        let (covered, _) = bytes
            .split_last_chunk()
            .filter(|(covered, checksum)| crc32fast::hash(covered).to_le_bytes() == **checksum)?;
        let mut lines = covered.splitn(3, |&byte| byte == b'\n').skip(1);
        let Label { nanoseconds, outline, faults, lengths, .. } =
            serde_json::from_slice(lines.next()?).ok()?;
        lengths
            .iter()
            .try_fold(0, |sum: usize, &length| sum.checked_add(length).filter(|&sum| sum <= MAX_SIZE))?;
        let mut rest = lines.next()?;
        let mut pieces = lengths.iter().map(|&length| {
            let packed = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            lz4_flex::decompress(rest.split_off(..packed as usize)?, length)
                .ok()
                .filter(|wire| wire.len() == length)
        });
        let (state, memories) = (pieces.next()??, pieces.collect::<Option<_>>()?);
        Some(Self { snapshot: EngineSnapshot { time: Time(nanoseconds), state, memories }, faults, outline })
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        if !path.is_file() {
            return Err("there is no such file; `save NAME` writes one".into());
        }
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_SIZE as u64).read_to_end(&mut bytes));
        read.map_err(|error| error.to_string()).and_then(|_| Self::decode(&bytes))
    }

    /// Says how this bench differs from the one that was saved, if that matters.
    pub fn check_fit(&self, layout: &Layout) -> Result<(), String> {
        let (then, now) = (&self.outline, layout.outline());
        let Some(place) = (0..then.len().max(now.len())).find(|&place| then.get(place) != now.get(place))
        else {
            return Ok(());
        };
        let [then, now] =
            [then, &now].map(|outline| outline.get(place).map_or("nothing more", String::as_str));
        Err(format!(
            "it is of a bench with other ports, units or model versions\n  it has:   {then}\n  this has: {now}"
        ))
    }

    pub fn restore(&self, engine: Engine) -> Result<Engine, String> {
        self.check_fit(engine.layout())?;
        engine
            .restored(&self.snapshot)
            .map_err(|_| "its state does not fit the models of this flatbridge".into())
    }
}
