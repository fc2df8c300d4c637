//! Configuration keys: which exist, their defaults, and which are simulated.
//!
//! ```text
//! bit 30..28 size | 23..16 group | 11..0 item
//! ```

use super::outputs::{self, MSGOUT, OUTPUTS};
use crate::{Bus, Parity};

pub const MIN_PERIOD_MS: u16 = 25;

pub const RATE_MEAS: u32 = 0x3021_0001;
pub const RATE_NAV: u32 = 0x3021_0002;
pub const RATE_TIMEREF: u32 = 0x2021_0003;
pub const NAVSPG_DYNMODEL: u32 = 0x2011_0021;
pub const UART1_BAUDRATE: u32 = 0x4052_0001;
pub const UART1_STOPBITS: u32 = 0x2052_0002;
pub const UART1_DATABITS: u32 = 0x2052_0003;
pub const UART1_PARITY: u32 = 0x2052_0004;
pub const UART1INPROT_UBX: u32 = 0x1073_0001;
pub const UART1INPROT_NMEA: u32 = 0x1073_0002;
pub const UART1OUTPROT_UBX: u32 = 0x1074_0001;
pub const UART1OUTPROT_NMEA: u32 = 0x1074_0002;
/// From a key of one port to the same key of the next.
pub const NEXT_GROUP: u32 = 1 << 16;

/// Each group, and its highest item.
#[rustfmt::skip]
const GROUPS: [(u8, u16); 41] = [
    (0x03, 0x11), (0x05, 0x36), (0x09, 0x11), (0x11, 0xE4), (0x14, 0x62), (0x18, 0x18), (0x21, 0x04), (0x22, 0x32),
    (0x23, 0x02), (0x24, 0x88), (0x25, 0x3B), (0x26, 0x1B), (0x31, 0x3A), (0x34, 0x14), (0x36, 0x08), (0x37, 0x80),
    (0x41, 0x13), (0x51, 0x0B), (0x52, 0x06), (0x53, 0x06), (0x64, 0x06), (0x65, 0x18), (0x71, 0x05), (0x72, 0x04),
    (0x73, 0x05), (0x74, 0x04), (0x75, 0x05), (0x76, 0x04), (0x77, 0x05), (0x78, 0x04), (0x79, 0x05), (0x7A, 0x04),
    (0x91, 0x6CE), (0x92, 0x0A), (0x93, 0x33), (0xA2, 0x05), (0xA3, 0x6C), (0xC7, 0x07), (0xD0, 0x21), (0xDE, 0x08),
    (0xF6, 0x61),
];

/// The defaults that do not depend on the bench.
#[rustfmt::skip]
const DEFAULTS: [(u32, u64); 40] = [
    (RATE_NAV, 1), (RATE_TIMEREF, 1),
    // UART 1 is on, with 8 bits, UBX and NMEA.
    (UART1_DATABITS, 0), (0x1052_0005, 1), (UART1INPROT_UBX, 1), (UART1INPROT_NMEA, 1), (0x1073_0004, 0),
    (UART1OUTPROT_UBX, 1), (UART1OUTPROT_NMEA, 1), (0x1074_0004, 0),
    // NAVSPG: the fix mode, the standard of UTC, the model, and the filters.
    (0x2011_0011, 3), (0x2011_001C, 0), (NAVSPG_DYNMODEL, 0), (0x2011_00A4, 5), (0x2011_00AA, 0), (0x2011_00AB, 0),
    (0x3011_00B1, 250), (0x3011_00B2, 250), (0x3011_00B3, 100), (0x3011_00B4, 350),
    (0x4011_00C1, 0), (0x4011_00C2, 10_000), (0x2011_00C4, 60),
    // ODO and MOT: no odometer, no smoothing and no static hold.
    (0x1022_0001, 0), (0x1022_0002, 0), (0x1022_0003, 0), (0x1022_0004, 0), (0x2025_0038, 0), (0x3025_003B, 0),
    // SIGNAL: GPS alone, and not SBAS, Galileo, BeiDou, QZSS or GLONASS.
    (0x1031_001F, 1), (0x1031_0020, 0), (0x1031_0021, 0), (0x1031_0022, 0), (0x1031_0024, 0), (0x1031_0025, 0),
    // TP: a pulse of 100 ms each second while it has a fix.
    (0x4005_0002, 1_000_000), (0x4005_0003, 1_000_000), (0x4005_0004, 0), (0x4005_0005, 100_000), (0x1005_0007, 1),
];

pub fn group(key: u32) -> u8 {
    (key >> 16) as u8
}

/// The length of a key's value, if there is such a key.
pub fn value_length(key: u32) -> Option<usize> {
    let is_in_group =
        |&(number, last): &(u8, u16)| number == group(key) && (1..=last).contains(&(key as u16));
    let length = [None, Some(1), Some(1), Some(2), Some(4), Some(8)].get(key as usize >> 28).copied()?;
    length.filter(|_| key >> 24 & 0x0F == 0 && GROUPS.iter().any(is_in_group))
}

pub fn allows(key: u32, value: u64) -> bool {
    match key {
        RATE_MEAS => value >= MIN_PERIOD_MS.into(),
        RATE_NAV => (1..=127).contains(&value),
        NAVSPG_DYNMODEL => value <= 12,
        UART1_BAUDRATE => (4800..=921_600).contains(&value),
        _ => true,
    }
}

/// Whether a change of this key does all that it would do on UART 1 of a receiver.
pub fn is_simulated(key: u32) -> bool {
    let is_on_another_port = |uart_1: u32| key != uart_1 && (uart_1 - 1..=uart_1 + 3).contains(&key);
    matches!(key, RATE_MEAS | RATE_NAV | UART1_BAUDRATE)
        || matches!(key, UART1INPROT_UBX | UART1INPROT_NMEA | UART1OUTPROT_UBX | UART1OUTPROT_NMEA)
        // Nothing is wired to the other ports.
        || matches!(group(key), 0x51 | 0x53 | 0x64 | 0x65 | 0x71 | 0x72 | 0x75..=0x7A)
        || OUTPUTS.iter().any(|output| output.2 == key)
        || outputs::all().any(|(_, uart_1)| is_on_another_port(uart_1))
}

/// What the receiver has until it is configured.
pub struct Defaults {
    pub is_sent: [bool; OUTPUTS.len()],
    pub period_ms: u16,
    pub bus: Bus,
}

impl Defaults {
    pub fn all(&self) -> impl Iterator<Item = (u32, u64)> {
        let parity = match self.bus.parity {
            Parity::Odd => 1,
            Parity::Even => 2,
            _ => 0,
        };
        let own = [
            (RATE_MEAS, self.period_ms.into()),
            (UART1_BAUDRATE, self.bus.bit_rate.into()),
            (UART1_STOPBITS, if self.bus.stop_bits == 2 { 3 } else { 1 }),
            (UART1_PARITY, parity),
        ];
        let rates = OUTPUTS.iter().zip(self.is_sent).map(|(output, is_sent)| (output.2, is_sent.into()));
        own.into_iter().chain(rates).chain(DEFAULTS)
    }

    /// `None` if the default is not known.
    pub fn get(&self, key: u32) -> Option<u64> {
        let listed = self.all().find(|item| item.0 == key).map(|item| item.1);
        listed.or((group(key) == group(MSGOUT)).then_some(0))
    }
}
