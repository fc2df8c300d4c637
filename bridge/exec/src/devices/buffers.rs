//! The many ways in which a read or a write names its memory.

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, Result};

use crate::call::{Call, DONE, Outcome};
use crate::sys::memory::Memory;
use crate::syscalls::{Buffers, Syscall};

const WORD: usize = size_of::<usize>();
const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;

/// The kernel's `msghdr`. Its two `int` fields take a word each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    name: usize,
    name_length: usize,
    pieces: usize,
    piece_count: usize,
    control: usize,
    control_length: usize,
    flags: usize,
}

/// Where one message of a read or a write is.
#[derive(Default)]
pub struct Envelope {
    /// The address and the length of each piece.
    pub pieces: Vec<[usize; 2]>,
    /// The address and the length of the peer's name.
    pub name: [usize; 2],
    /// Where the length of the name goes, after a read.
    name_length: usize,
    header: Option<(usize, Header)>,
}

impl Envelope {
    pub fn all_of(call: &Call) -> Result<Vec<Self>> {
        let (Syscall::Receive(buffers) | Syscall::Send(buffers)) = call.syscall else {
            return Err(Errno::INVAL);
        };
        let ([_, address, length, _, name, name_length], memory) = (call.arguments, call.memory);
        let plain = Self { pieces: vec![[address, length]], ..Self::default() };
        let envelope = match buffers {
            Buffers::Addressed if name != 0 && matches!(call.syscall, Syscall::Send(_)) => {
                Self { name: [name, name_length as u32 as usize], ..plain }
            }
            Buffers::Addressed if name != 0 => {
                Self { name: [name, memory.read::<u32>(name_length)? as usize], name_length, ..plain }
            }
            Buffers::Plain | Buffers::AtOffset | Buffers::Addressed => plain,
            Buffers::Vector => Self { pieces: read_pieces(memory, address, length)?, ..plain },
            Buffers::Message => Self::of_header(memory, address)?,
            Buffers::Messages => {
                let places = (0..(length as u32 as usize).min(MAX_PIECES))
                    .map(|index| index * (size_of::<Header>() + WORD));
                return places.map(|offset| Self::of_header(memory, address.wrapping_add(offset))).collect();
            }
        };
        Ok(vec![envelope])
    }

    pub fn first_of(call: &Call) -> Result<Self> {
        Ok(Self::all_of(call)?.into_iter().next().unwrap_or_default())
    }

    fn of_header(memory: Memory, address: usize) -> Result<Self> {
        let header: Header = memory.read(address)?;
        let name_room = if header.name == 0 { 0 } else { header.name_length as u32 as usize };
        Ok(Self {
            pieces: read_pieces(memory, header.pieces, header.piece_count)?,
            name: [header.name, name_room],
            name_length: address + WORD,
            header: Some((address, header)),
        })
    }

    pub fn length(&self) -> usize {
        self.pieces.iter().fold(0, |sum, piece| piece[1].saturating_add(sum))
    }

    /// Its first bytes, up to `limit`.
    pub fn gather(&self, memory: Memory, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for &[address, length] in &self.pieces {
            bytes.extend(memory.read_array::<u8>(address, length.min(limit - bytes.len()))?);
        }
        Ok(bytes)
    }

    /// Writes as much as there is room for, and returns how much that was.
    pub fn scatter(&self, memory: Memory, bytes: &[u8]) -> Result<usize> {
        let mut rest = bytes;
        for &[address, length] in &self.pieces {
            let (piece, after) = rest.split_at(length.min(rest.len()));
            memory.write_bytes(address, piece)?;
            rest = after;
        }
        Ok(bytes.len() - rest.len())
    }

    /// For `sendmmsg`: tells how much of this message went.
    pub fn tell_length(&self, memory: Memory, length: usize) -> Result<()> {
        self.header
            .map_or(Ok(()), |(address, _)| memory.write(address + size_of::<Header>(), &(length as u32)))
    }

