//! Drivers: what stands between a port of the engine and a descriptor.
//!
//! Opening happens off the real-time thread. After that no method blocks or allocates.

mod pty;
mod slcan;
mod socket_can;
mod stream;
mod uart;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use flatbridge_models::{BusKind, CanFrame, Wire};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

pub use pty::Pty;
pub use stream::ByteLine;
pub use uart::serial_builder;

use crate::config::{Backing, PortConfig};

/// The most bytes that one pass reads from one port.
const READ_BUDGET: usize = 256;
/// The most frames that one pass reads from one port; as many as [`READ_BUDGET`] bytes of slcan can hold.
const FRAME_BUDGET: usize = 48;
const MOST_DESCRIPTORS: usize = 512;

/// An error that ends a driver. The port is then opened again by its name.
pub type Lost = Errno;

pub trait Driver: Send {
    /// Lists the descriptors to wait on.
    fn waits<'a>(&'a self, wants_input: bool, waits: &mut Waits<'a>);

    /// Called when one of them is ready: moves pending output, and reads once if `inbox` is given.
    fn service(&mut self, inbox: Option<&mut Inbox>, health: &mut Health) -> Result<(), Lost>;

    /// Sends `wire`, or queues it, or drops it and counts that.
    fn transmit(&mut self, wire: Wire, health: &mut Health) -> Result<(), Lost>;
}

#[derive(Default)]
pub struct Waits<'a>(pub heapless::Vec<PollFd<'a>, MOST_DESCRIPTORS>);

impl<'a> Waits<'a> {
    pub fn add(&mut self, fd: BorrowedFd<'a>, readable: bool, writable: bool) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, readable);
        flags.set(PollFlags::OUT, writable);
        // Even with no flags a hang-up would wake the loop, which could then not read to learn of it.
        if !flags.is_empty() {
            self.0.push(PollFd::from_borrowed_fd(fd, flags)).ok();
        }
    }
}

/// What one read of a port brought.
#[derive(Default)]
pub struct Inbox {
    bytes: heapless::Vec<u8, READ_BUDGET>,
    frames: heapless::Vec<CanFrame, FRAME_BUDGET>,
}

impl Inbox {
    pub fn drain(&mut self, mut take: impl FnMut(Wire)) {
        if !self.bytes.is_empty() {
            take(Wire::Bytes(&self.bytes));
        }
        self.frames.iter().for_each(|frame| take(Wire::Can(frame)));
        self.bytes.clear();
        self.frames.clear();
    }
}

/// How a port is doing below the engine. It outlives the driver, which is replaced after a loss.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub is_lost: bool,
    pub losses: u64,
    /// For a virtual port: how many have it open.
    pub clients: u32,
    /// Output that nobody was there to hear.
    pub unheard: u64,
    /// Output that the other side did not take in time.
    pub dropped: u64,
    /// Errors of the line or its adapter.
    pub errors: u64,
}

/// Opens a port. A virtual one appears in `folder` under the port's name.
pub fn open(config: &PortConfig, folder: &Path) -> io::Result<Box<dyn Driver>> {
    let path = folder.join(&config.name);
    Ok(match (config.bus.kind, &config.backing) {
        (BusKind::Can, Backing::Virtual { .. }) => Box::new(slcan::VirtualAdapter::new(Pty::create(&path)?)),
        (BusKind::Can, Backing::Device(interface)) => Box::new(socket_can::SocketCan::open(interface)?),
        (_, Backing::Virtual { .. }) => Box::new(uart::Uart(Pty::create(&path)?)),
        (_, Backing::Device(device)) => Box::new(uart::Uart(uart::open_tty(device, &config.bus)?)),
    })
}
