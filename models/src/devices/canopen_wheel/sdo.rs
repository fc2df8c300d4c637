//! An SDO server: expedited transfers both ways, and segmented uploads.

use serde::{Deserialize, Serialize};

use super::dictionary::Entry;
use crate::protocols::canopen::SDO_ABORT;
use crate::protocols::canopen::sdo::*;

pub type Bytes = heapless::Vec<u8, 32>;

pub trait Objects {
    fn entries(&self) -> &[Entry];
    fn read(&self, entry: &Entry) -> Bytes;
    fn write(&mut self, entry: &Entry, value: u32) -> Result<(), Abort>;
}

/// The state of a segmented upload.
#[derive(Default, Serialize, Deserialize)]
pub struct Server {
    /// The object's index, little endian, and its subindex.
    multiplexer: [u8; 3],
    remaining: Bytes,
    toggle: u8,
}

impl Server {
    /// The reply, unless the client has aborted.
    pub fn serve(&mut self, request: [u8; 8], objects: &mut impl Objects) -> Option<[u8; 8]> {
        let [command, low, high, sub, value @ ..] = request;
        if command >> 5 != UPLOAD_SEGMENT {
            *self = Self { multiplexer: [low, high, sub], ..Self::default() };
        }
        let reply = match command >> 5 {
            _ if command == SDO_ABORT => return None,
            DOWNLOAD if command & EXPEDITED != 0 => {
                self.download(command, u32::from_le_bytes(value), objects)
            }
            UPLOAD => self.upload(objects),
            UPLOAD_SEGMENT if !self.remaining.is_empty() => self.segment(command & TOGGLE),
            _ => Err(Abort::UnknownCommand),
        };
        Some(reply.unwrap_or_else(|abort| {
            self.remaining.clear();
            self.reply(SDO_ABORT, &(abort as u32).to_le_bytes())
        }))
    }

    fn reply(&self, command: u8, value: &[u8]) -> [u8; 8] {
        message(command, self.multiplexer.into_iter().chain(value.iter().copied()))
    }

    fn find(&self, objects: &impl Objects) -> Result<Entry, Abort> {
        let [low, high, sub] = self.multiplexer;
        let mut record = objects
            .entries()
            .iter()
            .filter(|entry| entry.index == u16::from_le_bytes([low, high]))
            .peekable();
        record.peek().ok_or(Abort::NoObject)?;
        record.find(|entry| entry.sub == sub).copied().ok_or(Abort::NoSubindex)
    }

    fn download(&self, command: u8, value: u32, objects: &mut impl Objects) -> Result<[u8; 8], Abort> {
        let entry = self.find(objects)?;
        if !entry.is_writable() {
            return Err(Abort::ReadOnly);
        }
        let unused = 4 - entry.kind.length() as u8;
        if command & SIZE_GIVEN != 0 && command >> 2 & 3 != unused {
            return Err(Abort::WrongLength);
        }
        objects.write(&entry, value & u32::MAX >> (8 * unused))?;
        Ok(self.reply(0x60, &[]))
    }

    fn upload(&mut self, objects: &impl Objects) -> Result<[u8; 8], Abort> {
        let value = objects.read(&self.find(objects)?);
        Ok(match 4usize.checked_sub(value.len()) {
            Some(unused) => self.reply(UPLOAD << 5 | (unused as u8) << 2 | EXPEDITED | SIZE_GIVEN, &value),
            None => {
                self.remaining = value;
                self.reply(UPLOAD << 5 | SIZE_GIVEN, &(self.remaining.len() as u32).to_le_bytes())
            }
        })
    }

    fn segment(&mut self, toggle: u8) -> Result<[u8; 8], Abort> {
        if toggle != self.toggle {
            return Err(Abort::Toggle);
        }
        self.toggle ^= TOGGLE;
        let length = self.remaining.len().min(7);
        let command = toggle | (7 - length as u8) << 1 | u8::from(length == self.remaining.len());
        Ok(message(command, self.remaining.drain(..length)))
    }
}
