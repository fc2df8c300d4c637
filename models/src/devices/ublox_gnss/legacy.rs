//! The configuration messages from before there were keys, and the PUBX sentences. Each stands for some keys.

use super::config::Config;
use super::keys::{self, *};
use super::outputs;
use crate::protocols::nmea;
use crate::protocols::ubx::*;
use crate::{Context, Frame};

const PORTS: u32 = 5;
const UART_1: u8 = 1;
const PORT_BLOCK_LEN: usize = 20;
/// The bit of each protocol in a port's mask, and its key's distance from UBX's.
const PROTOCOLS: [(u32, u32); 3] = [(0, 0), (1, 1), (5, 3)];
/// CFG-PRT's codes for the values of a UART's keys.
const STOP_BITS: [u64; 4] = [3, 0, 1, 2];
const DATA_BITS: [u64; 2] = [3, 2];
const PARITIES: [u64; 3] = [4, 1, 0];

/// The fields of CFG-NAV5: the bit of the mask that applies each, its offset and its key.
#[rustfmt::skip]
const NAV5: [(u8, usize, u32); 15] = [
    (0, 2, NAVSPG_DYNMODEL), (2, 3, 0x2011_0011), (2, 4, 0x4011_00C1), (2, 8, 0x4011_00C2), (1, 12, 0x2011_00A4),
    (4, 14, 0x3011_00B1), (5, 16, 0x3011_00B2), (4, 18, 0x3011_00B3), (5, 20, 0x3011_00B4), (6, 22, 0x2025_0038),
    (7, 23, 0x2011_00C4), (8, 24, 0x2011_00AA), (8, 25, 0x2011_00AB), (6, 28, 0x3025_003B), (10, 30, 0x2011_001C),
];

/// The messages that are only kept: the id, the usual length, and whether the first byte says which of several it is.
const KEPT: [(u8, usize, bool); 21] = [
    (0x02, 10, true),   // INF
    (0x06, 52, false),  // DAT
    (0x11, 2, false),   // RXM
    (0x13, 4, false),   // ANT
    (0x16, 8, false),   // SBAS
    (0x17, 20, false),  // NMEA
    (0x1B, 108, false), // USB
    (0x1E, 20, false),  // ODO
    (0x23, 40, false),  // NAVX5
    (0x31, 32, true),   // TP5
    (0x34, 1, false),   // RINV
    (0x39, 8, false),   // ITFM
    (0x3B, 44, false),  // PM2
    (CFG_GNSS, 0, false),
    (0x47, 12, false), // LOGFILTER
    (0x57, 8, false),  // PWR
    (0x69, 8, false),  // GEOFENCE
    (0x70, 4, false),  // DGNSS
    (0x71, 40, false), // TMODE3
    (0x86, 8, false),  // PMS
    (0x93, 8, false),  // BATCH
];
const CFG_GNSS: u8 = 0x3E;
/// 32 channels, and one block: GPS L1 is on, with 8 to 16 of them.
const GPS_ALONE: [u8; 12] = [0, 32, 32, 1, 0, 8, 16, 0, 1, 0, 1, 1];

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// `None` is a refusal, after which `config` may be half changed.
pub fn execute(
    config: &mut Config,
    defaults: &Defaults,
    id: Id,
    payload: &[u8],
    answer: &mut Frame,
    cx: &mut Context,
) -> Option<()> {
    let mut layer = Layer { config, defaults };
    match (id, payload) {
        (CFG_MSG, &[class, id, ref rates @ ..]) => {
            let uart_1 = outputs::rate_key([class, id])?;
            match *rates {
                [] => {
                    let rates = [0, 1, 2, 3, 4].map(|port| layer.get(uart_1 - 1 + port) as u8);
                    answer.put(payload).put(&rates).put(&[0]);
                }
                [rate] => layer.set(uart_1, rate.into())?,
                [_, _, _, _, _, _] => layer.set_rates(uart_1, rates)?,
                _ => return None,
            }
        }
        (CFG_RATE, []) => {
            for key in [RATE_MEAS, RATE_NAV, RATE_TIMEREF] {
                answer.put(&(layer.get(key) as u16).to_le_bytes());
            }
        }
        (CFG_RATE, &[_, _, _, _, reference, _]) => {
            layer.set(RATE_MEAS, little_endian(&payload[..2]))?;
            layer.set(RATE_NAV, little_endian(&payload[2..4]))?;
            layer.set(RATE_TIMEREF, reference.into())?;
        }
        (CFG_PRT, []) => layer.put_port(UART_1, answer),
        (CFG_PRT, &[port @ 0..=4]) => layer.put_port(port, answer),
        (CFG_PRT, _) => {
            let (blocks, []) = payload.as_chunks() else { return None };
            blocks.iter().try_for_each(|block| layer.set_port(block))?
        }
        (CFG_NAV5, []) => {
            answer.put(&[0xFF, 0xFF]).put(&[0; 34]);
            for (_, at, key) in NAV5 {
                let length = keys::value_length(key)?;
                answer[at..at + length].copy_from_slice(&layer.get(key).to_le_bytes()[..length]);
            }
        }
        (CFG_NAV5, _) if payload.len() == 36 => {
            for (_, at, key) in
                NAV5.into_iter().filter(|field| little_endian(&payload[..2]) >> field.0 & 1 == 1)
            {
                layer.set(key, little_endian(&payload[at..at + keys::value_length(key)?]))?;
            }
        }
        ([_, id], _) => {
            let &(_, length, is_indexed) = KEPT.iter().find(|kept| kept.0 == id)?;
            let index = is_indexed.then(|| payload.first().copied().unwrap_or(0));
            if payload.len() > usize::from(is_indexed) {
                // DAT and NMEA also have shorter forms.
                let is_whole =
                    payload.len() >= length || matches!((id, payload.len()), (0x06, 2 | 44) | (0x17, 4 | 12));
                return is_whole.then(|| config.keep_message(id, index, payload))?;
            }
            match config.message(id, index) {
                Some(kept) => answer.put(kept),
                None if id == CFG_GNSS => answer.put(&GPS_ALONE),
                None => {
                    cx.report_unmodelled("a poll of the defaults of CFG message", Some(id.into()));
                    answer.put(payload).put(&[0; 108][payload.len()..length])
                }
            };
        }
    }
    Some(())
}

