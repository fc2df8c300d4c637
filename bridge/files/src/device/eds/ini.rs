//! The INI syntax of an EDS: sections of keys, in any case, each with its place in the text.

use std::collections::BTreeMap;

use crate::{Diagnostics, Span};

#[derive(Clone)]
pub struct Value<'a> {
    pub text: &'a str,
    pub span: Span,
}

impl<'a> Value<'a> {
    /// The text before any comment. In a name or a string, `;` is only a character.
    pub fn word(&self) -> &'a str {
        self.text.split(';').next().unwrap_or_default().trim()
    }
}

pub struct Section<'a> {
    pub span: Span,
    /// By the key in lower case.
    pub keys: BTreeMap<String, Value<'a>>,
}

impl<'a> Section<'a> {
    /// An empty value counts as none, since tools write every key.
    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.keys.get(&key.to_ascii_lowercase()).filter(|value| !value.text.is_empty())
    }
}

/// By the name in lower case, with no spaces.
pub type Sections<'a> = BTreeMap<String, Section<'a>>;

/// Reading stops after this many errors, since the file is then no EDS.
const MAX_ERRORS: usize = 20;

pub fn parse<'a>(text: &'a str, report: &mut Diagnostics) -> Sections<'a> {
    let (mut sections, mut current, mut offset) = (Sections::new(), None, 0);
    // DOS editors end a file with Ctrl-Z.
    for whole in text.trim_end().trim_end_matches('\x1a').split_inclusive('\n') {
        let (line, start) = (whole.trim(), offset + whole.len() - whole.trim_start().len());
        let span = start..start + line.len();
        offset += whole.len();
        if report.count() >= MAX_ERRORS {
            break;
        } else if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        if let Some(heading) = line.strip_prefix('[') {
            let (name, rest) = heading.split_once(']').unwrap_or((heading, "]"));
            if !rest.is_empty() && !rest.trim_start().starts_with([';', '#']) {
                report.add(span.clone(), "this is no section heading", "write one like [1018sub1]");
            }
            let folded = name.to_ascii_lowercase().replace(char::is_whitespace, "");
            if sections
                .insert(folded.clone(), Section { span: span.clone(), keys: BTreeMap::new() })
                .is_some()
            {
                report.add(span, format!("[{name}] is here twice"), "remove one");
            }
            current = Some(folded);
            continue;
        }
        let section = current.as_ref().and_then(|name| sections.get_mut(name));
        let (Some(section), Some((key, text))) = (section, line.split_once('=')) else {
            let cause = if current.is_some() { "this line has no `=`" } else { "this line is in no section" };
            report.add(
                span,
                cause,
                "write `Key=value` under a heading like [1000], or begin a comment with `;`",
            );
            continue;
        };
        let (key, text) = (key.trim(), text.trim());
        let value = Value { text, span: span.end - text.len()..span.end };
        if section.keys.insert(key.to_ascii_lowercase(), value).is_some_and(|earlier| earlier.text != text) {
            report.add(span, format!("`{key}` has two values in this section"), "remove one");
        }
    }
    sections
}
