//! Requests to a real unit: their order, their sending and their timeouts.

use flatbridge_models::{Direction, Link, Time};

use super::{
    MAX_OWN_ATTEMPTS, MAX_PENDING, Outcome, Pending, Phase, RealSide, RealState, Stage, Straggler,
    TrackedFrame,
};
use crate::layout::Endpoint;
use crate::{OutputRoute, Pass, UnitId};

impl Pass<'_> {
    /// A request from the flight computer for a unit that is real.
    pub(crate) fn request_real(&mut self, via: Endpoint, bytes: &[u8]) {
        let (unit, now) = (via.unit, self.state.now);
        let Ok(request) = TrackedFrame::from_slice(bytes) else { return self.forward_to_real(unit, bytes) };
        let is_split = self.real_side(unit).is_some_and(|real| real.port.is_some());
        let phase = self.state.reals[unit].phase;
        let stage = match phase {
            Phase::Leaving { .. } if is_split => Stage::Deferred,
            Phase::Breaking { until, .. } if now >= until => Stage::Deferred,
            _ => Stage::Queued,
        };
        let has_line = self.real_side(unit).is_some_and(|real| real.power.is_some());
        let is_covered = has_line && !matches!(phase, Phase::Settled | Phase::Leaving { .. });
        let expected = self.request_twin(unit, bytes);
        self.track_request(Pending { request, via, stage, own_attempts: None, is_covered, expected });
        self.advance_real_side(unit);
    }

    /// When there is no room, the oldest request that has gone out is only counted. Our own always find room.
    pub(super) fn track_request(&mut self, pending: Pending) {
        let unit = pending.via.unit;
        let timeout = self.real_side(unit).map(|real| real.reply_timeout).unwrap_or_default();
        let state = &mut self.state.reals[unit];
        if state.pending.len() == MAX_PENDING {
            let can_go = |other: &Pending| {
                other.own_attempts.is_none() && (other.sent_at().is_some() || pending.own_attempts.is_some())
            };
            let crowded_out =
                state.pending.iter().position(can_go).and_then(|index| state.pending.remove(index));
            match crowded_out.and_then(|old| old.sent_at()) {
                Some(sent) => {
                    state.untracked_replies = (
                        1 + if self.state.now < state.untracked_replies.1 {
                            state.untracked_replies.0
                        } else {
                            0
                        },
                        sent + timeout,
                    )
                }
                None => self.state.units[unit].status.overflows += 1,
            }
        }
        if state.pending.len() < MAX_PENDING {
            state.pending.push_back(pending);
        }
    }

    /// Sends a frame on a split bus. On a shared bus the real unit has received it already.
    pub(crate) fn forward_to_real(&mut self, unit: UnitId, bytes: &[u8]) {
        if let Some(port) = self.real_side(unit).and_then(|real| real.port) {
            self.put_on_wire(port, Endpoint { unit, link: Link(0) }, Direction::ToUnit, bytes, false);
        }
    }

    /// Sends what may be sent, and returns when a request may next time out or be free to go.
    pub(super) fn send_requests(&mut self, unit: UnitId) -> Option<Time> {
        let (real, now) = (self.real_side(unit)?, self.state.now);
        let (mut index, mut held_until) = (0, None);
        while let Some(pending) = self.state.reals[unit].pending.get(index) {
            let (state, is_own) = (&self.state.reals[unit], pending.is_own());
            let is_heard_already = !is_own && real.port.is_none();
            let must_wait =
                pending.stage != Stage::Queued || (!is_heard_already && state.is_behind_others(index));
            let hold = state.hold(index, real).filter(|&until| {
                now < until && !must_wait && !is_heard_already && !self.state.transient.has_version1_rules
            });
            held_until = held_until.or(hold);
            if must_wait || hold.is_some() {
                index += 1;
                continue;
            }
            let Pending { request, via, is_covered, .. } = pending.clone();
            let link = self.layout.link(via);
            if !is_heard_already {
                self.put_on_wire(real.port.unwrap_or(link.port), via, Direction::ToUnit, &request, false);
            }
            if link.protocol.expects_reply(&request) {
                self.state.reals[unit].pending[index].stage = Stage::Sent(now);
                continue;
            }
            self.state.reals[unit].pending.remove(index);
            if is_own {
                self.note_trouble(unit, &request, Outcome::Sent);
            } else {
                let route = if is_covered { OutputRoute::Reply(via) } else { OutputRoute::Muted };
                self.deliver_to_model(route, via, &request);
            }
        }
        self.state.reals[unit].pending.iter().filter_map(|pending| pending.due(real)).chain(held_until).min()
    }

    pub(super) fn expire_requests(&mut self, unit: UnitId) {
        let (Some(real), now) = (self.real_side(unit), self.state.now) else { return };
        let is_overdue = |pending: &Pending| pending.due(real).is_some_and(|due| due <= now);
        while let Some(index) = self.state.reals[unit].pending.iter().position(is_overdue) {
            let state = &mut self.state.reals[unit];
            let pending = state.pending[index].clone();
            if pending.sent_at().is_some() && !self.state.transient.has_version1_rules {
                state.add_straggler(Straggler::unanswered(&pending, now));
            }
            // A unit whose power line has just come on has its boot time before an attempt counts.
            let is_booting = matches!(state.phase, Phase::Finishing | Phase::Arriving { .. })
                && real.power.is_some()
                && !self.state.transient.has_version1_rules;
            let next_attempt = pending
                .own_attempts
                .map(|made| made + u8::from(!is_booting))
                .filter(|&it| it < MAX_OWN_ATTEMPTS);
            match next_attempt {
                Some(_) => {
                    (state.pending[index].own_attempts, state.pending[index].stage) =
                        (next_attempt, Stage::Queued)
                }
                None => drop(state.pending.remove(index)),
            }
            if !pending.is_own() {
                self.time_out_flight_request(pending);
            } else if self.state.transient.has_version1_rules {
                self.version1_time_out(unit, pending.request, next_attempt.is_none());
            } else if next_attempt.is_none() {
                self.note_trouble(unit, &pending.request, Outcome::Unanswered);
            }
        }
    }

    fn time_out_flight_request(&mut self, pending: Pending) {
        let unit = pending.via.unit;
        if pending.expected.is_some() && !pending.is_covered {
            self.state.reals[unit].report.unanswered += 1;
        }
        if pending.is_covered || self.count_silence(unit) {
            self.deliver_to_model(OutputRoute::Reply(pending.via), pending.via, &pending.request);
            self.state.reals[unit].settled = Some((pending.request, self.state.now, true));
        }
    }
}

impl RealState {
    /// A job has the line to itself from its first command to its last read, so that no reply can be mistaken.
    fn is_behind_others(&self, index: usize) -> bool {
        let mut ahead = self.pending.range(..index).filter(|other| other.stage != Stage::Deferred);
        if self.pending[index].is_own() {
            return ahead.next().is_some();
        }
        let came_before_job = self.pending.range(index..).any(Pending::is_own);
        ahead.any(Pending::is_own) || (self.job.is_active() && !came_before_job)
    }

    /// Until when a request must wait, because a reply to the other side is still likely.
    fn hold(&self, index: usize, real: &RealSide) -> Option<Time> {
        match self.pending[index].is_own() {
            true => (self.untracked_replies.0 > 0).then_some(self.untracked_replies.1),
            false => self.quiet_until(real),
        }
    }
}
