//! The log of what has happened on the bench, and `events`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use flatbridge_engine::{Event, HostPhase, PortId, UnitId};
use flatbridge_files::text::{table, warn};
use flatbridge_models::Time;
use flatbridge_record::sync::lock;
use flatbridge_record::{EventNote, Journal, Note, Recorder};
use flatbridge_runtime::front_end::FrontEndEvent;
use flatbridge_runtime::realtime::link::BenchEvent;
use flatbridge_runtime::realtime::{Disconnect, LoopEvent, Partner};
use flatbridge_runtime::testbed::BoardEvent;
use serde::Serialize;

use super::explain::describe;
use super::{BenchInfo, Report};

/// Keeps recent events in the journal, and all of them in the recording if there is one.
pub struct EventLog {
    journal: Arc<Journal>,
    recorder: Option<Recorder>,
    flight_loss: OnceLock<String>,
    flight_left_at: OnceLock<Time>,
    has_host_connected: AtomicBool,
    two_responders: Mutex<Vec<(PortId, UnitId)>>,
    model_failure: OnceLock<String>,
    /// On a follower: how the lead is told of each event.
    forward: OnceLock<Box<dyn Fn(Time, EventNote) + Send + Sync>>,
}

#[derive(Serialize)]
pub struct EventEntry {
    pub time: f64,
    kind: String,
    pub text: String,
}

impl Report for Vec<EventEntry> {
    fn text(&self) -> String {
        if self.is_empty() {
            return "nothing has happened yet".into();
        }
        table(self.iter().map(|event| [format!("{:10.3}", event.time), event.text.clone()]))
    }
}

impl EventLog {
    pub fn new(journal: Arc<Journal>, recorder: Option<Recorder>) -> Self {
        Self {
            journal,
            recorder,
            flight_loss: OnceLock::new(),
            flight_left_at: OnceLock::new(),
            has_host_connected: false.into(),
            two_responders: Mutex::default(),
            model_failure: OnceLock::new(),
            forward: OnceLock::new(),
        }
    }

    pub(super) fn forward_to(&self, forward: impl Fn(Time, EventNote) + Send + Sync + 'static) {
        self.forward.get_or_init(|| Box::new(forward));
    }

    pub(super) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    pub fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_ref()
    }

    /// Describes the first time that the flight software dropped out of the lockstep without `leave`.
    pub fn flight_loss(&self) -> Option<&str> {
        self.flight_loss.get().map(String::as_str)
    }

    /// Describes the first time that a model's program failed.
    pub(super) fn model_failure(&self) -> Option<&str> {
        self.model_failure.get().map(String::as_str)
    }

    /// When the flight software first said `leave`.
    pub(super) fn flight_left_at(&self) -> Option<Time> {
        self.flight_left_at.get().copied()
    }

    pub(super) fn has_host_connected(&self) -> bool {
        self.has_host_connected.load(Ordering::Relaxed)
    }

    /// Each unit that was ever not alone in answering at its address. Unlike its counter, this outlasts a `restore`.
    pub(super) fn two_responders(&self) -> Vec<(PortId, UnitId)> {
        lock(&self.two_responders).clone()
    }

    /// Logs an event from the loop, and prints a warning if an operator must know of it.
    pub(super) fn report(&self, info: &BenchInfo, time: Time, event: &BenchEvent) {
        let note = describe(&self.journal, info, event);
        // A replay's copy has no real unit and no partner, so their silence is no cause for alarm.
        if info.settings.is_unplugged {
            if let BenchEvent::Loop(LoopEvent::PlaybackEnded(_)) = event {
                warn(&format!("note: at {:.3} s {}", time.seconds(), note.text));
            }
            return self.add(time, note);
        }
        match event {
            BenchEvent::Loop(LoopEvent::Departed(Partner::Flight, Disconnect::Left)) => {
                self.flight_left_at.get_or_init(|| time);
            }
            BenchEvent::Loop(LoopEvent::Departed(Partner::Flight, _)) => {
                self.flight_loss.get_or_init(|| format!("at {:.3} s {}", time.seconds(), note.text));
            }
            BenchEvent::Engine(Event::ModelFailed { .. }) => {
                self.model_failure.get_or_init(|| format!("at {:.3} s {}", time.seconds(), note.text));
            }
            BenchEvent::Engine(Event::Host(HostPhase::Connected)) => {
                self.has_host_connected.store(true, Ordering::Relaxed)
            }
            &BenchEvent::Engine(Event::TwoResponders { unit, port, .. }) => {
                let mut known = lock(&self.two_responders);
                if !known.contains(&(port, unit)) {
                    known.push((port, unit));
                }
            }
            _ => {}
        }
        if let BenchEvent::Engine(
            Event::FailedOver { .. }
            | Event::TwoResponders { .. }
            | Event::Unconfirmed { .. }
            | Event::InDoubt { .. }
            | Event::Silent { .. }
            | Event::ModelFailed { .. }
            | Event::Host(HostPhase::Quiet),
        )
        | BenchEvent::Loop(
            LoopEvent::Departed(..)
            | LoopEvent::HostRejected(_)
            | LoopEvent::FrontEnd(..)
            | LoopEvent::Stale(..)
            | LoopEvent::Board(_, BoardEvent::Lost(_)),
        ) = event
            && !matches!(event, BenchEvent::Loop(LoopEvent::FrontEnd(_, FrontEndEvent::Joined)))
        {
            warn(&format!("warning: {}", note.text));
        }
        self.add(time, note);
    }

    pub fn add(&self, time: Time, event: EventNote) {
        self.forward.get().inspect(|forward| forward(time, event.clone()));
        self.record(time, Note::Event(event.clone()));
        self.journal.record(time, event);
    }

    /// Takes over the events of the run that this bench is a copy of. Call it before anything happens.
    pub fn prepend(&self, past: &Journal) {
        for (time, event) in past.events() {
            self.journal.record(time, event);
        }
    }

    /// Writes to the recording only.
    pub(super) fn record(&self, time: Time, note: Note) {
        if let Some(recorder) = &self.recorder {
            recorder.note(time, note);
        }
    }

    pub fn events(&self) -> Vec<EventEntry> {
        let entry =
            |(time, EventNote { kind, text }): (Time, _)| EventEntry { time: time.seconds(), kind, text };
        self.journal.events().into_iter().map(entry).collect()
    }
}
