//! The wheel's electronic data sheet.

use alloc::format;
use alloc::string::String;

use super::dictionary::*;
use crate::protocols::canopen::{SYNC_OR_EMERGENCY, TPDOS};

/// The electronic data sheet, as CiA 306 lays it out.
pub fn eds(entries: &[Entry]) -> String {
    let mut text = format!(
        "[FileInfo]\nFileName=canopen-wheel.eds\nFileVersion=2\nFileRevision=0\nEDSVersion=4.0\n\n\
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
        _ => RECORD_NAMES.iter().find(|record| record.0 == index).map_or("", |record| record.1).into(),
    };
    let (is_array, count) = (matches!(index, 0x1003 | 0x1F50..=0x1F57), record.len());
    let object_type = if is_array { "0x8" } else { "0x9" };
    let head =
        format!("\n[{index:04X}]\nParameterName={name}\nObjectType={object_type}\nSubNumber={count}\n");
    record.iter().fold(head, |text, entry| text + &describe(&format!("{index:04X}sub{:X}", entry.sub), entry))
}

fn describe(section: &str, entry: &Entry) -> String {
    let default = match entry.object {
        Object::Constant(value) => format!("{value:#X}"),
        Object::Text(text) => text.into(),
        Object::ProgramData => String::new(),
        Object::NodeId(function) => format!("$NODEID+{function:#X}"),
        Object::SyncId => format!("{SYNC_OR_EMERGENCY:#X}"),
        Object::EmergencyId => format!("$NODEID+{SYNC_OR_EMERGENCY:#X}"),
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
        match (entry.is_readable(), entry.is_writable()) {
            (true, true) => "rw",
            (true, false) => "ro",
            (false, _) => "wo",
        },
        u8::from((0x4000..0x4004).contains(&entry.index) && entry.sub > 0),
    )
}
