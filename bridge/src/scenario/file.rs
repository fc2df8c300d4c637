//! Reading a scenario file.

use std::path::{Path, PathBuf};

use flatbridge_files::{Diagnostics, FileError, Source, Span};
use flatbridge_models::Registry;
use flatbridge_models::suggest::nearest;

use crate::config::{Bench, Overrides};
use crate::control::{Allowance, CommandKind, MAX_LINE_LEN, ShellError, TimeUse, time_use, validate};

const FORMAT: u32 = 1;
const MAX_SEEDS: u64 = 100_000;
const HEADINGS: [&str; 7] = ["format", "bench", "flight", "start", "seeds", "pace", "allow"];

pub struct Scenario {
    pub path: PathBuf,
    pub bench: Source,
    /// Shell commands: the flight software, and other programs such as a host simulator.
    pub flight: Option<String>,
    pub helpers: Vec<String>,
    pub seeds: Option<Seeds>,
    pub wants_real_time: bool,
    pub allowed: Vec<Allowance>,
    pub steps: Vec<Step>,
    pub checks: usize,
}

pub struct Step {
    pub line: usize,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seeds(pub Vec<u64>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SeedsError {
    #[error("`{0}` is not a seed, nor a range like 1..20")]
    Malformed(String),
    #[error("that is more than {MAX_SEEDS} seeds")]
    TooMany,
    #[error("no seed is given")]
    Empty,
}

impl Seeds {
    /// Reads `1..20`, `1-20`, `3, 5, 8`, or any mixture of them.
    pub fn parse(text: &str) -> Result<Self, SeedsError> {
        let (mut seeds, joined) =
            (Vec::new(), text.replace("..=", "-").replace("..", "-").replace(" -", "-").replace("- ", "-"));
        for item in joined.split([',', ' ', '\t']).filter(|item| !item.is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range =
                first.parse().ok().zip(last.parse().ok()).filter(|(first, last): &(u64, u64)| first <= last);
            let (first, last) = range.ok_or_else(|| SeedsError::Malformed(item.into()))?;
            if (last - first).saturating_add(seeds.len() as u64) >= MAX_SEEDS {
                return Err(SeedsError::TooMany);
            }
            seeds.extend(first..=last);
        }
        if seeds.is_empty() { Err(SeedsError::Empty) } else { Ok(Self(seeds)) }
    }
}

/// A mistake in one of the [`HEADINGS`].
#[derive(Debug, thiserror::Error)]
enum HeadingError {
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("every program starts with the bench")]
    LateStart,
    #[error("`{0}` has no value")]
    NoValue(String),
    #[error("this file is in format {0}, and this flatbridge reads {FORMAT}")]
    NewerFormat(u32),
    #[error("`{0}` is not a format")]
    NotAFormat(String),
    #[error(transparent)]
    Seeds(#[from] SeedsError),
    #[error("`{0}` is not a pace")]
    NotAPace(String),
    #[error("{cause}")]
    NotAnAllowance { cause: String, fix: String },
}

impl HeadingError {
    fn fix(&self) -> &str {
        match self {
            Self::Repeated(_) => "remove one",
            Self::LateStart => "move this above the first command",
            Self::NoValue(_) => "fill it in or remove it",
            Self::NewerFormat(_) => "upgrade flatbridge",
            Self::NotAFormat(_) => "write `format 1`",
            Self::Seeds(_) => "write it like `seeds 1..20`",
            Self::NotAPace(_) => "write `pace real-time` or `pace fast`",
            Self::NotAnAllowance { fix, .. } => fix,
        }
    }
}

/// A line that is neither blank nor a comment.
struct Line<'a> {
    span: Span,
    number: usize,
    text: &'a str,
    /// Its first word in lower case, and what follows.
    word: String,
    rest: &'a str,
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut end = 0;
    text.split_inclusive('\n').zip(1..).filter_map(move |(line, number)| {
        end += line.len();
        let (start, text) = (end - line.trim_start().len(), line.trim());
        let word = text.split([' ', '\t', '=', ':']).next().unwrap_or_default();
        let rest = text[word.len()..].trim_start().trim_start_matches(['=', ':']).trim_start();
        (!text.is_empty() && !text.starts_with('#')).then(|| Line {
            span: start..start + text.len(),
            number,
            text,
            word: word.to_lowercase(),
            rest,
        })
    })
}

fn without_comment(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    text[..comment.map_or(text.len(), |comment| comment.0)].trim_end()
}

/// Finds each standing check that ends before any time can have passed.
fn refuse_timeless_checks(steps: &[Line], bench: &Bench, report: &mut Diagnostics) {
    let uses: Vec<_> =
        steps.iter().map(|line| time_use(bench.engine.layout(), without_comment(line.text))).collect();
    for (index, line) in steps.iter().enumerate().filter(|&(index, _)| uses[index] == TimeUse::StartsCheck) {
        let next = uses[index..].iter().find(|it| matches!(it, TimeUse::MayPassTime | TimeUse::EndsChecks));
        if next != Some(&TimeUse::MayPassTime) {
            report.add(
                line.span.clone(),
                "no time passes after this, so it could never fail",
                "add `for TIME`, or a `wait` after it",
            );
        }
    }
}

impl Scenario {
    pub const EXTENSION: &str = "scenario";

