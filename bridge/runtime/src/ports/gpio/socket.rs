//! A virtual line: a socket of voltage levels. docs/ports.md describes the protocol.

use std::io;
use std::path::Path;

use flatbridge_engine::Drive;
use flatbridge_files::text::digits;
use flatbridge_models::Time;

use crate::ports::clients::Clients;
use crate::ports::{Bias, Driver, Edge, FRAME_BUDGET, Health, Inbox, Line, Lost, PollSet};

#[derive(Default)]
struct Client {
    /// Whether the client has been sent the present level. A slow reader misses edges, but never the last.
    is_up_to_date: bool,
}

pub struct VirtualLine {
    clients: Clients<Client>,
    line: Line,
    /// `0`, `1` or `z`, and since when.
    level: (u8, Time),
    has_started: bool,
}

/// `LEVEL NANOSECONDS` and a newline.
fn message((level, time): (u8, Time)) -> heapless::Vec<u8, 24> {
    [level, b' '].into_iter().chain(digits(time.0)).chain([b'\n']).collect()
}

impl VirtualLine {
    pub fn create(path: &Path, line: &Line) -> io::Result<Self> {
        Ok(Self {
            clients: Clients::listen(path)?,
            line: line.clone(),
            level: (b'z', Time::ZERO),
            has_started: false,
        })
    }

    /// A line that nobody drives follows its pull, and without one counts as inactive.
    fn is_active(line: &Line, level: u8) -> bool {
        match (level, line.bias) {
            (b'1', _) | (b'z', Bias::PullUp) => !line.active_low,
            (b'0', _) | (b'z', Bias::PullDown) => line.active_low,
            _ => false,
        }
    }

    fn send_level(&mut self, health: &mut Health) {
        self.clients.visit(health, |stream, client, _| {
            stream.flush()?;
            if !client.is_up_to_date && !stream.has_backlog() {
                client.is_up_to_date = true;
                stream.enqueue(&message(self.level))?;
            }
            Ok(())
        });
    }
}

impl Driver for VirtualLine {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.clients.register(|_, _| wants_input, poll_set);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        self.clients.accept();
        if self.line.is_output {
            self.send_level(health);
        }
        let Some(inbox) = inbox else { return Ok(()) };
        let line = &self.line;
        let edge = |level| Edge { is_active: Self::is_active(line, level), stamp: None };
        if !std::mem::replace(&mut self.has_started, true) && !line.is_output {
            inbox.edges.push(edge(b'z')).ok();
        }
        self.clients.visit(health, |stream, _, health| {
            let mut buffer = [0; FRAME_BUDGET];
            let length = stream.read(&mut buffer[inbox.edges.len()..])?;
            for &byte in &buffer[inbox.edges.len()..][..length] {
                match byte.to_ascii_lowercase() {
                    level @ (b'0' | b'1' | b'z') if !line.is_output => {
                        inbox.edges.push(edge(level)).unwrap_or_default()
                    }
                    other => health.errors += u64::from(!other.is_ascii_whitespace()),
                }
            }
            Ok(())
        });
        Ok(())
    }

    fn drive(&mut self, drive: Drive, time: Time, health: &mut Health) -> Result<(), Lost> {
        let level = match (drive == Drive::Active) != self.line.active_low {
            _ if drive == Drive::Released => b'z',
            true if self.line.open_drain => b'z',
            true => b'1',
            false => b'0',
        };
        if level != self.level.0 {
            self.level = (level, time);
            for (_, client) in &mut self.clients.connected {
                health.dropped += u64::from(!std::mem::take(&mut client.is_up_to_date));
            }
            self.send_level(health);
        }
        Ok(())
    }
}

impl Drop for VirtualLine {
    fn drop(&mut self) {
        if self.line.is_output {
            self.drive(self.line.safe, self.level.1, &mut Health::default()).ok();
        }
    }
}
