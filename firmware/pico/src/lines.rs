//! Discrete lines: outputs that change at their time, and inputs with time stamps.

use flatbridge_link::pins::LINES;
use flatbridge_link::{Drive, Pull};
use rp2040_hal::pac::Interrupt;
use rp2040_hal::pac::io_bank0::gpio::gpio_ctrl::FUNCSEL_A;

use crate::chip::{self, CYCLES_PER_MICROSECOND, has_come, put, sio, timer};
use crate::shared::{Priority, Shared, enable};
use crate::state_machine::StateMachine;
use crate::watcher;

const ALARM: u32 = 1 << 0;
/// An edge shows about this many microseconds after its alarm.
const HANDLER_TIME: u32 = 1;

/// What happens in one microsecond, with a bit for each pin.
#[derive(Clone, Copy, Default)]
struct Edge {
    at: u32,
    low: u16,
    high: u16,
    released: u16,
}

impl Edge {
    fn set(&mut self, pin: u8, drive: Option<Drive>) {
        for (pins, own) in [
            (&mut self.low, Drive::Low),
            (&mut self.high, Drive::High),
            (&mut self.released, Drive::Released),
        ] {
            *pins = *pins & !(1 << pin) | u16::from(drive == Some(own)) << pin;
        }
    }

    #[inline(always)]
    fn apply(self) {
        put(sio().gpio_out_clr(), self.low.into());
        put(sio().gpio_out_set(), self.high.into());
        put(sio().gpio_oe_set(), (self.low | self.high).into());
        put(sio().gpio_oe_clr(), self.released.into());
    }
}

/// The earliest is last.
static EDGES: Shared<heapless::Vec<Edge, 128>> = Shared::new(Interrupt::TIMER_IRQ_0, heapless::Vec::new());

#[derive(Default)]
struct Changes {
    /// Times and levels.
    queue: heapless::Deque<(u32, u32), 256>,
    overflows: u32,
}

static CHANGES: Shared<Changes> =
    Shared::new(Interrupt::PIO0_IRQ_0, Changes { queue: heapless::Deque::new(), overflows: 0 });

pub enum Refusal {
    Full,
    /// Its time had passed, so it was driven at once.
    Late,
}

fn watcher() -> StateMachine {
    StateMachine { block: chip::pio0(), index: 0 }
}

pub fn start() {
    put(timer().inte(), timer().inte().read().bits() | ALARM);
    enable(Interrupt::TIMER_IRQ_0, Priority::Highest);

    // One look each microsecond, so that a fast signal cannot keep the processor in the handler.
    watcher::start(watcher(), LINES.start, CYCLES_PER_MICROSECOND / 4);
    watcher().interrupt_on_report();
    enable(Interrupt::PIO0_IRQ_0, Priority::Low);
}

/// The session has ended.
pub fn close() {
    EDGES.lock(|edges| edges.clear());
    LINES.for_each(|pin| apply(pin, Drive::Released));
    CHANGES.lock(|changes| {
        changes.queue.clear();
        changes.overflows = 0;
    });
}

pub fn configure(pin: u8, pull: Pull, is_watched: bool) {
    if LINES.contains(&pin) {
        chip::connect(pin, FUNCSEL_A::SIO, pull, is_watched);
        watcher::report_again(watcher());
    }
}

fn apply(pin: u8, drive: Drive) {
    let mut edge = Edge::default();
    edge.set(pin, Some(drive));
    edge.apply();
}

pub fn drive(pin: u8, drive: Drive) {
    if LINES.contains(&pin) {
        EDGES.lock(|edges| edges.iter_mut().for_each(|edge| edge.set(pin, None)));
        apply(pin, drive);
    }
}

pub fn schedule(pin: u8, drive: Drive, at: u32) -> Result<(), Refusal> {
    if !LINES.contains(&pin) {
        return Ok(());
    }
    let (is_late, at) = (has_come(at, chip::now()), at.wrapping_sub(HANDLER_TIME));
    EDGES.lock(|edges| {
        let place = edges.partition_point(|edge| !has_come(edge.at, at));
        if edges.get(place).is_none_or(|edge| edge.at != at) {
            edges.insert(place, Edge { at, ..Edge::default() }).map_err(|_| Refusal::Full)?;
        }
        edges[place].set(pin, Some(drive));
        apply_due(edges);
        if is_late { Err(Refusal::Late) } else { Ok(()) }
    })
}

#[inline(always)]
fn apply_due(edges: &mut heapless::VecView<Edge>) {
    while let Some(&edge @ Edge { at, .. }) = edges.last() {
        if !has_come(at, chip::now()) {
            put(timer().alarm0(), at);
            // The alarm fires only on its very microsecond, which may have come meanwhile.
            if !has_come(at, chip::now()) {
                return;
            }
        }
        edge.apply();
        edges.pop();
    }
}

pub extern "C" fn on_edge_due() {
    put(timer().intr(), ALARM);
    // SAFETY: this is that interrupt's handler.
    unsafe { EDGES.in_handler(|edges| apply_due(edges)) }
}

pub extern "C" fn on_levels() {
    let Some(levels) = watcher().take() else { return };
    let note = |changes: &mut Changes| {
        // The latest levels are never the ones to be lost.
        if changes.queue.is_full() {
            changes.queue.pop_back();
            changes.overflows = changes.overflows.wrapping_add(1);
        }
        changes.queue.push_back((chip::now(), levels << LINES.start)).ok();
    };
    // SAFETY: this is that interrupt's handler.
    unsafe { CHANGES.in_handler(note) }
}

/// The oldest change that has not been sent: its time, and the levels after it.
pub fn take_change() -> Option<(u32, u32)> {
    CHANGES.lock(|changes| changes.queue.pop_front())
}

pub fn overflows() -> u32 {
    CHANGES.lock(|changes| changes.overflows)
}
