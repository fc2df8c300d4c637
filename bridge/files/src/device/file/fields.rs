//! One line of a layout: `NAME: TYPE[COUNT] * SCALE + OFFSET at PLACE = VALUE`.

use std::sync::Arc;

use flatbridge_models::suggest::advice;
use flatbridge_models::{Bits, Encoding, Frame};

use super::Compiler;
use super::keys::check_name;
use super::layout_builder::{LayoutBuilder, Role};
use crate::device::buffer::BufferKind;
use crate::device::checksum::{Checksum, Method};
use crate::device::description::{Kind, Variable};
use crate::device::expression::{Expression, Leaf};
use crate::device::scanner::{Measure, ParseError, Parsed, Scanner, bytes, parse_error};
use crate::device::slot::{Count, Form, Slot, Source, Window};

const MAX_BITS: u64 = 8 * Frame::CAPACITY as u64;

/// A parsed field, before its name is resolved.
struct Field<'t> {
    slot: Slot,
    measure: Option<Measure>,
    /// Whether its scale is a parameter, which is in SI.
    has_named_scale: bool,
    /// The field's first bit, if `at` gives one.
    place: Option<usize>,
    default: Option<&'t str>,
    value: Option<&'t str>,
    /// A counter, a checksum, or a window on a buffer.
    special: Option<Source>,
}

impl Field<'_> {
    fn plain(slot: Slot) -> Self {
        Self {
            slot,
            measure: None,
            has_named_scale: false,
            place: None,
            default: None,
            value: None,
            special: None,
        }
    }
}

