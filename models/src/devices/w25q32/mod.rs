//! 4 MiB of NOR flash with the commands of the Winbond W25Q32, on SPI.
//!
//! Programming clears bits, and erasing sets them. Either changes the array when its time is up, or in part when the
//! power goes before that. A large erase goes sector by sector, so that no one call takes long.

mod status;

use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use status::StatusRegisters;

use crate::answer_plan::{AnswerPlan, Check, Op, REPLIES, Step};
use crate::protocols::clocked::{Clocked, Layout, Names, name_of};
use crate::quantity::RATIO;
use crate::{
    BusKind, Context, Direction, Fields, Link, Memory, Model, Rng, Setup, Signal, Snapshot, SpinWatch, Time,
    Timer, Value, Vocabulary,
};

const SECTOR_SIZE: usize = Memory::PAGE;
const SECTORS: usize = 1024;
const SIZE: usize = SECTORS * SECTOR_SIZE;
const PAGE_SIZE: usize = 256;
const ARRAY: usize = 0;
const WEAR: usize = 1;

const WRITE_STATUS: u8 = 0x01;
const PAGE_PROGRAM: u8 = 0x02;
const READ_DATA: u8 = 0x03;
const WRITE_DISABLE: u8 = 0x04;
const READ_STATUS_1: u8 = 0x05;
const WRITE_ENABLE: u8 = 0x06;
const FAST_READ: u8 = 0x0B;
const WRITE_STATUS_3: u8 = 0x11;
const READ_STATUS_3: u8 = 0x15;
const SECTOR_ERASE: u8 = 0x20;
const WRITE_STATUS_2: u8 = 0x31;
const READ_STATUS_2: u8 = 0x35;
const READ_UNIQUE_ID: u8 = 0x4B;
const VOLATILE_WRITE_ENABLE: u8 = 0x50;
const BLOCK_ERASE_32K: u8 = 0x52;
const CHIP_ERASE_ALT: u8 = 0x60;
const ENABLE_RESET: u8 = 0x66;
const MANUFACTURER_DEVICE_ID: u8 = 0x90;
const RESET_DEVICE: u8 = 0x99;
const JEDEC_ID: u8 = 0x9F;
const RELEASE_POWER_DOWN: u8 = 0xAB;
const POWER_DOWN: u8 = 0xB9;
const CHIP_ERASE: u8 = 0xC7;
const BLOCK_ERASE_64K: u8 = 0xD8;
/// Dual and quad transfers, SFDP, the security registers, the locks of single blocks, and suspending.
const UNMODELLED: [u8; 19] = [
    0x32, 0x3B, 0x6B, 0x77, 0x92, 0x94, 0xBB, 0xEB, 0x5A, 0x42, 0x44, 0x48, 0x36, 0x39, 0x3D, 0x7E, 0x98,
    0x75, 0x7A,
];
/// The commands that are followed by an address.
const ADDRESSED: Names = &[
    (PAGE_PROGRAM, "PROGRAM"),
    (READ_DATA, "READ"),
    (FAST_READ, "FAST_READ"),
    (SECTOR_ERASE, "ERASE_4K"),
    (BLOCK_ERASE_32K, "ERASE_32K"),
    (BLOCK_ERASE_64K, "ERASE_64K"),
];
const PLAIN: Names = &[
    (WRITE_DISABLE, "WRITE_DISABLE"),
    (READ_STATUS_1, "STATUS"),
    (WRITE_ENABLE, "WRITE_ENABLE"),
    (READ_UNIQUE_ID, "UNIQUE_ID"),
    (RESET_DEVICE, "RESET"),
    (JEDEC_ID, "JEDEC_ID"),
    (RELEASE_POWER_DOWN, "WAKE"),
    (POWER_DOWN, "SLEEP"),
    (CHIP_ERASE, "ERASE_CHIP"),
];

const IDENTITY: [u8; 3] = [0xEF, 0x40, 0x16];
const DEVICE_ID: u8 = 0x15;
const PROGRAM_TIME: Duration = Duration::from_micros(400);
const BUSY_POWER: f64 = 0.066;
const MAX_STUCK_BITS: u32 = 64;

pub struct Flash {
    unique_id: u64,
    endurance: u32,
    timer: Timer,

    busy: Signal<bool>,
    write_enabled: Signal<bool>,
    asleep: Signal<bool>,
    max_wear: Signal<u32>,
    stuck_bits: Signal,
    extra_wear: Signal,

