//! SGP4's mean elements, from a two-line element set or from an Orbit Mean-Elements Message.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use chrono::{DateTime, NaiveDateTime};
use glam::DVec3;

use super::calendar;
use super::elements::is_in_flight;
use crate::Params;

/// The columns that SGP4 uses are copied into these lines. The others, which sources fill in many ways, stay as here.
const BLANK: [&str; 2] = [
    "1 00000U          00001.00000000  .00000000  00000-0  00000-0 0    0",
    "2 00000   0.0000   0.0000 0000000   0.0000   0.0000  1.00000000    0",
];
/// Each is a line's index, and columns of it.
const USED: [(usize, Range<usize>); 3] = [(0, 18..32), (0, 53..61), (1, 7..63)];
/// Where a blank counts as a zero: in the epoch, the drag and the eccentricity.
const DIGITS: [(usize, Range<usize>); 4] = [(0, 18..32), (0, 54..59), (0, 60..61), (1, 26..33)];
const DRAG_EXPONENT_SIGN: usize = 59;
const CATALOG_NUMBER: Range<usize> = 2..7;

pub struct Tle {
    pub epoch: f64,
    constants: sgp4::Constants,
    /// The seconds from its epoch within which it has not come down. Long after that, SGP4 gives numbers again.
    lifetime: Range<f64>,
}

impl Tle {
    pub fn read(params: &mut Params) -> Option<Box<Self>> {
        let tle = params.texts("tle", "A two-line element set, in place of Kepler elements").join("\n");
        let omm = params.texts("omm", "The same as an OMM: KVN, XML, JSON or CSV").join("\n");
        let (key, elements, fix) = match (params.has("tle"), params.has("omm")) {
            (true, _) => ("tle", parse_tle(&tle), "paste both lines unchanged, between \"\"\" and \"\"\""),
            (_, true) => ("omm", parse_omm(&omm), "paste one satellite's whole message, between ''' and '''"),
            _ => return None,
        };
        elements.and_then(Self::new).map_err(|cause| params.reject(key, cause, fix)).ok().map(Box::new)
    }

    fn new(elements: sgp4::Elements) -> Result<Self, String> {
        let constants = sgp4::Constants::from_elements_afspc_compatibility_mode(&elements);
        let tle = Self {
            epoch: elements.datetime.and_utc().timestamp_micros() as f64 / 1e6,
            constants: constants.map_err(|error| error.to_string())?,
            lifetime: f64::MIN..f64::MAX,
        };
        // The time for which SGP4 gives no orbit is far longer than the life before it, so these steps cannot miss it.
        let end = |first: f64| {
            let spans = core::iter::successors(Some(first), |span| Some(span * 1.25));
            let mut spans = spans.take_while(|span| span.abs() < calendar::ERA.end() - calendar::ERA.start());
            spans.find(|span| tle.state(tle.epoch + span).is_none()).unwrap_or(first * f64::MAX)
        };
        Ok(Self { lifetime: end(-60.0)..end(60.0), ..tle })
    }

    /// Position and velocity in the TEME frame, unless it has come down.
    pub fn state(&self, utc: f64) -> Option<(DVec3, DVec3)> {
        let since = Some(utc - self.epoch).filter(|since| self.lifetime.contains(since))?;
        let state = self.constants.propagate(sgp4::MinutesSinceEpoch(since / 60.0)).ok()?;
        // The crate uses the platform's own sines. Rounding to millimetres hides their last bits.
        let metres = |kilometres| (DVec3::from(kilometres) * 1e6).round() / 1e3;
        Some((metres(state.position), metres(state.velocity))).filter(|state| is_in_flight(state.0))
    }
}

fn columns(table: &[(usize, Range<usize>)], line: usize) -> impl Iterator<Item = usize> {
    table.iter().filter(move |entry| entry.0 == line).flat_map(|entry| entry.1.clone())
}

fn checksum(line: &[u8]) -> u8 {
    let value =
        |&byte: &u8| if byte.is_ascii_digit() { u32::from(byte - b'0') } else { u32::from(byte == b'-') };
    b'0' + (line.iter().map(value).sum::<u32>() % 10) as u8
}

fn parse_tle(text: &str) -> Result<sgp4::Elements, String> {
    let text = text.replace('\u{A0}', " ");
    let lines: Vec<&[u8]> =
        text.lines().map(|line| line.trim().as_bytes()).filter(|line| !line.is_empty()).collect();
    let ([first, second] | [_, first, second]) = lines[..] else {
        return Err("a TLE is two lines of plain text, after a name if it has one".into());
    };
    let tidied = [tidy(0, first)?, tidy(1, second)?];
    if first[CATALOG_NUMBER] != second[CATALOG_NUMBER] {
        return Err("the two lines are of different satellites".into());
    }
    sgp4::Elements::from_tle(&tidied[0], &tidied[1]).map_err(|error| error.to_string())
}

