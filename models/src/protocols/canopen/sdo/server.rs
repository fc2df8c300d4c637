//! An SDO server: expedited, segmented and block transfers, both ways.
//!
//! A value is gathered whole before it is written, so a transfer that fails changes nothing.

use core::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};
use serde::{Deserialize, Serialize};

use super::*;
use crate::protocols::canopen::SDO_ABORT;

pub(super) static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

const SEGMENT_LEN: usize = 7;
const MAX_BLOCK_SIZE: u8 = 127;
const LAST_SEGMENT: u8 = 0x01;

/// Flags of a block transfer.
const LAST_OF_BLOCKS: u8 = 0x80;
const HAS_CRC: u8 = 0x04;
const BLOCK_SIZE_GIVEN: u8 = 0x02;

/// Subcommands of a block transfer.
const INITIATE: u8 = 0;
const END: u8 = 1;
const ACKNOWLEDGE: u8 = 2;
const START: u8 = 3;

/// The server's commands.
const SEGMENT_DOWNLOADED: u8 = 0x20;
const UPLOADING: u8 = 0x40;
const DOWNLOADING: u8 = 0x60;
const BLOCK_DOWNLOADING: u8 = 0xA0;
const BLOCK_UPLOADING: u8 = 0xC0;

/// A node's object dictionary, as its SDO server sees it.
pub trait Objects {
    /// Whether a value of the wrong length is aborted as too long or too short, and not with the code for both.
    const TELLS_LONG_FROM_SHORT: bool = true;

    /// Copies a value to the front of `into`, and returns its length.
    fn read(&self, index: u16, sub: u8, into: &mut [u8]) -> Result<usize, Abort>;
    fn writable_lengths(&self, index: u16, sub: u8) -> Result<RangeInclusive<usize>, Abort>;
    /// `bytes` has one of those lengths.
    fn write(&mut self, index: u16, sub: u8, bytes: &[u8]) -> Result<(), Abort>;

    /// In place of `write`, for a value that has one of those lengths but did not fit in the server's buffer.
    fn write_unkept(&mut self, _index: u16, _sub: u8) -> Result<(), Abort> {
        Err(Abort::TooLong)
    }
}

/// What the server waits for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    Idle,
    Download { toggle: u8 },
    Upload { toggle: u8 },
    BlockDownload { received: u8 },
    BlockDownloadEnd,
    BlockUploadStart { block_size: u8 },
    BlockUpload { sent: u8 },
    BlockUploadEnd,
}

/// The state of a transfer. `B` is its buffer, which never changes its length.
#[derive(Serialize, Deserialize)]
pub struct Server<B> {
    pub(super) phase: Phase,
    index: u16,
    sub: u8,
    buffer: B,
    length: usize,
    /// How much of an upload the client has.
    position: usize,
    /// The size that the client gave for its download.
    announced: Option<usize>,
    has_crc: bool,
    /// The length and the CRC of the front of a download that has outgrown the buffer.
    dropped: usize,
    dropped_crc: u16,
}

type Reply<'a> = &'a mut dyn FnMut([u8; 8]);

fn check_length(length: usize, allowed: RangeInclusive<usize>) -> Result<(), Abort> {
    match length {
        _ if length > *allowed.end() => Err(Abort::TooLong),
        _ if length < *allowed.start() => Err(Abort::TooShort),
        _ => Ok(()),
    }
}

fn check_block_size(size: u8) -> Result<u8, Abort> {
    if (1..=MAX_BLOCK_SIZE).contains(&size) { Ok(size) } else { Err(Abort::BlockSize) }
}

impl<B: AsRef<[u8]> + AsMut<[u8]> + FromIterator<u8>> Server<B> {
    /// For values of up to `max_len` bytes. `B` must hold seven more.
    pub fn new(max_len: usize) -> Self {
        // A block's last segment comes with its padding.
        let buffer = core::iter::repeat_n(0, max_len + SEGMENT_LEN).collect();
        Self {
            phase: Phase::Idle,
            index: 0,
            sub: 0,
            buffer,
            length: 0,
            position: 0,
            announced: None,
            has_crc: false,
            dropped: 0,
            dropped_crc: 0,
        }
    }

