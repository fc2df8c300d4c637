//! The messages of a whole run, file after file.

use std::collections::VecDeque;
use std::path::PathBuf;

use flatbridge_models::Time;

use crate::RecordingError;
use crate::manifest::{Manifest, Opening};
use crate::segment::{Ending, Message, Segment, SegmentScan};

pub struct RunReader {
    /// Of the first file.
    pub manifest: Manifest,
    /// What a user should know of the gaps, and the files that are not whole, so far.
    pub caveats: Vec<String>,
    pub is_damaged: bool,
    /// How many restores lie before the latest message, since bench time jumps at each.
    pub restores: usize,
    /// How many times so far a file has not followed on from the one before.
    pub breaks: usize,
    segment: Option<Segment>,
    later_files: VecDeque<PathBuf>,
    latest: Time,
}

impl RunReader {
    pub fn open(paths: &[PathBuf]) -> Result<Self, RecordingError> {
        let SegmentScan { paths, caveats, is_damaged } = SegmentScan::of(paths)?;
        let mut later_files = VecDeque::from(paths);
        let first = Segment::open(&later_files.pop_front().ok_or(RecordingError::NoneNamed)?)?;
        let manifest = first.manifest.clone();
        let mut reader = Self {
            manifest,
            caveats,
            is_damaged,
            restores: 0,
            breaks: 0,
            segment: None,
            later_files,
            latest: Time::ZERO,
        };
        reader.enter(first);
        Ok(reader)
    }

    fn enter(&mut self, segment: Segment) {
        if let Opening::Gap { since, cause } = &segment.manifest.opening {
            self.caveats.push(format!("the recording has a gap from {:.3} s: {cause}", since.seconds()));
        }
        (self.segment, self.latest) = (Some(segment), Time::ZERO);
    }

    fn leave(&mut self, segment: &Segment) {
        self.caveats.extend(segment.caveat(self.latest));
        self.is_damaged |= matches!(segment.ending(), Ending::Damaged(_));
        match self.later_files.pop_front().map(|path| Segment::open(&path)) {
            None => self.caveats.extend(segment.missing_end(self.latest)),
            Some(Err(cause)) => {
                self.caveats.push(format!("{cause}, so the rest is left out"));
                self.is_damaged = true;
            }
            Some(Ok(next)) => {
                let Manifest { part, ref opening, .. } = next.manifest;
                let is_next =
                    segment.ending() == Ending::Whole && segment.manifest.part.saturating_add(1) == part;
                self.restores += usize::from(*opening == Opening::Restore);
                self.breaks += usize::from(!is_next || *opening != Opening::Rotation);
                self.enter(next);
            }
        }
    }
}

impl Iterator for RunReader {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        loop {
            if let Some(message) = self.segment.as_mut()?.next() {
                self.latest = self.latest.max(message.time);
                return Some(message);
            }
            let done = self.segment.take()?;
            self.leave(&done);
        }
    }
}
