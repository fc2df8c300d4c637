//! One intercepted system call, and what can be done with it.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::descriptors::{Inode, Target};
use crate::devices::Envelope;
use crate::sys::memory::Memory;
use crate::sys::ptrace;
use crate::sys::registers::Registers;
use crate::sys::seccomp::Listener;
use crate::syscalls::Syscall;
use crate::time::{Deadline, Format};

pub struct Call {
    pub thread: Pid,
    pub process: Pid,
    pub memory: Memory,
    pub syscall: Syscall,
    pub arguments: [usize; 6],
    /// What its first argument is, if that is a descriptor.
    pub target: Target,
    pub route: Route,
}

/// How the call came to us.
pub enum Route {
    Notified(Rc<Listener>, u64),
    Traced(Box<Registers>),
}

pub enum Outcome {
    /// The kernel carries it out.
    Pass,
    Return(usize),
    /// It ends like this after so long. No signal cuts that short, as none does a bus transfer.
    After(Duration, Result<usize>),
    /// The kernel carries it out, and we see its end.
    Watch(Watch),
    /// It is tried again when a lock has been released.
    AwaitLock,
    Reboot,
    PowerOff,
}

pub const DONE: Result<Outcome> = Ok(Outcome::Return(0));

#[derive(Default)]
pub struct Watch {
    pub change: Change,
    pub deadline: Option<Deadline>,
    /// The error that the call has at its deadline. Without one it returns zero.
    pub timeout: Option<Errno>,
    pub sequel: Sequel,
}

/// What the kernel is given in place of the call.
#[derive(Default)]
pub enum Change {
    #[default]
    Nothing,
    Argument(usize, usize),
    /// A wait that only a signal ends.
    Pause,
}

/// What is left to do when a watched call ends.
#[derive(Default)]
pub enum Sequel {
    #[default]
    Nothing,
    /// If it was interrupted, the time that it had left goes here.
    Sleep(usize, Format),
    Select(Format),
    /// The new socket inherits this receive timeout.
    Accept(Duration),
    TimerRead(Inode),
    CanReceive(Inode, Vec<Envelope>),
    /// Our own entries follow those of this real folder.
    Listing(PathBuf),
}

impl Call {
    /// An argument that is an `int`, whose upper bits mean nothing.
    pub fn integer(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// Whether a loop of such calls may be waiting for time to pass.
    pub fn is_poll(&self) -> bool {
        let is_on_device = matches!(self.target, Target::Ours(..) | Target::Text(_) | Target::Serial(_));
        is_on_device
            || matches!(
                self.syscall,
                Syscall::Clock(_) | Syscall::Timer(_) | Syscall::Wait(_) | Syscall::Yield
            )
    }

    /// Gives the caller a copy of `fd`, and returns its number.
    pub fn give(&self, fd: BorrowedFd, closes_on_exec: bool) -> Result<usize> {
        match &self.route {
            Route::Notified(listener, id) => listener.give(*id, fd, closes_on_exec),
            Route::Traced(_) => Err(Errno::NOSYS),
        }
    }

    /// Lets the call end with this result. With `None` the kernel carries it out.
    pub fn answer(&self, result: Option<Result<usize>>) {
        match &self.route {
            Route::Notified(listener, id) => listener.answer(*id, result),
            Route::Traced(registers) => {
                if let Some(result) = result {
                    registers.skip_call(to_register(result));
                }
                ptrace::resume(self.thread, 0);
            }
        }
    }

    /// The path under /proc of one of the caller's descriptors.
    pub fn path_of(&self, fd: i32) -> String {
        format!("/proc/{}/fd/{fd}", self.thread)
    }
}

pub fn to_register(result: Result<usize>) -> isize {
    result.map_or_else(|errno| -errno.raw_os_error() as isize, |value| value as isize)
}
