//! The rings in RAM that carry the link where there is no USB. See [`MAILBOX_ADDRESS`](flatbridge_link::image::MAILBOX_ADDRESS).

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use flatbridge_link::image::RING_LEN;

#[repr(C)]
struct Ring {
    written: AtomicUsize,
    read: AtomicUsize,
    bytes: [AtomicU8; RING_LEN],
}

#[repr(C)]
struct Mailbox {
    inward: Ring,
    outward: Ring,
    idle_passes: AtomicUsize,
}

impl Ring {
    const fn new() -> Self {
        Self {
            written: AtomicUsize::new(0),
            read: AtomicUsize::new(0),
            bytes: [const { AtomicU8::new(0) }; _],
        }
    }
}

/// The loader leaves it as the RAM came up, so [`clear`] comes first.
#[unsafe(link_section = ".mailbox")]
static MAILBOX: Mailbox =
    Mailbox { inward: Ring::new(), outward: Ring::new(), idle_passes: AtomicUsize::new(0) };

pub fn clear() {
    let Mailbox { inward, outward, idle_passes } = &MAILBOX;
    for count in [&inward.written, &inward.read, &outward.written, &outward.read, idle_passes] {
        count.store(0, Relaxed);
    }
}

pub fn count_idle_pass() {
    MAILBOX.idle_passes.store(MAILBOX.idle_passes.load(Relaxed).wrapping_add(1), Relaxed);
}

pub fn read(buffer: &mut [u8]) -> usize {
    let Ring { written, read, bytes } = &MAILBOX.inward;
    let start = read.load(Relaxed);
    let length = written.load(Acquire).wrapping_sub(start).min(buffer.len());
    for (offset, byte) in buffer[..length].iter_mut().enumerate() {
        *byte = bytes[start.wrapping_add(offset) % RING_LEN].load(Relaxed);
    }
    read.store(start.wrapping_add(length), Release);
    length
}

/// Writes all of `packet`, or returns false.
pub fn write(packet: &[u8]) -> bool {
    let Ring { written, read, bytes } = &MAILBOX.outward;
    let start = written.load(Relaxed);
    let fits = start.wrapping_sub(read.load(Acquire)) <= RING_LEN - packet.len();
    if fits {
        for (offset, &byte) in packet.iter().enumerate() {
            bytes[start.wrapping_add(offset) % RING_LEN].store(byte, Relaxed);
        }
        written.store(start.wrapping_add(packet.len()), Release);
    }
    fits
}
