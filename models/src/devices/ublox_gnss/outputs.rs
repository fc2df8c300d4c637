//! The messages that a receiver can be told to send, and the keys of their rates.

use crate::protocols::ubx::*;

pub const NMEA_CLASS: u8 = 0xF0;
pub const GGA: Id = [NMEA_CLASS, 0];
pub const GLL: Id = [NMEA_CLASS, 1];
pub const GSA: Id = [NMEA_CLASS, 2];
pub const GSV: Id = [NMEA_CLASS, 3];
pub const RMC: Id = [NMEA_CLASS, 4];
pub const VTG: Id = [NMEA_CLASS, 5];
pub const GST: Id = [NMEA_CLASS, 7];
pub const ZDA: Id = [NMEA_CLASS, 8];

/// The group CFG-MSGOUT. A message has five keys in a row: for I2C, UART 1, UART 2, USB and SPI.
pub const MSGOUT: u32 = 0x2091_0000;

/// Each message that is simulated, its name, and the key of its rate on UART 1. They go in this order, since gpsd
/// reports as soon as it has NAV-PVT.
pub const OUTPUTS: [(Id, &str, u32); 25] = [
    (NAV_POSECEF, "NAV-POSECEF", MSGOUT | 0x025),
    (NAV_VELECEF, "NAV-VELECEF", MSGOUT | 0x03E),
    (NAV_DOP, "NAV-DOP", MSGOUT | 0x039),
    (NAV_TIMEGPS, "NAV-TIMEGPS", MSGOUT | 0x048),
    (NAV_TIMEUTC, "NAV-TIMEUTC", MSGOUT | 0x05C),
    (NAV_STATUS, "NAV-STATUS", MSGOUT | 0x01B),
    (NAV_POSLLH, "NAV-POSLLH", MSGOUT | 0x02A),
    (NAV_VELNED, "NAV-VELNED", MSGOUT | 0x043),
    (NAV_CLOCK, "NAV-CLOCK", MSGOUT | 0x066),
    (NAV_PVT, "NAV-PVT", MSGOUT | 0x007),
    (NAV_SOL, "NAV-SOL", MSGOUT | 0x002),
    (NAV_SAT, "NAV-SAT", MSGOUT | 0x016),
    (NAV_SVINFO, "NAV-SVINFO", MSGOUT | 0x00C),
    (TIM_TP, "TIM-TP", MSGOUT | 0x17E),
    (MON_HW, "MON-HW", MSGOUT | 0x1B5),
    (MON_RF, "MON-RF", MSGOUT | 0x35A),
    (RMC, "RMC", MSGOUT | 0x0AC),
    (VTG, "VTG", MSGOUT | 0x0B1),
    (GGA, "GGA", MSGOUT | 0x0BB),
    (GSA, "GSA", MSGOUT | 0x0C0),
    (GSV, "GSV", MSGOUT | 0x0C5),
    (GLL, "GLL", MSGOUT | 0x0CA),
    (GST, "GST", MSGOUT | 0x0D4),
    (ZDA, "ZDA", MSGOUT | 0x0D9),
    (NAV_EOE, "NAV-EOE", MSGOUT | 0x160),
];

/// The class and id of each message that is never sent, and the end of its key on UART 1.
#[rustfmt::skip]
const UNSENT: [(u16, u16); 65] = [
    // NAV
    (0x0105, 0x020), (0x0109, 0x07F), (0x0113, 0x02F), (0x0114, 0x034), (0x0123, 0x04D), (0x0124, 0x052),
    (0x0125, 0x057), (0x0126, 0x061), (0x0127, 0x387), (0x0131, 0x075), (0x0132, 0x06B), (0x0134, 0x011),
    (0x0136, 0x084), (0x0139, 0x0A2), (0x013B, 0x089), (0x013C, 0x08E), (0x013D, 0x314), (0x0142, 0x337),
    (0x0143, 0x346), (0x0160, 0x07A),
    // RXM
    (0x0213, 0x232), (0x0214, 0x205), (0x0215, 0x2A5), (0x0220, 0x151), (0x0232, 0x269), (0x0259, 0x25F),
    (0x0261, 0x15B),
    // MON, TIM and LOG
    (0x0A02, 0x1A6), (0x0A06, 0x197), (0x0A07, 0x1A1), (0x0A08, 0x19C), (0x0A0B, 0x1BA), (0x0A21, 0x188),
    (0x0A31, 0x38C), (0x0A36, 0x350), (0x0A37, 0x355), (0x0D03, 0x179), (0x0D04, 0x098), (0x0D06, 0x093),
    (0x2108, 0x25A),
    // NMEA and PUBX
    (0xF006, 0x0CF), (0xF009, 0x0DE), (0xF00A, 0x0A7), (0xF00B, 0x401), (0xF00D, 0x0B6), (0xF00E, 0x0E3),
    (0xF00F, 0x0E8), (0xF100, 0x0ED), (0xF103, 0x0F2), (0xF104, 0x0F7),
    // RTCM
    (0xF505, 0x2BE), (0xF54A, 0x35F), (0xF54D, 0x2CD), (0xF554, 0x364), (0xF557, 0x2D2), (0xF55E, 0x369),
    (0xF561, 0x319), (0xF57C, 0x36E), (0xF57F, 0x2D7), (0xF5E6, 0x304), (0xF5FD, 0x382), (0xF5FE, 0x2FF),
    // AID
    (0x0B30, 0x16F), (0x0B31, 0x165), (0x0B33, 0x26E),
];
const UNSENT_SENTENCES: [(&str, u8); 7] =
    [("GRS", 6), ("GBS", 9), ("DTM", 10), ("RLM", 11), ("GNS", 13), ("THS", 14), ("VLW", 15)];

/// Every message, and the key of its rate on UART 1.
pub fn all() -> impl Iterator<Item = (Id, u32)> {
    let unsent = UNSENT.iter().map(|&(id, item)| (id.to_be_bytes(), MSGOUT | u32::from(item)));
    OUTPUTS.iter().map(|output| (output.0, output.2)).chain(unsent)
}

pub fn rate_key(id: Id) -> Option<u32> {
    all().find(|message| message.0 == id).map(|message| message.1)
}

pub fn is_simulated(id: Id) -> bool {
    OUTPUTS.iter().any(|output| output.0 == id)
}

pub fn sentence_named(name: &[u8]) -> Option<Id> {
    let sent =
        OUTPUTS.iter().filter(|output| output.0[0] == NMEA_CLASS).map(|output| (output.1, output.0[1]));
    sent.chain(UNSENT_SENTENCES).find(|it| it.0.as_bytes() == name).map(|it| [NMEA_CLASS, it.1])
}
