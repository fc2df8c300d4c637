//! A testbed in the assembly: which board has what, which signals cross, and cutting one board's share out.

use std::collections::BTreeSet;
use std::sync::Arc;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{PerSignal, SignalId, SignalKind, SignalSpec, Time};

use super::{Assembly, AssemblyError, BenchPlan, Place, UnitPlan};
use crate::layout::{Listener, Role};
use crate::testbed::{BoardLayout, BoardPhase, LEAD, MAX_CROSSING, TestbedLayout};
use crate::{BoardId, Engine, Layout, PerBoard, PerPort, PerUnit, PortId, Sample, UnitId};

pub struct TestbedPlan {
    pub boards: PerBoard<String>,
    pub here: Option<BoardId>,
    pub ports: PerPort<BoardId>,
    pub units: PerUnit<BoardId>,
    /// Not zero for a board that joins a testbed which is already running.
    pub first_tick: u64,
}

impl UnitPlan {
    /// Every port that it uses, each with the key that names it.
    pub fn ports(&self) -> impl Iterator<Item = (&str, PortId)> {
        let links = self.declaration.links.iter().filter_map(|it| Some((it.key.as_str(), PortId(it.port?))));
        let real = self.real.as_ref().and_then(|real| real.port);
        links
            .chain(self.backup_port.map(|port| ("backup_port", port)))
            .chain(real.map(|port| ("real_port", port)))
    }
}

impl BenchPlan {
    pub(super) fn remote_board_of(&self, unit: UnitId) -> Option<BoardId> {
        let testbed = self.testbed.as_ref()?;
        testbed.here.filter(|&here| here != testbed.units[unit]).and(Some(testbed.units[unit]))
    }
}

impl Assembly<'_> {
    /// Call it last of all that declares signals. `port_signals` has each port's first signal, and `host_signals` the
    /// first after those.
    pub(super) fn declare_testbed(
        &mut self,
        plan: &TestbedPlan,
        port_signals: &[usize],
        host_signals: usize,
    ) {
        let board_of = |signal: usize| match self.layout.owner(SignalId(signal)) {
            Some(unit) => plan.units[unit],
            None if signal >= host_signals => LEAD,
            None => plan.ports[PortId(port_signals.partition_point(|&first| first <= signal) - 1)],
        };
        let mut signals: Vec<_> = (0..self.layout.signals.len()).map(board_of).map(Some).collect();
        let declare = |name: &String| {
            let mut add = |suffix: &str, kind, unit, doc| {
                self.declare_signal(SignalSpec::new(&format!("board.{name}.{suffix}"), kind, unit, doc))
            };
            let phases = SignalKind::Choice(BoardPhase::NAMES.map(Into::into).into());
            BoardLayout {
                name: name.clone(),
                reads: Vec::new(),
                phase: add("state", phases, "", "Whether it is heard"),
                offset: add("offset", SignalKind::Real, "s", "How far its clock was ahead of the lead's"),
                uncertainty: add("uncertainty", SignalKind::Real, "s", "How far its clock can be off"),
            }
        };
        let boards = plan.boards.iter().map(declare).collect();
        signals.resize(self.layout.signals.len(), None);
        let (units, ports) = (plan.units.clone(), plan.ports.clone());
        self.layout.testbed =
            Some(TestbedLayout { boards, here: plan.here, units, ports, signals: PerSignal(signals) });
    }

    /// Finds the signals that cross, and refuses what cannot. All else must be connected first.
    pub(super) fn connect_testbed(&mut self) {
        let Some(mut testbed) = self.layout.testbed.take() else { return };
        self.check_wires(&testbed);
        self.check_writers(&testbed);
        for board in testbed.boards.ids() {
            let is_foreign = |signal: &SignalId| testbed.signals[*signal].is_some_and(|owner| owner != board);
            let reads: Vec<_> =
                signals_read_on(board, &self.layout, &testbed).into_iter().filter(is_foreign).collect();
            let own = testbed.signals.0.iter().filter(|&&owner| owner == Some(board)).count();
            if board != LEAD && reads.len().max(own) > MAX_CROSSING {
                self.report(Place::Board(board), "ports", AssemblyError::TooManyCrossing);
            }
            testbed.boards[board].reads = reads;
        }
        self.layout.testbed = Some(testbed);
    }

    /// The network is never in the path of a reply, so a unit's ports must all be on its board.
    fn check_wires(&mut self, testbed: &TestbedLayout) {
        for (unit, plan) in self.bench.units.entries() {
            let behind = self.layout.units[unit].controls.iter().map(|control| ("port", control.0));
            let power_line =
                self.layout.units[unit].real.as_ref().and_then(|real| real.power).and_then(|power| {
                    self.layout
                        .ports
                        .find(|it| matches!(it.role, Role::Output { source, .. } if source == Some(power)))
                });
            let astray = (plan.ports().chain(behind).chain(power_line.map(|port| ("real_power", port))))
                .find(|&(_, port)| testbed.ports[port] != testbed.units[unit]);
            if let Some((key, port)) = astray {
                let error = AssemblyError::PortOnOtherBoard {
                    port: self.layout.ports[port].name.clone(),
                    its_board: testbed.boards[testbed.ports[port]].name.clone(),
                    own_board: testbed.boards[testbed.units[unit]].name.clone(),
                };
                self.report(Place::Unit(unit), key, error);
            }
        }
    }

    /// Only its own board writes a signal, or two boards would each hold a truth.
    fn check_writers(&mut self, testbed: &TestbedLayout) {
        let driven = self.layout.ports.entries().filter_map(|(port, layout)| match layout.role {
            Role::Input { drives, .. } => Some((Place::Port(port), "drives", testbed.ports[port], drives?)),
            _ => None,
        });
        let hosts =
            self.layout.host.iter().flat_map(|host| &host.ins).map(|&it| (Place::Host, "in", LEAD, it));
        for (place, key, writer, signal) in driven.chain(hosts).collect::<Vec<_>>() {
            if let Some(owner) = testbed.signals[signal].filter(|&owner| owner != writer) {
                let error = AssemblyError::WrittenFromOtherBoard {
                    signal: self.layout.signals[signal.0].name.clone(),
                    its_board: testbed.boards[owner].name.clone(),
                    own_board: testbed.boards[writer].name.clone(),
                };
                self.report(place, key, error);
            }
        }
    }
}

