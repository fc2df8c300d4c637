//! What the lead and a follower say to each other, as JSON. It is private to one release.

use flatbridge_engine::{FaultStatus, Layout, Obstacle, PortCounters, PortId, Sample, UnitId, UnitStatus};
use flatbridge_models::{SignalId, Time};
use flatbridge_record::{EventNote, TimingReport};
use flatbridge_runtime::ports::Health;
use flatbridge_runtime::realtime::link::Observation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Invitation;
use crate::control::ShellError;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The lead repeats this to each board that it does not hear.
    Invitation(Box<Invitation>),
    /// Why a follower does not join.
    Refusal(String),
    Question {
        session: u32,
        id: u64,
        /// How often the lead had lost this board. A question from before a loss has been given up on.
        losses: u64,
        request: Request,
    },
    Answer {
        session: u32,
        id: u64,
        result: Result<Value, ShellError>,
    },
    Event {
        session: u32,
        time: Time,
        note: EventNote,
    },
    /// A follower's last word: the real units that it could not confirm at rest.
    Ended {
        session: u32,
        unconfirmed: Vec<UnitId>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Survey,
    Command(String),
    AddFault {
        text: String,
        id: u32,
        /// The present value of the signal that it waits for.
        trigger: Option<Sample>,
    },
    /// `bytes` is in hexadecimal.
    Send {
        buffer: String,
        bytes: String,
    },
    Save {
        name: String,
        group: u32,
    },
    /// The group of a checkpoint, if it can be restored.
    TryCheckpoint(String),
    /// Of the files as they are now.
    Fingerprint,
}

/// How a follower stands, beyond its signals.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    pub units: Vec<(UnitId, UnitStatus)>,
    pub ports: Vec<(PortId, PortCounters, Health)>,
    pub faults: Vec<(FaultStatus, Option<Obstacle>)>,
    pub observed: Vec<(SignalId, Option<f64>)>,
    pub timing: TimingReport,
    pub recording_problem: Option<String>,
    pub model_failure: Option<String>,
    pub two_responders: Vec<(PortId, UnitId)>,
}

impl Survey {
    /// Whether it names only what the bench has.
    pub fn fits(&self, layout: &Layout) -> bool {
        let units = self.units.iter().map(|it| it.0).chain(self.two_responders.iter().map(|it| it.1));
        let ports = self.ports.iter().map(|it| it.0).chain(self.two_responders.iter().map(|it| it.0));
        units.into_iter().all(|unit| layout.units.get(unit).is_some_and(|it| it.remote.is_some()))
            && ports.into_iter().all(|port| layout.ports.get(port).is_some_and(|it| it.remote.is_some()))
            && self.observed.iter().all(|it| it.0.0 < layout.signals.len())
    }

    pub fn add_to(&self, seen: &mut Observation) {
        for &(unit, status) in &self.units {
            seen.view.units[unit] = status;
        }
        for &(port, counters, health) in &self.ports {
            (seen.view.ports[port], seen.health[port]) = (counters, health);
        }
        for &(signal, value) in &self.observed {
            seen.view.observed[signal.0] = value;
        }
        seen.view
            .faults
            .extend(self.faults.iter().map(|&(status, obstacle)| FaultStatus { obstacle, ..status }));
        seen.view.faults.sort_by_key(|fault| fault.id);
    }
}
