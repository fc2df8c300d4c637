//! The controller's end of a virtual SPI or I2C port.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use flatbridge_runtime::ports::MAX_TRANSFER_BYTES;
use flatbridge_runtime::ports::transfer_protocol::encode_request;
use flatbridge_runtime::run_folder::{PORTS, connect_socket};
use rustix::io::{Errno, Result};

use crate::bench::{Bench, receive_soon};
use crate::notes::note;

/// Another client of the port may hold the bus, and all of the program waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

const REPLY_HEADER: usize = 3;

pub struct BusSocket {
    pub port_name: String,
    stream: Option<UnixStream>,
}

impl BusSocket {
    pub fn new(port_name: &str) -> Self {
        Self { port_name: port_name.into(), stream: None }
    }

    /// Returns the status of one request, and the bytes read.
    pub fn request(
        &mut self,
        bench: &mut Bench,
        address: u8,
        flags: u8,
        written: &[u8],
        to_read: usize,
    ) -> Result<(u8, Vec<u8>)> {
        bench.may_be_behind = true;
        self.exchange(bench, &encode_request(address, flags, written, to_read)).map_err(|error| {
            self.stream = None;
            if error.kind() != io::ErrorKind::WouldBlock {
                return Errno::NODEV;
            }
            note(&format!(
                "port `{}` did not answer; another client holds its bus, or it has four",
                self.port_name
            ));
            Errno::TIMEDOUT
        })
    }

    fn exchange(&mut self, bench: &Bench, request: &[u8]) -> io::Result<(u8, Vec<u8>)> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            unconnected => {
                let stream = connect_socket(&bench.folder.join(PORTS).join(&self.port_name))?;
                stream.set_read_timeout(Some(PATIENCE))?;
                unconnected.insert(stream)
            }
        };
        stream.write_all(request)?;
        let (mut reply, mut length) = ([0; REPLY_HEADER + MAX_TRANSFER_BYTES], 0);
        while length < REPLY_HEADER + usize::from(u16::from_le_bytes([reply[1], reply[2]])) {
            length += match receive_soon(stream, &mut reply[length..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(Errno::INTR) => 0,
                result => result?,
            };
        }
        Ok((reply[0], reply[REPLY_HEADER..length].into()))
    }
}
