//! What a fault has just done, for those who read a run afterwards.

use std::time::Duration;

use flatbridge_models::{Direction, SignalId};

use crate::{Endpoint, UnitId};

#[derive(Clone, Copy)]
pub enum FaultAct<'a> {
    Frame {
        endpoint: Endpoint,
        direction: Direction,
        bytes: &'a [u8],
        fate: Fate<'a>,
    },
    /// A unit has put a wrong value of this signal in a frame.
    Reading(SignalId),
    Stretch(UnitId, Duration),
    Nack(UnitId, usize),
}

#[derive(Clone, Copy)]
pub enum Fate<'a> {
    Dropped,
    /// Into these bytes.
    Changed(&'a [u8]),
    /// The frame came in pieces, so only its changed form is known.
    ChangedInPieces,
    Delayed(Duration),
    Duplicated,
    Reordered,
}