    /// Whether a file is meant as a scenario, and not as TOML.
    pub fn is_one(source: &Source) -> bool {
        let names_a_bench = lines(&source.text).any(|line| line.word == "bench" && !line.text.contains('='));
        names_a_bench
            || source
                .path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case(Self::EXTENSION))
    }

    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Reads a scenario, and checks each step against its bench. `other_bench` replaces the one that the file names.
    pub fn parse(
        source: &Source,
        other_bench: Option<&Path>,
        overrides: &Overrides,
        registry: &Registry,
    ) -> Result<Self, FileError> {
        let report = &mut Diagnostics::new(source);
        let (headings, steps): (Vec<_>, Vec<_>) =
            lines(&source.text).partition(|line| HEADINGS.contains(&&*line.word));
        let mut scenario = Self {
            path: source.path.clone(),
            bench: Source::new("", ""),
            flight: None,
            helpers: Vec::new(),
            seeds: None,
            wants_real_time: false,
            allowed: Vec::new(),
            steps: Vec::new(),
            checks: 0,
        };
        for (index, line) in headings.iter().enumerate() {
            let is_repeated = !["start", "allow"].contains(&&*line.word)
                && headings[..index].iter().any(|earlier| earlier.word == line.word);
            let result = match steps.first() {
                _ if is_repeated => Err(HeadingError::Repeated(line.word.clone())),
                Some(step) if step.number < line.number && line.word == "start" => {
                    Err(HeadingError::LateStart)
                }
                _ => scenario.read_heading(line),
            };
            if let Err(error) = result {
                report.add(line.span.clone(), error.to_string(), error.fix());
            }
        }
        report.checkpoint()?;

        let named = headings.iter().find(|line| line.word == "bench");
        let written = named.map(|line| {
            source.resolve(&without_comment(line.rest).trim_matches(['"', '\'']).replace('\\', "/"))
        });
        match (other_bench.map(PathBuf::from).or(written).map(|path| Bench::file_at(&path)), named) {
            (Some(path), Some(line)) if other_bench.is_none() && !path.is_file() => report.add(
                line.span.clone(),
                format!("there is no file {}", path.display()),
                "give its path from this file's folder",
            ),
            (Some(path), _) => scenario.bench = Source::read(&path)?,
            (None, _) => {
                report.add(0..0, "this scenario names no bench", "begin with a line like `bench bench.toml`")
            }
        }
        report.checkpoint()?;
        let bench = Bench::parse(&scenario.bench, overrides, registry)?;
        for line in &steps {
            scenario.read_step(line, &bench, report);
        }
        // A step with a mistake may be the one that was meant to pass time.
        report.checkpoint()?;
        refuse_timeless_checks(&steps, &bench, report);
        if steps.is_empty() {
            report.add(0..0, "this scenario does nothing", "add commands, like `expect eps.out0 within 5 s`");
        }
        report.checkpoint().map(|()| scenario)
    }

