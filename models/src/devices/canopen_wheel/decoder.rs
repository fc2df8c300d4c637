//! The wheel's SDOs and PDOs as named fields.

use core::f64::consts::TAU;

use super::dictionary::{APPLICATION, Object, STATES, mapped};
use crate::protocols::canopen::Product;
use crate::quantity::{ANGULAR_RATE, CURRENT, RATIO, TEMPERATURE, VOLTAGE};
use crate::{Direction, Fields, Number, Stored, Value, Vocabulary};

pub struct Decoder;

impl Product for Decoder {
    fn declare(&self, _: Direction, known: &mut Vocabulary) {
        let states = STATES.map(|state| state.1);
        known.words("mode", states).words("request", states).integers(&["errors"]);
        known.reals(&["speed"], ANGULAR_RATE).reals(&["current", "bus_current"], CURRENT);
        known.reals(&["voltage"], VOLTAGE).reals(&["temperature"], TEMPERATURE).reals(&["setpoint"], RATIO);
    }

    fn decode_object(&self, index: u16, sub: u8, bytes: &[u8], fields: &mut Fields) -> bool {
        let Some(entry) = APPLICATION.iter().find(|entry| (entry.index, entry.sub) == (index, sub)) else {
            return false;
        };
        let real = |scale| Stored::new(bytes, Number::F32Le, scale);
        // A real wheel has a second error state.
        let code = bytes.first().map(|&code| if code == 2 { 3 } else { code });
        let state = STATES.iter().find(|state| code == Some(state.0)).map(|state| Value::Word(state.1));
        match (entry.object, state) {
            (Object::State, Some(state)) => fields.add("mode", state),
            (Object::RequestedState, Some(state)) => fields.add("request", state),
            (Object::Errors, _) => {
                if let Some(&bits) = bytes.first_chunk() {
                    fields.add("errors", Value::Integer(u32::from_le_bytes(bits)));
                }
            }
            (Object::Velocity, _) => fields.stored("speed", real(TAU), ANGULAR_RATE),
            (Object::MotorCurrent, _) => fields.stored("current", real(1.0), CURRENT),
            (Object::BusVoltage, _) => fields.stored("voltage", real(1.0), VOLTAGE),
            (Object::BusCurrent, _) => fields.stored("bus_current", real(1.0), CURRENT),
            (Object::Temperature, _) => {
                fields.stored("temperature", Stored::new(bytes, Number::I16Le, 0.01), TEMPERATURE)
            }
            (Object::Setpoint, _) => fields.stored("setpoint", real(1.0), RATIO),
            _ => return false,
        }
        true
    }

    fn decode_pdo(&self, pdo: usize, mut bytes: &[u8], fields: &mut Fields) {
        for entry in mapped(pdo) {
            let Some(value) = bytes.split_off(..entry.kind.length()) else { return };
            self.decode_object(entry.index, entry.sub, value, fields);
        }
    }
}
