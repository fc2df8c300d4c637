//! `flatbridge boards`.

use flatbridge_files::Source;
use flatbridge_files::text::{headed_table, say};
use flatbridge_models::suggest::advice;

use super::Failure;
use crate::config::{BUILT_IN_BOARDS, Board};

pub fn boards(name: Option<&str>) -> Result<(), Failure> {
    if let Some(name) = name {
        let (_, profile) =
            BUILT_IN_BOARDS.iter().find(|board| board.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
                Failure::usage(format!(
                    "unknown board `{name}`; {}",
                    advice(name, BUILT_IN_BOARDS.map(|board| board.0))
                ))
            })?;
        say(profile.trim_end());
        return Ok(());
    }
    let mut rows = Vec::new();
    for (name, profile) in BUILT_IN_BOARDS {
        rows.push([name.into(), Board::parse(&Source::new(name, profile))?.summary]);
    }
    say(&headed_table(["BOARD", "WHAT IT IS"], rows));
    Ok(())
}
