//! The fields of one frame: finding, reading and writing them.

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use flatbridge_models::{Bits, Fields, Frame, Vocabulary};

use super::expression::{Leaf, Reader};
use super::slot::{Count, Form, Slot, Source, Window};

#[derive(Clone, Default)]
pub struct Layout {
    pub slots: Vec<Slot>,
    /// The frame's least length in bytes, even if its fields end sooner.
    pub min_length: usize,
    /// Whether more bytes may follow the last field.
    pub is_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mismatch {
    Short,
    Wrong,
}

/// A frame without its tail, and the layout that it fits.
#[derive(Clone, Copy)]
pub struct MatchedFrame<'a>(pub &'a Layout, pub &'a [u8]);

impl<'a> MatchedFrame<'a> {
    /// The bits of a field.
    pub fn find(self, slot: usize) -> Option<Range<usize>> {
        let mut found = None;
        self.0.walk(self.1, |index, bits| found = found.take().or((index == slot).then_some(bits))).ok();
        found
    }

    /// The value of a field, or for a run its number of items.
    pub fn value(self, slot: usize) -> f64 {
        self.find(slot).and_then(|bits| self.0.slots[slot].read(self.1, bits)).unwrap_or(0.0)
    }

    /// Calls `each` with every signal that the frame carries, and its value.
    pub fn signals(self, mut each: impl FnMut(usize, f64)) {
        let Self(layout, frame) = self;
        let look = |index: usize, bits: Range<usize>| {
            let slot = &layout.slots[index];
            if let (&Source::Signal(signal), Some(value)) = (&slot.source, slot.read(frame, bits)) {
                each(signal, value);
            }
        };
        layout.walk(frame, look).ok();
    }

    /// Calls `each` with every window on a buffer, and the frame's bytes there.
    pub fn windows(self, mut each: impl FnMut(&Window, &[u8])) {
        let Self(layout, frame) = self;
        let look = |index: usize, bits: Range<usize>| {
            if let Source::Buffer(window) = &layout.slots[index].source {
                each(window, &frame[bits.start / 8..bits.end / 8]);
            }
        };
        layout.walk(frame, look).ok();
    }

    pub fn decode(self, fields: &mut Fields) {
        let Self(layout, frame) = self;
        if let Ok(length) = layout.walk(frame, |index, bits| layout.slots[index].decode(frame, bits, fields))
        {
            fields.rest(
                frame.get(length..).filter(|rest| rest.iter().any(|&byte| byte != 0)).unwrap_or_default(),
            );
        }
    }
}

impl Layout {
    pub fn declare(&self, known: &mut Vocabulary) {
        for slot in &self.slots {
            slot.declare(known);
        }
    }

    fn has(&self, mut slot: usize, frame: &[u8]) -> bool {
        while let Some((parent, values)) = &self.slots[slot].gate {
            if !self.slots[*parent]
                .raw_in(frame)
                .is_some_and(|raw| values.iter().any(|range| range.contains(&raw)))
            {
                return false;
            }
            slot = *parent;
        }
        true
    }

