//! `swap` and `shadow`.

use std::time::Duration;

use flatbridge_engine::{Command, Layout, Mode, Reading, RealSide, UnitId, View};
use flatbridge_files::text::{duration, headed_table, hex, quantity};
use flatbridge_models::SignalKind;
use flatbridge_models::suggest::advice;
use serde_json::{Map, Value, json};

use super::signals::shown;
use super::{Handle, Reply, ShellError};

const SETTLING_POLL: Duration = Duration::from_millis(1);

pub fn find_unit<'a>(layout: &'a Layout, name: &str) -> Result<(UnitId, &'a RealSide), ShellError> {
    layout.find_unit(name).and_then(|unit| Some((unit, layout.units[unit].real.as_ref()?))).ok_or_else(|| {
        let on_a_bus = layout.units.iter().filter(|unit| unit.real.is_some()).map(|unit| unit.name.as_str());
        ShellError::failed(format!("there is no unit `{name}` on a bus; {}", advice(name, on_a_bus)))
    })
}

/// Waits for a swap to end, unless time is standing still.
async fn settled(bench: &Handle, unit: UnitId) -> Result<View, ShellError> {
    loop {
        let seen = bench.observe().await?;
        if !seen.view.units[unit].is_swapping || seen.motion.is_standing() {
            return Ok(seen.view);
        }
        tokio::time::sleep(SETTLING_POLL).await;
    }
}

pub async fn swap(bench: &Handle, name: &str, to: Mode, sync: bool) -> Result<Reply, ShellError> {
    let (unit, real) = find_unit(&bench.layout, name)?;
    let name = &bench.layout.units[unit].name;
    let _turn = bench.swaps.lock().await;
    let before = settled(bench, unit).await?;
    let from = before.units[unit].mode;
    // Stored first: a bridge that dies in mid-swap must come back silent, and not talk over the real unit.
    if to.is_real() {
        bench.store_modes(&before, Some((unit, to)))?;
    }
    let outcome = bench.order(Command::Swap { unit, to, sync }).await;
    let after = settled(bench, unit).await?;
    if outcome.is_ok() && after.units[unit].is_swapping {
        let text = format!("{name}: {} -> {}, once time moves on", from.name(), to.name());
        return Ok(Reply::new(
            text,
            json!({"unit": name, "from": from.name(), "mode": to.name(), "pending": true}),
        ));
    }
    bench.store_modes(&after, None)?;
    outcome?;

    let is_confirmed = !after.units[unit].is_unconfirmed || !(sync || from.is_real());
    if sync && !is_confirmed {
        return Err(ShellError::failed(format!(
            "`{name}` is {} now, but the real unit did not answer the commands of `sync`",
            to.name()
        )));
    }
    let mut text = format!("{name}: {} -> {}", from.name(), after.units[unit].mode.name());
    if !is_confirmed {
        text += "\nWARNING: the real unit did not answer its safe command, and may still be running.";
    }
    let differences = if to.is_real() && !from.is_real() && !sync {
        differences(&bench.layout, &before, unit)
    } else {
        Vec::new()
    };
    if to.is_real() && !from.is_real() && !sync {
        let is_known = bench.layout.units[unit].signals().any(|signal| before.observed[signal.0].is_some());
        text += &match (is_known, differences.is_empty()) {
            (false, _) => "\nThe real unit has not been heard yet, so its state may be anything.".into(),
            (true, true) => "\nWhen it was last heard, the real unit was as its model is.".into(),
            (true, false) => format!(
                "\n{}",
                headed_table(["DIFFERS", "MODEL", "REAL, AS LAST HEARD"], differences.clone())
            ),
        };
        if !is_known || !differences.is_empty() {
            text +=
                &format!("\nTo command it into the model's state, swap with: swap {name} {} sync", to.name());
        }
    }
    if from.is_real() && !to.is_real() && real.port.is_none() && real.power.is_none() {
        text += "\nThe bridge cannot switch the real unit off: take it off the bus yourself.";
    }
    let differences: Map<_, _> = differences
        .into_iter()
        .map(|[name, model, real]| (name, json!({"model": model, "real": real})))
        .collect();
    Ok(Reply::new(
        text,
        json!({"unit": name, "from": from.name(), "mode": after.units[unit].mode.name(), "differences": differences, "confirmed": is_confirmed}),
    ))
}

/// The state in which the real unit, as far as is known, is not like its model.
fn differences(layout: &Layout, view: &View, unit: UnitId) -> Vec<[String; 3]> {
    let differing = layout.units[unit].signals().filter_map(|id| {
        let (spec, model, real) = (&layout.signals[id.0], view.truth[id.0], view.observed[id.0]?);
        let differs = match spec.kind {
            SignalKind::Real => {
                spec.settable.is_some() && (model - real).abs() > 0.01 * model.abs().max(real.abs()) + 1e-9
            }
            SignalKind::Integer => false,
            _ => model != real,
        };
        differs.then(|| [spec.name.clone(), shown(spec, model), shown(spec, real)])
    });
    differing.collect()
}

