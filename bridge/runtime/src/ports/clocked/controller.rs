//! The bridge as the controller of an SPI or I2C bus. Every call blocks, so none is made in real time.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use embedded_hal::i2c::{I2c, Operation};
use embedded_hal::spi::SpiDevice;
use linux_embedded_hal::i2cdev::linux::LinuxI2CError;
use linux_embedded_hal::{I2CError, I2cdev, SpidevDevice};
use rustix::io::Errno;

use super::open_spidev;
use super::protocol::{ANSWERED, describe_bus_error, encode_request};
use crate::ports::{Options, PortConfig};
use crate::run_folder;

const SOCKET_TIMEOUT: Duration = Duration::from_secs(20);

pub enum Controller {
    Spi(SpidevDevice),
    I2c(I2cdev),
    /// A virtual bus, of this bench or another.
    Socket(UnixStream),
}

impl Controller {
    /// Opens the port at `path`, which is its device or else its socket in the run folder.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn open(config: &PortConfig, path: &Path) -> io::Result<Self> {
        if path.metadata()?.file_type().is_socket() {
            let socket = run_folder::connect_socket(path)?;
            socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
            return Ok(Self::Socket(socket));
        }
        match config.options {
            Options::SpiController { mode } => {
                Ok(Self::Spi(SpidevDevice(open_spidev(&path.to_string_lossy(), &config.bus, mode)?)))
            }
            Options::I2cController => Ok(Self::I2c(I2cdev::new(path).map_err(io::Error::from)?)),
            Options::Uart { .. }
            | Options::Can { .. }
            | Options::SpiTarget(_)
            | Options::I2cTarget { .. }
            | Options::Gpio(_)
            | Options::Tachometer { .. }
            | Options::Radio(_)
            | Options::Pci(_) => Err(io::Error::other("the flight computer is the controller there")),
        }
    }

    /// Writes and then reads. On SPI the result has a byte for each one clocked. `None` if no target acknowledges.
    pub fn transfer(&mut self, address: u8, written: &[u8], to_read: usize) -> io::Result<Option<Vec<u8>>> {
        let mut read = vec![0; to_read];
        match self {
            Self::Spi(device) => {
                read.splice(..0, written.iter().copied());
                device.transfer_in_place(&mut read).map_err(io::Error::other)?;
            }
            Self::I2c(bus) => {
                let write = (!written.is_empty() || to_read == 0).then_some(Operation::Write(written));
                let mut steps: Vec<_> =
                    write.into_iter().chain((to_read > 0).then_some(Operation::Read(&mut read))).collect();
                let errno_of = |error: I2CError| match error.inner() {
                    LinuxI2CError::Errno(errno) => Errno::from_raw_os_error(*errno),
                    LinuxI2CError::Io(error) => Errno::from_io_error(error).unwrap_or(Errno::IO),
                };
                let result = match bus.transaction(address, &mut steps).map_err(errno_of) {
                    // Some adapters cannot send an address alone, so the probe reads a byte.
                    Err(Errno::OPNOTSUPP) if written.is_empty() && to_read == 0 => {
                        bus.transaction(address, &mut [Operation::Read(&mut [0])]).map_err(errno_of)
                    }
                    result => result,
                };
                match result {
                    // Linux's rule is ENXIO, but the drivers of the Pi and the BeagleBone give EREMOTEIO.
                    Err(Errno::NXIO | Errno::NODEV | Errno::REMOTEIO) => return Ok(None),
                    result => result?,
                }
            }
            Self::Socket(socket) => {
                let mut head = [0; 3];
                socket.write_all(&encode_request(address, 0, written, to_read))?;
                socket.read_exact(&mut head)?;
                read.resize(u16::from_le_bytes([head[1], head[2]]).into(), 0);
                socket.read_exact(&mut read)?;
                if let Some(error) = describe_bus_error(head[0]) {
                    return Err(io::Error::other(error));
                }
                return Ok((head[0] == ANSWERED).then_some(read));
            }
        }
        Ok(Some(read))
    }
}
