//! Any CRC up to 64 bits, sums, XOR and Fletcher.

use crc::{Algorithm, Crc};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Bits, Encoding};

use super::scanner::{Parsed, parse_error};

macro_rules! catalogue {
    ($($name:ident)+) => {
        const CATALOGUE: &[(&str, Algorithm<u64>)] = &[$((stringify!($name), Algorithm {
            width: crc::$name.width,
            poly: crc::$name.poly as u64,
            init: crc::$name.init as u64,
            refin: crc::$name.refin,
            refout: crc::$name.refout,
            xorout: crc::$name.xorout as u64,
            check: crc::$name.check as u64,
            residue: 0,
        })),+];
    };
}

catalogue! {
    CRC_3_GSM CRC_3_ROHC CRC_4_G_704 CRC_4_INTERLAKEN CRC_5_EPC_C1G2 CRC_5_G_704 CRC_5_USB CRC_6_CDMA2000_A
    CRC_6_CDMA2000_B CRC_6_DARC CRC_6_G_704 CRC_6_GSM CRC_7_MMC CRC_7_ROHC CRC_7_UMTS CRC_8_AUTOSAR
    CRC_8_BLUETOOTH CRC_8_CDMA2000 CRC_8_DARC CRC_8_DVB_S2 CRC_8_GSM_A CRC_8_GSM_B CRC_8_HITAG CRC_8_I_432_1
    CRC_8_I_CODE CRC_8_LTE CRC_8_MAXIM_DOW CRC_8_MIFARE_MAD CRC_8_NRSC_5 CRC_8_OPENSAFETY CRC_8_ROHC
    CRC_8_SAE_J1850 CRC_8_SMBUS CRC_8_TECH_3250 CRC_8_WCDMA CRC_10_ATM CRC_10_CDMA2000 CRC_10_GSM
    CRC_11_FLEXRAY CRC_11_UMTS CRC_12_CDMA2000 CRC_12_DECT CRC_12_GSM CRC_12_UMTS CRC_13_BBC CRC_14_DARC
    CRC_14_GSM CRC_15_CAN CRC_15_MPT1327 CRC_16_ARC CRC_16_CDMA2000 CRC_16_CMS CRC_16_DDS_110 CRC_16_DECT_R
    CRC_16_DECT_X CRC_16_DNP CRC_16_EN_13757 CRC_16_GENIBUS CRC_16_GSM CRC_16_IBM_3740 CRC_16_IBM_SDLC
    CRC_16_ISO_IEC_14443_3_A CRC_16_KERMIT CRC_16_LJ1200 CRC_16_M17 CRC_16_MAXIM_DOW CRC_16_MCRF4XX
    CRC_16_MODBUS CRC_16_NRSC_5 CRC_16_OPENSAFETY_A CRC_16_OPENSAFETY_B CRC_16_PROFIBUS CRC_16_RIELLO
    CRC_16_SPI_FUJITSU CRC_16_T10_DIF CRC_16_TELEDISK CRC_16_TMS37157 CRC_16_UMTS CRC_16_USB CRC_16_XMODEM
    CRC_17_CAN_FD CRC_21_CAN_FD CRC_24_BLE CRC_24_FLEXRAY_A CRC_24_FLEXRAY_B CRC_24_INTERLAKEN CRC_24_LTE_A
    CRC_24_LTE_B CRC_24_OPENPGP CRC_24_OS_9 CRC_30_CDMA CRC_31_PHILIPS CRC_32_AIXM CRC_32_AUTOSAR
    CRC_32_BASE91_D CRC_32_BZIP2 CRC_32_CD_ROM_EDC CRC_32_CKSUM CRC_32_ISCSI CRC_32_ISO_HDLC CRC_32_JAMCRC
    CRC_32_MEF CRC_32_MPEG_2 CRC_32_XFER CRC_40_GSM CRC_64_ECMA_182 CRC_64_GO_ISO CRC_64_MS CRC_64_NVME
    CRC_64_REDIS CRC_64_WE CRC_64_XZ
}

