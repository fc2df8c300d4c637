//! Which board carries out a command, and the commands that need all of them.

use flatbridge_engine::{BoardId, BoardPhase, LEAD, Layout};
use flatbridge_files::text::{hex, printable};
use flatbridge_runtime::realtime::TimeCommand;
use flatbridge_runtime::testbed::new_run_id;

use crate::control::command::{Access, ShellCommand};
use crate::control::send::Destination;
use crate::control::{FileAccess, Hub, Reply, Report, ShellError, dump, time};
use crate::testbed::Request;

/// Who has given a command.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    User,
    Lead,
}

/// The board that has what a command acts on, if that is another one.
fn remote_target(layout: &Layout, command: &ShellCommand) -> Option<BoardId> {
    use ShellCommand::*;
    let of_unit = |name: &str| layout.units[layout.find_unit(name.split('.').next()?)?].remote;
    let of_port = |name: &str| layout.ports[dump::find_source(layout, name).ok()?.0].remote;
    match command {
        Set { signal, .. } => layout.remote_owner(layout.find_signal(signal)?),
        Swap { unit, .. } | ShadowReport(unit) | ShadowReset(unit) => of_unit(unit),
        Send { buffer: name, .. } | Tune { parameter: name, .. } => of_unit(name),
        Transfer(transfer) => of_port(&transfer.port),
        Dump { source, .. } => of_port(source),
        _ => None,
    }
}

/// For a board that runs without the others, as in a replay.
pub fn not_here(layout: &Layout, board: BoardId) -> ShellError {
    ShellError::failed(format!(
        "that is on board `{}`, which is not part of this run",
        layout.board_name(board)
    ))
}

/// Carries out what other boards take part in. `None` leaves the command to this board alone.
pub async fn route(
    origin: Origin,
    bench: &Hub,
    (command, line): (&ShellCommand, &str),
    files: &FileAccess,
) -> Result<Option<Reply>, ShellError> {
    use ShellCommand::*;
    let (boards, layout) = (&bench.boards, &*bench.info.layout);
    let target = remote_target(layout, command);
    if let Some(board) = target.filter(|_| bench.info.settings.testbed.is_none()) {
        return Err(not_here(layout, board));
    } else if !boards.is_lead() {
        if bench.info.settings.is_follower() {
            check_on_follower(origin, bench, command, target).await?;
        }
        return Ok(None);
    }
    if command.access() == Access::Write {
        drop(boards.together.lock().await);
    }
    Ok(Some(match (command, target) {
        (Save(name), _) => save(bench, name).await?,
        (Restore { name, is_forced }, _) => restore(bench, name, *is_forced).await?,
        (Reload, _) => reload(bench).await?,
        (Dump { .. }, Some(board)) => return boards.require(|it| it == board).await.map(|_| None),
        (Send { buffer, content }, Some(board)) => {
            let bytes = Destination::find(layout, buffer, content)?.bytes(content, files).await?;
            let request = Request::Send { buffer: buffer.clone(), bytes: hex(&bytes).replace(' ', "") };
            let reply: Reply = boards.ask(board, request).await?;
            Reply { text: printable(&reply.text), ..reply }
        }
        (Tune { parameter, value }, Some(board)) => {
            let reply = boards.command(board, line).await?;
            // The lead keeps it too, for a board that joins again.
            bench.reloader.tune(parameter, value).await?;
            reply
        }
        (Time { command: TimeCommand::Step { .. }, .. }, _) => {
            let waiting =
                boards.link.observe().await?.peers.into_iter().find(|it| it.phase == BoardPhase::Waiting);
            return waiting.and_then(|peer| boards.absence(&peer)).map_or(Ok(None), Err);
        }
        (Swap { unit, to, .. }, Some(board)) => {
            // Until the board says otherwise, so that losing it in mid-swap raises the alarm.
            if let Some(unit) = layout.find_unit(unit).filter(|_| to.is_real()) {
                boards.require(|it| it == board).await?;
                boards.presume(board, unit, *to);
            }
            boards.command(board, line).await?
        }
        (FaultList, _) => {
            let (mut reply, seen) = (bench.faults.list().await?.reply(), bench.link.observe().await?);
            for peer in seen.peers.iter().filter(|peer| peer.phase != BoardPhase::Connected) {
                reply.text += &format!(
                    "\nWARNING: board {} is not heard, so its faults are not known",
                    boards.name(peer.board)
                );
            }
            reply
        }
        (_, Some(board)) => boards.command(board, line).await?,
        (_, None) => return Ok(None),
    }))
}

