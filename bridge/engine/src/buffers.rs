//! Putting users' bytes in a unit's buffer.

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Buffer, Chunk, Refusal, Time};
use serde::{Deserialize, Serialize};

use super::{CommandError, Engine, Mode, Pass, UnitId};

/// A [`Chunk`], with where it goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub unit: UnitId,
    /// The buffer's name, so that a recording outlasts a change in their order.
    pub buffer: heapless::String<48>,
    pub offset: u32,
    pub total: u32,
    pub bytes: heapless::Vec<u8, { Chunk::MAX_LEN }>,
}

impl Parcel {
    /// The pieces of `whole`, in order. There is one even if it is empty.
    pub fn split<'a>(unit: UnitId, buffer: &'a str, whole: &'a [u8]) -> impl Iterator<Item = Self> + 'a {
        (0..whole.len().max(1)).step_by(Chunk::MAX_LEN).map(move |offset| Self {
            unit,
            buffer: buffer.try_into().unwrap_or_default(),
            offset: offset as u32,
            total: whole.len() as u32,
            bytes: whole[offset..].iter().copied().take(Chunk::MAX_LEN).collect(),
        })
    }
}

impl Engine {
    /// Fills a buffer before the bench starts, whoever plays the unit. It is no input, so nothing records it.
    pub fn fill(&mut self, parcel: &Parcel) -> Result<(), CommandError> {
        self.pass(Time::ZERO, &mut ()).0.deliver_parcel(parcel)
    }
}

impl Pass<'_> {
    pub(super) fn take_parcel(&mut self, parcel: &Parcel) -> Result<(), CommandError> {
        match self.mode(parcel.unit) {
            Mode::Virtual => self.deliver_parcel(parcel),
            _ => Err(CommandError::Refused { unit: parcel.unit, refusal: Refusal::Unable("is not virtual") }),
        }
    }

    fn deliver_parcel(&mut self, parcel: &Parcel) -> Result<(), CommandError> {
        let (unit, offset, total) = (parcel.unit, parcel.offset as usize, parcel.total as usize);
        let refused = |refusal| CommandError::Refused { unit, refusal };
        let buffers = &self.layout.units[unit].buffers;
        let place = buffers.iter().position(|buffer| buffer.name == *parcel.buffer);
        let place = place.ok_or(refused(Refusal::Unable("has no such buffer")))?;
        if total > buffers[place].capacity || offset + parcel.bytes.len() > total {
            return Err(refused(Refusal::Full { room: buffers[place].capacity }));
        }
        let mut outcome = Err(Refusal::Unable("has stopped"));
        let chunk = Chunk { offset, total, bytes: &parcel.bytes };
        self.call(unit, |model, cx| outcome = model.accept(cx, Buffer(place), chunk));
        outcome.map_err(refused)
    }
}
