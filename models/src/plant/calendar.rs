//! UTC and GPS time. UTC is in Unix seconds: days of 86,400 s since 1970.

use core::ops::RangeInclusive;

use chrono::{NaiveDate, NaiveTime};

pub const DAY: f64 = 86_400.0;
/// The years 2000 to 2099.
pub const ERA: RangeInclusive<f64> = 946_684_800.0..=4_102_444_799.0;
const WEEK: f64 = 7.0 * DAY;
const GPS_EPOCH: f64 = 315_964_800.0;
const J2000: f64 = 946_728_000.0;
/// Terrestrial Time is this far ahead of GPS time.
const TT_MINUS_GPS: f64 = 51.184;
const LEAP_SECONDS_IN_2000: f64 = 13.0;
/// The instant that followed each leap second since 2000.
const LEAPS: [f64; 5] = [
    start_of_month(2006, 1),
    start_of_month(2009, 1),
    start_of_month(2012, 7),
    start_of_month(2015, 7),
    start_of_month(2017, 1),
];

const fn midnight(date: NaiveDate) -> f64 {
    date.and_time(NaiveTime::MIN).and_utc().timestamp() as f64
}

/// For dates that are fixed in the code: it panics if there is no such month.
pub const fn start_of_month(year: i32, month: u32) -> f64 {
    midnight(NaiveDate::from_ymd_opt(year, month, 1).expect("a month of the calendar"))
}

/// How far GPS time is ahead of UTC.
pub fn leap_seconds(utc: f64) -> f64 {
    LEAP_SECONDS_IN_2000 + LEAPS.iter().filter(|&&leap| leap <= utc).count() as f64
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
    days(utc + leap_seconds(utc) + TT_MINUS_GPS) / 36_525.0
}

/// Reads `2026-03-20`, with or without a time such as `T12:00:30.5`, and a zone such as `Z` or `+02:00`.
///
/// The text is split here because chrono's formats are stricter, and round the seconds to nanoseconds.
pub fn parse(text: &str) -> Option<f64> {
    let text = text.to_ascii_uppercase();
    let text = text.trim_end_matches("UTC").trim_end_matches(['Z', ' ']);
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let mut parts = date.splitn(3, '-').map(|part| part.parse::<u16>().ok());
    let date = NaiveDate::from_ymd_opt(parts.next()??.into(), parts.next()??.into(), parts.next()??.into())?;
    let (time, zone) = time.split_at(time.find(['+', '-']).unwrap_or(time.len()));
    let utc_offset = match zone.split_at_checked(1) {
        Some(("-", zone)) => -time_of_day(zone)?,
        Some((_, zone)) => time_of_day(zone)?,
        None => 0.0,
    };
    Some(midnight(date) + time_of_day(time)? - utc_offset)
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
    fn the_era_is_the_years_2000_to_2099() {
        assert_eq!(ERA, start_of_month(2000, 1)..=parse("2099-12-31T23:59:59").unwrap());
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
