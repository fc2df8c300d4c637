//! A seccomp filter, and the listener on which its notifications come.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Result;
use rustix::process::Pid;

use super::checked;

/// Installs the filter on the calling process, for good. Once we have taken a notification no signal withdraws it, so a
/// transfer is never done twice.
pub fn install(program: &[libc::sock_filter]) -> Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // The filter is no sandbox, so it need not slow the program down with the defences of one.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, which outlives the call.
    let fd =
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

pub struct Notification {
    pub id: u64,
    pub thread: Pid,
    pub number: i64,
    pub arguments: [usize; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: usize = 1;
        // Caller and listener then take turns on one core. Before Linux 6.6 this fails, and calls are slower.
        // SAFETY: the argument is an integer.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Call it only when the listener is readable. A signal may have withdrawn the notification since.
    pub fn receive(&self) -> Option<Notification> {
        // SAFETY: it is plain integers, and the kernel wants it zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) }).ok()?;
        let (number, arguments) = (raw.data.nr.into(), raw.data.args.map(|argument| argument as usize));
        Some(Notification { id: raw.id, thread: Pid::from_raw(raw.pid as i32)?, number, arguments })
    }

    /// Gives the call's result, or with `None` lets the kernel carry it out.
    pub fn answer(&self, id: u64, result: Option<Result<usize>>) {
        let (val, error, flags) = match result {
            None => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as _),
            Some(Ok(value)) => (value as i64, 0, 0),
            Some(Err(errno)) => (0, -errno.raw_os_error(), 0),
        };
        let response = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the request reads one such structure. It fails only if the caller has been killed.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    /// Gives the caller a copy of `fd`, and returns the number that it has there.
    pub fn give(&self, id: u64, fd: BorrowedFd, closes_on_exec: bool) -> Result<usize> {
        let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let gift =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: fd.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: the request reads one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift) })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