const ALIASES: [(&str, &str); 9] = [
    ("crc-8", "crc-8/smbus"),
    ("crc-8/maxim", "crc-8/maxim-dow"),
    ("crc-16/ccitt-false", "crc-16/ibm-3740"),
    ("crc-16/ccsds", "crc-16/ibm-3740"),
    ("crc-16/x-25", "crc-16/ibm-sdlc"),
    ("crc-16/buypass", "crc-16/umts"),
    ("crc-24q", "crc-24/lte-a"),
    ("crc-32", "crc-32/iso-hdlc"),
    ("crc-32c", "crc-32/iscsi"),
];

pub enum Method {
    Crc(Box<Crc<u64>>),
    Sum {
        width: usize,
        is_negated: bool,
        xor_out: u64,
    },
    Xor(u64),
    /// Two running sums of a byte each, with the first in the low byte.
    Fletcher {
        modulus: u64,
    },
}

impl Method {
    pub fn crc(algorithm: Algorithm<u64>) -> Self {
        // The `crc` crate needs a `'static` algorithm, so these few bytes are leaked.
        Self::Crc(Box::new(Crc::<u64>::new(Box::leak(Box::new(algorithm)))))
    }

    pub fn named(name: &str) -> Parsed<Self> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', '/', ' '], "");
        let sum = |width| Self::Sum { width, is_negated: false, xor_out: 0 };
        let others = [
            ("sum-8", sum(8)),
            ("sum-16", sum(16)),
            ("sum-32", sum(32)),
            ("xor", Self::Xor(0)),
            ("fletcher-8", Self::Fletcher { modulus: 256 }),
            ("fletcher-16", Self::Fletcher { modulus: 255 }),
        ];
        let other_names = others.each_ref().map(|other| other.0);
        let wanted =
            plain(ALIASES.iter().find(|alias| plain(alias.0) == plain(name)).map_or(name, |alias| alias.1));
        if let Some((_, algorithm)) = CATALOGUE.iter().find(|known| plain(known.0) == wanted) {
            return Ok(Self::Crc(Box::new(Crc::<u64>::new(algorithm))));
        } else if let Some((_, method)) = others.into_iter().find(|known| plain(known.0) == wanted) {
            return Ok(method);
        } else if ["crc16", "crc16ccitt", "crcccitt"].contains(&wanted.as_str()) {
            let fix = "name one, such as crc-16/ccitt-false, crc-16/xmodem, crc-16/kermit or crc-16/modbus";
            return parse_error(format!("several CRCs go by the name `{name}`"), fix);
        }
        let catalogue: Vec<String> = Self::crc_names().collect();
        let known = other_names
            .into_iter()
            .chain(ALIASES.map(|alias| alias.0))
            .chain(catalogue.iter().map(|name| &**name));
        parse_error(format!("there is no checksum `{name}`"), advice(name, known))
    }

    /// The catalogue's names, as a device file writes them.
    pub fn crc_names() -> impl Iterator<Item = String> {
        let written =
            |name: &str| name.to_lowercase().replacen('_', "-", 1).replacen('_', "/", 1).replace('_', "-");
        CATALOGUE.iter().map(move |known| written(known.0))
    }

    fn width(&self) -> usize {
        match self {
            Self::Crc(crc) => crc.algorithm.width.into(),
            Self::Sum { width, .. } => *width,
            Self::Xor(_) => 8,
            Self::Fletcher { .. } => 16,
        }
    }
}

pub struct Checksum {
    pub method: Method,
    /// The offset of the first byte covered.
    pub from: usize,
    /// The offset at which coverage stops. Without one it runs to the checksum, or to the frame's end.
    pub until: Option<usize>,
    /// Bytes that are covered but not sent.
    pub prefix: Vec<u8>,
    pub suffix: Vec<u8>,
    /// Bytes that are sent before the checksum but not covered.
    pub separator: Vec<u8>,
    pub is_big_endian: bool,
    /// Whether the checksum is sent as hexadecimal digits.
    pub is_text: bool,
}

impl Checksum {
    pub fn new(method: Method, is_big_endian: bool) -> Self {
        let (prefix, suffix, separator) = Default::default();
        Self { method, from: 0, until: None, prefix, suffix, separator, is_big_endian, is_text: false }
    }

