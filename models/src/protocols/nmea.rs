//! NMEA 0183 sentences: `$`, fields between commas, `*`, an XOR of all between those in hexadecimal, CR LF.

use core::fmt::{self, Write};

use crate::Frame;

/// The bytes around a sentence's body: `$`, `*HH` and CR LF.
const OVERHEAD: usize = 6;

struct Text<'a>(&'a mut Frame);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.put(text.as_bytes());
        Ok(())
    }
}

pub fn sentence(body: fmt::Arguments) -> Frame {
    let mut frame = Frame::new();
    write!(Text(&mut frame), "${body}*00\r\n").ok();
    seal(&mut frame);
    frame
}

/// What lies between `$` and `*`, if the frame has the form of a sentence.
pub fn body(frame: &[u8]) -> Option<&[u8]> {
    match frame {
        [b'$', body @ .., b'*', _, _, b'\r', b'\n']
            if body.iter().all(|byte| matches!(byte, b' '..=b'#' | b'%'..=b'~')) =>
        {
            Some(body)
        }
        _ => None,
    }
}

pub fn fields(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    body.split(|&byte| byte == b',')
}

pub fn number(field: &[u8]) -> Option<f64> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// Parses an angle in the form of a [`Coordinate`], into radians.
pub fn angle(field: &[u8], hemisphere: &[u8]) -> Option<f64> {
    let degrees = libm::floor(number(field)? / 100.0);
    let angle = (degrees + (number(field)? - 100.0 * degrees) / 60.0).to_radians();
    Some(if matches!(hemisphere, b"S" | b"W") { -angle } else { angle })
}

fn checksum(body: &[u8]) -> [u8; 2] {
    let sum = body.iter().fold(0, |sum, byte| sum ^ byte);
    [sum >> 4, sum & 0xF].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}

pub fn is_intact(frame: &[u8]) -> bool {
    body(frame).is_some_and(|body| frame[body.len() + 2..][..2].eq_ignore_ascii_case(&checksum(body)))
}

pub fn seal(frame: &mut [u8]) {
    if let Some(sum) = body(frame).map(checksum).filter(|_| !is_intact(frame)) {
        let start = frame.len() - OVERHEAD + 2;
        frame[start..][..2].copy_from_slice(&sum);
    }
}

/// Shows an angle as degrees and minutes, then its hemisphere.
pub struct Coordinate {
    pub radians: f64,
    pub degree_digits: usize,
    pub hemispheres: [char; 2],
}

impl fmt::Display for Coordinate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // Rounded first, so that the minutes never show as 60.
        let steps = libm::round(self.radians.to_degrees().abs() * 6e6) as u64;
        let (degrees, minutes, fraction) = (steps / 6_000_000, steps / 100_000 % 60, steps % 100_000);
        let (width, hemisphere) = (self.degree_digits, self.hemispheres[usize::from(self.radians < 0.0)]);
        write!(out, "{degrees:0width$}{minutes:02}.{fraction:05},{hemisphere}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_that_gpsdecode_accepted() {
        let text = "GPGGA,120000.00,0000.0000,N,00000.0000,E,1,08,1.0,500000.0,M,0.0,M,,";
        assert_eq!(*sentence(format_args!("{text}")), *format!("${text}*63\r\n").as_bytes());
    }

    #[test]
    fn minutes_carry_into_degrees() {
        let angle =
            Coordinate { radians: -8.999_999_99f64.to_radians(), degree_digits: 3, hemispheres: ['E', 'W'] };
        assert_eq!(angle.to_string(), "00900.00000,W");
    }
}
