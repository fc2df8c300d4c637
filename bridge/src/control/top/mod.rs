//! `top`: the bench on one screen.

pub mod ansi;
mod screen;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use flatbridge_engine::Layout;
use flatbridge_models::SignalId;
use ratatui_core::backend::Backend;
use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_termion::TermionBackend;
use serde::Serialize;

use super::signals::{select, shown};
use super::{Overview, Report, ShellError};

pub use self::ansi::{ENTER, LEAVE, QUERY_SIZE, RESTORE};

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

pub struct Top<'a> {
    layout: &'a Layout,
    is_ascii: bool,
    traces: Vec<Trace>,
    /// How many signals were asked for.
    chosen: usize,

    /// How many rows of units and ports are above the screen.
    scrolled: usize,
    area: Rect,
    on_screen: Buffer,
}

impl<'a> Top<'a> {
    pub fn new(layout: &'a Layout, Options { patterns, is_ascii }: Options) -> Result<Self, ShellError> {
        let chosen = match patterns.is_empty() {
            // A follower may not have the plant's rate.
            true => select(layout, &["plant.rate".into()])
                .or_else(|_| select(layout, &["board.*.offset".into()]))?,
            false => select(layout, &patterns)?,
        };
        let trace = |id: SignalId| Trace {
            id,
            name: layout.signals[id.0].name.clone(),
            latest: String::new(),
            values: VecDeque::new(),
        };
        let traces = chosen.iter().copied().take(MAX_TRACES).map(trace).collect();
        Ok(Self {
            layout,
            is_ascii,
            traces,
            chosen: chosen.len(),

            scrolled: 0,
            area: DEFAULT_SIZE,
            on_screen: Buffer::default(),
        })
    }

    /// Adds a sample to each trace.
    pub fn sample(&mut self, truth: &[f64]) {
        for trace in &mut self.traces {
            trace.latest = shown(&self.layout.signals[trace.id.0], truth[trace.id.0]);
            trace.values.push_front(truth[trace.id.0]);
            trace.values.truncate(MAX_TRACE_LEN);
        }
    }

    /// Takes what was typed, and the terminal's report of its size. Returns false once the user leaves.
    pub fn take_keys(&mut self, typed: &mut VecDeque<u8>) -> bool {
        while let Some(key) = ansi::next_key(typed) {
            match key {
                ansi::Key::Leave => return false,
                ansi::Key::Scroll(rows) => self.scrolled = self.scrolled.saturating_add_signed(rows),
                ansi::Key::Size(column, row) => {
                    self.area = Rect::new(0, 0, column.clamp(20, 250), row.clamp(8, 100))
                }
                ansi::Key::Redraw => self.on_screen = Buffer::default(),
                ansi::Key::Other => {}
            }
        }
        true
    }

    /// The escape codes that bring the terminal up to date. Only changed cells are sent, so that a slow line keeps up.
    pub fn changes(&mut self, overview: &Overview) -> io::Result<Vec<u8>> {
        let (next, mut codes) = (screen::draw(self, overview), Vec::new());
        // Only the backend's writing methods are used. Its others would ask this process's own terminal.
        let mut backend = TermionBackend::new(&mut codes);
        if self.on_screen.area != next.area {
            backend.clear()?;
            self.on_screen = Buffer::empty(next.area);
        }
        backend.draw(self.on_screen.diff(&next).into_iter())?;
        self.on_screen = next;
        Ok(codes)
    }
}

/// One screen's rows as text, for a client that is not a terminal.
#[derive(Serialize)]
pub struct Screenshot(Vec<String>);

impl Report for Screenshot {
    /// Leaves out the last row, which only explains the keys.
    fn text(&self) -> String {
        self.0[..self.0.len() - 1].join("\n").trim_end().into()
    }
}

pub fn snapshot(layout: &Layout, options: Options, overview: &Overview) -> Result<Screenshot, ShellError> {
    let mut top = Top::new(layout, options)?;
    top.sample(&overview.truth);
    // Text cannot be scrolled, so there is room for every row.
    top.area.height += (layout.units.len() + 3 * layout.ports.len() + 4 * top.traces.len()) as u16;
    let screen = screen::draw(&mut top, overview);
    let line = |row: &[ratatui_core::buffer::Cell]| {
        row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned()
    };
    Ok(Screenshot(screen.content.chunks(screen.area.width.into()).map(line).collect()))
}
