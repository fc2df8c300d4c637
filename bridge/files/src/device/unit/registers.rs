//! Reading and writing registers, for SPI, I2C and Modbus.

use std::ops::Range;

use flatbridge_models::{BusKind, Frame};

use super::spinning::Polled;
use super::{Call, NO_REQUEST, Plan, Values};
use crate::device::expression::{Leaf, Reader};
use crate::device::layout::MatchedFrame;
use crate::device::modbus::{self, Exception, Request};
use crate::device::registers::{Access, Lookup, MAX_REGISTER_LEN, Piece, Register, RegisterMap};
use crate::device::slot::Source;

/// Each signal in a register, with its value in `contents` if that is valid, and its byte range.
fn signals<'a>(
    register: &'a Register,
    contents: &'a [u8],
) -> impl Iterator<Item = (usize, Option<f64>, [usize; 2])> {
    register.layout.slots.iter().filter_map(|slot| match (&slot.source, slot.fixed()) {
        (&Source::Signal(signal), Some((bits, place))) => {
            Some((signal, slot.value_in(contents), [place / 8, (place + bits.width).div_ceil(8)]))
        }
        _ => None,
    })
}

impl Plan {
    /// The memory that holds a piece, if no layout does.
    fn memory_of(&self, piece: &Piece) -> Option<usize> {
        piece.register.map_or(self.device.registers.undeclared, |register| register.memory)
    }

    pub fn peek(&self, piece: &Piece, read: Reader, data: &mut [u8]) {
        let data = &mut data[piece.data.clone()];
        match (self.memory_of(piece), piece.register.filter(|register| register.access != Access::WriteOnly))
        {
            (Some(memory), _) => data
                .iter_mut()
                .zip(piece.own.clone())
                .for_each(|(byte, place)| *byte = read(Leaf::Byte(memory, place)) as u8),
            (None, Some(register)) => {
                data.copy_from_slice(&register.layout.write(read, None)[piece.own.clone()])
            }
            (None, None) => data.fill(0),
        }
    }

    /// Fills in the image that a real port publishes. On SPI that is a read from the first polled register.
    pub fn image(&self, read: Reader, image: &mut [u8]) {
        let map = &self.device.registers;
        let (at, skipped) = match (self.bus, self.device.poll.first()) {
            (BusKind::Spi, Some(&first)) => {
                (map.all[first].bytes.start / map.width, map.pointer.min(image.len()))
            }
            _ => (0, 0),
        };
        image.fill(0);
        for piece in map.pieces(
            at,
            image.len() - skipped,
            Lookup { is_write: false, holds: &|guard| guard.evaluate(read) != 0.0 },
        ) {
            self.peek(&piece, read, &mut image[skipped..]);
        }
    }
}

