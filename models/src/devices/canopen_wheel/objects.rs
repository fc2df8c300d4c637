//! Reading and writing the wheel's objects over SDO.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::f64::consts::TAU;
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::CanopenWheel;
use super::dictionary::{Entry, Kept, Object, STATES, Type};
use crate::protocols::canopen::sdo::{Abort, Objects, Server};
use crate::protocols::canopen::{NO_REMOTE_REQUESTS, PDO_INVALID, SDO_REPLY, SYNC_OR_EMERGENCY, frame};
use crate::schema::Value;
use crate::{Context, Link};

/// The longest value that is kept.
const MAX_VALUE_LEN: usize = 256;
const BUFFER_LEN: usize = MAX_VALUE_LEN + 7;
/// Above the flash of the card's microcontroller.
const MAX_PROGRAM_LEN: usize = 4 << 20;
const SYNC_PRODUCER: u32 = 1 << 30;
/// What `system.reset` may ask for: a soft, a hard or a factory reset.
const RESETS: RangeInclusive<u64> = 1..=3;

pub type Program = heapless::Vec<u8, MAX_VALUE_LEN>;

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Transfer(pub Server<heapless::Vec<u8, BUFFER_LEN>>);

impl Default for Transfer {
    fn default() -> Self {
        Self(Server::new(MAX_VALUE_LEN))
    }
}

/// Version 1 kept only what was left of a segmented upload.
pub fn migrate_upload(transfer: &mut Value) {
    let (Some(Value::List(multiplexer)), Some(Value::List(mut remaining)), Some(toggle)) =
        (transfer.remove("multiplexer"), transfer.remove("remaining"), transfer.remove("toggle"))
    else {
        return;
    };
    if let ([Value::Integer(low), Value::Integer(high), sub], false) =
        (&multiplexer[..], remaining.is_empty())
    {
        let phase = Value::Struct(Vec::from([("toggle".into(), toggle)]));
        transfer.insert("phase", Value::Variant("Upload".into(), Box::new(phase)));
        transfer.insert("index", Value::Integer(high << 8 | low));
        transfer.insert("sub", sub.clone());
        transfer.insert("length", Value::Integer(remaining.len() as i128));
        remaining.resize(BUFFER_LEN, Value::Integer(0));
        transfer.insert("buffer", Value::List(remaining));
    }
}

impl CanopenWheel {
    pub(super) fn serve(&mut self, cx: &mut Context, link: Link, request: [u8; 8]) {
        let Transfer(mut server) = core::mem::take(&mut self.state.sdo);
        let mut replies = heapless::Vec::<_, { BUFFER_LEN.div_ceil(7) }>::new();
        let mut access = Access { wheel: self, cx, reboots: false };
        server.serve(request, &mut access, &mut |reply| _ = replies.push(reply));
        let reboots = access.reboots;
        for reply in &replies {
            cx.reply(link, &frame(SDO_REPLY, self.node, reply));
        }
        if reboots {
            cx.reboot_after_replying();
        } else if server.is_busy() && !self.sdo_timeout.is_zero() {
            cx.after(self.sdo_timer, self.sdo_timeout);
        }
        self.state.sdo = Transfer(server);
    }

    pub(super) fn abort_stalled_transfer(&mut self, cx: &mut Context) {
        if self.state.sdo.0.is_busy() {
            cx.send(self.link, &frame(SDO_REPLY, self.node, &self.state.sdo.0.abort(Abort::Timeout)));
        }
    }

