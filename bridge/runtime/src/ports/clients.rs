//! A listening socket, and the few clients on it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::stream::Stream;
use super::{Health, Lost, PollSet, Watched};
use crate::run_folder;

const MAX_CLIENTS: usize = 4;

pub struct Listener {
    socket: Watched<OwnedFd>,
    /// Whether `accept` failed. Out of descriptors the socket stays readable, and polling it would spin the loop.
    is_failing: bool,
}

impl Listener {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: Watched::new(socket.into()), is_failing: false }
    }

    pub fn register(&self, has_room: bool, poll_set: &mut PollSet) {
        poll_set.add(&self.socket, has_room && !self.is_failing, false);
        if self.is_failing {
            poll_set.retry();
        }
    }

    pub fn accept(&mut self) -> Option<Stream> {
        let accepted = accept_with(&self.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        self.is_failing = !matches!(accepted, Ok(_) | Err(Errno::AGAIN));
        accepted.ok().map(Stream::new)
    }
}

pub struct Clients<T> {
    listener: Listener,
    pub connected: heapless::Vec<(Stream, T), MAX_CLIENTS>,
}

impl<T: Default> Clients<T> {
    pub fn listen(path: &Path) -> io::Result<Self> {
        run_folder::listen(path).map(Self::on)
    }

    /// `socket` must be listening, and must not block.
    pub fn on(socket: impl Into<OwnedFd>) -> Self {
        Self { listener: Listener::new(socket), connected: heapless::Vec::new() }
    }

    /// Registers the listener and each client. A client over the limit waits in the kernel until another leaves.
    pub fn register(&self, wants_input: impl Fn(&Stream, &T) -> bool, poll_set: &mut PollSet) {
        self.listener.register(!self.connected.is_full(), poll_set);
        for (stream, state) in &self.connected {
            stream.register(wants_input(stream, state), poll_set);
        }
    }

    pub fn accept(&mut self) {
        if !self.connected.is_full()
            && let Some(stream) = self.listener.accept()
        {
            self.connected.push((stream, T::default())).ok();
        }
    }

    /// Calls `visit` for each client, and disconnects those for which it fails.
    pub fn visit(
        &mut self,
        health: &mut Health,
        mut visit: impl FnMut(&mut Stream, &mut T, &mut Health) -> Result<(), Lost>,
    ) {
        self.connected.retain_mut(|(stream, state)| visit(stream, state, health).is_ok());
        health.clients = Some(self.connected.len() as u32);
    }
}
