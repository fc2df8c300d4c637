//! The words for the loop's events and the engine's errors.

use flatbridge_engine::{CommandError, Layout, PortId};
use flatbridge_link::{Closure, VERSION};
use flatbridge_models::Refusal;
use flatbridge_record::replay::PlaybackEnd;
use flatbridge_record::{EventNote, Journal};
use flatbridge_runtime::front_end::{FrontEndEvent, Staleness, WrongByte};
use flatbridge_runtime::mirror::Rejection;
use flatbridge_runtime::ports::{LineSetting, Mismatch};
use flatbridge_runtime::realtime::link::BenchEvent;
use flatbridge_runtime::realtime::{Disconnect, LoopEvent, Partner};
use flatbridge_runtime::testbed::{BoardEvent, Loss};

use super::BenchInfo;

pub fn describe(journal: &Journal, info: &BenchInfo, event: &BenchEvent) -> EventNote {
    let layout = &*info.layout;
    let (kind, text) = match event {
        BenchEvent::Engine(event) => return journal.describe(layout, event),
        BenchEvent::Loop(LoopEvent::Joined) => ("lockstep", "the flight software has joined".into()),
        BenchEvent::Loop(LoopEvent::Departed(who, how)) => ("lockstep", departure(*who, *how)),
        BenchEvent::Loop(LoopEvent::HostRejected(why)) => ("host", rejection(layout, *why)),
        &BenchEvent::Loop(LoopEvent::FrontEnd(index, event)) => (
            "front_end",
            format!("front end `{}` {}", info.settings.front_ends[index].name, front_end_news(event)),
        ),
        &BenchEvent::Loop(LoopEvent::Mismatch(port, setting)) => {
            ("mismatch", mismatch(layout, port, setting))
        }
        BenchEvent::Loop(LoopEvent::PlaybackEnded(how)) => {
            let cause = match how {
                PlaybackEnd::Over => "the recording ends here",
                PlaybackEnd::Break => {
                    "the run went on after a restore, a reload or a gap, which only `--until` can pass"
                }
                PlaybackEnd::Left => "this bench has been given something that is not in the recording",
            };
            ("replay", format!("{cause}; from now on it gets no recorded input"))
        }
        &BenchEvent::Loop(LoopEvent::Board(board, event)) => {
            ("board", format!("board `{}` {}", layout.board_name(board), board_news(event)))
        }
        &BenchEvent::Loop(LoopEvent::Stale(port, cause)) => {
            ("stale", format!("port `{}` was stale: {}", layout.ports[port].name, staleness(cause)))
        }
    };
    EventNote { kind: kind.into(), text }
}

fn board_news(event: BoardEvent) -> &'static str {
    match event {
        BoardEvent::Joined => "has joined",
        BoardEvent::Lost(Loss::Silent) => "is lost: it has gone silent",
        BoardEvent::Lost(Loss::Ended) => "is lost: its bridge has ended",
        BoardEvent::Lost(Loss::Restarted) => "was lost: its bridge has started afresh",
        BoardEvent::Lost(Loss::Deaf) => "was lost: it did not hear this one",
        BoardEvent::Back => "is back",
        BoardEvent::MissedTraffic => "has had traffic that did not reach this one",
        BoardEvent::Ended => "has ended the run",
    }
}

/// What follows a front end's name.
pub fn front_end_news(event: FrontEndEvent) -> String {
    let news = match event {
        FrontEndEvent::Joined => "has joined",
        FrontEndEvent::Unplugged => "is unplugged; it will be opened again when it is back",
        FrontEndEvent::Silent => "does not answer; `flatbridge front-end flash` gives a Pico the firmware",
        FrontEndEvent::Overflowed => "lost SPI transfers, which came faster than its link could carry them",
        FrontEndEvent::Closed(Closure::PowerUp) => "was reset",
        FrontEndEvent::Closed(Closure::Watchdog) => "was reset by its watchdog",
        FrontEndEvent::Closed(Closure::Crash) => "crashed, and was reset",
        FrontEndEvent::Closed(Closure::LinkTimeout) => {
            "released its pins, since the bridge was silent for too long"
        }
        FrontEndEvent::Closed(Closure::Asked) => "was closed by another program",
        FrontEndEvent::OtherVersion(version) => {
            return format!(
                "speaks version {version} of the link, and this flatbridge version {VERSION}; run `flatbridge front-end flash`"
            );
        }
    };
    news.into()
}