/// A follower's own shell is for looking, and for its own units when the lead is out of reach.
async fn check_on_follower(
    origin: Origin,
    bench: &Hub,
    command: &ShellCommand,
    target: Option<BoardId>,
) -> Result<(), ShellError> {
    use ShellCommand::*;
    let (lead, layout) = (bench.info.layout.board_name(LEAD), &bench.info.layout);
    let is_for_all = matches!(
        command,
        FaultAdd(_)
            | Time { .. }
            | Check(..)
            | Checks { .. }
            | ChecksFinal(_)
            | Save(_)
            | Restore { .. }
            | Tune { .. }
            | Reload
    );
    // Off the wall clock the lead would not hear of a change until it next asked.
    let seen = bench.link.observe().await?;
    let is_led = command.access() == Access::Write && seen.epoch.is_none() && !seen.is_away(Some(LEAD));
    match target {
        Some(board) => Err(ShellError::failed(format!(
            "that is on board `{}`; the shell of `{lead}` reaches every board",
            layout.board_name(board)
        ))),
        None if (is_for_all || is_led) && origin == Origin::User => {
            Err(ShellError::failed(format!("this board follows `{lead}`; give that command there")))
        }
        None => Ok(()),
    }
}

/// Runs `work` while every board stands at one tick, unless real hardware keeps them from pausing.
async fn while_paused<T>(
    bench: &Hub,
    may_pause: bool,
    work: impl Future<Output = Result<T, ShellError>>,
) -> Result<T, ShellError> {
    let (settings, link, _guard) = (&bench.info.settings, &bench.link, bench.boards.together.lock().await);
    bench.boards.require(|_| true).await?;
    bench.boards.exchange().await?;
    let pace = link.observe().await?.pace;
    if pace.is_stepping {
        return Err(ShellError::failed(
            "a step or a check is moving the boards; give this command once it has ended",
        ));
    }
    let pauses = may_pause && !pace.is_paused;
    if pauses {
        time::set_pace(settings, link, TimeCommand::Pause, true).await?;
    }
    let outcome = work.await;
    if pauses {
        link.set_pace(TimeCommand::Resume).await?;
    }
    outcome
}

fn half_done(bench: &Hub, board: BoardId, error: &ShellError) -> ShellError {
    let name = bench.boards.name(board);
    ShellError::failed(format!("on {name}: {error}. Other boards may have done it, so give it again"))
}

/// Gives every follower a command, and returns the lines of their replies that begin with `prefix`.
async fn command_all(bench: &Hub, line: &str, prefix: &str) -> Result<String, ShellError> {
    let mut remarks = String::new();
    for peer in bench.boards.require(|_| true).await? {
        let name = bench.boards.name(peer.board);
        let reply = bench
            .boards
            .command(peer.board, line)
            .await
            .map_err(|error| half_done(bench, peer.board, &error))?;
        let lines = reply.text.lines().filter_map(|line| line.strip_prefix(prefix));
        remarks.extend(lines.map(|line| format!("\n{prefix}on {name}: {line}")));
    }
    Ok(remarks)
}

async fn save(bench: &Hub, name: &str) -> Result<Reply, ShellError> {
    let work = async {
        let group = new_run_id();
        let mut reply = bench.checkpoints.save(name, Some(group)).await?.reply();
        for peer in bench.boards.require(|_| true).await? {
            let saved =
                bench.boards.ask::<Reply>(peer.board, Request::Save { name: name.into(), group }).await;
            saved.map_err(|error| half_done(bench, peer.board, &error))?;
        }
        reply.text += "\neach other board has saved its part in its own folder";
        Ok(reply)
    };
    while_paused(bench, bench.info.settings.real_ports().is_none(), work).await
}

async fn restore(bench: &Hub, name: &str, is_forced: bool) -> Result<Reply, ShellError> {
    let boards = &bench.boards;
    if name.contains('/') {
        return Err(ShellError::usage(
            "each board has its own part of a checkpoint; give its name, and not a path",
        ));
    }
    bench.checkpoints.check_may_go_back(is_forced)?;
    let own = bench.checkpoints.group_of(name).await?;
    for peer in boards.require(|_| true).await? {
        let cause = match boards.ask::<Option<u32>>(peer.board, Request::TryCheckpoint(name.into())).await {
            Ok(its) if its == own => continue,
            Ok(_) => format!("its `{name}` is from another `save` than the lead's"),
            Err(error) => error.to_string(),
        };
        return Err(ShellError::failed(format!(
            "on {}: {cause}; nothing has changed",
            boards.name(peer.board)
        )));
    }
    let work = async {
        // The lead goes last, since it then calls the followers to its time.
        let remarks = command_all(bench, &format!("restore {name} --force"), "WARNING: ").await?;
        let mut reply = bench.checkpoints.restore(name, is_forced).await?.reply();
        boards.exchange().await?;
        reply.text += &remarks;
        Ok(reply)
    };
    while_paused(bench, true, work).await
}

async fn reload(bench: &Hub) -> Result<Reply, ShellError> {
    let own = bench.reloader.fingerprint().await?;
    for peer in bench.boards.require(|_| true).await? {
        if let Some(file) = own.difference(&bench.boards.ask(peer.board, Request::Fingerprint).await?) {
            let name = bench.boards.name(peer.board);
            return Err(ShellError::failed(format!("{file} differs on board `{name}`; copy it there first")));
        }
    }
    let mut reply = bench.reloader.reload().await?.reply();
    reply.text += &command_all(bench, "reload", "note: ").await?;
    Ok(reply)
}
