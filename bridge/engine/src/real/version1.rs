//! How version 1 of the engine followed its own commands. Only the replay of its recordings does so now.
//!
//! It took any reply as confirmation and read nothing back. By today's rules every recording with a swap would diverge.

use flatbridge_models::{Protocol, Time};

use super::stragglers::Recipient;
use super::{MAX_OWN_ATTEMPTS, RealState, TrackedFrame};
use crate::{Engine, Event, Pass, UnitId};

impl Engine {
    pub fn use_version1_rules(&mut self) {
        self.state.transient.has_version1_rules = true;
    }
}

impl RealState {
    pub(super) fn version1_recipient(&self, protocol: &dyn Protocol, reply: &[u8], now: Time) -> Recipient {
        let pending =
            self.pending.iter().position(|it| it.sent_at().is_some() && protocol.answers(&it.request, reply));
        let is_overdue =
            self.overdue.iter().any(|(request, until)| now < *until && protocol.answers(request, reply));
        pending
            .map_or(if is_overdue { Recipient::Nobody } else { Recipient::Unsolicited }, Recipient::Pending)
    }
}

impl Pass<'_> {
    pub(super) fn version1_time_out(&mut self, unit: UnitId, request: TrackedFrame, is_last_attempt: bool) {
        let (Some(real), now) = (self.real_side(unit), self.state.now) else { return };
        let overdue = &mut self.state.reals[unit].overdue;
        if overdue.is_full() {
            overdue.pop_front();
        }
        overdue.push_back((request, now + real.reply_timeout * MAX_OWN_ATTEMPTS.into())).ok();
        if is_last_attempt {
            self.state.units[unit].status.is_unconfirmed = true;
            self.out.on_event(now, Event::Unconfirmed { unit });
        }
    }
}
