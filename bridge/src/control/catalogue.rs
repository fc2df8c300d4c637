//! `signals` and `fault kinds`: what a bench offers, for people and for the forms of a client.

use flatbridge_engine::Layout;
use flatbridge_files::text::{headed_table, number};
use flatbridge_models::{BusKind, SignalKind};
use serde::Serialize;

use super::fault_kinds::{self, FaultKind, OnPort};
use super::fault_syntax::kinds_for;
use super::signals::select;
use super::{ByName, Report, ShellError};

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

pub fn fault_kinds<'a>(layout: &'a Layout, target: &str) -> Result<Vec<KindEntry<'a>>, ShellError> {
    let unit = layout.find_unit(target);
    let has_frames = unit.is_some_and(|unit| !layout.units[unit].links.is_empty());
    let is_line = layout.find_port(target).is_some_and(|port| layout.ports[port].bus.kind == BusKind::Gpio);
    let describe = |kind: &'a str| {
        if let Some(own) = unit.and_then(|unit| layout.signal_of(unit, &format!("fault.{kind}"))) {
            let spec = &layout.signals[own.0];
            let default_value = Some(format!("{} {}", number(spec.failure?), spec.unit).trim().into());
            let about = spec.doc.trim_start_matches("Failure: ");
            return Some(KindEntry { kind, about, options: parse_options("value?"), default_value });
        }
        let spec = fault_kinds::find(kind)?;
        let is_possible = match spec.kind {
            FaultKind::Frame(_) => has_frames,
            FaultKind::Port(OnPort::StuckHigh | OnPort::StuckLow | OnPort::Glitch) => is_line,
            FaultKind::Unit(_) | FaultKind::Signal(_) | FaultKind::Port(OnPort::Cut) => true,
        };
        is_possible.then(|| KindEntry {
            kind,
            about: spec.about,
            options: parse_options(spec.options),
            default_value: None,
        })
    };
    let kinds: Vec<_> = kinds_for(layout, target).into_iter().filter_map(describe).collect();
    if kinds.is_empty() {
        return Err(ShellError::failed(format!("there is no unit, port or signal `{target}`")));
    }
    Ok(kinds)
}
