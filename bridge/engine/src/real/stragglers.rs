//! Requests that were given up on, and that a real unit may answer yet.
//!
//! Few protocols number their requests, so a late reply looks like the answer to a later one. It must neither pass
//! as evidence for a command of ours, nor reach the flight computer if it is ours.

use std::time::Duration;

use flatbridge_models::{Protocol, Time};
use serde::{Deserialize, Serialize};

use super::{MAX_OWN_ATTEMPTS, Outcome, Pending, RealSide, RealState, Stage, TrackedFrame};
use crate::{Command, Engine, Output, Pass, UnitId};

pub const MAX_STRAGGLERS: usize = 40;
/// The flight computer's share of those.
const MAX_FLIGHT_STRAGGLERS: usize = 16;
/// How long after its timeout a reply is still recognised.
const MAX_LATENESS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Straggler {
    request: TrackedFrame,
    is_own: bool,
    since: Time,
    /// Whether it has had a reply. A unit may send one twice.
    is_answered: bool,
    /// Whether a later request has been answered, so that this one was most likely lost.
    is_overtaken: bool,
}

impl Straggler {
    pub(super) fn unanswered(pending: &Pending, since: Time) -> Self {
        Self {
            request: pending.request.clone(),
            is_own: pending.is_own(),
            since,
            is_answered: false,
            is_overtaken: false,
        }
    }

    pub(super) fn answered(self, since: Time) -> Self {
        Self { is_answered: true, since, ..self }
    }
}

/// Whose a frame from a real unit is.
pub(super) enum Recipient {
    /// It answers the pending request at this place.
    Pending(usize),
    /// It is, or may be, a reply to the bridge, and it proves nothing.
    Nobody,
    /// It answers a request of the flight computer's that has timed out.
    Late,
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
    pub(super) fn add_straggler(&mut self, straggler: Straggler) {
        let is_alike = |other: &Straggler| other.is_own == straggler.is_own;
        let share =
            if straggler.is_own { MAX_STRAGGLERS - MAX_FLIGHT_STRAGGLERS } else { MAX_FLIGHT_STRAGGLERS };
        if self.stragglers.iter().filter(|other| is_alike(other)).count() >= share {
            let answered = self.stragglers.iter().position(|other| is_alike(other) && other.is_answered);
            match answered
                .or_else(|| self.stragglers.iter().position(is_alike).filter(|_| !straggler.is_answered))
            {
                Some(oldest) => drop(self.stragglers.remove(oldest)),
                None => return,
            }
        }
        self.stragglers.push_back(straggler);
    }

    /// Until when a late reply to the bridge is likely.
    pub(crate) fn quiet_until(&self, real: &RealSide) -> Option<Time> {
        let owed = self.stragglers.iter().filter(|it| it.is_own && !it.is_answered && !it.is_overtaken);
        owed.map(|straggler| straggler.since + real.quiet_time()).max()
    }

    fn strike_off(&mut self, place: usize, now: Time) {
        if let Some(straggler) = self.stragglers.remove(place).filter(|it| !it.is_answered) {
            self.add_straggler(straggler.answered(now));
        }
    }

    /// Finds whose `reply` is, and strikes off the straggler that it answers.
    ///
    /// Where it could be either's, a straggler goes before a command of ours, so that no evidence is false, and after
    /// the flight computer, so that it loses no reply.
    pub(super) fn recipient(
        &mut self,
        real: &RealSide,
        protocol: &dyn Protocol,
        reply: &[u8],
        now: Time,
    ) -> Recipient {
        self.stragglers.retain(|straggler| now - straggler.since < MAX_LATENESS);
        let answers = |request: &[u8]| protocol.answers(request, reply);
        let fits = |request: &[u8]| answers(request) && !protocol.rules_out(request, reply);
        let pending = self.pending.iter().position(|it| it.sent_at().is_some() && answers(&it.request));
        let (is_own, is_fitting) = pending.map_or((false, false), |index| {
            (self.pending[index].is_own(), fits(&self.pending[index].request))
        });
        // A second reply to a request of ours is so unlikely that it yields to any request that is waiting.
        let is_candidate = |it: &Straggler| fits(&it.request) && !(it.is_own && it.is_answered && is_fitting);
        let candidates = self.stragglers.iter().enumerate().filter(|(_, it)| is_candidate(it));
        let late =
            candidates.min_by_key(|(_, it)| (it.is_own == is_own, it.is_answered)).map(|(place, _)| place);

        match (pending, late) {
            (Some(index), Some(place)) if is_own => self.contest_evidence(index, place, is_fitting, now),
            (Some(index), Some(place)) if !self.stragglers[place].is_own => {
                // If the reply was the straggler's, then the one still owed is this request's.
                self.stragglers[place].request.clone_from(&self.pending[index].request);
                Recipient::Pending(index)
            }
            (Some(index), Some(_)) if is_fitting => Recipient::Pending(index),
            (_, Some(place)) => {
                let is_own = self.stragglers[place].is_own;
                self.strike_off(place, now);
                if is_own { Recipient::Nobody } else { Recipient::Late }
            }
            (Some(_), None) if is_own && !is_fitting => Recipient::Nobody,
            (Some(index), None) => {
                for straggler in &mut self.stragglers {
                    straggler.is_overtaken |= is_fitting;
                }
                Recipient::Pending(index)
            }
            (None, None) => {
                let may_be_ours =
                    self.stragglers.iter().any(|it| it.is_own && !it.is_answered && answers(&it.request));
                if may_be_ours && self.quiet_until(real) > Some(now) {
                    Recipient::Nobody
                } else {
                    Recipient::Unsolicited
                }
            }
        }
    }

    /// Decides between the request of ours at `index` and the straggler at `place`.
    fn contest_evidence(&mut self, index: usize, place: usize, is_fitting: bool, now: Time) -> Recipient {
        let (own, straggler) = (&self.pending[index], &mut self.stragglers[place]);
        // An earlier attempt at the same command is as good as the latest, whose reply is then still owed.
        if is_fitting
            && straggler.is_own
            && straggler.since > self.job.began
            && straggler.request == own.request
        {
            straggler.since = now;
            return Recipient::Pending(index);
        }
        let attempt = Straggler::unanswered(own, now);
        self.strike_off(place, now);
        // The reply may have been ours after all, so the request goes again, and that does not count as an attempt.
        if is_fitting {
            self.add_straggler(attempt);
            self.pending[index].stage = Stage::Queued;
        }
        Recipient::Nobody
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
                state.add_straggler(Straggler::unanswered(&pending, self.state.now));
            }
        }
    }

    pub(crate) fn expect_late_reply(&mut self, unit: UnitId, straggler: Straggler) {
        self.state.reals[unit].add_straggler(Straggler { since: self.state.now, ..straggler });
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
            let recent = state.stragglers.iter().filter(|it| former.now() - it.since < MAX_LATENESS).cloned();
            let sent = state.pending.iter().filter(|pending| pending.sent_at().is_some());
            for straggler in recent.chain(sent.map(|pending| Straggler::unanswered(pending, former.now()))) {
                self.execute(Command::ExpectLateReply { unit, straggler }, out).ok();
            }
        }
    }
}
