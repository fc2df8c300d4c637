//! The few things that no safe wrapper offers. This is the only module with `unsafe` in it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

use tokio::io::unix::AsyncFd;

/// Puts the calling thread, and no other, under SCHED_FIFO.
pub fn set_fifo_priority(priority: u8) -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, for which zero is valid.
    let mut param: libc::sched_param = unsafe { std::mem::zeroed() };
    param.sched_priority = priority.into();
    // SAFETY: the thread is our own, and `param` outlives the call.
    match unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &param) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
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
