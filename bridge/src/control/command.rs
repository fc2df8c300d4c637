//! The grammar of commands.

use std::time::Duration;

use flatbridge_engine::Mode;
use flatbridge_models::Period;
use flatbridge_models::suggest::advice;
use flatbridge_runtime::realtime::probe::CheckKind;
use flatbridge_runtime::realtime::{Speed, TimeCommand};

use super::Refusal;
use super::help::Topic;
use super::transfer::Transfer;
use super::words::Words;

#[derive(Debug, PartialEq)]
pub enum ShellCommand {
    Status,
    Units,
    Ports,
    Timing {
        reset: bool,
    },
    Get(Selection),
    Set {
        signal: String,
        value: String,
    },
    Watch {
        selection: Selection,
        rate: Period,
        limit: Limit,
    },
    Dump {
        source: String,
        raw: bool,
        limit: Limit,
    },
    Transfer(Transfer),
    Swap {
        unit: String,
        to: Mode,
        sync: bool,
    },
    ShadowReport(String),
    ShadowReset(String),
    /// The fault as it was written.
    FaultAdd(String),
    FaultList,
    FaultKinds(String),
    Signals(Vec<String>),
    Top(super::top::Options),
    /// One, or all.
    FaultClear(Option<u32>),
    Time {
        order: TimeCommand,
        is_forced: bool,
    },
    /// With the rest of the line.
    Check(CheckKind, String),
    Checks {
        is_ending: bool,
    },
    Save(String),
    Restore {
        name: String,
        is_forced: bool,
    },
    Events,
    Help(Option<String>),
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub patterns: Vec<String>,
    /// What the flight computer is told, in place of the truth.
    pub reported: bool,
    /// For `watch`: both, and what a real unit and its twin say.
    pub compares: bool,
}

/// When a stream ends by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub count: u64,
    pub time: Option<Duration>,
}

impl Limit {
    pub fn is_endless(&self) -> bool {
        self.count == u64::MAX && self.time.is_none()
    }

    /// Runs `stream` for no longer than the time limit.
    pub async fn bound(self, stream: impl Future<Output = Result<(), Refusal>>) -> Result<(), Refusal> {
        tokio::time::timeout(self.time.unwrap_or(Duration::MAX), stream).await.unwrap_or(Ok(()))
    }
}

impl Words {
    fn limit(&mut self) -> Result<Limit, Refusal> {
        let count = self.integer("count")?.unwrap_or(u64::MAX);
        Ok(Limit { count, time: self.duration("for")? })
    }

    /// A rate at the end, in one word or two.
    fn rate(&mut self) -> Result<Period, Refusal> {
        let looks_like_rate = |start: &usize| {
            Period::parse(&self.0[*start..].join(" ")).is_some() || self.0[*start].parse::<f64>().is_ok()
        };
        let Some(start) = (1..self.0.len()).find(looks_like_rate) else { return Ok(Period::from_hertz(2.0)) };
        let typed = self.0.split_off(start).join(" ");
        Period::parse(&typed)
            .filter(|rate| (0.001..=100.0).contains(&rate.hertz()))
            .ok_or_else(|| Refusal::usage(format!("cannot watch at `{typed}`; use 0.001 Hz to 100 Hz")))
    }

    fn selection(&mut self) -> Option<Selection> {
        let reported = self.flag("--reported");
        (!self.0.is_empty()).then(|| Selection {
            patterns: std::mem::take(&mut self.0),
            reported,
            compares: false,
        })
    }
}

impl ShellCommand {
    pub fn parse(line: &str) -> Result<Self, Refusal> {
        let mut words = Words::split(line);
        let topic = Topic::find(&words.next().unwrap_or_else(|| "help".into()))?;
        let command = Self::read_arguments(topic.name, &mut words)?.filter(|_| words.0.is_empty());
        command.ok_or_else(|| Refusal::usage(format!("usage: {}", topic.usage())))
    }

    /// Whether it only looks, and so has no place in a recording.
    pub fn is_passive(&self) -> bool {
        use ShellCommand::*;
        matches!(
            self,
            Status
                | Units
                | Ports
                | Timing { .. }
                | Get(_)
                | Watch { .. }
                | Dump { .. }
                | ShadowReport(_)
                | FaultList
                | FaultKinds(_)
                | Signals(_)
                | Top(_)
                | Checks { is_ending: false }
                | Events
                | Help(_)
        )
    }

    fn read_swap(words: &mut Words) -> Result<Option<Self>, Refusal> {
        let (Some(unit), Some(mode)) = (words.next(), words.next()) else { return Ok(None) };
        let found = Mode::NAMED.into_iter().find(|known| known.0.eq_ignore_ascii_case(&mode));
        let (_, to) = found.ok_or_else(|| {
            Refusal::usage(format!(
                "unknown mode `{mode}`; {}",
                advice(&mode, Mode::NAMED.map(|known| known.0))
            ))
        })?;
        Ok(Some(Self::Swap { unit, to, sync: to.is_real() && words.flag("sync") }))
    }

