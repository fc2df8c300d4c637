//! A front end's discrete lines. A pulse that can be foreseen is sent ahead with its times, and any other edge as it comes.

use std::time::Duration;

use flatbridge_engine::{Drive, Engine, PortId};
use flatbridge_link::{self as link, Channel, Pull, ToFrontEnd};
use flatbridge_models::Time;

use super::clock::ClockTie;
use super::spi::SpiBus;
use super::{Host, Staleness};
use crate::ports::{Bias, Line};

/// How long before its time a pulse is sent: several pings, in case the tick is slow, and a slow link's delay.
const LEAD: Duration = Duration::from_millis(20);
/// Times that the engine works out in two ways may differ by its rounding.
const TOLERANCE: Duration = Duration::from_micros(1);

#[derive(Default)]
pub struct Lines {
    lines: Vec<LinePin>,
    timed_port: Option<PortId>,
    /// A pulse before this could not have been sent ahead, since the front end had only just joined.
    settled_at: Time,
    /// Whether the engine has been restored, and so may have other levels than the inputs do.
    has_jumped: bool,
}

struct LinePin {
    port: PortId,
    pin: u8,
    line: Line,
    /// For an input: what the engine was last told.
    level: Option<bool>,
    /// For an output: what the front end is doing as of now, the edges that it has ahead, and the next pulse.
    driven: Option<Drive>,
    ahead: heapless::Deque<(Time, Drive), 4>,
    foreseen: Option<Time>,
    /// For an SPI unit's interrupt: the edges that wait until its answer plan shows their cause, and for which refresh.
    waiting: Option<heapless::Deque<(u64, Drive), 8>>,
}

impl LinePin {
    fn voltage(&self, drive: Drive) -> link::Drive {
        match drive {
            Drive::Released => link::Drive::Released,
            _ if (drive == Drive::Active) == self.line.active_low => link::Drive::Low,
            _ if self.line.open_drain => link::Drive::Released,
            _ => link::Drive::High,
        }
    }

    fn drive_now(&mut self, drive: Drive, channel: &mut Channel) -> bool {
        let is_sent = channel.send(&ToFrontEnd::Drive { pin: self.pin, drive: self.voltage(drive) });
        self.driven = is_sent.then_some(drive);
        self.ahead.clear();
        is_sent
    }
}

impl Lines {
    pub fn add(&mut self, port: PortId, pin: u8, line: &Line) {
        let (level, driven, ahead, foreseen, waiting) = Default::default();
        self.lines.push(LinePin { port, pin, line: line.clone(), level, driven, ahead, foreseen, waiting });
    }

    pub fn mark_interrupts(&mut self, is_interrupt: impl Fn(PortId) -> bool) {
        for own in &mut self.lines {
            own.waiting = is_interrupt(own.port).then(Default::default);
        }
    }

    /// The pin of an output that drives both ways, and whether it is high while active.
    pub fn find_output(&self, is_wanted: impl Fn(PortId) -> bool) -> Option<(u8, bool)> {
        let own = self
            .lines
            .iter()
            .find(|own| own.line.is_output && !own.line.open_drain && is_wanted(own.port))?;
        Some((own.pin, !own.line.active_low))
    }

    /// The line that last had a pulse sent ahead.
    pub fn timed_port(&self) -> Option<PortId> {
        self.timed_port
    }

    /// A session has begun.
    pub fn begin(&mut self, channel: &mut Channel, now: Time) {
        self.settled_at = now + 2 * LEAD;
        for own in &mut self.lines {
            let pull = match own.line.bias {
                Bias::None => Pull::None,
                Bias::PullUp => Pull::Up,
                Bias::PullDown => Pull::Down,
            };
            channel.send(&ToFrontEnd::Line { pin: own.pin, pull, is_watched: !own.line.is_output });
            own.driven = None;
            own.ahead.clear();
            own.waiting.iter_mut().for_each(heapless::Deque::clear);
        }
    }

    /// Bench time has jumped to `now`.
    pub fn jump(&mut self, now: Time) {
        (self.has_jumped, self.settled_at) = (true, now + 2 * LEAD);
        for own in &mut self.lines {
            own.driven = None;
            own.ahead.clear();
        }
    }

