//! Replaying only a span of time, from the keyframe before it, for someone who wants to see its frames.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use flatbridge_engine::Output;
use flatbridge_models::Time;

use super::{Bench, Divergence, Loader, Options, Replay};
use crate::manifest::Opening;
use crate::segment::{Ending, Message, Segment, SegmentScan};
use crate::topics::{COMMANDS, EVENTS};
use crate::{Note, RecordingError};

/// It is shown what the engine does from somewhat before the span.
pub trait Viewer: Output {
    /// A file begins, with these events and commands in the span, in the order of time. False ends the excerpt.
    fn begin(&mut self, bench: &Bench, notes: Vec<(Time, Note)>) -> bool;

    /// All that it was shown since the last call is as it was recorded. False ends the excerpt.
    fn confirm(&mut self, bench: &Bench) -> bool;

    /// The file has been shown as far as this time.
    fn end(&mut self, time: Time);
}

#[derive(Default)]
pub struct Excerpt {
    pub caveats: Vec<String>,
    pub is_damaged: bool,
    /// Nothing from here on was shown, since this build would show frames that the run never had.
    pub divergence: Option<Divergence>,
    /// The earliest and the latest time in the recording.
    pub times: Option<(Time, Time)>,
}

impl Excerpt {
    fn cover(&mut self, time: Time) {
        self.times = Some(self.times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
    }
}

fn overlap(one: &RangeInclusive<Time>, other: &RangeInclusive<Time>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

pub(crate) fn read_note(message: &Message) -> Option<(Time, Note)> {
    let note = match &*message.topic {
        EVENTS => Note::Event(serde_json::from_slice(&message.json).ok()?),
        COMMANDS => Note::Command(serde_json::from_slice(&message.json).ok()?),
        _ => return None,
    };
    Some((message.time, note))
}

pub fn excerpt(
    paths: &[PathBuf],
    span: RangeInclusive<Time>,
    load: &dyn Loader,
    viewer: &mut dyn Viewer,
) -> Result<Excerpt, RecordingError> {
    let SegmentScan { paths, caveats, is_damaged } = SegmentScan::of(paths)?;
    let mut excerpt = Excerpt { caveats, is_damaged, ..Excerpt::default() };
    let options = Options { bench: None, until: Some(*span.end()) };
    for path in &paths {
        let (mut segment, mut for_notes) = (Segment::open(path)?, Segment::open(path)?);
        let mut notes: Vec<_> = match segment.index().zip(for_notes.index()) {
            Some((index, _)) => {
                index
                    .chunks
                    .iter()
                    .flat_map(|it| [it.0.start(), it.0.end()])
                    .for_each(|&it| excerpt.cover(it));
                if !index.chunks.iter().any(|chunk| overlap(&chunk.0, &span)) {
                    continue;
                }
                // A command from before the span may have named a fault.
                let read = segment.skip_towards(&index, *span.start()).unwrap_or_default()..=*span.end();
                let chunks = index.chunks.iter().filter(|chunk| overlap(&chunk.0, &read));
                chunks
                    .flat_map(|it| {
                        for_notes.chunk_at(it.1).filter_map(|it| read_note(&it)).collect::<Vec<_>>()
                    })
                    .collect()
            }
            None => (&mut for_notes)
                .inspect(|it| excerpt.cover(it.time))
                .filter_map(|it| read_note(&it))
                .collect(),
        };
        let refuse = |cause| RecordingError::Replay { path: path.clone(), cause: Box::new(cause) };
        let mut replay =
            Replay::new(Bench::at_start_of(&segment, &options, load).map_err(refuse)?, options.until);
        if let Opening::Gap { since, cause } = &segment.manifest.opening {
            excerpt.caveats.push(format!("the recording has a gap from {:.3} s: {cause}", since.seconds()));
        }
        replay.bench.name_faults(&notes);
        notes.retain(|note| span.contains(&note.0));
        notes.sort_by_key(|(time, note)| (*time, !matches!(note, Note::Command(_))));
        if !viewer.begin(&replay.bench, notes) {
            break;
        }
        let has_stopped = replay.play(&mut segment, (&options, load), Some(viewer)).map_err(refuse)?;
        let now = replay.bench.engine.now();
        viewer.end(replay.divergence.as_ref().map_or(*span.end(), |it| it.time));
        excerpt.caveats.extend(replay.caveats);
        if replay.divergence.is_some() {
            return Ok(Excerpt { divergence: replay.divergence, ..excerpt });
        } else if !has_stopped {
            excerpt.caveats.extend(segment.caveat(now));
            excerpt.is_damaged |= matches!(segment.ending(), Ending::Damaged(_));
        }
    }
    Ok(excerpt)
}
