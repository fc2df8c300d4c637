//! Writing what was learned as a device file, with a test for each frame in it.

use flatbridge_files::device::encode_cobs;
use flatbridge_files::text::{hex, wrap};
use flatbridge_models::protocols::slip;
use flatbridge_models::{BusKind, Wire};

use super::Notes;
use super::capture::Packet;
use super::counters::{Counter, Rule, Rules};
use super::framing::{Format, Kind};
use super::messages::{Behaviour, Message, Turn};

/// The bench time in seconds that tests may spend waiting for periodic frames.
const MAX_WAITING: f64 = 600.0;
/// Two ticks, in seconds: what keeps a reply's later frames behind its first.
const MARGIN: f64 = 0.002;
const MAX_DOUBTS_SHOWN: usize = 20;

/// A time with three significant digits, as a TOML string.
fn time(seconds: f64) -> String {
    format!("\"{} ms\"", format!("{:.2e}", seconds * 1e3).parse().unwrap_or(0.0))
}

fn list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| format!("\"{item}\"")).collect::<Vec<_>>().join(", "))
}

fn comment(text: &str) -> String {
    wrap(text).lines().map(|line| format!("# {line}\n")).collect()
}

fn frame_table(format: &Format) -> Vec<String> {
    let kind = match format.kind {
        Kind::Line => "line",
        Kind::Slip => "slip",
        Kind::Cobs => "cobs",
        Kind::Length(_) => "length",
        Kind::Fixed => "fixed",
        Kind::Can => "can",
    };
    let guess = if format.bus == BusKind::Uart && format.kind != Kind::Fixed { "  # guess" } else { "" };
    let mut lines = vec![format!("kind = \"{kind}\"{guess}")];
    if !format.sync.is_empty() {
        lines.push(format!("sync = \"{}\"  # guess: every frame began so", hex(&format.sync)));
    }
    if let Kind::Length(field) = format.kind {
        let mut header: Vec<_> =
            (format.sync.len()..field.at).map(|place| format!("byte_{place}: u8")).collect();
        let form = match (field.width, field.is_big_endian) {
            (1, _) => "u8",
            (_, true) => "u16be",
            _ => "u16le",
        };
        header.push(match field.uncounted as isize - (field.at + field.width + format.tail_len()) as isize {
            0 => format!("length: {form}"),
            offset => format!("length: {form} {} {}", if offset < 0 { '-' } else { '+' }, offset.abs()),
        });
        lines.push(format!("header = {}  # guess", list(&header)));
    }
    match &format.checksum {
        Some(found) => {
            lines.push(format!("checksum = {}  # guess: the first that fits", found.table()));
            lines.extend(
                (!found.trailer.is_empty()).then(|| format!("trailer = \"{}\"", hex(&found.trailer))),
            );
        }
        None if format.bus == BusKind::Uart => {
            lines.push("# No checksum was found. If there is one, it is among each message's bytes.".into())
        }
        None => {}
    }
    lines.extend(format.keys.iter().cloned());
    lines
}

/// What a message's computed bytes refer to.
struct Context<'a> {
    rules: &'a Rules,
    /// An expression for the number of earlier frames.
    count: String,
    sequence_place: Option<usize>,
}

struct Writer<'a> {
    format: &'a Format,
    has_periodic: bool,
    signals: Vec<String>,
    messages: Vec<String>,
    tests: Vec<String>,
    waiting: f64,
    /// How long the next test must wait for the rest of the last one's reply.
    pending: Option<String>,
}

