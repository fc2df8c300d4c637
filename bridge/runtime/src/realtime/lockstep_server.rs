//! The lockstep socket, where flight software takes its turns. docs/time.md describes the protocol.
//!
//! ```text
//! vacant ──connects──► idle ──its time comes──► ready ──ports have delivered: go──► running
//!                       ▲                                                             │ done
//!                       └──replies delivered── settling ◄──ports read dry──── finishing
//! ```

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use flatbridge_files::text::digits;
use flatbridge_models::{Period, Time};

use super::pace::NEVER;
use crate::ports::{Listener, PollSet, Stream};

const MAX_LINE_LEN: usize = 32;

/// How a lockstep partner was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disconnect {
    Left,
    Died,
    Silent,
    Garbled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// Nobody has joined, and time waits for somebody.
    Vacant,
    /// Nobody has joined, and time goes on.
    Abandoned,
    Idle {
        until: Time,
    },
    Ready,
    Running,
    Finishing {
        until: Time,
    },
    Settling {
        until: Time,
    },
}

pub struct LockstepServer {
    listener: Listener,
    client: Option<Stream>,
    line: heapless::Vec<u8, MAX_LINE_LEN>,
    slice: Period,
    turn: Turn,
    since: Instant,
    /// The time that the client was told at the start of its turn. A restore may since have moved the bench's.
    told: Time,
    /// Whether an interrupt brings the client's next turn forward.
    wakes_on_interrupt: bool,
    /// Whether the client has said `leave` in its turn, and what it wrote before that is still being read.
    is_leaving: bool,
}

impl LockstepServer {
    pub fn new(listener: UnixListener, slice: Period) -> Self {
        Self {
            listener: Listener::new(listener),
            client: None,
            line: heapless::Vec::new(),
            slice,
            turn: Turn::Vacant,
            since: Instant::now(),
            told: Time::ZERO,
            wakes_on_interrupt: false,
            is_leaving: false,
        }
    }

    pub fn register(&self, poll_set: &mut PollSet) {
        self.listener.register(true, poll_set);
        if let Some(client) = &self.client {
            client.register(true, poll_set);
        }
    }

    pub fn turn(&self) -> Turn {
        self.turn
    }

    /// The wall time since the turn last changed.
    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    pub fn enter(&mut self, turn: Turn) {
        (self.turn, self.since) = (turn, Instant::now());
    }

    /// Moves the client's next turn along with a jump in bench time.
    pub fn jump(&mut self, from: Time, to: Time) {
        if let Turn::Idle { until } | Turn::Finishing { until } | Turn::Settling { until } = &mut self.turn {
            *until = to + (*until - from);
        }
    }

    /// The bench time of the client's next turn.
    pub fn due(&self) -> Time {
        if let Turn::Idle { until } = self.turn { until } else { NEVER }
    }

    pub fn awaits_interrupt(&self) -> bool {
        self.wakes_on_interrupt && matches!(self.turn, Turn::Idle { .. })
    }

    pub fn is_in_turn(&self) -> bool {
        matches!(self.turn, Turn::Running | Turn::Finishing { .. })
    }

    pub fn has_left(&self) -> bool {
        self.is_leaving && !matches!(self.turn, Turn::Finishing { .. })
    }

    pub fn is_holding(&self) -> bool {
        !matches!(self.turn, Turn::Idle { .. } | Turn::Abandoned)
    }

    /// Accepts a client, and returns whether one joined. A second client is told `busy`.
    pub fn accept(&mut self, now: Time) -> bool {
        let Some(mut client) = (!self.is_leaving).then(|| self.listener.accept()).flatten() else {
            return false;
        };
        if self.client.is_some() {
            client.try_send(b"busy\n").ok();
            return false;
        }
        self.client = Some(client);
        self.send_line(b"hello 1 ", self.slice.times(1).as_nanos() as u64);
        self.enter(Turn::Idle { until: now });
        true
    }

    pub fn go(&mut self, now: Time) {
        self.told = now;
        self.send_line(b"go ", now.0);
        self.enter(Turn::Running);
    }

    /// Sends `words` and `number` as a line. Errors are ignored, since the next read detects a lost client.
    fn send_line(&mut self, words: &[u8], number: u64) {
        let line: heapless::Vec<u8, MAX_LINE_LEN> =
            words.iter().copied().chain(digits(number)).chain(*b"\n").collect();
        if let Some(client) = &mut self.client {
            client.try_send(&line).ok();
        }
    }

    /// Returns whether anything came.
    pub fn read(&mut self, now: Time) -> Result<bool, Disconnect> {
        let client = self.client.as_mut().filter(|_| !self.is_leaving);
        let (Some(client), mut buffer) = (client, [0; MAX_LINE_LEN]) else { return Ok(false) };
        let length = client.read(&mut buffer).map_err(|_| Disconnect::Died)?;
        for &byte in &buffer[..length] {
            if byte == b'\n' {
                let line = std::mem::take(&mut self.line);
                self.execute(line.trim_ascii(), now)?;
            } else {
                self.line.push(byte).map_err(|_| Disconnect::Garbled)?;
            }
        }
        Ok(length > 0)
    }

    fn execute(&mut self, line: &[u8], now: Time) -> Result<(), Disconnect> {
        self.wakes_on_interrupt = line.starts_with(b"idle ");
        let until = match (line, line.strip_prefix(b"done ").or(line.strip_prefix(b"idle "))) {
            (b"leave", _) if self.is_in_turn() => {
                self.is_leaving = true;
                Some(now)
            }
            (b"leave", _) => return Err(Disconnect::Left),
            _ if self.turn != Turn::Running => None,
            (b"done", _) => {
                // A boundary is rounded down to a nanosecond, so count from just past it.
                let slices = self.slice.cycles_in(now - Time::ZERO + Duration::from_nanos(1));
                Some(Time::ZERO + self.slice.times(slices + 1))
            }
            (_, number) => number
                .and_then(|number| str::from_utf8(number).ok()?.parse().ok())
                .map(|nanoseconds| now + (Time(nanoseconds) - self.told)),
        };
        self.enter(Turn::Finishing { until: until.ok_or(Disconnect::Garbled)? });
        Ok(())
    }

    /// Drops the client. With `is_awaited` time then waits for another, and otherwise it goes on without one.
    pub fn disconnect(&mut self, is_awaited: bool) {
        (self.client, self.is_leaving) = (None, false);
        self.line.clear();
        self.enter(if is_awaited { Turn::Vacant } else { Turn::Abandoned });
    }
}