pub async fn restart_shadow(bench: &Handle, name: &str) -> Result<Reply, ShellError> {
    let (unit, _) = find_unit(&bench.layout, name)?;
    if bench.observe().await?.view.units[unit].mode != Mode::Shadow {
        return Err(ShellError::failed(format!(
            "`{name}` is not being shadowed; start with: swap {name} shadow"
        )));
    }
    bench.order(Command::RestartShadow { unit }).await?;
    Ok(Reply::new("the model starts afresh from the real unit's state", json!({"unit": name})))
}

fn reading(reading: &Reading, unit: &str) -> (String, Value) {
    let text = match reading {
        Reading::Number(value) => return (quantity(*value, unit), (*value).into()),
        Reading::Absent => return ("nothing".into(), Value::Null),
        Reading::Text(start, _) => {
            start.escape_ascii().to_string() + if start.is_full() { "..." } else { "" }
        }
        Reading::Bytes(start, _) => hex(start).replace(' ', "") + if start.is_full() { "..." } else { "" },
    };
    (text.clone(), text.into())
}

pub async fn shadow_report(bench: &Handle, name: &str) -> Result<Reply, ShellError> {
    let (unit, real) = find_unit(&bench.layout, name)?;
    let report = bench.shadow_report(unit).await?;
    let (name, expected) = (&bench.layout.units[unit].name, bench.layout.units[unit].reply_delay);
    if report.frames + report.unanswered + report.unexpected == 0 {
        return Err(ShellError::failed(format!(
            "nothing of `{name}` has been compared; use `swap {name} shadow`, and let the flight computer talk to it"
        )));
    }

    let (mut rows, mut departures) = (Vec::new(), Map::new());
    for field in &report.fields {
        let Some(worst) = &field.worst else { continue };
        let ((real, real_value), (model, model_value)) =
            (reading(&worst.real, &field.unit), reading(&worst.model, &field.unit));
        let share = worst
            .difference()
            .zip(model_value.as_f64())
            .map(|(difference, model)| 100.0 * difference / model.abs())
            .filter(|share| share.is_finite());
        let size = worst.difference().map_or("-".into(), |difference| quantity(difference, &field.unit))
            + &share.map_or(String::new(), |share| format!(" ({share:+.1} %)"));
        rows.push([
            field.name.to_string(),
            real,
            model,
            size,
            format!("{} of {}", field.deviations, field.samples),
        ]);
        let entry = json!({
            "real": real_value, "model": model_value, "difference": worst.difference(), "unit": &*field.unit,
            "time": worst.at.seconds(), "count": field.deviations, "samples": field.samples,
        });
        departures.insert(field.name.to_string(), entry);
    }
    for (key, count, real, model) in [
        ("unanswered", report.unanswered, "silence", "a reply"),
        ("unexpected", report.unexpected, "a reply", "silence"),
    ] {
        if count > 0 {
            rows.push([key.into(), real.into(), model.into(), "-".into(), count.to_string()]);
            departures.insert(key.into(), json!({"count": count}));
        }
    }
    // Only the reply that is nearest to the model counts, so that a hiccup of the host is not held against the unit.
    let nearest = report.latency.map(|(least, most)| expected.clamp(least, most));
    if let Some(nearest) = nearest.filter(|nearest| nearest.abs_diff(expected) > real.tolerances.latency) {
        let difference = nearest.as_secs_f64() - expected.as_secs_f64();
        rows.push([
            "reply_delay".into(),
            duration(nearest),
            duration(expected),
            quantity(difference, "s"),
            "all".into(),
        ]);
        departures.insert("reply_delay".into(), json!({"real": nearest.as_secs_f64(), "model": expected.as_secs_f64(), "difference": difference, "unit": "s"}));
    }

    let timing = report
        .latency
        .map(|(least, most)| format!("; replies took {} to {}", duration(least), duration(most)));
    let verdict = match rows.is_empty() {
        true => "The real unit does not depart from its model.".into(),
        false => headed_table(["FIELD", "REAL", "MODEL", "LARGEST DIFFERENCE", "HOW OFTEN"], rows),
    };
    let text = format!(
        "{name}: {} frames compared since {:.1} s{}\n{verdict}",
        report.frames,
        report.since.seconds(),
        timing.unwrap_or_default()
    );
    Ok(Reply::new(
        text,
        json!({"unit": name, "frames": report.frames, "matches": departures.is_empty(), "departures": departures}),
    ))
}
