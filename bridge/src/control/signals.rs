//! `get`, `set` and `watch`.

use flatbridge_engine::{Command, LEAD, Layout, Mode, View};
use flatbridge_files::text::{number, quantity, table};
use flatbridge_models::quantity::{Dimension, QuantityError, RATIO};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Period, SignalId, SignalKind, SignalSpec};
use flatbridge_runtime::realtime::link::Observation;
use serde::{Serialize, Serializer};
use serde_json::Value;
use tokio::time::MissedTickBehavior;

use super::command::{Limit, Selection};
use super::{ByName, Link, Report, Results, ShellError};

/// A signal's value. In JSON it has the signal's own type.
#[derive(Clone, Copy)]
struct SignalValue<'a>(&'a SignalSpec, f64);

impl Serialize for SignalValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json_value(self.0, self.1).serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct SignalReading<'a> {
    value: SignalValue<'a>,
    #[serde(skip)]
    reported: f64,
    /// Whether its board is not heard.
    #[serde(skip)]
    is_held: bool,
}

impl Report for ByName<SignalReading<'_>> {
    fn text(&self) -> String {
        table(self.iter().map(
            |(name, &SignalReading { value: SignalValue(spec, value), reported, is_held })| {
                let (value, reported) = (shown(spec, value), shown(spec, reported));
                let note =
                    if value == reported { String::new() } else { format!("(reported as {reported})") };
                [
                    name.into(),
                    value,
                    if is_held { "(OUT OF DATE: its board is not heard)".into() } else { note },
                ]
            },
        ))
    }
}

/// Whether the signal's board is not heard. A follower hears every other board through the lead.
fn is_held(layout: &Layout, seen: &Observation, signal: SignalId) -> bool {
    layout.remote_owner(signal).is_some_and(|board| seen.is_away(Some(board)) || seen.is_away(Some(LEAD)))
}

pub async fn get<'a>(
    layout: &'a Layout,
    link: &Link,
    selection: &Selection,
) -> Result<ByName<SignalReading<'a>>, ShellError> {
    let chosen = select(layout, &selection.patterns)?;
    let seen = link.observe().await?;
    let view = &seen.view;
    let readings = chosen.into_iter().map(|id| {
        let spec = &layout.signals[id.0];
        let value = SignalValue(spec, values(view, selection)[id.0]);
        let is_held = is_held(layout, &seen, id);
        (spec.name.clone(), SignalReading { value, reported: view.reported[id.0], is_held })
    });
    Ok(readings.collect())
}

/// In JSON it is an object with one key, the signal's name.
pub struct SignalSet<'a>(SignalValue<'a>);

impl Serialize for SignalSet<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(&self.0.0.name, self.0)])
    }
}

impl Report for SignalSet<'_> {
    fn text(&self) -> String {
        let SignalValue(spec, value) = self.0;
        format!("{} = {}", spec.name, shown(spec, value))
    }
}

pub async fn set<'a>(
    layout: &'a Layout,
    link: &Link,
    name: &str,
    typed: &str,
) -> Result<SignalSet<'a>, ShellError> {
    let (id, value) = read_setting(layout, name, typed)?;
    link.execute(Command::Set(id, value)).await?;
    Ok(SignalSet(SignalValue(&layout.signals[id.0], value)))
}

pub fn read_setting(layout: &Layout, name: &str, typed: &str) -> Result<(SignalId, f64), ShellError> {
    let id = one_signal(layout, name)?;
    let spec = &layout.signals[id.0];
    let Some(range) = &spec.settable else {
        let siblings =
            (0..layout.signals.len()).filter(|&other| layout.owner(SignalId(other)) == layout.owner(id));
        let settable = siblings.map(|other| &layout.signals[other]).filter(|other| other.settable.is_some());
        let others: Vec<&str> = settable.map(|other| other.name.as_str()).collect();
        let hint =
            if others.is_empty() { String::new() } else { format!("; these can: {}", others.join(", ")) };
        return Err(ShellError::failed(format!("`{}` is computed, and cannot be set{hint}", spec.name)));
    };
    let value = parse_value(spec, typed).map_err(ShellError::failed)?;
    if !range.contains(&value) {
        let (least, most) = (number(*range.start()), quantity(*range.end(), &spec.unit));
        return Err(ShellError::failed(format!("`{}` cannot be {typed}; use {least} to {most}", spec.name)));
    }
    Ok((id, value))
}

