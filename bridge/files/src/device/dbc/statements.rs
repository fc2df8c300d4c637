//! Reads a DBC file as tools really write one. A statement that the parser cannot take is left out with a note if it says
//! nothing about frames, and is otherwise an error.

use std::ops::Range;

use can_dbc::{Dbc, DbcError};

use crate::{Diagnostics, FileError, Source};

const EXTENDED: u64 = 1 << 31;
/// The parser would cut these to 16 bits. They can only be extended identifiers that lack their flag.
const WIDE_IDS: Range<u64> = 1 << 16..1 << 29;

/// The statements that shape frames, and the form of each.
const FORMS: [(&str, &str); 6] = [
    ("BO_", "BO_ 291 Name: 8 Sender"),
    ("SG_", "SG_ Name : 0|8@1+ (1,0) [0|255] \"V\" Receiver, under its BO_"),
    ("BU_", "BU_: First Second"),
    ("BO_TX_BU_", "BO_TX_BU_ 291 : First,Second;"),
    ("SIG_VALTYPE_", "SIG_VALTYPE_ 291 Name : 1;"),
    ("SG_MUL_VAL_", "SG_MUL_VAL_ 291 Name Multiplexor 1-2, 5-5;"),
];
/// Of the statements that begin with `BA_`, only those that name one of these do so too.
const ATTRIBUTES: [&str; 5] =
    ["\"GenMsgCycleTime\"", "\"GenSigStartValue\"", "\"VFrameFormat\"", "\"CANFD_BRS\"", "LongSymbol\""];
/// These are not worth a note, whatever they hold.
const UNUSED: [&str; 10] = [
    "VERSION",
    "NS_",
    "BS_",
    "SGTYPE_",
    "SIG_TYPE_REF_",
    "BA_DEF_SGTYPE_",
    "BA_SGTYPE_",
    "CAT_",
    "FILTER",
    "EV_DATA_",
];
const HARMLESS: [&str; 9] =
    ["CM_", "BA_", "VAL_", "EV_", "ENVVAR_", "SIG_GROUP_", "BU_SG_REL_", "BU_EV_REL_", "BU_BO_REL_"];

struct Statement<'a> {
    keyword: &'a str,
    span: Range<usize>,
}

fn first_word(line: &str) -> &str {
    line.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

fn is_keyword(word: &str) -> bool {
    FORMS.iter().any(|form| form.0 == word)
        || UNUSED.iter().chain(&HARMLESS).any(|start| word.starts_with(start))
}

/// The spans cover the whole text.
fn split(text: &str) -> Vec<Statement<'_>> {
    let mut statements = vec![Statement { keyword: "", span: 0..0 }];
    let (mut is_in_quotes, mut is_open) = (false, false);
    for line in text.split_inclusive('\n') {
        let (word, content, last) = (first_word(line), line.trim(), statements.len() - 1);
        let Statement { keyword, span } = &mut statements[last];
        let is_list = matches!(*keyword, "NS_" | "BU_") && line.starts_with([' ', '\t']);
        let continues = is_in_quotes
            || content.is_empty()
            || content.starts_with("//")
            || (*keyword, word) == ("BO_", "SG_")
            || (is_list && (content == word || !is_keyword(word)))
            || (is_open && !is_keyword(word));
        let next = span.end..span.end + line.len();
        if continues {
            span.end = next.end;
        } else {
            statements.push(Statement { keyword: word, span: next });
        }
        if !content.is_empty() && (is_in_quotes || !content.starts_with("//")) {
            let is_line =
                matches!(statements[statements.len() - 1].keyword, "VERSION" | "NS_" | "BS_" | "BU_" | "BO_");
            let is_odd = content.replace("\\\"", "").matches('"').count() % 2 == 1;
            // A stray quote, as in `"a 5" wheel";`, must not take the rest of the file with it.
            is_in_quotes = is_in_quotes != is_odd && !is_line && !content.ends_with("\";");
            is_open = !is_line && !content.ends_with(';');
        }
    }
    statements
}

/// The identifier of the message that a statement is about, and where that is written.
fn message_id(keyword: &str, text: &str) -> Option<(u64, Range<usize>)> {
    let mut words = text.split([' ', '\t', ':', '\r', '\n']).filter(|word| !word.is_empty()).skip(1);
    let word = match keyword {
        "BO_" | "BO_TX_BU_" | "VAL_" | "SIG_VALTYPE_" | "SG_MUL_VAL_" => words.next()?,
        "BA_" | "CM_" => words.take(3).skip_while(|word| !matches!(*word, "BO_" | "SG_")).nth(1)?,
        _ => return None,
    };
    let start = word.as_ptr() as usize - text.as_ptr() as usize;
    Some((word.parse().ok()?, start..start + word.len()))
}

