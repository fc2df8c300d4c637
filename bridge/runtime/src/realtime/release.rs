//! Resting the real units as the loop ends, even after a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use flatbridge_engine::{Command, Engine, Outcome, UnitId};

use super::{Loop, LoopConfig};

/// A panic that comes back on every pass must not keep the bridge from ending.
const MAX_PANICS_PER_UNIT: usize = 16;

impl Loop {
    /// Runs `on_release` for these units, one after another since they may share a bus. Each soon answers or is
    /// given up on, so this goes by the wall clock whatever the pace was.
    pub fn release(&mut self, is_chosen: impl Fn(&Engine, UnitId) -> bool) {
        self.config = LoopConfig::default();
        self.follow_pace();
        self.is_ending = true;
        for unit in self.engine.layout().units.ids() {
            if is_chosen(&self.engine, unit) && !(0..MAX_PANICS_PER_UNIT).any(|_| self.try_to_release(unit)) {
                self.engine.execute(Command::Doubt { unit, outcome: Outcome::NotSent }, &mut ()).ok();
            }
        }
        self.outputs.link.wake_if_needed();
    }

    /// Returns false after a panic.
    fn try_to_release(&mut self, unit: UnitId) -> bool {
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            self.engine.execute(Command::Release { unit }, &mut self.outputs).ok();
            while self.engine.is_commanding(unit) {
                let ready = self.wait();
                self.pass(ready).ok();
            }
        }));
        if attempt.is_err() {
            self.recover_from_panic();
        }
        attempt.is_ok()
    }

    /// The recording ends here, since no replay could follow an input that was left half done.
    pub(super) fn recover_from_panic(&mut self) {
        self.engine.freeze_models();
        (self.has_panicked, self.outputs.tape) = (true, None);
    }
}
