//! The behaviour of a device.

use core::time::Duration;

use crate::answer_plan::AnswerPlan;
use crate::buffer::{Buffer, Chunk, Refusal};
use crate::context::Context;
use crate::declaration::{Control, Input, Link, Timer};
use crate::field::Fields;
use crate::memory::Memory;
use crate::program::Delegator;
use crate::protocol::Direction;
use crate::schema::OldState;
use crate::signal::Signal;
use crate::snapshot::Snapshot;
use crate::target::Target;
use crate::wire::Wire;

/// What the bridge wants of the real unit that a model stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Be safe with nobody in control.
    Rest,
    /// Do what the model is doing.
    Match,
}

/// A signal that will go true when a timer next fires.
#[derive(Clone, Copy)]
pub struct Pulse {
    /// The signal.
    pub signal: Signal<bool>,
    /// The timer.
    pub timer: Timer,
    /// How long the signal then stays true.
    pub width: Duration,
}

/// One device. No method may allocate, block or panic.
///
/// ```text
///            power on           boot time
///    off ───────────► booting ────────────► running
///     ▲                 │  ▲                 │   │     on the way in:  boot()
///     └── power off ────┘  └── cx.reboot() ──┘   │     on the way out: halt()
///     └──────────────── power off ───────────────┘
/// ```
///
/// Only a running unit gets frames, timers and events. Leaving that state cancels its timers and whatever it
/// had not yet sent. [`step`](Self::step) goes on in every state, since a wheel coasts without power.
#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Model: Send {
    /// Whatever changes while it runs and is not held in a signal.
    fn state(&mut self) -> &mut dyn Snapshot;

    /// Bulk storage that outlives power, and the bench. It is no part of [`state`](Self::state).
    fn memories(&mut self) -> &mut [Memory] {
        &mut []
    }

    /// Brings a checkpoint of an earlier [version](crate::ModelType::version) forward. Fields and signals are matched
    /// by name afterwards, and new ones take their values from a unit that has just started. So this is needed only
    /// for one that was renamed, or whose meaning has changed.
    fn migrate(&self, old: &mut OldState) {}

    /// The bench begins: publish initial values.
    fn start(&mut self, cx: &mut Context) {}

    /// The unit has finished booting.
    fn boot(&mut self, cx: &mut Context) {}

    /// The unit stops running, because it lost power or is rebooting.
    fn halt(&mut self, cx: &mut Context) {}

    /// Integrates over the last `dt` seconds.
    fn step(&mut self, cx: &mut Context, dt: f64) {}

    /// An intact frame for this unit has arrived.
    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {}

    /// A frame for this unit has arrived with a wrong checksum.
    fn receive_damaged(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {}

    /// Takes what a user sends to one of its [buffers](crate::Setup::buffer). This comes in every state, even off.
    fn accept(&mut self, cx: &mut Context, buffer: Buffer, chunk: Chunk) -> Result<(), Refusal> {
        Err(Refusal::Unable("takes no bytes"))
    }

    /// The model, if it is clocked byte by byte on SPI and I2C. Hosts then use this and not [`transact`](Self::transact).
    fn target(&mut self) -> Option<&mut dyn Target> {
        None
    }

    /// A whole SPI or I2C transaction. On SPI, `read` is as long as `written` and is clocked out while that is
    /// clocked in. On I2C it follows the write, and either may be empty. It starts as all `FF`.
    ///
    /// A controller that holds the bus needs bytes before the transaction is over. The bridge then calls this with the
    /// part so far, and afterwards restores the [`state`](Self::state), which allocates if that has a `Vec`.
    fn transact(&mut self, cx: &mut Context, link: Link, written: &[u8], read: &mut [u8]) {}

    /// What a controller would read now, for ports that must hold the answer before the question comes: on
    /// SPI the bytes of the next transfer, and on I2C the registers from 0 up. Writes arrive afterwards,
    /// through [`transact`](Self::transact). See [`Setup::publishes`](crate::Setup::publishes).
    fn image(&self, cx: &Context, link: Link, image: &mut [u8]) {}

    /// How a front end answers for it on SPI. This is called as a bench is loaded, and may allocate.
    #[doc(hidden)]
    fn answer_plan(&self) -> Option<AnswerPlan> {
        None
    }

    /// Brings those of the plan's bytes up to date that no rehearsal gives.
    #[doc(hidden)]
    fn fill_plan(&self, cx: &Context, bytes: &mut [u8]) {}

    /// The model, if a program does some of its work.
    #[doc(hidden)]
    fn delegator(&mut self) -> Option<&mut dyn Delegator> {
        None
    }

    /// Traffic from the units on a port that it [controls](crate::Setup::controls).
    fn overhear(&mut self, cx: &mut Context, control: Control, wire: Wire) {}

    /// A timer is due.
    fn timer(&mut self, cx: &mut Context, timer: Timer) {}

    /// Lists the pulses that it can foresee. A front end gets their edges ahead, and times them by its own clock.
    fn pulses(&self, cx: &Context, list: &mut dyn FnMut(Pulse)) {}

    /// A line that the unit listens to has changed. Changes come in the order they were made.
    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {}

    /// Someone else has written this unit's signals: carry on from those values.
    fn adopt(&mut self, cx: &mut Context) {}

    /// [Sends](Context::send) the requests with which a flight computer would bring a real unit to `intent`.
    /// They go to that unit, one at a time.
    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {}

    /// [Sends](Context::send) the requests that read back what [`command_real`](Self::command_real) has set.
    ///
    /// Each field of a command that is named like a signal must then come back with the same value. `was_refused`
    /// says whether the unit refused a command. On SPI and I2C the poll is used in place of this.
    fn read_real(&self, cx: &mut Context, link: Link, intent: Intent, was_refused: bool) {}

    /// Lists the signals that one of those commands sets, or that a reply shows, besides its decoded fields.
    /// A value of NaN withdraws what an earlier command had set.
    fn infer_real(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {}

    /// False for a command that only prepares the way for others, and so needs no acknowledgement.
    fn needs_evidence(&self, command: &[u8]) -> bool {
        true
    }

    /// Lists what a real unit means by its answer to the [poll](crate::Setup::polls).
    fn interpret(&self, answer: &[u8], fields: &mut Fields) {}
}
