//! The clients of the socket, and what each has yet to be told.

use std::io;
use std::os::unix::net::UnixListener;

use flatbridge_engine::{Drive, Engine, PortId};
use flatbridge_models::{SignalId, Signals, Time, Wire};

use super::{Appearance, Manifest, Notice, Request, VERSION, encode, split_message};
use crate::ports::{Listener, Owners, PollSet, Stream};

const MAX_CLIENTS: usize = 4;
/// The room for each client's CAN frames and serial bytes.
const TRAFFIC_ROOM: usize = 24 << 10;
/// Traffic leaves this much more free, so that an answer, an edge or a loss of power always fits.
const RESERVE: usize = 8 << 10;

/// The signals of a `flight-computer` unit.
#[derive(Clone, Copy)]
pub struct PowerSignals {
    pub running: SignalId,
    pub rebooting: SignalId,
    pub boots: SignalId,
    pub boot_seconds: f64,
}

#[derive(Default)]
struct Client {
    stream: Option<Stream>,
    input: heapless::Vec<u8, { Request::MAX_LEN }>,
    output: Vec<u8>,
    listens_to: Owners,
    takes_turns: bool,
    /// Whether it has been sent something that no request of its own has fetched.
    has_news: bool,
}

impl Client {
    /// A client with no room left has stopped reading, and is dropped rather than misled.
    fn tell(&mut self, notice: &Notice) {
        self.has_news = true;
        if self.stream.is_some() && !encode(notice, &mut self.output) {
            self.stream = None;
        }
    }

    fn flush(&mut self) {
        let Some(stream) = self.stream.as_mut().filter(|_| !self.output.is_empty()) else { return };
        match stream.write(&self.output) {
            Ok(written) => drop(self.output.drain(..written)),
            Err(_) => self.stream = None,
        }
    }
}

pub struct ExecServer {
    listener: Listener,
    manifest: Manifest,
    greeting: Vec<u8>,
    pub power_signals: Option<PowerSignals>,
    power: Option<(u32, f64)>,
    clients: [Client; MAX_CLIENTS],
}

impl ExecServer {
    pub fn new(
        listener: UnixListener,
        manifest: Manifest,
        power_signals: Option<PowerSignals>,
    ) -> io::Result<Self> {
        let size = postcard::experimental::serialized_size(&manifest).map_err(io::Error::other)?;
        let mut greeting = Vec::with_capacity(size + 16);
        encode(&VERSION, &mut greeting);
        encode(&manifest, &mut greeting);
        // All of it is locked into memory, and most benches show nothing.
        let room = greeting.len() + if manifest.devices.is_empty() { 64 } else { TRAFFIC_ROOM + RESERVE };
        let client = |_| Client { output: Vec::with_capacity(room), ..Client::default() };
        Ok(Self {
            listener: Listener::new(listener),
            clients: std::array::from_fn(client),
            power: power_signals.is_none().then_some((0, 0.0)),
            manifest,
            greeting,
            power_signals,
        })
    }

    pub fn register(&self, poll_set: &mut PollSet) {
        self.listener.register(true, poll_set);
        for client in &self.clients {
            if let Some(stream) = &client.stream {
                poll_set.add(&stream.fd, true, !client.output.is_empty());
            }
        }
    }

    /// Greets a new client. One past the limit is hung up on.
    pub fn accept(&mut self, engine: &Engine) {
        let Some(stream) = self.listener.accept() else { return };
        let Some(client) = self.clients.iter_mut().find(|client| client.stream.is_none()) else { return };
        *client =
            Client { stream: Some(stream), output: std::mem::take(&mut client.output), ..Client::default() };
        client.output.clear();
        client.output.extend(&self.greeting);
        client.tell(&Notice::Power(self.power));
        for device in &self.manifest.devices {
            if let Some(drive) = engine.driven(device.port) {
                client.tell(&Notice::Line(device.port, drive));
            }
        }
    }

