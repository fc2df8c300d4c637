//! The SPI target, as core 0 sees it: it sets core 1 up, patches the store, and reports the transfers.

mod machine;
mod reports;
mod target;
mod wires;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use flatbridge_link::pins::{CHIP_SELECTS, LINES, SPI_MOSI, SPI_SELECTS};
use flatbridge_link::plan::{BLANK, MAX_NODES, Node, Patches, Plan};
use flatbridge_link::{Channel, Miso, Pull};
use rp2040_hal::multicore::{Multicore, Stack};
use rp2040_hal::pac::io_bank0::gpio::gpio_ctrl::FUNCSEL_A;
use rp2040_hal::{Sio, pac};

use self::machine::NODES;
pub use self::machine::TheStore;
use self::reports::Reports;
use self::target::{COMMON, hold_busy};
use crate::chip::{self, put, sio};
use crate::watcher;

const MISO: u8 = SPI_MOSI + 1;
/// How many times a commit looks for a gap between transfers in one pass, which is a few microseconds.
const LOOKS_PER_PASS: u32 = 100;

pub fn start(power: &mut pac::PSM, processor: &mut pac::PPB, sio: pac::SIO) {
    static STACK: Stack<512> = Stack::new();
    for index in 0..=MAX_NODES {
        // SAFETY: core 1 has not started.
        unsafe { NODES.set(index, &Node::IDLE) };
    }
    let mut fifo = Sio::new(sio).fifo;
    Multicore::new(power, processor, &mut fifo).cores()[1]
        .spawn(STACK.take().unwrap(), || target::run())
        .unwrap();
}

#[derive(Default)]
#[repr(C)]
pub struct Spi {
    is_started: bool,
    commit: Option<(u16, u8)>,
    plans: [Option<Plan>; CHIP_SELECTS],
    reports: Reports,
    patches: Patches,
}

impl Spi {
    /// The session has ended.
    pub fn close(&mut self) {
        COMMON.may_run.store(false, Release);
        while COMMON.is_running.load(Acquire) {
            watcher::report_again(wires::selects());
        }
        // SAFETY: core 1 has stopped, and so have the I2C buses.
        unsafe { TheStore::fill(BLANK) };
        (self.is_started, self.commit, self.plans) = Default::default();
        self.patches.0.clear();
    }

    pub fn set_node(&mut self, index: u8, node: &Node) {
        if !self.is_started {
            // SAFETY: core 1 is not running.
            unsafe { NODES.set(index.into(), node) };
        }
    }

    pub fn set_plan(&mut self, select: u8, plan: &Plan) {
        if let Some(own) = self.plans.get_mut(usize::from(select)).filter(|_| !self.is_started) {
            *own = Some(Plan { busy: plan.busy.filter(|line| LINES.contains(&line.0)), ..*plan });
        }
    }

    pub fn set_pins(&mut self, mode: u8, miso: Miso) {
        let used = SPI_SELECTS.zip(&self.plans).filter_map(|(pin, plan)| plan.and(Some(pin)));
        if !core::mem::replace(&mut self.is_started, true) {
            for pin in used.chain([SPI_MOSI, SPI_MOSI + 2]) {
                chip::connect(pin, FUNCSEL_A::NULL, Pull::None, true);
            }
            wires::set_up(mode);
            // SAFETY: core 1 is not running.
            unsafe { *COMMON.plans.get() = self.plans };
            COMMON.changes.store(0, Relaxed);
            self.reports.begin();
            COMMON.may_run.store(true, Release);
            cortex_m::asm::sev();
            while !COMMON.is_running.load(Acquire) {
                core::hint::spin_loop();
            }
        }
        match miso {
            Miso::StuckHigh => put(sio().gpio_out_set(), 1 << MISO),
            _ => put(sio().gpio_out_clr(), 1 << MISO),
        }
        put(sio().gpio_oe_set(), 1 << MISO);
        let function = match miso {
            Miso::Released => FUNCSEL_A::NULL,
            Miso::Answering => FUNCSEL_A::PIO0,
            Miso::StuckLow | Miso::StuckHigh => FUNCSEL_A::SIO,
        };
        chip::connect(MISO, function, Pull::None, true);
    }

    pub fn add_patches(&mut self, bytes: &[u8]) {
        self.patches.0.extend_from_slice(bytes).ok();
    }

    pub fn commit(&mut self, changes: u16, busy: u8) {
        self.commit = Some((changes, busy));
    }

    /// Returns whether there was anything to do.
    pub fn poll(&mut self, channel: &mut Channel, now: u32) -> bool {
        if let Some((changes, busy)) = self.commit
            && (0..LOOKS_PER_PASS).any(|_| !COMMON.is_in_transfer.load(Relaxed))
        {
            self.reports.note_commit();
            self.patches.apply(&mut TheStore);
            self.patches.0.clear();
            self.commit = None;
            let is_behind = || COMMON.changes.load(Relaxed) as u16 != changes;
            for (select, line) in
                self.plans.iter().enumerate().filter_map(|(select, plan)| Some((select, (*plan)?.busy?)))
            {
                if !is_behind() {
                    hold_busy(line, busy >> select & 1 == 1);
                    // Core 1 may have begun to hold it just now.
                    if is_behind() {
                        hold_busy(line, true);
                    }
                }
            }
        }
        self.is_started && (self.reports.send(channel, now) || self.commit.is_some())
    }
}
