//! An interactive session on any byte stream. A stalled terminal holds up its own session and nothing else.

use std::collections::VecDeque;
use std::io;

use flatbridge_files::text::printable;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::MissedTickBehavior;

use super::editor::{Editor, Entered, PROMPT};
use super::top::{self, Top};
use super::{CommandKind, FileAccess, Handle, MAX_LINE_LEN, Overview, ShellCommand, complete, start};

pub const CTRL_C: u8 = 0x03;
const MAX_TYPED_AHEAD: usize = 64 * 1024;

struct Session<'a, S> {
    bench: &'a Handle,
    files: FileAccess,
    stream: S,
    typed: VecDeque<u8>,
    editor: Editor,
}

/// Runs one command on a terminal, with no banner or prompt.
pub async fn run_one_command(
    bench: &Handle,
    command: &str,
    files: FileAccess,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    Session { bench, files, stream, typed: VecDeque::new(), editor: Editor::default() }.run(command).await
}

/// Runs an interactive session. It returns when the user leaves, and fails when the stream ends.
pub async fn run_session(
    bench: &Handle,
    files: FileAccess,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut session = Session { bench, files, stream, typed: VecDeque::new(), editor: Editor::default() };
    session
        .print(&format!("\nflatbridge shell on bench {}. Try `help`.", printable(&bench.info.settings.name)))
        .await?;
    loop {
        match session.read_line().await? {
            Entered::End => return session.print("").await,
            Entered::TooLong => {
                session.print(&format!("error: a command is at most {MAX_LINE_LEN} characters")).await?
            }
            Entered::Line(line) => match line.trim() {
                "" => {}
                "exit" | "quit" => return Ok(()),
                command => session.run(command).await?,
            },
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Session<'_, S> {
    async fn print(&mut self, text: &str) -> io::Result<()> {
        self.stream.write_all((text.replace('\n', "\r\n") + "\r\n").as_bytes()).await
    }

    async fn read_more(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1024];
        let length = self.stream.read(&mut buffer).await?;
        self.typed.extend(&buffer[..length]);
        if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    async fn read_line(&mut self) -> io::Result<Entered> {
        self.stream.write_all(PROMPT.as_bytes()).await?;
        loop {
            let Some(byte) = self.typed.pop_front() else {
                self.read_more().await?;
                continue;
            };
            let mut screen = String::new();
            let entered = self.editor.feed(
                byte,
                &|line| complete::candidates(&self.bench.info.layout, line),
                &mut screen,
            );
            self.stream.write_all(screen.as_bytes()).await?;
            if let Some(entered) = entered {
                return Ok(entered);
            }
        }
    }

    async fn show_top(&mut self, options: top::Options) -> io::Result<()> {
        let mut top = match Top::new(&self.bench.info.layout, options) {
            Ok(top) => top,
            Err(error) => return self.print(&format!("error: {error}")).await,
        };
        let mut refreshes = tokio::time::interval(top::REFRESH);
        refreshes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.stream.write_all(top::ENTER.as_bytes()).await?;
        let mut latest = None;
        loop {
            let has_keys = !self.typed.is_empty();
            if !top.take_keys(&mut self.typed) {
                break;
            } else if has_keys && let Some(overview) = &latest {
                self.stream.write_all(&top.changes(overview)?).await?;
            }
            tokio::select! {
                biased;
                _ = refreshes.tick() => {
                    let Ok(overview) = Overview::of(self.bench).await else { break };
                    top.sample(&overview.truth);
                    let mut changes = top.changes(latest.insert(overview))?;
                    changes.extend(top::QUERY_SIZE.bytes());
                    self.stream.write_all(&changes).await?;
                }
                more = self.read_more() => more?,
            }
        }
        self.stream.write_all(top::LEAVE.as_bytes()).await
    }

    async fn run(&mut self, command: &str) -> io::Result<()> {
        if let Ok(ShellCommand::Top(options)) = ShellCommand::parse(command) {
            return self.show_top(options).await;
        }
        let mut running = start(self.bench, command, &self.files);
        while !self.is_interrupted(running.kind) {
            let listens = running.kind != CommandKind::Instant && self.typed.len() < MAX_TYPED_AHEAD;
            tokio::select! {
                more = self.read_more(), if listens => more?,
                result = running.results.recv() => match result {
                    Some(Ok(reply)) => self.print(&reply.text).await?,
                    Some(Err(error)) => self.print(&format!("error: {error}")).await?,
                    None => break,
                },
            }
        }
        Ok(())
    }

    /// Whether what was typed stops the running command. Ctrl-C stops any that is not instant. An endless stream also
    /// stops for any other key, and whole lines are then kept as the next commands. Other commands leave what is
    /// typed for afterwards, so that a script can be pasted.
    fn is_interrupted(&mut self, kind: CommandKind) -> bool {
        if self.typed.front().is_some_and(|&byte| self.editor.skip_line_feed(byte)) {
            self.typed.pop_front();
        }
        let is_endless = kind == CommandKind::Stream { is_endless: true };
        match self.typed.iter().position(|&byte| byte == CTRL_C) {
            _ if kind == CommandKind::Instant => return false,
            Some(at) => drop(self.typed.drain(..=at)),
            None if !is_endless || self.typed.is_empty() => return false,
            None if self.typed.iter().skip(1).any(|byte| b"\r\n".contains(byte)) => {}
            None => self.typed.clear(),
        }
        true
    }
}
