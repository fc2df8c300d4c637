//! What Tab offers.

use flatbridge_engine::{Layout, Mode};

use super::fault_syntax::kinds_for;
use super::help::TOPICS;
use super::send::Destination;

/// The words that could stand at the end of `line`. A name is offered up to its next dot.
pub fn candidates(layout: &Layout, line: &str) -> Vec<String> {
    let (before, word) = line.rsplit_once(' ').unwrap_or(("", line));
    let before: Vec<String> = before.split_whitespace().map(str::to_lowercase).collect();
    let signals = layout.signals.iter();
    let units = layout.units.iter().filter(|unit| unit.real.is_some()).map(|unit| unit.name.as_str());
    let buffers: Vec<String> = Destination::all(layout).map(|buffer| buffer.name).collect();
    let names: Vec<&str> = match before.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["help"] => TOPICS.iter().map(|topic| topic.name).collect(),
        ["expect" | "always" | "never", "frame"] => {
            units.chain(layout.ports.iter().map(|port| port.name.as_str())).collect()
        }
        ["checks"] => vec!["end"],
        ["get" | "watch" | "history" | "top" | "signals", ..]
        | ["expect" | "always" | "never"]
        | [.., "and" | "or"] => signals.map(|signal| signal.name.as_str()).collect(),
        ["set"] => {
            signals.filter(|signal| signal.settable.is_some()).map(|signal| signal.name.as_str()).collect()
        }
        ["dump" | "transfer"] => layout.ports.iter().map(|port| port.name.as_str()).collect(),
        ["send"] => buffers.iter().map(String::as_str).collect(),
        ["dump", _] => vec!["raw"],
        ["swap"] | ["shadow", _] => units.collect(),
        ["swap", _] => Mode::NAMED.map(|mode| mode.0).into(),
        ["swap", _, "real" | "shadow"] => vec!["sync"],
        ["shadow"] => vec!["report", "reset"],
        ["fault"] => vec!["add", "list", "clear", "targets", "kinds"],
        ["fault", "add"] if word.contains('.') => signals.map(|signal| signal.name.as_str()).collect(),
        ["fault", "add"] => units.chain(layout.ports.iter().map(|port| port.name.as_str())).collect(),
        ["fault", "add", target] => kinds_for(layout, target),
        ["speed"] => vec!["max"],
        ["timing"] => vec!["reset"],
        _ => Vec::new(),
    };
    let mut found: Vec<String> = names
        .into_iter()
        .filter(|name| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)))
        .map(|name| name[word.len()..].find('.').map_or(name, |dot| &name[..=word.len() + dot]).to_owned())
        .collect();
    found.sort();
    found.dedup();
    found
}
