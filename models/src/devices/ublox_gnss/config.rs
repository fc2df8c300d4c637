//! The receiver's settings, and the messages that change them.

use serde::{Deserialize, Serialize};

use crate::Frame;
use crate::protocols::nmea;
use crate::protocols::ubx::*;

pub const NMEA_CLASS: u8 = 0xF0;
pub const GGA: Id = [NMEA_CLASS, 0];
pub const GLL: Id = [NMEA_CLASS, 1];
pub const GSA: Id = [NMEA_CLASS, 2];
pub const GSV: Id = [NMEA_CLASS, 3];
pub const RMC: Id = [NMEA_CLASS, 4];
pub const VTG: Id = [NMEA_CLASS, 5];
pub const ZDA: Id = [NMEA_CLASS, 8];

/// Each message, its name, and the key of its rate on UART 1. They go in this order, since gpsd reports as soon as
/// it has NAV-PVT.
pub const OUTPUTS: [(Id, &str, u32); 13] = [
    (NAV_POSECEF, "NAV-POSECEF", 0x2091_0025),
    (NAV_VELECEF, "NAV-VELECEF", 0x2091_003E),
    (NAV_DOP, "NAV-DOP", 0x2091_0039),
    (NAV_TIMEGPS, "NAV-TIMEGPS", 0x2091_0048),
    (NAV_PVT, "NAV-PVT", 0x2091_0007),
    (RMC, "RMC", 0x2091_00AC),
    (VTG, "VTG", 0x2091_00B1),
    (GGA, "GGA", 0x2091_00BB),
    (GSA, "GSA", 0x2091_00C0),
    (GSV, "GSV", 0x2091_00C5),
    (GLL, "GLL", 0x2091_00CA),
    (ZDA, "ZDA", 0x2091_00D9),
    (NAV_EOE, "NAV-EOE", 0x2091_0160),
];
pub const MIN_PERIOD_MS: u16 = 25;

const CFG_RATE_MEAS: u32 = 0x3021_0001;
const CFG_RATE_NAV: u32 = 0x3021_0002;
const CFG_UART1OUTPROT_UBX: u32 = 0x1074_0001;
const CFG_UART1OUTPROT_NMEA: u32 = 0x1074_0002;
const CFG_NAVSPG_DYNMODEL: u32 = 0x2011_0021;
const CFG_UART1_BAUDRATE: u32 = 0x4052_0001;
const UART_1: u8 = 1;
const EIGHT_N_ONE: u32 = 0x08C0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Config {
    /// For each of [`OUTPUTS`]: it is sent in every so many epochs, or never.
    pub message_rates: [u8; OUTPUTS.len()],
    pub period_ms: u16,
    pub measurements_per_epoch: u16,
    pub sends_ubx: bool,
    pub sends_nmea: bool,
    pub dynamic_model: u8,
    /// The baud rate is only stored and reported back: the port keeps its own.
    pub baud: u32,
}

/// A key's top bits say how long its value is.
fn value_length(key: u32) -> Option<usize> {
    [None, Some(1), Some(1), Some(2), Some(4)].get(key as usize >> 28).copied()?
}

impl Config {
    pub fn epoch_ms(&self) -> u32 {
        u32::from(self.period_ms) * u32::from(self.measurements_per_epoch)
    }

    fn get(&self, key: u32) -> Option<u32> {
        Some(match key {
            CFG_RATE_MEAS => self.period_ms.into(),
            CFG_RATE_NAV => self.measurements_per_epoch.into(),
            CFG_UART1OUTPROT_UBX => self.sends_ubx.into(),
            CFG_UART1OUTPROT_NMEA => self.sends_nmea.into(),
            CFG_NAVSPG_DYNMODEL => self.dynamic_model.into(),
            CFG_UART1_BAUDRATE => self.baud,
            _ => self.message_rates[OUTPUTS.iter().position(|output| output.2 == key)?].into(),
        })
    }

    fn set(&mut self, key: u32, value: u32) -> Option<()> {
        match key {
            CFG_RATE_MEAS if value >= MIN_PERIOD_MS.into() => self.period_ms = value as u16,
            CFG_RATE_NAV if (1..=127).contains(&value) => self.measurements_per_epoch = value as u16,
            CFG_UART1OUTPROT_UBX => self.sends_ubx = value & 1 == 1,
            CFG_UART1OUTPROT_NMEA => self.sends_nmea = value & 1 == 1,
            CFG_NAVSPG_DYNMODEL if value <= 10 => self.dynamic_model = value as u8,
            CFG_UART1_BAUDRATE if value > 0 => self.baud = value,
            _ => self.message_rates[OUTPUTS.iter().position(|output| output.2 == key)?] = value as u8,
        }
        Some(())
    }

