//! The loop's part in calling the programs that play units.
//!
//! By the wall clock it never waits for one. Otherwise it waits for each answer before it takes any other input, so that a
//! run repeats however long the programs take.

use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_engine::UnitId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::link::Notification;
use super::{Loop, PROGRAMS, Ready};
use crate::linger::linger;
use crate::programs::{Connection, Loss};

/// Rules that keep setting each other off must not stop time.
const MAX_CALLS_AT_ONCE: usize = 1024;
const LONGEST_POLL: Duration = Duration::from_secs(1);

impl Loop {
    /// Returns the connection that this one replaces.
    pub fn attach_program(&mut self, unit: UnitId, connection: Box<Connection>) -> Option<Box<Connection>> {
        self.outputs.has_calls = true;
        match self.programs.iter_mut().find(|program| program.unit == unit) {
            Some(program) => program.replace(Some(connection), &mut self.outputs.poll_set),
            None => Some(connection),
        }
    }

    pub(super) fn receive_answers(&mut self, ready: Ready) {
        for index in (0..self.programs.len()).filter(|_| ready.has(PROGRAMS)) {
            let outcome = self.programs[index].receive(&mut self.engine, &mut self.outputs);
            self.check_program(index, outcome.map(drop));
        }
    }

    pub(super) fn make_calls(&mut self) {
        if !self.outputs.has_calls {
            return;
        }
        for index in 0..self.programs.len() {
            let program = &mut self.programs[index];
            let outcome =
                program.time_left(self.engine.layout()).and_then(|_| program.call(&mut self.engine));
            self.check_program(index, outcome);
        }
        self.outputs.has_calls = self.programs.iter().any(|program| program.has_work(&self.engine));
    }

    /// Off the wall clock: makes every call, one at a time. Returns whether there were any.
    pub(super) fn finish_calls(&mut self) -> bool {
        if !self.outputs.has_calls || self.sleep.is_none() {
            return false;
        }
        for made in 0..MAX_CALLS_AT_ONCE {
            let Some(index) = self.programs.iter().position(|program| program.has_work(&self.engine)) else {
                self.outputs.has_calls = false;
                return made > 0;
            };
            if self.is_asked_to_stop() {
                break;
            }
            let outcome = self.programs[index].call(&mut self.engine).and_then(|()| self.await_answer(index));
            self.check_program(index, outcome);
        }
        false
    }

    fn is_asked_to_stop(&self) -> bool {
        self.outputs.link.shared.stop.load(Ordering::Acquire)
    }

    /// Users can still look at the bench meanwhile.
    fn await_answer(&mut self, index: usize) -> Result<(), Loss> {
        while !self.is_asked_to_stop() {
            let program = &mut self.programs[index];
            let look =
                || Some(program.receive(&mut self.engine, &mut self.outputs)).filter(|it| *it != Ok(false));
            if let Some(outcome) = linger(look) {
                return outcome.map(drop);
            }
            self.outputs.link.shared.engine_waker.clear();
            while let Some(request) = self.outputs.link.next_inquiry() {
                let response = self.serve(request);
                self.outputs.link.notify(Notification::Response(response));
            }
            self.outputs.link.wake_if_needed();

            let (program, waker) = (&self.programs[index], &self.outputs.link.shared.engine_waker.0);
            if let Some(connection) = program.connection.as_ref().filter(|_| !self.is_asked_to_stop()) {
                let timeout = Timespec::try_from(program.time_left(self.engine.layout())?.min(LONGEST_POLL));
                let both =
                    &mut [PollFd::new(&connection.socket, PollFlags::IN), PollFd::new(waker, PollFlags::IN)];
                poll(both, timeout.ok().as_ref()).ok();
            }
            if self.programs[index].receive(&mut self.engine, &mut self.outputs)? {
                break;
            }
        }
        Ok(())
    }

    fn check_program(&mut self, index: usize, outcome: Result<(), Loss>) {
        let (Err(cause), program) = (outcome, &mut self.programs[index]) else { return };
        program.fail(cause, &mut self.engine, &mut self.outputs);
        if let Some(connection) = program.replace(None, &mut self.outputs.poll_set) {
            self.outputs.link.notify(Notification::ProgramLost { unit: program.unit, connection });
        }
    }
}