fn staleness(cause: Staleness) -> String {
    let cause = match cause {
        Staleness::Differed { address, byte: Some(WrongByte { place, wire, model }) } => {
            let number = place + 1;
            return format!(
                "byte {number} from address {address:#04X} was {wire:02X} on the wire, and {model:02X} in the model"
            );
        }
        Staleness::Differed { address, byte: None } => {
            return format!("the front end did not answer at address {address:#04X} as the model then did");
        }
        Staleness::GaveUp => {
            "the front end let go of the bus, since an answer was late or the controller stopped clocking"
        }
        Staleness::Broken => "a transfer ended in mid-byte, or its chip select came too soon",
        Staleness::Overflow => "a queue was full",
        Staleness::LateEdge => "a timed edge could not be sent, or cancelled, before its time",
        Staleness::Interrupted => "the link broke, so the last transactions may be lost",
    };
    cause.into()
}

pub fn departure(who: Partner, how: Disconnect) -> String {
    let action = match how {
        Disconnect::Left => "has left the lockstep",
        Disconnect::Died => "has died, or closed the lockstep socket without `leave`",
        Disconnect::Silent => {
            "did not end its turn within the `patience` under [lockstep]; is it waiting for something that takes bench time?"
        }
        Disconnect::Garbled => "said something other than `done` in its turn, or spoke out of turn",
    };
    format!("{} {action}", who.name())
}

fn rejection(layout: &Layout, why: Rejection) -> String {
    let cause = match why {
        Rejection::Malformed => "it is malformed, or echoes a sequence number that was never sent".into(),
        Rejection::Version(version) => format!("it is in version {version} of the protocol, and not 1"),
        Rejection::OtherList => "it is for another list of signals".into(),
        Rejection::Value(signal) => {
            format!(
                "its `{}` is not finite, is out of range, or is part of something whose length is not 1",
                layout.signals[signal.0].name
            )
        }
    };
    format!("a packet from the host was rejected: {cause}")
}

pub fn explain(layout: &Layout, error: CommandError) -> String {
    match error {
        CommandError::ValueRejected => {
            "that value was not taken: it would be physically impossible, or its unit is not running, or its port is held by `sense` or a fault"
                .into()
        }
        CommandError::SetByHost => "the host simulator sets that signal; change it there".into(),
        CommandError::Busy => "a swap of that unit is still under way".into(),
        CommandError::NotAllowed { unit, fault } => {
            let (name, subject) =
                (&layout.units[unit].name, fault.map_or("this fault".into(), |id| format!("fault {id}")));
            format!(
                "{subject} could alter the commands or the power of the real {name}; to allow that, put allow_real_faults = true under [units.{name}]"
            )
        }
        CommandError::OutOfReach { unit } => format!(
            "the bridge cannot do that to the real {}: traffic is in reach only on a split bus, power only with `real_power`, and a reset or a failure mode only in the model",
            layout.units[unit].name
        ),
        CommandError::TooManyFaults => {
            format!("there are {} faults already; clear some", flatbridge_engine::MAX_FAULTS)
        }
        CommandError::NoSuchFault => "there is no such fault; `fault list` shows them".into(),
        CommandError::Refused { unit, refusal } => {
            let reason = match refusal {
                Refusal::Full { room } => format!("has room for only {room} bytes there"),
                Refusal::Unable(reason) => reason.into(),
                _ => "does not take that".into(),
            };
            format!("{} {reason}", layout.units[unit].name)
        }
    }
}

pub fn mismatch(layout: &Layout, port: PortId, found: Mismatch) -> String {
    let port = &layout.ports[port];
    let [theirs, ours] = [found.client, found.port].map(|LineSetting { baud, stop_bits }| {
        format!("{baud} baud with {stop_bits} stop bit{}", if stop_bits == 1 { "" } else { "s" })
    });
    format!("the client of port `{}` is set to {theirs}, but the port has {ours}", port.name)
}
