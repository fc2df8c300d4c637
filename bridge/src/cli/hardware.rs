//! `flatbridge boards` and `flatbridge safe`.

use flatbridge_engine::{Command, Engine, PortId, UnitId};
use flatbridge_files::Source;
use flatbridge_files::text::{headed_table, say, warn};
use flatbridge_models::suggest::advice;
use flatbridge_runtime::ports;
use flatbridge_runtime::realtime::{Loop, LoopConfig, link};

use super::Failure;
use crate::config::{BUILT_IN_BOARDS, Bench, Board, Settings};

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

/// Makes every port safe. A port that fails does not stop the others from being tried.
pub fn safe(Bench { settings, engine }: Bench) -> Result<(), Failure> {
    let layout = engine.layout().clone();
    let (mut made_safe, mut failed) = (0, 0);
    // The safe commands go first, since a unit cannot hear one once its power or its transceiver is off.
    if let Err(error) = rest_real_units(&settings, engine) {
        warn(&format!("real units were not told to rest: {}", ports::explain(&error)));
        failed += 1;
    }
    for (index, port) in settings.ports.entries() {
        match ports::make_safe(&settings.ports[index], &layout, index) {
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

/// Sends the safe command to every real unit that has a real port of its own, since it is not known which were in
/// use.
fn rest_real_units(settings: &Settings, mut engine: Engine) -> std::io::Result<()> {
    let layout = engine.layout().clone();
    let is_reachable = |port: PortId| {
        !settings.ports[port].bus.kind.is_clocked() && settings.ports[port].backing.device().is_some()
    };
    let port_of = |unit: UnitId| {
        layout.units[unit]
            .real
            .as_ref()
            .filter(|real| real.rests_on_release)?
            .port
            .filter(|&port| is_reachable(port))
    };
    let open = |port| match layout.units.ids().any(|unit| port_of(unit) == Some(port)) {
        true => ports::open(
            &settings.ports[port],
            &layout,
            port,
            std::path::Path::new(""),
            settings.scheduling.priority,
        ),
        false => Ok(ports::null_driver()),
    };
    let drivers = layout.ports.ids().map(open).collect::<Result<_, _>>()?;
    engine.execute(Command::ClearFault(None), &mut ()).ok();
    Loop::new(engine, drivers, link::pair()?.1, LoopConfig::default())?
        .release(|_, unit| port_of(unit).is_some());
    Ok(())
}