impl Writer<'_> {
    /// The number of bytes before the length field, and up to its end.
    fn header(&self) -> (usize, usize) {
        if let Kind::Length(field) = self.format.kind { (field.at, field.at + field.width) } else { (0, 0) }
    }

    fn value(&self, rule: &Rule, byte: u8, context: &Context) -> String {
        let count = &context.count;
        match *rule {
            Rule::Counter(Counter { mask, first, modulus }) => {
                let scale = if mask == 0xF0 { " * 16" } else { "" };
                let rest =
                    if byte & !mask == 0 { String::new() } else { format!(" + 0x{:02X}", byte & !mask) };
                format!("({first} + {count}) % {modulus}{scale}{rest}")
            }
            Rule::Carry(low, first) => format!("({first} + floor(({} + {count}) / 256)) % 256", low.first),
            _ => match context.sequence_place {
                Some(place) if place < self.header().0 => format!("byte_{place}"),
                _ => "_sequence".into(),
            },
        }
    }

    fn fields(&self, frame: &Packet, context: Option<&Context>) -> String {
        let (mut fields, mut run) = (Vec::new(), Vec::new());
        if self.format.kind == Kind::Can {
            fields.push(format!("id = 0x{}", frame.id.text()));
            fields.extend((frame.id.is_extended && frame.id.number <= 0x7FF).then(|| "extended = 1".into()));
            if frame.id.is_fd {
                fields.extend(["fd = 1".into(), format!("fast = {}", u8::from(frame.id.is_fast))]);
            }
        }
        let is_text = self.is_text(frame);
        let literal =
            |run: &mut Vec<u8>| (!run.is_empty()).then(|| Packet::literal(&std::mem::take(run), is_text));
        let (length_at, body_at) = self.header();
        for (place, &byte) in self.format.content(frame).iter().enumerate().skip(self.format.sync.len()) {
            let rule =
                context.filter(|_| frame.is_from_unit).and_then(|it| Some((it.rules.get(&place)?, it)));
            let is_sequence =
                !frame.is_from_unit && context.is_some_and(|it| it.sequence_place == Some(place));
            let field = match rule {
                _ if (length_at..body_at).contains(&place) || (is_sequence && place < length_at) => continue,
                _ if is_sequence => "_sequence: u8".into(),
                Some((Rule::Checksum(name), _)) => format!("u8 checksum '{name}'"),
                Some((rule, it)) if place < length_at => {
                    format!("byte_{place} = {}", self.value(rule, byte, it))
                }
                Some((rule, it)) => format!("u8 = {}", self.value(rule, byte, it)),
                None if place < length_at => format!("byte_{place} = 0x{byte:02X}"),
                None => {
                    run.push(byte);
                    continue;
                }
            };
            fields.extend(literal(&mut run).into_iter().chain([field]));
        }
        fields.extend(literal(&mut run));
        list(&fields)
    }

    fn is_text(&self, frame: &Packet) -> bool {
        self.format.kind == Kind::Line
            || (self.format.bus == BusKind::Uart && frame.bytes.len() > 3 && frame.is_text())
    }

    /// A frame as a test's `send` or `expect`.
    fn pattern(&self, frame: &Packet) -> String {
        let mut bytes = frame.bytes.clone();
        match self.format.kind {
            Kind::Can => return format!("\"{}#{}\"", frame.id.text(), hex(&bytes)),
            // A test would take a request that ends with the delimiter for one that is already escaped.
            Kind::Slip if !frame.is_from_unit => {
                slip::encode(&frame.bytes, &mut |wire: Wire| bytes = wire.payload().to_vec())
            }
            Kind::Cobs if !frame.is_from_unit => {
                encode_cobs(&frame.bytes, &mut |wire| bytes = wire.payload().to_vec())
            }
            _ => {}
        }
        format!("\"{}\"", Packet::literal(&bytes, self.is_text(frame)))
    }

    fn sends(&mut self, name: &str, period: f64, frame: &Packet, rules: &Rules, notes: &mut Notes) {
        let context = Context { rules, count: format!("{name}_count"), sequence_place: None };
        let mut table = format!("[messages.{name}]\nevery = {}  # guess\n", time(period));
        table += &format!("send = {}\n", self.fields(frame, Some(&context)));
        let mut test = String::from("[[tests]]\n");
        if !rules.is_empty() {
            self.signals.push(format!("{name}_count = {{ type = \"count\" }}"));
            table += &format!("do = \"{name}_count = {name}_count + 1\"\n");
            test += &format!("set = \"{name}_count = 0\"\n");
        }
        self.messages.push(table);
        let within = 1.5 * period + 0.01;
        if self.waiting + within > MAX_WAITING {
            return notes.add(format!("not tested: {name}, since that would take too long"));
        }
        self.waiting += within;
        self.tests.push(test + &format!("expect = {}\nwithin = {}\n", self.pattern(frame), time(within)));
    }

    fn answers(&mut self, name: &str, turns: &[Turn], delay: f64, context: &Context) {
        let is_counted =
            turns.len() > 1 || context.rules.values().any(|rule| matches!(rule, Rule::Counter(_)));
        self.signals.extend(is_counted.then(|| format!("{name}_count = {{ type = \"count\" }}")));
        for (index, Turn { exchange, start }) in turns.iter().enumerate() {
            let own = if turns.len() > 1 { format!("{name}_turn_{}", index + 1) } else { name.into() };
            let (request, replies) = (&exchange.request, &exchange.replies);
            let mut table = format!("[messages.{own}]\nrequest = {}\n", self.fields(request, Some(context)));
            if let Some(next) = turns.get(index + 1) {
                table += &format!("when = \"{name}_count < {}\"\n", next.start);
            }
            let mut actions = Vec::from_iter(is_counted.then(|| format!("{name}_count = {name}_count + 1")));
            if replies.len() > 1 {
                self.signals.push(format!("{own}_at = \"0 s\""));
                actions.push(format!("{own}_at = time"));
            }
            if !actions.is_empty() {
                table += &format!("do = {}\n", list(&actions));
            }
            if let Some(reply) = replies.first() {
                table += &format!("reply = {}\n", self.fields(reply, Some(context)));
                if !self.format.bus.is_clocked() && delay > 0.0 {
                    table += &format!("delay = {}  # guess\n", time(delay));
                }
            }
            self.messages.push(table);

            // A message has one reply, so each later frame is a `send` that the request sets off.
            let mut longest = delay;
            for (later, frame) in replies.iter().enumerate().skip(1) {
                longest = 1.01 * delay + MARGIN + frame.time - replies[0].time;
                let end = if later + 1 == replies.len() {
                    format!("do = \"{own}_at = 0\"\n")
                } else {
                    String::new()
                };
                self.messages.push(format!(
                    "[messages.{own}_frame_{}]  # guess: part of that reply\n\
                     when = \"{own}_at > 0 and time >= {own}_at + {longest:.4}\"\nsend = {}\n{end}",
                    later + 1,
                    self.fields(frame, None)
                ));
            }
            let set = if is_counted { format!("set = \"{name}_count = {start}\"\n") } else { String::new() };
            self.test(&set, request, replies, longest);
        }
    }

    /// Makes the request once for each frame of its reply, since a test expects one frame.
    fn test(&mut self, set: &str, request: &Packet, replies: &[Packet], longest: f64) {
        let (send, patience) = (self.pattern(request), time(1.01 * longest + 0.01));
        for index in 0..replies.len().max(1) {
            let wait = self.pending.take().map(|time| format!("wait = {time}\n")).unwrap_or_default();
            let expect = match replies.get(index).map(|reply| self.pattern(reply)) {
                Some(reply) if longest > 0.9 => format!("expect = {reply}\nwithin = {patience}\n"),
                Some(reply) => format!("expect = {reply}\n"),
                None if self.has_periodic || self.format.bus.is_clocked() => String::new(),
                None => "expect = \"\"\nwithin = \"50 ms\"\n".into(),
            };
            self.tests.push(format!("[[tests]]\n{set}{wait}send = {send}\n{expect}"));
            self.pending = (replies.len() > 1).then(|| patience.clone());
        }
    }
}