    fn read_fault(words: &mut Words) -> Option<Self> {
        match words.next()?.to_lowercase().as_str() {
            "add" => {
                let quoted = words
                    .0
                    .drain(..)
                    .map(|word| if word.contains(' ') { format!("\"{word}\"") } else { word });
                Some(Self::FaultAdd(quoted.collect::<Vec<_>>().join(" ")))
            }
            "kinds" => words.next().map(Self::FaultKinds),
            "list" => Some(Self::FaultList),
            "clear" if words.flag("all") => Some(Self::FaultClear(None)),
            "clear" => words.next()?.parse().ok().map(|id| Self::FaultClear(Some(id))),
            _ => None,
        }
    }

    fn read_time(name: &str, words: &mut Words) -> Result<Option<Self>, Refusal> {
        let is_forced = words.flag("--force");
        let order = match name {
            "pause" => Some(TimeCommand::Pause),
            "resume" => Some(TimeCommand::Resume),
            "step" => {
                let typed = words.next().unwrap_or_else(|| "1".into());
                let ticks = typed.parse().ok().filter(|&ticks| ticks > 0).ok_or_else(|| {
                    Refusal::usage(format!("cannot step `{typed}`; give a whole number of ticks, from 1"))
                })?;
                Some(TimeCommand::Step { ticks, is_hurried: true })
            }
            _ => words
                .next()
                .map(|typed| Speed::parse(&typed))
                .transpose()
                .map_err(Refusal::usage)?
                .map(TimeCommand::Speed),
        };
        Ok(order.map(|order| Self::Time { order, is_forced }))
    }

    /// `None` if an argument is missing.
    fn read_arguments(name: &str, words: &mut Words) -> Result<Option<Self>, Refusal> {
        if let Some((_, aim)) = CheckKind::NAMED.into_iter().find(|known| known.0 == name) {
            return Ok(
                (!words.0.is_empty()).then(|| Self::Check(aim, std::mem::take(&mut words.0).join(" ")))
            );
        }
        Ok(match name {
            "checks" => Some(Self::Checks { is_ending: words.flag("end") }),
            "save" => words.next().map(Self::Save),
            "restore" => {
                let is_forced = words.flag("--force");
                words.next().map(|name| Self::Restore { name, is_forced })
            }
            "status" => Some(Self::Status),
            "events" => Some(Self::Events),
            "pause" | "resume" | "step" | "speed" => Self::read_time(name, words)?,
            "swap" => Self::read_swap(words)?,
            "shadow" => match (words.next().unwrap_or_default().to_lowercase().as_str(), words.next()) {
                ("report", unit) => unit.map(Self::ShadowReport),
                ("reset", unit) => unit.map(Self::ShadowReset),
                _ => None,
            },
            "fault" => Self::read_fault(words),
            "signals" => Some(Self::Signals(std::mem::take(&mut words.0))),
            "top" => Some(Self::Top(super::top::Options {
                is_ascii: words.flag("--ascii"),
                patterns: std::mem::take(&mut words.0),
            })),
            "units" => Some(Self::Units),
            "ports" => Some(Self::Ports),
            "timing" => Some(Self::Timing { reset: words.flag("reset") }),
            "get" => words.selection().map(Self::Get),
            "set" => words
                .next()
                .filter(|_| !words.0.is_empty())
                .map(|signal| Self::Set { signal, value: std::mem::take(&mut words.0).join(" ") }),
            "watch" => {
                let (limit, reported, compares) =
                    (words.limit()?, words.flag("--reported"), words.flag("--compare"));
                let rate = words.rate()?;
                words.selection().map(|selection| Self::Watch {
                    selection: Selection { reported, compares, ..selection },
                    rate,
                    limit,
                })
            }
            "dump" => {
                let limit = words.limit()?;
                words.next().map(|source| Self::Dump { source, raw: words.flag("raw"), limit })
            }
            "transfer" => {
                let (address, to_read, port) =
                    (words.integer("address")?, words.integer("read")?.unwrap_or(0), words.next());
                let written = words.bytes()?;
                port.map(|port| Self::Transfer(Transfer { port, address, written, to_read }))
            }
            _ => Some(Self::Help(words.next())),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_rate_may_be_written_in_many_ways() {
        for line in ["watch a.* 10 for=2s", "WATCH a.* 10 Hz for='2 s'", "  watch for=2s a.*   100ms"] {
            let selection = Selection { patterns: vec!["a.*".into()], reported: false, compares: false };
            let limit = Limit { count: u64::MAX, time: Some(Duration::from_secs(2)) };
            assert_eq!(
                ShellCommand::parse(line),
                Ok(ShellCommand::Watch { selection, rate: Period::from_hertz(10.0), limit })
            );
        }
    }

    #[test]
    fn mistakes_get_the_usage_or_the_nearest_command() {
        let error = |line| ShellCommand::parse(line).unwrap_err().error;
        assert_eq!(error("stauts"), "unknown command `stauts`; did you mean `status`?");
        assert_eq!(error("set a.b"), "usage: set SIGNAL VALUE");
        assert_eq!(error("status now"), "usage: status");
        assert_eq!(error("watch a 0"), "cannot watch at `0`; use 0.001 Hz to 100 Hz");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_is_a_command_or_a_printable_refusal(
            line in "(watch|step|speed|dump|transfer|set|get|help|)( (for=|count=|--reported|'|-1e99|5|Hz|.{0,4})){0,6}",
        ) {
            if let Err(refusal) = ShellCommand::parse(&line) {
                prop_assert!(refusal.usage && !refusal.error.contains(|c: char| c.is_control()));
            }
        }
    }
}
