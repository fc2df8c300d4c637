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
mod fault_syntax;
mod faults;
mod help;
mod hub;
mod journal;
mod poller;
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
use flatbridge_files::text::printable;
use flatbridge_record::{AddedFault, CommandNote, Note};
use flatbridge_runtime::realtime::TimeCommand;
use flatbridge_runtime::realtime::probe::CheckKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::config::Settings;

pub use checks::conclude as conclude_checks;
use command::ShellCommand;
pub use fault_syntax::parse_fault;
pub use hub::{Handle, Hub, Surroundings};
pub use journal::{departure, explain};
pub use reports::timing as report_timing;
pub use serial::SerialShell;
pub use socket::serve_socket;
pub use time::hardware_objection;
pub use top::RESTORE as LEAVE_TOP;
pub use words::parse_duration;

/// The longest command, in bytes.
pub const MAX_LINE_LEN: usize = 4096;

/// One result of a command, for people and for programs.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub data: Value,
    /// The fault that the command added. It goes into the recording, and not to the client.
    #[serde(skip)]
    added_fault: Option<AddedFault>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub error: String,
    /// Whether the command was badly formed, and did not merely fail.
    pub usage: bool,
}

impl Reply {
    pub fn new(text: impl AsRef<str>, data: Value) -> Self {
        Self { text: printable(text.as_ref()), data, added_fault: None }
    }
}

impl Refusal {
    pub fn usage(error: impl AsRef<str>) -> Self {
        Self { error: printable(error.as_ref()), usage: true }
    }

    pub fn failed(error: impl AsRef<str>) -> Self {
        Self { error: printable(error.as_ref()), usage: false }
    }

    fn stopped() -> Self {
        Self::failed("the bench has stopped")
    }
}

type Results = mpsc::Sender<Result<Reply, Refusal>>;

/// A command at work. Dropping it ends the command.
pub struct Running {
    pub results: mpsc::Receiver<Result<Reply, Refusal>>,
    span: Span,
}

/// How long a command goes on.
#[derive(Clone, Copy, PartialEq)]
enum Span {
    Instant,
    Bounded,
    Endless,
}

impl Span {
    fn of(command: &ShellCommand) -> Self {
        match command {
            ShellCommand::Watch { limit, .. } | ShellCommand::Dump { limit, .. } if limit.is_endless() => {
                Self::Endless
            }
            ShellCommand::Watch { .. } | ShellCommand::Dump { .. } | ShellCommand::Check(..) => Self::Bounded,
            ShellCommand::Time { order: TimeCommand::Step { .. }, .. } => Self::Bounded,
            _ => Self::Instant,
        }
    }
}

/// Finds what is wrong with a command without running it, as far as that can be known.
pub fn vet(settings: &Settings, layout: &Arc<Layout>, line: &str) -> Result<Vetted, Refusal> {
    let command = ShellCommand::parse(line)?;
    match &command {
        ShellCommand::Get(selection) | ShellCommand::Watch { selection, .. } => {
            _ = signals::select(layout, &selection.patterns)?
        }
        ShellCommand::Set { signal, value } => _ = signals::read_setting(layout, signal, value)?,
        ShellCommand::Swap { unit, .. }
        | ShellCommand::ShadowReport(unit)
        | ShellCommand::ShadowReset(unit) => _ = swap::find_unit(layout, unit)?,
        ShellCommand::FaultAdd(text) => _ = parse_fault(layout, &settings.ports, text)?,
        ShellCommand::Check(aim, text) => _ = condition::compile(layout, *aim, text)?,
        ShellCommand::Save(name) => _ = checkpoints::check_name(name)?,
        _ => {}
    }
    Ok(match command {
        ShellCommand::Watch { .. } | ShellCommand::Dump { .. } => Vetted::Stream,
        ShellCommand::Check(CheckKind::Wait, _) => Vetted::Wait,
        ShellCommand::Check(..) => Vetted::Check,
        ShellCommand::Time { .. } => Vetted::Pace,
        _ => Vetted::Other,
    })
}

/// The kinds of command that some callers cannot take.
#[derive(Clone, Copy, PartialEq)]
pub enum Vetted {
    Stream,
    Wait,
    Check,
    Pace,
    Other,
}

/// Whether a line changes nothing, as one that is no command does not.
pub fn only_looks(line: &str) -> bool {
    ShellCommand::parse(line)
        .map_or(true, |command| command.is_passive() && command != ShellCommand::Timing { reset: true })
}

/// Runs a command that has one result.
pub async fn run(bench: &Handle, line: &str) -> Result<Reply, Refusal> {
    start(bench, line).results.recv().await.unwrap_or_else(|| Err(Refusal::stopped()))
}

pub fn start(bench: &Handle, line: &str) -> Running {
    let (sender, results) = mpsc::channel(16);
    let (bench, command) = (bench.clone(), ShellCommand::parse(line));
    let span = command.as_ref().map_or(Span::Instant, Span::of);
    let recorded =
        command.as_ref().is_ok_and(|command| !command.is_passive()).then(|| (bench.now(), line.to_owned()));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = async { execute(&bench, command?, &sender).await } => outcome,
            () = sender.closed(), if span != Span::Instant => Err(Refusal::failed("its client left")),
        };
        let Some(outcome) = outcome.transpose() else { return };
        if let Some((time, command)) = recorded {
            let text =
                outcome.as_ref().map_or_else(|refusal| refusal.error.clone(), |reply| reply.text.clone());
            let fault = outcome.as_ref().ok().and_then(|reply| reply.added_fault.clone());
            bench.record(time, Note::Command(CommandNote { command, ok: outcome.is_ok(), text, fault }));
        }
        sender.send(outcome).await.ok();
    });
    Running { results, span }
}

/// A stream sends its results itself.
async fn execute(bench: &Handle, command: ShellCommand, results: &Results) -> Result<Option<Reply>, Refusal> {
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
        ShellCommand::Signals(patterns) => catalogue::signals(&bench.layout, &patterns)?,
        ShellCommand::FaultKinds(target) => catalogue::fault_kinds(&bench.layout, &target)?,
        ShellCommand::Top(options) => Box::pin(top::snapshot(bench, options)).await?,
        ShellCommand::FaultList => faults::list(bench).await?,
        ShellCommand::FaultClear(id) => faults::clear(bench, id).await?,
        ShellCommand::Time { order, is_forced } => time::steer(bench, order, is_forced).await?,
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
