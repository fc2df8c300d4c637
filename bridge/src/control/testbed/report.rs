//! The other boards in `status`.

use std::time::Duration;

use flatbridge_engine::BoardPhase;
use flatbridge_files::text::duration;
use flatbridge_record::sync::lock;
use flatbridge_runtime::realtime::link::Observation;
use flatbridge_runtime::testbed::PeerStatus;
use serde::Serialize;

use super::Boards;
use crate::control::ByName;

#[derive(Serialize)]
pub struct BoardReport {
    pub state: &'static str,
    /// Seconds of wall time since it was heard.
    silence: f64,
    pub losses: u64,
    pub missed_traffic: u64,
    /// The follower's clock against the lead's. Both are `None` off the wall clock.
    offset: Option<f64>,
    uncertainty: Option<f64>,
    overruns: Option<u64>,
    /// What an operator must not overlook.
    pub alarms: Vec<String>,
    /// Whether its units, ports and faults are known as they are now.
    #[serde(skip)]
    pub is_current: bool,
}

impl BoardReport {
    pub fn is_connected(&self) -> bool {
        self.state == BoardPhase::Connected.name()
    }

    pub fn summary(&self) -> String {
        let span = |seconds: f64| duration(Duration::try_from_secs_f64(seconds.abs()).unwrap_or_default());
        let clock = self.offset.zip(self.uncertainty).map(|(offset, uncertainty)| {
            format!(
                "clock {}{} +/- {}",
                if offset < 0.0 { '-' } else { '+' },
                span(offset),
                span(uncertainty)
            )
        });
        let counts = [
            (self.overruns, "overruns"),
            (Some(self.losses), "losses"),
            (Some(self.missed_traffic), "frames missed"),
        ];
        let counts = counts
            .into_iter()
            .filter_map(|(count, what)| Some(format!("{what}: {}", count.filter(|&it| it > 0)?)));
        [self.state.into()].into_iter().chain(clock).chain(counts).collect::<Vec<_>>().join(", ")
    }
}

impl Boards {
    /// `seen` is from [`Self::observe`].
    pub fn reports(&self, seen: &Observation) -> ByName<BoardReport> {
        seen.peers.iter().map(|peer| (self.name(peer.board).into(), self.report(peer))).collect()
    }

    fn report(&self, peer: &PeerStatus) -> BoardReport {
        let live_units = self.live_units(peer.board);
        let (state, name) = (lock(&self.state), self.name(peer.board));
        let (survey, is_connected) = (state.surveys.get(&peer.board), peer.phase == BoardPhase::Connected);
        let is_current = is_connected && (!self.is_lead() || survey.is_some_and(|known| known.1));
        let mut alarms = Vec::from_iter(match peer.phase {
            BoardPhase::Waiting => Some(format!("Board {name} has NOT JOINED, and time waits for it")),
            BoardPhase::Lost => Some(format!(
                "Board {name} is LOST, and was last heard {} ago; its signals hold",
                duration(peer.silence)
            )),
            BoardPhase::Connected if is_current => None,
            BoardPhase::Connected => {
                Some(format!("Board {name} is slow to answer; its units and ports are as last heard"))
            }
        });
        if peer.phase == BoardPhase::Lost {
            alarms.extend(
                live_units
                    .into_iter()
                    .map(|unit| format!("The real {unit} is on board {name}, and is NOT CONFIRMED at rest")),
            );
        }
        let refusal = state.refusals.get(&peer.board).filter(|_| !is_connected);
        alarms.extend(refusal.map(|cause| format!("Board {name} does not join: {cause}")));
        let recording_problem = survey.and_then(|known| known.0.recording_problem.as_ref());
        alarms.extend(recording_problem.map(|problem| format!("NOT RECORDING on board {name}: {problem}")));
        let is_measured = is_connected && peer.uncertainty > 0.0 && peer.uncertainty.is_finite();
        BoardReport {
            state: peer.phase.name(),
            silence: peer.silence.as_secs_f64(),
            losses: peer.losses,
            missed_traffic: peer.missed,
            offset: is_measured.then_some(peer.offset),
            uncertainty: is_measured.then_some(peer.uncertainty),
            overruns: survey.map(|known| known.0.timing.overruns),
            alarms,
            is_current,
        }
    }
}
