//! What a DBC file says, with its attributes applied and whatever cannot go on a bus left out.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use can_dbc::{
    AttributeDefinition, AttributeValue, AttributeValueType, ByteOrder, Comment, Dbc, MessageId,
    MultiplexIndicator, SignalExtendedValueType, ValueDescription, ValueType,
};
use flatbridge_models::{Bits, Encoding};

use crate::device::scanner::Measure;
use crate::{Diagnostics, FileError, Source};

/// DBC's placeholder node, for a message with no sender or no receiver.
pub const NO_NODE: &str = "Vector__XXX";
const PLACEHOLDER: &str = "VECTOR__INDEPENDENT_SIG_MSG";

pub struct Catalog {
    pub nodes: Vec<String>,
    pub messages: Vec<Message>,
    pub notes: Vec<String>,
}

pub struct Message {
    pub name: String,
    pub id: u32,
    pub is_extended: bool,
    pub is_fd: bool,
    pub is_fast: bool,
    pub length: usize,
    pub cycle: Option<Duration>,
    pub senders: Vec<String>,
    pub receivers: Vec<String>,
    /// Ordered so that each signal comes after its multiplexor.
    pub signals: Vec<Signal>,
}

pub struct Signal {
    pub name: String,
    pub about: String,
    pub bits: Bits,
    pub place: usize,
    /// `raw * scale + offset` is the value in `unit`.
    pub scale: f64,
    pub offset: f64,
    pub unit: String,
    /// The initial value, in raw counts.
    pub start: f64,
    pub labels: Vec<(String, f64)>,
    pub gate: Option<(usize, Vec<RangeInclusive<u64>>)>,
}

/// A message's id, and for a signal its name.
type Owner<'a> = (u32, &'a str);

/// Lookup tables, built once because each of `can_dbc`'s own lookups scans the whole file.
#[derive(Default)]
struct Index<'a> {
    attributes: HashMap<(Owner<'a>, &'a str), &'a AttributeValue>,
    defaults: HashMap<&'a str, &'a AttributeValue>,
    choices: HashMap<&'a str, &'a [String]>,
    nodes: HashMap<&'a str, String>,
    comments: HashMap<Owner<'a>, &'a str>,
    labels: HashMap<Owner<'a>, &'a [can_dbc::ValDescription]>,
    floats: HashSet<Owner<'a>>,
    gates: HashMap<Owner<'a>, (&'a str, Vec<RangeInclusive<u64>>)>,
    senders: HashMap<u32, &'a [String]>,
}

