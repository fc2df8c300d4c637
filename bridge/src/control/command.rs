//! The grammar of commands, and how each is classified.

// A new command must be classified on purpose, and not by falling into a default.
#![deny(clippy::wildcard_enum_match_arm)]

use std::time::Duration;

use flatbridge_engine::Mode;
use flatbridge_models::Period;
use flatbridge_models::suggest::advice;
use flatbridge_runtime::realtime::probe::CheckKind;
use flatbridge_runtime::realtime::{Speed, TimeCommand};

use super::ShellError;
use super::help::Topic;
use super::send::Content;
use super::transfer::Transfer;
use super::verdict::{Allowance, Expectations};
use super::words::Words;

/// The first word of a command. [`TOPICS`](super::help::TOPICS) gives each its name and its help.
#[derive(Clone, Copy)]
pub enum Verb {
    Status,
    Top,
    Signals,
    Units,
    Ports,
    Timing,
    Get,
    Set,
    Watch,
    History,
    Dump,
    Transfer,
    Send,
    Swap,
    Shadow,
    Fault,
    Pause,
    Resume,
    Step,
    Speed,
    Save,
    Restore,
    Tune,
    Reload,
    Wait,
    Expect,
    Always,
    Never,
    Checks,
    Events,
    Help,
}

/// What a command may change.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Only statistics. A read-only client may not run it, but a recording leaves it out.
    ResetStatistics,
    /// The bench itself, so the command is recorded.
    Write,
}

/// How a command runs. Any that is not instant is cancelled when its client leaves.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandKind {
    Instant,
    Step,
    Wait,
    Check,
    /// It has many replies. Without `count` or `for`, only its client ends it.
    Stream {
        is_endless: bool,
    },
}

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
    History {
        patterns: Vec<String>,
        since: Option<Duration>,
    },
    Dump {
        source: String,
        raw: bool,
        limit: Limit,
    },
    Transfer(Transfer),
    Send {
        buffer: String,
        content: Content,
    },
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
    FaultTargets,
    FaultKinds(String),
    Signals(Vec<String>),
    Top(super::top::Options),
    /// The id of one fault, or `None` for all.
    FaultClear(Option<u32>),
    Time {
        command: TimeCommand,
        is_forced: bool,
    },
    /// The kind of check, and its condition as it was written.
    Check(CheckKind, String),
    Checks {
        is_ending: bool,
    },
    ChecksFinal(Expectations),
    Save(String),
    Tune {
        parameter: String,
        value: String,
    },
    Reload,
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
    /// For `watch --compare`: show the true and the reported value, and those of a real unit and its twin.
    pub compares: bool,
}

/// The `count` and `for` options, which end a stream.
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
    pub async fn bound(self, stream: impl Future<Output = Result<(), ShellError>>) -> Result<(), ShellError> {
        tokio::time::timeout(self.time.unwrap_or(Duration::MAX), stream).await.unwrap_or(Ok(()))
    }
}

impl Words {
    fn limit(&mut self) -> Result<Limit, ShellError> {
        let count = self.integer("count")?.unwrap_or(u64::MAX);
        Ok(Limit { count, time: self.duration("for")? })
    }

    /// Takes a rate, in one word or two, off the end. The default is 2 Hz.
    fn rate(&mut self) -> Result<Period, ShellError> {
        let looks_like_rate = |start: &usize| {
            Period::parse(&self.0[*start..].join(" ")).is_some() || self.0[*start].parse::<f64>().is_ok()
        };
        let Some(start) = (1..self.0.len()).find(looks_like_rate) else { return Ok(Period::from_hertz(2.0)) };
        let typed = self.0.split_off(start).join(" ");
        Period::parse(&typed)
            .filter(|rate| (0.001..=100.0).contains(&rate.hertz()))
            .ok_or_else(|| ShellError::usage(format!("cannot watch at `{typed}`; use 0.001 Hz to 100 Hz")))
    }

    fn step(&mut self) -> Result<Option<TimeCommand>, ShellError> {
        let typed = self.next().unwrap_or_else(|| "1".into());
        let ticks = typed.parse().ok().filter(|&ticks| ticks > 0).ok_or_else(|| {
            ShellError::usage(format!("cannot step `{typed}`; give a whole number of ticks, from 1"))
        })?;
        Ok(Some(TimeCommand::Step { ticks, is_hurried: true }))
    }

