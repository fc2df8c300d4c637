//! Where the engine's output goes in real time: to the drivers, the timing figures, the tape, probes and monitors.

use std::time::Duration;

use flatbridge_engine::{
    BoardId, BusReply, BusState, Delegation, Drive, Engine, Event, Input, MAX_BOARDS, Monitored, Output,
    PerPort, Piece, PortId,
};
use flatbridge_models::{Direction, SignalId, Signals, Time, Wire};
use flatbridge_record::Tape;

use super::link::{BenchEvent, EngineEnd, MAX_PROBES, Notification};
use super::probe::{Probe, Test};
use super::timing::{Clock, Timing};
use super::{LoopEvent, history};
use crate::exec::ExecServer;
use crate::front_end::{Host, Staleness};
use crate::ports::{Driver, Health, LineSetting, Lost, Mismatch, PollSet, Pty, Units};
use crate::testbed::packet::Traffic;
use crate::testbed::{BoardEvent, Outbox, Sink};

#[derive(Default)]
pub struct Slot {
    /// None while the port is lost and another thread tries to open it again.
    pub driver: Option<Box<dyn Driver>>,
    pub health: Health,
    /// Whether the driver has yet to be serviced for the first time.
    pub is_new: bool,
    /// The state and the error count that the engine was last told.
    pub reported: Option<(BusState, u64)>,
    pub reported_mismatch: Option<Mismatch>,
    /// What a program under `exec` has set its end of a UART to.
    pub exec_setting: Option<LineSetting>,
    pub is_on_front_end: bool,
    pub stale_announced_at: Option<Time>,
}

pub struct Outputs {
    pub ports: PerPort<Slot>,
    pub poll_set: PollSet,
    pub link: EngineEnd,
    pub clock: Clock,
    pub timing: Box<Timing>,
    pub tape: Option<Tape>,
    pub history: Option<history::Writer>,
    pub is_playing_back: bool,
    /// Whether the engine has had an input since the recording last gave it one.
    pub has_taken_input: bool,
    pub exec: Option<Box<ExecServer>>,
    /// Whether the engine is to stop at the instant when it has something for `exec`.
    pub stops_for_exec: bool,
    /// Whether a unit may have a call for its program.
    pub has_calls: bool,
    pub probes: heapless::Vec<Box<Probe>, MAX_PROBES>,
    /// How far restores have put bench time back. Drivers get it added, so that their time never goes back.
    pub rewound: Duration,
    /// For front ends, which take them later in the pass.
    pub line_changes: heapless::Vec<(PortId, Drive, Time), 256>,
    /// One for each peer in a testbed.
    pub outboxes: Vec<Outbox>,
    /// For the loop, which acts on them later in the pass.
    pub board_events: heapless::Vec<(BoardId, BoardEvent), { 4 * MAX_BOARDS }>,
}

impl Outputs {
    pub fn new(ports: usize, poll_set: PollSet, link: EngineEnd) -> Self {
        Self {
            ports: (0..ports).map(|_| Slot::default()).collect(),
            poll_set,
            link,
            clock: Clock::start(Time::ZERO),
            timing: Box::default(),
            tape: None,
            history: None,
            is_playing_back: false,
            has_taken_input: false,
            exec: None,
            stops_for_exec: false,
            has_calls: false,
            probes: heapless::Vec::new(),
            rewound: Duration::ZERO,
            line_changes: heapless::Vec::new(),
            outboxes: Vec::new(),
            board_events: heapless::Vec::new(),
        }
    }

    /// The bench time at which a port's driver is to be called.
    pub fn deadline(&self, port: PortId) -> Option<Time> {
        let slot = &self.ports[port];
        let deadline = if slot.is_new { Time::ZERO } else { slot.driver.as_ref()?.deadline()? };
        Some(Time::ZERO + (deadline - (Time::ZERO + self.rewound)))
    }

    fn undecided_probes(&mut self) -> impl Iterator<Item = &mut Box<Probe>> {
        self.probes.iter_mut().filter(|probe| probe.evidence.verdict.is_none())
    }

    /// Shows traffic to `dump`, to the probes, and to the lead of a testbed.
    fn monitor(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored, is_severed: bool) {
        self.link.tap(time, port, direction, seen);
        for probe in self.undecided_probes().filter(|probe| !is_severed || probe.watches_a_unit()) {
            probe.on_traffic(time, port, direction, seen);
        }
        if let Some(outbox) = self.outboxes.first_mut() {
            outbox.add_traffic(|| Traffic { time, port, direction, is_severed, content: seen.into() });
        }
    }

    pub fn attach(&mut self, port: PortId, driver: Box<dyn Driver>) {
        let slot = &mut self.ports[port];
        (slot.driver, slot.is_new, slot.health.is_lost, slot.health.state) =
            (Some(driver), true, false, BusState::Active);
    }

