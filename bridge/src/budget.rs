//! The `[budget]` table: how well the loop must keep time for a run to count.

use std::time::Duration;

use flatbridge_files::text::duration;
use flatbridge_models::Params;
use flatbridge_models::quantity::TIME;
use flatbridge_record::{TimingReport, TimingVerdict};
use flatbridge_runtime::realtime::Timing;
use hdrhistogram::Histogram;

#[derive(Clone, Copy)]
pub struct Budget {
    overruns: u64,
    stale: u64,
    lateness: Option<Duration>,
    reply: Option<Duration>,
}

impl Budget {
    pub fn read(params: &mut Params) -> Self {
        let overruns = params.integer("overruns", "0", 0..=u64::MAX, "How many overruns a run may have");
        let stale = params.integer(
            "stale",
            "0",
            0..=u64::MAX,
            "How often a front end's wires may differ from the bench",
        );
        let mut limit =
            |key, doc| params.optional_quantity(key, TIME, 1e-9..=3600.0, doc).map(Duration::from_secs_f64);
        Self {
            overruns,
            stale,
            lateness: limit("lateness", "How late any tick may be"),
            reply: limit("reply", "How late any reply may be"),
        }
    }

    pub fn judge(&self, timing: &Timing) -> TimingReport {
        let figures = |times: &Histogram<u64>| {
            [0.99, 1.0].map(|share| Duration::from_nanos(times.value_at_quantile(share)))
        };
        let (lateness, reply) = (figures(&timing.lateness), figures(&timing.reply));
        let mut findings = vec![(
            timing.overruns > self.overruns,
            format!("{} overruns, of {} allowed", timing.overruns, self.overruns),
        )];
        let is_too_stale = timing.stale > self.stale;
        if timing.stale > 0 {
            findings.push((
                is_too_stale,
                format!("{} stale on a front end, of {} allowed", timing.stale, self.stale),
            ));
        }
        let worst = [
            ("tick", Some(lateness[1]), self.lateness),
            ("reply", (!timing.reply.is_empty()).then_some(reply[1]), self.reply),
        ];
        for (what, worst, limit) in worst {
            let allowed = limit.map_or(String::new(), |limit| format!(", of {} allowed", duration(limit)));
            findings.push(match worst {
                Some(worst) => (
                    limit.is_some_and(|limit| worst > limit),
                    format!("the latest {what} by {}{allowed}", duration(worst)),
                ),
                None => (false, format!("no {what} was timed")),
            });
        }
        let is_missed = findings.iter().any(|finding| finding.0);
        let reasons: Vec<String> =
            findings.into_iter().filter(|finding| finding.0 == is_missed).map(|finding| finding.1).collect();
        let (verdict, text) = match is_missed {
            _ if timing.lateness.is_empty() && !is_too_stale => {
                (TimingVerdict::Untimed, "no tick went by the wall clock".into())
            }
            true => (TimingVerdict::Missed, reasons.join("; ")),
            false => (TimingVerdict::Met, reasons.join("; ")),
        };
        let [[lateness_p99, lateness_max], [reply_p99, reply_max]] =
            [lateness, reply].map(|pair| pair.map(|span| span.as_secs_f64()));
        TimingReport {
            verdict,
            text,
            overruns: timing.overruns,
            lateness_p99,
            lateness_max,
            reply_p99,
            reply_max,
        }
    }
}
