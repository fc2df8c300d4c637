//! A user's file, and messages that point into it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use encoding_rs::{Encoding, WINDOWS_1252};

use crate::text::printable;

const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_DBC_SIZE: u64 = 16 << 20;
const MAX_SHOWN: usize = 20;
const MAX_EXCERPT_LEN: usize = 120;
const MAX_CAUSE_LEN: usize = 300;
/// Room for an excerpt that is all tabs, so that the renderer never trims one again.
const RENDER_WIDTH: usize = 5 * MAX_EXCERPT_LEN;

pub type Span = Range<usize>;

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    /// The text of each file that this one includes, by the path as written.
    files: RefCell<BTreeMap<String, String>>,
    /// Whether it was stored with those files, as in a recording.
    is_stored: bool,
    /// A second file, whose spans begin where this one's end.
    annex: Option<Box<Source>>,
}

/// Everything that is wrong with a file, ready to print.
#[derive(Debug)]
pub struct FileError(pub String);

impl FileError {
    /// Of its first mistake, without the place.
    pub fn cause_and_fix(&self) -> Option<(&str, &str)> {
        let part = |label| self.0.lines().find_map(|line| Some(line.split_once(label)?.1));
        part(": error: ").zip(part("= fix: "))
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FileError {}

impl Source {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        // Old Macs end lines with CR alone, and text pasted from a document brings no-break spaces.
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\u{a0}', " ");
        Self { path: path.into(), text, files: RefCell::default(), is_stored: false, annex: None }
    }

    /// Supplies the included files' text, so that they are not read from the disk.
    pub fn with_files(self, files: BTreeMap<String, String>) -> Self {
        Self { files: files.into(), is_stored: true, ..self }
    }

    pub fn followed_by(self, annex: Self) -> Self {
        Self { annex: Some(annex.into()), ..self }
    }

    pub fn annex_start(&self) -> usize {
        self.text.len() + 1
    }

    /// The file that `span` is in, and its place there.
    pub fn locate(&self, span: &Span) -> (&Self, Span) {
        match (&self.annex, span.start.checked_sub(self.annex_start())) {
            (Some(annex), Some(start)) => (annex, start..start + span.len()),
            _ => (self, span.clone()),
        }
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        self.files.borrow().clone()
    }

    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::read_up_to(path, if has_extension(path, "dbc") { MAX_DBC_SIZE } else { MAX_FILE_SIZE })
    }

    /// Refuses a file of more than `largest` bytes.
    pub fn read_up_to(path: &Path, largest: u64) -> Result<Self, FileError> {
        let refuse = |cause: &dyn fmt::Display, fix: &str| {
            FileError(printable(&format!("{}: error: {cause}\n  fix: {fix}", path.display())))
        };
        let mut bytes = Vec::new();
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

    /// Reads a file that this one names, and remembers its text.
    pub fn include(&self, written: &str) -> Result<Self, FileError> {
        self.include_from(written, Self::read)
    }

    /// Like [`include`](Self::include), for a text that it takes a program to make. A stored file never has one run.
    pub fn include_output(
        &self,
        written: &str,
        run: impl FnOnce(&Path) -> Result<String, FileError>,
    ) -> Result<Self, FileError> {
        self.include_from(written, |path| match self.is_stored {
            true => Err(FileError(printable(&format!("error: `{written}` was not stored with its bench")))),
            false => Ok(Self::new(path, &run(path)?)),
        })
    }

    fn include_from(
        &self,
        written: &str,
        read: impl FnOnce(&Path) -> Result<Self, FileError>,
    ) -> Result<Self, FileError> {
        let path = self.resolve(written);
        if let Some(text) = self.files.borrow().get(written) {
            return Ok(Self::new(path, text));
        }
        let source = read(&path)?;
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

/// Decodes UTF-8, or what Windows editors write instead: UTF-16 with a byte order mark, or Windows-1252.
fn decode(bytes: &[u8]) -> String {
    match (str::from_utf8(bytes), Encoding::for_bom(bytes)) {
        (Ok(text), _) => text.into(),
        // Appending a newline to a UTF-16 file from a shell leaves half a character at its end.
        (_, Some((encoding, _))) => encoding.decode(bytes).0.trim_end_matches('\u{FFFD}').into(),
        // The five bytes that Windows-1252 leaves undefined would become control characters.
        (_, None) => WINDOWS_1252.decode(bytes).0.replace(|c| matches!(c, '\u{80}'..='\u{9F}'), "\u{FFFD}"),
    }
}

/// One error: where it is, what is wrong, and what to do about it.
#[derive(PartialEq)]
struct Diagnostic {
    span: Span,
    cause: String,
    fix: String,
}

/// Collects the errors in one file.
pub struct Diagnostics<'a> {
    pub source: &'a Source,
    errors: Vec<Diagnostic>,
    /// The rendered errors of included files.
    included: Vec<String>,
}

impl<'a> Diagnostics<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, errors: Vec::new(), included: Vec::new() }
    }

