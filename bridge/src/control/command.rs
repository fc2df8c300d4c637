//! The grammar of commands, and their help.

use std::time::Duration;

use flatbridge_models::Period;
use flatbridge_models::quantity::TIME;
use flatbridge_models::suggest::advice;
use serde_json::json;

use super::transfer::Transfer;
use super::{Refusal, Reply};
use crate::text::table;

#[derive(Debug, PartialEq)]
pub enum Command {
    Status,
    Units,
    Ports,
    Timing { reset: bool },
    Get(Selection),
    Set { signal: String, value: String },
    Watch { selection: Selection, rate: Period, limit: Limit },
    Dump { source: String, raw: bool, limit: Limit },
    Transfer(Transfer),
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

/// The arguments that have not been taken yet.
pub struct Words(pub Vec<String>);

impl Words {
    /// Splits at spaces. Quotes keep a word whole.
    fn split(line: &str) -> Self {
        let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
        for c in line.chars() {
            match (c, quote) {
                ('"' | '\'', None) => quote = Some(c),
                _ if Some(c) == quote => quote = None,
                (_, None) if c.is_whitespace() => words.push(std::mem::take(&mut word)),
                _ => word.push(c),
            }
        }
        words.push(word);
        words.retain(|word| !word.is_empty());
        Self(words)
    }

    pub fn next(&mut self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    fn flag(&mut self, name: &str) -> bool {
        let found = self.0.iter().position(|word| word.eq_ignore_ascii_case(name));
        found.map(|index| self.0.remove(index)).is_some()
    }

    /// The value of `key=value`.
    fn option(&mut self, key: &str) -> Option<String> {
        let index = self
            .0
            .iter()
            .position(|word| word.split_once('=').is_some_and(|pair| pair.0.eq_ignore_ascii_case(key)))?;
        Some(self.0.remove(index).split_off(key.len() + 1))
    }

    /// The value of `key=N`, in decimal or `0x` hexadecimal.
    fn integer<T: TryFrom<u64>>(&mut self, key: &str) -> Result<Option<T>, Refusal> {
        let Some(typed) = self.option(key) else { return Ok(None) };
        let value = typed
            .to_lowercase()
            .strip_prefix("0x")
            .map_or(typed.parse(), |digits| u64::from_str_radix(digits, 16));
        let value = value.ok().and_then(|value| value.try_into().ok());
        value.map(Some).ok_or_else(|| {
            Refusal::usage(format!("`{key}` cannot be `{typed}`; use a whole number that fits"))
        })
    }

    /// All that is left, as pairs of hexadecimal digits.
    fn bytes(&mut self) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::new();
        for word in std::mem::take(&mut self.0) {
            bytes
                .extend(parse_hex(&word).ok_or_else(|| {
                    Refusal::usage(format!("`{word}` is not bytes; write them like A4 00"))
                })?);
        }
        Ok(bytes)
    }

    fn limit(&mut self) -> Result<Limit, Refusal> {
        let count = self.integer("count")?.unwrap_or(u64::MAX);
        let time =
            self.option("for").map(|time| parse_duration(&time).map_err(Refusal::usage)).transpose()?;
        Ok(Limit { count, time })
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

fn parse_hex(word: &str) -> Option<Vec<u8>> {
    let digits: Option<Vec<u32>> =
        word.trim_start_matches("0x").chars().filter(|&c| c != ' ').map(|c| c.to_digit(16)).collect();
    digits
        .filter(|digits| digits.len().is_multiple_of(2))
        .map(|digits| digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = TIME.parse(text).map_err(|error| format!("{}; {}", error.cause, error.fix))?;
    Duration::try_from_secs_f64(seconds).map_err(|_| format!("`{text}` is not a time that can pass"))
}

impl Command {
    pub fn parse(line: &str) -> Result<Self, Refusal> {
        let mut words = Words::split(line);
        let topic = Topic::find(&words.next().unwrap_or_else(|| "help".into()))?;
        let command = Self::read_arguments(topic.name, &mut words)?.filter(|_| words.0.is_empty());
        command.ok_or_else(|| Refusal::usage(format!("usage: {}", topic.usage())))
    }

    /// `None` if an argument is missing.
    fn read_arguments(name: &str, words: &mut Words) -> Result<Option<Self>, Refusal> {
        Ok(match name {
            "status" => Some(Self::Status),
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
            line in "(watch|dump|transfer|set|get|help|)( (for=|count=|--reported|'|-1e99|5|Hz|.{0,4})){0,6}",
        ) {
            if let Err(refusal) = Command::parse(&line) {
                prop_assert!(refusal.usage && !refusal.error.contains(|c: char| c.is_control()));
            }
        }
    }
}
