//! What `top` shows, and where.

use flatbridge_engine::{FaultPhase, Life, Mode};
use flatbridge_files::text::{duration, number, printable};
use flatbridge_runtime::realtime::{Partner, Speed};
use ratatui_core::buffer::Buffer;
use ratatui_core::layout::{Constraint, Rect};
use ratatui_core::style::{Color, Style, Stylize};
use ratatui_core::symbols::bar;
use ratatui_core::text::{Line, Span};
use ratatui_core::widgets::Widget;
use ratatui_widgets::sparkline::Sparkline;
use ratatui_widgets::table::{Row, Table};

use super::{Top, Trace};
use crate::control::Overview;
use crate::control::fault_kinds::is_port_fault;
use crate::control::inventory::PortState;
use crate::control::status::Status;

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

fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// Abbreviates a count to fit its column.
fn count(value: u64) -> String {
    match value {
        ..1_000_000 => value.to_string(),
        1_000_000..100_000_000 => format!("{}k", value / 1000),
        _ => format!("{}M", value / 1_000_000),
    }
}

fn alarming(value: u64) -> Span<'static> {
    if value > 0 { count(value).red().bold() } else { "0".into() }
}

/// The kinds of the faults in force on a unit, its signals or a port.
fn faults_on(status: &Status, name: &str, is_port: bool) -> Span<'static> {
    let active = status.faults.iter().filter(|fault| fault.phase == FaultPhase::Active);
    let kinds = active.filter_map(|fault| {
        let mut words = fault.fault.split_whitespace();
        let target = words.next()?.trim_start_matches("port.").split('.').next()?;
        words.next().filter(|_| target.eq_ignore_ascii_case(name))
    });
    // A unit and its port may have the same name.
    let kinds = kinds.filter(|kind| is_port_fault(&kind.to_ascii_lowercase()) == is_port);
    printable(&kinds.collect::<Vec<_>>().join(" ")).red().bold()
}

fn header(Overview { status, timing, .. }: &Overview) -> [Line<'static>; 2] {
    let pace = match (status.pace.status.speed, status.waiting_for) {
        _ if status.pace.status.is_paused => "PAUSED",
        (Speed::REAL_TIME, None) => "real time",
        (Speed::REAL_TIME, Some(Partner::Host)) => "host's turn",
        (Speed::REAL_TIME, Some(Partner::Flight)) => "flight's turn",
        (Speed::REAL_TIME, Some(Partner::Board)) => "another board's turn",
        (Speed::Times(factor), _) => &format!("speed {factor:?}"),
        (Speed::Max, _) => "speed max",
    };
    let host = status.host.as_ref().map_or(String::new(), |host| format!("  host {}", host.state));
    let (bench, board) = (one_line(&status.bench), one_line(&status.board));
    let title = format!(" {:.1} s  {pace}{host}  {bench} on {board}", status.time);
    let [late, latest, reply] =
        [timing.tick_lateness.p99, timing.tick_lateness.max, timing.reply_latency.p99]
            .map(|span| span.map_or("-".into(), duration));
    let figures = format!("  late p99 {late} max {latest}  reply p99 {reply}");
    let rate = format!(" {} Hz  overruns ", number(status.tick_rate));
    [
        Line::from(title).reversed().bold(),
        Line::from(vec![rate.into(), alarming(timing.overruns), figures.into()]),
    ]
}

fn alarms(status: &Status) -> impl Iterator<Item = Line<'static>> {
    let lists = [
        ("TWO RESPONDERS as", &status.conflicts),
        ("UNCONFIRMED, may be running: the real", &status.unconfirmed),
        ("NO ANSWER from the real", &status.silent),
        ("LOST port", &status.ports_lost),
    ];
    let named = lists
        .into_iter()
        .flat_map(|(label, names)| names.iter().map(move |name| format!(" {label} {}", one_line(name))));
    let recording =
        status.recording_problem().map(|problem| format!(" NOT RECORDING: {}", printable(problem)));
    let boards = status.board_alarms().map(|alarm| format!(" {}", one_line(alarm)));
    boards.chain(named).chain(recording).take(3).map(|alarm| Line::from(alarm).red().reversed())
}

fn unit_rows(Overview { status, units, .. }: &Overview) -> Vec<Row<'_>> {
    let rows = units.iter().map(|(name, unit)| {
        let mode = match unit.mode {
            Mode::Real => "REAL".green().bold(),
            Mode::Shadow => "SHADOW".magenta().bold(),
            Mode::Off => "off".dim(),
            Mode::Virtual => "virtual".cyan(),
        };
        let style = if unit.state == Life::Running { Style::new() } else { Style::new().yellow() };
        Row::new([
            name.into(),
            mode,
            if unit.failed || unit.is_away() {
                if unit.failed { "FAILED" } else { "LOST" }.red().bold()
            } else {
                Span::styled(unit.state.name(), style)
            },
            format!("{:.2} W", unit.power_draw).into(),
            count(unit.frames_in).into(),
            count(unit.frames_out).into(),
            faults_on(status, name, false),
        ])
    });
    rows.collect()
}

fn port_rows(Overview { status, ports, .. }: &Overview) -> Vec<Row<'_>> {
    let rows = ports.iter().map(|(name, port)| {
        let style = match port.state {
            PortState::Open | PortState::Unused => Style::new(),
            PortState::Lost | PortState::Degraded(_) => Style::new().red().bold(),
        };
        Row::new([
            name.into(),
            port.kind.into(),
            Span::styled(port.state.name(), style),
            port.load.map_or("-".into(), |load| format!("{:.1} %", 100.0 * load).into()),
            alarming(port.total_bad()),
            alarming(port.total_dropped()),
            faults_on(status, name, true),
        ])
    });
    rows.collect()
}

/// Draws a table, and returns how many of its rows do not fit.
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

pub fn draw(top: &mut Top, overview: &Overview) -> Buffer {
    let (Top { area, .. }, mut screen) = (&*top, Buffer::empty(top.area));
    let mut rest = Rect { height: area.height - 1, ..*area };
    let mut take = |rows: usize| {
        let taken = Rect { height: rest.height.min(rows as u16), ..rest };
        (rest.y, rest.height) = (taken.bottom(), rest.height - taken.height);
        taken
    };
    let lines: Vec<Line> = header(overview).into_iter().chain(alarms(&overview.status)).collect();
    let (units, ports, is_wide) = (unit_rows(overview), port_rows(overview), area.width >= WIDE);

    // Signals and events keep a few rows, and the tables share the others by their lengths.
    let traces = top.traces.len().min(usize::from(area.height) / 4);
    let room = usize::from(area.height).saturating_sub(lines.len() + traces + 8).max(2);
    let unit_rows = units.len().min(if is_wide { room } else { room - ports.len().min(room / 3) });
    let port_rows = ports.len().min(if is_wide { room } else { room - unit_rows });
    for line in lines {
        line.render(take(1), &mut screen);
    }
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
        let row = take(1);
        if !row.is_empty() {
            trace(one, top.is_ascii, row, &mut screen);
        }
    }
    "EVENTS".bold().render(take(1), &mut screen);
    let (events, list) = (take(100), &overview.events);
    for (event, row) in list[list.len().saturating_sub(events.height.into())..].iter().zip(events.rows()) {
        format!("{:9.3}  {}", event.time, one_line(&event.text)).render(row, &mut screen);
    }
    "q leaves, and the arrows scroll"
        .dim()
        .render(Rect { y: area.height - 1, height: 1, ..*area }, &mut screen);
    top.scrolled = top.scrolled.min(hidden[0].max(hidden[1]));
    screen
}
