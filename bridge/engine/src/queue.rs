//! What the engine can schedule in its one queue.

use flatbridge_models::scheduler;
use serde::{Deserialize, Serialize};

use crate::{PortId, UnitId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Task {
    Tick,
    Booted {
        unit: UnitId,
    },
    Timer {
        unit: UnitId,
        timer: usize,
    },
    /// A delayed frame has waited long enough.
    Release {
        unit: UnitId,
        slot: usize,
    },
    /// The first packet in a port's wire queue has crossed the wire, inwards or outwards.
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
    /// A unit changes its UART's rate once its replies have left.
    Baud {
        unit: UnitId,
        baud: u32,
        is_sent: bool,
    },
}

pub type Queue = scheduler::Queue<Task>;

impl scheduler::Task for Task {
    fn is_tick(&self) -> bool {
        *self == Self::Tick
    }
}
