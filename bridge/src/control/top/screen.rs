//! What `top` shows, and where.

use std::time::Duration;

use flatbridge_files::text::{duration, number, printable};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::bar;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Sparkline, Table, Widget};
use serde_json::Value;

use super::{Figures, Top, Trace};
use crate::control::fault_kinds::is_port_fault;

/// Ports go beside the units from this width on.
const WIDE: u16 = 150;
const ASCII_BARS: bar::Set = bar::Set {
    full: "#",
    seven_eighths: "#",
    three_quarters: "*",
    five_eighths: "+",
    half: "=",
    three_eighths: "-",
    one_quarter: ".",
    one_eighth: "_",
    empty: " ",
};

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text).replace('\n', " "),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

/// At most six characters.
fn count(value: u64) -> String {
    match value {
        ..1_000_000 => value.to_string(),
        1_000_000..100_000_000 => format!("{}k", value / 1000),
        _ => format!("{}M", value / 1_000_000),
    }
}

fn sum(entry: &Value, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| entry[key].as_u64()).sum()
}

fn alarming(value: u64) -> Span<'static> {
    if value > 0 { count(value).red().bold() } else { "0".into() }
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

impl Figures {
    /// The kinds of the faults in force on a unit, its signals or a port.
    fn faults_on(&self, name: &str, is_port: bool) -> Span<'static> {
        let active = self.faults.as_array().into_iter().flatten().filter(|fault| fault["state"] == "active");
        let kinds = active.filter_map(|fault| {
            let mut words = fault["fault"].as_str()?.split_whitespace();
            words
                .next()?
                .trim_start_matches("port.")
                .split('.')
                .next()?
                .eq_ignore_ascii_case(name)
                .then(|| words.next())?
        });
        // A unit and its port may have one name.
        let kinds = kinds.filter(|kind| is_port_fault(&kind.to_ascii_lowercase()) == is_port);
        printable(&kinds.collect::<Vec<_>>().join(" ")).red().bold()
    }

    fn head(&self) -> [Line<'static>; 2] {
        let Self { status, timing, .. } = self;
        let pace = match &status["waiting_for"] {
            _ if status["paused"] == true => "PAUSED".into(),
            _ if status["speed"] != 1.0 => format!("speed {}", text(&status["speed"])),
            Value::String(who) => format!("{who}'s turn"),
            _ => "real time".into(),
        };
        let host = status["host"].as_str().map_or(String::new(), |state| format!("  host {state}"));
        let seconds = status["time"].as_f64().unwrap_or(0.0);
        let title = format!(
            " {seconds:.1} s  {pace}{host}  {} on {}",
            text(&status["bench"]),
            text(&status["board"])
        );
        let span = |measure: &str, figure: &str| {
            timing[measure][figure].as_f64().map_or("-".into(), |it| duration(Duration::from_secs_f64(it)))
        };
        let figures = format!(
            "  late p99 {} max {}  reply p99 {}",
            span("tick_lateness", "p99"),
            span("tick_lateness", "max"),
            span("reply_latency", "p99"),
        );
        let rate = format!(" {} Hz  overruns ", number(status["tick_rate"].as_f64().unwrap_or(0.0)));
        [
            Line::from(title).reversed().bold(),
            Line::from(vec![rate.into(), alarming(sum(timing, &["overruns"])), figures.into()]),
        ]
    }

    fn alarms(&self) -> Vec<Line<'static>> {
        let named = [
            ("conflicts", "TWO RESPONDERS as"),
            ("unconfirmed", "NO ANSWER from the real"),
            ("ports_lost", "LOST port"),
        ];
        let of_names = named.into_iter().flat_map(|(key, words)| {
            self.status[key]
                .as_array()
                .into_iter()
                .flatten()
                .map(move |name| format!(" {words} {}", text(name)))
        });
        let recording = self.status["recording"]["problem"]
            .as_str()
            .map(|it| format!(" NOT RECORDING: {}", printable(it)));
        of_names.chain(recording).take(3).map(|event| Line::from(event).red().reversed()).collect()
    }

    fn unit_rows(&self) -> Vec<Row<'static>> {
        let row = |(name, unit): (&String, &Value)| {
            let mode = match text(&unit["mode"]).as_str() {
                "real" => "REAL".green().bold(),
                "shadow" => "SHADOW".magenta().bold(),
                "off" => "off".dim(),
                other => other.to_owned().cyan(),
            };
            let state = Span::styled(
                text(&unit["state"]),
                if unit["state"] == "running" { Style::new() } else { Style::new().yellow() },
            );
            let draw = format!("{:.2} W", unit["power_draw"].as_f64().unwrap_or(0.0));
            let [frames_in, frames_out] =
                ["frames_in", "frames_out"].map(|key| count(sum(unit, &[key])).into());
            Row::new([
                name.clone().into(),
                mode,
                state,
                draw.into(),
                frames_in,
                frames_out,
                self.faults_on(name, false),
            ])
        };
        entries(&self.units).map(row).collect()
    }

    fn port_rows(&self) -> Vec<Row<'static>> {
        let row = |(name, port): (&String, &Value)| {
            let is_sound = ["open", "unused"].iter().any(|state| port["state"] == *state);
            let state = Span::styled(
                text(&port["state"]),
                if is_sound { Style::new() } else { Style::new().red().bold() },
            );
            let load = port["load"].as_f64().map_or("-".into(), |load| format!("{:.1} %", 100.0 * load));
            let [bad, dropped] = [&["damaged", "errors"][..], &["late", "overflows", "dropped", "stale"]]
                .map(|keys| alarming(sum(port, keys)));
            Row::new([
                name.clone().into(),
                text(&port["kind"]).into(),
                state,
                load.into(),
                bad,
                dropped,
                self.faults_on(name, true),
            ])
        };
        entries(&self.ports).map(row).collect()
    }
}

