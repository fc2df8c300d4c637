//! UTC and GPS time. UTC is in Unix seconds: days of 86,400 s since 1970.

use core::ops::RangeInclusive;

pub const DAY: f64 = 86_400.0;
/// The years 2000 to 2099.
pub const ERA: RangeInclusive<f64> = 946_684_800.0..=4_102_444_799.0;
const WEEK: f64 = 7.0 * DAY;
const GPS_EPOCH: f64 = 315_964_800.0;
const J2000: f64 = 946_728_000.0;
/// Terrestrial Time is this far ahead of GPS time.
const TT_LEAD: f64 = 51.184;
const LEAP_SECONDS_IN_2000: f64 = 13.0;
/// The year and month that began after each leap second since.
const LEAPS: [(i64, i64); 5] = [(2006, 1), (2009, 1), (2012, 7), (2015, 7), (2017, 1)];

/// The start of a day. Years count from March here, which puts the leap day last.
pub fn midnight(year: i64, month: i64, day: i64) -> f64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    days as f64 * DAY
}

/// The year, month and day that `utc` falls in.
pub fn date(utc: f64) -> [i64; 3] {
    let guess = 1970 + (utc / (365.2425 * DAY)) as i64;
    let year = (guess - 1..=guess + 1).rfind(|&year| midnight(year, 1, 1) <= utc).unwrap_or(guess);
    let month = (1..=12).rfind(|&month| midnight(year, month, 1) <= utc).unwrap_or(1);
    [year, month, 1 + ((utc - midnight(year, month, 1)) / DAY) as i64]
}

/// How far GPS time is ahead of UTC.
pub fn leap_seconds(utc: f64) -> f64 {
    LEAP_SECONDS_IN_2000
        + LEAPS.iter().filter(|&&(year, month)| midnight(year, month, 1) <= utc).count() as f64
}

/// The week, with no rollover, and the seconds into it.
pub fn gps_time(utc: f64, leap_seconds: f64) -> (u32, f64) {
    let seconds = utc - GPS_EPOCH + leap_seconds;
    let week = libm::floor(seconds / WEEK);
    (week as u32, seconds - week * WEEK)
}

/// Days since noon on 1 January 2000.
pub fn days(utc: f64) -> f64 {
    (utc - J2000) / DAY
}

/// Julian centuries of Terrestrial Time since J2000.
pub fn centuries(utc: f64) -> f64 {
    days(utc + leap_seconds(utc) + TT_LEAD) / 36_525.0
}

/// Reads `2026-03-20`, with or without a time such as `T12:00:30.5`, and a zone such as `Z` or `+02:00`.
pub fn parse(text: &str) -> Option<f64> {
    let text = text.to_ascii_uppercase();
    let text = text.trim_end_matches("UTC").trim_end_matches(['Z', ' ']);
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let mut parts = date.split('-').map(|part| part.parse::<u16>().ok().map(i64::from));
    let (year, month, day) = (parts.next()??, parts.next()??, parts.next()??);
    let is_real_day = (1..=12).contains(&month)
        && day >= 1
        && midnight(year, month, day) < midnight(year + month / 12, month % 12 + 1, 1);
    let (time, zone) = time.split_at(time.find(['+', '-']).unwrap_or(time.len()));
    let lead = match zone.split_at_checked(1) {
        Some(("-", zone)) => -time_of_day(zone)?,
        Some((_, zone)) => time_of_day(zone)?,
        None => 0.0,
    };
    (is_real_day && parts.next().is_none()).then_some(midnight(year, month, day) + time_of_day(time)? - lead)
}

fn time_of_day(text: &str) -> Option<f64> {
    let mut parts = text.trim().splitn(3, ':');
    let (hour, minute) = (parts.next()?.parse::<u8>().ok()?, parts.next()?.parse::<u8>().ok()?);
    let second: f64 = parts.next().unwrap_or("0").parse().ok()?;
    (hour < 24 && minute < 60 && (0.0..60.0).contains(&second))
        .then(|| f64::from(hour) * 3600.0 + f64::from(minute) * 60.0 + second)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_dates_as_people_write_them() {
        for text in ["2024-02-29T12:00:00Z", "2024-02-29 12:00 utc", "2024-2-29t14:30:00.0+02:30"] {
            assert_eq!(parse(text), Some(1_709_208_000.0), "{text}");
        }
        for text in ["2023-02-29", "2024-13-01", "2024-01-01T24:00", "2024-01-01T1:1:nan", "01/02/2024", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn dates_turn_at_midnight() {
        for (text, day) in [
            ("2024-02-29T23:59:59", [2024, 2, 29]),
            ("2099-12-31T23:59:59", [2099, 12, 31]),
            ("2000-01-01", [2000, 1, 1]),
        ] {
            assert_eq!(date(parse(text).unwrap()), day);
        }
    }

    #[test]
    fn gps_weeks_rolled_over_when_they_did() {
        let utc = parse("2019-04-06T23:59:42Z").unwrap();
        assert_eq!(gps_time(utc, leap_seconds(utc)), (2048, 0.0));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_is_a_time_or_refused(text in "[0-9]{0,6}-[0-9]{0,3}-[-+0-9T:.Zé ]{0,16}") {
            prop_assert!(parse(&text).is_none_or(f64::is_finite));
        }
    }
}
