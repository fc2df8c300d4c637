//! The loop's link to the other boards of a testbed. docs/testbed.md says what users see of it.
//!
//! The lead and each follower exchange a packet on every tick, over a socket that never blocks. `flatbridge-zenoh`
//! has the other end.
//!
//! ```text
//! waiting ──a packet──► connected ──silence, its end or its restart──► lost
//!                           ▲───────────────a packet────────────────────┘
//! ```

mod clock;
mod outbox;
pub mod packet;
mod peer;

use std::hash::BuildHasher;
use std::os::fd::OwnedFd;
use std::time::Duration;

use flatbridge_engine::{
    BoardId, BoardPhase, Engine, LEAD, MAX_BOARDS, MAX_IMPORTED_AT_ONCE, Monitored, Output, Sample,
    TestbedLayout,
};
use flatbridge_models::{SignalId, Time};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use self::clock::{ClockEstimate, Exchange};
pub use self::outbox::Outbox;
use self::packet::{Entry, Header, MAX_PACKET_LEN, Mode, Stamp, Traffic};
use self::peer::Peer;
pub use self::peer::PeerStatus;
use crate::ports::{PollSet, Watched};
use crate::realtime::{Clock, monotonic};

/// A peer that has been sent nothing for this long gets the last packet again.
pub const HEARTBEAT: Duration = Duration::from_millis(50);
const PACKETS_PER_PASS: usize = MAX_BOARDS;

#[derive(Clone, Copy, Debug)]
pub struct LinkPolicy {
    /// The wall time after which a silent board is lost.
    pub timeout: Duration,
    pub stops_when_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BoardEvent {
    Joined,
    Lost(Loss),
    Back,
    /// Some of its traffic did not reach the lead.
    MissedTraffic,
    /// The lead's run is over.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Silent,
    Ended,
    Restarted,
    /// It has heard nothing from this board.
    Deaf,
}

/// The loop's outputs, as this link needs them.
pub trait Sink: Output {
    fn outbox(&mut self, peer: usize) -> &mut Outbox;
    fn clock(&mut self) -> &mut Clock;
    fn on_board(&mut self, time: Time, board: BoardId, event: BoardEvent);
    fn on_remote_traffic(&mut self, traffic: &Traffic, seen: Monitored);
}

pub struct Testbed {
    socket: Watched<OwnedFd>,
    pub policy: LinkPolicy,
    here: BoardId,
    session: u32,
    run: u32,
    peers: Vec<Peer>,
    buffer: Vec<u8>,
    estimate: ClockEstimate,
    /// The engine's tick count at the latest round, and that round's mode.
    round: Option<(u64, Mode)>,
    wants_round: bool,
    wants_turn: bool,
}

/// A number that tells this run from others. It is never zero.
pub fn new_run_id() -> u32 {
    std::hash::RandomState::new().hash_one(std::process::id()) as u32 | 1
}

impl Testbed {
    pub fn new(socket: OwnedFd, layout: &TestbedLayout, policy: LinkPolicy, session: u32) -> Self {
        Self {
            socket: Watched::new(socket),
            policy,
            here: layout.here.unwrap_or(LEAD),
            session,
            run: new_run_id(),
            peers: layout.peers().map(|board| Peer::new(board, layout)).collect(),
            buffer: vec![u8::MAX; MAX_PACKET_LEN],
            estimate: ClockEstimate::default(),
            round: None,
            wants_round: false,
            wants_turn: false,
        }
    }

    /// Drops the packets that came while the bench was starting, and counts silence from now.
    pub fn begin(&mut self) {
        while let Ok((_, 1..)) = recv(&self.socket, &mut [0], RecvFlags::DONTWAIT) {}
        self.peers.iter_mut().for_each(|peer| peer.heard_at = monotonic());
    }

    pub fn register(&self, poll_set: &mut PollSet) {
        poll_set.add(&self.socket, true, false);
    }

    pub fn is_lead(&self) -> bool {
        self.here == LEAD
    }

    /// When [`Self::keep_alive`] next has work, by the monotonic clock.
    pub fn deadline(&self) -> Time {
        let next = |peer: &Peer| if peer.outgoing.is_empty() { monotonic() } else { peer.sent_at };
        self.peers.iter().map(next).min().unwrap_or_default() + HEARTBEAT
    }

    /// Whether the lead still waits for a board's first answer.
    pub fn is_gathering(&self) -> bool {
        self.is_lead() && self.peers.iter().any(|peer| peer.phase == BoardPhase::Waiting)
    }

