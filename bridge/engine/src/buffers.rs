//! Putting users' bytes in a unit's buffer.

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Buffer, BusKind, Chunk, Refusal, Time, Wire};
use serde::{Deserialize, Serialize};

use super::{CommandError, Engine, Framers, Mode, Pass, PortId, UnitId};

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

/// What kept a packet that was sent on the air from its radio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopped {
    Cut = 1,
    Hung,
    /// A frame fault has dropped it.
    FrameFault,
}

impl Stopped {
    /// Reads the result of [`Command::Send`](crate::Command::Send).
    pub fn from_result(code: u32) -> Option<Self> {
        [Self::Cut, Self::Hung, Self::FrameFault].into_iter().find(|&it| it as u32 == code)
    }
}

impl Engine {
    /// Fills a buffer before the bench starts, whoever plays the unit. It is no input, so nothing records it.
    pub fn fill(&mut self, parcel: &Parcel) -> Result<(), CommandError> {
        self.pass(Time::ZERO, &mut ()).0.deliver_parcel(parcel)
    }
}

impl Pass<'_> {
    pub(super) fn take_parcel(
        &mut self,
        parcel: &Parcel,
        framers: &mut Framers,
    ) -> Result<Option<Stopped>, CommandError> {
        let (layout, unit) = (self.layout, parcel.unit);
        let refuse = |reason| Err(CommandError::Refused { unit, refusal: Refusal::Unable(reason) });
        if self.mode(unit) != Mode::Virtual {
            return refuse("is not virtual");
        }
        let is_air = layout.units[unit].buffers.iter().any(|it| it.is_air && it.name == *parcel.buffer);
        let mut ports = layout.units[unit].links.iter().map(|link| link.port);
        let air = ports.find(|&port| is_air && layout.ports[port].bus.kind == BusKind::Radio);
        if is_air && air.is_none() && self.state.units[unit].faults.is_hung {
            return refuse("is hung, so it would not hear that");
        }
        self.deliver_parcel(parcel)?;
        Ok(air.and_then(|port| self.send_on_air(port, parcel, framers)))
    }

    /// The packet takes the way of one from the ground, so faults, checks and monitors all see it.
    fn send_on_air(&mut self, port: PortId, parcel: &Parcel, framers: &mut Framers) -> Option<Stopped> {
        let heard_before = self.state.units[parcel.unit].status.frames_in;
        self.receive(port, Wire::Bytes(&parcel.bytes), &mut framers[port]);
        let radio = &self.state.units[parcel.unit];
        if radio.status.frames_in != heard_before {
            None
        } else if self.state.ports[port].faults.is_cut {
            Some(Stopped::Cut)
        } else {
            Some(if radio.faults.is_hung { Stopped::Hung } else { Stopped::FrameFault })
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