    memories: [Memory; 2],
    state: State,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate")]
enum Operation {
    Program { start: usize, bytes: heapless::Vec<u8, PAGE_SIZE> },
    Erase { sectors: Range<usize> },
}

impl Operation {
    fn sectors(&self) -> Range<usize> {
        match self {
            Self::Program { start, .. } => start / SECTOR_SIZE..start / SECTOR_SIZE + 1,
            Self::Erase { sectors } => sectors.clone(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    operation: Option<Operation>,
    /// A step programs one page, or erases one sector.
    step_started_at: Time,
    step_duration: Duration,
    is_reset_enabled: bool,
    status: StatusRegisters,
    spin_watch: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Flash {
    let layout = Layout::Commands { changes: |_| false, decode, declare };
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, layout, ""));
    unit.electrical("5 ms", "0 s", "0.03 mW");
    unit.reports(&["busy", "write_enabled"]);
    unit.memory_file();
    let p = &mut *unit.params;
    Flash {
        unique_id: p.integer("unique_id", "0x0123456789ABCDEF", 0..=u64::MAX, "What command 4B gives"),
        endurance: p.integer(
            "endurance",
            "100000",
            1..=1_000_000_000,
            "Erases before a sector has stuck bits",
        ) as u32,
        timer: unit.timer(),

        busy: unit.flag("busy", "Whether it is programming or erasing"),
        write_enabled: unit.flag("write_enabled", "Whether it would do either"),
        asleep: unit.flag("asleep", "Whether it is powered down by command"),
        max_wear: unit.count("most_wear", "Erases of the sector that has had most"),
        stuck_bits: unit.failure(
            "stuck_bits",
            1.0,
            RATIO,
            "Failure: this many bits in each sector read as 0",
        ),
        extra_wear: unit.failure("wear", 1e5, RATIO, "Failure: each sector has had this many more erases"),
        memories: [Memory::new("", b"", 0xFF, SECTORS), Memory::new(".wear", b"flatbridge wear 1\n", 0, 1)],
        state: State::default(),
    }
}

fn address_of(written: &[u8]) -> Option<usize> {
    let &[_, high, middle, low, ..] = written else { return None };
    Some(u32::from_be_bytes([0, high, middle, low]) as usize % SIZE)
}

fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.codes("command", ADDRESSED.iter().chain(PLAIN).copied()).integers(&["address", "length"]);
    }
}

fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    match (direction, frame.first().map(|&command| name_of(ADDRESSED, command)), address_of(frame)) {
        (Direction::ToUnit, Some(name @ Value::Word(_)), Some(address)) => {
            fields.add("command", name);
            fields.add("address", Value::Code(address as u32));
            fields.add("length", Value::Integer(frame.len() as u32 - 4));
        }
        (Direction::ToUnit, Some(_), _) => fields.add("command", name_of(PLAIN, frame[0])),
        _ => fields.rest(frame),
    }
}

fn fill(read: &mut [u8], skipped: usize, bytes: impl IntoIterator<Item = u8>) {
    for (byte, value) in read.iter_mut().skip(skipped).zip(bytes) {
        *byte = value;
    }
}

impl Flash {
    fn erases(&self, sector: usize) -> u32 {
        self.memories[WEAR].bytes().as_chunks().0.get(sector).copied().map_or(0, u32::from_le_bytes)
    }

    /// Past its endurance a sector gains a stuck bit with each further hundredth of that, always in the same places.
    fn stuck_bits(&self, cx: &Context, sector: usize) -> impl Iterator<Item = (usize, u8)> + use<> {
        let erases = self.erases(sector).saturating_add(cx.get(self.extra_wear) as u32);
        let worn =
            erases.checked_sub(self.endurance).map_or(0, |excess| 1 + excess / self.endurance.div_ceil(100));
        let mut places = Rng::new(self.unique_id ^ sector as u64, "stuck");
        (0..worn.saturating_add(cx.get(self.stuck_bits) as u32).min(MAX_STUCK_BITS)).map(move |_| {
            let bit = places.next_u64() as u32 as usize % (8 * SECTOR_SIZE);
            (bit / 8, 1 << (bit % 8))
        })
    }

    fn read(&self, cx: &Context, mut address: usize, mut into: &mut [u8]) {
        while let Some(piece) = into
            .split_off_mut(..into.len().min(SECTOR_SIZE - address % SECTOR_SIZE))
            .filter(|piece| !piece.is_empty())
        {
            fill(piece, 0, self.memories[ARRAY].bytes().iter().skip(address).copied());
            for (offset, mask) in self.stuck_bits(cx, address / SECTOR_SIZE) {
                if let Some(byte) =
                    offset.checked_sub(address % SECTOR_SIZE).and_then(|index| piece.get_mut(index))
                {
                    *byte &= !mask;
                }
            }
            address = (address + piece.len()) % SIZE;
        }
    }

