//! /dev/spidevB.C.

use std::collections::HashMap;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use flatbridge_runtime::exec::{Appearance, Manifest};
use flatbridge_runtime::ports::MAX_TRANSFER_BYTES;
use flatbridge_runtime::ports::transfer_protocol::{ANSWERED, HOLD, NO_ANSWER};
use rustix::io::{Errno, Result};

use super::buffers::each_piece;
use super::bus_socket::BusSocket;
use super::{Context, Request, check_access};
use crate::bench::Bench;
use crate::call::{Call, DONE, Outcome};
use crate::descriptors::{End, Inode};
use crate::notes::{note, unsupported};
use crate::syscalls::Syscall;

/// The most that one message may send, and the most that it may receive.
pub const BUFFER_SIZE: usize = 4096;

const GROUP: u8 = b'k';
const MESSAGE: u8 = 0;
const MODE: u8 = 1;
const LSB_FIRST: u8 = 2;
const BITS_PER_WORD: u8 = 3;
const SPEED: u8 = 4;
const MODE_32: u8 = 5;
/// The clock's phase and polarity.
const CLOCK_MODE: u32 = 3;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Transfer {
    send: u64,
    receive: u64,
    length: u32,
    speed: u32,
    delay_us: u16,
    bits_per_word: u8,
    changes_select: u8,
    lanes: [u8; 2],
    word_delay_us: u8,
    padding: u8,
}

/// A device keeps its mode when it is closed, but not its speed.
#[derive(Clone, Copy)]
struct Settings {
    mode: u32,
    speed: u32,
}

struct Controller {
    socket: BusSocket,
    initial: Settings,
    devices: HashMap<u8, Settings>,
}

struct Client {
    _end: End,
    bus: u32,
    chip_select: u8,
    open_flags: i32,
}

pub struct Spi {
    controllers: HashMap<u32, Controller>,
    clients: HashMap<Inode, Client>,
}

impl Spi {
    pub fn new(manifest: &Manifest) -> Self {
        let controllers = manifest.devices.iter().filter_map(|device| {
            let Appearance::Spi { bus, mode, clock, .. } = device.appearance else { return None };
            let initial = Settings { mode: mode.into(), speed: clock };
            Some((
                bus,
                Controller { socket: BusSocket::new(&device.port_name), initial, devices: HashMap::new() },
            ))
        });
        Self { controllers: controllers.collect(), clients: HashMap::new() }
    }

    pub fn open(&mut self, bus: u32, chip_select: u8, end: End, open_flags: i32) {
        let is_first =
            !self.clients.values().any(|client| (client.bus, client.chip_select) == (bus, chip_select));
        if let Some(Controller { initial, devices, .. }) = self.controllers.get_mut(&bus).filter(|_| is_first)
        {
            devices.entry(chip_select).or_insert(*initial).speed = initial.speed;
        }
        self.clients.insert(end.inode, Client { _end: end, bus, chip_select, open_flags });
    }

    pub fn close(&mut self, inode: Inode) {
        self.clients.remove(&inode);
    }

    pub fn serve(&mut self, call: &Call, inode: Inode, cx: &mut Context) -> Result<Outcome> {
        let client = self.clients.get(&inode).ok_or(Errno::BADF)?;
        let controller = self.controllers.get_mut(&client.bus).ok_or(Errno::NODEV)?;
        if call.syscall == Syscall::Ioctl {
            return controller.control(call, client, cx.bench);
        }
        check_access(call, client.open_flags)?;
        each_piece(call, |buffer, length| {
            let mut transfer =
                Transfer { length: length.try_into().map_err(|_| Errno::MSGSIZE)?, ..Transfer::default() };
            let place =
                if let Syscall::Send(_) = call.syscall { &mut transfer.send } else { &mut transfer.receive };
            *place = buffer as u64;
            controller.message(call, client.chip_select, &[transfer], cx.bench)
        })
    }
}

