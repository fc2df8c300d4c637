//! The link to one front end, from bytes to bytes: joining it, noticing that it has gone, and handing on its messages.

use std::time::Duration;

use flatbridge_engine::{Engine, PerPort, PortId, Role, UnitId};
use flatbridge_link::{Channel, Counts, Damage, Deframer, End, FromFrontEnd, SpiEnd, ToFrontEnd};
use flatbridge_models::Time;

use super::clock::ClockTie;
use super::i2c::{I2cBus, Plan};
use super::lines::Lines;
use super::spi::{PlanError, SpiBus};
use super::{Connector, FrontEndEvent, Host, Staleness, planned_buses, spi_store_len};
use crate::ports::{Backing, Options, PortConfig};

/// It is longer than the front end's own timeout, so that its pins are released before it counts as lost.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(250);
const OPEN_INTERVAL: Duration = Duration::from_millis(50);
/// A front end that has never answered is reported after so many tries.
const QUIET_TRIES: u32 = 20;

#[derive(Clone, Copy)]
enum Phase {
    Opening { next_try: Time, tries: u32 },
    Open { heard_at: Time },
}

pub struct Session {
    deframer: Deframer,
    state: State,
}

struct State {
    index: usize,
    ports: Vec<PortId>,
    phase: Phase,
    channel: Channel,
    clock: ClockTie,
    counts: Counts,
    buses: Vec<I2cBus>,
    spi: Option<SpiBus>,
    lines: Lines,
    /// So that a lasting trouble is announced once.
    announced: Option<FrontEndEvent>,
}

impl Session {
    /// The session of the front end at `index`. `serial` tells this run's sessions from the last one's.
    pub fn new(
        index: usize,
        ports: &PerPort<PortConfig>,
        engine: &Engine,
        serial: u16,
    ) -> Result<Box<Self>, (UnitId, PlanError)> {
        let (layout, mut spi) = (engine.layout(), None);
        let mut state = State {
            index,
            ports: Vec::new(),
            phase: Phase::Opening { next_try: Time::ZERO, tries: 0 },
            channel: Channel::new(End::Bridge),
            clock: ClockTie::default(),
            counts: Counts::default(),
            buses: Vec::new(),
            spi: None,
            lines: Lines::default(),
            announced: None,
        };
        state.channel.begin(serial);
        let spi_len = spi_store_len(index, ports, layout)?;
        let mut next_place = spi_len;
        for (port, config) in ports.entries() {
            let Backing::FrontEnd { front_end, connector, .. } = config.backing else { continue };
            match (connector, &config.options) {
                _ if front_end != index => continue,
                (Connector::I2c { bus }, _) if planned_buses(index, ports).any(|it| it == port) => {
                    state.buses.push(I2cBus::new(
                        port,
                        bus,
                        layout,
                        Some(Plan::new(layout, port, next_place)),
                    ));
                    next_place += Plan::store_len(layout, port);
                }
                (Connector::I2c { bus }, _) => state.buses.push(I2cBus::new(port, bus, layout, None)),
                (Connector::Line { pin }, Options::Gpio(line)) => state.lines.add(port, pin, line),
                (Connector::Spi, Options::SpiTarget(target)) => spi = Some((port, target.mode)),
                (Connector::Line { .. } | Connector::Spi, _) => continue,
            }
            state.ports.push(port);
        }
        let shows = |port: PortId, signal| matches!(layout.ports[port].role, Role::Output { source, .. } if source == Some(signal));
        let busy_line = |signal| state.lines.find_output(|port| shows(port, signal));
        state.spi = spi.map(|bus| SpiBus::new(bus, spi_len, engine, busy_line)).transpose()?;
        if let Some(spi) = &state.spi {
            state.lines.mark_interrupts(|port| spi.interrupts(layout).any(|signal| shows(port, signal)));
        }
        Ok(Box::new(Self { deframer: Deframer::EMPTY, state }))
    }

