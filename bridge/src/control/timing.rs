//! The loop's timing figures, added up, and `timing`.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_files::text::{duration, headed_table, quantity};
use flatbridge_record::{Note, TimingReport, TimingVerdict};
use flatbridge_runtime::realtime::{Overrun, Timing};
use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};
use tokio::sync::{Mutex, MutexGuard};

use super::{BenchInfo, Boards, EventLog, Link, Report, ShellError};
use crate::budget::Budget;

const RECORD_INTERVAL: Duration = Duration::from_secs(1);
const BUCKETS: usize = 18;

pub struct TimingTotals {
    link: Link,
    boards: Arc<Boards>,
    budget: Budget,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    since_reset: Timing,
    whole_run: Timing,
}

impl TimingTotals {
    pub fn new(link: Link, boards: Arc<Boards>, budget: Budget) -> Self {
        Self { link, boards, budget, totals: Mutex::default() }
    }

    async fn update(&self) -> Result<MutexGuard<'_, Totals>, ShellError> {
        let mut totals = self.totals.lock().await;
        let recent = self.link.take_timing().await?;
        totals.since_reset.merge(&recent);
        totals.whole_run.merge(&recent);
        Ok(totals)
    }

    /// The figures since the start or the last reset. With `reset`, they start afresh after this.
    pub async fn figures(&self, info: &BenchInfo, reset: bool) -> Result<TimingFigures, ShellError> {
        let timing = &mut self.update().await?.since_reset;
        let figures = TimingFigures {
            tick_lateness: Distribution::of(&timing.lateness),
            cycle_time: Distribution::of(&timing.cycle),
            reply_latency: Distribution::of(&timing.reply),
            overruns: timing.overruns,
            tick_rate: info.layout.tick.hertz(),
            overrun_policy: info.settings.overrun,
        };
        if reset {
            *timing = Timing::default();
        }
        Ok(figures)
    }

    pub async fn overruns(&self) -> Result<u64, ShellError> {
        Ok(self.update().await?.since_reset.overruns)
    }

    /// Judges the whole run against its budget, whatever has been reset.
    pub async fn judge(&self) -> Result<TimingReport, ShellError> {
        if self.boards.is_lead() {
            self.boards.observe().await?;
        }
        Ok(self.verdict(&self.update().await?.whole_run))
    }

    /// A testbed has kept its time only if every board has.
    fn verdict(&self, whole_run: &Timing) -> TimingReport {
        let own = self.budget.judge(whole_run);
        let missed = self.boards.gather(|name, survey| {
            let timing = Some(survey.timing.clone()).filter(|it| it.verdict == TimingVerdict::Missed)?;
            Some(TimingReport { text: format!("on {name}: {}", timing.text), ..timing })
        });
        missed.into_iter().next().filter(|_| own.verdict != TimingVerdict::Missed).map_or(own, |it| it.1)
    }

    /// Records the verdict whenever it changes, so that a recording which is cut short has one too.
    pub(super) async fn record_periodically(self: Arc<Self>, log: Arc<EventLog>) {
        let mut recorded = None;
        while let Ok(report) = self.judge().await {
            if recorded.replace(report.clone()).as_ref() != Some(&report) {
                log.record(self.link.now(), Note::Timing(report));
            }
            tokio::time::sleep(RECORD_INTERVAL).await;
        }
    }

    /// `last` is what the loop still held when it ended.
    pub(super) async fn record_final(&self, last: &Timing, log: &EventLog) {
        let whole_run = &mut self.totals.lock().await.whole_run;
        whole_run.merge(last);
        log.record(self.link.now(), Note::Timing(self.verdict(whole_run)));
    }
}

#[derive(Serialize)]
pub struct TimingFigures {
    pub tick_lateness: Distribution,
    pub cycle_time: Distribution,
    pub reply_latency: Distribution,
    pub overruns: u64,
    #[serde(skip)]
    tick_rate: f64,
    #[serde(skip)]
    overrun_policy: Overrun,
}

/// The percentiles are `None` until there is a sample.
#[derive(Serialize)]
pub struct Distribution {
    #[serde(serialize_with = "as_seconds")]
    p50: Option<Duration>,
    #[serde(serialize_with = "as_seconds")]
    pub p99: Option<Duration>,
    #[serde(serialize_with = "as_seconds", rename = "p99.9")]
    p999: Option<Duration>,
    #[serde(serialize_with = "as_seconds")]
    pub max: Option<Duration>,
    count: u64,
    /// How many samples are below 1 µs, from there to 2 µs, to 4 µs, and so on. The last bucket has the rest.
    histogram: [u64; BUCKETS],
}

fn as_seconds<S: Serializer>(span: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    span.map(|span| span.as_secs_f64()).serialize(serializer)
}

impl Distribution {
    fn of(samples: &Histogram<u64>) -> Self {
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|quantile| {
            (!samples.is_empty()).then(|| Duration::from_nanos(samples.value_at_quantile(quantile)))
        });
        let mut histogram = [0; BUCKETS];
        for step in samples.iter_recorded() {
            let doublings =
                (step.value_iterated_to() / 1000).checked_ilog2().map_or(0, |log| log as usize + 1);
            histogram[doublings.min(BUCKETS - 1)] += step.count_at_value();
        }
        Self { p50, p99, p999, max, count: samples.len(), histogram }
    }

    /// The 50th, 99th and 99.9th percentiles, and the maximum.
    pub fn percentiles(&self) -> [Option<Duration>; 4] {
        [self.p50, self.p99, self.p999, self.max]
    }
}

impl Report for TimingFigures {
    fn text(&self) -> String {
        let measures = [
            ("tick lateness", &self.tick_lateness),
            ("cycle time", &self.cycle_time),
            ("reply latency", &self.reply_latency),
        ];
        let rows = measures.map(|(name, measure)| {
            let [p50, p99, p999, max] = measure.percentiles().map(|span| span.map_or("-".into(), duration));
            [name.into(), p50, p99, p999, max, measure.count.to_string()]
        });
        let table = headed_table(["", "p50", "p99", "p99.9", "max", "count"], rows);
        let (tick, policy) = (quantity(self.tick_rate, "Hz"), self.overrun_policy.name());
        format!("{table}\noverruns: {} at {tick} ({policy})", self.overruns)
    }
}
