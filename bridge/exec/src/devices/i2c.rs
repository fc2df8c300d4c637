//! /dev/i2c-N.

use std::collections::HashMap;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use flatbridge_runtime::exec::{Appearance, Manifest};
use flatbridge_runtime::ports::MAX_TRANSFER_BYTES;
use flatbridge_runtime::ports::transfer_protocol::{
    ANSWERED, CONTINUE, HOLD, NACK, NO_ANSWER, STUCK, TIMED_OUT,
};
use rustix::io::{Errno, Result};

use super::buffers::each_piece;
use super::bus_socket::BusSocket;
use super::{Context, Request, check_access, smbus};
use crate::bench::Bench;
use crate::call::{Call, DONE, Outcome};
use crate::descriptors::{End, Inode};
use crate::notes::unsupported;
use crate::syscalls::Syscall;

const RETRIES: u32 = 0x701;
const TIMEOUT: u32 = 0x702;
const TARGET: u32 = 0x703;
const TEN_BIT: u32 = 0x704;
const FUNCTIONS: u32 = 0x705;
const TARGET_FORCED: u32 = 0x706;
const COMBINED: u32 = 0x707;
const PEC: u32 = 0x708;
const SMBUS: u32 = 0x720;

/// Plain I2C, messages with no start, and every SMBus call with PEC.
const FUNCTIONALITY: usize = 0x0FFF_8019;
const MAX_MESSAGES: usize = 42;
const MAX_MESSAGE_LEN: usize = 8192;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

pub const READ: u16 = 0x0001;
const TEN_BIT_ADDRESS: u16 = 0x0010;
const DMA_SAFE: u16 = 0x0200;
/// The first byte that is read says how many more there are.
pub const COUNTED: u16 = 0x0400;
const NO_START: u16 = 0x4000;
const STOP: u16 = 0x8000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawMessage {
    address: u16,
    flags: u16,
    length: u16,
    padding: u16,
    buffer: usize,
}

pub struct Message {
    pub address: u16,
    pub flags: u16,
    pub bytes: Vec<u8>,
}

impl Message {
    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

struct Adapter {
    socket: BusSocket,
    timeout: Duration,
}

struct Client {
    _end: End,
    bus: u32,
    open_flags: i32,
    address: u16,
    flags: u16,
    has_pec: bool,
}

pub struct I2c {
    adapters: HashMap<u32, Adapter>,
    clients: HashMap<Inode, Client>,
}

impl I2c {
    pub fn new(manifest: &Manifest) -> Self {
        let adapters = manifest.devices.iter().filter_map(|device| {
            let Appearance::I2c { bus } = device.appearance else { return None };
            Some((bus, Adapter { socket: BusSocket::new(&device.port_name), timeout: DEFAULT_TIMEOUT }))
        });
        Self { adapters: adapters.collect(), clients: HashMap::new() }
    }

    pub fn open(&mut self, bus: u32, end: End, open_flags: i32) {
        self.clients
            .insert(end.inode, Client { _end: end, bus, open_flags, address: 0, flags: 0, has_pec: false });
    }

    pub fn close(&mut self, inode: Inode) {
        self.clients.remove(&inode);
    }

    pub fn serve(&mut self, call: &Call, inode: Inode, cx: &mut Context) -> Result<Outcome> {
        let client = self.clients.get_mut(&inode).ok_or(Errno::BADF)?;
        let adapter = self.adapters.get_mut(&client.bus).ok_or(Errno::NODEV)?;
        let outcome = match call.syscall {
            Syscall::Ioctl => client.control(call, adapter, cx.bench),
            _ => client.read_or_write(call, adapter, cx.bench),
        };
        match outcome {
            // An adapter finds out that the bus is stuck only by waiting for it.
            Err(Errno::TIMEDOUT) => Ok(Outcome::After(adapter.timeout, Err(Errno::TIMEDOUT))),
            outcome => outcome,
        }
    }
}

impl Client {
    fn read_or_write(&self, call: &Call, adapter: &mut Adapter, bench: &mut Bench) -> Result<Outcome> {
        check_access(call, self.open_flags)?;
        let is_read = matches!(call.syscall, Syscall::Receive(_));
        each_piece(call, |buffer, length| {
            let length = length.min(MAX_MESSAGE_LEN);
            let bytes = if is_read { vec![0; length] } else { call.memory.read_array(buffer, length)? };
            let mut messages =
                [Message { address: self.address, flags: self.flags | u16::from(is_read), bytes }];
            adapter.transfer(&mut messages, bench)?;
            if is_read {
                call.memory.write_bytes(buffer, &messages[0].bytes)?;
            }
            Ok(Outcome::Return(length))
        })
    }

