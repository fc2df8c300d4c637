//! Moves bytes between a unit's buffers and its frames, its bus and its users.

use flatbridge_models::{Chunk, Refusal, Time};
use serde::{Deserialize, Serialize};

use super::{Call, Request, Values};
use crate::device::buffer::BufferKind;
use crate::device::layout::MatchedFrame;
use crate::device::slot::Window;

/// A window that the controller is clocking through.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stream {
    buffer: usize,
    /// The next byte's place. With none, a queue is read at its front and written at its end.
    place: Option<usize>,
    pub count: usize,
}

impl Stream {
    fn advance(&mut self) {
        (self.place, self.count) =
            (self.place.map(|place| place.saturating_add(1)), self.count.saturating_add(1));
    }
}

impl Call<'_, '_> {
    fn start_of(&self, window: &Window, request: Request) -> Option<usize> {
        window.start(&|leaf| self.plan.read(self.state, self.cx, Values::True, request, leaf))
    }

    /// Stores what a request or a written register carries for buffers.
    pub fn store(&mut self, matched: MatchedFrame) {
        matched.windows(|window, bytes| {
            let start = self.start_of(window, &|field| matched.value(field));
            if self.device.buffers[window.buffer].page.is_none() {
                return self.state.buffers.write(window.buffer, start, bytes);
            }
            let mut stream = Stream { buffer: window.buffer, place: start.or(Some(0)), count: 0 };
            bytes.iter().for_each(|&byte| self.write_stream(&mut stream, byte));
        });
    }

    /// Takes from the queues what a frame or a register has carried away.
    pub fn consume(&mut self, matched: MatchedFrame) {
        matched.windows(|window, bytes| {
            if window.pops && !bytes.is_empty() {
                self.state.buffers.pop(window.buffer, bytes.len());
                self.settle();
            }
        });
    }

    pub fn open_stream(&self, window: &Window, request: Request, is_read: bool) -> Stream {
        let is_at_an_end = match self.device.buffers[window.buffer].kind {
            BufferKind::Memory => false,
            BufferKind::Queue => true,
            BufferKind::File => !is_read,
        };
        let place = self.start_of(window, request).or((!is_at_an_end).then_some(0));
        Stream { buffer: window.buffer, place, count: 0 }
    }

    /// A stream may come from a checkpoint of another file.
    fn is_valid(&self, stream: &Stream) -> bool {
        stream.buffer < self.device.buffers.len()
    }

    pub fn read_stream(&mut self, stream: &mut Stream) -> u8 {
        if !self.is_valid(stream) {
            return 0;
        }
        let byte = self.state.buffers.get(stream.buffer, stream.place.unwrap_or(0));
        if stream.place.is_none() {
            self.state.buffers.pop(stream.buffer, 1);
        }
        stream.advance();
        byte
    }

    pub fn write_stream(&mut self, stream: &mut Stream, byte: u8) {
        if self.is_valid(stream) {
            let (place, page) = (stream.place, self.device.buffers[stream.buffer].page);
            self.state.buffers.write(stream.buffer, place, &[byte]);
            stream.advance();
            if let Some((place, page)) = place.zip(page) {
                stream.place = Some(place - place % page + (place % page + 1) % page);
            }
        }
    }

    /// What a user sends is added to a queue, replaces a file, and overwrites the start of a memory.
    pub fn accept(&mut self, buffer: usize, Chunk { offset, total, bytes }: Chunk) -> Result<(), Refusal> {
        let (kind, buffers) = (self.device.buffers[buffer].kind, &mut self.state.buffers);
        let plan = &self.device.buffers[buffer];
        match kind {
            // At the very start nothing has booted yet, and files are put in.
            _ if plan.is_written
                && !plan.is_retained
                && !self.cx.is_running()
                && self.cx.now() > Time::ZERO =>
            {
                return Err(Refusal::Unable("is not running, and that buffer is empty when it starts"));
            }
            BufferKind::Queue if total - offset > buffers.room(buffer) => {
                return Err(Refusal::Full { room: offset + buffers.room(buffer) });
            }
            BufferKind::File if offset == 0 => buffers.clear(buffer),
            _ => {}
        }
        buffers.write(buffer, (kind != BufferKind::Queue).then_some(offset), bytes);
        if offset + bytes.len() == total {
            self.review();
        }
        Ok(())
    }
}
