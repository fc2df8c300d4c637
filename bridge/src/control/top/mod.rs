//! `top`: the bench on one screen. It asks by the same commands as any client.

pub mod ansi;
mod screen;

use std::collections::VecDeque;
use std::time::Duration;

use flatbridge_models::SignalId;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde_json::Value;

use super::signals::{select, shown};
use super::{Handle, Reply, ShellError, run};

pub use self::ansi::{ENTER, LEAVE, RESTORE, WHERE_IS_THE_CORNER};

pub const REFRESH: Duration = Duration::from_millis(500);
const MAX_TRACES: usize = 64;
const MAX_TRACE_LEN: usize = 240;
const DEFAULT_SIZE: Rect = Rect::new(0, 0, 80, 24);

#[derive(Debug, PartialEq)]
pub struct Options {
    pub patterns: Vec<String>,
    /// For a terminal without UTF-8.
    pub is_ascii: bool,
}

struct Trace {
    id: SignalId,
    name: String,
    latest: String,
    values: VecDeque<f64>,
}

/// The data of the commands with these names.
#[derive(Default)]
struct Figures {
    status: Value,
    units: Value,
    ports: Value,
    timing: Value,
    faults: Value,
    events: Value,
}

pub struct Top<'a> {
    bench: &'a Handle,
    is_ascii: bool,
    traces: Vec<Trace>,
    /// How many signals were asked for.
    chosen: usize,
    figures: Figures,
    /// How many rows of units and ports are above the screen.
    scrolled: usize,
    area: Rect,
    on_screen: Buffer,
}

impl<'a> Top<'a> {
    pub fn new(bench: &'a Handle, Options { patterns, is_ascii }: Options) -> Result<Self, ShellError> {
        let chosen =
            select(&bench.layout, &if patterns.is_empty() { vec!["plant.rate".into()] } else { patterns })?;
        let trace = |id: SignalId| Trace {
            id,
            name: bench.layout.signals[id.0].name.clone(),
            latest: String::new(),
            values: VecDeque::new(),
        };
        let traces = chosen.iter().copied().take(MAX_TRACES).map(trace).collect();
        Ok(Self {
            bench,
            is_ascii,
            traces,
            chosen: chosen.len(),
            figures: Figures::default(),
            scrolled: 0,
            area: DEFAULT_SIZE,
            on_screen: Buffer::default(),
        })
    }

    pub async fn refresh(&mut self) -> Result<(), ShellError> {
        let ask = async |command| run(self.bench, command).await.map(|reply| reply.data);
        self.figures = Figures {
            status: ask("status").await?,
            units: ask("units").await?,
            ports: ask("ports").await?,
            timing: ask("timing").await?,
            faults: ask("fault list").await?,
            events: ask("events").await?,
        };
        let truth = self.bench.observe().await?.view.truth;
        for trace in &mut self.traces {
            trace.latest = shown(&self.bench.layout.signals[trace.id.0], truth[trace.id.0]);
            trace.values.push_front(truth[trace.id.0]);
            trace.values.truncate(MAX_TRACE_LEN);
        }
        Ok(())
    }

    /// Takes what was typed, and the terminal's report of its size. Returns false once the user leaves.
    pub fn take_keys(&mut self, typed: &mut VecDeque<u8>) -> bool {
        while let Some(key) = ansi::next_key(typed) {
            match key {
                ansi::Key::Leave => return false,
                ansi::Key::Scroll(rows) => self.scrolled = self.scrolled.saturating_add_signed(rows),
                ansi::Key::Corner(column, row) => {
                    self.area = Rect::new(0, 0, column.clamp(20, 250), row.clamp(8, 100))
                }
                ansi::Key::Redraw => self.on_screen = Buffer::default(),
                ansi::Key::Other => {}
            }
        }
        true
    }

    /// Only what has changed, so that a slow line keeps up.
    pub fn changes(&mut self) -> String {
        let next = screen::draw(self);
        ansi::changes(&std::mem::replace(&mut self.on_screen, next), &self.on_screen)
    }
}

/// One screen as text, for a client that is no terminal.
pub async fn snapshot(bench: &Handle, options: Options) -> Result<Reply, ShellError> {
    let mut top = Top::new(bench, options)?;
    top.refresh().await?;
    // Text cannot be scrolled, so there is room for every row.
    top.area.height +=
        (bench.layout.units.len() + 3 * bench.layout.ports.len() + 4 * top.traces.len()) as u16;
    let screen = screen::draw(&mut top);
    let line = |row: &[ratatui::buffer::Cell]| {
        row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned()
    };
    let lines: Vec<String> = screen.content.chunks(screen.area.width.into()).map(line).collect();
    Ok(Reply::new(lines[..lines.len() - 1].join("\n").trim_end(), lines.into()))
}
