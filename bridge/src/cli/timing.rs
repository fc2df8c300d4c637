//! `flatbridge timing`: how well this machine keeps a bench's time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flatbridge_engine::Engine;
use flatbridge_files::text::{duration, headed_table, say, warn};
use flatbridge_models::{Registry, Time};
use flatbridge_record::TimingVerdict;
use flatbridge_runtime::ports::Loopback;
use flatbridge_runtime::realtime::{Pace, Speed};
use serde_json::{Map, Value, json};

use super::{BenchFile, Failure};
use crate::bridge::Bridge;
use crate::config::Bench;
use crate::control::{Reply, parse_duration, report_timing};

/// Bench time for units to boot, and then to be metered.
const WARM_UP: Duration = Duration::from_secs(2);
const METERED: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    bench: BenchFile,
    /// How long to run it
    #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    span: Duration,
    /// Two UART or CAN ports that are wired to each other, to time a round trip
    #[arg(long, num_args = 2, value_name = "PORT")]
    loopback: Vec<String>,
    /// The run folder, for the control socket and the virtual ports
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Print JSON, with times in seconds
    #[arg(long)]
    json: bool,
}

pub async fn timing(options: Options, registry: &Registry) -> Result<(), Failure> {
    let bench = options.bench.load(registry)?;
    if bench.settings.lockstep.is_some() {
        return Err(Failure::usage(
            "this bench runs in lockstep, not by the clock; set `with = []` under [lockstep]",
        ));
    }
    let mut parts = vec![("units", unit_costs(options.bench.load(registry)?.engine))];
    for pair in options.loopback.chunks(2) {
        parts.push(("loopback", round_trips(&bench, [&pair[0], &pair[1]])?));
    }

    let mut bridge =
        Bridge::start(bench, options.dir.as_deref(), None, Pace::new(Speed::REAL_TIME, false)).await?;
    let handle = bridge.handle.clone();
    warn(&format!("note: running for {} in {}", duration(options.span), bridge.folder.path.display()));
    let measure = async {
        tokio::select! {
            () = tokio::time::sleep(options.span) => {}
            () = handle.ended() => {}
        }
        let findings = (report_timing(&handle, false).await, handle.judge_timing().await);
        handle.ask_to_stop();
        findings
    };
    let ((figures, judgement), ending) = tokio::join!(measure, bridge.ended());
    ending?;
    let judgement = judgement?;
    let verdict = format!("budget: {}: {}", judgement.verdict.name(), judgement.text);
    parts.extend([("timing", figures?), ("budget", Reply::new(verdict, json!(judgement)))]);

    if options.json {
        say(&Value::from_iter(parts.into_iter().map(|(name, part)| (name, part.data))).to_string());
    } else {
        say(&parts.into_iter().map(|part| part.1.text).collect::<Vec<_>>().join("\n\n"));
    }
    match judgement.verdict {
        TimingVerdict::Met => Ok(()),
        TimingVerdict::Missed => Err(Failure::failed("this machine missed the bench's [budget]")),
        TimingVerdict::Untimed => {
            Err(Failure::usage("that was too short for a single tick; give a longer `--for`"))
        }
    }
}

/// On a copy with no ports, so that the meter does not disturb the timed run.
fn unit_costs(mut engine: Engine) -> Reply {
    let layout = engine.layout().clone();
    engine.force_power();
    engine.advance(Time::ZERO + WARM_UP, &mut ());
    let (mut costs, mut began) = (vec![(0u32, Duration::ZERO); layout.units.len()], Instant::now());
    let own_cost = (0..1000).map(|_| Instant::now().elapsed()).min().unwrap_or_default();
    engine.advance_metered(Time::ZERO + WARM_UP + METERED, &mut |finished| match finished {
        None => began = Instant::now(),
        Some(unit) => {
            costs[unit.0] = (costs[unit.0].0 + 1, costs[unit.0].1 + began.elapsed().saturating_sub(own_cost))
        }
    });

    let mut ranked: Vec<_> =
        layout.units.iter().zip(costs).filter(|(unit, _)| unit.twin_of.is_none()).collect();
    ranked.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.1));
    let (mut rows, mut data) = (Vec::new(), Map::new());
    for (unit, (calls, total)) in ranked {
        let (rate, each) = (f64::from(calls) / METERED.as_secs_f64(), total / calls.max(1));
        let share = total.div_duration_f64(METERED);
        let percent = format!("{:.3} %", 100.0 * share);
        rows.push([unit.name.clone(), unit.model.clone(), format!("{rate:.0}"), duration(each), percent]);
        let entry = json!({"calls_per_second": rate, "per_call": each.as_secs_f64(), "share_of_core": share});
        data.insert(unit.name.clone(), entry);
    }
    Reply::new(headed_table(["UNIT", "MODEL", "CALLS/S", "EACH", "OF A CORE"], rows), data.into())
}

fn round_trips(bench: &Bench, names: [&str; 2]) -> Result<Reply, Failure> {
    let mut loopback =
        Loopback::open(&bench.settings.ports, bench.engine.layout(), names).map_err(Failure::usage)?;
    let (scheduling, wire) = (bench.settings.scheduling, loopback.wire_time);
    let thread = std::thread::spawn(move || {
        let _grants = scheduling.request();
        loopback.round_trips()
    });
    let [from, to] = names;
    let trips = thread.join().map_err(|_| Failure::failed("the loopback's thread panicked"))?;
    let mut trips =
        trips.map_err(|cause| Failure::failed(format!("between `{from}` and `{to}`, {cause}")))?;
    trips.sort();
    let [p50, p99, max] = [50, 99, 100].map(|percent| trips[(trips.len() - 1) * percent / 100]);
    let [typical, rare, worst, on_wire] = [p50, p99, max, wire].map(duration);
    let text = format!(
        "from {from} to {to} and back, {} times: p50 {typical}, p99 {rare}, max {worst}; the bits take {on_wire}",
        trips.len()
    );
    let [p50, p99, max, wire] = [p50, p99, max, wire].map(|span| span.as_secs_f64());
    Ok(Reply::new(text, json!({"p50": p50, "p99": p99, "max": max, "count": trips.len(), "wire_time": wire})))
}
