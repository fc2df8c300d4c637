//! One pin of the flight computer, and the wire from it to the bench.

use std::time::Duration;

use flatbridge_engine::{Drive, PortId};
use flatbridge_runtime::exec::{LineWiring, Request};
use rustix::io::{Errno, Result};

use crate::bench::Bench;
use crate::descriptors::Inode;
use crate::devices::until_zero;
use crate::notes::{note, unsupported};

// The flags of version 2, into which those of version 1 are turned.
const USED: u64 = 1 << 0;
pub const ACTIVE_LOW: u64 = 1 << 1;
pub const INPUT: u64 = 1 << 2;
pub const OUTPUT: u64 = 1 << 3;
pub const RISING: u64 = 1 << 4;
pub const FALLING: u64 = 1 << 5;
pub const OPEN_DRAIN: u64 = 1 << 6;
pub const OPEN_SOURCE: u64 = 1 << 7;
pub const PULL_UP: u64 = 1 << 8;
pub const PULL_DOWN: u64 = 1 << 9;
pub const NO_BIAS: u64 = 1 << 10;
pub const REALTIME_EVENTS: u64 = 1 << 11;
const HARDWARE_EVENTS: u64 = 1 << 12;

pub const EDGES: u64 = RISING | FALLING;
const DIRECTIONS: u64 = INPUT | OUTPUT;
const DRIVES: u64 = OPEN_DRAIN | OPEN_SOURCE;
const BIASES: u64 = PULL_UP | PULL_DOWN | NO_BIAS;

#[derive(Clone, Copy, Default)]
pub struct Config {
    pub flags: u64,
    /// Of an output.
    pub value: bool,
    pub debounce: Duration,
}

impl Config {
    pub fn has_direction(&self) -> bool {
        self.flags & DIRECTIONS != 0
    }

    pub fn checked(self) -> Result<Self> {
        let has = |flags| self.flags & flags != 0;
        let has_several = |flags: u64| (self.flags & flags).count_ones() > 1;
        let needs = [(EDGES, INPUT), (DRIVES, OUTPUT), (BIASES, DIRECTIONS)];
        if has(HARDWARE_EVENTS) {
            return unsupported("a GPIO time stamp from hardware", Errno::OPNOTSUPP);
        }
        let is_wrong = has(USED | !(2 * HARDWARE_EVENTS - 1))
            || [DIRECTIONS, DRIVES, BIASES].into_iter().any(has_several)
            || needs.into_iter().any(|(flags, needed)| has(flags) && !has(needed))
            || !(self.debounce.is_zero() || has(INPUT));
        if is_wrong { Err(Errno::INVAL) } else { Ok(self) }
    }
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub consumer: Vec<u8>,
    pub holder: Option<Inode>,
    pub config: Config,
    /// The edges that it has reported to its holder.
    pub events: u32,
    /// When a change of level will have lasted long enough to count.
    pub settles_at: Option<Duration>,
    wire: Option<(PortId, LineWiring)>,
    /// The levels that the two ends drive.
    ours: Option<bool>,
    theirs: Option<bool>,
    bias: Option<bool>,
    /// The level as of the last edge that counted.
    steady: bool,
    /// Whether the bench has been told of a level.
    has_driven: bool,
}

impl Line {
    pub fn wired(name: &str, port: PortId, wiring: LineWiring, drive: Option<Drive>) -> Self {
        let mut line = Self { name: name.into(), wire: Some((port, wiring)), ..Self::default() };
        line.receive(drive.unwrap_or(Drive::Released), Duration::ZERO);
        line
    }

    pub fn is_wired(&self) -> bool {
        self.wire.is_some()
    }

    pub fn is_on(&self, port: PortId) -> bool {
        self.wire.is_some_and(|wire| wire.0 == port)
    }

    /// As the chip reports them.
    pub fn flags(&self) -> u64 {
        let direction = if self.config.flags & OUTPUT == 0 { INPUT } else { OUTPUT };
        self.config.flags | direction | if self.holder.is_some() { USED } else { 0 }
    }

