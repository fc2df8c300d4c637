//! Signals as a table, in SI units.

use std::io::{self, Write};

use flatbridge_models::Time;
use serde_json::Value;

use super::{Columns, Export};

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let names: Vec<String> = export.signals.iter().map(|signal| text_cell(&signal.name)).collect();
    writeln!(out, "time,{}", names.join(","))?;
    let (columns, wants_reported) = (Columns::new(&export.signals), export.wants_reported);
    let (mut row, mut row_at) = (vec![String::new(); names.len()], None);
    let mut end_row = |at: Option<(Time, usize)>, row: &mut [String]| {
        let written = at.map_or(Ok(()), |(time, _)| writeln!(out, "{},{}", time.seconds(), row.join(",")));
        row.iter_mut().for_each(String::clear);
        written
    };
    export.each_message(|message, restores| {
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
    end_row(row_at, &mut row)
}

/// Text that a spreadsheet will neither split nor take for a formula.
fn text_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let text = format!("{guard}{}", text.replace(char::is_control, " "));
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_stay_text() {
        assert_eq!(
            ["safe", "=1+1", "a,\"b\"\n"].map(super::text_cell),
            ["safe", "'=1+1", "\"a,\"\"b\"\" \""]
        );
    }
}
