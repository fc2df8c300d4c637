//! A pseudo-terminal that clients may open, close, or leave unread.
//!
//! We keep the client's end open ourselves, so the line never hangs up and we can always clean up after a
//! client. That hides who else has it open, so inotify counts them.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Gid, Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, ControlModes, OptionalActions, QueueSelector, Termios};

use super::stream::{MAX_MESSAGE_LEN, Stream};
use super::{Health, Lost, PollSet, Watched};
use crate::sys::RawMode;

pub struct Pty {
    stream: Stream,
    client_end: OwnedFd,
    raw_mode: RawMode,
    /// The same with a line's rate and stop bits, if it stands for a line.
    line: Option<Termios>,
    open_events: Watched<OwnedFd>,
    own_watch: i32,
    link: PathBuf,
    clients: u32,
    /// Goes up each time that a client opens the terminal while no other has it open.
    visits: u64,
    delivery: Delivery,
    batch: Batch,
}

/// Messages that are to reach the client in one write.
#[derive(Default)]
struct Batch {
    is_open: bool,
    bytes: heapless::Vec<u8, MAX_MESSAGE_LEN>,
    messages: u64,
}

/// The kernel passes a write on to the client a moment later. Lockstep must know when that has happened.
#[derive(Clone, Copy, Default)]
struct Delivery {
    is_tracked: bool,
    /// Whether the client may be reading meanwhile.
    is_clients_turn: bool,
    /// The bytes that the client's end will hold, unless it has read some. `None` if nothing has been sent.
    expected: Option<u64>,
}

/// The most bytes that the client's end holds. The rest waits in the kernel for room.
const READABLE_AT_ONCE: u64 = 4095;

impl Pty {
    /// Makes a pseudo-terminal, and a symbolic link to it at `link`.
    pub fn create(link: &Path) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let name = pty::ptsname(&master, Vec::new())?;
        let device = Path::new(OsStr::from_bytes(name.as_bytes()));
        let client_end =
            rustix::fs::open(device, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        let raw_mode = RawMode::of(client_end.as_fd())?;
        raw_mode.apply(client_end.as_fd())?;
        share_as_folder(client_end.as_fd(), link.parent().unwrap_or(link))?;

        let open_events =
            inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).map_err(|errno| match errno {
                Errno::MFILE => io::Error::other(
                    "out of inotify instances: raise the sysctl fs.inotify.max_user_instances",
                ),
                errno => errno.into(),
            })?;
        let events = WatchFlags::OPEN | WatchFlags::CLOSE;
        let own_watch = inotify::add_watch(&open_events, device, events)?;
        // The kernel merges equal events that follow each other. Watching the folder too keeps them apart.
        inotify::add_watch(&open_events, device.parent().unwrap_or(device), events)?;

