//! Compiles `[messages.NAME]`.

use flatbridge_models::{BusKind, Direction, Frame};

use super::Compiler;
use super::layout_builder::{LayoutBuilder, Role};
use crate::device::buffer::BufferKind;
use crate::device::description::{Kind, Message, Trigger};
use crate::device::expression::{Expression, Leaf, two};
use crate::device::frame::{Framing, can};
use crate::device::layout::Layout;
use crate::device::scanner::{ParseError, Parsed, parse_error};
use crate::device::slot::{Count, Form, Slot, Source};
use crate::{Span, Table};

const KEYS: [&str; 12] = [
    "request", "reply", "send", "into", "every", "when", "do", "delay", "fallback", "refusal", "damaged",
    "about",
];
/// Pairs of keys: with `true` the first requires the second, and with `false` it excludes it.
const RULES: [(&str, &str, bool); 11] = [
    ("into", "send", true),
    ("damaged", "send", false),
    ("damaged", "every", false),
    ("damaged", "fallback", false),
    ("reply", "request", true),
    ("delay", "reply", true),
    ("refusal", "reply", true),
    ("fallback", "request", true),
    ("send", "request", false),
    ("every", "request", false),
    ("reply", "send", false),
];

impl Compiler<'_> {
    pub(super) fn read_messages(&mut self, all: &Table) {
        let device = &self.scope.description;
        let is_asked =
            device.buses.iter().any(|bus| bus.is_clocked()) || device.format.framing == Framing::Terminal;
        if matches!(device.format.framing, Framing::Registers | Framing::Modbus) {
            // A device with registers may still have messages that only `do` something.
            let speaks = |name: &&str| {
                let table = all.section(name);
                table.has("request") || table.has("damaged") || (table.has("send") && !table.has("into"))
            };
            if let Some(name) = all.keys().find(speaks) {
                return self.reject(
                    all,
                    name,
                    "a device with registers has no messages on the wire",
                    "describe it under [registers]",
                );
            }
        } else if all.keys().next().is_none() {
            self.reject(all, "", "this device has no messages", "add one under [messages.NAME]");
        }
        for name in self.names(all, 512) {
            let table = self.section(all, name);
            self.allow(table, &KEYS.into_iter().chain(self.program.map(|_| "call")).collect::<Vec<_>>());
            // Any damaged frame stands in for a request.
            let has = |key: &str| table.has(key) || (key == "request" && table.has("damaged"));
            match RULES.iter().find(|(key, other, is_needed)| table.has(key) && has(other) != *is_needed) {
                Some((key, other, true)) => self.reject(
                    table,
                    key,
                    format!("`{key}` needs a `{other}`"),
                    "add one; what goes out unprompted is a `send`",
                ),
                Some((key, other, _)) => self.reject(
                    table,
                    key,
                    format!("`{key}` cannot go with `{other}`"),
                    "a `request` has a `reply`; a `send` goes out by itself",
                ),
                None if table.has("send") && !table.has("into") && is_asked => self.reject(
                    table,
                    "send",
                    "nothing is sent unprompted on this bus",
                    "make it a `reply`, or put it `into` a buffer",
                ),
                None if !["request", "send", "do", "call"].into_iter().any(has) => {
                    self.reject(all, name, "this message is empty", "give it a `request`, a `send` or a `do`")
                }
                None => self.read_message(table),
            }
        }
        let device = &self.scope.description;
        let requests = device.messages.iter().flat_map(|message| &message.request).flat_map(|it| &it.slots);
        let is_checked = device.format.checksum.is_some() || { requests }
            .any(|it| matches!(it.source, Source::Checksum(_)));
        if let Some(name) = all.keys().find(|name| !is_checked && all.section(name).has("damaged")) {
            let fix = "give its requests a `checksum`, or remove this message";
            self.reject(
                all.section(name),
                "damaged",
                "nothing shows this device that a request is damaged",
                fix,
            );
        }
    }

    fn read_message(&mut self, table: &Table) {
        let (errors, handler) = (self.diagnostics.count(), self.read_handler(table));
        let is_fallback = self.flag(table, "fallback").unwrap_or(false);
        let is_damaged = self.choice(table, "damaged", &[("true", ())]).is_some();
        let (mut request, spans) = match table.has("request") {
            true => Some(self.read_layout(table, "request", None)).unzip(),
            false => {
                (is_damaged.then(|| self.scope.description.format.header(Direction::ToUnit).clone()), None)
            }
        };
        if let Some(layout) = &mut request {
            layout.is_open |= is_fallback || is_damaged;
        }
        if let Some(layout) =
            request.as_mut().filter(|_| self.scope.description.format.framing == Framing::Terminal)
        {
            self.attempt(&table.locate("request"), |_| finish_command(layout, table.has("reply")));
        }
        if self.diagnostics.count() > errors {
            return;
        }
        self.scope.fields = request.as_ref().map(|layout| layout.slots.clone()).unwrap_or_default();
        (self.scope.used, self.scope.prefers_fields) = (Vec::new(), true);
        let guard = self.expression(table, "when", "");
        self.scope.prefers_fields = false;
        if table.has("reply") && request.as_ref().is_some_and(|layout| layout.stream().is_some()) {
            let cause = "nothing says where this request ends and its reply begins";
            self.reject(table, "reply", cause, "give the request's last field a count");
        } else if table.has("delay") && self.scope.description.buses == [BusKind::Spi] {
            self.reject(
                table,
                "delay",
                "a reply on SPI cannot wait",
                "use a mode, and a `when` or a busy flag",
            );
        }
        let key = ["reply", "send"].into_iter().find(|key| table.has(key) && !table.has("into"));
        let mut message = Message {
            name: table.name.clone(),
            actions: self.statements(table, "do"),
            delay: self.expression(table, "delay", "s"),
            answer: key.map(|key| self.read_layout(table, key, request.as_ref()).0),
            entry: self.read_entry(table),
            damaged: request.take_if(|_| is_damaged),
            is_refusal: self.flag(table, "refusal").unwrap_or(is_damaged),
            span: table.locate("request"),
            trigger: None,
            is_fallback,
            request,
            guard,
            handler,
        };
        if handler.is_some() {
            self.check_handler(table, &message);
        } else if self.diagnostics.count() == errors {
            self.find_unused_fields(&spans.unwrap_or_default());
        }
        self.scope.fields.clear();

        let device = &mut self.scope.description;
        let is_timer = handler.is_some_and(|it| it.is_timer);
        message.trigger = (!table.has("request") && !is_damaged && !table.has("every") && !is_timer)
            .then(|| Trigger::GuardRises(device.cell()));
        device.messages.push(message);
        let place = device.messages.len() - 1;
        self.read(table, "every", |compiler, text| {
            let seconds = compiler.period(text)?;
            compiler.scope.description.repeat(place, seconds)
        });
    }

    /// Compiles a `send` that goes `into` a buffer. It has no header and no tail.
    fn read_entry(&mut self, table: &Table) -> Option<(usize, Layout)> {
        let buffer = self.read(table, "into", |compiler, name| compiler.scope.buffer(name, true))?;
        if self.scope.description.buffers[buffer].kind == BufferKind::Memory {
            self.reject(table, "into", "a memory has no end to add to", "use a queue or a file");
        }
        let mut builder = LayoutBuilder::new(&Layout::default(), Role::Answer);
        for field in self.list(table, "send") {
            self.attempt(&field.span, |compiler| compiler.add_field(&mut builder, &field.text));
        }
        bound_windows(&mut builder.layout, Frame::CAPACITY);
        Some((buffer, builder.layout))
    }

    /// Parses a period in seconds. An expression in hertz is inverted.
    fn period(&mut self, text: &str) -> Parsed<Expression> {
        let device = &self.scope.description;
        let is_in_hertz = |word: &str| {
            word.ends_with("Hz")
                || self.rates.iter().any(|rate| rate.eq_ignore_ascii_case(word))
                || device.find(word).is_some_and(|signal| device.variables[signal].kind.unit() == "Hz")
        };
        let numerator = text.split('/').next().unwrap_or(text);
        let is_rate = numerator.split(|c: char| !c.is_alphanumeric() && c != '_').any(is_in_hertz);
        let value = self.scope.expression(text, Some(Kind::real(if is_rate { "Hz" } else { "s" })))?;
        Ok(if is_rate { Expression::One(f64::recip, value.into()).folded() } else { value })
    }

    /// Compiles the layout under `key`. Also returns the source span of each field of its body.
    fn read_layout(
        &mut self,
        table: &Table,
        key: &str,
        request: Option<&Layout>,
    ) -> (Layout, Vec<(usize, Span)>) {
        let (direction, role) = if key == "request" {
            (Direction::ToUnit, Role::Request)
        } else {
            (Direction::FromUnit, Role::Answer)
        };
        let format = &self.scope.description.format;
        let (mut builder, mut spans, errors) =
            (LayoutBuilder::new(format.header(direction), role), Vec::new(), self.diagnostics.count());
        for slot in &mut builder.layout.slots {
            // An echo of a constant becomes that constant, so that it tells replies apart as it does requests.
            let Source::Echo(echoed) = slot.source else { continue };
            match (&request.unwrap_or(format.header(Direction::ToUnit)).slots[echoed].source, request) {
                (&Source::Constant(value), _) => {
                    (slot.source, slot.is_shown) = (Source::Constant(value), false)
                }
                (&Source::Free(value), None) => slot.source = Source::Free(value),
                _ => {}
            }
        }
        for field in self.list(table, key) {
            spans.push((builder.layout.slots.len(), field.span.clone()));
            self.attempt(&field.span, |compiler| compiler.add_field(&mut builder, &field.text));
            spans.pop_if(|last| last.0 == builder.layout.slots.len());
        }
        if self.diagnostics.count() == errors {
            self.attempt(&table.locate(key), |compiler| {
                compiler.finish_layout(&mut builder.layout, direction)
            });
        }
        (builder.layout, spans)
    }

    fn finish_layout(&mut self, layout: &mut Layout, direction: Direction) -> Parsed<()> {
        let (format, size) = (&self.scope.description.format, self.sizes[direction as usize]);
        let (length, tail) = (layout.length(), format.tail_length());
        let has_no_end = |slot: &Slot| {
            matches!(
                slot.form,
                Form::Run { count: Count::Rest, .. }
                    | Form::Decimal { width: 0, .. }
                    | Form::Hex { width: 0 }
            )
        };
        let is_timed = self.scope.description.buses.iter().all(|bus| bus.is_clocked());
        let body = length.map(|length| length - format.header_length(direction));
        let max = match format.length_slot(direction).and_then(|slot| Some((slot, slot.fixed()?.0))) {
            Some((slot, bits)) => (bits.value(bits.raw(f64::MAX)) * slot.scale + slot.offset) as usize,
            None if matches!(format.framing, Framing::Can | Framing::Terminal) => 64,
            None if matches!(format.framing, Framing::Csp(_)) => 256,
            None => usize::MAX,
        };
        let max = max.min(
            (if size > 0 { size } else { Frame::CAPACITY - tail })
                .saturating_sub(format.header_length(direction)),
        );
        if let Some(body) = body.filter(|&body| body > max) {
            return parse_error(
                format!("its fields take {body} bytes, and a frame has room for {max}"),
                "split the message",
            );
        } else if format
            .length_slot(direction)
            .zip(body)
            .is_some_and(|(slot, body)| slot.counts(body as f64) < 0.0)
        {
            return parse_error("this is shorter than its `length` can say", "add a field");
        } else if format.framing == Framing::Fixed
            && !is_timed
            && layout.slots.last().is_some_and(has_no_end)
            && size == 0
        {
            return parse_error(
                "nothing says where this frame ends",
                "give its last field a count, or use another `kind` of frame",
            );
        } else if length == Some(0) && tail == 0 && format.framing == Framing::Fixed {
            return parse_error("this frame has no bytes", "add a field");
        }
        if let Some(Slot {
            form: Form::Run { count: Count::Rest, .. }, source: Source::Buffer(window), ..
        }) = layout.slots.last_mut()
        {
            window.is_streamed = is_timed
                && tail == 0
                && size == 0
                && !format.is_smbus
                && format.length_slot(direction).is_none();
        }
        if direction == Direction::FromUnit {
            bound_windows(layout, max + format.header_length(direction));
        }
        layout.min_length = size;
        match format.framing {
            Framing::Can => finish_can(layout),
            _ => {
                self.share_counters_by_apid(layout);
                Ok(())
            }
        }
    }

    /// Gives the messages of one APID one sequence counter, as CCSDS requires.
    fn share_counters_by_apid(&mut self, layout: &mut Layout) {
        let apid = |layout: &Layout| match layout.slots.iter().find(|slot| slot.name == "apid")?.source {
            Source::Constant(apid) => Some(apid),
            _ => None,
        };
        let (Some(own), Some(place)) =
            (apid(layout), layout.slots.iter().position(|slot| slot.name == "count"))
        else {
            return;
        };
        let device = &mut self.scope.description;
        let earlier =
            device.messages.iter().filter_map(|it| it.answer.as_ref()).find(|other| apid(other) == Some(own));
        match (
            earlier.and_then(|other| other.slots.get(place)).map(|slot| slot.source.clone()),
            &mut layout.slots[place].source,
        ) {
            (Some(Source::Counter { cell: shared, .. }), Source::Counter { cell, .. }) => *cell = shared,
            (_, Source::Counter { cell, .. }) => *cell = device.cell(),
            _ => {}
        }
    }

    /// Reports request fields that nothing reads, since such a field is usually a misspelled signal.
    fn find_unused_fields(&mut self, spans: &[(usize, Span)]) {
        let fields = std::mem::take(&mut self.scope.fields);
        for (place, span) in spans {
            let slot = &fields[*place];
            let counts = |other: &Slot| matches!(other.form, Form::Run { count: Count::Slot(counter), .. } if counter == *place);
            let locates = |other: &Slot| other.leaves().contains(&Leaf::Field(*place));
            let is_used = self.scope.used.contains(place)
                || fields.iter().any(|other| counts(other) || locates(other))
                || slot.is_incidental;
            if slot.is_shown
                && matches!(slot.source, Source::Free(_))
                && !matches!(slot.form, Form::Literal(_))
                && !is_used
            {
                let ParseError { fix, .. } = self.scope.unknown(&slot.name);
                let cause = format!("`{}` is no signal, and nothing uses it", slot.name);
                self.diagnostics.add(
                    span.clone(),
                    cause,
                    format!("{fix} Or call it `_{}` to pass over it", slot.name).replace("] Or", "]. Or"),
                );
            }
        }
    }
}