impl Controller {
    fn control(&mut self, call: &Call, client: &Client, bench: &mut Bench) -> Result<Outcome> {
        let (request, place) = (Request::of(call), call.arguments[2]);
        let (direction, number, size) = (request.0 >> 30, request.0 as u8, request.size());
        let name = format!("/dev/spidev{}.{}", client.bus, client.chip_select);
        let is_known = match number {
            MESSAGE => direction == Request::WRITE,
            MODE | LSB_FIRST | BITS_PER_WORD => size == 1,
            _ => number <= MODE_32 && size == 4,
        };
        if request.0 != Request::number(direction, GROUP, number, size)
            || !is_known
            || !matches!(direction, 1 | 2)
        {
            return request.refuse(&name, Errno::NOTTY);
        }
        if number == MESSAGE {
            let count =
                Some(size / size_of::<Transfer>()).filter(|count| count * size_of::<Transfer>() == size);
            let transfers = call.memory.read_array(place, count.ok_or(Errno::INVAL)?)?;
            return self.message(call, client.chip_select, &transfers, bench);
        }
        let settings = self.devices.entry(client.chip_select).or_insert(self.initial);
        if direction == Request::READ {
            let value = match number {
                LSB_FIRST => 0,
                BITS_PER_WORD => 8,
                SPEED => settings.speed,
                _ => settings.mode,
            };
            return call.memory.write_bytes(place, &value.to_le_bytes()[..size]).and(DONE);
        }
        let mut value = [0; 4];
        call.memory.read_into(place, &mut value[..size])?;
        match (number, u32::from_le_bytes(value)) {
            (LSB_FIRST, 0) | (BITS_PER_WORD, 0 | 8) => {}
            (LSB_FIRST, _) => {
                return unsupported(&format!("the least significant bit first on {name}"), Errno::INVAL);
            }
            (BITS_PER_WORD, bits) => {
                return unsupported(&format!("a word of {bits} bits on {name}"), Errno::INVAL);
            }
            (SPEED, 0) => return Err(Errno::INVAL),
            (SPEED, speed) => settings.speed = speed,
            (_, mode @ 0..=CLOCK_MODE) => settings.mode = mode,
            (_, mode) => return unsupported(&format!("mode {mode:#x} on {name}"), Errno::INVAL),
        }
        DONE
    }

    fn message(
        &mut self,
        call: &Call,
        chip_select: u8,
        transfers: &[Transfer],
        bench: &mut Bench,
    ) -> Result<Outcome> {
        let total = |counts: fn(&Transfer) -> bool| -> u64 {
            transfers.iter().filter(|it| counts(it)).map(|it| u64::from(it.length)).sum()
        };
        if total(|it| it.send != 0).max(total(|it| it.receive != 0)) > BUFFER_SIZE as u64 {
            return Err(Errno::MSGSIZE);
        }
        if total(|it| it.send == 0 && it.receive == 0) > BUFFER_SIZE as u64 {
            return unsupported("an SPI message that clocks over 4096 bytes with no buffer", Errno::MSGSIZE);
        }
        if transfers
            .iter()
            .any(|it| !matches!(it.bits_per_word, 0 | 8) || it.lanes.iter().any(|&lanes| lanes > 1))
        {
            return unsupported(
                "an SPI transfer on several lanes, or with words that are not 8 bits,",
                Errno::INVAL,
            );
        }
        self.check_mode(chip_select);
        let bytes_of = |it: &Transfer| match it.send {
            0 => Ok(vec![0; it.length as usize]),
            address => call.memory.read_array(address as usize, it.length as usize),
        };
        let sent = transfers.iter().map(bytes_of).collect::<Result<Vec<_>>>()?;
        // Those under one chip select go as one request, as the unit sees no gap between them.
        let mut done = 0;
        for group in transfers.split_inclusive(|it| it.changes_select != 0) {
            let (bytes, is_last) =
                (sent[done..][..group.len()].concat(), done + group.len() == transfers.len());
            let stays_selected = is_last && group.last().is_some_and(|it| it.changes_select != 0);
            let mut received = &self.clock(chip_select, &bytes, stays_selected, bench)?[..];
            for transfer in group {
                let own = received.split_off(..transfer.length as usize).ok_or(Errno::IO)?;
                call.memory.write_if_wanted(transfer.receive as usize, own)?;
            }
            done += group.len();
        }
        let length = total(|_| true) as usize;
        Ok(match transfers.iter().map(|it| u64::from(it.delay_us)).sum() {
            0 => Outcome::Return(length),
            delay => Outcome::After(Duration::from_micros(delay), Ok(length)),
        })
    }

    /// A unit gets bytes and not edges, so it cannot show what a wrong mode would do.
    fn check_mode(&self, chip_select: u8) {
        let (port, wanted) = (&self.socket.port_name, self.initial.mode);
        if let Some(Settings { mode, .. }) = self.devices.get(&chip_select).filter(|it| it.mode != wanted) {
            note(&format!(
                "the program uses SPI mode {mode}, but port `{port}` has mode {wanted}; its units do not notice"
            ));
        }
    }

    fn clock(
        &mut self,
        chip_select: u8,
        bytes: &[u8],
        stays_selected: bool,
        bench: &mut Bench,
    ) -> Result<Vec<u8>> {
        let mut received = Vec::new();
        loop {
            let end = bytes.len().min(received.len() + MAX_TRANSFER_BYTES);
            let flags = if stays_selected || end < bytes.len() { HOLD } else { 0 };
            match self.socket.request(bench, chip_select, flags, &bytes[received.len()..end], 0)? {
                (ANSWERED | NO_ANSWER, read) if received.len() + read.len() == end => received.extend(read),
                _ => {
                    return unsupported(
                        &format!("so long a transfer on `{}`", self.socket.port_name),
                        Errno::MSGSIZE,
                    );
                }
            }
            if end == bytes.len() {
                return Ok(received);
            }
        }
    }
}
