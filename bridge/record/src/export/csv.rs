//! Signals as a table, in SI units.

use std::io::{self, Write};

use flatbridge_models::Time;
use serde_json::Value;

use super::{Columns, Export, MergedReader};

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    // A cell with the comment character is quoted, which keeps a spreadsheet that splits at `;` from doing so.
    let mut writer = csv::WriterBuilder::new().comment(Some(b';')).from_writer(out);
    let mut names: Vec<String> = export.signals.iter().map(|signal| text_cell(&signal.name)).collect();
    let restores_column = export.has_restores().then_some(names.len());
    names.extend(restores_column.map(|_| "restores".into()));
    writer.write_field("time").and_then(|()| writer.write_record(&names)).map_err(io_error)?;
    let (columns, wants_reported) = (Columns::new(&export.signals), export.wants_reported);
    let (mut row, mut row_at) = (vec![String::new(); names.len()], None);
    let mut end_row = |at: Option<(Time, usize)>, row: &mut [String]| {
        if let Some((time, restores)) = at {
            if let Some(column) = restores_column {
                row[column] = restores.to_string();
            }
            writer.write_field(time.seconds().to_string()).map_err(io_error)?;
            writer.write_record(&*row).map_err(io_error)?;
        }
        for cell in row {
            cell.clear();
        }
        io::Result::Ok(())
    };
    export.each_message(|message, &MergedReader { restores, .. }| {
        let reported = if wants_reported { columns.read(message, true) } else { Vec::new() };
        for (column, value) in columns.read(message, false).into_iter().chain(reported) {
            if row_at != Some((message.time, restores)) {
                end_row(row_at.replace((message.time, restores)), &mut row)?;
            }
            row[column] = match value {
                Value::Bool(flag) => u8::from(flag).to_string(),
                Value::String(word) => text_cell(&word),
                number => number.to_string(),
            };
        }
        Ok(())
    })?;
    end_row(row_at, &mut row)?;
    writer.flush()
}

/// Keeps the kind of an I/O error, by which the caller knows a closed pipe.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

/// Guards `text`, so that a spreadsheet does not take it for a formula.
fn text_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", text.replace(char::is_control, " "))
}
