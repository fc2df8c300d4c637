//! `signals` and `fault kinds`: what a bench offers, for people and for the forms of a client.

use flatbridge_engine::Layout;
use flatbridge_files::text::{headed_table, number};
use flatbridge_models::{BusKind, SignalKind};
use serde_json::{Map, Value, json};

use super::fault_syntax::kinds_for;
use super::signals::select;
use super::{Refusal, Reply};

/// Each kind with its options and what it does. A `?` marks an option that may be left out.
const KINDS: [(&str, &str, &str); 28] = [
    ("dead", "", "it has no power"),
    ("hang", "", "it hears and says nothing"),
    ("reset", "", "it reboots"),
    ("brownout", "time?", "it loses power for a moment"),
    ("overcurrent", "value?", "it draws more watts"),
    ("drop", "dir?", "frames are lost"),
    ("delay", "time dir?", "frames come late"),
    ("jitter", "time dir?", "frames come up to that much later"),
    ("duplicate", "dir?", "frames come twice"),
    ("reorder", "time? dir?", "a frame comes after the next"),
    ("truncate", "length? dir?", "frames are cut short"),
    ("garbage", "dir?", "frames turn into noise"),
    ("babble", "time? dir?", "the latest frame is repeated"),
    ("flip", "byte bit crc? dir?", "a bit is inverted"),
    ("set", "byte bit crc? dir?", "a bit is set"),
    ("clear", "byte bit crc? dir?", "a bit is cleared"),
    ("ber", "rate crc? dir?", "each bit may be inverted"),
    ("stuck", "value?", "the reading stays put"),
    ("bias", "value", "the reading is off by that much"),
    ("drift", "value", "the reading drifts that much in a second"),
    ("scale", "value", "the reading is multiplied"),
    ("noise", "value", "the reading has noise on top"),
    ("spike", "value", "one reading is off by that much"),
    ("dropout", "", "the reading is zero"),
    ("cut", "", "nothing crosses it"),
    ("stuck-high", "", "the line is held high"),
    ("stuck-low", "", "the line is held low"),
    ("glitch", "time?", "the line is inverted for a moment"),
];

pub fn signals(layout: &Layout, patterns: &[String]) -> Result<Reply, Refusal> {
    let everything = ["*".into()];
    let (mut rows, mut data) = (Vec::new(), Map::new());
    for id in select(layout, if patterns.is_empty() { &everything } else { patterns })? {
        let spec = &layout.signals[id.0];
        let (kind, words) = match &spec.kind {
            SignalKind::Bool => ("flag", None),
            SignalKind::Integer => ("count", None),
            SignalKind::Choice(words) => ("word", Some(words)),
            _ => ("number", None),
        };
        let shown = if spec.unit.is_empty() { kind } else { &spec.unit };
        let is_settable = spec.settable.is_some();
        rows.push([
            spec.name.clone(),
            shown.into(),
            if is_settable { "yes" } else { "" }.into(),
            spec.doc.clone(),
        ]);
        let entry = json!({"type": kind, "unit": spec.unit, "words": words, "settable": is_settable, "about": spec.doc});
        data.insert(spec.name.clone(), entry);
    }
    Ok(Reply::new(headed_table(["SIGNAL", "TYPE", "SET", "MEANING"], rows), data.into()))
}

pub fn fault_kinds(layout: &Layout, target: &str) -> Result<Reply, Refusal> {
    let unit = layout.find_unit(target);
    let has_frames = unit.is_some_and(|unit| !layout.units[unit].links.is_empty());
    let is_line = layout.find_port(target).is_some_and(|port| layout.ports[port].bus.kind == BusKind::Gpio);
    let describe = |kind: &str| match (KINDS.iter().find(|known| known.0 == kind), unit) {
        (_, Some(unit)) if let Some(own) = layout.signal_of(unit, &format!("fault.{kind}")) => {
            let spec = &layout.signals[own.0];
            let usual = format!("{} {}", number(spec.failure?), spec.unit);
            Some((
                kind.into(),
                "value?",
                spec.doc.trim_start_matches("Failure: ").into(),
                Some(usual.trim().into()),
            ))
        }
        (Some((_, options, _)), _) if options.contains("dir") && !has_frames => None,
        (Some(("stuck-high" | "stuck-low" | "glitch", ..)), _) if !is_line => None,
        (known, _) => known.map(|&(_, options, about)| (kind.into(), options, about.into(), None)),
    };
    let kinds: Vec<(String, &str, String, Option<String>)> =
        kinds_for(layout, target).into_iter().filter_map(describe).collect();
    if kinds.is_empty() {
        return Err(Refusal::failed(format!("there is no unit, port or signal `{target}`")));
    }
    let rows = kinds.iter().map(|(kind, options, about, _)| [kind.clone(), (*options).into(), about.clone()]);
    let data = kinds.iter().map(|(kind, options, about, usual)| {
        let options = options
            .split_whitespace()
            .map(|it| json!({"name": it.trim_end_matches('?'), "needed": !it.ends_with('?')}));
        json!({"kind": kind, "about": about, "options": options.collect::<Value>(), "usual_value": usual})
    });
    Ok(Reply::new(headed_table(["KIND", "OPTIONS", "MEANING"], rows), data.collect()))
}