impl<'a> Call<'a, '_> {
    pub fn serve_modbus(&mut self, frame: &[u8]) {
        let has_bits = self.device.registers.end() > 2 * modbus::BITS;
        let outcome = match Request::parse(frame) {
            _ if modbus::is_for_bits(frame) && !has_bits => Err(Exception::Function),
            request => request.and_then(|request| self.execute_modbus(request)),
        };
        if frame.len() >= 4 && frame[0] != 0 {
            self.cx.reply(self.plan.link, &modbus::reply(frame, outcome));
        }
    }

    /// Asks the map something about the bank that is selected now.
    pub fn look_up<T>(&self, is_write: bool, ask: impl FnOnce(&'a RegisterMap, Lookup) -> T) -> T {
        ask(
            &self.device.registers,
            Lookup { is_write, holds: &|guard| self.evaluate(guard, NO_REQUEST) != 0.0 },
        )
    }

    /// Calls `each` with the pieces of so many bytes from the map's byte `start`.
    fn each_piece(
        &mut self,
        start: usize,
        length: usize,
        is_write: bool,
        mut each: impl FnMut(&mut Self, &Piece<'a>) -> Result<(), Exception>,
    ) -> Result<(), Exception> {
        let mut done = 0;
        while done < length {
            let piece = self.look_up(is_write, |map, lookup| map.piece(start + done, done, length, lookup));
            each(self, &piece)?;
            done = piece.data.end;
        }
        Ok(())
    }

    fn execute_modbus(&mut self, request: Request) -> Result<Frame, Exception> {
        let map = &self.device.registers;
        match request {
            Request::Read { at, length } => {
                let start = at * map.width;
                self.each_piece(start, length, false, |call, piece| {
                    let register = piece.register.ok_or(Exception::Address)?;
                    call.end_spinning(Polled::Register(map.all.element_offset(register).unwrap_or(0)));
                    Ok(())
                })?;
                let mut data: modbus::Words = std::iter::repeat_n(0, length).collect();
                self.each_piece(start, length, false, |call, piece| {
                    call.peek(piece, &mut data);
                    Ok(())
                })?;
                self.finish_reading(start..start + length);
                Ok(modbus::pack(at, &data))
            }
            Request::Write { at, length, data } => {
                let data = &modbus::unpack(at, length, data);
                self.each_piece(at * map.width, data.len(), true, |call, piece| {
                    call.check_write(piece, data)
                })?;
                self.each_piece(at * map.width, data.len(), true, |call, piece| {
                    call.write_piece(piece, data);
                    Ok(())
                })?;
                Ok(Frame::new())
            }
        }
    }

    fn check_write(&self, piece: &Piece, data: &[u8]) -> Result<(), Exception> {
        let register = piece.register.filter(|it| it.access.takes_writes()).ok_or(Exception::Address)?;
        let is_allowed = |(signal, value, _): (usize, Option<f64>, _)| {
            value.is_some_and(|value| self.device.variables[signal].allows(value))
        };
        let is_right = register.memory.is_some()
            || signals(register, &self.written(register, piece, data)).all(is_allowed);
        if is_right { Ok(()) } else { Err(Exception::Value) }
    }

    fn report_undeclared(&mut self, piece: &Piece) {
        let map = &self.device.registers;
        if piece.register.is_none() && map.undeclared.is_some() {
            self.cx.report_unmodelled("register", Some((piece.own.start / map.width) as u32));
        }
    }

    /// Reads a piece into its place in `data`, with no effect on the unit.
    pub fn peek(&mut self, piece: &Piece, data: &mut [u8]) {
        self.report_undeclared(piece);
        self.plan.peek(
            piece,
            &|leaf| self.plan.read(self.state, self.cx, Values::Reported, NO_REQUEST, leaf),
            data,
        );
    }

    /// Applies the effects of reading these bytes of the map, for each register whose last byte is among them.
    pub fn finish_reading(&mut self, bytes: Range<usize>) {
        let finish = |call: &mut Self, piece: &Piece<'a>| {
            let Some(register) = piece.register.filter(|it| piece.own.end == it.bytes.len()) else {
                return Ok(());
            };
            let zeros = &[0; MAX_REGISTER_LEN];
            if register.access == Access::ReadToClear {
                signals(register, zeros)
                    .for_each(|(signal, value, _)| call.set(signal, value.unwrap_or(0.0)));
            }
            if register.pops() && register.access != Access::WriteOnly {
                call.consume(MatchedFrame(&register.layout, &register.layout.write(&|_| 0.0, None)));
            }
            if !register.on_read.is_empty() {
                call.run(&register.on_read, NO_REQUEST);
            }
            Ok(())
        };
        self.each_piece(bytes.start, bytes.len(), false, finish).ok();
    }

    /// The contents of a register once this piece of `data` is in it.
    fn written(&self, register: &Register, piece: &Piece, data: &[u8]) -> Frame {
        let mut contents = register
            .layout
            .write(&|leaf| self.plan.read(self.state, self.cx, Values::True, NO_REQUEST, leaf), None);
        for (byte, &new) in contents[piece.own.clone()].iter_mut().zip(&data[piece.data.clone()]) {
            *byte = if register.access == Access::WriteOneToClear { *byte & !new } else { new };
        }
        contents
    }

    pub fn write_piece(&mut self, piece: &Piece, data: &[u8]) {
        self.report_undeclared(piece);
        let register = match (piece.register, self.plan.memory_of(piece)) {
            (Some(register), _) if !register.access.takes_writes() => return,
            (_, Some(memory)) => {
                return self.state.buffers.write(memory, Some(piece.own.start), &data[piece.data.clone()]);
            }
            (Some(register), None) => register,
            (None, None) => return,
        };
        let contents = self.written(register, piece, data);
        for (signal, value, [start, end]) in signals(register, &contents) {
            // Skip computed signals, since a register may hold a reading beside its settings.
            let is_touched = start < piece.own.end
                && piece.own.start < end
                && !self.device.variables[signal].is_computed();
            if is_touched && let Some(value) = value {
                self.set(signal, value);
            }
        }
        if piece.own.end == register.bytes.len() {
            self.store(MatchedFrame(&register.layout, &contents));
            self.run(&register.on_write, &|field| {
                register.layout.slots[field].value_in(&contents).unwrap_or(0.0)
            });
        }
    }
}
