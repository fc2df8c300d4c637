//! The other boards of a testbed, as the control thread sees them.
//!
//! The lead's loop has every signal and all traffic, so `get`, `dump` and the checks need nothing from here. For the
//! rest the lead asks its followers. On a lone bench and on a follower there is nobody to ask.

mod answers;
mod report;
mod routing;
mod surveys;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flatbridge_engine::{BoardId, BoardPhase, UnitId};
use flatbridge_files::text::{printable, warn};
use flatbridge_record::sync::lock;
use flatbridge_runtime::realtime::link::Observation;
use flatbridge_runtime::testbed::PeerStatus;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

pub use self::answers::serve_lead;
pub use self::report::BoardReport;
pub(super) use self::routing::{Origin, not_here, route};
use super::{BenchInfo, EventLog, Link, Reply, ShellError};
use crate::testbed::{Incoming, Invitation, Message, Outgoing, Request, Survey};

const INVITATION_INTERVAL: Duration = Duration::from_millis(200);
/// The lead keeps a recent survey, to say what was on a board that is lost.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A wait for the boards to join is worth a word after this long.
const JOIN_NOTE_DELAY: Duration = Duration::from_secs(3);
const LOSS_POLL: Duration = Duration::from_millis(50);
const ROUND_POLL: Duration = Duration::from_millis(1);

pub struct Boards {
    info: Arc<BenchInfo>,
    link: Link,
    /// Only on the lead.
    outgoing: Option<Outgoing>,
    state: Mutex<State>,
    /// Held while the boards save or restore, so that no other command moves one of them meanwhile.
    together: tokio::sync::Mutex<()>,
    /// Wakes the surveys when a follower reports an event.
    news: Notify,
}

#[derive(Default)]
struct State {
    latest_id: u64,
    questions: HashMap<(BoardId, u64), oneshot::Sender<Result<Value, ShellError>>>,
    /// Each follower's latest survey, and whether it answered the latest call for one.
    surveys: HashMap<BoardId, (Survey, bool)>,
    refusals: HashMap<BoardId, String>,
    /// For a follower whose run has ended: the real units that it could not confirm at rest.
    ends: HashMap<BoardId, Vec<UnitId>>,
}

impl Boards {
    pub fn new(info: Arc<BenchInfo>, link: Link, outgoing: Option<Outgoing>) -> Self {
        let outgoing = outgoing.filter(|_| !info.settings.is_follower());
        Self {
            info,
            link,
            outgoing,
            state: Mutex::default(),
            together: Default::default(),
            news: Notify::new(),
        }
    }

    pub fn is_lead(&self) -> bool {
        self.outgoing.is_some()
    }

    fn session(&self) -> u32 {
        self.info.settings.testbed.as_ref().map_or(0, |testbed| testbed.session)
    }

    fn name(&self, board: BoardId) -> &str {
        self.info.layout.board_name(board)
    }