    pub fn has_counter(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.source, Source::Counter { .. }))
    }

    /// The signals that go into a frame of this layout.
    pub fn signals_read(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().flat_map(Slot::leaves).filter_map(Leaf::signal)
    }

    /// The window that follows its other fields for as long as the controller clocks.
    pub fn stream(&self) -> Option<&Window> {
        match &self.slots.last()?.source {
            Source::Buffer(window) if window.is_streamed => Some(window),
            _ => None,
        }
    }

    /// The cells of the counters that this frame has.
    pub fn counters(&self, frame: &[u8]) -> impl Iterator<Item = usize> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| match slot.source {
            Source::Counter { cell, .. } if self.has(index, frame) => Some(cell),
            _ => None,
        })
    }

    /// Whether two frames of this layout have the same multiplexed fields.
    pub fn is_same_page(&self, one: &[u8], other: &[u8]) -> bool {
        (0..self.slots.len()).all(|slot| self.has(slot, one) == self.has(slot, other))
    }

    /// The frame's length in bytes, if that is fixed.
    pub fn length(&self) -> Option<usize> {
        let end = |end: usize, slot: &Slot| Some(end.max(slot.place? + slot.width()?));
        self.slots.iter().try_fold(0, end).map(|bits| bits.div_ceil(8).max(self.min_length))
    }

    /// Whether it has fields, and all of them lie in so many bytes.
    pub fn ends_within(&self, bytes: usize) -> bool {
        let end = |slot: &Slot| Some(slot.place? + slot.width()?);
        !self.slots.is_empty() && self.slots.iter().all(|slot| end(slot).is_some_and(|end| end <= 8 * bytes))
    }

    fn width_in(&self, index: usize, frame: &[u8], start: usize) -> Result<usize, Mismatch> {
        let (slot, later) = (&self.slots[index], &self.slots[index + 1..]);
        let rest = frame.get(start / 8..).unwrap_or_default();
        let leading = |max: usize, is_in: &dyn Fn(&u8) -> bool| {
            8 * rest
                .iter()
                .take(if max == 0 { usize::MAX } else { max })
                .take_while(|byte| is_in(byte))
                .count()
        };
        Ok(match (&slot.form, later.first().map(|next| &next.form)) {
            (Form::Literal(bytes), _) if rest.iter().zip(bytes).any(|(a, b)| a != b) => {
                return Err(Mismatch::Wrong);
            }
            (Form::Literal(_) | Form::Number(_) | Form::Run { count: Count::Fixed(_), .. }, _) => {
                slot.width().unwrap_or(0)
            }
            (Form::Run { item, count: Count::Slot(counter), .. }, _) => {
                let count = self.slots[*counter].value_in(frame).ok_or(Mismatch::Short)?;
                item.width * (count as usize).min(8 * Frame::CAPACITY + 1)
            }
            (Form::Run { is_text: true, .. }, Some(Form::Literal(next))) => {
                8 * rest.windows(next.len()).position(|window| window == next).ok_or(Mismatch::Short)?
            }
            (Form::Run { item, .. }, _) => {
                let taken = start + later.iter().filter_map(Slot::width).sum::<usize>();
                (8 * frame.len()).saturating_sub(taken) / item.width * item.width
            }
            (Form::Decimal { width, .. }, _) => {
                let spaces = leading(*width, &|&byte| byte == b' ') / 8;
                let is_in = |(at, byte): &(usize, &u8)| match byte {
                    b'e' | b'E' => rest.get(at + 1).is_some_and(|next| b"+-0123456789".contains(next)),
                    _ => *at < spaces || b"+-.0123456789".contains(byte),
                };
                8 * rest
                    .iter()
                    .enumerate()
                    .take(if *width == 0 { 40 } else { *width })
                    .take_while(is_in)
                    .count()
            }
            (Form::Hex { width: 0 }, _) => leading(0, &u8::is_ascii_hexdigit),
            (Form::Hex { width }, _) => 8 * width,
            (Form::Word, _) => {
                let begins = |word: &&[u8]| {
                    rest.get(..word.len()).is_some_and(|front| front.eq_ignore_ascii_case(word))
                };
                8 * slot
                    .kind
                    .words()
                    .iter()
                    .map(|word| word.0.as_bytes())
                    .filter(begins)
                    .map(<[u8]>::len)
                    .max()
                    .unwrap_or(0)
            }
        })
    }

    /// Calls `each` with every slot's bit range until `frame` stops matching. Returns the length that it should have.
    pub fn walk(&self, frame: &[u8], mut each: impl FnMut(usize, Range<usize>)) -> Result<usize, Mismatch> {
        let (mut cursor, mut end) = (0, 0);
        for (index, slot) in self.slots.iter().enumerate().filter(|&(index, _)| self.has(index, frame)) {
            let start = slot.place.unwrap_or(cursor);
            cursor = start + self.width_in(index, frame, start)?;
            if cursor > 8 * frame.len() {
                return Err(Mismatch::Short);
            } else if !slot.accepts(frame, start..cursor) {
                return Err(Mismatch::Wrong);
            }
            each(index, start..cursor);
            end = end.max(cursor);
        }
        Ok(end.div_ceil(8).max(self.min_length))
    }

    pub fn fits(&self, frame: &[u8]) -> bool {
        self.walk(frame, |_, _| {})
            .is_ok_and(|length| length == frame.len() || (self.is_open && length < frame.len()))
    }

    /// Encodes a frame without its tail. Lengths and checksums are left at zero.
    pub fn write(&self, read: Reader, request: Option<MatchedFrame>) -> Frame {
        self.write_with(read, request, &[])
    }

    /// How many of a program's bytes it takes, if it has a field for them.
    pub fn room(&self) -> Option<usize> {
        self.slots
            .iter()
            .find_map(|slot| if let Source::Returned { room } = slot.source { Some(room) } else { None })
    }

    /// Like [`write`](Self::write), with the bytes that a program has returned.
    pub fn write_with(&self, read: Reader, request: Option<MatchedFrame>, returned: &[u8]) -> Frame {
        let mut writer = FrameWriter { frame: Frame::new(), cursor: 0 };
        writer.reach(8 * self.min_length);
        for (index, slot) in self.slots.iter().enumerate() {
            if self.has(index, &writer.frame) {
                writer.cursor = slot.place.unwrap_or(writer.cursor);
                self.write_slot(slot, &mut writer, read, request, returned);
            }
        }
        writer.frame
    }

    fn write_slot(
        &self,
        slot: &Slot,
        writer: &mut FrameWriter,
        read: Reader,
        request: Option<MatchedFrame>,
        returned: &[u8],
    ) {
        let echoed = match (&slot.source, request) {
            (&Source::Echo(other), Some(matched)) => {
                matched.find(other).map(|at| (&matched.0.slots[other], matched.1, at))
            }
            _ => None,
        };
        let value = |item: usize| match &slot.source {
            Source::Free(value) | Source::Constant(value) => *value,
            Source::Signal(signal) => read(Leaf::Signal(*signal)),
            Source::Formula(formula) => {
                formula.evaluate(&|leaf| if leaf == Leaf::Index { item as f64 } else { read(leaf) })
            }
            Source::Echo(_) => {
                echoed.clone().and_then(|(other, frame, at)| other.read(frame, at)).unwrap_or(0.0)
            }
            Source::Counter { cell, values } => {
                nth(values, read(Leaf::Cell(*cell)) as u64) as f64 * slot.scale + slot.offset
            }
            Source::Address(address) => (*address).into(),
            Source::Buffer(window) => {
                read(Leaf::Byte(window.buffer, window.start(read).unwrap_or(0).saturating_add(item)))
            }
            Source::Returned { .. } => returned.get(item).map_or(0.0, |&byte| byte.into()),
            Source::ReturnedCount => returned.len() as f64,
            Source::Checksum(_) | Source::Length => slot.offset,
        };
        // An echo copies the raw bits, since a float would keep only 53 of them.
        let raw = |bits: Bits, item: usize| match &echoed {
            Some((other, frame, at)) if matches!(slot.form, Form::Run { .. }) || other.is_like(slot) => {
                bits.get(&frame[..at.end.div_ceil(8)], at.start + item * bits.width).unwrap_or(0)
            }
            _ => slot.raw(bits, value(item)),
        };
        match &slot.form {
            Form::Literal(bytes) => {
                for &byte in bytes.iter() {
                    writer.put(Bits::BYTE, byte.into());
                }
            }
            Form::Number(bits) => writer.put(*bits, raw(*bits, 0)),
            Form::Run { item, count, .. } => {
                let count = match count {
                    Count::Fixed(count) => *count,
                    Count::Slot(counter) => {
                        self.slots[*counter].value_in(&writer.frame).unwrap_or(0.0) as usize
                    }
                    Count::Computed(count) => count.evaluate(read) as usize,
                    Count::Rest if matches!(slot.source, Source::Returned { .. }) => returned.len(),
                    Count::Rest => echoed.as_ref().map_or(0, |found| found.2.len() / item.width),
                };
                for nth in 0..count.min(8 * Frame::CAPACITY / item.width) {
                    writer.put(*item, raw(*item, nth));
                }
            }
            &Form::Decimal { width, places } => {
                let step = libm::pow(10.0, places as f64);
                let rounded = libm::round(slot.counts(value(0)) * step) / step + 0.0;
                write!(writer, "{rounded:0width$.places$}").unwrap_or_default();
            }
            &Form::Hex { width } => {
                let bits = Bits { width: if width == 0 { 64 } else { 4 * width }, ..Bits::BYTE };
                write!(writer, "{:0width$X}", slot.raw(bits, value(0))).unwrap_or_default();
            }
            Form::Word => {
                let word = slot.kind.words().get(value(0) as usize);
                writer.write_str(word.map_or("", |word| &word.0)).unwrap_or_default();
            }
        }
    }

    /// Rewrites each checksum field. Returns whether they were all right already.
    pub fn repair(&self, frame: &mut [u8]) -> bool {
        let mut was_right = true;
        for (index, slot) in self.slots.iter().enumerate() {
            let (Source::Checksum(checksum), &Form::Number(bits)) = (&slot.source, &slot.form) else {
                continue;
            };
            let Some(place) = slot.place.or_else(|| Some(MatchedFrame(self, frame).find(index)?.start))
            else {
                continue;
            };
            let (Some(stated), true) = (bits.get(frame, place), self.has(index, frame)) else { continue };
            bits.put(frame, place, 0);
            let own = place.div_ceil(8)..(place + bits.width) / 8;
            let parts = match checksum.until {
                Some(until) => [&frame[..until.min(frame.len())], &[]],
                None if own.is_empty() => [&*frame, &[]],
                None => [&frame[..own.start], &frame[own.end..]],
            };
            let right = checksum.of(parts) & bits.mask();
            bits.put(frame, place, right);
            was_right &= stated == right;
        }
        was_right
    }
}

