//! What has happened on the bench, and `events`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flatbridge_models::Time;
use serde_json::json;

use super::{Handle, Reply};
use crate::engine::{Happening, Layout, Objection};
use crate::text::table;

const MOST_EVENTS: usize = 256;
const MOST_FAULT_TEXTS: usize = 4096;

#[derive(Default)]
pub struct Journal {
    events: Mutex<VecDeque<(Time, Happening)>>,
    /// Each fault as the user wrote it.
    fault_texts: Mutex<BTreeMap<u32, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Journal {
    pub fn record(&self, time: Time, happening: Happening) {
        let mut events = lock(&self.events);
        if events.len() == MOST_EVENTS {
            events.pop_front();
        }
        events.push_back((time, happening));
    }

    pub fn name_fault(&self, id: u32, text: &str) {
        let mut texts = lock(&self.fault_texts);
        texts.insert(id, text.into());
        if texts.len() > MOST_FAULT_TEXTS {
            texts.pop_first();
        }
    }

    pub fn fault_text(&self, id: u32) -> String {
        lock(&self.fault_texts).get(&id).cloned().unwrap_or_default()
    }

    /// A word for programs, and a sentence for people.
    pub fn describe(&self, layout: &Layout, happening: &Happening) -> (&'static str, String) {
        let name = |unit: &usize| &layout.units[*unit].name;
        match happening {
            Happening::Swapped { unit, mode } => ("swap", format!("{} is {}", name(unit), mode.name())),
            Happening::FailedOver { unit } => {
                ("failover", format!("the real {} has gone silent, and its model takes over", name(unit)))
            }
            Happening::TwoResponders { unit, port, times } => (
                "conflict",
                format!(
                    "two responders have the address of {} on port {} (frames so far: {times})",
                    name(unit),
                    layout.ports[*port].name
                ),
            ),
            Happening::Unconfirmed { unit } => (
                "unconfirmed",
                format!(
                    "the real {} did not answer the bridge's command, and may still be running",
                    name(unit)
                ),
            ),
            Happening::FaultStarted { id } => {
                ("fault", format!("fault {id} starts: {}", self.fault_text(*id)))
            }
            Happening::FaultEnded { id } => ("fault", format!("fault {id} ends: {}", self.fault_text(*id))),
            Happening::WriteForReal { unit, .. } => {
                ("write", format!("a write goes on to the real {}", name(unit)))
            }
        }
    }
}

pub fn events(bench: &Handle) -> Reply {
    let events: Vec<_> = lock(&bench.journal.events)
        .iter()
        .map(|(time, happening)| (time.seconds(), bench.journal.describe(&bench.layout, happening)))
        .collect();
    let text = if events.is_empty() {
        "nothing has happened yet".into()
    } else {
        table(events.iter().map(|(time, event)| [format!("{time:10.3}"), event.1.clone()]))
    };
    Reply::new(
        text,
        events.iter().map(|(time, (kind, text))| json!({"time": time, "kind": kind, "text": text})).collect(),
    )
}

pub fn explain(layout: &Layout, objection: Objection) -> String {
    match objection {
        Objection::NotTaken => {
            "that value was not taken: its unit is not running, or its port is held by `sense` or a fault"
                .into()
        }
        Objection::Busy => "a swap of that unit is still under way".into(),
        Objection::NotAllowed { unit, fault } => {
            let (name, subject) =
                (&layout.units[unit].name, fault.map_or("this fault".into(), |id| format!("fault {id}")));
            format!(
                "{subject} could alter the commands or the power of the real {name}; to allow that, put allow_real_faults = true under [units.{name}]"
            )
        }
        Objection::OutOfReach { unit } => format!(
            "the bridge cannot do that to the real {}: traffic is in reach only on a split bus, power only with `real_power`, and a reset or a failure mode only in the model",
            layout.units[unit].name
        ),
        Objection::TooManyFaults => {
            format!("there are {} faults already; clear some", crate::engine::MOST_FAULTS)
        }
        Objection::NoSuchFault => "there is no such fault; `fault list` shows them".into(),
    }
}
