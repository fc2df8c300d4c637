//! The grammar of commands, and their help.

use std::time::Duration;

use flatbridge_models::Period;

use flatbridge_models::suggest::advice;
use serde_json::json;

use super::transfer::Transfer;
use super::words::Words;
use super::{Refusal, Reply};
use crate::engine::Mode;
use crate::realtime::{Speed, TimeOrder};
use crate::text::table;

#[derive(Debug, PartialEq)]
pub enum Command {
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
    /// One, or all.
    FaultClear(Option<u32>),
    Time {
        order: TimeOrder,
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

pub struct Topic {
    pub name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    detail: &'static str,
}

const fn topic(
    name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    detail: &'static str,
) -> Topic {
    Topic { name, arguments, summary, detail }
}

pub const TOPICS: &[Topic] = &[
    topic("status", "", "the bench at a glance", ""),
    topic("units", "", "each unit's mode, power and traffic", ""),
    topic("ports", "", "each port's place, traffic and losses", ""),
    topic(
        "timing",
        "[reset]",
        "lateness, cycle time, latency, overruns",
        "Reply latency is what the bridge adds to the unit's own delay and the wire time.\n\
         `reset` shows the figures and then starts them afresh.",
    ),
    topic(
        "get",
        "GLOB... [--reported]",
        "read signals",
        "`*` and `?` are wild, and a unit or a vector stands for all that is in it.\n\
         `--reported` gives what the flight computer is told, in place of the truth.\n\
         Example: get wheel_*.speed plant.rate",
    ),
    topic(
        "set",
        "SIGNAL VALUE",
        "change a signal",
        "A bare number is in SI units. Example: set plant.rate.x 5 deg/s",
    ),
    topic(
        "watch",
        "GLOB... [RATE]",
        "follow signals until a key is pressed",
        "RATE is 2 Hz unless given, and at most 100 Hz. `count=N` or `for=TIME` ends it.\n\
         It takes `--reported` as `get` does. Example: watch plant.rate 10Hz for=5s",
    ),
    topic(
        "dump",
        "PORT|UNIT [raw]",
        "show traffic, decoded, until a key is pressed",
        "`>` is towards the unit and `<` is from it. `raw` shows bytes or CAN frames.\n\
         `count=N` or `for=TIME` ends it. Example: dump wheels count=10",
    ),
    topic(
        "transfer",
        "PORT [HEX...]",
        "one SPI or I2C transaction",
        "It writes HEX, then reads `read=N` bytes, at `address=A`. On SPI it shows a byte\n\
         for each one clocked. Example: transfer sensors 24 address=0x20 read=9",
    ),
    topic(
        "swap",
        "UNIT MODE [sync]",
        "who plays it: virtual, real, shadow or off",
        "`sync` also commands the real unit into the model's state.\nExample: swap wheel_x real sync",
    ),
    topic(
        "shadow",
        "report|reset UNIT",
        "where a real unit departs from its model",
        "`reset` clears the report, and starts the model from the real unit's state.",
    ),
    topic(
        "fault",
        "add|list|clear ...",
        "break things on purpose",
        "fault add TARGET KIND [OPTION=VALUE...] | fault list | fault clear ID|all\n\
         unit:    dead hang reset brownout overcurrent, and its model's own\n\
         signal:  stuck bias drift scale noise spike dropout          value=\n\
         frame:   drop delay jitter duplicate reorder truncate garbage babble\n\
         \x20                                                   time= length= dir=in\n\
         bit:     flip set clear ber                                  byte= bit= crc=fix\n\
         port:    cut stuck-high stuck-low glitch\n\
         when:    at=TIME after=TIME when=SIGNAL>VALUE nth=N match=WORD rate=CHANCE\n\
         until:   for=TIME count=N\n\
         Example: fault add wheel_x drop rate=0.1 for=5s",
    ),
    topic("pause", "", "stop bench time", "On a bench with real ports it needs `--force`."),
    topic("resume", "", "let it go on", ""),
    topic(
        "step",
        "[N]",
        "run N ticks, then pause",
        "N is 1 unless given. On a bench with real ports it needs `--force`.",
    ),
    topic(
        "speed",
        "FACTOR|max",
        "how fast bench time goes",
        "1 is real time. On a bench with real ports any other needs `--force`.",
    ),
    topic("events", "", "recent swaps, faults and link changes", ""),
    topic("help", "[COMMAND]", "this list, or more about one command", ""),
];

impl Topic {
    fn find(name: &str) -> Result<&'static Self, Refusal> {
        TOPICS.iter().find(|topic| topic.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Refusal::usage(format!(
                "unknown command `{name}`; {}",
                advice(name, TOPICS.iter().map(|topic| topic.name))
            ))
        })
    }

    fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().into()
    }
}

pub fn help(name: Option<&str>) -> Result<Reply, Refusal> {
    let describe =
        |topic: &Topic| json!({"command": topic.name, "usage": topic.usage(), "summary": topic.summary});
    let Some(topic) = name.map(Topic::find).transpose()? else {
        let text = table(TOPICS.iter().map(|topic| [topic.usage(), topic.summary.into()]));
        return Ok(Reply::new(text, TOPICS.iter().map(describe).collect()));
    };
    Ok(Reply::new(
        format!("{}: {}\n{}", topic.usage(), topic.summary, topic.detail).trim_end(),
        describe(topic),
    ))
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
        (!self.0.is_empty()).then(|| Selection { patterns: std::mem::take(&mut self.0), reported })
    }
}

impl Command {
    pub fn parse(line: &str) -> Result<Self, Refusal> {
        let mut words = Words::split(line);
        let topic = Topic::find(&words.next().unwrap_or_else(|| "help".into()))?;
        let command = Self::read_arguments(topic.name, &mut words)?.filter(|_| words.0.is_empty());
        command.ok_or_else(|| Refusal::usage(format!("usage: {}", topic.usage())))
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
            "list" => Some(Self::FaultList),
            "clear" if words.flag("all") => Some(Self::FaultClear(None)),
            "clear" => words.next()?.parse().ok().map(|id| Self::FaultClear(Some(id))),
            _ => None,
        }
    }

    fn read_time(name: &str, words: &mut Words) -> Result<Option<Self>, Refusal> {
        let is_forced = words.flag("--force");
        let order = match name {
            "pause" => Some(TimeOrder::Pause),
            "resume" => Some(TimeOrder::Resume),
            "step" => {
                let typed = words.next().unwrap_or_else(|| "1".into());
                let ticks = typed.parse().ok().filter(|&ticks| ticks > 0).ok_or_else(|| {
                    Refusal::usage(format!("cannot step `{typed}`; give a whole number of ticks, from 1"))
                })?;
                Some(TimeOrder::Step { ticks, is_hurried: true })
            }
            _ => words
                .next()
                .map(|typed| Speed::parse(&typed))
                .transpose()
                .map_err(Refusal::usage)?
                .map(TimeOrder::Speed),
        };
        Ok(order.map(|order| Self::Time { order, is_forced }))
    }

    /// `None` if an argument is missing.
    fn read_arguments(name: &str, words: &mut Words) -> Result<Option<Self>, Refusal> {
        Ok(match name {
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
            "units" => Some(Self::Units),
            "ports" => Some(Self::Ports),
            "timing" => Some(Self::Timing { reset: words.flag("reset") }),
            "get" => words.selection().map(Self::Get),
            "set" => words
                .next()
                .filter(|_| !words.0.is_empty())
                .map(|signal| Self::Set { signal, value: std::mem::take(&mut words.0).join(" ") }),
            "watch" => {
                let (limit, reported) = (words.limit()?, words.flag("--reported"));
                let rate = words.rate()?;
                words.selection().map(|selection| Self::Watch {
                    selection: Selection { reported, ..selection },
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
            let selection = Selection { patterns: vec!["a.*".into()], reported: false };
            let limit = Limit { count: u64::MAX, time: Some(Duration::from_secs(2)) };
            assert_eq!(
                Command::parse(line),
                Ok(Command::Watch { selection, rate: Period::from_hertz(10.0), limit })
            );
        }
    }

    #[test]
    fn mistakes_get_the_usage_or_the_nearest_command() {
        let error = |line| Command::parse(line).unwrap_err().error;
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
            if let Err(refusal) = Command::parse(&line) {
                prop_assert!(refusal.usage && !refusal.error.contains(|c: char| c.is_control()));
            }
        }
    }
}
