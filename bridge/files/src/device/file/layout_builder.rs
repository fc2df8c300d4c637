//! Builds a layout: places each field, and checks that no two overlap.

use flatbridge_models::{Bits, Frame};

use crate::device::layout::Layout;
use crate::device::scanner::{Parsed, Scanner, parse_error};
use crate::device::slot::{Count, Form, Slot, Source};

const MAX_FIELDS: usize = 1100;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Request,
    Answer,
    Register { is_written: bool, width: usize },
}

pub struct LayoutBuilder {
    pub layout: Layout,
    pub role: Role,
    pub is_header: bool,
    /// How many slots the header has, and the first bit after it.
    pub header: usize,
    pub body: usize,
    /// Each field's name as it was written, with its slot. One that equals a signal takes that signal's name.
    pub names: Vec<(String, usize)>,
    /// The next field's first bit, or after a field of variable length `Err` with its offset within a byte.
    cursor: Result<usize, usize>,
    /// The slot that occupies each bit of the frame. Bits are numbered from the bottom of each byte.
    owners: Vec<Option<usize>>,
}

impl LayoutBuilder {
    pub fn new(header: &Layout, role: Role) -> Self {
        let body = 8 * header.length().unwrap_or(0);
        let (layout, header) = (header.clone(), header.slots.len());
        Self {
            layout,
            role,
            is_header: false,
            header,
            body,
            names: Vec::new(),
            cursor: Ok(body),
            owners: Vec::new(),
        }
    }

    pub fn in_header(&self, name: &str) -> Option<usize> {
        self.layout.slots[..self.header].iter().position(|slot| slot.name.eq_ignore_ascii_case(name))
    }

    /// Parses a position: `BYTE`, `BYTE.BIT` or, in a register, `bit BIT`. `BIT` is the field's lowest.
    pub fn place_at(&self, scanner: &mut Scanner, slot: &Slot) -> Parsed<usize> {
        let (is_in_word, before) = (scanner.eat("bit"), scanner.rest());
        let Some(number) = scanner.number().filter(|&number| number < Frame::CAPACITY as f64) else {
            return parse_error("this is no place in a frame", "write `at BYTE` or `at BYTE.BIT`");
        };
        let (whole, has_bit) = (number as usize, before[..before.len() - scanner.rest().len()].contains('.'));
        let bit = (number.fract() * 100.0).round() as usize;
        let place = match (&slot.form, self.role, is_in_word) {
            (_, _, false) if !has_bit => Some(8 * whole),
            _ if !bit.is_multiple_of(10) || bit > 70 || (is_in_word && has_bit) => None,
            (Form::Number(Bits { is_big_endian: false, .. }), _, false) => Some(8 * whole + bit / 10),
            (Form::Number(bits), _, false) => (8 * whole + 8 - bit / 10).checked_sub(bits.width),
            (Form::Number(Bits { is_big_endian: false, .. }), Role::Register { .. }, _) => Some(whole),
            (Form::Number(bits), Role::Register { width, .. }, _) => {
                (8 * width).checked_sub(whole + bits.width)
            }
            _ => None,
        };
        let fix =
            "give its lowest bit as `at BYTE.BIT`, with bits from 0 to 7, or in a register as `at bit N`";
        place.map_or_else(|| parse_error("the field does not fit there", fix), |place| Ok(self.body + place))
    }

    pub fn add(&mut self, mut slot: Slot, place: Option<usize>) -> Parsed<()> {
        let (start, slots) = (place.map_or(self.cursor, Ok), &self.layout.slots);
        let odd_bits = start.unwrap_or_else(|odd_bits| odd_bits) % 8;
        let is_unbounded =
            |slot: &Slot| matches!(slot.form, Form::Run { count: Count::Rest | Count::Computed(_), .. });
        // A register may be a whole memory.
        let is_lone_window = slots.is_empty() && matches!(slot.source, Source::Buffer(_));
        let is_fixed_only = self.is_header || (matches!(self.role, Role::Register { .. }) && !is_lone_window);
        let is_whole_bytes = !matches!(slot.form, Form::Run { item, count: Count::Rest | Count::Slot(_) | Count::Computed(_), .. } if item.width % 8 != 0);
        if slots.len() >= MAX_FIELDS {
            return parse_error(
                format!("there are more than {MAX_FIELDS} fields"),
                "use a count, as in u16[100]",
            );
        } else if !slot.name.is_empty()
            && !slot.name.starts_with('_')
            && self.role == Role::Request
            && slots.iter().any(|it| it.name.eq_ignore_ascii_case(&slot.name))
        {
            return parse_error(format!("there is a field `{}` already", slot.name), "give one another name");
        } else if (odd_bits != 0
            && !matches!(
                slot.form,
                Form::Number(_) | Form::Run { is_text: false, count: Count::Fixed(_), .. }
            ))
            || !is_whole_bytes
        {
            return parse_error(
                "this must begin and end with a byte",
                "fill up the byte with a field such as \"u4\"",
            );
        } else if slot.width().is_none() && is_fixed_only {
            return parse_error("a field here must have a fixed length", "use a number, or give a count");
        } else if slot.width().is_none()
            && slots.iter().any(|it| is_unbounded(it) && !matches!(it.form, Form::Run { is_text: true, .. }))
        {
            return parse_error("this follows a field whose end cannot be found", "give that one a count");
        } else if matches!(slot.source, Source::Checksum(_)) && !matches!(slot.form, Form::Number(_)) {
            return parse_error(
                "a checksum among the fields must be a number",
                "use `checksum` under [frame]",
            );
        }
        slot.place = start.ok();
        self.cursor = match (start, slot.width()) {
            (Ok(start), Some(width)) => {
                self.claim(&slot, start..start + width).map(|()| Ok(start + width))?
            }
            (_, width) => Err((odd_bits + width.unwrap_or(0)) % 8),
        };
        self.layout.slots.push(slot);
        Ok(())
    }

    fn claim(&mut self, slot: &Slot, bits: std::ops::Range<usize>) -> Parsed<()> {
        if bits.end > 8 * Frame::CAPACITY {
            return parse_error(format!("this goes past {} bytes", Frame::CAPACITY), "split the message");
        }
        let is_little =
            matches!(slot.form, Form::Number(item) | Form::Run { item, .. } if !item.is_big_endian);
        self.owners.resize(self.owners.len().max(bits.end.next_multiple_of(8)), None);
        for bit in bits.map(|place| if is_little { place } else { place ^ 7 }) {
            if let Some(other) = self.owners[bit].and_then(|owner| self.layout.slots.get(owner)) {
                let other = if other.name.is_empty() {
                    "an earlier field".into()
                } else {
                    format!("`{}`", other.name)
                };
                let cause =
                    format!("this overlaps {other}, at byte {} bit {}", (bit - self.body) / 8, bit % 8);
                return parse_error(cause, "check their places, widths and byte orders");
            }
            self.owners[bit] = Some(self.layout.slots.len());
        }
        Ok(())
    }
}
