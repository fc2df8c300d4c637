//! Starting the program, traced and behind the filter.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use flatbridge_files::text::{printable, warn};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use rustix::process::{Pid, Resource, Rlimit, setrlimit};

use crate::sys::memory::Memory;
use crate::sys::ptrace::{self, Stop};
use crate::sys::registers::Registers;
use crate::sys::seccomp::{self, Listener};
use crate::sys::{self, signals};
use crate::syscalls::Rules;
use crate::{Error, VARIABLE};

/// What the supervisor has changed about itself, and the program must not inherit.
pub struct Inheritance {
    pub blocked_signals: u64,
    pub open_files: Rlimit,
}

pub fn launch(
    command: &[OsString],
    folder: &Path,
    rules: &Rules,
    inheritance: &Inheritance,
) -> Result<(Pid, Listener), Error> {
    let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let mut ours = Some(ours);
    let child = sys::fork(|| {
        // Without our end, the wait below ends if the supervisor dies.
        ours.take();
        if rustix::io::read(&theirs, &mut [0]) != Ok(1) {
            return;
        }
        setrlimit(Resource::Nofile, inheritance.open_files).ok();
        match seccomp::install(&rules.compile()) {
            Ok(listener) => send_descriptor(&theirs, listener),
            Err(errno) => {
                rustix::io::write(&theirs, &errno.raw_os_error().to_ne_bytes()).ok();
                return;
            }
        }
        signals::set_blocked(inheritance.blocked_signals);
        become_program(command, folder)
    })?;
    drop(theirs);
    let listener = ours.ok_or(Errno::BADF.into()).and_then(|socket| take_listener(child, &socket));
    if listener.is_err() {
        signals::send(child, libc::SIGKILL);
    }
    Ok((child, listener?))
}

fn send_descriptor(socket: &OwnedFd, fd: OwnedFd) {
    let (fds, mut room) = ([fd.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(socket, &[IoSlice::new(&[0; 4])], &mut control, SendFlags::empty()).ok();
}

fn take_listener(child: Pid, socket: &OwnedFd) -> Result<Listener, Error> {
    ptrace::seize(child).map_err(Error::Ptrace)?;
    rustix::io::write(socket, &[0])?;
    // The first call that the filter stops is the one that sends the listener.
    while let Some((thread, stop)) = ptrace::wait(true) {
        if let Stop::CallEntry = stop {
            let stack = Registers::of(thread).map_err(Error::Ptrace)?.stack();
            Memory(thread).probe(stack).map_err(Error::Memory)?;
        }
        ptrace::resume(thread, 0);
        if matches!(stop, Stop::CallEntry | Stop::Ended(_)) {
            break;
        }
    }
    let (mut errno, mut room) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    recvmsg(socket, &mut [IoSliceMut::new(&mut errno)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let listener = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    // A policy that kills the caller leaves no errno.
    let refusal = || Errno::from_raw_os_error(i32::from_ne_bytes(errno).max(libc::EPERM));
    listener.map(Listener::new).ok_or_else(|| Error::Seccomp(refusal()))
}

pub fn become_program(command: &[OsString], folder: &Path) -> ! {
    let error = Command::new(&command[0]).args(&command[1..]).env(VARIABLE, folder).exec();
    warn(&format!("error: cannot run `{}`: {error}", printable(&command[0].to_string_lossy())));
    sys::exit_at_once(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Makes a program that has just been loaded ask the kernel for the time, by striking the vDSO out of its auxiliary
/// vector. That lies on its stack, after the arguments and the environment.
pub fn hide_vdso(memory: Memory, stack: usize) -> rustix::io::Result<()> {
    const WORD: usize = size_of::<usize>();
    let word = |address| memory.read::<usize>(address);
    let mut address = stack + (word(stack)? + 2) * WORD;
    while word(address)? != 0 {
        address += WORD;
    }
    for entry in (address + WORD..).step_by(2 * WORD) {
        match word(entry)? as libc::c_ulong {
            libc::AT_NULL => break,
            libc::AT_SYSINFO_EHDR => memory.write(entry, &libc::AT_IGNORE)?,
            _ => {}
        }
    }
    Ok(())
}
