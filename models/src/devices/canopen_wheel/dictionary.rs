//! The wheel's object dictionary, which the SDO server, the PDOs, the decoder and the EDS all go by.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::f64::consts::TAU;

use crate::protocols::canopen::{Product, TPDOS};
use crate::quantity::{ANGULAR_RATE, CURRENT, RATIO, TEMPERATURE, VOLTAGE};
use crate::{Direction, Fields, Number, Stored, Value, Vocabulary};

pub const NAME: &str = "flatbridge reaction wheel";
pub const DEFAULT_HEARTBEAT_MS: u16 = 1000;
pub const DEFAULT_EVENT_MS: u16 = 5000;
pub const ON_EVENT: u8 = 254;
/// The codes of the controller's states, and their names.
pub const STATES: [(u8, &str); 4] = [(1, "idle"), (3, "error"), (4, "torque"), (5, "velocity")];

/// The data types, with CANopen's codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    I16 = 3,
    U8 = 5,
    U16 = 6,
    U32 = 7,
    F32 = 8,
    Text = 9,
}

impl Type {
    pub fn length(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 | Self::F32 => 4,
            Self::Text => NAME.len(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Constant(u32),
    Name,
    ErrorRegister,
    HeartbeatTime,
    PdoId(usize),
    PdoType(usize),
    PdoTimer(usize),
    State,
    Errors,
    Velocity,
    MotorCurrent,
    BusVoltage,
    BusCurrent,
    Temperature,
    RequestedState,
    Setpoint,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub index: u16,
    pub sub: u8,
    name: &'static str,
    pub kind: Type,
    pub object: Object,
}

impl Entry {
    pub fn is_writable(&self) -> bool {
        use Object::*;
        matches!(self.object, HeartbeatTime | PdoId(_) | PdoType(_) | PdoTimer(_) | RequestedState | Setpoint)
    }
}

const fn entry(index: u16, sub: u8, name: &'static str, kind: Type, object: Object) -> Entry {
    Entry { index, sub, name, kind, object }
}

/// TPDO n carries all of record 4000 + n.
const APPLICATION: [Entry; 12] = [
    entry(0x4000, 1, "current_state", Type::U8, Object::State),
    entry(0x4000, 2, "procedure_result", Type::U8, Object::Constant(0)),
    entry(0x4000, 3, "errors", Type::U32, Object::Errors),
    entry(0x4001, 1, "velocity", Type::F32, Object::Velocity),
    entry(0x4001, 2, "current", Type::F32, Object::MotorCurrent),
    entry(0x4002, 1, "voltage", Type::F32, Object::BusVoltage),
    entry(0x4002, 2, "current", Type::F32, Object::BusCurrent),
    entry(0x4003, 1, "sensor_1", Type::I16, Object::Temperature),
    entry(0x4003, 2, "sensor_2", Type::I16, Object::Temperature),
    entry(0x4003, 3, "sensor_3", Type::I16, Object::Temperature),
    entry(0x4004, 1, "state", Type::U8, Object::RequestedState),
    entry(0x4005, 1, "setpoint", Type::F32, Object::Setpoint),
];
const RECORD_NAMES: [&str; 6] = ["ctrl_stat", "motor", "bus", "temperature", "requested", "signals"];

pub fn mapped(pdo: usize) -> impl Iterator<Item = Entry> {
    APPLICATION.into_iter().filter(move |entry| usize::from(entry.index) == 0x4000 + pdo)
}

/// Every entry, in order, with each record's count at subindex 0.
pub fn entries() -> Vec<Entry> {
    let mut all = Vec::from([
        entry(0x1000, 0, "device_type", Type::U32, Object::Constant(0)),
        entry(0x1001, 0, "error_register", Type::U8, Object::ErrorRegister),
        entry(0x1008, 0, "device_name", Type::Text, Object::Name),
        entry(0x1017, 0, "producer_heartbeat_time", Type::U16, Object::HeartbeatTime),
        entry(0x1018, 1, "vendor_id", Type::U32, Object::Constant(0)),
    ]);
    for pdo in 0..TPDOS.len() {
        let (communication, mapping) = (0x1800 + pdo as u16, 0x1A00 + pdo as u16);
        all.push(entry(communication, 1, "cob_id", Type::U32, Object::PdoId(pdo)));
        all.push(entry(communication, 2, "transmission_type", Type::U8, Object::PdoType(pdo)));
        all.push(entry(communication, 5, "event_timer", Type::U16, Object::PdoTimer(pdo)));
        all.extend(mapped(pdo).map(|source| {
            let place = u32::from(source.index) << 16
                | u32::from(source.sub) << 8
                | (8 * source.kind.length() as u32);
            entry(mapping, source.sub, source.name, Type::U32, Object::Constant(place))
        }));
    }
    all.extend(APPLICATION);
    all.sort_by_key(|entry| (entry.index, entry.sub));
    let lasts = all.chunk_by(|a, b| a.index == b.index).map(|record| record[record.len() - 1]);
    let count =
        |last: Entry| entry(last.index, 0, "highest_subindex", Type::U8, Object::Constant(last.sub.into()));
    let counts: Vec<Entry> = lasts.filter(|last| last.sub > 0).map(count).collect();
    all.extend(counts);
    all.sort_by_key(|entry| (entry.index, entry.sub));
    all
}

/// The electronic data sheet, as CiA 306 lays it out.
pub fn eds(entries: &[Entry]) -> String {
    let mut text = format!(
        "[FileInfo]\nFileName=canopen-wheel.eds\nFileVersion=1\nFileRevision=0\nEDSVersion=4.0\n\n\
         [DeviceInfo]\nVendorName=flatbridge\nVendorNumber=0\nProductName={NAME}\nBaudRate_1000=1\n\
         SimpleBootUpMaster=0\nSimpleBootUpSlave=1\nGranularity=0\nNrOfRXPDO=0\nNrOfTXPDO=4\nLSS_Supported=0\n"
    );
    let list_of = |index: u16| match index {
        0x1000 | 0x1001 | 0x1018 => "MandatoryObjects",
        ..0x2000 => "OptionalObjects",
        _ => "ManufacturerObjects",
    };
    for list in [0x1000, 0x1008, 0x4000].map(list_of) {
        let records =
            || entries.chunk_by(|a, b| a.index == b.index).filter(|record| list_of(record[0].index) == list);
        text += &format!("\n[{list}]\nSupportedObjects={}\n", records().count());
        text.extend(
            (1..).zip(records()).map(|(number, record)| format!("{number}=0x{:04X}\n", record[0].index)),
        );
        text.extend(records().map(describe_record));
    }
    text
}

fn describe_record(record: &[Entry]) -> String {
    let index = record[0].index;
    let name = match index {
        _ if record.len() == 1 => return describe(&format!("{index:04X}"), &record[0]),
        0x1800..0x1A00 => format!("tpdo_{}_communication", index - 0x17FF),
        0x1A00..0x1C00 => format!("tpdo_{}_mapping", index - 0x19FF),
        0x4000.. => RECORD_NAMES[usize::from(index - 0x4000)].into(),
        _ => "identity".into(),
    };
    let head = format!("\n[{index:04X}]\nParameterName={name}\nObjectType=0x9\nSubNumber={}\n", record.len());
    record.iter().fold(head, |text, entry| text + &describe(&format!("{index:04X}sub{:X}", entry.sub), entry))
}

fn describe(section: &str, entry: &Entry) -> String {
    let default = match entry.object {
        Object::Constant(value) => format!("{value:#X}"),
        Object::Name => NAME.into(),
        Object::HeartbeatTime => format!("{DEFAULT_HEARTBEAT_MS}"),
        Object::PdoId(pdo) => format!("$NODEID+{:#X}", TPDOS[pdo]),
        Object::PdoType(_) => format!("{ON_EVENT}"),
        Object::PdoTimer(_) => format!("{DEFAULT_EVENT_MS}"),
        _ => "0".into(),
    };
    format!(
        "\n[{section}]\nParameterName={}\nObjectType=0x7\nDataType={:#06X}\nAccessType={}\nDefaultValue={default}\nPDOMapping={}\n",
        entry.name,
        entry.kind as u8,
        if entry.is_writable() { "rw" } else { "ro" },
        u8::from((0x4000..0x4004).contains(&entry.index) && entry.sub > 0),
    )
}

pub struct Decoder;

impl Product for Decoder {
    fn declare(&self, _: Direction, known: &mut Vocabulary) {
        let states = STATES.map(|state| state.1);
        known.words("mode", states).words("request", states).integers(&["errors"]);
        known.reals(&["speed"], ANGULAR_RATE).reals(&["current", "bus_current"], CURRENT);
        known.reals(&["voltage"], VOLTAGE).reals(&["temperature"], TEMPERATURE).reals(&["setpoint"], RATIO);
    }

    fn decode_object(&self, index: u16, sub: u8, bytes: &[u8], fields: &mut Fields) -> bool {
        let Some(entry) = APPLICATION.iter().find(|entry| (entry.index, entry.sub) == (index, sub)) else {
            return false;
        };
        let real = |scale| Stored::new(bytes, Number::F32Le, scale);
        // A real wheel has a second error state.
        let code = bytes.first().map(|&code| if code == 2 { 3 } else { code });
        let state = STATES.iter().find(|state| code == Some(state.0)).map(|state| Value::Word(state.1));
        match (entry.object, state) {
            (Object::State, Some(state)) => fields.add("mode", state),
            (Object::RequestedState, Some(state)) => fields.add("request", state),
            (Object::Errors, _) => {
                if let Some(&bits) = bytes.first_chunk() {
                    fields.add("errors", Value::Integer(u32::from_le_bytes(bits)));
                }
            }
            (Object::Velocity, _) => fields.stored("speed", real(TAU), ANGULAR_RATE),
            (Object::MotorCurrent, _) => fields.stored("current", real(1.0), CURRENT),
            (Object::BusVoltage, _) => fields.stored("voltage", real(1.0), VOLTAGE),
            (Object::BusCurrent, _) => fields.stored("bus_current", real(1.0), CURRENT),
            (Object::Temperature, _) => {
                fields.stored("temperature", Stored::new(bytes, Number::I16Le, 0.01), TEMPERATURE)
            }
            (Object::Setpoint, _) => fields.stored("setpoint", real(1.0), RATIO),
            _ => return false,
        }
        true
    }

    fn decode_pdo(&self, pdo: usize, mut bytes: &[u8], fields: &mut Fields) {
        for entry in mapped(pdo) {
            let Some(value) = bytes.split_off(..entry.kind.length()) else { return };
            self.decode_object(entry.index, entry.sub, value, fields);
        }
    }
}
