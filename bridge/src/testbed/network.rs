//! The bridge's end of `flatbridge-zenoh`, whose own source describes what the two say.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use flatbridge_engine::{BoardId, LEAD};
use flatbridge_files::text::{printable, warn};
use flatbridge_runtime::run_folder::connect_socket;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Message;
use crate::config::TestbedConfig;

const PROGRAM: &str = "flatbridge-zenoh";
/// It names the program, or the socket of its service.
const VARIABLE: &str = "FLATBRIDGE_ZENOH";
const PROTOCOL: u32 = 1;
/// The largest `send`, in hexadecimal, fits.
const MAX_LINE_LEN: u64 = 9 << 20;
const BACKLOG: usize = 256;
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const RESTART_INTERVAL: Duration = Duration::from_secs(1);

pub type Incoming = mpsc::Receiver<(BoardId, Message)>;

#[derive(Clone)]
pub struct Outgoing(mpsc::Sender<String>);

impl Outgoing {
    /// A message may be lost, as on the network.
    pub fn send(&self, board: BoardId, message: &Message) {
        self.0.try_send(format!("{} {}\n", board.0, json!(message))).ok();
    }
}

pub struct Network {
    pub outgoing: Outgoing,
    /// The loop's socket. It outlives a restart of the program, which is given the other end again.
    pub packets: OwnedFd,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

struct Connection {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
    child: Option<Child>,
}

impl Network {
    pub async fn open(config: &TestbedConfig) -> io::Result<(Self, Incoming)> {
        let (packets, far_end) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let settings = settings(config)?;
        let mut connection = Connection::open(&settings, &far_end).await?;
        let ((outgoing, mut lines), (messages, incoming)) = (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = &mut stopped => return connection.finish(&mut lines).await,
                    () = connection.relay(&mut lines, &messages) => {}
                }
                warn(&format!("warning: {PROGRAM} has ended; it will be started again"));
                connection.close().await;
                connection = tokio::select! {
                    _ = &mut stopped => return,
                    connection = Connection::open_again(&settings, &far_end) => connection,
                };
            }
        });
        Ok((Self { outgoing: Outgoing(outgoing), packets, stop, task }, incoming))
    }

    /// Waits until the last packets have left and the address is free for another run.
    pub async fn close(self) {
        net::shutdown(&self.packets, net::Shutdown::Both).ok();
        self.stop.send(()).ok();
        self.task.await.ok();
    }
}

/// The bridge reads the keys, so that the program which faces the network needs no access to any file.
fn settings(config: &TestbedConfig) -> io::Result<String> {
    let name = &config.boards[config.here];
    let read = |folder: &PathBuf, file: &str| {
        std::fs::read_to_string(folder.join(file)).map_err(|error| {
            let path = folder.join(file);
            io::Error::other(format!(
                "cannot read {}: {error}; docs/testbed.md says how to make it",
                path.display()
            ))
        })
    };
    let credentials = config.credentials.as_ref().map(|folder| {
        let files = ["ca.pem", &format!("{name}.pem"), &format!("{name}.key")].map(|file| read(folder, file));
        let [authority, certificate, key] = files;
        io::Result::Ok(json!({"authority": authority?, "certificate": certificate?, "key": key?}))
    });
    let settings = json!({
        "protocol": PROTOCOL, "boards": config.boards, "here": config.here, "lead": LEAD,
        "address": config.address, "scouting": config.scouting, "credentials": credentials.transpose()?,
    });
    Ok(format!("{settings}\n"))
}

/// Connects to the program's service, or starts it.
fn start_program() -> io::Result<(UnixStream, Option<Child>)> {
    let beside =
        std::env::current_exe().map(|own| own.with_file_name(PROGRAM)).ok().filter(|path| path.is_file());
    let path = std::env::var_os(VARIABLE).map(PathBuf::from).or(beside).unwrap_or(PROGRAM.into());
    let explain = |error| {
        io::Error::other(format!(
            "cannot start {}: {error}; install {PROGRAM}, as docs/testbed.md says",
            path.display()
        ))
    };
    if path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
        return Ok((connect_socket(&path).map_err(explain)?, None));
    }
    let (stream, its_end) = UnixStream::pair()?;
    // In a group of its own it outlives Ctrl-C, and can still tell the other boards that this one has ended.
    let child =
        Command::new(&path).stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).process_group(0).spawn();
    Ok((stream, Some(child.map_err(explain)?)))
}

impl Connection {
    async fn open(settings: &str, packets: &OwnedFd) -> io::Result<Self> {
        let (stream, child) = start_program()?;
        let (descriptors, mut space) =
            ([packets.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        {
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            net::sendmsg(&stream, &[IoSlice::new(b"\n")], &mut control, SendFlags::NOSIGNAL)?;
        }
        stream.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
        let mut connection = Self { reader: BufReader::new(reader), writer, child };
        connection.writer.write_all(settings.as_bytes()).await.ok();
        let answer =
            tokio::time::timeout(START_TIMEOUT, read_line(&mut connection.reader)).await.ok().flatten();
        if answer.as_deref() == Some("ready") {
            return Ok(connection);
        }
        connection.close().await;
        Err(io::Error::other(printable(&answer.unwrap_or(format!("{PROGRAM} does not answer")))))
    }

    async fn open_again(settings: &str, packets: &OwnedFd) -> Self {
        loop {
            tokio::time::sleep(RESTART_INTERVAL).await;
            if let Ok(connection) = Self::open(settings, packets).await {
                return connection;
            }
        }
    }

    /// Returns once the program has gone.
    async fn relay(
        &mut self,
        lines: &mut mpsc::Receiver<String>,
        messages: &mpsc::Sender<(BoardId, Message)>,
    ) {
        let Self { reader, writer, .. } = self;
        let writing = async {
            while let Some(line) = lines.recv().await {
                writer.write_all(line.as_bytes()).await.ok();
            }
            std::future::pending().await
        };
        let reading = async {
            while let Some(line) = read_line(reader).await {
                if let Some(message) = parse_line(&line) {
                    messages.send(message).await.ok();
                }
            }
        };
        tokio::select! {
            () = writing => {}
            () = reading => {}
        }
    }

    async fn finish(mut self, lines: &mut mpsc::Receiver<String>) {
        let last: String = std::iter::from_fn(|| lines.try_recv().ok()).collect();
        tokio::time::timeout(CLOSE_TIMEOUT, self.writer.write_all(last.as_bytes())).await.ok();
        self.close().await;
    }

    async fn close(mut self) {
        self.writer.shutdown().await.ok();
        tokio::time::timeout(CLOSE_TIMEOUT, tokio::io::copy(&mut self.reader, &mut tokio::io::sink()))
            .await
            .ok();
        if let Some(mut child) = self.child {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

async fn read_line(reader: &mut BufReader<OwnedReadHalf>) -> Option<String> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_LEN).read_until(b'\n', &mut line).await.ok().filter(|&length| length > 0)?;
    Some(String::from_utf8_lossy(line.trim_ascii_end()).into())
}

pub fn parse_line(line: &str) -> Option<(BoardId, Message)> {
    let (board, json) = line.split_once(' ')?;
    Some((BoardId(board.parse().ok()?), serde_json::from_str(json).ok()?))
}
