//! The second version of the GPIO character device, which libgpiod 2 uses.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, Result};

use super::line::{Config, Line};
use super::{BOTH_WAYS, GROUP, Gpio, MAX_LINES_IN_REQUEST, Version};
use crate::call::Call;
use crate::descriptors::Inode;
use crate::devices::{Context, Request, fixed_text};

pub const EVENT_LEN: usize = 48;
pub const CHANGE_LEN: usize = 288;
const EVENTS_PER_LINE: usize = 16;
const MAX_ATTRIBUTES: usize = 10;

const LINE_INFO: u32 = Request::number(BOTH_WAYS, GROUP, 0x05, size_of::<Info>());
const WATCH: u32 = Request::number(BOTH_WAYS, GROUP, 0x06, size_of::<Info>());
const REQUEST_LINES: u32 = Request::number(BOTH_WAYS, GROUP, 0x07, size_of::<LinesRequest>());
const SET_CONFIG: u32 = Request::number(BOTH_WAYS, GROUP, 0x0D, size_of::<Configs>());
const GET_VALUES: u32 = Request::number(BOTH_WAYS, GROUP, 0x0E, size_of::<Values>());
const SET_VALUES: u32 = Request::number(BOTH_WAYS, GROUP, 0x0F, size_of::<Values>());

const FLAGS: u32 = 1;
const OUTPUT_VALUES: u32 = 2;
const DEBOUNCE: u32 = 3;

/// The bits, and the mask of the lines that are meant.
type Values = [u64; 2];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MaskedAttribute(Attribute, u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Info {
    name: [u8; 32],
    consumer: [u8; 32],
    offset: u32,
    attribute_count: u32,
    flags: u64,
    attributes: [Attribute; MAX_ATTRIBUTES],
    padding: [u32; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Configs {
    flags: u64,
    attribute_count: u32,
    padding: [u32; 5],
    attributes: [MaskedAttribute; MAX_ATTRIBUTES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinesRequest {
    offsets: [u32; MAX_LINES_IN_REQUEST],
    consumer: [u8; 32],
    configs: Configs,
    count: u32,
    event_capacity: u32,
    padding: [u32; 5],
    fd: i32,
}

pub fn info(line: &Line, offset: u32) -> Info {
    let (name, consumer) = (fixed_text(line.name.as_bytes()), fixed_text(&line.consumer));
    let mut info = Info { name, consumer, offset, flags: line.flags(), ..Info::zeroed() };
    if let value @ 1.. = line.config.debounce.as_micros() as u64 {
        (info.attribute_count, info.attributes[0]) = (1, Attribute { id: DEBOUNCE, padding: 0, value });
    }
    info
}

impl Configs {
    /// Of the attributes of one kind that name a line, the first counts.
    fn for_lines(&self, count: usize) -> Result<Vec<Config>> {
        let attributes =
            self.attributes.get(..self.attribute_count as usize).filter(|_| self.padding == [0; 5]);
        let attributes = attributes.ok_or(Errno::INVAL)?;
        let config = |index: usize| {
            let find = |id| {
                attributes.iter().find(|it| it.0.id == id && it.1 >> index & 1 != 0).map(|it| it.0.value)
            };
            Config {
                flags: find(FLAGS).unwrap_or(self.flags),
                value: find(OUTPUT_VALUES).is_some_and(|bits| bits >> index & 1 != 0),
                debounce: Duration::from_micros((find(DEBOUNCE).unwrap_or(0) as u32).into()),
            }
        };
        (0..count).map(|index| config(index).checked()).collect()
    }
}

impl Gpio {
    pub(super) fn serve_chip_v2(
        &mut self,
        call: &Call,
        inode: Inode,
        chip: u32,
        cx: &mut Context,
    ) -> Option<Result<()>> {
        Some(match Request::of(call).0 {
            LINE_INFO => self.describe_v2(call, chip, None),
            WATCH => self.describe_v2(call, chip, Some(inode)),
            REQUEST_LINES => self.request_lines_v2(call, chip, cx),
            _ => return None,
        })
    }

    fn describe_v2(&mut self, call: &Call, chip: u32, watcher: Option<Inode>) -> Result<()> {
        let Info { offset, padding: [0, 0, 0, 0], .. } = call.memory.read(call.arguments[2])? else {
            return Err(Errno::INVAL);
        };
        let info = info(self.line(chip, offset)?, offset);
        watcher.map_or(Ok(()), |inode| self.watch(inode, offset, Version::Two))?;
        call.memory.write(call.arguments[2], &info)
    }

    fn request_lines_v2(&mut self, call: &Call, chip: u32, cx: &mut Context) -> Result<()> {
        let request: LinesRequest = call.memory.read(call.arguments[2])?;
        let count = request.count as usize;
        if !(1..=MAX_LINES_IN_REQUEST).contains(&count) || request.padding != [0; 5] {
            return Err(Errno::INVAL);
        }
        let lines: Vec<_> = request.offsets.into_iter().zip(request.configs.for_lines(count)?).collect();
        let capacity = match request.event_capacity as usize {
            0 => count * EVENTS_PER_LINE,
            wanted => wanted.min(MAX_LINES_IN_REQUEST * EVENTS_PER_LINE),
        };
        let fd = self.request(
            call,
            (chip, Version::Two, capacity.next_power_of_two()),
            &request.consumer,
            &lines,
            cx,
        )?;
        call.memory.write(call.arguments[2], &LinesRequest { fd, ..request })
    }

    pub(super) fn serve_lines_v2(
        &mut self,
        call: &Call,
        inode: Inode,
        cx: &mut Context,
    ) -> Option<Result<()>> {
        let (place, count) = (call.arguments[2], self.holders[&inode].offsets.len());
        Some(match Request::of(call).0 {
            GET_VALUES => {
                call.memory.read::<Values>(place).and_then(|[_, mask]| match mask << (64 - count) {
                    0 => Err(Errno::INVAL),
                    _ => call.memory.write(place, &[self.values(inode, cx) & mask, mask]),
                })
            }
            SET_VALUES => call
                .memory
                .read::<Values>(place)
                .and_then(|[bits, mask]| self.set_values(inode, bits, mask, cx)),
            SET_CONFIG => {
                let configs = call.memory.read::<Configs>(place).and_then(|configs| configs.for_lines(count));
                configs.and_then(|configs| self.reconfigure(inode, &configs, cx))
            }
            _ => return None,
        })
    }
}
