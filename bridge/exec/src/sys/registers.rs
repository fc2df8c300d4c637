//! A stopped thread's registers, and where each architecture keeps a system call in them.

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::memory::Memory;
use super::ptrace::request;

#[cfg(target_arch = "x86_64")]
mod layout {
    pub const AUDIT_ARCH: u32 = 0xC000_003E;
    pub const COUNT: usize = 27;
    pub const NUMBER: usize = 15;
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    pub const RESULT: usize = 10;
    pub const STACK: usize = 19;
}

#[cfg(target_arch = "aarch64")]
mod layout {
    pub const AUDIT_ARCH: u32 = 0xC000_00B7;
    pub const COUNT: usize = 34;
    pub const NUMBER: usize = 8;
    pub const ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const RESULT: usize = 0;
    pub const STACK: usize = 31;
    pub const PROGRAM_COUNTER: usize = 32;
}

#[cfg(target_arch = "arm")]
mod layout {
    pub const AUDIT_ARCH: u32 = 0x4000_0028;
    pub const COUNT: usize = 18;
    pub const NUMBER: usize = 7;
    pub const ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const RESULT: usize = 0;
    pub const STACK: usize = 13;
    pub const PROGRAM_COUNTER: usize = 15;
}

pub use layout::AUDIT_ARCH;

/// What an interrupted call returns inside the kernel, which then restarts it: unless a handler without `SA_RESTART`
/// runs; always; unless any handler runs; and likewise, but through `restart_syscall`.
pub const RESTART_IF_ASKED: isize = -512;
pub const RESTART: isize = -513;
pub const RESTART_UNLESS_HANDLED: isize = -514;
pub const RESTART_BY_BLOCK: isize = -516;

const GENERAL_REGISTERS: usize = libc::NT_PRSTATUS as usize;

#[derive(Clone, Copy)]
pub struct Registers {
    thread: Pid,
    words: [usize; layout::COUNT],
}

impl Registers {
    /// Fails with `ENOEXEC` for a program of another architecture, such as a 32-bit one on a 64-bit machine.
    pub fn of(thread: Pid) -> Result<Self> {
        let mut words = [0; layout::COUNT];
        let mut room = [words.as_mut_ptr() as usize, size_of_val(&words)];
        request(libc::PTRACE_GETREGSET, thread, GENERAL_REGISTERS, room.as_mut_ptr() as usize)?;
        if room[1] == size_of_val(&words) { Ok(Self { thread, words }) } else { Err(Errno::NOEXEC) }
    }

    pub fn number(&self) -> i64 {
        self.words[layout::NUMBER] as i64
    }

    pub fn arguments(&self) -> [usize; 6] {
        layout::ARGUMENTS.map(|index| self.words[index])
    }

    pub fn result(&self) -> isize {
        self.words[layout::RESULT] as isize
    }

    pub fn stack(&self) -> usize {
        self.words[layout::STACK]
    }

    /// At the entry of a call: makes it another.
    pub fn replace_call(mut self, number: i64, arguments: [usize; 6]) {
        for (index, value) in layout::ARGUMENTS.into_iter().zip(arguments) {
            self.words[index] = value;
        }
        self.store_with_number(number);
    }

    /// At the entry of a call: skips it.
    pub fn skip_call(mut self, result: isize) {
        self.words[layout::RESULT] = result as usize;
        self.store_with_number(-1);
    }

    /// At the exit of a call whose entry these registers are from: puts them back, with this result.
    pub fn finish_call(mut self, result: isize) {
        self.words[layout::RESULT] = result as usize;
        self.store();
    }

    fn store(&self) {
        let room = [self.words.as_ptr() as usize, size_of_val(&self.words)];
        request(libc::PTRACE_SETREGSET, self.thread, GENERAL_REGISTERS, room.as_ptr() as usize).ok();
    }
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    fn store_with_number(mut self, number: i64) {
        self.words[layout::NUMBER] = number as usize;
        self.store();
    }

    /// At a signal: whether the thread's next step is the call in its registers, if no handler runs.
    pub fn is_before_a_call(&self, _: Memory) -> bool {
        self.result() == RESTART_IF_ASKED
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    fn store_with_number(self, number: i64) {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        self.store();
        let number = number as i32;
        let room = [&raw const number as usize, size_of::<i32>()];
        request(libc::PTRACE_SETREGSET, self.thread, NT_ARM_SYSTEM_CALL, room.as_ptr() as usize).ok();
    }

    /// At a signal: whether the thread's next step is the call in its registers, if no handler runs.
    pub fn is_before_a_call(&self, memory: Memory) -> bool {
        const SVC: u32 = 0xD400_0001;
        memory.read(self.words[layout::PROGRAM_COUNTER]) == Ok(SVC)
    }
}

#[cfg(target_arch = "arm")]
impl Registers {
    fn store_with_number(self, number: i64) {
        const PTRACE_SET_SYSCALL: i32 = 23;
        self.store();
        request(PTRACE_SET_SYSCALL, self.thread, 0, number as usize).ok();
    }

    /// At a signal: whether the thread's next step is the call in its registers, if no handler runs.
    pub fn is_before_a_call(&self, memory: Memory) -> bool {
        const THUMB_STATE: usize = 1 << 5;
        const SVC: u32 = 0xEF00_0000;
        const THUMB_SVC: u16 = 0xDF00;
        let (address, status) = (self.words[layout::PROGRAM_COUNTER], self.words[16]);
        if status & THUMB_STATE == 0 {
            memory.read(address) == Ok(SVC)
        } else {
            memory.read(address) == Ok(THUMB_SVC)
        }
    }
}
