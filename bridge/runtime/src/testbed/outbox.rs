//! The edges and the traffic that wait for the next packet to each peer.

use flatbridge_engine::{BoardId, LEAD, Sample, TestbedLayout};
use flatbridge_models::SignalId;

use super::packet::{Entry, MAX_EVENTS_LEN, Traffic, put};

pub struct Outbox {
    board: BoardId,
    /// The signals that the peer gets, in rising order.
    signals: Vec<SignalId>,
    pub(super) entries: Vec<u8>,
    /// Whether a line has changed, which should not wait for the tick.
    pub(super) has_edge: bool,
    /// All traffic so far, even what did not fit.
    pub(super) traffic: u64,
}

impl Outbox {
    pub fn all(testbed: &TestbedLayout) -> Vec<Self> {
        let new = |board| Self {
            board,
            signals: testbed.exports_to(board),
            entries: Vec::with_capacity(MAX_EVENTS_LEN),
            has_edge: false,
            traffic: 0,
        };
        testbed.peers().map(new).collect()
    }

    /// An edge that does not fit is dropped, and the line's level still follows.
    pub fn add_edge(&mut self, signal: SignalId, level: bool) {
        if self.signals.binary_search(&signal).is_ok() {
            self.has_edge |= put(&mut self.entries, &Entry::Sample(Sample::exact(signal, level.into())));
        }
    }

    /// Only the lead watches traffic.
    pub fn add_traffic<'a>(&mut self, traffic: impl FnOnce() -> Traffic<'a>) {
        if self.board == LEAD {
            self.traffic += 1;
            put(&mut self.entries, &Entry::Traffic(traffic()));
        }
    }
}
