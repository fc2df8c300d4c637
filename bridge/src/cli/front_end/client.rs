//! A blocking link to a front end, for commands that run no bench.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use flatbridge_link::{Channel, Damage, Deframer, End, FromFrontEnd, ToFrontEnd};
use flatbridge_runtime::front_end::FrontEndEvent;
use flatbridge_runtime::realtime::monotonic;
use tokio_serial::SerialPort;

use crate::control::front_end_news;

const PATIENCE: Duration = Duration::from_secs(3);

pub struct Client {
    port: Box<dyn SerialPort>,
    channel: Channel,
    deframer: Deframer,
    received: VecDeque<FromFrontEnd<'static>>,
}

fn trouble(event: FrontEndEvent) -> io::Error {
    io::Error::other(format!("it {}", front_end_news(event)))
}

/// Whether the firmware of this version answers at `device`. This drives no pin.
pub fn probe(device: &str) -> io::Result<()> {
    let mut client = Client::connect(device)?;
    client.channel.notify(&ToFrontEnd::Pong(0));
    client.receive().map(drop)
}

impl Client {
    fn connect(device: &str) -> io::Result<Self> {
        let port = tokio_serial::new(device, 115_200).timeout(PATIENCE).open().map_err(|error| {
            io::Error::other(format!(
                "it cannot be opened as a serial port ({error}); a Pico's is under /dev/serial/by-id"
            ))
        })?;
        let mut channel = Channel::new(End::Bridge);
        channel.begin((monotonic().0 >> 10) as u16);
        Ok(Self { port, channel, deframer: Deframer::EMPTY, received: VecDeque::new() })
    }

    pub fn open(device: &str) -> io::Result<Self> {
        let mut client = Self::connect(device)?;
        client.channel.notify(&ToFrontEnd::Open);
        Ok(client)
    }

    pub fn send(&mut self, message: &ToFrontEnd) -> io::Result<()> {
        self.channel.send(message).then_some(()).ok_or_else(|| trouble(FrontEndEvent::Silent))
    }

    /// The next message of an open session.
    pub fn next(&mut self) -> io::Result<FromFrontEnd<'static>> {
        match self.receive()? {
            FromFrontEnd::Closed(closure) => Err(trouble(FrontEndEvent::Closed(closure))),
            message => Ok(message),
        }
    }

    fn receive(&mut self) -> io::Result<FromFrontEnd<'static>> {
        let (mut buffer, began) = ([0; 512], Instant::now());
        loop {
            self.flush()?;
            if let Some(message) = self.received.pop_front() {
                return Ok(message);
            }
            let length = match self.port.read(&mut buffer) {
                Err(error) if error.kind() != io::ErrorKind::TimedOut => return Err(error),
                Ok(length) if began.elapsed() < PATIENCE => length,
                _ => return Err(trouble(FrontEndEvent::Silent)),
            };
            self.take(&buffer[..length])?;
        }
    }

    fn take(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(frame) = self.deframer.next(&mut bytes) {
            match frame {
                Ok(frame) if frame.sender == End::FrontEnd && frame.session == self.channel.session() => {
                    let message = self.channel.accept(&frame).then(|| frame.message()).flatten();
                    if let Some(FromFrontEnd::Ping(ping)) = message {
                        self.channel.notify(&ToFrontEnd::Pong(ping));
                    }
                    self.received.extend(message.and_then(FromFrontEnd::without_spi));
                }
                Ok(_) => {}
                Err(Damage::Spoiled) => self.channel.ask_again(),
                Err(Damage::Version(version)) => return Err(trouble(FrontEndEvent::OtherVersion(version))),
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut buffer = [0; 512];
        while let length @ 1.. = self.channel.take_output(&mut buffer) {
            self.port.write_all(&buffer[..length])?;
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.channel.notify(&ToFrontEnd::Close);
        self.flush().ok();
    }
}
