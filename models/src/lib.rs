//! Spacecraft device models and their wire protocols.
//!
//! Nothing here does I/O, reads a clock or allocates once it is built, so the same model runs in real time,
//! in virtual time and in a unit test.
//!
//! | To | See |
//! |---|---|
//! | declare a device's parameters, signals and ports | [`Setup`] |
//! | give it behaviour | [`Model`], [`Context`], [`Target`] |
//! | describe its bytes on the wire | [`Protocol`], [`Vocabulary`] |
//! | make it available to bench files | [`Registry`] |
//! | change its state, and still open old checkpoints | [`Model::migrate`], [`schema`] |
//! | test a driver against it | `hal`, with the feature of that name |

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

/// For the built-in models and device files. It is no stable interface.
#[doc(hidden)]
pub mod answer_plan;
mod bits;
mod buffer;
mod cards;
mod context;
mod declaration;
mod devices;
mod field;
#[cfg(feature = "hal")]
pub mod hal;
mod memory;
mod model;
mod mounting;
mod params;
mod plant;
/// For device files that a program plays. It is no stable interface.
#[doc(hidden)]
pub mod program;
mod protocol;
/// For the bridge's device files. It is no stable interface.
#[doc(hidden)]
pub mod protocols;
pub mod quantity;
mod registry;
mod rng;
/// For the bridge's engine. It is no stable interface.
#[doc(hidden)]
pub mod scheduler;
pub mod schema;
mod setup;
mod signal;
mod snapshot;
pub mod suggest;
mod target;
#[cfg(test)]
mod testing;
mod time;
mod vocabulary;
mod wire;

pub use bits::{Bits, Encoding};
pub use buffer::{Buffer, BufferSpec, Chunk, Refusal};
pub use context::{Action, Context, Outbox, SpinWatch, Wiring};
pub use declaration::{
    Control, ControlSpec, Declaration, Electrical, FeedSpec, Input, InputSpec, Link, LinkSpec, PollStep,
    Timer,
};
pub use devices::flight_computer::NAME as FLIGHT_COMPUTER;
pub use field::{Field, Fields, Number, Stored, Value};
pub use memory::Memory;
pub use model::{Intent, Model, Pulse};
pub use mounting::Mounting;
pub use params::{Numeric, ParamSpec, Params, Problem, Setting};
pub use plant::thermal::Thermometer;
pub use protocol::{Address, Damage, Direction, Framer, Protocol};
pub use registry::{ModelType, Registry, UnplacedModel};
pub use rng::Rng;
pub use setup::Setup;
pub use signal::{PerSignal, Scalar, Signal, SignalId, SignalKind, SignalSpec, Signals};
pub use snapshot::{Snapshot, SnapshotError};
pub use target::{Nacks, Target, Transfer};
pub use time::{Period, Time};
pub use vocabulary::{FieldKind, Vocabulary};
pub use wire::{Bus, BusKind, CanFrame, Frame, Parity, Wire};
