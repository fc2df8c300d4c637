//! `flatbridge test`.

mod runs;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flatbridge_files::text::{duration, printable, say, shell_word, warn};
use flatbridge_files::{FileError, Source};
use flatbridge_models::Registry;
use flatbridge_record::WRITTEN_BY;

use self::runs::{Campaign, Shard};
use super::Failure;
use crate::config::Overrides;
use crate::control::Allowance;
use crate::scenario::results::{self, Plan, PlannedScenario, RunResult};
use crate::scenario::{JunitReport, Outcome, Scenario, Seeds, Totals, Verdict};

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
    /// Lead a testbed as this board, whose followers are running; without it, all boards run in one
    #[arg(long = "as", value_name = "BOARD")]
    played_as: Option<String>,
    /// A shell command that starts the flight software, in place of each scenario's; '' for none
    #[arg(long, value_name = "COMMAND")]
    flight: Option<String>,
    /// Run each with these seeds, such as 1..20 or 3,5,8
    #[arg(long, alias = "seed", value_parser = Seeds::parse)]
    seeds: Option<Seeds>,
    /// Run so many at once. The results are the same
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Run only the Ith of N equal shares, such as 2/4
    #[arg(long, value_name = "I/N", value_parser = Shard::parse)]
    shard: Option<Shard>,
    /// What is under test, such as a commit, for `report`
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Go by the wall clock, even on a desk
    #[arg(long)]
    real_time: bool,
    /// Allow this in each scenario: lost-port, lost-board, silent-host, silent-flight, flight-exit or silent-unit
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
    let overrides = options.overrides();
    if let Some(path) = &options.junit {
        JunitReport::remove_stale(path).map_err(cannot_write(path))?;
    }
    let scenarios = load(&options, &overrides, registry)?;
    let folder = fresh_folder(&options.dir)
        .map_err(|error| Failure::failed(format!("cannot write in {}: {error}", options.dir.display())))?;
    let mut report = JunitReport::create(&folder).map_err(cannot_write(&folder))?;
    let campaign = Campaign::new(&options, &scenarios, &folder);
    let results_path = folder.join(results::FILE_NAME);
    let mut file = File::create(&results_path).map_err(cannot_write(&results_path))?;
    results::append(&mut file, &options.plan(&scenarios)).map_err(cannot_write(&results_path))?;
    if options.jobs.get() > 1 {
        for scenario in scenarios.iter().filter(|it| options.must_run_alone(it)) {
            let name = printable(&scenario.name());
            warn(&format!(
                "note: {name} goes by the wall clock, or has a device or a network address, so it runs alone"
            ));
        }
    }
    let is_cut_short = campaign.run(&scenarios, registry, |index, outcome| {
        let again = options.repeating(&scenarios[index], outcome.seed);
        show(outcome, &scenarios[index], options.verbose, &again);
        report.add(outcome).map_err(cannot_write(&folder))?;
        results::append(&mut file, &RunResult::new(index, outcome, again))
            .map_err(cannot_write(&results_path))
    })?;

    for path in options.junit.iter().chain([&folder.join("junit.xml")]) {
        report.write(path, is_cut_short).map_err(cannot_write(path))?;
    }
    let (Totals { passed, mistimed, .. }, runs) = (report.totals, report.totals.runs());
    let mistimed = match mistimed {
        0 => String::new(),
        count => format!(", and {count} missed only the timing budget"),
    };
    let rest = if is_cut_short { ", and the rest were not run because of an interrupt" } else { "" };
    let shard = options.shard.map_or(String::new(), |shard| format!(" in shard {shard}"));
    let summary =
        format!("{passed} of {runs} passed{shard}{mistimed}{rest}; results are in {}", folder.display());
    if passed < runs || is_cut_short {
        return Err(Failure::failed(summary));
    }
    say(&summary);
    Ok(())
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::failed(format!("cannot write {}: {error}", path.display()))
}

impl Options {
    fn overrides(&self) -> Overrides {
        Overrides { board: self.board.clone(), played_as: self.played_as.clone(), ..Overrides::default() }
    }

    /// `None` stands for the bench's own seed.
    fn seeds_of(&self, scenario: &Scenario) -> Vec<Option<u64>> {
        let seeds = self.seeds.as_ref().or(scenario.seeds.as_ref());
        seeds.map_or(vec![None], |seeds| seeds.0.iter().copied().map(Some).collect())
    }

    fn must_run_alone(&self, scenario: &Scenario) -> bool {
        self.real_time || scenario.wants_real_time || scenario.is_exclusive
    }

    fn plan(&self, scenarios: &[Scenario]) -> Plan {
        let planned = |scenario: &Scenario| {
            let seeds: Vec<_> =
                self.seeds_of(scenario).into_iter().map(|it| it.unwrap_or(scenario.bench_seed)).collect();
            // Running some of a scenario's own seeds again is not all that it asks for.
            let own = scenario.seeds.as_ref().map(|own| &own.0);
            let whole =
                own.filter(|own| BTreeSet::from_iter(&seeds).is_subset(&own.iter().collect())).cloned();
            PlannedScenario::new(scenario, self.flight.as_deref(), whole.unwrap_or(seeds))
        };
        Plan {
            format: results::FORMAT,
            written_by: WRITTEN_BY.into(),
            began: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            label: self.label.clone(),
            shard: self.shard.map(|shard| shard.to_string()),
            scenarios: scenarios.iter().map(planned).collect(),
        }
    }

    /// The command that repeats one run.
    fn repeating(&self, scenario: &Scenario, seed: u64) -> String {
        let allowed: Vec<_> = self.allow.iter().map(|it| it.name()).collect();
        let options = [
            ("bench", self.bench.as_ref().map(|path| path.to_string_lossy().into())),
            ("board", self.board.clone()),
            ("as", self.played_as.clone()),
            ("flight", self.flight.clone()),
            ("allow", Some(allowed.join(",")).filter(|it| !it.is_empty())),
        ];
        let given = options
            .into_iter()
            .filter_map(|(name, value)| Some(format!(" --{name} {}", shell_word(&value?))));
        let (file, pace) =
            (shell_word(&scenario.path.to_string_lossy()), if self.real_time { " --real-time" } else { "" });
        format!("flatbridge test {file} --seed {seed}{}{pace}", given.collect::<String>())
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

fn show(outcome: &Outcome, scenario: &Scenario, is_verbose: bool, again: &str) {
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
    if !outcome.values.is_empty() {
        let values: Vec<_> =
            outcome.values.iter().map(|value| format!("{} = {}", value.name, value.text)).collect();
        say(&format!("  with {}", values.join(", ")));
    }
    if is_verbose {
        say(transcript.trim_end());
    }
    for note in &outcome.notes {
        say(&format!("  note: {note}"));
    }
    if let Some(detail) = detail {
        say(&format!("  {}\n    again:    {again}\n", detail.replace('\n', "\n  ")));
    }
}
