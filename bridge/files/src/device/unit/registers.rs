//! Reading and writing registers, for SPI, I2C and Modbus.

use flatbridge_models::{BusKind, Frame};

use super::{Call, NO_REQUEST, Plan, Values};
use crate::device::expression::Reader;
use crate::device::modbus::{self, Exception, Request};
use crate::device::registers::{Access, Piece, Register};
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
    fn peek(piece: &Piece, read: Reader, data: &mut [u8]) {
        match piece.register.filter(|register| register.access != Access::WriteOnly) {
            Some(register) => data[piece.data.clone()]
                .copy_from_slice(&register.layout.write(read, None)[piece.own.clone()]),
            None => data[piece.data.clone()].fill(0),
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
        for piece in map.pieces(at, image.len() - skipped) {
            Self::peek(&piece, read, &mut image[skipped..]);
        }
    }
}

impl Call<'_, '_> {
    pub fn serve_registers(&mut self, written: &[u8], read: &mut [u8]) {
        let (map, is_spi) = (&self.device.registers, self.plan.bus == BusKind::Spi);
        if is_spi {
            read.fill(0);
        }
        match map.head(self.plan.bus, written) {
            Some(head) if head.is_read => self.state.progress.pointer = head.at,
            Some(head) => {
                self.write_registers(head.at, &head.data[..head.data.len() / map.width * map.width]);
                self.state.progress.pointer =
                    head.at + if map.increments { head.data.len() / map.width } else { 0 };
                if is_spi {
                    return;
                }
            }
            None => {}
        }
        let data = read.get_mut(if is_spi { map.pointer } else { 0 }..).unwrap_or_default();
        self.read_registers(self.state.progress.pointer, data);
        if map.increments {
            self.state.progress.pointer =
                (self.state.progress.pointer + data.len() / map.width) % (1 << (8 * map.pointer));
        }
    }

    pub fn serve_modbus(&mut self, frame: &[u8]) {
        let outcome = Request::parse(frame).and_then(|request| self.execute_modbus(request));
        if frame.len() >= 4 && frame[0] != 0 {
            self.cx.reply(self.plan.link, &modbus::reply(frame, outcome));
        }
    }

    fn execute_modbus(&mut self, request: Request) -> Result<Frame, Exception> {
        let (map, mut data) = (&self.device.registers, Frame::new());
        match request {
            Request::Read { at, length } => {
                if map.pieces(at, length).any(|piece| piece.register.is_none()) {
                    return Err(Exception::Address);
                }
                self.read_registers(at, data.put(&[0; 2 * modbus::MAX_READ][..length]));
            }
            Request::Write { at, data } => {
                for piece in map.pieces(at, data.len()) {
                    let register =
                        piece.register.filter(|it| it.access.takes_writes()).ok_or(Exception::Address)?;
                    let contents = self.written(register, &piece, data);
                    let is_allowed = |(signal, value, _): (usize, Option<f64>, _)| {
                        value.is_some_and(|value| self.device.variables[signal].allows(value))
                    };
                    if !signals(register, &contents).all(is_allowed) {
                        return Err(Exception::Value);
                    }
                }
                self.write_registers(at, data);
            }
        }
        Ok(data)
    }

    /// Reads every register before applying any side effect, as a chip latches a burst.
    fn read_registers(&mut self, at: usize, data: &mut [u8]) {
        let (map, length) = (&self.device.registers, data.len());
        let read = |leaf| self.plan.read(self.state, self.cx, Values::Reported, NO_REQUEST, leaf);
        for piece in map.pieces(at, length) {
            Plan::peek(&piece, &read, data);
        }
        for piece in map.pieces(at, length) {
            let Some(register) = piece.register.filter(|register| piece.own.end == register.bytes.len())
            else {
                continue;
            };
            if register.access == Access::ReadToClear {
                for (signal, value, _) in signals(register, &[0; Frame::CAPACITY]) {
                    self.set(signal, value.unwrap_or(0.0));
                }
            }
            if !register.on_read.is_empty() {
                self.run(&register.on_read, NO_REQUEST);
            }
        }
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

    fn write_registers(&mut self, at: usize, data: &[u8]) {
        let map = &self.device.registers;
        for piece in map.pieces(at, data.len()) {
            let Some(register) = piece.register.filter(|register| register.access.takes_writes()) else {
                continue;
            };
            let contents = self.written(register, &piece, data);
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
                self.run(&register.on_write, &|field| {
                    register.layout.slots[field].value_in(&contents).unwrap_or(0.0)
                });
            }
        }
    }
}
