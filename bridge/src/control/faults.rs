//! `fault add`, `fault list` and `fault clear`.

use std::sync::Arc;

use flatbridge_engine::{Command, Effect, FaultPhase, FaultStatus, FrameFault, Sample, View};
use flatbridge_files::text::headed_table;
use flatbridge_models::BusKind;
use flatbridge_record::{AddedFault, Journal};
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};

use super::fault_check::{describe, read_fault};
use super::fault_syntax::{is_left_to_chance, is_optional};
use super::{BenchInfo, Boards, Link, Reply, Report, ShellError};
use crate::testbed::Request;

pub struct Faults {
    info: Arc<BenchInfo>,
    link: Link,
    boards: Arc<Boards>,
    /// Keeps each fault's text under its id.
    journal: Arc<Journal>,
    /// Held while a fault is added, so that its id can be predicted.
    adding: Mutex<()>,
}

#[derive(Serialize)]
pub struct FaultAdded {
    id: u32,
    #[serde(skip)]
    text: String,
    /// Whether it flips bits on CAN, where the frame's own CRC stays good.
    #[serde(skip)]
    corrupts_can: bool,
    /// Why it will change nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<&'static str>,
}

impl Report for FaultAdded {
    fn text(&self) -> String {
        let note = "\nnote: no controller can send a bad CAN frame CRC. Only a checksum inside the\npacket, if it has one, is left broken.";
        let warning =
            self.obstacle.map(|why| format!("\nnote: it will change nothing: {why}")).unwrap_or_default();
        format!("fault {}: {}{}{warning}", self.id, self.text, if self.corrupts_can { note } else { "" })
    }

    fn added_fault(&self) -> Option<AddedFault> {
        Some(AddedFault { id: self.id, text: self.text.clone() })
    }
}

#[derive(Serialize)]
pub struct FaultEntry {
    pub id: u32,
    pub state: &'static str,
    pub fired: u64,
    /// As the user wrote it.
    pub fault: String,
    /// Whether it is marked as one that need not fire.
    pub optional: bool,
    /// Whether its `rate` leaves it to chance, and nothing else keeps it from firing.
    pub by_chance: bool,
    /// Why it changes nothing.
    pub obstacle: Option<&'static str>,
    #[serde(skip)]
    pub phase: FaultPhase,
}

impl FaultEntry {
    /// The fault as written, and anything that keeps it from working.
    pub fn summary(&self) -> String {
        self.obstacle.map_or(self.fault.clone(), |why| format!("{} ({why})", self.fault))
    }
}

impl Report for Vec<FaultEntry> {
    fn text(&self) -> String {
        if self.is_empty() {
            return "no faults".into();
        }
        let row = |entry: &FaultEntry| {
            [entry.id.to_string(), entry.state.into(), entry.fired.to_string(), entry.summary()]
        };
        headed_table(["ID", "STATE", "FIRED", "FAULT"], self.iter().map(row))
    }
}

#[derive(Serialize)]
pub struct FaultCleared {
    /// `None` for all of them.
    cleared: Option<u32>,
}

impl Report for FaultCleared {
    fn text(&self) -> String {
        self.cleared.map_or("all faults are cleared".into(), |id| format!("fault {id} is cleared"))
    }
}

impl Faults {
    pub fn new(info: Arc<BenchInfo>, link: Link, journal: Arc<Journal>, boards: Arc<Boards>) -> Self {
        Self { info, link, boards, journal, adding: Mutex::default() }
    }

    /// No fault is added while the guard is held.
    pub(super) async fn lock(&self) -> MutexGuard<'_, ()> {
        self.adding.lock().await
    }

    pub async fn add(&self, text: &str) -> Result<FaultAdded, ShellError> {
        let layout = &self.info.loaded().layout.clone();
        let fault = read_fault(layout, &self.info.settings.ports, text)?;
        let corrupts_can = match fault.effect {
            Effect::Frame(
                unit,
                FrameFault::Bit { repairs: false, .. } | FrameFault::BitErrors { repairs: false, .. },
            ) => layout.ports[layout.units[unit].links[0].port].bus.kind == BusKind::Can,
            _ => false,
        };
        let obstacle = fault.obstacle(layout).map(describe);
        // The journal gets the text first, since the fault's first event may arrive before its id does.
        let _guard = self.lock().await;
        let view = self.link.observe().await?.view;
        let id = view.faults_added.wrapping_add(1);
        self.journal.name_fault(id, text);
        match fault.remote_board(layout) {
            None => _ = self.link.execute(Command::AddFault(fault)).await?,
            Some(_) if !self.boards.is_lead() => return Err(ShellError::failed("that is on another board")),
            Some(board) => {
                let trigger =
                    fault.trigger.when.map(|when| Sample::exact(when.signal, view.truth[when.signal.0]));
                let outcome = self
                    .boards
                    .ask::<Reply>(board, Request::AddFault { text: text.into(), id, trigger })
                    .await;
                // A board that was lost meanwhile may have taken the id.
                if outcome.is_ok() || !self.boards.is_connected(board).await {
                    self.link.execute(Command::CountFaults(id)).await?;
                }
                outcome?;
                self.boards.survey(board).await;
            }
        }
        Ok(FaultAdded { id, text: text.into(), corrupts_can, obstacle })
    }

    pub async fn list(&self) -> Result<Vec<FaultEntry>, ShellError> {
        Ok(self.entries(&self.boards.observe().await?.view))
    }

    pub(super) fn entries(&self, view: &View) -> Vec<FaultEntry> {
        let entry = |&FaultStatus { id, phase, fired, obstacle }: &FaultStatus| {
            let state = match phase {
                FaultPhase::Waiting | FaultPhase::Armed => "waiting",
                FaultPhase::Active => "active",
                FaultPhase::Done => "done",
            };
            let fault = self.journal.fault_text(id);
            let (optional, by_chance) =
                (is_optional(&fault), is_left_to_chance(&fault) && obstacle.is_none());
            FaultEntry {
                id,
                state,
                fired,
                fault,
                optional,
                by_chance,
                obstacle: obstacle.map(describe),
                phase,
            }
        };
        view.faults.iter().map(entry).collect()
    }

    pub async fn clear(&self, id: Option<u32>) -> Result<FaultCleared, ShellError> {
        let is_meant = |status: &FaultStatus| id.is_none_or(|id| id == status.id);
        let holders =
            self.boards.gather(|_, survey| survey.faults.iter().any(|it| is_meant(&it.0)).then_some(()));
        self.boards.require(|board| holders.iter().any(|holder| holder.0 == board)).await?;
        if id.is_none() || holders.is_empty() {
            self.link.execute(Command::ClearFault(id)).await?;
        }
        let (line, mut outcome) =
            (id.map_or("fault clear all".into(), |id| format!("fault clear {id}")), Ok(()));
        for (board, ()) in holders {
            outcome = outcome.and(self.boards.command(board, &line).await.map(drop));
        }
        outcome?;
        Ok(FaultCleared { cleared: id })
    }
}
