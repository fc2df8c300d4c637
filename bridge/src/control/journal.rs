//! What has happened on the bench, and `events`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use flatbridge_models::Time;
use serde_json::json;

use super::{Handle, Reply};
use crate::engine::{CommandError, Event, HostPhase, Layout, UnitId};
use crate::mirror::Rejection;
use crate::realtime::link::BenchEvent;
use crate::realtime::{Disconnect, LoopEvent, Partner};
use crate::record::EventNote;
use crate::sync::lock;
use crate::text::table;

const MAX_EVENTS: usize = 256;
const MAX_FAULT_TEXTS: usize = 4096;

pub struct Journal {
    events: Mutex<VecDeque<(Time, EventNote)>>,
    /// Each fault as the user wrote it.
    fault_texts: Mutex<BTreeMap<u32, String>>,
}

impl Journal {
    pub fn new(fault_texts: BTreeMap<u32, String>) -> Self {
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

    pub fn fault_texts(&self) -> BTreeMap<u32, String> {
        lock(&self.fault_texts).clone()
    }

    pub fn rename_faults(&self, texts: BTreeMap<u32, String>) {
        *lock(&self.fault_texts) = texts;
    }

    pub fn describe(&self, layout: &Layout, news: &BenchEvent) -> EventNote {
        describe_event(layout, news, &lock(&self.fault_texts))
    }
}

pub fn describe_event(layout: &Layout, news: &BenchEvent, fault_texts: &BTreeMap<u32, String>) -> EventNote {
    let (kind, text) = put_in_words(layout, news, |id| fault_texts.get(id).cloned().unwrap_or_default());
    EventNote { kind: kind.into(), text }
}

/// A word for programs, and a sentence for people.
fn put_in_words(
    layout: &Layout,
    news: &BenchEvent,
    fault_text: impl Fn(&u32) -> String,
) -> (&'static str, String) {
    let event = match news {
        BenchEvent::Engine(event) => event,
        BenchEvent::Loop(LoopEvent::Joined) => return ("lockstep", "the flight software has joined".into()),
        BenchEvent::Loop(LoopEvent::Departed(who, how)) => return ("lockstep", departure(*who, *how)),
        BenchEvent::Loop(LoopEvent::HostRejected(why)) => return ("host", rejection(layout, *why)),
    };
    let name = |unit: &UnitId| &layout.units[*unit].name;
    match event {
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
        Event::Unconfirmed { unit } => (
            "unconfirmed",
            format!("the real {} did not answer the bridge's command, and may still be running", name(unit)),
        ),
        Event::FaultStarted { id } => ("fault", format!("fault {id} starts: {}", fault_text(id))),
        Event::FaultEnded { id } => ("fault", format!("fault {id} ends: {}", fault_text(id))),
        Event::Host(HostPhase::Quiet) => {
            let policy = layout.host.as_ref().map_or("", |host| host.policy.when_quiet.name());
            ("host", format!("the host has gone quiet; the policy is `{policy}`"))
        }
        Event::Host(_) => ("host", "the host is connected".into()),
        Event::WriteForReal { unit, .. } => ("write", format!("a write goes on to the real {}", name(unit))),
    }
}

pub fn departure(who: Partner, how: Disconnect) -> String {
    let deed = match how {
        Disconnect::Left => "has left the lockstep",
        Disconnect::Died => "has died, or closed the lockstep socket without `leave`",
        Disconnect::Silent => {
            "did not end its turn within the `patience` under [lockstep]; is it waiting for something that takes bench time?"
        }
        Disconnect::Garbled => "said something other than `done` in its turn, or spoke out of turn",
    };
    format!("{} {deed}", who.name())
}

fn rejection(layout: &Layout, why: Rejection) -> String {
    let cause = match why {
        Rejection::Malformed => "it is malformed, or echoes a sequence number that was never sent".into(),
        Rejection::Version(version) => format!("it is in version {version} of the protocol, and not 1"),
        Rejection::OtherList => "it is for another list of signals".into(),
        Rejection::Value(signal) => {
            format!(
                "its `{}` is not finite, is out of range, or is part of something whose length is not 1",
                layout.signals[signal.0].name
            )
        }
    };
    format!("a packet from the host was rejected: {cause}")
}

pub fn events(bench: &Handle) -> Reply {
    let events: Vec<_> =
        lock(&bench.journal.events).iter().map(|(time, event)| (time.seconds(), event.clone())).collect();
    let text = if events.is_empty() {
        "nothing has happened yet".into()
    } else {
        table(events.iter().map(|(time, event)| [format!("{time:10.3}"), event.text.clone()]))
    };
    Reply::new(
        text,
        events
            .iter()
            .map(|(time, EventNote { kind, text })| json!({"time": time, "kind": kind, "text": text}))
            .collect(),
    )
}

pub fn explain(layout: &Layout, error: CommandError) -> String {
    match error {
        CommandError::ValueRejected => {
            "that value was not taken: it would be physically impossible, or its unit is not running, or its port is held by `sense` or a fault"
                .into()
        }
        CommandError::SetByHost => "the host simulator sets that signal; change it there".into(),
        CommandError::Busy => "a swap of that unit is still under way".into(),
        CommandError::NotAllowed { unit, fault } => {
            let (name, subject) =
                (&layout.units[unit].name, fault.map_or("this fault".into(), |id| format!("fault {id}")));
            format!(
                "{subject} could alter the commands or the power of the real {name}; to allow that, put allow_real_faults = true under [units.{name}]"
            )
        }
        CommandError::OutOfReach { unit } => format!(
            "the bridge cannot do that to the real {}: traffic is in reach only on a split bus, power only with `real_power`, and a reset or a failure mode only in the model",
            layout.units[unit].name
        ),
        CommandError::TooManyFaults => {
            format!("there are {} faults already; clear some", crate::engine::MAX_FAULTS)
        }
        CommandError::NoSuchFault => "there is no such fault; `fault list` shows them".into(),
    }
}
