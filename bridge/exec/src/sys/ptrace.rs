//! Stopping and resuming traced threads.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::io::Result;
use rustix::process::Pid;

use super::checked;
use super::signals::SignalInfo;

/// Why a thread has stopped, or that it has ended.
pub enum Stop {
    Ended(ExitStatus),
    /// The filter has sent a call here.
    CallEntry,
    CallExit,
    Spawned,
    Executed,
    Signal(i32),
    /// Job control has stopped its process.
    Suspended,
    Other,
}

pub(super) fn request(request: impl Into<i64>, thread: Pid, address: usize, data: usize) -> Result<usize> {
    // SAFETY: each caller passes integers, or the address of what its request reads or writes.
    checked(unsafe {
        libc::syscall(libc::SYS_ptrace, request.into() as libc::c_long, thread.as_raw_pid(), address, data)
    })
}

/// Traces a process and all that it starts. The kernel kills them if this process dies.
pub fn seize(process: Pid) -> Result<()> {
    let options = libc::PTRACE_O_EXITKILL
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEVFORK;
    request(libc::PTRACE_SEIZE, process, 0, options as usize).map(drop)
}

// The four below fail only for a thread that has been killed, whose end is reported in any case.

pub fn resume(thread: Pid, signal: i32) {
    request(libc::PTRACE_CONT, thread, 0, signal as usize).ok();
}

pub fn resume_until_call_exit(thread: Pid) {
    request(libc::PTRACE_SYSCALL, thread, 0, 0).ok();
}

pub fn leave_suspended(thread: Pid) {
    request(libc::PTRACE_LISTEN, thread, 0, 0).ok();
}

/// Ends the thread's blocking call as a signal would, but with no signal.
pub fn interrupt(thread: Pid) {
    request(libc::PTRACE_INTERRUPT, thread, 0, 0).ok();
}

/// After [`Stop::Spawned`] the new thread, and after [`Stop::Executed`] the id that this one had.
pub fn other_thread(thread: Pid) -> Option<Pid> {
    let mut message = 0usize;
    request(libc::PTRACE_GETEVENTMSG, thread, 0, &raw mut message as usize).ok()?;
    Pid::from_raw(message as i32)
}

pub fn signal_info(thread: Pid) -> Result<SignalInfo> {
    let mut info: SignalInfo = bytemuck::Zeroable::zeroed();
    request(libc::PTRACE_GETSIGINFO, thread, 0, &raw mut info as usize).map(|_| info)
}

pub fn set_signal_info(thread: Pid, info: &SignalInfo) {
    request(libc::PTRACE_SETSIGINFO, thread, 0, &raw const *info as usize).ok();
}

/// The next stop of any thread. It is `None` if there is no thread left, or none has stopped and it may not block.
pub fn wait(may_block: bool) -> Option<(Pid, Stop)> {
    let (mut status, flags) = (0, libc::__WALL | if may_block { 0 } else { libc::WNOHANG });
    // SAFETY: it writes one integer.
    let thread = checked(unsafe { libc::waitpid(-1, &mut status, flags) }).ok()?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended(ExitStatus::from_raw(status)),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::CallExit,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::CallEntry,
        (libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK, _) => Stop::Spawned,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        _ => Stop::Other,
    };
    Some((Pid::from_raw(thread as i32)?, stop))
}
