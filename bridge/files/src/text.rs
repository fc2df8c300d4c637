//! Text for people: tables, numbers, and keeping foreign bytes from steering a terminal.

use std::fmt::Write;
use std::time::Duration;

use flatbridge_models::CanFrame;

/// `text` with every control character but the newline spelled out.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n') || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// The decimal digits of `number`. The real-time thread uses this, since it may not format.
pub fn digits(number: u64) -> impl Iterator<Item = u8> {
    let places = (0..=number.checked_ilog10().unwrap_or(0)).rev();
    places.map(move |place| b'0' + (number / 10u64.pow(place) % 10) as u8)
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [' ', digit(byte >> 4), digit(byte & 15)]).skip(1).collect()
}

pub fn parse_hex(word: &str) -> Option<Vec<u8>> {
    let digits: Option<Vec<u32>> =
        word.trim_start_matches("0x").chars().filter(|&c| c != ' ').map(|c| c.to_digit(16)).collect();
    digits
        .filter(|digits| digits.len().is_multiple_of(2))
        .map(|digits| digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
}

pub fn candump_form(frame: &CanFrame) -> String {
    let id = if frame.extended { format!("{:08X}", frame.id) } else { format!("{:03X}", frame.id) };
    let data = hex(&frame.data).replace(' ', "");
    match frame {
        CanFrame { remote: true, .. } => format!("{id}#R"),
        CanFrame { fd: true, .. } => format!("{id}##{}{data}", u8::from(frame.fast_data)),
        _ => format!("{id}#{data}"),
    }
}

pub fn size(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Six significant digits, with no zeros at the end.
pub fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".into(),
        1e-4..1e9 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

pub fn quantity(value: f64, unit: &str) -> String {
    format!("{} {unit}", number(value)).trim_end().into()
}

pub fn duration(span: Duration) -> String {
    match span.as_secs_f64() {
        seconds @ ..1e-3 => format!("{:.1} us", seconds * 1e6),
        seconds @ ..1.0 => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(200)).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            write!(line, "{cell:width$}  ").ok();
        }
        line.trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn headed_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table([heading.map(String::from)].into_iter().chain(rows))
}

/// A paragraph for 80 columns, with a hanging indent.
pub fn wrap(text: &str) -> String {
    let (mut wrapped, mut column) = (String::new(), 0);
    for word in text.split_whitespace() {
        let gap = if column == 0 {
            ""
        } else if column + 1 + word.len() > 79 {
            "\n  "
        } else {
            " "
        };
        column = if gap.len() > 1 { 2 } else { column + gap.len() } + word.len();
        wrapped.extend([gap, word]);
    }
    wrapped
}

/// One word for a POSIX shell, for commands that users will paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+=:,@".contains(&byte));
    if is_plain && !text.is_empty() { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Prints a line on standard output. Unlike `println!`, it survives a reader that has gone, and says so.
pub fn say(text: &str) -> bool {
    use std::io::Write;
    writeln!(std::io::stdout(), "{}", printable(text)).is_ok()
}

/// Prints a line on standard error.
pub fn warn(text: &str) {
    use std::io::Write;
    writeln!(std::io::stderr(), "{}", printable(text)).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_stay_text() {
        assert_eq!(printable("a\x1b[2J\r\u{9b}µ\n"), "a\\u{1b}[2J\\r\\u{9b}µ\n");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!(
            [12.5, -0.0, 0.1 + 0.2, 628.318_53, 2e-8].map(number),
            ["12.5", "0", "0.3", "628.319", "2e-8"]
        );
    }
}