    pub fn lost(&self) -> impl Iterator<Item = BoardId> {
        self.peers.iter().filter(|peer| peer.phase == BoardPhase::Lost).map(|peer| peer.board)
    }

    pub fn statuses(&self) -> impl Iterator<Item = PeerStatus> {
        let now = monotonic();
        self.peers.iter().map(move |peer| {
            let clock = if self.is_lead() { &peer.newest } else { &peer.sent };
            PeerStatus {
                board: peer.board,
                phase: peer.phase,
                silence: now - peer.heard_at,
                losses: peer.losses,
                missed: peer.missed,
                offset: clock.offset,
                uncertainty: clock.uncertainty,
                has_answered: peer.has_answered() && !peer.has_incoming && !self.wants_round,
            }
        })
    }

    /// Has the lead ask every follower for its signals, with no wait for the next tick.
    pub fn request_round(&mut self) {
        self.wants_round = self.is_lead();
    }

    /// Has the lead get every follower's ports ready for the flight software's turn.
    pub fn request_turn(&mut self) {
        self.wants_turn = true;
    }

    /// After a restore, neither side knows what the other has.
    pub fn restart(&mut self) {
        self.peers.iter_mut().for_each(Peer::forget_what_it_knows);
        self.request_round();
    }

    /// Whether the lead has yet to call the followers to where it stands.
    pub fn needs_round(&self, engine: &Engine) -> bool {
        self.wants_turn || self.needs_signals(engine)
    }

    fn needs_signals(&self, engine: &Engine) -> bool {
        self.wants_round
            || self.round.is_none_or(|(ticks, mode)| ticks != engine.ticks() || mode == Mode::Free)
    }

    /// Whether time must stand still for a follower's answer.
    pub fn is_holding(&self) -> bool {
        self.round.is_some_and(|round| round.1 != Mode::Free)
            && self.peers.iter().any(|peer| peer.phase != BoardPhase::Lost && !peer.has_answered())
    }

    pub fn has_incoming(&self) -> bool {
        self.peers.iter().any(|peer| peer.has_incoming)
    }

    /// The latest time that a follower has reached.
    pub fn furthest(&self) -> Time {
        let connected = self.peers.iter().filter(|peer| peer.phase == BoardPhase::Connected);
        connected.map(|peer| peer.newest.time).max().unwrap_or_default()
    }

    /// On a follower: the lead's newest packet, and when it came by the monotonic clock.
    pub fn orders(&self) -> Option<(&Header, Time)> {
        let lead = self.peers.first().filter(|lead| lead.phase == BoardPhase::Connected)?;
        Some((&lead.newest, lead.received_at))
    }

    /// On a follower: whether the lead waits for an answer that has not been sent.
    pub fn owes_answer(&self) -> bool {
        self.peers.first().is_some_and(|Peer { newest, sent, .. }| {
            let has_answered = sent.echo.sequence >= newest.own.sequence && sent.mode == newest.mode;
            newest.wants_answer && !has_answered
        })
    }

    /// Sends each peer a packet. One that is not heard gets at most one for each heartbeat, so that none pile up.
    pub fn send_round(&mut self, mode: Mode, engine: &Engine, sink: &mut impl Sink) {
        let wants_answer = self.is_lead() && (self.wants_round || mode != Mode::Free);
        let is_called_bare = self.orders().is_some_and(|orders| orders.0.is_bare);
        let is_bare =
            mode != Mode::Free && if self.is_lead() { !self.needs_signals(engine) } else { is_called_bare };
        (self.wants_round, self.wants_turn) = (false, false);
        self.round = Some((engine.ticks(), mode));
        let now = monotonic();
        for index in 0..self.peers.len() {
            let peer = &self.peers[index];
            if peer.phase != BoardPhase::Lost || now - peer.composed_at >= HEARTBEAT {
                self.send_to(
                    index,
                    Header { mode, wants_answer, is_bare, ..Header::default() },
                    engine,
                    sink,
                );
            }
        }
    }

    /// By the wall clock: sends on each tick, and at once what should not wait for one.
    pub fn send_if_due(&mut self, engine: &Engine, sink: &mut impl Sink) {
        if self.wants_round || self.round != Some((engine.ticks(), Mode::Free)) {
            return self.send_round(Mode::Free, engine, sink);
        }
        for index in 0..self.peers.len() {
            let peer = &self.peers[index];
            let is_due = sink.outbox(index).has_edge
                || peer.has_news(engine)
                || (!self.is_lead() && self.owes_answer());
            if is_due && peer.phase == BoardPhase::Connected {
                self.send_to(index, Header::default(), engine, sink);
            }
        }
    }

