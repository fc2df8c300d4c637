//! Which runs a call of `test` has, and running them on several threads with their results in order.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::{fmt, io};

use flatbridge_files::text::warn;
use flatbridge_models::Registry;
use flatbridge_record::export::{Export, Format};
use flatbridge_record::find_segments;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::Signal;

use super::Options;
use crate::bridge::catch_signals;
use crate::cli::{Failure, replace};
use crate::config::Overrides;
use crate::scenario::results::RUN_PAGE;
use crate::scenario::{Outcome, Scenario, Trial, Verdict};

const MAX_JOBS: usize = 256;
/// How many runs that do not pass get a page.
const MAX_PAGES: usize = 20;
/// As the main thread has.
const STACK: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let (index, count) = numbers
            .filter(|(index, count)| (1..=*count).contains(index))
            .ok_or("write it like 2/4, counting from 1")?;
        Ok(Self { index, count })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

struct Run {
    scenario: usize,
    seed: Option<u64>,
    name: String,
}

pub struct Campaign<'a> {
    options: &'a Options,
    folder: &'a Path,
    runs: Vec<Run>,
    is_stopping: AtomicBool,
}

impl<'a> Campaign<'a> {
    pub fn new(options: &'a Options, scenarios: &[Scenario], folder: &'a Path) -> Self {
        let (mut runs, mut taken) = (Vec::new(), HashSet::new());
        for (index, scenario) in scenarios.iter().enumerate() {
            for seed in options.seeds_of(scenario) {
                let wanted = scenario.name() + &seed.map_or(String::new(), |seed| format!("-seed-{seed}"));
                let mut names =
                    (1..).map(|count| if count == 1 { wanted.clone() } else { format!("{wanted}-{count}") });
                let name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
                runs.push(Run { scenario: index, seed, name });
            }
        }
        let Shard { index, count } = options.shard.unwrap_or(Shard { index: 1, count: 1 });
        let runs = runs.into_iter().skip(index - 1).step_by(count).collect();
        Self { options, folder, runs, is_stopping: false.into() }
    }

    /// Gives `take` each run's scenario and outcome, in order. Returns whether an interrupt kept some from running.
    pub fn run(
        &self,
        scenarios: &[Scenario],
        registry: &Registry,
        mut take: impl FnMut(usize, &Outcome) -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let is_alone = |run: &Run| self.options.must_run_alone(&scenarios[run.scenario]);
        let (mut done, mut pages, mut interrupts) = (0, 0, Interrupts::catch()?);
        for batch in self.runs.chunk_by(|one, next| is_alone(one) == is_alone(next)) {
            let jobs =
                if is_alone(&batch[0]) { 1 } else { self.options.jobs.get().min(MAX_JOBS).min(batch.len()) };
            let (next, (sender, finished)) = (&AtomicUsize::new(0), mpsc::sync_channel(0));
            self.is_stopping.fetch_or(interrupts.has_come(), Ordering::Relaxed);
            std::thread::scope(|scope| {
                for (job, sender) in vec![sender; jobs].into_iter().enumerate() {
                    let (scenarios, interrupts) = (scenarios.to_vec(), Interrupts::catch()?);
                    let work = move || {
                        take_own_core(job, jobs);
                        self.work(&scenarios, (batch, next), interrupts, registry, &sender)
                    };
                    std::thread::Builder::new()
                        .name("test".into())
                        .stack_size(STACK)
                        .spawn_scoped(scope, work)?;
                }
                let (mut waiting, mut due) = (BTreeMap::new(), 0);
                for (place, outcome) in finished {
                    waiting.insert(place, outcome);
                    while let Some(outcome) = waiting.remove(&due) {
                        take(batch[due].scenario, &outcome)?;
                        if matches!(outcome.verdict, Verdict::Failed(_) | Verdict::Mistimed(_))
                            && pages < MAX_PAGES
                        {
                            pages += 1;
                            write_page(&outcome.folder);
                        }
                        (due, done) = (due + 1, done + 1);
                    }
                }
                Ok::<_, Failure>(())
            })?;
        }
        Ok(done < self.runs.len())
    }

    fn work(
        &self,
        scenarios: &[Scenario],
        (batch, next): (&[Run], &AtomicUsize),
        mut interrupts: Interrupts,
        registry: &Registry,
        finished: &mpsc::SyncSender<(usize, Outcome)>,
    ) {
        let options = self.options;
        while !self.is_stopping.load(Ordering::Relaxed) && !interrupts.has_come() {
            let place = next.fetch_add(1, Ordering::Relaxed);
            let Some(run) = batch.get(place) else { return };
            let trial = Trial {
                scenario: &scenarios[run.scenario],
                overrides: Overrides { seed: run.seed, ..options.overrides() },
                flight: options.flight.as_deref(),
                wants_real_time: options.real_time,
                allowed: &options.allow,
            };
            let outcome = trial.run(run.name.clone(), &self.folder.join(&run.name), registry);
            if outcome.was_interrupted | finished.send((place, outcome)).is_err() {
                break;
            }
        }
        self.is_stopping.store(true, Ordering::Relaxed);
    }
}

/// With a job for every core, each keeps to one. A bench and its flight software take turns, and waking another core
/// for each turn would cost more than the turn.
fn take_own_core(job: usize, jobs: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    if !cores.is_empty() && jobs.is_multiple_of(cores.len()) {
        let mut own = CpuSet::new();
        own.set(cores[job % cores.len()]);
        sched_setaffinity(None, &own).ok();
    }
}

fn write_page(folder: &Path) {
    let Ok(mut export) = find_segments(&[folder.into()]).and_then(|paths| Export::new(paths, &[], &[]))
    else {
        return;
    };
    if let Err(error) =
        replace(&folder.join(RUN_PAGE), |out| export.write(Format::Html, &mut io::BufWriter::new(out)))
    {
        warn(&format!("note: {error}"));
    }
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