    pub fn set_baud(&mut self, port: PortId, baud: u32) {
        self.ports[port].health.baud = Some(baud);
        self.call(port, |driver, _, _| driver.set_baud(baud));
    }

    /// Compares a UART with its client under `exec`, at some traffic between the two.
    pub fn compare_with_exec(&mut self, port: PortId) -> Option<Mismatch> {
        let slot = &mut self.ports[port];
        slot.health.mismatch = slot.driver.as_ref()?.compare(slot.exec_setting?);
        self.announce_mismatch(port, self.clock.now());
        self.ports[port].health.mismatch
    }

    pub fn announce_mismatch(&mut self, port: PortId, time: Time) {
        let slot = &mut self.ports[port];
        if let Some(new) = slot.health.mismatch.filter(|&it| slot.reported_mismatch != Some(it)) {
            self.link.announce(time, BenchEvent::Loop(LoopEvent::Mismatch(port, new)));
        }
        slot.reported_mismatch = slot.health.mismatch;
    }

    pub fn track_delivery(&mut self, is_clients_turn: bool) {
        for pty in self.ptys() {
            pty.track_delivery(is_clients_turn);
        }
    }

    pub fn begin_batches(&mut self) {
        for pty in self.ptys() {
            pty.begin_batch();
        }
    }

    pub fn end_batches(&mut self) {
        for port in self.ports.ids() {
            self.call(port, |driver, health, _| driver.pty().map_or(Ok(()), |pty| pty.end_batch(health)));
        }
    }

    pub fn has_delivered(&mut self) -> bool {
        self.ptys().all(|pty| pty.has_delivered())
    }

    fn ptys(&mut self) -> impl Iterator<Item = &mut Pty> {
        self.ports.iter_mut().filter_map(|slot| slot.driver.as_mut()?.pty())
    }

    /// A port's health, with `exec` among its clients.
    pub fn health_of(&self, port: PortId) -> Health {
        let (health, exec) = (self.ports[port].health, self.exec.as_ref());
        let listeners = exec.map_or(0, |exec| exec.listeners(port));
        Health { clients: health.clients.map(|clients| clients + listeners), ..health }
    }

    /// Gives a CAN frame from one client of `exec` to the others on its bus.
    pub fn share(&mut self, port: PortId, wire: Wire, sender: usize) {
        if let Some(exec) = &mut self.exec {
            self.ports[port].health.dropped += exec.transmit(port, wire, Some(sender));
        }
        if self.ports[port].health.clients > Some(0) {
            self.transmit_to_driver(port, wire);
        }
    }

    fn transmit_to_driver(&mut self, port: PortId, wire: Wire) {
        self.call(port, |driver, health, outputs| {
            driver.transmit(wire, outputs.clock.now() + outputs.rewound, health)
        });
        let health = &mut self.ports[port].health;
        health.dropped += u64::from(health.is_lost);
    }

    /// Calls a port's driver, if it has one. The driver leaves its slot meanwhile, so that the call may lead the
    /// engine to use the others.
    pub fn call(
        &mut self,
        port: PortId,
        call: impl FnOnce(&mut dyn Driver, &mut Health, &mut Self) -> Result<(), Lost>,
    ) {
        let Some(mut driver) = self.ports[port].driver.take() else { return };
        let mut health = self.ports[port].health;
        match call(&mut *driver, &mut health, self) {
            Ok(()) => self.ports[port].driver = Some(driver),
            Err(cause) => {
                (health.is_lost, health.state) = (true, BusState::Down);
                health.losses += 1;
                self.poll_set.unregister(|poll_set| driver.register(false, poll_set));
                self.link.notify(Notification::PortLost { port, cause, driver });
            }
        }
        self.ports[port].health = health;
    }
}

impl Output for Outputs {
    fn transmit(&mut self, port: PortId, wire: Wire) {
        if self.exec.as_ref().is_some_and(|exec| exec.listeners(port) > 0) {
            let garbled = self.compare_with_exec(port).and_then(|it| it.garble_output(wire.payload()));
            let (heard, health) =
                (garbled.as_deref().map_or(wire, Wire::Bytes), &mut self.ports[port].health);
            health.dropped += self.exec.as_mut().map_or(0, |exec| exec.transmit(port, heard, None));
            if health.clients.unwrap_or(0) == 0 {
                return;
            }
        }
        self.transmit_to_driver(port, wire);
    }

    fn wants_to_stop(&mut self, signals: &Signals) -> bool {
        let has_news = self.exec.as_mut().is_some_and(|exec| {
            exec.watch_power(signals);
            self.stops_for_exec && exec.has_news()
        });
        !self.is_playing_back && (has_news || (self.has_calls && self.clock.is_held()))
    }

    fn on_call(&mut self) {
        self.has_calls = true;
    }