fn rule_guesses(rules: &Rules) -> impl Iterator<Item = String> {
    rules.iter().map(|(place, rule)| match rule {
        Rule::Counter(_) | Rule::Carry(..) => format!("guess: byte {place} counts"),
        Rule::Checksum(_) => format!("guess: byte {place} is a checksum"),
        Rule::Echo => format!("guess: byte {place} repeats the request's sequence number"),
    })
}

pub fn write(format: &Format, messages: &[Message], notes: &mut Notes) -> String {
    let has_periodic = messages.iter().any(|message| matches!(message.behaviour, Behaviour::Sends { .. }));
    let (signals, tables, tests) = Default::default();
    let mut writer =
        Writer { format, has_periodic, signals, messages: tables, tests, waiting: 0.0, pending: None };
    let (mut requests, mut periodic, mut doubts) = (0, 0, Vec::new());
    for Message { behaviour, rules, seen, doubts: own } in messages {
        let first_table = writer.messages.len();
        let name = match behaviour {
            Behaviour::Sends { period, frame } => {
                periodic += 1;
                let name = format!("periodic_{periodic}");
                writer.sends(&name, *period, frame, rules, notes);
                name
            }
            &Behaviour::Answers { ref turns, sequence_place, delay } => {
                requests += 1;
                let name = format!("request_{requests}");
                // A request's `do` has counted it by the time that its reply is made.
                let context = Context { rules, count: format!("{name}_count - 1"), sequence_place };
                writer.answers(&name, turns, delay, &context);
                name
            }
        };
        let remarks = [format!("times seen: {seen}")].into_iter().chain(rule_guesses(rules));
        let remarks = remarks.chain(own.iter().map(|doubt| format!("not learned: {doubt}")));
        writer.messages[first_table].insert_str(0, &remarks.map(|it| comment(&it)).collect::<String>());
        doubts.extend(own.iter().map(|doubt| format!("not learned: {name}: {doubt}")));
    }
    if requests > 0 {
        notes.add("the file answers only the requests that were seen, and does not know what they change");
    }
    let mut text = comment("Learned from captured traffic by `flatbridge learn`. Check each guess.");
    text.extend(notes.0.iter().map(|note| comment(note)));
    text += &format!("\n[device]\nsummary = \"Learned from traffic\"\nbus = \"{}\"\n", format.bus.name());
    text.extend(format.address.map(|address| format!("address = 0x{address:02X}\n")));
    text += &format!("\n[frame]\n{}\n", frame_table(format).join("\n"));
    if !writer.signals.is_empty() {
        text += &format!("\n[signals]\n{}\n", writer.signals.join("\n"));
    }
    text.extend(writer.messages.iter().chain(&writer.tests).map(|table| format!("\n{table}")));

    if doubts.len() > MAX_DOUBTS_SHOWN {
        let more = doubts.drain(MAX_DOUBTS_SHOWN..).count();
        doubts.push(format!("not learned: {more} more, which the file's comments name"));
    }
    notes.0.extend(doubts);
    text
}
