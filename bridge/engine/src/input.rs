//! Everything that can be done to an engine, as data. Feeding the same to the same state gives the same output.
//!
//! Recordings hold these by name, so no field or variant may be renamed, here or in the types inside.

use std::borrow::Cow;

use flatbridge_models::{CanFrame, Time, Wire};
use serde::{Deserialize, Serialize};

use super::{
    BusState, Command, Engine, Framing, LinkFigures, Output, Piece, PortId, Sample, Served, StretchPolicy,
    Truth, UnitId,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot box a command")]
pub enum Input<'a> {
    Advance(Advance),
    Receive {
        port: PortId,
        wire: StoredWire<'a>,
    },
    HangUp {
        port: PortId,
    },
    Edge {
        port: PortId,
        level: bool,
        time: Time,
    },
    Transact {
        port: PortId,
        address: u32,
        written: Cow<'a, [u8]>,
        to_read: u16,
        framing: Framing,
        stretch: StretchPolicy,
    },
    Image {
        port: PortId,
        address: u32,
        length: u16,
    },
    Armed {
        port: PortId,
        is_armed: bool,
    },
    Condition {
        port: PortId,
        state: BusState,
        errors: u64,
    },
    Truth {
        time: Time,
        idle_until: Time,
        values: Cow<'a, [f64]>,
    },
    HostSilent,
    Link(LinkFigures),
    Command(Cow<'a, Command>),
    Recover {
        port: PortId,
        pulses: u16,
    },
    Latch {
        port: PortId,
        address: u32,
    },
    Served {
        port: PortId,
        served: Served<'a>,
    },
    PastEdge {
        port: PortId,
        level: bool,
        time: Time,
    },
    /// A piece of the text that says what a reload changed in the bench's files. The last piece does the reload.
    Reload {
        piece: Cow<'a, str>,
        is_last: bool,
    },
    /// What a unit's program has said to a call.
    Answer {
        unit: UnitId,
        packet: Cow<'a, [u8]>,
    },
    ProgramLost {
        unit: UnitId,
        cause: Cow<'a, str>,
    },
    EndWrite {
        port: PortId,
        address: u32,
    },
    /// Signals of other boards.
    Import(Cow<'a, [Sample]>),
}

/// Bench time moves on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advance {
    pub until: Time,
    /// The wall clock, if the engine was far enough behind it to do anything differently.
    pub horizon: Option<Time>,
    /// If it stopped with work still due: after how many events.
    pub cut_after: Option<usize>,
}

impl Advance {
    /// Whether `earlier` can be left out, because this advance alone has the effect of both.
    pub fn covers(&self, earlier: &Self) -> bool {
        earlier.horizon.is_none() && self.horizon.is_none() && self.cut_after.is_none()
    }
}

/// A [`Wire`] that can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredWire<'a> {
    Bytes(Cow<'a, [u8]>),
    Can(Cow<'a, CanFrame>),
}

impl<'a> From<Wire<'a>> for StoredWire<'a> {
    fn from(wire: Wire<'a>) -> Self {
        match wire {
            Wire::Bytes(bytes) => Self::Bytes(Cow::Borrowed(bytes)),
            Wire::Can(frame) => Self::Can(Cow::Borrowed(frame)),
        }
    }
}

impl StoredWire<'_> {
    pub fn wire(&self) -> Wire<'_> {
        match self {
            Self::Bytes(bytes) => Wire::Bytes(bytes),
            Self::Can(frame) => Wire::Can(frame),
        }
    }

    pub fn into_owned(self) -> StoredWire<'static> {
        match self {
            Self::Bytes(bytes) => StoredWire::Bytes(Cow::Owned(bytes.into_owned())),
            Self::Can(frame) => StoredWire::Can(Cow::Owned(frame.into_owned())),
        }
    }
}

impl Engine {
    /// Repeats an advance as far as `until`, and returns the rest of it.
    pub fn feed_part(&mut self, advance: Advance, until: Time, out: &mut dyn Output) -> Advance {
        let Advance { horizon, cut_after, .. } = advance;
        let events = self.run(until, horizon.unwrap_or_default(), cut_after.unwrap_or(usize::MAX), out);
        Advance { cut_after: cut_after.map(|budget| budget - events), ..advance }
    }

    /// Repeats an input that [`Output::on_input`] reported. Unlike the original call, it may allocate.
    pub fn feed(&mut self, input: Input, out: &mut dyn Output) {
        match input {
            Input::Advance(advance) => _ = self.feed_part(advance, advance.until, out),
            Input::Receive { port, wire } => self.receive(port, wire.wire(), out),
            Input::HangUp { port } => self.hang_up(port, out),
            Input::Edge { port, level, time } => self.receive_edge(port, level, time, out),
            Input::Transact { port, address, written, to_read, framing, stretch } => {
                let piece = Piece { address, written: &written, framing, stretch, served: None };
                self.transfer(port, piece, &mut vec![0; to_read.into()], out);
            }
            Input::Recover { port, pulses } => _ = self.recover(port, pulses, out),
            Input::Latch { port, address } => self.latch(port, address, out),
            Input::Served { port, served } => {
                let own = &mut vec![0; served.read.len()];
                self.follow(port, served, own, out);
            }
            Input::PastEdge { port, level, time } => self.receive_past_edge(port, level, time, out),
            Input::Image { port, address, length } => {
                self.image(port, address, &mut vec![0; length.into()], out);
            }
            Input::Armed { port, is_armed } => self.report_armed(port, is_armed, out),
            Input::Condition { port, state, errors } => self.report_condition(port, state, errors, out),
            Input::Truth { time, idle_until, values } => {
                self.take_truth(Truth { time, idle_until, values: &values }, out).ok();
            }
            // This takes a second engine, so whoever can build one calls `reload`.
            Input::Reload { .. } => {}
            Input::Answer { unit, packet } => self.take_answer(unit, &packet, out),
            Input::ProgramLost { unit, cause } => self.lose_program(unit, &cause, out),
            Input::EndWrite { port, address } => self.end_write(port, address, out),
            Input::Import(samples) => self.import(&samples, out),
            Input::HostSilent => self.give_up_on_host(out),
            Input::Link(figures) => self.report_link(&figures, out),
            Input::Command(command) => _ = self.execute(command.into_owned(), out),
        }
    }
}
