//! An interactive session on any byte stream. A stalled terminal holds up its own session and nothing else.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::editor::{Editor, Entered, PROMPT};
use super::{Handle, LONGEST_LINE, complete, start};
use crate::text::printable;

struct Session<'a, S> {
    bench: &'a Handle,
    stream: S,
    editor: Editor,
}

/// Returns when the user leaves, and fails when the stream ends.
pub async fn converse(bench: &Handle, stream: impl AsyncBufRead + AsyncWrite + Unpin) -> io::Result<()> {
    let mut session = Session { bench, stream, editor: Editor::default() };
    session
        .print(&format!("\nflatbridge shell on bench {}. Try `help`.", printable(&bench.settings.name)))
        .await?;
    loop {
        match session.read_line().await? {
            Entered::End => return session.print("").await,
            Entered::TooLong => {
                session.print(&format!("error: a command is at most {LONGEST_LINE} characters")).await?
            }
            Entered::Line(line) => match line.trim() {
                "" => {}
                "exit" | "quit" => return Ok(()),
                command => session.run(command).await?,
            },
        }
    }
}

impl<S: AsyncBufRead + AsyncWrite + Unpin> Session<'_, S> {
    async fn print(&mut self, text: &str) -> io::Result<()> {
        self.stream.write_all((text.replace('\n', "\r\n") + "\r\n").as_bytes()).await
    }

    async fn read_line(&mut self) -> io::Result<Entered> {
        self.stream.write_all(PROMPT.as_bytes()).await?;
        loop {
            let (byte, mut screen) = (self.stream.read_u8().await?, String::new());
            let entered =
                self.editor.feed(byte, &|line| complete::candidates(&self.bench.layout, line), &mut screen);
            self.stream.write_all(screen.as_bytes()).await?;
            if let Some(entered) = entered {
                return Ok(entered);
            }
        }
    }

    async fn run(&mut self, command: &str) -> io::Result<()> {
        let mut running = start(self.bench, command);
        loop {
            tokio::select! {
                biased;
                typed = self.stream.fill_buf(), if running.is_stream => {
                    let (&key, rest) = typed?.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
                    // A lone key means "stop". More than that is the next command, typed ahead.
                    let is_lone = rest.is_empty();
                    let only_ends_the_command = self.editor.skip_line_feed(key);
                    if only_ends_the_command || is_lone {
                        self.stream.consume(1);
                    }
                    if !only_ends_the_command {
                        return Ok(());
                    }
                }
                result = running.results.recv() => match result {
                    Some(Ok(reply)) => self.print(&reply.text).await?,
                    Some(Err(refusal)) => self.print(&format!("error: {}", refusal.error)).await?,
                    None => return Ok(()),
                },
            }
        }
    }
}
