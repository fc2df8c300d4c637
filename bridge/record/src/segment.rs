//! Finding a recording's files, and opening one.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flatbridge_models::Time;

use super::manifest::{CHECKPOINT, CONTINUED, END, KEYFRAME, MANIFEST, Manifest};
use super::mcap::{Index, Item, Reader};
use super::{RecordingError, SegmentError, retention};

/// The files that these paths stand for. A folder stands for all of its latest run.
pub fn find_segments(paths: &[PathBuf]) -> Result<Vec<PathBuf>, RecordingError> {
    let mut segments = Vec::new();
    for path in paths {
        if !path.is_dir() {
            segments.push(path.clone());
            continue;
        }
        let found = retention::list(path);
        let latest = found.last().ok_or_else(|| RecordingError::NoneInFolder(path.clone()))?.0;
        segments.extend(found.into_iter().filter(|file| file.0 == latest).map(|file| file.2));
    }
    Ok(segments)
}

/// The files that can be read, and notes for the user on any that are missing or damaged.
#[derive(Default)]
pub struct SegmentScan {
    pub paths: Vec<PathBuf>,
    pub caveats: Vec<String>,
    pub is_damaged: bool,
}

impl SegmentScan {
    /// If no file can be read, the first is kept, so that opening it gives the error. Files of two runs are refused.
    pub fn of(paths: &[PathBuf]) -> Result<Self, RecordingError> {
        let (mut scan, mut before, mut first_run) = (Self::default(), None, None);
        for (place, path) in paths.iter().enumerate() {
            let opened = Segment::open(path).and_then(|segment| match segment.checkpoint.is_empty() {
                true => Err(RecordingError::NoCheckpoint(path.clone())),
                false => Ok((segment.manifest.began, segment.manifest.part)),
            });
            match (&opened, before) {
                (Ok((run, _)), _) if *first_run.get_or_insert(*run) != *run => {
                    return Err(RecordingError::OtherRun(path.clone()));
                }
                (Ok((_, number)), Some((_, earlier))) if *number <= earlier => {
                    let path = path.display();
                    scan.caveats.push(format!(
                        "{path} is file {number} of its run, but was given after file {earlier}"
                    ));
                }
                (Ok((_, number)), Some((_, earlier))) if number - earlier > 1 => {
                    scan.caveats.push(format!(
                        "the run's files between number {earlier} and {} are missing",
                        path.display()
                    ));
                }
                (Ok((_, number @ 2..)), None) if place == 0 => {
                    scan.caveats.push(format!("this begins with file {number} of its run; the earlier ones were not given, or were removed to keep to `max_size`"));
                }
                (Err(cause), _) => {
                    scan.caveats.push(format!("{cause}, so it is left out"));
                    scan.is_damaged |= place + 1 < paths.len();
                }
                _ => {}
            }
            before = opened.ok();
            scan.paths.extend(before.map(|_| path.clone()));
        }
        if scan.paths.is_empty() {
            scan = Self { paths: paths.iter().take(1).cloned().collect(), ..Self::default() };
        }
        Ok(scan)
    }
}

pub struct Message {
    pub topic: Arc<str>,
    pub time: Time,
    pub json: Vec<u8>,
}

/// How a file ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    /// Its writer was killed, or is still at work, or its end is gone.
    CutShort,
    /// It was closed properly, but is corrupt from this byte on.
    Damaged(u64),
}

/// One file, which yields its messages in the order written.
pub struct Segment {
    pub path: PathBuf,
    pub manifest: Manifest,
    /// Empty if the file is cut short within it.
    pub checkpoint: Vec<u8>,
    /// The time of that checkpoint.
    pub began: Time,
    reader: Reader,
    was_closed: bool,
    is_continued: bool,
}

impl Segment {
    pub fn open(path: &Path) -> Result<Self, RecordingError> {
        Self::read_head(path).map_err(|cause| RecordingError::Unreadable { path: path.into(), cause })
    }

    fn read_head(path: &Path) -> Result<Self, SegmentError> {
        let mut reader = Reader::new(File::open(path)?)?;
        let mut attachment = |wanted| match reader.next() {
            Some(Item::Attachment { name, time, data }) if name == wanted => Some((time, data)),
            _ => None,
        };
        let (manifest, (began, checkpoint)) =
            (attachment(MANIFEST), attachment(CHECKPOINT).unwrap_or_default());
        let manifest = match (manifest, reader.damage_at) {
            (Some((_, json)), _) => Manifest::parse(&json)?,
            (None, Some(_)) => return Err(SegmentError::Empty),
            (None, None) => return Err(SegmentError::Foreign),
        };
        Ok(Self {
            path: path.into(),
            manifest,
            checkpoint,
            began,
            reader,
            was_closed: false,
            is_continued: false,
        })
    }

    /// `None` if the file was not closed.
    pub fn index(&mut self) -> Option<Index> {
        self.reader.index()
    }

    /// The messages of the chunk at a place that the index gave.
    pub fn chunk_at(&mut self, offset: u64) -> impl Iterator<Item = Message> {
        self.reader.items_at(offset).filter_map(|item| match item {
            Item::Message { topic, time, json } => Some(Message { topic, time, json }),
            _ => None,
        })
    }

    /// Makes the file begin at its last keyframe before `time`, if it has one.
    pub fn skip_towards(&mut self, time: Time) {
        if let Some((_, offset)) = self.index().and_then(|index| index.keyframe_before(time)) {
            // A damaged one leaves no checkpoint, and that is reported.
            self.checkpoint = match self.reader.items_at(offset).next() {
                Some(Item::Attachment { data, .. }) => data,
                _ => Vec::new(),
            };
        }
    }

    /// How the file ends. Call it after the last message.
    pub fn ending(&self) -> Ending {
        match self.reader.damage_at {
            _ if self.was_closed => Ending::Whole,
            Some(offset) if self.reader.has_summary => Ending::Damaged(offset),
            _ => Ending::CutShort,
        }
    }

    /// A note for the user if the file is not whole. `time` is that of its last message.
    pub fn caveat(&self, time: Time) -> Option<String> {
        let (path, seconds) = (self.path.display(), time.seconds());
        match self.ending() {
            Ending::Whole => None,
            Ending::CutShort => Some(format!("{path} was cut short, and goes as far as {seconds:.3} s")),
            Ending::Damaged(offset) => {
                Some(format!("{path} is damaged at byte {offset}, and can be read as far as {seconds:.3} s"))
            }
        }
    }

    /// For the last file given: a note if its run went on after it. Call it after the last message.
    pub fn missing_end(&self, time: Time) -> Option<String> {
        self.is_continued.then(|| {
            format!(
                "the run went on after {:.3} s, where {} ends; its later files are missing, or were not given",
                time.seconds(),
                self.path.display()
            )
        })
    }
}

impl Index {
    /// Its time and its place.
    pub fn keyframe_before(&self, time: Time) -> Option<(Time, u64)> {
        self.attachments.iter().rfind(|it| it.0 == KEYFRAME && it.1 < time).map(|it| (it.1, it.2))
    }
}

impl Iterator for Segment {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        loop {
            match self.reader.next()? {
                Item::Message { topic, time, json } => return Some(Message { topic, time, json }),
                Item::Metadata { name } => {
                    self.was_closed |= name == END;
                    self.is_continued |= name == CONTINUED;
                }
                Item::Attachment { .. } => {}
            }
        }
    }
}