/// Gives a line the strict form that the crate wants.
fn tidy(index: usize, line: &[u8]) -> Result<Vec<u8>, String> {
    let (mut tidied, number) = (BLANK[index].as_bytes().to_vec(), index + 1);
    if !line.is_ascii() || line[0] != tidied[0] || columns(&USED, index).any(|column| column >= line.len()) {
        return Err(format!(
            "line {number} must be plain text that begins with {number}, and has all of its columns"
        ));
    }
    if line
        .get(tidied.len())
        .is_some_and(|&given| given.is_ascii_digit() && given != checksum(&line[..tidied.len()]))
    {
        return Err(format!(
            "line {number} fails its checksum; if you have edited it, remove its last digit"
        ));
    }
    for column in columns(&USED, index) {
        let is_zero = line[column] == b' ' && columns(&DIGITS, index).any(|digit| digit == column);
        tidied[column] = if is_zero { b'0' } else { line[column] };
    }
    if index == 0 && tidied[DRAG_EXPONENT_SIGN] != b'-' {
        tidied[DRAG_EXPONENT_SIGN] = b'+';
    }
    tidied.push(checksum(&tidied));
    Ok(tidied)
}

/// Each value of a keyword. KVN, XML and JSON all have it after its name, and CSV under it.
fn omm_values<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let bare = |value: &'a str| value.trim().trim_matches('"').trim();
    let mut rows = text.lines().filter(|line| !line.trim().is_empty());
    if let Some(column) = rows.next().and_then(|head| head.split(',').position(|name| bare(name) == key)) {
        return rows.filter_map(|row| row.split(',').nth(column)).map(bare).collect();
    }
    let values = text.match_indices(key).filter_map(|(at, _)| {
        let rest = &text[at + key.len()..];
        let value = match text[..at].chars().next_back() {
            Some('<') if rest.starts_with([' ', '>']) => rest.split_once('>')?.1,
            Some('"') => rest.strip_prefix('"')?.trim_start().strip_prefix(':')?,
            None | Some(' ' | '\t' | '\n') => rest.trim_start().strip_prefix('=')?,
            _ => return None,
        };
        value.trim_start().split(['<', ',', '}', '[', '\n']).next().map(bare)
    });
    values.collect()
}

fn parse_omm(text: &str) -> Result<sgp4::Elements, String> {
    let value = |key| match omm_values(text, key)[..] {
        [value] => Ok(value),
        [] => Err(format!("this OMM has no {key}")),
        _ => Err("this OMM has several sets of elements".to_string()),
    };
    let number = |key| {
        let number = value(key)?.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| format!("this OMM's {key} is no number"))
    };
    if let Some(theory) =
        value("MEAN_ELEMENT_THEORY").ok().filter(|theory| !matches!(*theory, "SGP4" | "SGP/SGP4" | "TLE"))
    {
        return Err(format!("these elements are for {theory}, and not for SGP4"));
    }
    let epoch = value("EPOCH")?;
    let by_date =
        calendar::parse(epoch).and_then(|utc| DateTime::from_timestamp_micros(libm::round(utc * 1e6) as i64));
    let by_day = || NaiveDateTime::parse_from_str(epoch.trim_end_matches('Z'), "%Y-%jT%H:%M:%S%.f").ok();
    Ok(sgp4::Elements {
        datetime: by_date
            .map(|date| date.naive_utc())
            .or_else(by_day)
            .ok_or("this OMM's EPOCH is no date")?,
        drag_term: number("BSTAR")?,
        inclination: number("INCLINATION")?,
        right_ascension: number("RA_OF_ASC_NODE")?,
        eccentricity: number("ECCENTRICITY")?,
        argument_of_perigee: number("ARG_OF_PERICENTER")?,
        mean_anomaly: number("MEAN_ANOMALY")?,
        mean_motion: number("MEAN_MOTION")?,
        ..parse_tle(&BLANK.join("\n"))?
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_changed_column_matters_only_if_sgp4_uses_it(index in 0..2usize, column in 7..68usize, byte in "[ -~é]") {
            let mut lines = BLANK.map(String::from);
            lines[index].replace_range(column..=column, &byte);
            let [blank, changed] = [BLANK.join("\n"), lines.join("\n")].map(|text| parse_tle(&text).map(|it| it.datetime));
            let is_used = columns(&USED, index).any(|used| used == column);
            prop_assert!(blank.is_ok() && (is_used || !byte.is_ascii() || changed == blank));
        }

        #[test]
        fn an_omm_value_is_found_among_any_others(before in "[a-zé<>=:\" ]{0,20}", form in 0..3usize) {
            let written = ["\nBSTAR = 0.5 [1/ER]\n", "<BSTAR units=\"1/ER\">0.5</BSTAR>", "{\"BSTAR\": \"0.5\"}"][form];
            let text = format!("{before}{written}{before}");
            prop_assert_eq!(omm_values(&text, "BSTAR"), ["0.5"]);
        }
    }
}
