//! `flatbridge exec`: gives an unmodified Linux program the devices and the clock of a running bench.
//!
//! ```text
//! program ──seccomp, ptrace──► supervisor ──► machine: tree, devices, clock ──sockets──► bench
//! ```

mod bench;
mod call;
mod descriptors;
mod devices;
mod launch;
mod locks;
mod machine;
mod notes;
mod procfs;
mod supervisor;
mod sys;
mod syscalls;
mod time;
mod tree;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use rustix::io::Errno;

/// The status of a failure that is not the program's, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;
/// Holds the run folder, in the environment of the program.
pub const VARIABLE: &str = "FLATBRIDGE_EXEC";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this bench is run by another release of flatbridge; start it with this one")]
    OtherRelease,
    #[error(
        "this bench already serves four programs under `exec`; end one, or start the rest from one script"
    )]
    TooManyClients,
    #[error("the bench has ended or has dropped this program, so it was stopped")]
    BenchEnded,
    #[error(
        "cannot trace the program, since ptrace is forbidden here: {0}\n  \
         In a container, add `--cap-add SYS_PTRACE`. Otherwise set `kernel.yama.ptrace_scope` to 1 or less, and do \
         not run `exec` under a debugger or `strace -f`."
    )]
    Ptrace(Errno),
    #[error(
        "cannot intercept the program's system calls, since seccomp refused the filter: {0}\n  \
         It needs Linux 5.19 or later, and no other supervisor above it. In a container, add \
         `--security-opt seccomp=unconfined`."
    )]
    Seccomp(Errno),
    #[error(
        "cannot reach the program's memory: {0}\n  \
         `exec` needs /proc and process_vm_readv. In a container, add `--cap-add SYS_PTRACE`."
    )]
    Memory(Errno),
    #[error("{0} is built for another architecture than flatbridge; build it for this one")]
    Foreign(String),
    #[error("{0} may be run but not read, which hides its memory from `exec`; make it readable")]
    Unreadable(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// Runs `command` against the bench in `folder`, and returns how it ended. Call it from a process with one thread.
pub fn run(folder: &Path, command: &[OsString]) -> Result<ExitStatus, Error> {
    if std::env::var_os(VARIABLE).is_some_and(|outer| outer == folder) && procfs::is_traced() {
        launch::become_program(command, folder);
    }
    supervisor::Supervisor::new(folder, command)?.run()
}

/// Ends this process in the way that the program ended.
pub fn exit_like(status: ExitStatus) -> ! {
    use rustix::process::{Resource, Rlimit, setrlimit};
    if let Some(signal) = status.signal() {
        // A core of ours would take the place of the program's.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
        sys::signals::die_of(signal);
    }
    std::process::exit(status.code().unwrap_or(OWN_FAILURE.into()))
}
