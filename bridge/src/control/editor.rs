//! A line editor for any byte stream with a VT100-like terminal at the far end.
//!
//! The usual libraries either insist on the process's own terminal or have no completion.

use super::MAX_LINE_LEN;

pub const PROMPT: &str = "flatbridge> ";
/// How many columns of the line are shown. A longer one scrolls sideways, since the width of the terminal is unknown.
const VISIBLE: usize = 79 - PROMPT.len();
const MAX_HISTORY: usize = 200;

#[derive(Debug, PartialEq)]
pub enum Entered {
    Line(String),
    /// A line past the limit. It is refused whole: a command that is cut short may mean something else.
    TooLong,
    End,
}

#[derive(Clone, Copy)]
enum Key {
    Char(char),
    Enter,
    Tab,
    Backspace,
    Delete,
    Left,
    Right,
    Home,
    End,
    Older,
    Newer,
    KillToStart,
    KillToEnd,
    KillWord,
    Cancel,
    Quit,
    Redraw,
}

/// Turns bytes into keys.
#[derive(Default)]
struct Keyboard {
    pending: heapless::Vec<u8, 16>,
    after_return: bool,
}

impl Keyboard {
    fn feed(&mut self, byte: u8) -> Option<Key> {
        if self.skip_line_feed(byte) {
            return None;
        }
        self.after_return = byte == b'\r';
        let breaks_character = self.pending.first().is_some_and(|first| !first.is_ascii()) && byte.is_ascii();
        if byte.is_ascii_control() || breaks_character || self.pending.is_full() {
            self.pending.clear();
        }
        self.pending.push(byte).ok();
        let key = match self.pending[..] {
            [0x1B] | [0x1B, b'[' | b'O'] | [0x1B, b'[', .., 0x20..=0x3F] => return None,
            [b'\r' | b'\n'] => Some(Key::Enter),
            [b'\t'] => Some(Key::Tab),
            [0x08 | 0x7F] => Some(Key::Backspace),
            [0x1B, b'[', b'3', b'~'] => Some(Key::Delete),
            [0x02] | [0x1B, _, b'D'] => Some(Key::Left),
            [0x06] | [0x1B, _, b'C'] => Some(Key::Right),
            [0x01] | [0x1B, _, b'H'] | [0x1B, b'[', b'1' | b'7', b'~'] => Some(Key::Home),
            [0x05] | [0x1B, _, b'F'] | [0x1B, b'[', b'4' | b'8', b'~'] => Some(Key::End),
            [0x10] | [0x1B, _, b'A'] => Some(Key::Older),
            [0x0E] | [0x1B, _, b'B'] => Some(Key::Newer),
            [0x15] => Some(Key::KillToStart),
            [0x0B] => Some(Key::KillToEnd),
            [0x17] => Some(Key::KillWord),
            [0x03] => Some(Key::Cancel),
            [0x04] => Some(Key::Quit),
            [0x0C] => Some(Key::Redraw),
            _ => match str::from_utf8(&self.pending) {
                Ok(text) => text.chars().next().filter(|c| !c.is_control()).map(Key::Char),
                Err(error) if error.error_len().is_none() => return None,
                Err(_) => None,
            },
        };
        self.pending.clear();
        key
    }

    /// Whether `byte` is only the second half of a CR LF, or of Telnet's CR NUL.
    fn skip_line_feed(&mut self, byte: u8) -> bool {
        std::mem::take(&mut self.after_return) && matches!(byte, b'\n' | 0)
    }
}

#[derive(Default)]
pub struct Editor {
    keyboard: Keyboard,
    line: Vec<char>,
    cursor: usize,
    overflowed: bool,
    history: Vec<Vec<char>>,
    /// How far back in the history the shown line is, and what was typed before the history was opened.
    recalled: usize,
    draft: Vec<char>,
}

impl Editor {
    /// Whether `byte` only finishes the line that was just entered.
    pub fn skip_line_feed(&mut self, byte: u8) -> bool {
        self.keyboard.skip_line_feed(byte)
    }

    /// Takes one byte, and adds to `screen` whatever the terminal must show.
    pub fn feed(
        &mut self,
        byte: u8,
        complete: &dyn Fn(&str) -> Vec<String>,
        screen: &mut String,
    ) -> Option<Entered> {
        match self.keyboard.feed(byte)? {
            Key::Enter => return Some(self.enter(screen)),
            Key::Quit if self.line.is_empty() => return Some(Entered::End),
            Key::Char(_) if self.line.len() >= MAX_LINE_LEN => {
                self.overflowed = true;
                return None;
            }
            Key::Char(c) => {
                self.line.insert(self.cursor, c);
                self.cursor += 1;
                if self.cursor == self.line.len() && self.cursor <= VISIBLE {
                    screen.push(c);
                    return None;
                }
            }
            Key::Tab => self.complete(complete, screen),
            Key::Backspace => self.erase(self.cursor.saturating_sub(1), self.cursor),
            Key::Delete | Key::Quit => self.erase(self.cursor, self.line.len().min(self.cursor + 1)),
            Key::KillToStart => self.erase(0, self.cursor),
            Key::KillToEnd => self.erase(self.cursor, self.line.len()),
            Key::KillWord => {
                let end = self.line[..self.cursor].iter().rposition(|&c| c != ' ').unwrap_or(0);
                self.erase(self.word_start(end), self.cursor);
            }
            Key::Left => self.cursor = self.cursor.saturating_sub(1),
            Key::Right => self.cursor = self.line.len().min(self.cursor + 1),
            Key::Home => self.cursor = 0,
            Key::End => self.cursor = self.line.len(),
            Key::Older => self.recall(self.history.len().min(self.recalled + 1)),
            Key::Newer => self.recall(self.recalled.saturating_sub(1)),
            Key::Cancel => {
                self.take_line();
                screen.push_str("^C\r\n");
            }
            Key::Redraw => screen.push_str("\x1b[H\x1b[2J"),
        }
        self.draw(screen);
        None
    }

