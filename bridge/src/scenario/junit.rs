//! Outcomes as JUnit XML.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use quick_xml::events::BytesText;

use super::{Outcome, Verdict};
use crate::xml::{XmlWriter, legal};

const OPENING: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"flatbridge\"";

/// How many runs ended in each way.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub passed: usize,
    pub failed: usize,
    pub mistimed: usize,
    pub broken: usize,
    pub took: Duration,
}

impl Totals {
    pub fn runs(&self) -> usize {
        self.passed + self.failed + self.mistimed + self.broken
    }
}

/// A report that grows on the disk, so that a sweep's memory does not.
pub struct JunitReport {
    /// The cases so far, in a file with no name. The totals must come before them.
    cases: File,
    pub totals: Totals,
}

impl JunitReport {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join("junit.part");
        let cases = File::options().read(true).append(true).create_new(true).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { cases, totals: Totals::default() })
    }

    /// Removes an earlier report, which would pass for that of a call that writes none. Any other file is left alone.
    pub fn remove_stale(path: &Path) -> io::Result<()> {
        let mut start = [0; OPENING.len()];
        let is_report = fs::symlink_metadata(path).is_ok_and(|found| found.is_file())
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == OPENING.as_bytes();
        if is_report { fs::remove_file(path) } else { Ok(()) }
    }

    pub fn add(&mut self, outcome: &Outcome) -> io::Result<()> {
        self.totals.took += outcome.took;
        *match outcome.verdict {
            Verdict::Passed => &mut self.totals.passed,
            Verdict::Failed(_) => &mut self.totals.failed,
            Verdict::Mistimed(_) => &mut self.totals.mistimed,
            Verdict::Broken(_) => &mut self.totals.broken,
        } += 1;
        let mut xml = XmlWriter::new_with_indent(Vec::new(), ' ', 2);
        write_case(&mut xml, outcome)?;
        xml.get_mut().push(b'\n');
        self.cases.write_all(xml.get_ref())
    }

    /// Writes the whole report. One that `is_cut_short` gets an error of its own, so that it cannot look green.
    pub fn write(&mut self, path: &Path, is_cut_short: bool) -> io::Result<()> {
        let (totals, extra) = (self.totals, usize::from(is_cut_short && self.totals.broken == 0));
        let counts = format!(
            r#" tests="{}" failures="{}" errors="{}" time="{:.3}">"#,
            totals.runs() + extra,
            totals.failed + totals.mistimed,
            totals.broken + extra,
            totals.took.as_secs_f64()
        );
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        let mut file = File::create(path)?;
        writeln!(file, "{OPENING}{counts}\n<testsuite name=\"flatbridge\"{counts}")?;
        self.cases.rewind()?;
        io::copy(&mut self.cases, &mut file)?;
        if extra > 0 {
            let error = r#"<error type="bench" message="the rest were not run because of an interrupt"/>"#;
            writeln!(file, r#"<testcase classname="flatbridge" name="interrupted">{error}</testcase>"#)?;
        }
        writeln!(file, "</testsuite>\n</testsuites>")
    }
}

fn write_case(xml: &mut XmlWriter, outcome: &Outcome) -> io::Result<()> {
    let attributes = [
        ("classname", "flatbridge"),
        ("name", &legal(&outcome.name)),
        ("file", &legal(&outcome.file.to_string_lossy())),
        ("time", &format!("{:.3}", outcome.took.as_secs_f64())),
    ];
    let properties = [
        ("seed", outcome.seed.to_string()),
        ("bench_seconds", outcome.bench_seconds.to_string()),
        ("timing", outcome.timing.clone()),
        ("recording", outcome.folder.to_string_lossy().into()),
    ];
    let values = outcome.values.iter().map(|value| ("varied", format!("{} = {}", value.name, value.text)));
    let notes = values.chain(outcome.notes.iter().map(|note| ("note", note.clone())));
    let problem = match &outcome.verdict {
        Verdict::Passed => None,
        Verdict::Failed(text) => Some(("failure", "check", text)),
        Verdict::Mistimed(text) => Some(("failure", "timing", text)),
        Verdict::Broken(text) => Some(("error", "bench", text)),
    };
    xml.create_element("testcase").with_attributes(attributes).write_inner_content(|xml| {
        xml.create_element("properties").write_inner_content(|xml| {
            for (name, value) in properties.into_iter().chain(notes) {
                xml.create_element("property")
                    .with_attributes([("name", name), ("value", &legal(&value))])
                    .write_empty()?;
            }
            Ok(())
        })?;
        if let Some((element, kind, text)) = problem {
            let summary = text.lines().take(4).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
            xml.create_element(element)
                .with_attributes([("type", kind), ("message", &legal(&summary))])
                .write_text_content(BytesText::new(&legal(text)))?;
        }
        xml.create_element("system-out").write_text_content(BytesText::new(&legal(&outcome.transcript)))?;
        Ok(())
    })?;
    Ok(())
}
