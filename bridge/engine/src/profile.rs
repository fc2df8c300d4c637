//! Measuring the processor time that each unit takes.

use flatbridge_models::Time;

use super::{Engine, UnitId};

/// Called with `None` before each call to a model, and with the unit after it.
pub type Meter<'a> = &'a mut dyn FnMut(Option<UnitId>);

impl Engine {
    /// Holds every unit's supply on, whatever switches it.
    pub fn force_power(&mut self) {
        for supply in self.layout.units.iter().filter_map(|unit| unit.supply()) {
            self.state.signals.pin(supply, Some(1.0));
        }
    }

    /// Runs to `time`, and discards all output.
    pub fn advance_metered(&mut self, time: Time, meter: Meter) {
        let (mut nowhere, mut meter) = ((), |unit| meter(unit));
        let (mut pass, framers) = self.pass(Time::ZERO, &mut nowhere);
        pass.meter = Some(&mut meter);
        while pass.run_next(time, framers) {}
    }
}
