//! Reading what a run's page shows.

use std::io;

use flatbridge_models::Time;
use serde::Serialize;
use serde_json::Value;

use super::plot::Rows;
use super::{Columns, Export, MergedReader};
use crate::manifest::SignalInfo;
use crate::replay::read_note;
use crate::segment::Message;
use crate::topics::{REPORTED, SIGNALS, TIMING};
use crate::{EventNote, Note, SHADOW_DEPARTS, SHADOW_MATCHES, TimingReport};

const MAX_EVENTS: usize = 10_000;

#[derive(Serialize)]
pub struct Event {
    pub time: f64,
    pub kind: String,
    pub text: String,
    /// How many restores lie before it.
    #[serde(skip)]
    pub restores: usize,
}

pub struct Contents {
    /// Time jumps at a restore, so these begin at the last one.
    pub rows: Rows,
    pub restores: usize,
    pub is_flag: Vec<bool>,
    pub events: Vec<Event>,
    pub events_left_out: usize,
    pub timing: Option<TimingReport>,
    pub shadow_verdicts: Vec<EventNote>,
    /// The sample whose messages are being read, and the breaks in the recording before it.
    sample: Option<(Time, Vec<[f64; 2]>)>,
    breaks: usize,
}

impl Contents {
    pub fn gather(export: &mut Export) -> io::Result<Self> {
        let (columns, signals) = (Columns::new(&export.signals), export.signals.clone());
        let mut contents = Self {
            rows: Rows::new(signals.len()),
            restores: 0,
            is_flag: vec![false; signals.len()],
            events: Vec::new(),
            events_left_out: 0,
            timing: None,
            shadow_verdicts: Vec::new(),
            sample: None,
            breaks: 0,
        };
        export.each_message(|message, reader| {
            if &*message.topic == TIMING {
                contents.timing = serde_json::from_slice(&message.json)?;
            } else if message.topic.starts_with(SIGNALS) || message.topic.starts_with(REPORTED) {
                contents.follow(message.time, reader);
                contents.take_values(message, &columns, &signals);
            } else if let Some((time, note)) = read_note(message) {
                contents.take_note(time, note, reader.restores);
            }
            Ok(())
        })?;
        contents.end_sample();
        let is_command = |event: &Event| ["command", "refused"].contains(&&*event.kind);
        contents.events.sort_by_key(|event| (event.restores, event.time.to_bits(), !is_command(event)));
        Ok(contents)
    }

    fn end_sample(&mut self) {
        if let Some((time, values)) = self.sample.take() {
            self.rows.add(time.seconds(), &values);
        }
    }

    fn follow(&mut self, time: Time, reader: &MergedReader) {
        let has_broken = std::mem::replace(&mut self.breaks, reader.breaks) != reader.breaks;
        if has_broken || self.sample.as_ref().is_some_and(|sample| sample.0 != time) {
            self.end_sample();
        }
        // A restore within a gap is known only by time going back.
        let has_gone_back = has_broken && self.rows.time.last().is_some_and(|&last| last >= time.seconds());
        if std::mem::replace(&mut self.restores, reader.restores) != reader.restores || has_gone_back {
            self.rows = Rows::new(self.is_flag.len());
        } else if has_broken {
            self.rows.add_gap();
        }
    }

    fn take_values(&mut self, message: &Message, columns: &Columns, signals: &[SignalInfo]) {
        let is_reported = message.topic.starts_with(REPORTED);
        let (_, values) =
            self.sample.get_or_insert_with(|| (message.time, vec![[f64::NAN; 2]; signals.len()]));
        for (column, value) in columns.read(message, is_reported) {
            self.is_flag[column] = value.is_boolean();
            values[column][usize::from(is_reported)] = match value {
                Value::Bool(flag) => flag.into(),
                Value::String(word) => {
                    signals[column].words.iter().position(|it| *it == word).map_or(f64::NAN, |it| it as f64)
                }
                number => number.as_f64().unwrap_or(f64::NAN),
            };
        }
    }

    fn take_note(&mut self, time: Time, note: Note, restores: usize) {
        let (kind, text) = match note {
            Note::Event(note) if [SHADOW_MATCHES, SHADOW_DEPARTS].contains(&&*note.kind) => {
                return self.shadow_verdicts.push(note);
            }
            Note::Event(note) => (note.kind, note.text),
            Note::Command(note) if note.was_refused() => {
                ("refused".into(), format!("{}\n{}", note.command, note.text))
            }
            Note::Command(note) => ("command".into(), note.command),
            Note::Timing(_) => return,
        };
        if self.events.len() < MAX_EVENTS || (kind == "check" && self.events.len() < 2 * MAX_EVENTS) {
            self.events.push(Event { time: time.seconds(), kind, text, restores });
        } else {
            self.events_left_out += 1;
        }
    }
}
