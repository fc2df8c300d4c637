//! The inputs that a replay did not get to, for a shell that goes on from there.

use std::collections::VecDeque;
use std::path::PathBuf;

use flatbridge_engine::{Engine, Input, Output};
use flatbridge_models::Time;

use super::Replay;
use super::excerpt::{fault_names, read_note};
use super::start::TapeReader;
use crate::FaultTexts;
use crate::manifest::Opening;
use crate::segment::Segment;
use crate::tape::Entry;
use crate::topics::{TAPE, unpack_tape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlaybackEnd {
    /// There is no more of the recording, or no more that can be read.
    Over,
    /// The run went on after a restore, a reload or a gap.
    Break,
    /// The bench was given something that is not in the recording.
    Left,
}

pub struct Playback {
    tape: TapeReader,
    segment: Segment,
    later_files: VecDeque<PathBuf>,
    ready: VecDeque<Input<'static>>,
    /// The first file's inputs that the replay has taken.
    to_skip: u64,
    /// How it ends, once the files have run out.
    end: PlaybackEnd,
}

impl Replay {
    /// Its engine, its faults' texts, and its playback if it stopped before the end.
    pub fn into_playback(mut self) -> (Engine, FaultTexts, Option<Playback>) {
        let (mut files, mut end, mut part) = (VecDeque::new(), PlaybackEnd::Over, None);
        for segment in self.files_left.iter().map_while(|path| Segment::open(path).ok()) {
            let (before, opening) = (part.replace(segment.manifest.part), &segment.manifest.opening);
            if before.is_some_and(|it| Some(it.saturating_add(1)) != part || *opening != Opening::Rotation) {
                end = PlaybackEnd::Break;
                break;
            }
            files.push_back(segment.path.clone());
            self.bench
                .fault_texts
                .extend(fault_names(&segment.filter_map(|it| read_note(&it)).collect::<Vec<_>>()));
        }
        let playback = files.pop_front().and_then(|path| Segment::open(&path).ok()).map(|segment| Playback {
            tape: self.bench.tape,
            segment,
            later_files: files,
            ready: self.rest_of_advance.map(Input::Advance).into_iter().collect(),
            to_skip: self.inputs_of_file,
            end,
        });
        (self.bench.engine, self.bench.fault_texts, playback)
    }
}

impl Playback {
    /// Feeds the recording as far as `until`, but no more than `budget` inputs. Returns whether it got there.
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        (until, budget): (Time, usize),
        out: &mut dyn Output,
    ) -> Result<bool, PlaybackEnd> {
        for _ in 0..budget {
            match self.next_input()? {
                Input::Advance(advance) if advance.until > until => {
                    self.ready.push_front(Input::Advance(engine.feed_part(advance, until, out)));
                    return Ok(true);
                }
                Input::Reload { .. } => return Err(PlaybackEnd::Break),
                input => engine.feed(input, out),
            }
        }
        Ok(false)
    }

    fn next_input(&mut self) -> Result<Input<'static>, PlaybackEnd> {
        loop {
            if let Some(input) = self.ready.pop_front() {
                return Ok(input);
            }
            let Some(message) = self.segment.find(|message| &*message.topic == TAPE) else {
                let next = self.later_files.pop_front().ok_or(self.end)?;
                // The next file's inputs mean nothing if some before them are lost.
                let is_whole = self.segment.caveat(Time::ZERO).is_none();
                self.segment = Segment::open(&next).ok().filter(|_| is_whole).ok_or(PlaybackEnd::Break)?;
                continue;
            };
            let tape = unpack_tape(&message.json).ok_or(PlaybackEnd::Over)?;
            let mut rest = &tape[..];
            while !rest.is_empty() {
                match self.tape.read_entry(&mut rest).map_err(|_| PlaybackEnd::Over)? {
                    Entry::Input(_) if self.to_skip > 0 => self.to_skip -= 1,
                    Entry::Input(input) => self.ready.push_back(input),
                    Entry::Effect(..) => {}
                }
            }
        }
    }
}