    /// `kind` has the mode and the flags.
    fn send_to(&mut self, index: usize, kind: Header, engine: &Engine, sink: &mut impl Sink) {
        let (now, is_lead) = (monotonic(), self.is_lead());
        let is_measured = !is_lead && kind.mode == Mode::Free;
        let header = Header {
            session: self.session,
            own: Stamp {
                run: self.run,
                sequence: 0,
                clock: if is_lead { sink.clock().at(now.0) } else { now },
            },
            time: if is_lead { engine.layout().time_of_tick(engine.ticks()) } else { engine.now() },
            offset: if is_measured { self.estimate.offset } else { 0.0 },
            uncertainty: if is_measured { self.estimate.uncertainty(now) } else { 0.0 },
            ..kind
        };
        self.peers[index].compose(header, engine, sink.outbox(index), now);
        self.transmit(index, now);
    }

    /// Ignores errors, since a lost packet is made up for and a lost board shows by its silence.
    fn transmit(&mut self, index: usize, now: Time) {
        send(&self.socket, &self.peers[index].outgoing, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).ok();
        self.peers[index].sent_at = now;
    }

    /// Sends heartbeats, and gives up on silent peers. Call it before [`Self::receive`]: a board that has itself been
    /// stalled has been lost to the others, whatever waits in its socket.
    pub fn keep_alive(&mut self, time: Time, sink: &mut impl Sink) {
        let now = monotonic();
        for index in 0..self.peers.len() {
            let peer = &self.peers[index];
            let is_expected =
                peer.phase == BoardPhase::Connected || (peer.phase == BoardPhase::Waiting && !self.is_lead());
            if is_expected && now - peer.heard_at > self.policy.timeout {
                self.lose(index, Loss::Silent, time, sink);
            }
            if now - self.peers[index].sent_at >= HEARTBEAT && !self.peers[index].outgoing.is_empty() {
                self.transmit(index, now);
            }
        }
    }

    fn lose(&mut self, index: usize, loss: Loss, time: Time, sink: &mut impl Sink) {
        let peer = &mut self.peers[index];
        if std::mem::replace(&mut peer.phase, BoardPhase::Lost) != BoardPhase::Lost {
            peer.losses = peer.losses.saturating_add(1);
            sink.on_board(time, peer.board, BoardEvent::Lost(loss));
        }
    }

    /// Reads the waiting packets. What belongs to a round off the wall clock is left for [`Self::take_incoming`], so
    /// that the order of arrival cannot change the run.
    pub fn receive(&mut self, engine: &mut Engine, sink: &mut impl Sink) {
        let mut buffer = std::mem::take(&mut self.buffer);
        for _ in 0..PACKETS_PER_PASS {
            buffer.clear();
            let Ok((1.., _)) =
                recv(&self.socket, rustix::buffer::spare_capacity(&mut buffer), RecvFlags::DONTWAIT)
            else {
                break;
            };
            self.take_packet(&buffer, engine, sink);
        }
        self.buffer = buffer;
    }

    fn take_packet(&mut self, packet: &[u8], engine: &mut Engine, sink: &mut impl Sink) -> Option<()> {
        let (&board, packet) = packet.split_first()?;
        let index = self.peers.iter().position(|peer| peer.board.0 == usize::from(board))?;
        let (header, entries) = packet::split(packet).filter(|it| it.0.session == self.session)?;
        let (now, time) = (monotonic(), engine.now());
        if header.mode == Mode::End {
            match self.is_lead() {
                true => self.lose(index, Loss::Ended, time, sink),
                false => sink.on_board(time, LEAD, BoardEvent::Ended),
            }
            return None;
        }
        self.greet(index, &header, time, sink);
        let peer = &mut self.peers[index];
        peer.heard_at = now;
        if header.own.sequence <= peer.newest.own.sequence {
            return None;
        }
        self.take_incoming_of(index, engine, sink);

        let (is_lead, peer) = (self.is_lead(), &mut self.peers[index]);
        (peer.newest, peer.received_at, peer.has_incoming) = (header, now, true);
        peer.incoming.clear();
        peer.incoming.extend_from_slice(entries);
        if header.echo.run == self.run {
            peer.confirmed = header.echo.sequence.min(peer.sent.own.sequence);
        }
        // A follower on the wall clock echoes a round before it has stopped there.
        if is_lead && header.mode == Mode::Free && peer.sent.mode != Mode::Free {
            peer.confirmed = peer.confirmed.min(peer.awaited.saturating_sub(1));
        }
        if header.mode == Mode::Free && !sink.clock().is_held() {
            self.take_incoming_of(index, engine, sink);
            if !is_lead && header.echo.run == self.run {
                self.correct_clock(&header, now, sink.clock());
            }
        }
        Some(())
    }

