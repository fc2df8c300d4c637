//! Core 1, which does nothing but answer SPI. All that a select needs is worked out before it comes.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, compiler_fence};

use flatbridge_link::pins::CHIP_SELECTS;
use flatbridge_link::plan::{MAX_NODES, Plan, Store};

use super::machine::{
    BROKEN, DESELECTED, LOG, LOG_LEN, Machine, NODES, Node, SELECTED, STREAMING, TheStore, spi_answer,
};
use super::wires::{self, selects};
use crate::chip::{self, change};

/// What the two cores share, besides the store and the log.
#[repr(C)]
pub struct Common {
    /// Core 0 asks, and core 1 says when it has got there.
    pub may_run: AtomicBool,
    pub is_running: AtomicBool,
    /// Whether a transfer is under way whose plan takes no patches meanwhile.
    pub is_in_transfer: AtomicBool,
    /// Counts the transfers that may have changed a unit.
    pub changes: AtomicU32,
    /// Core 0 has these and the nodes while core 1 is not running, and core 1 while it is.
    pub plans: UnsafeCell<[Option<Plan>; CHIP_SELECTS]>,
}

// SAFETY: the two flags hand the plans over.
unsafe impl Sync for Common {}

pub static COMMON: Common = Common {
    may_run: AtomicBool::new(false),
    is_running: AtomicBool::new(false),
    is_in_transfer: AtomicBool::new(false),
    changes: AtomicU32::new(0),
    plans: UnsafeCell::new([None; _]),
};

/// Holds a busy line at this level whatever it is told to drive, or ends that.
#[inline(always)]
pub fn hold_busy((pin, is_high): (u8, bool), is_held: bool) {
    const OVERRIDE: u32 = 0b10 << 8;
    const TO_HIGH: u32 = 0b01 << 8;
    let bits = OVERRIDE | if is_high { TO_HIGH } else { 0 };
    change(chip::io().gpio(usize::from(pin) % 16).gpio_ctrl(), bits, is_held);
}

#[inline(always)]
fn log(entry: u32) {
    let count = LOG.count.load(Relaxed);
    LOG.entries[count as usize % LOG_LEN].store(entry, Relaxed);
    // The cores see each other's writes in order, so only the compiler needs a fence.
    compiler_fence(Release);
    LOG.count.store(count.wrapping_add(1), Relaxed);
}

/// A chip select, and where its plan has got to.
#[repr(C)]
struct Target {
    machine: Machine,
    takes_no_patches: bool,
    busy: Option<(u8, bool)>,
    /// In the store, or for a stream the machine's last reply.
    first_reply: *const u8,
    is_absent: &'static AtomicU8,
    selected: u32,
    first_node: (*const Node, u32),
    prefetch: Option<[u32; 3]>,
}

pub fn run() -> ! {
    loop {
        while !COMMON.may_run.load(Acquire) {
            cortex_m::asm::wfe();
        }
        // SAFETY: core 0 leaves them alone until `is_running` has been set and cleared.
        serve(unsafe { &*COMMON.plans.get() });
        COMMON.is_running.store(false, Release);
    }
}

fn serve(plans: &[Option<Plan>; CHIP_SELECTS]) {
    let mut targets: [_; CHIP_SELECTS] =
        core::array::from_fn(|select| Some(Target::new(select, plans[select].as_ref()?)));
    let targets: [_; CHIP_SELECTS] = core::array::from_fn(|select| {
        let target = targets[select].as_mut()?;
        if !target.takes_no_patches {
            target.first_reply = (&raw const target.machine.last_reply).cast();
        }
        Some(core::ptr::NonNull::from(target))
    });
    // For each combination of levels: the first chip select that is low and has a plan.
    let chosen: [_; 1 << CHIP_SELECTS] = core::array::from_fn(|levels| {
        (0..CHIP_SELECTS).find_map(|select| targets[select].filter(|_| levels >> select & 1 == 0))
    });
    COMMON.is_running.store(true, Release);
    // A select that is there before the last transfer has been dealt with may have had its first clock too.
    let mut ending = DESELECTED;
    loop {
        let Some(levels) = selects().take() else {
            ending = DESELECTED;
            continue;
        };
        if let Some(mut target) = chosen[levels as usize % chosen.len()] {
            // SAFETY: the targets outlive this loop, and only one is borrowed at a time.
            unsafe { target.as_mut() }.transfer(core::mem::replace(&mut ending, BROKEN));
        }
        if !COMMON.may_run.load(Relaxed) {
            return;
        }
    }
}

impl Target {
    fn new(select: usize, plan: &Plan) -> Self {
        let node = NODES.get(plan.first_node.into()).cast_const();
        // SAFETY: core 0 has set every node.
        let (left, first_node) = (unsafe { (*node).length }.into(), plan.first_node.into());
        Self {
            machine: Machine {
                first_node,
                last_reply: u32::MAX,
                address: 0,
                node,
                left,
                block: chip::pio0(),
                log: &LOG,
            },
            takes_no_patches: !plan.is_stream,
            busy: plan.busy,
            first_reply: TheStore::at(plan.first_reply).as_ptr(),
            is_absent: TheStore::at(plan.start),
            selected: SELECTED | select as u32 | if plan.is_stream { STREAMING } else { 0 },
            first_node: (node, left),
            prefetch: plan.prefetch,
        }
    }

    #[inline(always)]
    fn transfer(&mut self, ending: u32) {
        let drives = !self.is_absent.load(Relaxed) & 1;
        // SAFETY: it points into the store, or into this target.
        wires::begin_transfer(unsafe { self.first_reply.read_volatile() }, drives);
        COMMON.is_in_transfer.store(self.takes_no_patches, Relaxed);
        if drives == 0 {
            log(self.selected & !STREAMING);
            (self.machine.node, self.machine.left) = (NODES.get(MAX_NODES), 0);
        } else {
            log(self.selected);
            if let Some([window, cursor, to]) = self.prefetch {
                TheStore.set(to, TheStore.byte(window.wrapping_add(TheStore.byte(cursor).into())));
            }
        }
        // SAFETY: every node has been set, and points only into the store.
        let changes = unsafe { spi_answer(&mut self.machine) };
        if changes > 0 {
            COMMON.changes.store(COMMON.changes.load(Relaxed).wrapping_add(1), Relaxed);
            if let Some(line) = self.busy {
                hold_busy(line, true);
            }
        }
        log(if wires::end_transfer() { ending } else { BROKEN });
        COMMON.is_in_transfer.store(false, Relaxed);
        if self.takes_no_patches || drives == 0 {
            ((self.machine.node, self.machine.left), self.machine.last_reply) = (self.first_node, u32::MAX);
        }
    }
}
