//! `flatbridge boards` and `flatbridge safe`.

use flatbridge_models::suggest::advice;

use super::Failure;
use crate::config::{BUILT_IN_BOARDS, Bench, Board, Source};
use crate::ports;
use crate::text::{headed_table, say, warn};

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

/// Goes on past a port that fails, since each of the others matters as much.
pub fn safe(Bench { settings, engine }: &Bench) -> Result<(), Failure> {
    let (mut made_safe, mut failed) = (0, 0);
    for (index, port) in settings.ports.iter().enumerate() {
        match ports::make_safe(settings, engine.layout(), index) {
            Ok(has_outputs) => made_safe += usize::from(has_outputs),
            Err(error) => {
                failed += 1;
                warn(&format!("port `{}`: {}", port.name, ports::explain(&error)));
            }
        }
    }
    say(&format!("ports made safe: {made_safe}"));
    if failed == 0 {
        Ok(())
    } else {
        Err(Failure::failed(format!("ports that are NOT known to be safe: {failed}")))
    }
}
