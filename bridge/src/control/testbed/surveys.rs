//! What the lead knows of its followers' units, ports and faults.

use std::time::Duration;

use flatbridge_engine::{BoardId, Mode, UnitId};
use flatbridge_files::text::warn;
use flatbridge_record::EventNote;
use flatbridge_record::sync::lock;
use flatbridge_runtime::realtime::link::Observation;
use futures_util::future::join_all;

use super::{Boards, LOSS_POLL};
use crate::control::{EventLog, ShellError};
use crate::testbed::{Request, Survey};

const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

impl Boards {
    /// As [`Link::observe`], with the followers' units, ports and faults. Those of a lost board are as last heard.
    pub async fn observe(&self) -> Result<Box<Observation>, ShellError> {
        if let Some(testbed) = self.info.layout.testbed.as_ref().filter(|_| self.is_lead()) {
            join_all(testbed.peers().map(|board| self.survey(board))).await;
        }
        let mut seen = self.link.observe().await?;
        lock(&self.state).surveys.values().for_each(|(survey, _)| survey.add_to(&mut seen));
        Ok(seen)
    }

    pub async fn survey(&self, board: BoardId) {
        let answer = tokio::time::timeout(SURVEY_TIMEOUT, self.ask::<Survey>(board, Request::Survey)).await;
        let state = &mut *lock(&self.state);
        match answer.ok().and_then(Result::ok).filter(|survey| survey.fits(&self.info.layout)) {
            Some(survey) => {
                state.refusals.remove(&board);
                state.surveys.insert(board, (survey, true));
            }
            None => _ = state.surveys.entry(board).and_modify(|known| known.1 = false),
        }
    }

    pub(super) fn presume(&self, board: BoardId, unit: UnitId, mode: Mode) {
        let state = &mut *lock(&self.state);
        let units = state.surveys.get_mut(&board).into_iter().flat_map(|known| &mut known.0.units);
        units.filter(|it| it.0 == unit).for_each(|it| it.1.mode = mode);
    }

    /// The real units of a follower that are not known to be at rest, should its run be over.
    pub(super) fn live_units(&self, board: BoardId) -> Vec<&str> {
        let state = lock(&self.state);
        let units = state.surveys.get(&board).into_iter().flat_map(|known| &known.0.units);
        let presumed = units.filter(|it| it.1.mode.is_real() || it.1.is_unconfirmed).map(|it| it.0);
        let live = state.ends.get(&board).cloned().unwrap_or_else(|| presumed.collect());
        live.into_iter().filter_map(|unit| Some(self.info.layout.units.get(unit)?.name.as_str())).collect()
    }

    /// Call it once the lead's loop has ended. It waits for the followers to rest their real units, and warns of any
    /// that one has not confirmed.
    pub async fn see_off(&self, log: &EventLog) {
        let boards = || self.info.layout.testbed.iter().flat_map(|testbed| testbed.peers());
        let is_awaited =
            |board| !self.live_units(board).is_empty() && !lock(&self.state).ends.contains_key(&board);
        let began = tokio::time::Instant::now();
        while boards().any(is_awaited) && began.elapsed() < RELEASE_TIMEOUT {
            tokio::time::sleep(LOSS_POLL).await;
        }
        for board in boards() {
            for unit in self.live_units(board) {
                let text = format!(
                    "the real {unit} may still be running: board `{}` has not confirmed it at rest",
                    self.name(board)
                );
                warn(&format!("WARNING: the bridge is ending, and {text}"));
                log.add(self.link.now(), EventNote { kind: "board".into(), text });
            }
        }
    }

    /// What `pick` takes from each follower's latest survey, in the order of the boards.
    pub fn gather<T>(&self, pick: impl Fn(&str, &Survey) -> Option<T>) -> Vec<(BoardId, T)> {
        let state = lock(&self.state);
        let picked =
            state.surveys.iter().filter_map(|(&board, it)| Some((board, pick(self.name(board), &it.0)?)));
        let mut picked: Vec<_> = picked.collect();
        picked.sort_by_key(|it| it.0);
        picked
    }
}
