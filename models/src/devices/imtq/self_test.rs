//! The self-test: a measurement with the coils off, one with each chosen coil driven, and a last with them off.

use core::time::Duration;

use glam::DVec3;
use serde::{Deserialize, Serialize};

use super::commands::{put_counts, put_words};
use super::{IDLE, Imtq, Reply, SELF_TESTING};
use crate::protocols::imtq::*;
use crate::{Context, Period};

/// PW-Sat2's driver reads the results of eight steps after 240 ms.
const STEP_TIME: Duration = Duration::from_millis(25);
const ALL_AXES: u8 = 0;
const INIT: u8 = 0;
const FINA: u8 = 7;
/// The dipole of each step, as a share of the most.
const DIRECTIONS: [DVec3; 8] =
    [DVec3::ZERO, DVec3::X, DVec3::NEG_X, DVec3::Y, DVec3::NEG_Y, DVec3::Z, DVec3::NEG_Z, DVec3::ZERO];
const COIL_ERROR: u8 = 0x40;

#[derive(Default, Serialize, Deserialize)]
pub struct SelfTest {
    axis: u8,
    step: u8,
    is_complete: bool,
    /// The reply to GET_TEST, so far.
    results: Reply,
}

impl SelfTest {
    pub fn results(&self) -> Option<&Reply> {
        self.is_complete.then_some(&self.results)
    }
}

impl Imtq {
    pub(super) fn start_test(&mut self, cx: &mut Context, arguments: &[u8]) -> Result<(), Refusal> {
        let axis = match *arguments {
            [] => return Err(Refusal::ParameterMissing),
            [FINA..=u8::MAX, ..] => return Err(Refusal::BadParameter),
            _ if cx.get(self.mode) != IDLE => return Err(Refusal::WrongMode),
            [axis, ..] => axis,
        };
        self.stop_actuation(cx);
        cx.set(self.mode, SELF_TESTING);
        self.state.test = SelfTest { axis, ..SelfTest::default() };
        if cx.is_in_lockstep() {
            // The driver sleeps for the results, and time stands still meanwhile.
            while !self.state.test.is_complete {
                self.finish_test_step(cx);
            }
        } else {
            cx.every(self.test_cycle, Period::from_duration(STEP_TIME));
        }
        Ok(())
    }

    pub(super) fn finish_test_step(&mut self, cx: &mut Context) {
        let (raw, currents) = (self.sample(cx), self.reported_currents(cx));
        let is_off = (currents - self.commanded_currents()).abs().max_element() > self.max_current / 2.0;
        let calibrated = self.calibrate(raw);
        let test = &mut self.state.test;
        test.results.extend([GET_TEST, FRESH, if is_off { COIL_ERROR } else { 0 }, test.step]);
        put_counts(&mut test.results, raw / RAW_FIELD_STEP);
        put_counts(&mut test.results, calibrated / FIELD_STEP);
        put_words(&mut test.results, (currents / STEP).to_array());
        put_words(&mut test.results, [cx.reported(self.temperature.signal); 3]);

        test.step = match (test.step, test.axis) {
            (FINA.., _) => {
                test.is_complete = true;
                return self.stop_actuation(cx);
            }
            (step, ALL_AXES) => step + 1,
            (INIT, axis) => axis,
            _ => FINA,
        };
        let direction = DIRECTIONS[usize::from(test.step)];
        self.drive(cx, direction * self.max_dipole);
    }
}
