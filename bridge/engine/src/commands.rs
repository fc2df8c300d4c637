//! Commands to the engine, their errors, and the events that it reports.

use flatbridge_models::{Refusal, SignalId};
use serde::{Deserialize, Serialize};

use super::faults::Fault;
use super::host::HostPhase;
use super::real::{Outcome, Straggler};
use super::state::Mode;
use super::{Parcel, Pass, PortId, Sample, UnitId, Unmodelled};

/// The longest write to a real unit on SPI or I2C, and the longest answer to a poll.
pub type TransferData = heapless::Vec<u8, 160>;

/// A command, already checked against the [`Layout`](super::Layout).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Set(SignalId, f64),
    /// With `sync`, the real unit is commanded into the model's state.
    Swap {
        unit: UnitId,
        to: Mode,
        sync: bool,
    },
    /// Takes up the mode that a unit had before a restart.
    Resume {
        unit: UnitId,
        mode: Mode,
    },
    /// Runs `on_release`, because the bridge is ending.
    Release {
        unit: UnitId,
    },
    RestartShadow {
        unit: UnitId,
    },
    /// A real unit's answer to its poll, if it gave one.
    Polled {
        unit: UnitId,
        answer: Option<TransferData>,
    },
    AddFault(Fault),
    /// One fault, or all.
    ClearFault(Option<u32>),
    /// What became of our own writes to a real unit on SPI or I2C, and its answer to a poll after them.
    Delivered {
        unit: UnitId,
        delivery: Outcome,
        answer: Option<TransferData>,
    },
    /// After a restore: this real unit may be running.
    Doubt {
        unit: UnitId,
        outcome: Outcome,
    },
    /// After a restore: this real unit may yet answer this request.
    ExpectLateReply {
        unit: UnitId,
        straggler: Straggler,
    },
    Send(Parcel),
    /// The latest fault has this id. The boards of a testbed number theirs as one.
    CountFaults(u32),
    /// Gives a fault's trigger on another board its present value, before the fault is added.
    Import(Sample),
}

/// For [`Command::AddFault`] the new fault's id, for [`Command::Send`] any [`Stopped`](crate::Stopped), and otherwise zero.
pub type CommandResult = Result<u32, CommandError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandError {
    /// The model rejected the value, and kept its own.
    ValueRejected,
    /// The host simulator sets that signal.
    SetByHost,
    /// A swap is still under way.
    Busy,
    /// This fault, or the one being added, needs the bench file's permission to touch this real unit.
    NotAllowed {
        unit: UnitId,
        fault: Option<u32>,
    },
    /// The bridge has no way to do this to the real unit.
    OutOfReach {
        unit: UnitId,
    },
    TooManyFaults,
    NoSuchFault,
    /// This unit's buffer does not take what was sent.
    Refused {
        unit: UnitId,
        refusal: Refusal,
    },
}

/// Something that the engine did or noticed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Swapped {
        unit: UnitId,
        mode: Mode,
    },
    FailedOver {
        unit: UnitId,
    },
    TwoResponders {
        unit: UnitId,
        port: PortId,
        times: u64,
    },
    /// A real unit did not answer a command of the bridge's own.
    Unconfirmed {
        unit: UnitId,
    },
    FaultStarted {
        id: u32,
    },
    FaultEnded {
        id: u32,
    },
    Host(HostPhase),
    /// A real unit on SPI or I2C must get this write, of the flight computer's or of our own.
    WriteForReal {
        unit: UnitId,
        bytes: TransferData,
    },
    /// A command of the bridge's own was not confirmed, for another reason than silence.
    InDoubt {
        unit: UnitId,
        outcome: Outcome,
    },
    /// A real unit does not answer the flight computer, or does not stream.
    Silent {
        unit: UnitId,
    },
    /// A model has accepted something that it does not simulate.
    Unmodelled(Unmodelled),
    BaudChanged {
        unit: UnitId,
        port: PortId,
        baud: u32,
    },
    /// A unit's program has raised an error, or is gone.
    ModelFailed {
        unit: UnitId,
        cause: heapless::String<160>,
    },
}

impl Pass<'_> {
    pub(super) fn execute(&mut self, command: Command, framers: &mut super::Framers) -> CommandResult {
        match command {
            Command::Set(signal, _) if self.is_set_by_host(signal) => return Err(CommandError::SetByHost),
            Command::Set(signal, value) => {
                self.overwrite(signal, value);
                if self.state.signals.get(signal) != value {
                    return Err(CommandError::ValueRejected);
                }
            }
            Command::Swap { unit, to, sync } => self.swap(unit, to, sync)?,
            Command::Resume { unit, mode } => {
                if mode.is_real() {
                    self.check_faults_before_real(unit)?;
                }
                self.resume(unit, mode);
            }
            Command::Release { unit } => {
                self.state.units[unit].is_released = true;
                // A cut bus must not keep the safe command from its unit.
                self.clear_all_faults();
                // No request may delay the safe command.
                self.abandon_requests(unit, |_| true);
                self.release_real(unit);
                self.advance_real_side(unit);
            }
            Command::RestartShadow { unit } => self.restart_shadow(unit),
            Command::Polled { unit, answer } => self.take_poll(unit, answer.as_deref()),
            Command::AddFault(fault) => return self.add_fault(fault),
            Command::ClearFault(Some(id)) => self.clear_fault(id)?,
            Command::ClearFault(None) => self.clear_all_faults(),
            Command::Delivered { unit, delivery, answer } => {
                self.take_delivery(unit, delivery, answer.as_deref())
            }
            Command::Doubt { unit, outcome } => self.doubt(unit, outcome),
            Command::ExpectLateReply { unit, straggler } => self.expect_late_reply(unit, straggler),
            Command::CountFaults(latest) => self.state.faults_added = latest,
            Command::Import(sample) => {
                self.state.signals.pin_measured(sample.signal, sample.truth, sample.reported)
            }
            Command::Send(parcel) => {
                return Ok(self.take_parcel(&parcel, framers)?.map_or(0, |why| why as u32));
            }
        }
        Ok(0)
    }
}
