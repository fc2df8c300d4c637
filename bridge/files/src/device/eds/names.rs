//! The names by which a bench knows a node's entries.

use std::collections::HashSet;

use super::dictionary::*;

const MAX_NAME_LEN: usize = 48;
/// The unit's own signals, and the groups that the engine makes.
const RESERVED: [&str; 6] = ["network", "powered", "power_draw", "real_power", "fault", "model"];

/// The names that are taken at one level.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn of_objects() -> Self {
        Self(RESERVED.map(String::from).into())
    }

    /// Tools give every PDO the same name, so those go by number.
    pub fn object(&mut self, index: u16, written: &str) -> String {
        let written = if TPDOS.contains(&index) { &pdo_name(index) } else { written };
        self.claim(written, "object_", &format!("{index:04x}"))
    }

    /// Empty for an entry that holds the node's structure: a count, an identifier or a mapping.
    pub fn member(&mut self, object: &str, index: u16, sub: u8, written: &str) -> String {
        let written = match (TPDOS.contains(&index), sub) {
            (true, TRANSMISSION_TYPE) => "transmission_type",
            (true, INHIBIT_TIME) => "inhibit_time",
            (true, EVENT_TIMER) => "event_timer",
            _ if sub == 0 || is_structure(index) => return String::new(),
            _ => written,
        };
        format!("{object}.{}", self.claim(written, "sub", &sub.to_string()))
    }

    /// The words of `written` in lower case. `number` stands in for none, and tells two of one name apart.
    fn claim(&mut self, written: &str, prefix: &str, number: &str) -> String {
        let words = written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
        name.truncate(MAX_NAME_LEN);
        match name.bytes().next() {
            None => name = format!("{prefix}{number}"),
            Some(b'0'..=b'9') => name.insert(0, '_'),
            Some(_) => {}
        }
        while !self.0.insert(name.clone()) {
            name = format!("{name}_{number}");
        }
        name
    }
}

pub fn is_structure(index: u16) -> bool {
    index == SYNC_COB_ID || (0x1200..TPDOS.end + TO_MAPPING).contains(&index)
}
