//! The command language, and the ways to reach it: the control socket and the serial shell.
//!
//! All of it runs on the control thread, where it may wait, allocate and format as it likes.

mod catalogue;
mod checkpoints;
mod checks;
pub mod client;
mod command;
mod complete;
mod condition;
mod dump;
mod editor;
mod error;
mod fault_kinds;
mod fault_syntax;
mod faults;
mod help;
mod hub;
mod journal;
mod poller;
mod reply;
mod reports;
mod serial;
mod signals;
mod socket;
mod swap;
mod terminal;
mod time;
mod top;
mod transfer;
mod words;

use std::sync::Arc;

use flatbridge_engine::Layout;
use flatbridge_record::{CommandNote, Note};
use tokio::sync::mpsc;

use crate::config::Settings;

pub use checks::conclude as conclude_checks;
pub use command::CommandKind;
use command::{Access, ShellCommand};
pub use error::ShellError;
pub use fault_syntax::parse_fault;
pub use hub::{Handle, Hub, Surroundings};
pub use journal::{departure, explain};
pub use reply::{ByName, Reply, Report};
pub use reports::timing as report_timing;
pub use serial::SerialShell;
pub use socket::serve_socket;
pub use time::hardware_objection;
pub use top::RESTORE as LEAVE_TOP;
pub use words::parse_duration;

/// The longest command, in bytes.
pub const MAX_LINE_LEN: usize = 4096;

type Results = mpsc::Sender<Result<Reply, ShellError>>;

/// A command in progress. Dropping it cancels a command that is not instant.
pub struct Running {
    pub results: mpsc::Receiver<Result<Reply, ShellError>>,
    kind: CommandKind,
}

/// Finds what is wrong with a command without running it, as far as that can be known.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn validate(settings: &Settings, layout: &Arc<Layout>, line: &str) -> Result<CommandKind, ShellError> {
    use ShellCommand::*;
    let command = ShellCommand::parse(line)?;
    match &command {
        Get(selection) | Watch { selection, .. } => _ = signals::select(layout, &selection.patterns)?,
        Set { signal, value } => _ = signals::read_setting(layout, signal, value)?,
        Swap { unit, .. } | ShadowReport(unit) | ShadowReset(unit) => _ = swap::find_unit(layout, unit)?,
        FaultAdd(text) => _ = parse_fault(layout, &settings.ports, text)?,
        Check(kind, text) => _ = condition::compile(layout, *kind, text)?,
        Save(name) => _ = checkpoints::check_name(name)?,
        Status | Units | Ports | Timing { .. } | Dump { .. } | Transfer(_) | FaultList | FaultKinds(_) => {}
        Signals(_) | Top(_) | FaultClear(_) | Time { .. } | Checks { .. } | Restore { .. } => {}
        Events | Help(_) => {}
    }
    Ok(command.kind())
}

/// Whether running `line` would change nothing. That includes a line that does not parse.
pub fn is_read_only(line: &str) -> bool {
    ShellCommand::parse(line).map_or(true, |command| command.access() == Access::Read)
}

/// Runs a command that has one result.
pub async fn run(bench: &Handle, line: &str) -> Result<Reply, ShellError> {
    start(bench, line).results.recv().await.unwrap_or_else(|| Err(ShellError::Stopped))
}

pub fn start(bench: &Handle, line: &str) -> Running {
    let (sender, results) = mpsc::channel(16);
    let (bench, command) = (bench.clone(), ShellCommand::parse(line));
    let kind = command.as_ref().map_or(CommandKind::Instant, ShellCommand::kind);
    let recorded = command
        .as_ref()
        .is_ok_and(|command| command.access() == Access::Write)
        .then(|| (bench.now(), line.to_owned()));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = async { execute(&bench, command?, &sender).await } => outcome,
            () = sender.closed(), if kind != CommandKind::Instant => Err(ShellError::failed("its client left")),
        };
        let Some(outcome) = outcome.transpose() else { return };
        if let Some((time, command)) = recorded {
            let text = outcome.as_ref().map_or_else(|error| error.to_string(), |reply| reply.text.clone());
            let fault = outcome.as_ref().ok().and_then(|reply| reply.added_fault.clone());
            bench.record(time, Note::Command(CommandNote { command, ok: outcome.is_ok(), text, fault }));
        }
        sender.send(outcome).await.ok();
    });
    Running { results, kind }
}