    /// The bits of an entry that is a number.
    pub(super) fn number(&self, cx: &Context, entry: &Entry) -> u64 {
        let (state, real) = (&self.state, |value: f64| (value as f32).to_bits());
        let temperature = |scale: f64| libm::round(cx.reported(self.temperature.signal) * scale);
        u64::from(match entry.object {
            Object::Kept(kept) => return state.kept[kept as usize],
            Object::Text(_) | Object::ProgramData | Object::Reset => 0,
            Object::Constant(value) => value,
            Object::NodeId(function) => u32::from(function) + u32::from(self.node),
            Object::ErrorRegister => (cx.reported(self.errors) != 0).into(),
            Object::ErrorCount => state.emergencies.history.len() as u32,
            Object::PastError => {
                state.emergencies.history.get(usize::from(entry.sub) - 1).copied().unwrap_or(0)
            }
            Object::SyncId => u32::from(SYNC_OR_EMERGENCY) ^ state.sync_id_change,
            Object::EmergencyId => self.emergency_id(),
            Object::EmergencyInhibit => state.emergencies.inhibit_time.into(),
            Object::HeartbeatTime => state.heartbeat_ms.into(),
            Object::PdoId(pdo) => state.pdos[pdo].cob_id,
            Object::PdoType(pdo) => state.pdos[pdo].transmission_type.into(),
            Object::PdoInhibit(pdo) => state.pdos[pdo].inhibit_time.into(),
            Object::PdoTimer(pdo) => state.pdos[pdo].event_timer_ms.into(),
            Object::PdoSyncStart(pdo) => state.pdos[pdo].sync_start.into(),
            Object::Uptime => (cx.now().0.saturating_sub(state.booted_at.0) / 1_000_000_000) as u32,
            Object::ProcessorTemperature => temperature(1.0) as i8 as u32,
            Object::State => STATES.get(cx.reported(self.mode) as usize).map_or(0, |state| state.0.into()),
            Object::Errors => cx.reported(self.errors),
            Object::Velocity => real(cx.reported(self.rotor.speed) / TAU),
            Object::MotorCurrent => real(cx.reported(self.rotor.current)),
            Object::BusVoltage => real(cx.reported(self.rotor.voltage)),
            Object::BusCurrent => real(cx.get(self.power_draw) / cx.get(self.rotor.voltage).max(0.1)),
            Object::Temperature => temperature(100.0) as i16 as u32,
            Object::RequestedState => state.requested_state.into(),
            Object::Setpoint => real(cx.reported(self.setpoint)),
        })
    }
}

/// The wheel during one SDO request.
struct Access<'a, 'c> {
    wheel: &'a mut CanopenWheel,
    cx: &'a mut Context<'c>,
    reboots: bool,
}

impl Access<'_, '_> {
    fn find(&self, index: u16, sub: u8) -> Result<Entry, Abort> {
        let entries = &self.wheel.entries;
        match entries.binary_search_by_key(&(index, sub), |entry| (entry.index, entry.sub)) {
            Ok(place) => Ok(entries[place]),
            Err(_) if entries.iter().any(|entry| entry.index == index) => Err(Abort::NoSubindex),
            Err(_) => Err(Abort::NoObject),
        }
    }

