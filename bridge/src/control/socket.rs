//! The control socket: a command per line in, lines of JSON out. docs/shell.md describes the protocol.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::terminal::{run_one_command, run_session};
use super::{FileAccess, Handle, MAX_LINE_LEN, Reply, ShellError, start};

const MAX_CLIENTS: usize = 64;
/// The line that turns a connection into an interactive session.
pub const TERMINAL: &str = "terminal";

/// One line from the server. `Done` or `Refused` ends a command.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Message {
    Reply(Reply),
    Refused(ShellError),
    Done { done: bool },
}

pub async fn serve_socket(bench: Handle, listener: UnixListener) {
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is most likely out of descriptors, so wait for some clients to leave.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (bench, permit, mut stream) =
            (bench.clone(), permits.clone().try_acquire_owned(), BufReader::new(stream));
        tokio::spawn(async move {
            match permit {
                Ok(_permit) => serve_client(&bench, &mut stream).await,
                Err(_) => {
                    refuse(
                        &mut stream,
                        ShellError::failed(format!("{MAX_CLIENTS} clients are connected already")),
                    )
                    .await
                }
            }
        });
    }
}

/// The socket is open to the bench's group too, who may not be able to read all that its user can.
fn file_access(bench: &Handle, stream: &UnixStream) -> FileAccess {
    let owners = [0, rustix::process::geteuid().as_raw()];
    let Some(client) = stream.peer_cred().ok().filter(|client| owners.contains(&client.uid())) else {
        return FileAccess::Denied;
    };
    let working_folder = client.pid().and_then(|pid| std::fs::read_link(format!("/proc/{pid}/cwd")).ok());
    FileAccess::From(working_folder.unwrap_or_else(|| bench.info.settings.folder.clone()))
}

async fn serve_client(bench: &Handle, stream: &mut BufReader<UnixStream>) -> io::Result<()> {
    let files = file_access(bench, stream.get_ref());
    loop {
        let Some(line) = read_line(stream).await? else {
            return refuse(
                stream,
                ShellError::usage(format!("a command is at most {MAX_LINE_LEN} characters")),
            )
            .await;
        };
        match String::from_utf8_lossy(&line).trim() {
            "" => {}
            TERMINAL => return run_session(bench, files, stream).await,
            line if let Some((TERMINAL, command)) = line.split_once(' ') => {
                return run_one_command(bench, command, files, stream).await;
            }
            command => run(bench, command, &files, stream).await?,
        }
    }
}

/// Reads up to a CR, an LF or the end. `None` if the line is too long.
async fn read_line(stream: &mut BufReader<UnixStream>) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    while line.len() <= MAX_LINE_LEN {
        if !line.is_empty() && stream.fill_buf().await?.is_empty() {
            return Ok(Some(line));
        }
        match stream.read_u8().await? {
            b'\r' | b'\n' => return Ok(Some(line)),
            byte => line.push(byte),
        }
    }
    Ok(None)
}

async fn run(
    bench: &Handle,
    command: &str,
    files: &FileAccess,
    stream: &mut BufReader<UnixStream>,
) -> io::Result<()> {
    let mut running = start(bench, command, files);
    loop {
        match tokio::time::timeout(Duration::from_secs(1), running.results.recv()).await {
            Ok(Some(Ok(reply))) => send(stream, &Message::Reply(reply)).await?,
            Ok(Some(Err(error))) => return refuse(stream, error).await,
            Ok(None) => return send(stream, &Message::Done { done: true }).await,
            // An idle stream never writes, so it must poll to learn that its client has gone.
            Err(_) if has_hung_up(stream.get_ref()) => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(_) => {}
        }
    }
}

fn has_hung_up(stream: &UnixStream) -> bool {
    rustix::event::poll(&mut [PollFd::new(stream, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

async fn refuse(stream: &mut BufReader<UnixStream>, error: ShellError) -> io::Result<()> {
    send(stream, &Message::Refused(error)).await
}

async fn send(stream: &mut BufReader<UnixStream>, message: &Message) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}
