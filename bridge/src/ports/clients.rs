//! A Unix socket in the run folder, and the few clients on it.

use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::net::{SocketFlags, accept_with};

use super::stream::Stream;
use super::{Health, Lost, Waits, Watched};
use crate::run_folder;

const MOST_CLIENTS: usize = 4;

pub struct Clients<T> {
    listener: Watched<UnixListener>,
    pub connected: heapless::Vec<(Stream, T), MOST_CLIENTS>,
}

impl<T: Default> Clients<T> {
    pub fn listen(path: &Path) -> io::Result<Self> {
        Ok(Self { listener: Watched::new(run_folder::listen(path)?), connected: heapless::Vec::new() })
    }

    /// One client too many waits in the kernel until another has left.
    pub fn waits(&self, wants_input: impl Fn(&Stream, &T) -> bool, waits: &mut Waits) {
        waits.add(&self.listener, !self.connected.is_full(), false);
        self.connected.iter().for_each(|(stream, state)| stream.waits(wants_input(stream, state), waits));
    }

    pub fn accept(&mut self) {
        if !self.connected.is_full()
            && let Ok(fd) = accept_with(&self.listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)
        {
            self.connected.push((Stream::new(fd), T::default())).ok();
        }
    }

    /// Visits each client, and hangs up on those for which that fails.
    pub fn visit(
        &mut self,
        health: &mut Health,
        mut visit: impl FnMut(&mut Stream, &mut T, &mut Health) -> Result<(), Lost>,
    ) {
        self.connected.retain_mut(|(stream, state)| visit(stream, state, health).is_ok());
        health.clients = Some(self.connected.len() as u32);
    }
}
