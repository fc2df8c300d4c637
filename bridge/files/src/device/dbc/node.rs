//! Builds the description of one DBC node, which the unit's keys choose and bind.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Encoding, Params, Period};

use super::catalog::{self, Catalog};
use crate::device::checksum::{Checksum, Method};
use crate::device::description::{Description, Dynamics, Kind, Message, Trigger, Variable};
use crate::device::expression::Expression;
use crate::device::frame::{Format, Framing, can};
use crate::device::grammar::Scope;
use crate::device::layout::Layout;
use crate::device::scanner::{ParseError, Parsed, Scanner, parse_error};
use crate::device::slot::{Form, Slot, Source};

/// The `NAME = VALUE` lines of one key. Each is removed when it is used, so those left over are errors.
struct Rules {
    key: &'static str,
    lines: HashMap<String, (String, String)>,
}

impl Rules {
    fn read(params: &mut Params, key: &'static str, doc: &str) -> Self {
        let split = |line: String| {
            let (name, value) = line.split_once('=').unwrap_or((&line, ""));
            (name.trim().to_lowercase(), (name.trim().into(), value.trim().into()))
        };
        let mut lines = HashMap::new();
        for (folded, line) in params.texts(key, doc).into_iter().map(split) {
            if let Some((name, _)) = lines.insert(folded, line) {
                params.reject(key, format!("`{name}` is here twice"), "remove one");
            }
        }
        Self { key, lines }
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.lines.remove(&name.to_lowercase()).map(|line| line.1)
    }

    fn finish(self, params: &mut Params, known: &[String]) {
        if let Some((name, _)) = self.lines.into_values().min() {
            let fix = match name.starts_with('{') {
                true => format!("write a list, like {} = [\"NAME = VALUE\"]", self.key),
                _ if known.iter().any(|known| known.eq_ignore_ascii_case(&name)) => {
                    "this node only hears that message".into()
                }
                false => advice(&name, known.iter().map(String::as_str)),
            };
            params.reject(
                self.key,
                format!("`{name}` is nothing that `{}` can name on this node", self.key),
                fix,
            );
        }
    }
}

struct Node<'a> {
    scope: Scope,
    params: &'a mut Params,
    bind: Rules,
    counters: Rules,
    checksums: Rules,
    /// Each bound signal and its expression, which is compiled once all signals are declared.
    bound: Vec<(usize, String)>,
    names: Vec<String>,
}

pub fn describe(catalog: &Catalog, name: &str, params: &mut Params) -> Description {
    let [sent, received] = choose_messages(catalog, params);
    let mut cycles = Rules::read(
        params,
        "cycle",
        "Lines of `MESSAGE = PERIOD`, in place of the file's; `*` is any with none",
    );
    let description = Description {
        name: name.into(),
        buses: vec![BusKind::Can],
        electrical: ["0 s", "0 s", "0 W"].map(String::from),
        format: Format { framing: Framing::Can, ..Format::default() },
        ..Description::default()
    };
    let mut node = Node {
        scope: Scope { description, is_ordered: true, ..Scope::default() },
        bind: Rules::read(params, "bind", "Lines of `MESSAGE.SIGNAL = EXPRESSION`"),
        counters: Rules::read(
            params,
            "counters",
            "Rolling counters: `MESSAGE.SIGNAL`, or with `= FIRST..LAST`",
        ),
        checksums: Rules::read(
            params,
            "checksums",
            "Lines of `MESSAGE.SIGNAL = CHECKSUM`, over the other bytes",
        ),
        params,
        bound: Vec::new(),
        names: Vec::new(),
    };
    let default = cycles.take("*");
    for message in &sent {
        let stated = message.cycle.map(|cycle| cycle.as_secs_f64());
        let seconds = cycles
            .take(&message.name)
            .or(default.clone().filter(|_| stated.is_none()))
            .map_or(Ok(stated), |text| period(&text));
        let outcome = seconds.and_then(|seconds| node.send(message, seconds));
        node.record_error("cycle", &message.name, outcome);
    }
    for message in received.iter() {
        node.receive(message);
    }
    node.read_bindings();

    let Node { scope, params, bind, counters, checksums, names, .. } = node;
    for rules in [bind, counters, checksums] {
        rules.finish(params, &names);
    }
    cycles.finish(params, &sent.iter().map(|message| message.name.clone()).collect::<Vec<_>>());
    scope.description
}

fn period(text: &str) -> Parsed<Option<f64>> {
    match Period::parse(text).filter(|_| text.ends_with(char::is_alphabetic)) {
        _ if text.eq_ignore_ascii_case("change") => Ok(None),
        Some(period) => Ok(Some(period.seconds())),
        None => {
            parse_error(format!("`{text}` is no period"), "write one like `100 ms` or `10 Hz`, or `change`")
        }
    }
}

