//! The wheel's object dictionary, which the SDO server, the PDOs, the decoder and the EDS all go by.

use alloc::vec::Vec;

use crate::protocols::canopen::{SDO_REPLY, SDO_REQUEST, TPDOS};

pub const NAME: &str = "flatbridge reaction wheel";
pub const DEFAULT_HEARTBEAT_MS: u16 = 1000;
pub const DEFAULT_EVENT_MS: u16 = 5000;
pub const ON_EVENT: u8 = 254;
/// The codes of the controller's states, and their names.
pub const STATES: [(u8, &str); 4] = [(1, "idle"), (3, "error"), (4, "torque"), (5, "velocity")];

/// OreSat's firmware has states up to this code, for calibration and other kinds of control.
pub const LAST_STATE: u8 = 16;
pub const HISTORY_LEN: usize = 8;

/// The data types, with CANopen's codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Bool = 1,
    I8 = 2,
    I16 = 3,
    U8 = 5,
    U16 = 6,
    U32 = 7,
    F32 = 8,
    Text = 9,
    Domain = 0xF,
    U64 = 0x1B,
}

impl Type {
    /// The bytes of a number.
    pub fn length(self) -> usize {
        match self {
            Self::Text | Self::Domain => 0,
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 | Self::F32 => 4,
            Self::U64 => 8,
        }
    }
}

/// An entry that only keeps its value. It is stored by its number, so a new one goes last.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    SyncPeriod,
    SyncOverflow,
    ProgramControl,
    ProgramId,
    FlashStatus,
    Scet,
    Utc,
    Feedforward,
    Reserved1,
    Reserved2,
    RebootRequest,
}

impl Kept {
    pub const COUNT: usize = Self::RebootRequest as usize + 1;
    /// So many of the first are communication objects.
    pub const COMMUNICATION_COUNT: usize = Self::Scet as usize;

    /// What a real wheel would do with it.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::SyncPeriod | Self::SyncOverflow => "SYNC producer",
            Self::ProgramControl | Self::ProgramId | Self::FlashStatus => "program download",
            Self::Scet | Self::Utc => "onboard time",
            Self::Feedforward => "feedforward",
            Self::Reserved1 | Self::Reserved2 => "reserved parameters",
            Self::RebootRequest => "reboot request other than 1",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Constant(u32),
    Text(&'static str),
    /// A function code plus the node id.
    NodeId(u16),
    Kept(Kept),
    ErrorRegister,
    ErrorCount,
    /// One of the errors so far, the newest first.
    PastError,
    SyncId,
    EmergencyId,
    EmergencyInhibit,
    HeartbeatTime,
    PdoId(usize),
    PdoType(usize),
    PdoInhibit(usize),
    PdoTimer(usize),
    PdoSyncStart(usize),
    ProgramData,
    Reset,
    Uptime,
    ProcessorTemperature,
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
    pub name: &'static str,
    pub kind: Type,
    pub object: Object,
}

impl Entry {
    pub fn is_readable(&self) -> bool {
        self.object != Object::Reset
    }

