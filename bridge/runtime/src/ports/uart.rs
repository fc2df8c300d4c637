//! UART ports, on a tty or a pseudo-terminal.

use std::io;
use std::path::Path;
use std::time::Duration;

use flatbridge_models::{Bus, Parity, Time, Wire};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::termios::{self, OptionalActions, QueueSelector};
use tokio_serial::{SerialPortBuilder, StopBits};

use super::line_setting::{LineSetting, Mismatch, are_near};
use super::stream::Stream;
use super::{Driver, Health, Inbox, Lost, PollSet, Pty, READ_BUDGET};
use crate::sys;

const COUNTER_INTERVAL: Duration = Duration::from_millis(250);
/// How long after its wire time an echo may come: an adapter's latency timer, plus a margin.
const ECHO_TIMEOUT: Duration = Duration::from_millis(500);
/// How long after their wire time an adapter may still be sending bytes.
const DRAIN_MARGIN: Duration = Duration::from_millis(2);

pub fn serial_builder(device: &str, bus: &Bus) -> SerialPortBuilder {
    let parity = match bus.parity {
        Parity::Even => tokio_serial::Parity::Even,
        Parity::Odd => tokio_serial::Parity::Odd,
        _ => tokio_serial::Parity::None,
    };
    let stop_bits = if bus.stop_bits == 2 { StopBits::Two } else { StopBits::One };
    tokio_serial::new(device, bus.bit_rate).parity(parity).stop_bits(stop_bits)
}

/// Opens and configures a tty through tokio-serial. The real-time thread then uses the bare descriptor.
pub fn open_tty(device: &str, bus: &Bus) -> io::Result<Stream> {
    let fd = sys::take_descriptor(serial_builder(device, bus).open_native()?);
    rustix::fs::fcntl_setfl(&fd, OFlags::NONBLOCK)?;
    // A UART that cannot make a rate takes another with no error.
    let baud = termios::tcgetattr(&fd).map_or(bus.bit_rate, |settings| settings.output_speed());
    if !are_near(baud, bus.bit_rate) {
        return Err(io::Error::other(format!(
            "it cannot make {} baud, and runs at {baud}; choose another rate",
            bus.bit_rate
        )));
    }
    termios::tcflush(&fd, QueueSelector::IOFlush)?;
    // An FTDI adapter would otherwise sit on received bytes for 16 ms. Other ports ignore or refuse this.
    sys::request_low_latency(&fd).ok();
    Ok(Stream::on_terminal(fd))
}

pub struct VirtualUart {
    pty: Pty,
    setting: LineSetting,
    /// Whether a client at a wrong baud rate gets and gives what a wire would.
    garbles: bool,
    /// When output next has the client's setting looked at. Input always does.
    next_look: Time,
}

impl VirtualUart {
    pub fn create(link: &Path, bus: &Bus, garbles: bool) -> io::Result<Self> {
        let mut pty = Pty::create(link)?;
        pty.start_clients_at(bus.bit_rate, bus.stop_bits)?;
        let setting = LineSetting { baud: bus.bit_rate, stop_bits: bus.stop_bits };
        Ok(Self { pty, setting, garbles, next_look: Time::ZERO })
    }

    /// A client that has gone has had its setting put back, so what was last seen of it stands.
    fn look(&mut self, health: &mut Health) {
        if health.clients > Some(0) {
            health.mismatch = LineSetting::of(self.pty.descriptors()[0]).and_then(|it| self.compare(it));
        }
    }
}

impl Driver for VirtualUart {
    fn pty(&mut self) -> Option<&mut Pty> {
        Some(&mut self.pty)
    }

    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.pty.register(wants_input, poll_set);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        let mut buffer = [0; READ_BUDGET];
        let length = self.pty.exchange(Inbox::room(&inbox, &mut buffer), health)?;
        let Some(Inbox { bytes, .. }) = inbox.filter(|_| length > 0) else { return Ok(()) };
        self.look(health);
        let garbled = health.mismatch.and_then(|it| it.garble_input(&buffer[..length]));
        bytes.extend_from_slice(garbled.as_deref().unwrap_or(&buffer[..length])).ok();
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, now: Time, health: &mut Health) -> Result<(), Lost> {
        let Wire::Bytes(bytes) = wire else { return Ok(()) };
        if now >= self.next_look || self.garbles {
            self.look(health);
            self.next_look = now + COUNTER_INTERVAL;
        }
        let garbled = health.mismatch.and_then(|it| it.garble_output(bytes));
        self.pty.send(garbled.as_deref().unwrap_or(bytes), health)
    }

    fn set_baud(&mut self, baud: u32) -> Result<(), Lost> {
        self.setting.baud = baud;
        self.pty.start_later_clients_at(baud)
    }

    fn compare(&self, client: LineSetting) -> Option<Mismatch> {
        Mismatch::between(client, self.setting, self.garbles)
    }
}

