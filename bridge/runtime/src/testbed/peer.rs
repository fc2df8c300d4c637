//! One board as another knows it: whether it is heard, and which values it has yet to confirm.
//!
//! A packet holds each signal that has changed since the newest packet which the peer has echoed. So a quiet unit costs
//! nothing, and any packet makes up for all that were lost before it.

use std::time::Duration;

use flatbridge_engine::{BoardId, BoardPhase, Engine, LEAD, MAX_FAULTS, Sample, TestbedLayout};
use flatbridge_models::{SignalId, Time};

use super::outbox::Outbox;
use super::packet::{Entry, Header, MAX_PACKET_LEN, Stamp, put};

struct Export {
    latest: Sample,
    /// The sequence number of the first packet with that value.
    since: u64,
}

/// A peer, as `status` shows it.
#[derive(Clone, Copy, Debug)]
pub struct PeerStatus {
    pub board: BoardId,
    pub phase: BoardPhase,
    /// Wall time since it was last heard.
    pub silence: Duration,
    pub losses: u64,
    /// Traffic that it saw, and the lead did not.
    pub missed: u64,
    /// The follower's clock against the lead's, in seconds. Both are zero off the wall clock.
    pub offset: f64,
    pub uncertainty: f64,
    /// Whether it has answered the latest packet that asked for an answer.
    pub has_answered: bool,
}

pub struct Peer {
    pub board: BoardId,
    pub phase: BoardPhase,
    pub losses: u64,
    exports: Vec<Export>,
    /// The places of those that a unit or a port reads, which do not wait for the tick. The lead only watches the rest.
    urgent: Vec<usize>,
    pub wants: heapless::Vec<SignalId, MAX_FAULTS>,

    pub sent: Header,
    /// That packet, after one byte that names the peer.
    pub outgoing: Vec<u8>,
    pub awaited: u64,
    pub confirmed: u64,
    pub newest: Header,
    /// Its entries, while they wait to be taken.
    pub incoming: Vec<u8>,
    pub has_incoming: bool,
    pub traffic_taken: u64,
    pub missed: u64,

    /// By the monotonic clock. A repeated packet counts as sent and heard, but not as composed or received.
    pub composed_at: Time,
    pub sent_at: Time,
    pub received_at: Time,
    pub heard_at: Time,
}

impl Peer {
    pub fn new(board: BoardId, testbed: &TestbedLayout) -> Self {
        let signals = testbed.exports_to(board);
        let is_read = |signal| testbed.boards.iter().any(|board| board.reads.binary_search(signal).is_ok());
        Self {
            board,
            phase: BoardPhase::Waiting,
            losses: 0,
            urgent: (0..signals.len()).filter(|&place| is_read(&signals[place])).collect(),
            exports: signals
                .into_iter()
                .map(|it| Export { latest: Sample::exact(it, 0.0), since: 1 })
                .collect(),
            wants: heapless::Vec::new(),
            sent: Header::default(),
            outgoing: Vec::with_capacity(MAX_PACKET_LEN),
            awaited: 0,
            confirmed: 0,
            newest: Header::default(),
            incoming: Vec::with_capacity(MAX_PACKET_LEN),
            has_incoming: false,
            traffic_taken: 0,
            missed: 0,
            sent_at: Time::ZERO,
            composed_at: Time::ZERO,
            received_at: Time::ZERO,
            heard_at: Time::ZERO,
        }
    }

    pub fn has_answered(&self) -> bool {
        self.confirmed >= self.awaited
    }

    /// Has the next packet carry every signal.
    pub fn forget_what_it_knows(&mut self) {
        for export in &mut self.exports {
            export.since = self.sent.own.sequence + 1;
        }
    }

    pub fn has_news(&self, engine: &Engine) -> bool {
        let mut sent = self.urgent.iter().map(|&place| self.exports[place].latest);
        sent.any(|sent| !sent.is_same(&engine.sample(sent.signal)))
    }

    pub fn begin_packet(&mut self, header: &Header) {
        self.outgoing.clear();
        self.outgoing.push(self.board.0 as u8);
        put(&mut self.outgoing, header);
    }

    /// Makes the next packet from `header`, whose parts about this peer it fills in.
    pub fn compose(&mut self, header: Header, engine: &Engine, outbox: &mut Outbox, now: Time) {
        let sequence = self.sent.own.sequence + 1;
        self.sent = Header {
            own: Stamp { sequence, ..header.own },
            echo: self.newest.own,
            held: (now - self.received_at).as_nanos() as u64,
            losses: self.losses,
            traffic: if header.is_bare { self.sent.traffic } else { outbox.traffic },
            ..header
        };
        self.composed_at = now;
        if header.wants_answer {
            self.awaited = sequence;
        }
        self.begin_packet(&{ self.sent });
        let packet = &mut self.outgoing;
        if !header.is_bare {
            packet.append(&mut outbox.entries);
            outbox.has_edge = false;
        }
        for export in &mut self.exports {
            let sample = engine.sample(export.latest.signal);
            if !sample.is_same(&export.latest) && (!header.is_bare || export.since == sequence) {
                *export = Export { latest: sample, since: sequence };
            }
            if export.since > self.confirmed {
                put(packet, &Entry::Sample(export.latest));
            }
        }
        for &signal in self.wants.iter().filter(|_| !header.is_bare) {
            put(packet, &Entry::Sample(engine.sample(signal)));
        }
        if self.board == LEAD {
            engine.remote_triggers().for_each(|signal| _ = put(packet, &Entry::Want(signal)));
        }
    }
}