/// Returns `None` for a stream, which sends its replies to `results` as they come.
#[deny(clippy::wildcard_enum_match_arm)]
async fn execute(
    bench: &Handle,
    command: ShellCommand,
    results: &Results,
) -> Result<Option<Reply>, ShellError> {
    let reply = match command {
        ShellCommand::Status => reports::status(bench).await?,
        ShellCommand::Units => reports::units(bench).await?,
        ShellCommand::Ports => reports::ports(bench).await?,
        ShellCommand::Timing { reset } => reports::timing(bench, reset).await?,
        ShellCommand::Help(topic) => help::help(topic.as_deref())?,
        ShellCommand::Transfer(transfer) => transfer::transfer(bench, transfer).await?,
        ShellCommand::Swap { unit, to, sync } => swap::swap(bench, &unit, to, sync).await?,
        ShellCommand::ShadowReport(unit) => swap::shadow_report(bench, &unit).await?,
        ShellCommand::ShadowReset(unit) => swap::restart_shadow(bench, &unit).await?,
        ShellCommand::FaultAdd(text) => faults::add(bench, &text).await?,
        ShellCommand::Signals(patterns) => catalogue::signals(&bench.layout, &patterns)?.reply(),
        ShellCommand::FaultKinds(target) => catalogue::fault_kinds(&bench.layout, &target)?.reply(),
        ShellCommand::Top(options) => Box::pin(top::snapshot(bench, options)).await?,
        ShellCommand::FaultList => faults::list(bench).await?,
        ShellCommand::FaultClear(id) => faults::clear(bench, id).await?,
        ShellCommand::Time { command, is_forced } => time::steer(bench, command, is_forced).await?,
        ShellCommand::Check(aim, condition) => checks::check(bench, aim, &condition).await?,
        ShellCommand::Checks { is_ending: false } => checks::list(bench).await?,
        ShellCommand::Checks { is_ending: true } => checks::end(bench).await?,
        ShellCommand::Save(name) => checkpoints::save(bench, &name).await?,
        ShellCommand::Restore { name, is_forced } => checkpoints::restore(bench, &name, is_forced).await?,
        ShellCommand::Events => journal::events(bench),
        ShellCommand::Get(selection) => signals::get(bench, &selection).await?,
        ShellCommand::Set { signal, value } => signals::set(bench, &signal, &value).await?,
        ShellCommand::Watch { selection, rate, limit } => {
            return signals::watch(bench, &selection, rate, limit, results).await.map(|()| None);
        }
        ShellCommand::Dump { source, raw, limit } => {
            return dump::dump(bench, &source, raw, limit, results).await.map(|()| None);
        }
    };
    Ok(Some(reply))
}

/// Gives these bytes to each parser of what users type.
#[cfg(feature = "fuzzing")]
pub fn parse_as_anything(layout: &Arc<flatbridge_engine::Layout>, typed: &[u8]) {
    let (text, mut editor, mut keys) =
        (String::from_utf8_lossy(typed), editor::Editor::default(), typed.to_vec().into());
    ShellCommand::parse(&text).ok();
    condition::compile(layout, flatbridge_runtime::realtime::probe::CheckKind::Expect, &text).ok();
    for &byte in typed {
        editor.feed(byte, &|line| complete::candidates(layout, line), &mut String::new());
    }
    while top::ansi::next_key(&mut keys).is_some() {}
}
