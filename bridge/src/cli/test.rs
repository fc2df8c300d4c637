//! `flatbridge test`.

use std::path::{Path, PathBuf};
use std::task::{Context, Waker};
use std::{fs, io};

use flatbridge_files::text::{duration, say};
use flatbridge_files::{FileError, Source};
use flatbridge_models::Registry;
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::Signal;

use super::Failure;
use crate::bridge::catch_signals;
use crate::config::Overrides;
use crate::control::Allowance;
use crate::scenario::{JunitReport, Outcome, Scenario, Seeds, Totals, Trial, Verdict};

#[derive(clap::Args)]
pub struct Options {
    /// Scenario files, or folders of them
    #[arg(required = true, value_name = "SCENARIO")]
    paths: Vec<PathBuf>,
    /// A bench file, in place of the one that each scenario names
    #[arg(long, value_name = "FILE")]
    bench: Option<PathBuf>,
    /// A built-in board or a board file, in place of the one that the bench names
    #[arg(long, value_name = "NAME|FILE")]
    board: Option<String>,
    /// A shell command that starts the flight software, in place of each scenario's; '' for none
    #[arg(long, value_name = "COMMAND")]
    flight: Option<String>,
    /// Run each with these seeds, such as 1..20 or 3,5,8
    #[arg(long, alias = "seed", value_parser = Seeds::parse)]
    seeds: Option<Seeds>,
    /// Go by the wall clock, even on a desk
    #[arg(long)]
    real_time: bool,
    /// Allow this in each scenario: lost-port, silent-host, silent-flight, flight-exit or silent-unit
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = Allowance::parse)]
    allow: Vec<Allowance>,
    /// Where each call gets a numbered folder of recordings and logs
    #[arg(long, default_value = "flatbridge-results")]
    dir: PathBuf,
    /// Write JUnit XML here, as well as in that folder
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Show each command and its reply
    #[arg(long, short)]
    verbose: bool,
}

pub fn test(options: Options, registry: &Registry) -> Result<(), Failure> {
    let overrides = Overrides { board: options.board.clone(), ..Overrides::default() };
    if let Some(path) = &options.junit {
        JunitReport::remove_stale(path).map_err(cannot_write(path))?;
    }
    let scenarios = load(&options, &overrides, registry)?;
    let folder = fresh_folder(&options.dir)
        .map_err(|error| Failure::failed(format!("cannot write in {}: {error}", options.dir.display())))?;
    let mut report = JunitReport::create(&folder).map_err(cannot_write(&folder))?;
    let mut was_interrupted = false;
    let (mut interrupts, mut is_cut_short) = (Interrupts::catch()?, false);
    'all: for scenario in &scenarios {
        let seeds = options.seeds.as_ref().or(scenario.seeds.as_ref());
        for seed in seeds.map_or(vec![None], |seeds| seeds.0.iter().copied().map(Some).collect()) {
            is_cut_short = interrupts.has_come() || was_interrupted;
            if is_cut_short {
                break 'all;
            }
            let overrides = Overrides { seed, ..overrides.clone() };
            let trial = Trial {
                scenario,
                overrides,
                flight: options.flight.as_deref(),
                wants_real_time: options.real_time,
                allowed: &options.allow,
            };
            let wanted = scenario.name() + &seed.map_or(String::new(), |seed| format!("-seed-{seed}"));
            let mut names =
                (1..).map(|count| if count == 1 { wanted.clone() } else { format!("{wanted}-{count}") });
            let name = names.find(|name| !folder.join(name).exists()).unwrap_or_default();
            let outcome = trial.run(name.clone(), &folder.join(name), registry);
            show(&outcome, scenario, options.verbose);
            report.add(&outcome).map_err(cannot_write(&folder))?;
            was_interrupted = outcome.was_interrupted;
        }
    }

    for path in options.junit.iter().chain([&folder.join("junit.xml")]) {
        report.write(path, is_cut_short).map_err(cannot_write(path))?;
    }
    let (Totals { passed, mistimed, .. }, runs) = (report.totals, report.totals.runs());
    let mistimed = match mistimed {
        0 => String::new(),
        count => format!(", and {count} missed only the timing budget"),
    };
    let rest = if is_cut_short { ", and the rest were not run because of an interrupt" } else { "" };
    let summary = format!("{passed} of {runs} passed{mistimed}{rest}; results are in {}", folder.display());
    if passed < runs || is_cut_short {
        return Err(Failure::failed(summary));
    }
    say(&summary);
    Ok(())
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::failed(format!("cannot write {}: {error}", path.display()))
}

/// Hears the stop signals that come between two runs, when no bench is listening for them.
struct Interrupts {
    signals: [Signal; 4],
    runtime: Runtime,
}

impl Interrupts {
    fn catch() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
        Ok(Self { signals: runtime.block_on(async { catch_signals() })?, runtime })
    }

    fn has_come(&mut self) -> bool {
        // Yielding lets the runtime hand on the signals that the process has got.
        self.runtime.block_on(tokio::task::yield_now());
        self.signals
            .iter_mut()
            .any(|signal| signal.poll_recv(&mut Context::from_waker(Waker::noop())).is_ready())
    }
}

/// Reads every scenario before any runs, so that a mistake in the last is reported at once.
fn load(options: &Options, overrides: &Overrides, registry: &Registry) -> Result<Vec<Scenario>, Failure> {
    let mut files = Vec::new();
    for path in &options.paths {
        let Ok(entries) = fs::read_dir(path) else {
            files.push(path.clone());
            continue;
        };
        let is_scenario = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(Scenario::EXTENSION))
        };
        let mut found: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_scenario).collect();
        if found.is_empty() {
            return Err(Failure::usage(format!("there is no *.scenario file in {}", path.display())));
        }
        found.sort();
        files.append(&mut found);
    }
    let (mut scenarios, mut mistakes) = (Vec::new(), Vec::new());
    for file in files {
        match Source::read(&file)
            .and_then(|source| Scenario::parse(&source, options.bench.as_deref(), overrides, registry))
        {
            Ok(scenario) => scenarios.push(scenario),
            Err(invalid) => mistakes.push(invalid.0),
        }
    }
    mistakes.dedup();
    if mistakes.is_empty() { Ok(scenarios) } else { Err(FileError(mistakes.join("\n\n")).into()) }
}

fn fresh_folder(root: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(root)?;
    let numbers =
        fs::read_dir(root)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let mut number = u64::from(numbers.max().unwrap_or(0));
    loop {
        number += 1;
        let folder = root.join(format!("{number:04}"));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| folder),
        }
    }
}

fn show(outcome: &Outcome, scenario: &Scenario, is_verbose: bool) {
    let (word, detail) = match &outcome.verdict {
        Verdict::Passed => ("pass", None),
        Verdict::Failed(detail) => ("FAIL", Some(detail)),
        Verdict::Mistimed(detail) => ("TIMING", Some(detail)),
        Verdict::Broken(detail) => ("ERROR", Some(detail)),
    };
    let Outcome { name, bench_seconds, took, timing, transcript, .. } = outcome;
    let timing = if timing.is_empty() { "not run" } else { timing };
    say(&format!(
        "{word:6} {name}: {} checks, {bench_seconds:.1} s in {}, {timing}",
        scenario.checks,
        duration(*took)
    ));
    if is_verbose {
        say(transcript.trim_end());
    }
    for note in &outcome.notes {
        say(&format!("  note: {note}"));
    }
    if let Some(detail) = detail {
        say(&format!("  {}\n", detail.replace('\n', "\n  ")));
    }
}
