//! The life of an intercepted call: its arrival, its outcome, and the end of one that the kernel carries out.

use std::time::Duration;

use flatbridge_runtime::exec::Request;
use rustix::io::Errno;
use rustix::process::Pid;

use super::threads::State;
use super::{End, Program, Ready, Supervisor, TURN_GRACE};
use crate::bench::Bench;
use crate::call::{Call, Change, Outcome, Route, Watch, to_register};
use crate::descriptors::Target;
use crate::sys::memory::Memory;
use crate::sys::registers::{RESTART, RESTART_BY_BLOCK, RESTART_IF_ASKED, RESTART_UNLESS_HANDLED, Registers};
use crate::sys::{ptrace, signals};
use crate::syscalls::{PAUSE, Rules, Syscall, WaitCall};

impl Supervisor<'_> {
    pub(super) fn serve_program(&mut self, ready: &Ready) {
        let has_turn = self.has_turn();
        let grace_left = self.told_to_end.map(|since| TURN_GRACE.saturating_sub(since.elapsed()));
        let may_act = has_turn || grace_left == Some(Duration::ZERO);
        let Some(program) = &mut self.program else { return self.bench.arrivals.clear() };
        if let Some(left) = grace_left.filter(|_| !may_act) {
            self.alarm.ring_within(left);
        }
        if has_turn {
            let may_retry = ready.alarm && program.machine.retry_in().is_some();
            program.machine.attend(&mut self.bench, ready.device || may_retry);
        }
        while let Some(thread) = program.threads.out_of_turn().filter(|_| may_act) {
            program.wake(thread, &mut self.bench);
        }
        let notification = ready.call.then(|| program.listener.receive()).flatten();
        let notified = notification.and_then(|it| {
            let route = Route::Notified(program.listener.clone(), it.id);
            program.describe(&self.rules, it.thread, it.number, it.arguments, route)
        });
        let traced = program.has_stops.then(|| program.take_stop(&self.rules)).flatten();
        for call in notified.into_iter().chain(traced) {
            self.pacing.has_seen_call = true;
            if may_act {
                program.admit(call, &mut self.bench);
            } else {
                let thread = call.thread;
                program.threads.get(thread).state = State::Held(call, None);
                self.bench.tell(&Request::Wake);
            }
        }
        while may_act && std::mem::take(&mut program.machine.locks.has_released) {
            for thread in program.threads.awaiting_locks() {
                program.wake(thread, &mut self.bench);
            }
        }
    }
}

impl Program {
    pub(super) fn describe(
        &mut self,
        rules: &Rules,
        id: Pid,
        number: i64,
        arguments: [usize; 6],
        route: Route,
    ) -> Option<Call> {
        let (thread, rule) = (self.threads.get(id), rules.find(number));
        thread.was_awake = true;
        // No signal can withdraw the call now.
        for info in thread.deferred.drain(..) {
            signals::send_to_thread(thread.process, id, info.signal);
            thread.resent.push(info);
        }
        let mut call = Call {
            thread: id,
            process: thread.process,
            memory: Memory(id),
            syscall: rule.map_or(Syscall::Yield, |rule| rule.syscall),
            arguments: rule.map_or(arguments, |rule| (rule.adapt)(arguments)),
            target: Target::Other,
            route,
        };
        if rule.is_none() {
            // A filter of the program's own has asked for a tracer, and this is what it gets without one.
            call.answer(Some(Err(Errno::NOSYS)));
            return None;
        }
        call.target = self.machine.identify(&call);
        thread.output_call =
            matches!((call.syscall, &call.target), (Syscall::Send(_), Target::Output)).then_some(number);
        Some(call)
    }

    fn admit(&mut self, call: Call, bench: &mut Bench) {
        let (thread, clock) = (self.threads.get(call.thread), &self.machine.clock);
        match (!clock.is_wall()).then(|| thread.cost_of(&call)).flatten() {
            Some(cost) => thread.state = State::Held(call, Some(clock.now() + cost)),
            None => self.dispatch(call, bench),
        }
    }

