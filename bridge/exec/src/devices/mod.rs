//! Linux's drivers, as a program sees them. Each follows the kernel's own in what it refuses, and with which error.

mod buffers;
mod bus_socket;
mod can;
mod gpio;
mod i2c;
mod interfaces;
mod netlink;
mod serial;
mod smbus;
mod spi;

use rustix::io::{Errno, Result};

pub use buffers::{Envelope, give_option, room, scatter};
pub use can::Can;
pub use gpio::Gpio;
pub use i2c::I2c;
pub use interfaces::Interfaces;
pub use serial::Serial;
pub use spi::{BUFFER_SIZE as SPI_BUFFER_SIZE, Spi};

use crate::bench::Bench;
use crate::call::Call;
use crate::descriptors::Descriptors;
use crate::notes::unsupported;
use crate::syscalls::Syscall;
use crate::time::Clock;

pub struct Context<'a> {
    pub bench: &'a mut Bench,
    pub clock: &'a Clock,
    pub descriptors: &'a mut Descriptors,
}

/// The number of an ioctl request, and its parts.
#[derive(Clone, Copy)]
struct Request(u32);

impl Request {
    const WRITE: u32 = 1;
    const READ: u32 = 2;

    fn of(call: &Call) -> Self {
        Self(call.integer(1) as u32)
    }

    const fn number(direction: u32, group: u8, number: u8, size: usize) -> u32 {
        direction << 30 | (size as u32) << 16 | (group as u32) << 8 | number as u32
    }

    fn size(self) -> usize {
        (self.0 >> 16 & 0x3FFF) as usize
    }

    /// C libraries and Python ask every file whether it is a terminal, which is not worth a note.
    fn refuse<T>(self, device: &str, errno: Errno) -> Result<T> {
        match (self.0 >> 8) as u8 {
            b'T' => Err(errno),
            _ => unsupported(&format!("ioctl {:#x} on {device}", self.0), errno),
        }
    }
}

/// Fails a read or a write that the flags of `open` do not allow.
fn check_access(call: &Call, flags: i32) -> Result<()> {
    match (call.syscall, flags & libc::O_ACCMODE) {
        (Syscall::Receive(_), libc::O_WRONLY) | (Syscall::Send(_), libc::O_RDONLY) => Err(Errno::BADF),
        _ => Ok(()),
    }
}

/// Text as the kernel keeps it in a field of fixed size, with a zero at its end.
fn fixed_text<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| text.get(index).copied().filter(|_| index < N - 1).unwrap_or(0))
}

fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}
