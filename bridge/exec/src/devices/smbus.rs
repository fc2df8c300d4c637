//! The SMBus calls, made of I2C messages.

use rustix::io::{Errno, Result};

use super::i2c::{COUNTED, Message, READ};
use crate::call::Call;

pub const MAX_BLOCK: usize = 32;

const QUICK: u32 = 0;
const BYTE: u32 = 1;
const BYTE_DATA: u32 = 2;
const WORD_DATA: u32 = 3;
const PROCESS_CALL: u32 = 4;
const BLOCK_DATA: u32 = 5;
const OLD_I2C_BLOCK: u32 = 6;
const BLOCK_PROCESS_CALL: u32 = 7;
const I2C_BLOCK: u32 = 8;

const PEC: crc::Crc<u8> = crc::Crc::<u8>::new(&crc::CRC_8_SMBUS);

pub struct Target {
    pub address: u16,
    pub flags: u16,
    pub has_pec: bool,
}

pub fn serve(call: &Call, target: Target, transfer: impl FnOnce(&mut [Message]) -> Result<()>) -> Result<()> {
    const WORDS: usize = 8 / size_of::<usize>() + 1;
    let raw: [usize; WORDS] = call.memory.read(call.arguments[2])?;
    let (head, place) = (bytemuck::bytes_of(&raw), raw[WORDS - 1]);
    let (is_read, command, kind) = (head[0] == 1, head[1], bytemuck::pod_read_unaligned::<u32>(&head[4..8]));
    let size = match kind {
        _ if head[0] > 1 || kind > I2C_BLOCK => return Err(Errno::INVAL),
        QUICK => 0,
        BYTE => usize::from(is_read),
        BYTE_DATA => 1,
        WORD_DATA | PROCESS_CALL => 2,
        _ => MAX_BLOCK + 2,
    };
    if size > 0 && place == 0 {
        return Err(Errno::INVAL);
    }
    let needs_data = !is_read || matches!(kind, PROCESS_CALL | BLOCK_PROCESS_CALL | I2C_BLOCK);
    let mut data = if needs_data { call.memory.read_array(place, size)? } else { vec![0; size] };
    if kind == OLD_I2C_BLOCK && is_read {
        data[0] = MAX_BLOCK as u8;
    }
    let count = || Some(usize::from(data[0])).filter(|&count| count <= MAX_BLOCK).ok_or(Errno::INVAL);
    let write = |bytes: &[u8]| Some([&[command], bytes].concat());
    let (written, read) = match (kind, is_read) {
        (QUICK, false) => (Some(Vec::new()), None),
        (QUICK | BYTE, true) => (None, Some((size, 0))),
        (PROCESS_CALL, _) => (write(&data), Some((size, 0))),
        (BYTE | BYTE_DATA | WORD_DATA, false) => (write(&data), None),
        (BYTE_DATA | WORD_DATA, true) => (write(&[]), Some((size, 0))),
        (BLOCK_DATA, true) => (write(&[]), Some((1, COUNTED))),
        (BLOCK_DATA, false) => (write(&data[..=count()?]), None),
        (BLOCK_PROCESS_CALL, _) => (write(&data[..=count()?]), Some((1, COUNTED))),
        (_, true) => (write(&[]), Some((count()?, 0))),
        (_, false) => (write(&data[1..=count()?]), None),
    };
    let is_i2c_block = matches!(kind, OLD_I2C_BLOCK | I2C_BLOCK);
    let has_pec = target.has_pec && kind != QUICK && !is_i2c_block;
    let message = |flags, bytes| Message { address: target.address, flags: target.flags | flags, bytes };
    let reply = read.map(|(length, flags)| message(READ | flags, vec![0; length + usize::from(has_pec)]));
    let mut messages: Vec<Message> =
        written.map(|bytes| message(0, bytes)).into_iter().chain(reply).collect();
    if has_pec && read.is_none() {
        let pec = checksum(&messages);
        messages[0].bytes.push(pec);
    }
    transfer(&mut messages)?;
    let Some(reply) = messages.last().filter(|_| read.is_some()) else { return Ok(()) };
    // A CRC over some bytes and their own CRC is zero.
    if has_pec && checksum(&messages) != 0 {
        return Err(Errno::BADMSG);
    }
    let reply = &reply.bytes[..reply.bytes.len() - usize::from(has_pec)];
    data[usize::from(is_i2c_block)..][..reply.len()].copy_from_slice(reply);
    call.memory.write_bytes(place, &data)
}

fn checksum(messages: &[Message]) -> u8 {
    let mut digest = PEC.digest();
    for message in messages {
        digest.update(&[(message.address << 1 | message.flags & READ) as u8]);
        digest.update(&message.bytes);
    }
    digest.finalize()
}
