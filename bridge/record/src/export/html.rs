//! A run as one page, with nothing to fetch.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use flatbridge_files::text::{number, printable};
use serde::Serialize;
use serde_json::json;

use super::contents::{Contents, Event};
use super::plot::{CHART_SCRIPT, CHART_STYLE, Trace, UPLOT_LICENCE, UPLOT_SCRIPT, UPLOT_STYLE};
use super::{Export, shadows};
use crate::manifest::{Manifest, SignalInfo};

/// A signal, as the page's script takes it.
#[derive(Clone, Serialize)]
pub(super) struct Plotted<'a> {
    #[serde(flatten)]
    pub signal: &'a SignalInfo,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    pub trace: Trace,
}

/// The page's body, and the groups of signals that the script is to plot in it.
#[derive(Default)]
pub(super) struct Body<'a> {
    pub html: String,
    plots: Vec<Vec<Plotted<'a>>>,
    /// Each section's id and title.
    index: Vec<(String, String)>,
}

impl<'a> Body<'a> {
    pub fn heading(&mut self, title: &str) -> fmt::Result {
        let (id, title) = (format!("part-{}", self.index.len()), markup(title));
        writeln!(self.html, r#"<h2 id="{id}">{title}</h2>"#)?;
        self.index.push((id, title));
        Ok(())
    }

    pub fn plot(&mut self, signals: Vec<Plotted<'a>>) -> fmt::Result {
        self.plots.push(signals);
        write!(self.html, r#"<figure data-plot="{}"></figure>"#, self.plots.len() - 1)
    }
}

/// Escapes `text` for HTML, with its control characters spelled out.
pub fn markup(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

/// All of a report up to its title.
pub fn head(title: &str) -> String {
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style><h1>{0}</h1>"#,
        markup(title),
        include_str!("page/report.css")
    )
}

pub fn date(unix_seconds: u64) -> String {
    let time = chrono::DateTime::from_timestamp(unix_seconds as i64, 0).unwrap_or_default().naive_utc();
    format!("{} {} UTC", time.date(), time.time())
}

pub(super) fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let (mut contents, mut body) = (Contents::gather(export)?, Body::default());
    let traces = std::mem::take(&mut contents.rows.traces).into_iter().zip(&contents.is_flag);
    let plotted = export.signals.iter().zip(traces).filter(|it| !it.1.0.range().0.is_nan());
    let plotted = plotted.map(|(signal, (trace, &is_flag))| Plotted {
        signal,
        kind: if is_flag { "flag" } else { "number" },
        trace: trace.tidied(),
    });
    render_body(&contents, plotted.collect(), &mut body).map_err(io::Error::other)?;
    let top = render_top(export, &contents, &body.index).map_err(io::Error::other)?;

    let marks: Vec<_> = contents.events.iter().filter(|event| event.restores == contents.restores).collect();
    let data = json!({"time": contents.rows.time, "plots": body.plots, "events": marks});
    writeln!(
        out,
        "{}{top}{}<style>{UPLOT_STYLE}{CHART_STYLE}</style>",
        head(&export.manifest.bench),
        body.html
    )?;
    writeln!(
        out,
        r#"<script type="application/json" id="data">{}</script>"#,
        data.to_string().replace('<', "\\u003c")
    )?;
    writeln!(out, "<script>/* uPlot\n{UPLOT_LICENCE}*/\n{UPLOT_SCRIPT}</script>")?;
    writeln!(out, r#"<script type="module">{CHART_SCRIPT}{}</script></html>"#, include_str!("page/report.js"))
}

fn render_top(
    export: &Export,
    contents: &Contents,
    index: &[(String, String)],
) -> Result<String, fmt::Error> {
    let (mut page, Manifest { board, written_by, machine, seed, began, .. }) =
        (String::new(), &export.manifest);
    let [start, end] =
        [contents.rows.time.first(), contents.rows.time.last()].map(|it| number(*it.unwrap_or(&0.0)));
    let [board, version, machine] = [board, written_by, machine].map(|text| markup(text));
    writeln!(
        page,
        r#"<p class="dim">Run on {}, with seed {seed}, on board {board}, by {version} on {machine}. From {start} s to {end} s.</p>"#,
        date(began / 1_000_000_000)
    )?;
    let mut remark = |class: &str, html: &str| writeln!(page, r#"<p class="verdict {class}">{html}</p>"#);
    if let Some(event) = contents.events.iter().find(|event| event.kind == "check") {
        remark("missed", &format!("<b>A check failed at {:.3} s.</b> {}", event.time, markup(&event.text)))?;
    }
    let (verdict, text) = (contents.timing.as_ref())
        .map_or(("unknown", "the recording has no timing figures"), |timing| {
            (timing.verdict.name(), &timing.text)
        });
    remark(verdict, &format!("<b>Timing: {verdict}.</b> {}", markup(text)))?;
    for caveat in &export.caveats {
        remark("missed", &markup(caveat))?;
    }
    if contents.restores > 0 {
        remark("", "The plots begin at the last restore. Export an earlier file for what came before.")?;
    }
    if let count @ 1.. = contents.events_left_out {
        remark(
            "missed",
            &format!("{count} later events are neither listed nor marked. Export with --from to see them."),
        )?;
    }
    page.push_str(r#"<nav aria-label="Index">"#);
    for (id, title) in index {
        write!(page, r##"<a href="#{id}">{title}</a> "##)?;
    }
    page.push_str(
        r#"</nav><p id="key" class="dim"></p><noscript><p>The plots need JavaScript.</p></noscript>"#,
    );
    if let count @ 2.. = contents.rows.samples_in_a_row {
        write!(
            page,
            r#"<p class="dim">One sample in {count} is plotted. Export with --from and --until for more.</p>"#
        )?;
    }
    Ok(page + r#"<div id="zoom"></div>"#)
}

fn render_body<'a>(contents: &Contents, mut signals: Vec<Plotted<'a>>, body: &mut Body<'a>) -> fmt::Result {
    let twins: Vec<_> = signals.extract_if(.., |it| shadows::original(it.signal).is_some()).collect();
    shadows::render(&contents.shadow_verdicts, &signals, &twins, body)?;
    render_events(&contents.events, body)?;
    signals.sort_by_key(|it| owner(it.signal) != "plant");
    signals
        .chunk_by(|one, other| owner(one.signal) == owner(other.signal))
        .try_for_each(|unit| render_unit(unit, body))
}

fn render_events(events: &[Event], body: &mut Body) -> fmt::Result {
    body.heading("Events")?;
    if events.is_empty() {
        return writeln!(body.html, r#"<p class="dim">There were none.</p>"#);
    }
    body.html.push_str(r#"<div class="events" tabindex="0"><table>"#);
    for Event { time, kind, text, .. } in events {
        let class = if ["refused", "check", "gap"].contains(&&**kind) { r#" class="bad""# } else { "" };
        let kind = if kind == "check" { "failed".into() } else { markup(kind) };
        writeln!(body.html, "<tr><td>{time:.3}&nbsp;s<td{class}>{kind}<td>{}", markup(text))?;
    }
    writeln!(body.html, "</table></div>")
}

pub(super) fn owner(signal: &SignalInfo) -> &str {
    signal.name.split('.').next().unwrap_or_default()
}

/// The vector that a signal is a part of, or else its own name.
fn family(signal: &SignalInfo) -> &str {
    let is_part = |part: &str| part.len() <= 2 && part.chars().all(|c| "wxyz".contains(c));
    signal.name.rsplit_once('.').filter(|(_, part)| is_part(part)).map_or(&signal.name, |split| split.0)
}

impl Plotted<'_> {
    fn constant(&self) -> Option<String> {
        let (value, _) = Some(self.trace.range()).filter(|(least, most)| least == most)?;
        Some(match self.signal.words.get(value as usize) {
            Some(word) => word.clone(),
            None if self.kind == "flag" => (value != 0.0).to_string(),
            None if value.fract() == 0.0 && value.abs() < 1e15 => format!("{value} {}", self.signal.unit),
            None => format!("{} {}", number(value), self.signal.unit),
        })
    }
}

fn render_unit<'a>(signals: &[Plotted<'a>], body: &mut Body<'a>) -> fmt::Result {
    let mut constant_rows = String::new();
    body.heading(owner(signals[0].signal))?;
    body.html.push_str(r#"<div class="plots">"#);
    for group in signals.chunk_by(|one, other| family(one.signal) == family(other.signal)) {
        let Some(values) = group.iter().map(Plotted::constant).collect::<Option<Vec<_>>>() else {
            body.plot(group.into())?;
            continue;
        };
        for (plotted, value) in group.iter().zip(values) {
            write!(constant_rows, "<tr><td>{}<td>{}", markup(&plotted.signal.name), markup(value.trim()))?;
        }
    }
    body.html.push_str("</div>");
    if !constant_rows.is_empty() {
        writeln!(
            body.html,
            "<details><summary>Signals that were the same in every sample</summary><table>{constant_rows}</table></details>"
        )?;
    }
    Ok(())
}
