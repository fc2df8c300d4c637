//! A virtual SPI or I2C bus: a socket of transfers.

use std::io;
use std::path::Path;
use std::time::Duration;

use flatbridge_engine::{BusReply, BusStatus, Framing, Piece, StretchPolicy};
use flatbridge_models::{Bus, BusKind, Time, Wire};
use rustix::io::Errno;

use super::MAX_BYTES;
use super::piecewise::Progress;
use super::protocol::{ANSWERED, CONTINUE, HEADER, HOLD, MALFORMED, RECOVER, STUCK, status_code};
use crate::ports::clients::Clients;
use crate::ports::stream::Stream;
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Units};

const PASSES_PER_ACCEPT: u8 = 32;

#[derive(Clone, Copy)]
struct Header {
    address: u8,
    flags: u8,
    to_write: usize,
    /// With [`RECOVER`], the number of clock pulses.
    to_read: usize,
}

impl Header {
    fn is_valid(self, known_flags: u8) -> bool {
        let is_valid_recovery = self.flags & RECOVER == 0 || (self.flags == RECOVER && self.to_write == 0);
        self.flags & !known_flags == 0 && is_valid_recovery && self.to_write + self.to_read <= MAX_BYTES
    }
}

type Reply = heapless::Vec<u8, { 3 + MAX_BYTES }>;

fn encode_reply(status: u8, read: &[u8]) -> Reply {
    [status].into_iter().chain((read.len() as u16).to_le_bytes()).chain(read.iter().copied()).collect()
}

#[derive(Default)]
struct Client {
    /// A request, and perhaps the start of those after it.
    input: heapless::Vec<u8, { HEADER + MAX_BYTES }>,
    /// The reply, while its transaction is still on the wire.
    reply: Option<(Time, Reply)>,
    holds_bus: bool,
    /// The request, while it waits for a unit's program.
    waiting: Option<Progress>,
}

impl Client {
    fn header(&self) -> Option<Header> {
        let &[address, flags, a, b, c, d] = self.input.first_chunk()?;
        let (to_write, to_read) = (u16::from_le_bytes([a, b]).into(), u16::from_le_bytes([c, d]).into());
        Some(Header { address, flags, to_write, to_read })
    }

    /// The header of its next request, once all of that has come.
    fn whole_request(&self) -> Option<Header> {
        self.header().filter(|header| self.input.len() >= HEADER + header.to_write)
    }

    fn is_free(&self, stream: &Stream) -> bool {
        self.reply.is_none() && !stream.has_backlog()
    }

    /// Returns whether anything came.
    fn read(&mut self, stream: &mut Stream) -> Result<bool, Lost> {
        if !self.is_free(stream) || self.whole_request().is_some() {
            return Ok(false);
        }
        let mut buffer = [0; HEADER + MAX_BYTES];
        let length = stream.read(&mut buffer[self.input.len()..])?;
        self.input.extend(buffer[self.input.len()..][..length].iter().copied());
        Ok(length > 0)
    }
}

/// The wires that the clients share.
struct SharedBus {
    bus: Bus,
    /// How long a controller waits for a stretched clock.
    timeout: Duration,
    /// The address at which a client holds the bus. The others' requests wait meanwhile.
    held_at: Option<u8>,
}

impl SharedBus {
    fn is_open_to(&self, client: &Client) -> bool {
        client.holds_bus || self.held_at.is_none()
    }

    fn wire_time(&self, bytes: usize) -> Duration {
        self.bus.wire_time(Wire::Bytes(&[0; MAX_BYTES + 2][..bytes]))
    }

    /// Carries out the client's request. Returns the reply, its wire time, and how long the clock was stretched,
    /// unless it must wait for a unit's program.
    fn serve(
        &mut self,
        client: &mut Client,
        header: Header,
        units: &mut dyn Units,
    ) -> Option<(Reply, Duration, Duration)> {
        let Header { address, flags, to_write, to_read } = header;
        if flags == RECOVER {
            (client.holds_bus, self.held_at) = (false, None);
            let status = if units.recover(to_read as u16) { ANSWERED } else { STUCK };
            return Some((encode_reply(status, &[]), self.wire_time(to_read.div_ceil(9)), Duration::ZERO));
        }
        // SPI reads by clocking out zeros, and receives a byte for each one sent.
        let is_spi = self.bus.kind == BusKind::Spi;
        let (clocked, mut read) = (to_write + to_read, [0; MAX_BYTES]);
        let read = &mut read[..if is_spi { clocked } else { to_read }];
        let mut written = [0; MAX_BYTES];
        written[..to_write].copy_from_slice(&client.input[HEADER..][..to_write]);
        let framing =
            Framing { resumes: client.holds_bus, continues: flags & CONTINUE != 0, holds: flags & HOLD != 0 };
        let stretch = StretchPolicy { timeout: self.timeout, is_delayed: units.is_real_time() };
        let piece = Piece {
            address: address.into(),
            written: &written[..if is_spi { clocked } else { to_write }],
            framing,
            stretch,
            served: None,
        };
        let BusReply { status, stretch } = if units.delegation(piece.address).is_none() {
            units.transfer(piece, read)
        } else {
            let mut progress = client.waiting.take().unwrap_or_default();
            let reply = match is_spi {
                true => progress.advance_spi(piece, units),
                false => progress.advance_i2c(piece, to_read, units),
            };
            let Some(reply) = reply else {
                if progress.has_begun() {
                    (client.holds_bus, self.held_at) = (true, Some(address));
                }
                client.waiting = Some(progress);
                return None;
            };
            read.copy_from_slice(&progress.read[..read.len()]);
            reply
        };

        client.holds_bus =
            framing.holds && (status == BusStatus::Done || (is_spi && status == BusStatus::NoAnswer));
        self.held_at = client.holds_bus.then_some(address);
        let addressing = match is_spi || framing.continues {
            true => 0,
            false => usize::from(to_write > 0 || to_read == 0) + usize::from(to_read > 0),
        };
        Some((encode_reply(status_code(status), read), self.wire_time(clocked + addressing), stretch))
    }

