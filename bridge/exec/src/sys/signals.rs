//! Signals: those that this process gets, and those that it sends.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustix::io::Result;
use rustix::process::Pid;

use super::checked;

const WORD: usize = size_of::<usize>();

/// The kernel's `siginfo`. A timer's has its id in `sender`, and its overruns in `user`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    error: i32,
    pub code: i32,
    padding: [u8; WORD - 4],
    pub sender: i32,
    user: i32,
    value: usize,
    rest: [u8; 112 - 2 * WORD],
}

impl SignalInfo {
    pub fn of_timer(signal: i32, id: i32, value: usize) -> Self {
        Self { signal, code: libc::SI_TIMER, sender: id, value, ..Self::zeroed() }
    }

    /// Whether it is one that [`send_to_thread`] sent.
    pub fn is_ours(&self) -> bool {
        self.code == libc::SI_TKILL && self.sender == rustix::process::getpid().as_raw_pid()
    }

    /// Queues it for one thread, or for any of the process.
    pub fn queue(&self, process: Pid, thread: Option<Pid>) {
        let (process, signal) = (process.as_raw_pid(), self.signal);
        // SAFETY: both only read `self`, which is as long as a `siginfo`.
        unsafe {
            match thread {
                Some(thread) => {
                    libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread.as_raw_pid(), signal, self)
                }
                None => libc::syscall(libc::SYS_rt_sigqueueinfo, process, signal, self),
            }
        };
    }
}

pub fn send(process: Pid, signal: i32) {
    // SAFETY: no memory is passed.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

pub fn send_to_thread(process: Pid, thread: Pid, signal: i32) {
    // SAFETY: no memory is passed.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread.as_raw_pid(), signal) };
}

/// Ends this process by `signal`, if that ends a process.
pub fn die_of(signal: i32) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    set_blocked(0);
    send(rustix::process::getpid(), signal);
}

/// Takes a bit for each signal, and returns those that were blocked before.
pub fn set_blocked(mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the kernel's set is 64 bits.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut before, size_of::<u64>())
    };
    before
}

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// This process's signals, as a descriptor.
pub struct SignalQueue {
    fd: OwnedFd,
    pub blocked_before: u64,
}

impl SignalQueue {
    pub fn catch(mask: u64) -> Result<Self> {
        // SAFETY: the default action runs none of our code. If SIGCHLD were ignored, no stop would be announced.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let (blocked_before, flags) = (set_blocked(mask), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        // SAFETY: the kernel's set is 64 bits.
        let fd = checked(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &mask, size_of::<u64>(), flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd as i32) }, blocked_before })
    }

    /// The next signal, and whether it came from the kernel, as those of a terminal do.
    pub fn take(&self) -> Option<(i32, bool)> {
        let mut info = [0i32; 32];
        rustix::io::read(&self.fd, bytemuck::bytes_of_mut(&mut info)).ok()?;
        Some((info[0], info[2] == libc::SI_KERNEL))
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
