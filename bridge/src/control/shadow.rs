//! `shadow report` and `shadow reset`.

use std::time::Duration;

use flatbridge_engine::{Command, Engine, Layout, Mode, Reading, RealSide, ShadowReport, UnitId, UnitLayout};
use flatbridge_files::text::{duration, headed_table, hex, quantity};
use flatbridge_record::{EventNote, SHADOW_DEPARTS, SHADOW_FIELDS, SHADOW_MATCHES};
use serde::Serialize;

use super::swap::find_unit;
use super::{ByName, Link, Report, ShellError};

#[derive(Serialize)]
pub struct ShadowReset {
    unit: String,
}

impl Report for ShadowReset {
    fn text(&self) -> String {
        "the model starts afresh from the real unit's state".into()
    }
}

pub async fn reset(layout: &Layout, link: &Link, name: &str) -> Result<ShadowReset, ShellError> {
    let (unit, _) = find_unit(layout, name)?;
    if link.observe().await?.view.units[unit].mode != Mode::Shadow {
        return Err(ShellError::failed(format!(
            "`{name}` is not being shadowed; start with: swap {name} shadow"
        )));
    }
    link.execute(Command::RestartShadow { unit }).await?;
    Ok(ShadowReset { unit: name.into() })
}

#[derive(Serialize)]
pub struct Comparison {
    unit: String,
    frames: u64,
    matches: bool,
    departures: ByName<Departure>,
    #[serde(skip)]
    since: f64,
    /// The real unit's fastest and slowest reply.
    #[serde(skip)]
    latency: Option<(Duration, Duration)>,
}

/// One way in which the real unit is not like its model.
#[derive(Serialize)]
#[serde(untagged)]
enum Departure {
    /// The worst sample of a decoded field.
    Field {
        real: Sample,
        model: Sample,
        difference: Option<f64>,
        unit: String,
        time: f64,
        count: u64,
        samples: u64,
    },
    /// Only the model replied.
    Unanswered {
        count: u64,
    },
    /// Only the real unit replied.
    Unexpected {
        count: u64,
    },
    /// Unprompted frames that differ in number.
    Stream {
        real: u64,
        model: u64,
        count: u64,
    },
    Damaged {
        count: u64,
    },
    /// Not a difference, but a part about which nothing is known.
    Uncompared {
        count: u64,
    },
    ReplyDelay {
        real: f64,
        model: f64,
        difference: f64,
        unit: &'static str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Sample {
    Number(f64),
    Text(String),
    Absent,
}

impl Sample {
    fn of(reading: &Reading) -> Self {
        let ellipsis = |is_cut| if is_cut { "..." } else { "" };
        match reading {
            Reading::Number(value) => Self::Number(*value),
            Reading::Absent => Self::Absent,
            Reading::Text(start, _) => {
                Self::Text(start.escape_ascii().to_string() + ellipsis(start.is_full()))
            }
            Reading::Bytes(start, _) => Self::Text(hex(start).replace(' ', "") + ellipsis(start.is_full())),
        }
    }

