//! The system calls that no safe wrapper offers. All of this crate's `unsafe` code is under here.

#![allow(unsafe_code)]

pub mod memory;
pub mod ptrace;
pub mod registers;
pub mod seccomp;
pub mod signals;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

/// The result of a call that returns -1 and sets `errno`.
fn checked(result: impl Into<i64>) -> Result<usize> {
    usize::try_from(result.into()).map_err(|_| errno(io::Error::last_os_error()))
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Runs `child` in a new process, which ends when that returns.
pub fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: `exec` starts no threads, so the child finds no lock taken.
    match Pid::from_raw(checked(unsafe { libc::fork() })? as i32) {
        Some(pid) => Ok(pid),
        None => {
            child();
            exit_at_once(127)
        }
    }
}

pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: it runs no code of ours.
    unsafe { libc::_exit(status) }
}

/// The kernel's `struct stat`, whose layout differs from one architecture to the next.
pub fn stat_bytes(fill: impl FnOnce(&mut libc::stat64)) -> Vec<u8> {
    let mut stat = std::mem::MaybeUninit::<libc::stat64>::zeroed();
    // SAFETY: it is plain integers, for which zero is valid.
    fill(unsafe { stat.assume_init_mut() });
    // SAFETY: all of it was zeroed, and setting its fields in place leaves the padding so.
    unsafe { std::slice::from_raw_parts(stat.as_ptr().cast(), size_of::<libc::stat64>()) }.to_vec()
}

/// A terminal's settings as the kernel's `termios2`, which begins with its `termios`.
pub fn terminal_settings(terminal: BorrowedFd) -> Result<[u32; 11]> {
    let mut settings = [0; 11];
    // SAFETY: the call writes 44 bytes.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TCGETS2, settings.as_mut_ptr()) })?;
    Ok(settings)
}

pub fn set_terminal_settings(terminal: BorrowedFd, settings: &[u32; 11]) -> Result<()> {
    // SAFETY: the call reads 44 bytes.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TCSETS2, settings.as_ptr()) }).map(drop)
}
