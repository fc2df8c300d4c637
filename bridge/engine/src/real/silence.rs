//! Noticing that a real unit has gone silent, and failing over to its model.

use flatbridge_models::{Link, Time};

use super::{Pending, Phase, Stage, TrackedFrame};
use crate::layout::Endpoint;
use crate::state::{Life, Mode};
use crate::{Event, Pass, UnitId};

/// Timeouts in a row after which a unit is reported as silent. One is enough if it has not been heard at all.
const SILENCES_TO_REPORT: u32 = 3;

impl Pass<'_> {
    /// Whether a `hang` fault stands between the bridge and the real unit.
    pub(crate) fn is_real_unit_hung(&self, unit: UnitId) -> bool {
        self.mode(unit).is_real()
            && self.state.units[unit].faults.is_hung
            && !self.state.transient.has_version1_rules
    }

    /// Lets a request that a `hang` has swallowed time out, as it would with a unit that had really hung.
    pub(crate) fn await_hung_unit(&mut self, via: Endpoint, bytes: &[u8]) {
        if let Ok(request) = TrackedFrame::from_slice(bytes)
            && self.layout.link(via).protocol.expects_reply(bytes)
            && !self.state.units[via.unit].is_released
        {
            let stage = Stage::Swallowed(self.state.now);
            self.track_request(Pending {
                request,
                via,
                stage,
                own_attempts: None,
                is_covered: false,
                expected: None,
            });
            self.advance_real_side(via.unit);
        }
    }

    pub(super) fn note_heard(&mut self, unit: UnitId) {
        if !self.is_real_unit_hung(unit) {
            let (state, status) = (&mut self.state.reals[unit], &mut self.state.units[unit].status);
            (state.silences, state.last_heard) = (0, self.state.now);
            (status.is_silent, status.is_unheard) = (false, false);
        }
    }

    /// Returns whether the model has now taken over. Silence from a unit that should be off does not count.
    pub(super) fn count_silence(&mut self, unit: UnitId) -> bool {
        if !self.is_running(unit)
            || !self.mode(unit).is_real()
            || self.state.reals[unit].phase != Phase::Settled
        {
            return false;
        }
        self.state.reals[unit].silences += 1;
        self.judge_silence(unit, self.state.reals[unit].silences)
    }

    /// Times the silence of a unit that only streams, since no request to it can time out. Returns when to look again.
    pub(super) fn watch_stream(&mut self, unit: UnitId) -> Option<Time> {
        let (real, period) =
            (self.real_side(unit)?, self.layout.link(Endpoint { unit, link: Link(0) }).stream_period?);
        let is_watched = real.failover.is_some() || !self.state.transient.has_version1_rules;
        if !is_watched || !self.mode(unit).is_real() || self.state.reals[unit].phase != Phase::Settled {
            return None;
        }
        let (now, timeout) = (self.state.now, real.reply_timeout + period);
        if self.state.units[unit].status.life != Life::Running {
            self.state.reals[unit].last_heard = now;
        }
        let silences = (now - self.state.reals[unit].last_heard).as_nanos() / timeout.as_nanos();
        let has_failed = self.judge_silence(unit, silences.try_into().unwrap_or(u32::MAX));
        Some(if has_failed { now } else { now + timeout })
    }

    fn judge_silence(&mut self, unit: UnitId, silences: u32) -> bool {
        if self.real_side(unit).and_then(|real| real.failover).is_some_and(|limit| silences >= limit) {
            self.fail_over(unit);
            return true;
        }
        let limit = if self.state.units[unit].status.is_unheard { 1 } else { SILENCES_TO_REPORT };
        if silences >= limit
            && !self.state.transient.has_version1_rules
            && !std::mem::replace(&mut self.state.units[unit].status.is_silent, true)
        {
            self.out.on_event(self.state.now, Event::Silent { unit });
        }
        false
    }

    fn fail_over(&mut self, unit: UnitId) {
        self.out.on_event(self.state.now, Event::FailedOver { unit });
        // It was the real unit that hung, and its model has not.
        if self.is_real_unit_hung(unit) {
            self.end_hangs(unit);
        }
        for pending in self.state.reals[unit].pending.iter_mut() {
            pending.is_covered = true;
        }
        self.begin_leaving(unit, Mode::Virtual);
    }
}