    fn text(&self, unit: &str) -> String {
        match self {
            Self::Number(value) => quantity(*value, unit),
            Self::Text(text) => text.clone(),
            Self::Absent => "nothing".into(),
        }
    }
}

impl Departure {
    fn row(&self, name: &str) -> [String; 5] {
        let [real, model, difference, how_often] = match self {
            Self::Field { real, model, difference, unit, count, samples, .. } => {
                let mut size = difference.map_or("-".into(), |difference| quantity(difference, unit));
                if let (Some(difference), Sample::Number(model)) = (difference, model) {
                    let percent = 100.0 * difference / model.abs();
                    if percent.is_finite() && model.is_finite() {
                        size += &format!(" ({percent:+.1} %)");
                    }
                }
                [real.text(unit), model.text(unit), size, format!("{count} of {samples}")]
            }
            Self::Unanswered { count } => ["silence", "a reply", "-", &count.to_string()].map(String::from),
            Self::Unexpected { count } => ["a reply", "silence", "-", &count.to_string()].map(String::from),
            Self::Stream { real, model, count } => {
                [format!("{real} frames"), format!("{model} frames"), "-".into(), count.to_string()]
            }
            Self::Damaged { count } => {
                ["a bad frame", "a good one", "-", &count.to_string()].map(String::from)
            }
            Self::Uncompared { count } => {
                ["past the limits", "-", "not known", &count.to_string()].map(String::from)
            }
            Self::ReplyDelay { real, model, difference, unit } => {
                let [real, model] = [real, model].map(|&seconds| duration(Duration::from_secs_f64(seconds)));
                [real, model, quantity(*difference, unit), "all".into()]
            }
        };
        [name.into(), real, model, difference, how_often]
    }
}

impl Report for Comparison {
    fn text(&self) -> String {
        let latency = self.latency.map_or(String::new(), |(least, most)| {
            format!("; replies took {} to {}", duration(least), duration(most))
        });
        let verdict = if self.matches {
            "The real unit does not depart from its model.".into()
        } else {
            let rows = self.departures.iter().map(|(name, departure)| departure.row(name));
            headed_table(["FIELD", "REAL", "MODEL", "LARGEST DIFFERENCE", "HOW OFTEN"], rows)
        };
        format!(
            "{}: {} frames compared since {:.1} s{latency}\n{verdict}",
            self.unit, self.frames, self.since
        )
    }
}

pub async fn report(layout: &Layout, link: &Link, name: &str) -> Result<Comparison, ShellError> {
    let (unit, _) = find_unit(layout, name)?;
    judge(layout, name, &*link.shadow_report(unit).await?)
}

/// The last word on each unit that has been compared, for the recording.
pub fn verdicts(engine: &Engine) -> Vec<EventNote> {
    let layout = engine.layout();
    let verdict = |(unit, plan): (UnitId, &UnitLayout)| {
        let comparison = judge(layout, &plan.name, engine.shadow_report(unit)).ok()?;
        let kind = if comparison.matches { SHADOW_MATCHES } else { SHADOW_DEPARTS };
        let fields: Vec<_> =
            engine.shadow_report(unit).fields.iter().map(|field| field.name.as_str()).collect();
        let (tolerances, signals) =
            (&plan.real.as_ref()?.tolerances, plan.signals().map(|it| &layout.signals[it.0]));
        let absolute = signals.zip(&tolerances.absolute).filter(|(_, size)| **size > 0.0);
        let absolute: String = absolute
            .map(|(signal, &size)| format!(", {} {}", signal.name, quantity(size, &signal.unit)))
            .collect();
        let (relative, time) = (quantity(100.0 * tolerances.relative, "%"), duration(tolerances.time));
        let (verdict, fields) = (comparison.text(), fields.join(" "));
        let text = format!(
            "{verdict}\nTolerance: {relative} of each peak, {time} out of step{absolute}\n{SHADOW_FIELDS}{fields}"
        );
        Some(EventNote { kind: kind.into(), text })
    };
    layout.units.entries().filter(|(_, plan)| plan.real.is_some()).filter_map(verdict).collect()
}

pub fn judge(layout: &Layout, name: &str, report: &ShadowReport) -> Result<Comparison, ShellError> {
    let (unit, real) = find_unit(layout, name)?;
    let name = &layout.units[unit].name;
    let mut departures = departures(report, layout.units[unit].reply_delay, real.tolerances.latency);
    departures.extend(stream_departures(report, real));
    if departures.is_empty() && report.fields.is_empty() {
        return Err(ShellError::failed(format!(
            "nothing of `{name}` has been compared; use `swap {name} shadow`, and let the flight computer talk to it"
        )));
    }
    Ok(Comparison {
        unit: name.clone(),
        frames: report.frames,
        matches: departures.is_empty(),
        departures: ByName(departures),
        since: report.since.seconds(),
        latency: report.latency,
    })
}

fn departures(report: &ShadowReport, reply_delay: Duration, tolerance: Duration) -> Vec<(String, Departure)> {
    let mut departures = Vec::new();
    for field in &report.fields {
        let Some(worst) = &field.worst else { continue };
        let departure = Departure::Field {
            real: Sample::of(&worst.real),
            model: Sample::of(&worst.model),
            difference: worst.difference(),
            unit: field.unit.to_string(),
            time: worst.at.seconds(),
            count: field.deviations,
            samples: field.samples,
        };
        departures.push((field.name.to_string(), departure));
    }
    if report.unanswered > 0 {
        departures.push(("unanswered".into(), Departure::Unanswered { count: report.unanswered }));
    }
    if report.unexpected > 0 {
        departures.push(("unexpected".into(), Departure::Unexpected { count: report.unexpected }));
    }
    // A start in mid-frame explains one bad frame, but not a unit that has sent nothing else.
    let is_all_damaged = report.frames == 0 && report.damaged_at_first > 1;
    if let count @ 1.. = if is_all_damaged { report.damaged_at_first } else { report.damaged } {
        departures.push(("damaged".into(), Departure::Damaged { count }));
    }
    if report.uncompared > 0 {
        departures.push(("uncompared".into(), Departure::Uncompared { count: report.uncompared }));
    }
    // Only the reply nearest to the model's delay counts, so that a stall of this machine is not blamed on the unit.
    let nearest = report.latency.map(|(least, most)| reply_delay.clamp(least, most));
    if let Some(nearest) = nearest.filter(|nearest| nearest.abs_diff(reply_delay) > tolerance) {
        let (real, model) = (nearest.as_secs_f64(), reply_delay.as_secs_f64());
        departures.push((
            "reply_delay".into(),
            Departure::ReplyDelay { real, model, difference: real - model, unit: "s" },
        ));
    }
    departures
}

/// The two streams are out of step by up to a frame of each kind, and by whatever is still on its way.
fn stream_departures(report: &ShadowReport, real: &RealSide) -> impl Iterator<Item = (String, Departure)> {
    let stream = report.stream;
    let span = (stream.last_at - stream.first_at).as_secs_f64();
    let rate = if span > 0.0 { (stream.by_model - 1) as f64 / span } else { 0.0 };
    let frames_in = |time: Duration| stream.kinds + (rate * time.as_secs_f64()).ceil() as u64;
    let allowed = frames_in(real.tolerances.time) + (real.tolerances.rate * stream.by_model as f64) as u64;
    let sent = stream.matched + stream.unmatched;
    // The real unit's first frame of each kind may have come before the twin's.
    let foreign = stream.unmatched.saturating_sub(frames_in(real.tolerances.time));
    let missing = (stream.by_model + foreign).saturating_sub(sent);
    let gap = stream.longest_gap;
    let found = [
        (gap > frames_in(real.tolerances.time + real.reply_timeout), "silence", 0, gap, gap),
        (missing > allowed, "missing", sent - foreign, stream.by_model, missing),
        (
            foreign > 0 || sent > stream.by_model + allowed,
            "surplus",
            sent,
            stream.by_model,
            foreign.max(sent.saturating_sub(stream.by_model)),
        ),
    ];
    let departing = found.into_iter().filter(|row| row.0);
    departing.map(|(_, name, real, model, count)| (name.into(), Departure::Stream { real, model, count }))
}