/// Follows `PUBX,40,NAME,i2c,uart1,...` or `PUBX,41,port,in,out,baud,...`. `None` if `body` is neither, or is wrong.
pub fn follow_sentence(config: &mut Config, defaults: &Defaults, body: &[u8]) -> Option<()> {
    let (mut layer, mut fields) = (Layer { config, defaults }, nmea::fields(body.strip_prefix(b"PUBX,")?));
    let number = |field: &[u8], radix| u32::from_str_radix(str::from_utf8(field).ok()?, radix).ok();
    match fields.next()? {
        b"40" => {
            let uart_1 = outputs::rate_key(outputs::sentence_named(fields.next()?)?)?;
            for (port, field) in (0..PORTS).zip(fields).filter(|(_, field)| !field.is_empty()) {
                layer.set(uart_1 - 1 + port, u8::try_from(number(field, 10)?).ok()?.into())?;
            }
            Some(())
        }
        b"41" => {
            let [port, input, output, baud] = [10, 16, 16, 10].map(|radix| number(fields.next()?, radix));
            let port = port.filter(|&port| port < PORTS)? as u8;
            layer.set_protocols(port, [input?.into(), output?.into()])?;
            uart_offset(port).map_or(Some(()), |offset| layer.set(UART1_BAUDRATE + offset, baud?.into()))
        }
        _ => None,
    }
}

/// From UART 1's keys to this port's, if it is a UART.
fn uart_offset(port: u8) -> Option<u32> {
    matches!(port, 1 | 2).then(|| u32::from(port - 1) * NEXT_GROUP)
}

/// The keys that let a port take UBX and send it.
fn ubx_keys(port: u8) -> [u32; 2] {
    [UART1INPROT_UBX, UART1OUTPROT_UBX].map(|key| key + 2 * u32::from(port) * NEXT_GROUP - 2 * NEXT_GROUP)
}

struct Layer<'a> {
    config: &'a mut Config,
    defaults: &'a Defaults,
}

impl Layer<'_> {
    fn get(&self, key: u32) -> u64 {
        self.config.get(self.defaults, key)
    }

    fn set(&mut self, key: u32, value: u64) -> Option<()> {
        self.config.set(self.defaults, key, value)
    }

    fn set_rates(&mut self, uart_1: u32, rates: &[u8]) -> Option<()> {
        (0..PORTS).zip(rates).try_for_each(|(port, &rate)| self.set(uart_1 - 1 + port, rate.into()))
    }

    fn set_protocols(&mut self, port: u8, masks: [u64; 2]) -> Option<()> {
        for (ubx, mask) in ubx_keys(port).into_iter().zip(masks) {
            PROTOCOLS.iter().try_for_each(|&(bit, offset)| self.set(ubx + offset, mask >> bit & 1))?;
        }
        Some(())
    }

    fn set_port(&mut self, block: &[u8; PORT_BLOCK_LEN]) -> Option<()> {
        let port = Some(block[0]).filter(|&port| u32::from(port) < PORTS)?;
        if let Some(offset) = uart_offset(port) {
            let mode = little_endian(&block[4..8]);
            let value_of = |codes: &[u64], code| codes.iter().position(|&it| it == code).map(|at| at as u64);
            // Some drivers leave the mode at zero, which would mean five bits.
            if let Some(data_bits) = value_of(&DATA_BITS, mode >> 6 & 3) {
                self.set(UART1_DATABITS + offset, data_bits)?;
                self.set(UART1_STOPBITS + offset, value_of(&STOP_BITS, mode >> 12 & 3)?)?;
                self.set(UART1_PARITY + offset, value_of(&PARITIES, mode >> 9 & 7).unwrap_or(0))?;
            }
            self.set(UART1_BAUDRATE + offset, little_endian(&block[8..12]))?;
        }
        self.set_protocols(port, [little_endian(&block[12..14]), little_endian(&block[14..16])])
    }

    fn put_port(&self, port: u8, answer: &mut Frame) {
        let [mode, baud] = uart_offset(port).map_or([0; 2], |offset| {
            let code = |codes: &[u64], key| codes.get(self.get(key + offset) as usize).copied().unwrap_or(0);
            let mode = code(&DATA_BITS, UART1_DATABITS) << 6
                | code(&PARITIES, UART1_PARITY) << 9
                | code(&STOP_BITS, UART1_STOPBITS) << 12;
            [mode, self.get(UART1_BAUDRATE + offset)]
        });
        let [input, output] = ubx_keys(port)
            .map(|ubx| PROTOCOLS.iter().map(|&(bit, offset)| self.get(ubx + offset) << bit).sum::<u64>());
        for word in [port.into(), mode, baud, input | output << 16, 0] {
            answer.put(&(word as u32).to_le_bytes());
        }
    }
}
