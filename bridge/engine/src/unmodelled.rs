//! Telling users, once, of each thing that a model accepts and does not simulate.

use serde::{Deserialize, Serialize};

use super::{Event, Pass, UnitId};

/// How many such things a bench reports.
pub const MAX_UNMODELLED: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unmodelled {
    pub unit: UnitId,
    /// A noun such as `register`, and the number of the one that was used.
    pub what: heapless::String<48>,
    pub code: Option<u32>,
}

impl Pass<'_> {
    pub(super) fn report_unmodelled(&mut self, unit: UnitId, what: &[u8], code: Option<u32>) {
        let what = str::from_utf8(what).unwrap_or_default();
        let what = what[..what.floor_char_boundary(48)].try_into().unwrap_or_default();
        let (thing, known) = (Unmodelled { unit, what, code }, &mut self.state.unmodelled);
        if self.layout.units[unit].twin_of.is_none()
            && known.len() < MAX_UNMODELLED
            && !known.contains(&thing)
        {
            known.push(thing.clone());
            self.out.on_event(self.state.now, Event::Unmodelled(thing));
        }
    }
}
