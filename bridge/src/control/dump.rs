//! `dump`: a port's traffic, decoded.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use flatbridge_engine::{Layout, PortId, UnitId};
use flatbridge_files::text::{candump_form, hex, number};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Direction, Field, Fields, Value as FieldValue};
use flatbridge_runtime::realtime::link::{Content, Traffic};
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::command::Limit;
use super::{Handle, Reply, Results, ShellError};

/// Asks the real-time thread for copies of traffic, for as long as it lives.
struct Tap<'a>(&'a AtomicU32);

impl<'a> Tap<'a> {
    fn new(watchers: &'a AtomicU32) -> Self {
        watchers.fetch_add(1, Ordering::Relaxed);
        Self(watchers)
    }
}

impl Drop for Tap<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub async fn dump(
    bench: &Handle,
    source: &str,
    raw: bool,
    limit: Limit,
    results: &Results,
) -> Result<(), ShellError> {
    let (port, unit) = find_source(&bench.layout, source)?;
    let mut feed = bench.traffic();
    let taps = &bench.shared.taps[port.0];
    let _tap = Tap::new(if raw { &taps.raw } else { &taps.decoded });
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
        let (mut left, mut requests) = (limit.count, HashMap::new());
        while left > 0 {
            let reply = match feed.recv().await {
                Ok(traffic) if is_wanted(&traffic) => {
                    left -= 1;
                    let unit = match &traffic.content {
                        Content::Frame { endpoint: Some(endpoint), bytes, .. } => {
                            if traffic.direction == Direction::ToUnit && !bytes.is_empty() {
                                requests.insert(endpoint.unit, bytes.to_vec());
                            }
                            Some(endpoint.unit)
                        }
                        _ => None,
                    };
                    let request = unit.and_then(|unit| requests.get(&unit));
                    describe(&bench.layout, &traffic, request.map_or(&[], Vec::as_slice))
                }
                Ok(_) => continue,
                Err(RecvError::Lagged(missed)) => Reply::new(
                    format!("... up to {missed} missed: this terminal is slower than the bus"),
                    json!({"missed": missed}),
                ),
                Err(RecvError::Closed) => break,
            };
            results.send(Ok(reply)).await.ok();
        }
        Ok(())
    };
    limit.bound(stream).await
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

/// `request` is the latest to the same unit, if that is known.
pub fn describe(layout: &Layout, traffic: &Traffic, request: &[u8]) -> Reply {
    let port = &layout.ports[traffic.port];
    let (arrow, direction) = if traffic.direction == Direction::ToUnit { ('>', "in") } else { ('<', "out") };
    let mut data = json!({"time": traffic.time.seconds(), "port": port.name, "direction": direction});
    let text = match &traffic.content {
        Content::Bytes { bytes, .. } => {
            data["bytes"] = hex(bytes).into();
            hex(bytes)
        }
        Content::Can { frame, .. } => {
            (data["id"], data["bytes"]) = (frame.id.into(), hex(&frame.data).into());
            candump_form(frame)
        }
        Content::Frame { bytes, damage: Some(damage), .. } => {
            (data["damage"], data["bytes"]) = (damage.describe().into(), hex(bytes).into());
            format!("! {}  [{}]", damage.describe(), hex(bytes))
        }
        Content::Frame { channel, endpoint, bytes, damage: None } => {
            let unit = endpoint.map(|endpoint| layout.units[endpoint.unit].name.as_str());
            let protocol = endpoint
                .map_or(&port.channels[*channel].protocol, |endpoint| &layout.link(endpoint).protocol);
            let (words, fields) = decode(|fields| match traffic.direction {
                Direction::ToUnit => protocol.decode(bytes, Direction::ToUnit, fields),
                Direction::FromUnit => protocol.decode_reply(request, bytes, fields),
            });
            (data["unit"], data["fields"], data["bytes"]) = (unit.into(), fields.into(), hex(bytes).into());
            format!("{}  {}  [{}]", unit.unwrap_or("(nobody)"), words.join(" "), hex(bytes))
        }
    };
    Reply::new(format!("{:12.6} {arrow} {text}", traffic.time.seconds()), data)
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
