//! The store, the log and the nodes, laid out for `machine.s`.

use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

use flatbridge_link::plan::{self, MAX_NODES, Op, Origin, PAGE_LEN, STORE_LEN, Store};
use rp2040_hal::pac::pio0::RegisterBlock;

pub const LOG_LEN: usize = 4096;
/// An entry of the log is one of these, plus a woven byte or a chip select.
pub const BYTE: u32 = 0;
pub const BYTE_ENDING_WAIT: u32 = 1 << 16;
pub const SELECTED: u32 = 2 << 16;
pub const DESELECTED: u32 = 3 << 16;
pub const BROKEN: u32 = 4 << 16;
/// Added to a chip select whose unit is on the bus, and whose commands go on from one transfer to the next.
pub const STREAMING: u32 = 1 << 8;

/// Core 1 writes it, and never waits for core 0 to read.
#[repr(C)]
pub struct Log {
    pub count: AtomicU32,
    pub entries: [AtomicU32; LOG_LEN],
}

pub static LOG: Log = Log { count: AtomicU32::new(0), entries: [const { AtomicU32::new(0) }; _] };

#[repr(align(4))]
struct Bytes([AtomicU8; STORE_LEN]);

static STORE: Bytes = Bytes([const { AtomicU8::new(0) }; _]);
static NO_BRANCHES: [u8; 256] = [0; _];

pub struct TheStore;

impl Store for TheStore {
    fn byte(&self, place: u32) -> u8 {
        Self::at(place).load(Relaxed)
    }

    fn set(&mut self, place: u32, byte: u8) {
        Self::at(place).store(byte, Relaxed);
    }
}

impl TheStore {
    pub fn at(place: u32) -> &'static AtomicU8 {
        &STORE.0[place as usize % STORE_LEN]
    }

    /// `None` unless all from `place` to `place + reach` is in the store.
    fn pointer(place: u32, reach: u32) -> Option<*mut u8> {
        (place.checked_add(reach)? < STORE_LEN as u32)
            .then(|| STORE.0.as_ptr().wrapping_add(place as usize).cast_mut().cast())
    }

    /// # Safety
    /// Neither core 1 nor an I2C bus may be using it.
    pub unsafe fn fill(byte: u8) {
        // SAFETY: it is the whole store, which nobody else is using.
        unsafe { STORE.0.as_ptr().cast_mut().write_bytes(byte, STORE_LEN) };
    }
}

type Code = unsafe extern "C" fn();

/// A [`plan::Node`], with its places as pointers that have been checked.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Node {
    pub length: u16,
    next: u8,
    skip: u8,
    changes: bool,
    and: u8,
    or: u8,
    enter: Code,
    resume: Code,
    reply: *mut u8,
    window: *mut u8,
    mask: u32,
    keep: u32,
    branches: *const u8,
    /// These may be null.
    pages: *mut u8,
    flag: *mut u8,
    effect: *mut u8,
}

/// The one after the last is for a unit that is not on the bus.
pub struct Nodes(UnsafeCell<[MaybeUninit<Node>; MAX_NODES + 1]>);

// SAFETY: core 0 writes them only while core 1 is not running.
unsafe impl Sync for Nodes {}

pub static NODES: Nodes = Nodes(UnsafeCell::new([MaybeUninit::uninit(); _]));

impl Nodes {
    pub fn get(&self, index: usize) -> *mut Node {
        self.0.get().cast::<Node>().wrapping_add(index.min(MAX_NODES))
    }

    /// A node that reaches outside the store idles.
    ///
    /// # Safety
    /// Core 1 must not be running.
    pub unsafe fn set(&self, index: usize, node: &plan::Node) {
        let node = Node::new(node).or(Node::new(&plan::Node::IDLE)).unwrap();
        // SAFETY: the pointer is within the array.
        unsafe { self.get(index).write(node) };
    }
}

