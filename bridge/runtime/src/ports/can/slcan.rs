//! The slcan text form of a CAN frame, with CANable's letters for FD.
//!
//! ```text
//! t 123 2 AABB CR      letter, identifier, length code, data; a capital letter means 29 bits
//! ```

use flatbridge_models::CanFrame;

const MAX_LINE_LEN: usize = 1 + 8 + 1 + 128 + 4;
const FD_LENGTHS: [usize; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 20, 24, 32, 48, 64];

pub type Line = heapless::Vec<u8, MAX_LINE_LEN>;

pub fn format(frame: &CanFrame) -> Line {
    let letter = match frame {
        CanFrame { fd: true, fast_data: true, .. } => b'b',
        CanFrame { fd: true, .. } => b'd',
        CanFrame { remote: true, .. } => b'r',
        _ => b't',
    };
    let mut line = Line::new();
    line.push(if frame.extended { letter.to_ascii_uppercase() } else { letter }).ok();
    let mut put_hex = |value: u32, digits: u32| {
        line.extend(
            (0..digits).rev().map(|digit| b"0123456789ABCDEF"[(value >> (4 * digit) & 0xF) as usize]),
        );
    };
    let code = FD_LENGTHS.partition_point(|&length| length < frame.data.len());
    put_hex(frame.id, if frame.extended { 8 } else { 3 });
    put_hex(code as u32, 1);
    if !frame.remote {
        for index in 0..FD_LENGTHS[code] {
            put_hex(frame.data.get(index).map_or(0, |&byte| byte.into()), 2);
        }
    }
    line.push(b'\r').ok();
    line
}

fn hex_value(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)?))
}

/// Reads a line that is exactly one frame, but for the time stamp that an adapter may add.
fn parse_exact(line: &[u8]) -> Option<CanFrame> {
    let (letter, mut rest) = line.split_first()?;
    let extended = letter.is_ascii_uppercase();
    let (remote, fd, fast_data) = match letter.to_ascii_lowercase() {
        b't' => (false, false, false),
        b'r' => (true, false, false),
        b'd' => (false, true, false),
        b'b' => (false, true, true),
        _ => return None,
    };
    let id = hex_value(rest.split_off(..if extended { 8 } else { 3 })?)
        .filter(|id| id >> if extended { 29 } else { 11 } == 0)?;
    let length =
        Some(FD_LENGTHS[hex_value(rest.split_off(..1)?)? as usize]).filter(|&length| fd || length <= 8)?;
    // A CANable 2 sends digits for a remote frame's data too.
    if remote && [2 * length, 2 * length + 4].contains(&rest.len()) && rest.iter().all(u8::is_ascii_hexdigit)
    {
        rest = &[];
    }
    let data = match remote {
        true => std::iter::repeat_n(0, length).collect(),
        false => rest
            .split_off(..2 * length)?
            .chunks(2)
            .map(|pair| Some(hex_value(pair)? as u8))
            .collect::<Option<_>>()?,
    };
    (rest.is_empty() || (rest.len() == 4 && hex_value(rest).is_some())).then_some(CanFrame {
        id,
        extended,
        remote,
        fd,
        fast_data,
        data,
    })
}

pub enum Parsed<'a> {
    /// `after_noise` if something else came before it on the line.
    Frame {
        frame: CanFrame,
        after_noise: bool,
    },
    Other(&'a [u8]),
}

/// Splits a stream into lines, and finds the frame that each ends with.
#[derive(Default)]
pub struct Parser(Line);

impl Parser {
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Parsed)) {
        for &byte in bytes {
            match byte {
                b'\n' if self.0.is_empty() => {}
                b'\r' | b'\n' => {
                    found(self.parse());
                    self.0.clear();
                }
                _ => {
                    if self.0.is_full() {
                        self.0.remove(0);
                    }
                    self.0.push(byte).ok();
                }
            }
        }
    }

    fn parse(&self) -> Parsed<'_> {
        // Past the first byte, `b` and `d` could be data, and a damaged frame must not yield another.
        let mut starts = (0..self.0.len()).filter(|&start| start == 0 || !self.0[start].is_ascii_hexdigit());
        let frame = starts.find_map(|start| {
            Some(Parsed::Frame { frame: parse_exact(&self.0[start..])?, after_noise: start > 0 })
        });
        frame.unwrap_or(Parsed::Other(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn frames(bytes: &[u8], chunk: usize) -> Vec<CanFrame> {
        let (mut parser, mut frames) = (Parser::default(), Vec::new());
        for bytes in bytes.chunks(chunk) {
            parser.feed(bytes, |parsed| {
                if let Parsed::Frame { frame, .. } = parsed {
                    frames.push(frame);
                }
            });
        }
        frames
    }

    #[test]
    fn each_kind_of_frame_keeps_its_text() {
        for line in ["t1232AABB\r", "T1FFFFFFF0\r", "r7FF8\r", "B000000019000102030405060708090A0B\r"] {
            assert_eq!(format(&frames(line.as_bytes(), 1)[0]), line.as_bytes());
        }
    }

    #[test]
    fn a_remote_frame_may_come_with_digits_for_its_data() {
        assert_eq!(frames(b"r1233AABBCC\rr1233AABBCC0102\rr1233AA\r", 9), frames(b"r1233\rr1233\r", 9));
    }

    #[test]
    fn impossible_frames_are_refused() {
        assert_eq!(frames(b"t8000\rT200000000\rt1239001122334455667788\rt1232AA\rt12G0\r", 9), []);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_never_costs_the_next_frame(noise in vec(any::<u8>(), 0..400), chunk in 1..50usize) {
            let found = frames(&[&noise[..], b"T100040831AA\r"].concat(), chunk);
            prop_assert_eq!(found.last().map(|frame| (frame.id, &frame.data[..])), Some((0x1000_4083, &[0xAA][..])));
        }
    }
}
