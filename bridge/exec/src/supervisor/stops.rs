//! What to do when a traced thread stops.

use rustix::io::Errno;
use rustix::process::Pid;

use super::threads::State;
use super::{End, Program};
use crate::call::{Call, Route};
use crate::sys::memory::Memory;
use crate::sys::ptrace::{self, Stop};
use crate::sys::registers::Registers;
use crate::syscalls::Rules;
use crate::{Error, launch, procfs};

impl Program {
    /// Deals with one stop, and returns it if it is a call.
    pub(super) fn take_stop(&mut self, rules: &Rules) -> Option<Call> {
        let Some((id, stop)) = ptrace::wait(false) else {
            self.has_stops = false;
            return None;
        };
        match stop {
            Stop::CallEntry => {
                let registers = Registers::of(id).ok()?;
                return self.describe(
                    rules,
                    id,
                    registers.number(),
                    registers.arguments(),
                    Route::Traced(registers.into()),
                );
            }
            Stop::CallExit => self.end_call(id),
            Stop::Ended(status) => {
                self.threads.remove(id);
                self.machine.forget(id, false);
                if id == self.first {
                    self.end.get_or_insert(End::Exit(status));
                }
            }
            Stop::Spawned => {
                // It may have run and ended already, and is then gone from /proc.
                if let Some(child) = ptrace::other_thread(id).filter(|&child| procfs::is_ours(child)) {
                    self.threads.get(child);
                }
                ptrace::resume(id, 0);
            }
            Stop::Executed => self.begin_image(id),
            Stop::Signal(signal) => self.deliver(id, signal, rules),
            Stop::Suspended => {
                self.threads.get(id).state = State::Suspended;
                ptrace::leave_suspended(id);
            }
            Stop::Other => {
                self.threads.get(id).state = State::Free;
                ptrace::resume(id, 0);
            }
        }
        None
    }

    /// A thread has loaded a new program, and is now the only one of its process.
    fn begin_image(&mut self, id: Pid) {
        for former in ptrace::other_thread(id).into_iter().chain([id]) {
            self.threads.remove(former);
        }
        self.threads.get(id);
        self.machine.forget(id, true);
        let registers = Registers::of(id);
        let prepared = registers.and_then(|registers| match self.machine.clock.is_wall() {
            true => Memory(id).probe(registers.stack()),
            false => launch::hide_vdso(Memory(id), registers.stack()),
        });
        let name = || procfs::program_name(id);
        match prepared {
            // It has been killed meanwhile.
            Ok(()) | Err(Errno::SRCH) => ptrace::resume(id, 0),
            Err(Errno::NOEXEC) => self.end = Some(End::Failure(Error::Foreign(name()))),
            Err(_) if Registers::of(id).is_err() => {}
            Err(_) => self.end = Some(End::Failure(Error::Unreadable(name()))),
        }
    }

    /// A signal that finds a call still on its way to the listener would make even `clock_gettime` fail with `EINTR`. It
    /// is held back until the call has come again.
    fn deliver(&mut self, id: Pid, signal: i32, rules: &Rules) {
        let thread = self.threads.get(id);
        let Ok((info, registers)) = ptrace::signal_info(id).and_then(|info| Ok((info, Registers::of(id)?)))
        else {
            return;
        };
        let is_notified = rules.find(registers.number()).is_some_and(|rule| !rule.syscall.is_traced());
        let resent = thread.resent.iter().position(|it| info.is_ours() && it.signal == signal);
        if let Some(index) = resent {
            ptrace::set_signal_info(id, &thread.resent.remove(index));
        } else if is_notified && registers.is_before_a_call(Memory(id)) {
            thread.deferred.push(info);
            return ptrace::resume(id, 0);
        }
        if thread.interrupted.is_some() && procfs::is_signal_caught(id, signal) {
            thread.interrupted = None;
        }
        ptrace::resume(id, signal);
    }
}
