//! Starting a model's program again when it has been lost. Its unit stays dead until it is reset.

use std::sync::Arc;

use flatbridge_engine::UnitId;
use flatbridge_files::text::warn;
use flatbridge_record::EventNote;
use flatbridge_runtime::programs::Connection;
use tokio::task::spawn_blocking;

use super::swap::Swaps;
use super::{BenchInfo, EventLog, Link};

pub async fn restart_program(
    (info, link, log, swaps): (Arc<BenchInfo>, Link, Arc<EventLog>, Arc<Swaps>),
    unit: UnitId,
    lost: Box<Connection>,
) -> Option<()> {
    // The lock keeps a reload from replacing the program meanwhile.
    let (_guard, name, own_info) = (swaps.lock().await, &info.layout.units[unit].name, info.clone());
    let started =
        spawn_blocking(move || own_info.programs.restart(&own_info.loaded().layout, unit)).await.ok()?;
    let former = info.programs.take(unit);
    let outcome = match started {
        Ok(started) => {
            link.attach_program(unit, started.connection).await.ok()?;
            info.programs.keep(unit, started.process);
            format!("it runs again, and `fault add {name} reset` brings the unit back")
        }
        Err(error) => {
            warn(&error.0);
            "it is not running, until a `reload`".into()
        }
    };
    let ending = spawn_blocking(move || former.map(|mut process| process.end())).await.ok()??;
    drop(lost);
    let text = format!("the program of {name} has ended ({ending}); {outcome}");
    warn(&format!("note: {text}"));
    log.add(link.now(), EventNote { kind: "model".into(), text });
    Some(())
}
