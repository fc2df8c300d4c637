//! The system calls that are intercepted, and the filter that sends them to us.
//!
//! A call that never blocks comes as a seccomp notification, which is quick and can return a descriptor. One that may
//! block comes as a ptrace stop, so that the kernel can do its waiting, and signals act on it as they always do.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::io::Errno;

use crate::sys::registers::AUDIT_ARCH;
use crate::time::Format::{self, Timespec, Timeval};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syscall {
    Path(PathCall),
    List,
    Seek,
    Lock(LockCall),
    Ioctl,
    Receive(Buffers),
    Send(Buffers),
    NewSocket,
    Socket(SocketCall),
    Accept,
    Clock(ClockCall),
    Timer(TimerCall),
    Wait(WaitCall),
    Yield,
    Reboot,
    IoUring,
}

/// Their arguments are those of the `*at` form: a folder, a path, and then their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathCall {
    Open,
    OpenHow,
    Stat,
    Statx,
    Access,
    ReadLink,
    GetAttribute,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockCall {
    File,
    /// `fcntl`, whatever its command.
    Record,
}

/// How a read or a write names its memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Buffers {
    Plain,
    AtOffset,
    Vector,
    Addressed,
    Message,
    Messages,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SocketCall {
    Bind,
    GetName,
    SetOption,
    GetOption,
    /// What only a socket with connections can do.
    Connect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockCall {
    /// A clock, and where its time goes.
    Get(Format),
    Set(Format),
    /// A clock, and a `timex`.
    Adjust,
    #[cfg(target_arch = "x86_64")]
    Seconds,
    Ticks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimerCall {
    Create,
    Set(Format),
    Get(Format),
    Overruns,
    Delete,
    CreateDescriptor,
    SetDescriptor(Format),
    GetDescriptor(Format),
    SetInterval,
    GetInterval,
    #[cfg(target_arch = "x86_64")]
    Alarm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitCall {
    /// With the arguments of `clock_nanosleep`.
    Sleep(Format),
    Select(Format),
    Futex(Format),
    FutexVector,
    /// The others name the argument that is their timeout, and the error with which it ends them, if any.
    Milliseconds(usize),
    Relative(usize, Format, Option<Errno>),
    Calendar(usize, Format),
}

type Arguments = [usize; 6];

pub struct Rule {
    pub number: i64,
    pub syscall: Syscall,
    /// Rearranges the arguments of an older call into those of the newer one that is handled.
    pub adapt: fn(Arguments) -> Arguments,
}

const HERE: usize = libc::AT_FDCWD as usize;
#[cfg(not(target_arch = "aarch64"))]
const NO_FOLLOW: usize = libc::AT_SYMLINK_NOFOLLOW as usize;
const ITSELF: usize = libc::AT_EMPTY_PATH as usize;
const REALTIME: usize = libc::CLOCK_REALTIME as usize;
const MONOTONIC: usize = libc::CLOCK_MONOTONIC as usize;
/// These have one number on every architecture.
const SYS_EPOLL_PWAIT2: i64 = 441;
const SYS_FUTEX_WAITV: i64 = 449;

/// With no descriptors and no timeout, this is `pause` on every architecture.
pub const PAUSE: i64 = libc::SYS_ppoll as _;

macro_rules! rules {
    ($($number:expr => $syscall:expr $(, $adapt:expr)?;)*) => {
        &[$(Rule { number: $number as i64, syscall: $syscall, adapt: rules!(@ $($adapt)?) }),*]
    };
    (@) => { |arguments| arguments };
    (@ $adapt:expr) => { $adapt };
}

const COMMON: &[Rule] = {
    use {Buffers::*, PathCall::*, Syscall::*, WaitCall::*, libc::*};
    rules! {
        SYS_ioctl => Ioctl;
        SYS_read => Receive(Plain);
        SYS_readv => Receive(Vector);
        SYS_preadv => Receive(AtOffset);
        SYS_preadv2 => Receive(AtOffset);
        SYS_recvfrom => Receive(Addressed);
        SYS_recvmsg => Receive(Message);
        SYS_recvmmsg => Receive(Messages);
        SYS_write => Send(Plain);
        SYS_writev => Send(Vector);
        SYS_sendto => Send(Addressed);
        SYS_sendmsg => Send(Message);
        SYS_sendmmsg => Send(Messages);
        SYS_getdents64 => List;
        SYS_lseek => Seek;
        SYS_flock => Lock(LockCall::File);

        SYS_openat => Path(Open);
        SYS_openat2 => Path(OpenHow);
        SYS_statx => Path(Statx);
        SYS_faccessat => Path(Access), |[at, path, mode, ..]| [at, path, mode, 0, 0, 0];
        SYS_faccessat2 => Path(Access);
        SYS_readlinkat => Path(ReadLink);
        SYS_getxattr => Path(GetAttribute), |[path, ..]| [HERE, path, 0, 0, 0, 0];
        SYS_lgetxattr => Path(GetAttribute), |[path, ..]| [HERE, path, 0, 0, 0, 0];

        SYS_socket => NewSocket;
        SYS_bind => Socket(SocketCall::Bind);
        SYS_getsockname => Socket(SocketCall::GetName);
        SYS_setsockopt => Socket(SocketCall::SetOption);
        SYS_getsockopt => Socket(SocketCall::GetOption);
        SYS_connect => Socket(SocketCall::Connect);
        SYS_listen => Socket(SocketCall::Connect);
        SYS_shutdown => Socket(SocketCall::Connect);
        SYS_getpeername => Socket(SocketCall::Connect);
        SYS_accept => Accept;
        SYS_accept4 => Accept;

        SYS_clock_gettime => Clock(ClockCall::Get(Timespec));
        SYS_gettimeofday => Clock(ClockCall::Get(Timeval)), |[time, ..]| [REALTIME, time, 0, 0, 0, 0];
        SYS_times => Clock(ClockCall::Ticks);
        SYS_clock_settime => Clock(ClockCall::Set(Timespec));
        SYS_settimeofday => Clock(ClockCall::Set(Timeval)), |[time, ..]| [REALTIME, time, 0, 0, 0, 0];
        SYS_clock_adjtime => Clock(ClockCall::Adjust);
        SYS_adjtimex => Clock(ClockCall::Adjust), |[timex, ..]| [REALTIME, timex, 0, 0, 0, 0];

        SYS_timer_create => Timer(TimerCall::Create);
        SYS_timer_settime => Timer(TimerCall::Set(Timespec));
        SYS_timer_gettime => Timer(TimerCall::Get(Timespec));
        SYS_timer_getoverrun => Timer(TimerCall::Overruns);
        SYS_timer_delete => Timer(TimerCall::Delete);
        SYS_timerfd_create => Timer(TimerCall::CreateDescriptor);
        SYS_timerfd_settime => Timer(TimerCall::SetDescriptor(Timespec));
        SYS_timerfd_gettime => Timer(TimerCall::GetDescriptor(Timespec));
        SYS_setitimer => Timer(TimerCall::SetInterval);
        SYS_getitimer => Timer(TimerCall::GetInterval);

        SYS_nanosleep => Wait(Sleep(Timespec)), |[time, left, ..]| [MONOTONIC, 0, time, left, 0, 0];
        SYS_clock_nanosleep => Wait(Sleep(Timespec));
        SYS_futex => Wait(Futex(Timespec));
        SYS_FUTEX_WAITV => Wait(FutexVector);
        SYS_pselect6 => Wait(Select(Timespec));
        SYS_ppoll => Wait(Relative(2, Timespec, None));
        SYS_epoll_pwait => Wait(Milliseconds(3));
        SYS_EPOLL_PWAIT2 => Wait(Relative(3, Format::Timespec64, None));
        SYS_rt_sigtimedwait => Wait(Relative(2, Timespec, Some(Errno::AGAIN)));
        SYS_semtimedop => Wait(Relative(3, Timespec, Some(Errno::AGAIN)));
        SYS_io_getevents => Wait(Relative(4, Timespec, None));
        SYS_mq_timedsend => Wait(Calendar(4, Timespec));
        SYS_mq_timedreceive => Wait(Calendar(4, Timespec));

        SYS_sched_yield => Yield;
        SYS_reboot => Reboot;
        SYS_io_uring_setup => IoUring;
    }
};

/// The calls that arm64 is too young to have.
#[cfg(not(target_arch = "aarch64"))]
const OLDER: &[Rule] = {
    use {PathCall::*, Syscall::*, libc::*};
    rules! {
        SYS_open => Path(Open), |[path, flags, ..]| [HERE, path, flags, 0, 0, 0];
        SYS_access => Path(Access), |[path, mode, ..]| [HERE, path, mode, 0, 0, 0];
        SYS_readlink => Path(ReadLink), |[path, buffer, size, ..]| [HERE, path, buffer, size, 0, 0];
        SYS_poll => Wait(WaitCall::Milliseconds(2));
        SYS_epoll_wait => Wait(WaitCall::Milliseconds(3));
    }
};
#[cfg(target_arch = "aarch64")]
const OLDER: &[Rule] = &[];

#[cfg(target_arch = "x86_64")]
const OWN: &[Rule] = {
    use {PathCall::*, Syscall::*, libc::*};
    rules! {
        SYS_pread64 => Receive(Buffers::AtOffset);
        SYS_fcntl => Lock(LockCall::Record);
        SYS_newfstatat => Path(Stat);
        SYS_fstat => Path(Stat), |[fd, stat, ..]| [fd, 0, stat, ITSELF, 0, 0];
        SYS_stat => Path(Stat), |[path, stat, ..]| [HERE, path, stat, 0, 0, 0];
        SYS_lstat => Path(Stat), |[path, stat, ..]| [HERE, path, stat, NO_FOLLOW, 0, 0];
        SYS_select => Wait(WaitCall::Select(Timeval));
        SYS_time => Clock(ClockCall::Seconds);
        SYS_alarm => Timer(TimerCall::Alarm);
    }
};

#[cfg(target_arch = "aarch64")]
const OWN: &[Rule] = {
    use {PathCall::*, Syscall::*, libc::*};
    rules! {
        SYS_pread64 => Receive(Buffers::AtOffset);
        SYS_fcntl => Lock(LockCall::Record);
        SYS_newfstatat => Path(Stat);
        SYS_fstat => Path(Stat), |[fd, stat, ..]| [fd, 0, stat, ITSELF, 0, 0];
    }
};

/// From 403 on, these are the forms with 64 bits of seconds.
#[cfg(target_arch = "arm")]
const OWN: &[Rule] = {
    use {Buffers::*, Format::Timespec64, PathCall::*, Syscall::*, WaitCall::*, libc::*};
    rules! {
        SYS_pread64 => Receive(AtOffset), |[fd, buffer, size, _, low, high]| [fd, buffer, size, low | high, 0, 0];
        SYS__llseek => Seek, |[fd, _, low, _, whence, _]| [fd, low, whence, 0, 0, 0];
        SYS_recv => Receive(Addressed), |[fd, buffer, size, flags, ..]| [fd, buffer, size, flags, 0, 0];
        SYS_send => Send(Addressed), |[fd, buffer, size, flags, ..]| [fd, buffer, size, flags, 0, 0];
        SYS_fcntl64 => Lock(LockCall::Record);
        SYS_fstatat64 => Path(Stat);
        SYS_fstat64 => Path(Stat), |[fd, stat, ..]| [fd, 0, stat, ITSELF, 0, 0];
        SYS_stat64 => Path(Stat), |[path, stat, ..]| [HERE, path, stat, 0, 0, 0];
        SYS_lstat64 => Path(Stat), |[path, stat, ..]| [HERE, path, stat, NO_FOLLOW, 0, 0];
        SYS__newselect => Wait(Select(Timeval));
        403 => Clock(ClockCall::Get(Timespec64));
        404 => Clock(ClockCall::Set(Timespec64));
        405 => Clock(ClockCall::Adjust);
        407 => Wait(Sleep(Timespec64));
        408 => Timer(TimerCall::Get(Timespec64));
        409 => Timer(TimerCall::Set(Timespec64));
        410 => Timer(TimerCall::GetDescriptor(Timespec64));
        411 => Timer(TimerCall::SetDescriptor(Timespec64));
        413 => Wait(Select(Timespec64));
        414 => Wait(Relative(2, Timespec64, None));
        417 => Receive(Messages);
        418 => Wait(Calendar(4, Timespec64));
        419 => Wait(Calendar(4, Timespec64));
        420 => Wait(Relative(3, Timespec64, Some(Errno::AGAIN)));
        421 => Wait(Relative(2, Timespec64, Some(Errno::AGAIN)));
        422 => Wait(Futex(Timespec64));
    }
};

impl Syscall {
    /// Whether it comes as a ptrace stop. `sendmsg` does, since the listener itself is handed over with one.
    pub fn is_traced(self) -> bool {
        matches!(
            self,
            Self::Receive(_) | Self::Accept | Self::Wait(_) | Self::List | Self::Send(Buffers::Message)
        )
    }

    pub fn takes_descriptor(self) -> bool {
        match self {
            Self::Timer(call) => matches!(call, TimerCall::SetDescriptor(_) | TimerCall::GetDescriptor(_)),
            Self::NewSocket | Self::Clock(_) | Self::Wait(_) | Self::Yield | Self::Reboot | Self::IoUring => {
                false
            }
            _ => true,
        }
    }

    /// Whether it is intercepted only in lockstep. Setting a clock always is, so that the machine's is safe.
    fn is_about_time(self) -> bool {
        match self {
            Self::Clock(call) => !matches!(call, ClockCall::Set(_) | ClockCall::Adjust),
            Self::Timer(_) | Self::Wait(_) | Self::Yield => true,
            _ => false,
        }
    }
}

/// The rules that are in force.
pub struct Rules(Vec<&'static Rule>);

impl Rules {
    pub fn new(is_in_lockstep: bool) -> Self {
        let all = COMMON.iter().chain(OLDER).chain(OWN);
        Self(all.filter(|rule| is_in_lockstep || !rule.syscall.is_about_time()).collect())
    }

    pub fn find(&self, number: i64) -> Option<&'static Rule> {
        self.0.iter().copied().find(|rule| rule.number == number)
    }

    /// The filter, in classic BPF over a `seccomp_data`.
    pub fn compile(&self) -> Vec<sock_filter> {
        const FUTEX_TIMEOUT: u32 = 16 + 3 * 8;
        let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
        let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
        let skip_unless = |value, count| step(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count);
        let give = |verdict| step(BPF_RET | BPF_K, verdict, 0, 0);
        let (allow, trace) = (give(libc::SECCOMP_RET_ALLOW), give(libc::SECCOMP_RET_TRACE));

        let mut program = vec![load(4), step(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH, 1, 0), allow, load(0)];
        for rule in &self.0 {
            let body = match rule.syscall {
                // Every contended lock is a futex call, and most have no timeout.
                Syscall::Wait(WaitCall::Futex(_)) => {
                    vec![
                        load(FUTEX_TIMEOUT),
                        skip_unless(0, 3),
                        load(FUTEX_TIMEOUT + 4),
                        skip_unless(0, 1),
                        allow,
                        trace,
                    ]
                }
                syscall if syscall.is_traced() => vec![trace],
                _ => vec![give(libc::SECCOMP_RET_USER_NOTIF)],
            };
            program.push(skip_unless(rule.number as u32, body.len() as u8));
            program.extend(body);
        }
        program.push(allow);
        program
    }
}
