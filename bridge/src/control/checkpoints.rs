//! `save` and `restore`.

use std::path::PathBuf;

use flatbridge_engine::{Engine, UnitId, View};
use flatbridge_record::{Checkpoint, EventNote, write_atomically};
use serde_json::json;

use super::{Handle, Reply, ShellError};
use crate::config::Bench;

const MAX_NAME_LEN: usize = 64;

/// A name is kept to the run's own folder, since whoever reaches the shell chooses it.
pub fn check_name(name: &str) -> Result<&str, ShellError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    match is_plain && name.len() <= MAX_NAME_LEN && !name.starts_with(['.', '-']) {
        true => Ok(name.strip_suffix(".checkpoint").unwrap_or(name)),
        false => Err(ShellError::usage(format!(
            "`{name}` cannot be a name; use up to {MAX_NAME_LEN} letters, digits, `_`, `-` and `.`"
        ))),
    }
}

fn path_of(bench: &Handle, name: &str) -> Result<PathBuf, ShellError> {
    Ok(bench.state_folder.join(format!("{}.checkpoint", check_name(name)?)))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.to_string()))
}

pub async fn save(bench: &Handle, name: &str) -> Result<Reply, ShellError> {
    let (path, _turn) = (path_of(bench, name)?, bench.swaps.lock().await);
    let checkpoint = Checkpoint::new(&bench.layout, bench.capture().await?, bench.journal.fault_texts());
    let (seconds, target, verb) =
        (checkpoint.snapshot.time.seconds(), path.clone(), if path.exists() { "replaced" } else { "saved" });
    let written = off_thread(move || {
        write_atomically(&target, &checkpoint.encode()).map_err(|error| error.to_string())
    })
    .await;
    written.map_err(|cause| ShellError::failed(format!("cannot write {}: {cause}", path.display())))?;
    Ok(Reply::new(
        format!("{verb} {} at {seconds:.3} s", path.display()),
        json!({"file": path.to_string_lossy(), "time": seconds}),
    ))
}

pub async fn restore(bench: &Handle, name: &str, is_forced: bool) -> Result<Reply, ShellError> {
    let real_ports = bench.settings.real_ports();
    if let Some(names) = real_ports.as_ref().filter(|_| !is_forced) {
        return Err(ShellError::failed(format!(
            "real hardware cannot go back in time, and these ports are real: {names}; add --force to do it anyway"
        )));
    }
    let path = if name.contains('/') { bench.settings.folder.join(name) } else { path_of(bench, name)? };
    let (hub, source) = (bench.clone(), path.clone());
    let prepared = off_thread(move || {
        let checkpoint = Checkpoint::read(&source)?;
        let fresh = Bench::rebuild(&hub.settings.sources, None, &hub.settings.registry)
            .map_err(|invalid| invalid.0)?;
        Ok((checkpoint.restore(fresh.engine)?, checkpoint))
    });
    let (engine, checkpoint) = prepared
        .await
        .map_err(|cause| ShellError::failed(format!("cannot restore {}: {cause}", path.display())))?;

    let _turns = (bench.swaps.lock().await, bench.fault_turn.lock().await);
    if real_ports.is_some() {
        check_real_units(&bench.observe().await?.view, &engine)?;
    }
    let time = engine.now();
    bench.restore(engine, checkpoint).await?;
    let text = format!("restored {name}: the time is {:.3} s", time.seconds());
    bench.announce(time, EventNote { kind: "restore".into(), text: text.clone() });
    bench.store_modes(&bench.observe().await?.view, None)?;
    Ok(Reply::new(text, json!({"file": path.to_string_lossy(), "time": time.seconds()})))
}

/// Only a swap hands a bus over safely, and tells a real unit to rest.
fn check_real_units(View { units, .. }: &View, saved: &Engine) -> Result<(), ShellError> {
    let differs =
        |&unit: &UnitId| units[unit].mode.is_real() != saved.mode(unit).is_real() || units[unit].is_swapping;
    let Some(unit) = units.ids().find(|unit| saved.layout().units[*unit].is_device() && differs(unit)) else {
        return Ok(());
    };
    let (name, mode) = (&saved.layout().units[unit].name, saved.mode(unit).name());
    Err(ShellError::failed(format!("`{name}` was {mode} when that was saved; first `swap {name} {mode}`")))
}
