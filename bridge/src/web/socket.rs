//! Commands over a WebSocket. Each has an id, so that several streams can run at once.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use hyper::StatusCode;
use hyper::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{Request, Response, Server, TIMEOUT, reject, respond};
use crate::control::{self, MAX_LINE_LEN, ShellError};

const MAX_COMMANDS: usize = 32;
const MAX_MESSAGE_LEN: usize = 2 * MAX_LINE_LEN;

/// A message from the client. One with no `command` cancels the command that has this id.
#[derive(Deserialize)]
struct ClientRequest {
    id: u64,
    command: Option<String>,
}

pub fn accept(server: Arc<Server>, request: Request, permit: Arc<OwnedSemaphorePermit>) -> Response {
    let Some(key) = request.headers().get(SEC_WEBSOCKET_KEY).map(|key| derive_accept_key(key.as_bytes()))
    else {
        return reject(StatusCode::UPGRADE_REQUIRED, "this is a WebSocket");
    };
    tokio::spawn(async move {
        let (_permit, stream) = (permit, TokioIo::new(hyper::upgrade::on(request).await.ok()?));
        let limits = WebSocketConfig::default().read_buffer_size(MAX_MESSAGE_LEN).write_buffer_size(0);
        let limits = limits.max_message_size(Some(MAX_MESSAGE_LEN)).max_frame_size(Some(MAX_MESSAGE_LEN));
        run_session(&server, WebSocketStream::from_raw_socket(stream, Role::Server, Some(limits)).await).await
    });
    respond(
        StatusCode::SWITCHING_PROTOCOLS,
        "text/plain",
        "",
        &[(UPGRADE, "websocket"), (CONNECTION, "Upgrade"), (SEC_WEBSOCKET_ACCEPT, &key)],
    )
}

fn labelled(id: Option<u64>, mut message: Value) -> Message {
    message["id"] = id.into();
    Message::text(message.to_string())
}

/// Serves one WebSocket. A client that stops reading holds up only its own commands, and is dropped after
/// [`TIMEOUT`].
async fn run_session(server: &Server, mut socket: WebSocketStream<TokioIo<Upgraded>>) -> Option<()> {
    let (sender, mut results) = mpsc::channel(16);
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + TIMEOUT, TIMEOUT);
    let mut next = Some(Message::text(json!({"hello": 1, "read_only": server.is_read_only}).to_string()));
    loop {
        if let Some(message) = next {
            tokio::time::timeout(TIMEOUT, socket.send(message)).await.ok()?.ok()?;
        }
        next = tokio::select! {
            message = results.recv() => message,
            Some(_) = tasks.join_next() => None,
            _ = pings.tick() => Some(Message::Ping(Default::default())),
            received = socket.next() => match received?.ok()? {
                Message::Text(text) => {
                    running.retain(|_, task| !task.is_finished());
                    execute(server, &text, &mut running, |id, mut command| {
                        let sender = sender.clone();
                        tasks.spawn(async move {
                            while let Some(result) = command.results.recv().await {
                                match result {
                                    Ok(reply) => sender.send(labelled(Some(id), json!(reply))).await.ok()?,
                                    Err(error) => return sender.send(labelled(Some(id), json!(error))).await.ok(),
                                }
                            }
                            sender.send(labelled(Some(id), json!({"done": true}))).await.ok()
                        })
                    })
                }
                _ => None,
            },
        };
    }
}

/// Starts or cancels a command. Returns the error to send, if the request is refused.
fn execute(
    server: &Server,
    text: &str,
    running: &mut HashMap<u64, AbortHandle>,
    relay: impl FnOnce(u64, control::Running) -> AbortHandle,
) -> Option<Message> {
    let Ok(ClientRequest { id, command }) = serde_json::from_str(text) else {
        return Some(labelled(None, json!(ShellError::usage(r#"send {"id": NUMBER, "command": "TEXT"}"#))));
    };
    if let Some(task) = running.remove(&id) {
        task.abort();
    }
    let command = command?;
    let error = match server.authorize(&command) {
        Err(error) => error,
        Ok(()) if command.len() > MAX_LINE_LEN => {
            ShellError::usage(format!("a command is at most {MAX_LINE_LEN} bytes"))
        }
        Ok(()) if running.len() >= MAX_COMMANDS => {
            ShellError::failed(format!("{MAX_COMMANDS} commands are running already"))
        }
        Ok(()) => {
            running
                .insert(id, relay(id, control::start(&server.bench, &command, &control::FileAccess::Denied)));
            return None;
        }
    };
    Some(labelled(Some(id), json!(error)))
}
