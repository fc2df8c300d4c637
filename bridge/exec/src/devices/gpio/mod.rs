//! /dev/gpiochipN: chips, and the requests that hold their lines.

mod line;
mod v1;
mod v2;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use flatbridge_engine::{Drive, PortId};
use flatbridge_runtime::exec::Appearance;
use rustix::io::{Errno, Result};

use super::buffers::room;
use super::{Context, Request, fixed_text};
use crate::bench::Bench;
use crate::call::{Call, Change, DONE, Outcome, Watch};
use crate::descriptors::{End, Inode, Kind};
use crate::notes::note;
use crate::syscalls::{Buffers, Syscall};
use crate::time::Clock;
use line::{Config, EDGES, Line, OUTPUT, REALTIME_EVENTS};

const GROUP: u8 = 0xB4;
const BOTH_WAYS: u32 = Request::READ | Request::WRITE;
const CHIP_INFO: u32 = Request::number(Request::READ, GROUP, 0x01, 68);
const UNWATCH: u32 = Request::number(BOTH_WAYS, GROUP, 0x0C, 4);
/// Chips have their lines in banks of this many.
const BANK: usize = 32;
const MAX_LINES_IN_REQUEST: usize = 64;

const REQUESTED: u32 = 1;
const RELEASED: u32 = 2;
const RECONFIGURED: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

/// An open chip.
struct Handle {
    end: End,
    chip: u32,
    /// The lines whose changes of use it is told of.
    watched: BTreeSet<u32>,
    version: Option<Version>,
}

/// The lines of one request.
struct Holder {
    end: End,
    chip: u32,
    offsets: Vec<u32>,
    version: Version,
    /// The events that it keeps for the program.
    capacity: usize,
    events: u32,
}

pub struct Gpio {
    chips: BTreeMap<u32, Vec<Line>>,
    handles: HashMap<Inode, Handle>,
    holders: HashMap<Inode, Holder>,
}

impl Gpio {
    pub fn new(bench: &Bench) -> Self {
        let mut chips: BTreeMap<u32, Vec<Line>> = BTreeMap::new();
        for device in &bench.manifest.devices {
            let Appearance::Line { chip, offset, name, wiring } = &device.appearance else { continue };
            let (lines, offset) = (chips.entry(*chip).or_default(), *offset as usize);
            lines.resize_with(lines.len().max((offset + 1).next_multiple_of(BANK)), Line::default);
            lines[offset] = Line::wired(name, device.port, *wiring, bench.drives.get(&device.port).copied());
        }
        Self { chips, handles: HashMap::new(), holders: HashMap::new() }
    }

    pub fn open(&mut self, chip: u32, end: End) {
        self.handles.insert(end.inode, Handle { end, chip, watched: BTreeSet::new(), version: None });
    }

    pub fn close(&mut self, inode: Inode, clock: &Clock) {
        self.handles.remove(&inode);
        let Some(Holder { chip, offsets, .. }) = self.holders.remove(&inode) else { return };
        for offset in offsets {
            self.line(chip, offset).map(Line::free).ok();
            self.announce(chip, offset, RELEASED, clock);
        }
    }

    pub fn release_all(&mut self, bench: &mut Bench) {
        self.chips.values_mut().flatten().for_each(|line| line.switch_off(bench));
    }

    pub fn has_listener(&self) -> bool {
        self.chips.values().flatten().any(|line| line.config.flags & EDGES != 0)
    }

    fn line(&mut self, chip: u32, offset: u32) -> Result<&mut Line> {
        self.chips.get_mut(&chip).and_then(|lines| lines.get_mut(offset as usize)).ok_or(Errno::INVAL)
    }

