//! Device files that a program gives of itself, and the files that they borrow from.
//!
//! The bench keeps both as one text, so that a recording can be opened without the program.

use std::path::Path;

use flatbridge_models::ModelType;
use flatbridge_models::program::PROTOCOL;

use super::{file, parts};
use crate::{Diagnostics, FileError, Source, Table, has_extension};

/// The line between a program's own text and what it borrows. TOML cannot hold this character.
const SEPARATOR: &str = "\n\x1E\n";

/// Whether the name of a model is that of a program.
pub fn is_path(model: &Path) -> bool {
    has_extension(model, "py") || has_extension(model, "model")
}

/// Adds the file that a program's description borrows from.
pub fn complete(described: &Source) -> Result<String, FileError> {
    let diagnostics = &mut Diagnostics::new(described);
    let root = Table::parse(diagnostics)?;
    let Some(name) = root.section("program").list("borrows").first() else {
        return Ok(described.text.clone());
    };
    let borrowed = match parts::find(&name.text) {
        Some(part) => part.source(),
        None if described.resolve(&name.text).is_file() => Source::read(&described.resolve(&name.text))?,
        None => {
            let fix = "name a built-in part, or a device file by its path from this file's folder";
            diagnostics.add(name.span.clone(), format!("there is no `{}` to borrow", name.text), fix);
            return Err(diagnostics.error());
        }
    };
    Ok([&described.text, SEPARATOR, &borrowed.text].concat())
}

/// Compiles a [`complete`] text. `file` is the program, as the bench file names it.
pub fn load(stored: &Source, file: &str) -> Result<ModelType, FileError> {
    let (own, borrowed) = stored.text.split_once(SEPARATOR).unwrap_or((&stored.text, ""));
    let own = Source::new(&stored.path, own);
    let diagnostics = &mut Diagnostics::new(&own);
    let root = Table::parse(diagnostics)?;
    let program = root.section("program");
    if !matches!(program.list("protocol"), [version] if version.text == PROTOCOL.to_string()) {
        let cause = format!("this flatbridge speaks version {PROTOCOL} of the model protocol, and no other");
        diagnostics.add(
            program.locate("protocol"),
            cause,
            format!("write `protocol = {PROTOCOL}` under [program]"),
        );
        return Err(diagnostics.error());
    }
    let name = program.list("borrows").first().map_or("", |name| &name.text);
    let borrowed = Source::new(own.resolve(name), borrowed);
    let mut base = Table::parse(&mut Diagnostics::new(&borrowed))?;
    base.remove("tests");

    let (messages, known) = (root.section("messages"), base.section("messages"));
    let is_takeover = |table: &Table| matches!(table.list("call"), [how] if how.text == "instead");
    for name in messages.keys().filter(|name| is_takeover(messages.section(name)) && !known.has(name)) {
        let fix = flatbridge_models::suggest::advice(name, known.keys());
        diagnostics.add(
            messages.locate(name),
            format!("there is no borrowed message `{name}` to take over"),
            fix,
        );
    }
    diagnostics.checkpoint()?;

    let source = own.followed_by(borrowed);
    base.shift(source.annex_start());
    base.overlay(root, 1, &mut |under, over| {
        if is_takeover(over) {
            under.remove("do");
        }
        is_takeover(over)
    });
    file::load_program(&source, base, file)
}
