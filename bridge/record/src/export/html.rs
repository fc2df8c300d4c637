//! A run as one page, with no script and nothing to fetch.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use flatbridge_files::text::{number, printable, quantity};
use flatbridge_models::Time;
use serde_json::Value;

use super::plot::{Axes, Line, Trace, colour_class, draw};
use super::{Columns, Export, shadows};
use crate::manifest::SignalInfo;
use crate::topics::{COMMANDS, EVENTS, SIGNALS, TIMING};
use crate::{CommandNote, EventNote, SHADOW_DEPARTS, SHADOW_MATCHES, TimingReport};

const MAX_EVENTS: usize = 2000;
const MAX_MARKS: usize = 40;

struct Event {
    time: Time,
    note: EventNote,
}

/// All that the page shows.
#[derive(Default)]
struct Contents {
    seconds: (f64, f64),
    restores: usize,
    /// For each signal, its true and its reported values.
    traces: Vec<[Trace; 2]>,
    events: Vec<Event>,
    events_left_out: usize,
    timing: Option<TimingReport>,
    shadow_verdicts: Vec<EventNote>,
}

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let (contents, mut page) = (gather(export)?, String::new());
    render(export, &contents, &mut page).map_err(io::Error::other)?;
    out.write_all(page.as_bytes())
}

/// Reads what the page shows. Time jumps at a restore, so the plots begin at the last one.
fn gather(export: &mut Export) -> io::Result<Contents> {
    let mut contents =
        Contents { traces: vec![Default::default(); export.signals.len()], ..Contents::default() };
    let mut span: Option<(usize, Time, Time)> = None;
    export.each_message(|message, restores| {
        if message.topic.starts_with(SIGNALS) {
            let start = span.filter(|span| span.0 == restores).map_or(message.time, |span| span.1);
            span = Some((restores, start, message.time));
        }
        Ok(())
    })?;
    let (last_restore, start, end) = span.unwrap_or_default();
    (contents.restores, contents.seconds) =
        (last_restore, (start.seconds(), end.seconds().max(start.seconds() + 1e-3)));

    let (columns, signals) = (Columns::new(&export.signals), export.signals.clone());
    export.each_message(|message, restores| {
        let note = match &*message.topic {
            TIMING => {
                return serde_json::from_slice(&message.json)
                    .map(|report| contents.timing = report)
                    .map_err(Into::into);
            }
            EVENTS => Some(serde_json::from_slice(&message.json)?),
            COMMANDS => Some(of_command(serde_json::from_slice(&message.json)?)),
            _ => None,
        };
        match note {
            Some(note @ EventNote { .. }) if [SHADOW_MATCHES, SHADOW_DEPARTS].contains(&&*note.kind) => {
                contents.shadow_verdicts.push(note)
            }
            Some(note) if contents.events.len() < MAX_EVENTS => {
                contents.events.push(Event { time: message.time, note })
            }
            Some(_) => contents.events_left_out += 1,
            None => {}
        }
        let place = (message.time.seconds() - contents.seconds.0) / (contents.seconds.1 - contents.seconds.0);
        for side in (0..2).filter(|_| restores == last_restore) {
            for (column, value) in columns.read(message, side == 1) {
                contents.traces[column][side].add(place, level(&signals[column], &value));
            }
        }
        Ok(())
    })?;
    if contents.restores == 0 {
        contents
            .events
            .sort_by_key(|event| (event.time, !["command", "refused"].contains(&&*event.note.kind)));
    }
    Ok(contents)
}

/// Escapes `text` for HTML, with its control characters spelled out.
pub(super) fn markup(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

fn of_command(CommandNote { command, ok, text, .. }: CommandNote) -> EventNote {
    match ok {
        true => EventNote { kind: "command".into(), text: command },
        false => EventNote { kind: "refused".into(), text: format!("{command}\n{text}") },
    }
}

fn level(signal: &SignalInfo, value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(word) => signal.words.iter().position(|known| known == word).unwrap_or(0) as f64,
        number => number.as_f64().unwrap_or(0.0),
    }
}