    /// Whether a transfer has begun and not ended.
    pub fn is_busy(&self) -> bool {
        self.phase != Phase::Idle
    }

    /// Drops the transfer in silence.
    pub fn reset(&mut self) {
        self.phase = Phase::Idle;
    }

    /// Drops the transfer, and returns the message that says why.
    pub fn abort(&mut self, abort: Abort) -> [u8; 8] {
        self.reset();
        self.about_object(SDO_ABORT, &(abort as u32).to_le_bytes())
    }

    /// Gives `reply` up to a block of messages. Returns whether an object was written.
    pub fn serve<O: Objects>(&mut self, request: [u8; 8], objects: &mut O, reply: Reply) -> bool {
        self.dispatch(request, objects, reply).unwrap_or_else(|abort| {
            let is_vague = !O::TELLS_LONG_FROM_SHORT && matches!(abort, Abort::TooLong | Abort::TooShort);
            reply(self.abort(if is_vague { Abort::WrongLength } else { abort }));
            false
        })
    }

    fn dispatch(
        &mut self,
        request: [u8; 8],
        objects: &mut impl Objects,
        reply: Reply,
    ) -> Result<bool, Abort> {
        let [command, ref body @ ..] = request;
        match (self.phase, command >> 5, command & 3) {
            // Within a block every message is a segment, but for an abort, since no segment has the number 0.
            (Phase::BlockDownload { received }, ..) if command != SDO_ABORT => {
                self.take_block_segment(received, command, body, objects, reply)?
            }
            (_, ABORT, _) => self.reset(),
            (_, DOWNLOAD, _) if command & EXPEDITED != 0 => {
                self.download_expedited(request, objects)?;
                reply(self.about_object(DOWNLOADING, &[]));
                return Ok(true);
            }
            (_, DOWNLOAD, _) => {
                self.begin_download(request, command & SIZE_GIVEN != 0, objects)?;
                self.phase = Phase::Download { toggle: 0 };
                reply(self.about_object(DOWNLOADING, &[]));
            }
            (Phase::Download { toggle }, DOWNLOAD_SEGMENT, _) => {
                self.take_segment(toggle, command, body, objects)?;
                reply(message(SEGMENT_DOWNLOADED | toggle, []));
                return Ok(!self.is_busy());
            }
            (_, UPLOAD, _) => reply(self.upload(request, objects)?),
            (Phase::Upload { toggle }, UPLOAD_SEGMENT, _) => reply(self.next_segment(toggle, command)?),
            (_, BLOCK_DOWNLOAD, _) if command & END == 0 => {
                self.begin_download(request, command & BLOCK_SIZE_GIVEN != 0, objects)?;
                (self.phase, self.has_crc) = (Phase::BlockDownload { received: 0 }, command & HAS_CRC != 0);
                reply(self.about_object(BLOCK_DOWNLOADING | command & HAS_CRC, &[MAX_BLOCK_SIZE]));
            }
            (Phase::BlockDownloadEnd, BLOCK_DOWNLOAD, _) => {
                self.length = self.length.saturating_sub(usize::from(command >> 2 & 7));
                if self.has_crc && self.crc() != body[..2] {
                    return Err(Abort::Crc);
                }
                self.finish_download(objects)?;
                reply(message(BLOCK_DOWNLOADING | END, []));
                return Ok(true);
            }
            (_, BLOCK_UPLOAD, INITIATE) => {
                self.begin_upload(request, objects)?;
                self.phase = Phase::BlockUploadStart { block_size: check_block_size(request[4])? };
                self.has_crc = command & HAS_CRC != 0;
                let size = (self.length as u32).to_le_bytes();
                reply(self.about_object(BLOCK_UPLOADING | command & HAS_CRC | BLOCK_SIZE_GIVEN, &size));
            }
            (Phase::BlockUploadStart { block_size }, BLOCK_UPLOAD, START) => {
                self.send_block(block_size, reply)
            }
            (Phase::BlockUpload { sent }, BLOCK_UPLOAD, ACKNOWLEDGE) => {
                self.take_acknowledgement(sent, body[0], body[1], reply)?
            }
            (Phase::BlockUploadEnd, BLOCK_UPLOAD, END) => self.reset(),
            (phase, ..) => {
                if phase == Phase::Idle {
                    self.select(request);
                }
                return Err(Abort::UnknownCommand);
            }
        }
        Ok(false)
    }