    pub fn take_levels(&mut self, levels: u32, time: Time, engine: &mut Engine, host: &mut dyn Host) {
        for own in self.lines.iter_mut().filter(|own| !own.line.is_output) {
            let level = (levels >> own.pin & 1 == 1) != own.line.active_low;
            if own.level.replace(level) != Some(level) {
                engine.receive_past_edge(own.port, level, time, host);
            }
        }
    }

    pub fn drive(
        &mut self,
        (port, drive, time): (PortId, Drive, Time),
        (channel, spi): (&mut Channel, Option<&mut SpiBus>),
        host: &mut dyn Host,
    ) {
        let Some(own) = self.lines.iter_mut().find(|own| own.port == port) else { return };
        let is_now = |at: Time| (at - time).max(time - at) <= TOLERANCE;
        if own.ahead.front().is_some_and(|&(at, sent)| sent == drive && is_now(at)) {
            own.ahead.pop_front();
            own.driven = Some(drive);
        } else if let (Some(waiting), Some(spi)) = (&mut own.waiting, spi)
            && (drive == Drive::Active || !waiting.is_empty())
        {
            if waiting.push_back((spi.ask_for_refresh(), drive)).is_err() {
                host.count_stale(port, 1, Staleness::Overflow, time);
            }
        } else if !own.drive_now(drive, channel) {
            host.count_stale(port, 1, Staleness::Overflow, time);
        } else if drive == Drive::Active && own.foreseen.is_some_and(is_now) && time > self.settled_at {
            host.count_stale(port, 1, Staleness::LateEdge, time);
        }
    }

    /// `refreshed` is the number of the last refresh of the answer plans that the front end has.
    pub fn update(
        &mut self,
        engine: &mut Engine,
        (channel, clock, refreshed): (&mut Channel, &ClockTie, u64),
        host: &mut dyn Host,
        now: Time,
    ) {
        if std::mem::take(&mut self.has_jumped) {
            for (port, level) in self.lines.iter().filter_map(|own| Some((own.port, own.level?))) {
                engine.receive_past_edge(port, level, now, host);
            }
        }
        for own in self.lines.iter_mut().filter(|own| own.line.is_output) {
            while let Some((_, drive)) =
                own.waiting.as_mut().and_then(|it| it.pop_front_if(|edge| edge.0 <= refreshed))
            {
                own.drive_now(drive, channel);
            }
            if own.waiting.as_ref().is_some_and(|waiting| !waiting.is_empty()) {
                continue;
            }
            let (wanted, pulse) =
                (engine.driven(own.port).unwrap_or(Drive::Released), engine.next_pulse(own.port));
            own.foreseen = pulse.map(|pulse| pulse.0);
            let is_void = |&&(at, drive): &&(Time, Drive)| {
                at + TOLERANCE < engine.now() || (drive == Drive::Active && own.foreseen != Some(at))
            };
            let void_at = own.ahead.iter().find(is_void).map(|edge| edge.0);
            if void_at.is_some_and(|at| at < now + clock.round_trip()) {
                // The edge may be on the wire before it is cancelled.
                host.count_stale(own.port, 1, Staleness::LateEdge, now);
            }
            if void_at.is_some() || own.driven != Some(wanted) {
                own.drive_now(wanted, channel);
            }
            let Some((rise, width)) = pulse else { continue };
            let edges = [(rise, Drive::Active), (rise + width, Drive::Inactive)];
            if (now + clock.round_trip() / 2..now + LEAD).contains(&rise)
                && !own.ahead.iter().any(|edge| *edge == edges[0])
            {
                for (time, drive) in edges {
                    let Some(at) = clock.chip_time(time).filter(|_| !own.ahead.is_full()) else { break };
                    if channel.send(&ToFrontEnd::Edge { pin: own.pin, drive: own.voltage(drive), at }) {
                        own.ahead.push_back((time, drive)).ok();
                        self.timed_port = Some(own.port);
                    }
                }
            }
        }
    }
}
