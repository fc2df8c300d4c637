//! The command language, and the ways to reach it: the control socket and the serial shell.
//!
//! All of it runs on the control thread, where it may wait, allocate and format as it likes.

mod catalogue;
mod check_result;
mod checkpoints;
mod checks;
pub mod client;
mod command;
mod complete;
mod condition;
mod dump;
mod editor;
mod error;
mod events;
mod explain;
mod fault_check;
mod fault_kinds;
mod fault_ledger;
mod fault_syntax;
mod faults;
mod frame_condition;
mod handover_notes;
mod help;
mod history;
mod hub;
mod inventory;
mod link;
mod overview;
mod polled_unit;
mod poller;
mod relay;
mod reload;
mod reply;
mod restarts;
mod send;
mod serial;
mod shadow;
mod signal_condition;
mod signals;
mod socket;
mod status;
mod swap;
mod terminal;
mod testbed;
mod time;
mod timing;
mod top;
mod transfer;
mod verdict;
mod vocabulary;
mod words;

use std::sync::Arc;

use flatbridge_engine::Layout;
use flatbridge_record::{CommandNote, Note};
use tokio::sync::mpsc;

use crate::config::Settings;

pub use check_result::Margin;
pub use command::CommandKind;
use command::{Access, ShellCommand};
pub use dump::{Decoder, find_source};
pub use error::ShellError;
pub use events::EventLog;
pub use explain::{departure, explain, front_end_news};
pub use fault_check::{check_effect, check_match};
pub use fault_syntax::parse_fault;
pub use hub::{BenchInfo, Handle, Hub, Loaded};
pub use inventory::{PortEntry, UnitEntry};
pub use link::Link;
pub use overview::Overview;
pub use polled_unit::PolledUnit;
pub use reply::{ByName, Reply, Report};
#[cfg(test)]
pub use shadow::judge as judge_shadow;
pub use shadow::verdicts as shadow_verdicts;

pub use send::FileAccess;
pub use serial::SerialShell;
pub use socket::serve_socket;
use testbed::Origin;
pub use testbed::{Boards, serve_lead};
pub use time::check_may_leave_wall_clock;
pub use top::RESTORE as LEAVE_TOP;
pub use verdict::{Allowance, Expectations, Findings};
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
        History { patterns, .. } => _ = signals::select(layout, patterns)?,
        Set { signal, value } => _ = signals::read_setting(layout, signal, value)?,
        Swap { unit, .. } | ShadowReport(unit) | ShadowReset(unit) => _ = swap::find_unit(layout, unit)?,
        FaultAdd(text) => _ = fault_check::read_fault(layout, &settings.ports, text)?,
        Check(kind, text) => _ = condition::compile(layout, *kind, text)?,
        Send { buffer, content } => _ = send::Destination::find(layout, buffer, content)?,
        Tune { parameter, value } => _ = reload::read_tuning(layout, parameter, value)?,
        Save(name) => _ = checkpoints::check_name(name)?,
        Status | Units | Ports | Timing { .. } | Dump { .. } | Transfer(_) | FaultList | FaultKinds(_) => {}
        Signals(_) | Top(_) | FaultClear(_) | Time { .. } | Checks { .. } | Restore { .. } => {}
        FaultTargets | ChecksFinal(_) | Events | Reload | Help(_) => {}
    }
    Ok(command.kind())
}

/// What a command means for the time that standing checks get.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeUse {
    None,
    StartsCheck,
    MayPassTime,
    EndsChecks,
}

/// A command that is not valid has [`TimeUse::None`].
pub fn time_use(layout: &Arc<Layout>, line: &str) -> TimeUse {
    match ShellCommand::parse(line) {
        Ok(ShellCommand::Check(kind, text)) => match condition::compile(layout, kind, &text) {
            Ok(probe) if probe.span.is_none() => TimeUse::StartsCheck,
            Ok(probe) if probe.span > Some(0) || probe.hold > 0 => TimeUse::MayPassTime,
            _ => TimeUse::None,
        },
        Ok(ShellCommand::Checks { is_ending: true } | ShellCommand::ChecksFinal(_)) => TimeUse::EndsChecks,
        Ok(command) if command.kind() == CommandKind::Step => TimeUse::MayPassTime,
        _ => TimeUse::None,
    }
}

/// Whether running `line` would change nothing. That includes a line that does not parse.
pub fn is_read_only(line: &str) -> bool {
    ShellCommand::parse(line).map_or(true, |command| command.access() == Access::Read)
}

/// Runs a command, and returns its first result.
pub async fn run(bench: &Handle, line: &str, files: &FileAccess) -> Result<Reply, ShellError> {
    start(bench, line, files).results.recv().await.unwrap_or_else(|| Err(ShellError::Stopped))
}

pub fn start(bench: &Handle, line: &str, files: &FileAccess) -> Running {
    start_for(Origin::User, bench, line, files)
}

