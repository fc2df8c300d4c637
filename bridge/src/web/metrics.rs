//! The bench in Prometheus's text format.

use serde_json::Value;

use crate::control::{Handle, ShellError, run};

const PORT_COUNTERS: [&str; 12] = [
    "frames_in",
    "frames_out",
    "bytes_in",
    "bytes_out",
    "damaged",
    "errors",
    "unanswered",
    "late",
    "overflows",
    "dropped",
    "stale",
    "losses",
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

    /// One sample for each entry of `all`, labelled with its name.
    fn each(&mut self, name: &str, help: &str, (label, all): (&str, &Value), key: &str) {
        self.family(name, help, entries(all).map(|(name, entry)| (vec![(label, name)], number(&entry[key]))));
    }
}

fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, entry)| (name.as_str(), entry))
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from))
}

pub async fn gather(bench: &Handle) -> Result<String, ShellError> {
    let ask = async |command| run(bench, command).await.map(|reply| reply.data);
    let (status, units, ports, timing) =
        (ask("status").await?, ask("units").await?, ask("ports").await?, ask("timing").await?);
    let mut text = Text::default();
    let names = vec![
        ("bench", &*bench.settings.name),
        ("board", &bench.settings.board.name),
        ("version", env!("CARGO_PKG_VERSION")),
    ];
    text.family("info", "The bench.", [(names, Some(1.0))]);
    for (name, key, help) in [
        ("time_seconds", "time", "Bench time."),
        ("ticks_total", "ticks", "Ticks so far."),
        ("overruns_total", "overruns", "Ticks that had not begun when the next was due."),
        ("paused", "paused", "Whether bench time is stopped."),
        ("faults_active", "faults_active", "Faults in force."),
    ] {
        text.family(name, help, [(Vec::new(), number(&status[key]))]);
    }
    for measure in ["tick_lateness", "cycle_time", "reply_latency"] {
        let quantiles = [("p50", "0.5"), ("p99", "0.99"), ("p99.9", "0.999"), ("max", "1")];
        let samples =
            quantiles.map(|(key, quantile)| (vec![("quantile", quantile)], number(&timing[measure][key])));
        text.family(&format!("{measure}_seconds"), "Since the start, or the last `timing reset`.", samples);
    }

    let states = entries(&units).map(|(name, unit)| {
        let [model, mode, state] =
            ["model", "mode", "state"].map(|key| (key, unit[key].as_str().unwrap_or("")));
        (vec![("unit", name), model, mode, state], Some(1.0))
    });
    text.family("unit_info", "Who plays each unit, and whether it runs.", states);
    text.each("unit_power_watts", "What it draws.", ("unit", &units), "power_draw");
    for key in ["frames_in", "frames_out", "overflows", "conflicts"] {
        text.each(&format!("unit_{key}_total"), "A counter of `units`.", ("unit", &units), key);
    }
    text.each("port_load_ratio", "Share of the time that the wire is busy.", ("port", &ports), "load");
    for key in PORT_COUNTERS {
        text.each(&format!("port_{key}_total"), "A counter of `ports`.", ("port", &ports), key);
    }

    let (layout, truth) = (&bench.layout, bench.observe().await?.view.truth);
    let signals = layout
        .signals
        .iter()
        .zip(truth)
        .enumerate()
        .filter(|&(id, _)| !layout.is_twins(flatbridge_models::SignalId(id)));
    text.family(
        "signal",
        "True values.",
        signals.map(|(_, (spec, value))| (vec![("name", &*spec.name), ("unit", &spec.unit)], Some(value))),
    );
    Ok(text.0)
}