    fn read_heading(&mut self, line: &Line) -> Result<(), HeadingError> {
        let value = without_comment(line.rest);
        match &*line.word {
            _ if value.is_empty() => return Err(HeadingError::NoValue(line.word.clone())),
            "format" => match value.parse() {
                Ok(FORMAT) => {}
                Ok(later @ 1..) => return Err(HeadingError::NewerFormat(later)),
                _ => return Err(HeadingError::NotAFormat(value.into())),
            },
            "flight" => self.flight = Some(line.rest.into()),
            "start" => self.helpers.push(line.rest.into()),
            "seeds" => self.seeds = Some(Seeds::parse(value)?),
            "allow" => self.allowed.extend(Allowance::parse_list(value).map_err(|error| {
                let text = error.to_string();
                let (cause, fix) = text.rsplit_once("; ").unwrap_or((&text, ""));
                HeadingError::NotAnAllowance { cause: cause.into(), fix: fix.into() }
            })?),
            "pace" => match &*value.to_lowercase().replace([' ', '_'], "-") {
                "real-time" | "realtime" => self.wants_real_time = true,
                "fast" => {}
                _ => return Err(HeadingError::NotAPace(value.into())),
            },
            _ => {}
        }
        Ok(())
    }

    fn read_step(&mut self, line: &Line, bench: &Bench, report: &mut Diagnostics) {
        let command = without_comment(line.text);
        if command.len() > MAX_LINE_LEN {
            return report.add(
                line.span.clone(),
                format!("a command is at most {MAX_LINE_LEN} characters"),
                "split it",
            );
        }
        if ["resume", "speed"].contains(&&*line.word) {
            return report.add(
                line.span.clone(),
                "a scenario sets its own pace",
                "use `wait`, or `pace real-time`",
            );
        }
        match validate(&bench.settings, bench.engine.layout(), command) {
            Ok(CommandKind::Stream { .. }) => report.add(
                line.span.clone(),
                "a scenario cannot follow a stream",
                "use `get` or `expect`; the recording has the rest",
            ),
            Ok(kind) => self.checks += usize::from(kind == CommandKind::Check),
            Err(error) => {
                let help = format!("see `flatbridge ctl help {}`", line.word);
                let text = error.to_string();
                let (cause, fix) = text.split_once("; ").unwrap_or((&text, &help));
                let heading = nearest(&line.word, HEADINGS).filter(|_| {
                    matches!(error, ShellError::UnknownCommand { .. }) && !fix.starts_with("did")
                });
                report.add(
                    line.span.clone(),
                    cause,
                    heading.map_or(fix.into(), |word| format!("did you mean `{word}`?")),
                );
            }
        }
        self.steps.push(Step { line: line.number, command: command.into() });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn seeds_may_be_written_in_many_ways() {
        for text in ["1..3, 7", "1-3 7", "1 .. 3,7", "1..=3 7", "1,2,3,7"] {
            assert_eq!(Seeds::parse(text), Ok(Seeds(vec![1, 2, 3, 7])), "{text}");
        }
        assert!(["", "3..1", "x", "0..18446744073709551615"].iter().all(|text| Seeds::parse(text).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_a_scenario_or_points_at_its_line(
            text in "((format|seeds|allow|pace|start|wait|expect|set|fault add|#|)( (1|2..9|s|eps.out0|within|é|=|#|.{0,3})){0,3}\n){0,4}",
        ) {
            let bench = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/cubesat.toml");
            let source = Source::new("a.scenario", &text);
            if let Err(invalid) = Scenario::parse(&source, Some(bench.as_ref()), &Overrides::default(), &Registry::built_in()) {
                prop_assert!(invalid.0.starts_with("a.scenario:"), "{invalid}");
            }
        }
    }
}
