//! Reading a scenario file.

use std::path::{Path, PathBuf};

use flatbridge_files::{Diagnostics, FileError, Source, Span};
use flatbridge_models::Registry;
use flatbridge_models::suggest::nearest;

use super::results::Requirement;
use super::variation::{Target, Value, Variation, default_seeds, fill_in};
use crate::config::{Bench, Overrides};
use crate::control::{Allowance, CommandKind, MAX_LINE_LEN, ShellError, TimeUse, time_use, validate};

const FORMAT: u32 = 1;
const MAX_SEEDS: u64 = 100_000;
const HEADINGS: [&str; 9] =
    ["format", "bench", "flight", "start", "seeds", "pace", "allow", "vary", "requirement"];

#[derive(Clone)]
pub struct Scenario {
    pub path: PathBuf,
    pub text: String,
    pub bench: Source,
    /// Shell commands: the flight software, and other programs such as a host simulator.
    pub flight: Option<String>,
    pub helpers: Vec<String>,
    pub seeds: Option<Seeds>,
    pub wants_real_time: bool,
    pub allowed: Vec<Allowance>,
    pub steps: Vec<Step>,
    pub checks: usize,
    pub variations: Vec<Variation>,
    pub requirements: Vec<Requirement>,
    /// For a run that is given no seed.
    pub bench_seed: u64,
    /// Whether its bench cannot run beside another.
    pub is_exclusive: bool,
}

#[derive(Clone)]
pub struct Step {
    pub line: usize,
    /// It may have variables in it.
    pub command: String,
    pub is_check: bool,
    /// The requirements that it is evidence for.
    pub verifies: Vec<String>,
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
    Other { cause: String, fix: String },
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
            Self::Other { fix, .. } => fix,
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

/// A command, and the requirements after its `verifies`.
fn split_requirements(text: &str) -> (&str, Option<Vec<String>>) {
    let text = without_comment(text);
    let is_keyword = |&(at, word): &(usize, &str)| {
        let rest = &text[at + word.len()..];
        text[..at].ends_with(char::is_whitespace) && rest.chars().next().is_none_or(char::is_whitespace)
    };
    let Some((at, word)) =
        text.to_ascii_lowercase().match_indices("verifies").find(is_keyword).map(|it| (it.0, it.1.len()))
    else {
        return (text, None);
    };
    let ids = text[at + word..].split([',', ' ', '\t']).filter(|id| !id.is_empty());
    (text[..at].trim_end(), Some(ids.map(String::from).collect()))
}

/// Finds each standing check that ends before any time can have passed.
fn refuse_timeless_checks(steps: &[Line], values: &[Value], bench: &Bench, report: &mut Diagnostics) {
    let uses: Vec<_> = steps
        .iter()
        .map(|line| time_use(bench.engine.layout(), &fill_in(split_requirements(line.text).0, values)))
        .collect();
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
            text: source.text.clone(),
            bench: Source::new("", ""),
            flight: None,
            helpers: Vec::new(),
            seeds: None,
            wants_real_time: false,
            allowed: Vec::new(),
            steps: Vec::new(),
            checks: 0,
            variations: Vec::new(),
            requirements: Vec::new(),
            bench_seed: 0,
            is_exclusive: false,
        };
        for (index, line) in headings.iter().enumerate() {
            let is_repeated = !["start", "allow", "vary", "requirement"].contains(&&*line.word)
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
        (scenario.bench_seed, scenario.is_exclusive) =
            (bench.engine.layout().seed, bench.settings.is_exclusive());
        for (index, line) in headings.iter().filter(|line| line.word == "vary").enumerate() {
            scenario.variations[index].target = target_of(&scenario.variations[index], &bench);
            if let Err((cause, fix)) = scenario.try_variation(index, &steps, (&bench, overrides)) {
                report.add(line.span.clone(), cause, fix);
            }
        }
        if scenario.seeds.is_none() && !scenario.variations.is_empty() {
            scenario.seeds = Some(Seeds((1..=default_seeds(&scenario.variations).min(MAX_SEEDS)).collect()));
        }
        let examples: Vec<_> = scenario.variations.iter().map(Variation::examples).collect();
        let nth = |nth: usize| examples.iter().map(|values| values[nth % values.len()].clone()).collect();
        let examples: Vec<Vec<Value>> =
            (0..examples.iter().map(Vec::len).max().unwrap_or(1)).map(nth).collect();
        for line in &steps {
            scenario.read_step(line, &examples, &bench, report);
        }
        // A step with a mistake may be the one that was meant to pass time.
        report.checkpoint()?;
        refuse_timeless_checks(&steps, &examples[0], &bench, report);
        if steps.is_empty() {
            report.add(0..0, "this scenario does nothing", "add commands, like `expect eps.out0 within 5 s`");
        }
        report.checkpoint().map(|()| scenario)
    }

