//! The first version of the GPIO character device, which libgpiod 1 uses.

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, Result};

use super::line::{
    ACTIVE_LOW, Config, FALLING, INPUT, Line, NO_BIAS, OPEN_DRAIN, OPEN_SOURCE, OUTPUT, PULL_DOWN, PULL_UP,
    RISING,
};
use super::{BOTH_WAYS, GROUP, Gpio, MAX_LINES_IN_REQUEST, Version};
use crate::call::Call;
use crate::descriptors::Inode;
use crate::devices::{Context, Request, fixed_text};

pub const EVENT_LEN: usize = 16;
pub const CHANGE_LEN: usize = 104;
const EVENT_CAPACITY: usize = 16;

const LINE_INFO: u32 = Request::number(BOTH_WAYS, GROUP, 0x02, size_of::<Info>());
const REQUEST_LINES: u32 = Request::number(BOTH_WAYS, GROUP, 0x03, size_of::<LinesRequest>());
const REQUEST_EVENTS: u32 = Request::number(BOTH_WAYS, GROUP, 0x04, size_of::<EventsRequest>());
const GET_VALUES: u32 = Request::number(BOTH_WAYS, GROUP, 0x08, size_of::<Values>());
const SET_VALUES: u32 = Request::number(BOTH_WAYS, GROUP, 0x09, size_of::<Values>());
const SET_CONFIG: u32 = Request::number(BOTH_WAYS, GROUP, 0x0A, size_of::<NewConfig>());
const WATCH: u32 = Request::number(BOTH_WAYS, GROUP, 0x0B, size_of::<Info>());

/// What each bit of a request's flags means.
const REQUEST_FLAGS: [u64; 8] =
    [INPUT, OUTPUT, ACTIVE_LOW, OPEN_DRAIN, OPEN_SOURCE, PULL_UP, PULL_DOWN, NO_BIAS];

type Values = [u8; MAX_LINES_IN_REQUEST];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Info {
    offset: u32,
    flags: u32,
    name: [u8; 32],
    consumer: [u8; 32],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinesRequest {
    offsets: [u32; MAX_LINES_IN_REQUEST],
    flags: u32,
    values: Values,
    consumer: [u8; 32],
    count: u32,
    fd: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EventsRequest {
    offset: u32,
    flags: u32,
    edges: u32,
    consumer: [u8; 32],
    fd: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NewConfig {
    flags: u32,
    values: Values,
    padding: [u32; 4],
}

/// Its flags are those of a request, but the first says that the line is in use.
pub fn info(line: &Line, offset: u32) -> Info {
    let bits = REQUEST_FLAGS
        .iter()
        .enumerate()
        .skip(1)
        .map(|(bit, flag)| u32::from(line.flags() & flag != 0) << bit);
    let flags = bits.sum::<u32>() | u32::from(line.holder.is_some());
    Info { offset, flags, name: fixed_text(line.name.as_bytes()), consumer: fixed_text(&line.consumer) }
}

fn config(bits: u32, more_flags: u64, value: u8) -> Result<Config> {
    if bits >> REQUEST_FLAGS.len() != 0 {
        return Err(Errno::INVAL);
    }
    let flags =
        REQUEST_FLAGS.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, flag)| flag);
    Config { flags: flags.sum::<u64>() | more_flags, value: value != 0, ..Config::default() }.checked()
}

impl Gpio {
    pub(super) fn serve_chip_v1(
        &mut self,
        call: &Call,
        inode: Inode,
        chip: u32,
        cx: &mut Context,
    ) -> Option<Result<()>> {
        Some(match Request::of(call).0 {
            LINE_INFO => self.describe_v1(call, chip, None),
            WATCH => self.describe_v1(call, chip, Some(inode)),
            REQUEST_LINES => self.request_lines_v1(call, chip, cx),
            REQUEST_EVENTS => self.request_events_v1(call, chip, cx),
            _ => return None,
        })
    }

    fn describe_v1(&mut self, call: &Call, chip: u32, watcher: Option<Inode>) -> Result<()> {
        let offset = call.memory.read::<Info>(call.arguments[2])?.offset;
        let info = info(self.line(chip, offset)?, offset);
        watcher.map_or(Ok(()), |inode| self.watch(inode, offset, Version::One))?;
        call.memory.write(call.arguments[2], &info)
    }

    fn request_lines_v1(&mut self, call: &Call, chip: u32, cx: &mut Context) -> Result<()> {
        let request: LinesRequest = call.memory.read(call.arguments[2])?;
        let offsets = request.offsets.get(..request.count as usize).filter(|offsets| !offsets.is_empty());
        let lines = offsets.ok_or(Errno::INVAL)?.iter().zip(request.values);
        let lines = lines.map(|(&offset, value)| Ok((offset, config(request.flags, 0, value)?)));
        let fd = self.request(
            call,
            (chip, Version::One, 0),
            &request.consumer,
            &lines.collect::<Result<Vec<_>>>()?,
            cx,
        )?;
        call.memory.write(call.arguments[2], &LinesRequest { fd, ..request })
    }

    fn request_events_v1(&mut self, call: &Call, chip: u32, cx: &mut Context) -> Result<()> {
        let request: EventsRequest = call.memory.read(call.arguments[2])?;
        let edges =
            *[0, RISING, FALLING, RISING | FALLING].get(request.edges as usize).ok_or(Errno::INVAL)?;
        let line = (request.offset, config(request.flags, INPUT | edges, 0)?);
        let fd = self.request(call, (chip, Version::One, EVENT_CAPACITY), &request.consumer, &[line], cx)?;
        call.memory.write(call.arguments[2], &EventsRequest { fd, ..request })
    }

    pub(super) fn serve_lines_v1(
        &mut self,
        call: &Call,
        inode: Inode,
        cx: &mut Context,
    ) -> Option<Result<()>> {
        let (place, is_for_events) = (call.arguments[2], self.holders[&inode].capacity > 0);
        Some(match Request::of(call).0 {
            GET_VALUES => {
                let bits = self.values(inode, cx);
                call.memory.write::<Values>(place, &std::array::from_fn(|index| (bits >> index & 1) as u8))
            }
            SET_VALUES | SET_CONFIG if is_for_events => Err(Errno::INVAL),
            SET_VALUES => call.memory.read::<Values>(place).and_then(|values| {
                let bits = values.iter().rev().fold(0, |bits, &value| bits << 1 | u64::from(value != 0));
                self.set_values(inode, bits, u64::MAX, cx)
            }),
            SET_CONFIG => call.memory.read::<NewConfig>(place).and_then(|new| {
                let configs = new
                    .values
                    .iter()
                    .map(|&value| config(new.flags, 0, value))
                    .collect::<Result<Vec<_>>>()?;
                if configs[0].has_direction() {
                    self.reconfigure(inode, &configs, cx)
                } else {
                    Err(Errno::INVAL)
                }
            }),
            _ => return None,
        })
    }
}
