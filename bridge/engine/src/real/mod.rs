//! Real units, and the handover between a real unit and its model.
//!
//! While a unit is real, its model follows it and sends nothing. It gets each request that the real unit
//! accepts, and takes on each value that the real unit reports. So the plant moves smoothly between polls, and
//! the model can take over at any moment.

mod handover;
mod job;
mod requests;
mod shadow;
mod silence;
mod stragglers;
mod traffic;
mod version1;

use std::collections::VecDeque;
use std::time::Duration;

use flatbridge_models::{Model, SignalId, Snapshot, Time};
use serde::{Deserialize, Serialize};

use super::layout::Endpoint;
use super::state::{Mode, UnitStatus};
use crate::{Pass, PortId, TransferData, UnitId};

use job::Job;
pub use job::Outcome;
pub use shadow::{Band, Compared, Reading, ShadowReport, Tolerances};
use stragglers::MAX_STRAGGLERS;
pub use stragglers::Straggler;

/// Requests that may be awaiting one real unit.
const MAX_PENDING: usize = 32;
/// Kinds of unsolicited frame that can be compared with a twin's at once.
const MAX_KINDS: usize = 32;
const MAX_OWN_ATTEMPTS: u8 = 3;
/// However slow a unit may be, a command that is to make it safe is repeated this soon.
const MAX_OWN_TIMEOUT: Duration = Duration::from_secs(1);

/// A frame of a transaction that is followed. Longer ones are only forwarded.
pub(crate) type TrackedFrame = heapless::Vec<u8, 320>;

/// How a unit's real counterpart is wired and handled.
#[derive(Clone, Debug)]
pub struct RealSide {
    /// On a split bus, the port that it is on. Without one it shares the flight computer's bus.
    pub port: Option<PortId>,
    /// The signal that its `real_power` line follows.
    pub power: Option<SignalId>,
    /// Whether that line may leave the unit running.
    pub is_line_a_transceiver: bool,
    /// Whether that line cuts its power while no bridge is running.
    pub is_off_when_stopped: bool,
    /// Whether it gets its safe command when it is swapped out, and when the bridge ends.
    pub rests_on_release: bool,
    pub rests_at_end: bool,
    pub reply_timeout: Duration,
    pub break_time: Duration,
    /// After this many silences in a row the model takes over.
    pub failover: Option<u32>,
    pub allows_faults: bool,
    pub poll_period: Duration,
    pub tolerances: Tolerances,
    /// A second unit of the same model, which runs only to be compared with the real one.
    pub twin: UnitId,
}

impl RealSide {
    /// Whether it may go on running after the bridge has ended, and a later bridge could put it to rest.
    pub fn may_outlive_bridge(&self, status: &UnitStatus) -> bool {
        let is_live = status.mode.is_real() || status.is_unconfirmed || status.is_commanded;
        is_live && self.rests_at_end && !self.is_off_when_stopped
    }

    fn own_timeout(&self) -> Duration {
        self.reply_timeout.min(MAX_OWN_TIMEOUT)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Settled,
    /// The model is finishing its output, before it goes off or the real unit comes on.
    Finishing,
    /// The real unit's line comes on at `line_at`. Until it first replies, the model answers in its place.
    Arriving { line_at: Time, cover_until: Time },
    /// The real unit is finishing its transactions.
    Leaving { to: Mode, deadline: Time },
    /// Its line is off, but on a shared bus it might still answer. `is_extended` says whether `until` has been put
    /// off for the ports to be read.
    Breaking { to: Mode, until: Time, is_extended: bool },
}

impl Phase {
    pub fn is_handing_over(self) -> bool {
        !matches!(self, Self::Settled | Self::Arriving { .. })
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    /// Waiting for a command of the bridge's own to finish.
    Queued,
    Sent(Time),
    /// Kept for the model, which answers it once it has taken over.
    Deferred,
    /// Kept from the unit by a `hang`, and waiting to time out.
    Swallowed(Time),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    request: TrackedFrame,
    /// The link that it came in on.
    via: Endpoint,
    stage: Stage,
    /// For a command of the bridge's own: how often it has been sent.
    own_attempts: Option<u8>,
    /// Whether the model answers it if the real unit does not.
    is_covered: bool,
    /// The twin's reply.
    expected: Option<TrackedFrame>,
}

impl Pending {
    fn is_own(&self) -> bool {
        self.own_attempts.is_some()
    }

    fn sent_at(&self) -> Option<Time> {
        if let Stage::Sent(time) = self.stage { Some(time) } else { None }
    }

    fn due(&self, real: &RealSide) -> Option<Time> {
        let (Stage::Sent(time) | Stage::Swallowed(time)) = self.stage else { return None };
        Some(time + if self.is_own() { real.own_timeout() } else { real.reply_timeout })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct RealState {
    pub phase: Phase,
    pending: VecDeque<Pending>,
    /// The latest request that was settled, when, and whether the model covered for it.
    settled: Option<(TrackedFrame, Time, bool)>,
    /// Replies still to come for requests that were crowded out of `pending`, and until when.
    untracked_replies: (u32, Time),
    /// Oldest first.
    stragglers: VecDeque<Straggler>,
    job: Job,
    /// Only under the rules of version 1: commands of our own that timed out, and until when replies are ignored.
    overdue: heapless::Deque<(TrackedFrame, Time), 6>,
    silences: u32,
    last_heard: Time,
    released_at: Time,
    wake_at: Option<Time>,
    twin_reply: Option<TrackedFrame>,
    /// The twin's latest unsolicited frame of each kind.
    twin_streamed: Vec<TrackedFrame>,
    /// On SPI and I2C: whether it answered the last poll.
    pub answers_polls: bool,
    /// An answer that came while a front end was sending the unit's bytes.
    pub deferred_poll: Option<TransferData>,
    pub report: Box<ShadowReport>,
}

impl RealState {
    pub fn is_within_limits(&self) -> bool {
        self.twin_streamed.len() <= MAX_KINDS
            && self.pending.len() <= MAX_PENDING
            && self.stragglers.len() <= MAX_STRAGGLERS
    }

    pub fn reserve(&mut self) {
        self.twin_streamed.reserve(MAX_KINDS - self.twin_streamed.len());
        self.pending.reserve(MAX_PENDING - self.pending.len());
        self.stragglers.reserve(MAX_STRAGGLERS - self.stragglers.len());
    }

    pub fn has_own_commands(&self) -> bool {
        self.job.is_active() || self.pending.iter().any(Pending::is_own)
    }
}

impl Pass<'_> {
    /// Lends out a unit's model together with the rest of the engine. The other models stay in place, so that they
    /// can still rest their real units if this one panics.
    fn with_model(&mut self, unit: UnitId, work: impl FnOnce(&mut Self, &dyn Model)) {
        struct Absent(());

        impl Model for Absent {
            fn state(&mut self) -> &mut dyn Snapshot {
                &mut self.0
            }
        }

        // A box of no size takes nothing from the heap.
        let model = std::mem::replace(&mut self.models[unit], Box::new(Absent(())));
        work(self, &*model);
        self.models[unit] = model;
    }
}
