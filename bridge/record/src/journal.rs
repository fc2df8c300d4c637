//! The latest events of a run, in words.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use flatbridge_engine::{Event, HostPhase, Layout, Outcome, UnitId};
use flatbridge_files::text::printable;
use flatbridge_models::Time;

use crate::EventNote;
use crate::sync::lock;

/// Each fault as the user wrote it, under its id.
pub type FaultTexts = BTreeMap<u32, String>;

const MAX_EVENTS: usize = 256;
const MAX_FAULT_TEXTS: usize = 4096;

pub struct Journal {
    events: Mutex<VecDeque<(Time, EventNote)>>,
    /// Each fault as the user wrote it.
    fault_texts: Mutex<FaultTexts>,
}

impl Journal {
    pub fn new(fault_texts: FaultTexts) -> Self {
        Self { events: Mutex::default(), fault_texts: fault_texts.into() }
    }

    pub fn record(&self, time: Time, event: EventNote) {
        let mut events = lock(&self.events);
        if events.len() == MAX_EVENTS {
            events.pop_front();
        }
        events.push_back((time, event));
    }

    pub fn name_fault(&self, id: u32, text: &str) {
        let mut texts = lock(&self.fault_texts);
        texts.insert(id, text.into());
        if texts.len() > MAX_FAULT_TEXTS {
            texts.pop_first();
        }
    }

    pub fn fault_text(&self, id: u32) -> String {
        lock(&self.fault_texts).get(&id).cloned().unwrap_or_default()
    }

    pub fn fault_texts(&self) -> FaultTexts {
        lock(&self.fault_texts).clone()
    }

    pub fn rename_faults(&self, texts: FaultTexts) {
        *lock(&self.fault_texts) = texts;
    }

    pub fn events(&self) -> Vec<(Time, EventNote)> {
        lock(&self.events).iter().cloned().collect()
    }

    pub fn describe(&self, layout: &Layout, event: &Event) -> EventNote {
        describe_event(layout, event, &lock(&self.fault_texts))
    }
}

pub fn describe_event(layout: &Layout, event: &Event, fault_texts: &FaultTexts) -> EventNote {
    let fault_text = |id| fault_texts.get(id).map_or("", String::as_str);
    let name = |unit: &UnitId| &layout.units[*unit].name;
    let doubt = |unit, outcome| {
        format!("the real {} {}, and may still be running", name(unit), describe_outcome(outcome))
    };
    let (kind, text) = match event {
        Event::Swapped { unit, mode } => ("swap", format!("{} is {}", name(unit), mode.name())),
        Event::FailedOver { unit } => {
            ("failover", format!("the real {} has gone silent, and its model takes over", name(unit)))
        }
        Event::TwoResponders { unit, port, times } => (
            "conflict",
            format!(
                "two responders have the address of {} on port {} (frames so far: {times})",
                name(unit),
                layout.ports[*port].name
            ),
        ),
        Event::Unconfirmed { unit } => ("unconfirmed", doubt(unit, Outcome::Unanswered)),
        Event::InDoubt { unit, outcome } => ("unconfirmed", doubt(unit, *outcome)),
        Event::Silent { unit } => {
            ("silent", format!("the real {} is silent, and nothing answers in its place", name(unit)))
        }
        Event::FaultStarted { id } => ("fault", format!("fault {id} starts: {}", fault_text(id))),
        Event::FaultEnded { id } => ("fault", format!("fault {id} ends: {}", fault_text(id))),
        Event::Host(HostPhase::Quiet) => {
            let policy = layout.host.as_ref().map_or("", |host| host.policy.when_quiet.name());
            ("host", format!("the host has gone quiet; the policy is `{policy}`"))
        }
        Event::Host(_) => ("host", "the host is connected".into()),
        Event::Unmodelled(thing) => {
            let code = thing.code.map_or(String::new(), |code| format!(" {code:#04X}"));
            let (unit, what) = (name(&thing.unit), &thing.what);
            ("unmodelled", format!("{unit} accepts {what}{code}, but does not simulate it"))
        }
        Event::BaudChanged { unit, port, baud } => {
            ("baud", format!("{} has changed port `{}` to {baud} baud", name(unit), layout.ports[*port].name))
        }
        Event::ModelFailed { unit, cause } => {
            ("model", format!("the model of {} has failed, and is dead: {}", name(unit), printable(cause)))
        }
        Event::WriteForReal { unit, .. } => ("write", format!("a write goes on to the real {}", name(unit))),
    };
    EventNote { kind: kind.into(), text }
}

/// What a real unit did with a safe command or a `sync`, to follow its name.
pub fn describe_outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::ReadBack => "was read back in the state that the bridge commanded",
        Outcome::Acknowledged => "acknowledged the bridge's command, whose effect could not be read back",
        Outcome::NoCommand => "has no safe command",
        Outcome::Sent => "was sent a command that it neither acknowledges nor reports in full",
        Outcome::NotSent => "could not be sent the bridge's command",
        Outcome::Unanswered => "did not answer the bridge's command",
        Outcome::Refused => "refused the bridge's command",
        Outcome::Disobeyed => "reports another state than the bridge commanded",
    }
}
