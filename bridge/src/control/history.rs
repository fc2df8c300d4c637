//! `history`.

use std::time::Duration;

use flatbridge_engine::Layout;
use flatbridge_files::text::{headed_table, number};
use flatbridge_models::{SignalId, Time};
use flatbridge_record::export::plot::Trace;
use flatbridge_runtime::realtime::history::{Reading, Row};
use serde::Serialize;

use super::signals::select;
use super::{BenchInfo, ByName, Link, Report, ShellError};

const MAX_SIGNALS: usize = 64;

#[derive(Serialize)]
pub struct HistoryReport {
    /// When this changes, earlier rows are no longer the bench's past.
    restores: u64,
    time: Vec<f64>,
    signals: ByName<Trace>,
}

impl Report for HistoryReport {
    fn text(&self) -> String {
        let Some((first, last)) = self.time.first().zip(self.time.last()) else {
            return "no time has passed".into();
        };
        let rows = self.signals.iter().map(|(name, trace)| {
            let (least, most) = trace.range();
            let latest = trace.truth.last().copied().unwrap_or(f64::NAN);
            [name.into(), number(least), number(most), number(latest)]
        });
        let table = headed_table(["SIGNAL", "LEAST", "MOST", "NOW"], rows);
        format!("{} samples from {first:.3} s to {last:.3} s\n{table}", self.time.len())
    }
}

/// The same signal of its unit's twin, and the twin's `powered`. A signal with no twin stands in for both.
fn with_twin(layout: &Layout, id: SignalId) -> [SignalId; 3] {
    let twin = || {
        let unit = &layout.units[layout.owner(id)?];
        let twin = unit.real.as_ref()?.twin;
        let signal = SignalId(layout.units[twin].wiring.first_signal.0 + id.0 - unit.wiring.first_signal.0);
        Some([id, signal, layout.signal_of(twin, "powered")?])
    };
    twin().unwrap_or([id; 3])
}

pub async fn history(
    info: &BenchInfo,
    link: &Link,
    patterns: &[String],
    since: Option<Duration>,
) -> Result<HistoryReport, ShellError> {
    let (layout, since) = (&*info.layout, since.map(|since| Time::ZERO + since));
    let kept = info.history.as_ref().ok_or_else(|| {
        ShellError::failed(
            "a history is kept only while a dashboard is served; add `--web`, or `export` the recording",
        )
    })?;
    let chosen: Vec<_> = select(layout, patterns)?.into_iter().map(|id| with_twin(layout, id)).collect();
    if chosen.len() > MAX_SIGNALS {
        return Err(ShellError::usage(format!(
            "that is {} signals; name at most {MAX_SIGNALS}",
            chosen.len()
        )));
    }
    let (restores, view) = (kept.restores(), link.observe().await?.view);
    let mut rows = kept.read(chosen.as_flattened(), since);
    rows.retain(|row| row.time < view.now);
    // The present is a row too, so that a pause, a step or a `set` shows at once.
    let present = |id: &SignalId| {
        let (truth, reported) = (view.truth[id.0], view.reported[id.0]);
        Reading { truth, reported, least: truth, most: truth }
    };
    rows.push(Row { time: view.now, readings: chosen.as_flattened().iter().map(present).collect() });
    if kept.restores() != restores {
        return Err(ShellError::failed("a restore came while the history was read; ask again"));
    }

    let trace = |(place, &[id, twin, _]): (usize, &[SignalId; 3])| {
        let mut trace = Trace::default();
        for row in &rows {
            let [own, of_twin, powered] = row.readings.as_chunks().0[place];
            let reported = if layout.is_reported(id) { own.reported } else { own.truth };
            trace.push(own.truth, reported, (own.least, own.most));
            trace.model.push(if twin != id && powered.truth != 0.0 { of_twin.truth } else { f64::NAN });
        }
        (layout.signals[id.0].name.clone(), trace.tidied())
    };
    let time = rows.iter().map(|row| row.time.seconds()).collect();
    Ok(HistoryReport { restores, time, signals: chosen.iter().enumerate().map(trace).collect() })
}
