//! The one ordered queue of everything that is due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flatbridge_models::Time;
use serde::{Deserialize, Serialize};

use crate::{PortId, UnitId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueueEvent {
    Tick,
    Booted {
        unit: UnitId,
    },
    Timer {
        unit: UnitId,
        timer: usize,
    },
    /// A held frame has waited long enough.
    Release {
        unit: UnitId,
        slot: usize,
    },
    /// The first packet in a port's lane has crossed the wire, inwards or outwards.
    Arrive {
        port: PortId,
    },
    Depart {
        port: PortId,
    },
    /// An input line changed at this time.
    Edge {
        port: PortId,
        level: bool,
    },
    PulseEnd {
        port: PortId,
    },
    /// A real unit's reply is overdue, or a swap can move on.
    Handover {
        unit: UnitId,
    },
    /// A fault's start time has come, or its duration has passed.
    FaultPhase {
        id: u32,
    },
    /// The message that a fault was waiting for has passed.
    FaultTriggered {
        id: u32,
    },
    /// A fault has a frame of its own to send.
    FaultFrame {
        id: u32,
    },
    /// A unit's replies have been handed over or, if `is_sent`, have crossed the wire too.
    Reboot {
        unit: UnitId,
        is_sent: bool,
    },
}

/// At one instant the tick comes first, so that all else sees fresh state; the rest keep the order in which
/// they were scheduled.
#[derive(Default, Serialize, Deserialize)]
pub struct Queue {
    heap: BinaryHeap<Reverse<(Time, u64, QueueEvent)>>,
    scheduled: u64,
}

impl Queue {
    /// Each source has a bounded number of events waiting, so scheduling never allocates.
    pub fn reserve(&mut self, most_events: usize) {
        self.heap.reserve(most_events);
    }

    pub fn schedule(&mut self, time: Time, event: QueueEvent) {
        self.scheduled += 1;
        let turn = if event == QueueEvent::Tick { 0 } else { self.scheduled };
        self.heap.push(Reverse((time, turn, event)));
    }

    pub fn cancel(&mut self, mut unwanted: impl FnMut(QueueEvent) -> bool) {
        self.heap.retain(|Reverse((_, _, event))| !unwanted(*event));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.heap.peek().map(|Reverse((time, ..))| *time)
    }

    pub fn pop_due(&mut self, until: Time) -> Option<(Time, QueueEvent)> {
        self.next_time().filter(|&time| time <= until)?;
        self.heap.pop().map(|Reverse((time, _, event))| (time, event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_tick_and_then_to_the_earliest_scheduled() {
        let mut queue = Queue::default();
        let events = [
            QueueEvent::Depart { port: PortId(1) },
            QueueEvent::Booted { unit: UnitId(0) },
            QueueEvent::Tick,
        ];
        events.into_iter().for_each(|event| queue.schedule(Time(5), event));
        queue.schedule(Time(6), QueueEvent::Arrive { port: PortId(0) });
        let due: Vec<_> = std::iter::from_fn(|| queue.pop_due(Time(5))).map(|due| due.1).collect();
        assert_eq!(due, [events[2], events[0], events[1]]);
    }
}
