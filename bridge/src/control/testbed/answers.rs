//! A follower's answers to its lead.

use flatbridge_engine::{Command, LEAD};
use flatbridge_files::text::parse_hex;
use flatbridge_models::SignalId;
use serde_json::{Value, json};

use super::Origin;
use crate::control::send::Content;
use crate::control::{FileAccess, Handle, Reply, Report, ShellError, start_for};
use crate::testbed::{Incoming, Message, Outgoing, Request, Survey};

/// Ends this board's run if the lead begins another.
pub async fn serve_lead(bench: Handle, outgoing: Outgoing, mut incoming: Incoming) {
    let (own, events) = (bench.boards.session(), outgoing.clone());
    bench.log.forward_to(move |time, note| events.send(LEAD, &Message::Event { session: own, time, note }));
    while let Some((_, message)) = incoming.recv().await {
        match message {
            Message::Invitation(invitation) if invitation.session != own => return bench.link.request_stop(),
            Message::Question { session, id, losses, request } if session == own => {
                let (bench, outgoing) = (bench.clone(), outgoing.clone());
                tokio::spawn(async move {
                    let result = answer(&bench, losses, request).await;
                    outgoing.send(LEAD, &Message::Answer { session, id, result });
                });
            }
            _ => {}
        }
    }
}

async fn answer(bench: &Handle, losses: u64, request: Request) -> Result<Value, ShellError> {
    // TCP may deliver a command long after the lead has said that it failed, and this board has rested its real units.
    if bench.boards.status_of(LEAD).await?.losses > losses {
        return Err(ShellError::failed("the two boards lost each other meanwhile; give the command again"));
    }
    Ok(match request {
        Request::Survey => json!(survey(bench).await?),
        Request::Command(line) => json!(run(bench, &line).await?),
        Request::AddFault { text, id, trigger } => {
            let is_remote = |signal: SignalId| {
                signal.0 < bench.info.layout.signals.len() && bench.info.layout.remote_owner(signal).is_some()
            };
            if let Some(sample) = trigger.filter(|sample| is_remote(sample.signal)) {
                bench.link.execute(Command::Import(sample)).await?;
            }
            bench.link.execute(Command::CountFaults(id.saturating_sub(1))).await?;
            json!(run(bench, &format!("fault add {text}")).await?)
        }
        Request::Send { buffer, bytes } => {
            let content = Content::Bytes(parse_hex(&bytes).unwrap_or_default());
            json!(bench.sender.send(&buffer, content, &FileAccess::Denied).await?.reply())
        }
        Request::Save { name, group } => json!(bench.checkpoints.save(&name, Some(group)).await?.reply()),
        Request::TryCheckpoint(name) => json!(bench.checkpoints.group_of(&name).await?),
        Request::Fingerprint => json!(bench.reloader.fingerprint().await?),
    })
}

async fn run(bench: &Handle, line: &str) -> Result<Reply, ShellError> {
    let mut running = start_for(Origin::Lead, bench, line, &FileAccess::Denied);
    running.results.recv().await.unwrap_or(Err(ShellError::Stopped))
}

async fn survey(bench: &Handle) -> Result<Survey, ShellError> {
    let (layout, timing, seen) =
        (&bench.info.layout, bench.timing.judge().await?, bench.link.observe().await?);
    let units = seen.view.units.entries().filter(|&(unit, _)| layout.units[unit].remote.is_none());
    let ports = seen.view.ports.entries().filter(|&(port, _)| layout.ports[port].remote.is_none());
    let observed = seen.view.observed.iter().enumerate().filter(|it| it.1.is_some());
    Ok(Survey {
        units: units.map(|(unit, &status)| (unit, status)).collect(),
        ports: ports.map(|(port, &counters)| (port, counters, seen.health[port])).collect(),
        faults: seen.view.faults.iter().map(|&status| (status, status.obstacle)).collect(),
        observed: observed.map(|(signal, &value)| (SignalId(signal), value)).collect(),
        timing,
        recording_problem: bench.log.recorder().and_then(|recorder| recorder.status().problem),
        model_failure: bench.log.model_failure().map(String::from),
        two_responders: bench.log.two_responders(),
    })
}
