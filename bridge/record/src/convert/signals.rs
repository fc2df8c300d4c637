//! Matching a file's signals to a bench's, by name.

use std::collections::HashMap;

use flatbridge_engine::Layout;
use flatbridge_models::SignalId;

use super::ConvertError;

pub struct SignalMap {
    /// In the file's order: each signal's stored name, and its place in the bench if it still has one.
    stored: Vec<(String, Option<SignalId>)>,
    /// In the bench's order: each signal's place in the file, unless it is new.
    stored_places: Vec<Option<usize>>,
}

impl SignalMap {
    /// `renames` leads from a stored full name to the current one.
    pub fn new(stored_names: Vec<String>, renames: &HashMap<String, String>, layout: &Layout) -> Self {
        let by_name: HashMap<&str, usize> =
            layout.signals.iter().map(|signal| signal.name.as_str()).zip(0..).collect();
        let mut map = Self { stored: Vec::new(), stored_places: vec![None; layout.signals.len()] };
        for (place, name) in stored_names.into_iter().enumerate() {
            let current_name = renames.get(&name).unwrap_or(&name).as_str();
            // A model may declare one name twice, and then only the place tells the two apart.
            let is_in_place = layout.signals.get(place).is_some_and(|signal| signal.name == current_name);
            let current = if is_in_place { Some(place) } else { by_name.get(current_name).copied() };
            if let Some(current) = current {
                map.stored_places[current] = Some(place);
            }
            map.stored.push((name, current.map(SignalId)));
        }
        map
    }

    /// Treats the signal at this place in the file as gone, and the bench's of that name as new.
    pub fn unmatch(&mut self, place: usize) {
        if let Some(current) = self.stored[place].1.take() {
            self.stored_places[current.0] = None;
        }
    }

    /// Whether every signal has the number that it had.
    pub fn is_identity(&self) -> bool {
        self.stored_places.iter().copied().eq((0..self.stored.len()).map(Some))
    }

    /// Each stored name, with its signal in the bench.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Option<SignalId>)> {
        self.stored.iter().map(|(name, current)| (name.as_str(), *current))
    }

    pub(super) fn current_of(&self, stored: i128) -> Result<SignalId, ConvertError> {
        let entry = usize::try_from(stored).ok().and_then(|place| self.stored.get(place));
        let (name, current) = entry.ok_or(ConvertError::Malformed)?;
        current.ok_or_else(|| ConvertError::UnknownSignal(name.clone()))
    }

    pub(super) fn stored_places(&self) -> &[Option<usize>] {
        &self.stored_places
    }
}