    fn store(&mut self, object: Object, value: u64) -> Result<(), Abort> {
        let (wheel, cx, word) = (&mut *self.wheel, &mut *self.cx, value as u32);
        match object {
            Object::Kept(Kept::RebootRequest) if value == 1 => self.reboots = true,
            Object::Kept(Kept::SyncOverflow) if value == 1 || value > 240 => return Err(Abort::OutOfRange),
            Object::Kept(kept) => {
                // Zero switches a service off, which it is. To the program's control it means stop.
                if value != 0 || kept == Kept::ProgramControl {
                    cx.report_unmodelled(kept.purpose(), None);
                }
                wheel.state.kept[kept as usize] = value;
            }
            Object::ErrorCount if value == 0 => wheel.state.emergencies.history.clear(),
            Object::SyncId => {
                wheel.state.sync_id_change = word ^ u32::from(SYNC_OR_EMERGENCY);
                if word & SYNC_PRODUCER != 0 {
                    cx.report_unmodelled(Kept::SyncPeriod.purpose(), None);
                }
                if wheel.state.sync_id_change & (SYNC_PRODUCER - 1) != 0 {
                    cx.report_unmodelled("SYNC on identifier", Some(word & (SYNC_PRODUCER - 1)));
                }
            }
            Object::EmergencyId => wheel.set_emergency_id(word)?,
            Object::EmergencyInhibit => wheel.state.emergencies.inhibit_time = value as u16,
            Object::HeartbeatTime => wheel.set_heartbeat(cx, value as u16),
            Object::PdoId(pdo) if word & !(PDO_INVALID | NO_REMOTE_REQUESTS) == wheel.pdo_id(pdo) => {
                wheel.state.pdos[pdo].cob_id = word
            }
            Object::PdoType(pdo) if matches!(value, 1..=240 | 254..) => {
                wheel.state.pdos[pdo].transmission_type = value as u8
            }
            Object::PdoInhibit(pdo) => {
                wheel.state.pdos[pdo].inhibit_time = value as u16;
                wheel.restart_event_timer(cx, pdo);
            }
            Object::PdoTimer(pdo) => {
                wheel.state.pdos[pdo].event_timer_ms = value as u16;
                wheel.restart_event_timer(cx, pdo);
            }
            Object::PdoSyncStart(pdo) if value <= 240 => {
                let pdo = &mut wheel.state.pdos[pdo];
                (pdo.sync_start, pdo.has_started) = (value as u8, false);
            }
            Object::Reset if value == 0 => {}
            Object::Reset if RESETS.contains(&value) => self.reboots = true,
            Object::Reset => cx.report_unmodelled("system reset of kind", Some(word)),
            Object::RequestedState => wheel.request(cx, value as u8)?,
            Object::Setpoint if f32::from_bits(word).is_finite() => {
                cx.set(wheel.setpoint, f32::from_bits(word).into())
            }
            _ => return Err(Abort::OutOfRange),
        }
        Ok(())
    }

    fn store_program(&mut self, program: Option<Program>) {
        self.cx.report_unmodelled(Kept::ProgramControl.purpose(), None);
        self.wheel.state.is_program_lost = program.is_none();
        self.wheel.state.program = program.unwrap_or_default();
    }
}

impl Objects for Access<'_, '_> {
    const TELLS_LONG_FROM_SHORT: bool = false;

    fn read(&self, index: u16, sub: u8, into: &mut [u8]) -> Result<usize, Abort> {
        let entry = self.find(index, sub)?;
        let number;
        let bytes = match entry.object {
            _ if !entry.is_readable() => return Err(Abort::WriteOnly),
            Object::Text(text) => text.as_bytes(),
            Object::ProgramData if self.wheel.state.is_program_lost => return Err(Abort::NoData),
            Object::ProgramData => &self.wheel.state.program,
            _ => {
                number = self.wheel.number(self.cx, &entry).to_le_bytes();
                &number[..entry.kind.length()]
            }
        };
        into.get_mut(..bytes.len()).ok_or(Abort::NoData)?.copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn writable_lengths(&self, index: u16, sub: u8) -> Result<RangeInclusive<usize>, Abort> {
        let entry = self.find(index, sub)?;
        match entry.kind {
            _ if !entry.is_writable() => Err(Abort::ReadOnly),
            Type::Domain => Ok(0..=MAX_PROGRAM_LEN),
            kind => Ok(kind.length()..=kind.length()),
        }
    }

    fn write(&mut self, index: u16, sub: u8, bytes: &[u8]) -> Result<(), Abort> {
        match self.find(index, sub)?.object {
            Object::ProgramData => self.store_program(Program::from_slice(bytes).ok()),
            object => {
                self.store(object, bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))?
            }
        }
        Ok(())
    }

    /// Only a program can be so long.
    fn write_unkept(&mut self, _: u16, _: u8) -> Result<(), Abort> {
        self.store_program(None);
        Ok(())
    }
}
