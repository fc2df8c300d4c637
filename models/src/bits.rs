//! Numbers of any width, at any bit of a frame.

/// What the bits of a number mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// A whole number from zero up.
    Unsigned,
    /// Two's complement.
    Signed,
    /// IEEE 754, of 16, 32 or 64 bits.
    Float,
}

/// The form of a number.
///
/// A bit offset counts from the front of the frame. Within a byte it counts from the top if the number is big
/// endian, and from the bottom if it is not, so that the number's bits always follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    /// The number of bits, from 1 to 64.
    pub width: usize,
    /// What the bits mean.
    pub encoding: Encoding,
    /// Whether the most significant comes first.
    pub is_big_endian: bool,
}

impl Bits {
    /// One byte.
    pub const BYTE: Self = Self { width: 8, encoding: Encoding::Unsigned, is_big_endian: true };

    /// All of its bits set.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// The bytes that the number touches, joined into one integer, and the number's shift within that.
    fn window(self, bytes: &[u8], bit_offset: usize) -> Option<(u128, usize)> {
        let touched = bytes.get(bit_offset / 8..(bit_offset + self.width).div_ceil(8))?;
        let join = |window: u128, &byte: &u8| window << 8 | u128::from(byte);
        Some(match self.is_big_endian {
            true => (touched.iter().fold(0, join), 8 * touched.len() - bit_offset % 8 - self.width),
            false => (touched.iter().rev().fold(0, join), bit_offset % 8),
        })
    }

    /// The bits at `bit_offset`, if `bytes` go that far.
    pub fn get(self, bytes: &[u8], bit_offset: usize) -> Option<u64> {
        self.window(bytes, bit_offset).map(|(window, shift)| (window >> shift) as u64 & self.mask())
    }

    /// Replaces the bits at `bit_offset`, if `bytes` go that far.
    pub fn put(self, bytes: &mut [u8], bit_offset: usize, raw: u64) {
        let Some((window, shift)) = self.window(bytes, bit_offset) else { return };
        let window = window & !(u128::from(self.mask()) << shift) | u128::from(raw & self.mask()) << shift;
        let touched = &mut bytes[bit_offset / 8..(bit_offset + self.width).div_ceil(8)];
        touched.copy_from_slice(&window.to_le_bytes()[..touched.len()]);
        if self.is_big_endian {
            touched.reverse();
        }
    }

    /// The number that these bits stand for.
    pub fn value(self, raw: u64) -> f64 {
        let spare = 64 - self.width;
        match (self.encoding, self.width) {
            (Encoding::Unsigned, _) => raw as f64,
            (Encoding::Signed, _) => ((raw << spare) as i64 >> spare) as f64,
            (Encoding::Float, 16) => from_half(raw),
            (Encoding::Float, 32) => f32::from_bits(raw as u32).into(),
            (Encoding::Float, _) => f64::from_bits(raw),
        }
    }

    /// The bits of `value`, or of the nearest that fits.
    pub fn raw(self, value: f64) -> u64 {
        let highest = (self.mask() >> 1) as i64;
        match (self.encoding, self.width) {
            (Encoding::Unsigned, _) => (libm::round(value) as u64).min(self.mask()),
            (Encoding::Signed, _) => {
                (libm::round(value) as i64).clamp(!highest, highest) as u64 & self.mask()
            }
            // The sign of a NaN differs from one processor to another.
            (Encoding::Float, _) if value.is_nan() => self.mask() >> 1,
            (Encoding::Float, 16) => to_half(value),
            (Encoding::Float, 32) => (value as f32).to_bits().into(),
            (Encoding::Float, _) => value.to_bits(),
        }
    }
}

fn from_half(raw: u64) -> f64 {
    let size = match (raw >> 10 & 0x1F, raw & 0x3FF) {
        (0, fraction) => libm::scalbn(fraction as f64, -24),
        (0x1F, 0) => f64::INFINITY,
        (0x1F, _) => f64::NAN,
        (exponent, fraction) => libm::scalbn((fraction | 0x400) as f64, exponent as i32 - 25),
    };
    if raw & 0x8000 == 0 { size } else { -size }
}

fn to_half(value: f64) -> u64 {
    let exponent = libm::ilogb(value).clamp(-14, 16);
    // A fraction that rounds up to the next power of two carries into the exponent.
    let fraction = libm::rint(libm::scalbn(value.abs(), 10 - exponent)) as u32;
    let size = ((exponent + 14) as u64 * 0x400 + u64::from(fraction)).min(0x7C00);
    size | u64::from(value.is_sign_negative()) << 15
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn half_precision_matches_the_standard() {
        let half = Bits { width: 16, encoding: Encoding::Float, is_big_endian: true };
        for (value, raw) in [(1.0, 0x3C00), (-2.0, 0xC000), (65504.0, 0x7BFF), (1.0 / 3.0, 0x3555), (6e-8, 1)]
        {
            assert_eq!(half.raw(value), raw);
        }
        assert_eq!([0.0, 1e9, f64::NEG_INFINITY].map(|value| half.raw(value)), [0, 0x7C00, 0xFC00]);
        assert!((0..0x7C00).all(|raw| half.raw(half.value(raw)) == raw));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_changes_its_own_bits_and_no_others(
            before: [u8; 12], bit_offset in 0..32usize, width in 1..=64usize, is_big_endian: bool, raw: u64,
        ) {
            let (bits, mut after) = (Bits { width, encoding: Encoding::Signed, is_big_endian }, before);
            bits.put(&mut after, bit_offset, raw);
            for at in 0..96 {
                let bit = |bytes: [u8; 12]| bytes[at / 8] >> if is_big_endian { 7 - at % 8 } else { at % 8 } & 1;
                let expected = match at.checked_sub(bit_offset).filter(|&nth| nth < width) {
                    Some(nth) => (raw >> if is_big_endian { width - 1 - nth } else { nth } & 1) as u8,
                    None => bit(before),
                };
                prop_assert_eq!(bit(after), expected);
            }
            prop_assert_eq!(bits.get(&after, bit_offset), Some(raw & bits.mask()));
        }
    }
}
