//! What a command returns: a typed report, which becomes text and JSON only on its way to a client.

use flatbridge_files::text::printable;
use flatbridge_record::AddedFault;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// The result of a command. Its serialized form is the JSON of docs/shell.md, so field names and order are fixed.
pub trait Report: Serialize {
    /// The same result, for people.
    fn text(&self) -> String;

    /// The fault that the command added, for the recording.
    fn added_fault(&self) -> Option<AddedFault> {
        None
    }

    fn reply(&self) -> Reply {
        let data = serde_json::to_value(self).unwrap_or_default();
        Reply { text: printable(&self.text()), data, added_fault: self.added_fault() }
    }
}

/// A report as a client receives it.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub data: Value,
    /// The fault that the command added. It goes into the recording, and not to the client.
    #[serde(skip)]
    pub(super) added_fault: Option<AddedFault>,
}

/// Named entries, which serialize as one JSON object in this order.
pub struct ByName<T>(pub Vec<(String, T)>);

impl<T> ByName<T> {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, entry)| (name.as_str(), entry))
    }
}

impl<T> FromIterator<(String, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for ByName<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