    /// A resistor on the board is stronger than a pull inside the chip. With neither, the wire floats.
    fn level(&self) -> Option<bool> {
        self.ours.or(self.theirs).or(self.wire.and_then(|wire| wire.1.pull)).or(self.bias)
    }

    pub fn value(&self) -> bool {
        let level = if self.config.debounce.is_zero() { self.level() == Some(true) } else { self.steady };
        level != (self.config.flags & ACTIVE_LOW != 0)
    }

    pub fn take(&mut self, holder: Inode, consumer: &[u8]) {
        let consumer = Some(until_zero(&consumer[..consumer.len() - 1])).filter(|name| !name.is_empty());
        (self.holder, self.consumer, self.events) = (Some(holder), consumer.unwrap_or(b"?").into(), 0);
    }

    /// The pin keeps its direction and its level, as those of most chips do.
    pub fn free(&mut self) {
        (self.holder, self.consumer, self.settles_at) = (None, Vec::new(), None);
        self.config = Config { flags: self.config.flags & OUTPUT, ..Config::default() };
    }

    pub fn configure(&mut self, config: Config, bench: &mut Bench) {
        let kept = if config.has_direction() { 0 } else { self.config.flags & OUTPUT };
        self.config = Config { flags: config.flags | kept, ..config };
        if config.flags & BIASES != 0 {
            self.bias = (config.flags & NO_BIAS == 0).then_some(config.flags & PULL_UP != 0);
        }
        if config.flags & OUTPUT != 0 {
            self.set(config.value, bench);
        } else if config.flags & INPUT != 0 {
            self.drive(None, bench);
        }
        (self.steady, self.settles_at) = (self.level() == Some(true), None);
    }

    pub fn set(&mut self, value: bool, bench: &mut Bench) {
        let level = value != (self.config.flags & ACTIVE_LOW != 0);
        self.drive(
            (self.config.flags & if level { OPEN_DRAIN } else { OPEN_SOURCE } == 0).then_some(level),
            bench,
        );
    }

    pub fn switch_off(&mut self, bench: &mut Bench) {
        self.bias = None;
        self.drive(None, bench);
    }

    fn drive(&mut self, level: Option<bool>, bench: &mut Bench) {
        self.ours = level;
        self.check_contention();
        let Some((port, wiring)) = self.wire.filter(|(_, wiring)| !wiring.is_driven_by_bench) else { return };
        let is_driving = level.or(self.bias).is_some();
        if std::mem::replace(&mut self.has_driven, is_driving) || is_driving {
            bench.ask(&Request::Edge { port, is_active: self.level() == Some(!wiring.active_low) }).ok();
        }
    }

    pub fn receive(&mut self, drive: Drive, now: Duration) {
        let Some((_, wiring)) = self.wire else { return };
        let (before, level) = (self.level(), (drive == Drive::Active) != wiring.active_low);
        self.theirs = (drive != Drive::Released && !(level && wiring.open_drain)).then_some(level);
        self.check_contention();
        if self.holder.is_some() && self.level() != before {
            self.settles_at = Some(now + self.config.debounce);
        }
    }

    fn check_contention(&self) {
        if self.ours.zip(self.theirs).is_some_and(|(ours, theirs)| ours != theirs) {
            note(&format!("the program and the bench drive line `{}` against each other", self.name));
        }
    }

    /// If there is an edge to report now: whether the value has risen.
    pub fn settle(&mut self, now: Duration) -> Option<bool> {
        self.settles_at.take_if(|at| *at <= now)?;
        let level = self.level() == Some(true);
        let has_changed = std::mem::replace(&mut self.steady, level) != level;
        let is_wanted = has_changed && self.config.flags & if self.value() { RISING } else { FALLING } != 0;
        self.events = self.events.wrapping_add(is_wanted.into());
        is_wanted.then(|| self.value())
    }
}