/// Returns the messages that the node sends, and those that it receives.
fn choose_messages<'c>(catalog: &'c Catalog, params: &mut Params) -> [Vec<&'c catalog::Message>; 2] {
    let (typed, nodes) = (params.text("node", "The node to play"), catalog.nodes.iter().map(String::as_str));
    let node = typed.as_ref().and_then(|typed| {
        catalog
            .nodes
            .iter()
            .find(|node| *node == typed)
            .or(catalog.nodes.iter().find(|node| node.eq_ignore_ascii_case(typed)))
    });
    match typed {
        Some(typed) if node.is_none() => {
            params.reject("node", format!("the file has no node `{typed}`"), advice(&typed, nodes))
        }
        None if !params.has("sends") && !params.has("hears") => params.reject(
            "node",
            "`node` is missing",
            format!("add `node = \"NAME\"`; {}", advice("", nodes)),
        ),
        _ => {}
    }
    let mut choose = |key, doc, default: fn(&catalog::Message) -> &Vec<String>| {
        let (names, all) = (params.texts(key, doc), catalog.messages.iter());
        let is_named =
            |name: &str, message: &catalog::Message| name == "*" || name.eq_ignore_ascii_case(&message.name);
        if let Some(name) =
            names.iter().find(|name| *name != "*" && !all.clone().any(|message| is_named(name, message)))
        {
            params.reject(
                key,
                format!("the file has no message `{name}`"),
                advice(name, all.clone().map(|it| &*it.name)),
            );
        }
        all.map(|message| match params.has(key) {
            true => names.iter().any(|name| is_named(name, message)),
            false => node.is_some_and(|node| default(message).contains(node)),
        })
        .collect::<Vec<_>>()
    };
    let is_sent =
        choose("sends", "Messages to send, in place of the node's; `*` is all", |message| &message.senders);
    let is_received =
        choose("hears", "Messages to hear, in place of the node's; `*` is all others", |message| {
            &message.receivers
        });
    let those = |is_in: &dyn Fn(usize) -> bool| {
        (0..is_sent.len()).filter(|&it| is_in(it)).map(|it| &catalog.messages[it]).collect()
    };
    [those(&|it| is_sent[it]), those(&|it| is_received[it] && !is_sent[it])]
}

/// The values of a multiplexor that have signals, in order.
fn pages(message: &catalog::Message, switch: usize) -> Vec<RangeInclusive<u64>> {
    let gates =
        message.signals.iter().filter_map(|signal| signal.gate.as_ref()).filter(|gate| gate.0 == switch);
    let mut all: Vec<_> = gates.flat_map(|gate| gate.1.iter().cloned()).collect();
    all.sort_by_key(|range| *range.start());
    all.dedup_by(|next, last| {
        let overlaps = next.start() <= last.end();
        *last = *last.start()..=*last.end().max(if overlaps { next.end() } else { &0 });
        overlaps
    });
    all
}

