//! `results.jsonl`: a line for what one call of `test` set out to run, and then a line for each run as it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use flatbridge_files::FileError;
use flatbridge_files::text::printable;
use serde::{Deserialize, Serialize};

pub use super::variation::Value;
use super::{Outcome, Scenario, Verdict};
use crate::control::Margin;

pub const FILE_NAME: &str = "results.jsonl";
/// In a run's folder, if it has not passed.
pub const RUN_PAGE: &str = "run.html";
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub written_by: String,
    /// In Unix seconds.
    pub began: u64,
    /// What was under test, as `--label` gave it.
    pub label: Option<String>,
    pub shard: Option<String>,
    pub scenarios: Vec<PlannedScenario>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedScenario {
    pub name: String,
    pub text: String,
    pub bench: String,
    pub bench_text: String,
    pub flight: Option<String>,
    /// Of all shards.
    pub seeds: Vec<u64>,
    /// Every value of its lists.
    #[serde(default)]
    pub choices: Vec<Value>,
    pub requirements: Vec<Requirement>,
    pub checks: Vec<PlannedCheck>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Requirement {
    pub id: String,
    pub text: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedCheck {
    pub line: usize,
    pub text: String,
    pub verifies: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunVerdict {
    Passed,
    Failed,
    Mistimed,
    Error,
}

#[derive(Serialize, Deserialize)]
pub struct RunResult {
    /// Its place in the plan's scenarios.
    pub scenario: usize,
    /// Also its folder's.
    pub name: String,
    pub seed: u64,
    pub verdict: RunVerdict,
    pub cause: String,
    pub bench_seconds: f64,
    pub values: Vec<Value>,
    pub checks: Vec<CheckOutcome>,
    pub notes: Vec<String>,
    /// The command that repeats it.
    pub again: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckOutcome {
    pub line: usize,
    #[serde(rename = "held")]
    pub has_held: bool,
    pub time: f64,
    pub margin: Option<Margin>,
    /// Why it may have held only for want of anything to judge.
    pub note: Option<String>,
}

impl PlannedScenario {
    pub fn new(scenario: &Scenario, flight: Option<&str>, seeds: Vec<u64>) -> Self {
        let checks = scenario.steps.iter().filter(|step| step.is_check);
        Self {
            name: scenario.name(),
            text: scenario.text.clone(),
            bench: scenario.bench.path.file_name().unwrap_or_default().to_string_lossy().into(),
            bench_text: scenario.bench.text.clone(),
            flight: flight.or(scenario.flight.as_deref()).map(String::from),
            seeds,
            choices: scenario
                .variations
                .iter()
                .flat_map(|it| it.examples())
                .filter(|it| it.number.is_none())
                .collect(),
            requirements: scenario.requirements.clone(),
            checks: checks
                .map(|it| PlannedCheck {
                    line: it.line,
                    text: it.command.clone(),
                    verifies: it.verifies.clone(),
                })
                .collect(),
        }
    }
}

impl RunResult {
    pub fn new(scenario: usize, outcome: &Outcome, again: String) -> Self {
        let (verdict, cause) = match &outcome.verdict {
            Verdict::Passed => (RunVerdict::Passed, String::new()),
            Verdict::Failed(cause) => (RunVerdict::Failed, cause.clone()),
            Verdict::Mistimed(cause) => (RunVerdict::Mistimed, cause.clone()),
            Verdict::Broken(cause) => (RunVerdict::Error, cause.clone()),
        };
        let &Outcome { seed, bench_seconds, .. } = outcome;
        let (name, values) = (outcome.name.clone(), outcome.values.clone());
        let (checks, notes) = (outcome.checks.clone(), outcome.notes.clone());
        Self { scenario, name, seed, verdict, cause, bench_seconds, values, checks, notes, again }
    }
}

pub fn append(file: &mut File, line: &impl Serialize) -> io::Result<()> {
    file.write_all((serde_json::to_string(line)? + "\n").as_bytes())
}

pub fn read(path: &Path) -> Result<(Plan, Vec<RunResult>), FileError> {
    let file = File::open(path)
        .map_err(|error| FileError(format!("error: cannot read {}: {error}", path.display())))?;
    parse(BufReader::new(file)).map_err(|(line, cause, fix)| {
        FileError(printable(&format!("{}:{line}: error: {cause}\n  fix: {fix}", path.display())))
    })
}

/// An error has its line, its cause and its fix. A last line that a kill cut short is no run.
pub fn parse(text: impl BufRead) -> Result<(Plan, Vec<RunResult>), (usize, String, &'static str)> {
    const DAMAGED: &str = "take it again from the machine that ran the tests";
    let (mut plan, mut runs, mut lines) = (None::<Plan>, Vec::new(), text.split(b'\n').zip(1..).peekable());
    while let Some((line, number)) = lines.next() {
        let damaged =
            |error: &dyn std::fmt::Display| (number, format!("this is no line of results: {error}"), DAMAGED);
        let line = line.map_err(|error| damaged(&error))?;
        let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&line).trim_ascii();
        match (&plan, serde_json::from_slice::<serde_json::Value>(line)) {
            _ if line.is_empty() => {}
            (Some(_), Err(error)) if error.is_eof() && lines.peek().is_none() => {}
            (_, Err(error)) => return Err(damaged(&error)),
            (None, Ok(json)) if json["format"].as_u64() > Some(FORMAT.into()) => {
                return Err((
                    number,
                    format!("these results are in format {}", json["format"]),
                    "upgrade flatbridge",
                ));
            }
            (None, Ok(json)) => plan = Some(Plan::deserialize(json).map_err(|error| damaged(&error))?),
            (Some(plan), Ok(json)) => {
                let run = RunResult::deserialize(json).map_err(|error| damaged(&error))?;
                runs.push(
                    Some(run)
                        .filter(|it| it.scenario < plan.scenarios.len())
                        .ok_or_else(|| damaged(&"it is of no scenario"))?,
                );
            }
        }
    }
    Ok((plan.ok_or((1, "it is empty".into(), DAMAGED))?, runs))
}
