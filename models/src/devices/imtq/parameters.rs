//! The configuration parameters. The high four bits of an id give its type, and bit 11 marks one as read-only.

use glam::{DMat3, DVec3};

use super::{DETUMBLING, Imtq, Reply};
use crate::Context;
use crate::protocols::imtq::{GET_PARAMETER, Refusal, SET_PARAMETER};

pub const DETUMBLE_FREQUENCY: u16 = 0x2000;
pub const BDOT_GAIN: u16 = 0xA000;
/// Nine elements, row by row.
const MTM_MATRIX: u16 = 0xA001;
/// Three axes, in nT.
const MTM_BIAS: u16 = 0xA00A;
const MTM_BIAS_Z: u16 = MTM_BIAS + 2;
const READ_ONLY: u16 = 0x0800;
const WRITABLE_COUNT: usize = 79;

/// Bias in mV, multiplier and divider, from the ADC's voltage to a coil's current in 0.1 mA and its temperature in °C.
pub const COIL_CURRENT_ADC: [f64; 3] = [1030.0, 5.0, 1.0];
pub const COIL_TEMP_ADC: [f64; 3] = [1567.0, -10.0, 81.0];
/// The most that a calibrated field can be on the wire, in tesla.
const MAX_CALIBRATED_FIELD: f64 = i32::MAX as f64 * 1e-9;

/// The parameters that have been set since booting.
pub type Updates = heapless::Vec<(u16, f64), WRITABLE_COUNT>;

fn parse_value(id: u16, bytes: &[u8]) -> Option<f64> {
    Some(match id >> 12 {
        0x2 => (*bytes.first()?).into(),
        0x3 => i16::from_le_bytes(*bytes.first_chunk()?).into(),
        0x4 => u16::from_le_bytes(*bytes.first_chunk()?).into(),
        0x5 => i32::from_le_bytes(*bytes.first_chunk()?).into(),
        _ => f64::from_le_bytes(*bytes.first_chunk()?),
    })
}

fn put_value(reply: &mut Reply, id: u16, value: f64) {
    let length = match id >> 12 {
        0x2 => 1,
        0x3 | 0x4 => 2,
        0x5 | 0x6 => 4,
        _ => return reply.extend(value.to_le_bytes()),
    };
    reply.extend((libm::round(value) as i64).to_le_bytes().into_iter().take(length));
}

impl Imtq {
    /// `None` if there is no such parameter.
    fn default_value(&self, id: u16) -> Option<f64> {
        let milliamps = self.max_current * 1e3;
        Some(match id {
            DETUMBLE_FREQUENCY => 2.0,
            // Current feedback, the choice of magnetometer, and the two integration times.
            0x2001..=0x2004 => 0.0,
            // The two magnetometers' axis maps.
            0x2005..=0x200A => ((id - 0x2005) % 3).into(),
            // HW_CONFIG and WATCHDOG_TIMEOUT.
            0x2800 => 0.0,
            0x2801 => self.watchdog.as_secs_f64(),
            // The current map: seven temperatures, and each coil's most current at them.
            0x3000..=0x3006 => f64::from(id - 0x3000) * 20.0 - 40.0,
            0x3007..=0x301B => milliamps,
            0x301C..=0x3024 => COIL_CURRENT_ADC[usize::from(id - 0x301C) / 3],
            0x3025..=0x302D => COIL_TEMP_ADC[usize::from(id - 0x3025) / 3],
            // COIL_CURRENT_LIMIT and SLAVE_ADDRESS.
            0x4000 => 3.0 * milliamps,
            0x4800 => self.address.into(),
            // The current feedback's gains, and SOFTWARE_VERSION.
            0x5000..=0x5002 => 0.0,
            0x6800 => 0x0001_0000.into(),
            BDOT_GAIN => -1e5,
            MTM_MATRIX..MTM_BIAS => f64::from((id - MTM_MATRIX).is_multiple_of(4)),
            MTM_BIAS..=MTM_BIAS_Z => 0.0,
            // The filter's sensitivity and weight, and the coils' areas.
            0xA00D => 0.0,
            0xA00E => 1.0,
            0xA00F..=0xA011 => self.max_dipole / self.max_current,
            _ => return None,
        })
    }

    pub(super) fn parameter(&self, id: u16) -> f64 {
        let update = self.state.updates.iter().find(|update| update.0 == id);
        update.map(|update| update.1).or_else(|| self.default_value(id)).unwrap_or_default()
    }

    /// Gets, sets or resets a parameter. The reply is its id and the value that it then has.
    pub(super) fn serve_parameter(
        &mut self,
        cx: &mut Context,
        command: u8,
        arguments: &[u8],
        reply: &mut Reply,
    ) -> Result<(), Refusal> {
        let (&id, bytes) = arguments.split_first_chunk().ok_or(Refusal::ParameterMissing)?;
        let id = u16::from_le_bytes(id);
        let default = self.default_value(id).ok_or(Refusal::BadParameter)?;
        if command != GET_PARAMETER {
            let value = if command == SET_PARAMETER { parse_value(id, bytes) } else { Some(default) };
            self.update(cx, id, value, default)?;
        }
        reply.extend(id.to_le_bytes());
        put_value(reply, id, self.parameter(id));
        Ok(())
    }

    fn update(&mut self, cx: &mut Context, id: u16, value: Option<f64>, default: f64) -> Result<(), Refusal> {
        if id & READ_ONLY != 0 {
            return Err(Refusal::BadParameter);
        }
        let value = value.ok_or(Refusal::ParameterMissing)?;
        if !value.is_finite() || (id == DETUMBLE_FREQUENCY && ![1.0, 2.0, 4.0, 8.0].contains(&value)) {
            return Err(Refusal::BadParameter);
        }
        self.state.updates.retain(|update| update.0 != id);
        self.state.updates.push((id, value)).ok();
        match id {
            DETUMBLE_FREQUENCY if cx.get(self.mode) == DETUMBLING => self.start_detumble_cycle(cx),
            DETUMBLE_FREQUENCY | BDOT_GAIN..=MTM_BIAS_Z => {}
            _ if value != default => cx.report_unmodelled("parameter", Some(id.into())),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn calibrate(&self, raw: DVec3) -> DVec3 {
        let row = |first: u16| DVec3::from([0, 1, 2].map(|column| self.parameter(first + column)));
        let matrix = DMat3::from_cols(row(MTM_MATRIX), row(MTM_MATRIX + 3), row(MTM_MATRIX + 6)).transpose();
        let field = matrix * (raw - row(MTM_BIAS) * 1e-9);
        field.map(
            |part| if part.is_nan() { 0.0 } else { part.clamp(-MAX_CALIBRATED_FIELD, MAX_CALIBRATED_FIELD) },
        )
    }
}