    /// The operation that a command asks for, and how long each step of it takes.
    fn plan(written: &[u8]) -> Option<(Operation, Duration)> {
        let (sectors, milliseconds) = match *written {
            [PAGE_PROGRAM, _, _, _, _, ..] => {
                let (address, mut bytes) = (address_of(written)?, [0xFF; PAGE_SIZE]);
                for (place, &byte) in (address..).zip(&written[4..]) {
                    bytes[place % PAGE_SIZE] = byte;
                }
                return Some((
                    Operation::Program { start: address - address % PAGE_SIZE, bytes: bytes.into() },
                    PROGRAM_TIME,
                ));
            }
            [SECTOR_ERASE, _, _, _] => (1, 45),
            [BLOCK_ERASE_32K, _, _, _] => (8, 120),
            [BLOCK_ERASE_64K, _, _, _] => (16, 150),
            [CHIP_ERASE | CHIP_ERASE_ALT] => (SECTORS, 10_000),
            _ => return None,
        };
        let first = address_of(written).unwrap_or(0) / SECTOR_SIZE / sectors * sectors;
        Some((
            Operation::Erase { sectors: first..first + sectors },
            Duration::from_millis(milliseconds) / sectors as u32,
        ))
    }

    fn begin(&mut self, cx: &mut Context, operation: Option<Operation>) {
        cx.set(self.busy, operation.is_some());
        cx.set(self.write_enabled, operation.is_some());
        cx.draw(if operation.is_some() { BUSY_POWER } else { 0.0 });
        match operation {
            Some(_) => cx.after(self.timer, self.state.step_duration),
            None => cx.cancel(self.timer),
        }
        (self.state.operation, self.state.step_started_at) = (operation, cx.now());
    }

    /// Applies the current step, changing each bit with this chance. Returns what is left of the operation.
    fn apply_step(&mut self, cx: &mut Context, chance: f64) -> Option<Operation> {
        let mut affected_bits = || {
            if chance >= 1.0 {
                0xFF
            } else {
                (0..8).fold(0, |bits, _| bits << 1 | u8::from(cx.rng().uniform() < chance))
            }
        };
        match self.state.operation.take()? {
            Operation::Program { start, bytes } => {
                let cells =
                    self.memories[ARRAY].page_mut(start / SECTOR_SIZE).iter_mut().skip(start % SECTOR_SIZE);
                for (cell, byte) in cells.zip(bytes) {
                    *cell &= byte | !affected_bits();
                }
                None
            }
            Operation::Erase { mut sectors } => {
                let sector = sectors.next()?;
                let erases = self.erases(sector).saturating_add(1);
                for cell in self.memories[ARRAY].page_mut(sector).iter_mut().filter(|cell| **cell != 0xFF) {
                    *cell |= affected_bits();
                }
                fill(self.memories[WEAR].page_mut(0), 4 * sector, erases.to_le_bytes());
                cx.set(self.max_wear, cx.get(self.max_wear).max(erases));
                (!sectors.is_empty()).then_some(Operation::Erase { sectors })
            }
        }
    }

    fn interrupt(&mut self, cx: &mut Context) {
        self.apply_step(
            cx,
            (cx.now() - self.state.step_started_at).div_duration_f64(self.state.step_duration),
        );
        self.begin(cx, None);
        cx.set(self.asleep, false);
        self.state.status.reset();
    }
}