    fn take_line(&mut self) -> Option<Vec<char>> {
        (self.cursor, self.recalled) = (0, 0);
        Some(std::mem::take(&mut self.line)).filter(|_| !std::mem::take(&mut self.overflowed))
    }

    fn enter(&mut self, screen: &mut String) -> Entered {
        screen.push_str("\r\n");
        let Some(line) = self.take_line() else { return Entered::TooLong };
        let text: String = line.iter().collect();
        if !text.trim().is_empty() && self.history.last() != Some(&line) {
            self.history.push(line);
            self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
        }
        Entered::Line(text)
    }

    fn erase(&mut self, start: usize, end: usize) {
        self.line.drain(start..end);
        self.cursor = start;
    }

    fn word_start(&self, end: usize) -> usize {
        self.line[..end].iter().rposition(|&c| c == ' ').map_or(0, |space| space + 1)
    }

    fn recall(&mut self, back: usize) {
        if self.recalled == 0 {
            self.draft.clone_from(&self.line);
        }
        self.recalled = back;
        self.line.clone_from(if back == 0 { &self.draft } else { &self.history[self.history.len() - back] });
        self.cursor = self.line.len();
    }

    fn complete(&mut self, complete: &dyn Fn(&str) -> Vec<String>, screen: &mut String) {
        let candidates = complete(&self.line[..self.cursor].iter().collect::<String>());
        let Some(first) = candidates.first() else { return };
        let shared =
            |other: &String| first.chars().zip(other.chars()).take_while(|pair| pair.0 == pair.1).count();
        let mut word: Vec<char> =
            first.chars().take(candidates.iter().map(shared).min().unwrap_or(0)).collect();
        if candidates.len() == 1 && !first.ends_with('.') {
            word.push(' ');
        }
        let start = self.word_start(self.cursor);
        let growth = (start + word.len()).saturating_sub(self.cursor);
        if growth == 0 {
            screen.push_str(&format!("\r\n{}\r\n", candidates.join("  ")));
        } else if self.line.len() + growth > MAX_LINE_LEN {
            self.overflowed = true;
        } else {
            self.line.splice(start..self.cursor, word);
            self.cursor += growth;
        }
    }

    fn draw(&self, screen: &mut String) {
        let start = self.cursor.saturating_sub(VISIBLE);
        let end = self.line.len().min(start + VISIBLE);
        screen.push_str(&format!("\r{PROMPT}{}\x1b[K", self.line[start..end].iter().collect::<String>()));
        if end > self.cursor {
            screen.push_str(&format!("\x1b[{}D", end - self.cursor));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn lines(typed: &[u8]) -> Vec<String> {
        let complete = |line: &str| {
            ["wheel_x.", "wheel_y."]
                .into_iter()
                .filter(|word| word.starts_with(line))
                .map(Into::into)
                .collect()
        };
        let mut editor = Editor::default();
        let entered = typed.iter().filter_map(|&byte| editor.feed(byte, &complete, &mut String::new()));
        entered
            .map(|entered| if let Entered::Line(line) = entered { line } else { format!("{entered:?}") })
            .collect()
    }

    #[test]
    fn cr_lf_and_crlf_each_end_one_line() {
        assert_eq!(lines(b"a\rb\nc\r\nd\r\0\r\r"), ["a", "b", "c", "d", "", ""]);
    }

    #[test]
    fn editing_keys() {
        assert_eq!(lines(b"gt\x1b[De\x05 xx\x7f\r"), ["get x"]);
        assert_eq!(lines(b"one two  \x17three\x1b[H\x1b[3~\r"), ["ne three"]);
        assert_eq!(lines("junk\x0350 µs\x1b[1;5D\r\x04".as_bytes()), ["50 µs", "End"]);
    }

    #[test]
    fn history_keeps_the_draft() {
        assert_eq!(lines(b"a\rb\r\x1b[A\x1bOA\x1b[A\rc\x1b[A\x1b[B\r"), ["a", "b", "a", "c"]);
    }

    #[test]
    fn tab_completes_as_far_as_it_is_sure() {
        assert_eq!(lines(b"w\t\rw\ty\t\r"), ["wheel_", "wheel_y."]);
    }

    #[test]
    fn an_overlong_line_is_refused_whole() {
        assert_eq!(lines(&[&[b'x'; 5000][..], b"\rok\r"].concat()), ["TooLong", "ok"]);
    }

    #[test]
    fn completion_keeps_to_the_limit_as_typing_does() {
        let with_room = |room| lines(&[&[b'x'; MAX_LINE_LEN][room..], b"\x01\t\r"].concat()).remove(0);
        assert_eq!(with_room("wheel_".len()).len(), MAX_LINE_LEN);
        assert_eq!(with_room("wheel_".len() - 1), "TooLong");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn line_noise_never_costs_the_next_command(noise in vec(any::<u8>(), 0..500)) {
            prop_assert_eq!(lines(&[&noise[..], b"\x03status\r"].concat()).pop(), Some("status".into()));
        }
    }
}
