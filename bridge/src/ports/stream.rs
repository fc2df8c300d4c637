//! A non-blocking byte stream that never tears a message.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, read, write};

use super::{Health, Lost, Waits};

const BACKLOG: usize = 4096;

/// A serial line, real or virtual.
pub trait ByteLine: Send {
    fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>);

    /// Moves pending output, then reads into `buffer`, which may be empty. Returns how much was read.
    fn exchange(&mut self, buffer: &mut [u8], health: &mut Health) -> Result<usize, Lost>;

    /// Sends all of `bytes` or none.
    fn send(&mut self, bytes: &[u8], health: &mut Health) -> Result<(), Lost>;
}

pub struct Stream {
    pub fd: OwnedFd,
    backlog: heapless::Vec<u8, BACKLOG>,
}

/// Treats "not now" as nothing moved.
fn patiently(result: Result<usize, Errno>) -> Result<usize, Lost> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => result,
    }
}

impl Stream {
    pub fn new(fd: OwnedFd) -> Self {
        Self { fd, backlog: heapless::Vec::new() }
    }

    pub fn room(&self) -> usize {
        BACKLOG - self.backlog.len()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn forget_backlog(&mut self) {
        self.backlog.clear();
    }

    pub fn flush(&mut self) -> Result<(), Lost> {
        if self.has_backlog() {
            let written = patiently(write(&self.fd, &self.backlog))?;
            self.backlog.drain(..written);
        }
        Ok(())
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Lost> {
        if buffer.is_empty() {
            return Ok(0);
        }
        match read(&self.fd, buffer) {
            Ok(0) => Err(Errno::NODEV),
            result => patiently(result),
        }
    }
}

impl ByteLine for Stream {
    fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>) {
        waits.add(self.fd.as_fd(), wants_input, self.has_backlog());
    }

    fn exchange(&mut self, buffer: &mut [u8], _: &mut Health) -> Result<usize, Lost> {
        self.flush()?;
        self.read(buffer)
    }

    fn send(&mut self, bytes: &[u8], health: &mut Health) -> Result<(), Lost> {
        if bytes.len() > self.room() {
            health.dropped += 1;
            return Ok(());
        }
        let written = if self.has_backlog() { 0 } else { patiently(write(&self.fd, bytes))? };
        self.backlog.extend_from_slice(&bytes[written..]).ok();
        Ok(())
    }
}