impl Node {
    fn new(node: &plan::Node) -> Option<Self> {
        let (enter, resume): (Code, Code) = match node.op {
            Op::Fixed => (spi_fixed, spi_fixed),
            Op::Command => (spi_command, spi_command),
            Op::Address => (spi_address, spi_address),
            Op::Lookup => (spi_lookup, spi_lookup),
            Op::Read => (spi_enter_read, spi_read),
            Op::Write => (spi_enter_write, spi_write),
            Op::Clear => (spi_enter_clear, spi_clear),
            Op::Wait => (spi_enter_wait, spi_wait),
        };
        let (is_indexed, is_read) =
            (matches!(node.op, Op::Command | Op::Lookup), matches!(node.op, Op::Lookup | Op::Read));
        let (window, pages) = match node.is_paged && is_read {
            true => (TheStore::pointer(0, 0)?, TheStore::pointer(node.window, node.mask / PAGE_LEN as u32)?),
            false if is_indexed && !node.window.is_multiple_of(4) => return None,
            false => {
                (TheStore::pointer(node.window, node.mask | if is_indexed { 3 } else { 0 })?, null_mut())
            }
        };
        let optional =
            |is_used: bool, place| if is_used { TheStore::pointer(place, 0) } else { Some(null_mut()) };
        Some(Self {
            length: node.length,
            next: node.next,
            skip: node.skip,
            changes: node.changes,
            and: node.effect.and,
            or: node.effect.or,
            enter,
            resume,
            reply: TheStore::pointer(node.reply, 0)?,
            window,
            mask: node.mask,
            keep: if node.origin == Origin::Zero { 0 } else { u32::MAX },
            branches: if node.branches == 0 {
                NO_BRANCHES.as_ptr()
            } else {
                TheStore::pointer(node.branches, 255)?
            },
            pages,
            flag: optional(node.op == Op::Wait || node.origin == Origin::Cursor, node.flag)?,
            effect: optional(node.effect.place != 0, node.effect.place)?,
        })
    }
}

/// What `spi_answer` loads into r1 to r7. It stores the next four after the first back.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Machine {
    pub first_node: u32,
    pub last_reply: u32,
    pub address: u32,
    pub node: *const Node,
    pub left: u32,
    pub block: &'static RegisterBlock,
    pub log: &'static Log,
}

unsafe extern "C" {
    /// Answers until the chip selects change. Returns how many nodes it entered that may change the unit.
    pub fn spi_answer(machine: &mut Machine) -> u32;

    fn spi_fixed();
    fn spi_command();
    fn spi_address();
    fn spi_lookup();
    fn spi_enter_read();
    fn spi_read();
    fn spi_enter_write();
    fn spi_write();
    fn spi_enter_clear();
    fn spi_clear();
    fn spi_enter_wait();
    fn spi_wait();
}

const _: () = assert!(STORE_LEN == 1 << 17 && PAGE_LEN == 1 << 12, "machine.s shifts by these");

core::arch::global_asm!(
    include_str!("machine.s"),
    NODES = sym NODES,
    NODE_LEN = const size_of::<Node>(),
    LOG_BITS = const LOG_LEN.ilog2(),
    LENGTH = const offset_of!(Node, length),
    NEXT = const offset_of!(Node, next),
    SKIP = const offset_of!(Node, skip),
    CHANGES = const offset_of!(Node, changes),
    AND = const offset_of!(Node, and),
    OR = const offset_of!(Node, or),
    ENTER = const offset_of!(Node, enter),
    RESUME = const offset_of!(Node, resume),
    REPLY = const offset_of!(Node, reply),
    WINDOW = const offset_of!(Node, window),
    MASK = const offset_of!(Node, mask),
    KEEP = const offset_of!(Node, keep),
    BRANCHES = const offset_of!(Node, branches),
    PAGES = const offset_of!(Node, pages),
    FLAG = const offset_of!(Node, flag),
    EFFECT = const offset_of!(Node, effect),
);