impl Node<'_> {
    fn record_error<T>(&mut self, key: &str, name: &str, outcome: Parsed<T>) -> Option<T> {
        outcome
            .map_err(|ParseError { cause, fix }| {
                self.params.reject(key, format!("for `{name}`: {cause}"), fix)
            })
            .ok()
    }

    fn send(&mut self, message: &catalog::Message, seconds: Option<f64>) -> Parsed<()> {
        let answer = Some(self.layout(message, Some(seconds.is_some())));
        let device = &mut self.scope.description;
        let trigger = seconds.is_none().then(|| Trigger::SignalsChange(device.cell()));
        device.messages.push(Message { name: message.name.clone(), answer, trigger, ..Message::default() });
        seconds
            .map_or(Ok(()), |seconds| device.repeat(device.messages.len() - 1, Expression::Number(seconds)))
    }

    fn receive(&mut self, message: &catalog::Message) {
        let request = Some(self.layout(message, None));
        self.scope.description.messages.push(Message {
            name: message.name.clone(),
            request,
            ..Message::default()
        });
    }

    /// Builds a message's layout. `is_cyclic` is `None` for a message that the node receives.
    fn layout(&mut self, message: &catalog::Message, is_cyclic: Option<bool>) -> Layout {
        let mut slots = can::header(message.id, message.is_extended, message.is_fd, message.is_fast).to_vec();
        let first = slots.len();
        for (place, signal) in message.signals.iter().enumerate() {
            let (name, value) = (format!("{}.{}", message.name, signal.name), |counts: f64| {
                counts * signal.scale + signal.offset
            });
            let labels = signal.labels.iter().map(|label| (label.0.clone(), value(label.1))).collect();
            let mut slot = Slot {
                place: Some(8 * can::HEADER + signal.place),
                scale: signal.scale,
                offset: signal.offset,
                kind: Kind::Real { unit: signal.unit.clone(), labels },
                gate: signal.gate.clone().map(|(parent, pages)| (first + parent, pages)),
                ..Slot::new(&name, Form::Number(signal.bits), Source::Free(0.0))
            };
            let (pages, binding) = (pages(message, place), is_cyclic.and_then(|_| self.bind.take(&name)));
            let counter = is_cyclic.and_then(|_| self.counters.take(&name)).and_then(|range| {
                let mut scanner = Scanner::new(&range);
                let range = scanner
                    .range(signal.bits.mask())
                    .and_then(|range| scanner.finish("write `FIRST..LAST`").map(|()| range));
                self.record_error("counters", &name, range).map(|range| vec![range])
            });
            // A cyclic message goes through its pages, unless its multiplexor is bound.
            let counter = counter.or(Some(pages.clone())
                .filter(|pages| !pages.is_empty() && is_cyclic == Some(true) && binding.is_none()));
            let read =
                |method: String| Checksum::in_field(Method::named(&method)?, signal.bits.width, can::HEADER);
            let method = self
                .checksums
                .take(&name)
                .and_then(|method| self.record_error("checksums", &name, read(method)));
            if binding.is_some() && (counter.is_some() || method.is_some()) {
                self.record_error::<()>(
                    "bind",
                    &name,
                    parse_error("it is a counter or a checksum", "keep one of the two"),
                );
            }
            slot.is_incidental = counter.is_some() || method.is_some();
            slot.source = match (method, counter) {
                (Some(checksum), _) => Source::Checksum(Arc::new(checksum)),
                (_, Some(values)) => Source::Counter { cell: self.scope.description.cell(), values },
                _ => {
                    let has_page =
                        |start: f64| pages.is_empty() || pages.iter().any(|it| it.contains(&(start as u64)));
                    let start = if has_page(signal.start) { signal.start } else { *pages[0].start() as f64 };
                    let own = self.declare(&slot, signal, value(start), is_cyclic.is_none());
                    self.bound.extend(binding.map(|binding| (own, binding)));
                    Source::Signal(own)
                }
            };
            self.names.push(name);
            slots.push(slot);
        }
        Layout { slots, min_length: can::HEADER + message.length, is_open: true }
    }

    /// Declares a signal that may take any value that its bits hold, so that a test can exceed the file's limits.
    fn declare(&mut self, slot: &Slot, signal: &catalog::Signal, initial: f64, is_written: bool) -> usize {
        let mut variable = Variable::new(&slot.name, slot.kind.clone(), 0..0);
        if signal.bits.encoding != Encoding::Float {
            let [a, b] = [f64::MIN, f64::MAX]
                .map(|end| signal.bits.value(signal.bits.raw(end)) * slot.scale + slot.offset);
            let slack = 1e-6 * slot.scale.abs();
            variable.limits = a.min(b) - slack..=a.max(b) + slack;
        }
        self.scope.description.add(Variable {
            about: signal.about.clone(),
            initial: Some(initial),
            is_written,
            ..variable
        })
    }

    fn read_bindings(&mut self) {
        for (signal, text) in std::mem::take(&mut self.bound) {
            let Variable { name, kind, .. } = &self.scope.description.variables[signal];
            let (name, kind) = (name.clone(), kind.clone());
            let value = self.scope.expression(&text, Some(kind)).and_then(|value| match value.constant() {
                Some(fixed) if !self.scope.description.variables[signal].allows(fixed) => {
                    parse_error("its bits cannot hold this", "check the unit")
                }
                _ => Ok(value),
            });
            match self.record_error("bind", &name, value) {
                Some(Expression::Number(initial)) => {
                    self.scope.description.variables[signal].initial = Some(initial)
                }
                value => self.scope.description.variables[signal].dynamics = value.map(Dynamics::Equals),
            }
        }
        let device = &mut self.scope.description;
        for input in &mut device.externals {
            input.param = Some("bind".into());
        }
        if let Err(cycle) = device.sort() {
            let names: Vec<&str> = cycle.iter().map(|&signal| &*device.variables[signal].name).collect();
            self.params.reject(
                "bind",
                format!("these signals depend on each other: {}", names.join(" -> ")),
                "take out a link",
            );
        }
    }
}
