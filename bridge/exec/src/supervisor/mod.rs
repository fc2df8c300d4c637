//! The loop that serves the program, starts it when its computer boots, and stops it when that loses power.

mod calls;
mod pacing;
mod stops;
mod threads;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use flatbridge_runtime::exec::Request;
use flatbridge_runtime::linger::linger;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::Error;
use crate::bench::{Bench, Turns};
use crate::launch::{Inheritance, launch};
use crate::machine::Machine;
use crate::notes::note;
use crate::sys::ptrace::{self, Stop};
use crate::sys::seccomp::Listener;
use crate::sys::signals::{self, SignalQueue, bit};
use crate::syscalls::Rules;
use crate::time::Clock;
use pacing::Pacing;
use threads::Threads;

const TERMINATING: u64 = bit(libc::SIGHUP) | bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGTERM);
const FORWARDED: u64 = TERMINATING | bit(libc::SIGUSR1) | bit(libc::SIGUSR2) | bit(libc::SIGALRM);
/// A program that was told to end may do so even while the bench is paused, once it has waited this long for a turn.
const TURN_GRACE: Duration = Duration::from_millis(100);
/// How long the other processes may then outlive the first.
const END_GRACE: Duration = Duration::from_secs(2);
/// The least that the monotonic clock reads. No real one is at zero, which some programs take to mean never.
const MIN_UPTIME: Duration = Duration::from_secs(1);

/// The program, from one boot.
struct Program {
    first: Pid,
    listener: Rc<Listener>,
    machine: Machine,
    threads: Threads,
    /// Whether a thread has stopped or ended, and we have yet to ask which.
    has_stops: bool,
    end: Option<End>,
}

enum End {
    Exit(ExitStatus),
    Reboot,
    PowerOff,
    Failure(Error),
}

pub struct Supervisor<'a> {
    command: &'a [OsString],
    bench: Bench,
    turns: Option<Turns>,
    rules: Rules,
    signals: SignalQueue,
    inheritance: Inheritance,
    program: Option<Program>,
    /// The change of power that the program, or its absence, has followed.
    followed_power: Option<u64>,
    pacing: Pacing,
    alarm: Alarm,
    told_to_end: Option<Instant>,
}

/// Wakes the loop. It is never cancelled, since that would reprogram a hardware timer on every call.
struct Alarm {
    fd: OwnedFd,
    due: Option<Instant>,
}

impl Alarm {
    fn ring_within(&mut self, span: Duration) {
        let due = Instant::now() + span;
        if self.due.is_none_or(|earlier| due < earlier) {
            let it_value = span.max(Duration::from_nanos(1)).try_into().unwrap_or_default();
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting).ok();
            self.due = Some(due);
        }
    }
}

