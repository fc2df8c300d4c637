//! CAN on a Linux network interface.

use std::io;
use std::os::fd::AsFd;

use flatbridge_models::Wire;
use rustix::io::Errno;
use socketcan::{CanFdSocket, Socket};

use super::{Driver, Health, Inbox, Lost, Waits};

pub struct SocketCan(CanFdSocket);

impl SocketCan {
    pub fn open(interface: &str) -> io::Result<Self> {
        let socket = CanFdSocket::open(interface).map_err(io::Error::other)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }
}

impl Driver for SocketCan {
    fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>) {
        waits.add(self.0.as_fd(), wants_input, false);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: &mut Health) -> Result<(), Lost> {
        let Some(inbox) = inbox else { return Ok(()) };
        let mut raw = [0; raw::FD_SIZE];
        while !inbox.frames.is_full() {
            match rustix::io::read(&self.0, &mut raw) {
                Ok(size) => inbox.frames.extend(raw::parse(&raw[..size])),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, health: &mut Health) -> Result<(), Lost> {
        let Wire::Can(frame) = wire else { return Ok(()) };
        match rustix::io::write(&self.0, &raw::format(frame)) {
            Err(Errno::AGAIN | Errno::NOBUFS) => health.dropped += 1,
            result => _ = result?,
        }
        Ok(())
    }
}

/// The kernel's `can_frame` and `canfd_frame`.
mod raw {
    use flatbridge_models::CanFrame;
    use libc::{CAN_EFF_FLAG, CAN_EFF_MASK, CAN_RTR_FLAG, CANFD_BRS};

    const CLASSIC_SIZE: usize = 16;
    pub const FD_SIZE: usize = 72;

    pub fn parse(raw: &[u8]) -> Option<CanFrame> {
        let &[a, b, c, d, length, flags, _, _, ref data @ ..] = raw else { return None };
        let (id, fd) = (u32::from_ne_bytes([a, b, c, d]), raw.len() == FD_SIZE);
        Some(CanFrame {
            id: id & CAN_EFF_MASK,
            extended: id & CAN_EFF_FLAG != 0,
            remote: id & CAN_RTR_FLAG != 0,
            fd,
            fast_data: fd && flags & CANFD_BRS as u8 != 0,
            data: data.get(..length.into())?.try_into().ok()?,
        })
    }

    pub fn format(frame: &CanFrame) -> heapless::Vec<u8, FD_SIZE> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let id = frame.id | flag(frame.extended, CAN_EFF_FLAG) | flag(frame.remote, CAN_RTR_FLAG);
        let lengths = [frame.data.len() as u8, flag(frame.fast_data, CANFD_BRS as u32) as u8, 0, 0];
        let bytes = id.to_ne_bytes().into_iter().chain(lengths).chain(frame.data.iter().copied());
        bytes.chain(std::iter::repeat(0)).take(if frame.fd { FD_SIZE } else { CLASSIC_SIZE }).collect()
    }
}
