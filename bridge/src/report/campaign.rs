//! The results of several calls of `test` as one campaign, and what they show of each requirement.

use std::collections::BTreeSet;
use std::path::PathBuf;

use flatbridge_files::text::shell_word;

use super::statistics::{Influence, influence};
use crate::scenario::results::{
    CheckOutcome, Plan, PlannedCheck, PlannedScenario, RunResult, RunVerdict, Value,
};

/// How long before a failure the suggested `dump` begins, in seconds.
const LEAD_TIME: f64 = 1.0;

/// One call of `test`.
pub struct Call {
    pub folder: PathBuf,
    pub plan: Plan,
    pub runs: usize,
}

pub struct Run {
    pub folder: PathBuf,
    pub result: RunResult,
}

/// The runs of one scenario, on one bench, with one flight software.
pub struct Suite {
    pub title: String,
    pub plan: PlannedScenario,
    pub label: Option<String>,
    pub runs: Vec<Run>,
}

#[derive(Default)]
pub struct Campaign {
    pub calls: Vec<Call>,
    pub suites: Vec<Suite>,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    /// No check of it failed, but some of its runs are missing, did not pass, or gave it nothing to judge.
    Inconclusive,
    NotChecked,
    Failed,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["passed", "inconclusive", "not checked", "failed"][self as usize]
    }
}

pub struct RequirementResult<'a> {
    pub id: &'a str,
    pub texts: Vec<&'a str>,
    pub verdict: Verdict,
    /// Each with its suite's place.
    pub checks: Vec<(usize, &'a PlannedCheck)>,
}

impl Run {
    pub fn has_passed(&self) -> bool {
        self.result.verdict == RunVerdict::Passed
    }

    pub fn outcome(&self, check: &PlannedCheck) -> Option<&CheckOutcome> {
        self.result.checks.iter().find(|outcome| outcome.line == check.line)
    }
}

impl Suite {
    pub fn missing_seeds(&self) -> Vec<u64> {
        let present: BTreeSet<_> = self.runs.iter().map(|run| run.result.seed).collect();
        self.plan.seeds.iter().copied().collect::<BTreeSet<_>>().difference(&present).copied().collect()
    }

    /// A value of a list that no run had.
    pub fn untried_choice(&self) -> Option<&Value> {
        let tried: BTreeSet<_> =
            self.runs.iter().flat_map(|run| &run.result.values).map(|it| (&it.name, &it.text)).collect();
        self.plan.choices.iter().find(|choice| !tried.contains(&(&choice.name, &choice.text)))
    }

    /// What keeps its checks from counting, apart from runs that are missing or did not pass.
    pub fn doubts(&self) -> Vec<String> {
        let untried = self
            .untried_choice()
            .map(|it| format!("No run had {} = {}. Give it more seeds.", it.name, it.text));
        let doubt = |check: &PlannedCheck| {
            let note = self.runs.iter().find_map(|run| run.outcome(check)?.note.as_ref())?;
            Some(format!("Line {} proves nothing in some run: {note}.", check.line))
        };
        untried.into_iter().chain(self.plan.checks.iter().filter_map(doubt)).collect()
    }

    pub fn unpassed(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| !run.has_passed())
    }

    /// A check that held in a run which did not pass is no evidence: its fault may never have fired.
    pub fn verdict(&self, check: &PlannedCheck) -> Verdict {
        let is_complete =
            !self.runs.is_empty() && self.missing_seeds().is_empty() && self.untried_choice().is_none();
        let is_evidence =
            |run: &Run| run.has_passed() && run.outcome(check).is_some_and(|it| it.note.is_none());
        if self.runs.iter().filter_map(|run| run.outcome(check)).any(|outcome| !outcome.has_held) {
            Verdict::Failed
        } else if is_complete && self.runs.iter().all(is_evidence) {
            Verdict::Passed
        } else {
            Verdict::Inconclusive
        }
    }

    /// A run that could not be judged counts on neither side.
    pub fn influences(&self) -> Vec<Influence<'_>> {
        let judged = || {
            self.runs
                .iter()
                .filter(|run| matches!(run.result.verdict, RunVerdict::Passed | RunVerdict::Failed))
        };
        let varied = self.runs.first().map_or(&[][..], |run| &run.result.values);
        let of = |place: usize| {
            judged().filter_map(|run| Some((run.result.values.get(place)?, !run.has_passed()))).collect()
        };
        (0..varied.len()).map(|place| influence(&varied[place].name, of(place), varied.len())).collect()
    }

    /// The commands that lead from a run which did not pass to its cause.
    pub fn next_steps(&self, run: &Run) -> Vec<String> {
        let path = |run: &Run| shell_word(&run.folder.to_string_lossy());
        let mut steps = vec![run.result.again.clone()];
        if run.result.verdict == RunVerdict::Error {
            return steps;
        }
        let likeness = |other: &&Run| {
            other.result.values.iter().zip(&run.result.values).filter(|it| it.0.text == it.1.text).count()
        };
        let peer = self.runs.iter().rev().filter(|it| it.has_passed()).max_by_key(likeness);
        steps.extend(peer.map(|peer| format!("flatbridge diff {} {}", path(peer), path(run))));
        let end =
            run.result.checks.iter().find(|it| !it.has_held).map_or(run.result.bench_seconds, |it| it.time);
        steps.push(format!("flatbridge dump {} --from {:.3}s", path(run), (end - LEAD_TIME).max(0.0)));
        steps
    }
}