impl Model for Flash {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut self.memories
    }

    fn boot(&mut self, cx: &mut Context) {
        cx.set(self.max_wear, (0..SECTORS).map(|sector| self.erases(sector)).max().unwrap_or(0));
    }

    fn halt(&mut self, cx: &mut Context) {
        self.interrupt(cx);
        self.state.is_reset_enabled = false;
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        const BUSY: u8 = 0x01;
        const WRITE_ENABLED: u8 = 0x02;
        let (mut plan, status) = (AnswerPlan::new(0xFF), REPLIES + u32::from(READ_STATUS_1));
        plan.rehearse(&[READ_STATUS_1], status, 1);
        plan.on([READ_STATUS_1], Step::new(Op::Fixed).replying(status).checked(Check::Polled));
        let changing = |mask, bits| Step::new(Op::Fixed).changing().setting(status, mask, bits);
        plan.on([WRITE_ENABLE], changing(WRITE_ENABLED, WRITE_ENABLED));
        plan.on([WRITE_DISABLE, WRITE_STATUS, WRITE_STATUS_2, WRITE_STATUS_3], changing(WRITE_ENABLED, 0));
        // It stays busy until the front end has the new contents.
        let operations =
            [PAGE_PROGRAM, SECTOR_ERASE, BLOCK_ERASE_32K, BLOCK_ERASE_64K, CHIP_ERASE, CHIP_ERASE_ALT];
        plan.on(operations, changing(BUSY, BUSY));
        for (command, length) in [
            (READ_STATUS_2, 2),
            (READ_STATUS_3, 2),
            (JEDEC_ID, 4),
            (MANUFACTURER_DEVICE_ID, 9),
            (READ_UNIQUE_ID, 13),
        ] {
            plan.on_request(&[command], length, Check::Exact);
        }
        let wake = plan.on_request(&[RELEASE_POWER_DOWN], 4, Check::Exact);
        plan.steps[usize::from(wake)].node.changes = true;
        for (command, dummy_len) in [(READ_DATA, 0), (FAST_READ, 1)] {
            plan.on_address(command, (3, dummy_len), Step::new(Op::Read).in_memory(ARRAY, SIZE));
        }
        plan.inexact.push("stuck bits, and reads while it is busy or powered down".into());
        Some(plan)
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        let Some(&command) = written.first() else { return };
        let is_reset_enabled = core::mem::replace(&mut self.state.is_reset_enabled, command == ENABLE_RESET);
        match command {
            _ if cx.get(self.asleep) && command != RELEASE_POWER_DOWN => {}
            READ_STATUS_1 => {
                if self.state.operation.is_some() && self.state.spin_watch.is_spinning(cx) {
                    self.timer(cx, self.timer);
                }
                let status =
                    u8::from(cx.reported(self.busy)) | u8::from(cx.reported(self.write_enabled)) << 1;
                fill(read, 1, core::iter::repeat(status | self.state.status.get(0)));
            }
            READ_STATUS_2 => fill(read, 1, core::iter::repeat(self.state.status.get(1))),
            READ_STATUS_3 => fill(read, 1, core::iter::repeat(self.state.status.get(2))),
            _ if UNMODELLED.contains(&command) => cx.report_unmodelled("command", Some(command.into())),
            RESET_DEVICE if is_reset_enabled => self.interrupt(cx),
            _ if self.state.operation.is_some() => {}
            READ_DATA | FAST_READ => {
                let data = read.get_mut(4 + usize::from(command == FAST_READ)..);
                if let Some((address, data)) = address_of(written).zip(data) {
                    self.read(cx, address, data);
                }
            }
            WRITE_ENABLE | WRITE_DISABLE => cx.set(self.write_enabled, command == WRITE_ENABLE),
            VOLATILE_WRITE_ENABLE => self.state.status.enable_volatile_write(),
            WRITE_STATUS | WRITE_STATUS_2 | WRITE_STATUS_3 => {
                let (first, count) = match command {
                    WRITE_STATUS => (0, 2),
                    WRITE_STATUS_2 => (1, 1),
                    _ => (2, 1),
                };
                let values = &written[1..written.len().min(1 + count)];
                self.state.status.write(cx, first, values, cx.get(self.write_enabled));
                cx.set(self.write_enabled, false);
            }
            JEDEC_ID => fill(read, 1, IDENTITY),
            MANUFACTURER_DEVICE_ID => fill(read, 4, [IDENTITY[0], DEVICE_ID].into_iter().cycle()),
            READ_UNIQUE_ID => fill(read, 5, self.unique_id.to_be_bytes()),
            POWER_DOWN => cx.set(self.asleep, true),
            RELEASE_POWER_DOWN => {
                cx.set(self.asleep, false);
                fill(read, 4, core::iter::repeat(DEVICE_ID));
            }
            _ => {
                let is_allowed =
                    |(operation, _): &(Operation, _)| !self.state.status.protects(operation.sectors());
                if let Some((operation, step_duration)) =
                    Self::plan(written).filter(|_| cx.get(self.write_enabled)).filter(is_allowed)
                {
                    self.state.step_duration = step_duration;
                    self.begin(cx, Some(operation));
                }
            }
        }
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let rest = self.apply_step(cx, 1.0);
        self.begin(cx, rest);
    }
}
