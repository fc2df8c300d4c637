//! Reading what follows `wait`, `expect`, `always` and `never`. docs/scenarios.md has the grammar.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{BoardId, Layout};
use flatbridge_runtime::realtime::probe::{Bound, CheckKind, Evidence, Operand, Probe, Test};

use super::ShellError;
use super::frame_condition::read_frames;
use super::signal_condition::read_signals;
use super::words::{Words, parse_duration};

pub const IS_EQUAL: [bool; 3] = [false, true, false];
/// Each operator, and whether it holds below, at and above the value.
const OPERATORS: [(&str, [bool; 3]); 7] = [
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("!=", [true, false, true]),
    ("==", IS_EQUAL),
    ("<", [true, false, false]),
    (">", [false, false, true]),
    ("=", IS_EQUAL),
];
const SPANS: [&str; 3] = ["within", "for", "every"];

pub fn split_comparison(text: &str) -> Option<(&str, [bool; 3], &str)> {
    OPERATORS.into_iter().find_map(|(symbol, holds_if)| {
        text.split_once(symbol).map(|(name, value)| (name.trim(), holds_if, value.trim()))
    })
}

pub fn compile(layout: &Arc<Layout>, kind: CheckKind, text: &str) -> Result<Probe, ShellError> {
    let ticks = |span: Duration| {
        let whole = layout.tick.cycles_in(span);
        whole.saturating_add((layout.tick.times(whole) + Duration::from_nanos(1) < span).into())
    };
    let mut probe = Probe {
        id: 0,
        layout: layout.clone(),
        kind,
        test: Test::None,
        span: None,
        hold: 0,
        drives: false,
        boards: Vec::new(),
        evidence: Evidence::default(),
    };
    if kind == CheckKind::Wait {
        return Ok(Probe { span: Some(ticks(parse_duration(text).map_err(ShellError::usage)?)), ..probe });
    }
    let mut words = Words::split(text);
    let [within, lasting, every] = take_spans(&mut words)?.map(|span| span.map(ticks));
    let is_of_frames = words.0.first().is_some_and(|word| word.eq_ignore_ascii_case("frame"));
    let mistake = match kind {
        _ if words.0.is_empty() => {
            Some("give a condition, like `wheel_x.speed > 100 rpm` or `frame wheel_x in`")
        }
        _ if every.is_some() && !(kind == CheckKind::Always && is_of_frames) => {
            Some("`every` goes with `always frame`")
        }
        CheckKind::Expect if is_of_frames && within.is_none() => {
            Some("say how long to wait for that frame, like `within 1 s`")
        }
        CheckKind::Expect if is_of_frames && lasting.is_some() => {
            Some("a frame does not last; use `always frame ... every TIME for TIME`")
        }
        CheckKind::Always | CheckKind::Never if within.is_some() => {
            Some("`within` goes with `expect`; use `for TIME` to end this check")
        }
        CheckKind::Always | CheckKind::Never if lasting == Some(0) => {
            Some("this check would have no time to judge; give `for` a longer time, or use `expect`")
        }
        _ => None,
    };
    if let Some(cause) = mistake {
        return Err(ShellError::usage(cause));
    }
    (probe.span, probe.hold) = if kind == CheckKind::Expect {
        (Some(within.unwrap_or(0)), lasting.unwrap_or(0))
    } else {
        (lasting, 0)
    };
    probe.test = if is_of_frames {
        Test::Frames(read_frames(layout, kind, Words(words.0.split_off(1)), every)?)
    } else {
        read_signals(layout, kind, &words.0.join(" "))?
    };
    probe.boards = remote_boards(layout, &probe.test);
    Ok(probe)
}

fn remote_boards(layout: &Layout, test: &Test) -> Vec<BoardId> {
    match test {
        Test::None => Vec::new(),
        Test::Frames(test) => layout.ports[test.port].remote.into_iter().collect(),
        Test::Signals(condition, _) => {
            let operands =
                condition.comparisons().into_iter().flat_map(|it| it.right.iter().chain([&it.left]));
            operands.flat_map(Operand::signals).filter_map(|signal| layout.remote_owner(signal)).collect()
        }
    }
}

/// Takes `within TIME`, `for TIME` and `every TIME` off the end. `within=TIME` will do too.
fn take_spans(words: &mut Words) -> Result<[Option<Duration>; 3], ShellError> {
    let mut spans = [None; 3];
    let keyword = |word: &String| {
        SPANS.iter().position(|span| word.split('=').next().is_some_and(|key| key.eq_ignore_ascii_case(span)))
    };
    while let Some((place, which)) =
        words.0.iter().enumerate().rev().find_map(|(place, word)| Some((place, keyword(word)?)))
    {
        let phrase = words.0.split_off(place).join(" ");
        let span = parse_duration(phrase[SPANS[which].len()..].trim_start_matches([' ', '=']))
            .map_err(ShellError::usage)?;
        if spans[which].replace(span).is_some() {
            return Err(ShellError::usage(format!("`{}` is given twice", SPANS[which])));
        }
    }
    Ok(spans)
}

