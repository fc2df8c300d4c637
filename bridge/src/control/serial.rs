//! The shell on a serial port, real or virtual.

use std::io;
use std::path::Path;
use std::time::Duration;

use flatbridge_runtime::ports::{Health, Pty, serial_builder};
use flatbridge_runtime::sys;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_serial::{SerialPortBuilder, SerialPortBuilderExt, SerialStream};

use super::terminal::{CTRL_C, run_session};
use super::{FileAccess, Handle};
use crate::config::ShellPort;

const REOPEN_INTERVAL: Duration = Duration::from_millis(500);
const CHUNK: usize = 256;

pub enum SerialShell {
    Real(Box<SerialStream>, SerialPortBuilder),
    Virtual(Box<Pty>),
}

impl SerialShell {
    pub fn open(config: &ShellPort, ports_folder: &Path) -> io::Result<Self> {
        let Some(device) = &config.device else {
            return Ok(Self::Virtual(Box::new(Pty::create(&ports_folder.join("shell"))?)));
        };
        let builder = serial_builder(device, &config.bus);
        Ok(Self::Real(Box::new(builder.clone().open_native_async()?), builder))
    }

    pub async fn serve(self, bench: Handle) {
        match self {
            Self::Virtual(pty) => {
                let (near, far) = tokio::io::duplex(4 * CHUNK);
                tokio::select! {
                    _ = relay_pty(*pty, near) => {}
                    () = run_sessions(&bench, far) => {}
                }
            }
            Self::Real(stream, builder) => {
                run_sessions(&bench, stream).await;
                loop {
                    tokio::time::sleep(REOPEN_INTERVAL).await;
                    if let Ok(stream) = builder.clone().open_native_async() {
                        run_sessions(&bench, stream).await;
                    }
                }
            }
        }
    }
}

/// Starts a new session after each `exit`, since a serial line has nowhere to exit to. Returns when the port fails.
async fn run_sessions(bench: &Handle, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    while run_session(bench, FileAccess::Denied, &mut stream).await.is_ok() {}
}

/// Carries bytes between the pseudo-terminal and the session, which outlasts each client.
async fn relay_pty(mut pty: Pty, session: DuplexStream) -> io::Result<()> {
    let [data, client_events] = pty.descriptors().map(sys::awaitable);
    let (data, client_events) = (data?, client_events?);
    let (mut from_session, mut to_session) = tokio::io::split(session);
    let (mut health, mut typed, mut settled_visits) = (Health::default(), Vec::new(), 0);
    let mut buffer = [0; CHUNK];
    loop {
        let wants_input = typed.is_empty();
        let length = pty.exchange(if wants_input { &mut buffer } else { &mut [] }, &mut health)?;
        typed.extend(&buffer[..length]);
        if typed.is_empty()
            && health.clients == Some(0)
            && std::mem::replace(&mut settled_visits, pty.visits()) != pty.visits()
        {
            // The client has left. Ctrl-C ends its `watch` or half-typed line, so that the next client starts clean.
            typed.push(CTRL_C);
        }
        tokio::select! {
            written = to_session.write(&typed), if !typed.is_empty() => drop(typed.drain(..written?)),
            read = from_session.read(&mut buffer), if !pty.has_backlog() => pty.enqueue(&buffer[..read?])?,
            ready = data.readable(), if typed.is_empty() => ready?.clear_ready(),
            ready = data.writable(), if pty.has_backlog() => ready?.clear_ready(),
            ready = client_events.readable() => ready?.clear_ready(),
        }
    }
}