/// The value at `count` in the endless repetition of these ranges.
fn nth(ranges: &[RangeInclusive<u64>], count: u64) -> u64 {
    let size = |range: &RangeInclusive<u64>| u128::from(range.end() - range.start()) + 1;
    let mut left = u128::from(count) % ranges.iter().map(size).sum::<u128>().max(1);
    for range in ranges {
        match left.checked_sub(size(range)) {
            Some(rest) => left = rest,
            None => return range.start() + left as u64,
        }
    }
    0
}

struct FrameWriter {
    frame: Frame,
    cursor: usize,
}

impl FrameWriter {
    fn reach(&mut self, bit: usize) {
        let missing = bit.div_ceil(8).min(Frame::CAPACITY).saturating_sub(self.frame.len());
        self.frame.put(&[0; Frame::CAPACITY][..missing]);
    }

    /// Where fields overlap, as they may in a DBC file, a bit is set if either sets it.
    fn put(&mut self, bits: Bits, raw: u64) {
        self.reach(self.cursor + bits.width);
        let before = bits.get(&self.frame, self.cursor).unwrap_or(0);
        bits.put(&mut self.frame, self.cursor, before | raw);
        self.cursor += bits.width;
    }
}

impl Write for FrameWriter {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for byte in text.bytes() {
            self.put(Bits::BYTE, byte.into());
        }
        Ok(())
    }
}