    fn control(&mut self, call: &Call, adapter: &mut Adapter, bench: &mut Bench) -> Result<Outcome> {
        let (request, argument) = (Request::of(call), call.arguments[2]);
        match request.0 {
            TARGET | TARGET_FORCED if argument > if self.flags == 0 { 0x7F } else { 0x3FF } => {
                return Err(Errno::INVAL);
            }
            TARGET | TARGET_FORCED => self.address = argument as u16,
            TEN_BIT => self.flags = if argument == 0 { 0 } else { TEN_BIT_ADDRESS },
            PEC => self.has_pec = argument != 0,
            FUNCTIONS => call.memory.write(argument, &FUNCTIONALITY)?,
            RETRIES | TIMEOUT if argument > i32::MAX as usize => return Err(Errno::INVAL),
            // Linux retries only after losing the bus to another controller, and there is none.
            RETRIES => {}
            TIMEOUT => adapter.timeout = Duration::from_millis(10 * argument as u64),
            COMBINED => return adapter.combined(call, bench),
            SMBUS => {
                let target =
                    smbus::Target { address: self.address, flags: self.flags, has_pec: self.has_pec };
                smbus::serve(call, target, |messages| adapter.transfer(messages, bench))?;
            }
            _ => return request.refuse(&format!("/dev/i2c-{}", self.bus), Errno::NOTTY),
        }
        DONE
    }
}

impl Adapter {
    fn combined(&mut self, call: &Call, bench: &mut Bench) -> Result<Outcome> {
        let [address, count] = call.memory.read::<[usize; 2]>(call.arguments[2])?;
        let count = count as u32 as usize;
        if address == 0 || !(1..=MAX_MESSAGES).contains(&count) {
            return Err(Errno::INVAL);
        }
        let raw: Vec<RawMessage> = call.memory.read_array(address, count)?;
        let read = |&RawMessage { address, flags, length, buffer, .. }: &RawMessage| {
            let length =
                Some(length.into()).filter(|&length| length <= MAX_MESSAGE_LEN).ok_or(Errno::INVAL)?;
            let is_plain_read = flags & (READ | COUNTED) == READ;
            let mut bytes =
                if is_plain_read { vec![0; length] } else { call.memory.read_array(buffer, length)? };
            if flags & COUNTED != 0 {
                // The caller's first byte is the number of bytes beside the data: the count, and perhaps a PEC.
                let extra = bytes.first().map_or(0, |&extra| usize::from(extra));
                if flags & READ == 0 || extra == 0 || length < extra + smbus::MAX_BLOCK {
                    return Err(Errno::INVAL);
                }
                bytes.truncate(extra);
            }
            Ok(Message { address, flags, bytes })
        };
        let mut messages = raw.iter().map(read).collect::<Result<Vec<_>>>()?;
        self.transfer(&mut messages, bench)?;
        for (raw, message) in raw.iter().zip(&messages).filter(|(_, message)| message.has(READ)) {
            call.memory.write_bytes(raw.buffer, &message.bytes)?;
        }
        Ok(Outcome::Return(count))
    }

    /// Puts the messages on the bus with repeated starts between them, and fills in those that read.
    fn transfer(&mut self, mut messages: &mut [Message], bench: &mut Bench) -> Result<()> {
        for message in messages.iter() {
            match message.flags & !(READ | DMA_SAFE | COUNTED | NO_START | STOP) {
                0 => {}
                TEN_BIT_ADDRESS => return unsupported("a 10-bit I2C address", Errno::AFNOSUPPORT),
                flags => {
                    return unsupported(&format!("an I2C message with flags {flags:#x}"), Errno::OPNOTSUPP);
                }
            }
        }
        let hold =
            |last: &Message, rest: &[Message]| if rest.is_empty() || last.has(STOP) { 0 } else { HOLD };
        loop {
            let Some(message) = messages.split_off_first_mut() else { return Ok(()) };
            // The usual pair is one request, which saves a round trip.
            if messages.first().is_some_and(|next| is_register_read(message, next))
                && let Some(read) = messages.split_off_first_mut()
            {
                read.bytes = self.request(
                    bench,
                    read.address,
                    hold(read, messages),
                    &message.bytes,
                    read.bytes.len(),
                )?;
            } else {
                self.send_message(message, hold(message, messages), bench)?;
            }
        }
    }

    fn send_message(&mut self, message: &mut Message, hold: u8, bench: &mut Bench) -> Result<()> {
        let (mut start, mut done) = (if message.has(NO_START) { CONTINUE } else { 0 }, 0);
        if message.has(COUNTED) {
            let count = self.request(bench, message.address, start | HOLD, &[], 1)?[0];
            if !(1..=smbus::MAX_BLOCK).contains(&count.into()) {
                return self.request(bench, message.address, CONTINUE, &[], 0).and(Err(Errno::PROTO));
            }
            message.bytes.resize(message.bytes.len() + usize::from(count), 0);
            (message.bytes[0], start, done) = (count, CONTINUE, 1);
        }
        loop {
            let end = message.bytes.len().min(done + MAX_TRANSFER_BYTES);
            let flags = start | if end < message.bytes.len() { HOLD } else { hold };
            if message.has(READ) {
                let read = self.request(bench, message.address, flags, &[], end - done)?;
                message.bytes[done..end].copy_from_slice(&read);
            } else {
                self.request(bench, message.address, flags, &message.bytes[done..end], 0)?;
            }
            if end == message.bytes.len() {
                return Ok(());
            }
            (start, done) = (CONTINUE, end);
        }
    }

    fn request(
        &mut self,
        bench: &mut Bench,
        address: u16,
        flags: u8,
        written: &[u8],
        to_read: usize,
    ) -> Result<Vec<u8>> {
        match self.socket.request(bench, address as u8 & 0x7F, flags, written, to_read)? {
            (ANSWERED, read) if read.len() == to_read => Ok(read),
            (NO_ANSWER, _) => Err(Errno::NXIO),
            (NACK, _) => Err(Errno::REMOTEIO),
            (STUCK | TIMED_OUT, _) => Err(Errno::TIMEDOUT),
            _ => unsupported(
                &format!("so long a transfer to {address:#04x} on `{}`", self.socket.port_name),
                Errno::OPNOTSUPP,
            ),
        }
    }
}

fn is_register_read(write: &Message, read: &Message) -> bool {
    let lengths = [write.bytes.len(), read.bytes.len()];
    let is_plain = !write.has(READ | NO_START | STOP) && read.has(READ) && !read.has(COUNTED | NO_START);
    is_plain
        && write.address == read.address
        && !lengths.contains(&0)
        && lengths[0] + lengths[1] <= MAX_TRANSFER_BYTES
}
