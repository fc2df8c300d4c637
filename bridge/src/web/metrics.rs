//! The bench in Prometheus's text format.

use flatbridge_engine::{LEAD, Layout};
use flatbridge_models::SignalId;

use crate::control::{ByName, Overview, PortEntry, UnitEntry};

/// A counter's name, and how to read it.
type Counter<T> = (&'static str, fn(&T) -> u64);

const UNIT_COUNTERS: [Counter<UnitEntry>; 4] = [
    ("frames_in", |unit| unit.frames_in),
    ("frames_out", |unit| unit.frames_out),
    ("overflows", |unit| unit.overflows),
    ("conflicts", |unit| unit.conflicts),
];
const PORT_COUNTERS: [Counter<PortEntry>; 12] = [
    ("frames_in", |port| port.frames_in),
    ("frames_out", |port| port.frames_out),
    ("bytes_in", |port| port.bytes_in),
    ("bytes_out", |port| port.bytes_out),
    ("damaged", |port| port.damaged),
    ("errors", |port| port.errors),
    ("unanswered", |port| port.unanswered),
    ("late", |port| port.late),
    ("overflows", |port| port.overflows),
    ("dropped", |port| port.dropped),
    ("stale", |port| port.stale),
    ("losses", |port| port.losses),
];

#[derive(Default)]
struct Text(String);

type Sample<'a> = (Vec<(&'a str, &'a str)>, Option<f64>);

impl Text {
    fn family<'a>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample<'a>>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP flatbridge_{name} {help}\n# TYPE flatbridge_{name} {kind}\n");
        for (labels, value) in samples {
            let label = |&(key, text): &(&str, &str)| {
                format!("{key}=\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
            };
            let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
            self.0.extend(
                value
                    .filter(|value| value.is_finite())
                    .map(|value| format!("flatbridge_{name}{{{labels}}} {value}\n")),
            );
        }
    }

    /// Writes a family with one sample for each entry, labelled with the entry's name.
    fn each<T>(
        &mut self,
        name: &str,
        help: &str,
        (label, entries): (&str, &ByName<T>),
        value: impl Fn(&T) -> Option<f64>,
    ) {
        self.family(name, help, entries.iter().map(|(name, entry)| (vec![(label, name)], value(entry))));
    }
}

pub fn render(layout: &Layout, Overview { status, units, ports, timing, truth, .. }: &Overview) -> String {
    let mut text = Text::default();
    let names =
        vec![("bench", &*status.bench), ("board", &status.board), ("version", env!("CARGO_PKG_VERSION"))];
    text.family("info", "The bench.", [(names, Some(1.0))]);
    for (name, value, help) in [
        ("time_seconds", status.time, "Bench time."),
        ("ticks_total", status.ticks as f64, "Ticks so far."),
        ("overruns_total", status.overruns as f64, "Ticks that had not begun when the next was due."),
        ("paused", status.pace.status.is_paused.into(), "Whether bench time is stopped."),
        ("faults_active", status.faults_active as f64, "Faults in force."),
    ] {
        text.family(name, help, [(Vec::new(), Some(value))]);
    }
    for (name, measure) in [
        ("tick_lateness_seconds", &timing.tick_lateness),
        ("cycle_time_seconds", &timing.cycle_time),
        ("reply_latency_seconds", &timing.reply_latency),
    ] {
        let samples = ["0.5", "0.99", "0.999", "1"]
            .into_iter()
            .zip(measure.percentiles())
            .map(|(quantile, span)| (vec![("quantile", quantile)], span.map(|span| span.as_secs_f64())));
        text.family(name, "Since the start, or the last `timing reset`.", samples);
    }

    let boards = status.testbed.as_ref().map(|testbed| &testbed.boards);
    if let Some(boards) = boards {
        text.each("board_connected", "Whether it is heard.", ("board", boards), |it| {
            Some(it.is_connected().into())
        });
        text.each("board_losses_total", "How often it was lost.", ("board", boards), |it| {
            Some(it.losses as f64)
        });
    }

    let states = units.iter().map(|(name, unit)| {
        let (mode, state) = (unit.mode.name(), if unit.is_away() { "lost" } else { unit.state.name() });
        (vec![("unit", name), ("model", &unit.model), ("mode", mode), ("state", state)], Some(1.0))
    });
    text.family("unit_info", "Who plays each unit, and whether it runs.", states);
    text.each("unit_power_watts", "What it draws.", ("unit", units), |unit| Some(unit.power_draw));
    for (key, count) in UNIT_COUNTERS {
        let name = format!("unit_{key}_total");
        text.each(&name, "A counter of `units`.", ("unit", units), |unit| Some(count(unit) as f64));
    }
    text.each("port_load_ratio", "Share of the time that the wire is busy.", ("port", ports), |port| {
        port.load
    });
    for (key, count) in PORT_COUNTERS {
        let name = format!("port_{key}_total");
        text.each(&name, "A counter of `ports`.", ("port", ports), |port| Some(count(port) as f64));
    }

    // Prometheus has no way to mark a value as out of date, but to leave it out.
    let is_heard = |board| {
        boards.into_iter().flat_map(ByName::iter).all(|(name, it)| {
            it.is_connected() || (name != layout.board_name(board) && name != layout.board_name(LEAD))
        })
    };
    let is_shown = |id| {
        !layout.is_twin_signal(id) && layout.is_current(id) && layout.remote_owner(id).is_none_or(is_heard)
    };
    let signals = layout.signals.iter().zip(truth).enumerate().filter(|&(id, _)| is_shown(SignalId(id)));
    let samples =
        signals.map(|(_, (spec, &value))| (vec![("name", &*spec.name), ("unit", &spec.unit)], Some(value)));
    text.family("signal", "True values.", samples);
    text.0
}
