//! What `flatbridge check` says of a file: its PDOs, and all that is accepted but not played.

use std::collections::BTreeMap;

use flatbridge_models::protocols::canopen::sdo::Abort;
use flatbridge_models::protocols::canopen::{SDO_REPLY, SDO_REQUEST};

use super::dictionary::*;
use super::mapping::{ACYCLIC, FIRST_ON_EVENT, LAST_SYNCHRONOUS, Records};
use super::node::starts_itself;
use crate::text::headed_table;

const SDO_SERVER: u16 = 0x1200;

pub fn list(dictionary: &Dictionary) -> String {
    let node = dictionary.node.unwrap_or(1);
    let records = Records { dictionary, numbers: &dictionary.defaults(node) };
    let summary = format!(
        "ok: CANopen node, id: {}, entries: {}, signals among them: {}, boots into: {}",
        dictionary.node.map_or("none".into(), |node| node.to_string()),
        dictionary.entries.len(),
        dictionary.entries.iter().filter(|entry| entry.is_signal()).count(),
        if starts_itself(records.get(NMT_STARTUP, 0)) { "operational" } else { "pre-operational" },
    );
    let pdos = dictionary.pdos(TPDOS).chain(dictionary.pdos(RPDOS)).filter(|&pdo| records.is_enabled(pdo));
    let (mut rows, mut notes) = (Vec::new(), dictionary.notes.clone());
    for pdo in pdos {
        match describe(records, pdo, node) {
            Ok(row) => rows.push(row),
            Err(why) => notes.push(format!("{} is not played: {why}", pdo_name(pdo))),
        }
        if RPDOS.contains(&pdo) && records.get(pdo, EVENT_TIMER) > Some(0) {
            notes.push(format!("{}: its event timer is not watched", pdo_name(pdo)));
        }
    }
    notes.extend(unplayed(records, node));
    let table = (!rows.is_empty()).then(|| headed_table(["PDO", "ID", "WHEN", "CARRIES"], rows));
    let notes = notes.iter().map(|note| format!("note: {note}\n")).collect();
    [summary].into_iter().chain(table).chain([notes]).collect::<Vec<String>>().join("\n\n").trim_end().into()
}

fn describe(records: Records, pdo: u16, node: u8) -> Result<[String; 4], &'static str> {
    let Records { dictionary, .. } = records;
    let mapping = records.mapping(pdo).map_err(|abort| match abort {
        Abort::NoObject => "it maps an entry that the file lacks",
        Abort::NotMappable => {
            "it maps an entry with a length that does not fit it, or one that only an SDO may write"
        }
        _ => "it maps more than 64 bits, or more entries than its record has",
    })?;
    if mapping.is_empty() {
        return Err("it maps nothing");
    }
    let id = records.id(pdo).ok_or("its identifier has 29 bits, or is another service's")?;
    let adds_node = dictionary.find(pdo, COB_ID).is_ok_and(|id| dictionary[id].default.number.adds_node);
    let id = if adds_node { format!("{:03X}+node", id - u16::from(node)) } else { format!("{id:03X}") };
    let when = match (
        records.get(pdo, TRANSMISSION_TYPE).unwrap_or(FIRST_ON_EVENT),
        records.get(pdo, EVENT_TIMER),
    ) {
        (..=LAST_SYNCHRONOUS, _) if RPDOS.contains(&pdo) => "at SYNC".into(),
        _ if RPDOS.contains(&pdo) => "on arrival".into(),
        (ACYCLIC, _) => "at SYNC, if changed".into(),
        (every @ ..=LAST_SYNCHRONOUS, _) => format!("every {every} SYNC"),
        (FIRST_ON_EVENT.., None | Some(0)) => "on change".into(),
        (FIRST_ON_EVENT.., Some(period)) => format!("on change, and every {period} ms"),
        _ => return Err("its transmission type is reserved, or needs a remote request"),
    };
    let name = |id: Option<EntryId>| match id.map(|id| &dictionary[id]) {
        None => "-".into(),
        Some(Entry { name, index, sub, .. }) if name.is_empty() => format!("{index:04X}sub{sub:X}"),
        Some(entry) => entry.name.clone(),
    };
    let names: Vec<String> = mapping.iter().map(|mapped| name(mapped.entry)).collect();
    Ok([pdo_name(pdo), id, when, names.join(", ")])
}

fn unplayed(records: Records, node: u8) -> Vec<String> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for object in records.dictionary.entries.chunk_by(|a, b| a.index == b.index) {
        if let Some(service) = unplayed_service(object[0].index) {
            services.entry(service).or_default().push(format!("0x{:04X}", object[0].index));
        }
    }
    let note =
        |(service, objects): (_, Vec<_>)| format!("only a value, with no {service}: {}", objects.join(", "));
    let mut notes: Vec<_> = services.into_iter().map(note).collect();
    let differs = |sub, function: u16| {
        records.get(SDO_SERVER, sub).is_some_and(|cob_id| cob_id != u64::from(function + u16::from(node)))
    };
    if differs(1, SDO_REQUEST) || differs(2, SDO_REPLY) {
        notes.push("SDO is served at 600+node and 580+node, whatever 0x1200 says".into());
    }
    let sync_id = records.sync_id();
    if records.get(SYNC_COB_ID, 0).is_some_and(|cob_id| cob_id & 0x3FFF_FFFF != sync_id.into()) {
        notes.push(format!("SYNC is taken at {sync_id:03X}, whatever 0x1005 says"));
    }
    notes
}