    /// Ends the transfer of a client that has gone.
    fn release(&mut self, units: &mut dyn Units) {
        if let Some(address) = self.held_at.take() {
            let framing = Framing { resumes: true, continues: true, holds: false };
            units.transfer(Piece { address: address.into(), framing, ..Piece::default() }, &mut []);
        }
    }
}

pub struct VirtualTarget {
    clients: Clients<Client>,
    shared: SharedBus,
    paced: bool,
    known_flags: u8,
    busy_until: Time,
    passes: u8,
}

impl VirtualTarget {
    pub fn create(path: &Path, bus: Bus, paced: bool) -> io::Result<Self> {
        let shared = SharedBus { bus, timeout: Duration::ZERO, held_at: None };
        let known_flags = HOLD | CONTINUE | if bus.kind == BusKind::I2c { RECOVER } else { 0 };
        Ok(Self {
            clients: Clients::listen(path)?,
            shared,
            paced,
            known_flags,
            busy_until: Time::ZERO,
            passes: 0,
        })
    }

    /// Sets how long an I2C client waits for a stretched clock.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.shared.timeout = timeout;
        self
    }

    /// For a port whose units take only whole transactions, as the tunnel to PCI cards does.
    pub fn refusing_holds(mut self) -> Self {
        self.known_flags = 0;
        self
    }

    fn has_holder(&self) -> bool {
        self.clients.connected.iter().any(|(_, client)| client.holds_bus)
    }
}

impl Driver for VirtualTarget {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.clients
            .register(|stream, client| client.is_free(stream) && client.whole_request().is_none(), poll_set);
        // Its socket will not announce a request that came in one read with the one before.
        let is_due = |client: &Client| {
            let is_malformed = client.header().is_some_and(|header| !header.is_valid(self.known_flags));
            let is_servable = client.waiting.is_none() && self.shared.is_open_to(client);
            is_malformed || (client.whole_request().is_some() && is_servable)
        };
        if self.clients.connected.iter().any(|(stream, client)| client.is_free(stream) && is_due(client)) {
            poll_set.mark_ready();
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.clients.connected.iter().filter_map(|(_, client)| Some(client.reply.as_ref()?.0)).min()
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        let mut has_input = false;
        self.clients.visit(health, |stream, client, _| {
            stream.flush()?;
            has_input |= client.read(stream)?;
            Ok(())
        });
        // Asking for a new client costs as much as a request does. One that waits keeps the port ready.
        self.passes = self.passes.wrapping_add(1);
        if !has_input || self.passes.is_multiple_of(PASSES_PER_ACCEPT) {
            self.clients.accept();
            health.clients = Some(self.clients.connected.len() as u32);
        }
        Ok(())
    }

    fn serve(&mut self, units: &mut dyn Units, now: Time, health: &mut Health) -> Result<(), Lost> {
        let is_real_time = units.is_real_time();
        // Nothing will wake us for a request that waited for the bus, so it is served as soon as that is free.
        loop {
            if !self.has_holder() {
                self.shared.release(units);
            }
            let was_held = self.shared.held_at.is_some();
            self.clients.visit(health, |stream, client, health| {
                let is_free = client.is_free(stream);
                if client.header().is_some_and(|header| is_free && !header.is_valid(self.known_flags)) {
                    // Nothing marks where the next request starts, so the connection must be closed.
                    health.errors += 1;
                    return stream.try_send(&[MALFORMED, 0, 0]).and(Err(Errno::PROTO));
                }
                if let Some(header) =
                    client.whole_request().filter(|_| is_free && self.shared.is_open_to(client))
                    && let Some((reply, wire_time, stretch)) = self.shared.serve(client, header, units)
                {
                    client.input.drain(..HEADER + header.to_write);
                    let busy = if self.paced { wire_time + stretch } else { stretch };
                    self.busy_until = if is_real_time { self.busy_until.max(now) + busy } else { now };
                    client.reply = Some((self.busy_until, reply));
                }
                let reply = client.reply.take_if(|reply| reply.0 <= now || !is_real_time);
                reply.map_or(Ok(()), |reply| stream.enqueue(&reply.1))
            });
            if self.has_holder() || !(was_held || self.shared.held_at.is_some()) {
                break;
            }
        }
        units.report_armed(true);
        Ok(())
    }
}