pub struct RealUart {
    stream: Stream,
    bus: Bus,
    echo: Option<Echo>,
    /// The kernel's count of errors when it was last asked, and when to ask again. None if it keeps none.
    counted: Option<(u32, Time)>,
    /// When what has been written will have crossed the wire.
    sent_by: Time,
    /// A new rate, which waits for that. The kernel's own way to wait would block.
    next_baud: Option<(u32, Time)>,
}

impl RealUart {
    pub fn open(device: &str, bus: &Bus, rs485: bool, echo: bool) -> io::Result<Self> {
        let stream = open_tty(device, bus)?;
        if rs485 {
            sys::enable_rs485(&stream.fd, echo).map_err(|error| {
                io::Error::other(format!("its driver cannot switch an RS-485 transceiver ({error}); if the adapter does that itself, remove `rs485`"))
            })?;
        }
        let counted = sys::line_errors(&stream.fd).ok().map(|count| (count, Time::ZERO));
        Ok(Self {
            stream,
            bus: *bus,
            echo: echo.then(Echo::default),
            counted,
            sent_by: Time::ZERO,
            next_baud: None,
        })
    }

    fn change_baud(&mut self, baud: u32) -> Result<(), Lost> {
        let mut settings = termios::tcgetattr(&self.stream.fd)?;
        settings.set_speed(baud)?;
        termios::tcsetattr(&self.stream.fd, OptionalActions::Now, &settings)?;
        self.bus.bit_rate = baud;
        are_near(termios::tcgetattr(&self.stream.fd)?.output_speed(), baud).then_some(()).ok_or(Errno::RANGE)
    }
}

impl Driver for RealUart {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.stream.register(wants_input, poll_set);
    }

    fn deadline(&self) -> Option<Time> {
        self.counted.into_iter().chain(self.next_baud).map(|(_, due)| due).min()
    }

    fn set_baud(&mut self, baud: u32) -> Result<(), Lost> {
        self.next_baud = Some((baud, self.sent_by + DRAIN_MARGIN));
        Ok(())
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, now: Time, health: &mut Health) -> Result<(), Lost> {
        self.stream.flush()?;
        if let Some((baud, _)) = self.next_baud.take_if(|(_, due)| *due <= now) {
            self.change_baud(baud)?;
        }
        let mut buffer = [0; READ_BUDGET];
        let length = self.stream.read(Inbox::room(&inbox, &mut buffer))?;
        if let Some(inbox) = inbox {
            let is_not_echo =
                |byte: &u8| !self.echo.as_mut().is_some_and(|echo| echo.explains(*byte, now, health));
            inbox.bytes.extend(buffer[..length].iter().copied().filter(is_not_echo));
        }
        if let Some((before, _)) = self.counted.filter(|counted| counted.1 <= now) {
            let count = sys::line_errors(&self.stream.fd).unwrap_or(before);
            health.errors += u64::from(count.wrapping_sub(before));
            self.counted = Some((count, now + COUNTER_INTERVAL));
        }
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, now: Time, health: &mut Health) -> Result<(), Lost> {
        let Wire::Bytes(bytes) = wire else { return Ok(()) };
        if !self.stream.try_send(bytes)? {
            health.dropped += 1;
            return Ok(());
        }
        self.sent_by = self.sent_by.max(now) + self.bus.wire_time(wire);
        if let Some(echo) = &mut self.echo {
            echo.expect(bytes, now, self.bus.wire_time(wire));
        }
        Ok(())
    }
}

impl Drop for RealUart {
    fn drop(&mut self) {
        // Closing would otherwise wait up to 30 s for a backed-up line to drain.
        termios::tcflush(&self.stream.fd, QueueSelector::OFlush).ok();
    }
}

/// Echo cancellation for a two-wire bus: the bytes that were sent and have yet to come back.
#[derive(Default)]
struct Echo {
    expected: heapless::Deque<u8, 8192>,
    sent_by: Time,
}

impl Echo {
    fn expect(&mut self, bytes: &[u8], now: Time, wire_time: Duration) {
        if now > self.sent_by + ECHO_TIMEOUT {
            self.expected.clear();
        }
        for &byte in bytes.iter() {
            self.expected.push_back(byte).unwrap_or_default();
        }
        self.sent_by = self.sent_by.max(now) + wire_time;
    }

    /// Whether `byte` is the expected echo. Any other byte means a collision, or that the echo never came.
    fn explains(&mut self, byte: u8, now: Time, health: &mut Health) -> bool {
        let Some(expected) = self.expected.pop_front() else { return false };
        let is_echo = expected == byte && now <= self.sent_by + ECHO_TIMEOUT;
        if !is_echo {
            self.expected.clear();
            health.errors += 1;
        }
        is_echo
    }
}
