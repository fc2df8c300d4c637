//! Modes, size and keys of a terminal at the far end of a byte stream, where no system call reaches.

use std::collections::VecDeque;

/// Switches to the alternate screen, hides the cursor and turns wrapping off.
pub const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
/// Clears the screen and undoes [`ENTER`].
pub const LEAVE: &str = "\x1b[0m\x1b[2J\x1b[H\x1b[?7h\x1b[?25h\x1b[?1049l";
/// Undoes [`ENTER`] if the bench could not, and is harmless if it could.
pub const RESTORE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1047l";
/// Moves the cursor to the far corner and asks where it is. The answer comes as [`Key::Size`].
pub const QUERY_SIZE: &str = "\x1b[999;999H\x1b[6n";

const ESCAPE: u8 = 0x1B;
const MAX_SEQUENCE_LEN: usize = 16;

pub enum Key {
    Leave,
    Redraw,
    Scroll(isize),
    /// Columns and rows.
    Size(u16, u16),
    Other,
}

/// Takes the next key from `typed`. Returns `None` while its escape sequence is incomplete.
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