/// Returns how far it could be scrolled.
fn table(
    heads: [&'static str; 7],
    rows: Vec<Row>,
    scrolled: usize,
    area: Rect,
    screen: &mut Buffer,
) -> usize {
    let hidden = rows.len().saturating_sub(area.height.saturating_sub(1).into());
    let widths = [18, 7, 9, 8, 7, 7].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    let (first, total) = (scrolled.min(hidden), rows.len());
    let mut heads = heads.map(String::from);
    if hidden > 0 {
        heads[0] = format!("{} {}-{}/{total}", heads[0], first + 1, first + total - hidden);
    }
    Table::new(rows.into_iter().skip(first), widths).header(Row::new(heads).bold()).render(area, screen);
    hidden
}

fn trace(trace: &Trace, is_ascii: bool, area: Rect, screen: &mut Buffer) {
    let label = format!("{:<24.24} {:>17.17} ", trace.name, printable(&trace.latest));
    let (x, _) = screen.set_stringn(area.x, area.y, &label, area.width.into(), Style::new());
    let plot = Rect { x, width: area.right() - x, ..area };
    let values: Vec<f64> = trace.values.iter().take(plot.width.into()).rev().copied().collect();
    let (least, most) =
        values.iter().fold((f64::MAX, f64::MIN), |(least, most), &it| (least.min(it), most.max(it)));
    let heights = values
        .iter()
        .map(|value| 1 + (7.0 * (value - least) / (most - least).max(f64::MIN_POSITIVE)).round() as u64);
    let bars = if is_ascii { ASCII_BARS } else { bar::NINE_LEVELS };
    Sparkline::default().data(heights).max(8).bar_set(bars).fg(Color::Cyan).render(plot, screen);
}

pub fn draw(top: &mut Top) -> Buffer {
    let (Top { area, figures, .. }, mut screen) = (&*top, Buffer::empty(top.area));
    let mut rest = Rect { height: area.height - 1, ..*area };
    let mut take = |rows: usize| {
        let taken = Rect { height: rest.height.min(rows as u16), ..rest };
        (rest.y, rest.height) = (taken.bottom(), rest.height - taken.height);
        taken
    };
    let lines: Vec<Line> = figures.head().into_iter().chain(figures.alarms()).collect();
    let (units, ports, is_wide) = (figures.unit_rows(), figures.port_rows(), area.width >= WIDE);

    // Signals and events keep a few rows, and the tables share the others by their lengths.
    let traces = top.traces.len().min(usize::from(area.height) / 4);
    let room = usize::from(area.height).saturating_sub(lines.len() + traces + 8).max(2);
    let unit_rows = units.len().min(if is_wide { room } else { room - ports.len().min(room / 3) });
    let port_rows = ports.len().min(if is_wide { room } else { room - unit_rows });
    lines.into_iter().for_each(|line| line.render(take(1), &mut screen));
    let [unit_area, port_area] = if is_wide {
        let both = take(1 + unit_rows.max(port_rows));
        [0, both.width / 2].map(|x| Rect { x, width: both.width / 2 - 1, ..both })
    } else {
        [take(1 + unit_rows), take(1 + port_rows)]
    };
    let hidden = [
        table(
            ["UNIT", "MODE", "STATE", "DRAW", "IN", "OUT", "FAULTS"],
            units,
            top.scrolled,
            unit_area,
            &mut screen,
        ),
        table(
            ["PORT", "BUS", "STATE", "LOAD", "BAD", "DROPPED", "FAULTS"],
            ports,
            top.scrolled,
            port_area,
            &mut screen,
        ),
    ];

    let share = if traces < top.chosen { format!(" {traces}/{}", top.chosen) } else { String::new() };
    format!("SIGNALS{share}").bold().render(take(1), &mut screen);
    for one in &top.traces[..traces] {
        Some(take(1))
            .filter(|row| !row.is_empty())
            .inspect(|&row| trace(one, top.is_ascii, row, &mut screen));
    }
    "EVENTS".bold().render(take(1), &mut screen);
    let (events, list) = (take(100), figures.events.as_array().map_or(&[][..], Vec::as_slice));
    for (event, row) in list[list.len().saturating_sub(events.height.into())..].iter().zip(events.rows()) {
        format!("{:9.3}  {}", event["time"].as_f64().unwrap_or(0.0), text(&event["text"]))
            .render(row, &mut screen);
    }
    "q leaves, and the arrows scroll"
        .dim()
        .render(Rect { y: area.height - 1, height: 1, ..*area }, &mut screen);
    top.scrolled = top.scrolled.min(hidden[0].max(hidden[1]));
    screen
}