fn signals_read_on(board: BoardId, layout: &Layout, testbed: &TestbedLayout) -> BTreeSet<SignalId> {
    let is_heard =
        |signal: &usize| layout.listeners[*signal].iter().any(|it| it.board(testbed) == Some(board));
    let mut signals: BTreeSet<_> = (0..layout.signals.len()).filter(is_heard).map(SignalId).collect();
    for (_, unit) in layout.units.entries().filter(|&(unit, _)| testbed.units[unit] == board) {
        signals.extend(unit.wiring.inputs.iter().flatten());
        signals.extend(unit.sums.iter().flat_map(|sum| &sum.terms).map(|term| term.0));
        signals.extend(unit.gate());
        signals.extend(unit.behind.and_then(|gate| layout.units[gate.owner?].powered()));
    }
    for (_, port) in layout.ports.entries().filter(|&(port, _)| testbed.ports[port] == board) {
        signals.extend(match port.role {
            Role::Target { ready_when, .. } => ready_when,
            Role::Tachometer { speed, .. } => Some(speed),
            Role::Traffic { .. } | Role::Controller | Role::Input { .. } | Role::Output { .. } => None,
        });
    }
    signals
}

impl Listener {
    fn board(&self, testbed: &TestbedLayout) -> Option<BoardId> {
        match *self {
            Self::Supply { unit } | Self::Line { unit, .. } | Self::Reset { unit, .. } => {
                Some(testbed.units[unit])
            }
            Self::Activity { port }
            | Self::Request { port }
            | Self::Source { port }
            | Self::Level { port } => Some(testbed.ports[port]),
            Self::OtherBoard => None,
        }
    }
}

impl Layout {
    /// Leaves only `here`'s units to be stepped, and only its listeners to be told.
    fn keep_only(&mut self, here: BoardId) {
        let Some(testbed) = &self.testbed else { return };
        for (unit, layout) in self.units.entries_mut() {
            layout.remote = testbed.if_remote(testbed.units[unit]);
            layout.program.take_if(|_| layout.remote.is_some());
        }
        for (port, layout) in self.ports.entries_mut() {
            layout.remote = testbed.if_remote(testbed.ports[port]);
        }
        self.steps.retain(|step| testbed.units[step.unit] == here);
        for (signal, listeners) in self.listeners.iter_mut().enumerate() {
            let all = listeners.len();
            listeners.retain(|listener| listener.board(testbed) == Some(here));
            // The lead passes on the edges between two followers.
            if listeners.len() < all && (here == LEAD || testbed.signals.0[signal] == Some(here)) {
                listeners.push(Listener::OtherBoard);
            }
        }
    }
}

impl Engine {
    /// Call it once every unit has started, so that all boards agree on each signal's first value.
    pub(super) fn leave_other_boards(&mut self) {
        let layout = Arc::get_mut(&mut self.layout).expect("nobody shares it yet");
        let Some(testbed) = &layout.testbed else { return };
        for (_, board) in testbed.boards.entries().filter(|&(board, _)| testbed.if_remote(board).is_none()) {
            self.state.signals.set(board.phase, f64::from(BoardPhase::Connected as u8));
        }
        let Some(here) = testbed.here else { return };
        layout.keep_only(here);

        let remote = (0..layout.signals.len()).map(SignalId).filter(|&it| layout.remote_owner(it).is_some());
        let first_values: Vec<Sample> =
            remote.collect::<Vec<_>>().into_iter().map(|it| self.sample(it)).collect();
        self.import(&first_values, &mut ());
        let out = &mut ();
        let (mut pass, _) = self.pass(Time::ZERO, out);
        for unit in pass.layout.units.ids().filter(|&unit| pass.layout.units[unit].remote.is_some()) {
            pass.cancel_pending(unit);
        }
    }
}
