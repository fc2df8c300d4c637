//! Values as CiA 306 writes them.

use flatbridge_models::{Bits, Encoding};

use super::dictionary::{DataType, Literal, MAX_VALUE_LEN, Number};
use crate::device::scanner::{Parsed, parse_error};
use crate::text::parse_hex;

const MAX_NODE: i128 = 127;

/// A whole number in decimal, in hexadecimal after `0x`, or in octal after `0`.
pub fn integer(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', _, ..] => (8, &text[1..]),
        _ => (10, text),
    };
    u64::from_str_radix(digits, radix).ok().map(|size| sign * i128::from(size))
}

/// The integers that a type holds.
pub fn range(data_type: DataType, bits: Bits) -> [i128; 2] {
    let mask = i128::from(bits.mask());
    match bits.encoding {
        _ if data_type == DataType::Boolean => [0, 1],
        Encoding::Signed => [!(mask >> 1), mask >> 1],
        _ => [0, mask],
    }
}

pub fn parse(text: &str, data_type: DataType) -> Parsed<Literal> {
    let word = text.split(';').next().unwrap_or_default().trim();
    let bytes = match data_type.bits() {
        Some(bits) => return Ok(Literal { number: number(word, data_type, bits)?, bytes: Vec::new() }),
        None if data_type == DataType::VisibleString => text.into(),
        None if data_type == DataType::UnicodeString => {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        None => match parse_hex(&word.to_ascii_lowercase()) {
            Some(bytes) => bytes,
            None => {
                return parse_error(
                    "this is not bytes in hexadecimal",
                    "write two digits for each, like 01A1",
                );
            }
        },
    };
    if bytes.len() > MAX_VALUE_LEN {
        return parse_error(format!("this value has more than {MAX_VALUE_LEN} bytes"), "shorten it");
    }
    Ok(Literal { bytes, ..Literal::default() })
}

fn number(word: &str, data_type: DataType, bits: Bits) -> Parsed<Number> {
    let folded = word.to_ascii_lowercase();
    let is_hex = folded.starts_with("0x");
    if bits.encoding == Encoding::Float && !word.is_empty() {
        let raw = match is_hex {
            true => integer(word).map(|raw| raw as u64).filter(|&raw| raw <= bits.mask()),
            false => word.parse().ok().map(|value| bits.raw(value)),
        };
        return match raw.filter(|&raw| bits.value(raw).is_finite()) {
            Some(raw) => Ok(Number { raw, adds_node: false }),
            None => parse_error(
                format!("`{word}` is no {}", data_type.name()),
                "write a finite number with a decimal point, like 1.5 or 2e-3",
            ),
        };
    }
    let (mut sum, mut adds_node) = (0, false);
    for term in folded.split('+').map(str::trim) {
        sum += match (term, integer(term)) {
            (_, Some(value)) => value,
            ("$nodeid", _) if !adds_node => {
                adds_node = true;
                0
            }
            ("true" | "false", _) if data_type == DataType::Boolean => (term == "true").into(),
            // An empty value, or a plus sign in front.
            ("", _) if !folded.ends_with('+') => 0,
            _ => {
                let fix = "write one like 384, 0x180 or $NODEID+0x180; a leading 0 means octal";
                return parse_error(format!("`{word}` is no whole number"), fix);
            }
        };
    }
    let [low, high] = range(data_type, bits);
    // In hexadecimal a signed number may be written as its bits.
    let top = if is_hex && bits.encoding == Encoding::Signed { bits.mask().into() } else { high };
    if sum < low || sum + MAX_NODE * i128::from(adds_node) > top {
        let cause = format!("`{word}` does not fit in {}", data_type.name());
        return parse_error(cause, format!("use a value from {low} to {high}, or another DataType"));
    }
    Ok(Number { raw: sum as u64 & bits.mask(), adds_node })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, code: usize) -> Option<(u64, bool)> {
        let Number { raw, adds_node } = parse(text, DataType::from_code(code)?).ok()?.number;
        Some((raw, adds_node))
    }

    #[test]
    fn numbers_have_the_forms_of_the_standard() {
        for text in ["$NODEID+0x180", "0X180 + $NodeID", "$nodeid+384 ; TPDO1", "0600+$NODEID"] {
            assert_eq!(read(text, 7), Some((0x180, true)), "{text}");
        }
        assert_eq!([read("-1", 3), read("0xFFFF", 3), read("+65535", 6)], [Some((0xFFFF, false)); 3]);
        assert_eq!([read("1.5", 8), read("0x3FC00000", 8)], [Some((0x3FC0_0000, false)); 2]);
        assert_eq!(read("18446744073709551615", 0x1B), Some((u64::MAX, false)));
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let cases =
            [("256", 5), ("-1", 5), ("128", 2), ("2", 1), ("08", 5), ("1,5", 8), ("1e39", 8), ("nan", 8)];
        for (text, code) in
            cases.into_iter().chain([("$NODEID+$NODEID", 7), ("1+", 7), ("1 000", 7), ("ABC", 10)])
        {
            assert_eq!(read(text, code), None, "{text}");
        }
    }
}