    pub fn serve_chip(&mut self, call: &Call, inode: Inode, cx: &mut Context) -> Result<Outcome> {
        let handle = self.handles.get_mut(&inode).ok_or(Errno::BADF)?;
        let (request, chip, place) = (Request::of(call), handle.chip, call.arguments[2]);
        if call.syscall != Syscall::Ioctl {
            return read_records(
                call,
                if handle.version == Some(Version::One) { v1::CHANGE_LEN } else { v2::CHANGE_LEN },
            );
        }
        match request.0 {
            CHIP_INFO => {
                let names = [format!("gpiochip{chip}"), "flatbridge".into()]
                    .map(|name| fixed_text::<32>(name.as_bytes()));
                let count = self.chips[&chip].len() as u32;
                call.memory
                    .write_bytes(place, &[names.as_flattened(), &count.to_ne_bytes()].concat())
                    .and(DONE)
            }
            UNWATCH => match call.memory.read::<u32>(place)? {
                offset if offset as usize >= self.chips[&chip].len() => Err(Errno::INVAL),
                offset => handle.watched.remove(&offset).then_some(Outcome::Return(0)).ok_or(Errno::BUSY),
            },
            _ => (self
                .serve_chip_v1(call, inode, chip, cx)
                .or_else(|| self.serve_chip_v2(call, inode, chip, cx)))
            .map_or_else(
                || request.refuse(&format!("/dev/gpiochip{chip}"), Errno::INVAL),
                |result| result.and(DONE),
            ),
        }
    }

    pub fn serve_lines(&mut self, call: &Call, inode: Inode, cx: &mut Context) -> Result<Outcome> {
        let version = self.holders.get(&inode).ok_or(Errno::BADF)?.version;
        let result = match (call.syscall, version) {
            (Syscall::Ioctl, Version::One) => self.serve_lines_v1(call, inode, cx),
            (Syscall::Ioctl, Version::Two) => self.serve_lines_v2(call, inode, cx),
            (_, Version::One) if self.holders[&inode].capacity == 0 => return Err(Errno::INVAL),
            (_, Version::One) => return read_records(call, v1::EVENT_LEN),
            (_, Version::Two) => return read_records(call, v2::EVENT_LEN),
        };
        result.unwrap_or_else(|| Request::of(call).refuse("GPIO lines", Errno::INVAL)).and(DONE)
    }

    fn watch(&mut self, inode: Inode, offset: u32, version: Version) -> Result<()> {
        let handle = self.handles.get_mut(&inode).ok_or(Errno::BADF)?;
        if *handle.version.get_or_insert(version) != version {
            return Err(Errno::PERM);
        }
        handle.watched.insert(offset).then_some(()).ok_or(Errno::BUSY)
    }

    /// Tells those who watch a line that its use has changed.
    fn announce(&self, chip: u32, offset: u32, change: u32, clock: &Clock) {
        let (line, time) = (&self.chips[&chip][offset as usize], clock.now().as_nanos() as u64);
        for handle in self.handles.values().filter(|it| it.chip == chip && it.watched.contains(&offset)) {
            let (mut record, length) = match handle.version {
                Some(Version::One) => (bytemuck::bytes_of(&v1::info(line, offset)).to_vec(), v1::CHANGE_LEN),
                _ => (bytemuck::bytes_of(&v2::info(line, offset)).to_vec(), v2::CHANGE_LEN),
            };
            record.extend([&time.to_ne_bytes()[..], &change.to_ne_bytes()].concat());
            record.resize(length, 0);
            handle.end.write(&record);
        }
    }

    /// Takes lines for the program, and returns the number of their descriptor.
    fn request(
        &mut self,
        call: &Call,
        (chip, version, capacity): (u32, Version, usize),
        consumer: &[u8],
        lines: &[(u32, Config)],
        cx: &mut Context,
    ) -> Result<i32> {
        for (index, &(offset, _)) in lines.iter().enumerate() {
            if self.line(chip, offset)?.holder.is_some()
                || lines[..index].iter().any(|earlier| earlier.0 == offset)
            {
                return Err(Errno::BUSY);
            }
        }
        self.catch_up(cx);
        let (end, number) = cx.descriptors.create(call, Kind::GpioLines, libc::O_CLOEXEC, None)?;
        for &(offset, config) in lines {
            let line = self.line(chip, offset)?;
            if !line.is_wired() {
                note(&format!(
                    "no port appears as gpiochip{chip}:{offset}, so that line is connected to nothing"
                ));
            }
            line.take(end.inode, consumer);
            line.configure(config, cx.bench);
            self.announce(chip, offset, REQUESTED, cx.clock);
        }
        let offsets = lines.iter().map(|line| line.0).collect();
        self.holders.insert(end.inode, Holder { end, chip, offsets, version, capacity, events: 0 });
        Ok(number as i32)
    }