impl Compiler<'_> {
    pub(super) fn add_field(&mut self, builder: &mut LayoutBuilder, text: &str) -> Parsed<()> {
        if let Some(literal) = bytes(text).ok().filter(|literal| !literal.is_empty()) {
            return builder.add(Slot::new("", Form::Literal(literal), Source::Free(0.0)), None);
        }
        let (mut scanner, mut ahead) = (Scanner::new(text), Scanner::new(text));
        let name = match ahead.name() {
            Some(name) if ahead.eat(":") => {
                scanner = ahead;
                name
            }
            Some(name) if let Some(slot) = builder.in_header(name).filter(|_| ahead.eat("=")) => {
                return self.fill_in(builder, slot, ahead.rest());
            }
            _ => "",
        };
        let is_bcd = scanner.rest().to_lowercase().starts_with("bcd");
        let slot = Slot::new(name, self.form(&mut scanner, builder)?, Source::Free(0.0));
        let mut field = Field::plain(Slot { is_bcd, ..slot });
        self.read_modifiers(&mut field, &mut scanner, builder)?;

        let Some(parts) = self
            .scope
            .description
            .array(name)
            .filter(|_| field.value.is_none() && !matches!(field.special, Some(Source::Buffer(_))))
        else {
            self.find_source(&mut field, builder)?;
            builder.names.push((name.into(), builder.layout.slots.len()));
            return builder.add(field.slot, field.place);
        };
        field.slot.form = match field.slot.form {
            Form::Run { item, count: Count::Fixed(count), is_text: false } if count == parts.len() => {
                Form::Number(item)
            }
            Form::Run { .. } => {
                return parse_error(format!("`{name}` has {} parts", parts.len()), "give that as the count");
            }
            single => single,
        };
        for signal in parts {
            self.carry(&mut field, signal, builder.role)?;
            builder.add(field.slot.clone(), field.place.take())?;
        }
        Ok(())
    }

    fn form(&mut self, scanner: &mut Scanner, builder: &LayoutBuilder) -> Parsed<Form> {
        let fix = "write a field like \"speed: i16\", bytes like \"AA 55\", or text like \"'OK'\"";
        let Some(word) = scanner.name().map(str::to_lowercase) else { return scanner.unexpected(fix) };
        let inside = scanner.between('[', ']').map(str::trim);
        let mut digits = |text: Option<&str>| {
            text.map_or(Ok(0), |text| self.integer_in(text, 0..=16)).map(|it| it as usize)
        };
        let (item, is_text) = match word.as_str() {
            "word" if inside.is_none() => return Ok(Form::Word),
            "hex" => return Ok(Form::Hex { width: digits(inside)? }),
            "decimal" => {
                let mut sizes = inside
                    .unwrap_or("")
                    .splitn(2, '.')
                    .map(|size| Some(size).filter(|size| !size.is_empty()));
                return Ok(Form::Decimal {
                    width: digits(sizes.next().flatten())?,
                    places: digits(sizes.next().flatten())?,
                });
            }
            "bytes" | "text" => (Bits::BYTE, word == "text"),
            _ => match (number(&word, self.is_big_endian), inside) {
                (Some(bits), None) => return Ok(Form::Number(bits)),
                (Some(bits), _) => (bits, false),
                (None, _) if scanner.rest().starts_with('=') => {
                    let known =
                        builder.layout.slots[..builder.header].iter().filter(|slot| !slot.name.is_empty());
                    return parse_error(
                        format!("the header has no field `{word}`"),
                        advice(&word, known.map(|slot| &*slot.name)),
                    );
                }
                (None, _) => {
                    let fix = format!(
                        "{fix}; the types are u1 to u64, i2 to i64, f16, f32, f64, bcd1 to bcd48, bytes, text, decimal, hex and word"
                    );
                    return parse_error(format!("there is no type `{word}`"), fix);
                }
            },
        };
        let counter = inside.and_then(|name| {
            let slots = &builder.layout.slots;
            let own = slots.iter().map(|slot| &slot.name).zip(0..);
            let mut names = own.chain(builder.names.iter().map(|(name, slot)| (name, *slot)));
            let is_fixed = |slot: usize| slots.get(slot).is_some_and(|slot| slot.fixed().is_some());
            names
                .find(|&(known, slot)| known.eq_ignore_ascii_case(name) && is_fixed(slot))
                .map(|found| found.1)
        });
        let count = match (inside.filter(|text| !text.is_empty()), counter) {
            (None, _) => Count::Rest,
            (_, Some(counter)) => Count::Slot(counter),
            (Some(text), _) => match self.scope.expression(text, None)? {
                Expression::Number(_) => {
                    Count::Fixed(self.integer_in(text, 1..=MAX_BITS / item.width as u64)? as usize)
                }
                _ if builder.role != Role::Answer => {
                    return parse_error("this count is not fixed", "use a number, or an earlier field");
                }
                count => Count::Computed(count),
            },
        };
        Ok(Form::Run { item, count, is_text })
    }

    fn read_modifiers<'t>(
        &mut self,
        field: &mut Field<'t>,
        scanner: &mut Scanner<'t>,
        builder: &LayoutBuilder,
    ) -> Parsed<()> {
        while !scanner.rest().is_empty() {
            let sign = ["*", "/", "+", "-"].into_iter().find(|sign| scanner.eat(sign));
            if let Some(sign) = sign {
                self.read_scale(field, sign, scanner)?;
            } else if scanner.eat("=") {
                field.value = Some(scanner.rest());
                break;
            } else if scanner.eat("default") {
                field.default = Some(scanner.rest());
                return match scanner.rest().contains(" at ") {
                    true => parse_error("`default` comes last", "move `at` before it"),
                    false => check_scale(&field.slot),
                };
            } else if scanner.eat("wrap") {
                field.slot.wraps = true;
            } else if scanner.eat("at") {
                field.place = Some(builder.place_at(scanner, &field.slot)?);
            } else if scanner.eat("in") {
                field.special = Some(Source::Buffer(self.read_window(&field.slot, scanner, builder)?));
            } else if scanner.eat("counter") {
                let Form::Number(bits) = field.slot.form else {
                    return parse_error("this cannot count", "use a type such as u8");
                };
                let values = vec![scanner.range(bits.mask())?];
                field.special = Some(Source::Counter { cell: self.scope.description.cell(), values });
            } else if scanner.eat("checksum") {
                let Some(name) = scanner.quoted() else {
                    return scanner.unexpected("name it, as in checksum 'crc-8/smbus'");
                };
                let mut checksum = Checksum::in_field(
                    Method::named(name)?,
                    field.slot.width().unwrap_or(64),
                    builder.body / 8,
                )?;
                if scanner.eat("over") {
                    let (first, last) = scanner.range(Frame::CAPACITY as u64)?.into_inner();
                    checksum.until = Some(checksum.from + last as usize + 1);
                    checksum.from += first as usize;
                }
                field.special = Some(Source::Checksum(Arc::new(checksum)));
            } else {
                return scanner.unexpected("after the type come `* SCALE`, `+ OFFSET`, `at`, `in`, `wrap`, `counter`, `checksum`, `default` or `=`");
            }
        }
        check_scale(&field.slot)
    }

    /// Parses what follows `in`: `BUFFER` or `BUFFER[START]`.
    fn read_window(&mut self, slot: &Slot, scanner: &mut Scanner, builder: &LayoutBuilder) -> Parsed<Window> {
        let is_bytes =
            matches!(slot.form, Form::Run { item: Bits { width: 8, encoding: Encoding::Unsigned, .. }, .. });
        if !is_bytes || slot.is_bcd || builder.is_header {
            return parse_error(
                "only bytes in a message or a register can be in a buffer",
                "write it like \"bytes[1] in fifo\", or use `buffer[place]` in an expression",
            );
        }
        let is_written = matches!(builder.role, Role::Request | Role::Register { is_written: true, .. });
        let buffer = self.scope.buffer(scanner.name().unwrap_or_default(), is_written)?;
        let (kind, size) =
            (self.scope.description.buffers[buffer].kind, self.scope.description.buffers[buffer].size);
        // In a request, the start may use the fields before it.
        let outer = (builder.role == Role::Request)
            .then(|| std::mem::replace(&mut self.scope.fields, builder.layout.slots.clone()));
        let start = scanner.rest().starts_with('[').then(|| self.scope.subscript(scanner, size)).transpose();
        if let Some(outer) = outer {
            self.scope.fields = outer;
        }
        let pops = kind == BufferKind::Queue && matches!(start, Ok(None));
        self.scope.description.buffers[buffer].is_written |= pops;
        Ok(Window { buffer, start: start?, pops, is_streamed: false })
    }

    fn read_scale(&mut self, field: &mut Field, sign: &str, scanner: &mut Scanner) -> Parsed<()> {
        let device = &self.scope.description;
        let signal =
            device.find(&field.slot.name).or(device.array(&field.slot.name).map(|parts| parts.start));
        let wanted = signal.map_or("", |signal| device.variables[signal].kind.unit());
        let mut ahead = *scanner;
        let negation = if ahead.eat("-") { -1.0 } else { 1.0 };
        let (number, measure) = match ahead.number() {
            Some(number) => {
                *scanner = ahead;
                (negation * number, scanner.measure(wanted, &self.scope.own_units))
            }
            None => {
                field.has_named_scale = true;
                let fixed = self.scope.operand(scanner)?.constant();
                (
                    fixed.ok_or_else(|| {
                        ParseError::new("a scale must be fixed", "use `= VALUE` for one that changes")
                    })?,
                    None,
                )
            }
        };
        // An offset with no unit is in that of the scale.
        let size = measure
            .as_ref()
            .or(field.measure.as_ref().filter(|_| "+-".contains(sign)))
            .map_or(1.0, |it| it.size);
        match sign {
            "*" => field.slot.scale *= number * size,
            "/" => field.slot.scale *= size / number,
            "+" => field.slot.offset += number * size,
            _ => field.slot.offset -= number * size,
        }
        if let (Some(measure), None) = (measure, &field.measure) {
            (field.slot.kind, field.slot.offset) =
                (Kind::real(&measure.si), field.slot.offset + measure.zero);
            field.measure = Some(measure);
        }
        Ok(())
    }

    /// Gives a field of the header its value in one message.
    fn fill_in(&mut self, builder: &mut LayoutBuilder, place: usize, value: &str) -> Parsed<()> {
        let slot = builder.layout.slots[place].clone();
        if matches!(slot.source, Source::Length | Source::Address(_)) {
            return parse_error(format!("`{}` is filled in for you", slot.name), "remove this");
        }
        let mut field = Field::plain(slot);
        self.give_value(&mut field, value, builder.role)?;
        field.slot.is_shown &= !matches!(field.slot.source, Source::Constant(_));
        builder.layout.slots[place] = field.slot;
        Ok(())
    }

    fn find_source(&mut self, field: &mut Field, builder: &LayoutBuilder) -> Parsed<()> {
        let (name, role) = (field.slot.name.clone(), builder.role);
        let signal = self.scope.description.find(&name).filter(|_| !builder.is_header);
        let is_echo = role == Role::Answer && !name.is_empty() && self.scope.field(&name).is_some();
        match (field.special.take(), field.value, field.default, signal) {
            (Some(_), Some(_), ..) | (Some(_), _, Some(_), _) => {
                return parse_error("it has its value already", "remove the last part");
            }
            (Some(window @ Source::Buffer(_)), ..) => field.slot.source = window,
            (Some(_), ..) if matches!(role, Role::Register { .. }) => {
                return parse_error("a register cannot have this", "use a signal, and `on_read`");
            }
            (Some(special), ..) => {
                field.slot.is_incidental = true;
                if role == Role::Answer || matches!(special, Source::Checksum(_)) {
                    field.slot.source = special;
                }
            }
            (_, Some(_), _, Some(_)) | (_, _, Some(_), Some(_)) => {
                return parse_error(
                    format!("`{name}` is a signal, and carries that signal's value"),
                    "give the field another name, or no value",
                );
            }
            (_, Some(value), ..) => self.give_value(field, value, role)?,
            (.., Some(signal)) => self.carry(field, signal, role)?,
            _ if builder.is_header && name.eq_ignore_ascii_case("length") => {
                if !matches!(field.slot.form, Form::Number(_)) || field.slot.is_bcd {
                    return parse_error("a length must be a binary number", "use a type such as u8");
                }
                (field.slot.source, field.slot.is_shown) = (Source::Length, false);
            }
            _ if builder.is_header && name.eq_ignore_ascii_case("address") => {
                let missing =
                    || ParseError::new("the device has no address", "add `address = N` under [device]");
                let address = self.scope.description.address.ok_or_else(missing)?;
                field.slot.source = Source::Address(address);
                fits(&field.slot, address.into())?;
            }
            (_, _, Some(default), _) => {
                let default = self.scope.constant(default, Some(field.slot.kind.clone()))?;
                field.slot.source = fits(&field.slot, default).map(|()| Source::Free(default))?;
                if matches!(role, Role::Register { is_written: true, .. }) && field.slot.is_shown {
                    self.declare_setting(field, default, role)?;
                } else if is_echo && builder.is_header {
                    self.give_value(field, &name, role)?;
                }
            }
            _ if let Some(source) = self.returned_source(&field.slot).filter(|_| role == Role::Answer) => {
                field.slot.source = source
            }
            _ if is_echo => self.give_value(field, &name, role)?,
            _ if role == Role::Request || !field.slot.is_shown => {}
            _ if builder.is_header && self.scope.description.find(&name).is_none() => {}
            _ => self.give_value(field, &name, role).map(|()| {
                // A parameter's value must not be used to recognise the message.
                if let Source::Constant(value) = field.slot.source {
                    field.slot.source = Source::Free(value);
                }
            })?,
        }
        // Hide a field that only shares a signal's name, or a real unit's value would be adopted as that signal.
        field.slot.is_shown &=
            matches!(field.slot.source, Source::Signal(_)) || self.scope.description.find(&name).is_none();
        match (&field.slot.form, &field.slot.kind) {
            (Form::Word, Kind::Real { .. } | Kind::Count | Kind::Flag) => {
                parse_error("a `word` needs a signal with `words`", "name the field after one")
            }
            _ => Ok(()),
        }
    }

    /// Declares a signal for a register's field that has a `default`.
    fn declare_setting(&mut self, field: &mut Field, default: f64, role: Role) -> Parsed<()> {
        let slot = &field.slot;
        check_name(&slot.name)?;
        let kind = match slot.form {
            _ if (slot.scale, slot.offset, slot.kind.unit()) != (1.0, 0.0, "") => slot.kind.clone(),
            Form::Number(Bits { width: 1, .. }) => Kind::Flag,
            Form::Number(Bits { width: ..=32, encoding: Encoding::Unsigned, .. }) => Kind::Count,
            _ => Kind::default(),
        };
        let variable =
            Variable { initial: Some(default), ..Variable::new(&slot.name, kind, self.scope.span.clone()) };
        let signal = self.scope.description.add(variable);
        self.carry(field, signal, role)
    }

    fn carry(&mut self, field: &mut Field, signal: usize, role: Role) -> Parsed<()> {
        let variable = &self.scope.description.variables[signal];
        let (name, unit) = (&variable.name, variable.kind.unit());
        if let Some(measure) = field.measure.as_ref().filter(|measure| measure.si != unit) {
            let cause = format!(
                "this scale is in {}, which the signal `{name}` is not",
                Some(&*measure.si).filter(|si| !si.is_empty()).unwrap_or("%")
            );
            return parse_error(cause, "give the signal and its scale units of one kind");
        } else if variable.is_converted && field.measure.is_none() && !field.has_named_scale {
            return parse_error(
                format!("nothing says which unit `{name}` has on the wire"),
                format!("give its scale a unit, as in `* 1 {unit}`"),
            );
        } else if matches!(field.slot.form, Form::Run { .. }) {
            return parse_error(
                format!("`{name}` is a single number"),
                "remove the count, or give the signal `parts`",
            );
        }
        (field.slot.name, field.slot.kind) = (name.clone(), variable.kind.clone());
        (field.slot.source, field.slot.is_shown) = (Source::Signal(signal), true);
        if let Kind::Words(words) = &variable.kind {
            (0..words.len()).try_for_each(|word| fits(&field.slot, word as f64))?;
        }
        match role {
            Role::Register { is_written: true, .. } if variable.failure.is_some() => Ok(()),
            Role::Request | Role::Register { is_written: true, .. } => {
                self.scope.description.mark_written(signal)
            }
            _ => Ok(()),
        }
    }

    fn give_value(&mut self, field: &mut Field, text: &str, role: Role) -> Parsed<()> {
        let slot = &mut field.slot;
        if let (Form::Run { item: Bits::BYTE, count, .. }, true) = (&slot.form, text.starts_with(['\'', '"']))
        {
            let mut literal = bytes(text)?;
            match *count {
                Count::Fixed(count) if count < literal.len() => {
                    return parse_error("this text is too long for its field", "shorten it");
                }
                Count::Fixed(count) => literal.resize(count, 0),
                _ if literal.is_empty() => return parse_error("this text is empty", "remove the field"),
                _ => {}
            }
            slot.form = Form::Literal(literal);
            return Ok(());
        }
        let is_run = matches!(slot.form, Form::Run { .. });
        self.scope.index = is_run.then_some(Expression::Leaf(Leaf::Index));
        let value = self.scope.expression(text, Some(slot.kind.clone()));
        self.scope.index = None;
        slot.source = match (value?, role) {
            (Expression::Number(value), Role::Request | Role::Answer) if !is_run => {
                fits(slot, value).map(|()| Source::Constant(value))?
            }
            (Expression::Leaf(Leaf::Signal(signal)), _) if !is_run => return self.carry(field, signal, role),
            (_, Role::Request) => {
                return parse_error(
                    "a request's field can only equal a fixed number",
                    "test the others with `when`",
                );
            }
            (Expression::Leaf(Leaf::Field(echoed)), Role::Answer) => {
                let other = &self.scope.fields[echoed];
                slot.is_incidental |= other.is_incidental;
                if field.measure.is_none() {
                    slot.kind = other.kind.clone();
                }
                Source::Echo(echoed)
            }
            (formula, _) => {
                formula.constant().map_or(Ok(()), |value| fits(slot, value))?;
                slot.is_incidental |=
                    formula.leaves().iter().any(|leaf| matches!(leaf, Leaf::Time | Leaf::Uptime));
                Source::Formula(formula)
            }
        };
        Ok(())
    }
}

