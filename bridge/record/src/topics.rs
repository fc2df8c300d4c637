//! The topics of a recording, and their JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flatbridge_engine::{Drive, Layout, PortId};
use flatbridge_files::text::{hex, parse_hex};
use flatbridge_models::{CanFrame, Direction, SignalId, SignalKind, SignalSpec, Wire};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::mcap::Channel;

pub const TAPE: &str = "/tape";
pub const EVENTS: &str = "/events";
pub const COMMANDS: &str = "/commands";
pub const TIMING: &str = "/timing";
pub const TRAFFIC: &str = "/traffic/";
pub const SIGNALS: &str = "/signals/";
pub const REPORTED: &str = "/reported/";

/// The channels that every recording has come first, in this order. Then come the ports', and two for each unit.
const FIXED: [&str; 4] = [TAPE, EVENTS, COMMANDS, TIMING];

#[derive(Serialize, Deserialize)]
struct TapeMessage<'a> {
    entries: &'a str,
}

pub fn pack_tape(entries: &[u8]) -> (usize, Vec<u8>) {
    (0, to_json(&TapeMessage { entries: &BASE64_STANDARD.encode(entries) }))
}

pub fn unpack_tape(json: &[u8]) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(serde_json::from_slice::<TapeMessage>(json).ok()?.entries).ok()
}

pub fn to_json(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap_or_default()
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// Bytes, a CAN frame, or a line's level.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficRecord {
    /// `in` is towards the unit.
    pub direction: String,
    /// Of a CAN frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    /// On I2C.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<u8>,
    #[serde(skip_serializing_if = "is_false")]
    pub released: bool,
    #[serde(skip_serializing_if = "is_false")]
    extended: bool,
    #[serde(skip_serializing_if = "is_false")]
    remote: bool,
    #[serde(skip_serializing_if = "is_false")]
    fd: bool,
    #[serde(skip_serializing_if = "is_false")]
    brs: bool,
}

impl TrafficRecord {
    fn going(direction: Direction) -> Self {
        Self {
            direction: if direction == Direction::ToUnit { "in" } else { "out" }.into(),
            ..Self::default()
        }
    }

    pub fn of_wire(direction: Direction, wire: Wire, address: Option<u32>) -> Self {
        match wire {
            Wire::Bytes(bytes) => Self { bytes: Some(hex(bytes)), address, ..Self::going(direction) },
            Wire::Can(&CanFrame { id, extended, remote, fd, fast_data: brs, ref data }) => Self {
                id: Some(id),
                bytes: Some(hex(data)),
                extended,
                remote,
                fd,
                brs,
                ..Self::going(direction)
            },
        }
    }

    pub fn of_line(direction: Direction, drive: Drive) -> Self {
        Self {
            level: Some((drive == Drive::Active).into()),
            released: drive == Drive::Released,
            ..Self::going(direction)
        }
    }

    pub fn data(&self) -> Vec<u8> {
        self.bytes.as_deref().and_then(parse_hex).unwrap_or_default()
    }

    pub fn can_frame(&self) -> Option<CanFrame> {
        let Self { extended, remote, fd, brs: fast_data, .. } = *self;
        Some(CanFrame {
            id: self.id?,
            extended,
            remote,
            fd,
            fast_data,
            data: self.data()[..].try_into().ok()?,
        })
    }
}

/// One recorded signal.
struct Column {
    /// Its place in a sample.
    place: usize,
    /// Its name within its unit, in quotes and with the colon.
    key: String,
    kind: SignalKind,
    /// Whether the flight computer can be told it.
    is_reported: bool,
}

pub struct Topics {
    pub channels: Arc<[Channel]>,
    first_of_units: usize,
    units: Vec<Vec<Column>>,
}

fn channel(topic: String, schema_name: &str, properties: Value) -> Channel {
    let schema = json!({"type": "object", "properties": properties}).to_string();
    Channel { topic, schema_name: format!("flatbridge.{schema_name}"), schema }
}

fn typed(fields: &[(&str, &[&str])]) -> Value {
    let properties =
        fields.iter().flat_map(|(kind, names)| names.iter().map(move |&name| (name, json!({"type": kind}))));
    properties.collect()
}

