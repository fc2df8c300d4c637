//! A user's file, and messages that point into it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::text::printable;

const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_DBC_SIZE: u64 = 16 << 20;
const MAX_SHOWN: usize = 20;
const EXCERPT_WIDTH: usize = 120;

pub type Span = Range<usize>;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
    /// The files that it names, as they were read.
    files: RefCell<BTreeMap<String, String>>,
}

/// Everything that is wrong with a file, ready to print.
#[derive(Debug)]
pub struct FileError(pub String);

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Source {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        // Old Macs end lines with CR alone, and text pasted from a document brings no-break spaces.
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\u{a0}', " ");
        Self { path: path.into(), text, files: RefCell::default() }
    }

    /// These stand in for what is on the disk.
    pub fn with_files(self, files: BTreeMap<String, String>) -> Self {
        Self { files: files.into(), ..self }
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        self.files.borrow().clone()
    }

    pub fn read(path: &Path) -> Result<Self, FileError> {
        let refuse = |cause: &dyn fmt::Display, fix: &str| {
            FileError(printable(&format!("{}: error: {cause}\n  fix: {fix}", path.display())))
        };
        let (mut bytes, largest) =
            (Vec::new(), if has_extension(path, "dbc") { MAX_DBC_SIZE } else { MAX_FILE_SIZE });
        File::open(path).and_then(|file| file.take(largest + 1).read_to_end(&mut bytes)).map_err(
            |error| {
                refuse(&error, "name a text file that exists; `flatbridge init DIR` writes an example bench")
            },
        )?;
        if bytes.len() as u64 > largest {
            let cause = format!("the file is larger than {} MiB", largest >> 20);
            return Err(refuse(&cause, "check that it is the right file"));
        }
        Ok(Self::new(path, &decode(&bytes)))
    }

    /// A file that this one names.
    pub fn include(&self, written: &str) -> Result<Self, FileError> {
        let path = self.resolve(written);
        if let Some(text) = self.files.borrow().get(written) {
            return Ok(Self::new(path, text));
        }
        let source = Self::read(&path)?;
        self.files.borrow_mut().insert(written.into(), source.text.clone());
        Ok(source)
    }

    /// A path written in this file, which is relative to the file's folder.
    pub fn resolve(&self, written: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(written)
    }

    pub fn line_number(&self, span: &Span) -> usize {
        self.text[..self.text.floor_char_boundary(span.start)].matches('\n').count() + 1
    }
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn windows_1252(byte: u8) -> char {
    const FROM_80: &str = "€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
    byte.checked_sub(0x80).and_then(|place| FROM_80.chars().nth(place.into())).unwrap_or(byte.into())
}

/// UTF-8, or what Windows editors write instead: UTF-16 with a mark, or Windows-1252.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], read: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(read).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().copied().map(windows_1252).collect(), str::to_owned),
    }
}

/// Collects the mistakes in one file.
pub struct Diagnostics<'a> {
    pub source: &'a Source,
    errors: Vec<(Span, String, String)>,
    /// Those of the files that it names.
    included: Vec<String>,
}

impl<'a> Diagnostics<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, errors: Vec::new(), included: Vec::new() }
    }

    pub fn add(&mut self, span: Span, cause: impl Into<String>, fix: impl Into<String>) {
        self.errors.push((span, cause.into(), fix.into()));
    }

    pub fn include(&mut self, error: FileError) {
        if !self.included.contains(&error.0) {
            self.included.push(error.0);
        }
    }

    pub fn count(&self) -> usize {
        self.errors.len()
    }

    /// The line, cause and fix of the mistake that was found first.
    pub fn first(&self) -> Option<(usize, &str, &str)> {
        self.errors.first().map(|(span, cause, fix)| (self.source.line_number(span), &**cause, &**fix))
    }

    /// Stops here if anything is wrong so far, since later checks would only echo it.
    pub fn checkpoint(&mut self) -> Result<(), FileError> {
        if self.errors.is_empty() && self.included.is_empty() { Ok(()) } else { Err(self.error()) }
    }

    pub fn error(&mut self) -> FileError {
        self.errors.sort_by_key(|parse_error| parse_error.0.start);
        self.errors.dedup();
        let mut text: String =
            self.included.iter().take(MAX_SHOWN).map(|text| format!("{text}\n\n")).collect();
        for (span, cause, fix) in self.errors.iter().take(MAX_SHOWN) {
            self.render(span, cause, fix, &mut text).ok();
        }
        if self.errors.len() > MAX_SHOWN {
            write!(text, "... and {} more", self.errors.len() - MAX_SHOWN).ok();
        }
        FileError(printable(text.trim_end()))
    }

    fn render(&self, span: &Span, cause: &str, fix: &str, out: &mut String) -> fmt::Result {
        let text = &self.source.text;
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |end| end + 1);
        let line = text[line_start..].lines().next().unwrap_or("");
        let (number, column) = (self.source.line_number(span), text[line_start..start].chars().count());

        let skipped = column.saturating_sub(EXCERPT_WIDTH / 2);
        let excerpt: String = line
            .chars()
            .skip(skipped)
            .take(EXCERPT_WIDTH)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let width = text[start..text.floor_char_boundary(span.end).max(start)]
            .chars()
            .take_while(|&c| c != '\n')
            .count();
        let marker = " ".repeat(column - skipped) + &"^".repeat(width.clamp(1, EXCERPT_WIDTH / 2));
        let cause: String = cause.chars().take(300).map(|c| if c == '\n' { ' ' } else { c }).collect();

        writeln!(out, "{}:{number}:{}: error: {cause}", self.source.path.display(), column + 1)?;
        writeln!(out, "{number:>5} | {excerpt}\n      | {marker}\n  fix: {fix}\n")
    }
}
