//! One board's share of a bench that spans several.
//!
//! Every board assembles the whole bench, so units, ports and signals have the same ids on all of them. It runs only its
//! own units. The others' signals are pinned, and change only through [`Engine::import`], which is a recorded input.

use flatbridge_models::{PerSignal, SignalId};
use serde::{Deserialize, Serialize};

use super::faults::{Effect, Fault};
use super::{BoardId, Engine, Input, Layout, Output, PerBoard, PerPort, PerUnit, Time};

/// The board that has the plant and keeps the time.
pub const LEAD: BoardId = BoardId(0);
pub const MAX_BOARDS: usize = 16;
/// The signals that one board may send to another. All of them must fit in one packet.
pub const MAX_CROSSING: usize = 4000;
/// Each input must fit in one entry of a recording's tape.
pub const MAX_IMPORTED_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BoardPhase {
    Waiting,
    Connected,
    Lost,
}

impl BoardPhase {
    pub const NAMES: [&str; 3] = ["waiting", "connected", "lost"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub struct TestbedLayout {
    pub boards: PerBoard<BoardLayout>,
    /// `None` if one engine plays all the boards.
    pub here: Option<BoardId>,
    pub units: PerUnit<BoardId>,
    pub ports: PerPort<BoardId>,
    /// `None` for the `board.*` signals, of which each board keeps its own view.
    pub signals: PerSignal<Option<BoardId>>,
}

pub struct BoardLayout {
    pub name: String,
    /// The signals of other boards that its units and ports read, in rising order.
    pub reads: Vec<SignalId>,
    pub phase: SignalId,
    pub offset: SignalId,
    pub uncertainty: SignalId,
}

/// The value of a signal that comes from outside this engine.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub signal: SignalId,
    pub truth: f64,
    pub reported: f64,
}

impl Sample {
    pub fn exact(signal: SignalId, value: f64) -> Self {
        Self { signal, truth: value, reported: value }
    }

    /// Compares bits, so that a NaN does not count as a change each time.
    pub fn is_same(&self, other: &Self) -> bool {
        [self.truth, self.reported].map(f64::to_bits) == [other.truth, other.reported].map(f64::to_bits)
    }
}

impl TestbedLayout {
    /// `board`, unless this engine plays it.
    pub fn if_remote(&self, board: BoardId) -> Option<BoardId> {
        self.here.filter(|&here| here != board).and(Some(board))
    }

    pub fn is_follower(&self) -> bool {
        self.if_remote(LEAD).is_some()
    }

    /// The boards that this one exchanges packets with.
    pub fn peers(&self) -> impl Iterator<Item = BoardId> {
        let is_lead = self.here == Some(LEAD);
        self.boards.ids().filter(move |&board| self.if_remote(board).is_some() && (is_lead || board == LEAD))
    }

    /// What this board sends to a peer. The lead gets everything, since its shell and its checks reach every unit.
    pub fn exports_to(&self, peer: BoardId) -> Vec<SignalId> {
        match peer {
            LEAD => {
                (0..self.signals.0.len()).map(SignalId).filter(|&it| self.signals[it] == self.here).collect()
            }
            _ => self.boards[peer].reads.clone(),
        }
    }
}

impl Layout {
    /// The board that has this signal, if that is another one.
    pub fn remote_owner(&self, signal: SignalId) -> Option<BoardId> {
        let testbed = self.testbed.as_ref()?;
        testbed.if_remote(testbed.signals[signal]?)
    }

    /// Whether a signal is kept up to date here. A follower gets only those that its units and ports read.
    pub fn is_current(&self, signal: SignalId) -> bool {
        let Some((testbed, here)) = self.testbed.as_ref().and_then(|it| Some((it, it.here?))) else {
            return true;
        };
        let is_about = |board: BoardId| {
            let BoardLayout { phase, offset, uncertainty, .. } = testbed.boards[board];
            [phase, offset, uncertainty].contains(&signal)
        };
        here == LEAD
            || testbed.signals[signal] == Some(here)
            || testbed.boards[here].reads.contains(&signal)
            || is_about(here)
            || signal == testbed.boards[LEAD].phase
    }

    /// Empty if the bench has no boards.
    pub fn board_name(&self, board: BoardId) -> &str {
        self.testbed.as_ref().map_or("", |testbed| &testbed.boards[board].name)
    }
}

impl Fault {
    /// The board that has its target, if that is another one.
    pub fn remote_board(&self, layout: &Layout) -> Option<BoardId> {
        match self.effect {
            Effect::Unit(unit, _) | Effect::Signal(unit, ..) | Effect::Frame(unit, _) => {
                layout.units[unit].remote
            }
            Effect::Port(port, _) => layout.ports[port].remote,
        }
    }
}

impl Engine {
    /// Takes these values in order, so that both edges of a pulse count.
    pub fn import(&mut self, samples: &[Sample], out: &mut dyn Output) {
        let (mut pass, _) = self.pass(Time::ZERO, out);
        for sample in samples.iter().filter(|sample| sample.signal.0 < pass.layout.signals.len()) {
            pass.state.signals.pin_measured(sample.signal, sample.truth, sample.reported);
            pass.deliver_events();
        }
        out.on_input(&Input::Import(samples.into()));
    }

    pub fn sample(&self, signal: SignalId) -> Sample {
        Sample { signal, truth: self.get(signal), reported: self.state.signals.reported(signal) }
    }

    /// The signals of other boards that this one's faults wait for.
    pub fn remote_triggers(&self) -> impl Iterator<Item = SignalId> {
        let triggers = self.state.faults.iter().filter_map(|live| live.trigger_signal());
        triggers.filter(|&signal| self.layout.remote_owner(signal).is_some())
    }
}
