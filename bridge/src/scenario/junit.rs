//! Outcomes as JUnit XML.

use std::io;

use quick_xml::events::BytesText;

use super::{Outcome, Verdict};
use crate::xml::{XmlWriter, document, legal};

pub fn junit(outcomes: &[Outcome]) -> io::Result<String> {
    let count = |is_wanted: fn(&Verdict) -> bool| {
        outcomes.iter().filter(|outcome| is_wanted(&outcome.verdict)).count().to_string()
    };
    let seconds: f64 = outcomes.iter().map(|outcome| outcome.took.as_secs_f64()).sum();
    let totals = [
        ("name", "flatbridge"),
        ("tests", &count(|_| true)),
        ("failures", &count(|verdict| matches!(verdict, Verdict::Failed(_) | Verdict::Mistimed(_)))),
        ("errors", &count(|verdict| matches!(verdict, Verdict::Broken(_)))),
        ("time", &format!("{seconds:.3}")),
    ];
    document(|xml| {
        xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
            xml.create_element("testsuite").with_attributes(totals).write_inner_content(|xml| {
                outcomes.iter().try_for_each(|outcome| write_case(xml, outcome))
            })?;
            Ok(())
        })?;
        Ok(())
    })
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
    let notes = outcome.notes.iter().map(|note| ("note", note.clone()));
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