fn check_scale(slot: &Slot) -> Parsed<()> {
    match slot.scale.is_normal() && slot.offset.is_finite() {
        true => Ok(()),
        false => parse_error("this scale cannot be used", "give the value of one count, which is not zero"),
    }
}

fn fits(slot: &Slot, value: f64) -> Parsed<()> {
    match slot.form {
        Form::Number(bits) if bits.encoding != Encoding::Float && !slot.wraps => {
            let is_kept = (slot.counts_in(bits, slot.raw(bits, value)) - slot.counts(value)).abs() <= 0.5;
            if is_kept {
                Ok(())
            } else {
                parse_error(format!("{} does not fit in this field", slot.counts(value)), "use a wider type")
            }
        }
        _ => Ok(()),
    }
}

/// Parses a numeric type, such as `u16`, `i24le` or `f32be`.
fn number(word: &str, is_big_endian: bool) -> Option<Bits> {
    let ordered = [("be", true), ("le", false)]
        .into_iter()
        .find_map(|(end, order)| Some((word.strip_suffix(end)?, order)));
    let (word, is_big_endian) = ordered.unwrap_or((word, is_big_endian));
    let (letter, width) = word.split_at_checked(if word.starts_with("bcd") { 3 } else { 1 })?;
    let (encoding, width) = match (letter, width.parse().ok()?) {
        ("u", width @ 1..=64) | ("bcd", width @ 1..=48) => (Encoding::Unsigned, width),
        ("i", width @ 2..=64) => (Encoding::Signed, width),
        ("f", width @ (16 | 32 | 64)) => (Encoding::Float, width),
        _ => return None,
    };
    Some(Bits { width, encoding, is_big_endian })
}