/// Gives a window with no count all that its buffer has, and a program's bytes their room, in a frame of `max` bytes.
fn bound_windows(layout: &mut Layout, max: usize) {
    let room = max.saturating_sub(layout.slots.iter().filter_map(Slot::width).sum::<usize>().div_ceil(8));
    let most = |counter: &Slot| {
        counter.fixed().map(|(bits, _)| bits.value(bits.raw(f64::MAX)) * counter.scale + counter.offset)
    };
    let counters: Vec<_> = layout.slots.iter().map(most).collect();
    for slot in &mut layout.slots {
        if let (Form::Run { count, .. }, Source::Returned { room: own }) = (&slot.form, &mut slot.source) {
            *own = match *count {
                Count::Fixed(count) => count,
                Count::Slot(counter) => counters[counter].map_or(room, |most| room.min(most as usize)),
                Count::Computed(_) | Count::Rest => room,
            };
        }
        if let (Form::Run { count: count @ Count::Rest, .. }, Source::Buffer(window)) =
            (&mut slot.form, &slot.source)
            && !window.is_streamed
        {
            let start = window.start.clone().unwrap_or(Expression::Number(0.0));
            let left =
                two(|length, start| length - start, Expression::Leaf(Leaf::Length(window.buffer)), start);
            *count = Count::Computed(two(libm::fmin, left, Expression::Number(room as f64)));
        }
    }
}