    /// After a read: tells who sent the message, with its flags and its control messages of the socket's level.
    pub fn describe(
        &self,
        memory: Memory,
        sender: &[u8],
        mut flags: i32,
        controls: &[(i32, Vec<u8>)],
    ) -> Result<()> {
        if self.name[0] != 0 {
            memory.write_bytes(self.name[0], &sender[..sender.len().min(self.name[1])])?;
            memory.write(self.name_length, &(sender.len() as u32))?;
        }
        let Some((address, header)) = self.header else { return Ok(()) };
        let mut bytes = Vec::new();
        for (kind, data) in controls {
            let length = WORD + 8 + data.len();
            if bytes.len() + length > header.control_length {
                flags |= libc::MSG_CTRUNC;
                break;
            }
            bytes.extend(
                [&length.to_ne_bytes()[..], &libc::SOL_SOCKET.to_ne_bytes(), &kind.to_ne_bytes(), data]
                    .concat(),
            );
            bytes.resize(bytes.len().next_multiple_of(WORD).min(header.control_length), 0);
        }
        memory.write_bytes(header.control, &bytes)?;
        memory.write(address + std::mem::offset_of!(Header, control_length), &bytes.len())?;
        memory.write(address + std::mem::offset_of!(Header, flags), &flags)
    }
}

fn read_pieces(memory: Memory, address: usize, count: usize) -> Result<Vec<[usize; 2]>> {
    if count > MAX_PIECES { Err(Errno::INVAL) } else { memory.read_array(address, count) }
}

/// The `MSG_` flags of a read or a write.
pub fn message_flags(call: &Call) -> i32 {
    match call.syscall {
        Syscall::Receive(Buffers::Message) | Syscall::Send(Buffers::Message) => call.integer(2),
        Syscall::Receive(Buffers::Addressed | Buffers::Messages)
        | Syscall::Send(Buffers::Addressed | Buffers::Messages) => call.integer(3),
        _ => 0,
    }
}

/// The bytes that a read asks for.
pub fn room(call: &Call) -> Result<usize> {
    Ok(Envelope::first_of(call)?.length())
}

pub fn scatter(call: &Call, bytes: &[u8]) -> Result<usize> {
    Envelope::first_of(call)?.scatter(call.memory, bytes)
}

/// Writes a value whose room the caller gives at `length_address`, and puts its length there.
pub fn give_sized(memory: Memory, address: usize, length_address: usize, value: &[u8]) -> Result<Outcome> {
    let room = usize::try_from(memory.read::<i32>(length_address)?).map_err(|_| Errno::INVAL)?;
    let value = &value[..value.len().min(room)];
    memory.write_bytes(address, value)?;
    memory.write(length_address, &(value.len() as i32)).and(DONE)
}

/// Answers `getsockopt`.
pub fn give_option(call: &Call, value: &[u8]) -> Result<Outcome> {
    give_sized(call.memory, call.arguments[3], call.arguments[4], value)
}

/// Serves `read`, `write` and their vector forms as a character device does: each piece is a transfer of its own.
pub fn each_piece(call: &Call, mut transfer: impl FnMut(usize, usize) -> Result<Outcome>) -> Result<Outcome> {
    match call.syscall {
        Syscall::Receive(Buffers::Plain | Buffers::Vector)
        | Syscall::Send(Buffers::Plain | Buffers::Vector) => {}
        Syscall::Receive(Buffers::AtOffset) => return Err(Errno::SPIPE),
        _ => return Err(Errno::NOTSOCK),
    }
    let mut total = 0;
    for [address, length] in Envelope::first_of(call)?.pieces {
        match transfer(address, length) {
            Ok(Outcome::Return(moved)) if moved == length => total += moved,
            Ok(Outcome::Return(moved)) => return Ok(Outcome::Return(total + moved)),
            failure if total == 0 => return failure,
            _ => break,
        }
    }
    Ok(Outcome::Return(total))
}
