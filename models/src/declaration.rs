//! What a model has declared while it was built, and its handles on those things.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::buffer::BufferSpec;
use crate::protocol::Protocol;
use crate::signal::{Signal, SignalSpec};
use crate::time::Period;
use crate::wire::BusKind;

/// A model's handle on one of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link(pub usize);

/// A model's handle on a port where it stands in the flight computer's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control(pub usize);

/// A model's handle on one of its timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer(pub usize);

/// A model's handle on another unit's signal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input<T = f64>(usize, PhantomData<T>);

impl<T> Input<T> {
    /// For hosts: the input at this place in [`Declaration::inputs`].
    pub fn at(index: usize) -> Self {
        Self(index, PhantomData)
    }

    pub(crate) fn index(self) -> usize {
        self.0
    }
}

/// A line, or its inverse.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub line: Input<bool>,
    pub is_inverted: bool,
}

impl Level {
    pub fn holds(self, cx: &crate::Context) -> bool {
        cx.read(self.line) != self.is_inverted
    }
}

/// A declared input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputSpec {
    /// The parameter that names the source.
    pub key: String,
    /// The source's full name, if it is connected.
    pub source: Option<String>,
    /// The source's SI symbol, or none for a boolean line whose changes are events.
    pub unit: Option<&'static str>,
    /// Whether the source may be evaluated after its reader, and so may close a cycle.
    pub delayed: bool,
}

impl InputSpec {
    /// The `unit` of an input that takes any signal, as a plain number.
    pub const ANY_UNIT: &str = "*";
}

/// A declared contribution to another unit's sum.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FeedSpec {
    /// The parameter that chose the sum.
    pub key: String,
    /// The contributing signal.
    pub from: Signal,
    /// The sum's full name.
    pub into: String,
    /// What the signal is multiplied by.
    pub gain: f64,
    /// Whether the two must have one unit of measure.
    pub is_alike: bool,
}

/// A declared port.
#[non_exhaustive]
pub struct LinkSpec {
    /// The parameter that names the port.
    pub key: String,
    /// The buses that the model can use here.
    pub kinds: Vec<BusKind>,
    /// The port's place in the bench, unless the settings were wrong.
    pub port: Option<usize>,
    /// The protocol on that port.
    pub protocol: Arc<dyn Protocol>,
    /// The unit's address. Without one it needs the port to itself.
    pub address: Option<u32>,
    /// On I2C: the addresses that it answers at besides that one.
    pub other_addresses: Vec<u32>,
    /// What it sends unprompted: the parameter that sets the rate, bytes on the wire, and how often.
    pub stream: Option<(String, usize, Period)>,
    /// The length of its image, if it has one.
    pub image: Option<usize>,
    /// What a driver misses when it has only that image.
    pub image_lacks: String,
    /// The transactions that read a real unit.
    pub poll: Vec<PollStep>,
    /// On PCI: its interrupt, and its request for DMA.
    pub requests: Option<[Signal<bool>; 2]>,
}

/// A declared port that the unit controls.
#[non_exhaustive]
pub struct ControlSpec {
    /// The parameter that names the port.
    pub key: String,
    /// The port's place in the bench, unless the settings were wrong.
    pub port: Option<usize>,
    /// What encodes its frames, unless they are plain bytes.
    pub protocol: Option<Arc<dyn Protocol>>,
}

/// One transaction of a poll.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PollStep {
    /// What to write.
    pub written: Vec<u8>,
    /// How much to read after that.
    pub to_read: usize,
    /// How long to wait before the next.
    pub pause: Duration,
}

/// What every powered unit has. The host acts on it, so that no model repeats that logic.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Electrical {
    /// From power to running.
    pub boot_time: Duration,
    /// From the end of a request to the start of its reply.
    pub reply_delay: Duration,
    /// Watts drawn when idle.
    pub idle_power: f64,
    /// The line that switches it. If it is not connected, the unit is always on.
    pub supply: Input<bool>,
    /// Published: whether it has power.
    pub powered: Signal<bool>,
    /// Published: watts drawn.
    pub power_draw: Signal,
}

/// All that a model declared while it was built, but for its parameters.
#[derive(Default)]
#[non_exhaustive]
pub struct Declaration {
    /// Its own signals, named without the unit's prefix.
    pub signals: Vec<SignalSpec>,
    /// What it reads from others.
    pub inputs: Vec<InputSpec>,
    /// What it adds to others' sums.
    pub feeds: Vec<FeedSpec>,
    /// Its ports.
    pub links: Vec<LinkSpec>,
    /// The ports behind it.
    pub controls: Vec<ControlSpec>,
    /// What users can `send` to.
    pub buffers: Vec<BufferSpec>,
    /// How many timers it has.
    pub timers: usize,
    /// None for pure physics, which is always running.
    pub electrical: Option<Electrical>,
    /// The time between its steps, if it need not be stepped on every tick.
    pub slow_step: Option<Duration>,
    /// The longest time that a request takes on top of the reply delay.
    pub longest_work: Duration,
    /// Where its memories are kept, as the user wrote it.
    pub memory_file: Option<String>,
    /// Its electronic data sheet.
    pub eds: Option<String>,
    /// The names of the things whose state it keeps by position. A checkpoint fits only if it has the same list.
    pub positional: Vec<String>,
    #[doc(hidden)]
    pub program: Option<Arc<crate::program::ProgramSpec>>,
}
