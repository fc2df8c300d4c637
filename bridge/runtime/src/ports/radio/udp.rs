//! A packet in each UDP datagram.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use flatbridge_models::protocols::air::MAX_PACKET_LEN;
use flatbridge_models::{Time, Wire};

use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Watched};

pub struct Datagrams {
    socket: Watched<UdpSocket>,
    /// Where the downlink goes.
    ground: Option<SocketAddr>,
    /// Whether the bench file has named `ground`. If not, it is whoever sent last.
    is_fixed: bool,
}

impl Datagrams {
    pub fn bind(listen: SocketAddr, peer: Option<SocketAddr>) -> io::Result<(Self, SocketAddr)> {
        let socket = UdpSocket::bind(listen)?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        Ok((Self { socket: Watched::new(socket), ground: peer, is_fixed: peer.is_some() }, address))
    }

    fn read(&mut self, inbox: &mut Inbox, health: &mut Health) {
        let mut buffer = [0; MAX_PACKET_LEN + 1];
        let Ok((length, sender)) = self.socket.recv_from(&mut buffer) else { return };
        // Only the host is compared, since ground systems send commands from another socket than they listen on.
        let is_stranger = self.is_fixed && self.ground.is_some_and(|ground| ground.ip() != sender.ip());
        if is_stranger || length > MAX_PACKET_LEN {
            health.errors += 1;
            return;
        }
        if !self.is_fixed {
            self.ground = Some(sender);
        }
        inbox.bytes.extend_from_slice(&buffer[..length]).ok();
    }
}

impl Driver for Datagrams {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        poll_set.add(&self.socket, wants_input, false);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        if let Some(inbox) = inbox {
            self.read(inbox, health);
        }
        health.clients = Some(self.ground.is_some().into());
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, _: Time, health: &mut Health) -> Result<(), Lost> {
        match self.ground {
            Some(ground) => health.dropped += u64::from(self.socket.send_to(wire.payload(), ground).is_err()),
            None => health.unheard += 1,
        }
        Ok(())
    }
}