    /// Reads from one client, and moves its next whole request to `request`.
    pub fn receive(&mut self, client: usize, request: &mut heapless::Vec<u8, { Request::MAX_LEN }>) -> bool {
        let Client { stream: slot, input, .. } = &mut self.clients[client];
        let Some(stream) = slot else { return false };
        if split_message(input).is_none() {
            let mut buffer = [0; Request::MAX_LEN];
            match stream.read(&mut buffer[input.len()..]) {
                Ok(length) if !input.is_full() => {
                    input.extend(buffer[input.len()..][..length].iter().copied())
                }
                _ => *slot = None,
            }
        }
        let Some((message, rest)) = split_message(input) else { return false };
        *request = message.iter().copied().collect();
        input.drain(..input.len() - rest.len());
        true
    }

    pub fn has_whole_request(&self, client: usize) -> bool {
        split_message(&self.clients[client].input).is_some()
    }

    pub fn client_numbers(&self) -> std::ops::Range<usize> {
        0..MAX_CLIENTS
    }

    pub fn hang_up(&mut self, client: usize) {
        self.clients[client].stream = None;
    }

    pub fn appearance(&self, port: PortId) -> Option<&Appearance> {
        self.manifest.devices.iter().find(|device| device.port == port).map(|device| &device.appearance)
    }

    pub fn listen(&mut self, client: usize, port: PortId, is_on: bool) {
        let ports = &mut self.clients[client].listens_to;
        if is_on { ports.insert(port.0) } else { ports.remove(port.0) }
    }

    pub fn take_turns(&mut self, client: usize) {
        self.clients[client].takes_turns = true;
    }

    pub fn wake(&mut self, client: usize) {
        self.clients[client].has_news = true;
    }

    pub fn answer(&mut self, client: usize, answer: &Notice) {
        self.clients[client].tell(answer);
        self.clients[client].has_news = false;
    }

    /// How many clients listen to a port.
    pub fn listeners(&self, port: PortId) -> u32 {
        self.clients.iter().filter(|it| it.stream.is_some() && it.listens_to.has(port.0)).count() as u32
    }

    /// Passes traffic to each client that listens, except its `sender`. Returns how many had no room for it.
    pub fn transmit(&mut self, port: PortId, wire: Wire, sender: Option<usize>) -> u64 {
        let notice = match wire {
            Wire::Bytes(bytes) => Notice::Bytes(port, bytes),
            Wire::Can(frame) => Notice::Can(port, frame.clone()),
        };
        let mut dropped = 0;
        for (number, client) in self.clients.iter_mut().enumerate() {
            if client.stream.is_none() || !client.listens_to.has(port.0) || sender == Some(number) {
                continue;
            }
            let is_full = |client: &Client| client.output.capacity() - client.output.len() < RESERVE;
            if is_full(client) {
                client.flush();
            }
            if is_full(client) { dropped += 1 } else { client.tell(&notice) }
        }
        dropped
    }

    pub fn drive(&mut self, port: PortId, drive: Drive) {
        if self.appearance(port).is_some() {
            self.tell_all(&Notice::Line(port, drive));
        }
    }

    /// Tells the clients if the flight computer has stopped or booted.
    pub fn watch_power(&mut self, signals: &Signals) {
        let Some(PowerSignals { running, boots, boot_seconds, .. }) = self.power_signals else { return };
        let power = (signals.get(running) != 0.0).then(|| (signals.get(boots) as u32, boot_seconds));
        if std::mem::replace(&mut self.power, power) != power {
            self.tell_all(&Notice::Power(power));
        }
    }

    pub fn jump(&mut self, from: Time, to: Time) {
        self.tell_all(&Notice::Jump(to.0.wrapping_sub(from.0) as i64));
    }

    fn tell_all(&mut self, notice: &Notice) {
        for client in &mut self.clients {
            client.tell(notice);
        }
    }

    pub fn is_in_lockstep(&self) -> bool {
        self.clients.iter().any(|client| client.takes_turns && client.stream.is_some())
    }

    /// Whether the client in lockstep has something to attend to.
    pub fn has_news(&self) -> bool {
        self.clients.iter().any(|client| client.has_news && client.takes_turns && client.stream.is_some())
    }

    /// Call this before the word `go`, which must not overtake any notice.
    pub fn begin_turn(&mut self) {
        self.flush();
        for client in &mut self.clients {
            client.has_news = false;
        }
    }

    pub fn flush(&mut self) {
        self.clients.iter_mut().for_each(Client::flush);
    }
}
