//! A virtual PCI port. Each client of its socket gets a page of shared memory for the request and the reply, and the
//! socket carries the notifications both ways.
//!
//! The page is sealed and on no disk, so no client can take it away and no write to it can wait.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use flatbridge_models::Time;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::{pread, pwrite};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::tunnel::{FRAME, Tunnel};
use crate::ports::clients::Clients;
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Stream, Units};

const PAGE: u64 = 4096;
const REPLY_AT: u64 = 128;

#[derive(Default)]
struct Client {
    memory: Option<OwnedFd>,
    tunnel: Tunnel,
    has_request: bool,
    /// Whether the client has been told that a card asks for service.
    knows_of_interrupt: bool,
}

pub struct SharedMemory(Clients<Client>);

impl SharedMemory {
    pub fn create(path: &Path) -> io::Result<Self> {
        Clients::listen(path).map(Self)
    }
}

fn send_memory_fd(stream: &Stream) -> Result<OwnedFd, Lost> {
    let memory = memfd_create(c"flatbridge-pci", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&memory, PAGE)?;
    fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    let (mut space, rights) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [memory.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    sendmsg(&stream.fd, &[IoSlice::new(b"M")], &mut control, SendFlags::NOSIGNAL)?;
    Ok(memory)
}

impl Driver for SharedMemory {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.0.register(|_, _| true, poll_set);
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        self.0.accept();
        self.0.visit(health, |stream, client, _| {
            if client.memory.is_none() {
                client.memory = Some(send_memory_fd(stream)?);
            }
            client.has_request |= stream.read(&mut [0; 64])? > 0;
            Ok(())
        });
        Ok(())
    }

    fn serve(&mut self, cards: &mut dyn Units, _: Time, health: &mut Health) -> Result<(), Lost> {
        self.0.visit(health, |stream, client, health| {
            let requested = client.memory.as_ref().filter(|_| std::mem::take(&mut client.has_request));
            if let Some(memory) = requested {
                let mut request = [0; FRAME];
                pread(memory, &mut request, 0)?;
                client.tunnel.take(&request, cards);
                health.errors += std::mem::take(&mut client.tunnel.corrupt_requests);
                pwrite(memory, &client.tunnel.reply, REPLY_AT)?;
                stream.try_send(b"R")?;
            }
            let is_asked = cards.requests() != [0; 2];
            if !std::mem::replace(&mut client.knows_of_interrupt, is_asked) && is_asked && requested.is_none()
            {
                stream.try_send(b"I")?;
            }
            Ok(())
        });
        cards.report_armed(true);
        Ok(())
    }
}
