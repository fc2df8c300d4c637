//! A virtual SPI or I2C bus: a socket of transactions. docs/ports.md describes the protocol.

use std::io;
use std::path::Path;

use flatbridge_models::{Bus, BusKind, Time, Wire};
use rustix::io::Errno;

use super::MAX_BYTES;
use crate::ports::clients::Clients;
use crate::ports::stream::Stream;
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Units};

const HEADER: usize = 6;
pub const ANSWERED: u8 = 0;
const NO_ANSWER: u8 = 1;
const MALFORMED: u8 = 2;

/// A request as a client sends it.
pub fn encode_request(address: u8, written: &[u8], to_read: usize) -> Vec<u8> {
    [&[address, 0], &(written.len() as u16).to_le_bytes(), &(to_read as u16).to_le_bytes(), written].concat()
}

#[derive(Default)]
struct Client {
    request: heapless::Vec<u8, { HEADER + MAX_BYTES }>,
    /// The reply, while its transaction is still on the wire.
    reply: Option<(Time, heapless::Vec<u8, { 3 + MAX_BYTES }>)>,
}

impl Client {
    /// The address and the two lengths, once the header is in.
    fn header(&self) -> Option<(u8, usize, usize)> {
        let &[address, _, a, b, c, d] = self.request.first_chunk()?;
        Some((address, u16::from_le_bytes([a, b]).into(), u16::from_le_bytes([c, d]).into()))
    }

    fn missing(&self) -> usize {
        HEADER + self.header().map_or(0, |header| header.1) - self.request.len()
    }

    fn is_listening(&self, stream: &Stream) -> bool {
        self.reply.is_none() && !stream.has_backlog()
    }

    /// Reads no further than the end of one request, so that the next one stays in the socket and wakes us.
    fn read(&mut self, stream: &mut Stream, health: &mut Health) -> Result<(), Lost> {
        let mut buffer = [0; MAX_BYTES];
        while self.is_listening(stream) && self.missing() > 0 {
            let length = stream.read(&mut buffer[..self.missing()])?;
            self.request.extend(buffer[..length].iter().copied());
            if self
                .header()
                .is_some_and(|(_, written, to_read)| self.request[1] != 0 || written + to_read > MAX_BYTES)
            {
                // Nothing marks where the next request starts, so the connection must be closed.
                health.errors += 1;
                stream.try_send(&[MALFORMED, 0, 0])?;
                return Err(Errno::PROTO);
            }
            if length == 0 {
                break;
            }
        }
        Ok(())
    }
}

pub struct VirtualTarget {
    clients: Clients<Client>,
    bus: Bus,
    paced: bool,
    busy_until: Time,
}

impl VirtualTarget {
    pub fn create(path: &Path, bus: Bus, paced: bool) -> io::Result<Self> {
        Ok(Self { clients: Clients::listen(path)?, bus, paced, busy_until: Time::ZERO })
    }
}

impl Driver for VirtualTarget {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.clients.register(|stream, client| client.is_listening(stream), poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        self.clients.connected.iter().filter_map(|(_, client)| Some(client.reply.as_ref()?.0)).min()
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        self.clients.accept();
        self.clients.visit(health, |stream, client, health| {
            stream.flush().and_then(|()| client.read(stream, health))
        });
        Ok(())
    }

    fn serve(&mut self, units: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        let paced = self.paced && units.is_real_time();
        self.clients.visit(health, |stream, client, _| {
            if let Some((address, written, to_read)) = client.header().filter(|_| client.missing() == 0) {
                // SPI reads by clocking out zeros, and receives a byte for each one sent.
                let is_spi = self.bus.kind == BusKind::Spi;
                let (clocked, mut read) = (written + to_read, [0; MAX_BYTES]);
                let read = &mut read[..if is_spi { clocked } else { to_read }];
                client.request.resize(HEADER + if is_spi { clocked } else { written }, 0).ok();
                let status = if units.transact(address.into(), &client.request[HEADER..], read) {
                    ANSWERED
                } else {
                    NO_ANSWER
                };
                client.request.clear();

                let addressing = if is_spi {
                    0
                } else {
                    usize::from(written > 0 || to_read == 0) + usize::from(to_read > 0)
                };
                let wire_time = self.bus.wire_time(Wire::Bytes(&[0; MAX_BYTES + 2][..clocked + addressing]));
                self.busy_until = if paced { self.busy_until.max(now) + wire_time } else { now };
                let reply =
                    [status].into_iter().chain((read.len() as u16).to_le_bytes()).chain(read.iter().copied());
                client.reply = Some((self.busy_until, reply.collect()));
            }
            client
                .reply
                .take_if(|reply| reply.0 <= now || !paced)
                .map_or(Ok(()), |reply| stream.enqueue(&reply.1))
        });
        units.report_armed(true);
        Ok(())
    }
}
