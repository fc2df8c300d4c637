//! `dump`: a port's traffic, decoded.

use std::collections::HashMap;

use flatbridge_engine::{Layout, PortId, UnitId};
use flatbridge_files::text::{candump_form, hex, number};
use flatbridge_models::suggest::advice;
use flatbridge_models::{CanFrame, Direction, Field, Fields, Value as FieldValue};
use flatbridge_runtime::realtime::link::{Content, Traffic};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use tokio::sync::broadcast::error::RecvError;

use super::command::Limit;
use super::{Link, Report, Results, ShellError};

/// One line of `dump`.
#[derive(Serialize)]
pub struct TrafficEntry<'a> {
    time: f64,
    port: &'a str,
    #[serde(serialize_with = "direction_name")]
    direction: Direction,
    #[serde(flatten)]
    payload: Payload<'a>,
}

fn direction_name<S: Serializer>(direction: &Direction, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if *direction == Direction::ToUnit { "in" } else { "out" })
}

/// `bytes` is in hexadecimal.
#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Bytes {
        bytes: String,
    },
    Can {
        id: u32,
        bytes: String,
        #[serde(skip)]
        frame: &'a CanFrame,
    },
    Damaged {
        damage: &'static str,
        bytes: String,
    },
    Decoded {
        unit: Option<&'a str>,
        fields: Map<String, Value>,
        bytes: String,
        /// The fields again, as text.
        #[serde(skip)]
        words: Vec<String>,
    },
}

impl Report for TrafficEntry<'_> {
    fn text(&self) -> String {
        format!("{:12.6} {}", self.time, self.body())
    }
}

impl TrafficEntry<'_> {
    /// Its line among those of other ports.
    pub fn text_with_port(&self) -> String {
        format!("{:12.6} {} {}", self.time, self.port, self.body())
    }

    fn body(&self) -> String {
        let payload = match &self.payload {
            // On I2C it is an address, or a read that nobody answered.
            Payload::Bytes { bytes } if bytes.is_empty() => "(no bytes)".into(),
            Payload::Bytes { bytes } => bytes.clone(),
            Payload::Can { frame, .. } => candump_form(frame),
            Payload::Damaged { damage, bytes } => format!("! {damage}  [{bytes}]"),
            Payload::Decoded { unit, words, bytes, .. } => {
                format!("{}  {}  [{bytes}]", unit.unwrap_or("(nobody)"), words.join(" "))
            }
        };
        let arrow = if self.direction == Direction::ToUnit { '>' } else { '<' };
        format!("{arrow} {payload}")
    }
}

#[derive(Serialize)]
struct Gap {
    missed: u64,
}

impl Report for Gap {
    fn text(&self) -> String {
        format!("... up to {} missed: this terminal is slower than the bus", self.missed)
    }
}

pub async fn dump(
    layout: &Layout,
    link: &Link,
    source: &str,
    raw: bool,
    limit: Limit,
    results: &Results,
) -> Result<(), ShellError> {
    let (port, unit) = find_source(layout, source)?;
    let mut monitor = link.monitor(port, raw);
    let is_wanted = |traffic: &Traffic| match &traffic.content {
        _ if traffic.port != port => false,
        Content::Frame { endpoint, .. } => {
            !raw && unit.is_none_or(|unit| endpoint.is_some_and(|endpoint| endpoint.unit == unit))
        }
        Content::Bytes { is_foreign, .. } | Content::Can { is_foreign, .. } => {
            if raw {
                !is_foreign
            } else {
                *is_foreign && unit.is_none()
            }
        }
    };
    let stream = async {
        let (mut left, mut decoder) = (limit.count, Decoder::default());
        while left > 0 {
            let reply = match monitor.feed.recv().await {
                Ok(traffic) if is_wanted(&traffic) => {
                    left -= 1;
                    decoder.describe(layout, &traffic).reply()
                }
                Ok(_) => continue,
                Err(RecvError::Lagged(missed)) => Gap { missed }.reply(),
                Err(RecvError::Closed) => break,
            };
            results.send(Ok(reply)).await.ok();
        }
        Ok(())
    };
    limit.bound(stream).await
}

