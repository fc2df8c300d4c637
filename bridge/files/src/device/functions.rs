//! The functions that an expression can call.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use flatbridge_models::suggest::advice;

use super::expression::{Binary, Expression, Leaf, Unary, two};
use super::scanner::{Parsed, parse_error};

const UNARY_FUNCTIONS: [(&str, Unary); 25] = [
    ("abs", f64::abs),
    ("sign", |a| f64::from(a > 0.0) - f64::from(a < 0.0)),
    ("round", libm::round),
    ("floor", libm::floor),
    ("ceil", libm::ceil),
    ("trunc", libm::trunc),
    ("sqrt", libm::sqrt),
    ("exp", libm::exp),
    ("ln", libm::log),
    ("log10", libm::log10),
    ("sin", libm::sin),
    ("cos", libm::cos),
    ("tan", libm::tan),
    ("asin", libm::asin),
    ("acos", libm::acos),
    ("atan", libm::atan),
    ("bcd", |number| to_bcd(libm::round(number) as u64) as f64),
    ("from_bcd", |digits| from_bcd(digits as u64) as f64),
    ("year", |utc| part_of(utc, |it| it.year() as u32)),
    ("month", |utc| part_of(utc, Datelike::month)),
    ("day", |utc| part_of(utc, Datelike::day)),
    ("weekday", |utc| part_of(utc, |it| it.weekday().number_from_monday())),
    ("hour", |utc| part_of(utc, Timelike::hour)),
    ("minute", |utc| part_of(utc, Timelike::minute)),
    ("second", |utc| part_of(utc, Timelike::second)),
];
const BINARY_FUNCTIONS: [(&str, Binary); 5] = [
    ("min", libm::fmin),
    ("max", libm::fmax),
    ("hypot", libm::hypot),
    ("pow", libm::pow),
    ("atan2", libm::atan2),
];
const OTHER_FUNCTIONS: [&str; 5] = ["clamp", "pick", "interpolate", "date", "reported"];

pub fn call(name: &str, mut parts: Vec<Expression>) -> Parsed<Expression> {
    let (name, count) = (&*name.to_lowercase(), parts.len());
    let unary = UNARY_FUNCTIONS.iter().find(|known| known.0 == name).map(|known| known.1);
    let binary = BINARY_FUNCTIONS.iter().find(|known| known.0 == name).map(|known| known.1);
    Ok(match (name, unary, binary, count) {
        (_, Some(function), _, 1) => Expression::One(function, parts.remove(0).into()).folded(),
        (_, _, Some(function), 2) | ("min" | "max" | "hypot", _, Some(function), 3..) => {
            let first = parts.remove(0);
            parts.into_iter().fold(first, |a, b| two(function, a, b))
        }
        ("clamp", .., 3) => {
            let raised = two(libm::fmax, parts.remove(0), parts.remove(0));
            two(libm::fmin, raised, parts.remove(0))
        }
        ("date", .., 3 | 6) => date(parts),
        ("reported", .., 1) => match parts[0] {
            Expression::Leaf(Leaf::Signal(signal)) => Expression::Leaf(Leaf::Reported(signal)),
            _ => return parse_error("`reported` takes one of the device's signals", "give only its name"),
        },
        ("pick", .., 2..) => Expression::Pick(parts).folded(),
        ("interpolate", .., 5..) if count % 2 == 1 => Expression::Interpolate(parts).folded(),
        _ if unary.is_some() || binary.is_some() || OTHER_FUNCTIONS.contains(&name) => {
            return parse_error(
                format!("`{name}` cannot take {count} values"),
                "see the manual's list of functions",
            );
        }
        _ => {
            let known = UNARY_FUNCTIONS
                .iter()
                .map(|known| known.0)
                .chain(BINARY_FUNCTIONS.iter().map(|known| known.0));
            let fix = advice(name, known.chain(OTHER_FUNCTIONS));
            return parse_error(format!("there is no function `{name}`"), fix);
        }
    })
}

/// The last 16 decimal digits of `number`, one in each four bits.
pub fn to_bcd(number: u64) -> u64 {
    (0..16).map(|digit| (number / 10u64.pow(digit) % 10) << (4 * digit)).sum()
}

pub fn from_bcd(digits: u64) -> u64 {
    (0..16).map(|digit| (digits >> (4 * digit) & 15) * 10u64.pow(digit)).sum()
}

/// One part of the date that is `utc` seconds after the start of 1970.
fn part_of(utc: f64, part: fn(&NaiveDateTime) -> u32) -> f64 {
    let date = DateTime::from_timestamp(libm::floor(utc) as i64, 0).filter(|_| utc.is_finite());
    date.map_or(f64::NAN, |date| part(&date.naive_utc()).into())
}

/// The seconds since 1970 of a year, month and day, with or without a time. A part that is too large carries over.
fn date(mut parts: Vec<Expression>) -> Expression {
    let start_of_month = |year: f64, month: f64| {
        let months = (12.0 * year + month - 1.0) as i32;
        let first = NaiveDate::from_ymd_opt(months.div_euclid(12), months.rem_euclid(12) as u32 + 1, 1);
        first.map_or(f64::NAN, |first| first.and_time(NaiveTime::MIN).and_utc().timestamp() as f64)
    };
    let steps: [Binary; 5] = [
        start_of_month,
        |utc, day| utc + (day - 1.0) * 86_400.0,
        |utc, hour| utc + hour * 3600.0,
        |utc, minute| utc + minute * 60.0,
        |utc, second| utc + second,
    ];
    let year = parts.remove(0);
    parts.into_iter().zip(steps).fold(year, |sum, (part, step)| two(step, sum, part))
}