    fn about_object(&self, command: u8, value: &[u8]) -> [u8; 8] {
        message(command, self.index.to_le_bytes().into_iter().chain([self.sub]).chain(value.iter().copied()))
    }

    fn value(&self) -> &[u8] {
        self.buffer.as_ref().get(..self.length).unwrap_or_default()
    }

    fn downloaded_len(&self) -> usize {
        self.dropped.saturating_add(self.length)
    }

    fn crc(&self) -> [u8; 2] {
        let mut digest = CRC.digest_with_initial(self.dropped_crc);
        digest.update(self.value());
        digest.finalize().to_le_bytes()
    }

    fn select(&mut self, [_, low, high, sub, ..]: [u8; 8]) {
        (self.phase, self.index, self.sub) = (Phase::Idle, u16::from_le_bytes([low, high]), sub);
        (self.length, self.position, self.announced) = (0, 0, None);
        (self.dropped, self.dropped_crc) = (0, 0);
    }

    fn download_expedited(&mut self, request: [u8; 8], objects: &mut impl Objects) -> Result<(), Abort> {
        self.select(request);
        let length = match request[0] & SIZE_GIVEN {
            0 => 4.min(*objects.writable_lengths(self.index, self.sub)?.end()),
            _ => 4 - usize::from(request[0] >> 2 & 3),
        };
        self.append(&request[4..][..length], objects)?;
        self.finish_download(objects)
    }

    fn begin_download(
        &mut self,
        request: [u8; 8],
        has_size: bool,
        objects: &impl Objects,
    ) -> Result<(), Abort> {
        self.select(request);
        let (allowed, [_, _, _, _, size @ ..]) = (objects.writable_lengths(self.index, self.sub)?, request);
        self.announced = has_size.then_some(u32::from_le_bytes(size) as usize);
        self.announced.map_or(Ok(()), |size| check_length(size, allowed))
    }

    /// The bytes may go past the object's end once, since they may be padding.
    fn append(&mut self, bytes: &[u8], objects: &impl Objects) -> Result<(), Abort> {
        check_length(self.downloaded_len(), 0..=*objects.writable_lengths(self.index, self.sub)?.end())?;
        if self.length.saturating_add(bytes.len()) > self.buffer.as_ref().len() {
            (self.dropped, self.dropped_crc) = (self.downloaded_len(), u16::from_le_bytes(self.crc()));
            self.length = 0;
        }
        let room = self.buffer.as_mut().get_mut(self.length..self.length + bytes.len());
        room.ok_or(Abort::TooLong)?.copy_from_slice(bytes);
        self.length += bytes.len();
        Ok(())
    }

    fn finish_download(&mut self, objects: &mut impl Objects) -> Result<(), Abort> {
        self.reset();
        check_length(self.downloaded_len(), objects.writable_lengths(self.index, self.sub)?)?;
        if self.announced.is_some_and(|size| size != self.downloaded_len()) {
            return Err(Abort::WrongLength);
        }
        match self.dropped {
            0 => objects.write(self.index, self.sub, self.value()),
            _ => objects.write_unkept(self.index, self.sub),
        }
    }

    fn take_segment(
        &mut self,
        toggle: u8,
        command: u8,
        body: &[u8],
        objects: &mut impl Objects,
    ) -> Result<(), Abort> {
        if command & TOGGLE != toggle {
            return Err(Abort::Toggle);
        }
        self.append(&body[..SEGMENT_LEN - usize::from(command >> 1 & 7)], objects)?;
        self.phase = Phase::Download { toggle: toggle ^ TOGGLE };
        if command & LAST_SEGMENT != 0 { self.finish_download(objects) } else { Ok(()) }
    }

