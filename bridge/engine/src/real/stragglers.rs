//! Requests that were given up on, and that a real unit may answer yet.
//!
//! Few protocols number their requests, so a late reply looks like the answer to a later one. It must neither pass
//! as evidence for a command of ours, nor reach the flight computer if it is ours.

use std::time::Duration;

use flatbridge_models::{Protocol, Time};
use serde::{Deserialize, Serialize};

use super::{MAX_OWN_ATTEMPTS, Outcome, Pending, RealSide, RealState, TrackedFrame};
use crate::{Command, Engine, Output, Pass, UnitId};

pub const MAX_STRAGGLERS: usize = 40;
/// The flight computer's share of those.
const MAX_FLIGHT_STRAGGLERS: usize = 16;
/// How long after its timeout a reply is still recognised.
const MAX_LATENESS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sender {
    Flight,
    Bridge,
    /// The bridge, and it has had its reply. A unit may send one twice.
    BridgeAnswered,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Straggler {
    request: TrackedFrame,
    sender: Sender,
    since: Time,
    /// Whether a later request has been answered, so that this one was most likely lost.
    is_overtaken: bool,
}

/// Whose a frame from a real unit is.
pub(super) enum Recipient {
    /// It answers the pending request at this place.
    Pending(usize),
    /// It is, or may be, a reply to the bridge, and it proves nothing.
    Nobody,
    /// It is unprompted, or a late reply to the flight computer.
    Unsolicited,
}

impl RealSide {
    /// For this long after a request of ours, its reply is likely enough to keep the flight computer waiting.
    fn quiet_time(&self) -> Duration {
        self.own_timeout() * MAX_OWN_ATTEMPTS.into()
    }
}

impl RealState {
    /// When there is no room the oldest goes, but never one of ours for one of the flight computer's.
    pub(super) fn add_straggler(&mut self, request: TrackedFrame, sender: Sender, since: Time) {
        let is_flights = sender == Sender::Flight;
        let is_alike = |other: &Straggler| (other.sender == Sender::Flight) == is_flights;
        let share = if is_flights { MAX_FLIGHT_STRAGGLERS } else { MAX_STRAGGLERS - MAX_FLIGHT_STRAGGLERS };
        if self.stragglers.iter().filter(|other| is_alike(other)).count() >= share {
            let answered =
                self.stragglers.iter().position(|it| is_alike(it) && it.sender == Sender::BridgeAnswered);
            if let Some(oldest) = answered.or_else(|| self.stragglers.iter().position(is_alike)) {
                self.stragglers.remove(oldest);
            }
        }
        self.stragglers.push_back(Straggler { request, sender, since, is_overtaken: false });
    }

    /// Until when a late reply to the bridge is likely.
    pub(crate) fn quiet_until(&self, real: &RealSide) -> Option<Time> {
        let owed = self.stragglers.iter().filter(|it| it.sender == Sender::Bridge && !it.is_overtaken);
        owed.map(|straggler| straggler.since + real.quiet_time()).max()
    }

    fn strike_off(&mut self, place: usize, now: Time) {
        if let Some(Straggler { request, sender: Sender::Bridge, .. }) = self.stragglers.remove(place) {
            self.add_straggler(request, Sender::BridgeAnswered, now);
        }
    }

    /// Finds whose `reply` is, and strikes off the straggler that it answers.
    ///
    /// A request that it fits goes before one that its contents rule out. Between equals, a straggler goes before a
    /// command of ours, so that no evidence is false, and after the flight computer, so that it loses no reply.
    pub(super) fn recipient(
        &mut self,
        real: &RealSide,
        protocol: &dyn Protocol,
        reply: &[u8],
        now: Time,
    ) -> Recipient {
        self.stragglers.retain(|straggler| now - straggler.since < MAX_LATENESS);
        let answers = |request: &[u8]| protocol.answers(request, reply);
        let fits = |request: &[u8]| !protocol.rules_out(request, reply);
        let pending = self.pending.iter().position(|it| it.sent_at().is_some() && answers(&it.request));
        let late = self.stragglers.iter().enumerate().filter(|(_, it)| answers(&it.request));
        let is_evidence = pending.is_some_and(|index| self.pending[index].is_own());
        let first = if is_evidence { Sender::Flight } else { Sender::Bridge };
        let rank =
            |it: &Straggler| (!fits(&it.request), it.sender == Sender::BridgeAnswered, it.sender != first);
        let late = late.min_by_key(|(_, it)| rank(it));
        let late = late.map(|(place, it)| (place, it.sender, fits(&it.request)));

        let Some(index) = pending else {
            return match late {
                Some((place, sender, true)) => {
                    self.strike_off(place, now);
                    if sender == Sender::Flight { Recipient::Unsolicited } else { Recipient::Nobody }
                }
                Some((_, Sender::Bridge, false)) if self.quiet_until(real) > Some(now) => Recipient::Nobody,
                _ => Recipient::Unsolicited,
            };
        };
        let waiting = &mut self.pending[index];
        if fits(&waiting.request) && !matches!(late, Some((_, Sender::Flight | Sender::Bridge, true))) {
            for straggler in &mut self.stragglers {
                straggler.is_overtaken = true;
            }
        }
        match (late, waiting.is_own(), fits(&waiting.request)) {
            (Some((_, Sender::BridgeAnswered, _)), _, true) => Recipient::Pending(index),
            // The flight computer gets it. If it was the straggler's, then the reply still owed is this request's.
            (Some((place, Sender::Flight, true)), false, _) => {
                self.stragglers[place].request.clone_from(&waiting.request);
                Recipient::Pending(index)
            }
            (Some((_, _, true)), false, true) => Recipient::Pending(index),
            // An earlier attempt at the same command is as good as the latest, whose reply is then still owed.
            (Some((place, Sender::Bridge, true)), true, true)
                if self.stragglers[place].since > self.job.began
                    && self.stragglers[place].request == waiting.request =>
            {
                self.stragglers[place].since = now;
                Recipient::Pending(index)
            }
            (Some((place, sender, true)), ..) => {
                // It may have been ours after all, so this attempt does not count against the unit.
                if sender != Sender::BridgeAnswered {
                    waiting.own_attempts = waiting.own_attempts.map(|attempts| attempts.saturating_sub(1));
                }
                self.strike_off(place, now);
                Recipient::Nobody
            }
            (_, true, false) => Recipient::Nobody,
            _ => Recipient::Pending(index),
        }
    }
}

impl Pass<'_> {
    /// Drops these requests. Those that have gone out become stragglers.
    pub(crate) fn abandon_requests(&mut self, unit: UnitId, is_chosen: fn(&Pending) -> bool) {
        let state = &mut self.state.reals[unit];
        while let Some(pending) =
            state.pending.iter().position(is_chosen).and_then(|it| state.pending.remove(it))
        {
            if pending.sent_at().is_some() && !self.state.transient.has_version1_rules {
                let sender = pending.sender();
                state.add_straggler(pending.request, sender, self.state.now);
            }
        }
    }

    pub(crate) fn expect_late_reply(&mut self, unit: UnitId, request: TrackedFrame, sender: Sender) {
        self.state.reals[unit].add_straggler(request, sender, self.state.now);
    }

    pub(crate) fn doubt(&mut self, unit: UnitId, outcome: Outcome) {
        let status = &mut self.state.units[unit].status;
        (status.is_unconfirmed, status.outcome) = (true, Some(outcome));
    }
}

impl Engine {
    /// Takes over from `former` what a restore cannot turn back: the real units that may be running, and the replies
    /// that they still owe. It does so by commands, which a recording keeps.
    pub fn inherit_real_units(&mut self, former: &Self, out: &mut dyn Output) {
        for (unit, _) in former.layout.units.entries().filter(|(_, unit)| unit.real.is_some()) {
            let (status, state) = (former.state.units[unit].status, &former.state.reals[unit]);
            let is_dropped =
                state.has_own_commands() || (status.mode.is_real() && !self.mode(unit).is_real());
            if status.is_unconfirmed || is_dropped {
                let outcome = status.outcome.filter(|_| !is_dropped).unwrap_or(Outcome::NotSent);
                self.execute(Command::Doubt { unit, outcome }, out).ok();
            }
            let recent = state.stragglers.iter().filter(|it| former.now() - it.since < MAX_LATENESS);
            let sent = state.pending.iter().filter(|pending| pending.sent_at().is_some());
            let owed =
                recent.map(|it| (&it.request, it.sender)).chain(sent.map(|it| (&it.request, it.sender())));
            for (request, sender) in owed {
                self.execute(Command::ExpectLateReply { unit, request: request.clone(), sender }, out).ok();
            }
        }
    }
}