#[derive(Default)]
struct Ready {
    signal: bool,
    alarm: bool,
    bench: bool,
    call: bool,
    device: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(folder: &Path, command: &'a [OsString]) -> Result<Self, Error> {
        let mut bench = Bench::connect(folder)?;
        let turns = Turns::join(&mut bench)?;
        let signals = SignalQueue::catch(FORWARDED | bit(libc::SIGCHLD))?;
        // Each of the program's devices and threads takes descriptors of ours.
        let open_files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).ok();
        set_child_subreaper(Some(getpid()))?;
        let alarm =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Self {
            command,
            bench,
            rules: Rules::new(turns.is_some()),
            turns,
            inheritance: Inheritance { blocked_signals: signals.blocked_before, open_files },
            signals,
            program: None,
            followed_power: None,
            pacing: Pacing::default(),
            alarm: Alarm { fd: alarm, due: None },
            told_to_end: None,
        })
    }

    pub fn run(mut self) -> Result<ExitStatus, Error> {
        let result = self.serve();
        self.stop_program();
        if let Some(turns) = self.turns.as_mut().filter(|_| result.as_ref().is_ok_and(ExitStatus::success)) {
            turns.leave();
        }
        result
    }

    fn serve(&mut self) -> Result<ExitStatus, Error> {
        let mut ready = Ready::default();
        loop {
            if ready.signal {
                self.take_signals();
            }
            if ready.bench || self.bench.has_unread() {
                self.hear_bench(ready.bench)?;
            }
            if self.has_turn() {
                self.follow_power()?;
            }
            self.serve_program(&ready);
            if let Some(status) = self.conclude()? {
                return Ok(status);
            }
            let is_behind = self.followed_power != Some(self.bench.power_changes) && self.has_turn();
            let may_wait = !is_behind && self.keep_time(ready.alarm);
            ready = self.wait(may_wait, ready.call);
        }
    }

    /// Acts on the way in which the program has ended, if it has. Returns a status if `exec` is to end too.
    fn conclude(&mut self) -> Result<Option<ExitStatus>, Error> {
        if self.bench.has_ended {
            return Err(Error::BenchEnded);
        }
        let Some(program) = &mut self.program else { return Ok(None) };
        let has_others = program.threads.processes().next().is_some();
        match program.end.take() {
            None => {}
            Some(End::Exit(status)) => {
                match self.told_to_end.and_then(|since| END_GRACE.checked_sub(since.elapsed())) {
                    // A shell dies of the signal at once, while the software under it is still shutting down.
                    Some(left) if has_others => {
                        program.end = Some(End::Exit(status));
                        self.alarm.ring_within(left);
                    }
                    _ => {
                        if has_others && self.told_to_end.is_none() {
                            note("the program has ended, so the processes that it left running are killed");
                        }
                        return Ok(Some(status));
                    }
                }
            }
            Some(End::Failure(error)) => return Err(error),
            Some(End::PowerOff) if !self.bench.has_computer() => return Ok(Some(ExitStatus::default())),
            Some(End::Reboot) if !self.bench.has_computer() => self.followed_power = None,
            Some(end) => {
                self.bench
                    .ask(if let End::Reboot = end { &Request::Reboot } else { &Request::PowerOff })
                    .ok();
            }
        }
        Ok(None)
    }

    /// Whether the program may act now. On the wall clock it always may.
    fn has_turn(&self) -> bool {
        self.turns.as_ref().is_none_or(|turns| turns.is_ours)
    }

    fn wait(&mut self, may_block: bool, has_answered: bool) -> Ready {
        // In lockstep the bench's notices are read only with a turn or an answer, so that they come in a fixed order.
        let bench = self.turns.as_ref().map_or(self.bench.as_fd(), Turns::as_fd);
        let program = self.program.as_ref();
        let listener = program.map(|program| program.listener.as_fd());
        let devices = program.filter(|_| self.has_turn()).into_iter().flat_map(|it| it.machine.descriptors());
        let all =
            [self.signals.as_fd(), self.alarm.fd.as_fd(), bench].into_iter().chain(listener).chain(devices);
        let mut fds: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let has_work = self.has_turn() && (self.bench.has_unread() || !self.bench.arrivals.is_empty());
        let may_block = may_block && !has_work && !program.is_some_and(|program| program.has_stops);
        // After a notification the kernel has the thread run on this core, which is quicker still.
        let lingers = may_block && self.turns.is_some() && !has_answered;
        if !lingers
            || linger(|| poll(&mut fds, Some(&Timespec::default())).ok().filter(|&count| count > 0)).is_none()
        {
            poll(&mut fds, (!may_block).then_some(&Timespec::default())).ok();
        }
        let is_ready = |index: usize| fds.get(index).is_some_and(|fd| !fd.revents().is_empty());
        let ready = Ready {
            signal: is_ready(0),
            alarm: is_ready(1),
            bench: is_ready(2),
            call: fds.get(3).is_some_and(|fd| fd.revents().contains(PollFlags::IN)),
            device: (4..fds.len()).any(is_ready),
        };
        if ready.alarm {
            rustix::io::read(&self.alarm.fd, &mut [0; 8]).ok();
            self.alarm.due = None;
        }
        ready
    }

    fn take_signals(&mut self) {
        let Some((signal, is_from_terminal)) = self.signals.take() else { return };
        let is_terminating = bit(signal) & TERMINATING != 0;
        match &mut self.program {
            Some(program) if signal == libc::SIGCHLD => program.has_stops = true,
            // The terminal has sent it to the program as well.
            Some(_) if is_from_terminal => {}
            Some(program) => signals::send(program.first, signal),
            None if is_terminating => signals::die_of(signal),
            None => {}
        }
        if is_terminating {
            self.told_to_end = Some(Instant::now());
        }
    }

    fn hear_bench(&mut self, is_readable: bool) -> Result<(), Error> {
        let Some(turns) = self.turns.as_mut().filter(|_| is_readable) else {
            self.bench.receive();
            return Ok(());
        };
        let span = turns.begin(&mut self.bench)?;
        if let Some(program) = &mut self.program {
            program.machine.clock.advance(span);
            program.threads.pass_time(span);
        }
        Ok(())
    }

    fn follow_power(&mut self) -> Result<(), Error> {
        if self.followed_power == Some(self.bench.power_changes) {
            return Ok(());
        }
        self.followed_power = Some(self.bench.power_changes);
        let power = self.bench.power;
        self.stop_program();
        let Some((_, boot_seconds)) = power else { return Ok(()) };
        let clock = match self.turns {
            None => Clock::Wall,
            Some(_) => Clock::at(Duration::from_secs_f64(boot_seconds).max(MIN_UPTIME), self.bench.utc()?),
        };
        let machine = Machine::new(&mut self.bench, clock)?;
        let (first, listener) = launch(self.command, &self.bench.folder, &self.rules, &self.inheritance)?;
        let (listener, threads) = (Rc::new(listener), Threads::of(first));
        self.program = Some(Program { first, listener, machine, threads, has_stops: true, end: None });
        Ok(())
    }

    /// Kills whatever is left of the program, and lets go of its wires.
    fn stop_program(&mut self) {
        let Some(program) = self.program.take() else { return };
        program.threads.processes().for_each(|process| signals::send(process, libc::SIGKILL));
        // One that was being born just then is not known yet, and shows up here.
        while let Some((thread, stop)) = ptrace::wait(true) {
            if !matches!(stop, Stop::Ended(_)) {
                signals::send(thread, libc::SIGKILL);
            }
        }
        program.machine.switch_off(&mut self.bench);
    }
}
