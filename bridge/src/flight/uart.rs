//! A serial port whose timeout goes by the flight computer's [`Clock`].

use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio_serial::{ClearBuffer, SerialPort};

use super::clock::Clock;
use super::{REPLY_TIMEOUT, garbled, is_transient};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A limit on what `read_until` takes, far above the length of any reply.
const MAX_LINE_LEN: usize = 1024;

pub struct Uart {
    port: Box<dyn SerialPort>,
    clock: Rc<Clock>,
}

impl Uart {
    pub fn open(path: &Path, baud: u32, clock: Rc<Clock>) -> io::Result<Self> {
        let port = tokio_serial::new(path.to_string_lossy(), baud).timeout(REPLY_TIMEOUT).open();
        let port =
            port.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
        Ok(Self { port, clock })
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.port.write_all(bytes).map_err(explain)
    }

    pub fn waiting(&self) -> io::Result<usize> {
        Ok(self.port.bytes_to_read().map_err(explain)? as usize)
    }

    pub fn discard_input(&mut self) -> io::Result<()> {
        self.port.clear(ClearBuffer::Input).map_err(explain)
    }

    /// Reads up to `end`, which is left out.
    pub fn read_until(&mut self, end: u8) -> io::Result<Vec<u8>> {
        let (mut bytes, mut byte) = (Vec::new(), [0]);
        while bytes.len() < MAX_LINE_LEN {
            self.read_exact(&mut byte)?;
            if byte[0] == end {
                return Ok(bytes);
            }
            bytes.push(byte[0]);
        }
        Err(garbled())
    }

    /// Ends turns until input has come. The first wait is zero: it only lets the bench answer what was just written.
    fn await_input(&self) -> io::Result<()> {
        let polls = (REPLY_TIMEOUT.as_millis() / POLL_INTERVAL.as_millis()) as usize;
        let mut waits = [Duration::ZERO].into_iter().chain(std::iter::repeat_n(POLL_INTERVAL, polls));
        while self.waiting()? == 0 {
            self.clock.wait(waits.next().ok_or(io::ErrorKind::TimedOut)?)?;
        }
        Ok(())
    }
}

impl Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Clock::Lockstep(_) = *self.clock {
            self.await_input()?;
        }
        loop {
            match self.port.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut && self.clock.is_bench_paused() => {}
                outcome => return outcome.map_err(explain),
            }
        }
    }
}

/// Rewords a permanent error: a virtual port has one only when the bench has closed its end.
fn explain(error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    if is_transient(&error) { error } else { io::Error::other("the bench has stopped") }
}