    /// After a lost segment the rest of the block is ignored, and the acknowledgement has the client send it again.
    fn take_block_segment(
        &mut self,
        received: u8,
        command: u8,
        body: &[u8],
        objects: &impl Objects,
        reply: Reply,
    ) -> Result<(), Abort> {
        let (number, is_last) = (command & !LAST_OF_BLOCKS, command & LAST_OF_BLOCKS != 0);
        let is_next = number == received + 1;
        if number == 0 {
            return Err(Abort::SequenceNumber);
        } else if is_next {
            self.append(body, objects)?;
        }
        let received = received + u8::from(is_next);
        self.phase = Phase::BlockDownload { received };
        if is_last || number == MAX_BLOCK_SIZE {
            self.phase = if is_last && is_next {
                Phase::BlockDownloadEnd
            } else {
                Phase::BlockDownload { received: 0 }
            };
            reply(message(BLOCK_DOWNLOADING | ACKNOWLEDGE, [received, MAX_BLOCK_SIZE]));
        }
        Ok(())
    }

    fn begin_upload(&mut self, request: [u8; 8], objects: &impl Objects) -> Result<(), Abort> {
        self.select(request);
        self.length = objects.read(self.index, self.sub, self.buffer.as_mut())?;
        Ok(())
    }

    fn upload(&mut self, request: [u8; 8], objects: &impl Objects) -> Result<[u8; 8], Abort> {
        self.begin_upload(request, objects)?;
        if let 1..=4 = self.length {
            let command = UPLOADING | (4 - self.length as u8) << 2 | EXPEDITED | SIZE_GIVEN;
            return Ok(self.about_object(command, self.value()));
        }
        self.phase = Phase::Upload { toggle: 0 };
        Ok(self.about_object(UPLOADING | SIZE_GIVEN, &(self.length as u32).to_le_bytes()))
    }

    /// The bytes of the upload's segment that begins at `start`, and whether it is the last.
    fn segment_at(&self, start: usize) -> (&[u8], bool) {
        let end = self.length.min(start + SEGMENT_LEN);
        (self.value().get(start..end).unwrap_or_default(), end == self.length)
    }

    fn next_segment(&mut self, toggle: u8, command: u8) -> Result<[u8; 8], Abort> {
        if command & TOGGLE != toggle {
            return Err(Abort::Toggle);
        }
        let (bytes, is_last) = self.segment_at(self.position);
        let unused = (SEGMENT_LEN - bytes.len()) as u8;
        let segment = message(toggle | unused << 1 | u8::from(is_last), bytes.iter().copied());
        self.position += SEGMENT_LEN;
        self.phase = if is_last { Phase::Idle } else { Phase::Upload { toggle: toggle ^ TOGGLE } };
        Ok(segment)
    }

    fn send_block(&mut self, block_size: u8, reply: Reply) {
        for (number, start) in (1..=block_size).zip((self.position..).step_by(SEGMENT_LEN)) {
            self.phase = Phase::BlockUpload { sent: number };
            let (bytes, is_last) = self.segment_at(start);
            reply(message(if is_last { number | LAST_OF_BLOCKS } else { number }, bytes.iter().copied()));
            if is_last {
                break;
            }
        }
    }

    fn take_acknowledgement(
        &mut self,
        sent: u8,
        received: u8,
        block_size: u8,
        reply: Reply,
    ) -> Result<(), Abort> {
        if received > sent {
            return Err(Abort::SequenceNumber);
        }
        self.position += SEGMENT_LEN * usize::from(received);
        if received == 0 || self.position < self.length {
            self.send_block(check_block_size(block_size)?, reply);
        } else {
            let unused = (self.position - self.length) as u8;
            self.phase = Phase::BlockUploadEnd;
            reply(message(
                BLOCK_UPLOADING | unused << 2 | END,
                if self.has_crc { self.crc() } else { [0; 2] },
            ));
        }
        Ok(())
    }
}
