//! What the loop does for the control thread.

use flatbridge_engine::{Command, Engine};
use flatbridge_record::Page;
use flatbridge_record::replay::PlaybackEnd;

use super::link::{Notification, Request, Response};
use super::pace::NEVER;
use super::{LockstepServer, Loop, Probe, ProbeVerdict, TimeCommand};
use crate::programs::Program;
use crate::sys;
use crate::testbed::Testbed;

impl Loop {
    /// Serves one request. Boxes go back with the response, since freeing one here would be a call to the heap.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn serve(&mut self, request: Request) -> Response {
        match request {
            Request::Command(Command::Swap { .. } | Command::AddFault(_)) | Request::Time(_)
                if self.is_ending =>
            {
                Response::Ending(None)
            }
            Request::Restore(engine, _) if self.is_ending => Response::Ending(Some(engine)),
            Request::Command(command) => Response::Executed(self.engine.execute(command, &mut self.outputs)),
            Request::Time(command) => {
                let (layout, ticks) = (self.engine.layout(), self.engine.ticks());
                self.config.pace.execute(command, self.engine.now(), |more| {
                    layout.time_of_tick(ticks.saturating_add(more))
                });
                self.follow_pace();
                Response::Done
            }
            Request::Observe(mut observation) => {
                observation.pace = self.pace_status();
                self.engine.observe(&mut observation.view);
                observation.health.extend(self.outputs.ports.ids().map(|port| self.outputs.health_of(port)));
                observation.peers.extend(self.config.testbed.iter().flat_map(Testbed::statuses));
                observation.epoch = self.sleep.is_none().then(|| self.outputs.clock.epoch());
                observation.heap_calls = sys::heap_calls() - self.heap_calls_at_start;
                Response::Observed(observation)
            }
            Request::SwapTiming(mut fresh) => {
                std::mem::swap(&mut fresh, &mut self.outputs.timing);
                Response::Timing(fresh)
            }
            Request::Shadow(unit, mut report) => {
                (*report).clone_from(self.engine.shadow_report(unit));
                Response::Shadow(report)
            }
            Request::Pages(mut pages) => {
                Page::take_changed(&mut self.engine, &mut pages);
                Response::Pages(pages)
            }
            Request::Attach(port, driver) => {
                self.outputs.attach(port, driver);
                Response::Done
            }
            Request::AttachFrontEnd(index, stream) => {
                if let Some(front_end) =
                    self.config.front_ends.iter_mut().find(|it| it.session.index() == index)
                {
                    front_end.stream = Some(stream);
                }
                Response::Done
            }
            Request::Capture(mut capture) => {
                Response::Captured { is_done: self.engine.capture(&mut capture), capture }
            }
            Request::Restore(mut engine, serial) => {
                self.restore(&mut engine, serial);
                Response::Replaced(engine)
            }
            Request::AttachProgram(unit, connection) => {
                Response::ProgramAttached(self.attach_program(unit, connection))
            }
            Request::Reload(mut reload, mut connections) => {
                let is_done = !self.is_ending && self.engine.reload(&mut reload, &mut self.outputs).is_ok();
                for (unit, connection) in connections.iter_mut().filter(|_| is_done) {
                    *connection = connection.take().and_then(|new| self.attach_program(*unit, new));
                }
                Response::Reloaded { reload, connections, is_done }
            }
            Request::Arm { probe, is_hurried } => {
                self.arm(probe, is_hurried);
                Response::Done
            }
            Request::Round => {
                self.config.testbed.iter_mut().for_each(Testbed::request_round);
                Response::Done
            }
            Request::Cancel(id) => {
                let cancelled = self.outputs.probes.iter_mut().filter(|probe| probe.id == id);
                for probe in cancelled {
                    probe.decide(ProbeVerdict::Cancelled, self.engine.now());
                }
                Response::Done
            }
        }
    }

    /// Swaps in a restored engine, and shifts everything that depends on bench time.
    fn restore(&mut self, engine: &mut Engine, serial: u64) {
        let (before, now) = (self.engine.now(), engine.now());
        self.end_playback(PlaybackEnd::Left);
        self.engine.swap_with(engine);
        if let Some(history) = &mut self.outputs.history {
            history.begin_afresh(now, self.engine.signals());
        }
        if let Some(tape) = &mut self.outputs.tape {
            tape.sink.begin_afresh(Some(serial));
        }
        self.engine.inherit_real_units(engine, &mut self.outputs);
        self.outputs.rewound += before - now;
        self.outputs.clock.jump(before, now);
        self.ticks_due = 0;
        self.programs.iter_mut().for_each(Program::forget_caller);
        self.outputs.has_calls = !self.programs.is_empty();
        for probe in &mut self.outputs.probes {
            probe.reset_frame_gap();
        }
        self.config.pace.jump(before, now);
        if let Some(server) = &mut self.config.lockstep_server {
            server.jump(before, now);
        }
        if let Some(exec) = &mut self.outputs.exec {
            exec.jump(before, now);
        }
        if let Some(mirror) = &mut self.config.mirror {
            mirror.restart(now);
        }
        self.config.testbed.iter_mut().for_each(Testbed::restart);
        self.publish_boards();
        for front_end in &mut self.config.front_ends {
            front_end.session.jump(now);
        }
        for slot in &mut self.outputs.ports {
            (slot.is_new, slot.reported) = (true, None);
        }
    }

    fn arm(&mut self, mut probe: Box<Probe>, is_hurried: bool) {
        let now = self.engine.now();
        if let Some(board) = self.config.testbed.iter().flat_map(Testbed::lost).find(|&it| probe.needs(it)) {
            probe.lose_sight(board, now);
        }
        probe.on_tick(now, self.engine.signals());
        probe.drives = probe.span.is_some() && probe.evidence.verdict.is_none() && self.has_paused();
        if probe.drives {
            self.config.pace.execute(TimeCommand::Step { ticks: 0, is_hurried }, now, |_| NEVER);
        }
        self.outputs.probes.push(probe).ok();
    }

    /// Sends back the probes that are decided. One that drove the bench pauses it on a tick, so that runs repeat.
    pub(super) fn settle_probes(&mut self) {
        let probes = &mut self.outputs.probes;
        let failure = probes
            .iter()
            .filter(|probe| probe.span.is_none())
            .find_map(|probe| probe.evidence.verdict.filter(|verdict| verdict.0 == ProbeVerdict::Failed));
        if let Some((_, time)) = failure {
            for probe in probes.iter_mut().filter(|probe| probe.span.is_some()) {
                probe.decide(ProbeVerdict::Interrupted, time);
            }
        }
        // Background probes go first, since the message of an interrupted probe names the one that failed.
        let turn = |probe: &Probe| probe.evidence.verdict.map(|_| probe.span.is_some());
        while let Some((_, index)) =
            probes.iter().enumerate().filter_map(|(index, probe)| Some((turn(probe)?, index))).min()
        {
            let probe = probes.remove(index);
            if probe.drives && self.config.pace.stop_at == Some(NEVER) {
                let is_on_a_tick =
                    self.engine.layout().time_of_tick(self.engine.ticks()) == self.engine.now();
                let is_in_a_turn =
                    self.config.lockstep_server.as_ref().is_some_and(LockstepServer::is_holding);
                self.config.pace.stop_at = Some(if is_on_a_tick && !is_in_a_turn {
                    self.engine.now()
                } else {
                    self.engine.next_tick()
                });
            }
            self.outputs.link.notify(Notification::Decided(probe));
        }
    }
}