/// One line of `watch`.
#[derive(Serialize)]
struct WatchSample<'a> {
    time: f64,
    #[serde(flatten)]
    signals: ByName<Watched<'a>>,
    /// The signals whose board is not heard.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    out_of_date: Vec<&'a str>,
}

struct Watched<'a> {
    value: SignalValue<'a>,
    /// With `--compare`, all of [`versions`]. They then take the value's place in JSON.
    versions: Vec<(&'static str, f64)>,
}

impl Serialize for Watched<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.versions.is_empty() {
            true => self.value.serialize(serializer),
            false => serializer.collect_map(self.versions.iter().copied()),
        }
    }
}

impl Report for WatchSample<'_> {
    fn text(&self) -> String {
        let mut text = format!("{:9.3}", self.time);
        for (name, Watched { value: SignalValue(spec, value), versions }) in self.signals.iter() {
            text += &format!("  {name}={}", shown(spec, *value));
            if self.out_of_date.contains(&name) {
                text += " (OUT OF DATE)";
            }
            for (source, value) in versions.iter().skip(1) {
                text += &format!(" ({source} {})", shown(spec, *value));
            }
        }
        text
    }
}

pub async fn watch(
    layout: &Layout,
    link: &Link,
    selection: &Selection,
    rate: Period,
    limit: Limit,
    results: &Results,
) -> Result<(), ShellError> {
    let chosen = select(layout, &selection.patterns)?;
    let mut interval = tokio::time::interval(rate.times(1));
    interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let stream = async {
        for _ in 0..limit.count {
            interval.tick().await;
            let seen = link.observe().await?;
            let held = chosen.iter().filter(|&&id| is_held(layout, &seen, id));
            let (out_of_date, view) =
                (held.map(|id| layout.signals[id.0].name.as_str()).collect(), seen.view);
            let signals = chosen.iter().map(|&id| {
                let spec = &layout.signals[id.0];
                let value = SignalValue(spec, values(&view, selection)[id.0]);
                let versions =
                    if selection.compares { versions(layout, &view, id).collect() } else { Vec::new() };
                (spec.name.clone(), Watched { value, versions })
            });
            let sample = WatchSample { time: view.now.seconds(), signals: signals.collect(), out_of_date };
            results.send(Ok(sample.reply())).await.ok();
        }
        Ok(())
    };
    limit.bound(stream).await
}

/// A signal's true value, then its reported one, and those of the real unit and its twin if they have any.
fn versions(layout: &Layout, view: &View, id: SignalId) -> impl Iterator<Item = (&'static str, f64)> + use<> {
    let owner = layout.owner(id).map(|unit| (&layout.units[unit], view.units[unit].mode));
    let real = view.observed[id.0].filter(|_| owner.is_some_and(|owner| owner.1.is_real()));
    let model = owner.filter(|owner| owner.1 == Mode::Shadow).and_then(|(unit, _)| {
        let twin = &layout.units[unit.real.as_ref()?.twin];
        Some(view.truth[twin.wiring.first_signal.0 + id.0 - unit.wiring.first_signal.0])
    });
    let all = [
        ("truth", Some(view.truth[id.0])),
        ("reported", Some(view.reported[id.0])),
        ("real", real),
        ("model", model),
    ];
    all.into_iter().filter_map(|(source, value)| Some((source, value?)))
}

fn values<'a>(view: &'a View, selection: &Selection) -> &'a [f64] {
    if selection.reported { &view.reported } else { &view.truth }
}