fn start_for(origin: Origin, bench: &Handle, line: &str, files: &FileAccess) -> Running {
    let (sender, results) = mpsc::channel(16);
    let (bench, command, files) = (bench.clone(), ShellCommand::parse(line), files.clone());
    let kind = command.as_ref().map_or(CommandKind::Instant, ShellCommand::kind);
    let recorded = command
        .as_ref()
        .is_ok_and(|command| command.access() == Access::Write)
        .then(|| (bench.link.now(), line.to_owned()));
    let (is_restore, line) = (matches!(command, Ok(ShellCommand::Restore { .. })), line.to_owned());
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = async { dispatch(origin, &bench, (command?, &line), &files, &sender).await } => outcome,
            () = sender.closed(), if kind != CommandKind::Instant => Err(ShellError::failed("its client left")),
        };
        let Some(outcome) = outcome.transpose() else { return };
        if let Some((time, command)) = recorded {
            // A restore is noted in the file that it begins, where the time before it means nothing.
            let time = if is_restore { bench.link.now() } else { time };
            let text = outcome.as_ref().map_or_else(|error| error.to_string(), |reply| reply.text.clone());
            let fault = outcome.as_ref().ok().and_then(|reply| reply.added_fault.clone());
            bench.log.record(time, Note::Command(CommandNote { command, ok: outcome.is_ok(), text, fault }));
        }
        sender.send(outcome).await.ok();
    });
    Running { results, kind }
}

/// Has the right board carry out a command.
async fn dispatch(
    origin: Origin,
    bench: &Handle,
    (command, line): (ShellCommand, &str),
    files: &FileAccess,
    results: &Results,
) -> Result<Option<Reply>, ShellError> {
    use ShellCommand::*;
    if matches!(command, FaultAdd(_) | FaultClear(_) | Restore { .. }) {
        bench.judge.note_faults().await?;
    }
    // A pause must not change a run in lockstep, and neither may looking at it.
    let may_change_signals = command.access() == Access::Write
        && !matches!(command, Time { .. } | Check(..) | Checks { .. } | ChecksFinal(_));
    let reply = match testbed::route(origin, bench, (&command, line), files).await? {
        Some(reply) => Some(reply),
        None => execute(bench, command, files, results).await?,
    };
    if may_change_signals {
        bench.boards.exchange().await?;
    }
    Ok(reply)
}

/// Returns `None` for a stream, which sends its replies to `results` as they come.
#[deny(clippy::wildcard_enum_match_arm)]
async fn execute(
    bench: &Handle,
    command: ShellCommand,
    files: &FileAccess,
    results: &Results,
) -> Result<Option<Reply>, ShellError> {
    use ShellCommand::*;
    let Hub {
        info,
        link,
        log,
        timing,
        checks,
        faults,
        judge,
        swaps,
        checkpoints,
        sender,
        reloader,
        boards,
        ..
    } = &**bench;
    let layout = &*info.loaded().layout.clone();
    Ok(Some(match command {
        Status => bench.status().await?.reply(),
        Units => inventory::units(layout, &*boards.observe().await?).reply(),
        Ports => inventory::ports(info, &*boards.observe().await?).reply(),
        Timing { reset } => timing.figures(info, reset).await?.reply(),
        Help(topic) => help::help(topic.as_deref())?.reply(),
        Transfer(transfer) => transfer::transfer(info, link, transfer).await?.reply(),
        Send { buffer, content } => sender.send(&buffer, content, files).await?.reply(),
        Swap { unit, to, sync } => swaps.swap(&unit, to, sync).await?.reply(),
        ShadowReport(unit) => shadow::report(layout, link, &unit).await?.reply(),
        ShadowReset(unit) => shadow::reset(layout, link, &unit).await?.reply(),
        Signals(patterns) => catalogue::signals(layout, &patterns)?.reply(),
        Top(options) => top::snapshot(layout, options, &Overview::of(bench).await?)?.reply(),
        FaultAdd(text) => faults.add(&text).await?.reply(),
        FaultKinds(target) => catalogue::fault_kinds(info, &boards.observe().await?.view, &target)?.reply(),
        FaultTargets => catalogue::fault_targets(info, &boards.observe().await?.view).reply(),
        FaultList => faults.list().await?.reply(),
        FaultClear(id) => faults.clear(id).await?.reply(),
        Time { command, is_forced } => {
            time::set_pace(&info.settings, link, command, is_forced).await?.reply()
        }
        Check(kind, condition) => checks.run(kind, &condition).await?.reply(),
        Checks { is_ending: false } => checks.list().await?.reply(),
        Checks { is_ending: true } => checks.end().await?.reply(),
        ChecksFinal(expected) => judge.conclude(&expected).await?.reply(),
        Save(name) => checkpoints.save(&name, None).await?.reply(),
        Restore { name, is_forced } => checkpoints.restore(&name, is_forced).await?.reply(),
        Tune { parameter, value } => reloader.tune(&parameter, &value).await?.reply(),
        Reload => reloader.reload().await?.reply(),
        History { patterns, since } => history::history(info, link, &patterns, since).await?.reply(),
        Events => log.events().reply(),
        Get(selection) => signals::get(layout, link, &selection).await?.reply(),
        Set { signal, value } => signals::set(layout, link, &signal, &value).await?.reply(),
        Watch { selection, rate, limit } => {
            return signals::watch(layout, link, &selection, rate, limit, results).await.map(|()| None);
        }
        Dump { source, raw, limit } => {
            return dump::dump(layout, link, &source, raw, limit, results).await.map(|()| None);
        }
    }))
}

/// For fuzzing: gives these bytes to every parser of what users type.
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