    /// Its front end's place among the bench's.
    pub fn index(&self) -> usize {
        self.state.index
    }

    pub fn ports(&self) -> &[PortId] {
        &self.state.ports
    }

    pub fn deadline(&self) -> Time {
        match self.state.phase {
            Phase::Opening { next_try, .. } => next_try,
            Phase::Open { heard_at } => heard_at + SILENCE_TIMEOUT,
        }
    }

    pub fn has_output(&self) -> bool {
        self.state.channel.has_output()
    }

    pub fn take_output(&mut self, buffer: &mut [u8]) -> usize {
        self.state.channel.take_output(buffer)
    }

    pub fn close(&mut self) {
        self.state.channel.notify(&ToFrontEnd::Close);
    }

    /// Bench time has jumped to `now`.
    pub fn jump(&mut self, now: Time) {
        let (Phase::Opening { next_try: time, .. } | Phase::Open { heard_at: time }) = &mut self.state.phase;
        (*time, self.state.clock) = (now, ClockTie::default());
        self.state.lines.jump(now);
        self.state.spi.iter_mut().for_each(SpiBus::jump);
        self.state.buses.iter_mut().for_each(I2cBus::jump);
    }

    pub fn receive(&mut self, mut bytes: &[u8], engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let state = &mut self.state;
        while let Some(frame) = self.deframer.next(&mut bytes) {
            match frame {
                Ok(frame) if frame.sender == End::FrontEnd && frame.session == state.channel.session() => {
                    match frame.message() {
                        Some(FromFrontEnd::Closed(closure)) => {
                            state.lose(FrontEndEvent::Closed(closure), engine, host, now)
                        }
                        message => {
                            state.hear(host, now);
                            if let (true, Some(message)) = (state.channel.accept(&frame), message) {
                                state.take(message, engine, host, now);
                            }
                        }
                    }
                }
                Ok(_) => {}
                Err(Damage::Version(version)) => {
                    state.announce(FrontEndEvent::OtherVersion(version), host, now)
                }
                Err(Damage::Spoiled) if matches!(state.phase, Phase::Open { .. }) => {
                    state.count_errors(1, host);
                    state.channel.ask_again();
                }
                Err(Damage::Spoiled) => {}
            }
        }
    }

    /// Sends whatever the front end does not know yet.
    pub fn update(&mut self, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let (is_due, state) = (self.deadline() <= now, &mut self.state);
        while let Some(change) = host.next_line_change(&state.ports) {
            if let Phase::Open { .. } = state.phase {
                state.lines.drive(change, (&mut state.channel, state.spi.as_mut()), host);
            }
        }
        match state.phase {
            Phase::Opening { tries, .. } if is_due => {
                if tries == QUIET_TRIES && state.announced.is_none() {
                    state.announce(FrontEndEvent::Silent, host, now);
                }
                state.phase =
                    Phase::Opening { next_try: now + OPEN_INTERVAL, tries: tries.saturating_add(1) };
                state.channel.begin(state.channel.session().wrapping_add(1));
                state.channel.notify(&ToFrontEnd::Open);
            }
            Phase::Opening { .. } => {}
            Phase::Open { .. } if is_due => state.lose(FrontEndEvent::Silent, engine, host, now),
            Phase::Open { .. } => {
                for bus in &mut state.buses {
                    bus.update(engine, &mut state.channel, now);
                }
                if let Some(spi) = &mut state.spi {
                    spi.update(engine, &mut state.channel, now);
                }
                let refreshed = state.spi.as_ref().map_or(0, SpiBus::refreshed);
                state.lines.update(engine, (&mut state.channel, &state.clock, refreshed), host, now);
            }
        }
    }

    pub fn lose(&mut self, event: FrontEndEvent, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        self.state.lose(event, engine, host, now);
    }
}

