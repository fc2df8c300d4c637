//! `signals`, `fault targets` and `fault kinds`: what a bench offers, for people and for the forms of a client.

use flatbridge_engine::{Layout, View};
use flatbridge_files::text::{headed_table, number};
use flatbridge_models::SignalKind;
use serde::Serialize;

use super::fault_check::{possible_kinds, possible_targets};
use super::signals::select;
use super::{BenchInfo, ByName, Report, ShellError, fault_kinds};

#[derive(Serialize)]
pub struct SignalEntry<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    unit: &'a str,
    words: Option<&'a Vec<String>>,
    settable: bool,
    about: &'a str,
}

impl Report for ByName<SignalEntry<'_>> {
    fn text(&self) -> String {
        let rows = self.iter().map(|(name, signal)| {
            let kind = if signal.unit.is_empty() { signal.kind } else { signal.unit };
            [name, kind, if signal.settable { "yes" } else { "" }, signal.about].map(String::from)
        });
        headed_table(["SIGNAL", "TYPE", "SET", "MEANING"], rows)
    }
}

pub fn signals<'a>(layout: &'a Layout, patterns: &[String]) -> Result<ByName<SignalEntry<'a>>, ShellError> {
    let everything = ["*".into()];
    let chosen = select(layout, if patterns.is_empty() { &everything } else { patterns })?;
    let entries = chosen.into_iter().map(|id| {
        let spec = &layout.signals[id.0];
        let (kind, words) = match &spec.kind {
            SignalKind::Bool => ("flag", None),
            SignalKind::Integer => ("count", None),
            SignalKind::Choice(words) => ("word", Some(words)),
            _ => ("number", None),
        };
        let settable = spec.settable.is_some();
        (spec.name.clone(), SignalEntry { kind, unit: &spec.unit, words, settable, about: &spec.doc })
    });
    Ok(entries.collect())
}

#[derive(Serialize)]
pub struct KindEntry<'a> {
    kind: &'a str,
    about: &'a str,
    options: Vec<KindOption>,
    #[serde(rename = "usual_value")]
    default_value: Option<String>,
}

#[derive(Serialize)]
struct KindOption {
    name: &'static str,
    needed: bool,
}

impl Report for Vec<KindEntry<'_>> {
    fn text(&self) -> String {
        let option = |option: &KindOption| [option.name, if option.needed { "" } else { "?" }].concat();
        let rows = self.iter().map(|entry| {
            let options: Vec<_> = entry.options.iter().map(option).collect();
            [entry.kind.into(), options.join(" "), entry.about.into()]
        });
        headed_table(["KIND", "OPTIONS", "MEANING"], rows)
    }
}

fn parse_options(options: &'static str) -> Vec<KindOption> {
    let option =
        |word: &'static str| KindOption { name: word.trim_end_matches('?'), needed: !word.ends_with('?') };
    options.split_whitespace().map(option).collect()
}

pub fn fault_kinds<'a>(
    info: &'a BenchInfo,
    view: &View,
    target: &str,
) -> Result<Vec<KindEntry<'a>>, ShellError> {
    let (layout, unit) = (&*info.layout, info.layout.find_unit(target));
    let describe = |kind: &'a str| {
        if let Some(own) = unit.and_then(|unit| layout.signal_of(unit, &format!("fault.{kind}"))) {
            let spec = &layout.signals[own.0];
            let default_value = Some(format!("{} {}", number(spec.failure?), spec.unit).trim().into());
            let about = spec.doc.trim_start_matches("Failure: ");
            return Some(KindEntry { kind, about, options: parse_options("value?"), default_value });
        }
        let spec = fault_kinds::find(kind)?;
        Some(KindEntry { kind, about: spec.about, options: parse_options(spec.options), default_value: None })
    };
    Ok(possible_kinds(layout, &info.settings.ports, view, target)?.into_iter().filter_map(describe).collect())
}

#[derive(Serialize)]
pub struct FaultTargets<'a>(Vec<&'a str>);

impl Report for FaultTargets<'_> {
    fn text(&self) -> String {
        self.0.join("\n")
    }
}

pub fn fault_targets<'a>(info: &'a BenchInfo, view: &View) -> FaultTargets<'a> {
    FaultTargets(possible_targets(&info.layout, &info.settings.ports, view))
}
