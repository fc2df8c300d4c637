//! A terminal at the far end of a byte stream, where no system call can ask its size or set its colours.

use std::collections::VecDeque;
use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};

/// The other screen, with no cursor and no wrapping, and back.
pub const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
pub const LEAVE: &str = "\x1b[0m\x1b[2J\x1b[H\x1b[?7h\x1b[?25h\x1b[?1049l";
pub const RESTORE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1047l";
pub const QUERY_SIZE: &str = "\x1b[999;999H\x1b[6n";

const ESCAPE: u8 = 0x1B;
const MAX_SEQUENCE_LEN: usize = 16;

pub enum Key {
    Leave,
    Redraw,
    Scroll(isize),
    Size(u16, u16),
    Other,
}

/// `None` until a whole one has come.
pub fn next_key(typed: &mut VecDeque<u8>) -> Option<Key> {
    let (length, key) = match &*typed.make_contiguous() {
        [] | [ESCAPE] => return None,
        [ESCAPE, b'[' | b'O', rest @ ..] => {
            match rest.iter().take(MAX_SEQUENCE_LEN).position(|byte| (b'@'..=b'~').contains(byte)) {
                Some(end) => (end + 3, sequence(&rest[..end], rest[end]).unwrap_or(Key::Other)),
                None if rest.len() < MAX_SEQUENCE_LEN => return None,
                None => (2, Key::Other),
            }
        }
        [b'q' | b'Q' | 0x03 | 0x04, ..] => (1, Key::Leave),
        [b'j', ..] => (1, Key::Scroll(1)),
        [b'k', ..] => (1, Key::Scroll(-1)),
        [0x0C, ..] => (1, Key::Redraw),
        _ => (1, Key::Other),
    };
    typed.drain(..length);
    Some(key)
}

fn sequence(parameters: &[u8], end: u8) -> Option<Key> {
    Some(match (parameters, end) {
        (_, b'A') => Key::Scroll(-1),
        (_, b'B') => Key::Scroll(1),
        (b"5", b'~') => Key::Scroll(-10),
        (b"6", b'~') => Key::Scroll(10),
        (_, b'R') => {
            let (row, column) = str::from_utf8(parameters).ok()?.split_once(';')?;
            Key::Size(column.parse().ok()?, row.parse().ok()?)
        }
        _ => return None,
    })
}

fn style(cell: &Cell) -> String {
    let colour = match cell.fg {
        Color::Red => ";31",
        Color::Green => ";32",
        Color::Yellow => ";33",
        Color::Magenta => ";35",
        Color::Cyan => ";36",
        _ => "",
    };
    let modifiers = [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::REVERSED, ";7")];
    let modifiers: String =
        modifiers.into_iter().filter(|it| cell.modifier.contains(it.0)).map(|it| it.1).collect();
    format!("\x1b[0{modifiers}{colour}m")
}

pub fn changes(before: &Buffer, after: &Buffer) -> String {
    let (blank, is_new) = (Buffer::empty(after.area), before.area != after.area);
    let (mut out, mut pen, mut cursor) =
        (String::from(if is_new { "\x1b[0m\x1b[2J" } else { "" }), String::new(), None);
    for (x, y, cell) in (if is_new { &blank } else { before }).diff(after) {
        if cursor.replace((x + 1, y)) != Some((x, y)) {
            write!(out, "\x1b[{};{}H", y + 1, x + 1).ok();
        }
        if pen != style(cell) {
            pen = style(cell);
            out += &pen;
        }
        out += cell.symbol();
    }
    out
}
