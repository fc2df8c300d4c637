//! Builds one unit from a dictionary: its keys, its signals and the room for its values.

use std::sync::Arc;
use std::time::Duration;

use crc::{CRC_32_ISO_HDLC, Crc};
use flatbridge_models::protocols::canopen::Canopen;
use flatbridge_models::protocols::canopen::nmt::NETWORK_STATES;
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Encoding, Params, Setup, Signal, SignalSpec};

use super::decoder::Decoder;
use super::dictionary::{Dictionary, Entry, Literal, MAX_VALUE_LEN, NMT_STARTUP};
use super::literal;
use super::node::{Node, State, starts_itself};
use super::store::{Plan, Slot};
use crate::device::scanner::ParseError;

/// For all of a unit's strings and domains, since a checkpoint copies them within one tick.
const MAX_ROOM: usize = 1 << 20;

pub fn build(dictionary: &Arc<Dictionary>, setup: &mut Setup) -> Node {
    let mut node = 0;
    let link = setup.link("port", &[BusKind::Can], |params, _| {
        node = node_id(dictionary, params);
        (Arc::new(Canopen(Decoder::new(dictionary.clone(), node))), Some(node.into()))
    });
    setup.electrical("0 s", "0 s", "0 W");
    setup.steps_every(Duration::from_secs(1));
    let network = setup.choice("network", &NETWORK_STATES.map(|state| state.0), "Its NMT state");
    let names = dictionary.entries.iter().filter(|entry| entry.is_signal()).map(|entry| entry.name.as_str());
    setup.reports(&names.chain(["network"]).collect::<Vec<_>>());

    let startup = dictionary.find(NMT_STARTUP, 0).ok().map(|id| dictionary[id].default.number.raw);
    let params = &mut *setup.params;
    let autostart = params.flag("autostart", starts_itself(startup), "Whether it boots into operational");
    let autostart = params.has("autostart").then_some(autostart);
    let sdo_timeout =
        params.duration("sdo_timeout", "1 s", "A transfer that rests so long is aborted; 0 is never");
    let plan = Plan { dictionary: dictionary.clone(), node, slots: declare_slots(dictionary, node, setup) };
    setup.keeps_by_position(vec![fingerprint(&plan)]);
    let [heartbeat_timer, pdo_timer, sdo_timer] = [(); 3].map(|()| setup.timer());
    let state = State::new(&plan);
    Node { plan, link, autostart, sdo_timeout, network, heartbeat_timer, pdo_timer, sdo_timer, state }
}

fn node_id(dictionary: &Dictionary, params: &mut Params) -> u8 {
    let default = dictionary.node.map(|node| node.to_string()).unwrap_or_default();
    let node = params.optional_integer("address", &default, 1..=127, "Node id").unwrap_or_else(|| {
        params.reject(
            "address",
            "`address` is missing, and the file has no NodeID",
            "add `address = 1`, up to 127",
        );
        1
    });
    node as u8
}

fn declare_slots(dictionary: &Dictionary, node: u8, setup: &mut Setup) -> Vec<Slot> {
    let doc = "Bytes that a writable string or domain holds";
    let max_length = setup.params.integer("max_length", "1024", 1..=MAX_VALUE_LEN as u64, doc) as usize;
    let (mut slots, mut used) = (Vec::new(), 0);
    for (entry, initial) in dictionary.entries.iter().zip(initial_values(dictionary, setup.params)) {
        let Literal { number, bytes } = initial.unwrap_or_else(|| entry.default.clone());
        let can_grow = entry.is_writable && entry.data_type.bits().is_none();
        let mut length = bytes.len().max(if can_grow { max_length } else { 0 });
        if used + length > MAX_ROOM {
            let cause = "the node's strings and domains need more than 1 MiB";
            setup.params.reject("max_length", cause, format!("give a `max_length` below {max_length}"));
            length = 0;
        }
        let (signal, room) = (declare_signal(entry, setup), used..used + length);
        slots.push(Slot { signal, room, initial_number: entry.resolve(number, node), initial_bytes: bytes });
        used += length;
    }
    slots
}

/// For each entry, what the bench file gives in place of its default.
fn initial_values(dictionary: &Dictionary, params: &mut Params) -> Vec<Option<Literal>> {
    let (entries, mut values) = (&dictionary.entries, vec![None; dictionary.entries.len()]);
    for line in params.texts("initial", "Lines of `NAME = VALUE`, in place of the file's defaults") {
        let Some((name, text)) = line.split_once('=').map(|(name, text)| (name.trim(), text.trim())) else {
            let fix = "write a list, like initial = [\"NAME = VALUE\"]";
            params.reject("initial", format!("`{line}` is not `NAME = VALUE`"), fix);
            break;
        };
        let found =
            entries.iter().position(|entry| !name.is_empty() && entry.name.eq_ignore_ascii_case(name));
        let (cause, fix) = match found.map(|place| (place, literal::parse(text, entries[place].data_type))) {
            Some((place, _)) if values[place].is_some() => {
                (format!("`{name}` is here twice"), "remove one".into())
            }
            Some((place, Ok(value))) => {
                values[place] = Some(value);
                continue;
            }
            Some((_, Err(ParseError { cause, fix }))) => (format!("for `{name}`: {cause}"), fix),
            None => {
                let known = entries.iter().map(|entry| entry.name.as_str()).filter(|name| !name.is_empty());
                (format!("the file has no entry `{name}`"), advice(name, known))
            }
        };
        params.reject("initial", cause, fix);
        break;
    }
    values
}

/// A signal may take any value that its type holds, so that a test can exceed the file's limits.
fn declare_signal(entry: &Entry, setup: &mut Setup) -> Option<Signal> {
    let Entry { index, sub, name, about, data_type, .. } = entry;
    let bits = data_type.bits().filter(|_| entry.is_signal())?;
    let doc = format!("{index:04X}sub{sub:X}, {}{about}", data_type.name());
    let signal = setup.declare(SignalSpec::new(name, data_type.signal_kind(), "", &doc));
    let [low, high] = match (bits.encoding, bits.width) {
        (Encoding::Float, 32) => [f32::MIN, f32::MAX].map(f64::from),
        (Encoding::Float, _) => [f64::MIN, f64::MAX],
        _ => literal::range(*data_type, bits).map(|end| end as f64),
    };
    setup.settable(signal, low..=high);
    Some(signal)
}

/// Stands for the list of entries, which is too long to show when a checkpoint has another.
fn fingerprint(plan: &Plan) -> String {
    let crc = Crc::<u32>::new(&CRC_32_ISO_HDLC);
    let mut digest = crc.digest();
    for (Entry { index, sub, data_type, .. }, slot) in plan.dictionary.entries.iter().zip(&plan.slots) {
        digest.update(format!("{index} {sub} {} {};", data_type.name(), slot.room.len()).as_bytes());
    }
    format!(
        "{} CANopen entries whose types and lengths have the CRC {:08X}",
        plan.slots.len(),
        digest.finalize()
    )
}
