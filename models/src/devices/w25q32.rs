//! 4 MiB of NOR flash with the commands of the Winbond W25Q32, on SPI.
//!
//! Programming clears bits, and erasing sets them. Either changes the array when its time is up, or in part when the
//! power goes before that. A large erase goes sector by sector, so that no one call takes long.

use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::clocked::{Clocked, Layout, Names, name_of};
use crate::quantity::RATIO;
use crate::{
    BusKind, Context, Direction, Fields, Link, Memory, Model, Rng, Setup, Signal, Snapshot, SpinWatch, Time,
    Timer, Value,
};

const SECTOR: usize = Memory::PAGE;
const SECTORS: usize = 1024;
const SIZE: usize = SECTORS * SECTOR;
const PAGE: usize = 256;
const ARRAY: usize = 0;
const WEAR: usize = 1;

const WRITE_STATUS: u8 = 0x01;
const PROGRAM: u8 = 0x02;
const READ: u8 = 0x03;
const WRITE_DISABLE: u8 = 0x04;
const STATUS: u8 = 0x05;
const WRITE_ENABLE: u8 = 0x06;
const FAST_READ: u8 = 0x0B;
const STATUS_3: u8 = 0x15;
const ERASE_4K: u8 = 0x20;
const STATUS_2: u8 = 0x35;
const UNIQUE_ID: u8 = 0x4B;
const ERASE_32K: u8 = 0x52;
const ERASE_CHIP_TOO: u8 = 0x60;
const ENABLE_RESET: u8 = 0x66;
const MAKER_ID: u8 = 0x90;
const RESET: u8 = 0x99;
const JEDEC_ID: u8 = 0x9F;
const WAKE: u8 = 0xAB;
const SLEEP: u8 = 0xB9;
const ERASE_CHIP: u8 = 0xC7;
const ERASE_64K: u8 = 0xD8;
/// These are followed by an address.
const ADDRESSED: Names = &[
    (PROGRAM, "PROGRAM"),
    (READ, "READ"),
    (FAST_READ, "FAST_READ"),
    (ERASE_4K, "ERASE_4K"),
    (ERASE_32K, "ERASE_32K"),
    (ERASE_64K, "ERASE_64K"),
];
const PLAIN: Names = &[
    (WRITE_DISABLE, "WRITE_DISABLE"),
    (STATUS, "STATUS"),
    (WRITE_ENABLE, "WRITE_ENABLE"),
    (UNIQUE_ID, "UNIQUE_ID"),
    (RESET, "RESET"),
    (JEDEC_ID, "JEDEC_ID"),
    (WAKE, "WAKE"),
    (SLEEP, "SLEEP"),
    (ERASE_CHIP, "ERASE_CHIP"),
];

const IDENTITY: [u8; 3] = [0xEF, 0x40, 0x16];
const DEVICE_ID: u8 = 0x15;
const PROGRAM_TIME: Duration = Duration::from_micros(400);
const BUSY_POWER: f64 = 0.066;
const MOST_STUCK_BITS: u32 = 64;

pub struct Flash {
    unique_id: u64,
    endurance: u32,
    timer: Timer,

    busy: Signal<bool>,
    write_enabled: Signal<bool>,
    asleep: Signal<bool>,
    most_wear: Signal<u32>,
    stuck_bits: Signal,
    extra_wear: Signal,