/// The unit of measure after the last number in `text`, or an empty string.
pub fn unit_of(text: &str) -> &str {
    let starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    let is_after_number = |&start: &usize| {
        text[..start].rsplit([' ', '±']).next().is_some_and(|word| word.parse::<f64>().is_ok())
    };
    starts.rev().find(is_after_number).map_or("", |start| text[start..].trim())
}

/// Reads `VALUE` or `VALUE +- TOLERANCE`.
pub fn read_bound(
    holds_if: [bool; 3],
    typed: &str,
    read: impl Fn(&str) -> Result<f64, ShellError>,
) -> Result<Bound, ShellError> {
    let split = ["+/-", "+-", "±"].into_iter().find_map(|sign| typed.split_once(sign));
    let (value, tolerance) =
        split.map_or((typed, None), |(value, tolerance)| (value.trim(), Some(tolerance.trim())));
    // In `100 +- 5 rpm` the unit goes for both, and so it does in `100 rpm +- 5`.
    let unit =
        tolerance.into_iter().chain([value]).map(unit_of).find(|unit| !unit.is_empty()).unwrap_or_default();
    let is_bare = |text: &str| split.is_some() && text.parse::<f64>().is_ok();
    let with_unit = |text: &str| read(&if is_bare(text) { format!("{text} {unit}") } else { text.into() });
    // A tolerance is a difference, so the offset between kelvins and degrees Celsius must be taken out of it.
    let zero = if unit.eq_ignore_ascii_case("K") { with_unit("0").unwrap_or(0.0) } else { 0.0 };
    let tolerance = tolerance.map(|text| with_unit(text).map(|value| (value - zero).abs())).transpose()?;
    Ok(Bound { holds_if, value: with_unit(value)?, tolerance: tolerance.unwrap_or(0.0) })
}

/// The name in `|NAME|` or `abs(NAME)`.
pub fn inside_bars(text: &str) -> Option<&str> {
    let inner = text.strip_prefix('|').and_then(|name| name.strip_suffix('|'));
    inner.or_else(|| text.strip_prefix("abs(")?.strip_suffix(')')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Bench;
    use flatbridge_files::Source;

    fn layout() -> Arc<Layout> {
        let source = Source::new("bench.toml", include_str!("../../../config/cubesat.toml"));
        Bench::parse(&source, &Default::default(), &flatbridge_models::Registry::built_in())
            .unwrap()
            .engine
            .layout()
            .clone()
    }

    fn comparisons(text: &str) -> Vec<(String, usize, f64, f64)> {
        let Test::Signals(condition, _) = compile(&layout(), CheckKind::Expect, text).unwrap().test else {
            panic!("not of signals")
        };
        let round = |value: f64| (value * 1e6).round() / 1e6;
        (condition.comparisons().into_iter())
            .map(|it| {
                (
                    it.left.name.clone(),
                    it.left.signals().len(),
                    round(it.bound.value),
                    round(it.bound.tolerance),
                )
            })
            .collect()
    }

    #[test]
    fn bars_take_a_vector_whole_and_a_glob_one_by_one() {
        assert_eq!(comparisons("|plant.rate|<1"), [("|plant.rate|".into(), 3, 1.0, 0.0)]);
        let wheels: Vec<_> =
            comparisons("abs(wheel_?.speed) < 1").into_iter().map(|it| (it.0, it.1)).collect();
        assert_eq!(wheels, ["x", "y", "z"].map(|axis| (format!("|wheel_{axis}.speed|"), 1)));
    }

    #[test]
    fn a_unit_goes_for_a_value_and_its_tolerance() {
        for text in ["= 600 +- 120 rpm", "== 600 rpm ± 120", "=600rpm +/- 2 rev/s"] {
            assert_eq!(
                comparisons(&format!("wheel_x.speed {text}")),
                [("wheel_x.speed".into(), 1, 62.831853, 12.566371)]
            );
        }
        assert_eq!(
            comparisons("wheel_x.temperature = 300 +- 2 K"),
            [("wheel_x.temperature".into(), 1, 26.85, 2.0)]
        );
    }

    #[test]
    fn a_span_is_rounded_up_to_ticks() {
        let probe = compile(&layout(), CheckKind::Expect, "eps.out0 within 1.5 ms for=2s").unwrap();
        assert_eq!((probe.span, probe.hold), (Some(2), 2000));
    }

    #[test]
    fn any_text_is_a_probe_or_an_error() {
        let layout = layout();
        let word = r"(frame|wheel_x|wheels|eps\.out0|\|plant.rate\||abs\(|\(|\)|or|-|reported|and|not|within|for=|every|in|damaged|[<>=!]=?|\+-|1e30|-?5|ms|K|.{0,3})";
        proptest!(crate::seeded(), |(words in prop::collection::vec(word, 0..8), kind in 0..4usize)| {
            if let Err(error) = compile(&layout, [CheckKind::Wait, CheckKind::Expect, CheckKind::Always, CheckKind::Never][kind], &words.join(" ")) {
                prop_assert!(!error.to_string().is_empty());
            }
        });
    }
}