impl State {
    fn announce(&mut self, event: FrontEndEvent, host: &mut dyn Host, now: Time) {
        if self.announced.replace(event) != Some(event) {
            host.announce(self.index, event, now);
        }
    }

    fn hear(&mut self, host: &mut dyn Host, now: Time) {
        if let Phase::Opening { .. } = std::mem::replace(&mut self.phase, Phase::Open { heard_at: now }) {
            (self.clock, self.counts) = Default::default();
            self.lines.begin(&mut self.channel, now);
            for &port in &self.ports {
                host.health(port).is_lost = false;
            }
            self.announce(FrontEndEvent::Joined, host, now);
        }
    }

    fn lose(&mut self, event: FrontEndEvent, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        if let Phase::Open { .. } = self.phase {
            self.phase = Phase::Opening { next_try: now, tries: 0 };
            // Whatever else the old session sends must not bring it back.
            self.channel.begin(self.channel.session().wrapping_add(1));
            for bus in &mut self.buses {
                bus.end(engine, host, now);
            }
            if let Some(spi) = &mut self.spi {
                spi.end(engine, host, now);
            }
            for &port in &self.ports {
                let health = host.health(port);
                (health.is_lost, health.losses) = (true, health.losses + 1);
            }
            self.announce(event, host, now);
        }
    }

    /// The ports share their link, so each shows all of its errors.
    fn count_errors(&self, count: u32, host: &mut dyn Host) {
        for &port in &self.ports {
            host.health(port).errors += u64::from(count);
        }
    }

    fn take(&mut self, message: FromFrontEnd, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        match message {
            FromFrontEnd::Closed(_) => {}
            FromFrontEnd::Ping(ping) => {
                self.clock.note_ping(ping, now);
                self.channel.notify(&ToFrontEnd::Pong(ping));
            }
            FromFrontEnd::Status { ping, sent_at, answered_at, counts } => {
                self.clock.take_sample(ping, sent_at, answered_at);
                self.take_counts(counts, host, now);
            }
            FromFrontEnd::I2c { bus, events } => {
                if let Some(bus) = self.buses.iter_mut().find(|it| it.index == bus) {
                    for event in events {
                        bus.take(event, engine, &mut self.channel, host, now);
                    }
                }
            }
            FromFrontEnd::Levels { at, levels } => {
                self.lines.take_levels(levels, self.clock.bench_time(at, now).unwrap_or(now), engine, host);
            }
            FromFrontEnd::Spi { end: SpiEnd::Overflow, .. } => {
                self.lose(FrontEndEvent::Overflowed, engine, host, now)
            }
            FromFrontEnd::Spi { select, woven, run, end } => {
                self.spi
                    .iter_mut()
                    .for_each(|spi| spi.take_piece((select, woven, run, end), engine, host, now));
            }
            FromFrontEnd::SpiAgain(count) => {
                self.spi.iter_mut().for_each(|spi| spi.take_repeats(count, engine, host, now))
            }
            FromFrontEnd::SpiCommitted => self.spi.iter_mut().for_each(SpiBus::take_commit),
        }
    }

    /// The front end does not say whose an overflow or a late edge was, so the first port that it can be stands for all.
    fn take_counts(&mut self, counts: Counts, host: &mut dyn Host, now: Time) {
        let before = std::mem::replace(&mut self.counts, counts);
        self.count_errors(counts.spoiled_frames.wrapping_sub(before.spoiled_frames), host);
        let first = self.buses.first().map(|bus| bus.port).or(self.ports.first().copied());
        if let (Some(port), count @ 1..) = (first, counts.overflows.wrapping_sub(before.overflows)) {
            host.health(port).queue_full += u64::from(count);
            host.count_stale(port, count.into(), Staleness::Overflow, now);
        }
        if let (Some(port), count @ 1..) =
            (self.lines.timed_port(), counts.late_edges.wrapping_sub(before.late_edges))
        {
            host.count_stale(port, count.into(), Staleness::LateEdge, now);
        }
    }
}
