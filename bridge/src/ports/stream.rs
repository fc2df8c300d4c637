//! A non-blocking byte stream that never tears a message.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use flatbridge_models::Frame;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, read, write};

use super::{Lost, Waits};

/// A frame with every byte escaped.
const LONGEST_MESSAGE: usize = 2 * Frame::CAPACITY + 2;

/// It holds back no more than the rest of one message. Anything further would be stale by the time that it
/// was read, and would outlive the reader's own flush.
pub struct Stream {
    pub fd: OwnedFd,
    backlog: heapless::Vec<u8, LONGEST_MESSAGE>,
    /// For a terminal: readable each time that input has come.
    ///
    /// Linux hands input to a terminal from a worker thread of ordinary priority, and polling an empty terminal
    /// waits for that thread. On a busy machine this would cost a tick milliseconds.
    arrivals: Option<OwnedFd>,
    /// Whether the last read filled its buffer. What it left behind is no new arrival.
    may_have_more: bool,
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
        Self { fd, backlog: heapless::Vec::new(), arrivals: None, may_have_more: false }
    }

    pub fn on_terminal(fd: OwnedFd) -> Result<Self, Errno> {
        let arrivals = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&arrivals, &fd, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { arrivals: Some(arrivals), ..Self::new(fd) })
    }

    pub fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>) {
        let arrivals = self.arrivals.as_ref().filter(|_| !self.may_have_more && !waits.is_thorough);
        arrivals.into_iter().for_each(|arrivals| waits.add(arrivals.as_fd(), wants_input, false));
        waits.add(self.fd.as_fd(), wants_input && arrivals.is_none(), self.has_backlog());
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

    /// Reads into `buffer`, which may be empty, and returns how much.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Lost> {
        if buffer.is_empty() {
            return Ok(0);
        }
        if let Some(arrivals) = &self.arrivals {
            epoll::wait(arrivals, &mut [MaybeUninit::uninit(); 1], Some(&Timespec::default())).ok();
        }
        let length = match read(&self.fd, &mut *buffer) {
            Ok(0) => return Err(Errno::NODEV),
            result => patiently(result)?,
        };
        self.may_have_more = length == buffer.len();
        Ok(length)
    }

    /// Sends all of `message`, or returns false and sends none.
    pub fn offer(&mut self, message: &[u8]) -> Result<bool, Lost> {
        let written = if self.has_backlog() { 0 } else { patiently(write(&self.fd, message))? };
        Ok(written > 0 && self.backlog.extend_from_slice(&message[written..]).is_ok())
    }

    /// Sends `message` however long that takes. The caller waits for the backlog to go before the next.
    pub fn insist(&mut self, message: &[u8]) -> Result<(), Lost> {
        self.backlog.extend_from_slice(message).ok();
        self.flush()
    }
}