        let stream = Stream::on_terminal(master);
        std::os::unix::fs::symlink(device, link)?;
        Ok(Self {
            stream,
            client_end,
            raw_mode,
            line: None,
            open_events: Watched::new(open_events),
            own_watch,
            link: link.into(),
            clients: 0,
            visits: 0,
            delivery: Delivery::default(),
            batch: Batch::default(),
        })
    }

    /// A client that sets nothing then has these.
    pub fn start_clients_at(&mut self, baud: u32, stop_bits: u8) -> io::Result<()> {
        // qemu-user lacks this call. A client's setting cannot be read there either.
        let Ok(mut line) = termios::tcgetattr(&self.client_end) else { return Ok(()) };
        line.set_speed(baud)?;
        line.control_modes.set(ControlModes::CSTOPB, stop_bits == 2);
        Ok(termios::tcsetattr(&self.client_end, OptionalActions::Now, self.line.insert(line))?)
    }

    /// Changes that rate. A client that is there now keeps its own.
    pub fn start_later_clients_at(&mut self, baud: u32) -> Result<(), Lost> {
        let Some(line) = &mut self.line else { return Ok(()) };
        line.set_speed(baud)?;
        if self.clients == 0 {
            termios::tcsetattr(&self.client_end, OptionalActions::Now, line)
        } else {
            Ok(())
        }
    }

    pub fn visits(&self) -> u64 {
        self.visits
    }

    pub fn has_backlog(&self) -> bool {
        self.stream.has_backlog()
    }

    /// The data descriptor, and the one that is readable when a client comes or goes.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.stream.fd.as_fd(), self.open_events.as_fd()]
    }

    fn count_clients(&mut self, health: &mut Health) -> Result<(), Lost> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.open_events, &mut buffer);
        let mut emptied = false;
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.clients = self.clients.max(1);
            } else if event.wd() == self.own_watch && event.events().contains(ReadFlags::OPEN) {
                self.visits += u64::from(self.clients == 0);
                self.clients += 1;
            } else if event.wd() == self.own_watch {
                self.clients = self.clients.saturating_sub(1);
                emptied |= self.clients == 0;
            }
        }
        health.clients = Some(self.clients);
        if emptied {
            health.departures += 1;
            self.stream.clear_backlog();
            self.batch = Batch { is_open: self.batch.is_open, ..Batch::default() };
            termios::tcflush(&self.client_end, QueueSelector::IFlush)?;
        }
        if emptied && self.clients == 0 {
            // A client that was killed leaves its terminal settings and its exclusive mode behind.
            termios::ioctl_tiocnxcl(&self.client_end)?;
            match &self.line {
                Some(line) => termios::tcsetattr(&self.client_end, OptionalActions::Now, line)?,
                None => self.raw_mode.apply(self.client_end.as_fd())?,
            }
        }
        Ok(())
    }

    pub fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.stream.register(wants_input, poll_set);
        poll_set.add(&self.open_events, true, false);
    }

    /// Moves pending output, then reads into `buffer`, which may be empty. Returns how much was read.
    pub fn exchange(&mut self, buffer: &mut [u8], health: &mut Health) -> Result<usize, Lost> {
        // Read before counting, so that the client that wrote these bytes is counted before they are answered.
        let length = self.stream.read(buffer)?;
        self.count_clients(health)?;
        self.stream.flush()?;
        Ok(length)
    }

    /// Sends all of `bytes` or none.
    pub fn send(&mut self, bytes: &[u8], health: &mut Health) -> Result<(), Lost> {
        if self.clients == 0 {
            health.unheard += 1;
            return Ok(());
        }
        if self.batch.bytes.len() + bytes.len() > MAX_MESSAGE_LEN {
            self.send_batch(health)?;
        }
        if self.batch.is_open && self.batch.bytes.extend_from_slice(bytes).is_ok() {
            self.batch.messages += 1;
            return Ok(());
        }
        self.write(bytes, 1, health)
    }

    /// Keeps what is sent from now on, until [`end_batch`](Self::end_batch) writes it all at once. A client that has
    /// read the first message can then flush its input, or look at it, with no race against the others.
    pub fn begin_batch(&mut self) {
        self.batch.is_open = true;
    }

    pub fn end_batch(&mut self, health: &mut Health) -> Result<(), Lost> {
        self.batch.is_open = false;
        self.send_batch(health)
    }

    fn send_batch(&mut self, health: &mut Health) -> Result<(), Lost> {
        if self.batch.bytes.is_empty() {
            return Ok(());
        }
        let (bytes, messages) =
            (std::mem::take(&mut self.batch.bytes), std::mem::take(&mut self.batch.messages));
        self.write(&bytes, messages, health)
    }

    fn write(&mut self, bytes: &[u8], messages: u64, health: &mut Health) -> Result<(), Lost> {
        let before = self.delivery.is_tracked.then(|| match self.delivery.expected {
            Some(_) if self.delivery.is_clients_turn && self.readable() == 0 => 0,
            Some(expected) => expected,
            None => self.readable(),
        });
        if self.stream.try_send(bytes)? {
            self.delivery.expected = before.map(|before| before + bytes.len() as u64);
        } else {
            health.dropped += messages;
        }
        Ok(())
    }

    /// Restarts the byte count for [`has_delivered`](Self::has_delivered).
    pub fn track_delivery(&mut self, is_clients_turn: bool) {
        self.delivery = Delivery { is_tracked: true, is_clients_turn, expected: None };
    }

    /// Whether the client has read all that was sent, or can. It cannot tell if the client has read only some.
    pub fn has_delivered(&self) -> bool {
        self.delivery
            .expected
            .is_none_or(|count| !(1..count.min(READABLE_AT_ONCE)).contains(&self.readable()))
    }

    /// The bytes that the client can read. Polling first makes the kernel deliver any that are still on their way.
    fn readable(&self) -> u64 {
        poll(&mut [PollFd::new(&self.client_end, PollFlags::IN)], Some(&Timespec::default())).ok();
        rustix::io::ioctl_fionread(&self.client_end).unwrap_or(0)
    }

    /// Sends `bytes` to a client however slowly it reads. The caller waits for the backlog to go before the next.
    pub fn enqueue(&mut self, bytes: &[u8]) -> Result<(), Lost> {
        if self.clients == 0 { Ok(()) } else { self.stream.enqueue(bytes) }
    }
}

/// A new terminal is its owner's alone, whatever the umask. If the group may use the folder's sockets, it gets this too.
fn share_as_folder(terminal: BorrowedFd, folder: &Path) -> io::Result<()> {
    let folder = rustix::fs::stat(folder)?;
    let is_for_group = Mode::from_raw_mode(folder.st_mode) & (Mode::WGRP | Mode::WOTH) == Mode::WGRP;
    if is_for_group && rustix::fs::fchown(terminal, None, Some(Gid::from_raw(folder.st_gid))).is_ok() {
        rustix::fs::fchmod(terminal, Mode::from_raw_mode(0o660))?;
    }
    Ok(())
}

impl Drop for Pty {
    fn drop(&mut self) {
        std::fs::remove_file(&self.link).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_batch_reaches_the_client_only_at_its_end_unless_it_outgrows_its_room() {
        let link = std::env::temp_dir().join(format!("flatbridge-batch-{}", std::process::id()));
        let (mut pty, health) = (Pty::create(&link).unwrap(), &mut Health::default());
        let mut client = std::fs::File::open(&link).unwrap();
        pty.exchange(&mut [], health).unwrap();

        pty.begin_batch();
        for message in [b"one", b"two"] {
            pty.send(message, health).unwrap();
        }
        assert_eq!(pty.readable(), 0);
        pty.send(&[7; MAX_MESSAGE_LEN], health).unwrap();
        assert_eq!(pty.readable(), 6);
        pty.end_batch(health).unwrap();
        pty.send(b"end", health).unwrap();

        let mut received = [0; MAX_MESSAGE_LEN + 9];
        client.read_exact(&mut received).unwrap();
        assert_eq!(received[..], [&b"onetwo"[..], &[7; MAX_MESSAGE_LEN], b"end"].concat());
    }
}