    fn drive(&mut self, port: PortId, drive: Drive, time: Time) {
        self.call(port, |driver, health, _| driver.drive(drive, time, health));
        if self.ports[port].is_on_front_end && self.line_changes.push((port, drive, time)).is_err() {
            self.count_stale(port, 1, Staleness::Overflow, time);
        }
        if let Some(exec) = &mut self.exec {
            exec.drive(port, drive);
        }
        if let Some(tape) = &mut self.tape {
            tape.drive(port, drive, time);
        }
    }

    fn on_event(&mut self, time: Time, event: Event) {
        if let Event::BaudChanged { port, baud, .. } = event {
            self.set_baud(port, baud);
        }
        if let Some(tape) = &mut self.tape {
            tape.on_event(time, event.clone());
        }
        self.link.announce(time, BenchEvent::Engine(event));
    }

    fn on_reply(&mut self, due: Time) {
        if !self.clock.is_held() {
            self.timing.record_reply(self.clock.now() - due);
        }
    }

    fn on_traffic(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        if let Some(tape) = &mut self.tape {
            tape.on_traffic(time, port, direction, seen);
        }
        self.monitor(time, port, direction, seen, false);
    }

    fn on_severed(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        self.monitor(time, port, direction, seen, true);
    }

    fn on_crossing_edge(&mut self, signal: SignalId, level: bool) {
        self.outboxes.iter_mut().for_each(|outbox| outbox.add_edge(signal, level));
    }

    fn on_image(&mut self, time: Time, port: PortId, image: &[u8]) {
        if let Some(tape) = &mut self.tape {
            tape.on_image(time, port, image);
        }
    }

    fn on_tick(&mut self, time: Time, ticks: u64, signals: &Signals) {
        if let Some(tape) = &mut self.tape {
            tape.on_tick(time, ticks, signals);
        }
        if let Some(history) = &mut self.history {
            history.sample(time, signals);
        }
        for probe in self.undecided_probes() {
            probe.on_tick(time, signals);
        }
    }

    fn on_input(&mut self, input: &Input) {
        self.has_taken_input = true;
        if let Some(tape) = &mut self.tape {
            tape.on_input(input);
        }
    }
}

impl Sink for Outputs {
    fn outbox(&mut self, peer: usize) -> &mut Outbox {
        &mut self.outboxes[peer]
    }

    fn clock(&mut self) -> &mut Clock {
        &mut self.clock
    }

    fn on_board(&mut self, time: Time, board: BoardId, event: BoardEvent) {
        let is_blinded = |probe: &Probe| match event {
            BoardEvent::Lost(_) => probe.needs(board),
            BoardEvent::MissedTraffic => probe.needs(board) && matches!(probe.test, Test::Frames(_)),
            BoardEvent::Joined | BoardEvent::Back | BoardEvent::Ended => false,
        };
        for probe in self.undecided_probes().filter(|probe| is_blinded(probe)) {
            probe.lose_sight(board, time);
        }
        self.board_events.push((board, event)).ok();
        self.link.announce(time, BenchEvent::Loop(LoopEvent::Board(board, event)));
    }

    fn on_remote_traffic(&mut self, traffic: &Traffic, seen: Monitored) {
        self.monitor(traffic.time, traffic.port, traffic.direction, seen, traffic.is_severed);
    }
}

/// One SPI or I2C port of the engine, as its driver sees it.
pub struct PortUnits<'a> {
    pub engine: &'a mut Engine,
    pub outputs: &'a mut Outputs,
    pub port: PortId,
}

impl Units for PortUnits<'_> {
    fn transact(&mut self, address: u32, written: &[u8], read: &mut [u8]) -> bool {
        self.engine.transact(self.port, address, written, read, self.outputs)
    }

    fn transfer(&mut self, piece: Piece, read: &mut [u8]) -> BusReply {
        self.engine.transfer(self.port, piece, read, self.outputs)
    }

    fn delegation(&mut self, address: u32) -> Option<Delegation> {
        self.engine.delegation(self.port, address)
    }

    fn end_write(&mut self, address: u32) {
        self.engine.end_write(self.port, address, self.outputs);
    }

    fn recover(&mut self, pulses: u16) -> bool {
        self.engine.recover(self.port, pulses, self.outputs)
    }

    fn image(&mut self, address: u32, image: &mut [u8]) -> bool {
        self.engine.image(self.port, address, image, self.outputs)
    }

    fn is_real_time(&self) -> bool {
        !self.outputs.clock.is_held()
    }

    fn requests(&self) -> [u16; 2] {
        self.engine.requests(self.port)
    }

    fn is_other_end_ready(&self) -> bool {
        self.engine.is_other_end_ready(self.port)
    }

    fn report_armed(&mut self, is_armed: bool) {
        self.engine.report_armed(self.port, is_armed, self.outputs);
    }
}