impl Catalog {
    pub fn parse(source: &Source) -> Result<Self, FileError> {
        let mut notes = Vec::new();
        let dbc = super::statements::read(source, &mut notes)?;
        let index = Index::new(&dbc);
        let (mut names, mut ids) = (Names::default(), HashSet::new());
        let mut messages = Vec::new();
        for message in dbc.messages.iter().filter(|message| message.name != PLACEHOLDER) {
            let reason = match message.id {
                MessageId::Standard(0x800..) => "its identifier is too large for a standard one",
                _ if message.size > 64 => "it is longer than any CAN frame",
                id if !ids.insert(id.raw()) => "an earlier message has its identifier",
                _ => {
                    messages.push(index.message(message, &mut names, &mut notes));
                    continue;
                }
            };
            notes.push(format!("`{}` is left out: {reason}", message.name));
        }
        let mentioned =
            messages.iter().flat_map(|message| message.senders.iter().chain(&message.receivers)).cloned();
        let nodes = distinct(dbc.nodes.iter().map(|node| index.node(&node.0)).chain(mentioned));
        if dbc.messages.is_empty() && nodes.is_empty() {
            let mut diagnostics = Diagnostics::new(source);
            diagnostics.add(
                0..0,
                "this file has no nodes and no messages",
                "check that it is the right file",
            );
            return Err(diagnostics.error());
        }
        Ok(Self { nodes, messages, notes })
    }
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

fn one_line(text: &str) -> String {
    text.split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Makes names unique. DBC is case-sensitive and a bench is not, so a name that clashes gets a number.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn claim(&mut self, name: String) -> String {
        let count = self.0.entry(name.to_lowercase()).or_default();
        *count += 1;
        match *count {
            1 => name,
            count => self.claim(format!("{name}_{count}")),
        }
    }
}

fn long_name(attribute: Option<&AttributeValue>, short: &str) -> String {
    match attribute {
        Some(AttributeValue::String(long)) if !long.is_empty() => {
            long.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        }
        _ => short.into(),
    }
}

impl<'a> Index<'a> {
    fn new(dbc: &'a Dbc) -> Self {
        let mut index = Self::default();
        let of_messages =
            dbc.attribute_values_message.iter().map(|it| (((it.message_id.raw(), ""), &*it.name), &it.value));
        let of_signals = dbc
            .attribute_values_signal
            .iter()
            .map(|it| (((it.message_id.raw(), &*it.signal_name), &*it.name), &it.value));
        index.attributes = of_messages.chain(of_signals).collect();
        index.defaults = dbc.attribute_defaults.iter().map(|it| (&*it.name, &it.value)).collect();
        index.senders =
            dbc.message_transmitters.iter().map(|it| (it.message_id.raw(), &*it.transmitter)).collect();
        for definition in &dbc.attribute_definitions {
            if let AttributeDefinition::Message(name, AttributeValueType::Enum(choices)) = definition {
                index.choices.insert(name, choices);
            }
        }
        for it in dbc.attribute_values_node.iter().filter(|it| it.name == "SystemNodeLongSymbol") {
            index.nodes.insert(&it.node_name, long_name(Some(&it.value), &it.node_name));
        }
        for comment in &dbc.comments {
            if let Comment::Signal { message_id, name, comment } = comment {
                index.comments.insert((message_id.raw(), name), comment);
            }
        }
        for description in &dbc.value_descriptions {
            if let ValueDescription::Signal { message_id, name, value_descriptions } = description {
                index.labels.insert((message_id.raw(), name), value_descriptions);
            }
        }
        for it in &dbc.signal_extended_value_type_list {
            if it.signal_extended_value_type != SignalExtendedValueType::SignedOrUnsignedInteger {
                index.floats.insert((it.message_id.raw(), &it.signal_name));
            }
        }
        for it in &dbc.extended_multiplex {
            let gate = index
                .gates
                .entry((it.message_id.raw(), &it.signal_name))
                .or_insert((&it.multiplexor_signal_name, Vec::new()));
            gate.1.extend(
                it.mappings
                    .iter()
                    .map(|range| range.min_value..=range.max_value)
                    .filter(|range| !range.is_empty()),
            );
        }
        index
    }

    fn attribute(&self, owner: Owner<'a>, name: &'a str) -> Option<&'a AttributeValue> {
        self.attributes.get(&(owner, name)).or(self.defaults.get(name)).copied()
    }

    fn number(&self, owner: Owner<'a>, name: &'a str) -> Option<f64> {
        match self.attribute(owner, name)? {
            AttributeValue::Uint(value) => Some(*value as f64),
            AttributeValue::Int(value) => Some(*value as f64),
            AttributeValue::Double(value) => Some(*value),
            AttributeValue::String(text) => text.trim().parse().ok(),
        }
        .filter(|value| value.is_finite())
    }

    fn node(&self, short: &str) -> String {
        self.nodes.get(short).cloned().unwrap_or_else(|| short.into())
    }

    fn is_fd(&self, owner: Owner<'a>) -> bool {
        match (
            self.attribute(owner, "VFrameFormat"),
            self.number(owner, "VFrameFormat"),
            self.choices.get("VFrameFormat"),
        ) {
            (_, Some(code), Some(choices)) => {
                choices.get(code as usize).is_some_and(|format| format.ends_with("_FD"))
            }
            (_, Some(code), None) => [14.0, 15.0].contains(&code),
            (format, ..) => matches!(format, Some(AttributeValue::String(format)) if format.ends_with("_FD")),
        }
    }

    fn message(&self, message: &'a can_dbc::Message, names: &mut Names, notes: &mut Vec<String>) -> Message {
        let (owner, length) = ((message.id.raw(), ""), message.size as usize);
        let name = names.claim(long_name(self.attribute(owner, "SystemMessageLongSymbol"), &message.name));
        let others = self.senders.get(&owner.0).copied().unwrap_or_default();
        let senders = distinct(
            message
                .transmitter
                .iter()
                .chain(others)
                .filter(|node| *node != NO_NODE)
                .map(|node| self.node(node)),
        );
        let receivers =
            message.signals.iter().flat_map(|signal| &signal.receivers).filter(|node| *node != NO_NODE);
        let milliseconds = self.number(owner, "GenMsgCycleTime").filter(|&cycle| cycle > 0.0);
        Message {
            id: owner.0 & 0x1FFF_FFFF,
            is_extended: matches!(message.id, MessageId::Extended(_)),
            is_fd: length > 8 || self.is_fd(owner),
            is_fast: self.number(owner, "CANFD_BRS") != Some(0.0),
            cycle: milliseconds.and_then(|cycle| Duration::try_from_secs_f64(cycle / 1e3).ok()),
            senders: if senders.is_empty() { vec![NO_NODE.into()] } else { senders },
            receivers: distinct(receivers.map(|node| self.node(node))),
            signals: self
                .signals(message, |signal, why| notes.push(format!("`{name}.{signal}` is left out: {why}"))),
            length,
            name,
        }
    }