    /// Returns the cause and the fix, if the bench would not take a variation's values.
    fn try_variation(
        &self,
        index: usize,
        steps: &[Line],
        (bench, overrides): (&Bench, &Overrides),
    ) -> Result<(), (String, String)> {
        let Variation { name, target, .. } = &self.variations[index];
        let check = |command: String| {
            validate(&bench.settings, bench.engine.layout(), &command).map(drop).map_err(|error| {
                let text = error.to_string();
                text.split_once("; ")
                    .map_or((text.clone(), "give other values".into()), |(a, b)| (a.into(), b.into()))
            })
        };
        for value in self.variations[index].examples() {
            match target {
                Target::Signal => check(format!("set {name} {}", value.text))?,
                Target::Parameter => {
                    check(format!("tune {name} {}", value.text))?;
                    let overrides =
                        Overrides { tuned: [(name.clone(), value.text)].into(), ..overrides.clone() };
                    if let Err(error) = Bench::parse(&self.bench, &overrides, &bench.settings.registry) {
                        let (cause, fix) = error.cause_and_fix().unwrap_or((&error.0, "give other values"));
                        return Err((cause.into(), fix.into()));
                    }
                }
                Target::Variable => {
                    let is_used = |line: &Line| {
                        fill_in(without_comment(line.text), std::slice::from_ref(&value))
                            != without_comment(line.text)
                    };
                    if !steps.iter().any(is_used) {
                        return Err((
                            format!("no command uses `${name}`"),
                            "use it, or name a parameter like wheel.inertia".into(),
                        ));
                    }
                }
            }
        }
        Ok(())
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
                HeadingError::Other { cause: cause.into(), fix: fix.into() }
            })?),
            "vary" => {
                let variation = Variation::parse(value)
                    .map_err(|it| HeadingError::Other { cause: it.cause, fix: it.fix.into() })?;
                if self.variations.iter().any(|known| known.name == variation.name) {
                    return Err(HeadingError::Repeated(variation.name));
                }
                self.variations.push(variation);
            }
            "requirement" => {
                let (id, text) = line.rest.split_once(char::is_whitespace).unwrap_or((line.rest, ""));
                let id = id.trim_end_matches(':').to_owned();
                if self.requirements.iter().any(|known| known.id.eq_ignore_ascii_case(&id)) {
                    return Err(HeadingError::Repeated(id));
                }
                self.requirements.push(Requirement { id, text: text.trim().into() });
            }
            "pace" => match &*value.to_lowercase().replace([' ', '_'], "-") {
                "real-time" | "realtime" => self.wants_real_time = true,
                "fast" => {}
                _ => return Err(HeadingError::NotAPace(value.into())),
            },
            _ => {}
        }
        Ok(())
    }

    fn read_step(&mut self, line: &Line, examples: &[Vec<Value>], bench: &Bench, report: &mut Diagnostics) {
        let (command, verifies) = split_requirements(line.text);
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
        let examples = examples.iter().take(if command.contains('$') { usize::MAX } else { 1 });
        let kinds = examples
            .map(|values| validate(&bench.settings, bench.engine.layout(), &fill_in(command, values)));
        let kind = kinds.collect::<Result<Vec<_>, _>>().map(|kinds| kinds[0]);
        let is_check = kind == Ok(CommandKind::Check);
        match kind {
            Ok(CommandKind::Stream { .. }) => report.add(
                line.span.clone(),
                "a scenario cannot follow a stream",
                "use `get` or `expect`; the recording has the rest",
            ),
            Ok(_) if verifies.as_ref().is_some_and(|ids| ids.is_empty() || !is_check) => report.add(
                line.span.clone(),
                "`verifies` goes after a check, and before the names of requirements",
                "write it like `expect eps.out0 within 5 s verifies EPS-3`",
            ),
            Ok(_) => self.checks += usize::from(is_check),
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
        self.steps.push(Step {
            line: line.number,
            command: command.into(),
            is_check,
            verifies: verifies.unwrap_or_default(),
        });
    }
}

/// A name that is both a parameter and a signal is the parameter, which gives the signal its starting value.
fn target_of(variation: &Variation, bench: &Bench) -> Target {
    let layout = bench.engine.layout();
    let Some((unit, key)) = variation.name.split_once('.') else { return Target::Variable };
    let parameters = layout.find_unit(unit).and_then(|unit| bench.settings.parameters.get(unit));
    let is_parameter = parameters.is_some_and(|all| all.iter().any(|known| known.0 == key));
    let is_settable =
        layout.find_signal(&variation.name).is_some_and(|id| layout.signals[id.0].settable.is_some());
    if is_settable && !is_parameter { Target::Signal } else { Target::Parameter }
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
            text in "((format|vary a =|requirement|seeds|allow|pace|start|wait|expect|set|fault add|#|)( (1|2..9|s|eps.out0|within|verifies|[$]a|é|=|#|.{0,3})){0,3}\n){0,4}",
        ) {
            let bench = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/cubesat.toml");
            let source = Source::new("a.scenario", &text);
            if let Err(invalid) = Scenario::parse(&source, Some(bench.as_ref()), &Overrides::default(), &Registry::built_in()) {
                prop_assert!(invalid.0.starts_with("a.scenario:"), "{invalid}");
            }
        }
    }
}