    pub fn add(&mut self, span: Span, cause: impl Into<String>, fix: impl Into<String>) {
        self.errors.push(Diagnostic { span, cause: cause.into(), fix: fix.into() });
    }

    pub fn include(&mut self, error: FileError) {
        if !self.included.contains(&error.0) {
            self.included.push(error.0);
        }
    }

    pub fn count(&self) -> usize {
        self.errors.len()
    }

    /// The file, line, cause and fix of the first error found.
    pub fn first(&self) -> Option<(&Source, usize, &str, &str)> {
        let Diagnostic { span, cause, fix } = self.errors.first()?;
        let (source, span) = self.source.locate(span);
        Some((source, source.line_number(&span), cause, fix))
    }

    /// Fails if there is any error so far, since later checks would only repeat it.
    pub fn checkpoint(&mut self) -> Result<(), FileError> {
        if self.errors.is_empty() && self.included.is_empty() { Ok(()) } else { Err(self.error()) }
    }

    pub fn error(&mut self) -> FileError {
        self.errors.sort_by_key(|error| error.span.start);
        self.errors.dedup();
        let mut text: String =
            self.included.iter().take(MAX_SHOWN).map(|text| format!("{text}\n\n")).collect();
        for diagnostic in self.errors.iter().take(MAX_SHOWN) {
            text += &self.render(diagnostic);
            text += "\n\n";
        }
        if self.errors.len() > MAX_SHOWN {
            write!(text, "... and {} more", self.errors.len() - MAX_SHOWN).ok();
        }
        FileError(printable(text.trim_end()))
    }

    /// Renders one diagnostic. It begins with `FILE:LINE:COLUMN: error:`, which editors and CI systems recognise.
    fn render(&self, Diagnostic { span, cause, fix }: &Diagnostic) -> String {
        let (source, span) = &self.source.locate(span);
        let (text, line) = (&source.text, source.line_number(span));
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = after.lines().next().unwrap_or_default();
        let column = before.chars().count();

        // The renderer gets only a window on the span's first line, so that its work and its output are bounded.
        let start = before.floor_char_boundary(before.len().saturating_sub(MAX_EXCERPT_LEN / 2));
        let before = &before[start..];
        let after = &after[..after.floor_char_boundary(MAX_EXCERPT_LEN - before.len())];
        let marked = before.len()..before.len() + after.floor_char_boundary(span.len());
        let snippet = Snippet::source([before, after, "\n"].concat())
            .line_start(line)
            .annotation(AnnotationKind::Primary.span(marked));

        let label = format!("{}:{line}:{}: error", source.path.display(), column + 1);
        let cause: String =
            cause.chars().take(MAX_CAUSE_LEN).map(|c| if c == '\n' { ' ' } else { c }).collect();
        let group = Level::ERROR
            .with_name(label)
            .primary_title(printable(&cause))
            .element(snippet)
            .element(Level::HELP.with_name("fix").message(printable(fix)));
        Renderer::plain().term_width(RENDER_WIDTH).render(&[group])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn render(text: &str, span: Span) -> String {
        let source = Source::new("a.toml", text);
        let mut diagnostics = Diagnostics::new(&source);
        diagnostics.add(span, "bad \x1b[2J", "mend \x1b[2J");
        diagnostics.error().0
    }

    #[test]
    fn decodes_what_windows_writes() {
        assert_eq!(decode(b"\xFF\xFE\xB0\0C\0\n"), "°C");
        assert_eq!(decode(b"\xFE\xFF\0\xB0\0C"), "°C");
        assert_eq!(decode(b"\xB0C \x80\x81"), "°C €\u{FFFD}");
    }

    #[test]
    fn a_long_line_and_a_huge_span_stay_short() {
        let message = render(&format!("\n{}\n", "x".repeat(500_000)).repeat(2), 1001..900_000);
        assert!(message.starts_with("a.toml:2:1001: error: bad") && message.len() < 400, "{message}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_span_of_any_text_renders_safely(
            text in "[a \t\n\x1b\u{9b}\u{202E}\u{200D}\u{301}µ界]{0,12}[a \t界]{0,150}[a\u{301}\n]{0,3}",
            start in 0..200usize,
            end in 0..400usize,
        ) {
            let message = render(&text, start..end);
            prop_assert!(message.contains(" |") && message.contains("fix: mend"), "{message}");
            prop_assert_eq!(printable(&message), message);
        }
    }
}
