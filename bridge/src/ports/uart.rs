//! UART ports, on a tty or a pseudo-terminal.

use std::io;

use flatbridge_models::{Bus, Parity, Wire};
use rustix::fs::OFlags;
use rustix::termios::{self, QueueSelector};
use tokio_serial::{SerialPortBuilder, StopBits};

use super::stream::{ByteLine, Stream};
use super::{Driver, Health, Inbox, Lost, READ_BUDGET, Waits};
use crate::sys;

pub fn serial_builder(device: &str, bus: &Bus) -> SerialPortBuilder {
    let parity = match bus.parity {
        Parity::Even => tokio_serial::Parity::Even,
        Parity::Odd => tokio_serial::Parity::Odd,
        _ => tokio_serial::Parity::None,
    };
    let stop_bits = if bus.stop_bits == 2 { StopBits::Two } else { StopBits::One };
    tokio_serial::new(device, bus.bit_rate).parity(parity).stop_bits(stop_bits)
}

/// The library opens and configures the port. The real-time thread then uses the bare descriptor.
pub fn open_tty(device: &str, bus: &Bus) -> io::Result<Stream> {
    let fd = sys::take_descriptor(serial_builder(device, bus).open_native()?);
    rustix::fs::fcntl_setfl(&fd, OFlags::NONBLOCK)?;
    termios::tcflush(&fd, QueueSelector::IOFlush)?;
    Ok(Stream::new(fd))
}

pub struct Uart<L>(pub L);

impl<L: ByteLine> Driver for Uart<L> {
    fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>) {
        self.0.waits(wants_input, waits);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, health: &mut Health) -> Result<(), Lost> {
        let Some(inbox) = inbox else { return self.0.exchange(&mut [], health).map(drop) };
        let mut buffer = [0; READ_BUDGET];
        let length = self.0.exchange(&mut buffer, health)?;
        inbox.bytes.extend_from_slice(&buffer[..length]).ok();
        Ok(())
    }

    fn transmit(&mut self, wire: Wire, health: &mut Health) -> Result<(), Lost> {
        match wire {
            Wire::Bytes(bytes) => self.0.send(bytes, health),
            Wire::Can(_) => Ok(()),
        }
    }
}