/// Returns what the parser is to get of a statement.
fn mend(keyword: &str, text: &str, notes: &mut Vec<String>) -> String {
    let mut mended = if text.ends_with('\n') { text.into() } else { format!("{text}\n") };
    let Some((id, place)) = message_id(keyword, text).filter(|id| (WIDE_IDS.start..EXTENDED).contains(&id.0))
    else {
        return mended;
    };
    let verdict = if WIDE_IDS.contains(&id) { "taken as an extended frame" } else { "left out" };
    if keyword == "BO_" {
        let name = first_word(&text[place.end..]);
        notes.push(format!("`{name}` is {verdict}: its identifier is {id:#X}, with bit 31 clear"));
    }
    mended.replace_range(place, &(id | EXTENDED).to_string());
    if WIDE_IDS.contains(&id) { mended } else { String::new() }
}

pub fn read(source: &Source, notes: &mut Vec<String>) -> Result<Dbc, FileError> {
    let statements = split(&source.text);
    let mut texts: Vec<String> =
        statements.iter().map(|it| mend(it.keyword, &source.text[it.span.clone()], notes)).collect();
    if let Ok(dbc) = Dbc::try_from(texts.concat().as_str()) {
        return Ok(dbc);
    }
    let (mut diagnostics, mut line) = (Diagnostics::new(source), 1);
    for (Statement { keyword, span }, text) in statements.into_iter().zip(&mut texts) {
        let is_needed = keyword.starts_with("BA_") && ATTRIBUTES.iter().any(|name| text.contains(name));
        // A quote that is never closed may have taken frames with it.
        let hides_frames = text.lines().skip(1).any(|line| matches!(first_word(line), "BO_" | "SG_" | "BA_"));
        match Dbc::try_from(text.as_str()) {
            Ok(_) => {}
            Err(_) if keyword == "NS_" => text.clear(),
            Err(_) if UNUSED.iter().any(|start| keyword.starts_with(start)) && !hides_frames => text.clear(),
            Err(_)
                if HARMLESS.iter().any(|start| keyword.starts_with(start)) && !is_needed && !hides_frames =>
            {
                notes.push(format!(
                    "the `{keyword}` on line {line} is left out: it cannot be read, and shapes no frame"
                ));
                text.clear();
            }
            Err(error) => {
                report(&mut diagnostics, span, &error);
                return Err(diagnostics.error());
            }
        }
        line += source.text[span].matches('\n').count();
    }
    Dbc::try_from(texts.concat().as_str()).map_err(|_| {
        diagnostics.add(0..0, "these statements do not make a DBC file", "export the file again");
        diagnostics.error()
    })
}

/// Points at the line of a statement that is wrong, which in a message may be one of its signals.
fn report(diagnostics: &mut Diagnostics, span: Range<usize>, error: &DbcError) {
    let text = &diagnostics.source.text[span.clone()];
    let mut lines = text.split_inclusive('\n');
    let head = lines.next().unwrap_or_default();
    let is_wrong = |signal: &str| Dbc::try_from(format!("{head}{signal}\n").as_str()).is_err();
    let is_in_signal = first_word(head) == "BO_" && !is_wrong("");
    let skipped = is_in_signal
        .then(|| head.len() + lines.take_while(|line| !is_wrong(line)).map(str::len).sum::<usize>());
    let start = skipped.filter(|&skipped| skipped < text.len()).unwrap_or(0);
    let keyword = first_word(&text[start..]);
    let unreadable = format!("this `{keyword}` cannot be read");
    let (cause, fix) = match FORMS.iter().find(|form| form.0 == keyword) {
        _ if !matches!(error, DbcError::Pest(_)) => (error.to_string(), "mend that value".into()),
        Some((_, form)) => (unreadable, format!("write it like {form}")),
        None if keyword == "BA_" => (unreadable, "write it like BA_ \"GenMsgCycleTime\" BO_ 291 100;".into()),
        None if is_keyword(keyword) => {
            (unreadable, "check its quotes and its semicolon, or remove it".into())
        }
        None => (
            "this is not DBC".into(),
            "begin a statement with a keyword such as BO_, or put // before the line".into(),
        ),
    };
    diagnostics.add(span.start + start..span.end, cause, fix);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_harmless_line_anywhere_leaves_the_frames_as_they_were(
            keyword in prop::sample::select(&["CM_", "BA_DEF_", "VAL_", "EV_", "BS_:", "CAT_"]),
            rest in "[ -Z]{0,40}",
            place in 0..3usize,
        ) {
            let mut parts = vec![
                "BU_: A\n".to_string(),
                "BO_ 70000 M: 1 A\n SG_ S : 0|8@1+ (1,0) [0|255] \"\" A\n".into(),
                "BA_ \"GenMsgCycleTime\" BO_ 70000 5;\n".into(),
            ];
            let frames = |parts: &[String]| {
                let dbc = read(&Source::new("a.dbc", &parts.concat()), &mut Vec::new()).ok()?;
                Some((dbc.messages, dbc.attribute_values_message))
            };
            let before = frames(&parts);
            parts.insert(place, format!("{keyword} {rest}\";\n"));
            prop_assert!(before.is_some());
            prop_assert_eq!(frames(&parts), before);
        }
    }
}