fn property(spec: &SignalSpec) -> Value {
    let kind = match spec.kind {
        SignalKind::Bool => "boolean",
        SignalKind::Choice(_) => "string",
        _ => "number",
    };
    let unit = if spec.unit.is_empty() { String::new() } else { format!(" [{}]", spec.unit) };
    json!({"type": kind, "description": spec.doc.clone() + &unit})
}

impl Topics {
    pub fn new(layout: &Layout, signals: &[SignalId]) -> Self {
        let figures = ["overruns", "lateness_p99", "lateness_max", "reply_p99", "reply_max"];
        let schemas = [
            ("Tape", json!({"entries": {"type": "string", "contentEncoding": "base64"}})),
            ("Event", typed(&[("string", &["kind", "text"])])),
            ("Command", typed(&[("string", &["command", "text"]), ("boolean", &["ok"])])),
            ("Timing", typed(&[("string", &["verdict", "text"]), ("number", &figures)])),
        ];
        let mut channels: Vec<_> = FIXED
            .into_iter()
            .zip(schemas)
            .map(|(topic, (name, fields))| channel(topic.into(), name, fields))
            .collect();
        let traffic = typed(&[
            ("string", &["direction", "bytes"]),
            ("integer", &["id", "address", "level"]),
            ("boolean", &["released", "extended", "remote", "fd", "brs"]),
        ]);
        channels.extend(
            layout
                .ports
                .iter()
                .map(|port| channel(format!("{TRAFFIC}{}", port.name), "Traffic", traffic.clone())),
        );

        let mut by_unit: BTreeMap<&str, (Vec<Column>, Map<String, Value>)> = BTreeMap::new();
        for (place, &id) in signals.iter().enumerate() {
            let (spec, is_reported) = (&layout.signals[id.0], layout.is_reported(id));
            let (unit, key) = spec.name.split_once('.').unwrap_or_default();
            let (columns, properties) = by_unit.entry(unit).or_default();
            columns.push(Column {
                place,
                key: format!("{}:", json!(key)),
                kind: spec.kind.clone(),
                is_reported,
            });
            properties.insert(key.into(), property(spec));
        }
        let (first_of_units, mut units) = (channels.len(), Vec::new());
        for (unit, (columns, properties)) in by_unit {
            let name = format!("signals.{unit}");
            channels.extend(
                [SIGNALS, REPORTED]
                    .map(|root| channel(format!("{root}{unit}"), &name, properties.clone().into())),
            );
            units.push(columns);
        }
        Self { channels: channels.into(), first_of_units, units }
    }

    pub fn of_port(port: PortId) -> usize {
        FIXED.len() + port.0
    }

    /// Gives each unit's true values, and any reported ones that differ from them, with their channel.
    pub fn render(&self, sample: &[f64], mut take: impl FnMut(usize, &[u8])) {
        let (pairs, mut json) = (sample.as_chunks::<2>().0, Vec::new());
        for (unit, columns) in self.units.iter().enumerate() {
            for side in 0..2 {
                json.clear();
                for column in columns {
                    let pair = pairs[column.place];
                    if pair[side].is_finite() && (side == 0 || (column.is_reported && pair[0] != pair[1])) {
                        json.push(if json.is_empty() { b'{' } else { b',' });
                        column.write(pair[side], &mut json);
                    }
                }
                if !json.is_empty() {
                    json.push(b'}');
                    take(self.first_of_units + 2 * unit + side, &json);
                }
            }
        }
    }
}

impl Column {
    fn write(&self, value: f64, json: &mut Vec<u8>) {
        json.extend(self.key.as_bytes());
        let written = match &self.kind {
            SignalKind::Bool => serde_json::to_writer(json, &(value != 0.0)),
            SignalKind::Integer if value.fract() == 0.0 => serde_json::to_writer(json, &(value as i64)),
            SignalKind::Choice(words) => {
                serde_json::to_writer(json, words.get(value as usize).map_or("", String::as_str))
            }
            _ => serde_json::to_writer(json, &value),
        };
        written.ok();
    }
}

/// The signals in a message under [`SIGNALS`] or [`REPORTED`], by their full names.
pub fn read_signals(unit: &str, json: &[u8]) -> impl Iterator<Item = (String, Value)> {
    let values: Map<String, Value> = serde_json::from_slice(json).unwrap_or_default();
    values.into_iter().map(move |(key, value)| (format!("{unit}.{key}"), value))
}
