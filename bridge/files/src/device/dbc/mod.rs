//! DBC files: the messages of a CAN bus, and one node of it as a unit.

mod catalog;
mod node;
mod statements;

use flatbridge_models::ModelType;

use self::catalog::{Catalog, Message};
use super::unit::Unit;
use crate::text::{duration, headed_table};
use crate::{FileError, Source};

pub fn load(source: &Source) -> Result<ModelType, FileError> {
    let (catalog, name) = (Catalog::parse(source)?, super::name_of(source));
    Ok(ModelType::new(&name.clone(), super::VERSION, "A node of this DBC file", move |setup| {
        Unit::build(node::describe(&catalog, &name, setup.params), setup)
    }))
}

pub fn list(source: &Source) -> Result<String, FileError> {
    let Catalog { nodes, messages, notes } = Catalog::parse(source)?;
    let count = |node: &String, of: fn(&Message) -> &Vec<String>| {
        messages.iter().filter(|it| of(it).contains(node)).count().to_string()
    };
    let node_rows = nodes
        .iter()
        .map(|node| [node.clone(), count(node, |it| &it.senders), count(node, |it| &it.receivers)]);
    let message_rows = messages.iter().map(|message| {
        [
            message.name.clone(),
            format!("{:01$X}", message.id, if message.is_extended { 8 } else { 3 }),
            format!("{}{}", message.length, if message.is_fd { " FD" } else { "" }),
            message.cycle.map(duration).unwrap_or_default(),
            message.signals.len().to_string(),
            message.senders.join(", "),
        ]
    });
    let parts = [
        format!("ok: DBC file, nodes: {}, messages: {}", nodes.len(), messages.len()),
        headed_table(["NODE", "SENDS", "HEARS"], node_rows),
        headed_table(["MESSAGE", "ID", "BYTES", "CYCLE", "SIGNALS", "FROM"], message_rows),
        notes.iter().map(|note| format!("note: {note}\n")).collect(),
    ];
    Ok(parts.join("\n\n").trim_end().into())
}