    pub fn is_writable(&self) -> bool {
        use Object::*;
        match self.object {
            Kept(_) | ErrorCount | SyncId | EmergencyId | EmergencyInhibit | HeartbeatTime => true,
            PdoId(_) | PdoType(_) | PdoInhibit(_) | PdoTimer(_) | PdoSyncStart(_) => true,
            ProgramData | Reset | RequestedState | Setpoint => true,
            Constant(_) | Text(_) | NodeId(_) | ErrorRegister | PastError | Uptime | ProcessorTemperature => {
                false
            }
            State | Errors | Velocity | MotorCurrent | BusVoltage | BusCurrent | Temperature => false,
        }
    }
}

const fn entry(index: u16, sub: u8, name: &'static str, kind: Type, object: Object) -> Entry {
    Entry { index, sub, name, kind, object }
}

/// The communication objects, without the PDOs' and the error history's entries.
const COMMUNICATION: &[Entry] = &[
    entry(0x1000, 0, "device_type", Type::U32, Object::Constant(0)),
    entry(0x1001, 0, "error_register", Type::U8, Object::ErrorRegister),
    entry(0x1003, 0, "number_of_errors", Type::U8, Object::ErrorCount),
    entry(0x1005, 0, "cob_id_sync", Type::U32, Object::SyncId),
    entry(0x1006, 0, "communication_cycle_period", Type::U32, Object::Kept(Kept::SyncPeriod)),
    entry(0x1008, 0, "device_name", Type::Text, Object::Text(NAME)),
    entry(0x1014, 0, "cob_id_emergency_message", Type::U32, Object::EmergencyId),
    entry(0x1015, 0, "inhibit_time_emcy", Type::U16, Object::EmergencyInhibit),
    entry(0x1017, 0, "producer_heartbeat_time", Type::U16, Object::HeartbeatTime),
    entry(0x1018, 1, "vendor_id", Type::U32, Object::Constant(0)),
    entry(0x1018, 2, "product_code", Type::U32, Object::Constant(0)),
    entry(0x1018, 3, "revision_number", Type::U32, Object::Constant(0)),
    entry(0x1018, 4, "serial_number", Type::U32, Object::Constant(0)),
    entry(0x1019, 0, "synchronous_counter_overflow_value", Type::U8, Object::Kept(Kept::SyncOverflow)),
    entry(0x1200, 1, "cob_id_client_to_server", Type::U32, Object::NodeId(SDO_REQUEST)),
    entry(0x1200, 2, "cob_id_server_to_client", Type::U32, Object::NodeId(SDO_REPLY)),
    entry(0x1200, 3, "client_node_id", Type::U8, Object::Constant(1)),
    entry(0x1F50, 1, "data_1", Type::Domain, Object::ProgramData),
    entry(0x1F51, 1, "control_1", Type::U8, Object::Kept(Kept::ProgramControl)),
    entry(0x1F56, 1, "id_1", Type::U32, Object::Kept(Kept::ProgramId)),
    entry(0x1F57, 1, "id_1", Type::U32, Object::Kept(Kept::FlashStatus)),
];
const PAST_ERRORS: [&str; HISTORY_LEN] =
    ["error_1", "error_2", "error_3", "error_4", "error_5", "error_6", "error_7", "error_8"];

/// What each of OreSat's microcontroller cards has.
const CARD: &[Entry] = &[
    entry(0x2010, 0, "scet", Type::U64, Object::Kept(Kept::Scet)),
    entry(0x2011, 0, "utc", Type::U64, Object::Kept(Kept::Utc)),
    // OreSat1.
    entry(0x3000, 0, "satellite_id", Type::U8, Object::Constant(3)),
    entry(0x3001, 0, "flight_mode", Type::Bool, Object::Constant(1)),
    entry(0x3002, 1, "hw_version", Type::Text, Object::Text("0.0")),
    entry(0x3002, 2, "configs_version", Type::Text, Object::Text("1.2.0")),
    entry(0x3002, 4, "fw_version", Type::Text, Object::Text("0.0.0")),
    entry(0x3003, 1, "reset", Type::U8, Object::Reset),
    entry(0x3003, 5, "uptime", Type::U32, Object::Uptime),
    entry(0x3003, 7, "temperature", Type::I8, Object::ProcessorTemperature),
    // In millivolts.
    entry(0x3003, 8, "vrefint", Type::U16, Object::Constant(1200)),
    entry(0x3009, 0, "board_id", Type::U8, Object::Constant(0)),
];

/// TPDO n carries all of record 4000 + n.
pub const APPLICATION: &[Entry] = &[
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
    entry(0x4005, 2, "reserved_feedforward", Type::F32, Object::Kept(Kept::Feedforward)),
    entry(0x4006, 1, "subindex_1", Type::F32, Object::Kept(Kept::Reserved1)),
    entry(0x4006, 2, "subindex_2", Type::F32, Object::Kept(Kept::Reserved2)),
    entry(0x4007, 1, "request", Type::U8, Object::Kept(Kept::RebootRequest)),
];

pub const RECORD_NAMES: &[(u16, &str)] = &[
    (0x1003, "predefined_error_field"),
    (0x1018, "identity"),
    (0x1200, "sdo_server_parameter"),
    (0x1F50, "program_data"),
    (0x1F51, "program_control"),
    (0x1F56, "program_software_identification"),
    (0x1F57, "flash_status_identification"),
    (0x3002, "versions"),
    (0x3003, "system"),
    (0x4000, "ctrl_stat"),
    (0x4001, "motor"),
    (0x4002, "bus"),
    (0x4003, "temperature"),
    (0x4004, "requested"),
    (0x4005, "signals"),
    (0x4006, "reserved"),
    (0x4007, "reboot"),
];

pub fn mapped(pdo: usize) -> impl Iterator<Item = Entry> {
    APPLICATION.iter().copied().filter(move |entry| usize::from(entry.index) == 0x4000 + pdo)
}

/// Every entry, in order, with each record's count at subindex 0.
pub fn entries() -> Vec<Entry> {
    let mut all = [COMMUNICATION, CARD, APPLICATION].concat();
    all.extend(
        (1..).zip(PAST_ERRORS).map(|(sub, name)| entry(0x1003, sub, name, Type::U32, Object::PastError)),
    );
    for pdo in 0..TPDOS.len() {
        let (communication, mapping) = (0x1800 + pdo as u16, 0x1A00 + pdo as u16);
        all.push(entry(communication, 1, "cob_id", Type::U32, Object::PdoId(pdo)));
        all.push(entry(communication, 2, "transmission_type", Type::U8, Object::PdoType(pdo)));
        all.push(entry(communication, 3, "inhibit_time", Type::U16, Object::PdoInhibit(pdo)));
        all.push(entry(communication, 5, "event_timer", Type::U16, Object::PdoTimer(pdo)));
        all.push(entry(communication, 6, "sync_start_value", Type::U8, Object::PdoSyncStart(pdo)));
        all.extend(mapped(pdo).map(|source| {
            let place = u32::from(source.index) << 16
                | u32::from(source.sub) << 8
                | (8 * source.kind.length() as u32);
            entry(mapping, source.sub, source.name, Type::U32, Object::Constant(place))
        }));
    }
    all.sort_by_key(|entry| (entry.index, entry.sub));
    let lasts = all
        .chunk_by(|a, b| a.index == b.index)
        .filter(|record| record[0].sub > 0)
        .map(|record| record[record.len() - 1]);
    let count =
        |last: Entry| entry(last.index, 0, "highest_subindex", Type::U8, Object::Constant(last.sub.into()));
    let counts: Vec<Entry> = lasts.map(count).collect();
    all.extend(counts);
    all.sort_by_key(|entry| (entry.index, entry.sub));
    all
}
