//! The few things that no safe wrapper offers. This is the only module with `unsafe` in it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

use rustix::io::Errno;
use tokio::io::unix::AsyncFd;

/// Puts the calling thread, and no other, under SCHED_FIFO, or with zero under ordinary scheduling.
pub fn set_fifo_priority(priority: u8) -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, for which zero is valid.
    let mut param: libc::sched_param = unsafe { std::mem::zeroed() };
    param.sched_priority = priority.into();
    let policy = if priority == 0 { libc::SCHED_OTHER } else { libc::SCHED_FIFO };
    // SAFETY: the thread is our own, and `param` outlives the call.
    match unsafe { libc::pthread_setschedparam(libc::pthread_self(), policy, &param) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// Makes glibc return large blocks, such as a checkpoint's, to the kernel. By default it keeps them once freed.
pub fn give_back_large_blocks() {
    // SAFETY: it only sets a parameter, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Takes over the descriptor of a type that predates `OwnedFd`.
pub fn take_descriptor(owner: impl IntoRawFd) -> OwnedFd {
    // SAFETY: `into_raw_fd` hands over sole ownership of an open descriptor.
    unsafe { OwnedFd::from_raw_fd(owner.into_raw_fd()) }
}

/// A copy of `fd` that the control thread can wait on.
pub fn awaitable(fd: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the copy is owned by the result alone, so it stays open and the same for as long as that lives.
    Ok(unsafe { AsyncFd::register(fd.try_clone_to_owned()?) }?)
}

/// Terminal settings that pass every byte untouched. They go through the C library, because rustix
/// needs `TCGETS2`, which qemu-user lacks.
pub struct RawMode(libc::termios);

impl RawMode {
    pub fn of(tty: BorrowedFd) -> io::Result<Self> {
        // SAFETY: `termios` is plain integers, for which zero is valid.
        let mut settings: libc::termios = unsafe { std::mem::zeroed() };
        // SAFETY: the descriptor is open, and `settings` outlives the call.
        checked(unsafe { libc::tcgetattr(tty.as_raw_fd(), &mut settings) })?;
        // SAFETY: it changes nothing but `settings`.
        unsafe { libc::cfmakeraw(&mut settings) };
        Ok(Self(settings))
    }

    pub fn apply(&self, tty: BorrowedFd) -> Result<(), Errno> {
        // SAFETY: the descriptor is open, and the settings are only read.
        checked(unsafe { libc::tcsetattr(tty.as_raw_fd(), libc::TCSANOW, &self.0) })
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

/// The signal that ends a worker's blocking call.
const INTERRUPT: libc::c_int = libc::SIGURG;

/// Lets [`interrupt`] work: the signal gets a handler that does nothing, and calls do not restart after it.
pub fn allow_interrupts() -> io::Result<()> {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: `sigaction` is plain data, and zero means no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = ignore as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: an empty handler is safe to run at any point.
    checked(unsafe { libc::sigaction(INTERRUPT, &action, std::ptr::null_mut()) })
}

/// Makes the blocking call of one of our threads fail with `EINTR`. Unlike `pthread_kill` it takes no lock.
pub fn interrupt(thread_id: i32) {
    // SAFETY: no memory is passed, and the kernel refuses an id that is not one of this process's threads.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread_id, INTERRUPT) };
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Room for any of the serial structures below, seen as 32-bit words.
#[repr(C, align(8))]
#[derive(Default)]
struct SerialWords([u32; 32]);

#[derive(Clone, Copy)]
enum SerialRequest {
    GetInfo,
    SetInfo,
    GetCounts,
    GetRs485,
    SetRs485,
}

fn serial_ioctl(tty: &OwnedFd, request: SerialRequest, words: &mut SerialWords) -> io::Result<()> {
    let code = [libc::TIOCGSERIAL, libc::TIOCSSERIAL, libc::TIOCGICOUNT, libc::TIOCGRS485, libc::TIOCSRS485]
        [request as usize];
    // SAFETY: each of these reads or writes one structure of at most 80 bytes, and follows no pointer in it.
    checked(unsafe { libc::ioctl(tty.as_raw_fd(), code, std::ptr::from_mut(words)) })
}

pub fn request_low_latency(tty: &OwnedFd) -> io::Result<()> {
    const FLAGS: usize = 4;
    const ASYNC_LOW_LATENCY: u32 = 1 << 13;
    let mut info = SerialWords::default();
    serial_ioctl(tty, SerialRequest::GetInfo, &mut info)?;
    info.0[FLAGS] |= ASYNC_LOW_LATENCY;
    serial_ioctl(tty, SerialRequest::SetInfo, &mut info)
}

/// Has the kernel drive RTS while it sends. The polarity is the device tree's, or else active high.
pub fn enable_rs485(tty: &OwnedFd, receives_own_echo: bool) -> io::Result<()> {
    const ENABLED: u32 = 1 << 0;
    const RTS_ON_SEND: u32 = 1 << 1;
    const RTS_AFTER_SEND: u32 = 1 << 2;
    const RX_DURING_TX: u32 = 1 << 4;
    let mut settings = SerialWords::default();
    serial_ioctl(tty, SerialRequest::GetRs485, &mut settings)?;
    let flags = &mut settings.0[0];
    *flags = *flags & !RX_DURING_TX | ENABLED | if *flags & RTS_AFTER_SEND == 0 { RTS_ON_SEND } else { 0 };
    *flags |= if receives_own_echo { RX_DURING_TX } else { 0 };
    serial_ioctl(tty, SerialRequest::SetRs485, &mut settings)
}

/// The kernel's running total of framing errors, overruns, parity errors, breaks and buffer overruns.
pub fn line_errors(tty: &OwnedFd) -> io::Result<u32> {
    let mut counts = SerialWords::default();
    serial_ioctl(tty, SerialRequest::GetCounts, &mut counts)?;
    Ok(counts.0[6..11].iter().fold(0, |total, &count| total.wrapping_add(count)))
}

thread_local! {
    static HEAP_CALLS: Cell<u64> = const { Cell::new(0) };
}

/// How often the calling thread has allocated or freed. The real-time thread shows its own count, so a
/// model that breaks the rule is caught on the bench as well as in tests.
pub fn heap_calls() -> u64 {
    HEAP_CALLS.get()
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn count_heap_call() {
    HEAP_CALLS.set(HEAP_CALLS.get() + 1);
}

// SAFETY: every call goes unchanged to the system allocator, and counting does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_heap_call();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    /// The default would write the zeros, and so make every page of a large, mostly unused buffer resident.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count_heap_call();
        // SAFETY: the caller keeps this method's contract, which is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count_heap_call();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count_heap_call();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}
