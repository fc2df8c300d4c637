//! What the unit does with each command.

use core::time::Duration;

use glam::DVec3;

use super::parameters::{COIL_CURRENT_ADC, COIL_TEMP_ADC};
use super::{DETUMBLING, IDLE, Imtq, RESET_TIME, Reply, SELF_TESTING};
use crate::Context;
use crate::protocols::imtq::*;

/// Digital and analogue supply in mV, then their currents in units of 0.1 mA.
const SUPPLIES: [f64; 4] = [3300.0, 3300.0, 400.0, 130.0];
/// Bias in mV, multiplier and divider, as for the coils.
const SUPPLY_ADC: [[f64; 3]; 4] = [[0.0, 2.0, 1.0], [0.0, 2.0, 1.0], [0.0, 1.0, 1.0], [0.0, 1.0, 1.0]];
const MCU_TEMP_ADC: [f64; 3] = [680.0, -100.0, 225.0];
const ADC_MILLIVOLTS: f64 = 2500.0;
const ADC_MAX: f64 = 4095.0;

pub fn put_words(reply: &mut Reply, words: impl IntoIterator<Item = f64>) {
    reply.extend(words.into_iter().flat_map(|word| (libm::round(word) as i16).to_le_bytes()));
}

pub fn put_counts(reply: &mut Reply, counts: DVec3) {
    reply.extend(counts.round().to_array().into_iter().flat_map(|count| (count as i32).to_le_bytes()));
}

fn adc_counts(value: f64, [bias, multiplier, divider]: [f64; 3]) -> f64 {
    ((bias + value * divider / multiplier) / ADC_MILLIVOLTS * ADC_MAX).clamp(0.0, ADC_MAX)
}

impl Imtq {
    /// Carries out a command, and adds its data to `reply`.
    pub(super) fn execute(
        &mut self,
        cx: &mut Context,
        command: u8,
        arguments: &[u8],
        reply: &mut Reply,
    ) -> Result<(), Refusal> {
        let currents = (self.reported_currents(cx) / STEP).to_array();
        let celsius = cx.reported(self.temperature.signal);
        match command {
            NO_OP => {}
            CANCEL => self.stop_actuation(cx),
            MEASURE => {
                self.state.measurement = Some((self.sample(cx), self.state.commanded_dipole != DVec3::ZERO))
            }
            ACTUATE_CURRENT..=ACTUATE_PWM => self.actuate(cx, command, arguments)?,
            SELF_TEST => self.start_test(cx, arguments)?,
            DETUMBLE => self.start_detumble(cx, arguments)?,
            GET_STATE => {
                reply.extend([cx.reported(self.mode) as u8, 0, (!self.state.updates.is_empty()).into()]);
                reply.extend(((cx.now() - self.state.booted_at).as_secs() as u32).to_le_bytes());
            }
            GET_RAW_FIELD | GET_FIELD => {
                let (raw, were_coils_on) = self.state.measurement.ok_or(Refusal::Rejected)?;
                let counts = if command == GET_FIELD {
                    self.calibrate(raw) / FIELD_STEP
                } else {
                    raw / RAW_FIELD_STEP
                };
                put_counts(reply, counts);
                reply.extend([were_coils_on.into()]);
            }
            GET_CURRENT => put_words(reply, currents),
            GET_TEMPERATURES => put_words(reply, [celsius; 3]),
            GET_DIPOLE => put_words(reply, (self.state.commanded_dipole / STEP).to_array()),
            GET_TEST => reply.clone_from(self.state.test.results().ok_or(Refusal::WrongMode)?),
            GET_DETUMBLE => {
                let last = &self.state.last_cycle;
                // With no filter, the filtered field is the calibrated one.
                for vector in [last.field, last.field, last.b_dot] {
                    put_counts(reply, vector / FIELD_STEP);
                }
                for vector in [last.dipole, last.commanded_currents, last.currents] {
                    put_words(reply, (vector / STEP).to_array());
                }
            }
            GET_RAW_HOUSEKEEPING => {
                put_words(
                    reply,
                    SUPPLIES.into_iter().zip(SUPPLY_ADC).map(|(value, adc)| adc_counts(value, adc)),
                );
                put_words(reply, currents.map(|current| adc_counts(current, COIL_CURRENT_ADC)));
                put_words(reply, [adc_counts(celsius, COIL_TEMP_ADC); 3]);
                put_words(reply, [adc_counts(celsius, MCU_TEMP_ADC)]);
            }
            GET_HOUSEKEEPING => put_words(reply, SUPPLIES.into_iter().chain(currents).chain([celsius; 4])),
            GET_PARAMETER..=RESET_PARAMETER => self.serve_parameter(cx, command, arguments, reply)?,
            // KubOS sends the key, and PW-Sat2's driver does not.
            RESET if matches!(arguments, [] | [RESET_KEY, ..]) => cx.reboot(Some(RESET_TIME)),
            RESET => return Err(Refusal::BadParameter),
            _ => return Err(Refusal::BadCommand),
        }
        Ok(())
    }

    fn actuate(&mut self, cx: &mut Context, command: u8, arguments: &[u8]) -> Result<(), Refusal> {
        let &[x, y, z, milliseconds] =
            arguments.as_chunks().0.first_chunk().ok_or(Refusal::ParameterMissing)?;
        let counts = DVec3::from([x, y, z].map(|word| f64::from(i16::from_le_bytes(word))));
        let largest = counts.abs().max_element();
        let dipole = match command {
            _ if cx.get(self.mode) != IDLE => return Err(Refusal::WrongMode),
            ACTUATE_DIPOLE => counts * STEP,
            ACTUATE_CURRENT if largest <= libm::round(self.max_current / STEP) => {
                counts * (STEP * self.max_dipole / self.max_current)
            }
            ACTUATE_PWM if largest <= 1000.0 => counts * (self.max_dipole / 1000.0),
            _ => return Err(Refusal::BadParameter),
        };
        self.drive(cx, dipole);
        let time = Duration::from_millis(u16::from_le_bytes(milliseconds).into());
        self.end_after(cx, Some(time).filter(|time| !time.is_zero()));
        Ok(())
    }

    fn start_detumble(&mut self, cx: &mut Context, arguments: &[u8]) -> Result<(), Refusal> {
        let seconds = u16::from_le_bytes(*arguments.first_chunk().ok_or(Refusal::ParameterMissing)?);
        if cx.get(self.mode) == SELF_TESTING {
            return Err(Refusal::WrongMode);
        }
        self.stop_actuation(cx);
        cx.set(self.mode, DETUMBLING);
        self.start_detumble_cycle(cx);
        self.end_after(cx, Some(Duration::from_secs(seconds.into())));
        Ok(())
    }
}
