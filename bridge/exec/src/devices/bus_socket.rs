//! The controller's end of a virtual SPI or I2C port.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use flatbridge_runtime::ports::transfer_protocol::encode_request;
use flatbridge_runtime::run_folder::{PORTS, connect_socket};
use rustix::io::{Errno, Result};

use crate::bench::Bench;
use crate::notes::note;

/// Another client of the port may hold the bus, and all of the program waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct BusSocket {
    pub port_name: String,
    stream: Option<BufReader<UnixStream>>,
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
            if error.kind() == io::ErrorKind::WouldBlock {
                note(&format!(
                    "port `{}` did not answer; another of its clients may be holding the bus",
                    self.port_name
                ));
                return Errno::TIMEDOUT;
            }
            if bench.ask(&flatbridge_runtime::exec::Request::Sync).is_ok() {
                note(&format!("port `{}` has hung up; it serves four clients at most", self.port_name));
            }
            Errno::BUSY
        })
    }

    fn exchange(&mut self, bench: &Bench, request: &[u8]) -> io::Result<(u8, Vec<u8>)> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            unconnected => {
                let stream = connect_socket(&bench.folder.join(PORTS).join(&self.port_name))?;
                stream.set_read_timeout(Some(PATIENCE))?;
                unconnected.insert(BufReader::new(stream))
            }
        };
        stream.get_mut().write_all(request)?;
        let mut header = [0; 3];
        stream.read_exact(&mut header)?;
        let mut read = vec![0; u16::from_le_bytes([header[1], header[2]]).into()];
        stream.read_exact(&mut read).map(|()| (header[0], read))
    }
}
