//! Replaying only a span of time, from the keyframe before it, for someone who wants to see its frames.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use flatbridge_engine::Output;
use flatbridge_models::Time;

use super::{Bench, Divergence, Loader, Options, Replay};
use crate::manifest::Opening;
use crate::segment::{Ending, Message, Segment, SegmentScan};
use crate::topics::{COMMANDS, EVENTS};
use crate::{FaultTexts, Note, RecordingError, format1};

/// It is shown what the engine does from somewhat before the span.
pub trait Viewer: Output {
    /// A stretch of time begins, with these events and commands in the span, in their order. False ends the excerpt.
    fn begin(&mut self, bench: &Bench, notes: Vec<(Time, Note)>) -> bool;

    /// All that it was shown since the last call is as it was recorded. False ends the excerpt.
    fn confirm(&mut self, bench: &Bench) -> bool;

    /// The stretch has been shown as far as this time.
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

/// A command's note can come after the piece of tape in which its fault begins to act, so these are read ahead.
pub(super) fn fault_names(notes: &[(Time, Note)]) -> FaultTexts {
    let added = notes.iter().filter_map(|(_, note)| match note {
        Note::Command(command) => command.fault.clone().or_else(|| format1::added_fault(command)),
        _ => None,
    });
    added.map(|fault| (fault.id, fault.text)).collect()
}

pub fn excerpt(
    paths: &[PathBuf],
    span: RangeInclusive<Time>,
    load: &dyn Loader,
    viewer: &mut dyn Viewer,
) -> Result<Excerpt, RecordingError> {
    let SegmentScan { paths, caveats, is_damaged } = SegmentScan::of(paths)?;
    let (mut excerpt, mut stretches) = (Excerpt { caveats, is_damaged, ..Excerpt::default() }, Vec::new());
    for path in &paths {
        let mut segment = Segment::open(path)?;
        if stretches.is_empty() || segment.manifest.opening != Opening::Rotation {
            stretches.push(Stretch::default());
        }
        if let Opening::Gap { since, cause } = &segment.manifest.opening {
            excerpt.caveats.push(format!("the recording has a gap from {:.3} s: {cause}", since.seconds()));
        }
        let (times, notes) = survey(&mut segment, &span);
        excerpt.cover(*times.start());
        excerpt.cover(*times.end());
        if let Some(stretch) = stretches.last_mut() {
            stretch.notes.extend(notes);
            stretch.files.extend(overlap(&times, &span).then_some(path));
        }
    }
    for stretch in stretches {
        if !excerpt.show(stretch, &span, load, viewer)? {
            break;
        }
    }
    Ok(excerpt)
}

/// The files between two restores or gaps that are in the span. A long command's note may be in a later file than its time.
#[derive(Default)]
struct Stretch<'a> {
    files: Vec<&'a PathBuf>,
    notes: Vec<(Time, Note)>,
}

/// The times that a file covers, and its notes from the keyframe before the span to the span's end.
fn survey(segment: &mut Segment, span: &RangeInclusive<Time>) -> (RangeInclusive<Time>, Vec<(Time, Note)>) {
    let (began, mut end, mut notes) = (segment.began, segment.began, Vec::new());
    let Some(index) = segment.index() else {
        notes.extend(segment.inspect(|it| end = end.max(it.time)).filter_map(|it| read_note(&it)));
        return (began..=end, notes);
    };
    let wanted =
        index.keyframe_before(*span.start()).map_or(began.min(*span.start()), |it| it.0)..=*span.end();
    end = index.chunks.iter().map(|chunk| *chunk.0.end()).fold(end, Time::max);
    for chunk in index.chunks.iter().filter(|chunk| end >= *span.start() && overlap(&chunk.0, &wanted)) {
        notes.extend(segment.chunk_at(chunk.1).filter_map(|it| read_note(&it)));
    }
    (began..=end, notes)
}

impl Excerpt {
    /// Returns false if nothing more is to be shown.
    fn show(
        &mut self,
        Stretch { files, notes }: Stretch,
        span: &RangeInclusive<Time>,
        load: &dyn Loader,
        viewer: &mut dyn Viewer,
    ) -> Result<bool, RecordingError> {
        let (options, names) = (Options { bench: None, until: Some(*span.end()) }, fault_names(&notes));
        let mut notes: Vec<_> = notes.into_iter().filter(|note| span.contains(&note.0)).collect();
        notes.sort_by_key(|(time, note)| (*time, !matches!(note, Note::Command(_))));
        let mut notes = Some(notes);
        for path in files {
            let mut segment = Segment::open(path)?;
            segment.skip_towards(*span.start());
            let refuse = |cause| RecordingError::Replay { path: path.clone(), cause: Box::new(cause) };
            let mut replay =
                Replay::new(Bench::at_start_of(&segment, &options, load).map_err(refuse)?, options.until);
            replay.bench.fault_texts.extend(names.clone());
            if notes.take().is_some_and(|notes| !viewer.begin(&replay.bench, notes)) {
                return Ok(false);
            }
            let has_stopped = replay.play(&mut segment, (&options, load), Some(viewer)).map_err(refuse)?;
            self.caveats.extend(replay.caveats);
            if let Some(divergence) = replay.divergence {
                viewer.end(self.divergence.insert(divergence).time);
                return Ok(false);
            } else if !has_stopped {
                self.caveats.extend(segment.caveat(replay.bench.engine.now()));
                self.is_damaged |= matches!(segment.ending(), Ending::Damaged(_));
            }
        }
        viewer.end(*span.end());
        Ok(true)
    }
}
