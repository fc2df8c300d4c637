//! A non-blocking byte stream that never sends only part of a message.

use std::os::fd::OwnedFd;

use flatbridge_models::Frame;
use rustix::io::{Errno, read, write};

use super::{Lost, PollSet, Watched};

/// A frame with every byte escaped.
pub const MAX_MESSAGE_LEN: usize = 2 * Frame::CAPACITY + 2;

/// Buffers at most the rest of one message. More would be stale by the time it was read, and would outlive the reader's
/// own flush.
pub struct Stream {
    pub fd: Watched<OwnedFd>,
    backlog: heapless::Vec<u8, MAX_MESSAGE_LEN>,
    is_terminal: bool,
    /// Whether the last read filled its buffer. On a terminal, nothing announces what it left behind.
    may_have_more: bool,
}

/// Maps `EAGAIN` and `EINTR` to zero bytes moved.
fn zero_if_would_block(result: Result<usize, Errno>) -> Result<usize, Lost> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => result,
    }
}

impl Stream {
    pub fn new(fd: OwnedFd) -> Self {
        Self { fd: Watched::new(fd), backlog: heapless::Vec::new(), is_terminal: false, may_have_more: false }
    }

    /// A stream on a terminal. Whenever its owner is ready it must call [`read`](Self::read), if only with an empty
    /// buffer.
    pub fn on_terminal(fd: OwnedFd) -> Self {
        Self { is_terminal: true, ..Self::new(fd) }
    }

    pub fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        match self.is_terminal {
            true => poll_set.add_terminal(&self.fd, wants_input, self.has_backlog(), self.may_have_more),
            false => poll_set.add(&self.fd, wants_input, self.has_backlog()),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn clear_backlog(&mut self) {
        self.backlog.clear();
    }

    pub fn flush(&mut self) -> Result<(), Lost> {
        if self.has_backlog() {
            let written = zero_if_would_block(write(&self.fd, &self.backlog))?;
            self.backlog.drain(..written);
        }
        Ok(())
    }

    /// Reads into `buffer`, which may be empty, and returns how much.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Lost> {
        let length = match (!buffer.is_empty()).then(|| read(&self.fd, &mut *buffer)) {
            None => 0,
            Some(Ok(0)) => return Err(Errno::NODEV),
            Some(result) => zero_if_would_block(result)?,
        };
        self.may_have_more = length == buffer.len();
        Ok(length)
    }

    /// Writes as much as the kernel takes, for an owner that keeps the rest itself.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize, Lost> {
        zero_if_would_block(write(&self.fd, bytes))
    }

    /// Sends all of `message`, or returns false and sends none.
    pub fn try_send(&mut self, message: &[u8]) -> Result<bool, Lost> {
        let written = if self.has_backlog() { 0 } else { zero_if_would_block(write(&self.fd, message))? };
        Ok(written > 0 && self.backlog.extend_from_slice(&message[written..]).is_ok())
    }

    /// Queues `message` for sending. The caller waits for the backlog to drain before it queues the next.
    pub fn enqueue(&mut self, message: &[u8]) -> Result<(), Lost> {
        self.backlog.extend_from_slice(message).ok();
        self.flush()
    }
}