    fn dispatch(&mut self, call: Call, bench: &mut Bench) {
        let epoch = self.machine.clock.epoch();
        let outcome = self.machine.serve(&call, bench);
        let step = self.machine.clock.epoch() - epoch;
        if step != 0 {
            self.threads.follow_calendar(step);
            self.machine.follow_calendar(step);
        }
        let thread = self.threads.get(call.thread);
        let interrupted = thread.interrupted.take().filter(|(arguments, _)| *arguments == call.arguments);
        match outcome {
            Err(errno) => call.answer(Some(Err(errno))),
            Ok(Outcome::Pass) => call.answer(None),
            Ok(Outcome::Return(value)) => call.answer(Some(Ok(value))),
            Ok(Outcome::After(span, result)) => {
                thread.state = State::Delayed(call, self.machine.clock.after(span).at, result);
            }
            Ok(Outcome::Watch(mut watch)) => {
                let Route::Traced(registers) = &call.route else { return call.answer(None) };
                watch.deadline = interrupted.map(|(_, deadline)| deadline).or(watch.deadline);
                match watch.change {
                    Change::Nothing => {}
                    Change::Pause => registers.replace_call(PAUSE, [0; 6]),
                    Change::Argument(index, value) => {
                        let mut arguments = registers.arguments();
                        arguments[index] = value;
                        registers.replace_call(registers.number(), arguments);
                    }
                }
                ptrace::resume_until_call_exit(call.thread);
                thread.state = State::Watched { call, watch, has_timed_out: false };
            }
            Ok(Outcome::AwaitLock) => thread.state = State::AwaitsLock(call),
            Ok(Outcome::Reboot) => self.end = Some(End::Reboot),
            Ok(Outcome::PowerOff) => self.end = Some(End::PowerOff),
        }
    }

    /// Lets a thread go on, whose turn or time has come.
    pub(super) fn wake(&mut self, id: Pid, bench: &mut Bench) {
        let thread = self.threads.get(id);
        match std::mem::take(&mut thread.state) {
            State::Held(call, _) | State::AwaitsLock(call) => self.dispatch(call, bench),
            State::Delayed(call, _, result) => call.answer(Some(result)),
            State::Watched { call, watch, .. } => {
                ptrace::interrupt(id);
                thread.state = State::Watched { call, watch, has_timed_out: true };
            }
            other => thread.state = other,
        }
    }

    pub(super) fn end_call(&mut self, id: Pid) {
        let thread = self.threads.get(id);
        let (State::Watched { call, watch, has_timed_out }, Ok(now)) =
            (std::mem::take(&mut thread.state), Registers::of(id))
        else {
            return ptrace::resume(id, 0);
        };
        let (Route::Traced(at_entry), mut result) = (&call.route, now.result()) else { return };
        let cut_short =
            [RESTART, RESTART_BY_BLOCK, RESTART_IF_ASKED, RESTART_UNLESS_HANDLED, -libc::EINTR as isize];
        let was_cut_short = cut_short.contains(&result);
        if was_cut_short && has_timed_out {
            result = to_register(watch.timeout.map_or(Ok(0), Err));
        } else if let Watch { deadline: Some(deadline), .. } = watch
            && was_cut_short
        {
            // A handler ends a wait that has a timeout, except on a message queue or a lock. Nothing else does.
            let restarts = result == RESTART || matches!(call.syscall, Syscall::Wait(WaitCall::Calendar(..)));
            result = if restarts { result } else { RESTART_UNLESS_HANDLED };
            thread.interrupted = Some((call.arguments, deadline));
        }
        at_entry.finish_call(self.machine.finish(&call, watch, result, was_cut_short && has_timed_out));
        ptrace::resume(id, 0);
    }
}