/// On 1553 a message with a reply is a command to transmit, and any other is one to receive.
fn finish_command(layout: &mut Layout, transmits: bool) -> Parsed<()> {
    if !matches!(layout.slots[0].source, Source::Constant(1.0..=30.0)) {
        return parse_error(
            "this message has no subaddress",
            "begin it with \"subaddress = N\", from 1 to 30",
        );
    } else if transmits == (layout.slots.len() > 2) {
        return parse_error(
            "data go one way on 1553",
            "give it fields in `request` to receive, or a `reply` to transmit",
        );
    }
    layout.slots[1].source = Source::Constant(transmits.into());
    layout.min_length = layout.length().unwrap_or(0).next_multiple_of(2);
    Ok(())
}

fn finish_can(layout: &mut Layout) -> Parsed<()> {
    let given = |place: usize| {
        if let Source::Constant(value) = layout.slots[place].source { Some(value as u32) } else { None }
    };
    let [extended, fd, fast, id] = [0, 1, 2, 3].map(given);
    let Some(id) = id else {
        return parse_error("this frame has no fixed identifier", "begin it with \"id = 0x123\"");
    };
    let length = layout.length().unwrap_or(0).saturating_sub(can::HEADER);
    if (extended == Some(0) && id > 0x7FF) || (fd == Some(0) && length > 8) {
        return parse_error(
            "this is too much for that kind of frame",
            "a standard identifier goes to 0x7FF, and a classic frame to 8 bytes",
        );
    }
    let is_fd = fd.map_or(length > 8, |fd| fd == 1);
    layout
        .slots
        .splice(..4, can::header(id, extended.map_or(id > 0x7FF, |it| it == 1), is_fd, fast != Some(0)));
    // FD pads a frame up to one of its lengths.
    layout.is_open = is_fd;
    Ok(())
}
