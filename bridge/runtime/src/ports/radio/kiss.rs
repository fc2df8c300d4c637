//! KISS over TCP, as a software TNC serves it.

use std::io;
use std::net::{SocketAddr, TcpListener};

use flatbridge_models::protocols::air::MAX_PACKET_LEN;
use flatbridge_models::protocols::slip;
use flatbridge_models::{Frame, Time, Wire};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv, sockopt};

use crate::ports::clients::Clients;
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, READ_BUDGET};

/// The low half of a frame's first byte. The other commands set a TNC's timing. The high half is the TNC's port,
/// of which there is only number 0.
const DATA_FRAME: u8 = 0x00;

#[derive(Default)]
pub struct Parser(slip::Decoder);

impl Parser {
    /// Takes `bytes` up to the end of the first packet, and returns how many that is.
    pub fn feed(&mut self, bytes: &[u8], inbox: &mut Inbox, health: &mut Health) -> usize {
        for (place, &byte) in bytes.iter().enumerate() {
            self.0.feed(&[byte], |frame, damage| match (frame, damage) {
                ([command, ..], None) if command & 0x0F != DATA_FRAME => {}
                ([DATA_FRAME, packet @ ..], None) if packet.len() <= MAX_PACKET_LEN => {
                    inbox.bytes.extend_from_slice(packet).ok();
                }
                _ => health.errors += 1,
            });
            if inbox.has_traffic() {
                return place + 1;
            }
        }
        bytes.len()
    }
}

pub struct Tnc(Clients<Parser>);

impl Tnc {
    pub fn bind(listen: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        let listener = TcpListener::bind(listen)?;
        listener.set_nonblocking(true)?;
        // Each connection inherits this.
        sockopt::set_tcp_nodelay(&listener, true)?;
        let address = listener.local_addr()?;
        Ok((Self(Clients::on(listener)), address))
    }
}

impl Driver for Tnc {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.0.register(|_, _| wants_input, poll_set);
    }

    fn service(&mut self, mut inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        self.0.accept();
        self.0.visit(health, |stream, parser, health| {
            stream.flush()?;
            let Some(inbox) = inbox.as_deref_mut().filter(|inbox| !inbox.has_traffic()) else {
                return Ok(());
            };
            // What follows the first packet stays in the kernel, which then wakes the loop again.
            let mut buffer = [0; READ_BUDGET];
            let waiting = match recv(&stream.fd, &mut buffer[..], RecvFlags::PEEK) {
                Ok((0, _)) => return Err(Errno::NODEV),
                Ok((length, _)) => length,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
                Err(error) => return Err(error),
            };
            let taken = parser.feed(&buffer[..waiting], inbox, health);
            stream.read(&mut buffer[..taken]).map(drop)
        });
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, _: Time, health: &mut Health) -> Result<(), Lost> {
        health.unheard += u64::from(self.0.connected.is_empty());
        slip::encode(Frame::from(&[DATA_FRAME][..]).put(wire.payload()), &mut |escaped| {
            self.0.visit(health, |stream, _, health| {
                health.dropped += u64::from(!stream.try_send(escaped.payload())?);
                Ok(())
            });
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_packet_comes_whole_after_any_noise_and_in_any_split(
            noise in prop::collection::vec(any::<u8>(), 0..2000),
            piece in 1..300usize,
        ) {
            let stream = [&noise[..], &[0xC0, 0xC0, 0x00, 1, 0xDB, 0xDC, 0xDB, 0xDD, 0xC0, 0xC0, 0x01, 50, 0xC0]].concat();
            let (mut parser, mut inbox, mut last) = (Parser::default(), Inbox::default(), Vec::new());
            for mut bytes in stream.chunks(piece) {
                while !bytes.is_empty() {
                    bytes = &bytes[parser.feed(bytes, &mut inbox, &mut Health::default())..];
                    inbox.drain(|packet| last = packet.payload().to_vec());
                }
            }
            prop_assert_eq!(last, [1, 0xC0, 0xDB]);
        }
    }
}