    /// Notes that a peer has joined, has come back, or has been away unnoticed.
    fn greet(&mut self, index: usize, header: &Header, time: Time, sink: &mut impl Sink) {
        let (known_run, is_first) = (self.peers[index].newest.own.run, self.peers[index].newest.own.run == 0);
        if !is_first && header.own.run != known_run {
            self.lose(index, Loss::Restarted, time, sink);
            let peer = &mut self.peers[index];
            (peer.newest, peer.has_incoming, peer.traffic_taken) = (Header::default(), false, 0);
            peer.forget_what_it_knows();
        } else if !is_first && header.losses > self.peers[index].losses {
            self.lose(index, Loss::Deaf, time, sink);
        }
        let peer = &mut self.peers[index];
        (peer.losses, peer.newest.own.run) = (peer.losses.max(header.losses), header.own.run);
        match std::mem::replace(&mut peer.phase, BoardPhase::Connected) {
            BoardPhase::Connected => {}
            BoardPhase::Waiting => sink.on_board(time, peer.board, BoardEvent::Joined),
            BoardPhase::Lost => {
                sink.on_board(time, peer.board, BoardEvent::Back);
                self.request_round();
            }
        }
    }

    fn correct_clock(&mut self, header: &Header, now: Time, clock: &mut Clock) {
        let held = Duration::from_nanos(header.held);
        let exchange = Exchange { sent: header.echo.clock, received: now, held, stamp: header.own.clock };
        if let Some(time) = self.estimate.take(&exchange, clock.at(now.0)) {
            *clock = Clock::anchored(now, time);
        }
    }

    /// Forgets what was known of the lead's clock, which starts afresh after a pause.
    pub fn forget_clock(&mut self) {
        self.estimate = ClockEstimate::default();
    }

    /// Takes each peer's waiting packet, in the order of the boards.
    pub fn take_incoming(&mut self, engine: &mut Engine, sink: &mut impl Sink) {
        (0..self.peers.len()).for_each(|index| self.take_incoming_of(index, engine, sink));
    }

    fn take_incoming_of(&mut self, index: usize, engine: &mut Engine, sink: &mut impl Sink) {
        let (is_lead, peer) = (self.is_lead(), &mut self.peers[index]);
        if !std::mem::take(&mut peer.has_incoming) {
            return;
        }
        let (layout, mut changes) =
            (engine.layout().clone(), heapless::Vec::<Sample, MAX_IMPORTED_AT_ONCE>::new());
        let owner = |signal: SignalId| layout.signals.get(signal.0).and_then(|_| layout.remote_owner(signal));
        peer.wants.clear();
        for entry in packet::entries(&peer.incoming) {
            match entry {
                Entry::Sample(sample)
                    if owner(sample.signal).is_some_and(|it| it == peer.board || !is_lead) =>
                {
                    let known = changes.iter().rfind(|it| it.signal == sample.signal).copied();
                    if !sample.is_same(&known.unwrap_or_else(|| engine.sample(sample.signal))) {
                        if changes.is_full() {
                            engine.import(&std::mem::take(&mut changes), sink);
                        }
                        changes.push(sample).ok();
                    }
                }
                Entry::Want(signal) if is_lead && signal.0 < layout.signals.len() => {
                    _ = peer.wants.push(signal)
                }
                Entry::Traffic(traffic) if is_lead => {
                    if let Some(seen) = traffic.seen(&layout) {
                        peer.traffic_taken = peer.traffic_taken.saturating_add(1);
                        sink.on_remote_traffic(&traffic, seen);
                    }
                }
                Entry::Sample(_) | Entry::Want(_) | Entry::Traffic(_) => {}
            }
        }
        if !changes.is_empty() {
            engine.import(&changes, sink);
        }
        if let missed @ 1.. = peer.newest.traffic.saturating_sub(peer.traffic_taken) {
            (peer.missed, peer.traffic_taken) = (peer.missed.saturating_add(missed), peer.newest.traffic);
            sink.on_board(engine.now(), peer.board, BoardEvent::MissedTraffic);
        }
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        let header = Header { session: self.session, mode: Mode::End, ..Header::default() };
        for index in 0..self.peers.len() {
            self.peers[index].begin_packet(&header);
            self.transmit(index, Time::ZERO);
        }
    }
}