pub fn one_signal(layout: &Layout, name: &str) -> Result<SignalId, ShellError> {
    layout.find_signal(name).ok_or_else(|| match select(layout, &[name.into()]) {
        Ok(found) => {
            ShellError::failed(format!("name one signal, such as `{}`", layout.signals[found[0].0].name))
        }
        Err(error) => error,
    })
}

/// The signals that `patterns` name, in the order named. Each pattern must match something.
pub fn select(layout: &Layout, patterns: &[String]) -> Result<Vec<SignalId>, ShellError> {
    let mut chosen = layout
        .select(patterns)
        .map_err(|error| ShellError::failed(format!("{}; {}", error.cause(), error.fix())))?;
    chosen.retain(|&signal| layout.is_current(signal));
    if chosen.is_empty() && !patterns.is_empty() {
        let lead = layout.board_name(LEAD);
        return Err(ShellError::failed(format!(
            "that is on another board; the shell of `{lead}` reaches every board"
        )));
    }
    Ok(chosen)
}

fn json_value(spec: &SignalSpec, value: f64) -> Value {
    match &spec.kind {
        SignalKind::Bool => (value != 0.0).into(),
        SignalKind::Integer => (value as i64).into(),
        SignalKind::Choice(words) => {
            words.get(value as usize).map_or(value.into(), |word| word.as_str().into())
        }
        _ => value.into(),
    }
}

pub fn shown(spec: &SignalSpec, value: f64) -> String {
    match json_value(spec, value) {
        _ if spec.kind == SignalKind::Real => match spec.labels.iter().find(|label| label.1 == value) {
            Some((label, _)) => format!("{} ({label})", quantity(value, &spec.unit)),
            None => quantity(value, &spec.unit),
        },
        Value::String(word) => word,
        other => other.to_string(),
    }
}

/// Why what was typed is no value of a signal.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("`{typed}` is not true or false, as `{signal}` is")]
    NotBoolean { signal: String, typed: String },
    #[error("`{typed}` is not a whole number, as `{signal}` is")]
    NotInteger { signal: String, typed: String },
    #[error("`{signal}` cannot be `{typed}`; {advice}")]
    UnknownWord { signal: String, typed: String, advice: String },
    #[error("{}; {}", .0.cause, .0.fix)]
    NotAQuantity(QuantityError),
}

pub fn parse_value(spec: &SignalSpec, typed: &str) -> Result<f64, ValueError> {
    let word = typed.to_lowercase();
    if let Some(label) = spec.labels.iter().find(|label| label.0.to_lowercase() == word) {
        return Ok(label.1);
    }
    match &spec.kind {
        SignalKind::Bool if ["true", "on", "1"].contains(&word.as_str()) => Ok(1.0),
        SignalKind::Bool if ["false", "off", "0"].contains(&word.as_str()) => Ok(0.0),
        SignalKind::Bool => Err(ValueError::NotBoolean { signal: spec.name.clone(), typed: typed.into() }),
        SignalKind::Integer => word
            .parse::<u32>()
            .map(f64::from)
            .map_err(|_| ValueError::NotInteger { signal: spec.name.clone(), typed: typed.into() }),
        SignalKind::Choice(words) => match words.iter().position(|known| known.eq_ignore_ascii_case(typed)) {
            Some(index) => Ok(index as f64),
            None => Err(ValueError::UnknownWord {
                signal: spec.name.clone(),
                typed: typed.into(),
                advice: advice(typed, words.iter().map(String::as_str)),
            }),
        },
        _ => match Dimension::of_symbol(&spec.unit) {
            Some(dimension) => dimension.parse(typed),
            // A unit of measure that only a device file knows, such as dBm.
            None => RATIO.parse(typed.strip_suffix(&spec.unit).unwrap_or(typed)),
        }
        .map_err(|error| match spec.labels.as_slice() {
            [] => ValueError::NotAQuantity(error),
            labels => ValueError::NotAQuantity(QuantityError {
                fix: advice(typed, labels.iter().map(|label| &*label.0)),
                ..error
            }),
        }),
    }
}