    memories: [Memory; 2],
    state: State,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate")]
enum Work {
    Program { start: usize, bytes: heapless::Vec<u8, PAGE> },
    Erase { sectors: Range<usize> },
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    work: Option<Work>,
    /// Of the page or the sector in hand.
    began: Time,
    takes: Duration,
    may_reset: bool,
    spin: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Flash {
    let layout = Layout::Commands { changes: |_| false, decode };
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, layout, ""));
    unit.electrical("5 ms", "0 s", "0.03 mW");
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
        most_wear: unit.count("most_wear", "Erases of the sector that has had most"),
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
    read.iter_mut().skip(skipped).zip(bytes).for_each(|(byte, value)| *byte = value);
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
        (0..worn.saturating_add(cx.get(self.stuck_bits) as u32).min(MOST_STUCK_BITS)).map(move |_| {
            let bit = places.next_u64() as u32 as usize % (8 * SECTOR);
            (bit / 8, 1 << (bit % 8))
        })
    }

    fn read(&self, cx: &Context, mut address: usize, mut into: &mut [u8]) {
        while let Some(piece) =
            into.split_off_mut(..into.len().min(SECTOR - address % SECTOR)).filter(|piece| !piece.is_empty())
        {
            fill(piece, 0, self.memories[ARRAY].bytes().iter().skip(address).copied());
            for (offset, mask) in self.stuck_bits(cx, address / SECTOR) {
                if let Some(byte) =
                    offset.checked_sub(address % SECTOR).and_then(|index| piece.get_mut(index))
                {
                    *byte &= !mask;
                }
            }
            address = (address + piece.len()) % SIZE;
        }
    }

    /// The work that a command asks for, and how long each piece of it takes.
    fn plan(written: &[u8]) -> Option<(Work, Duration)> {
        let (sectors, milliseconds) = match *written {
            [PROGRAM, _, _, _, _, ..] => {
                let (address, mut bytes) = (address_of(written)?, [0xFF; PAGE]);
                (address..).zip(&written[4..]).for_each(|(place, &byte)| bytes[place % PAGE] = byte);
                return Some((
                    Work::Program { start: address - address % PAGE, bytes: bytes.into() },
                    PROGRAM_TIME,
                ));
            }
            [ERASE_4K, _, _, _] => (1, 45),
            [ERASE_32K, _, _, _] => (8, 120),
            [ERASE_64K, _, _, _] => (16, 150),
            [ERASE_CHIP | ERASE_CHIP_TOO] => (SECTORS, 10_000),
            _ => return None,
        };
        let first = address_of(written).unwrap_or(0) / SECTOR / sectors * sectors;
        Some((
            Work::Erase { sectors: first..first + sectors },
            Duration::from_millis(milliseconds) / sectors as u32,
        ))
    }

    fn begin(&mut self, cx: &mut Context, work: Option<Work>) {
        cx.set(self.busy, work.is_some());
        cx.set(self.write_enabled, work.is_some());
        cx.draw(if work.is_some() { BUSY_POWER } else { 0.0 });
        match work {
            Some(_) => cx.after(self.timer, self.state.takes),
            None => cx.cancel(self.timer),
        }
        (self.state.work, self.state.began) = (work, cx.now());
    }

    /// Does the piece in hand, each bit of it with this chance. Returns the work that is left.
    fn carry_out(&mut self, cx: &mut Context, chance: f64) -> Option<Work> {
        let mut reached = || {
            if chance >= 1.0 {
                0xFF
            } else {
                (0..8).fold(0, |bits, _| bits << 1 | u8::from(cx.rng().uniform() < chance))
            }
        };
        match self.state.work.take()? {
            Work::Program { start, bytes } => {
                let cells = self.memories[ARRAY].page_mut(start / SECTOR).iter_mut().skip(start % SECTOR);
                cells.zip(bytes).for_each(|(cell, byte)| *cell &= byte | !reached());
                None
            }
            Work::Erase { mut sectors } => {
                let sector = sectors.next()?;
                let erases = self.erases(sector).saturating_add(1);
                self.memories[ARRAY]
                    .page_mut(sector)
                    .iter_mut()
                    .filter(|cell| **cell != 0xFF)
                    .for_each(|cell| *cell |= reached());
                fill(self.memories[WEAR].page_mut(0), 4 * sector, erases.to_le_bytes());
                cx.set(self.most_wear, cx.get(self.most_wear).max(erases));
                (!sectors.is_empty()).then_some(Work::Erase { sectors })
            }
        }
    }

    fn interrupt(&mut self, cx: &mut Context) {
        self.carry_out(cx, (cx.now() - self.state.began).div_duration_f64(self.state.takes));
        self.begin(cx, None);
        cx.set(self.asleep, false);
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
        cx.set(self.most_wear, (0..SECTORS).map(|sector| self.erases(sector)).max().unwrap_or(0));
    }

    fn halt(&mut self, cx: &mut Context) {
        self.interrupt(cx);
        self.state.may_reset = false;
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        let Some(&command) = written.first() else { return };
        let may_reset = core::mem::replace(&mut self.state.may_reset, command == ENABLE_RESET);
        match command {
            _ if cx.get(self.asleep) && command != WAKE => {}
            STATUS => {
                if self.state.work.is_some() && self.state.spin.is_spinning(cx) {
                    self.timer(cx, self.timer);
                }
                let status =
                    u8::from(cx.reported(self.busy)) | u8::from(cx.reported(self.write_enabled)) << 1;
                fill(read, 1, core::iter::repeat(status));
            }
            STATUS_2 | STATUS_3 => fill(read, 1, core::iter::repeat(0)),
            RESET if may_reset => self.interrupt(cx),
            _ if self.state.work.is_some() => {}
            READ | FAST_READ => {
                let data = read.get_mut(4 + usize::from(command == FAST_READ)..);
                if let Some((address, data)) = address_of(written).zip(data) {
                    self.read(cx, address, data);
                }
            }
            WRITE_ENABLE | WRITE_DISABLE | WRITE_STATUS => {
                cx.set(self.write_enabled, command == WRITE_ENABLE)
            }
            JEDEC_ID => fill(read, 1, IDENTITY),
            MAKER_ID => fill(read, 4, [IDENTITY[0], DEVICE_ID].into_iter().cycle()),
            UNIQUE_ID => fill(read, 5, self.unique_id.to_be_bytes()),
            SLEEP => cx.set(self.asleep, true),
            WAKE => {
                cx.set(self.asleep, false);
                fill(read, 4, core::iter::repeat(DEVICE_ID));
            }
            _ => {
                if let Some((work, takes)) = Self::plan(written).filter(|_| cx.get(self.write_enabled)) {
                    self.state.takes = takes;
                    self.begin(cx, Some(work));
                }
            }
        }
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let rest = self.carry_out(cx, 1.0);
        self.begin(cx, rest);
    }
}