impl Campaign {
    pub fn add(&mut self, folder: PathBuf, plan: Plan, runs: Vec<RunResult>) {
        let places: Vec<_> =
            plan.scenarios.iter().map(|scenario| self.place_of(scenario, &plan.label)).collect();
        let count = runs.len();
        for result in runs {
            self.suites[places[result.scenario]].runs.push(Run { folder: folder.join(&result.name), result });
        }
        self.suites.iter_mut().for_each(|suite| suite.runs.sort_by_key(|run| run.result.seed));
        self.calls.push(Call { folder, plan, runs: count });
    }

    fn place_of(&mut self, scenario: &PlannedScenario, label: &Option<String>) -> usize {
        fn identity(it: &PlannedScenario) -> (&str, &str, &str, &Option<String>) {
            (&it.name, &it.text, &it.bench_text, &it.flight)
        }
        if let Some(place) =
            self.suites.iter().position(|it| identity(&it.plan) == identity(scenario) && it.label == *label)
        {
            self.suites[place].plan.seeds.extend(&scenario.seeds);
            return place;
        }
        let title = match self.suites.iter().filter(|suite| suite.plan.name == scenario.name).count() {
            0 => scenario.name.clone(),
            others => format!("{} ({})", scenario.name, others + 1),
        };
        self.suites.push(Suite { title, plan: scenario.clone(), label: label.clone(), runs: Vec::new() });
        self.suites.len() - 1
    }

    /// How many runs passed, how many there are, and how many more were planned.
    pub fn counts(&self) -> [usize; 3] {
        let total = |count: fn(&Suite) -> usize| self.suites.iter().map(count).sum();
        [
            total(|it| it.runs.len() - it.unpassed().count()),
            total(|it| it.runs.len()),
            total(|it| it.missing_seeds().len()),
        ]
    }

    pub fn headline(&self) -> String {
        match self.counts() {
            [passed, runs, 0] => format!("{passed} of {runs} runs passed."),
            [passed, runs, missing] => {
                format!("{passed} of {runs} runs passed, and {missing} more were planned but are missing.")
            }
        }
    }

    /// In the order in which they are first named.
    pub fn requirements(&self) -> Vec<RequirementResult<'_>> {
        let mut all: Vec<RequirementResult> = Vec::new();
        for (place, suite) in self.suites.iter().enumerate() {
            let declared = suite.plan.requirements.iter().map(|it| (&*it.id, &*it.text, None));
            let checked = suite
                .plan
                .checks
                .iter()
                .flat_map(|check| check.verifies.iter().map(move |id| (&**id, "", Some(check))));
            for (id, text, check) in declared.chain(checked) {
                let index =
                    all.iter().position(|known| known.id.eq_ignore_ascii_case(id)).unwrap_or_else(|| {
                        all.push(RequirementResult {
                            id,
                            texts: Vec::new(),
                            verdict: Verdict::NotChecked,
                            checks: Vec::new(),
                        });
                        all.len() - 1
                    });
                if !text.is_empty() && !all[index].texts.contains(&text) {
                    all[index].texts.push(text);
                }
                all[index].checks.extend(check.map(|check| (place, check)));
            }
        }
        for requirement in &mut all {
            let verdicts = requirement.checks.iter().map(|&(place, check)| self.suites[place].verdict(check));
            requirement.verdict = verdicts.max().unwrap_or(Verdict::NotChecked);
        }
        all
    }
}
