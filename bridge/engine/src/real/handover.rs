//! Changing a unit's mode between transactions.
//!
//! ```text
//!            ┌─► Finishing ─► Arriving ─► real or shadow ─► Leaving ─► Breaking ─┐
//!   virtual ─┤                                                 (shared bus only)  ├─► virtual or off
//!            └─► Finishing ─► off                                                ─┘
//! ```

use std::time::Duration;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Intent, SignalId, Time};

use super::{Pending, Phase, RealSide, Stage};
use crate::queue::Task;
use crate::state::Mode;
use crate::{CommandError, Event, OutputRoute, Pass, UnitId};

/// How often to look whether the model has finished sending.
const FINISHING_POLL: Duration = Duration::from_micros(500);
/// A flight computer that never leaves a gap does not hold a swap up for longer than this.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(1);
/// How much longer than its model a real unit may take to boot.
const BOOT_TIMEOUT: Duration = Duration::from_secs(1);

impl<'a> Pass<'a> {
    pub(crate) fn mode(&self, unit: UnitId) -> Mode {
        self.state.units[unit].status.mode
    }

    pub(crate) fn real_side(&self, unit: UnitId) -> Option<&'a RealSide> {
        self.layout.units[unit].real.as_ref()
    }

    pub(crate) fn swap(&mut self, unit: UnitId, to: Mode, sync: bool) -> Result<(), CommandError> {
        let from = self.mode(unit);
        if self.state.reals[unit].phase.is_handing_over() {
            return Err(CommandError::Busy);
        }
        if to.is_real() && !from.is_real() {
            self.check_faults_before_real(unit)?;
            self.drop_corrupted_requests(unit);
            self.state.units[unit].status.is_unconfirmed = false;
        }
        match (from.is_real(), to.is_real()) {
            (true, false) => self.begin_leaving(unit, to),
            (true, true) => self.enter(unit, to),
            (false, false) if from == to => self.retry_release(unit),
            (false, _) => {
                self.state.reals[unit].phase =
                    if to == Mode::Virtual { Phase::Settled } else { Phase::Finishing };
                self.enter(unit, to);
                if !to.is_real() {
                    self.retry_release(unit);
                }
            }
        }
        if to.is_real() && sync {
            self.command_real(unit, Intent::Match);
        } else if to.is_real() && !from.is_real() {
            self.restore_released_state(unit);
        }
        if to == Mode::Shadow && from != to {
            self.restart_shadow(unit);
        }
        self.advance_real_side(unit);
        Ok(())
    }

    /// Takes up a mode from before a restart, with no handover: whatever is on the wires is there already.
    pub(crate) fn resume(&mut self, unit: UnitId, mode: Mode) {
        self.state.units[unit].status.mode = mode;
        self.state.units[unit].status.is_unheard = mode.is_real();
        self.apply_mode(unit);
        if mode == Mode::Shadow {
            self.restart_shadow(unit);
        }
        self.advance_real_side(unit);
    }

    fn enter(&mut self, unit: UnitId, mode: Mode) {
        let status = &mut self.state.units[unit].status;
        let from = std::mem::replace(&mut status.mode, mode);
        status.is_silent &= mode.is_real();
        status.is_unheard = mode.is_real() && (status.is_unheard || !from.is_real());
        if from != mode {
            self.out.on_event(self.state.now, Event::Swapped { unit, mode });
        }
        let real = &mut self.state.reals[unit];
        (real.silences, real.last_heard) = (0, self.state.now);
        self.apply_mode(unit);
    }

    fn apply_mode(&mut self, unit: UnitId) {
        let (layout, mode) = (&self.layout.units[unit], self.mode(unit));
        if !mode.is_real() {
            for signal in layout.signals() {
                self.state.signals.pin(signal, None);
            }
        }
        if let Some(real) = &layout.real {
            self.state.units[real.twin].status.mode =
                if mode == Mode::Shadow { Mode::Virtual } else { Mode::Off };
            self.follow_supply(real.twin);
        }
        self.refresh_unit_faults(unit);
        for link in &layout.links {
            self.update_activity(link.port);
        }
    }

    /// Gives the model the values that the real unit reported after its release, since that is the state it is still in.
    fn restore_released_state(&mut self, unit: UnitId) {
        for signal in self.layout.units[unit].signals() {
            if let Some((value, _)) =
                self.state.observed[signal].filter(|seen| seen.1 >= self.state.reals[unit].released_at)
            {
                self.state.signals.set(signal, value);
            }
        }
        self.call(unit, |model, cx| model.adopt(cx));
    }

    pub(super) fn begin_leaving(&mut self, unit: UnitId, to: Mode) {
        self.state.reals[unit].phase = Phase::Leaving { to, deadline: self.state.now + LEAVING_TIMEOUT };
        // On a shared bus the model cannot send until the real unit has gone, so this comes first.
        if self.real_side(unit).is_some_and(|real| real.port.is_none()) {
            self.release_real(unit);
        }
    }

    pub(crate) fn release_real(&mut self, unit: UnitId) {
        self.state.reals[unit].released_at = Time(self.state.now.0 + 1);
        let is_ending = self.state.units[unit].is_released && !self.state.transient.has_version1_rules;
        if self
            .real_side(unit)
            .is_some_and(|real| if is_ending { real.rests_at_end } else { real.rests_on_release })
        {
            self.command_real(unit, Intent::Rest);
        } else if !self.state.reals[unit].has_own_commands() {
            self.state.units[unit].status.outcome = None;
        }
    }

    /// Tells a unit to rest once more, if it never confirmed that and has no switch that has turned it off.
    fn retry_release(&mut self, unit: UnitId) {
        if self.state.units[unit].status.is_unconfirmed
            && self.real_side(unit).is_some_and(|real| real.power.is_none())
            && !self.state.transient.has_version1_rules
        {
            self.release_real(unit);
        }
    }

    fn take_over(&mut self, unit: UnitId, to: Mode) {
        self.state.reals[unit].phase = Phase::Settled;
        self.enter(unit, to);
        if self.real_side(unit).is_some_and(|real| real.port.is_some()) {
            self.release_real(unit);
        }
        while let Some(index) =
            self.state.reals[unit].pending.iter().position(|pending| pending.stage == Stage::Deferred)
        {
            if let Some(pending) =
                self.state.reals[unit].pending.remove(index).filter(|_| to == Mode::Virtual)
            {
                self.deliver_to_model(OutputRoute::Reply(pending.via), pending.via, &pending.request);
            }
        }
    }

    /// Does whatever is due for a unit's real side, and arranges to be called when more will be.
    pub(crate) fn advance_real_side(&mut self, unit: UnitId) {
        self.expire_requests(unit);
        let (mut phase_ends, mut job_due, mut next_timeout);
        loop {
            job_due = self.advance_job(unit);
            phase_ends = self.advance_phase(unit);
            next_timeout = self.send_requests(unit);
            // A job whose commands have no reply is ready for its next step as soon as they are sent.
            let state = &self.state.reals[unit];
            if !state.job.is_active() || job_due.is_some() || state.pending.iter().any(Pending::is_own) {
                break;
            }
        }
        let stream_due = self.watch_stream(unit);
        self.switch_real_power(unit);

        let wake_at = &mut self.state.reals[unit].wake_at;
        let due = [phase_ends, job_due, next_timeout, stream_due].into_iter().flatten().min();
        if let Some(due) = due.filter(|&due| wake_at.is_none_or(|planned| due < planned)) {
            if wake_at.replace(due).is_some() {
                self.state.queue.cancel(|&task| task == Task::Handover { unit });
            }
            self.state.queue.schedule(due.max(self.state.now), Task::Handover { unit });
        }
    }

    pub(crate) fn wake_real_side(&mut self, unit: UnitId) {
        let timeout = self.real_side(unit).map(|real| real.reply_timeout).unwrap_or_default();
        let (has_stalled, horizon) = (self.is_overtaken(self.state.now + timeout / 4), self.horizon);
        self.extend_break(unit);
        let state = &mut self.state.reals[unit];
        state.wake_at = None;
        // After a stall of our own the reply may be waiting unread, so the real unit gets its time afresh.
        if has_stalled {
            state.last_heard = horizon;
            state
                .pending
                .iter_mut()
                .filter(|pending| pending.sent_at().is_some())
                .for_each(|pending| pending.stage = Stage::Sent(horizon));
        }
        self.advance_real_side(unit);
    }

    /// A stall of ours can outlast the break, and leave exchanges with the real unit unread. The model would answer
    /// those again. So on the wall clock a break ends only after the pass that has caught up with it.
    fn extend_break(&mut self, unit: UnitId) {
        if let Phase::Breaking { to, until, is_extended: false } = self.state.reals[unit].phase
            && until <= self.state.now
            && !self.state.transient.has_version1_rules
            && self.is_overtaken(until)
        {
            let until = self.horizon + FINISHING_POLL;
            self.state.reals[unit].phase = Phase::Breaking { to, until, is_extended: true };
        }
    }

    /// Returns when the phase may next change with no other cause.
    fn advance_phase(&mut self, unit: UnitId) -> Option<Time> {
        let (now, real) = (self.state.now, self.real_side(unit));
        let (is_split, has_line) =
            (real.is_some_and(|real| real.port.is_some()), real.is_some_and(|real| real.power.is_some()));
        let break_time =
            real.filter(|_| has_line && !is_split).map_or(Duration::ZERO, |real| real.break_time);
        let state = &self.state.reals[unit];
        let is_idle = (is_split || !state.has_own_commands())
            && state.pending.iter().all(|pending| pending.is_own() || pending.stage == Stage::Deferred);

        let next = match self.state.reals[unit].phase {
            Phase::Finishing if self.is_sending(unit) => return Some(now + FINISHING_POLL),
            Phase::Finishing if has_line && self.mode(unit).is_real() => {
                let boot_time = self.layout.units[unit]
                    .electrical
                    .map(|electrical| electrical.boot_time)
                    .unwrap_or_default();
                Phase::Arriving {
                    line_at: now + break_time,
                    cover_until: now + break_time + boot_time + BOOT_TIMEOUT,
                }
            }
            Phase::Finishing => Phase::Settled,
            Phase::Arriving { line_at, .. } if now < line_at => return Some(line_at),
            Phase::Arriving { cover_until, .. } if now < cover_until => return Some(cover_until),
            Phase::Arriving { .. } => Phase::Settled,
            Phase::Leaving { deadline, .. } if !is_split && !is_idle && now < deadline => {
                return Some(deadline);
            }
            Phase::Leaving { to, .. } if !is_split && has_line => {
                Phase::Breaking { to, until: now + break_time, is_extended: false }
            }
            Phase::Breaking { until, .. } if now < until => return Some(until),
            Phase::Leaving { to, .. } | Phase::Breaking { to, .. } if is_idle || !(is_split || has_line) => {
                self.take_over(unit, to);
                return None;
            }
            Phase::Leaving { .. } | Phase::Breaking { .. } | Phase::Settled => return None,
        };
        self.state.reals[unit].phase = next;
        self.apply_mode(unit);
        self.advance_phase(unit)
    }

    pub(crate) fn switch_real_power(&mut self, unit: UnitId) {
        let Some(line): Option<SignalId> = self.real_side(unit).and_then(|real| real.power) else { return };
        let is_wanted = match self.state.reals[unit].phase {
            Phase::Finishing | Phase::Breaking { .. } => false,
            Phase::Arriving { line_at, .. } => self.state.now >= line_at,
            Phase::Settled | Phase::Leaving { .. } => {
                self.mode(unit).is_real() || self.state.reals[unit].has_own_commands()
            }
        };
        self.state.signals.set(line, (is_wanted && self.is_supplied(unit)).into());
    }
}