    fn followers<'a>(&self, seen: &'a Observation) -> &'a [PeerStatus] {
        if self.is_lead() { &seen.peers } else { &[] }
    }

    /// The lead's work for as long as it runs: it invites the missing boards, and listens to all.
    pub async fn lead(self: Arc<Self>, mut incoming: Incoming, log: Arc<EventLog>) {
        let listening = async {
            while let Some((board, message)) = incoming.recv().await {
                self.take(board, message, &log);
            }
        };
        let inviting = async {
            while let (Ok(seen), Some(outgoing)) = (self.link.observe().await, &self.outgoing) {
                for peer in seen.peers.iter().filter(|peer| peer.phase != BoardPhase::Connected) {
                    let invitation = Invitation::new(&self.info, self.session(), seen.view.ticks);
                    outgoing.send(peer.board, &Message::Invitation(invitation.into()));
                }
                tokio::time::sleep(INVITATION_INTERVAL).await;
            }
        };
        let surveying = async {
            while self.observe().await.is_ok() {
                tokio::time::sleep(LOSS_POLL).await;
                tokio::time::timeout(SURVEY_INTERVAL, self.news.notified()).await.ok();
            }
        };
        tokio::join!(listening, inviting, surveying);
    }

    fn take(&self, board: BoardId, message: Message, log: &EventLog) {
        if !self.info.layout.testbed.as_ref().is_some_and(|testbed| testbed.peers().any(|peer| peer == board))
        {
            return;
        }
        match message {
            Message::Answer { session, id, result } if session == self.session() => {
                let state = &mut *lock(&self.state);
                state.ends.remove(&board);
                state.questions.remove(&(board, id)).map(|asker| asker.send(result));
            }
            Message::Event { session, time, note } if session == self.session() => {
                log.add(time, note.on_board(self.name(board)));
                self.news.notify_one();
            }
            Message::Ended { session, unconfirmed } if session == self.session() => {
                lock(&self.state).ends.insert(board, unconfirmed);
            }
            Message::Refusal(cause) => {
                let cause = printable(&cause);
                if lock(&self.state).refusals.insert(board, cause.clone()).as_ref() != Some(&cause) {
                    warn(&format!("warning: board `{}` does not join: {cause}", self.name(board)));
                }
            }
            Message::Answer { .. }
            | Message::Event { .. }
            | Message::Ended { .. }
            | Message::Invitation(_)
            | Message::Question { .. } => {}
        }
    }

    async fn status_of(&self, board: BoardId) -> Result<PeerStatus, ShellError> {
        self.link
            .observe()
            .await?
            .peers
            .into_iter()
            .find(|peer| peer.board == board)
            .ok_or(ShellError::Stopped)
    }

    pub(super) async fn is_connected(&self, board: BoardId) -> bool {
        self.status_of(board).await.is_ok_and(|peer| peer.phase == BoardPhase::Connected)
    }

    fn absence(&self, peer: &PeerStatus) -> Option<ShellError> {
        let how = match peer.phase {
            BoardPhase::Connected => return None,
            BoardPhase::Waiting => "has not joined yet",
            BoardPhase::Lost => "is lost",
        };
        Some(ShellError::failed(format!(
            "board `{}` {how}, and this needs it; see `status`",
            self.name(peer.board)
        )))
    }

    /// Fails unless these boards are all heard.
    pub(super) async fn require(
        &self,
        is_needed: impl Fn(BoardId) -> bool,
    ) -> Result<Vec<PeerStatus>, ShellError> {
        let mut peers = self.followers(&*self.link.observe().await?).to_vec();
        peers.retain(|peer| is_needed(peer.board));
        peers.iter().find_map(|peer| self.absence(peer)).map_or(Ok(peers), Err)
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        board: BoardId,
        request: Request,
    ) -> Result<T, ShellError> {
        let (before, outgoing) =
            (self.status_of(board).await?, self.outgoing.as_ref().ok_or(ShellError::Stopped)?);
        self.absence(&before).map_or(Ok(()), Err)?;
        let (asker, answer) = oneshot::channel();
        let id = {
            let state = &mut *lock(&self.state);
            state.questions.retain(|_, asker| !asker.is_closed());
            state.latest_id += 1;
            state.questions.insert((board, state.latest_id), asker);
            state.latest_id
        };
        outgoing
            .send(board, &Message::Question { session: self.session(), id, losses: before.losses, request });
        let loss = async {
            tokio::time::sleep(LOSS_POLL).await;
            while self.status_of(board).await.is_ok_and(|now| now.losses == before.losses) {
                tokio::time::sleep(LOSS_POLL).await;
            }
        };
        let result = tokio::select! {
            Ok(result) = answer => Some(result?),
            _ = tokio::time::timeout(ANSWER_TIMEOUT, loss) => None,
        };
        result.and_then(|value| serde_json::from_value(value).ok()).ok_or_else(|| {
            let name = self.name(board);
            ShellError::failed(format!(
                "board `{name}` has not answered, so it is not known whether it did this"
            ))
        })
    }

    /// Runs a command there.
    pub(super) async fn command(&self, board: BoardId, line: &str) -> Result<Reply, ShellError> {
        let reply = self.ask::<Reply>(board, Request::Command(line.into())).await;
        self.survey(board).await;
        let reply = reply?;
        Ok(Reply { text: printable(&reply.text), ..reply })
    }

    /// Waits until the lead has every follower's signals as they are now, and each has the lead's.
    pub(super) async fn exchange(&self) -> Result<(), ShellError> {
        if !self.is_lead() {
            return Ok(());
        }
        self.link.request_round().await?;
        let is_awaited = |peer: &PeerStatus| peer.phase == BoardPhase::Connected && !peer.has_answered;
        loop {
            let peers = self.link.observe().await?.peers;
            // While the boards gather, the first round is still open.
            if !peers.iter().any(is_awaited) || peers.iter().any(|peer| peer.phase == BoardPhase::Waiting) {
                return Ok(());
            }
            tokio::time::sleep(ROUND_POLL).await;
        }
    }

    /// On the wall clock a board may have gone and not be missed yet, so this waits until each is heard or lost. Off it,
    /// no tick ends without them.
    pub(super) async fn hear_from_all(&self) -> Result<(), ShellError> {
        match self.is_lead() && self.link.observe().await?.epoch.is_some() {
            true => self.exchange().await,
            false => Ok(()),
        }
    }

    /// Fails unless these boards have been heard all the time since `before` was taken.
    pub(super) async fn confirm(&self, before: &[PeerStatus]) -> Result<(), ShellError> {
        if !before.is_empty() {
            self.hear_from_all().await?;
        }
        for peer in before {
            if self.status_of(peer.board).await?.losses != peer.losses {
                let name = self.name(peer.board);
                return Err(ShellError::failed(format!(
                    "board `{name}` was lost meanwhile, so this check shows nothing"
                )));
            }
        }
        Ok(())
    }

    /// Waits until every board has joined. It fails if one refuses, or takes longer than `patience`.
    pub async fn wait_for_all(&self, patience: Duration) -> Result<(), ShellError> {
        let (began, mut has_said) = (tokio::time::Instant::now(), false);
        loop {
            let seen = self.link.observe().await?;
            let waiting = self.followers(&seen).iter().filter(|peer| peer.phase == BoardPhase::Waiting);
            let Some(first) = waiting.clone().next() else { return Ok(()) };
            if let Some((peer, cause)) =
                waiting.into_iter().find_map(|it| Some((it, lock(&self.state).refusals.remove(&it.board)?)))
            {
                return Err(ShellError::failed(format!(
                    "board `{}` does not join: {cause}",
                    self.name(peer.board)
                )));
            } else if began.elapsed() > patience {
                let name = self.name(first.board);
                return Err(ShellError::failed(format!(
                    "board `{name}` has not joined; start it with `flatbridge run FILE --as {name}`"
                )));
            } else if began.elapsed() > JOIN_NOTE_DELAY && !std::mem::replace(&mut has_said, true) {
                warn(&format!("note: waiting for board `{}` to join", self.name(first.board)));
            }
            tokio::time::sleep(LOSS_POLL).await;
        }
    }
}