    /// A line whose new settings have no direction stays as it is.
    fn reconfigure(&mut self, inode: Inode, configs: &[Config], cx: &mut Context) -> Result<()> {
        self.catch_up(cx);
        let Holder { chip, offsets, .. } = &self.holders[&inode];
        let chip = *chip;
        for (offset, &config) in offsets.clone().into_iter().zip(configs).filter(|(_, it)| it.has_direction())
        {
            self.line(chip, offset)?.configure(config, cx.bench);
            self.announce(chip, offset, RECONFIGURED, cx.clock);
        }
        Ok(())
    }

    /// A bit for each line of the request.
    fn values(&mut self, inode: Inode, cx: &mut Context) -> u64 {
        self.catch_up(cx);
        let holder = &self.holders[&inode];
        let values = holder.offsets.iter().map(|&offset| self.chips[&holder.chip][offset as usize].value());
        values.rev().fold(0, |bits, value| bits << 1 | u64::from(value))
    }

    fn set_values(&mut self, inode: Inode, bits: u64, mask: u64, cx: &mut Context) -> Result<()> {
        let Holder { chip, offsets, .. } = &self.holders[&inode];
        let lines = self.chips.get_mut(chip).ok_or(Errno::NODEV)?;
        let chosen = || offsets.iter().enumerate().filter(|(index, _)| mask >> index & 1 != 0);
        match chosen().all(|(_, &offset)| lines[offset as usize].config.flags & OUTPUT != 0) {
            _ if chosen().next().is_none() => return Err(Errno::INVAL),
            false => return Err(Errno::PERM),
            true => chosen()
                .for_each(|(index, &offset)| lines[offset as usize].set(bits >> index & 1 != 0, cx.bench)),
        }
        Ok(())
    }

    /// Takes in the edges that a transfer just now may have caused.
    fn catch_up(&mut self, cx: &mut Context) {
        cx.bench.catch_up();
        cx.bench.arrivals.retain(|arrival| match *arrival {
            crate::bench::Arrival::Line(port, drive) => (self.receive(port, drive, cx.clock), false).1,
            _ => true,
        });
    }

    pub fn receive(&mut self, port: PortId, drive: Drive, clock: &Clock) {
        if let Some(line) = self.chips.values_mut().flatten().find(|line| line.is_on(port)) {
            line.receive(drive, clock.now());
        }
        self.expire(clock);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.chips.values().flatten().filter_map(|line| line.settles_at).min()
    }

    /// Reports the edge of each line that has been steady for long enough.
    pub fn expire(&mut self, clock: &Clock) {
        let now = clock.now();
        for (offset, line) in self.chips.values_mut().flat_map(|lines| (0..).zip(lines)) {
            let Some(is_rising) = line.settle(now) else { continue };
            let Some(holder) = line.holder.and_then(|inode| self.holders.get_mut(&inode)) else { continue };
            let time = clock.read(line.config.flags & REALTIME_EVENTS != 0).as_nanos() as u64;
            holder.events = holder.events.wrapping_add(1);
            let words = [if is_rising { 1 } else { 2 }, offset, holder.events, line.events];
            let mut record = [&time.to_ne_bytes(), bytemuck::bytes_of(&words)].concat();
            let length = if holder.version == Version::One { v1::EVENT_LEN } else { v2::EVENT_LEN };
            record.truncate(if holder.version == Version::One { 12 } else { length });
            record.resize(length, 0);
            // When it is full, version 1 loses the newest event and version 2 the oldest.
            match holder.version {
                _ if holder.end.unread() < holder.capacity * length => {}
                Version::One => continue,
                Version::Two => holder.end.withdraw(length),
            }
            holder.end.write(&record);
        }
    }
}

/// A read takes only whole records.
fn read_records(call: &Call, length: usize) -> Result<Outcome> {
    let Syscall::Receive(buffers @ (Buffers::Plain | Buffers::Vector)) = call.syscall else {
        return Err(Errno::INVAL);
    };
    match room(call)? {
        room if room < length => Err(Errno::INVAL),
        room if room % length == 0 => Ok(Outcome::Pass),
        _ if buffers == Buffers::Vector => Err(Errno::INVAL),
        room => Ok(Outcome::Watch(Watch {
            change: Change::Argument(2, room - room % length),
            ..Watch::default()
        })),
    }
}