    /// A checksum that is stored in a field of `width` bits. A sum may be truncated to fit, but a CRC may not.
    pub fn in_field(method: Method, width: usize, from: usize) -> Parsed<Self> {
        match matches!(method, Method::Sum { .. } | Method::Xor(_)) || method.width() <= width {
            true => Ok(Self { from, ..Self::new(method, true) }),
            false => parse_error(
                format!("this checksum has {} bits, and its field {width}", method.width()),
                "use one that fits",
            ),
        }
    }

    fn bits(&self) -> Bits {
        let width = self.method.width().next_multiple_of(8);
        Bits { width, encoding: Encoding::Unsigned, is_big_endian: self.is_big_endian }
    }

    pub fn strength(&self) -> usize {
        self.method.width()
    }

    /// How many bytes the checksum and its separator add to a frame.
    pub fn length(&self) -> usize {
        self.separator.len() + self.bits().width / if self.is_text { 4 } else { 8 }
    }

    /// Computes the checksum of a frame, given as the bytes before and after the checksum's own.
    pub fn of(&self, [front, back]: [&[u8]; 2]) -> u64 {
        let parts = [&*self.prefix, front.get(self.from..).unwrap_or_default(), back, &self.suffix];
        let bytes = parts.into_iter().flatten().map(|&byte| u64::from(byte));
        let value = match &self.method {
            Method::Crc(crc) => {
                let mut digest = crc.digest();
                for part in parts {
                    digest.update(part);
                }
                digest.finalize()
            }
            Method::Sum { is_negated: true, xor_out, .. } => bytes.sum::<u64>().wrapping_neg() ^ xor_out,
            Method::Sum { xor_out, .. } => bytes.sum::<u64>() ^ xor_out,
            Method::Xor(start) => bytes.fold(*start, |all, byte| all ^ byte),
            Method::Fletcher { modulus } => {
                let (a, b) =
                    bytes.fold((0, 0), |(a, b), byte| ((a + byte) % modulus, (a + byte + b) % modulus));
                b << 8 | a
            }
        };
        value & self.bits().mask()
    }

    /// Rewrites the checksum at the end of `frame`. Returns whether it was already right.
    pub fn repair(&self, frame: &mut [u8]) -> bool {
        let Some(length) = frame.len().checked_sub(self.length()) else { return false };
        let ((covered, tail), bits, mut bytes) = (frame.split_at_mut(length), self.bits(), [0; 8]);
        bits.put(&mut bytes, 0, self.of([covered, &[]]));
        let digits = bytes.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let mut digits = digits.map(|digit| b"0123456789ABCDEF"[usize::from(digit)]);
        let mut was_right = true;
        for (at, stated) in tail.iter_mut().enumerate() {
            let right = match self.separator.get(at) {
                Some(&byte) => byte,
                None if self.is_text => digits.next().unwrap_or(0),
                None => bytes[at - self.separator.len()],
            };
            was_right &= *stated == right || (self.is_text && stated.eq_ignore_ascii_case(&right));
            *stated = right;
        }
        was_right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, text: &[u8]) -> u64 {
        Checksum::new(Method::named(name).unwrap(), true).of([text, &[]])
    }

    #[test]
    fn each_crc_gives_the_catalogues_check_value() {
        for (name, algorithm) in CATALOGUE {
            assert_eq!(check(name, b"123456789"), algorithm.check, "{name}");
        }
        let expected = [0xF4, 0xA1, 0x29B1, 0x29B1, 0x906E, 0xFEE8, 0xCD_E703, 0xCBF4_3926, 0xE306_9283];
        assert_eq!(ALIASES.map(|alias| check(alias.0, b"123456789")), expected);
    }

    #[test]
    fn the_others_match_published_values() {
        assert_eq!(check("Fletcher16", b"abcdef"), 0x2057);
        // A u-blox receiver's request for its version, and an NMEA sentence.
        assert_eq!(check("fletcher-8", &[0x0A, 0x04, 0, 0]), 0x340E);
        assert_eq!(check("xor", b"GPGLL,4916.45,N,12311.12,W,225444,A"), 0x31);
        assert_eq!((check("sum-8", &[0xFF, 3]), check("sum-16", &[0xFF, 3])), (2, 0x102));
    }
}