    fn speed(&mut self) -> Result<Option<TimeCommand>, ShellError> {
        let Some(typed) = self.next() else { return Ok(None) };
        Ok(Some(TimeCommand::Speed(Speed::parse(&typed).map_err(ShellError::usage)?)))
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
    pub fn parse(line: &str) -> Result<Self, ShellError> {
        let mut words = Words::split(line);
        let topic = Topic::find(&words.next().unwrap_or_else(|| "help".into()))?;
        let command = Self::read_arguments(topic.verb, &mut words)?.filter(|_| words.0.is_empty());
        command.ok_or_else(|| ShellError::usage(format!("usage: {}", topic.usage())))
    }

    pub fn access(&self) -> Access {
        use ShellCommand::*;
        match self {
            Status | Units | Ports | Timing { reset: false } | Events | Help(_) | Top(_) => Access::Read,
            Get(_) | Watch { .. } | Dump { .. } | Signals(_) | ShadowReport(_) => Access::Read,
            FaultList | FaultTargets | FaultKinds(_) | Checks { is_ending: false } => Access::Read,
            History { .. } => Access::Read,
            Timing { reset: true } => Access::ResetStatistics,
            Set { .. } | Transfer(_) | Swap { .. } | ShadowReset(_) | Time { .. } => Access::Write,
            FaultAdd(_) | FaultClear(_) | Check(..) | Checks { is_ending: true } => Access::Write,
            ChecksFinal(_) | Save(_) | Restore { .. } | Send { .. } => Access::Write,
            Tune { .. } | Reload => Access::Write,
        }
    }

    pub fn kind(&self) -> CommandKind {
        use ShellCommand::*;
        match self {
            Watch { limit, .. } | Dump { limit, .. } => {
                CommandKind::Stream { is_endless: limit.is_endless() }
            }
            Check(CheckKind::Wait, _) => CommandKind::Wait,
            Check(CheckKind::Expect | CheckKind::Always | CheckKind::Never, _) => CommandKind::Check,
            Time { command: TimeCommand::Step { .. }, .. } => CommandKind::Step,
            Time { command: TimeCommand::Pause | TimeCommand::Resume | TimeCommand::Speed(_), .. }
            | Status
            | Units
            | Ports
            | Timing { .. }
            | Get(_)
            | History { .. }
            | Set { .. }
            | Transfer(_)
            | Send { .. }
            | Swap { .. }
            | ShadowReport(_)
            | ShadowReset(_)
            | FaultAdd(_)
            | FaultList
            | FaultTargets
            | FaultKinds(_)
            | FaultClear(_)
            | Signals(_)
            | Top(_)
            | Checks { .. }
            | ChecksFinal(_)
            | Save(_)
            | Restore { .. }
            | Tune { .. }
            | Reload
            | Events
            | Help(_) => CommandKind::Instant,
        }
    }

    fn read_swap(words: &mut Words) -> Result<Option<Self>, ShellError> {
        let (Some(unit), Some(mode)) = (words.next(), words.next()) else { return Ok(None) };
        let found = Mode::NAMED.into_iter().find(|known| known.0.eq_ignore_ascii_case(&mode));
        let (_, to) = found.ok_or_else(|| {
            ShellError::usage(format!(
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
            "targets" => Some(Self::FaultTargets),
            "kinds" => words.next().map(Self::FaultKinds),
            "list" => Some(Self::FaultList),
            "clear" if words.flag("all") => Some(Self::FaultClear(None)),
            "clear" => words.next()?.parse().ok().map(|id| Self::FaultClear(Some(id))),
            _ => None,
        }
    }

    fn read_time(
        words: &mut Words,
        read: impl FnOnce(&mut Words) -> Result<Option<TimeCommand>, ShellError>,
    ) -> Result<Option<Self>, ShellError> {
        let is_forced = words.flag("--force");
        Ok(read(words)?.map(|command| Self::Time { command, is_forced }))
    }

    fn read_check(kind: CheckKind, words: &mut Words) -> Option<Self> {
        (!words.0.is_empty()).then(|| Self::Check(kind, std::mem::take(&mut words.0).join(" ")))
    }

    /// Returns `None` if an argument is missing.
    fn read_arguments(verb: Verb, words: &mut Words) -> Result<Option<Self>, ShellError> {
        Ok(match verb {
            Verb::Checks if words.flag("final") => {
                let allowed = Allowance::parse_list(&words.option("allow").unwrap_or_default())?;
                Some(Self::ChecksFinal(Expectations { has_flight: words.flag("flight"), allowed }))
            }
            Verb::Checks => Some(Self::Checks { is_ending: words.flag("end") }),
            Verb::Save => words.next().map(Self::Save),
            Verb::Restore => {
                let is_forced = words.flag("--force");
                words.next().map(|name| Self::Restore { name, is_forced })
            }
            Verb::Tune => words
                .next()
                .filter(|_| !words.0.is_empty())
                .map(|parameter| Self::Tune { parameter, value: std::mem::take(&mut words.0).join(" ") }),
            Verb::Reload => Some(Self::Reload),
            Verb::Status => Some(Self::Status),
            Verb::Events => Some(Self::Events),
            Verb::Pause => Self::read_time(words, |_| Ok(Some(TimeCommand::Pause)))?,
            Verb::Resume => Self::read_time(words, |_| Ok(Some(TimeCommand::Resume)))?,
            Verb::Step => Self::read_time(words, Words::step)?,
            Verb::Speed => Self::read_time(words, Words::speed)?,
            Verb::Wait => Self::read_check(CheckKind::Wait, words),
            Verb::Expect => Self::read_check(CheckKind::Expect, words),
            Verb::Always => Self::read_check(CheckKind::Always, words),
            Verb::Never => Self::read_check(CheckKind::Never, words),
            Verb::Swap => Self::read_swap(words)?,
            Verb::Shadow => match (words.next().unwrap_or_default().to_lowercase().as_str(), words.next()) {
                ("report", unit) => unit.map(Self::ShadowReport),
                ("reset", unit) => unit.map(Self::ShadowReset),
                _ => None,
            },
            Verb::Fault => Self::read_fault(words),
            Verb::Signals => Some(Self::Signals(std::mem::take(&mut words.0))),
            Verb::Top => Some(Self::Top(super::top::Options {
                is_ascii: words.flag("--ascii"),
                patterns: std::mem::take(&mut words.0),
            })),
            Verb::Units => Some(Self::Units),
            Verb::Ports => Some(Self::Ports),
            Verb::Timing => Some(Self::Timing { reset: words.flag("reset") }),
            Verb::Get => words.selection().map(Self::Get),
            Verb::Set => words
                .next()
                .filter(|_| !words.0.is_empty())
                .map(|signal| Self::Set { signal, value: std::mem::take(&mut words.0).join(" ") }),
            Verb::Watch => {
                let (limit, reported, compares) =
                    (words.limit()?, words.flag("--reported"), words.flag("--compare"));
                let rate = words.rate()?;
                words.selection().map(|selection| Self::Watch {
                    selection: Selection { reported, compares, ..selection },
                    rate,
                    limit,
                })
            }
            Verb::History => {
                let since = words.duration("since")?;
                (!words.0.is_empty()).then(|| Self::History { patterns: std::mem::take(&mut words.0), since })
            }
            Verb::Dump => {
                let limit = words.limit()?;
                words.next().map(|source| Self::Dump { source, raw: words.flag("raw"), limit })
            }
            Verb::Transfer => {
                let (address, to_read, port) =
                    (words.integer("address")?, words.integer("read")?.unwrap_or(0), words.next());
                let written = words.bytes()?;
                port.map(|port| Self::Transfer(Transfer { port, address, written, to_read }))
            }
            Verb::Send => words
                .next()
                .zip(Content::read(words)?)
                .map(|(buffer, content)| Self::Send { buffer, content }),
            Verb::Help => Some(Self::Help(words.next())),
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
        let error = |line| ShellCommand::parse(line).unwrap_err().to_string();
        assert_eq!(error("stauts"), "unknown command `stauts`; did you mean `status`?");
        assert_eq!(error("set a.b"), "usage: set SIGNAL VALUE");
        assert_eq!(error("status now"), "usage: status");
        assert_eq!(error("watch a 0"), "cannot watch at `0`; use 0.001 Hz to 100 Hz");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_is_a_command_or_a_printable_error(
            line in "(watch|step|speed|dump|transfer|send|set|get|help|)( (@|for=|count=|--reported|'|-1e99|5|Hz|.{0,4})){0,6}",
        ) {
            if let Err(error) = ShellCommand::parse(&line) {
                prop_assert!(error.is_usage() && !error.to_string().contains(|c: char| c.is_control()));
            }
        }
    }
}
