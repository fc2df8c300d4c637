//! `get`, `set` and `watch`.

use flatbridge_engine::{Command, Layout, Mode, View};
use flatbridge_files::text::{number, quantity, table};
use flatbridge_models::quantity::{Dimension, RATIO};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Period, SignalId, SignalKind, SignalSpec};
use serde_json::{Map, Value};
use tokio::time::MissedTickBehavior;

use super::command::{Limit, Selection};
use super::{Handle, Reply, Results, ShellError};

pub async fn get(bench: &Handle, selection: &Selection) -> Result<Reply, ShellError> {
    let chosen = select(&bench.layout, &selection.patterns)?;
    let view = bench.observe().await?.view;
    let rows = chosen.iter().map(|id| {
        let spec = &bench.layout.signals[id.0];
        let (value, reported) =
            (shown(spec, values(&view, selection)[id.0]), shown(spec, view.reported[id.0]));
        let note = if value == reported { String::new() } else { format!("(reported as {reported})") };
        [spec.name.clone(), value, note]
    });
    Ok(Reply::new(table(rows), as_json(&bench.layout, &chosen, values(&view, selection)).into()))
}

pub async fn set(bench: &Handle, name: &str, typed: &str) -> Result<Reply, ShellError> {
    let (id, value) = read_setting(&bench.layout, name, typed)?;
    let spec = &bench.layout.signals[id.0];
    bench.order(Command::Set(id, value)).await?;
    let data = Map::from_iter([(spec.name.clone(), json_value(spec, value))]);
    Ok(Reply::new(format!("{} = {}", spec.name, shown(spec, value)), data.into()))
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

pub async fn watch(
    bench: &Handle,
    selection: &Selection,
    rate: Period,
    limit: Limit,
    results: &Results,
) -> Result<(), ShellError> {
    let chosen = select(&bench.layout, &selection.patterns)?;
    let mut pace = tokio::time::interval(rate.times(1));
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let stream = async {
        for _ in 0..limit.count {
            pace.tick().await;
            let view = bench.observe().await?.view;
            let mut text = format!("{:9.3}", view.now.seconds());
            for id in &chosen {
                let spec = &bench.layout.signals[id.0];
                text += &format!("  {}={}", spec.name, shown(spec, values(&view, selection)[id.0]));
                let others = versions(&bench.layout, &view, *id).skip(1).filter(|_| selection.compares);
                text.extend(others.map(|(whose, value)| format!(" ({whose} {})", shown(spec, value))));
            }
            let mut data = Map::from_iter([("time".into(), view.now.seconds().into())]);
            data.append(&mut as_json(&bench.layout, &chosen, values(&view, selection)));
            for &id in chosen.iter().filter(|_| selection.compares) {
                let all =
                    versions(&bench.layout, &view, id).map(|(whose, value)| (whose.into(), value.into()));
                data.insert(bench.layout.signals[id.0].name.clone(), Value::Object(all.collect()));
            }
            results.send(Ok(Reply::new(text, data.into()))).await.ok();
        }
        Ok(())
    };
    limit.bound(stream).await
}

/// The truth, and each other value that a signal now has.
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
    all.into_iter().filter_map(|(whose, value)| Some((whose, value?)))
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
    layout.select(patterns).map_err(|(cause, fix)| ShellError::failed(format!("{cause}; {fix}")))
}

fn as_json(layout: &Layout, chosen: &[SignalId], values: &[f64]) -> Map<String, Value> {
    let entry =
        |id: &SignalId| (layout.signals[id.0].name.clone(), json_value(&layout.signals[id.0], values[id.0]));
    chosen.iter().map(entry).collect()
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

pub fn parse_value(spec: &SignalSpec, typed: &str) -> Result<f64, String> {
    let word = typed.to_lowercase();
    if let Some(label) = spec.labels.iter().find(|label| label.0.to_lowercase() == word) {
        return Ok(label.1);
    }
    match &spec.kind {
        SignalKind::Bool if ["true", "on", "1"].contains(&word.as_str()) => Ok(1.0),
        SignalKind::Bool if ["false", "off", "0"].contains(&word.as_str()) => Ok(0.0),
        SignalKind::Bool => Err(format!("`{typed}` is not true or false, as `{}` is", spec.name)),
        SignalKind::Integer => word
            .parse::<u32>()
            .map(f64::from)
            .map_err(|_| format!("`{typed}` is not a whole number, as `{}` is", spec.name)),
        SignalKind::Choice(words) => match words.iter().position(|known| known.eq_ignore_ascii_case(typed)) {
            Some(index) => Ok(index as f64),
            None => Err(format!(
                "`{}` cannot be `{typed}`; {}",
                spec.name,
                advice(typed, words.iter().map(String::as_str))
            )),
        },
        _ => match Dimension::of_symbol(&spec.unit) {
            Some(dimension) => dimension.parse(typed),
            // A unit of a device file's own, such as dBm.
            None => RATIO.parse(typed.strip_suffix(&spec.unit).unwrap_or(typed)),
        }
        .map_err(|error| match spec.labels.as_slice() {
            [] => format!("{}; {}", error.cause, error.fix),
            labels => format!("{}; {}", error.cause, advice(typed, labels.iter().map(|label| &*label.0))),
        }),
    }
}
