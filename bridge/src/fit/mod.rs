//! `flatbridge fit`: a model's parameters from a recording of its real unit.

mod estimate;
mod report;
mod series;
mod trial;

use std::path::PathBuf;

use flatbridge_engine::UnitId;
use flatbridge_files::text::say;
use flatbridge_models::suggest::advice;
use flatbridge_models::{Numeric, Registry};
use flatbridge_record::{find_segments, replay};

use self::estimate::{Doubt, Finding, Unknown};
use self::report::Fit;
use self::trial::{Trace, Trials};
use crate::cli::Failure;
use crate::config::{Bench, Builder, Overrides, Tunings};

const REPLY_DELAY: &str = "reply_delay";
/// Keys of every unit that are about its wiring and power, and show in no reply.
const UNFITTED: [&str; 5] = ["boot_time", "idle_power", "real_timeout", "break_time", "real_poll"];
const MIN_REPLIES: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// A file of a recording, or a run folder for all of its latest run
    #[arg(value_name = "REC")]
    path: PathBuf,
    /// A unit that was real or shadowed in it
    unit: String,
    /// The parameters to estimate; all numeric ones if not given
    #[arg(value_name = "PARAMETER")]
    parameters: Vec<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

type Parameter = (String, Numeric);

fn choose(bench: &Bench, options: &Options) -> Result<(UnitId, Vec<Parameter>), Failure> {
    let (layout, name) = (bench.engine.layout(), &options.unit);
    let on_buses = layout.units.iter().filter(|unit| unit.real.is_some()).map(|unit| unit.name.as_str());
    let unit =
        (layout.find_unit(name).filter(|&unit| layout.units[unit].real.is_some())).ok_or_else(|| {
            Failure::usage(format!("the recording has no unit `{name}` on a bus; {}", advice(name, on_buses)))
        })?;
    let mut all = bench.settings.parameters[unit].clone();
    all.retain(|(key, numeric)| !UNFITTED.contains(&key.as_str()) && !numeric.values.is_empty());
    let is_known = |typed: &&String| all.iter().any(|(key, _)| key.eq_ignore_ascii_case(typed));
    if let Some(typed) = options.parameters.iter().find(|typed| !is_known(typed)) {
        let advice = advice(typed, all.iter().map(|(key, _)| key.as_str()));
        return Err(Failure::usage(format!(
            "`{name}` has no parameter `{typed}` that can be fitted; {advice}"
        )));
    }
    let is_named = |key: &str| options.parameters.iter().any(|typed| typed.eq_ignore_ascii_case(key));
    all.retain(|(key, _)| options.parameters.is_empty() || is_named(key));
    Ok((unit, all))
}

/// `values` has each parameter's in turn.
fn tunings(unit: &str, parameters: &[Parameter], mut values: &[f64]) -> Tunings {
    let mut tuned = Tunings::new();
    for (key, numeric) in parameters {
        let own = values.split_off(..numeric.values.len()).unwrap_or_default();
        if own != numeric.values {
            let items =
                own.iter().map(|value| format!("{value:e} {}", numeric.unit)).collect::<Vec<_>>().join(",");
            tuned.insert(
                format!("{unit}.{key}").to_lowercase(),
                if numeric.is_list { format!("[{items}]") } else { items },
            );
        }
    }
    tuned
}

/// Adapters and this machine only ever add to a reply's delay, so the quickest is the estimate.
fn reply_delay(trace: &Trace) -> Finding {
    let mut sorted = trace.latencies.clone();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => Finding::Unknown(Doubt::NoEffect),
        1..MIN_REPLIES => Finding::Unknown(Doubt::TooWeak),
        _ if sorted[0] == 0.0 => Finding::Unknown(Doubt::Untimed),
        count => Finding::Value { value: sorted[0], error: sorted[count / 2] - sorted[0] },
    }
}

pub fn fit(options: &Options, registry: &Registry) -> Result<(), Failure> {
    let paths = find_segments(std::slice::from_ref(&options.path)).map_err(Failure::usage)?;
    let as_recorded = (&replay::Options::default(), &Builder { registry, pinned: None } as _);
    let sources = replay::feed(&paths, as_recorded, &mut (), |_, _| {}).map_err(Failure::usage)?;
    let bench = Bench::rebuild(&sources, None, registry)?;
    let (unit, mut parameters) = choose(&bench, options)?;
    let name = &bench.engine.layout().units[unit].name;
    if bench.engine.layout().units[unit].program.is_some() {
        return Err(Failure::usage(format!(
            "the model of `{name}` is a program, and `fit` works by replays, which run none; put its physics in a device file"
        )));
    }
    let trials = Trials {
        paths: &paths,
        sources: &sources,
        registry,
        unit,
        name,
        tuned: Overrides::of(&sources)?.tuned,
    };
    let before = trials.run(Tunings::new(), 0).map_err(Failure::usage)?;
    if before.fields.is_empty() && before.latencies.is_empty() {
        return Err(Failure::failed(format!(
            "the recording has nothing from a real `{name}`; record the flight computer talking to it after `swap {name} shadow`"
        )));
    }

    let delay: Vec<_> = parameters.extract_if(.., |(key, _)| key == REPLY_DELAY).collect();
    let unknown = |numeric: &Numeric| {
        numeric
            .values
            .iter()
            .map(|&start| Unknown { start, range: numeric.range.clone() })
            .collect::<Vec<_>>()
    };
    let unknowns: Vec<_> = parameters.iter().flat_map(|(_, numeric)| unknown(numeric)).collect();
    let model = |values: &[f64], seed| {
        let fields = trials.run(tunings(name, &parameters, values), seed).ok()?.fields;
        let is_alike =
            fields.iter().map(|field| &field.real).eq(before.fields.iter().map(|field| &field.real));
        is_alike.then(|| fields.into_iter().map(|field| field.model).collect())
    };
    let (mut findings, stand_alone) = estimate::estimate(&model, &unknowns, &before.fields);
    let are_all_known = findings.iter().all(|finding| matches!(finding, Finding::Value { .. }));
    findings.extend(delay.iter().map(|_| reply_delay(&before)));

    let mut fit =
        Fit::new(name, &[parameters.clone(), delay].concat(), &findings, !stand_alone && are_all_known);
    if !stand_alone && !are_all_known {
        fit.withhold_lines();
    }
    fit.compare(&before.fields, model(&fit.proposed_values()[..unknowns.len()], 0));
    say(&if options.json { serde_json::json!(fit).to_string() } else { fit.text() });
    match findings.iter().any(|finding| matches!(finding, Finding::Value { .. })) {
        true => Ok(()),
        false => Err(Failure::failed("the recording determines none of these parameters")),
    }
}
