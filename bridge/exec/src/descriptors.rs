//! The descriptors that stand for devices in the program.
//!
//! Each is one end of a socket or a pipe, and is known by its inode. So the kernel does `dup`, `fork` and `poll`, and
//! our end hangs up when the last copy is closed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fs::{Mode, OFlags, fcntl_setfl};
use rustix::io::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::path::DecInt;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

use crate::call::Call;

pub type Inode = u64;

/// What the names of our files in memory begin with.
pub const TEXT_PREFIX: &str = "flatbridge-file-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    I2c,
    Spi,
    GpioChip,
    GpioLines,
    Can,
    Timer,
    Folder,
}

/// What a descriptor of the program's refers to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Target {
    Ours(Kind, Inode),
    /// The file at this index of the tree's texts.
    Text(usize),
    /// The serial port at this index.
    Serial(usize),
    Socket(Inode),
    /// The standard output or error of `exec` itself.
    Output,
    Path(PathBuf),
    #[default]
    Other,
}

/// Our end of a descriptor. It never blocks.
pub struct End {
    pub inode: Inode,
    pub fd: OwnedFd,
}

impl End {
    /// Returns whether there was room.
    pub fn write(&self, bytes: &[u8]) -> bool {
        rustix::io::write(&self.fd, bytes).is_ok()
    }

    /// For a pipe: the bytes that the program has not read.
    pub fn unread(&self) -> usize {
        rustix::io::ioctl_fionread(&self.fd).unwrap_or(0) as usize
    }

    /// For a pipe: takes so many of those back.
    pub fn withdraw(&self, count: usize) {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if let Ok(reader) = reopen(self.fd.as_fd(), flags) {
            rustix::io::read(reader, &mut vec![0; count]).ok();
        }
    }
}

pub fn reopen(fd: BorrowedFd, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(format!("/proc/self/fd/{}", fd.as_raw_fd()), flags, Mode::empty())
}

pub struct Descriptors {
    open: HashMap<Inode, (Kind, Option<PathBuf>)>,
    hang_ups: OwnedFd,
    outputs: Vec<PathBuf>,
    last_table: Option<(Pid, OwnedFd)>,
}

impl Descriptors {
    pub fn new() -> Result<Self> {
        let outputs =
            [1, 2].iter().filter_map(|fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()).collect();
        Ok(Self {
            open: HashMap::new(),
            hang_ups: epoll::create(CreateFlags::CLOEXEC)?,
            outputs,
            last_table: None,
        })
    }

    /// Gives the caller a new descriptor, and returns our end and its number. `path` is what it was opened by.
    pub fn create(
        &mut self,
        call: &Call,
        kind: Kind,
        flags: i32,
        path: Option<PathBuf>,
    ) -> Result<(End, usize)> {
        let (theirs, ours) = match kind {
            Kind::GpioLines | Kind::Timer => pipe_with(PipeFlags::CLOEXEC)?,
            Kind::GpioChip => {
                socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?
            }
            _ => socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?,
        };
        fcntl_setfl(&ours, OFlags::NONBLOCK)?;
        if flags & libc::O_NONBLOCK != 0 {
            fcntl_setfl(&theirs, OFlags::NONBLOCK)?;
        }
        let inode = rustix::fs::fstat(&theirs)?.st_ino;
        epoll::add(&self.hang_ups, &ours, EventData::new_u64(inode), EventFlags::ONESHOT)?;
        let number = call.give(theirs.as_fd(), flags & libc::O_CLOEXEC != 0)?;
        self.open.insert(inode, (kind, path));
        Ok((End { inode, fd: ours }, number))
    }

    /// What /proc says that one of the caller's descriptors is. Most calls come from the same thread as the last.
    fn link(&mut self, thread: Pid, fd: i32) -> Result<PathBuf> {
        let read = |folder: &OwnedFd| rustix::fs::readlinkat(folder, DecInt::new(fd), Vec::new());
        let known =
            self.last_table.as_ref().filter(|table| table.0 == thread).and_then(|table| read(&table.1).ok());
        let link = known.map_or_else(
            || {
                let folder = rustix::fs::open(
                    format!("/proc/{thread}/fd"),
                    OFlags::PATH | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                read(&self.last_table.insert((thread, folder)).1)
            },
            Ok,
        );
        Ok(OsString::from_vec(link?.into_bytes()).into())
    }

    pub fn identify(&mut self, call: &Call, fd: i32) -> Target {
        let Ok(link) = self.link(call.thread, fd) else { return Target::Other };
        if self.outputs.contains(&link) {
            return Target::Output;
        }
        let text = link.to_str().unwrap_or_default();
        let inode = |prefix| text.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok();
        let (socket, pipe) = (inode("socket:["), inode("pipe:["));
        let index =
            || text.strip_prefix("/memfd:")?.strip_prefix(TEXT_PREFIX)?.split(' ').next()?.parse().ok();
        match socket.or(pipe).and_then(|inode| Some((self.open.get(&inode)?.0, inode))) {
            Some((kind, inode)) => Target::Ours(kind, inode),
            None => {
                socket.map(Target::Socket).or_else(|| index().map(Target::Text)).unwrap_or(Target::Path(link))
            }
        }
    }

    pub fn path(&self, inode: Inode) -> Option<&PathBuf> {
        self.open.get(&inode)?.1.as_ref()
    }

    /// Forgets one descriptor that the program has closed, and returns it.
    pub fn take_closed(&mut self) -> Option<(Kind, Inode)> {
        let mut room = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&self.hang_ups, &mut room, Some(&Timespec::default())).ok()?;
        let inode = events.first()?.data.u64();
        Some((self.open.remove(&inode)?.0, inode))
    }
}

impl AsFd for Descriptors {
    /// It is readable when one has been closed.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hang_ups.as_fd()
    }
}