/// Keeps each unit's latest request, since some protocols need it to decode a reply.
#[derive(Default)]
pub struct Decoder(HashMap<UnitId, Vec<u8>>);

impl Decoder {
    /// Returns the request that goes with `traffic`.
    pub fn note(&mut self, traffic: &Traffic) -> &[u8] {
        let Content::Frame { endpoint: Some(endpoint), bytes, .. } = &traffic.content else { return &[] };
        let request = self.0.entry(endpoint.unit).or_default();
        if traffic.direction == Direction::ToUnit && !bytes.is_empty() {
            *request = bytes.to_vec();
        }
        request
    }

    pub fn describe<'a>(&mut self, layout: &'a Layout, traffic: &'a Traffic) -> TrafficEntry<'a> {
        describe(layout, traffic, self.note(traffic))
    }
}

pub fn find_source(layout: &Layout, name: &str) -> Result<(PortId, Option<UnitId>), ShellError> {
    let of_unit =
        || layout.find_unit(name).and_then(|unit| Some((layout.units[unit].links.first()?.port, Some(unit))));
    layout.find_port(name).map(|port| (port, None)).or_else(of_unit).ok_or_else(|| {
        ShellError::failed(format!(
            "there is no port `{name}`; {}",
            advice(name, layout.ports.iter().map(|port| port.name.as_str()))
        ))
    })
}

/// `request` is the latest request to the same unit, or empty. Some protocols need it to decode a reply.
pub fn describe<'a>(layout: &'a Layout, traffic: &'a Traffic, request: &[u8]) -> TrafficEntry<'a> {
    let port = &layout.ports[traffic.port];
    let payload = match &traffic.content {
        Content::Bytes { bytes, .. } => Payload::Bytes { bytes: hex(bytes) },
        Content::Can { frame, .. } => Payload::Can { id: frame.id, bytes: hex(&frame.data), frame },
        Content::Frame { bytes, damage: Some(damage), .. } => {
            Payload::Damaged { damage: damage.describe(), bytes: hex(bytes) }
        }
        Content::Frame { channel, endpoint, bytes, damage: None } => {
            let unit = endpoint.map(|endpoint| layout.units[endpoint.unit].name.as_str());
            let protocol = endpoint
                .map_or(&port.channels[*channel].protocol, |endpoint| &layout.link(endpoint).protocol);
            let (words, fields) = decode(|fields| match traffic.direction {
                Direction::ToUnit => protocol.decode(bytes, Direction::ToUnit, fields),
                Direction::FromUnit => protocol.decode_reply(request, bytes, fields),
            });
            Payload::Decoded { unit, fields, bytes: hex(bytes), words }
        }
    };
    TrafficEntry { time: traffic.time.seconds(), port: &port.name, direction: traffic.direction, payload }
}

fn decode(list: impl FnOnce(&mut Fields)) -> (Vec<String>, Map<String, Value>) {
    let (mut words, mut fields) = (Vec::new(), Map::new());
    let mut add = |Field { name, value, .. }: Field| {
        let (text, json): (String, Value) = match value {
            FieldValue::Real(real, unit) => (number(real) + &unit.replace(' ', ""), real.into()),
            FieldValue::Integer(integer) => (integer.to_string(), integer.into()),
            FieldValue::Code(code) => (format!("{code:#04X}"), code.into()),
            FieldValue::Flag(flag) => (u8::from(flag).to_string(), flag.into()),
            FieldValue::Word(word) => (word.into(), word.into()),
            FieldValue::Text(bytes) => {
                (format!("\"{}\"", bytes.escape_ascii()), String::from_utf8_lossy(bytes).into())
            }
            FieldValue::Bytes(bytes) => (hex(bytes).replace(' ', ""), hex(bytes).into()),
            _ => return,
        };
        words.push(if name == "command" { text } else { format!("{name}={text}") });
        fields.insert(name.into(), json);
    };
    list(&mut Fields(&mut add));
    (words, fields)
}
