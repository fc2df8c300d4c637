//! `flatbridge timing`: how well this machine keeps a bench's time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flatbridge_engine::Engine;
use flatbridge_files::text::{duration, headed_table, say, warn};
use flatbridge_models::{Registry, Time};
use flatbridge_record::{TimingReport, TimingVerdict};
use flatbridge_runtime::ports::Loopback;
use flatbridge_runtime::realtime::{Pace, Speed};
use serde::Serialize;
use serde_json::Value;

use super::{BenchFile, Failure};
use crate::bridge::Bridge;
use crate::config::Bench;
use crate::control::{ByName, Report, parse_duration};

/// Bench time for the units to boot before they are metered.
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
    let mut bench = options.bench.load(registry)?;
    // One board of a testbed is measured alone, with the others' signals at their first values.
    bench.settings.testbed = None;
    if bench.settings.lockstep.is_some() {
        return Err(Failure::usage(
            "this bench runs in lockstep, not by the clock; set `with = []` under [lockstep]",
        ));
    }
    let mut parts = vec![("units", unit_costs(options.bench.load(registry)?.engine).reply())];
    for pair in options.loopback.chunks(2) {
        parts.push(("loopback", round_trips(&bench, [&pair[0], &pair[1]])?.reply()));
    }

    let mut bridge =
        Bridge::start(bench, options.dir.as_deref(), None, Pace::new(Speed::REAL_TIME, false)).await?;
    let handle = bridge.handle.clone();
    warn(&format!("note: running for {} in {}", duration(options.span), bridge.folder.path.display()));
    let measure = async {
        tokio::select! {
            () = tokio::time::sleep(options.span) => {}
            () = handle.link.closed() => {}
        }
        let findings = (handle.timing.figures(&handle.info, false).await, handle.timing.judge().await);
        handle.link.request_stop();
        findings
    };
    let ((figures, judgement), ending) = tokio::join!(measure, bridge.ended());
    ending?;
    let judgement = judgement?;

    parts.extend([("timing", figures?.reply()), ("budget", judgement.reply())]);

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

impl Report for TimingReport {
    fn text(&self) -> String {
        format!("budget: {}: {}", self.verdict.name(), self.text)
    }
}

#[derive(Serialize)]
struct UnitCost {
    calls_per_second: f64,
    per_call: f64,
    share_of_core: f64,
    #[serde(skip)]
    model: String,
}

impl Report for ByName<UnitCost> {
    fn text(&self) -> String {
        let rows = self.iter().map(|(name, cost)| {
            [
                name.into(),
                cost.model.clone(),
                format!("{:.0}", cost.calls_per_second),
                seconds(cost.per_call),
                format!("{:.3} %", 100.0 * cost.share_of_core),
            ]
        });
        headed_table(["UNIT", "MODEL", "CALLS/S", "EACH", "OF A CORE"], rows)
    }
}

fn seconds(value: f64) -> String {
    duration(Duration::from_secs_f64(value))
}

/// Meters each unit on a second engine with no ports, so that metering does not disturb the timed run.
fn unit_costs(mut engine: Engine) -> ByName<UnitCost> {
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
    let costs = ranked.into_iter().map(|(unit, (calls, total))| {
        let cost = UnitCost {
            calls_per_second: f64::from(calls) / METERED.as_secs_f64(),
            per_call: (total / calls.max(1)).as_secs_f64(),
            share_of_core: total.div_duration_f64(METERED),
            model: unit.model.clone(),
        };
        (unit.name.clone(), cost)
    });
    costs.collect()
}

#[derive(Serialize)]
struct RoundTrips {
    p50: f64,
    p99: f64,
    max: f64,
    count: usize,
    wire_time: f64,
    #[serde(skip)]
    ports: [String; 2],
}

impl Report for RoundTrips {
    fn text(&self) -> String {
        let Self { ports: [from, to], count, .. } = self;
        let [p50, p99, max, wire] = [self.p50, self.p99, self.max, self.wire_time].map(seconds);
        format!(
            "from {from} to {to} and back, {count} times: p50 {p50}, p99 {p99}, max {max}; the bits take {wire}"
        )
    }
}

fn round_trips(bench: &Bench, names: [&str; 2]) -> Result<RoundTrips, Failure> {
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
    let [p50, p99, max] = [50, 99, 100].map(|percent| trips[(trips.len() - 1) * percent / 100].as_secs_f64());
    Ok(RoundTrips {
        p50,
        p99,
        max,
        count: trips.len(),
        wire_time: wire.as_secs_f64(),
        ports: names.map(String::from),
    })
}