    fn signals(&self, message: &'a can_dbc::Message, mut leave_out: impl FnMut(&str, &str)) -> Vec<Signal> {
        let id = message.id.raw();
        let switch =
            message.signals.iter().find(|it| it.multiplexer_indicator == MultiplexIndicator::Multiplexor);
        let gate = |signal: &'a can_dbc::Signal| match signal.multiplexer_indicator {
            _ if let Some(gate) = self.gates.get(&(id, &*signal.name)) => Some(gate.clone()),
            MultiplexIndicator::MultiplexedSignal(page)
            | MultiplexIndicator::MultiplexorAndMultiplexedSignal(page) => {
                Some((&*switch?.name, vec![page..=page]))
            }
            _ => None,
        };
        let (mut signals, mut places, mut names) = (Vec::new(), HashMap::new(), Names::default());
        let mut waiting: Vec<_> = message.signals.iter().map(|signal| (signal, gate(signal))).collect();
        // Each round accepts the signals whose multiplexor is already accepted.
        for _ in 0..16 {
            waiting.retain(|(signal, gate)| {
                let gate = match gate {
                    Some((parent, pages)) if let Some(&parent) = places.get(parent) => {
                        Some((parent, pages.clone()))
                    }
                    Some(_) => return true,
                    None => None,
                };
                match self
                    .signal((id, &signal.name), signal)
                    .filter(|it| it.place + it.bits.width <= 8 * message.size as usize)
                {
                    Some(found) => {
                        places.entry(&*signal.name).or_insert(signals.len());
                        signals.push(Signal { gate, name: names.claim(found.name), ..found });
                    }
                    None => leave_out(&signal.name, "it does not fit its message"),
                }
                false
            });
        }
        for (signal, _) in waiting.iter() {
            leave_out(&signal.name, "its multiplexor is missing");
        }
        signals
    }

    fn signal(&self, owner: Owner<'a>, signal: &can_dbc::Signal) -> Option<Signal> {
        let (width, start) = (signal.size.min(65) as usize, signal.start_bit.min(1024) as usize);
        let encoding = match (self.floats.contains(&owner), width, signal.value_type) {
            (true, 16 | 32 | 64, _) => Encoding::Float,
            (false, 1..=64, ValueType::Signed) => Encoding::Signed,
            (false, 1..=64, ValueType::Unsigned) => Encoding::Unsigned,
            _ => return None,
        };
        let is_big_endian = signal.byte_order == ByteOrder::BigEndian;
        let symbol = one_line(&signal.unit);
        // In a DBC file `k`, `M` and `B` may mean anything, so they are not taken for bit rates or bytes.
        let known = Measure::known(&symbol, "").filter(|measure| !["bit/s", "B"].contains(&&*measure.si));
        let measure = known.unwrap_or_else(|| Measure::own(if symbol == "-" { "" } else { &symbol }));
        let factor = Some(signal.factor).filter(|factor| factor.is_normal()).unwrap_or(1.0);
        let labels = self.labels.get(&owner).copied().unwrap_or_default().iter();
        Some(Signal {
            name: long_name(self.attribute(owner, "SystemSignalLongSymbol"), &signal.name),
            about: self.comments.get(&owner).map(|comment| one_line(comment)).unwrap_or_default(),
            bits: Bits { width, encoding, is_big_endian },
            // A big-endian signal is placed by its top bit.
            place: if is_big_endian { start ^ 7 } else { start },
            scale: factor * measure.size,
            offset: Some(signal.offset * measure.size + measure.zero).filter(|offset| offset.is_finite())?,
            unit: measure.si,
            start: self.number(owner, "GenSigStartValue").unwrap_or(0.0),
            labels: labels
                .map(|label| (one_line(&label.description), label.id as f64))
                .filter(|label| !label.0.is_empty())
                .collect(),
            gate: None,
        })
    }
}