fn render(export: &Export, contents: &Contents, page: &mut String) -> fmt::Result {
    let manifest = &export.manifest;
    let [bench, board, version, machine] =
        [&manifest.bench, &manifest.board, &manifest.written_by, &manifest.machine].map(|text| markup(text));
    let (start, end) = (number(contents.seconds.0), number(contents.seconds.1));
    writeln!(
        page,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{bench}</title><style>{}</style><h1>{bench}</h1>
<p class="dim">From {start} s to {end} s, with seed {}, on board {board}. Recorded by {version} on {machine}.</p>"#,
        include_str!("report.css"),
        manifest.seed
    )?;
    let (verdict, text) =
        contents.timing.as_ref().map_or(("unknown", "the recording has no timing figures"), |timing| {
            (timing.verdict.name(), &timing.text)
        });
    writeln!(page, r#"<p class="verdict {verdict}"><b>Timing: {verdict}.</b> {}</p>"#, markup(text))?;
    for caveat in &export.caveats {
        writeln!(page, r#"<p class="verdict missed">{}</p>"#, markup(caveat))?;
    }
    if contents.restores > 0 {
        writeln!(
            page,
            r#"<p class="verdict">The plots begin at the last restore. Export an earlier file for what came before.</p>"#
        )?;
    }
    let is_marked = |event: &&Event| !["command", "refused", "lockstep"].contains(&&*event.note.kind);
    let marked = contents.events.iter().filter(is_marked).take(MAX_MARKS);
    let marks: Vec<_> = marked.map(|event| (event.time.seconds(), event.note.text.clone())).collect();
    let mut signals: Vec<_> =
        export.signals.iter().zip(&contents.traces).filter(|signal| !signal.1[0].is_empty()).collect();
    let twins: Vec<_> = signals.extract_if(.., |signal| shadows::original(signal.0).is_some()).collect();
    shadows::render(
        &contents.shadow_verdicts,
        &signals,
        &twins,
        &Axes { seconds: contents.seconds, words: &[], marks: &marks },
        page,
    )?;
    render_events(contents, page)?;
    signals.sort_by_key(|signal| owner(signal.0) != "plant");
    for unit in signals.chunk_by(|one, other| owner(one.0) == owner(other.0)) {
        render_unit(unit, &Axes { seconds: contents.seconds, words: &[], marks: &marks }, page)?;
    }
    writeln!(
        page,
        r#"<p class="dim">Solid lines are the truth, and dashed ones what the flight computer was told.</p></html>"#
    )
}

fn render_events(contents: &Contents, page: &mut String) -> fmt::Result {
    if contents.events.is_empty() {
        return writeln!(page, r#"<h2>Events</h2><p class="dim">There were none.</p>"#);
    }
    page.push_str(r#"<h2>Events</h2><div class="events"><table>"#);
    for Event { time, note } in &contents.events {
        let (seconds, kind, text) = (time.seconds(), markup(&note.kind), markup(&note.text));
        let class = if ["refused", "check", "gap"].contains(&&*kind) { r#" class="refused""# } else { "" };
        writeln!(page, "<tr><td>{seconds:.3}&nbsp;s<td{class}>{kind}<td>{text}")?;
    }
    if contents.events_left_out > 0 {
        write!(page, "<tr><td><td><td>and {} more", contents.events_left_out)?;
    }
    writeln!(page, "</table></div>")
}

pub(super) fn owner(signal: &SignalInfo) -> &str {
    signal.name.split('.').next().unwrap_or_default()
}

/// Splits a vector's part into the vector's name and the axis. Any other signal has an empty axis.
fn family(signal: &SignalInfo) -> (&str, &str) {
    let is_part = |part: &str| part.len() <= 2 && part.chars().all(|c| "wxyz".contains(c));
    signal.name.rsplit_once('.').filter(|(_, part)| is_part(part)).unwrap_or((&signal.name, ""))
}

fn render_unit(signals: &[(&SignalInfo, &[Trace; 2])], axes: &Axes, page: &mut String) -> fmt::Result {
    let mut constant_rows = String::new();
    write!(page, r#"<h2>{}</h2><div class="plots">"#, markup(owner(signals[0].0)))?;
    for group in signals.chunk_by(|one, other| family(one.0).0 == family(other.0).0) {
        if group.iter().all(|(_, [truth, reported])| truth.is_constant() && reported.is_empty()) {
            for (signal, [truth, _]) in group {
                let value = truth.values().next().unwrap_or_default();
                let shown = signal
                    .words
                    .get(value as usize)
                    .cloned()
                    .unwrap_or_else(|| quantity(value, &signal.unit));
                write!(constant_rows, "<tr><td>{}<td>{}", markup(&signal.name), markup(&shown))?;
            }
            continue;
        }
        let (first, mut lines) = (group[0].0, Vec::new());
        write!(
            page,
            r#"<figure><figcaption>{}<span class="dim">{}</span>"#,
            markup(family(first).0),
            markup(&first.unit)
        )?;
        for (colour, (signal, traces)) in group.iter().enumerate() {
            write!(page, r#"<span class="{}">{}</span>"#, colour_class(colour), family(signal).1)?;
            lines.extend([1, 0].map(|side| Line { trace: &traces[side], colour, is_reported: side == 1 }));
        }
        lines.retain(|line| !line.trace.is_empty());
        page.push_str("</figcaption>");
        draw(page, &lines, &Axes { words: &first.words, ..*axes })?;
        writeln!(page, "</figure>")?;
    }
    page.push_str("</div>");
    if !constant_rows.is_empty() {
        writeln!(
            page,
            "<details><summary>Signals that never changed</summary><table>{constant_rows}</table></details>"
        )?;
    }
    Ok(())
}
