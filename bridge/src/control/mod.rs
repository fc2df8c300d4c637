//! The command language, and the ways to reach it: the control socket and the serial shell.
//!
//! All of it runs on the control thread, where it may wait, allocate and format as it likes.

pub mod client;
mod command;
mod complete;
mod dump;
mod editor;
mod fault_syntax;
mod faults;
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
mod transfer;
mod words;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use command::Command;
pub use fault_syntax::parse_fault;
pub use hub::{Handle, Hub};
pub use journal::{Journal, departure, explain};
pub use serial::SerialShell;
pub use socket::serve_socket;
pub use time::hardware_objection;
pub use words::parse_duration;

use crate::realtime::TimeOrder;
use crate::text::printable;

/// The longest command, in bytes.
const LONGEST_LINE: usize = 4096;

/// One result of a command, for people and for programs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub data: Value,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub error: String,
    /// Whether the command was badly formed, and did not merely fail.
    pub usage: bool,
}

impl Reply {
    fn new(text: impl AsRef<str>, data: Value) -> Self {
        Self { text: printable(text.as_ref()), data }
    }
}

impl Refusal {
    fn usage(error: impl AsRef<str>) -> Self {
        Self { error: printable(error.as_ref()), usage: true }
    }

    fn failed(error: impl AsRef<str>) -> Self {
        Self { error: printable(error.as_ref()), usage: false }
    }
}

type Results = mpsc::Sender<Result<Reply, Refusal>>;

/// A command at work. Dropping it ends the command.
struct Running {
    results: mpsc::Receiver<Result<Reply, Refusal>>,
    span: Span,
}

/// How long a command goes on.
#[derive(Clone, Copy, PartialEq)]
enum Span {
    Instant,
    Bounded,
    Endless,
}

fn start(bench: &Handle, line: &str) -> Running {
    let (sender, results) = mpsc::channel(16);
    let (bench, command) = (bench.clone(), Command::parse(line));
    let span = match &command {
        Ok(Command::Watch { limit, .. } | Command::Dump { limit, .. }) if limit.is_endless() => Span::Endless,
        Ok(Command::Watch { .. } | Command::Dump { .. }) => Span::Bounded,
        Ok(Command::Time { order: TimeOrder::Step { .. }, .. }) => Span::Bounded,
        _ => Span::Instant,
    };
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = async { execute(&bench, command?, &sender).await } => outcome,
            () = sender.closed(), if span != Span::Instant => Ok(()),
        };
        if let Err(refusal) = outcome {
            sender.send(Err(refusal)).await.ok();
        }
    });
    Running { results, span }
}

async fn execute(bench: &Handle, command: Command, results: &Results) -> Result<(), Refusal> {
    let reply = match command {
        Command::Status => reports::status(bench).await?,
        Command::Units => reports::units(bench).await?,
        Command::Ports => reports::ports(bench).await?,
        Command::Timing { reset } => reports::timing(bench, reset).await?,
        Command::Help(topic) => command::help(topic.as_deref())?,
        Command::Transfer(transfer) => transfer::transfer(bench, transfer).await?,
        Command::Swap { unit, to, sync } => swap::swap(bench, &unit, to, sync).await?,
        Command::ShadowReport(unit) => swap::shadow_report(bench, &unit).await?,
        Command::ShadowReset(unit) => swap::restart_shadow(bench, &unit).await?,
        Command::FaultAdd(text) => faults::add(bench, &text).await?,
        Command::FaultList => faults::list(bench).await?,
        Command::FaultClear(id) => faults::clear(bench, id).await?,
        Command::Time { order, is_forced } => time::steer(bench, order, is_forced).await?,
        Command::Events => journal::events(bench),
        Command::Get(selection) => signals::get(bench, &selection).await?,
        Command::Set { signal, value } => signals::set(bench, &signal, &value).await?,
        Command::Watch { selection, rate, limit } => {
            return signals::watch(bench, &selection, rate, limit, results).await;
        }
        Command::Dump { source, raw, limit } => return dump::dump(bench, &source, raw, limit, results).await,
    };
    results.send(Ok(reply)).await.ok();
    Ok(())
}
