//! The registers behind WRITE_REGISTER and READ_REGISTER.

use super::Sx1262;
use crate::Context;

const VERSION_STRING: u16 = 0x0320;
const PAYLOAD_LENGTH: u16 = 0x0702;
const SYNC_WORD: u16 = 0x0740;
const RANDOM_NUMBER: u16 = 0x0819;
/// The registers that drivers set for the analogue side or by the errata, and their values after a reset.
#[rustfmt::skip]
const TRIMS: [(u16, u8); 12] = [
    (0x0706, 0x00), (0x0736, 0x0D), (0x0889, 0x04), (0x08AC, 0x94), (0x08D8, 0xC8), (0x08E2, 0x00), (0x08E5, 0x00),
    (0x08E7, 0x18), (0x0902, 0x00), (0x0911, 0x05), (0x0912, 0x05), (0x0944, 0x00),
];
const RETENTION_LIST: core::ops::RangeInclusive<u16> = 0x029F..=0x02A7;
/// Every chip of the family says this, and RadioLib looks for it.
const VERSION: &[u8; 16] = b"SX1261 V2D 2D02\0";

fn reset_value(address: u16) -> u8 {
    match address {
        SYNC_WORD => 0x14,
        _ if address == SYNC_WORD + 1 => 0x24,
        _ => {
            let version = VERSION.get(usize::from(address.wrapping_sub(VERSION_STRING)));
            version.or(TRIMS.iter().find(|trim| trim.0 == address).map(|trim| &trim.1)).copied().unwrap_or(0)
        }
    }
}

impl Sx1262 {
    pub(super) fn read_register(&self, cx: &mut Context, address: u16) -> u8 {
        let written = self.state.config.written.iter().find(|known| known.0 == address);
        match address {
            PAYLOAD_LENGTH => self.state.config.packet[3],
            _ if address.wrapping_sub(RANDOM_NUMBER) < 4 => cx.rng().next_u64() as u8,
            _ => written.map_or_else(|| reset_value(address), |known| known.1),
        }
    }

    pub(super) fn write_register(&mut self, cx: &mut Context, address: u16, value: u8) {
        let config = &mut self.state.config;
        if address == PAYLOAD_LENGTH {
            config.packet[3] = value;
            return;
        }
        config.written.retain(|known| known.0 != address);
        if value == reset_value(address) {
            return;
        }
        if config.written.push((address, value)).is_err() {
            cx.report_unmodelled("writes to more than 128 registers", None);
        } else if !RETENTION_LIST.contains(&address) && TRIMS.iter().all(|trim| trim.0 != address) {
            cx.report_unmodelled("register", Some(address.into()));
        }
    }
}