    /// These settings after a message of the CFG class, with the answer to a poll in `answer`. `None` is a refusal.
    pub fn updated(mut self, id: Id, payload: &[u8], answer: &mut Frame) -> Option<Self> {
        let rate_key =
            |class, id| OUTPUTS.iter().find(|output| output.0 == [class, id]).map(|output| output.2);
        let word = |at: usize| u32::from(payload[at]) | u32::from(payload[at + 1]) << 8;
        match (id, payload) {
            (CFG_MSG, &[class, id]) => {
                _ = answer.put(&[class, id, 0, self.get(rate_key(class, id)?)? as u8, 0, 0, 0, 0])
            }
            (CFG_MSG, &[class, id, rate] | &[class, id, _, rate, _, _, _, _]) => {
                self.set(rate_key(class, id)?, rate.into())?
            }
            (CFG_RATE, []) => {
                _ = answer.put(
                    [self.period_ms, self.measurements_per_epoch, 1].map(u16::to_le_bytes).as_flattened(),
                )
            }
            (CFG_RATE, [_, _, _, _, _, _]) => {
                self.set(CFG_RATE_MEAS, word(0)).and(self.set(CFG_RATE_NAV, word(2)))?
            }
            (CFG_PRT, [] | [UART_1]) => {
                let protocols = 3 | u32::from(self.sends_ubx) << 16 | u32::from(self.sends_nmea) << 17;
                answer.put(
                    [UART_1.into(), EIGHT_N_ONE, self.baud, protocols, 0]
                        .map(u32::to_le_bytes)
                        .as_flattened(),
                );
            }
            (CFG_PRT, [UART_1, ..]) if payload.len() == 20 => {
                self.set(CFG_UART1_BAUDRATE, word(8) | word(10) << 16)?;
                (self.sends_ubx, self.sends_nmea) = (payload[14] & 1 != 0, payload[14] & 2 != 0);
            }
            // The other ports are not modelled, so their settings are accepted and dropped.
            (CFG_PRT, [0..=4, ..]) if payload.len() == 20 => {}
            (CFG_NAV5, []) => _ = answer.put(&[0xFF, 0xFF, self.dynamic_model, 3]).put(&[0; 32]),
            (CFG_NAV5, &[mask, _, model, ..]) if payload.len() == 36 && mask & 1 == 1 => {
                self.set(CFG_NAVSPG_DYNMODEL, model.into())?
            }
            (CFG_NAV5, _) if payload.len() == 36 => {}
            (CFG_VALSET, [0 | 1, _, _, _, items @ ..]) => self.set_items(items)?,
            (CFG_VALGET, &[0, layer, _, _, ref keys @ ..]) if keys.len() % 4 == 0 && keys.len() <= 256 => {
                answer.put(&[1, layer, 0, 0]);
                for key in keys.as_chunks().0.iter().map(|&key| u32::from_le_bytes(key)) {
                    answer.put(&key.to_le_bytes()).put(&self.get(key)?.to_le_bytes()[..value_length(key)?]);
                }
            }
            _ => return None,
        }
        Some(self)
    }

    fn set_items(&mut self, mut items: &[u8]) -> Option<()> {
        while !items.is_empty() {
            let key = u32::from_le_bytes(items.split_off(..4)?.try_into().ok()?);
            let value = items.split_off(..value_length(key)?)?;
            self.set(key, value.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)))?;
        }
        Some(())
    }

    /// Follows `PUBX,40,NAME,i2c,uart1,...`, which sets a sentence's rate.
    pub fn apply_sentence(&mut self, body: &[u8]) -> Option<()> {
        let mut fields = nmea::fields(body.strip_prefix(b"PUBX,40,")?);
        let (name, rate) = (fields.next()?, str::from_utf8(fields.nth(1)?).ok()?.parse::<u8>().ok()?);
        self.set(OUTPUTS.iter().find(|output| output.1.as_bytes() == name)?.2, rate.into())
    }
}
